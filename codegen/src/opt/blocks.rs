//! Simplifies the control-flow graph: edges skip empty blocks, and straight code becomes one block.
//!
//! ```text
//! before                         after
//!     branch c, empty, other         branch c, join, other
//! empty:
//!     jump join
//! other:                         other:
//!     store [p], x                   store [p], x
//!     jump rest
//! rest:
//!     store [q], x                   store [q], x
//!     jump join                      jump join
//! ```
//!
//! Needs the unreachable blocks cleared. Guarantees that a cold path stays cold, and that a cycle which is
//! to get a poll still does.

use stillpoint_mem::{Arena, Fallible, IdRange, Table};

use crate::ir::{Block, Edge, EdgeData, Function, Node};

/// Turns the terminator of `block` into a jump along `edge`, which is one of its own.
pub(super) fn keep_only(f: &mut Function<'_>, block: Block, edge: Edge) {
    f.set(f.terminator(block), Node::Jump);
    f.set_edges(block, IdRange::one(edge));
}

/// Lets edges pass by empty blocks, and joins each block to a successor that only it leads to.
///
/// `order` is a reverse postorder, which may also have blocks that have been emptied since. Says whether
/// it has made any parameter an alias.
#[inline(never)]
pub(super) fn straighten(
    f: &mut Function<'_>,
    order: &[Block],
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut in_degree: Table<Block, u32> = arena.table(f.blocks.len(), 0)?;
    for &block in order {
        f.out_edges(block).for_each(|edge| in_degree[f.edges[edge].to] += 1);
    }
    // Last first, so that each edge moves once however long a chain of empty blocks is.
    for &block in order.iter().rev() {
        arena.step()?;
        let is_branch = match f.last(block).map(|last| f[last]) {
            None | Some(Node::Invoke { .. }) => continue,
            Some(end) => matches!(end, Node::Branch { .. }),
        };
        for edge in f.out_edges(block) {
            let empty = f.edges[edge].to;
            if let Some(onward) =
                forwarding_edge(f, empty, in_degree[empty]).filter(|_| empty != block)
            {
                let EdgeData { to, args, .. } = f.edges[onward];
                let args = f.copy_list(args)?;
                f.redirect(edge, to, args);
                in_degree[empty] -= 1;
                in_degree[to] += u32::from(in_degree[empty] > 0);
                if in_degree[empty] == 0 {
                    f.bypass_block(empty, to);
                }
            }
        }
        if is_branch && let Some(edge) = only_way(f, block) {
            in_degree[f.edges[edge].to] -= 1;
            keep_only(f, block, edge);
        }
    }

    let mut made_aliases = false;
    for &block in order {
        arena.step()?;
        while let Some(jump) = f.last(block).filter(|&last| matches!(f[last], Node::Jump)) {
            let EdgeData { to, args, .. } = f.edges[f.out_edges(block).at(0)];
            let turns_cold = f.blocks[to].cold && !f.blocks[block].cold;
            if in_degree[to] != 1 || to == block || turns_cold {
                break;
            }
            for i in 0..args.len() {
                f.replace(f.params(to)[i], f.list(args)[i]);
                made_aliases = true;
            }
            f.move_tail(f.first(to).expect("a reachable block has a terminator"), block);
            f.remove(jump);
            f.blocks[block].no_polls &= f.blocks[to].no_polls;
            f.clear_block(to);
        }
    }
    Ok(made_aliases)
}

/// The edge out of `block`, if the edges into it may as well go where that one does.
fn forwarding_edge(f: &Function<'_>, block: Block, in_degree: u32) -> Option<Edge> {
    f.first(block).filter(|&first| matches!(f[first], Node::Jump) && f.params(block).is_empty())?;
    let edge = f.out_edges(block).at(0);
    let (this, target) = (&f.blocks[block], &f.blocks[f.edges[edge].to]);
    // The block may be all that marks a path as cold, or all that keeps a poll on a cycle.
    let matters = (this.cold && !target.cold) || (target.no_polls && !this.no_polls);
    // Copying many arguments to many edges would not be linear.
    let is_cheap = f.edge_args(edge).is_empty() || in_degree == 1;
    (f.edges[edge].to != block && !matters && is_cheap).then_some(edge)
}

/// An edge of the branch that ends `block`, if its two edges are the same.
fn only_way(f: &Function<'_>, block: Block) -> Option<Edge> {
    let (a, b) = (f.out_edges(block).at(0), f.out_edges(block).at(1));
    (f.edges[a].to == f.edges[b].to && f.edge_args(a) == f.edge_args(b)).then_some(a)
}
