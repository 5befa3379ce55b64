//! Picks the calls to inline, in two [rounds](Round). In each, callees come before their callers, so
//! each is inlined in its final form and the copies are not looked at again.

use stillpoint_mem::{Arena, BitSet, Fallible, Groups, Table};

use super::callee_to_inline;
use super::copy::{self, DebugCopy};
use super::slots::{self, Chains, SharedSlots};
use crate::ir::{Func, Function, Inline, Module, Value, limits};

/// A callee of at most this size is about as long as its call, and is inlined in cold code too.
const TINY: u32 = 8;
/// A callee of at most this size is inlined.
pub(super) const SMALL: u32 = 96;
/// So is an internal one of at most this size that is called from one place only.
const SOLE: u32 = 1024;
/// A copy of a function that calls itself saves only the outermost of its calls. So such a function is not
/// inlined if more than this many places refer to it.
const RECURSIVE_REFERENCES: u32 = 6;
/// A slot counts as one instruction for this many bytes, since recursion multiplies frames.
const SLOT_BYTES: u32 = 16;
/// Inlining by size adds at most this many instructions to a module, plus `GROWTH` times those of the
/// callers. Calls that must always be inlined may add `FORCED` times that.
const ALLOWANCE: usize = 4096;
const GROWTH: usize = 2;
const FORCED: usize = 16;
/// A copy also brings the callee's operands, edges, slots and source places, of which one instruction can
/// have any number. This many of them count as one instruction.
const ENTRIES: usize = 8;
/// Debug records must not change the code, so they have a budget of their own, past which a copy goes
/// without them: this many for each record of the module and each instruction that `GROWTH` allows.
const RECORDS: usize = 16;

/// Which calls are inlined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Round {
    /// Those to `always_inline` functions. Whether a module is valid can depend on which of them there
    /// is room for, so this comes before anything in which the tiers differ.
    Forced,
    /// Those to small functions, on the opt tier.
    BySize,
}

/// Who calls whom, or takes whose address.
pub(crate) struct CallGraph<'s> {
    /// The functions that the module exports or that those refer to, callees first.
    pub order: &'s [Func],
    seen: BitSet<'s, Func>,
    references: Table<'s, Func, u32>,
}

impl<'s> CallGraph<'s> {
    #[inline(never)]
    pub fn new(module: &Module<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let mut pairs = arena.vec();
        for f in module.bodies() {
            for callee in f.calls.values().iter().filter_map(|call| call.callee) {
                // How often a function is called matters only if it can be inlined.
                if module.is_defined(callee) || pairs.last() != Some(&(f.id, callee)) {
                    pairs.push((f.id, callee))?;
                }
            }
            // An address counts where code uses it, and not where only a debug record does.
            for block in f.blocks.ids().filter(|_| f.contents.addresses) {
                pairs.extend(
                    f.addresses_in(block, arena)?.iter().map(|&function| (f.id, function)),
                )?;
            }
            pairs.extend(module.poll_of(f.id).map(|poll| (f.id, poll)))?;
        }
        let count = module.functions().len();
        let callees = Groups::from_pairs(count, &pairs, arena)?;
        let mut references = arena.table(count, 0)?;
        let mut seen: BitSet<Func> = arena.bits(count)?;
        let (mut order, mut stack) = (arena.vec(), arena.vec());
        for root in module.functions().filter(|&root| !module.declaration(root).internal) {
            if seen.insert(root) {
                stack.push((root, callees[root].iter()))?;
            }
            while let Some((function, rest)) = stack.last_mut() {
                if let Some(&callee) = rest.next() {
                    references[callee] += 1;
                    if seen.insert(callee) {
                        stack.push((callee, callees[callee].iter()))?;
                    }
                } else {
                    order.extend(module.is_defined(*function).then_some(*function))?;
                    stack.pop();
                }
            }
        }
        Ok(CallGraph { order: order.into_slice(), seen, references })
    }

    /// The functions that the module exports or that those refer to, in the order declared.
    pub fn reached(&self) -> impl Iterator<Item = Func> {
        self.seen.iter()
    }
}

/// The body that the pass may put in the place of `call`, if it comes earlier in the order.
fn inlinable<'m, 'a>(
    f: &Function<'_>,
    module: &'m Module<'a>,
    call: Value,
) -> Option<&'m Function<'a>> {
    let body = callee_to_inline(f, module, call).ok()?;
    let would_lose_polls = f.polled && !body.polled && module.gets_polls(body.id);
    // Polls are inlined by a pass of their own, so that it makes no difference who placed them.
    // So are constructors, once escape analysis has seen their calls.
    let is_put_off = module.is_poll(body.id) || module.declaration(body.id).constructor.is_some();
    (!would_lose_polls && !is_put_off).then_some(body)
}

/// A function that is ready to be inlined.
#[derive(Clone, Copy)]
struct Offer {
    /// About how much code it is.
    size: u32,
    /// How much else a copy brings. See [`ENTRIES`].
    entries: usize,
    /// How many source places its code has.
    places: usize,
}

/// What the pass keeps from one function to the next.
pub(crate) struct Inliner<'s> {
    graph: &'s CallGraph<'s>,
    round: Round,
    offers: Table<'s, Func, Option<Offer>>,
    chains: Chains<'s>,
    added: usize,
    budget: usize,
    /// The debug records that the module began with, and those that copies have brought.
    own_records: usize,
    added_records: usize,
}

