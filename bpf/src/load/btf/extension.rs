//! `.BTF.ext`: three tables of records, each of which is about one instruction.

use super::{Areas, take, words};
use crate::model::ErrorKind::{self, Unsupported};

/// Records, grouped by section. Each starts with its instruction's offset in bytes.
#[derive(Clone, Copy)]
pub struct ExtensionTable<'f> {
    area: &'f [u8],
    /// How many words of each record have a meaning, which is two or four.
    fields: usize,
}

pub struct Extension<'f> {
    /// The offset and the type of each function.
    pub functions: ExtensionTable<'f>,
    /// An offset, a file's name, a line's text, and its number above 10 bits of column.
    pub lines: ExtensionTable<'f>,
    /// The offset of each CO-RE relocation, its type, its path in that type and its kind.
    pub relocations: ExtensionTable<'f>,
}

impl<'f> Extension<'f> {
    pub fn parse(section: &'f [u8]) -> Result<Self, ErrorKind> {
        let mut areas = Areas::new(section)?;
        let functions = ExtensionTable { area: areas.take()?, fields: 2 };
        let lines = ExtensionTable { area: areas.take()?, fields: 4 };
        // The header from before CO-RE ends here.
        let area = if areas.header.is_empty() { &[] } else { areas.take()? };
        let relocations = ExtensionTable { area, fields: 4 };
        if !areas.is_used_up() {
            return Err(Unsupported("it holds more than functions, lines and CO-RE relocations"));
        }
        Ok(Extension { functions, lines, relocations })
    }
}

impl ExtensionTable<'_> {
    /// The most records that it may have.
    pub fn most_records(self) -> usize {
        self.area.len() / (4 * self.fields)
    }

    /// Calls `visit` with the fields of each record and zeros for the rest, after what `find` makes of where its
    /// section's name is among the strings.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn each<S: Copy>(
        self,
        find: &dyn Fn(u32) -> S,
        visit: &mut dyn FnMut(S, [u32; 4]) -> Result<(), ErrorKind>,
    ) -> Result<(), ErrorKind> {
        let mut area = self.area;
        if area.is_empty() {
            return Ok(());
        }
        let [record_size] = words(&mut area)?;
        while !area.is_empty() {
            let [section, count] = words(&mut area)?;
            let section = find(section);
            for _ in 0..count {
                let record = &mut take(&mut area, record_size as usize)?;
                let [first, second] = words(record)?;
                let [third, fourth] = if self.fields == 4 { words(record)? } else { [0; 2] };
                visit(section, [first, second, third, fourth])?;
            }
        }
        Ok(())
    }
}
