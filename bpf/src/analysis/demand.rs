//! Finds how much of each value is needed: nothing, its low half, its bits, or its owner too.
//!
//! It needs the layouts and each node's flags. It guarantees that lowering finds at least as much of each
//! input as it uses, for any node that is demanded or has an effect.
//!
//! The back end narrows too, but only on the opt tier, and knows nothing of owners. Here the low half is
//! one more level of the same sweep, which gives the fast tier 32-bit code at no cost.
//!
//! Demand flows backward from what has an effect, in one sweep over the nodes and a worklist for the
//! edges that lead the other way. It stops at a value that the facts give in full.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, IdVec, Lists};

use super::graph::{BranchTest, Formals, NodeId, SsaNode, SsaOp, Terminator};
use super::layout::WordKind;
use super::owner_liveness::OwnerLiveness;
use super::transfer::keeps_owner;
use super::{Analysis, IS_THOROUGH};
use crate::model::{AluOp, Builtin, Callee, Size, UnaryOp, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    Nothing,
    /// The low 32 bits of a value that has no owner.
    Half,
    Bits,
    Owner,
}

use Demand::{Bits, Half, Nothing, Owner};

/// How many stores in a row an owner is followed through. Past that, every store keeps its owner.
const ROUNDS: usize = 16;

impl Analysis<'_> {
    #[inline(never)]
    pub(super) fn find_demands(&mut self, arena: &Arena<'_>) -> Fallible {
        let (nodes, merge_inputs) = (self.graph.nodes.len(), &self.graph.merge_inputs);
        let mut sources = Lists::new(arena, nodes, merge_inputs.len())?;
        merge_inputs.iter().try_for_each(|&(source, merge)| sources.push(merge, source))?;
        let mut demands = IdVec::new(*self.regions.allocator());
        demands.raw().resize(nodes, Nothing)?;
        let (again, unswept) = (arena.vec(), nodes);
        let mut liveness = OwnerLiveness::new(self, arena)?;
        DemandSolver { analysis: self, demands: &mut demands, unswept, again }
            .run(&sources, &mut liveness)?;
        self.demands = demands;
        liveness.dead.iter().for_each(|&store| self.word_kinds[store] = WordKind::Number);
        Ok(())
    }

    /// Whether an arithmetic node with this demand is computed from the low halves of its inputs.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn is_narrow(&self, node: &SsaNode, demand: Demand) -> bool {
        use AluOp::*;
        let [left, right] = node.inputs;
        let halves = || self.flags[left].is_half && self.flags[right].is_half;
        match node.op {
            // These are left wide if they can be, which saves extending the result.
            SsaOp::Alu(Mov | And | Or | Xor, width) => {
                demand == Half || (width == Width::W32 && !halves())
            }
            SsaOp::Alu(_, Width::W32) => true,
            SsaOp::Alu(Add | Sub | Mul, _) => demand == Half,
            SsaOp::Alu(Lsh, _) => demand == Half && self.bits(right).within(0, 31),
            // A narrow division is faster, unless it becomes a multiplication.
            SsaOp::Alu(Div | Mod, _) => halves() && !self.is_known(right),
            SsaOp::Unary(op, width) => self.is_unary_narrow(op, width, left, demand),
            SsaOp::LowHalf => {
                self.is_unary_narrow(UnaryOp::ZeroExtend(Size::B4), Width::W64, left, demand)
            }
            SsaOp::Truncate { size, .. } => {
                self.is_unary_narrow(UnaryOp::ZeroExtend(size), Width::W64, left, demand)
            }
            _ => false,
        }
    }

    fn is_unary_narrow(&self, op: UnaryOp, width: Width, input: NodeId, demand: Demand) -> bool {
        match op {
            UnaryOp::Swap(size) => size != Size::B8,
            _ if width == Width::W32 || demand == Half => true,
            UnaryOp::ZeroExtend(Size::B4) => !self.bits(input).fits(Size::B4, false),
            UnaryOp::SignExtend(Size::B4) => !self.bits(input).fits(Size::B4, true),
            _ => false,
        }
    }

    /// Whether a [`SsaOp::LowHalf`] may have the owner that its word had before.
    pub fn may_keep_old_owner(&self, &SsaNode { inputs: [new, old], .. }: &SsaNode) -> bool {
        self.flags[new].may_lack_owner && self.may_have_owner(old)
    }

    /// Whether a branch compares low halves. Small numbers are compared whole, as they are indexed by.
    pub fn compares_halves(&self, test: BranchTest) -> bool {
        let is_small = |&node: &NodeId| self.bits(node).within(0, i32::MAX.into());
        test.width == Width::W32 && !test.operands.iter().all(is_small)
    }
}

