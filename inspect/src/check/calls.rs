//! What calls, polls and returns require of the state, and what they leave of it.
//!
//! The calling convention is stated again here, so that the compiler's is checked against it.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use stillpoint_codegen::ir::{CallKind, Param, Signature, Type};
use stillpoint_codegen::tables::{Location, StackMap};
use stillpoint_codegen::x64::{Reg, RegSet};

use super::Flaw;
use super::state::{AbstractState, Kinds};

/// The offset from `rbp` of a function's first argument on the stack.
const INCOMING: i32 = 16;
const ANY_REFERENCE: Kinds = Kinds::MOVABLE.or(Kinds::OFFSET);

/// The location of each of `params`, if the stack starts at `offset`.
fn assign(
    params: impl Iterator<Item = Param>,
    general: &'static [Reg],
    mut offset: i32,
) -> impl Iterator<Item = (Param, Location)> {
    let (mut general, mut sse) = (general.iter().copied(), (0..8).map(Reg::xmm));
    params.map(move |param| {
        let (register, size, align) = match param {
            Param::InMemory { size, align } => (None, size, align),
            _ if param.ty().is_vector_class() => (sse.next(), param.ty().size(), param.ty().size()),
            _ => (general.next(), 8, 8),
        };
        let location = register.map(Location::Register).unwrap_or_else(|| {
            let start = (offset + align.max(8) as i32 - 1) & -(align.max(8) as i32);
            offset = start + size as i32;
            Location::Stack(start)
        });
        (param, location)
    })
}

fn arguments(signature: &Signature<'_>, offset: i32) -> impl Iterator<Item = (Param, Location)> {
    const GENERAL: [Reg; 6] = [Reg::RDI, Reg::RSI, Reg::RDX, Reg::RCX, Reg::R8, Reg::R9];
    assign(signature.params().iter().copied(), &GENERAL, offset)
}

fn results(signature: &Signature<'_>) -> impl Iterator<Item = (Param, Location)> {
    const GENERAL: [Reg; 4] = [Reg::RAX, Reg::RDX, Reg::RCX, Reg::RSI];
    assign(signature.results().iter().map(|&ty| ty.into()), &GENERAL, 0)
}

/// The halves of a location that a value of `ty` takes.
fn halves(ty: Type) -> Range<usize> {
    0..ty.size().div_ceil(8) as usize
}

/// Records that `location` has been given a `ty`.
pub(super) fn define(state: &mut AbstractState, location: Location, ty: Type, reference: Kinds) {
    let kinds = if ty.has_refs() { reference } else { Kinds::NUMBER };
    halves(ty).for_each(|half| state.set((location, half), kinds));
}

fn pass(
    state: &AbstractState,
    (param, location): (Param, Location),
    allowed: Kinds,
) -> Result<(), Flaw> {
    match (param, location) {
        (Param::Value(ty), _) if ty.has_refs() => {
            halves(ty).try_for_each(|half| state.read_reference((location, half), allowed))
        }
        (Param::Value(_), Location::Register(_)) => state.read((location, 0)).map(drop),
        _ => Ok(()),
    }
}

/// The state on entry to a function, and the arguments that it gets in memory.
pub(super) fn enter(signature: &Signature<'_>) -> (AbstractState, Vec<Range<i32>>) {
    let (mut state, mut copies) = (AbstractState::at_entry(), Vec::new());
    for argument in arguments(signature, INCOMING) {
        match argument {
            (Param::InMemory { size, .. }, Location::Stack(at)) => {
                copies.push(at..at + size as i32)
            }
            (param, location) => define(&mut state, location, param.ty(), Kinds::BASE),
        }
    }
    (state, copies)
}

pub(super) fn leave(state: &AbstractState, signature: &Signature<'_>) -> Result<(), Flaw> {
    results(signature).try_for_each(|result| pass(state, result, Kinds::BASE))
}

/// A call up to the point where the callee may collect. The outgoing arguments start at `outgoing`.
pub(super) fn call(
    state: &mut AbstractState,
    (signature, kind): (&Signature<'_>, CallKind),
    outgoing: i32,
) -> Result<(), Flaw> {
    let allowed = if kind == CallKind::Leaf { ANY_REFERENCE } else { Kinds::BASE };
    // C code may be variadic, and then reads a count that the caller knows as a constant.
    let count = (Location::Register(Reg::RAX), 0);
    if matches!(kind, CallKind::Host | CallKind::Transition) && state.get(count) != Kinds::FIXED {
        return Err(Flaw::NoSseCount);
    }
    for (param, location) in arguments(signature, outgoing) {
        pass(state, (param, location), allowed)?;
        halves(param.ty()).for_each(|half| state.set((location, half), Kinds::JUNK));
    }
    for reg in RegSet::CALLER_SAVED {
        (0..2).for_each(|half| state.set((Location::Register(reg), half), Kinds::JUNK));
    }
    Ok(())
}

pub(super) fn receive(state: &mut AbstractState, signature: &Signature<'_>) {
    results(signature).for_each(|(param, at)| define(state, at, param.ty(), Kinds::BASE));
}

/// The locations that `map` lists one by one, in order.
fn listed(map: StackMap<'_>) -> Vec<Location> {
    let mut listed: Vec<_> = map.roots().chain(map.derived().map(|pair| pair.derived)).collect();
    listed.sort_unstable();
    listed
}

/// Checks deopt state as it is on entry to the callee.
pub(super) fn deopt(
    state: &AbstractState,
    map: StackMap<'_>,
    is_opaque: impl Fn(i32) -> bool,
) -> Result<(), Flaw> {
    let listed = listed(map);
    for value in map.deopt().flat_map(|frame| frame.values()) {
        for at in (0..value.size.max(1) as i32).step_by(8) {
            let (location, kinds) = match value.location {
                Location::Stack(offset) if is_opaque(offset) => break,
                Location::Stack(offset) => {
                    (Location::Stack(offset + at), state.get_bytes(offset + at, value.size.min(8)))
                }
                location => (location, state.get((location, 0))),
            };
            if kinds.may_be(Kinds::STALE) {
                return Err(Flaw::Stale(location));
            }
            if kinds.may_be(Kinds::MOVABLE) && listed.binary_search(&location).is_err() {
                return Err(Flaw::Unlisted(location));
            }
        }
    }
    Ok(())
}

/// A collection, which updates what `map` lists. `declared` has the roots of the IR's slots, in order.
pub(super) fn collect(
    state: &mut AbstractState,
    map: StackMap<'_>,
    declared: &[i32],
) -> Result<(), Flaw> {
    let mut listed = listed(map);
    let ranges = map.ranges().flat_map(|range| range.offsets());
    listed.extend(ranges.map(Location::Stack));
    listed.sort_unstable();
    if let Some(pair) = listed.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Flaw::Repeated(pair[0]));
    }
    let mut missing = declared.iter().map(|&offset| Location::Stack(offset));
    if let Some(root) = missing.find(|root| listed.binary_search(root).is_err()) {
        return Err(Flaw::Unlisted(root));
    }
    listed.retain(|it| !matches!(it, Location::Stack(at) if declared.binary_search(at).is_ok()));
    let derived: BTreeSet<Location> = map.derived().map(|pair| pair.derived).collect();
    for &location in &listed {
        let allowed = if derived.contains(&location) { ANY_REFERENCE } else { Kinds::BASE };
        state.read_reference((location, 0), allowed)?;
    }
    state.collect(&listed);
    Ok(())
}
