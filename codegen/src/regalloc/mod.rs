//! Register allocation.

#![allow(dead_code, unused_imports, reason = "the opt tier is not connected yet")]

mod input;
mod output;

use core::iter;

pub use input::{
    Block, Constraint, Edge, Function, Inst, Kind, Operand, Origin, Role, Safepoint, Span, VReg,
    ValueInfo,
};
pub use output::{Allocation, Location, Move, Pair, Slot, SlotInfo, StackMap, ValueRange};

use crate::mem::{Arena, Fallible, OutOfMemory};

/// Allocates `function`, and reports where the `watched` values are, which changes nothing else.
pub fn allocate<'s>(
    _function: &Function<'_>,
    _watched: &[VReg],
    _arena: &'s Arena<'s>,
) -> Fallible<Allocation<'s>> {
    Err(OutOfMemory)
}

/// The positions of the set bits of `words`, in ascending order.
fn ones(words: &[u32]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(i, &word)| {
        iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
            .take_while(|&word| word != 0)
            .map(move |word| i * 32 + word.trailing_zeros() as usize)
    })
}
