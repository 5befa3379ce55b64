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
//! Its cycles are not [`Loop`](crate::analysis::Loop)s, which leave out the irreducible ones.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, IdVec, Table};

use crate::analysis::Flow;
use crate::ir::{BinaryOp, Block, Function, Node, Type, UnaryOp, Value};
use crate::x64::{Reg, RegSet, Target};

/// A position in the order of the code. Instructions are at even points, and none is at 0.
pub(super) type Point = u32;

/// What has been decided for a value. It is one of the constants, or from [`Status::FAR_SLOT`] on says where
/// the value's slot is. Each decision is past use by the time that the next is made, so they share two bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Status(u16);

impl Status {
    /// It has the bits of its operand, and is wherever that is. It takes no code.
    pub const ALIAS: Status = Status(0);
    /// Nothing. An instruction that has this once the pass is over takes no code.
    pub const UNDECIDED: Status = Status(1);
    /// It is an instruction with a point of its own.
    pub const EMITTED: Status = Status(2);
    /// As `EMITTED`, and it computes its condition or its address itself.
    pub const FOLDING: Status = Status(3);
    /// It is a parameter that every edge puts in its `preferred` register.
    pub const PINNED: Status = Status(4);
    /// It is the address of the memory at the offset in [`LiveIntervals::far`].
    pub const ADDRESS: Status = Status(5);
    /// Its slot is at the offset in [`LiveIntervals::far`]. Each later status is a slot one word further
    /// under the frame pointer.
    const FAR_SLOT: Status = Status(6);

    #[inline]
    pub fn has_slot(self) -> bool {
        self >= Status::FAR_SLOT
    }
}

/// All that the tier keeps for a value. The interval starts at the definition, which the walk meets
/// anyway, so only its end is stored.
#[derive(Clone, Copy)]
pub(super) struct LiveInterval {
    /// 0 for a value that is never used.
    pub end: Point,
    pub status: Status,
    /// The register that holds it. Past the end of the interval this is stale.
    pub reg: Option<Reg>,
    /// The register that would save a move on an edge.
    pub preferred: Reg,
}

const _: () = assert!(size_of::<LiveInterval>() == 8);

impl LiveInterval {
    /// The one of `free` that suits the value best, where the next call that is not cold is at `next_call`.
    #[inline]
    pub fn pick(&self, free: RegSet, next_call: Point) -> Option<Reg> {
        let suitable =
            if next_call < self.end { RegSet::CALLEE_SAVED } else { RegSet::CALLER_SAVED };
        free.narrowed_to(self.preferred.into()).narrowed_to(suitable).first()
    }
}

/// Is never free and never holds a value.
const NO_REGISTER: Reg = Reg::RSP;

#[derive(Clone, Copy, Default)]
pub(super) struct BlockSpan {
    /// The point before its first instruction. That after its last is 2 before the next block's start.
    pub start: Point,
    /// The end of the cycles that start with this block, or 0.
    pub cycle_end: Point,
}

pub(super) struct LiveIntervals<'s> {
    f: &'s Function<'s>,
    /// It is the largest table, so it is not in the arena, and can be given back before the code is finished.
    pub values: IdVec<'s, Value, LiveInterval>,
    /// For each value, an offset that its status has no room for. It is empty until there is one.
    far: ArenaVec<'s, i32>,
    pub blocks: Table<'s, Block, BlockSpan>,
    /// The point of the next call that is not cold, and those of the later ones, last first.
    next_call: Point,
    calls: ArenaVec<'s, Point>,
}

impl<'s> LiveIntervals<'s> {
    #[inline(never)]
    pub fn new(
        f: &'s Function,
        flow: &Flow,
        target: &Target,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let unused =
            LiveInterval { end: 0, status: Status::UNDECIDED, reg: None, preferred: NO_REGISTER };
        let mut live = LiveIntervals {
            f,
            values: IdVec::new(arena.memory()),
            far: arena.vec(),
            blocks: arena.table(f.blocks.len(), BlockSpan::default())?,
            next_call: Point::MAX,
            calls: ArenaVec::with_capacity(f.calls.len(), arena)?,
        };
        live.values.raw().resize(f.value_count(), unused)?;
        let mut pass = BackwardPass {
            f,
            target,
            values: Table::new(live.values.values_mut()),
            block: Function::ENTRY,
            now: 2 * (f.value_count() + 2 * f.blocks.len() + 1) as Point,
        };
        let mut cycles = Cycles(arena.vec());
        for &block in flow.loops.order().iter().rev() {
            pass.block = block;
            pass.edges(&mut live.blocks);
            pass.body(&cycles, &mut live.calls)?;
            live.blocks[block].start = pass.now;
            cycles.close(&mut live.blocks[block])?;
            pass.now -= 2;
        }
        live.next_call = live.calls.pop().unwrap_or(Point::MAX);
        Ok(live)
    }

