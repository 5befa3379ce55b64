//! Loads, stores and atomics that have been checked, for each [`WordKind`].
//!
//! ```text
//! ; r1 is the start of an object of 16 bytes
//! stxdw [r1+8], r2    store [object+8], bits          ; a number
//!
//! stxdw [r1+8], r2    store [object+8], owner         ; a reference, and then its barrier
//!
//! stxdw [r1+8], r2    store [object+8], bits          ; a pair
//!                     store [object+24], owner        ; in the second array: see `pairs`
//! ```

use stillpoint_codegen::ir::BinaryOp::And;
use stillpoint_codegen::ir::Condition::{Eq, Ne};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{self, Value};
use stillpoint_mem::Fallible;

use super::allocate::Mutator;
use super::arithmetic::combine;
use super::contest::owner_of;
use super::emit::{IrEmitter, IrOwner, Lvalue, Val};
use super::pairs::{PairWord, StoredOwner};
use super::value::NodeValues;
use crate::abi::ObjectId;
use crate::analysis::{Demand, IS_THOROUGH, NodeId, Range, WordKind};
use crate::model::{AluOp, AtomicOp, PacketPointer, Size};

/// An instruction that accesses memory, after its checks.
pub struct CheckedAccess {
    pub node: NodeId,
    pub at: Lvalue,
    pub size: Size,
}

impl CheckedAccess {
    pub fn load(&self, e: &mut IrEmitter, signed: bool) -> Fallible<Val> {
        let &CheckedAccess { node, ref at, size } = self;
        let (kind, demand) = (e.analysis.word_kinds[node], e.analysis.demands[node]);
        if at.pointer.owner == IrOwner::Fixed(ObjectId::CONTEXT) && self.is_packet_end(e, signed) {
            let len = e.entry_len(ObjectId::PACKET)?;
            return Ok(Val::relative(IrOwner::Fixed(ObjectId::PACKET), len));
        }
        let ((base, displacement), access) = (e.address(at)?, at.access(size.bytes()));
        let access =
            if at.facts.may_be_written || at.may_be_raw { access } else { access.immutable() };
        if kind == WordKind::Reference {
            let owner = e.b.load(Ref, access.aligned(), base, displacement)?;
            return Ok(Val::relative(IrOwner::Dynamic(owner), e.b.i64(0)?));
        }
        let ty = if demand == Demand::Half && size != Size::B8 { I32 } else { I64 };
        let access = if signed && size.bytes() < ty.size() { access.signed() } else { access };
        let bits = e.b.load(ty, access, base, displacement)?;
        let has_owner = kind == WordKind::Pair && demand == Demand::Owner;
        let owner = has_owner.then(|| self.word().load_owner(e)).transpose()?;
        if let Some(owner) = owner.filter(|_| IS_THOROUGH) {
            e.note_word_owner(self.place(e), owner);
        }
        Ok(Val::absolute(owner.map_or(IrOwner::None, IrOwner::Dynamic), bits))
    }

    pub fn store(&self, e: &mut IrEmitter, mutator: &Mutator, val: Val) -> Fallible {
        let (analysis, kind) = (e.analysis, e.analysis.word_kinds[self.node]);
        let value = analysis.graph.input(self.node, 1);
        let may_be_young = kind != WordKind::Number
            && val.owner != IrOwner::None
            && analysis.may_be_in_heap(value);
        if kind == WordKind::Reference {
            let (to, owner) = ((&self.at, e.address(&self.at)?), e.reference(val.owner)?);
            return mutator.store_reference(e, to, None, (owner, may_be_young));
        }
        let (bits, (base, displacement)) = (e.bits(val)?, e.address(&self.at)?);
        e.b.store(self.at.access(self.size.bytes()), base, displacement, bits)?;
        // A number in part of a word leaves its owner, and so does a value that was computed from that word alone.
        let is_part = val.owner == IrOwner::None && self.size != Size::B8;
        if kind == WordKind::Number
            || is_part
            || (IS_THOROUGH && !e.changes_word_owner(self.place(e), val.owner))
        {
            return Ok(());
        }
        let stored = StoredOwner { val, may_be_young, is_piece: analysis.flags[value].is_piece };
        self.word().store_owner(e, mutator, self.size, stored)
    }

