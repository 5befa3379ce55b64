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

use stillpoint_mem::{Arena, Fallible, Packed, Table};

use crate::ir::{Cfg, Function, Node, Value};

/// A live value has an entry. The entries also thread the work list: each is the value after it there.
type Marks<'s> = Table<'s, Value, Packed<Value>>;

/// Ends the work list. It has the lowest number, so marking never passes it early.
const END: Value = Function::CONTEXT;

#[inline(never)]
pub(crate) fn remove_dead_code(f: &mut Function<'_>, cfg: &Cfg<'_>, arena: &Arena<'_>) -> Fallible {
    let mut marks = arena.table(f.value_count(), Packed::NONE)?;
    let has_aliases = mark_live(f, cfg, &mut marks, arena)?;
    let mut lost_params = false;
    for (value, mark) in marks.iter() {
        if mark.is_some() || !f.is_placed(value) {
            continue;
        }
        let is_param = matches!(f[value], Node::Param { .. });
        if !(is_param && f.block_of(value).is_some_and(|block| cfg.has_fixed_params(f, block))) {
            f.remove(value);
            lost_params |= is_param;
        }
    }
    if lost_params {
        cfg.rpo().iter().for_each(|&block| f.compact_params(block, cfg.in_edges(block)));
    }
    if has_aliases {
        f.resolve_aliases();
    }
    Ok(())
}

/// Marks all that some effect depends on, and says whether an alias is among that.
#[inline(never)]
fn mark_live(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    marks: &mut Marks<'_>,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut has_aliases = false;
    for reached in f.values().rev() {
        if marks[reached].is_none() && !f[reached].has_effect() {
            continue;
        }
        marks[reached] = END.into();
        let mut work = reached;
        while work != END {
            arena.step()?;
            let value = work;
            work = marks[value].get().unwrap_or(END);
            let mut mark = |operand: Value| {
                if marks[operand].is_none() {
                    marks[operand] = work.into();
                    work = if operand > reached { operand } else { work };
                }
            };
            match f[value] {
                Node::Param { index } => {
                    for &edge in f.block_of(value).map_or(&[][..], |block| cfg.in_edges(block)) {
                        f.edge_args(edge).get(index as usize).inspect(|&&arg| mark(arg));
                    }
                }
                Node::Alias(target) => {
                    has_aliases = true;
                    mark(target);
                }
                _ => f.for_each_operand(value, mark),
            }
        }
    }
    Ok(has_aliases)
}
