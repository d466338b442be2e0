//! Takes typed values out of a Service's annotations, and warns of those that go unused.

use std::collections::BTreeMap;

const PREFIX: &str = "loadbalancer.openstack.org/";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
pub(super) const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

pub(super) struct Annotations<'a> {
    /// Those not taken yet, without their prefix.
    left: BTreeMap<&'a str, &'a str>,
    known: Vec<&'static str>,
    warnings: Vec<String>,
}

impl<'a> Annotations<'a> {
    pub(super) fn new(all: &'a BTreeMap<String, String>) -> Self {
        let ours = all.iter().filter_map(|(key, value)| {
            let key = (key.strip_prefix(PREFIX)).or((key == INTERNAL).then_some(INTERNAL))?;
            Some((key, value.trim()))
        });
        Self {
            left: ours.collect(),
            known: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// An empty value is none.
    pub(super) fn text(&mut self, key: &'static str) -> Option<String> {
        self.known.push(key);
        let value = self.left.remove(key).filter(|value| !value.is_empty());
        value.map(Into::into)
    }

    pub(super) fn internal(&mut self) -> Option<bool> {
        self.flag(INTERNAL)
    }

    pub(super) fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.parsed(key, "true or false", |text| text.parse().ok())
    }

    pub(super) fn number<T: std::str::FromStr>(&mut self, key: &'static str) -> Option<T> {
        self.parsed(key, "a whole number", |text| text.parse().ok())
    }

    /// `parse` gets lower case. A value that it rejects is warned of, and counts as absent.
    pub(super) fn parsed<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(key)?;
        let value = parse(&text.to_ascii_lowercase());
        if value.is_none() {
            self.warn(format!(
                "the annotation {key} is ignored: expected {expected}, found {text:?}"
            ));
        }
        value
    }

    pub(super) fn ignore(&mut self, key: &'static str, why: &str) {
        if self.text(key).is_some() {
            self.warn(format!("the annotation {key} has no effect: {why}"));
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub(super) fn into_warnings(mut self) -> Vec<String> {
        for key in self.left.keys().take(10) {
            let distance = |known: &&&str| strsim::damerau_levenshtein(key, known);
            let meant = self.known.iter().min_by_key(distance);
            let advice = match meant.filter(|known| distance(known) <= 3) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "it is unknown".to_owned(),
            };
            (self.warnings).push(format!("the annotation {key} is ignored: {advice}"));
        }
        self.warnings
    }
}
