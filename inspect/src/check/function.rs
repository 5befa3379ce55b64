//! Following every path through one function.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use stillpoint_codegen::context::DISPLACED_RETURN;
use stillpoint_codegen::ir::{CallKind, Module, Signature};
use stillpoint_codegen::tables::{Location, StackMaps};
use stillpoint_codegen::x64::{CompiledFunction, Note};

use super::state::{AbstractState, Kinds};
use super::transfer::TransferFunction;
use super::{Flaw, calls};
use crate::decode::{self, DecodedFunction};

struct ByteChecker<'c, 'a> {
    module: &'c Module<'a>,
    signature: &'c Signature<'a>,
    code: &'c [u8],
    notes: &'c [(u32, Note)],
    maps: StackMaps<'c>,
    decoded: &'c DecodedFunction,
    transfer: TransferFunction,
    /// The offsets of the roots in the IR's slots, ascending.
    declared: Vec<i32>,
    /// A runtime may then use a word of the frame.
    may_be_invalidated: bool,
    /// The offsets that control reaches other than by falling through.
    joins: BTreeSet<u32>,
    states: BTreeMap<u32, AbstractState>,
    pending: BTreeSet<u32>,
}

/// Gives the offset of the first flaw that it finds.
pub(super) fn check(
    module: &Module<'_>,
    code: &[u8],
    compiled: &CompiledFunction,
    notes: &[(u32, Note)],
    maps: StackMaps<'_>,
) -> Result<(), (u32, Flaw)> {
    let signature = module.signature(module.declaration(compiled.id).signature);
    let (entry, mut opaque) = calls::enter(signature);
    let mut declared = Vec::new();
    for note in notes_at(notes, compiled.start) {
        if let Note::Slot { offset, data } = *note {
            opaque.push(offset..offset + data.size as i32);
            let words =
                data.root_runs().flat_map(|(at, words)| (0..words).map(move |i| at + 8 * i));
            declared.extend(words.map(|at| offset + at as i32));
        }
    }
    declared.sort_unstable();

    let decoded = &decode::function(code, compiled.start..compiled.end);
    let tables = decoded.tables.iter().flat_map(|(_, targets)| targets).copied();
    let branches = decoded.instructions.iter().filter_map(|inst| decode::side_exit(inst, &maps));
    let has_state = |inst: &Instruction| {
        maps.find(inst.next_ip32()).is_some_and(|it| it.map.deopt().next().is_some())
    };
    let may_be_invalidated =
        maps.allows_invalidation() && decoded.instructions.iter().any(has_state);
    if may_be_invalidated && compiled.frame.size < DISPLACED_RETURN.unsigned_abs() {
        return Err((compiled.start, Flaw::Reserved(Location::Stack(DISPLACED_RETURN))));
    }
    let mut checker = ByteChecker {
        module,
        signature,
        code,
        notes,
        maps,
        decoded,
        transfer: TransferFunction::new(compiled.frame.size as i32, opaque),
        declared,
        may_be_invalidated,
        joins: tables.chain(branches).collect(),
        states: BTreeMap::new(),
        pending: BTreeSet::new(),
    };
    checker.roots_are_cleared().map_err(|flaw| (compiled.start, flaw))?;
    checker.reach(compiled.start, &entry);
    while let Some(offset) = checker.pending.pop_first() {
        checker.follow(offset)?;
    }
    Ok(())
}

fn notes_at(notes: &[(u32, Note)], offset: u32) -> impl Iterator<Item = &Note> + Clone {
    let from = &notes[notes.partition_point(|&(at, _)| at < offset)..];
    from.iter().take_while(move |&&(at, _)| at == offset).map(|(_, note)| note)
}

impl ByteChecker<'_, '_> {
    /// Requires that the prologue stores to each declared root. A loop that does so has its count set
    /// by the instruction before it.
    fn roots_are_cleared(&self) -> Result<(), Flaw> {
        let mut uncleared: BTreeSet<i32> = self.declared.iter().copied().collect();
        for pair in self.decoded.instructions.windows(2) {
            let (before, inst) = (&pair[0], &pair[1]);
            let is_store = inst.mnemonic() == Mnemonic::Mov && inst.op0_kind() == OpKind::Memory;
            if let Some(offset) = self.transfer.frame_offset(inst).filter(|_| is_store) {
                let is_loop = inst.memory_index() != Register::None;
                let words = if is_loop { 1..=before.immediate32() as i32 } else { 0..=0 };
                words
                    .take(self.declared.len())
                    .for_each(|i| _ = uncleared.remove(&(offset + 8 * i)));
            } else if inst.is_call_near()
                || inst.is_call_near_indirect()
                || inst.is_jmp_short_or_near()
            {
                break;
            }
        }
        uncleared.first().map_or(Ok(()), |&offset| Err(Flaw::Junk(Location::Stack(offset))))
    }

    fn reach(&mut self, offset: u32, state: &AbstractState) {
        let changed = match self.states.get_mut(&offset) {
            Some(known) => known.join(state),
            None => self.states.insert(offset, state.clone()).is_none(),
        };
        self.pending.extend(changed.then_some(offset));
    }