    #[inline(never)]
    pub fn atomic(
        &self,
        e: &mut IrEmitter,
        values: &NodeValues,
        mutator: &Mutator,
        op: AtomicOp,
    ) -> Fallible<Val> {
        let is_pair = e.analysis.word_kinds[self.node] == WordKind::Pair;
        let old_owner = is_pair.then(|| self.word().load_owner(e)).transpose()?;
        let old_owner = old_owner.map_or(IrOwner::None, IrOwner::Dynamic);
        let mut new = values.input(self.node, 1);
        let (mut operand, mut expected) = (e.bits(new)?, e.bits(values.input(self.node, 2))?);
        if self.size == Size::B4 {
            (operand, expected) = (e.low_half(operand)?, e.low_half(expected)?);
        }
        let found = self.update(e, op, operand, expected)?;
        let old = e.extend(found, Demand::Bits)?;

        if is_pair {
            e.forget_values();
            if let AtomicOp::Update(alu) | AtomicOp::Fetch(alu) = op {
                let bits = combine(e, alu, found, operand)?;
                let bits = e.extend(bits, Demand::Bits)?;
                new = Val::absolute(
                    owner_of(e, alu, [Val::absolute(old_owner, old), new], [false; 2], bits)?,
                    bits,
                );
            }
            let is_stored =
                (op == AtomicOp::CompareExchange).then(|| e.b.compare(Eq, found, expected));
            let stored = StoredOwner { val: new, may_be_young: true, is_piece: false };
            e.when(is_stored.transpose()?, &mut |e| {
                self.word().store_owner(e, mutator, self.size, stored)
            })?;
        }
        Ok(Val::absolute(old_owner, old))
    }

    /// Does an atomic on the bits, and gives those that were there. Only an aligned one is locked: a lock
    /// across two cache lines stalls every processor, and Linux treats one in ring 0 as fatal.
    fn update(
        &self,
        e: &mut IrEmitter,
        op: AtomicOp,
        operand: Value,
        expected: Value,
    ) -> Fallible<Value> {
        let (at, bytes, ty) = (&self.at, self.size.bytes(), e.b.ty(operand));
        let (address, access) = (e.whole_address(at)?, at.access(bytes));
        let update = &mut |e: &mut IrEmitter, is_misaligned: bool| {
            if !is_misaligned {
                return match atomic_op(op) {
                    Some(op) => e.b.atomic(op, access, address, operand),
                    None => e.b.compare_exchange(access, address, expected, operand),
                };
            }
            let found = e.b.load(ty, access, address, 0)?;
            let (new, is_stored) = match op {
                AtomicOp::Update(alu) | AtomicOp::Fetch(alu) => {
                    (combine(e, alu, found, operand)?, None)
                }
                AtomicOp::Exchange => (operand, None),
                AtomicOp::CompareExchange => (operand, Some(e.b.compare(Eq, found, expected)?)),
            };
            e.when(is_stored, &mut |e| e.b.store(access, address, 0, new)).map(|()| found)
        };
        // The program's own objects start at whole words. The host's memory may start anywhere.
        let is_hosts = at.facts.may_be_lent || at.facts.is_bare || at.may_be_raw;
        if !is_hosts && self.starts().is_aligned(bytes) {
            return update(e, false);
        }
        let real = e.real_address(at)?;
        let within = e.b.binary_imm(And, real, (bytes - 1).into())?;
        let is_misaligned = e.b.compare_imm(Ne, within, 0)?;
        e.choose(is_misaligned, ty, update)
    }

    /// Whether a load from the context is of the packet's end, whichever context that is.
    fn is_packet_end(&self, e: &IrEmitter, signed: bool) -> bool {
        let mut contexts = e
            .analysis
            .code
            .contexts
            .iter()
            .filter(|it| ObjectId::of_context(it) == ObjectId::CONTEXT);
        self.starts().as_constant().is_some_and(|start| {
            contexts.all(|it| it.pointer_at(start, self.size, signed) == Some(PacketPointer::End))
        })
    }

    /// Its pointer without refinements, and its offset from that.
    fn place(&self, e: &IrEmitter) -> (NodeId, i16) {
        let graph = &e.analysis.graph;
        let (offset, _) = graph.op(self.node).access().expect("it is a load, a store or an atomic");
        (graph.root(graph.input(self.node, 0)), offset)
    }

    /// The offsets in the owner that it may start at.
    fn starts(&self) -> Range {
        self.at.facts.offset.plus(self.at.offset)
    }

    /// The word that holds its first byte.
    fn word(&self) -> PairWord<'_> {
        PairWord { at: &self.at, ahead: 0 }
    }
}

/// The IR has an instruction of its own for `cmpxchg`.
fn atomic_op(op: AtomicOp) -> Option<ir::AtomicOp> {
    Some(match op {
        AtomicOp::CompareExchange => return None,
        AtomicOp::Exchange => ir::AtomicOp::Exchange,
        AtomicOp::Update(alu) | AtomicOp::Fetch(alu) => match alu {
            AluOp::And => ir::AtomicOp::And,
            AluOp::Or => ir::AtomicOp::Or,
            AluOp::Xor => ir::AtomicOp::Xor,
            _ => ir::AtomicOp::Add,
        },
    })
}
