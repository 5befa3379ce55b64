//! Resolves statepoints, by rematerialising derived references or pairing them with their bases.
//!
//! ```text
//! before                       after
//!     d = offset object, x         call @g() statepoint
//!     call @g() statepoint         d = offset object, x
//!     store [d], x                 store [d], x
//! ```
//!
//! A derived reference that is cheap to make is made again where it is used, so that only its base
//! lives across. Any other gets an entry in [`Function::base_of`], and the collector moves the two as a
//! pair.
//!
//! Needs the safepoints in place, and is the last pass over the IR. Guarantees that no derived
//! reference is live across a safepoint without a base.

use stillpoint_mem::{Arena, Fallible, Packed, Table};

use super::bases::{Bases, DerivedSet};
use super::distances::{MOST_PAIRS, replace_pairs};
use super::epochs::Epochs;
use crate::analysis::{Flow, Unit, escaping, is_offset, step_back};
use crate::ir::{Function, Module, Type, Value};
use crate::{Error, cleanup};

/// The most offsets and casts in a cheap chain. At most one of its offsets is not a constant, since
/// each of those keeps a register busy, as the pair would. For a use in a deeper loop, none is.
const CHEAP_CHAIN: usize = 4;

#[inline(never)]
pub(crate) fn resolve_statepoints(Unit { f, module, flow, arena }: Unit) -> Result<(), Error> {
    if !prepare(f, module) {
        return Ok(());
    }
    let flow = flow.get(f)?;
    cleanup::clear_unreachable(f, &flow.cfg);
    let survey = rematerialise(f, flow, arena)?;
    if survey.copied {
        arena.reset();
        cleanup::remove_dead_code(f, &flow.cfg, arena)?;
    }
    if survey.needs_pairs {
        arena.reset();
        record_pairs(f, flow, arena)?;
        if f.bases.values().iter().filter(|base| base.is_some()).count() > MOST_PAIRS {
            arena.reset();
            replace_pairs(f, flow, arena)?;
        }
    }
    Ok(())
}

/// Takes the place of [`resolve_statepoints`] where the front end has promised that every derived reference
/// is an `offset`, and that none lives across a safepoint. A debug build holds it to that.
#[inline(never)]
pub(crate) fn mark_offsets(Unit { f, module, flow, arena }: Unit) -> Result<(), Error> {
    if !prepare(f, module) {
        return Ok(());
    }
    if cfg!(debug_assertions) {
        let Survey { copied, needs_pairs } = rematerialise(f, flow.get(f)?, arena)?;
        assert!(!copied && !needs_pairs, "a derived reference lives across a safepoint");
        let is_marked = |value| is_offset(f, value) || !f.is_derived(value);
        assert!(f.values().all(is_marked), "a derived reference is merged or cast");
        f.derived.raw().clear();
    }
    let count = f.value_count();
    f.derived.raw().resize(count, false)?;
    for value in f.values() {
        f.derived[value] = is_offset(f, value);
    }
    Ok(())
}

/// Forgets what an earlier compile found, and says whether `f` may have derived references.
fn prepare(f: &mut Function<'_>, module: &Module<'_>) -> bool {
    // Only a strategy can promise that nothing moves during a call.
    if module.strategy_of(f.id).is_none() {
        super::polls::mark_statepoints(f);
    }
    f.bases.raw().clear();
    f.derived.raw().clear();
    f.contents.offsets
}

#[derive(Default)]
struct Survey {
    copied: bool,
    needs_pairs: bool,
}

/// The offsets and casts that make `value`, last first, if they are few, and at most so many `variables`.
fn cheap_chain(
    f: &Function<'_>,
    value: Value,
    variables: usize,
) -> Option<heapless::Vec<Value, CHEAP_CHAIN>> {
    let (mut chain, mut at) = (heapless::Vec::new(), value);
    while let Some(from) = step_back(f, at) {
        chain.push(at).ok()?;
        at = from;
    }
    let is_variable = |&&step: &&Value| f.operands(step).get(1).is_some_and(|&by| !f[by].floats());
    (!chain.is_empty() && chain.iter().filter(is_variable).count() <= variables).then_some(chain)
}

