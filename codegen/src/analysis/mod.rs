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

use core::cell::{Cell, OnceCell};

use stillpoint_mem::{Arena, Fallible};

use crate::ir::{Cfg, Dominators, Function, Module};

/// The three analyses of control flow, for a pass that needs them all.
pub(crate) struct Flow<'s> {
    pub cfg: Cfg<'s>,
    pub dominators: Dominators<'s>,
    pub loops: Loops<'s>,
}

impl<'s> Flow<'s> {
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        Self::of(f, &Cfg::new(f, arena)?, arena)
    }

    #[inline(never)]
    fn of(f: &Function<'_>, cfg: &Cfg<'s>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let scratch = Arena::new(arena.memory());
        let dominators = Dominators::new(f, cfg, arena, &scratch)?;
        let loops = Loops::new(f, cfg, &dominators, arena, &scratch)?;
        Ok(Flow { cfg: *cfg, dominators, loops })
    }
}

/// The flow of a function, which passes share for as long as none changes the graph. Each part is
/// found when the first asks for it.
pub(crate) struct SharedFlow<'s> {
    arena: &'s Arena<'s>,
    revision: u64,
    cfg: Cell<Option<&'s Cfg<'s>>>,
    flow: OnceCell<Flow<'s>>,
}

impl<'s> SharedFlow<'s> {
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Self {
        SharedFlow { arena, revision: f.revision(), cfg: Cell::new(None), flow: OnceCell::new() }
    }

    pub fn is_current(&self, f: &Function<'_>) -> bool {
        self.revision == f.revision()
    }

    /// The part that needs no dominators.
    #[inline(never)]
    pub fn cfg(&self, f: &Function<'_>) -> Fallible<&'s Cfg<'s>> {
        assert!(self.is_current(f), "a pass asks for the flow before it changes the graph");
        let cfg = match self.cfg.get() {
            Some(cfg) => cfg,
            None => &self.arena.slice(1, Cfg::new(f, self.arena)?)?[0],
        };
        self.cfg.set(Some(cfg));
        Ok(cfg)
    }

    #[inline(never)]
    pub fn get(&self, f: &Function<'_>) -> Fallible<&Flow<'s>> {
        let cfg = self.cfg(f)?;
        match self.flow.get() {
            Some(flow) => Ok(flow),
            None => Flow::of(f, cfg, self.arena).map(|flow| self.flow.get_or_init(|| flow)),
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
