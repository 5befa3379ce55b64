//! The size of an owner and the machine address of its bytes, which differ if it is lent.

use stillpoint_codegen::ir::BinaryOp::And;
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, AliasClass, UnaryOp, Value};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::recent::Settled;
use super::value::{Owner, STATE, Val};
use crate::abi::state::{LENT, PREFIX_SIZE};
use crate::abi::{ObjectId, state};
use crate::analysis::{MAX_LOAN, Shape};

/// Some bytes that the program may access.
pub struct Spot {
    /// In the relative form. It has an owner, unless it may be a bare address.
    pub pointer: Val,
    /// From the pointer.
    pub offset: i64,
    pub shape: Shape,
    pub may_be_raw: bool,
    pub class: AliasClass,
}

/// A machine address, as a value and a displacement.
pub type Address = (Value, i32);

impl Spot {
    pub fn access(&self, bytes: u32) -> Access {
        Access::sized(bytes).unwrap_or(Access::BITS_64).in_class(self.class)
    }
}

impl Lowerer<'_, '_> {
    /// The size in the header of an object that is not lent.
    pub fn own_size(&mut self, val: Val) -> Fallible<Value> {
        let size = self.header(val, I32, Header::SIZE_OFFSET)?;
        self.b.unary(UnaryOp::Zext, size)
    }

    /// The length of an entry loan. The opt tier is shown that adding to it cannot wrap.
    pub fn entry_len(&mut self, object: ObjectId) -> Fallible<Value> {
        let len = self.of_entry_loan(object, state::LOAN_LEN)?;
        if self.is_fast {
            return Ok(len);
        }
        self.settled(object, Settled::Length, |this| this.b.binary_imm(And, len, 2 * MAX_LOAN - 1))
    }

    pub fn size(&mut self, spot: &Spot) -> Fallible<Value> {
        match (spot.pointer.owner, spot.shape.may_be_lent, spot.shape.may_be_own) {
            (Owner::Fixed(object), true, _) => self.entry_len(object),
            (_, true, false) => self.header(spot.pointer, I64, state::LOAN_LEN),
            (_, true, true) => {
                let (is_lent, len) = self.of_possible_loan(spot.pointer, state::LOAN_LEN)?;
                let own = self.b.binary_imm(And, len, u32::MAX.into())?;
                self.b.select(is_lent, len, own)
            }
            (_, false, _) => self.own_size(spot.pointer),
        }
    }

    /// Whether the owner is lent, and a field of its loan if so. If not, the same of its head.
    fn of_possible_loan(&mut self, val: Val, field: i32) -> Fallible<(Value, Value)> {
        self.observe(val.node.get());
        let (is_lent, owner) = (self.flag(val, LENT)?, self.somebody(val)?);
        let (at_loan, at_head) = (self.b.i64(0)?, self.b.i64((-PREFIX_SIZE).into())?);
        let shift = self.b.select(is_lent, at_loan, at_head)?;
        let start = self.add(owner, shift)?;
        Ok((is_lent, self.b.load(I64, STATE, start, field)?))
    }

    /// Where the bytes are. It may be an integer that points into the heap, and so must be used
    /// before the next safepoint.
    pub fn locate(&mut self, spot: &Spot) -> Fallible<Address> {
        let (pointer, shape) = (spot.pointer, &spot.shape);
        let base = match pointer.owner {
            Owner::None => return self.displace(pointer.word, spot.offset),
            Owner::Fixed(object) if shape.may_be_lent => {
                self.of_entry_loan(object, state::LOAN_DATA)?
            }
            Owner::Dynamic(_) if shape.may_be_lent && !shape.may_be_own => {
                self.header(pointer, I64, state::LOAN_DATA)?
            }
            Owner::Dynamic(owner) if shape.may_be_lent => {
                let (is_lent, data) = self.of_possible_loan(pointer, state::LOAN_DATA)?;
                let own = self.b.unary(UnaryOp::RefToInt, owner)?;
                self.b.select(is_lent, data, own)?
            }
            owner => return self.within(owner, pointer.word, spot.offset),
        };
        self.index(base, pointer.word, spot.offset)
    }

    /// The address at `index + offset` from an owner that is not lent.
    pub fn within(&mut self, owner: Owner, index: Value, offset: i64) -> Fallible<Address> {
        let (base, start) = match owner {
            Owner::Fixed(object) => (self.b.context(), self.plan.objects[object].at as i64),
            Owner::Stack(slot) => (self.b.slot_address(slot)?, PREFIX_SIZE.into()),
            _ => (self.reference(owner)?, 0),
        };
        self.index(base, index, start + offset)
    }

    fn index(&mut self, base: Value, index: Value, offset: i64) -> Fallible<Address> {
        match self.b.constant_of(index) {
            Some(index) => self.displace(base, offset.wrapping_add(index as i64)),
            None => {
                let base = self.address_sum(base, index)?;
                self.displace(base, offset)
            }
        }
    }

    /// Leaves room for the caller to add a little more to the displacement.
    fn displace(&mut self, base: Value, offset: i64) -> Fallible<Address> {
        if offset.unsigned_abs() < 1 << 30 {
            return Ok((base, offset as i32));
        }
        Ok((self.add_imm(base, offset)?, 0))
    }
}
