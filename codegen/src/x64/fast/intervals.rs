//! The fast tier's one analysis: a live interval for each value, from one backward pass.
//!
//! A value that is used in a cycle which does not hold its definition lives to the cycle's end. So
//! wherever its definition dominates and its interval covers, every path from the definition has been
//! inside the interval too, and the value has been kept and updated all the way.
//!
//! The pass also finds the instructions that need no code: unused ones, conversions that change no
//! bit, and comparisons and additions that their users fold.
//!
//! ```text
//!       a = ...           a
//! top:  b = add a, 1      | b      `a` is used in the cycle, so it lives to the cycle's end
//!       store [p], b      | |
//!       branch c, top     |
//! ```
//!
//! This is not the allocator's liveness, whose exact sets take a second pass and memory for each block.
//! Its cycles are not [`Loop`]s, which leave out the irreducible ones.

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Id, Lists, Table};

use crate::analysis::{Flow, Loop};
use crate::ir::{BinaryOp, Block, Function, Node, Type, UnaryOp, Value};
use crate::x64::{Reg, Target};

/// A position in the order of the code. Instructions are at even points, and none is at 0.
pub(super) type Point = u32;

/// Where a value is when it is in no register. The details are in [`LiveInterval::link`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backing {
    /// Nowhere yet.
    None,
    /// In the slot at this offset.
    Slot,
    /// It is the address of the memory at this offset.
    Address,
    /// It has the bits of this other value, and is wherever that is.
    Alias,
}

#[derive(Clone, Copy)]
pub(super) struct LiveInterval {
    /// 0 for an instruction that is left out.
    pub def: Point,
    /// 0 for a value that is never used.
    pub end: Point,
    /// See [`Backing`]. Until the pass reaches the definition, the last loop that noted a use.
    pub link: i32,
    pub home: Backing,
    /// The register that it was last put in, which may since hold another.
    pub reg: Reg,
    /// The register that would save a move on an edge, or for a parameter the one that it arrives in.
    pub preferred: Reg,
    /// The instruction computes its condition or address itself.
    pub folds: bool,
}

impl LiveInterval {
    #[inline]
    pub fn alias_of(&self) -> Option<Value> {
        (self.home == Backing::Alias).then(|| Value::new(self.link as usize))
    }
}

/// Is never free and never holds a value.
pub(super) const NO_REGISTER: Reg = Reg::RSP;

#[derive(Clone, Copy, Default)]
pub(super) struct BlockSpan {
    pub start: Point,
    pub end: Point,
    /// The end of the cycles that start with this block, or 0.
    pub cycle_end: Point,
}

pub(super) struct LiveIntervals<'s> {
    pub values: Table<'s, Value, LiveInterval>,
    pub blocks: Table<'s, Block, BlockSpan>,
    /// The point of the next call that is not cold, and those of the later ones, last first.
    next_call: Point,
    calls: ArenaVec<'s, Point>,
    /// For each loop, the values from outside it that its own hot blocks use.
    pub invariants: Lists<'s, Value>,
}

impl<'s> LiveIntervals<'s> {
    #[inline(never)]
    pub fn new(f: &Function, flow: &Flow, target: &Target, arena: &'s Arena<'s>) -> Fallible<Self> {
        let (reg, home) = (NO_REGISTER, Backing::None);
        let unused =
            LiveInterval { def: 0, end: 0, link: -1, home, reg, preferred: reg, folds: false };
        let live = LiveIntervals {
            values: arena.table(f.value_count(), unused)?,
            blocks: arena.table(f.blocks.len(), BlockSpan::default())?,
            next_call: Point::MAX,
            calls: arena.vec(),
            invariants: Lists::new(arena, flow.loops.ids().len(), 0)?,
        };
        let mut pass = BackwardPass {
            arena,
            f,
            flow,
            target,
            live,
            block: Function::ENTRY,
            hot_loop: None,
            loops_with_calls: arena.bits(flow.loops.ids().len())?,
            now: 2 * (f.value_count() + 2 * f.blocks.len() + 1) as Point,
            cycles: arena.vec(),
            status: Ok(()),
        };
        flow.loops.order().iter().rev().try_for_each(|&block| pass.block(block))?;
        pass.status.map(|()| pass.live)
    }

    /// The point of an instruction that is not left out.
    #[inline]
    pub fn point_of(&self, inst: Value) -> Option<Point> {
        Some(self.values[inst].def).filter(|&point| point != 0)
    }

