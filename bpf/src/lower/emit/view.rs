//! One form for direct objects and loans, so that the accesses through a pointer that may be to either tell the
//! two apart only once.
//!
//! ```text
//! ldxb r0, [r1]           v1 = load.32 [owner-8]
//! ldxb r2, [r1+1]         branch is_lent, b1, b2(v1, owner)
//!                     b1 cold:
//!                         jump b2(load [owner+8], offset null, load [owner])
//!                     b2(size: i64, start: ref):
//!                         ...                                 ; both accesses go by these
//! ```
//!
//! The branch keeps two loads off the way from an owner to its bytes. Where it will not do, `select`s choose:
//! they can be hoisted out of a loop, and no misprediction takes an object's data for a descriptor.

use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{Block, Value};
use stillpoint_mem::Fallible;

use super::{IrEmitter, IrOwner, Lvalue};
use crate::abi::state::{self, LENT};
use crate::analysis::IS_THOROUGH;

/// What an access needs of an owner. Null has the size 0.
#[derive(Clone, Copy)]
pub struct OwnerView {
    pub size: Value,
    /// Its first byte. An integer could not cross a poll, so that of a loan is an offset from null.
    pub start: Value,
    /// The owner of the word at `offset` is at `owners + (offset & mask)`. For a loan that is always the word
    /// of its descriptor that only a context uses, which is null.
    pub owners: Value,
    pub mask: Value,
}

impl OwnerView {
    /// As the arguments of an edge.
    pub fn parts(self) -> [Value; 4] {
        [self.size, self.start, self.owners, self.mask]
    }

    /// Adds the parameters that take those.
    pub fn receive(e: &mut IrEmitter, block: Block) -> Fallible<OwnerView> {
        let (size, start) = (e.b.param(block, I64)?, e.b.param(block, Ref)?);
        Ok(OwnerView { size, start, owners: e.b.param(block, Ref)?, mask: e.b.param(block, I64)? })
    }
}

impl IrEmitter<'_, '_> {
    /// Whether the code has views at all. The fast tier would keep the parts that nothing uses.
    pub fn has_views(&self) -> bool {
        IS_THOROUGH && !self.is_fast && self.plan.checked
    }

    /// The view that an earlier instruction has made of `owner`.
    pub fn known_view(&mut self, owner: IrOwner) -> Option<OwnerView> {
        let views = &mut self.available.views;
        let position = views.iter().position(|it| IrOwner::Dynamic(it.0) == owner)?;
        views[position..].rotate_left(1);
        views.last().map(|it| it.1)
    }

    /// Keeps a view for later instructions. It is made in the current block, which is `before` or else where the
    /// paths from that have all met.
    pub fn keep_view(&mut self, owner: Value, view: OwnerView, before: Block) {
        if self.available.dominating == Some(before) {
            self.available.dominating = Some(self.b.current_block());
            let views = &mut self.available.views;
            if views.is_full() {
                views.remove(0);
            }
            let _ = views.push((owner, view));
        }
    }

    /// The view of the owner of `at`, which is not bare. If that may be null, its facts must allow for a direct
    /// object of size 0.
    #[inline(never)]
    pub fn view(&mut self, at: &Lvalue) -> Fallible<OwnerView> {
        match (at.pointer.owner, at.facts.may_be_lent, at.facts.may_be_direct) {
            (_, false, _) => self.direct_view(at),
            (IrOwner::Dynamic(owner), true, true) => match self.known_view(at.pointer.owner) {
                Some(view) => Ok(view),
                None if at.pointer.is_steady || self.analysis.settings.masked => {
                    let view = self.selected_view(at)?;
                    self.keep_view(owner, view, self.b.current_block());
                    Ok(view)
                }
                None => self.branch_to_view(owner, at),
            },
            _ => self.lent_view(at),
        }
    }

    fn direct_view(&mut self, at: &Lvalue) -> Fallible<OwnerView> {
        let size = match at.facts.size.as_constant() {
            Some(size) => self.b.i64(size)?,
            None => self.direct_size(at.pointer)?,
        };
        let (start, padded) = (self.reference(at.pointer.owner)?, self.pad(size)?);
        Ok(OwnerView { size, start, owners: self.add(start, padded)?, mask: self.b.i64(-8)? })
    }

    fn lent_view(&mut self, at: &Lvalue) -> Fallible<OwnerView> {
        let loan = at.pointer.non_null();
        let (size, data) = match loan.owner {
            IrOwner::Fixed(it) => (self.entry_len(it)?, self.entry_field(it, state::LOAN_DATA)?),
            _ => (
                self.header(loan, I64, state::LOAN_LEN)?,
                self.header(loan, I64, state::LOAN_DATA)?,
            ),
        };
        let (null, owner) = (self.b.null()?, self.reference(loan.owner)?);
        let (start, owners) =
            (self.add(null, data)?, self.add_imm(owner, state::LOAN_PACKET.into())?);
        Ok(OwnerView { size, start, owners, mask: self.b.i64(0)? })
    }

    fn branch_to_view(&mut self, owner: Value, at: &Lvalue) -> Fallible<OwnerView> {
        let (direct, is_lent) = (self.direct_view(at)?, self.flag(at.pointer, LENT)?);
        let (before, lent, done) = (self.b.current_block(), self.b.cold_block()?, self.b.block()?);
        self.b.branch(is_lent, (lent, &[]), (done, &direct.parts()))?;
        self.b.switch_to(lent);
        let view = self.lent_view(at)?;
        self.b.jump(done, &view.parts())?;
        self.b.switch_to(done);
        let view = OwnerView::receive(self, done)?;
        self.keep_view(owner, view, before);
        Ok(view)
    }

    /// The view of an owner that may be of either kind, with no branch.
    pub fn selected_view(&mut self, at: &Lvalue) -> Fallible<OwnerView> {
        let (size, owner) = (self.size(at)?, self.reference(at.pointer.owner)?);
        let (is_lent, data) = self.of_possible_loan(at.pointer, state::LOAN_DATA)?;
        let (null, zero, words) = (self.b.null()?, self.b.i64(0)?, self.b.i64(-8)?);
        let (object, ahead) =
            (self.b.select(is_lent, null, owner)?, self.b.select(is_lent, data, zero)?);
        let (null_word, padded) = (self.b.i64(state::LOAN_PACKET.into())?, self.pad(size)?);
        let (first, mask) =
            (self.b.select(is_lent, null_word, padded)?, self.b.select(is_lent, zero, words)?);
        Ok(OwnerView {
            size,
            start: self.add(object, ahead)?,
            owners: self.add(owner, first)?,
            mask,
        })
    }
}
