//! Facts about a function. Each lives in an arena, and describes the function as it was when the
//! analysis ran.

mod derived;
mod induction;
mod interval;
mod loops;
mod origins;
pub(crate) mod work;

pub(crate) use derived::{escaping, is_offset, reference_flows, step_back};
pub(crate) use induction::{Counter, LoopView, Relation};
pub(crate) use interval::Interval;
pub(crate) use loops::{Loop, Loops};
pub(crate) use origins::Origins;

use core::cell::OnceCell;

use stillpoint_mem::{Arena, Fallible};

use crate::ir::{Cfg, Dominators, Function, Module};

/// The three analyses of control flow, for a pass that needs them all.
pub(crate) struct Flow<'s> {
    pub cfg: Cfg<'s>,
    pub dominators: Dominators<'s>,
    pub loops: Loops<'s>,
}

impl<'s> Flow<'s> {
    #[inline(never)]
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let scratch = Arena::new(arena.memory());
        let cfg = Cfg::new(f, arena)?;
        let dominators = Dominators::new(f, &cfg, arena, &scratch)?;
        let loops = Loops::new(f, &cfg, &dominators, arena, &scratch)?;
        Ok(Flow { cfg, dominators, loops })
    }
}

/// The flow of a function, which passes share for as long as none changes the graph. It is found
/// when the first asks.
pub(crate) struct SharedFlow<'s> {
    arena: &'s Arena<'s>,
    revision: u64,
    flow: OnceCell<Flow<'s>>,
}

impl<'s> SharedFlow<'s> {
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Self {
        SharedFlow { arena, revision: f.revision(), flow: OnceCell::new() }
    }

    pub fn is_current(&self, f: &Function<'_>) -> bool {
        self.revision == f.revision()
    }

    #[inline(never)]
    pub fn get(&self, f: &Function<'_>) -> Fallible<&Flow<'s>> {
        assert!(self.is_current(f), "a pass asks for the flow before it changes the graph");
        match self.flow.get() {
            Some(flow) => Ok(flow),
            None => Flow::new(f, self.arena).map(|flow| self.flow.get_or_init(|| flow)),
        }
    }
}

/// What a pass over the IR works with.
pub(crate) struct Unit<'u, 'f, 's, 'a> {
    pub f: &'u mut Function<'f>,
    pub module: &'u Module<'u>,
    pub flow: &'u SharedFlow<'s>,
    /// The pass's to use, and to reset.
    pub arena: &'u mut Arena<'a>,
}

#[cfg(test)]
mod interval_tests;
#[cfg(test)]
mod tests;
