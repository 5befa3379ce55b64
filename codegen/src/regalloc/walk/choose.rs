//! The heuristics: which register a value gets, and which value gives one up.

use super::super::{NEVER, VReg};
use super::Walk;
use crate::register::{Reg, RegSet};

/// The distance of every use that lies beyond the current loop is at least this.
const FAR: u64 = 1 << 32;
/// How many parameters ahead a value looks for a register that is already chosen.
const LOOKAHEAD: usize = 4;

impl Walk<'_, '_, '_> {
    /// The registers that `value` may be put in.
    #[inline]
    pub(super) fn class_of(&self, value: VReg) -> RegSet {
        self.state[value].kind.class().registers() & self.available
    }

    /// The register that would save `value` a move later.
    #[inline]
    pub(super) fn hint(&self, value: VReg) -> Option<Reg> {
        let own = &self.state[value];
        let (mut hint, mut next) = (own.hint, own.flows_to);
        for _ in 0..LOOKAHEAD {
            let Some(param) = next.get().map(|param| &self.state[param]) else { break };
            hint = param.hint.or(hint);
            next = param.flows_to;
        }
        hint
    }

    /// The best of `free` for `value`. Being in `near` would save a move now.
    #[inline]
    pub(super) fn choose(&self, value: VReg, free: RegSet, near: Option<Reg>) -> Option<Reg> {
        let lasting = free.narrowed_to(free - self.state[value].avoid);
        let hinted = |reg: Option<Reg>| reg.filter(|&reg| lasting.contains(reg));
        hinted(self.hint(value)).or(hinted(near)).or_else(|| {
            let unclaimed = lasting.narrowed_to(lasting - self.reserved);
            let unsaved = self.function.registers.caller_saved;
            unclaimed.narrowed_to(unsaved).narrowed_to(self.plan.used | unsaved).first()
        })
    }

    /// `hint`, if `value` should be copied there now though it could stay where its input is. A
    /// copy on an edge would be no cheaper, and may need a jump of its own.
    #[inline]
    pub(super) fn relocation(&self, value: VReg, hint: Option<Reg>) -> Option<Reg> {
        let status = &self.state[value];
        let free = self.available - self.state.occupied - status.avoid;
        hint.filter(|&hint| status.flows_to.is_some() && free.contains(hint))
    }

    /// How many instructions will run before `value` is next wanted.
    fn distance(&self, value: VReg) -> u64 {
        let (next_use, around) = (self.state[value].next_use, self.around);
        let latest_use = self.state[value].busy_until;
        if next_use < around.end {
            u64::from(next_use.saturating_sub(self.position))
        } else if self.is_invariant(value) && latest_use >= around.start {
            u64::from(around.end - self.position + latest_use.min(around.end) - around.start)
        } else {
            FAR + u64::from(next_use)
        }
    }

    fn is_invariant(&self, value: VReg) -> bool {
        self.liveness.ranges[value].first < self.around.start
    }

    /// How little it would hurt to take `value` out of its register.
    pub(super) fn eviction_score(&self, value: VReg) -> u64 {
        // An invariant is stored outside the loop, so only its reload counts.
        let needs_store = self.state.is_dirty(value) & !self.is_invariant(value);
        let cheapness = if self.state[value].is_constant { 4 } else { 2 - u64::from(needs_store) };
        (self.distance(value) + 1) * cheapness
    }

    /// The occupied one of `regs` whose value is the most dispensable.
    pub(super) fn victim(&self, regs: RegSet) -> Option<Reg> {
        let state = &self.state;
        (regs & state.occupied).iter().max_by_key(|&reg| self.eviction_score(state.holder(reg)))
    }

    /// A victim that is clearly more dispensable than `value`.
    pub(super) fn victim_for(&self, value: VReg, regs: RegSet) -> Option<Reg> {
        let bar = 2 * self.eviction_score(value);
        self.victim(regs).filter(|&reg| self.eviction_score(self.state.holder(reg)) > bar)
    }

    /// Whether `value` is wanted in this loop before a call could take its register away.
    pub(super) fn is_wanted_soon(&mut self, value: VReg) -> bool {
        while self.calls.last().is_some_and(|&call| call < self.position) {
            self.calls.split_off_last();
        }
        let next_call = self.calls.last().copied().filter(|&call| call < self.around.end);
        self.distance(value) <= u64::from(next_call.unwrap_or(NEVER) - self.position)
    }
}
