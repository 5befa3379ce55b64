//! Jump threading: an edge whose arguments decide the test at its end goes straight on.
//!
//! ```text
//! before                                after
//!     odd = or n, 1                         odd = or n, 1
//!     word = immediate odd                  word = immediate odd
//!     jump join(word)                       jump integer(word)
//! join(v: ref):                         join(v: ref):
//!     bits = ref_bits v                     bits = ref_bits v
//!     tag = and bits, 1                     tag = and bits, 1
//!     branch tag, integer, object           branch tag, integer(v), object
//! ```
//!
//! The edge gets a copy of the block, which must be short and pure. The test is decided by the bits that
//! are known of each value, so a tag is enough. A loop's header is never passed, since that would give the
//! loop a second way in.
//!
//! Needs no operand that is an alias. Guarantees that no load is speculatable if it has changed
//! anything: an address that a join used to choose may now be known ahead of the choice.

use stillpoint_mem::{Arena, Fallible};

use super::blocks::keep_only;
use super::duplicate::{CopyBudget, Duplicator};
use super::speculate::is_pure;
use super::{Knowledge, evaluate, pin_loads, simplify};
use crate::analysis::{Flow, SharedFlow, Unit};
use crate::ir::{BinaryOp, Block, Cfg, Condition, Edge, Function, Node, UnaryOp, Value};

/// The most instructions in a block that is copied, and the most copies of it.
const MAX_SIZE: usize = 8;
const MAX_COPIES: usize = 8;
/// How many operations behind a test are read.
const DEPTH: u32 = 8;
/// An edge gets past one block in each round.
const ROUNDS: usize = 3;

#[inline(never)]
pub(crate) fn thread_jumps(Unit { f, arena, .. }: Unit) -> Fallible {
    for _ in 0..if f.speculates() { ROUNDS } else { 0 } {
        arena.reset();
        if !thread_once(f, arena)? {
            break;
        }
        pin_loads(f);
        let analyses = Arena::new(f.memory());
        simplify(f, Knowledge::Local, &SharedFlow::new(f, &analyses), arena)?;
    }
    Ok(())
}

fn thread_once(f: &mut Function<'_>, arena: &Arena<'_>) -> Fallible<bool> {
    let flow = Flow::new(f, arena)?;
    let cfg = &flow.cfg;
    let mut planned = arena.vec();
    for block in cfg.joins(f).filter(|&block| is_passable(f, cfg, block)) {
        arena.step()?;
        let decided =
            cfg.in_edges(block).iter().filter_map(|&edge| Some((edge, way_out(f, edge)?)));
        planned.extend(decided.take(MAX_COPIES))?;
    }
    if planned.is_empty() {
        return Ok(false);
    }
    let (mut budget, mut last) = (CopyBudget::new(f, &flow, |block| block, arena)?, None);
    planned.retain(|&mut (edge, _)| {
        let block = f.edges[edge].to;
        if last.is_none_or(|(last, _)| last != block) {
            last = Some((block, budget.admits(f, &[block])));
        }
        last == Some((block, true))
    });
    // Last first, so that a copy has its block's edges as they will be.
    let mut duplicator = Duplicator::new(f, arena)?;
    for &(edge, way) in planned.iter().rev() {
        let (from, block) = (f.edges[edge].from, f.edges[edge].to);
        duplicator.copy(f, &[block], false)?;
        let copy = duplicator.copy_of(block);
        f.blocks[copy].cold |= f.blocks[from].cold;
        keep_only(f, copy, f.out_edges(copy).at(way));
        f.redirect(edge, copy, f.edges[edge].args);
    }
    duplicator.finish(f)
}

fn is_passable(f: &Function<'_>, cfg: &Cfg<'_>, block: Block) -> bool {
    let is_simple = |inst| is_pure(f, inst) || f[inst].is_terminator();
    matches!(f[f.terminator(block)], Node::Branch { .. } | Node::Switch { .. })
        && cfg.split_in_edges(block).1.is_empty()
        && f.insts(block).nth(MAX_SIZE).is_none()
        && f.insts(block).all(is_simple)
}

/// The index of the edge by which control leaves the block that it has entered by `edge`.
fn way_out(f: &Function<'_>, edge: Edge) -> Option<usize> {
    let block = f.edges[edge].to;
    let (end, edges) = (f.terminator(block), f.out_edges(block));
    let choice = KnownBits::of(f, f.operands(end)[0], edge, DEPTH);
    match f[end] {
        Node::Branch { .. } if choice.bits != 0 => Some(0),
        Node::Branch { .. } => choice.constant().map(|_| 1),
        _ => choice.constant().map(|index| index.min(edges.len() as u64 - 1) as usize),
    }
}

/// The bits of a value that are `known`, and what they are. The others are 0 in `bits`.
#[derive(Clone, Copy)]
struct KnownBits {
    known: u64,
    bits: u64,
}

impl KnownBits {
    const NOTHING: Self = KnownBits { known: 0, bits: 0 };

    fn exactly(bits: u64) -> Self {
        KnownBits { known: u64::MAX, bits }
    }

    fn constant(self) -> Option<u64> {
        (self.known == u64::MAX).then_some(self.bits)
    }

    fn zeros(self) -> u64 {
        self.known & !self.bits
    }

    /// Those of `value`, zero-extended, if control has come along `edge`.
    fn of(f: &Function<'_>, value: Value, edge: Edge, depth: u32) -> Self {
        use UnaryOp::*;
        let of = |operand| match depth.checked_sub(1) {
            Some(depth) => Self::of(f, operand, edge, depth),
            None => Self::NOTHING,
        };
        let ty = f.ty(value);
        let found = match f[value] {
            Node::Const(bits) => Self::exactly(bits),
            Node::Param { index } if f.block_of(value) == Some(f.edges[edge].to) => {
                of(f.edge_args(edge)[index as usize])
            }
            Node::Unary { op: RefBits | Immediate | Zext | Trunc, arg } => of(arg),
            // Only one operand is followed, which keeps the search linear.
            Node::Binary { op, args: [a, b] } if let Some(c) = f.constant_of(b) => {
                let a = of(a);
                let whole = a.constant().and_then(|a| evaluate::binary(op, ty, a, c));
                whole.map_or_else(|| a.with(op, c, ty.bits()), Self::exactly)
            }
            Node::Compare { cond, args: [a, b] }
                if let Some(c) = f.constant_of(b).filter(|_| !f.ty(b).is_float()) =>
            {
                match (of(a), cond) {
                    (a, _) if let Some(a) = a.constant() => {
                        Self::exactly(evaluate::compare(cond, f.ty(b), a, c).into())
                    }
                    (a, Condition::Eq | Condition::Ne) if c & a.known != a.bits => {
                        Self::exactly((cond == Condition::Ne).into())
                    }
                    _ => Self::NOTHING,
                }
            }
            _ => Self::NOTHING,
        };
        KnownBits { known: found.known | !ty.mask(), bits: found.bits & ty.mask() }
    }

    /// The same after an operation of `width` bits with the constant `c`.
    fn with(self, op: BinaryOp, c: u64, width: u32) -> Self {
        let (zeros, ones, count) = (self.zeros(), self.bits, c as u32 % width);
        let (zeros, ones) = match op {
            BinaryOp::And => (zeros | !c, ones & c),
            BinaryOp::Or => (zeros & !c, ones | c),
            BinaryOp::Shl => (!(!zeros << count), ones << count),
            BinaryOp::Shr => (!(!zeros >> count), ones >> count),
            _ => return Self::NOTHING,
        };
        KnownBits { known: zeros | ones, bits: ones }
    }
}
