//! `.BTF.ext`: three tables of records, each of which is about one instruction.

use super::{Areas, take, words};
use crate::model::ErrorKind::{self, Unsupported};

/// Records, grouped by section. Each starts with its instruction's offset in bytes.
#[derive(Clone, Copy)]
pub struct ExtensionTable<'f> {
    area: &'f [u8],
    /// How many words of each record have a meaning, which is at most four.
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
    /// Calls `visit` with the fields of each record and zeros for the rest, after what `find` makes of where its
    /// section's name is among the strings.
    #[inline(never)]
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
                let mut record = take(&mut area, record_size as usize)?;
                let mut fields = [0; 4];
                for (field, word) in
                    fields.iter_mut().zip(take(&mut record, 4 * self.fields)?.as_chunks().0)
                {
                    *field = u32::from_le_bytes(*word);
                }
                visit(section, fields)?;
            }
        }
        Ok(())
    }
}
