//! The fast tier.
