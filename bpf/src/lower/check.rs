//! The checks before an access, and the machine address that it then uses.

use stillpoint_codegen::ir::BinaryOp::{And, Sar, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, AliasClass, UnaryOp, Value};
use stillpoint_codegen::mem::{Fallible, Id};
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::state::{self, Guard, HEAD_SIZE, LENT, Naming, READ_ONLY, Site};
use super::value::{HEADERS, Owner, STATE, Val};
use crate::analysis::{MAX_LOAN, NodeId, ObjectId, Range, Shape, gcd};

/// Some bytes that the program may access.
#[derive(Clone, Copy)]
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

impl Lowerer<'_, '_> {
    pub fn shape(&self, node: NodeId) -> Shape {
        match self.vals[node.index()].map(|val| val.owner) {
            _ if self.analysis.is_solved() => self.analysis.shape(node),
            Some(Owner::Fixed(object)) => self.analysis.shape_of(object),
            Some(Owner::Stack(_)) => self.analysis.shape_of(self.frame_object()),
            _ => self.analysis.shape(node),
        }
    }

    /// The alias class of what `node` points at.
    pub fn class(&self, node: NodeId) -> AliasClass {
        let classes = u32::from(u16::MAX - HEADERS.0);
        AliasClass(HEADERS.0 + 1 + (self.analysis.region(node) % classes) as u16)
    }

    pub fn guard(&mut self, holds: Value, guard: Guard, site: Site, details: &[Value]) -> Fallible {
        self.checks += 1;
        self.b.guard(holds, guard as u16, site.encode(), details)
    }

    /// Faults unless `val` has an owner.
    pub fn require_owner(&mut self, val: Val, offset: i16) -> Fallible<Val> {
        if self.plan.checked && val.nullable && matches!(val.owner, Owner::None | Owner::Dynamic(_))
        {
            let owner = self.reference(val.owner)?;
            let (holds, site) =
                (self.is_some(owner)?, Site { offset, width: 0, naming: Naming::Reference });
            self.guard(holds, Guard::Owner, site, &[val.word])?;
        }
        Ok(Val { nullable: false, ..val })
    }

    /// Checks an access of `width` bytes at `offset` from the value of `node`.
    pub fn check(&mut self, node: NodeId, offset: i16, width: u32, writes: bool) -> Fallible<Spot> {
        let (val, shape) = (self.val(node), self.shape(node));
        let may_be_raw = self.analysis.may_be_raw(node);
        let pointer = Val { nullable: may_be_raw, ..self.require_owner(val, offset)? };
        let pointer = Val { word: self.offset(pointer)?, relative: true, ..pointer };
        let class = self.class(node);
        let mut spot = Spot { pointer, offset: offset.into(), shape, may_be_raw, class };
        if !self.plan.checked || val.owner == Owner::None {
            return Ok(spot);
        }

        let is_inside = self.analysis.is_inside(node, offset.into(), width, self.length);
        let needs_writable = writes && shape.may_be_read_only;
        if is_inside && !needs_writable {
            return Ok(spot);
        }
        let (naming, name) = match pointer.owner {
            Owner::Fixed(object) => (Naming::Id, self.b.i64(object.index() as i64)?),
            Owner::Stack(slot) => (Naming::Head, self.b.slot_address(slot)?),
            owner => (Naming::Reference, self.reference(owner)?),
        };
        let (site, details) = (Site { offset, width: width as u8, naming }, [pointer.word, name]);
        if !is_inside {
            let (position, limit) = self.bounds(spot, width)?;
            let constants = self.b.constant_of(position).zip(self.b.constant_of(limit));
            if constants.is_none_or(|(position, limit)| position >= limit) {
                let holds = self.b.compare(Ult, position, limit)?;
                self.guard(holds, Guard::Bounds, site, &details)?;
                if self.masks_indices {
                    (spot.pointer.word, spot.offset) = (self.mask(position, limit)?, 0);
                }
            }
        }
        if needs_writable {
            let flag = self.flag(pointer, READ_ONLY)?;
            let holds = self.b.compare_imm(Eq, flag, 0)?;
            self.guard(holds, Guard::Writable, site, &details)?;
        }
        Ok(spot)
    }

