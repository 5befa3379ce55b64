//! Dead-code elimination by mark and sweep, so that dead cycles through block parameters go too.
//!
//! ```text
//! before                                     after
//! head(i: i64, unused: i64):                 head(i: i64):
//!     more = add unused, i
//!     next = add i, -1                           next = add i, -1
//!     branch next, head(next, more), out         branch next, head(next), out
//! ```
//!
//! Needs the unreachable blocks cleared. Guarantees that no operand is an alias, and that some effect
//! depends on every instruction that is left.
//!
//! Most values are made after their operands, so marking goes down the numbers. Only an operand that
//! it has passed already needs the work list.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Table};

use crate::ir::{Cfg, Function, Node, Value};

struct LiveMarker<'s> {
    live: Table<'s, Value, bool>,
    /// Marking has passed the values from this one on.
    passed: Value,
    work: ArenaVec<'s, Value>,
}

impl LiveMarker<'_> {
    #[inline(always)]
    fn mark(&mut self, value: Value) -> Fallible {
        let was_live = core::mem::replace(&mut self.live[value], true);
        if !was_live & (value >= self.passed) { self.work.push(value) } else { Ok(()) }
    }

    /// Marks `value`, and says whether it is an alias.
    #[inline(always)]
    fn mark_resolved(&mut self, f: &Function<'_>, value: Value) -> Fallible<bool> {
        let target = f.resolve(value);
        self.mark(target).map(|()| target != value)
    }

    /// Marks what `value` is made from.
    #[inline(always)]
    fn visit(&mut self, f: &mut Function<'_>, cfg: &Cfg<'_>, value: Value) -> Fallible {
        if let Node::Param { index } = f[value] {
            for &edge in f.block_of(value).map_or(&[][..], |block| cfg.in_edges(block)) {
                let (args, index) = (f.edges[edge].args, index as usize);
                if let Some(&arg) = f.list(args).get(index)
                    && self.mark_resolved(f, arg)?
                {
                    f.list_mut(args)[index] = f.resolve_mut(arg);
                }
            }
            return Ok(());
        }
        let mut has_aliases = false;
        for &operand in f.operands(value) {
            has_aliases |= self.mark_resolved(f, operand)?;
        }
        if has_aliases {
            f.rewrite_operands(value);
        }
        Ok(())
    }
}

#[inline(never)]
pub(crate) fn remove_dead_code(f: &mut Function<'_>, cfg: &Cfg<'_>, arena: &Arena<'_>) -> Fallible {
    let live = arena.table(f.value_count(), false)?;
    let mut marker = LiveMarker { live, passed: Function::CONTEXT, work: arena.vec() };
    let mut skipped = arena.vec();
    for value in f.values().rev() {
        if marker.live[value] | f[value].has_effect() {
            (marker.live[value], marker.passed) = (true, value);
            let mut next = Some(value);
            while let Some(value) = next {
                arena.step()?;
                marker.visit(f, cfg, value)?;
                next = marker.work.pop();
            }
        } else if f.is_placed(value) {
            skipped.push(value)?;
        }
    }

    let mut lost_params = false;
    for &value in skipped.iter().rev().filter(|&&value| !marker.live[value]) {
        let is_param = matches!(f[value], Node::Param { .. });
        if !(is_param && f.block_of(value).is_some_and(|block| cfg.has_fixed_params(f, block))) {
            f.remove(value);
            lost_params |= is_param;
        }
    }
    if lost_params {
        cfg.rpo().iter().for_each(|&block| f.compact_params(block, cfg.in_edges(block)));
    }
    Ok(())
}