    #[inline]
    pub fn is_used(&self, value: Value) -> bool {
        self.values[value].end != 0
    }

    /// The value that has a location for `value`.
    #[inline]
    pub fn original(&self, value: Value) -> Value {
        self.values[value].alias_of().unwrap_or(value)
    }

    /// Whether a call that is not cold lies ahead of the walk, and before `end`.
    #[inline]
    pub fn has_call_before(&self, end: Point) -> bool {
        self.next_call < end
    }

    pub fn pass_call(&mut self, point: Point) {
        if self.next_call == point {
            self.next_call = self.calls.pop().unwrap_or(Point::MAX);
        }
    }
}

struct BackwardPass<'p, 's> {
    arena: &'s Arena<'s>,
    f: &'p Function<'p>,
    flow: &'p Flow<'p>,
    target: &'p Target,
    live: LiveIntervals<'s>,
    block: Block,
    /// The innermost loop around the block, unless the block is cold or the loop makes a call.
    hot_loop: Option<Loop>,
    loops_with_calls: BitSet<'s, Loop>,
    now: Point,
    /// The outermost cycles that lie wholly after `now`, last first.
    cycles: ArenaVec<'s, (Point, Point)>,
    status: Fallible,
}

impl BackwardPass<'_, '_> {
    fn block(&mut self, block: Block) -> Fallible {
        let f = self.f;
        self.block = block;
        let is_hot = |&this: &Loop| !f.blocks[block].cold && !self.loops_with_calls.contains(this);
        self.hot_loop = self.flow.loops.innermost(block).filter(is_hot);
        let end = self.now;
        self.live.blocks[block].end = end;
        self.now -= 2;
        for edge in f.out_edges(block) {
            let to = f.edges[edge].to;
            let span = &mut self.live.blocks[to];
            let goes_back = span.start == 0;
            if goes_back {
                span.cycle_end = span.cycle_end.max(end);
            }
            for (&arg, &param) in f.edge_args(edge).iter().zip(f.params(to)) {
                if goes_back || self.live.is_used(param) {
                    self.read(arg);
                }
            }
        }
        for inst in f.insts_rev(block) {
            self.arena.step()?;
            if self.live.is_used(inst) | f[inst].has_effect() {
                self.define(inst);
                self.instruction(inst);
                self.now -= 2;
            }
        }
        f.params(block).iter().for_each(|&param| self.define(param));
        self.live.blocks[block].start = self.now;
        let closed = self.close_cycle(block);
        self.now -= 2;
        closed
    }

    /// Notes the cycles that start with `block`. They swallow each that starts within them, so that
    /// cycles nest even where the flow is irreducible.
    fn close_cycle(&mut self, block: Block) -> Fallible {
        let span = &mut self.live.blocks[block];
        if span.cycle_end == 0 {
            return Ok(());
        }
        while let Some(&(_, end)) = self.cycles.last().filter(|inner| inner.0 < span.cycle_end) {
            span.cycle_end = span.cycle_end.max(end);
            self.cycles.pop();
        }
        self.cycles.push((span.start, span.cycle_end))
    }

    /// Completes the interval of `value`, all of whose uses have been seen.
    #[inline]
    fn define(&mut self, value: Value) {
        let info = &mut self.live.values[value];
        info.def = self.now;
        if self.cycles.last().is_some_and(|nearest| nearest.0 <= info.end) {
            let around = self.cycles.partition_point(|cycle| cycle.0 > info.end);
            info.end = info.end.max(self.cycles[around].1);
        }
    }

    #[inline(always)]
    fn instruction(&mut self, inst: Value) {
        let f = self.f;
        match f[inst] {
            Node::Binary { args, .. } | Node::Compare { args, .. } => self.read_both(args),
            Node::Unary { op, arg } if self.changes_no_bit(op, arg) => {
                let info = &mut self.live.values[inst];
                let (end, noted) = (info.end, info.link);
                (info.home, info.link) = (Backing::Alias, arg.index() as i32);
                self.keep(arg, end);
                if noted >= 0 && self.hot_loop == Some(Loop::new(noted as usize)) {
                    self.read(arg);
                }
            }
            Node::Load { addr, offset, .. } => self.address(inst, addr, offset),
            Node::Store { args: [addr, value], offset, .. } => {
                self.address(inst, addr, offset);
                self.read(value);
            }
            Node::Branch { cond } => self.condition(inst, cond),
            Node::Select { args: [cond, then, otherwise] } => {
                self.condition(inst, cond);
                self.read_both([then, otherwise]);
            }
            Node::Guard { args, .. } => {
                let args = f.list(args);
                self.condition(inst, args[0]);
                args[1..].iter().for_each(|&detail| self.keep(detail, self.now));
            }
            Node::Bounds { args, .. } => {
                let args = f.list(args);
                self.read_both([args[0], args[1]]);
                args[2..].iter().for_each(|&detail| self.keep(detail, self.now));
            }
            Node::Call { .. } | Node::Invoke { .. } => self.call(inst),
            Node::Poll { args, .. } => {
                f.list(args).iter().for_each(|&value| self.keep(value, self.now + 1));
            }
            _ => f.operands(inst).iter().for_each(|&operand| self.read(operand)),
        }
    }

