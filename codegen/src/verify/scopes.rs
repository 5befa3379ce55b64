//! Which values an instruction may use: those that float, and those whose definitions dominate it.
//!
//! The walk takes the blocks in a preorder of the dominator tree, in which each is followed by just those that
//! it dominates. So a value comes into scope when the walk passes its definition, and stays there up to a
//! position that is known by then. Checking an operand is one comparison.
//!
//! ```text
//! 0  entry:  a = ...          `a` is in scope before position 3
//! 1    then: b = ...          `b` before 2
//! 2    join: c = add a, b     so this use of `b` is refused
//! ```

use core::ops::Range;

use stillpoint_mem::{Arena, Fallible, Id, Table};

use super::declarations::has_values;
use super::{Problem, Validity, require};
use crate::ir::{Function, Module, Node, Type, Value};

/// The subtree of a block that cannot run. Dominance does not bind it, and it puts nothing in scope.
pub(super) const UNREACHABLE: Range<u32> = u32::MAX..u32::MAX;

pub(super) struct Scopes<'s> {
    /// The position at which each value goes out of scope. It is 0 until the value is defined or, if it floats,
    /// first used.
    ends: Table<'s, Value, u32>,
    /// The positions of the present block and of those that it dominates.
    pub subtree: Range<u32>,
}

impl<'s> Scopes<'s> {
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        Ok(Scopes { ends: arena.table(f.value_count(), 0)?, subtree: UNREACHABLE })
    }

    /// Brings `value`, whose type is not `void`, into scope.
    #[inline]
    pub fn define(&mut self, value: Value) {
        self.ends[value] = self.subtree.end;
    }

    /// Checks that the present instruction may use `value`.
    #[inline]
    pub fn check(&mut self, module: &Module<'_>, f: &Function<'_>, value: Value) -> Validity {
        match self.ends.get(value) {
            Some(&end) if self.subtree.start < end => Ok(()),
            _ => self.check_unknown(module, f, value),
        }
    }

    #[inline(never)]
    fn check_unknown(&mut self, module: &Module<'_>, f: &Function<'_>, value: Value) -> Validity {
        require(value.index() < f.value_count(), Problem::ForeignId)?;
        let ty = f.ty(value);
        has_values(ty)?;
        match f[value] {
            Node::Const(bits) => {
                let allowed = if ty == Type::Ref2 { 0 } else { ty.mask() };
                require(bits & !allowed == 0, Problem::BadConstant)?;
            }
            Node::Context => {}
            Node::SlotAddr(slot) => {
                require(matches!(ty, Type::I64 | Type::Ref), Problem::Unsupported(ty))?;
                require(slot.index() < f.slots.len(), Problem::ForeignId)?;
            }
            Node::FuncAddr(id) => require(module.has_function(id), Problem::ForeignId)?,
            Node::DataAddr(data) => require(module.has_data(data), Problem::ForeignId)?,
            _ => {
                let is_excused = self.subtree == UNREACHABLE && f.block_of(value).is_some();
                return require(is_excused, Problem::NotDominated);
            }
        }
        self.ends[value] = u32::MAX;
        Ok(())
    }
}
