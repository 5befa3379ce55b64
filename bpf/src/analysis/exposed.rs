//! Exposed objects: those of whose contents nothing is known, but that they point only at each other.
//!
//! Any word of one may hold any number, or a pointer to anywhere in any of them, and they may all outlast
//! the call. So their cells need no facts, and one abstract object, [`Objects::any_exposed`], stands for them
//! all in a set. An access through that costs the solver as little as one through a single owner.
//!
//! | an object is exposed when | because |
//! | --- | --- |
//! | a helper gets it as an `Object` | the host may do anything with it |
//! | an exposed object may point at it | that is what keeps the rule above |
//! | it is one of several that a store may scatter pointers over | their cells would come to the same, one owner at a time |
//! | it is in a large set, and half of the budget is spent | only what that set reaches loses its facts |
//!
//! Exposing an object is always sound, since it only adds to what the object may hold. A pointer that is
//! known to point into one keeps its owner, its size and its offsets.
//!
//! [`Objects::any_exposed`]: super::Objects::any_exposed

use stillpoint_mem::Fallible;

use super::cells::{CellSpan, Cells};
use super::fact::{Fact, PointsTo};
use super::range::Range;
use crate::abi::ObjectId;

/// A store that may put a pointer at any byte of this many objects exposes them.
const SCATTERED: usize = 4;

impl Cells<'_> {
    /// A pointer to anywhere in any exposed object.
    pub fn any_exposed(&self) -> PointsTo {
        self.sets.any_exposed
    }

    pub fn expose(&mut self, owners: PointsTo) -> Fallible {
        self.sets.work += owners.len();
        for position in 0..owners.len() {
            let object = self.sets.at(owners, position).object;
            if self.objects.all[object].exposed {
                continue;
            }
            if self.sets.any_exposed.is_empty() {
                let any = self.objects.any_exposed();
                self.sets.start_exposing(any)?;
                self.objects.all[any].in_heap = true;
                [any, ObjectId::HOST].into_iter().for_each(|it| self.mark_exposed(it));
            }
            self.mark_exposed(object);
            if self.objects.all[object].is_lent() {
                self.mark_exposed(ObjectId::EXPIRED);
            }
            // A context has no cells that would show what it points at.
            if object == ObjectId::CONTEXT {
                self.mark_exposed(ObjectId::PACKET);
            }
        }
        Ok(())
    }

    fn mark_exposed(&mut self, id: ObjectId) {
        let (any, object) = (self.objects.any_exposed(), &mut self.objects.all[id]);
        (object.exposed, object.persistent) = (true, true);
        let may_be_read_only = object.may_be_read_only;
        self.objects.all[any].may_be_read_only |= may_be_read_only;
        self.sets.note_exposed(id);
        self.mark_changed(id);
    }

    /// Exposes the objects that a store of a pointer reaches, if it may be to any byte of several.
    pub fn expose_if_scattered(&mut self, store: CellSpan) -> Fallible {
        if store.owners.len() < SCATTERED {
            return Ok(());
        }
        let scattered = self.sets.get(store.owners).iter().filter(|target| {
            let object = &self.objects.all[target.object];
            let at = object.inside(target.offset.add(store.offset), store.width);
            !object.is_lent() && at.stride == 1 && at == object.inside(Range::FULL, store.width)
        });
        if scattered.count() >= SCATTERED { self.expose(store.owners) } else { Ok(()) }
    }

    /// If the analysis cannot afford as many owners as `fact` has, gives it a single one that covers them.
    #[inline]
    pub fn make_affordable(&mut self, fact: &mut Fact) -> Fallible {
        if !self.sets.can_afford(fact.owners) {
            self.expose(fact.owners)?;
            fact.owners = self.any_exposed();
        }
        Ok(())
    }
}
