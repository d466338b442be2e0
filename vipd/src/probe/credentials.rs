//! Files that are replaced while vipd runs: tokens, certificates and keys.

use std::path::PathBuf;

use hyper::header::HeaderValue;

use super::{
    failure::Failure,
    offload::{Offload, read_file},
};

/// A file, with what it held when the config was read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Credential {
    pub(crate) path: PathBuf,
    pub(crate) contents: Vec<u8>,
}

/// Reads credentials again.
#[derive(Default)]
pub(super) struct Rereader(Offload<Vec<Option<Vec<u8>>>>);

impl Rereader {
    /// Says whether any has changed. A file that cannot be read, as in the middle of a rotation,
    /// keeps its contents: whether they are still good is for the server to say.
    pub(super) async fn refresh(&mut self, files: Vec<&mut Credential>) -> Result<bool, Failure> {
        if files.is_empty() {
            return Ok(false);
        }
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        let read_all = move || paths.iter().map(|path| read_file(path).ok()).collect();
        let mut has_changed = false;
        for (file, contents) in files.into_iter().zip(self.0.run(read_all).await?) {
            if let Some(contents) = contents.filter(|contents| *contents != file.contents) {
                file.contents = contents;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }
}

/// The `Authorization` header for a token file (RFC 6750 §2.1).
pub(crate) fn bearer(contents: &[u8]) -> Result<HeaderValue, &'static str> {
    let text = String::from_utf8_lossy(contents);
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let value = HeaderValue::try_from(format!("Bearer {token}")).ok();
    (value.filter(|_| is_token)).ok_or("the file must hold one token, in ASCII with no spaces")
}
