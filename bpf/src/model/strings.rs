//! The names and source lines of a program, in one table.

use stillpoint_mem::{Fallible, Memory, Vec};

use super::limits::MAX_NAME_BYTES;

/// A string of a [`Strings`]. The default is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text(u32);

impl Default for Text {
    fn default() -> Text {
        Text(u32::MAX)
    }
}

impl Text {
    /// The string `offset` bytes into a table that was added whole.
    pub fn at(self, offset: u32) -> Text {
        Text(self.0.saturating_add(offset))
    }
}

/// Strings that each end at a zero byte, so that the tables of ELF and BTF go in as they are.
#[derive(Debug)]
pub struct Strings<'a>(Vec<'a, u8>);

/// The string at `offset` of `table`, cut at the longest name and at the first invalid character.
pub fn string_at(table: &[u8], offset: u32) -> &str {
    let rest = table.get(offset as usize..).unwrap_or_default();
    let rest = rest.get(..MAX_NAME_BYTES).unwrap_or(rest);
    let bytes = rest.split(|&byte| byte == 0).next().unwrap_or_default();
    str::from_utf8(bytes)
        .or_else(|error| str::from_utf8(&bytes[..error.valid_up_to()]))
        .unwrap_or_default()
}

impl<'a> Strings<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Strings(Vec::new(memory))
    }

    pub fn try_clone<'b>(&self, memory: Memory<'b>) -> Fallible<Strings<'b>> {
        Vec::from_slice(&self.0, memory).map(Strings)
    }

    pub fn add(&mut self, bytes: &[u8]) -> Fallible<Text> {
        let text = Text(self.0.len() as u32);
        self.0.reserve(bytes.len() + 1)?;
        self.0.extend_from_slice(bytes)?;
        self.0.push(0).map(|()| text)
    }

    pub fn get(&self, text: Text) -> &str {
        string_at(&self.0, text.0)
    }
}
