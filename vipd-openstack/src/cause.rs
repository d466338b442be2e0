//! kube's errors say only "client error (Connect)", and keep the reason among their sources.

use std::{error::Error, iter::successors};

/// An error's text, followed by its root cause unless it names that already.
pub(crate) fn with_cause(error: &(dyn Error + 'static)) -> String {
    let text = error.to_string();
    let root = successors(Some(error), |&error| error.source()).last();
    match root.map(ToString::to_string) {
        Some(root) if !text.contains(&root) => format!("{text}: {root}"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refused_connection_is_named() {
        crate::cloud::install_crypto();
        let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let client = kube::Client::try_from(config).unwrap();
        let text = with_cause(&client.apiserver_version().await.unwrap_err());
        assert_eq!(text.matches("Connection refused").count(), 1, "{text}");
    }
}
