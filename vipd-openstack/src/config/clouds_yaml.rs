//! clouds.yaml, as the `[Global]` keys of cloud.conf that it stands for.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{ConfigError, read_text};

#[derive(Deserialize)]
struct File {
    clouds: BTreeMap<String, Cloud>,
}

/// Every value is read as text, so that a password of digits keeps its zeros.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Cloud {
    auth: BTreeMap<String, Option<String>>,
    region_name: Option<String>,
    interface: Option<String>,
    endpoint_type: Option<String>,
    cacert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    verify: Option<bool>,
}

/// Each key under `auth`, with its name in cloud.conf.
const AUTH_KEYS: &[(&str, &str)] = &[
    ("auth_url", "auth-url"),
    ("user_id", "user-id"),
    ("username", "username"),
    ("password", "password"),
    ("token", "token"),
    ("project_id", "tenant-id"),
    ("tenant_id", "tenant-id"),
    ("project_name", "tenant-name"),
    ("tenant_name", "tenant-name"),
    ("trust_id", "trust-id"),
    ("domain_id", "domain-id"),
    ("default_domain", "domain-id"),
    ("domain_name", "domain-name"),
    ("project_domain_id", "tenant-domain-id"),
    ("project_domain_name", "tenant-domain-name"),
    ("user_domain_id", "user-domain-id"),
    ("user_domain_name", "user-domain-name"),
    ("application_credential_id", "application-credential-id"),
    ("application_credential_name", "application-credential-name"),
    (
        "application_credential_secret",
        "application-credential-secret",
    ),
];

/// Key, value and origin.
type Values = Vec<(&'static str, String, String)>;

/// A mounted Secret may have any name, so the content counts too.
pub(super) fn is_one(text: &str, path: &Path) -> bool {
    let is_top_key = |line: &str| {
        line.split_once(':')
            .is_some_and(|(key, _)| key.trim_matches(['{', '"', '\'', ' ']) == "clouds")
    };
    let is_ini = text
        .lines()
        .any(|line| line.trim().eq_ignore_ascii_case("[global]"));
    let extension = path.extension().unwrap_or_default();
    !is_ini
        && (["yaml", "yml"]
            .iter()
            .any(|yaml| extension.eq_ignore_ascii_case(yaml))
            || text.lines().any(is_top_key))
}

/// Reads one cloud from `path`, or from where OpenStack's clients look.
pub(super) fn load(path: Option<PathBuf>, name: Option<String>) -> Result<Values, ConfigError> {
    let nowhere = || {
        ConfigError("use-clouds is set, but no clouds.yaml was found: set clouds-file".to_owned())
    };
    let path = path.or_else(find).ok_or_else(nowhere)?;
    read(&read_text(&path)?, &path, name)
}

/// What a secure.yaml beside `path` has comes first.
pub(super) fn read(text: &str, path: &Path, name: Option<String>) -> Result<Values, ConfigError> {
    let mut clouds = parse(text, path)?;
    let names = Vec::from_iter(clouds.keys().cloned());
    let only = names.first().filter(|_| names.len() == 1).cloned();
    let name = name
        .or_else(|| env::var("OS_CLOUD").ok().filter(|name| !name.is_empty()))
        .or(only)
        .unwrap_or_default();
    let Some(cloud) = clouds.remove(&name) else {
        return Err(ConfigError(format!(
            "{}: set OS_CLOUD, or cloud in [Global], to one of {names:?}",
            path.display()
        )));
    };
    let secure_path = path.with_file_name("secure.yaml");
    let mut values = Values::new();
    if secure_path.is_file() {
        let secure = parse(&read_text(&secure_path)?, &secure_path)?.remove(&name);
        values = secure.unwrap_or_default().into_values(&secure_path, &name);
    }
    values.extend(cloud.into_values(path, &name));
    Ok(values)
}

fn find() -> Option<PathBuf> {
    let user = env::home_dir().map(|home| home.join(".config/openstack"));
    let folders = [Some(".".into()), user, Some("/etc/openstack".into())]
        .into_iter()
        .flatten();
    let mut usual = folders
        .flat_map(|folder: PathBuf| ["clouds.yaml", "clouds.yml"].map(|name| folder.join(name)));
    env::var_os("OS_CLIENT_CONFIG_FILE")
        .map(PathBuf::from)
        .or_else(|| usual.find(|path| path.is_file()))
}

fn parse(text: &str, path: &Path) -> Result<BTreeMap<String, Cloud>, ConfigError> {
    // The parser's own message quotes the file.
    serde_saphyr::from_str(text).map(|File { clouds }| clouds).map_err(|error| {
        let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
        ConfigError(format!(
            "{}{line}: expected YAML with \"clouds:\", a cloud's name and \"auth:\", indented with spaces",
            path.display()
        ))
    })
}

impl Cloud {
    fn into_values(self, path: &Path, name: &str) -> Values {
        let folder = path.parent().unwrap_or(Path::new(""));
        let file = |file: Option<String>| {
            file.filter(|file| !file.is_empty())
                .map(|file| folder.join(file).display().to_string())
        };
        let auth: BTreeMap<_, _> = (self.auth.into_iter())
            .map(|(key, value)| (key.to_ascii_lowercase().replace('-', "_"), value))
            .collect();
        let auth = AUTH_KEYS
            .iter()
            .map(|&(from, to)| (to, auth.get(from).cloned().flatten()));
        let rest = [
            ("region", self.region_name),
            ("os-endpoint-type", self.endpoint_type.or(self.interface)),
            ("ca-file", file(self.cacert)),
            ("cert-file", file(self.cert)),
            ("key-file", file(self.key)),
            (
                "tls-insecure",
                self.verify.map(|verify| (!verify).to_string()),
            ),
        ];
        let origin = format!("{} (cloud {name:?})", path.display());
        auth.chain(rest)
            .filter_map(|(key, value)| Some((key, value?, origin.clone())))
            .collect()
    }
}
