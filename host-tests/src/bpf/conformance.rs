//! The files of the public eBPF conformance suite.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

/// One `.data` file.
#[derive(Debug)]
pub struct Case {
    /// The file's name without its extension.
    pub name: String,
    sections: HashMap<String, String>,
}

/// The bytes in hex digits, with any white space between them.
pub fn parse_hex(text: &str) -> Result<Vec<u8>, hex::FromHexError> {
    hex::decode(text.split_whitespace().collect::<String>())
}

/// A result as the suite writes it.
pub fn parse_result(text: &str) -> u64 {
    let text = text.trim();
    let parsed =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.unwrap_or_else(|error| panic!("{text}: {error}"))
}

impl Case {
    /// The files of `folder`, by name.
    pub fn read_all(folder: &Path) -> Vec<Case> {
        let entries = fs::read_dir(folder).expect("a folder of the suite");
        let mut cases: Vec<_> =
            entries.map(|entry| Case::read(&entry.expect("a file").path())).collect();
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        cases
    }

    fn read(path: &Path) -> Case {
        let (mut sections, mut title) = (HashMap::<_, String>::new(), "");
        for line in fs::read_to_string(path).expect("a text file").lines() {
            match line.strip_prefix("-- ") {
                Some(next) => title = next.trim(),
                None if line.starts_with('#') => {}
                None => *sections.entry(title.to_string()).or_default() += &format!("{line}\n"),
            }
        }
        Case { name: path.file_stem().expect("a name").to_string_lossy().into(), sections }
    }

    /// The lines after `-- title`, or none.
    pub fn section(&self, title: &str) -> &str {
        self.sections.get(title).map_or("", String::as_str)
    }

    /// A section of bytes in hex.
    pub fn bytes(&self, title: &str) -> Vec<u8> {
        parse_hex(self.section(title)).unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }
}