    /// The point of each definition: that of an instruction or of a result's call, or the start of a
    /// parameter's block. It is 0 for what is left out.
    pub fn definitions<'t>(
        &self,
        flow: &Flow,
        arena: &'t Arena<'t>,
    ) -> Fallible<Table<'t, Value, Point>> {
        let (f, mut points) = (self.f, arena.table(self.values.len(), 0)?);
        for &block in flow.loops.order() {
            let mut now = self.blocks[block].start;
            f.params(block).iter().for_each(|&param| points[param] = now);
            for inst in f.insts(block).filter(|&inst| self.values[inst].status >= Status::EMITTED) {
                now += 2;
                points[inst] = now;
                f.results(inst).for_each(|result| points[result] = now);
            }
        }
        Ok(points)
    }

    #[inline]
    pub fn is_used(&self, value: Value) -> bool {
        self.values[value].end != 0
    }

    /// The value that has a location for `value`. A chain of aliases is at most a `trunc` of a `zext`.
    #[inline]
    pub fn original(&self, mut value: Value) -> Value {
        while self.values[value].status == Status::ALIAS
            && let Node::Unary { arg, .. } = self.f[value]
        {
            value = arg;
        }
        value
    }

    /// The offset of the slot of `value`, if it has one.
    #[inline]
    pub fn slot_of(&self, value: Value) -> Option<i32> {
        match self.values[value].status {
            Status::FAR_SLOT => Some(self.far_offset(value)),
            status => {
                status.has_slot().then(|| 8 * (i32::from(Status::FAR_SLOT.0) - i32::from(status.0)))
            }
        }
    }

    pub fn far_offset(&self, value: Value) -> i32 {
        self.far[value.index()]
    }

    /// Makes the memory at `offset`, a multiple of 8, the slot of `value`.
    #[inline]
    pub fn set_slot(&mut self, value: Value, offset: i32) -> Fallible {
        match u16::try_from(i32::from(Status::FAR_SLOT.0) - (offset >> 3)) {
            Ok(status) if offset < 0 => self.values[value].status = Status(status),
            _ => self.set_far(value, Status::FAR_SLOT, offset)?,
        }
        Ok(())
    }

    /// Gives `value` a status that needs an offset beside it.
    #[cold]
    pub fn set_far(&mut self, value: Value, status: Status, offset: i32) -> Fallible {
        // The walk goes on to the end of the block after a failure, and must find the value somewhere.
        self.values[value].status = Status(u16::MAX);
        self.far.resize(self.values.len(), 0)?;
        (self.values[value].status, self.far[value.index()]) = (status, offset);
        Ok(())
    }

    /// The point of the next call that is not cold.
    #[inline]
    pub fn next_call(&self) -> Point {
        self.next_call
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

/// The starts and ends of the outermost cycles that the pass has been through, last first.
struct Cycles<'s>(ArenaVec<'s, (Point, Point)>);

impl Cycles<'_> {
    fn next_start(&self) -> Point {
        self.0.last().map_or(Point::MAX, |nearest| nearest.0)
    }

    /// Notes the cycles that start with a block. They swallow each that starts within them, so that
    /// cycles nest even where the flow is irreducible.
    fn close(&mut self, span: &mut BlockSpan) -> Fallible {
        if span.cycle_end == 0 {
            return Ok(());
        }
        while let Some(&(_, end)) = self.0.last().filter(|inner| inner.0 < span.cycle_end) {
            span.cycle_end = span.cycle_end.max(end);
            self.0.pop();
        }
        self.0.push((span.start, span.cycle_end))
    }

    /// The end of the cycle around `point`, or else `point`, which is not before them all.
    #[inline(never)]
    fn extended(&self, point: Point) -> Point {
        self.0[self.0.partition_point(|cycle| cycle.0 > point)].1.max(point)
    }
}

/// The state of the pass. Its methods are all inlined, so that this stays in registers.
struct BackwardPass<'p> {
    f: &'p Function<'p>,
    target: &'p Target,
    values: Table<'p, Value, LiveInterval>,
    block: Block,
    now: Point,
}

