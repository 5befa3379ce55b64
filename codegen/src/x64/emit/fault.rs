//! Fault exits, which build a [`FaultRecord`](crate::context::FaultRecord) on the stack.
//!
//! An exit pushes what is its own, the site and a return address. The rest is a tail that the whole
//! module shares among the exits with the same kind and their details in the same locations.

use stillpoint_mem::{Fallible, Map, Memory, Packed, Vec};

use super::FunctionEmitter;
use super::link::{Hook, Linker, Symbol, Transfer};
use crate::ir::Place;
use crate::x64::{Assembler, Label, Loc, Reg, Source};

/// An operand of a fault, and its size in bytes.
type Detail = (Source, u32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FaultTail {
    kind: u16,
    details: [Detail; 2],
}

impl FaultTail {
    pub fn emit(&self, asm: &mut Assembler<'_>, linker: &mut Linker<'_>) {
        let temp = if self.details[0].0 == Reg::RAX.into() { Reg::RCX } else { Reg::RAX };
        for (detail, bytes) in self.details.into_iter().rev() {
            match detail {
                Source::Loc(loc @ (Loc::Reg(_) | Loc::Frame(_))) if bytes == 8 => asm.push(loc),
                Source::Const(small @ 0..=0xffff) => asm.push_imm(small as i32),
                _ => {
                    linker.load(asm, temp, detail, bytes);
                    asm.push(temp);
                }
            }
        }
        asm.push_imm(self.kind.into());
        linker.hook(asm, Transfer::Jump, Hook::Fault);
    }
}

/// The tails of a module, each once.
pub(super) struct FaultTails<'a> {
    pub tails: Vec<'a, FaultTail>,
    indices: Map<'a, FaultTail, u32>,
}

impl<'a> FaultTails<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        FaultTails { tails: Vec::new(memory), indices: Map::new(memory) }
    }

    fn index_of(&mut self, tail: FaultTail) -> Fallible<u32> {
        let next = self.tails.len() as u32;
        let index = *self.indices.get_or_insert(tail, next)?;
        if index == next {
            self.tails.push(tail)?;
        }
        Ok(index)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Exit {
    label: Label,
    site: u32,
    tail: u32,
    place: Packed<Place>,
}

impl FunctionEmitter<'_, '_> {
    /// The label of an out-of-line exit, for a branch at which `details` are where they are said to
    /// be. It reports the current place.
    pub fn fault_exit(&mut self, kind: u16, site: u32, details: &[Detail]) -> Label {
        let (tail, place) = (self.fault_tail(kind, details), self.lines.place);
        match self.exits.last() {
            Some(last) if (last.site, last.tail, last.place) == (site, tail, place) => last.label,
            _ => {
                let label = self.asm.new_label();
                self.asm.note(self.exits.push(Exit { label, site, tail, place }));
                label
            }
        }
    }

    /// Faults here.
    pub fn fault(&mut self, kind: u16, site: u32, details: &[Detail]) {
        let tail = self.fault_tail(kind, details);
        self.emit_exit(site, tail);
    }

    fn fault_tail(&mut self, kind: u16, details: &[Detail]) -> u32 {
        self.frame.require_pointer();
        let details = [0, 1].map(|i| details.get(i).copied().unwrap_or((Source::Const(0), 8)));
        let index = self.out.fault_tails.index_of(FaultTail { kind, details });
        self.asm.note(index.map(drop));
        index.unwrap_or(0)
    }

    fn emit_exit(&mut self, site: u32, tail: u32) {
        self.mark_place();
        self.asm.push_imm(site as i32);
        self.out.linker.transfer(&mut self.asm, Transfer::Call, Symbol::FaultTail(tail));
    }

    pub(super) fn emit_exits(&mut self) {
        for i in 0..self.exits.len() {
            let Exit { label, site, tail, place } = self.exits[i];
            self.asm.bind(label);
            self.set_place(place);
            self.emit_exit(site, tail);
        }
    }
}
