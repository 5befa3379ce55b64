//! x86-64, as both tiers see it.
