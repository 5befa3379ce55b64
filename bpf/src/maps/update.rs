//! A request to set a value.

use super::values::ValueRef;
use super::{MapError, UpdateMode};

/// `BPF_F_LOCK`, which goes with any [`UpdateMode`].
const LOCK: u64 = 4;

/// Takes so much fuel from the run that an operation is for. It fails if the run is to stop, so an operation that may
/// be long calls it as it goes.
pub type Spend<'s> = &'s dyn Fn(u64) -> Result<(), MapError>;

/// What the host does costs nothing.
pub const FREE: Spend = &|_| Ok(());

pub struct Update<'u> {
    /// It is no slice, because it may be a value of the very map that is about to change.
    pub value: ValueRef<'u>,
    pub mode: UpdateMode,
    /// Whether it is made under the value's spin lock, and so in place.
    pub is_locked: bool,
    /// Whose value it sets in a per-CPU map. `None` is every CPU's.
    pub cpu: Option<u32>,
    pub spend: Spend<'u>,
}

impl<'u> Update<'u> {
    /// The host's update, of every CPU's value.
    pub fn by_host(value: &'u [u8]) -> Self {
        Update {
            value: value.into(),
            mode: UpdateMode::Any,
            is_locked: false,
            cpu: None,
            spend: FREE,
        }
    }

    /// A program's update, with Linux's `flags`.
    pub fn by_program(
        value: ValueRef<'u>,
        flags: u64,
        cpu: u32,
        spend: Spend<'u>,
    ) -> Result<Self, MapError> {
        let (mode, is_locked) = (UpdateMode::from_flags(flags & !LOCK)?, flags & LOCK != 0);
        Ok(Update { value, mode, is_locked, cpu: Some(cpu), spend })
    }

    /// Takes `fuel` and goes on. If the run is to stop, it does so at the update's next step, or after it.
    pub fn charge(&self, fuel: u64) {
        _ = (self.spend)(fuel);
    }

    /// Refuses a locked update of a value that has no lock.
    pub fn check_lock(&self, has_lock: bool) -> Result<(), MapError> {
        if self.is_locked && !has_lock { Err(MapError::Invalid) } else { Ok(()) }
    }
}