    fn call(&mut self, inst: Value) {
        let Some(call) = self.f.call(inst) else { return };
        self.f.results(inst).for_each(|result| self.define(result));
        call.deopt.iter().for_each(|&value| self.keep(value, self.now + 1));
        call.arguments.iter().chain(&call.target).for_each(|&value| self.keep(value, self.now));
        if !self.f.blocks[self.block].cold {
            let later = core::mem::replace(&mut self.live.next_call, self.now);
            self.status = self.status.and(self.live.calls.push(later));
            // Few values could stay in registers all through such a loop.
            if let Some(this) = self.hot_loop.take() {
                self.loops_with_calls.insert(this);
            }
        }
    }

    /// Whether `op` gives the register of `arg` as it is. Most operations on an `i32` clear the upper
    /// half, and the walk moves and spills whole registers.
    fn changes_no_bit(&self, op: UnaryOp, arg: Value) -> bool {
        match (op, self.f[arg]) {
            (UnaryOp::Trunc, _) => true,
            (UnaryOp::Zext, Node::Unary { op, .. }) => op != UnaryOp::Trunc,
            (UnaryOp::Zext, Node::Binary { .. } | Node::Compare { .. } | Node::Load { .. }) => true,
            _ => false,
        }
    }

    /// Folding a sum that is needed later anyway would only keep more values alive. A reference with
    /// no base is not live across a safepoint, so its operands will not be either.
    #[inline]
    fn address(&mut self, inst: Value, addr: Value, offset: i32) {
        match self.f[addr] {
            Node::Binary { op: BinaryOp::Add | BinaryOp::Offset, args }
                if !self.live.is_used(addr)
                    && self.f.block_of(addr) == Some(self.block)
                    && self.f.base_of(addr).is_none()
                    && self.target.allows_immediate(offset.into()) =>
            {
                self.fold(inst, args);
            }
            _ => self.read(addr),
        }
    }

    /// References are compared again only where no safepoint can have come between.
    #[inline]
    fn condition(&mut self, inst: Value, cond: Value) {
        let f = self.f;
        let can_fold = |ty| match ty {
            Type::I32 | Type::I64 => f.block_of(cond) == Some(self.block),
            Type::Ref => f.next(cond) == Some(inst),
            _ => false,
        };
        match f[cond] {
            Node::Compare { args, .. } if can_fold(f.ty(args[0])) => self.fold(inst, args),
            _ => self.read(cond),
        }
    }

    fn fold(&mut self, inst: Value, args: [Value; 2]) {
        self.live.values[inst].folds = true;
        self.read_both(args);
    }

    #[inline]
    fn read_both(&mut self, [left, right]: [Value; 2]) {
        self.read(left);
        self.read(right);
    }

    /// A use that is better served from a register.
    #[inline(always)]
    fn read(&mut self, value: Value) {
        self.keep(value, self.now);
        if let Some(this) = self.hot_loop {
            let noted = core::mem::replace(&mut self.live.values[value].link, this.index() as i32);
            let block = self.f.block_of(value);
            if (noted != this.index() as i32) & block.is_some() & (block != Some(self.block)) {
                self.note_use_in(this, value);
            }
        }
    }

    #[inline(never)]
    fn note_use_in(&mut self, this: Loop, value: Value) {
        if self.f.block_of(value).is_some_and(|block| !self.flow.loops.contains(this, block)) {
            self.status = self.status.and(self.live.invariants.push(this, value));
        }
    }

    /// Keeps `value` alive until `point`, and its base with it.
    #[inline(always)]
    fn keep(&mut self, value: Value, point: Point) {
        let mut extend = |value| {
            let end = &mut self.live.values[value].end;
            *end = point.max(*end);
        };
        extend(value);
        self.f.base_of(value).map(extend);
    }
}
