//! A program's global variables, by their names.

use super::instance::AnyEngine;
use super::{Instance, Program};
use crate::model::{DataId, Error, ErrorKind, Variable, VariableHome};

impl<C> Program<'_, C> {
    /// The name and the size of each global variable, in the order of the names. Those are left out whose
    /// section no entry uses, and statics that share a name.
    pub fn globals(&self) -> impl Iterator<Item = (&str, usize)> {
        self.code.variables.iter().map(|it| (self.code.text(it.name), it.size as usize))
    }

    /// Whether each instance has writable globals of its own. If not, a call leaves nothing for the next
    /// but what is in the maps, and what the host's helpers keep.
    pub fn has_own_globals(&self) -> bool {
        self.code.data.values().iter().any(|section| section.writable)
    }

    /// How many of its [maps](Program::maps), the last ones, are sections of
    /// [shared globals](crate::Image::share_globals).
    pub fn shared_sections(&self) -> usize {
        self.code.initial_values.len()
    }
}

impl<'a, C: 'a> Instance<'a, C> {
    /// Copies one of the program's [globals](Program::globals) into `bytes`, which must have its size. A
    /// pointer reads as a number that means nothing to the host.
    pub fn read_global(&mut self, name: &str, bytes: &mut [u8]) -> Result<(), Error> {
        let code = &self.host.program.code;
        let found = code.variables.binary_search_by(|it| code.text(it.name).cmp(name));
        let found = found.map_err(|_| ErrorKind::UnknownGlobal.about(name))?;
        let Variable { home, at, size, .. } = code.variables[found];
        if bytes.len() != size as usize {
            return Err(ErrorKind::GlobalSize(size).about(name));
        }
        match home {
            VariableHome::Data(section) => self.read_section(section, at, bytes),
            VariableHome::Map(map) => {
                let mut map = self.host.maps.view(map as usize);
                let empty = || ErrorKind::MapMismatch("it has no value").about(name);
                let value = map.get(&[0; 4]).ok_or_else(empty)?;
                bytes.copy_from_slice(&value[at as usize..][..size as usize]);
            }
        }
        Ok(())
    }

    /// It goes by whole words, since compiled code may keep a word as the real address of an object.
    fn read_section(&mut self, section: DataId, mut at: u32, mut bytes: &mut [u8]) {
        let size = self.host.program.code.data[section].size;
        while !bytes.is_empty() {
            let (start, skipped, mut word) = (at - at % 8, at as usize % 8, [0; 8]);
            let word = &mut word[..(size - start).min(8) as usize];
            let read = match &mut self.engine {
                AnyEngine::Interp(engine) => engine.read_word(section, start, word),
                #[cfg(feature = "fast")]
                AnyEngine::Native(engine) => engine.instance.read_word(section, start, word),
            };
            read.expect("the word is in its section");
            let (part, rest) = bytes.split_at_mut(bytes.len().min(8 - skipped));
            part.copy_from_slice(&word[skipped..][..part.len()]);
            (at, bytes) = (start + 8, rest);
        }
    }
}
