//! The steps of the driver that only the opt tier takes.

use stillpoint_mem::{Arena, Fallible};

use super::passes::MACHINE_PASSES;
use super::{Driver, EMIT, Snapshot, Stage, start};
use crate::analysis::{Flow, SharedFlow};
use crate::inline::Inliner;
use crate::ir::{Function, Module};
use crate::opt::{self, Knowledge};
use crate::x64::{ModuleEmitter, mir};
use crate::{Compiler, Error, Tier};

const SELECT: &str = "select";

/// The names of the passes between those over the IR and `emit`.
pub(super) fn machine_passes() -> impl Iterator<Item = &'static str> {
    [SELECT].into_iter().chain(MACHINE_PASSES.iter().map(|pass| pass.0))
}

impl Driver<'_, '_> {
    /// Lets the callers of `f` inline it, if it is small once it is simplified.
    #[inline(never)]
    pub(super) fn offer_by_size(
        &mut self,
        f: &mut Function<'_>,
        module: &Module<'_>,
        inliner: &mut Inliner<'_>,
    ) -> Fallible {
        let Compiler { memory, options, .. } = self.compiler;
        if options.tier == Tier::Opt && options.inline && inliner.is_candidate(f, module) {
            let arena = Arena::new(*memory);
            opt::simplify(f, Knowledge::Local, &SharedFlow::new(f, &arena), &mut self.arena)?;
            inliner.offer(f, &self.arena)?;
        }
        Ok(())
    }

    /// Says whether it has emitted `f`, which it cannot if the register allocator declines.
    #[inline(never)]
    pub(super) fn generate_through_mir(
        &mut self,
        f: &Function<'_>,
        module: &Module<'_>,
        flow: &Flow<'_>,
        out: &mut ModuleEmitter<'_>,
    ) -> Result<bool, Error> {
        let Driver {
            compiler: Compiler { target, options, .. }, observer, is_observed, arena, ..
        } = self;
        start(*observer, SELECT)?;
        let describes_memory = options.schedule || *is_observed;
        // Taking the code out of the result would keep two copies of it on the stack.
        let mut selected = mir::select(f, module, target, flow, describes_memory, arena);
        let code = selected.as_mut().map_err(|error| *error)?;
        observer.after_pass(SELECT, f.id, Snapshot(Stage::Machine(code)));
        for (name, run) in MACHINE_PASSES {
            start(*observer, name)?;
            run(code, options)?;
            observer.after_pass(name, f.id, Snapshot(Stage::Machine(code)));
            if !code.is_allocated() {
                return Ok(false);
            }
        }
        start(*observer, EMIT)?;
        mir::emit(code, out).map(|()| true)
    }
}
