//! The command line of `vipd-openstack`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::{
    check,
    cloud::{self, Cloud},
    config::CloudConfig,
    migrate, ports, run,
};

/// Gives Kubernetes Services Octavia load balancers, and has vipd announce them over BGP
#[derive(Debug, Parser)]
#[command(name = "vipd-openstack", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Reconcile Services and announce their load balancers. SIGTERM leaves the routes to their lease
    Run(Box<run::Options>),
    /// Try the credentials, and print the settings in effect
    Check(Files),
    /// Keep VIPs among the allowed address pairs of the Nodes' ports. SIGTERM leaves them there
    Ports(Box<ports::Options>),
    /// Move running servers from CAPO's OpenStackServer to ORC, and back
    Migrate(Box<migrate::Options>),
}

/// How to reach the two APIs.
#[derive(Debug, clap::Args)]
pub(crate) struct Files {
    /// A cloud.conf, or a clouds.yaml, whose cloud OS_CLOUD names if it has several
    #[arg(long, value_name = "FILE")]
    cloud_config: PathBuf,
    /// How to reach Kubernetes [default: KUBECONFIG, ~/.kube/config or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
}

pub(crate) enum Failure {
    /// Wrong usage or config.
    Config(String),
    Other(String),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    cloud::install_crypto();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Failure::other).and_then(|runtime| {
        let outcome = match command {
            Command::Run(options) => runtime.block_on(run::run(*options)),
            Command::Check(files) => runtime.block_on(check::check(&files)),
            Command::Ports(options) => runtime.block_on(ports::main(*options)),
            Command::Migrate(options) => runtime.block_on(migrate::main(*options)),
        };
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    let (code, problem) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Other(problem)) => (1, problem),
        Err(Failure::Config(problem)) => (2, problem),
    };
    complain("error", &problem);
    ExitCode::from(code)
}

impl Files {
    /// Makes no call.
    pub(crate) fn openstack(&self) -> Result<(CloudConfig, Cloud), Failure> {
        openstack(&self.cloud_config)
    }

    /// Makes no call.
    pub(crate) async fn kubernetes(&self) -> Result<kube::Client, Failure> {
        kubernetes(self.kubeconfig.as_deref()).await
    }
}

pub(crate) fn openstack(path: &Path) -> Result<(CloudConfig, Cloud), Failure> {
    let config = CloudConfig::load(path).map_err(Failure::config)?;
    let cloud = Cloud::new(config.credentials.clone()).map_err(Failure::config)?;
    Ok((config, cloud))
}

pub(crate) async fn kubernetes(kubeconfig: Option<&Path>) -> Result<kube::Client, Failure> {
    let config = match kubeconfig {
            Some(path) => {
                // The parser's own message may quote the file, and so its keys.
                let file = Kubeconfig::read_from(path).map_err(|error| match error {
                    kube::config::KubeconfigError::ReadConfig(cause, _) => format!("cannot read {}: {cause}", path.display()),
                    _ => format!("{} is not a kubeconfig", path.display()),
                });
                kube::Config::from_custom_kubeconfig(file.map_err(Failure::Config)?, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| Failure::Config(format!("{}: {error}", path.display())))?
            }
            None => kube::Config::infer().await.map_err(|_| {
                Failure::config("found no usable kubeconfig and no service account: give --kubeconfig (`run --announce-tag` needs none)")
            })?,
        };
    config.try_into().map_err(Failure::config)
}

impl Failure {
    pub(crate) fn config(problem: impl ToString) -> Self {
        Self::Config(problem.to_string())
    }

    pub(crate) fn other(problem: impl ToString) -> Self {
        Self::Other(problem.to_string())
    }
}

pub(crate) fn complain(severity: &str, text: &str) {
    let _ = writeln!(io::stderr(), "{severity}: {}", printable(text));
}

/// Text from a file or a server must not drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    let spell = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(spell).collect()
}
