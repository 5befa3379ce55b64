//! Finds how much of each value is needed: nothing, its bits, or its owner too.
//!
//! Demand flows backward from what has an effect. It stops at a value that the facts give in full.

use stillpoint_codegen::mem::{Arena, ArenaVec, Fallible};

use super::Analysis;
use super::graph::{Boundary, End, NodeId, Op};
use super::layout::Words;
use super::lists::Lists;
use super::transfer::keeps_owner;
use crate::code::{Builtin, Callee, Parameter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    Nothing,
    Bits,
    Owner,
}

type Work<'s> = ArenaVec<'s, NodeId>;

impl Analysis<'_> {
    #[inline(never)]
    pub(super) fn find_demands(&mut self, arena: &Arena<'_>) -> Fallible {
        let flows = || self.graph.flows.iter().map(|&(source, merge)| (merge, source));
        let sources = Lists::new(arena, self.graph.nodes.len(), flows)?;
        let work = &mut Work::with_capacity(self.graph.nodes.len() / 2, arena)?;
        for entry in &self.code.entries {
            self.ask(work, Boundary::of(entry.function).result(), Demand::Bits)?;
        }
        for node in self.graph.nodes.ids() {
            if self.graph.op(node).has_effect() {
                self.ask_for_effect(work, node)?;
            }
        }
        for block in self.graph.blocks.ids() {
            if let End::Branch { condition, width, operands, .. } = self.graph.blocks[block].end {
                let by_owner = self.compares_owners(condition, width, operands);
                for operand in operands {
                    self.ask(work, operand, if by_owner { Demand::Owner } else { Demand::Bits })?;
                }
            }
        }
        while let Some(node) = work.pop() {
            let demand = self.demands[node];
            let inputs = match self.graph.op(node) {
                Op::Boundary | Op::Phi { .. } => {
                    sources
                        .of(node)
                        .iter()
                        .try_for_each(|&source| self.ask(work, source, demand))?;
                    continue;
                }
                Op::Alu(op, _) if keeps_owner(op) && demand == Demand::Owner => {
                    (0..2).try_for_each(|i| self.ask(work, self.graph.input(node, i), demand))?;
                    continue;
                }
                Op::Alu(..) => 0..2,
                Op::Unary(..) | Op::Narrow { .. } => 0..1,
                Op::Compared { .. } | Op::Accessed(_) => {
                    self.ask(work, self.graph.input(node, 0), demand)?;
                    continue;
                }
                Op::Call(Callee::Function(_) | Callee::Register(_)) => {
                    self.ask(work, self.graph.input(node, Boundary::NODES - 1), demand)?;
                    continue;
                }
                _ => continue,
            };
            for position in inputs {
                self.ask(work, self.graph.input(node, position), Demand::Bits)?;
            }
        }
        Ok(())
    }

    fn ask(&mut self, work: &mut Work<'_>, node: NodeId, mut demand: Demand) -> Fallible {
        if self.demands[node] >= demand {
            return Ok(());
        }
        if !self.may_have_owner(node) {
            demand = Demand::Bits;
        } else if self.fixed_owner(node).is_some() {
            // Such an owner costs nothing, and offsets are cheaper than bits.
            demand = Demand::Owner;
        }
        if core::mem::replace(&mut self.demands[node], demand) == demand || self.is_known(node) {
            return Ok(());
        }
        work.push(node)
    }

    /// Asks for what a node needs whether or not its value is used.
    fn ask_for_effect(&mut self, work: &mut Work<'_>, node: NodeId) -> Fallible {
        use Demand::{Bits, Nothing, Owner};
        let stored = if self.words[node] == Words::Numbers { Bits } else { Owner };
        let of_helper;
        let demands: &[Demand] = match self.graph.op(node) {
            Op::Load { .. } | Op::Call(Callee::Builtin(Builtin::Length)) => &[Owner],
            Op::Store { .. } => &[Owner, stored],
            Op::Atomic { .. } => &[Owner, stored, Bits],
            Op::Call(Callee::Builtin(Builtin::Allocate)) => &[Bits, Bits],
            Op::Call(Callee::Builtin(Builtin::Fill)) => &[Owner, Bits, Bits],
            Op::Call(Callee::Builtin(_)) => &[Owner, Owner, Bits],
            Op::Call(Callee::Helper(helper)) => {
                of_helper = self.code.helpers[helper].parameters.map(|parameter| match parameter {
                    None => Nothing,
                    Some(Parameter::Number) => Bits,
                    Some(_) => Owner,
                });
                &of_helper
            }
            Op::Call(Callee::Register(_)) => {
                let argument = if self.may_call_helper(node) { Owner } else { Nothing };
                &[argument, argument, argument, argument, argument, Nothing, Owner]
            }
            _ => return Ok(()),
        };
        for (position, &demand) in demands.iter().enumerate().filter(|(_, it)| **it != Nothing) {
            self.ask(work, self.graph.input(node, position), demand)?;
        }
        Ok(())
    }
}
