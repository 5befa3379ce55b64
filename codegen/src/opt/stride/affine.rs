//! Values that change by a constant in each iteration of a loop.

use crate::analysis::LoopView;
use crate::ir::BinaryOp::{Add, Mul, Shl, Sub};
use crate::ir::UnaryOp::{Trunc, Zext};
use crate::ir::{Node, Value};

/// How many operations an affine value may be away from the counters.
pub(super) const DEPTH: u32 = 5;
/// Slopes are below the first, and a strip has no more iterations than the second. So their product fits 31 bits.
const MAX_SLOPE: u64 = 1 << 15;
pub(super) const MAX_STRIP: u64 = 1 << 16;
const MAX_EXTENSIONS: usize = 4;

/// The `i32` values, with their slopes, whose extensions are affine only while they do not wrap.
pub(super) type Extended = heapless::Vec<(Value, i64), MAX_EXTENSIONS>;

pub(super) struct Affine<'v> {
    pub this: LoopView<'v>,
    pub extended: Extended,
}

impl Affine<'_> {
    /// By how much `value` changes in each iteration. The extensions that this relies on are noted.
    pub fn slope(&mut self, value: Value, depth: u32) -> Option<i64> {
        let f = self.this.f;
        if self.this.is_invariant(value) {
            return Some(0);
        }
        let depth = depth.checked_sub(1)?;
        let slope = match f[value] {
            Node::Param { .. } => self.this.counter(value)?.step,
            Node::Unary { op: Trunc, arg } => self.slope(arg, depth)?,
            Node::Unary { op: Zext, arg } => {
                let slope = self.slope(arg, depth)?;
                if !self.extended.contains(&(arg, slope)) {
                    self.extended.push((arg, slope)).ok()?;
                }
                slope
            }
            Node::Binary { op, args: [a, b] } => match (op, f.signed_constant_of(b)) {
                (Add, _) => self.slope(a, depth)? + self.slope(b, depth)?,
                (Sub, _) => self.slope(a, depth)? - self.slope(b, depth)?,
                (Mul, Some(factor)) => self.slope(a, depth)?.checked_mul(factor)?,
                (Shl, Some(count @ 0..16)) => self.slope(a, depth)? << count,
                _ => return None,
            },
            _ => return None,
        };
        (slope.unsigned_abs() < MAX_SLOPE).then_some(slope)
    }
}
