//! Inlining: one routine that inlines any call, and the pass that picks the calls.
//!
//! Live sets are not part of the IR, so a statepoint is inlined as any other call is. What the caller
//! holds across it is simply live at the callee's safepoints afterwards.

mod copy;
mod memory;
mod policy;
mod slots;

pub(crate) use policy::{CallGraph, Inliner, Round, is_forced};
use slots::SharedSlots;

use stillpoint_mem::{Arena, Fallible};

use crate::ir::{CallKind, Function, InlineError, Module, Value};

/// Inlines each call of the strategy's own poll. One that is declined stays a statepoint.
#[inline(never)]
pub(crate) fn inline_polls(f: &mut Function<'_>, module: &Module<'_>) -> Fallible {
    let Some(poll) = module.poll_of(f.id) else { return Ok(()) };
    let mut arena = Arena::new(f.memory());
    for inst in f.values().rev() {
        if f[inst].call_site().is_some_and(|site| f.calls[site].callee == Some(poll)) {
            inline_call(f, module, inst, &arena)?;
            arena.reset();
        }
    }
    Ok(())
}

/// The body that `call` may be replaced by.
pub(crate) fn callee_to_inline<'m, 'a>(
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

/// Inlines `call`, unless [`callee_to_inline`] declines it.
pub(crate) fn inline_call(
    f: &mut Function<'_>,
    module: &Module<'_>,
    call: Value,
    arena: &Arena<'_>,
) -> Fallible {
    let Ok(callee) = callee_to_inline(f, module, call) else { return Ok(()) };
    // The call may itself have been inlined, so any slot that is there may be in use.
    let shared = &mut SharedSlots::new(arena);
    copy::splice(f, call, callee, module, shared, copy::Records::Kept, arena)
}
