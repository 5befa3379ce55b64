//! `.function` and `.end`, which say of a function what an object file would.

use super::TextAssembler;
use super::scanner::Scanner;
use crate::load::image::{Linkage, Prototype};
use crate::model::ErrorKind::Syntax;
use crate::model::limits::MAX_FRAME_BYTES;
use crate::model::{Error, within};

impl<'s> TextAssembler<'s, '_, '_> {
    /// `.function NAME`, and then any of `, frame BYTES` and `, pair`.
    pub(super) fn start_function(&mut self, scanner: &mut Scanner<'s>) -> Result<(), Error> {
        if self.data.is_some() || self.open_function.is_some() {
            return Err(Syntax("a function starts in code, after the `.end` of the last").into());
        }
        let (name, symbol) = (scanner.name()?, self.image.symbols.len());
        self.define(name).map_err(|kind| kind.about(name))?;
        self.image.symbols[symbol].role = Linkage::Global;
        self.open_function = Some(symbol);

        let mut prototype = Prototype { has_narrow_result: true, ..Prototype::default() };
        while scanner.eat(',') {
            if scanner.eat_word("pair") {
                prototype.has_narrow_result = false;
            } else if scanner.eat_word("frame") {
                let bytes = scanner.number(64)? as u64;
                within(bytes, MAX_FRAME_BYTES, "bytes in a frame")?;
                self.image.frames.insert(self.next_slot(), bytes as u32)?;
            } else {
                return Err(scanner.error("expected `frame` or `pair`"));
            }
        }
        Ok(self.image.signatures.insert(self.next_slot(), prototype).map(drop)?)
    }

    pub(super) fn end_function(&mut self) -> Result<(), Error> {
        let symbol = self.open_function.take().ok_or(Syntax("no `.function` is open"))?;
        let (end, symbol) = (self.next_slot(), &mut self.image.symbols[symbol]);
        symbol.end = end;
        if symbol.slot == end { Err(Syntax("this function is empty").into()) } else { Ok(()) }
    }
}