/// Copies cheap chains to the uses that a safepoint separates from them. Also refuses a derived
/// reference where only a base may go, which the verifier has ruled out unless it was turned off.
fn rematerialise(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    arena: &Arena<'_>,
) -> Result<Survey, Error> {
    let derived = DerivedSet::new(f, &flow.cfg, arena)?;
    let epochs = Epochs::new(f, flow, arena)?;
    // The latest copy of each value, with the instruction that it was made for.
    let mut copies: Table<Value, (Packed<Value>, Value)> =
        arena.table(f.value_count(), (Packed::NONE, Function::CONTEXT))?;
    let (mut survey, originals) = (Survey::default(), f.values());
    let mut escape = None;
    let mut fresh = |f: &mut Function<'_>, value, user| {
        escape = escape.or(escaping(f, user).contains(&value).then_some(user));
        survey.needs_pairs |= f.is_safepoint(user);
        if !epochs.separate(f, value, user) {
            return Ok(value);
        }
        if let (copy, earlier) = copies[value]
            && let Some(copy) = copy.get()
            && f.block_of(earlier) == f.block_of(user)
            && !epochs.separate(f, earlier, user)
        {
            return Ok(copy);
        }
        // What has been hoisted out of a loop would be added up again in each iteration.
        let depth = |inst| f.block_of(inst).map_or(0, |block| flow.loops.depth(block));
        let variables = usize::from(depth(user) <= depth(value));
        let Some(chain) = cheap_chain(f, value, variables) else {
            survey.needs_pairs = true;
            return Ok(value);
        };
        let mut copy = f.operands(chain[chain.len() - 1])[0];
        survey.needs_pairs |= derived.contains(copy);
        for &step in chain.iter().rev() {
            let from = core::mem::replace(&mut copy, f.insert(f[step], Type::Ref, user)?);
            f.operands_mut(copy)[0] = from;
        }
        (copies[value], survey.copied) = ((copy.into(), user), true);
        Ok(copy)
    };

    for &block in flow.cfg.rpo() {
        f.rewrite_uses(block, arena, |_, value| derived.contains(value), &mut fresh)?;
    }
    if let Some(inst) = escape {
        let source = f.places_of(inst).next().map(|place| place.source);
        return Err(Error::DerivedEscapes { function: f.id, source });
    }
    f.derived.raw().resize(originals.len(), false)?;
    derived.iter().for_each(|value| f.derived[value] = true);
    // All that has been added since is a copy. That of a cast is derived only if its operand is.
    for copy in f.values().skip(f.derived.len()) {
        let is_derived = is_offset(f, copy) || f.is_derived(f.operands(copy)[0]);
        f.derived.raw().push(is_derived)?;
    }
    Ok(survey)
}

/// Records the base of each derived reference that is still live across a safepoint.
fn record_pairs(f: &mut Function<'_>, flow: &Flow<'_>, arena: &Arena<'_>) -> Fallible {
    let derived = DerivedSet::new(f, &flow.cfg, arena)?;
    let epochs = Epochs::new(f, flow, arena)?;
    let mut paired = arena.bits(f.value_count())?;
    for &block in flow.cfg.rpo() {
        f.for_each_use(block, arena, |value, user| {
            if derived.contains(value) && (f.is_safepoint(user) || epochs.separate(f, value, user))
            {
                paired.insert(value);
            }
        })?;
    }

    let mut bases = Bases::new(f, &derived, arena)?;
    let count = f.value_count();
    f.bases.raw().resize(count, Packed::NONE)?;
    for value in paired.iter() {
        f.bases[value] = bases.of(f, value)?.into();
    }
    if bases.finish(f)? {
        // A parameter that was already there may be the very base that has been added.
        let is_base =
            |f: &Function<'_>, param| f.ty(param) == Type::Ref && !derived.contains(param);
        cleanup::merge_equal_params(f, &flow.cfg, &is_base, arena)?;
        f.resolve_aliases();
        for value in paired.iter() {
            f.bases[value] = f.base_of(value).map(|base| f.resolve(base)).into();
        }
    }
    Ok(())
}