struct DemandSolver<'s, 'a> {
    analysis: &'s Analysis<'a>,
    demands: &'s mut IdVec<'a, NodeId, Demand>,
    /// How many nodes the sweep has yet to reach.
    unswept: usize,
    /// The nodes behind it whose demand has grown.
    again: ArenaVec<'s, NodeId>,
}

impl DemandSolver<'_, '_> {
    fn run(&mut self, sources: &Lists<'_, NodeId>, liveness: &mut OwnerLiveness<'_>) -> Fallible {
        let analysis = self.analysis;
        for entry in &analysis.code.entries {
            self.ask(Formals::of(entry.function).result(), Bits)?;
        }
        for &node in &analysis.graph.effects {
            let is_load = matches!(analysis.graph.op(node), SsaOp::Load { .. });
            let may_drop = IS_THOROUGH && analysis.may_drop_owners(node);
            if may_drop {
                liveness.dead.push(node)?;
            } else if IS_THOROUGH
                && analysis.word_kinds[node] != WordKind::Number
                && !is_load
                && analysis.is_solved()
            {
                liveness.keep(analysis, node);
            }
            self.ask_for_effect(node, !may_drop)?;
        }
        for block in analysis.graph.blocks.values() {
            if let Terminator::Branch(test, _) = block.terminator {
                let demand = match analysis.compares_owners(test) {
                    true => Owner,
                    false if analysis.compares_halves(test) => Half,
                    false => Bits,
                };
                self.ask_both(test.operands, demand)?;
            }
        }
        for round in 0.. {
            while let Some(node) = self.next() {
                self.again.allocator().step()?;
                if self.demands[node] != Nothing && !analysis.is_known(node) {
                    self.pass_on(node, sources)?;
                }
                let is_pair = analysis.word_kinds[node] == WordKind::Pair;
                if IS_THOROUGH
                    && is_pair
                    && self.demands[node] == Owner
                    && !liveness.dead.is_empty()
                {
                    liveness.keep(analysis, node);
                }
            }
            if !(IS_THOROUGH && self.revive_stores(liveness, round == ROUNDS)?) {
                break;
            }
        }
        Ok(())
    }

    /// Asks for the owners of the stores that have come to be read, or of `all`. Says whether there were any.
    fn revive_stores(&mut self, liveness: &mut OwnerLiveness<'_>, all: bool) -> Fallible<bool> {
        let (before, mut still_dead) = (liveness.dead.len(), 0);
        for position in 0..before {
            self.again.allocator().step()?;
            let store = liveness.dead[position];
            if all || liveness.is_read(self.analysis, store) {
                liveness.keep(self.analysis, store);
                self.ask_for_effect(store, true)?;
            } else {
                liveness.dead[still_dead] = store;
                still_dead += 1;
            }
        }
        liveness.dead.truncate(still_dead);
        Ok(still_dead < before)
    }

    fn next(&mut self) -> Option<NodeId> {
        self.again.pop().or_else(|| {
            self.unswept = self.unswept.checked_sub(1)?;
            Some(NodeId::new(self.unswept))
        })
    }

