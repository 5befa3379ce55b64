//! References that a program reads as numbers: compressed, tagged, or boxed in a NaN.
//!
//! ```text
//! loop:                                  ; a poll may be placed here, and move the object
//!     raw: i64 = load [holder]           ; so this load must stay in the loop
//!     bits = and raw, 0xffffffffffff
//!     object = int_to_ref bits
//! ```
//!
//! No use tells such a load from any other, since the word may just be copied or compared. So a poll
//! counts as changing every number in memory, unless the strategy says that there are no such loads.

use crate::ir::{Function, Module};

/// Sets [`Function::polls_change_numbers`], once all that will be is inlined into `f`.
pub(crate) fn note_encoded_references(f: &mut Function<'_>, module: &Module<'_>) {
    let strategy = module.strategy_of(f.id);
    let will_poll = module.gets_polls(f.id) && strategy.is_some_and(|it| it.back_edge_polls);
    f.polls_change_numbers =
        (will_poll || f.contents.polls) && strategy.is_none_or(|it| it.encoded_references);
}
