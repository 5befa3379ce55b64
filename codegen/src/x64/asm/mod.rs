//! The encoder: one method for each form of instruction, appending to one buffer.
//!
//! No method that emits returns an error. A failure to grow is sticky, and
//! [`Encoder::lay_out`] reports it.

mod encode;
mod integer;
mod layout;
mod operand;
mod sequences;
mod sse;

pub use integer::Nullary;
pub use layout::{CodePos, FrameCode, Label};
pub use operand::{
    Address, Alu, Cond, Rm, RmImm, Rounding, Scale, Shift, Size, Sse, Unary, Vector,
};
pub use sequences::{BinaryForm, ConvertOp};

use stillpoint_mem::{Fallible, OutOfMemory, Vec};

/// Appends one function to the code of an object.
pub struct Encoder<'a> {
    /// The code, then room for more.
    bytes: Vec<'a, u8>,
    len: u32,
    failed: bool,
    labels: Vec<'a, CodePos>,
    /// Where in the buffer a label was last bound.
    last_bound: u32,
    gaps: Vec<'a, layout::Gap>,
    distances: Vec<'a, layout::Distance>,
    splice_bytes: Vec<'a, u8>,
    /// The start and length of each [`FrameCode`] in `splice_bytes`.
    splices: [(u32, u32); 3],
}

impl<'a> Encoder<'a> {
    /// An encoder that goes on after `code`.
    pub fn new(code: Vec<'a, u8>) -> Self {
        let memory = *code.allocator();
        Encoder {
            len: code.len() as u32,
            bytes: code,
            failed: false,
            labels: Vec::new(memory),
            last_bound: u32::MAX,
            gaps: Vec::new(memory),
            distances: Vec::new(memory),
            splice_bytes: Vec::new(memory),
            splices: [(0, 0); 3],
        }
    }

    /// Makes room for about so many `bytes`, and so many `branches` with their labels, to save growing by steps.
    pub fn reserve(&mut self, bytes: usize, branches: usize) {
        let spare = branches / 4 + 8;
        let reserved = self.bytes.reserve(bytes).and(self.labels.reserve(branches + spare));
        self.failed |= reserved.and(self.gaps.reserve(branches + 8)).is_err();
    }

    /// Makes a failure of the caller's sticky too.
    #[inline]
    pub fn note(&mut self, result: Fallible) {
        self.failed |= result.is_err();
    }

    /// Whether everything so far found memory.
    pub fn status(&self) -> Fallible {
        if self.failed { Err(OutOfMemory) } else { Ok(()) }
    }

    /// Pads with `int3` to a multiple of `boundary`. No gap may come before.
    pub fn pad(&mut self, boundary: u32) {
        for _ in self.len..self.len.next_multiple_of(boundary) {
            self.nullary(Nullary::Int3);
        }
    }

    /// Takes the code, once it is laid out.
    pub fn take_code(&mut self) -> Vec<'a, u8> {
        let empty = Vec::new(*self.bytes.allocator());
        self.bytes.truncate(core::mem::take(&mut self.len) as usize);
        core::mem::replace(&mut self.bytes, empty)
    }
}

#[cfg(test)]
mod tests;
