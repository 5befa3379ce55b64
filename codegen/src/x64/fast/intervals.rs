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

use stillpoint_mem::{Arena, ArenaVec, Fallible, IdVec, Table};

use super::values::{Status, ValueState};
use crate::analysis::Flow;
use crate::ir::{BinaryOp, Block, Function, Node, Type, UnaryOp, Value};
use crate::x64::Target;

/// A position in the order of the code. Instructions are at even points, and none is at 0.
pub(super) type Point = u32;

#[derive(Clone, Copy, Default)]
pub(super) struct BlockSpan {
    /// The point before its first instruction. That after its last is 2 before the next block's start.
    pub start: Point,
    /// The end of the cycles that start with this block, or 0.
    pub cycle_end: Point,
}

pub(super) struct LiveIntervals<'s> {
    pub f: &'s Function<'s>,
    /// It is the largest table, so it is not in the arena, and can be given back before the code is finished.
    pub values: IdVec<'s, Value, ValueState>,
    /// For each value, an offset that its status has no room for. It is empty until there is one.
    pub far: ArenaVec<'s, i32>,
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
        let mut live = LiveIntervals {
            f,
            values: IdVec::new(arena.memory()),
            far: arena.vec(),
            blocks: arena.table(f.blocks.len(), BlockSpan::default())?,
            next_call: Point::MAX,
            calls: ArenaVec::with_capacity(f.calls.len(), arena)?,
        };
        live.values.raw().resize(f.value_count(), ValueState::UNUSED)?;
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

/// What an instruction has turned out to be.
enum Found {
    Alias,
    Call,
    Other,
}

/// The state of the pass. Its methods are all inlined, so that this stays in registers.
struct BackwardPass<'p> {
    f: &'p Function<'p>,
    target: &'p Target,
    values: Table<'p, Value, ValueState>,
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
        let define = |info: &mut ValueState| {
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
            info.status = Status::EMITTED;
            match self.instruction(inst, node) {
                Found::Alias => continue,
                Found::Call => {
                    f.results(inst).for_each(|result| define(&mut self.values[result]));
                    if !f.blocks[self.block].cold {
                        calls.push(self.now)?;
                    }
                }
                Found::Other => {}
            }
            self.now -= 2;
        }
        f.params(self.block).iter().for_each(|&param| define(&mut self.values[param]));
        Ok(())
    }

    /// Notes what `inst` reads.
    #[inline(always)]
    fn instruction(&mut self, inst: Value, node: &Node) -> Found {
        let f = self.f;
        // Most instructions read just two values, and come straight to the end.
        let [first, second] = match *node {
            Node::Binary { args, .. } | Node::Compare { args, .. } => args,
            Node::Load { addr, offset, .. } => self.address(inst, addr, offset),
            Node::Store { args: [addr, value], offset, .. } => {
                self.keep(value, self.now);
                self.address(inst, addr, offset)
            }
            Node::Jump => return Found::Other,
            Node::Unary { op, arg } if changes_no_bit(op, f[arg]) => {
                self.values[inst].status = Status::ALIAS;
                self.keep(arg, self.values[inst].end);
                return Found::Alias;
            }
            Node::Branch { .. } | Node::Select { .. } | Node::Guard { .. } => {
                let operands = f.operands(inst);
                self.read_all(&operands[1..]);
                self.condition(inst, operands[0])
            }
            _ => {
                // Deopt values must still be there when the safepoint is over.
                if !f.deopt_frames.is_empty() {
                    f.deopt(inst).1.iter().for_each(|&value| self.keep(value, self.now + 1));
                }
                self.read_all(f.operands(inst));
                return if node.call_site().is_some() { Found::Call } else { Found::Other };
            }
        };
        self.keep(first, self.now);
        self.keep(second, self.now);
        Found::Other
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
    #[cfg_attr(not(stillpoint_small), inline(always))]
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
