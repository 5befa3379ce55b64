//! The size of an owner, and the machine address of its bytes.
//!
//! The bytes of a *direct* object start at its reference. The owner of a loan is a descriptor, which has
//! the address and the length. Where the facts allow both, a `select` chooses, or a [view](super::view).
//!
//! ```text
//! ldxb r0, [r1+2]     v1 = offset owner, r1           ; in a direct object
//!                     r0 = load.8 [v1+2]
//!
//! ldxb r0, [r1+2]     v1 = load [owner]               ; in a loan
//!                     v2 = add v1, r1
//!                     r0 = load.8 [v2+2]
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Shr, Sub};
use stillpoint_codegen::ir::Condition::Ult;
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, AliasClass, UnaryOp, Value};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Header;

use super::{HEADERS, IrEmitter, IrOwner, OwnerView, Val};
use crate::abi::state::{self, LENT, PREFIX_SIZE};
use crate::analysis::{IS_THOROUGH, NodeId, PointerFacts, Range};

/// The bytes at a constant offset from a pointer.
pub struct Lvalue {
    /// Its word is an offset. It has an owner, unless it may be a raw address.
    pub pointer: Val,
    pub offset: i64,
    pub facts: PointerFacts,
    pub may_be_raw: bool,
    /// Only an owner that may be either lent or direct has one.
    pub view: Option<OwnerView>,
    class: AliasClass,
    /// Whether that is the class of each owner. It need not be for a pointer that is only measured.
    #[cfg(debug_assertions)]
    has_one_class: bool,
}

/// A machine address, as a base and a displacement.
pub type AddressMode = (Value, i32);

impl Lvalue {
    /// Memory that another CPU may write is read and written exactly where the program does.
    pub fn access(&self, bytes: u32) -> Access {
        #[cfg(debug_assertions)]
        assert!(self.has_one_class, "the analysis has not seen this access");
        let access = Access::sized(bytes).unwrap_or(Access::BITS_64).in_class(self.class);
        if self.facts.may_be_shared || self.may_be_raw { access.volatile() } else { access }
    }

    /// Makes the facts allow for a null owner, as a direct object of size 0.
    pub fn allow_for_null(&mut self) {
        (self.facts.size, self.facts.static_size) = (self.facts.size.join(Range::ZERO), 0);
        self.facts.may_be_direct = true;
    }

    /// For a word that holds an owner, which is never in such memory.
    pub fn owner_access(&self) -> Access {
        Access::BITS_64.aligned().in_class(self.class)
    }
}

impl IrEmitter<'_, '_> {
    /// The alias class of what `node` points at.
    pub fn alias_class(&self, node: NodeId) -> AliasClass {
        let classes = u32::from(u16::MAX - HEADERS.0);
        let region = self.analysis.regions_of(node).next().unwrap_or(0);
        AliasClass(HEADERS.0 + 1 + (region % classes) as u16)
    }

    /// The bytes at `offset` from `val`, which is the value of `node`. It checks nothing.
    pub fn lvalue(&mut self, node: NodeId, mut val: Val, offset: i16) -> Fallible<Lvalue> {
        let may_be_raw = self.analysis.may_be_raw(node);
        if !self.plan.checked {
            // Unchecked code never uses a stray number, but it may have a real address, which has no owner.
            val.nullable = may_be_raw;
        }
        Ok(Lvalue {
            pointer: Val { word: self.offset(val)?, relative: true, ..val },
            offset: offset.into(),
            facts: self.facts(node, val),
            may_be_raw,
            view: None,
            class: self.alias_class(node),
            #[cfg(debug_assertions)]
            has_one_class: self.analysis.regions_of(node).min()
                == self.analysis.regions_of(node).max(),
        })
    }

    /// The size in the header of a direct object.
    pub fn direct_size(&mut self, val: Val) -> Fallible<Value> {
        let size = self.header(val, I32, Header::SIZE_OFFSET)?;
        self.b.unary(UnaryOp::Zext, size)
    }

    pub fn size(&mut self, at: &Lvalue) -> Fallible<Value> {
        if let Some(view) = at.view.filter(|_| IS_THOROUGH) {
            return Ok(view.size);
        } else if at.facts.is_bare {
            return self.b.i64(at.facts.static_size);
        }
        match (at.pointer.owner, at.facts.may_be_lent, at.facts.may_be_direct) {
            (IrOwner::Fixed(object), true, _) => self.entry_len(object),
            (_, true, false) => self.header(at.pointer, I64, state::LOAN_LEN),
            (owner, true, true) => {
                if let Some(size) = recall(self.available.size, at.pointer) {
                    return Ok(size);
                }
                let (is_lent, len) = self.of_possible_loan(at.pointer, state::LOAN_LEN)?;
                let direct = self.b.binary_imm(And, len, u32::MAX.into())?;
                let size = self.b.select(is_lent, len, direct)?;
                if self.is_worth_recalling() {
                    self.available.size = Some((owner, size));
                }
                Ok(size)
            }
            (_, false, _) => self.direct_size(at.pointer),
        }
    }

