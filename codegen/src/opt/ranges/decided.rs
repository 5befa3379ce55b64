//! The comparisons that the way to a point has decided. Intervals cannot say that two values differ, or
//! anything of references.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Packed, Table};

use crate::analysis::Flow;
use crate::ir::{Block, Condition, Dominators, Function, Node, Value};

/// How many of the latest comparisons are remembered.
const LOOK_BACK: usize = 8;

/// `(cond, a, b)` holds in all that the block dominates.
pub(super) struct Decided<'s>(ArenaVec<'s, (Block, Condition, [Value; 2])>);

/// `test` as a comparison whose opposite is one too.
fn comparison(f: &Function<'_>, test: Value) -> Option<(Condition, [Value; 2])> {
    match f[test] {
        Node::Compare { cond, args } if !f.ty(args[0]).is_float() => Some((cond, args)),
        _ => None,
    }
}

impl<'s> Decided<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Self {
        Decided(arena.vec())
    }

    /// Forgets what does not hold in `block`, which is next in a walk of the dominator tree.
    pub fn enter(&mut self, dominators: &Dominators<'_>, block: Block) {
        while self.0.last().is_some_and(|last| !dominators.dominates(last.0, block)) {
            self.0.pop();
        }
    }

    pub fn assume(&mut self, f: &Function<'_>, block: Block, test: Value, holds: bool) -> Fallible {
        let Some((cond, args)) = comparison(f, test) else { return Ok(()) };
        self.0.push((block, if holds { cond } else { cond.negated() }, args))
    }

    pub fn decide(&self, f: &Function<'_>, test: Value) -> Option<bool> {
        let (cond, [a, b]) = comparison(f, test)?;
        self.0.iter().rev().take(LOOK_BACK).find_map(|&(_, known, args)| {
            let known =
                if args == [a, b] { known } else { (args == [b, a]).then(|| known.swapped())? };
            (known == cond || known == cond.negated()).then_some(known == cond)
        })
    }
}

/// Whether a branch tests a value, or compares two, that a branch on every way to it has already.
pub(in crate::opt) fn repeats_a_test(
    f: &Function<'_>,
    Flow { cfg, dominators, .. }: &Flow<'_>,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    // What each value was last compared with, and the block in which the outcome is known. One that was
    // tested by itself has itself.
    let mut tested: Table<Value, (Packed<Value>, Block)> =
        arena.table(f.value_count(), (Packed::NONE, Function::ENTRY))?;
    let pairs = |test: Value| {
        let compared = comparison(f, test).map(|(_, [a, b])| (a.max(b), a.min(b)));
        [(test, test), compared.unwrap_or((test, test))]
    };
    for &block in dominators.preorder() {
        arena.step()?;
        if let (&[edge], _) = cfg.split_in_edges(block)
            && let Some((test, _)) = super::test_on(f, edge)
        {
            pairs(test).iter().for_each(|&(a, b)| tested[a] = (b.into(), block));
        }
        let is_known = |&(a, b): &(Value, Value)| {
            tested[a].0 == b.into() && dominators.dominates(tested[a].1, block)
        };
        if matches!(f[f.terminator(block)], Node::Branch { cond } if pairs(cond).iter().any(is_known))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
