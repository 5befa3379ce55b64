//! Dead-code removal by mark and sweep, so that dead cycles through block parameters go too.
//!
//! Needs the unreachable blocks cleared. Leaves no operand that is an alias.

use crate::analysis::Cfg;
use crate::ir::{Block, Function, Node, Value};
use crate::mem::{Arena, ArenaVec, BitSet, Fallible};

/// Whether the parameters of `block` come from a call, and so are not the function's to change.
pub(super) fn has_fixed_params(f: &Function<'_>, cfg: &Cfg<'_>, block: Block) -> bool {
    let is_invoke = |&edge: &_| matches!(f[f.terminator(f.edges[edge].from)], Node::Invoke { .. });
    cfg.in_edges(block).first().is_none_or(is_invoke)
}

struct Marker<'s> {
    live: BitSet<'s, Value>,
    work: ArenaVec<'s, Value>,
}

impl Marker<'_> {
    #[inline]
    fn mark(&mut self, value: Value) -> Fallible {
        if self.live.insert(value) { self.work.push(value) } else { Ok(()) }
    }

    fn trace(&mut self, f: &mut Function<'_>, cfg: &Cfg<'_>) -> Fallible {
        while let Some(value) = self.work.pop() {
            if let (Node::Param { index }, Some(block)) = (f[value], f.block_of(value)) {
                for &edge in cfg.in_edges(block) {
                    let args = f.edges[edge].args;
                    if let Some(&arg) = f.list(args).get(index as usize) {
                        let arg = f.resolve_mut(arg);
                        f.list_mut(args)[index as usize] = arg;
                        self.mark(arg)?;
                    }
                }
            } else {
                let mut has_aliases = false;
                for &operand in f.operands(value) {
                    // An alias is never marked, so this sees each use of one.
                    if !self.live.contains(operand) {
                        let target = f.resolve(operand);
                        has_aliases |= target != operand;
                        self.mark(target)?;
                    }
                }
                if has_aliases {
                    f.resolve_operands(value);
                }
            }
        }
        Ok(())
    }
}

#[inline(never)]
pub(crate) fn remove_dead_code(f: &mut Function<'_>, cfg: &Cfg<'_>, arena: &Arena<'_>) -> Fallible {
    let mut marker = Marker { live: arena.bits(f.value_count())?, work: arena.vec() };
    for value in f.values() {
        if f[value].has_effect() {
            marker.mark(value)?;
            marker.trace(f, cfg)?;
        }
    }

    let live = marker.live;
    for value in f.values().filter(|&value| !live.contains(value)) {
        match (f[value], f.block_of(value)) {
            (Node::Result { .. }, _) | (_, None) => {}
            (Node::Param { .. }, Some(block)) if has_fixed_params(f, cfg, block) => {}
            _ => f.remove(value),
        }
    }
    for &block in cfg.rpo() {
        f.compact_params(block, cfg.in_edges(block));
    }
    Ok(())
}
