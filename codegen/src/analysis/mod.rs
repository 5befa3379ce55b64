//! Facts about a function. Each lives in an arena, and describes the function as it was when the
//! analysis ran.

mod cfg;
mod dominators;
mod groups;
mod induction;
mod interval;
mod loops;
mod origins;
mod semi_nca;

pub(crate) use cfg::Cfg;
pub(crate) use dominators::Dominators;
pub(crate) use groups::Groups;
pub(crate) use induction::Counter;
pub(crate) use interval::Interval;
pub(crate) use loops::{Loop, Loops};
pub(crate) use origins::Origins;

use crate::ir::Function;
use crate::mem::{Arena, Fallible};

/// The three analyses of control flow, for a pass that needs them all.
pub(crate) struct Flow<'s> {
    pub cfg: Cfg<'s>,
    pub dominators: Dominators<'s>,
    pub loops: Loops<'s>,
}

impl<'s> Flow<'s> {
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let cfg = Cfg::new(f, arena)?;
        let dominators = Dominators::new(f, &cfg, arena)?;
        let loops = Loops::new(f, &cfg, &dominators, arena)?;
        Ok(Flow { cfg, dominators, loops })
    }
}

#[cfg(test)]
mod tests;
