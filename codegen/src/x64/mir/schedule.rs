//! List scheduling, within the hottest blocks.
//!
//! Needs allocated code. Guarantees that two instructions keep their order if one writes a register
//! that the other names, if any of their memory operands conflict, if one is a statepoint and the other
//! handles a reference, or if one may fault and the other is visible from outside. A statepoint
//! rewrites every register in its map.
//!
//! A block is taken in windows, so the time is linear and a set of instructions is one word. Of those
//! whose inputs are ready, the one with the longest path of latencies after it goes first.
//!
//! ```text
//! store [rdi+0], rsi                 rax = zero_extend [rdi+8]    other bytes, and slow
//! rax = zero_extend [rdi+8]    =>    store [rdi+0], rsi
//! ```

use core::mem;

use stillpoint_mem::{Fallible, Vec, ones};

use super::inst::{InputKind, Op, Placed};
use super::memory::{Effect, MemRegion, MemoryOperand};
use super::{InstId, MBlock, MFunction};
use crate::regalloc::Assigned;
use crate::x64::{ConvertOp, Reg, RegSet, Sse, Unary};

/// One bit for each instruction of a window.
type Set = u16;

const WINDOW: usize = Set::BITS as usize;
/// How many instructions start in one cycle.
const WIDTH: u16 = 4;
const LOAD_LATENCY: u16 = 4;
/// A block is scheduled if it runs at least once for this many runs of the hottest.
const HOT_SHARE: u32 = 4;

/// Reorders the instructions of the hot blocks of `code`.
#[inline(never)]
pub(crate) fn schedule(code: &mut MFunction<'_>) -> Fallible {
    let mut accesses = Vec::new(code.arena.memory());
    let hottest = code.blocks.values().iter().map(|block| block.frequency).max().unwrap_or(0);
    for block in code.blocks.ids() {
        code.arena.step()?;
        let MBlock { cold, frequency, .. } = code.blocks[block];
        if cold || frequency < hottest / HOT_SHARE {
            continue;
        }
        let mut range = code.blocks[block].insts.range();
        let ops = code.insts_of(block).iter().map(|&inst| code.insts[inst].form.op);
        range.end -= usize::from(ops.clone().next_back().is_some_and(Op::ends_block));
        range.start += ops.take(3).rposition(|op| op == Op::Receive).map_or(0, |at| at + 1);
        for start in range.clone().step_by(WINDOW) {
            code.arena.step()?;
            let window = start..range.end.min(start + WINDOW);
            if code.sequence[window.clone()][1..].iter().any(|&inst| is_slow(code, inst)) {
                let graph = Dependences::new(code, &code.sequence[window.clone()], &mut accesses)?;
                graph.reorder(&mut code.sequence[window]);
            }
        }
    }
    Ok(())
}

/// The members of `set` in ascending order. The remainder spares each table a bounds check.
fn members(set: Set) -> impl Iterator<Item = usize> {
    ones(set.into()).map(|index| index % WINDOW)
}

/// The cycles from an operation's inputs to its result, on a typical core.
fn latency(op: Op) -> u16 {
    match op {
        Op::Wide(Unary::Div | Unary::Idiv) => 24,
        Op::Float(Sse::Div) | Op::Convert(ConvertOp::Sqrt, _) => 14,
        Op::Multiply | Op::Convert(ConvertOp::Popcnt, _) => 3,
        Op::Convert(ConvertOp::SignExtend, _) => 1,
        Op::Float(_) | Op::Convert(..) | Op::Wide(_) => 4,
        Op::Set(_) | Op::Select(..) | Op::Mask(..) => 2,
        _ => 1,
    }
}

/// Whether it can pay to start `inst` early.
fn is_slow(code: &MFunction<'_>, inst: InstId) -> bool {
    let form = &code.insts[inst].form;
    let reloads = || matches!(code.placed_of(inst), [_, Placed { at: Assigned::Slot(_), .. }]);
    let loads = form.has_result && form.op != Op::Lea && form.inputs.contains(&InputKind::Memory);
    loads || latency(form.op) > 2 || form.op == Op::Move && reloads()
}

/// Whether `inst` only sets a constant, for a call that is `next`. It gains nothing by going early, and would take
/// its line along: a breakpoint on the call would stop before the statement above it.
fn is_constant_for_call(code: &MFunction<'_>, inst: InstId, next: InstId) -> bool {
    code.insts[inst].form.op == Op::Move
        && matches!(code.insts[next].form.op, Op::Call(_) | Op::Invoke(_))
        && matches!(code.placed_of(inst), [_, Placed { at: Assigned::Constant(_), .. }])
}

/// The dependences among the instructions of a window.
struct Dependences {
    /// The instructions that each must follow.
    after: [Set; WINDOW],
    /// Those among them whose result it waits for.
    needs: [Set; WINDOW],
    latency: [u16; WINDOW],
}

/// What the instructions so far have done, as sets of them.
#[derive(Default)]
struct LastAccesses {
    /// The last to write each register, and those that have read it since.
    writer: [Set; Reg::COUNT],
    readers: [Set; Reg::COUNT],
    /// The last statepoint, and those that have handled a reference since.
    statepoint: Set,
    with_references: Set,
    /// The last that a backtrace can show.
    observable: Set,
    /// Those since then that must not run unless a guard before them passed, or must run if it did.
    guarded: Set,
}

