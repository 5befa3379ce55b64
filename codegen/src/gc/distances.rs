//! Keeps derived references across safepoints as their bases and plain numbers.
//!
//! A map lists each of its pairs, so `d` derived references across `s` safepoints take `d * s` time and
//! bytes. In a function with many, each is instead made again where a safepoint has come between:
//!
//! ```text
//! d = ...                       d = ...
//! call @f()          =>         distance = sub (ref_to_int d), (ref_to_int base)
//! store [d], x                  call @f()
//!                               store [offset base, distance], x
//! ```
//!
//! Needs the base of each derived reference that crosses a safepoint. Guarantees that only deopt values
//! are still paired.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Packed, Table};

use super::epochs::Epochs;
use crate::analysis::Flow;
use crate::ir::{BinaryOp, Function, Node, Type, UnaryOp, Value};

/// A function with more pairs than this gets distances.
pub(super) const MOST_PAIRS: usize = 256;

struct Rebaser<'s> {
    epochs: Epochs<'s>,
    distances: Table<'s, Value, Packed<Value>>,
    /// The derived references that a safepoint reads, with their bases.
    pairs: ArenaVec<'s, (Value, Value)>,
}

#[inline(never)]
pub(super) fn replace_pairs(f: &mut Function<'_>, flow: &Flow<'_>, arena: &Arena<'_>) -> Fallible {
    let originals = f.values();
    let mut rewriter = Rebaser {
        epochs: Epochs::new(f, flow, arena)?,
        distances: arena.table(f.value_count(), Packed::NONE)?,
        pairs: arena.vec(),
    };
    for &block in flow.cfg.rpo() {
        f.rewrite_uses(
            block,
            arena,
            |f, value| f.base_of(value).is_some(),
            &mut |f, value, user| {
                if originals.contains(user) { rewriter.at_use(f, value, user) } else { Ok(value) }
            },
        )?;
    }
    let count = f.value_count();
    f.bases.raw().clear();
    f.bases.raw().resize(count, Packed::NONE)?;
    rewriter.pairs.iter().for_each(|&(derived, base)| f.bases[derived] = base.into());
    Ok(())
}

impl Rebaser<'_> {
    /// What `user` should read in place of `value`.
    fn at_use(&mut self, f: &mut Function<'_>, mut value: Value, user: Value) -> Fallible<Value> {
        let Some(base) = f.base_of(value) else { return Ok(value) };
        if self.epochs.separate(f, value, user) {
            let args = [base, self.distance(f, value, base)?];
            value = f.insert(Node::Binary { op: BinaryOp::Offset, args }, Type::Ref, user)?;
            let count = f.value_count();
            f.derived.raw().resize(count, false)?;
            f.derived[value] = true;
        }
        self.pairs.extend(f.is_safepoint(user).then_some((value, base)))?;
        Ok(value)
    }

    /// The distance of `derived` from `base`, taken as soon as it is defined.
    fn distance(&mut self, f: &mut Function<'_>, derived: Value, base: Value) -> Fallible<Value> {
        if let Some(known) = self.distances[derived].get() {
            return Ok(known);
        }
        let next = f.after_definition(derived).expect("a terminator follows the definition");
        let mut address =
            |arg| f.insert(Node::Unary { op: UnaryOp::RefToInt, arg }, Type::I64, next);
        let args = [address(derived)?, address(base)?];
        let distance = f.insert(Node::Binary { op: BinaryOp::Sub, args }, Type::I64, next)?;
        self.distances[derived] = distance.into();
        Ok(distance)
    }
}
