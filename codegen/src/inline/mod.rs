//! Inlining: one routine that inlines any call, and the pass that picks the calls.
//!
//! Live sets are not part of the IR, so a statepoint is inlined as any other call is. What the caller
//! holds across it is simply live at the callee's safepoints afterwards.

mod copy;
mod memory;
mod policy;
mod slots;

use core::fmt;

pub(crate) use policy::{CallGraph, Inliner, Round, is_forced};
use slots::SharedSlots;

use stillpoint_mem::{Arena, Id};

use crate::gc::PollInlining;
use crate::ir::{CallKind, Func, Function, Module, Value};
use crate::{Error, OutOfMemory};

/// Why a call was not inlined. The caller is as it was, unless memory ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum InlineError {
    /// The value is not a call in the function.
    NotACall,
    /// The call is indirect.
    Indirect,
    /// The call is a GC transition, which must stay a call for the thread to count as stopped.
    Transition,
    /// The callee is the caller.
    Recursive,
    /// The callee is an import.
    NoBody,
    /// The callee has a GC strategy, and the caller has another or none.
    DifferentStrategy,
    /// One of the two functions is invalid, or memory ran out.
    Failed(Error),
}

impl InlineError {
    pub(crate) const OUT_OF_MEMORY: Self = InlineError::Failed(Error::OutOfMemory);
}

impl From<Error> for InlineError {
    fn from(error: Error) -> Self {
        InlineError::Failed(error)
    }
}

impl From<OutOfMemory> for InlineError {
    fn from(_: OutOfMemory) -> Self {
        Self::OUT_OF_MEMORY
    }
}

impl fmt::Display for InlineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            InlineError::NotACall => "the value is not a call in this function",
            InlineError::Indirect => "the call is indirect",
            InlineError::Transition => "the call is a GC transition",
            InlineError::Recursive => "the function calls itself",
            InlineError::NoBody => "the callee has no body",
            InlineError::DifferentStrategy => "the callee has a different GC strategy",
            InlineError::Failed(error) => return error.fmt(f),
        })
    }
}

impl core::error::Error for InlineError {}

impl Module<'_> {
    /// The calls and invokes in `function`, each with its callee if it is direct.
    pub fn calls(&self, function: Func) -> impl Iterator<Item = (Value, Option<Func>)> {
        self.body(function).into_iter().flat_map(|f| {
            f.values().filter_map(|inst| Some((inst, f.calls[f[inst].call_site()?].callee)))
        })
    }

    /// Replaces `call`, a call or an invoke in `caller`, by the body of its callee.
    ///
    /// It makes no difference whether the call is a statepoint yet. If it is, the callee's calls become
    /// statepoints; its deopt state goes in front of theirs, and its unwind edge becomes theirs.
    pub fn inline_call(&mut self, caller: Func, call: Value) -> Result<(), InlineError> {
        let arena = Arena::new(self.memory());
        crate::compile::verify(self, caller, &arena)?;
        let f = self.body(caller).filter(|f| call.index() < f.value_count());
        let f = f.ok_or(InlineError::NotACall)?;
        let (callee, polled) = (callee_to_inline(f, self, call)?.id, f.polled);
        crate::compile::verify(self, callee, &arena)?;
        if polled {
            // The caller gets no more polls, so the callee has to bring its own.
            self.place_polls(callee, PollInlining::Later)?;
        }
        self.edit(caller, |f, module| inline_call(f, module, call, &arena)).unwrap_or(Ok(()))
    }
}

/// The body that `call` may be replaced by.
fn callee_to_inline<'m, 'a>(
    f: &Function<'_>,
    module: &'m Module<'a>,
    call: Value,
) -> Result<&'m Function<'a>, InlineError> {
    let data = f.call(call).ok_or(InlineError::NotACall)?.data;
    let callee = match data.callee {
        _ if data.kind == CallKind::Transition => return Err(InlineError::Transition),
        Some(callee) if callee == f.id => return Err(InlineError::Recursive),
        callee => callee.ok_or(InlineError::Indirect)?,
    };
    let body = module.body(callee).ok_or(InlineError::NoBody)?;
    match module.declaration(callee).strategy {
        strategy @ Some(_) if strategy != module.declaration(f.id).strategy => {
            Err(InlineError::DifferentStrategy)
        }
        _ => Ok(body),
    }
}

pub(crate) fn inline_call(
    f: &mut Function<'_>,
    module: &Module<'_>,
    call: Value,
    arena: &Arena<'_>,
) -> Result<(), InlineError> {
    let callee = callee_to_inline(f, module, call)?;
    // The call may itself have been inlined, so any slot that is there may be in use.
    let shared = &mut SharedSlots::new(arena);
    Ok(copy::splice(f, call, callee, module, shared, copy::Records::Kept, arena)?)
}
