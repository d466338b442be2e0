//! The HTTP clients' errors say only "client error (Connect)", and keep the reason among their sources.

use std::{error::Error, iter::successors};

/// An error's text, followed by its root cause unless it names that already.
pub(crate) fn with_cause(error: &(dyn Error + 'static)) -> String {
    let text = error.to_string();
    match root_cause(error) {
        root if text.contains(&root) => text,
        root => format!("{text}: {root}"),
    }
}

/// The text of the last of an error's sources, or its own if it has none.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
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