    /// Two numbers of which the first is less, unsigned, just if the access is inside its owner.
    fn bounds(&mut self, spot: Spot, width: u32) -> Fallible<(Value, Value)> {
        let (word, last) = (spot.pointer.word, i64::from(width) - 1);
        let Shape { offset: offsets, size: sizes, .. } = spot.shape;
        // A mask is applied to the position, which must then be that of the first byte.
        let may_shift = !self.masks_indices && spot.offset >= 0;
        if let Some(size) = sizes.as_constant() {
            let shifts = may_shift && offsets.lo >= 0;
            let limit = self.b.i64((size - last - if shifts { spot.offset } else { 0 }).max(0))?;
            return Ok((if shifts { word } else { self.add_imm(word, spot.offset)? }, limit));
        }

        // In an array, one comparison covers all the fields of an element.
        let unit = |range: Range| gcd(range.lo.unsigned_abs(), range.stride);
        if may_shift && ((spot.offset + last) as u64) < gcd(unit(offsets), unit(sizes)) {
            return Ok((word, self.size(spot)?));
        }
        let starts = offsets.plus(spot.offset);
        if (last as u64) < gcd(unit(starts), unit(sizes)) {
            return Ok((self.add_imm(word, spot.offset)?, self.size(spot)?));
        }
        let limits = match spot.pointer.owner {
            Owner::Fixed(object) if self.is_fast && matches!(width, 2 | 4 | 8) => Some(object),
            _ => None,
        };
        if let Some(object) = limits {
            let limit =
                self.of_entry_loan(object, state::LOAN_LIMITS + 8 * (width.ilog2() as i32 - 1))?;
            return Ok((self.add_imm(word, spot.offset)?, limit));
        }
        let size = self.size(spot)?;
        if !self.masks_indices && starts.lo >= 0 && !matches!(spot.pointer.owner, Owner::Fixed(_)) {
            return Ok((self.add_imm(word, spot.offset + last)?, size));
        }
        let mut limit = self.add_imm(size, -last)?;
        if sizes.lo < last {
            let (is_short, zero) = (self.b.compare_imm(Ult, size, last)?, self.b.i64(0)?);
            limit = self.b.select(is_short, zero, limit)?;
        }
        Ok((self.add_imm(word, spot.offset)?, limit))
    }

    /// `position` if it is below `limit`, and else 0, with no branch for the processor to guess.
    fn mask(&mut self, position: Value, limit: Value) -> Fallible<Value> {
        let (below, positive) =
            (self.b.binary(Sub, position, limit)?, self.b.unary(UnaryOp::Not, position)?);
        let inside = self.b.binary(And, below, positive)?;
        let mask = self.b.binary_imm(Sar, inside, 63)?;
        self.b.binary(And, position, mask)
    }

    /// The size in the header of an object that is not lent.
    pub fn own_size(&mut self, val: Val) -> Fallible<Value> {
        let size = self.header(val, I32, Header::SIZE_OFFSET)?;
        self.b.unary(UnaryOp::Zext, size)
    }

    /// The length of an entry loan. The opt tier is shown that adding to it cannot wrap.
    pub fn entry_len(&mut self, object: ObjectId) -> Fallible<Value> {
        let len = self.of_entry_loan(object, state::LOAN_LEN)?;
        if self.is_fast { Ok(len) } else { self.b.binary_imm(And, len, 2 * MAX_LOAN - 1) }
    }

    fn size(&mut self, spot: Spot) -> Fallible<Value> {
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
        let (at_loan, at_head) = (self.b.i64(0)?, self.b.i64((-HEAD_SIZE).into())?);
        let shift = self.b.select(is_lent, at_loan, at_head)?;
        let start = self.add(owner, shift)?;
        Ok((is_lent, self.b.load(I64, STATE, start, field)?))
    }

    /// Where the bytes are. It may be an integer that points into the heap, and so must be used
    /// before the next safepoint.
    pub fn locate(&mut self, spot: Spot) -> Fallible<Address> {
        let Spot { pointer, shape, .. } = spot;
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
            Owner::Stack(slot) => (self.b.slot_address(slot)?, HEAD_SIZE.into()),
            _ => (self.reference(owner)?, 0),
        };
        self.index(base, index, start + offset)
    }

    fn index(&mut self, base: Value, index: Value, offset: i64) -> Fallible<Address> {
        match self.b.constant_of(index) {
            Some(index) => self.displace(base, offset.wrapping_add(index as i64)),
            None => {
                let base = self.add(base, index)?;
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

impl Spot {
    pub fn access(&self, bytes: u32) -> Access {
        Access::sized(bytes).unwrap_or(Access::BITS_64).in_class(self.class)
    }
}
