//! `vipd-openstack check`: tries the credentials, and prints the settings in effect.

use std::io::{self, Write};

use crate::{
    cli::{Failure, Files, complain, printable},
    cloud::{
        self, Cloud, Service,
        neutron::FloatingIp,
        octavia::{LoadBalancer, Provider},
    },
    config::Setting,
};

pub(crate) async fn check(files: &Files) -> Result<(), Failure> {
    let (config, cloud) = files.openstack()?;
    for warning in &config.warnings {
        complain("warning", warning);
    }
    // First, because they are the clue when the credentials fail.
    print(config.settings.clone());
    print(ask_the_cloud(&cloud).await.map_err(Failure::other)?);
    Ok(())
}

async fn ask_the_cloud(cloud: &Cloud) -> Result<Vec<Setting>, cloud::Error> {
    let project = cloud.project_id().await?;
    let ours = [("project_id", project.as_str())];
    let balancers = cloud.all::<LoadBalancer>().list(&ours).await?;
    let floating_ips = cloud.all::<FloatingIp>().list(&ours).await?;
    let providers = cloud.all::<Provider>().list(&[]).await?;
    let providers: Vec<_> = providers
        .into_iter()
        .map(|provider| provider.name)
        .collect();
    let facts = [
        ("project", project.clone(), "Keystone"),
        (
            "octavia",
            cloud.endpoint(Service::Octavia).await?.into(),
            "Keystone",
        ),
        (
            "neutron",
            cloud.endpoint(Service::Neutron).await?.into(),
            "Keystone",
        ),
        (
            "api-version",
            cloud.octavia_version().await?.to_string(),
            "Octavia",
        ),
        ("providers", providers.join(", "), "Octavia"),
        ("load-balancers", balancers.len().to_string(), "Octavia"),
        ("floating-ips", floating_ips.len().to_string(), "Neutron"),
    ];
    let setting = |(key, value, origin): (_, _, &str)| Setting {
        section: "Cloud".to_owned(),
        key,
        value,
        origin: origin.to_owned(),
    };
    Ok(facts.map(setting).into())
}

fn print(mut settings: Vec<Setting>) {
    settings.sort_by(|left, right| left.section.cmp(&right.section));
    let mut text = String::new();
    for section in settings.chunk_by(|left, right| left.section == right.section) {
        text += &format!("[{}]\n", printable(&section[0].section));
        for Setting {
            key, value, origin, ..
        } in section
        {
            let assignment = format!("{key} = {}", printable(value));
            text += &format!("{assignment:<60}  # {}\n", printable(origin));
        }
        text.push('\n');
    }
    let _ = io::stdout().write_all(text.as_bytes());
}
