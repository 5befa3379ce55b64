//! Decides whether unchecked code can do without the owners of lent memory.
//!
//! It guarantees that its "yes" changes no result of a program that would pass its checks.
//!
//! It needs facts in which loans have owners. A loan that is a bare address costs nothing, but it
//! cannot win against another owner, nor replace one that a word already has. Where the facts show
//! that it never has to, each access goes to the same byte either way.

use stillpoint_mem::ones;

use super::Analysis;
use super::fact::PointsTo;
use super::graph::SsaOp;
use super::transfer::keeps_owner;
use crate::abi::ObjectId;
use crate::model::{AluOp, Callee, Parameter};

impl Analysis<'_> {
    pub(super) fn loans_can_be_raw(&self) -> bool {
        self.is_solved()
            && !self.ends_loans
            && !self.objects().all[ObjectId::EXPIRED].exposed
            && !self.mixes_in_arithmetic()
            && !self.mixes_in_a_word()
            && !self.gives_a_loan_to_the_bridge()
    }

    fn could_be_raw(&self, object: ObjectId) -> bool {
        self.objects().all[object].is_lent()
            && !matches!(object, ObjectId::PACKET | ObjectId::CONTEXT)
    }

    /// A bridged helper can ask whether a pointer has an owner, as `bpf_probe_read_kernel` does.
    fn gives_a_loan_to_the_bridge(&self) -> bool {
        self.graph.effects.iter().any(|&node| {
            let parameters = match self.graph.op(node) {
                SsaOp::Call(Callee::Helper(helper)) => self.code.helpers[helper].parameters,
                SsaOp::Call(Callee::Register(_)) if self.may_call_helper(node) => {
                    [Some(Parameter::Object); 5]
                }
                _ => return false,
            };
            let is_asked = |&at: &usize| {
                matches!(parameters[at], Some(Parameter::Pointer | Parameter::Object))
            };
            (0..parameters.len())
                .filter(is_asked)
                .flat_map(|at| self.cells.sets.get(self.facts[self.graph.input(node, at)].owners))
                .any(|target| self.could_be_raw(target.object))
        })
    }

    /// Whether the sets have both a loan that could be bare and an object that could not.
    fn mixes(&self, sets: &[PointsTo]) -> bool {
        let could_be_raw = |object| self.could_be_raw(object);
        let targets = || sets.iter().flat_map(|&set| self.cells.sets.get(set));
        targets().any(|it| could_be_raw(it.object)) && !targets().all(|it| could_be_raw(it.object))
    }

    /// clang computes `end - start - 1` as `(start ^ -1) + end`, so even an index may have an owner.
    fn mixes_in_arithmetic(&self) -> bool {
        self.graph.nodes.iter().any(|(id, node)| {
            let left = match node.op {
                SsaOp::Alu(AluOp::Mov | AluOp::Sub, _) => return false,
                SsaOp::Alu(op, _) if keeps_owner(op) => self.graph.input(id, 0),
                SsaOp::LowHalf => self.graph.input(id, 0),
                SsaOp::Atomic { .. } => id,
                _ => return false,
            };
            let owners = [left, self.graph.input(id, 1)].map(|it| self.facts[it].owners);
            !owners.iter().any(|set| set.is_empty()) && self.mixes(&owners)
        })
    }

    /// A number that is stored in pieces leaves the word's owner as it was.
    fn mixes_in_a_word(&self) -> bool {
        self.objects().segments.iter().any(|segment| {
            ones(segment.partial & segment.pointers)
                .any(|cell| self.mixes(&[self.cells.contents(segment, cell)]))
        })
    }
}
