//! Loads, stores and atomics, for each way that words are kept.

use stillpoint_codegen::ir::BinaryOp::{And, Or};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{self, Value};
use stillpoint_mem::Fallible;

use super::Lowerer;
use super::locate::{Address, Spot};
use super::value::{Owner, Val};
use crate::abi::state::LENT;
use crate::abi::{CONTEXT_POINTERS, ObjectId, state};
use crate::analysis::{Demand, NodeId, Range, Words};
use crate::model::{AluOp, AtomicOp, Size, Width};

impl Lowerer<'_, '_> {
    fn check_input(
        &mut self,
        node: NodeId,
        offset: i16,
        size: Size,
        writes: bool,
    ) -> Fallible<Spot> {
        self.check(self.analysis.graph.input(node, 0), offset, size.bytes(), writes)
    }

    pub fn load(&mut self, node: NodeId, size: Size, signed: bool, offset: i16) -> Fallible {
        let spot = &self.check_input(node, offset, size, false)?;
        let demand = self.analysis.demands[node];
        if demand == Demand::Nothing || self.analysis.is_known(node) {
            return self.define_known(node);
        }
        let is_packet_end = size == Size::B4
            && !signed
            && spot.shape.offset.plus(spot.offset) == Range::constant(4);
        if spot.pointer.owner == Owner::Fixed(ObjectId::CONTEXT) && is_packet_end {
            let len = self.entry_len(ObjectId::PACKET)?;
            return self.define(node, Val::relative(Owner::Fixed(ObjectId::PACKET), len));
        }
        let (base, displacement) = self.locate(spot)?;
        let access = spot.access(size.bytes());
        let access =
            if spot.shape.may_be_written || spot.may_be_raw { access } else { access.immutable() };
        let val = if self.analysis.words[node] == Words::References {
            let owner = self.b.load(Ref, access.aligned(), base, displacement)?;
            Val::relative(Owner::Dynamic(owner), self.b.i64(0)?)
        } else {
            let ty = if demand == Demand::Half && size != Size::B8 { I32 } else { I64 };
            let access = if signed && size.bytes() < ty.size() { access.signed() } else { access };
            let bits = self.b.load(ty, access, base, displacement)?;
            let has_owner = self.analysis.words[node] == Words::Pairs && demand == Demand::Owner;
            Val::absolute(if has_owner { self.load_owner(spot)? } else { Owner::None }, bits)
        };
        self.define(node, val)
    }

    pub fn store(&mut self, node: NodeId, size: Size, offset: i16) -> Fallible {
        let spot = &self.check_input(node, offset, size, true)?;
        let (val, access) = (self.input(node, 1), spot.access(size.bytes()));
        let words = self.analysis.words[node];
        let may_be_young =
            words != Words::Numbers && self.may_be_young(self.analysis.graph.input(node, 1));
        if words == Words::References {
            let address = self.locate(spot)?;
            self.report_overwrite(spot, address, false)?;
            return self.store_reference(spot, address, val.owner, may_be_young);
        }
        let bits = self.bits(val)?;
        let (base, displacement) = self.locate(spot)?;
        self.b.store(access, base, displacement, bits)?;
        if words == Words::Pairs {
            self.store_owner(spot, size, val, may_be_young)?;
        }
        Ok(())
    }

    #[inline(never)]
    pub fn atomic(&mut self, node: NodeId, op: AtomicOp, width: Width, offset: i16) -> Fallible {
        let size = Size::from(width);
        let spot = &self.check_input(node, offset, size, true)?;
        let has_pairs = self.analysis.words[node] == Words::Pairs;
        let (source, old_owner) =
            (self.input(node, 1), if has_pairs { self.load_owner(spot)? } else { Owner::None });
        let bits = self.bits(source)?;
        let [mut operand, mut expected] = [bits, self.input_bits(node, 2)?];
        if width == Width::W32 {
            (operand, expected) = (self.low_half(operand)?, self.low_half(expected)?);
        }
        let (base, displacement) = self.locate(spot)?;
        let (address, access) =
            (self.add_imm(base, displacement.into())?, spot.access(size.bytes()));
        let (alu, operation) = match op {
            AtomicOp::Update(alu) | AtomicOp::Fetch(alu) => (Some(alu), atomic_op(alu)),
            AtomicOp::Exchange | AtomicOp::CompareExchange => (None, ir::AtomicOp::Exchange),
        };
        let found = match op {
            AtomicOp::CompareExchange => {
                self.b.compare_exchange(access, address, expected, operand)?
            }
            _ => self.b.atomic(operation, access, address, operand)?,
        };
        let old = self.widen(found, Demand::Bits)?;

        if has_pairs {
            let mut new = source;
            if let Some(alu) = alu {
                let bits = self.combine(alu, found, operand)?;
                let bits = self.widen(bits, Demand::Bits)?;
                new = Val::absolute(self.owner_of(alu, old_owner, source.owner, bits)?, bits);
            }
            let stored = match op {
                AtomicOp::CompareExchange => Some(self.b.compare(Eq, found, expected)?),
                _ => None,
            };
            self.when(stored, &mut |this| this.store_owner(spot, size, new, true))?;
        }
        self.define(node, Val::absolute(old_owner, old))
    }

    fn may_be_young(&self, node: NodeId) -> bool {
        self.val(node).owner != Owner::None && self.analysis.may_be_in_heap(node)
    }

