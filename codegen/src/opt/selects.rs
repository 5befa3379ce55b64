//! If-conversion: a branch whose two sides only pick values becomes selects.
//!
//! ```text
//! before                          after
//!     branch c, less, join(b)         d = add a, 1
//! less:                               r = select c, d, b
//!     d = add a, 1                    jump join(r)
//!     jump join(d)
//! ```
//!
//! A front end for a machine without conditional moves writes each as a branch, which the processor
//! must then predict.
//!
//! Needs the unreachable blocks cleared. Both sides run afterwards, so it takes only those that are
//! pure and short, and guarantees that nothing new can fault.

use stillpoint_mem::{Arena, Fallible};

use super::blocks::keep_only;
use super::speculate::{is_pure, move_up};
use crate::ir::{BinaryOp, Block, Cfg, Edge, Function, Node};

/// The most instructions that may replace one branch, selects included.
const BUDGET: usize = 6;

/// One side of a branch.
struct Side {
    /// The block that only this side runs, if there is one.
    own: Option<Block>,
    /// The edge by which it goes on.
    onward: Edge,
    cost: usize,
}

/// Says whether it made any, which leaves `cfg` out of date and some operands aliases.
pub(super) fn make_selects(
    f: &mut Function<'_>,
    cfg: &Cfg<'_>,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut converted = false;
    // Inner branches first: a side that has become straight may be a side of the next.
    for &block in cfg.rpo().iter().rev() {
        arena.step()?;
        converted |= convert(f, cfg, block)?;
    }
    Ok(converted)
}

fn side(f: &Function<'_>, cfg: &Cfg<'_>, edge: Edge) -> Side {
    let block = f.edges[edge].to;
    let through = || {
        let jump = f.last(block).filter(|&last| matches!(f[last], Node::Jump))?;
        (cfg.in_edges(block).len() == 1 && f.params(block).is_empty() && !f.blocks[block].cold)
            .then_some(())?;
        let cost = f.insts(block).take_while(|&inst| inst != jump).try_fold(0, |sum, inst| {
            let cost = match f[inst] {
                Node::Unary { .. } if f.ty(inst).is_int() => 0,
                Node::Binary { op, .. } if op.is_division() => BUDGET,
                Node::Binary { op: BinaryOp::Mul, .. } | Node::Load { .. } => 2,
                _ => 1,
            };
            (is_pure(f, inst) && !f.ty(inst).is_vector_class() && sum + cost < BUDGET)
                .then_some(sum + cost)
        })?;
        Some(Side { own: Some(block), onward: f.out_edges(block).at(0), cost })
    };
    through().unwrap_or(Side { own: None, onward: edge, cost: 0 })
}

fn convert(f: &mut Function<'_>, cfg: &Cfg<'_>, block: Block) -> Fallible<bool> {
    let branch = f.terminator(block);
    let Node::Branch { cond } = f[branch] else { return Ok(false) };
    let sides = [0, 1].map(|i| side(f, cfg, f.out_edges(block).at(i)));
    let [then, otherwise] = [0, 1].map(|i| f.edges[sides[i].onward]);
    let pairs = f.list(then.args).iter().zip(f.list(otherwise.args));
    let picks = pairs
        .filter(|(a, b)| a != b)
        .map(|(&a, _)| if f.ty(a).is_vector_class() { BUDGET + 1 } else { 1 });
    if then.to != otherwise.to || sides[0].cost + sides[1].cost + picks.sum::<usize>() > BUDGET {
        return Ok(false);
    }

    for own in sides.iter().filter_map(|side| side.own) {
        while let Some(inst) = f.first(own).filter(|&inst| !f[inst].is_terminator()) {
            move_up(f, inst, branch)?;
        }
        f.bypass_block(own, then.to);
    }
    for i in 0..then.args.len() {
        let [a, b] = [then, otherwise].map(|edge| f.resolve(f.list(edge.args)[i]));
        if a != b {
            f.list_mut(then.args)[i] =
                f.insert(Node::Select { args: [cond, a, b] }, f.ty(a), branch)?;
        }
    }
    let edge = f.out_edges(block).at(0);
    f.redirect(edge, then.to, then.args);
    keep_only(f, block, edge);
    Ok(true)
}