    /// An `i32` that is [`PREFIX_SIZE`] if the owner is lent, and else 0.
    pub fn is_lent(&mut self, val: Val) -> Fallible<Value> {
        const SHIFT: u32 = Header::FLAGS_SHIFT + LENT.ilog2() - PREFIX_SIZE.ilog2();
        if let Some(is_lent) = recall(self.available.is_lent, val) {
            return Ok(is_lent);
        }
        let info = self.header(val, I32, Header::INFO_OFFSET)?;
        let flags = self.b.binary_imm(Shr, info, SHIFT.into())?;
        let is_lent = self.b.binary_imm(And, flags, PREFIX_SIZE.into())?;
        if self.is_worth_recalling() {
            self.available.is_lent = Some((val.owner, is_lent));
        }
        Ok(is_lent)
    }

    /// Whether what has just been read from a header should serve later accesses. The opt tier merges the
    /// loads itself, and can hoist them better where they stand.
    fn is_worth_recalling(&self) -> bool {
        self.is_fast && self.is_unconditional()
    }

    /// Whether the owner is lent, and a field of its descriptor if so. If not, the word that is as far
    /// into its prefix: the virtual address for the data, and the header for the length.
    pub(super) fn of_possible_loan(&mut self, val: Val, field: i32) -> Fallible<(Value, Value)> {
        let (is_lent, owner) = (self.is_lent(val)?, self.owner_or_null_object(val)?);
        let shift = self.b.unary(UnaryOp::Zext, is_lent)?;
        let (start, access) = (self.add(owner, shift)?, self.prefix_access(val));
        Ok((is_lent, self.b.load(I64, access, start, field - PREFIX_SIZE)?))
    }

    /// Where the bytes are. It may be an integer that points into the heap, and so must be used
    /// before the next safepoint.
    pub fn address(&mut self, at: &Lvalue) -> Fallible<AddressMode> {
        let (pointer, lent) = (at.pointer, at.facts.may_be_lent);
        let base = match pointer.owner {
            _ if let Some(view) = at.view.filter(|_| IS_THOROUGH) => view.start,
            IrOwner::None => return self.displaced(pointer.word, at.offset),
            IrOwner::Fixed(object) if lent => self.entry_field(object, state::LOAN_DATA)?,
            IrOwner::Dynamic(_) if lent && !at.facts.may_be_direct => {
                self.header(pointer, I64, state::LOAN_DATA)?
            }
            IrOwner::Dynamic(owner) if lent => {
                let (is_lent, data) = self.of_possible_loan(pointer, state::LOAN_DATA)?;
                let direct = self.b.unary(UnaryOp::RefToInt, owner)?;
                self.b.select(is_lent, data, direct)?
            }
            owner => return self.direct(owner, pointer.word, at.offset),
        };
        self.indexed(base, pointer.word, at.offset)
    }

    /// The same as one value.
    pub fn whole_address(&mut self, at: &Lvalue) -> Fallible<Value> {
        let (base, displacement) = self.address(at)?;
        self.add_imm(base, displacement.into())
    }

    /// The same as an integer, for a leaf.
    pub fn real_address(&mut self, at: &Lvalue) -> Fallible<Value> {
        let address = self.whole_address(at)?;
        if self.b.ty(address) == I64 {
            Ok(address)
        } else {
            self.b.unary(UnaryOp::RefToInt, address)
        }
    }

    /// How many offsets an access of `len` bytes may have: `size - len + 1`, or 0 if `size < len`.
    pub fn starts_for(&mut self, size: Value, len: Value) -> Fallible<Value> {
        let (is_short, room) = (self.b.compare(Ult, size, len)?, self.b.binary(Sub, size, len)?);
        let (starts, none) = (self.add_imm(room, 1)?, self.b.i64(0)?);
        self.b.select(is_short, none, starts)
    }

    /// The address at `index + offset` in a direct object.
    pub fn direct(&mut self, owner: IrOwner, index: Value, offset: i64) -> Fallible<AddressMode> {
        let (base, start) = match owner {
            IrOwner::Fixed(object) => (self.b.context(), self.plan.objects[object].at as i64),
            IrOwner::Stack(slot) => (self.b.slot_address(slot)?, PREFIX_SIZE.into()),
            _ => (self.reference(owner)?, 0),
        };
        self.indexed(base, index, start + offset)
    }

    pub fn indexed(&mut self, base: Value, index: Value, offset: i64) -> Fallible<AddressMode> {
        if let Some(index) = self.b.constant_of(index) {
            return self.displaced(base, offset.wrapping_add(index as i64));
        }
        let known = self.available.address.filter(|it| it.0 == [base, index]);
        let sum = known.map_or_else(|| self.add(base, index), |it| Ok(it.1))?;
        // The fast tier folds a sum into an access only if nothing else uses it.
        if !self.is_fast && self.is_unconditional() {
            self.available.address = Some(([base, index], sum));
        }
        self.displaced(sum, offset)
    }

    /// Keeps `|displacement| < 2^30`, so that the caller can add a little to it without wrapping.
    fn displaced(&mut self, base: Value, offset: i64) -> Fallible<AddressMode> {
        if offset.unsigned_abs() < 1 << 30 {
            return Ok((base, offset as i32));
        }
        Ok((self.add_imm(base, offset)?, 0))
    }
}

/// The value in `known`, if that is about the owner of `val`. It is a number, which no collection changes. Only a
/// call can change a header, and all that is available is forgotten there.
fn recall(known: Option<(IrOwner, Value)>, val: Val) -> Option<Value> {
    known.filter(|it| it.0 == val.owner).map(|it| it.1)
}
