//! The fast tier: one backward pass finds how long values live, and one forward walk selects,
//! allocates and encodes.
//!
//! Needs a function with its statepoints resolved. Guarantees the same conventions and tables as the
//! opt tier, through the emitter that they share.
//!
//! The walk keeps this invariant: a live value is in one register, or in its slot, or in both. A
//! register is *dirty* if the slot does not hold its value. The first edge into a block decides what
//! the registers hold there, and every other edge moves values to agree.
//!
//! ```text
//! s = shl i, 3               shl rsi, 3                 `i` dies here, so `s` takes its register
//! a = add p, s
//! x = load [a+16]      =>    mov rax, [rdi+rsi+16]      the sum is folded
//! y = add n, x               add rdx, rax
//! return y                   mov rax, rdx; ret
//! ```

mod arithmetic;
mod calls;
mod checks;
mod edges;
mod intervals;
mod many_roots;
mod memory;
mod registers;
mod slots;
mod variables;

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Vec};

use crate::Error;
use crate::analysis::Flow;
use crate::ir::{Block, Function, Module, Node, Type, Value};
use crate::x64::{FunctionEmitter, Label, ModuleEmitter, Nullary, RegSet, Size};
use intervals::{LiveIntervals, Point};
pub(crate) use many_roots::is_needed_for;
use registers::Registers;

/// The code that a value of the IR usually takes.
const BYTES_PER_VALUE: usize = 6;

/// The state of the forward walk.
struct SinglePass<'w, 'a> {
    f: &'w Function<'w>,
    module: &'w Module<'w>,
    flow: &'w Flow<'w>,
    e: &'w mut FunctionEmitter<'w, 'a>,
    live: LiveIntervals<'w>,
    /// If not, no value's type has to be read to find its class.
    has_sse: bool,
    block: Block,
    /// The point of the instruction that is being emitted.
    now: Point,
    registers: Registers,
    /// The registers that this instruction has taken or reads.
    locked: RegSet,
    /// Those of them whose value no later instruction needs.
    dying: RegSet,
    /// Every callee-saved register that has been written, among others.
    used: RegSet,
    slots: slots::SlotPools<'w>,
    entries: edges::EntryStates<'w>,
    /// The label of the first block. The others follow it.
    labels: Label,
    cases: ArenaVec<'w, Label>,
    history: Vec<'w, variables::RegHistory<'w>>,
}

/// Appends the code of `f` to `out`.
#[inline(never)]
pub(crate) fn compile(
    f: &Function<'_>,
    module: &Module<'_>,
    flow: &Flow<'_>,
    out: &mut ModuleEmitter<'_>,
    arena: &Arena<'_>,
) -> Result<(), Error> {
    let e = &mut out.begin(module, f, RegSet::CALLEE_SAVED)?;
    let live = LiveIntervals::new(f, flow, e.target(), arena)?;
    e.asm.reserve(BYTES_PER_VALUE * f.value_count(), f.edges.len() * 3 / 2 + 8);
    let walk = &mut SinglePass {
        history: variables::RegHistory::new(e.has_variables(), arena)?,
        labels: e.asm.new_labels(f.blocks.len()),
        f,
        module,
        flow,
        e,
        live,
        has_sse: f.contents.vectors,
        block: Function::ENTRY,
        now: 0,
        registers: Registers::EMPTY,
        locked: RegSet::EMPTY,
        dying: RegSet::EMPTY,
        used: RegSet::EMPTY,
        slots: slots::SlotPools::new(arena),
        entries: edges::EntryStates::new(f, arena)?,
        cases: arena.vec(),
    };
    walk.run()?;
    if walk.e.has_variables() {
        walk.report_variables(arena)?;
    }
    walk.e.finish(walk.used)
}

impl SinglePass<'_, '_> {
    #[inline(never)]
    fn run(&mut self) -> Fallible {
        self.receive_arguments();
        self.unlock();
        let is_traced = self.e.wants_every_origin();
        for &block in self.flow.loops.order() {
            self.enter(block);
            for inst in self.f.insts(block) {
                self.slots.arena().step()?;
                if let Some(point) = self.live.point_of(inst) {
                    self.now = point;
                    if is_traced {
                        self.e.set_origin(inst);
                        self.sample_registers();
                    }
                    self.select(inst)?;
                    self.unlock();
                }
            }
            self.e.asm.status()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn select(&mut self, inst: Value) -> Fallible {
        match self.f[inst] {
            Node::Unary { op, arg } => self.unary(inst, op, arg),
            Node::Binary { op, args } => self.binary(inst, op, args),
            Node::Compare { cond, args } => self.compare(inst, cond, args),
            Node::Overflows { op, args } => self.overflows(inst, op, args),
            Node::Select { args } => self.choose(inst, args),
            Node::Load { access, addr, offset } => self.load(inst, access, addr, offset),
            Node::Store { access, args, offset } => self.store(inst, access, args, offset),
            Node::Atomic { op, args, .. } => self.atomic(inst, op, args),
            Node::CompareExchange { args, .. } => self.compare_exchange(inst, args),
            Node::Fence => self.e.asm.nullary(Nullary::Mfence),
            Node::Call { site, .. } if self.f.calls[site].is_tail => self.tail_call(inst),
            Node::Call { .. } => self.call(inst),
            Node::Poll { .. } => self.poll(inst),
            Node::Guard { args, .. } => self.guard(inst, self.f.list(args)[0]),
            Node::Bounds { width, args, .. } => self.bounds(inst, width, self.f.list(args), true),
            Node::Mask { width, args } => self.bounds(inst, width, &args, false),
            Node::Jump => self.jump(self.f.out_edges(self.block).at(0))?,
            Node::Branch { cond } => self.branch(inst, cond)?,
            Node::Switch { index } => self.switch(index)?,
            Node::Invoke { .. } => self.invoke(inst)?,
            Node::Return { .. } if self.f.tail_call(self.block).is_some() => {}
            Node::Unreachable => self.e.asm.nullary(Nullary::Ud2),
            Node::Return { args } => self.ret(self.f.list(args)),
            Node::Fault { .. } => self.fault(inst, None),
            _ => unreachable!("a block holds only instructions"),
        }
        Ok(())
    }

    #[inline]
    fn label(&self, block: Block) -> Label {
        Label::new(self.labels.index() + block.index())
    }

    /// The width at which an integer or a reference is operated on.
    #[inline]
    fn size(&self, value: Value) -> Size {
        if matches!(self.f.ty(value), Type::I32 | Type::F32) { Size::S32 } else { Size::S64 }
    }
}
