//! Bounds checks: what decides one, what one shows, and what its mask depends on.
//!
//! A check that tests imply becomes a mask. The mask is there for a processor that mispredicts those
//! very tests, so nothing may be concluded about its result, and its size has to be the real one.

use stillpoint_mem::{Arena, BitSet, Fallible};

use super::{REFRESH_DEPTH, Ranges};
use crate::analysis::Interval;
use crate::ir::{Function, MAX_BOUNDED_SIZE, Node, Value};
use crate::opt::expand::Bounded;

/// The arithmetic that the sizes of checks are computed by.
pub(super) fn size_computations<'s>(
    f: &Function<'_>,
    arena: &'s Arena<'s>,
) -> Fallible<BitSet<'s, Value>> {
    if !f.contents.bounds {
        return arena.bits(0);
    }
    let (mut found, mut work) = (arena.bits(f.value_count())?, arena.vec());
    work.extend(f.values().filter_map(|inst| Bounded::of(f, inst)).map(|span| span.size))?;
    while let Some(value) = work.pop().map(|value| f.resolve(value)) {
        let is_arithmetic = match f[value] {
            Node::Binary { op, .. } => !op.is_division(),
            node => matches!(node, Node::Unary { .. } | Node::Compare { .. } | Node::Select { .. }),
        };
        if is_arithmetic && found.insert(value) {
            work.extend_from_slice(f.operands(value))?;
        }
    }
    Ok(found)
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
