//! The manual's pages and their code blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{files, read, repository};

/// A fenced code block.
pub(super) struct Block {
    pub(super) language: String,
    pub(super) text: String,
}

pub(super) fn pages() -> Vec<PathBuf> {
    let readme = vec![repository("README.md")];
    [readme, files("docs", "md"), files("deploy", "md")].concat()
}

pub(super) fn blocks(page: impl AsRef<Path>) -> Vec<Block> {
    let page = read(page);
    let fenced = page.split("```").skip(1).step_by(2);
    let block = |fenced: &str| {
        let (language, text) = fenced.split_once('\n').expect("a fence has its own line");
        Block {
            language: language.to_owned(),
            text: text.to_owned(),
        }
    };
    fenced.map(block).collect()
}

/// The one block of a page that has `words` in it.
#[track_caller]
pub(super) fn block_with(page: &str, words: &str) -> String {
    let mut found = blocks(page);
    found.retain(|block| block.text.contains(words));
    assert_eq!(found.len(), 1, "blocks of {page} with {words:?}");
    found.remove(0).text
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = read(&page);
        let targets = text.split("](").skip(1);
        let targets = targets.filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            if !leads_somewhere(&page, target) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn leads_somewhere(page: &Path, target: &str) -> bool {
    match target.split_once('#') {
        None => page.with_file_name(target).exists(),
        Some(("", anchor)) => anchors(page).contains(anchor),
        Some((file, anchor)) => {
            let other = page.with_file_name(file);
            other.exists() && anchors(&other).contains(anchor)
        }
    }
}

/// As GitHub makes them from the headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let is_kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        title.replace(|c| !is_kept(c), "").replace(' ', "-")
    };
    let page = read(page);
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}