    /// Runs from `start` until control stops falling through, or comes to a join.
    fn follow(&mut self, start: u32) -> Result<(), (u32, Flaw)> {
        let instructions = &self.decoded.instructions;
        let first = instructions.binary_search_by_key(&start, Instruction::ip32);
        let first = first.map_err(|_| (start, Flaw::BadCode))?;
        let mut state = self.states[&start].clone();
        for (index, inst) in instructions.iter().enumerate().skip(first) {
            if !self.step(index, &mut state).map_err(|flaw| (inst.ip32(), flaw))? {
                return Ok(());
            }
            for note in notes_at(self.notes, inst.next_ip32()) {
                if let Note::Holds(reg, ty) = *note {
                    let location = Location::Register(reg);
                    let is_fixed = state.get((location, 0)) == Kinds::FIXED;
                    state.read((location, 0)).map_err(|flaw| (inst.ip32(), flaw))?;
                    let kinds = if is_fixed { Kinds::FIXED } else { Kinds::BASE };
                    calls::define(&mut state, location, ty, kinds);
                }
            }
            if self.joins.contains(&inst.next_ip32()) {
                self.reach(inst.next_ip32(), &state);
                return Ok(());
            }
        }
        Err((start, Flaw::BadCode))
    }

    /// Applies the instruction at `index`, and says whether control can fall out of it.
    fn step(&mut self, index: usize, state: &mut AbstractState) -> Result<bool, Flaw> {
        let inst = &self.decoded.instructions[index];
        for note in notes_at(self.notes, inst.next_ip32()) {
            match *note {
                Note::Return => return calls::leave(state, self.signature).map(|()| false),
                Note::TailCall { signature, kind } => {
                    let callee = (self.module.signature(signature), kind);
                    return calls::call(state, callee, 0).map(|()| false);
                }
                _ => {}
            }
        }
        self.transfer.apply(inst, state)?;
        if self.may_be_invalidated && self.transfer.touches_word(inst, DISPLACED_RETURN) {
            return Err(Flaw::Reserved(Location::Stack(DISPLACED_RETURN)));
        }
        if let Some(target) = decode::branch_target(inst) {
            self.reach(target, state);
        }
        match inst.flow_control() {
            FlowControl::Next | FlowControl::ConditionalBranch => Ok(true),
            FlowControl::UnconditionalBranch => Ok(false),
            FlowControl::Exception if inst.mnemonic() == Mnemonic::Ud2 => Ok(false),
            FlowControl::Call | FlowControl::IndirectCall => self.call(inst, state),
            FlowControl::IndirectBranch => self.dispatch(index, state).map(|()| false),
            _ => Err(Flaw::BadCode),
        }
    }

    /// A jump through the table whose address was taken last.
    fn dispatch(&mut self, index: usize, state: &AbstractState) -> Result<(), Flaw> {
        let decoded = self.decoded;
        let taken = decoded.instructions[..index].iter().rev().find_map(decode::address_taken);
        let table = decoded.tables.binary_search_by_key(&taken, |&(offset, _)| Some(offset));
        let (_, targets) = &decoded.tables[table.map_err(|_| Flaw::BadCode)?];
        targets.iter().for_each(|&target| self.reach(target, state));
        Ok(())
    }

    fn call(&mut self, inst: &Instruction, state: &mut AbstractState) -> Result<bool, Flaw> {
        let end = inst.next_ip32();
        let map = self.maps.find(end).map(|safepoint| safepoint.map);
        let note = notes_at(self.notes, end).find(|note| matches!(note, Note::Call { .. }));
        let Some(&Note::Call { signature, kind, statepoint }) = note else {
            // What is no call of the IR is a poll, which has a map, or a fault's exit.
            return match map {
                Some(map) => {
                    calls::deopt(state, map, |offset| self.transfer.is_opaque(offset))?;
                    calls::collect(state, map, &self.declared).map(|()| true)
                }
                None => self.fault(inst, state).map(|()| false),
            };
        };
        let signature = self.module.signature(signature);
        let map = map.or((kind == CallKind::Leaf).then(Default::default)).ok_or(Flaw::NoMap)?;
        calls::deopt(state, map, |offset| self.transfer.is_opaque(offset))?;
        calls::call(state, (signature, kind), -self.transfer.frame_size)?;
        if statepoint {
            calls::collect(state, map, &self.declared)?;
        }
        if let Some(landing) = self.maps.landing(end) {
            self.reach(landing, state);
        }
        calls::receive(state, signature);
        Ok(true)
    }

    /// The shared tail of a fault's exit, which pushes the details and then leaves by a jump.
    fn fault(&mut self, call: &Instruction, state: &mut AbstractState) -> Result<(), Flaw> {
        let tail = call.is_call_near().then(|| call.near_branch_target() as u32);
        let tail = decode::decoder(self.code, tail.ok_or(Flaw::NoMap)?..self.code.len() as u32);
        let mut straight = tail.into_iter().take_while(|it| it.flow_control() == FlowControl::Next);
        straight.try_for_each(|inst| self.transfer.apply(&inst, state))
    }
}