    /// Asks for what the value of a node needs.
    fn pass_on(&mut self, id: NodeId, sources: &Lists<'_, NodeId>) -> Fallible {
        let (analysis, demand) = (self.analysis, self.demands[id]);
        let node = &analysis.graph.nodes[id];
        let bits = || if analysis.is_narrow(node, demand) { Half } else { Bits };
        match node.op {
            SsaOp::Formal | SsaOp::Phi { .. } => {
                sources.of(id).try_for_each(|source| self.ask(source, demand))
            }
            SsaOp::Alu(op, _) => {
                if demand != Owner || !keeps_owner(op) {
                    return self.ask_both(node.inputs, bits());
                }
                let of = |input| if analysis.is_mere_index(input, id) { Bits } else { Owner };
                node.inputs.into_iter().try_for_each(|input| self.ask(input, of(input)))
            }
            SsaOp::LowHalf if demand == Owner => {
                let [new, old] = node.inputs;
                self.ask(new, Owner)?;
                if analysis.may_keep_old_owner(node) { self.ask(old, Owner) } else { Ok(()) }
            }
            SsaOp::Unary(..) | SsaOp::Truncate { .. } | SsaOp::LowHalf => {
                self.ask(node.inputs[0], bits())
            }
            op if op.is_refinement() => self.ask(node.inputs[0], demand),
            SsaOp::Call(Callee::Function(_) | Callee::Register(_)) => {
                self.ask(analysis.graph.input(id, Formals::NODES - 1), demand)
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn ask_both(&mut self, [left, right]: [NodeId; 2], demand: Demand) -> Fallible {
        self.ask(left, demand)?;
        self.ask(right, demand)
    }

    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn ask(&mut self, node: NodeId, demand: Demand) -> Fallible {
        if self.demands[node] >= demand {
            return Ok(());
        }
        let (least, most) = self.analysis.flags[node].demands;
        let (demand, known) = (demand.max(least).min(most), &mut self.demands[node]);
        if *known >= demand {
            return Ok(());
        }
        *known = demand;
        if node.index() < self.unswept { Ok(()) } else { self.again.push(node) }
    }

    /// Asks for what a node needs whether or not its value is used, and for what it stores if it `keeps_owners`.
    fn ask_for_effect(&mut self, node: NodeId, keeps_owners: bool) -> Fallible {
        let analysis = self.analysis;
        let has_owners = keeps_owners && analysis.word_kinds[node] != WordKind::Number;
        let stored = |bits| if has_owners { Owner } else { bits };
        let of_helper;
        let demands: &[Demand] = match analysis.graph.op(node) {
            SsaOp::Load { .. } | SsaOp::Call(Callee::Builtin(Builtin::Length | Builtin::Size)) => {
                &[Owner]
            }
            SsaOp::Store { size, .. } => {
                &[Owner, stored(if size == Size::B8 { Bits } else { Half })]
            }
            SsaOp::Atomic { .. } => &[Owner, stored(Bits), Bits],
            SsaOp::Call(Callee::Builtin(Builtin::Allocate | Builtin::TryAllocate)) => &[Bits, Bits],
            SsaOp::Call(Callee::Builtin(Builtin::Room | Builtin::Exit)) => &[Bits],
            SsaOp::Call(Callee::Builtin(Builtin::Trap)) => &[],
            SsaOp::Call(Callee::Builtin(Builtin::Fill)) => &[Owner, Bits, Bits],
            SsaOp::Call(Callee::Builtin(_)) => &[Owner, Owner, Bits],
            SsaOp::Call(Callee::Helper(helper)) => {
                let parameters = analysis.code.helpers[helper].parameters;
                of_helper = parameters.map(|parameter| match parameter {
                    None => Nothing,
                    Some(parameter) if parameter.has_owner() => Owner,
                    Some(_) => Bits,
                });
                &of_helper
            }
            SsaOp::Call(Callee::Register(_)) => {
                let argument = if analysis.may_call_helper(node) { Owner } else { Nothing };
                &[argument, argument, argument, argument, argument, Nothing, Nothing, Owner]
            }
            _ => return Ok(()),
        };
        for (position, &demand) in demands.iter().enumerate().filter(|(_, it)| **it != Nothing) {
            self.ask(analysis.graph.input(node, position), demand)?;
        }
        Ok(())
    }
}
