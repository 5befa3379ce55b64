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
use crate::analysis::IS_THOROUGH;
use crate::analysis::graph::{BranchTest, NodeId, SsaGraph, SsaOp};
use crate::analysis::slots::VariableSet;
use crate::model::{AluOp, Condition, Pc, Size, UnaryOp, Width};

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

fn is_exact(op: SsaOp) -> bool {
    matches!(op, SsaOp::Const(_) | SsaOp::Address(..) | SsaOp::Frame(_))
}

/// Passes the refinement `op` of the first input on to the live variables that are a constant away from it. clang
/// tests `top - 1`, and then indexes by `top - 2` with its sign extended:
///
/// ```text
/// n2 = add32 n1, -1
/// n3 = n2, where n2 != 0
/// n4 = n1, which is n3 + 1
/// ```
#[inline(never)]
fn refine_relatives(
    graph: &mut SsaGraph<'_>,
    pc: Pc,
    (variables, live): (&mut [NodeId], VariableSet),
    op: SsaOp,
    inputs: [NodeId; 2],
) -> Fallible {
    let (own, first_new) = (graph.as_sum(inputs[0]), NodeId::new(graph.nodes.len()));
    if is_exact(graph.op(own.base)) {
        return Ok(());
    }
    for variable in (0..variables.len()).filter(|it| live >> it & 1 != 0) {
        let (held, sum) = (variables[variable], graph.as_sum(variables[variable]));
        // Half of the chain is left for what is known of the variable itself.
        if sum.base != own.base
            || held == inputs[0]
            || held >= first_new
            || graph.depth(held) > REFINEMENTS / 2
        {
            continue;
        }
        let Ok(by) = sum.constant.wrapping_sub(own.constant).try_into() else { continue };
        if graph.nodes.len() == first_new.index() {
            graph.push(op, pc, inputs)?;
        }
        let width = if own.width == Width::W64 { sum.width } else { Width::W32 };
        let new = graph.push(SsaOp::Related { by, width }, pc, [held, first_new])?;
        variables.iter_mut().filter(|it| **it == held).for_each(|it| *it = new);
    }
    Ok(())
}

impl SsaBuilder<'_, '_, '_> {
    /// A branch could refine every variable on each edge, so this stops once the graph is about twice its usual size.
    fn may_refine_relatives(&self) -> bool {
        let room = 3 * self.code.insts.len() + 64;
        IS_THOROUGH && self.graph.bounds_indices && self.graph.nodes.len() < room
    }

    fn is_refinable(&self, node: NodeId) -> bool {
        !is_exact(self.graph.op(node)) && self.graph.depth(node) <= REFINEMENTS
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
        if self.may_refine_relatives() {
            for (side, target) in self.cfg.blocks[block].successors() {
                let (start, live) =
                    (self.edge_states[2 * block + side], self.cfg.blocks[target.index()].live_in);
                let state = &mut self.saved[start as usize..][..self.variables.len()];
                let op = SsaOp::Compared { condition, width, holds: side == 0 };
                refine_relatives(self.graph, self.pc, (state, live), op, [value, other])?;
            }
        }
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
            let (op, inputs) = (SsaOp::Indexed { scale, offset }, [value, other]);
            let is_index = self.may_refine_relatives()
                && (scale > 1 || self.graph.as_sum(value).width == Width::W32);
            if is_index {
                refine_relatives(
                    self.graph,
                    self.pc,
                    (self.variables, VariableSet::MAX),
                    op,
                    inputs,
                )?;
            }
            if is_index || matches!(self.graph.op(self.graph.root(value)), SsaOp::Phi { .. }) {
                self.refine_variables(op, inputs)?;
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
