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
use stillpoint_codegen::ir::{Block, Value};
use stillpoint_mem::Fallible;

use super::allocate::Mutator;
use super::emit::{AddressMode, Frequency, INVARIANT, IrEmitter, IrOwner, Lvalue, OwnerView, Val};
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
        let is_lent = |e: &mut IrEmitter| match self.at.view {
            Some(_) => e.flag(self.at.pointer, state::LENT),
            None => e.is_lent(self.at.pointer),
        };
        let lent = self.at.facts.may_be_lent.then(|| is_lent(e)).transpose()?;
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
            if IS_THOROUGH
                && !(pointer.is_steady || facts.size.stride == 0 || facts.size.is_aligned(8))
            {
                // Nothing can be hoisted, so one rounding serves both: the sum is `((start | 7) + size) & -8`.
                let (start, size) = (e.add_imm(word, self.offset() & 7)?, e.size(self.at)?);
                let last = e.b.binary_imm(Or, start, 7)?;
                let (sum, owner) = (e.add(last, size)?, e.reference(pointer.owner)?);
                let index = e.b.binary_imm(And, sum, -8)?;
                return e.indexed(owner, index, offset);
            }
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

    /// The same by a view, where it is a word of the descriptor if the memory is lent.
    fn slot_in(self, e: &mut IrEmitter, view: OwnerView) -> Fallible<AddressMode> {
        let start = self.start(e)?;
        let index = e.b.binary(And, start, view.mask)?;
        e.indexed(view.owners, index, 0)
    }

    #[inline(never)]
    pub fn load_owner(self, e: &mut IrEmitter) -> Fallible<Value> {
        if !self.may_keep_owners() {
            return self.lent_owner(e);
        }
        if let Some(view) = self.at.view.filter(|_| IS_THOROUGH && !self.at.facts.may_be_context) {
            let (base, displacement) = self.slot_in(e, view)?;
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
        // A part of a word seldom has an owner, and cold code should not keep a view's registers taken.
        let view = self.at.view.filter(|_| IS_THOROUGH && is_word);
        e.when_as(matters, change, &mut |e| {
            let slot = match view {
                Some(view) => self.slot_in(e, view)?,
                None => self.slot(e)?,
            };
            // Only a view's slot can be read before it is known that there is one.
            let done = e.b.block()?;
            if view.is_none() {
                self.leave_if_ownerless(e, done)?;
            }
            // The collector has heard of the owner that is there, so storing it again tells it nothing.
            let old = mutator
                .has_work_for(e, self.at)
                .then(|| e.b.load(Ref, self.at.owner_access(), slot.0, slot.1))
                .transpose()?;
            if let Some(old) = old {
                let (differs, next) = (e.b.compare(Ne, old, owner)?, e.block_as(change)?);
                e.b.branch(differs, (next, &[]), (done, &[]))?;
                e.b.switch_to(next);
            }
            if view.is_some() {
                self.leave_if_ownerless(e, done)?;
            }
            if is_word && !has_owner && !self.at.facts.offset.plus(self.offset()).is_aligned(8) {
                // A number clears the owner only if `start & 7 == 0`.
                let start = self.start(e)?;
                let within_word = e.b.binary_imm(And, start, 7)?;
                let (astride, next) = (
                    e.b.cold_block()?,
                    e.block_as(if old.is_some() { change } else { Frequency::Common })?,
                );
                e.b.branch(within_word, (astride, &[]), (next, &[]))?;
                e.b.switch_to(astride);
                let is_pointer = e.is_some(owner)?;
                e.b.branch(is_pointer, (next, &[]), (done, &[]))?;
                e.b.switch_to(next);
            }
            mutator.store_reference(e, (self.at, slot), old, (owner, stored.may_be_young))?;
            e.b.jump(done, &[])?;
            e.b.switch_to(done);
            Ok(())
        })
    }

    /// Goes to `done` if the memory keeps no owners.
    fn leave_if_ownerless(self, e: &mut IrEmitter, done: Block) -> Fallible {
        let Some(keeps_none) = self.keeps_no_owners(e)? else { return Ok(()) };
        let keeps = e.b.compare_imm(Eq, keeps_none, 0)?;
        e.go_on_if(keeps, done)
    }
}
