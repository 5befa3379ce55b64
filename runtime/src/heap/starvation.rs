//! What becomes of a call that cannot wait for the long pause which its allocation needs.
//!
//! Usually it ends, and later calls or idle time finish the collection. But by then the program has
//! made new garbage, so a heap that stays nearly full could end every call in that way. The program would
//! never get the refusal that makes it let go. So every third such call gets a whole collection anyway, and with
//! it a true answer. If that same call comes to need yet another, it is refused. Both only ever take the place of ending
//! the call, and neither comes twice in one.

/// After one stopped call the program may have let go of much, which a second would find cheaply.
const MOST_STOPS: u8 = 2;

/// What to do about a long pause that has been stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    EndCall,
    /// Make a full collection that cannot be stopped, and [say so](Starvation::note_forced).
    Force,
    Refuse,
}

#[derive(Default)]
pub(super) struct Starvation {
    /// The calls that have been ended since the last forced collection.
    stops: u8,
    /// Whether no pause has been stopped since that.
    was_forced: bool,
}

impl Starvation {
    /// The remedy for a stopped pause. It `is_repeated` if its call had used up its allowance before it began.
    pub fn remedy(&mut self, is_repeated: bool) -> Remedy {
        if core::mem::take(&mut self.was_forced) && is_repeated {
            Remedy::Refuse
        } else if self.stops == MOST_STOPS {
            Remedy::Force
        } else {
            self.stops += 1;
            Remedy::EndCall
        }
    }

    pub fn note_forced(&mut self) {
        *self = Starvation { stops: 0, was_forced: true };
    }
}
