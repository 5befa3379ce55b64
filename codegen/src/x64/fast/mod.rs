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
mod invariants;
mod many_roots;
mod memory;
mod moves;
mod registers;
mod slots;
mod values;
mod variables;

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, IdVec, Vec};

use crate::Error;
use crate::analysis::Flow;
use crate::ir::{Block, Function, Module, Node, Type, Value};
use crate::x64::{FunctionEmitter, Label, ModuleEmitter, Nullary, RegSet, Size};
use intervals::{LiveIntervals, Point};
use registers::Registers;
use values::Status;

/// The code that four values of the IR usually take.
const BYTES_PER_FOUR_VALUES: usize = 22;

/// The state of the forward walk.
struct SinglePass<'w, 'a> {
    f: &'w Function<'w>,
    module: &'w Module<'w>,
    flow: &'w Flow<'w>,
    e: &'w mut FunctionEmitter<'w, 'a>,
    live: LiveIntervals<'w>,
    /// If not, no value's type has to be read to find its class.
    has_sse: bool,
    /// Whether the target blinds constants, and whether a checker wants notes. Most loads ask both.
    blinds: bool,
    keeps_notes: bool,
    /// Whether the maps of calls may list registers.
    roots_in_registers: bool,
    block: Block,
    /// The point of the instruction that is being emitted.
    now: Point,
    registers: Registers,
    /// The registers that this instruction has taken or reads.
    locked: RegSet,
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
    e.asm.reserve(BYTES_PER_FOUR_VALUES * f.value_count() / 4 + 64, f.blocks.len());
    let walk = &mut SinglePass {
        history: variables::RegHistory::new(e.has_variables(), arena)?,
        blinds: e.target().blinding.is_some(),
        keeps_notes: e.keeps_notes(),
        labels: e.asm.new_labels(f.blocks.len()),
        f,
        module,
        flow,
        e,
        live,
        has_sse: f.contents.vectors,
        roots_in_registers: module.strategy_of(f.id).is_none_or(|it| it.roots_in_registers),
        block: Function::ENTRY,
        now: 0,
        registers: Registers::EMPTY,
        locked: RegSet::EMPTY,
        used: RegSet::EMPTY,
        slots: slots::SlotPools::new(arena),
        entries: edges::EntryStates::new(f, arena)?,
        cases: arena.vec(),
    };
    walk.run(f, arena)?;
    if walk.e.has_variables() {
        walk.report_variables(arena)?;
    }
    // Finishing takes memory of its own.
    walk.live.values = IdVec::new(arena.memory());
    walk.e.finish(walk.used)
}

impl SinglePass<'_, '_> {
    #[inline(never)]
    fn run(&mut self, f: &Function<'_>, arena: &Arena<'_>) -> Fallible {
        self.receive_arguments();
        let is_traced = self.e.wants_every_origin();
        for &block in self.flow.loops.order() {
            self.enter(block);
            self.emit_block(f, arena, is_traced)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn emit_block(&mut self, f: &Function<'_>, arena: &Arena<'_>, is_traced: bool) -> Fallible {
        for inst in f.insts(self.block) {
            arena.step()?;
            let status = self.live.values[inst].status;
            if status < Status::EMITTED {
                continue;
            }
            self.now += 2;
            if is_traced {
                self.trace(inst);
            }
            let folds = status == Status::FOLDING;
            // These three are most of any function, and the only ones that are inlined here.
            match f[inst] {
                Node::Binary { op, args } => self.binary(inst, op, args),
                Node::Load { access, addr, offset } => {
                    self.load(inst, access, (addr, offset, folds))
                }
                Node::Store { access, args: [addr, value], offset } => {
                    self.store(access, (addr, offset, folds), value);
                }
                _ => self.select(inst)?,
            }
            self.unlock();
        }
        self.e.asm.status()
    }

    #[cold]
    fn trace(&mut self, inst: Value) {
        self.e.set_origin(inst);
        self.sample_registers(variables::Sample::Before);
    }

    #[inline(never)]
    fn select(&mut self, inst: Value) -> Fallible {
        match self.f[inst] {
            Node::Unary { op, arg } => self.unary(inst, op, arg),
            Node::Compare { cond, args } => self.compare(inst, cond, args),
            Node::Overflows { op, args } => self.overflows(inst, op, args),
            Node::Select { args } => self.choose(inst, args),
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
        let is_narrow = matches!(self.f.ty(value), Type::I32 | Type::F32);
        core::hint::select_unpredictable(is_narrow, Size::S32, Size::S64)
    }
}
