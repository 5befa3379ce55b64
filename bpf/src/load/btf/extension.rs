//! `.BTF.ext`: three tables of records, each of which is about one instruction.

use super::{Areas, take, words};
use crate::model::ErrorKind::{self, Unsupported};

/// Records, grouped by section. Each starts with its instruction's offset in bytes.
#[derive(Clone, Copy)]
pub struct ExtensionTable<'f>(&'f [u8]);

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
        let (functions, lines) = (ExtensionTable(areas.take()?), ExtensionTable(areas.take()?));
        // The header from before CO-RE ends here.
        let relocations =
            ExtensionTable(if areas.header.is_empty() { &[] } else { areas.take()? });
        if !areas.is_used_up() {
            return Err(Unsupported("it holds more than functions, lines and CO-RE relocations"));
        }
        Ok(Extension { functions, lines, relocations })
    }
}

impl ExtensionTable<'_> {
    /// Calls `visit` with the first `N` words of each record, after what `find` makes of where its
    /// section's name is among the strings.
    pub fn each<S: Copy, const N: usize>(
        self,
        find: impl Fn(u32) -> S,
        mut visit: impl FnMut(S, [u32; N]) -> Result<(), ErrorKind>,
    ) -> Result<(), ErrorKind> {
        let ExtensionTable(mut area) = self;
        if area.is_empty() {
            return Ok(());
        }
        let [record_size] = words(&mut area)?;
        while !area.is_empty() {
            let [section, count] = words(&mut area)?;
            let section = find(section);
            for _ in 0..count {
                visit(section, words(&mut take(&mut area, record_size as usize)?)?)?;
            }
        }
        Ok(())
    }
}