impl<'s> Inliner<'s> {
    pub fn new(
        module: &Module<'_>,
        graph: &'s CallGraph<'s>,
        round: Round,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let offers = arena.table(module.functions().len(), None)?;
        let chains = Chains::new(module, graph.order, arena)?;
        let bodies = graph.order.iter().filter_map(|&function| module.body(function));
        Ok(Inliner {
            graph,
            round,
            offers,
            chains,
            added: 0,
            budget: ALLOWANCE,
            own_records: bodies.map(|f| f.debug_records.len()).sum(),
            added_records: 0,
        })
    }

    /// Whether `f` may be inlined somewhere in this round.
    pub fn is_candidate(&self, f: &Function<'_>, module: &Module<'_>) -> bool {
        self.graph.references[f.id] > 0
            && match module.declaration(f.id).inline {
                Inline::Always => self.round == Round::Forced,
                Inline::Auto => {
                    let calls_itself = || f.calls.values().iter().any(|it| it.callee == Some(f.id));
                    self.round == Round::BySize
                        && !(self.graph.references[f.id] > RECURSIVE_REFERENCES && calls_itself())
                        && f.instruction_count() <= 3 * self.limit(module, f.id) as usize
                }
                Inline::Never => false,
            }
    }

    /// Makes `f`, as it is now, available to its callers.
    pub fn offer(&mut self, f: &mut Function<'_>, scratch: &Arena<'_>) -> Fallible {
        // Each copy takes all the places along, so dead ones would pile up along a chain of calls.
        let places = f.compact_places(scratch)?;
        let insts = f.instruction_count() as u32;
        let slots = f.slots.values().iter().map(|slot| slot.size / SLOT_BYTES);
        let size = slots.fold(insts, u32::saturating_add);
        self.offers[f.id] = Some(Offer { size, entries: f.entry_count() + places, places });
        Ok(())
    }

    /// Whether any function was offered. If none was, the pass has changed nothing.
    pub fn has_offers(&self) -> bool {
        self.offers.values().iter().any(Option::is_some)
    }

    fn limit(&self, module: &Module<'_>, callee: Func) -> u32 {
        let is_sole = module.declaration(callee).internal && self.graph.references[callee] == 1;
        if is_sole { SOLE } else { SMALL }
    }

    /// What inlining `inst` takes from the budget, if it is a call that should be inlined.
    fn cost_if_wanted(&self, f: &Function<'_>, module: &Module<'_>, inst: Value) -> Option<usize> {
        let (call, block) = (f.call(inst)?, f.block_of(inst)?);
        let callee = call.data.callee?;
        let Offer { size, entries, .. } = self.offers[callee]?;
        let body = inlinable(f, module, inst)?;
        // Each of the callee's calls gets the deopt state of this one, as does each poll that has any.
        let polls = if body.contents.polls { body.deopt_frames.len() } else { 0 };
        let inherited = (body.calls.len() + polls) * (call.deopt.len() + call.frames.len());
        // In a function or a copy of one that gets no polls, the callee would lose its own.
        let is_unpolled = f.blocks[block].no_polls
            || module.declaration(f.id).strategy.is_some() && !module.gets_polls(f.id);
        let (budget, limit) = match self.round {
            Round::Forced => (FORCED * self.budget, u32::MAX),
            Round::BySize if is_unpolled && module.gets_polls(callee) => return None,
            Round::BySize if f.blocks[block].cold => (self.budget, TINY),
            Round::BySize => (self.budget, self.limit(module, callee)),
        };
        // The callee has no more deopt values than entries.
        let stays_valid = inherited == 0 || call.deopt.len() + entries <= limits::DEOPT_VALUES;
        let is_wanted = size <= limit && self.added + inherited / ENTRIES < budget && stays_valid;
        is_wanted.then(|| (size as usize).max((entries + inherited) / ENTRIES))
    }

    /// Pays for the debug records of one more copy of `callee`, and their places, if it can.
    fn pay_for_records(&mut self, callee: &Function<'_>) -> DebugCopy {
        let places = self.offers[callee.id].map_or(callee.places.len(), |offer| offer.places);
        let total = self.added_records + callee.debug_records.len() + callee.places.len() - places;
        if total > RECORDS * (self.own_records + self.budget) {
            return DebugCopy::Dropped { places };
        }
        self.added_records = total;
        DebugCopy::Kept
    }

    #[inline(never)]
    pub fn run(&mut self, f: &mut Function<'_>, module: &Module<'_>) -> Fallible {
        let mut callees = f.calls.values().iter().filter_map(|call| call.callee);
        let has_offers = callees.any(|callee| self.offers[callee].is_some());
        if !has_offers && self.graph.references[f.id] == 0 {
            return Ok(());
        }
        // This also notes what the callers of `f` will ask of it.
        let allowance = self.chains.allowance(f, module);
        if !has_offers {
            return Ok(());
        }
        self.budget += GROWTH * f.instruction_count();
        let (mut arena, lasting) = (Arena::new(f.memory()), Arena::new(f.memory()));
        let (mut shared, room) = (SharedSlots::new(&lasting), slots::room_in(f));
        // Last first, so that cutting a block at each of its calls moves each instruction once.
        for inst in f.values().rev() {
            let Some(cost) = self.cost_if_wanted(f, module, inst) else { continue };
            let Some(callee) = inlinable(f, module, inst) else { continue };
            let needs = slots::needed_by(callee, module.signature_of(callee.id).params());
            let most = if self.round == Round::Forced { room } else { room.min(allowance) };
            if shared.can_hold(f, needs, most) {
                let records = self.pay_for_records(callee);
                copy::splice(f, inst, callee, module, &mut shared, records, &arena)?;
                self.added += cost;
                arena.reset();
            } else {
                // Finding that out took a look at each slot, which the budget has to bound too.
                self.added += callee.slots.len() / ENTRIES;
            }
        }
        self.chains.settle(f, module);
        Ok(())
    }
}