    fn store_reference(
        &mut self,
        spot: &Spot,
        to: Address,
        owner: Owner,
        may_be_young: bool,
    ) -> Fallible {
        let value = self.reference(owner)?;
        self.b.store(spot.access(8).aligned(), to.0, to.1, value)?;
        let is_fresh = self.fresh.map(Owner::Dynamic) == Some(spot.pointer.owner);
        if may_be_young && !is_fresh && spot.shape.may_be_remembered && self.has_barriers {
            let object = self.reference(spot.pointer.owner)?;
            let heap = self.imports.heap(self.b.module())?;
            heap.barrier(&mut self.b, object, to.0, to.1, value)?;
        }
        Ok(())
    }

    /// An `i32` that is not 0 if the memory keeps no owners, unless it is known to keep them.
    fn is_foreign(&mut self, spot: &Spot) -> Fallible<Option<Value>> {
        let mut foreign = None;
        if spot.shape.may_be_lent {
            foreign = Some(self.flag(spot.pointer, LENT)?);
        }
        if spot.may_be_raw {
            let owner = self.reference(spot.pointer.owner)?;
            let raw = self.b.compare_imm(Eq, owner, 0)?;
            foreign = Some(foreign.map_or(Ok(raw), |lent| self.b.binary(Or, lent, raw))?);
        }
        Ok(foreign)
    }

    fn is_own(spot: &Spot) -> bool {
        spot.shape.may_be_own && spot.pointer.owner != Owner::None
    }

    /// Where the owner of the spot's word is, in an object that is not lent.
    fn owner_slot(&mut self, spot: &Spot) -> Fallible<Address> {
        let (mut word, mut offset) = (spot.pointer.word, spot.offset & -8);
        if !spot.shape.offset.is_aligned(8) {
            let position = self.add_imm(word, spot.offset)?;
            (word, offset) = (self.b.binary_imm(And, position, -8)?, 0);
        }
        if let Some(size) = spot.shape.size.as_constant() {
            return self.within(spot.pointer.owner, word, offset + ((size + 7) & -8));
        }
        let mut size = self.own_size(Val { nullable: false, ..spot.pointer })?;
        if !spot.shape.size.is_aligned(8) {
            let padded = self.add_imm(size, 7)?;
            size = self.b.binary_imm(And, padded, -8)?;
        }
        let index = self.add(word, size)?;
        self.within(spot.pointer.owner, index, offset)
    }

    #[inline(never)]
    fn load_owner(&mut self, spot: &Spot) -> Fallible<Owner> {
        let load = &mut |this: &mut Self, foreign: bool| {
            if !foreign {
                let (base, displacement) = this.owner_slot(spot)?;
                return this.b.load(Ref, spot.access(8).aligned(), base, displacement);
            }
            let null = this.b.null()?;
            if !spot.shape.may_be_context {
                return Ok(null);
            }
            let position = this.add_imm(spot.pointer.word, spot.offset)?;
            let is_pointer = this.b.compare_imm(Ult, position, CONTEXT_POINTERS)?;
            let packet = this.header(spot.pointer, Ref, state::LOAN_PACKET)?;
            this.b.select(is_pointer, packet, null)
        };
        let owner = match Self::is_own(spot) {
            false => load(self, true)?,
            true => match self.is_foreign(spot)? {
                Some(foreign) => self.choose(foreign, Ref, load)?,
                None => load(self, false)?,
            },
        };
        Ok(Owner::Dynamic(owner))
    }

    /// Sets the word's owner if the value has one, and clears it if the store is of the whole word.
    #[inline(never)]
    fn store_owner(&mut self, spot: &Spot, size: Size, val: Val, may_be_young: bool) -> Fallible {
        let has_owner = match val.owner {
            Owner::None => Some(false),
            Owner::Dynamic(_) if val.nullable => None,
            _ => Some(true),
        };
        let is_whole = match size {
            Size::B8 => spot.shape.offset.plus(spot.offset).is_aligned(8).then_some(true),
            _ => Some(false),
        };
        if !Self::is_own(spot) || (has_owner, is_whole) == (Some(false), Some(false)) {
            return Ok(());
        }
        let mut applies = None;
        if has_owner != Some(true) && is_whole != Some(true) {
            if is_whole.is_none() {
                let position = self.add_imm(spot.pointer.word, spot.offset)?;
                let within_word = self.b.binary_imm(And, position, 7)?;
                applies = Some(self.b.compare_imm(Eq, within_word, 0)?);
            }
            if let Owner::Dynamic(owner) = val.owner {
                let some = self.is_some(owner)?;
                applies = Some(applies.map_or(Ok(some), |whole| self.b.binary(Or, whole, some))?);
            }
        }
        self.when(applies, &mut |this| {
            let foreign = this.is_foreign(spot)?;
            let keeps = foreign.map(|foreign| this.b.compare_imm(Eq, foreign, 0)).transpose()?;
            this.when(keeps, &mut |this| {
                let slot = this.owner_slot(spot)?;
                this.report_overwrite(spot, slot, true)?;
                this.store_reference(spot, slot, val.owner, may_be_young)
            })
        })
    }
}

fn atomic_op(op: AluOp) -> ir::AtomicOp {
    match op {
        AluOp::And => ir::AtomicOp::And,
        AluOp::Or => ir::AtomicOp::Or,
        AluOp::Xor => ir::AtomicOp::Xor,
        _ => ir::AtomicOp::Add,
    }
}