impl Dependences {
    fn new(
        code: &MFunction<'_>,
        window: &[InstId],
        accesses: &mut Vec<'_, (MemoryOperand, Set)>,
    ) -> Fallible<Dependences> {
        let mut graph =
            Dependences { after: [0; WINDOW], needs: [0; WINDOW], latency: [0; WINDOW] };
        let mut history = LastAccesses::default();
        accesses.clear();
        for (index, &inst) in window.iter().enumerate() {
            let (this, form) = (1 << index, &code.insts[inst].form);
            let (needs, mut after) = history.registers(code, inst, this);
            if window.get(index + 1).is_some_and(|&next| is_constant_for_call(code, inst, next)) {
                after |= this - 1;
            }
            let earlier = accesses.len();
            let mut status = Ok(());
            code.memory_of(inst, |operand| status = status.and(accesses.push((operand, this))));
            status?;

            let (others, own) = accesses.split_at(earlier);
            let is_guarded = matches!(form.op, Op::Wide(Unary::Div | Unary::Idiv))
                || own.iter().any(|(operand, _)| is_guarded(code, operand));
            after |= history.events(code, inst, is_guarded, this);
            if !own.is_empty() {
                for (other, inst) in others {
                    if after & inst == 0 && own.iter().any(|(own, _)| code.conflicts(own, other)) {
                        after |= inst;
                    }
                }
            }
            let loads = own.iter().any(|(operand, _)| operand.effect == Effect::Load);
            let delay = if loads && !form.op.is_observable() { LOAD_LATENCY } else { 0 };
            (graph.after[index], graph.needs[index]) = (after, needs);
            graph.latency[index] = latency(form.op) + delay;
        }
        Ok(graph)
    }

    /// For each instruction, the longest path of latencies that starts with it.
    fn heights(&self, count: usize) -> [u16; WINDOW] {
        let mut heights = self.latency;
        for index in (0..count).rev() {
            for earlier in members(self.after[index]) {
                let waits = self.needs[index] >> earlier & 1 != 0;
                let path = heights[index] + if waits { self.latency[earlier] } else { 0 };
                heights[earlier] = heights[earlier].max(path);
            }
        }
        heights
    }

    fn reorder(&self, window: &mut [InstId]) {
        let heights = self.heights(window.len());
        let mut original = [InstId(0); WINDOW];
        original[..window.len()].copy_from_slice(window);
        // The cycle in which each result is there.
        let mut done = [0u16; WINDOW];
        let mut waiting: Set = Set::MAX >> (WINDOW - window.len());
        // In units of one issue slot.
        let mut clock = 0;
        for place in window {
            let cycle = clock / WIDTH;
            let ready = members(waiting).filter(|&index| self.after[index] & waiting == 0);
            let ranked = ready.map(|index| {
                let start = members(self.needs[index]).fold(cycle, |at, need| at.max(done[need]));
                (start, !heights[index], index)
            });
            let (start, _, best) = ranked.min().expect("the first that waits is ready");
            (*place, done[best]) = (original[best], start + self.latency[best]);
            clock = clock.max(start * WIDTH) + 1;
            waiting &= !(1 << best);
        }
    }
}

/// Whether an access may trap, or be seen by whoever handles a fault.
fn is_guarded(code: &MFunction<'_>, operand: &MemoryOperand) -> bool {
    match operand.region {
        MemRegion::Spill(_) | MemRegion::Outgoing => false,
        MemRegion::Slot(slot) => {
            let start = operand.offset.and_then(|offset| u32::try_from(offset).ok());
            let end = start.and_then(|start| start.checked_add(operand.size));
            end.is_none_or(|end| end > code.source.slots[slot].size) || code.escaped.contains(slot)
        }
        _ => true,
    }
}

impl LastAccesses {
    /// Notes the registers of `inst`. Gives the instructions that compute its inputs, and all that it
    /// must follow because of registers.
    #[inline]
    fn registers(&mut self, code: &MFunction<'_>, inst: InstId, this: Set) -> (Set, Set) {
        let (mut read, mut written) = (RegSet::EMPTY, code.insts[inst].form.op.clobbers());
        for operand in code.placed_of(inst) {
            if let Some(reg) = operand.at.reg() {
                if operand.role.is_use() { read.insert(reg) } else { written.insert(reg) }
            }
        }
        written |= code.redefined_by(inst);
        let (mut needs, mut after) = (0, 0);
        for reg in read {
            needs |= self.writer[reg.index()];
            self.readers[reg.index()] |= this;
        }
        for reg in written {
            after |= self.writer[reg.index()] | self.readers[reg.index()];
            (self.writer[reg.index()], self.readers[reg.index()]) = (this, 0);
        }
        (needs, (needs | after) & !this)
    }

    /// Notes what else `inst` does, and gives the instructions that it must follow for that.
    #[inline]
    fn events(&mut self, code: &MFunction<'_>, inst: InstId, is_guarded: bool, this: Set) -> Set {
        let mut after = 0;
        if code.is_statepoint(inst) {
            after |= mem::take(&mut self.with_references);
            self.statepoint = this;
        } else if code.placed_of(inst).iter().any(|operand| operand.kind.is_reference()) {
            after |= self.statepoint;
            self.with_references |= this;
        }
        if code.insts[inst].form.op.is_observable() {
            after |= mem::replace(&mut self.observable, this) | mem::take(&mut self.guarded);
        } else if is_guarded {
            after |= self.observable;
            self.guarded |= this;
        }
        after
    }
}
