//! Inlining: one routine that inlines any call, and the bottom-up pass that picks the calls.
//!
//! ```text
//! before                           after
//! func @twice(x: i64) -> i64 {         jump copy
//!     y = add x, x                 copy no_polls:            ; as `@twice` has no strategy
//!     return y                         y = add a, a
//! }                                    jump after(y)
//!     r = call @twice(a)           after(r: i64):
//! ```
//!
//! Needs the caller and the callee verified. Guarantees that the copy faults, unwinds and deoptimises as
//! the call did, and that a budget bounds the growth of the module.
//!
//! Live sets are not part of the IR, so a statepoint is inlined as any other call is. What the caller
//! holds across it is simply live at the callee's safepoints afterwards.

mod copy;
mod memory;
mod policy;
mod slots;

pub(crate) use policy::{CallGraph, Inliner, Round};
use slots::SharedSlots;

use crate::Error;

use stillpoint_mem::{Arena, Fallible};

use crate::ir::{CallKind, Function, Inline, InlineError, Module, Value};

/// Inlines what both tiers do: the polls that the front end has left as calls, and then the calls to
/// `always_inline` functions.
#[inline(never)]
pub(crate) fn inline_forced(
    module: &mut Module<'_>,
    is_cancelled: &mut dyn FnMut() -> bool,
) -> Result<(), Error> {
    for function in module.functions() {
        if module.body(function).is_some_and(|f| f.polled) {
            module.edit(function, inline_polls).transpose()?;
        }
    }
    if !module.functions().any(|function| module.declaration(function).inline == Inline::Always) {
        return Ok(());
    }
    let (arena, mut scratch) = (Arena::new(module.memory()), Arena::new(module.memory()));
    let graph = CallGraph::new(module, &arena)?;
    let mut inliner = Inliner::new(module, &graph, Round::Forced, &arena)?;
    for &function in graph.order {
        if is_cancelled() {
            return Err(Error::Cancelled);
        }
        let inlined = module.edit(function, |f, module| {
            inliner.run(f, module)?;
            if inliner.is_candidate(f, module) { inliner.offer(f, &scratch) } else { Ok(()) }
        });
        inlined.transpose()?;
        scratch.reset();
    }
    Ok(())
}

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

/// Inlines the hot calls of small constructors that have no polls.
#[inline(never)]
pub(crate) fn inline_constructors(f: &mut Function<'_>, module: &Module<'_>) -> Fallible {
    let mut arena = Arena::new(f.memory());
    for inst in f.values().rev() {
        let Ok(callee) = callee_to_inline(f, module, inst) else { continue };
        let declaration = module.declaration(callee.id);
        let is_small = || {
            callee.blocks.len() <= policy::SMALL as usize
                && callee.entry_count() <= 4 * policy::SMALL as usize
                && callee.slots.is_empty()
        };
        if declaration.constructor.is_some()
            && declaration.inline != Inline::Never
            && !module.gets_polls(callee.id)
            && f.block_of(inst).is_some_and(|block| !f.blocks[block].cold)
            && f.deopt(inst).0.is_empty()
            && is_small()
        {
            // Its debug records stay behind, so that they cannot multiply.
            let records = copy::DebugCopy::Dropped { places: callee.places.len() };
            copy::splice(f, inst, callee, module, &mut SharedSlots::new(&arena), records, &arena)?;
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
        _ if data.is_tail => return Err(InlineError::TailCall),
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
    copy::splice(f, call, callee, module, shared, copy::DebugCopy::Kept, arena)
}
