//! Switch recovery: turns a tree of comparisons of one value with dense constants into a switch.
//!
//! ```text
//! before                                 after
//!     c0 = eq x, 0                           index = sub x, 0
//!     branch c0, zero, test1                 switch index, [zero, one, ...], other
//! test1:
//!     c1 = eq x, 1
//!     branch c1, one, test2
//!     ...                ; four more
//! ```
//!
//! A front end for a machine without indirect jumps writes a switch as a binary search. The tree is
//! run on each constant in its range to fill the table, and on the extremes to find the default.
//!
//! Needs constants on the right, as `simplify` leaves them. Guarantees that every value goes where it
//! went, with the same arguments. The tree's own blocks are left unreachable.

use stillpoint_mem::{Arena, BitSet, Fallible};

use super::evaluate;
use super::speculate::move_up;
use crate::ir::{BinaryOp, Block, Cfg, Condition, Edge, EdgeData, Function, Node, Value};

/// A smaller tree is as quick as a table.
const MIN_TESTS: usize = 6;
/// The most entries that a table may have for each test of its tree, and in all.
const SPARSENESS: u64 = 4;
const MAX_ENTRIES: u64 = 512;

/// The value that `block` ends by comparing, how, and with which constant.
fn test_of(f: &Function<'_>, block: Block) -> Option<(Value, Condition, u64)> {
    let Node::Branch { cond } = f[f.terminator(block)] else { return None };
    let (cond, x, constant) = f.relation(f.resolve(cond), true)?;
    Some((x, cond, f.constant_of(constant)?))
}

/// Says whether it made a switch, which leaves `cfg` out of date and some operands aliases.
pub(super) fn recover_switches(
    f: &mut Function<'_>,
    cfg: &Cfg<'_>,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut inner = arena.bits(f.blocks.len())?;
    let (mut tree, mut changed) = (arena.vec(), false);
    for &root in cfg.rpo() {
        arena.step()?;
        let Some((x, ..)) = test_of(f, root).filter(|_| !inner.contains(root)) else { continue };
        // The tree has the root, and the blocks below it that do nothing but compare `x`.
        let is_test = |inst| matches!(f[inst], Node::Compare { .. } | Node::Branch { .. });
        let belongs = |&child: &Block| {
            cfg.in_edges(child).len() == 1
                && f.params(child).is_empty()
                && test_of(f, child).is_some_and(|test| test.0 == x)
                && f.insts(child).all(is_test)
        };
        tree.clear();
        tree.push(root)?;
        let mut done = 0;
        while let Some(&block) = tree.get(done) {
            let children = [0, 1].map(|i| f.successor(block, i)).into_iter().filter(belongs);
            tree.extend(children.inspect(|&child| _ = inner.insert(child)))?;
            done += 1;
        }
        changed |= tree.len() >= MIN_TESTS && replace(f, &tree, x, &inner, arena)?;
    }
    Ok(changed)
}

fn replace(
    f: &mut Function<'_>,
    tree: &[Block],
    x: Value,
    inner: &BitSet<'_, Block>,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let (root, ty) = (tree[0], f.ty(x));
    let constants = tree.iter().filter_map(|&block| test_of(f, block)).map(|test| test.2);
    let (least, most) =
        constants.fold((u64::MAX, 0), |(least, most), c| (least.min(c), most.max(c)));
    // Starting at zero saves a subtraction.
    let least = if least <= SPARSENESS { 0 } else { least };
    if most - least >= MAX_ENTRIES.min(SPARSENESS * tree.len() as u64) {
        return Ok(false);
    }
    let exit = |value: u64| -> Edge {
        let mut block = root;
        loop {
            let (_, cond, constant) = test_of(f, block).expect("a block of the tree has a test");
            let edge =
                f.out_edges(block).at(usize::from(!evaluate::compare(cond, ty, value, constant)));
            block = f.edges[edge].to;
            if !inner.contains(block) {
                return edge;
            }
        }
    };
    // Outside the table each test is constant between these, in the signed order and the unsigned.
    let extremes = [
        0,
        least.wrapping_sub(1),
        most.wrapping_add(1),
        ty.mask() >> 1,
        (ty.mask() >> 1) + 1,
        u64::MAX,
    ];
    let outside = extremes.map(|value| value & ty.mask()).into_iter();
    let mut outside = outside.filter(|value| !(least..=most).contains(value)).map(exit);
    let default = outside.next().expect("a table is smaller than its type");
    let target = |edge| (f.edges[edge].to, f.edge_args(edge));
    if !outside.all(|edge| target(edge) == target(default)) {
        return Ok(false);
    }
    let exits = arena.collect((least..=most).map(exit).chain([default]))?;

    let branch = f.terminator(root);
    for &block in &tree[1..] {
        // The code behind the tree may use its comparisons.
        while let Some(compare) = f.first(block).filter(|&first| !f[first].is_terminator()) {
            move_up(f, compare, branch)?;
        }
    }
    let least = f.constant(ty, least)?;
    let index = f.insert(Node::Binary { op: BinaryOp::Sub, args: [x, least] }, ty, branch)?;
    f.set(branch, Node::Switch { index });
    f.clear_edges(root);
    for &exit in &*exits {
        let EdgeData { to, args, .. } = f.edges[exit];
        let args = f.copy_list(args)?;
        f.add_edge(root, to, args)?;
    }
    Ok(true)
}
