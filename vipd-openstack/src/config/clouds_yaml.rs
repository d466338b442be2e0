//! clouds.yaml, as the `[Global]` keys of cloud.conf that it stands for.

use std::{
    collections::BTreeMap,
    env, fmt,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{ConfigError, read_text};

#[derive(Deserialize)]
struct File {
    clouds: Clouds,
}

type Clouds = BTreeMap<String, Option<Cloud>>;

/// Every value is read as text, so that a password of digits keeps its zeros.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Cloud {
    auth: Option<Auth>,
    auth_type: Option<String>,
    region_name: Option<String>,
    interface: Option<String>,
    endpoint_type: Option<String>,
    cacert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    verify: Option<bool>,
    insecure: Option<bool>,
}

#[derive(Default)]
struct Auth {
    known: BTreeMap<String, String>,
    unknown: Vec<String>,
}

/// Each may have "v3" before it.
const AUTH_TYPES: &[&str] = &["password", "token", "applicationcredential"];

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
    ("default_domain", DEFAULT_DOMAIN),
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

/// Stands for the domain's ID if no other key names one. cloud.conf has no such key.
pub(super) const DEFAULT_DOMAIN: &str = "default_domain";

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
pub(super) fn load(
    path: Option<PathBuf>,
    name: Option<String>,
    warnings: &mut Vec<String>,
) -> Result<Values, ConfigError> {
    let nowhere = || {
        ConfigError("use-clouds is set, but no clouds.yaml was found: set clouds-file".to_owned())
    };
    let path = path.or_else(find).ok_or_else(nowhere)?;
    read(&read_text(&path)?, &path, name, warnings)
}

/// What a secure.yaml beside `path` has comes first.
pub(super) fn read(
    text: &str,
    path: &Path,
    name: Option<String>,
    warnings: &mut Vec<String>,
) -> Result<Values, ConfigError> {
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
        values = secure
            .flatten()
            .unwrap_or_default()
            .into_values(&secure_path, &name, warnings);
    }
    values.extend(cloud.unwrap_or_default().into_values(path, &name, warnings));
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

fn parse(text: &str, path: &Path) -> Result<Clouds, ConfigError> {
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
    fn into_values(self, path: &Path, name: &str, warnings: &mut Vec<String>) -> Values {
        let folder = path.parent().unwrap_or(Path::new(""));
        let file = |file: Option<String>| {
            let file = file.filter(|file| !file.is_empty())?;
            let path = match file.strip_prefix("~/").zip(env::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => folder.join(file),
            };
            Some(path.display().to_string())
        };
        let origin = format!("{} (cloud {name:?})", path.display());
        let Auth { known, unknown } = self.auth.unwrap_or_default();
        let ignored = |key| format!("{origin}: {key:?} in auth is ignored: the key is unknown");
        warnings.extend(unknown.iter().take(100).map(ignored));
        if let Some(kind) = self.auth_type.filter(|kind| !is_supported(kind)) {
            warnings.push(format!(
                "{origin}: auth_type {kind:?} is ignored: only Keystone's own passwords, tokens and application credentials work"
            ));
        }
        let is_insecure = self.verify.map(|verify| !verify).or(self.insecure);
        let auth = AUTH_KEYS
            .iter()
            .map(|&(from, to)| (to, known.get(from).cloned()));
        let rest = [
            ("region", self.region_name),
            ("os-endpoint-type", self.endpoint_type.or(self.interface)),
            ("ca-file", file(self.cacert)),
            ("cert-file", file(self.cert)),
            ("key-file", file(self.key)),
            ("tls-insecure", is_insecure.map(|it| it.to_string())),
        ];
        auth.chain(rest)
            .filter_map(|(key, value)| Some((key, value?, origin.clone())))
            .collect()
    }
}

fn is_supported(auth_type: &str) -> bool {
    let kind = auth_type.to_ascii_lowercase().replace('_', "");
    kind.is_empty() || AUTH_TYPES.contains(&kind.trim_start_matches("v3"))
}

/// An unknown key may have any shape, so that a cloud which is not used does not spoil the file.
impl<'de> Deserialize<'de> for Auth {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Auth {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(written) = map.next_key::<String>()? {
            let key = written.to_ascii_lowercase().replace('-', "_");
            if AUTH_KEYS.iter().any(|&(known, _)| known == key) {
                let value = map.next_value::<Option<String>>()?;
                self.known.extend(value.map(|value| (key, value)));
            // A key with no value may be the rest of a password, after a comma.
            } else if map.next_value::<Option<IgnoredAny>>()?.is_some() {
                self.unknown.push(written);
            }
        }
        Ok(self)
    }
}
