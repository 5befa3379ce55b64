//! Facts about a function's control flow. Each lives in an arena, and describes the function as it
//! was when the analysis ran.

mod cfg;
mod dominators;
mod groups;
mod loops;

pub(crate) use cfg::Cfg;
pub(crate) use dominators::Dominators;
pub(crate) use groups::Groups;
pub(crate) use loops::{Loop, Loops};
