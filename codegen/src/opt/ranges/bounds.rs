//! Bounds checks: what decides one, what one shows, and what its mask depends on.
//!
//! A check that tests imply becomes a mask. The mask is there for a processor that mispredicts those
//! very tests, so nothing may be concluded about its result, and its size has to be the real one.

use stillpoint_mem::{Arena, BitSet, Fallible};

use super::{REFRESH_DEPTH, Ranges};
use crate::analysis::Interval;
use crate::ir::{BinaryOp, Cfg, Function, MAX_BOUNDED_SIZE, Node, Value};
use crate::opt::expand::Bounded;

/// The arithmetic that the sizes of checks are computed by, on any way to them, and whether there is a select in it.
pub(super) fn size_computations<'s>(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    arena: &'s Arena<'s>,
) -> Fallible<(BitSet<'s, Value>, bool)> {
    if !f.contents.bounds {
        return Ok((arena.bits(0)?, false));
    }
    let (mut found, mut work) = (arena.bits(f.value_count())?, arena.vec());
    let mut has_select = false;
    work.extend(f.values().filter_map(|inst| Bounded::of(f, inst)).map(|span| span.size))?;
    while let Some(value) = work.pop().map(|value| f.resolve(value)) {
        if let (Node::Param { index }, Some(block)) = (f[value], f.block_of(value))
            && found.insert(value)
        {
            // The edges of an invoke have no arguments.
            let arg = |&edge| f.edge_args(edge).get(index as usize).copied();
            work.extend(cfg.in_edges(block).iter().filter_map(arg))?;
        }
        let is_arithmetic = match f[value] {
            Node::Binary { op, .. } => !op.is_division(),
            node => matches!(node, Node::Unary { .. } | Node::Compare { .. } | Node::Select { .. }),
        };
        if is_arithmetic && found.insert(value) {
            has_select |= matches!(f[value], Node::Select { .. });
            work.extend_from_slice(f.operands(value))?;
        }
    }
    Ok((found, has_select))
}

/// The result of a mask may be shifted by this much.
pub(super) const MAX_SHIFT: u64 = 7;

/// `value` as another that is shifted by at most `most`, perhaps by nothing.
pub(super) fn shifted(f: &Function<'_>, op: BinaryOp, value: Value, most: u64) -> (Value, u64) {
    match f[value] {
        Node::Binary { op: found, args: [x, by] } if found == op => {
            f.constant_of(by).filter(|&by| by <= most).map_or((value, 0), |by| (x, by))
        }
        _ => (value, 0),
    }
}

/// A size that may count elements, as one in bytes and the logarithm of an element's.
pub(super) fn in_bytes(f: &Function<'_>, size: Value) -> (Value, u64) {
    shifted(f, BinaryOp::Shr, size, MAX_SHIFT)
}

impl Ranges<'_> {
    pub(super) fn is_inside(
        &self,
        f: &Function<'_>,
        Bounded { position, width, size }: Bounded,
    ) -> bool {
        let [starts, sizes] = [position, size].map(|value| self.refreshed(f, value, REFRESH_DEPTH));
        starts.hi.checked_add(width.into()).is_some_and(|end| end <= sizes.lo)
            || self.proves(f, position, size, width.into())
            || matches!(in_bytes(f, size), whole @ (_, 1..) if self.proves_scaled(f, (position, width), whole))
    }

    pub(super) fn assume_inside(&mut self, f: &Function<'_>, span: Bounded) -> Fallible {
        let Bounded { position, width, size } = span;
        let (starts, sizes) = (self.of(f, position), self.of(f, size));
        let end = starts.lo.saturating_add(width.into());
        if !self.trust_tests || end > sizes.hi.min(MAX_BOUNDED_SIZE) {
            return Ok(());
        }
        let sizes = sizes.intersect(Interval { lo: end, hi: MAX_BOUNDED_SIZE });
        self.restrict(f, size, sizes)?;
        self.restrict(f, position, starts.intersect(Interval::up_to(sizes.hi - u64::from(width))))?;
        self.assume_order(f, (position, size, width.into()))
    }
}
