//! The owners of words that are kept as pairs, which a direct object has in a second array.
//!
//! Most stores leave the owner as it was: they put a number where one was, or step a pointer. So a store
//! compares first, and only a change pays for the barriers.
//!
//! ```text
//! ; r1 is the start of an object of 16 bytes
//! stxdw [r1+8], r2    store [object+8], bits
//!                     v1: ref = load [object+24]
//!                     branch (ne v1, owner), b1, b2
//!                 b1: store [object+24], owner        ; and its barrier
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Or, Shr};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Ult};
use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::Value;
use stillpoint_mem::Fallible;

use super::allocate::Mutator;
use super::emit::{AddressMode, Frequency, INVARIANT, IrEmitter, IrOwner, Lvalue, Val};
use crate::abi::state;
use crate::analysis::IS_THOROUGH;
use crate::model::{DESCRIBED_BYTES, Size, UNIT};

/// The word that holds the byte at `ahead` in an access that has passed its checks.
#[derive(Clone, Copy)]
pub struct PairWord<'l> {
    pub at: &'l Lvalue,
    pub ahead: u32,
}

/// The owner of a value that is stored.
#[derive(Clone, Copy)]
pub struct StoredOwner {
    pub val: Val,
    /// Whether it may be in the nursery.
    pub may_be_young: bool,
    /// Whether the value is most likely a number.
    pub is_piece: bool,
}

