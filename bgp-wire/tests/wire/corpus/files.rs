//! Finding and reading the corpus.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use bgp_wire::{Codec, Family};

use crate::support::{hex, internal};

/// The corpus folder. Without one a test is skipped, except in CI.
pub(super) fn corpus() -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/bgp");
    if path.is_dir() {
        return Some(path);
    }
    assert!(
        !env::var("CI").is_ok_and(|ci| ci == "true"),
        "no corpus at {}",
        path.display()
    );
    // Written directly, because the test harness hides what `eprintln!` prints.
    let _ = writeln!(io::stderr(), "SKIPPED: no corpus at {}", path.display());
    None
}

/// A file with one message per line, in hex.
pub(super) struct Capture {
    pub(super) name: String,
    pub(super) codec: Codec,
    pub(super) messages: Vec<Vec<u8>>,
    path: PathBuf,
}

impl Capture {
    pub(super) fn all(corpus: &Path, extension: &str) -> Vec<Self> {
        let list = |folder: &Path| {
            fs::read_dir(folder)
                .unwrap()
                .map(|entry| entry.unwrap().path())
        };
        let mut paths: Vec<_> = list(corpus)
            .filter(|path| path.is_dir())
            .flat_map(|folder| list(&folder))
            .collect();
        paths.retain(|path| path.extension().is_some_and(|found| found == extension));
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    pub(super) fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let (comment, lines) = text.split_once('\n').unwrap();
        let add_path = comment.contains("addpath=1");
        // Sessions are mixed in these files, so take the most that any of them may have agreed.
        let codec = internal()
            .with_extended_messages(true)
            .with_extended_next_hop(true)
            .with_four_byte_as(comment.contains("as4=1"))
            .with_add_path(Family::IPV4_UNICAST, add_path)
            .with_add_path(Family::IPV6_UNICAST, add_path);
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        Self {
            name,
            codec,
            messages: lines.lines().map(hex).collect(),
            path: path.to_owned(),
        }
    }

    /// The text of the file beside this one that ends in `suffix`, compressed or not.
    pub(super) fn expected(&self, suffix: &str) -> Option<String> {
        if let Ok(text) = fs::read_to_string(self.path.with_extension(suffix)) {
            return Some(text);
        }
        let file = fs::File::open(self.path.with_extension(format!("{suffix}.gz"))).ok()?;
        let mut text = String::new();
        flate2::read::MultiGzDecoder::new(file)
            .read_to_string(&mut text)
            .unwrap();
        Some(text)
    }
}

pub(super) fn join(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}