impl BackwardPass<'_> {
    /// Goes from the end of the block to its terminator, which reads the arguments of the edges.
    #[inline(always)]
    fn edges(&mut self, blocks: &mut Table<'_, Block, BlockSpan>) {
        let (f, end) = (self.f, self.now);
        self.now -= 2;
        for edge in f.out_edges(self.block) {
            let (to, args) = (f.edges[edge].to, f.edge_args(edge));
            let span = &mut blocks[to];
            if span.start == 0 {
                // The edge goes back, so which parameters are used is not known yet.
                span.cycle_end = span.cycle_end.max(end);
                self.read_all(args);
            } else if !args.is_empty() {
                for (&arg, &param) in args.iter().zip(f.params(to)) {
                    self.keep(arg, if self.values[param].end == 0 { 0 } else { self.now });
                }
            }
        }
    }

    /// Goes from the terminator to the start of the block, and adds its hot calls to `calls`.
    #[inline(always)]
    fn body(&mut self, cycles: &Cycles<'_>, calls: &mut ArenaVec<'_, Point>) -> Fallible {
        let (f, arena, next_cycle) = (self.f, *calls.allocator(), cycles.next_start());
        // All the uses of a value have been seen by the time that the pass reaches its definition.
        let define = |info: &mut LiveInterval| {
            if info.end >= next_cycle {
                info.end = cycles.extended(info.end);
            }
        };
        for inst in f.insts_rev(self.block) {
            arena.step()?;
            let (node, info) = (&f[inst], &mut self.values[inst]);
            if info.end == 0 && !node.has_effect() {
                continue;
            }
            define(info);
            if let &Node::Unary { op, arg } = node
                && changes_no_bit(op, f[arg])
            {
                let end = info.end;
                info.status = Status::ALIAS;
                self.keep(arg, end);
                continue;
            }
            info.status = Status::EMITTED;
            self.instruction(inst, node);
            if node.call_site().is_some() {
                f.results(inst).for_each(|result| define(&mut self.values[result]));
                if !f.blocks[self.block].cold {
                    calls.push(self.now)?;
                }
            }
            self.now -= 2;
        }
        f.params(self.block).iter().for_each(|&param| define(&mut self.values[param]));
        Ok(())
    }

    /// Notes what `inst` reads.
    #[inline(always)]
    fn instruction(&mut self, inst: Value, node: &Node) {
        let f = self.f;
        // Most instructions read just two values, and come straight to the end.
        let [first, second] = match *node {
            Node::Binary { args, .. } | Node::Compare { args, .. } => args,
            Node::Load { addr, offset, .. } => self.address(inst, addr, offset),
            Node::Store { args: [addr, value], offset, .. } => {
                self.keep(value, self.now);
                self.address(inst, addr, offset)
            }
            Node::Jump => return,
            Node::Branch { .. } | Node::Select { .. } | Node::Guard { .. } => {
                let Some((&cond, others)) = f.operands(inst).split_first() else { return };
                self.read_all(others);
                self.condition(inst, cond)
            }
            _ => {
                // Deopt values must still be there when the safepoint is over.
                if !f.deopt_frames.is_empty() {
                    f.deopt(inst).1.iter().for_each(|&value| self.keep(value, self.now + 1));
                }
                return self.read_all(f.operands(inst));
            }
        };
        self.keep(first, self.now);
        self.keep(second, self.now);
    }

    /// What `inst` reads for its address. Folding a sum that is needed later anyway would only keep more
    /// values alive. A reference with no base is not live across a safepoint, so its operands will not be
    /// either.
    #[inline(always)]
    fn address(&mut self, inst: Value, addr: Value, offset: i32) -> [Value; 2] {
        match self.f[addr] {
            Node::Binary { op: BinaryOp::Add | BinaryOp::Offset, args }
                if self.values[addr].end == 0
                    && self.f.block_of(addr) == Some(self.block)
                    && self.f.base_of(addr).is_none()
                    && self.target.allows_immediate(offset.into()) =>
            {
                self.values[inst].status = Status::FOLDING;
                args
            }
            _ => [addr; 2],
        }
    }

    /// What `inst` reads for its condition. References are compared again only where no safepoint can have
    /// come between.
    #[inline(always)]
    fn condition(&mut self, inst: Value, cond: Value) -> [Value; 2] {
        let f = self.f;
        let can_fold = |ty| match ty {
            Type::I32 | Type::I64 => f.block_of(cond) == Some(self.block),
            Type::Ref => f.next(cond) == Some(inst),
            _ => false,
        };
        match f[cond] {
            Node::Compare { args, .. } if can_fold(f.ty(args[0])) => {
                self.values[inst].status = Status::FOLDING;
                args
            }
            _ => [cond; 2],
        }
    }

    #[inline(always)]
    fn read_all(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.keep(value, self.now));
    }

    /// Keeps `value` alive until `point`, and its base with it.
    #[inline(always)]
    fn keep(&mut self, value: Value, point: Point) {
        let end = &mut self.values[value].end;
        *end = point.max(*end);
        if let Some(base) = self.f.base_of(value) {
            let end = &mut self.values[base].end;
            *end = point.max(*end);
        }
    }
}

/// Whether `op` gives the register of its operand `arg` as it is. Most operations on an `i32` clear the
/// upper half, and the walk moves and spills whole registers.
fn changes_no_bit(op: UnaryOp, arg: Node) -> bool {
    match (op, arg) {
        (UnaryOp::Trunc, _) => true,
        (UnaryOp::Zext, Node::Unary { op, .. }) => op != UnaryOp::Trunc,
        (UnaryOp::Zext, Node::Binary { .. } | Node::Compare { .. } | Node::Load { .. }) => true,
        _ => false,
    }
}