impl PairWord<'_> {
    fn offset(self) -> i64 {
        self.at.offset + i64::from(self.ahead)
    }

    fn start(self, e: &mut IrEmitter) -> Fallible<Value> {
        e.add_imm(self.at.pointer.word, self.offset())
    }

    /// Only a direct object has an array of owners.
    fn may_keep_owners(self) -> bool {
        self.at.facts.may_be_direct && self.at.pointer.owner != IrOwner::None
    }

    /// An `i32` that is not 0 if the memory is lent or at a raw address, unless it cannot be.
    fn keeps_no_owners(self, e: &mut IrEmitter) -> Fallible<Option<Value>> {
        let lent = self.at.facts.may_be_lent.then(|| e.is_lent(self.at.pointer)).transpose()?;
        if !self.at.may_be_raw {
            return Ok(lent);
        }
        let owner = e.reference(self.at.pointer.owner)?;
        let raw = e.b.compare_imm(Eq, owner, 0)?;
        lent.map_or(Ok(raw), |lent| e.b.binary(Or, lent, raw)).map(Some)
    }

    /// Where a direct object has the owner of the word: at `pad(size) + (start & -8)`. That needs no
    /// check, since `start < size < 2^32` and the second array is as long as the padded data. For any
    /// other memory the result means nothing, and computing it does no harm.
    fn slot(self, e: &mut IrEmitter) -> Fallible<AddressMode> {
        let Lvalue { pointer, ref facts, .. } = *self.at;
        // Whole words of the offset stay in the displacement, so the fields of a struct share the rest.
        let (mut word, offset) = (pointer.word, self.offset() & -8);
        if !facts.offset.is_aligned(8) {
            let start = e.add_imm(word, self.offset() & 7)?;
            word = e.b.binary_imm(And, start, -8)?;
        }
        if let Some(size) = facts.size.as_constant() {
            return e.direct(pointer.owner, word, offset + ((size + 7) & -8));
        }
        let size = e.size(self.at)?;
        let padded = if facts.size.is_aligned(8) { size } else { e.pad(size)? };
        let owner = e.reference(pointer.owner)?;
        let owners = e.add(owner, padded)?;
        e.indexed(owners, word, offset)
    }

    /// The same, or for a loan the word of its descriptor that only a context uses, which is null. The choice
    /// is made outside the loop.
    fn slot_or_null_word(self, e: &mut IrEmitter) -> Fallible<AddressMode> {
        let (is_lent, size) = (e.is_lent(self.at.pointer)?, e.size(self.at)?);
        let (null_word, padded) = (e.b.i64(state::LOAN_PACKET.into())?, e.pad(size)?);
        let (none, words) = (e.b.i64(0)?, e.b.i64(-8)?);
        let (first, mask) =
            (e.b.select(is_lent, null_word, padded)?, e.b.select(is_lent, none, words)?);
        let (owner, start) = (e.reference(self.at.pointer.owner)?, self.start(e)?);
        let (owners, index) = (e.add(owner, first)?, e.b.binary(And, start, mask)?);
        e.indexed(owners, index, 0)
    }

    #[inline(never)]
    pub fn load_owner(self, e: &mut IrEmitter) -> Fallible<Value> {
        if !self.may_keep_owners() {
            return self.lent_owner(e);
        }
        let Lvalue { pointer, ref facts, may_be_raw, .. } = *self.at;
        if IS_THOROUGH
            && pointer.is_steady
            && facts.may_be_lent
            && !(facts.may_be_context || may_be_raw)
        {
            let (base, displacement) = self.slot_or_null_word(e)?;
            return e.b.load(Ref, self.at.owner_access(), base, displacement);
        }
        let (base, displacement) = self.slot(e)?;
        let load = &mut |e: &mut IrEmitter, keeps_none: bool| match keeps_none {
            true => self.lent_owner(e),
            false => e.b.load(Ref, self.at.owner_access(), base, displacement),
        };
        match self.keeps_no_owners(e)? {
            Some(keeps_none) => e.choose(keeps_none, Ref, load),
            None => load(e, false),
        }
    }

    /// The packet, if the word is a pointer field of a context, and else null.
    fn lent_owner(self, e: &mut IrEmitter) -> Fallible<Value> {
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
    }

    /// Sets the word's owner if the value has one, and clears it if the store is of the whole word.
    #[inline(never)]
    pub fn store_owner(
        self,
        e: &mut IrEmitter,
        mutator: &Mutator,
        size: Size,
        stored: StoredOwner,
    ) -> Fallible {
        let (val, is_word) = (stored.val, size == Size::B8);
        if !self.may_keep_owners() || (val.owner == IrOwner::None && !is_word) {
            return Ok(());
        }
        let has_owner = val.owner != IrOwner::None && !val.may_be_null();
        let is_number = stored.is_piece || val.owner == IrOwner::None;
        let change = if is_number { Frequency::Rare } else { Frequency::Common };
        let owner = e.reference(val.owner)?;
        let matters = (!is_word && !has_owner).then(|| e.is_some(owner)).transpose()?;
        e.when_as(matters, change, &mut |e| {
            let slot = self.slot(e)?;
            let keeps = self.keeps_no_owners(e)?.map(|none| e.b.compare_imm(Eq, none, 0));
            e.when(keeps.transpose()?, &mut |e| {
                let write = &mut |e: &mut IrEmitter, old| {
                    // `start & 7 == 0` or `owner != null`, unless one of them is known to hold.
                    let is_aligned = self.at.facts.offset.plus(self.offset()).is_aligned(8);
                    let applies = (is_word && !has_owner && !is_aligned).then(|| {
                        let (start, some) = (self.start(e)?, e.is_some(owner)?);
                        let within_word = e.b.binary_imm(And, start, 7)?;
                        let is_whole = e.b.compare_imm(Eq, within_word, 0)?;
                        e.b.binary(Or, is_whole, some)
                    });
                    e.when(applies.transpose()?, &mut |e| {
                        mutator.store_reference(
                            e,
                            (self.at, slot),
                            old,
                            (owner, stored.may_be_young),
                        )
                    })
                };
                if !mutator.has_work_for(e, self.at) {
                    return write(e, None);
                }
                // The collector has heard of the owner that is there, so storing it again tells it nothing.
                let old = e.b.load(Ref, self.at.owner_access(), slot.0, slot.1)?;
                let differs = e.b.compare(Ne, old, owner)?;
                e.when_as(Some(differs), change, &mut |e| write(e, Some(old)))
            })
        })
    }
}
