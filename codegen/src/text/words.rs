//! The keywords that stand for flags and kinds, for the printer and the parser alike.

use crate::ir::{Access, CallKind, DebugKind, Inline, Strategy};

pub(super) const CALL_KINDS: [(&str, CallKind); 3] =
    [("leaf", CallKind::Leaf), ("host", CallKind::Host), ("transition", CallKind::Transition)];

pub(super) const INLINING: [(&str, Inline); 2] =
    [("always_inline", Inline::Always), ("never_inline", Inline::Never)];

pub(super) const DEBUG_KINDS: [(&str, DebugKind); 2] =
    [("debug_declare", DebugKind::Declare), ("debug_value", DebugKind::Value)];

type Switch = fn(&mut Strategy) -> &mut bool;
type Flag = fn(Access) -> Access;

/// Each word turns its switch off.
pub(super) const STRATEGY_SWITCHES: [(&str, Switch); 5] = [
    ("no_entry_polls", |strategy| &mut strategy.entry_polls),
    ("no_back_edge_polls", |strategy| &mut strategy.back_edge_polls),
    ("no_call_safepoints", |strategy| &mut strategy.call_safepoints),
    ("no_register_roots", |strategy| &mut strategy.roots_in_registers),
    ("no_encoded_references", |strategy| &mut strategy.encoded_references),
];

/// Each word with the function that sets its flag.
pub(super) const ACCESS_FLAGS: [(&str, Flag); 5] = [
    ("signed", Access::signed),
    ("aligned", Access::aligned),
    ("volatile", Access::volatile),
    ("immutable", Access::immutable),
    ("speculatable", Access::speculatable),
];

pub(super) fn word_for<T: PartialEq>(table: &[(&'static str, T)], of: T) -> Option<&'static str> {
    table.iter().find(|(_, meaning)| *meaning == of).map(|&(word, _)| word)
}

pub(super) fn meaning_of<T: Copy>(table: &[(&str, T)], word: &str) -> Option<T> {
    table.iter().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|&(_, meaning)| meaning)
}

/// The one of `all` that is called `word`.
pub(super) fn named<T: Copy>(all: &[T], name: fn(T) -> &'static str, word: &str) -> Option<T> {
    all.iter().copied().find(|&item| name(item).eq_ignore_ascii_case(word))
}
