//! The two steps that a front end may take by itself, ahead of a compile.

use stillpoint_mem::{Arena, Id};

use crate::analysis::{SharedFlow, Unit};
use crate::ir::{Func, InlineError, Module, PollInlining, Value};
use crate::{Error, gc, inline, verify};

impl Module<'_> {
    /// Places the polls of `function` now, and makes its calls statepoints, instead of leaving that
    /// to the compiler. Doing so again changes nothing.
    pub fn place_polls(&mut self, function: Func, inlining: PollInlining) -> Result<(), Error> {
        let arena = Arena::new(self.memory());
        self.verify(function, &arena)?;
        self.poll_of(function).map_or(Ok(()), |poll| self.verify(poll, &arena))?;
        let placed = self.edit(function, |f, module| {
            let (flow, arena) = (&SharedFlow::new(f, &arena), &mut Arena::new(f.memory()));
            gc::place_polls(Unit { f, module, flow, arena })?;
            if inlining == PollInlining::Now { inline::inline_polls(f, module) } else { Ok(()) }
        });
        Ok(placed.unwrap_or(Ok(()))?)
    }

    /// Replaces `call`, a call or an invoke in `caller`, by the body of its callee.
    ///
    /// It makes no difference whether the call is a statepoint yet. If it is, the callee's calls become
    /// statepoints; its deopt state goes in front of theirs, and its unwind edge becomes theirs.
    pub fn inline_call(&mut self, caller: Func, call: Value) -> Result<(), InlineError> {
        let arena = Arena::new(self.memory());
        self.verify(caller, &arena)?;
        let f = self.body(caller).filter(|f| call.index() < f.value_count());
        let f = f.ok_or(InlineError::NotACall)?;
        let (callee, polled) = (inline::callee_to_inline(f, self, call)?.id, f.polled);
        self.verify(callee, &arena)?;
        if polled {
            // The caller gets no more polls, so the callee has to bring its own.
            self.place_polls(callee, PollInlining::Later)?;
        }
        let inlined = self.edit(caller, |f, module| inline::inline_call(f, module, call, &arena));
        Ok(inlined.unwrap_or(Ok(()))?)
    }

    fn verify(&self, function: Func, arena: &Arena<'_>) -> Result<(), Error> {
        verify::declarations(self)?;
        self.body(function).map_or(Ok(()), |f| verify::function(self, f, arena))
    }
}
