//! The accounts of a reserve that several tenants draw on.
//!
//! Each tenant has an equal share, so that one which fills its own cannot lock the others out:
//!
//! ```text
//! | kept by the others | the present tenant's share | left free for the others |
//! ```
//!
//! What is in the reserve need not say whose it is. When the tenant changes, the reserve's keeper
//! measures how much is in use, and what the others had not kept is put down to the one who leaves.

use crate::{Fallible, Memory, Vec};

/// With more tenants than this, the shares go to those that first keep some.
const MAX_SHARES: usize = 16;

/// How much of a reserve each tenant keeps, in any unit.
#[derive(Debug)]
pub struct Shares<'a> {
    /// What each tenant had left in use when it last gave way.
    kept: Vec<'a, usize>,
    all_kept: usize,
    tenant: usize,
    /// Whether the present tenant has taken any. The reserve's keeper sets it.
    pub is_drawn_on: bool,
}

impl<'a> Shares<'a> {
    /// Empty accounts, with tenant 0 as the present one.
    pub fn new(tenants: usize, memory: Memory<'a>) -> Fallible<Self> {
        let kept = Vec::filled(tenants, 0, memory)?;
        Ok(Shares { kept, all_kept: 0, tenant: 0, is_drawn_on: false })
    }

    /// The number of shares: one for each tenant, up to 16.
    pub fn count(&self) -> usize {
        self.kept.len().min(MAX_SHARES)
    }

    /// What the tenants kept in all, when it was last measured.
    pub fn all_kept(&self) -> usize {
        self.all_kept
    }

    /// How much of a reserve of this `size` the present tenant has to leave free.
    pub fn of_others(&self, size: usize) -> usize {
        (size - size / self.count()).saturating_sub(self.all_kept - self.kept[self.tenant])
    }

    /// Notes that all of the reserve is free.
    #[inline]
    pub fn clear(&mut self) {
        self.is_drawn_on = false;
        if core::mem::take(&mut self.all_kept) != 0 {
            self.kept.fill(0);
        }
    }

    /// Makes `next` the present tenant. If the last one drew on the reserve, it gives that one, whose
    /// account must then be [settled](Self::settle).
    #[inline]
    pub fn switch_to(&mut self, next: usize) -> Option<usize> {
        let last = core::mem::replace(&mut self.tenant, next);
        (last != next && core::mem::take(&mut self.is_drawn_on)).then_some(last)
    }

    /// Shares out what is `in_use` once `last` has left. If that is less than the others had kept,
    /// nobody knows whose part was freed, and the present tenant is the first to be forgiven.
    pub fn settle(&mut self, last: usize, mut in_use: usize) {
        self.all_kept = in_use;
        let others = (0..self.kept.len()).filter(|&it| it != last && it != self.tenant);
        for other in others.chain([self.tenant]) {
            self.kept[other] = self.kept[other].min(in_use);
            in_use -= self.kept[other];
        }
        self.kept[last] = in_use;
    }
}
