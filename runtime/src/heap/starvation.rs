//! What becomes of a call that cannot wait for the long pause which its allocation needs.
//!
//! Usually it ends, and later calls or idle time finish the collection. But by then the program has
//! made new garbage, so a heap that stays nearly full could end every call in that way. The program would
//! never get the refusal that makes it let go. So every third such call gets a whole collection anyway, and with
//! it a true answer. If that same call is stopped again, it is refused from then on whatever needs a long pause.
//! Both only ever take the place of ending the call.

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

/// What the call that last used up its allowance has had.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Treatment {
    #[default]
    None,
    Forced,
    Refused,
}

#[derive(Default)]
pub(super) struct Starvation {
    /// The calls that have been ended since the last forced collection.
    stops: u8,
    treatment: Treatment,
}

impl Starvation {
    /// Notes that the host allows thrashing. It does not take a no back, so this is not the call that was starved.
    pub fn note_allowance(&mut self) {
        self.treatment = Treatment::None;
    }

    /// Whether long pauses are no longer even begun.
    pub fn is_refusing(&self) -> bool {
        self.treatment == Treatment::Refused
    }

    /// The remedy for a stopped pause. A call that `is_cancelled` has no use for a refusal.
    pub fn remedy(&mut self, is_cancelled: bool) -> Remedy {
        if self.treatment != Treatment::None && !is_cancelled {
            self.treatment = Treatment::Refused;
            Remedy::Refuse
        } else if self.stops == MOST_STOPS {
            Remedy::Force
        } else {
            self.stops += 1;
            Remedy::EndCall
        }
    }

    pub fn note_forced(&mut self) {
        *self = Starvation { stops: 0, treatment: Treatment::Forced };
    }
}
