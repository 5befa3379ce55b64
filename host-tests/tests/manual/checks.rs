//! The checks. Each gives one message for each fault that it finds in a page.

use std::collections::BTreeSet;
use std::fs;

use stillpoint_tests::manual::DOCTESTED;
use stillpoint_tests::repository;

use crate::page::Page;

/// Folders whose contents are made by tools, and are not part of the repository.
const GENERATED: [&str; 4] = [".git", "target", "artifacts", "corpus"];

/// Names of eBPF sections, which look like paths.
const SECTIONS: [&str; 4] = ["ID/KEY", "kprobe/...", "xdp/cpumap", "xdp/devmap"];

/// What may follow an opening fence. Marks that make rustdoc skip a block, such as `ignore`, may not.
const LANGUAGES: [&str; 10] =
    ["", "rust", "rust,no_run", "asm", "c", "console", "sh", "sir", "text", "toml"];

pub struct Repository {
    /// Every file and folder, from the root.
    paths: BTreeSet<String>,
    pub pages: Vec<Page>,
}

impl Repository {
    pub fn read() -> Repository {
        let (mut paths, mut folders) = (BTreeSet::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(repository().join(&folder)).unwrap().map(Result::unwrap) {
                let name = entry.file_name().to_string_lossy().into_owned();
                if GENERATED.contains(&name.as_str()) {
                    continue;
                }
                if entry.file_type().unwrap().is_dir() {
                    folders.push(format!("{folder}{name}/"));
                }
                paths.insert(format!("{folder}{name}"));
            }
        }
        let pages = paths.iter().filter(|path| path.ends_with(".md"));
        let pages = pages.map(|path| Page::parse(path, &read(path))).collect();
        Repository { paths, pages }
    }

    pub fn page(&self, path: &str) -> Option<&Page> {
        self.pages.iter().find(|page| page.path == path)
    }

    /// Links to a file or a heading that does not exist. Those to other sites are not followed.
    pub fn dead_links(&self, page: &Page) -> Vec<String> {
        let is_alive = |link: &str| {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { Some(page.path.clone()) } else { resolve(page, file) };
            path.is_some_and(|path| match anchor {
                "" => self.paths.contains(&path),
                _ => self.page(&path).is_some_and(|target| target.anchors.contains(anchor)),
            })
        };
        let local = page.links.iter().filter(|link| !link.text.contains("://"));
        let dead = local.filter(|link| !is_alive(&link.text));
        dead.map(|link| page.at(link, &format!("`{}` leads nowhere", link.text))).collect()
    }

    /// Paths in backticks or in commands that do not exist. A page may leave out a path's first
    /// folders, as it does once it has said where its code is.
    pub fn missing_paths(&self, page: &Page) -> Vec<String> {
        let blocks = page.blocks.iter().filter(|it| matches!(&*it.language, "sh" | "console"));
        let mut faults = Vec::new();
        for excerpt in page.spans.iter().chain(blocks.map(|block| &block.code)) {
            for path in excerpt.text.split_whitespace().filter_map(as_path) {
                let ending = format!("/{path}");
                if !self.paths.iter().any(|it| it == path || it.ends_with(&ending)) {
                    faults.push(page.at(excerpt, &format!("`{path}` does not exist")));
                }
            }
        }
        faults
    }

    /// Rust that no doctest compiles.
    pub fn uncompiled_rust(&self, page: &Page) -> Vec<String> {
        let faults = page.blocks.iter().filter_map(|block| {
            let message = match &*block.language {
                language if !LANGUAGES.contains(&language) => {
                    format!("the language `{language}` is none of {LANGUAGES:?}")
                }
                "rust" | "rust,no_run" if self.is_doctested(page) => return None,
                "rust" | "rust,no_run" => "add this page to host-tests/src/manual.rs".into(),
                _ if block.code.text.lines().any(looks_like_rust) => "mark this as `rust`".into(),
                _ => return None,
            };
            Some(page.at(&block.code, &message))
        });
        faults.collect()
    }

    /// The guides and the reference may name Linux's `__x86_return_thunk` only beside the stub that jumps
    /// to it. Generated code that returns through the symbol itself gets no mitigation.
    pub fn bare_return_thunks(&self, page: &Page) -> Vec<String> {
        let has_stub = page.blocks.iter().any(|it| it.code.text.contains("jmp __x86_return_thunk"));
        let mentions = page.spans.iter().filter(|span| span.text == "__x86_return_thunk");
        let bare = mentions.filter(|_| page.path.starts_with("docs/") && !has_stub);
        bare.map(|span| page.at(span, "show the stub that a host passes instead")).collect()
    }

    /// Whether the page is listed, or is the documentation of a crate that has doctests.
    fn is_doctested(&self, page: &Page) -> bool {
        let is_crate_documentation = page.path.strip_suffix("README.md").is_some_and(|folder| {
            let root = format!("{folder}src/lib.rs");
            self.paths.contains(&root)
                && read(&root).contains(r#"#![doc = include_str!("../README.md")]"#)
                && !["doctest = false", "staticlib"]
                    .iter()
                    .any(|opt_out| read(&format!("{folder}Cargo.toml")).contains(opt_out))
        });
        is_crate_documentation || DOCTESTED.contains(&&*page.path)
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Where a relative link leads, unless that is outside the repository.
pub fn resolve(page: &Page, link: &str) -> Option<String> {
    let mut parts: Vec<_> = page.path.split('/').collect();
    parts.pop();
    for part in link.trim_end_matches('/').split('/') {
        match part {
            "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// `word` as a path of the repository, if it has a slash or names a file of Rust or Markdown. Absolute
/// paths, patterns, flags and what lies beside the repository are none.
fn as_path(word: &str) -> Option<&str> {
    let is_plain = word.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it));
    let is_named = word.starts_with(|it: char| it.is_ascii_alphabetic()) || word.starts_with(".ci");
    let is_path = word.contains('/') || word.ends_with(".rs") || word.ends_with(".md");
    let is_ours = !word.split('/').any(|it| GENERATED.contains(&it)) && !SECTIONS.contains(&word);
    (is_plain && is_named && is_path && is_ours).then(|| word.trim_end_matches('/'))
}

/// No line of the manual's other languages starts or ends in these ways.
fn looks_like_rust(line: &str) -> bool {
    let line = line.trim();
    let starts = ["fn ", "pub ", "impl ", "#["].iter().any(|start| line.starts_with(start));
    let is_statement =
        ["let ", "use "].iter().any(|it| line.starts_with(it)) && line.ends_with(';');
    starts || is_statement || line.ends_with(")?;")
}
