//! The collections of a full heap that are not worth making.
//!
//! A *futile* collection is one that cannot free enough. Each full collection first marks from the
//! *lasting* roots: the handles and the root ranges, but not the stack or what is called transient.
//! All that this reaches stays live until a reference is overwritten or a handle is released. So
//! until then, a request that failed after a full collection would fail after another, unless the
//! rest of the old space has grown to matter.

use super::Heap;

/// A full collection is not repeated for the chance of freeing this many bytes.
pub(super) const SLACK: usize = 4 << 10;

/// What an allocation asks of the heap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// A small object that may take the reserve.
    Essential,
    /// So many bytes of the nursery.
    Small(usize),
    /// A block of so many bytes.
    Large(usize),
}

pub(super) struct Exhaustion {
    /// Not 0 if a lasting object may have died since the last cycle began. Compiled code
    /// sets it.
    pub overwritten: usize,
    /// The bytes of the old objects that were lasting, if that was a full collection.
    lasting: Option<usize>,
    /// The needs that failed right after a full collection: of each kind with a size, the least.
    refused_essential: bool,
    refused_small: Option<usize>,
    refused_large: Option<usize>,
    /// Whether the last cycle was a full collection that outlasted its call, which so had no answer.
    pub is_unclaimed: bool,
}

impl Exhaustion {
    /// That of an empty heap, in which there is nothing to free.
    pub const EMPTY: Self = Exhaustion {
        overwritten: 0,
        lasting: Some(0),
        refused_essential: false,
        refused_small: None,
        refused_large: None,
        is_unclaimed: false,
    };
}

impl Heap<'_> {
    /// Whether a full collection is known to free no more than `slack` bytes of old objects.
    pub(super) fn has_garbage_at_most(&self, slack: usize) -> bool {
        let Exhaustion { overwritten, lasting, .. } = self.exhaustion;
        self.config.reports_overwrites
            && overwritten == 0
            && lasting.is_some_and(|lasting| self.old.all_bytes() - lasting <= slack)
    }

    /// Whether a full collection is known not to help with `need`.
    pub(super) fn is_futile(&self, need: Need) -> bool {
        let known = &self.exhaustion;
        match need {
            Need::Essential => known.refused_essential && self.has_garbage_at_most(0),
            Need::Small(bytes) => {
                known.refused_small.is_some_and(|least| least <= bytes)
                    && self.has_garbage_at_most(SLACK)
            }
            Need::Large(bytes) => {
                let was_refused = known.refused_large.is_some_and(|least| least <= bytes);
                let lasting =
                    known.lasting.filter(|_| self.has_garbage_at_most(usize::MAX)).unwrap_or(0);
                let most = (self.source.limit - lasting).min(self.source.largest_request);
                bytes > most || was_refused && self.has_garbage_at_most(SLACK)
            }
        }
    }

    /// Records whether `need` was met right after a full collection.
    pub(super) fn note_outcome(&mut self, need: Need, is_met: bool) {
        let known = &mut self.exhaustion;
        match need {
            Need::Essential => known.refused_essential = !is_met,
            Need::Small(bytes) => known.refused_small = (!is_met).then_some(bytes),
            Need::Large(bytes) => known.refused_large = (!is_met).then_some(bytes),
        }
    }

    /// Starts afresh, for a full collection that is about to begin.
    pub(super) fn forget_refusals(&mut self) {
        if !self.has_garbage_at_most(SLACK) {
            (self.exhaustion.refused_small, self.exhaustion.refused_large) = (None, None);
        }
        self.exhaustion.refused_essential = false;
    }

    /// Forgets what is lasting, as a cycle begins. What a cycle frees may be of use only after compacting.
    pub(super) fn forget_lasting(&mut self) {
        (self.exhaustion.overwritten, self.exhaustion.lasting) = (0, None);
        self.exhaustion.is_unclaimed = false;
    }

    /// Whether the full collection that an earlier call began is as good for `need` as a new one.
    pub(super) fn has_unclaimed_collection(&self, need: Need) -> bool {
        self.exhaustion.is_unclaimed
            && self.has_garbage_at_most(if need == Need::Essential { 0 } else { SLACK })
    }

    /// Records that a full collection has ended, and has found so many `bytes` to be lasting.
    pub(super) fn note_lasting(&mut self, bytes: usize) {
        self.exhaustion.lasting = Some(bytes);
    }
}
