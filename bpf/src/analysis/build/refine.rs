//! Refinements: what branches and accesses show of a value, as the sigma nodes of e-SSA.
//!
//! They need a walk in reverse postorder. Each is used only where its branch or access dominates, and has
//! the value of the node that it refines, so lowering emits nothing for it.
//!
//! They never cause a phi. Where they meet, the variable goes back to the nearest node that they all
//! refine.

use core::iter;

use stillpoint_mem::{Fallible, Id};

use super::SsaBuilder;
use crate::analysis::graph::{BranchTest, NodeId, SsaOp};
use crate::model::{AluOp, Condition, Size, UnaryOp, Width};

/// The longest chain of refinements, which bounds the work at a join.
pub const REFINEMENTS: usize = 8;

/// The condition that holds of `(b, a)` when this one holds of `(a, b)`.
fn swapped(condition: Condition) -> Condition {
    use Condition::*;
    match condition {
        Eq | Ne | Set => condition,
        Gt => Lt,
        Ge => Le,
        Lt => Gt,
        Le => Ge,
        SGt => SLt,
        SGe => SLe,
        SLt => SGt,
        SLe => SGe,
    }
}

fn unsigned(condition: Condition) -> Condition {
    use Condition::*;
    match condition {
        SGt => Gt,
        SGe => Ge,
        SLt => Lt,
        SLe => Le,
        _ => condition,
    }
}

impl SsaBuilder<'_, '_, '_> {
    fn is_refinable(&self, node: NodeId) -> bool {
        let exact =
            matches!(self.graph.op(node), SsaOp::Const(_) | SsaOp::Address(..) | SsaOp::Frame(_));
        !exact && self.graph.depth(node) <= REFINEMENTS
    }

    #[inline(never)]
    pub fn refine_branch(&mut self, block: usize, test: BranchTest) -> Fallible {
        let (condition, [left, right]) = (swapped(test.condition), test.operands);
        self.refine_edges(block, test)?;
        self.refine_edges(block, BranchTest { condition, operands: [right, left], ..test })
    }

    /// Refines the first operand on both edges, and with it the value whose low half it is.
    fn refine_edges(&mut self, block: usize, test: BranchTest) -> Fallible {
        let BranchTest { condition, width, operands: [value, other] } = test;
        let root = self.graph.root(value);
        let halved = matches!(
            self.graph.op(root),
            SsaOp::Unary(UnaryOp::ZeroExtend(Size::B4), _)
                | SsaOp::Alu(AluOp::Mov, _)
                | SsaOp::LowHalf
        );
        // An extended half is never negative in 64 bits, whatever it is as an `int`. The unsigned test
        // concludes nothing unless the other side is not negative either, and then the two agree.
        let of_half = if width == Width::W64 { unsigned(condition) } else { condition };
        let whole = halved.then(|| (self.graph.input(root, 0), of_half, Width::W32));
        for (value, condition, width) in iter::once((value, condition, width)).chain(whole) {
            if !self.is_refinable(value) {
                continue;
            }
            for (side, target) in self.cfg.blocks[block].successors() {
                let (start, mut refined) = (self.edge_states[2 * block + side] as usize, None);
                let live = self.cfg.blocks[target.index()].live_in;
                let state = self.saved[start..][..self.variables.len()].iter_mut().enumerate();
                for (_, held) in state.filter(|(it, held)| **held == value && live >> it & 1 != 0) {
                    let op = SsaOp::Compared { condition, width, holds: side == 0 };
                    let make = || self.graph.push(op, self.pc, [value, other]);
                    *held = *refined.insert(refined.map_or_else(make, Ok)?);
                }
            }
        }
        Ok(())
    }

    /// Refines a pointer that has just been accessed at `offset`, and what it was computed from.
    #[inline(never)]
    pub fn refine_pointer(&mut self, pointer: NodeId, offset: i16) -> Fallible {
        if matches!(self.graph.op(pointer), SsaOp::Accessed(_)) {
            return Ok(());
        }
        self.refine_variables(SsaOp::Accessed(offset), [pointer, NodeId::NONE])?;
        if self.refine_indices { self.refine_terms(pointer, offset.into()) } else { Ok(()) }
    }

    /// Refines the pointers of a memory function whose length is a constant. Unless that is 0, it has checked
    /// the first byte at each.
    pub fn refine_ranges(&mut self, call: NodeId) -> Fallible {
        let pointers = self.graph.op(call).pointers();
        if pointers == 0
            || self.graph.constant(self.graph.input(call, 2)).is_none_or(|len| len == 0)
        {
            return Ok(());
        }
        (0..pointers).try_for_each(|at| self.refine_pointer(self.graph.input(call, at), 0))
    }

    /// A loop often steps an index beside the counter that it tests. Only its accesses keep that
    /// from wrapping round to the fields before the array.
    fn refine_terms(&mut self, pointer: NodeId, mut offset: i32) -> Fallible {
        let Some([mut left, mut right]) = self.graph.operands(pointer, AluOp::Add) else {
            return Ok(());
        };
        let constant = self.graph.constant(right).and_then(|it| i32::try_from(it).ok());
        if let Some(total) = constant.and_then(|it| it.checked_add(offset))
            && let Some(terms) = self.graph.operands(left, AluOp::Add)
        {
            ([left, right], offset) = (terms, total);
        }
        for (term, other) in [(left, right), (right, left)] {
            let (value, scale) = self.unscaled(term).unwrap_or((term, 1));
            if matches!(self.graph.op(self.graph.root(value)), SsaOp::Phi { .. }) {
                self.refine_variables(SsaOp::Indexed { scale, offset }, [value, other])?;
            }
        }
        Ok(())
    }

    /// The value that `node` is a small multiple of, and the factor.
    fn unscaled(&self, node: NodeId) -> Option<(NodeId, u16)> {
        let by_constant = |op| {
            let [value, by] = self.graph.operands(node, op)?;
            Some((value, u16::try_from(self.graph.constant(by)?).ok()?))
        };
        match by_constant(AluOp::Lsh) {
            Some((value, count)) => Some((value, 1u16.checked_shl(count.into())?)),
            None => by_constant(AluOp::Mul).filter(|&(_, factor)| factor != 0),
        }
    }

    /// Gives the refinement to each variable that holds its first input.
    fn refine_variables(&mut self, op: SsaOp, inputs: [NodeId; 2]) -> Fallible {
        let old = inputs[0];
        if self.is_refinable(old) && self.variables.contains(&old) {
            let new = self.push(op, inputs)?;
            self.variables.iter_mut().for_each(|it| *it = if *it == old { new } else { *it });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::swapped;
    use crate::analysis::range_tests::{EDGES, branches};
    use crate::run::interp::alu;

    #[test]
    fn a_swapped_condition_holds_of_the_swapped_operands() {
        let edges = EDGES.map(|edge| edge as u64);
        for (condition, _, width) in branches() {
            for (a, b) in edges.into_iter().flat_map(|a| edges.map(|b| (a, b))) {
                assert_eq!(
                    alu::holds(swapped(condition), width, b, a),
                    alu::holds(condition, width, a, b),
                    "{condition:?} {width:?} of {a:#x} and {b:#x}"
                );
            }
        }
    }
}
