//! Loads, stores and atomics that have been checked, for each [`WordKind`].
//!
//! ```text
//! ; r1 is the start of an object of 16 bytes
//! stxdw [r1+8], r2    store [object+8], bits          ; a number
//!
//! stxdw [r1+8], r2    store [object+8], owner         ; a reference, and then its barrier
//!
//! stxdw [r1+8], r2    store [object+8], bits          ; a pair
//!                     store [object+24], owner        ; in the second array, and then its barrier
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Or, Shr};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{self, Value};
use stillpoint_mem::Fallible;

use super::allocate::Mutator;
use super::arithmetic::{combine, owner_of};
use super::emit::{AddressMode, INVARIANT, IrEmitter, IrOwner, Lvalue, Val};
use super::value::NodeValues;
use crate::abi::ObjectId;
use crate::abi::state::{self, LENT};
use crate::analysis::{Demand, NodeId, Range, WordKind};
use crate::model::{AluOp, AtomicOp, DESCRIBED_BYTES, PacketPointer, Size, UNIT};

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
        Ok(Val::absolute(if has_owner { self.load_owner(e)? } else { IrOwner::None }, bits))
    }

    pub fn store(&self, e: &mut IrEmitter, mutator: &Mutator, val: Val) -> Fallible {
        let (analysis, kind) = (e.analysis, e.analysis.word_kinds[self.node]);
        let may_be_young = kind != WordKind::Number
            && val.owner != IrOwner::None
            && analysis.may_be_in_heap(analysis.graph.input(self.node, 1));
        if kind == WordKind::Reference {
            let to = (&self.at, e.address(&self.at)?);
            return mutator.store_reference(e, self.node, to, (val.owner, may_be_young));
        }
        let (bits, (base, displacement)) = (e.bits(val)?, e.address(&self.at)?);
        e.b.store(self.at.access(self.size.bytes()), base, displacement, bits)?;
        if kind == WordKind::Pair {
            self.store_owner(e, mutator, val, may_be_young)
        } else {
            Ok(())
        }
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
        let old_owner = if is_pair { self.load_owner(e)? } else { IrOwner::None };
        let mut new = values.input(self.node, 1);
        let (mut operand, mut expected) = (e.bits(new)?, e.bits(values.input(self.node, 2))?);
        if self.size == Size::B4 {
            (operand, expected) = (e.low_half(operand)?, e.low_half(expected)?);
        }
        let (address, access) = (e.whole_address(&self.at)?, self.at.access(self.size.bytes()));
        let found = match atomic_op(op) {
            Some(op) => e.b.atomic(op, access, address, operand)?,
            None => e.b.compare_exchange(access, address, expected, operand)?,
        };
        let old = e.extend(found, Demand::Bits)?;

        if is_pair {
            if let AtomicOp::Update(alu) | AtomicOp::Fetch(alu) = op {
                let bits = combine(e, alu, found, operand)?;
                let bits = e.extend(bits, Demand::Bits)?;
                new = Val::absolute(owner_of(e, alu, [old_owner, new.owner], bits)?, bits);
            }
            let stored =
                (op == AtomicOp::CompareExchange).then(|| e.b.compare(Eq, found, expected));
            e.when(stored.transpose()?, &mut |e| self.store_owner(e, mutator, new, true))?;
        }
        Ok(Val::absolute(old_owner, old))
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

    /// The offsets in the owner that it may start at.
    fn starts(&self) -> Range {
        self.at.facts.offset.plus(self.at.offset)
    }

    fn start(&self, e: &mut IrEmitter) -> Fallible<Value> {
        e.add_imm(self.at.pointer.word, self.at.offset)
    }

    /// Only a direct object has an array of owners.
    fn may_keep_owners(&self) -> bool {
        self.at.facts.may_be_direct && self.at.pointer.owner != IrOwner::None
    }

    /// An `i32` that is not 0 if the memory is lent or at a raw address, unless it cannot be.
    fn keeps_no_owners(&self, e: &mut IrEmitter) -> Fallible<Option<Value>> {
        let lent = self.at.facts.may_be_lent.then(|| e.flag(self.at.pointer, LENT)).transpose()?;
        if !self.at.may_be_raw {
            return Ok(lent);
        }
        let owner = e.reference(self.at.pointer.owner)?;
        let raw = e.b.compare_imm(Eq, owner, 0)?;
        lent.map_or(Ok(raw), |lent| e.b.binary(Or, lent, raw)).map(Some)
    }

    /// Where a direct object has the owner of the word: at `(start & -8) + pad(size)`. That needs no
    /// check, since `start < size < 2^32` and the second array is as long as the padded data.
    fn owner_slot(&self, e: &mut IrEmitter) -> Fallible<AddressMode> {
        let Lvalue { pointer, ref facts, offset, .. } = self.at;
        let (mut word, mut offset) = (pointer.word, offset & -8);
        if !facts.offset.is_aligned(8) {
            let start = self.start(e)?;
            (word, offset) = (e.b.binary_imm(And, start, -8)?, 0);
        }
        if let Some(size) = facts.size.as_constant() {
            return e.direct(pointer.owner, word, offset + ((size + 7) & -8));
        }
        let size = e.direct_size(pointer.non_null())?;
        let padded = if facts.size.is_aligned(8) { size } else { e.pad(size)? };
        let index = e.add(word, padded)?;
        e.direct(pointer.owner, index, offset)
    }

    #[inline(never)]
    fn load_owner(&self, e: &mut IrEmitter) -> Fallible<IrOwner> {
        let load = &mut |e: &mut IrEmitter, keeps_none: bool| {
            if !keeps_none {
                let (base, displacement) = self.owner_slot(e)?;
                return e.b.load(Ref, self.at.access(8).aligned(), base, displacement);
            }
            let null = e.b.null()?;
            if !self.at.facts.may_be_context {
                return Ok(null);
            }
            // The state has a bit for each unit, which is set in a pointer field. The shift's count wraps,
            // so `start < DESCRIBED_BYTES` is tested too. Any other loan has a null packet.
            let start = self.start(e)?;
            let units = e.b.load(I64, INVARIANT, e.b.context(), state::POINTER_UNITS)?;
            let unit = e.b.binary_imm(Shr, start, UNIT.ilog2().into())?;
            let (bit, none) = (e.b.binary(Shr, units, unit)?, e.b.i64(0)?);
            let has_bit = e.b.compare_imm(Ult, start, DESCRIBED_BYTES as i64)?;
            let bit = e.b.select(has_bit, bit, none)?;
            let is_pointer = e.b.binary_imm(And, bit, 1)?;
            let packet = e.header(self.at.pointer, Ref, state::LOAN_PACKET)?;
            e.b.select(is_pointer, packet, null)
        };
        if !self.may_keep_owners() {
            return load(e, true).map(IrOwner::Dynamic);
        }
        match self.keeps_no_owners(e)? {
            Some(keeps_none) => e.choose(keeps_none, Ref, load).map(IrOwner::Dynamic),
            None => load(e, false).map(IrOwner::Dynamic),
        }
    }

    /// Sets the word's owner if the value has one, and clears it if the store is of the whole word.
    /// The value's owner may be in the nursery if `young`.
    #[inline(never)]
    fn store_owner(&self, e: &mut IrEmitter, mutator: &Mutator, val: Val, young: bool) -> Fallible {
        let is_word = self.size == Size::B8;
        if !self.may_keep_owners() || (val.owner == IrOwner::None && !is_word) {
            return Ok(());
        }
        // `start & 7 == 0` for a word, or `owner != null`, unless one of them is known to hold.
        let mut applies = None;
        let has_owner = val.owner != IrOwner::None && !val.may_be_null();
        if !(has_owner || is_word && self.starts().is_aligned(8)) {
            if is_word {
                let start = self.start(e)?;
                let within_word = e.b.binary_imm(And, start, 7)?;
                applies = Some(e.b.compare_imm(Eq, within_word, 0)?);
            }
            if let IrOwner::Dynamic(owner) = val.owner {
                let some = e.is_some(owner)?;
                applies = Some(applies.map_or(Ok(some), |whole| e.b.binary(Or, whole, some))?);
            }
        }
        e.when(applies, &mut |e| {
            let keeps = self.keeps_no_owners(e)?.map(|none| e.b.compare_imm(Eq, none, 0));
            e.when(keeps.transpose()?, &mut |e| {
                let to = (&self.at, self.owner_slot(e)?);
                mutator.store_reference(e, self.node, to, (val.owner, young))
            })
        })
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
