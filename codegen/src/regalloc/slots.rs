//! Spill slots.
//!
//! A parameter that lives in memory shares a slot with its arguments where they do not interfere,
//! which removes the copies between them. Each such web is then one interval, and a linear scan
//! gives webs whose intervals are disjoint the same slot. References get the lowest numbers, so the
//! sets in stack maps stay narrow.
//!
//! ```text
//!     jump next(a)       slot(a) -> slot(p) is no move:
//! next(p):               `a` dies where `p` starts, so they form one web
//! ```

use stillpoint_mem::{Arena, Fallible, Id, Table, sort};

use super::liveness::{LiveRange, Liveness};
use super::walk::Decisions;
use super::{Assigned, SlotInfo, SpillSlot, VFunction, VOrigin, VReg, VType};

/// The most pairs of values that are compared to join two webs.
const PAIRS: u32 = 64;
/// The most instructions or arguments that are searched for a use, to compare one pair.
const SEARCH: usize = 64;

/// A value that needs a slot, as a member of a web.
#[derive(Clone, Copy)]
struct WebMember {
    value: VReg,
    /// The member that stands for the web, in whose entry the fields below are kept.
    leader: u32,
    /// The members of a web form a ring.
    next: u32,
    size: u32,
    first: u32,
    last: u32,
    slot: SpillSlot,
}

pub struct SlotMap<'s> {
    members: &'s mut [WebMember],
    member_of: Table<'s, VReg, u32>,
    /// How many slots are for references.
    pub references: usize,
}

impl<'s> SlotMap<'s> {
    /// Gives a slot to each value that the plan spills, and describes the slots in `out`.
    #[inline(never)]
    pub fn assign<'o>(
        liveness: &Liveness<'_>,
        plan: &Decisions<'_>,
        arena: &'s Arena<'s>,
        out: &'o Arena<'o>,
    ) -> Fallible<(Self, &'o [SlotInfo])> {
        let (function, mut members) = (&liveness.function, arena.vec());
        members.reserve_exact(plan.spilled.len())?;
        let values = if plan.spilled.is_empty() { 0 } else { function.values.len() };
        let mut member_of = arena.table(values, 0)?;
        for (index, &value) in (0..).zip(plan.spilled.iter()) {
            let LiveRange { first, last, .. } = liveness.ranges[value];
            let (leader, next, slot) = (index, index, SpillSlot(0));
            members.push(WebMember { value, leader, next, size: 1, first, last, slot })?;
            member_of[value] = index;
        }
        let mut slots = SlotMap { members: members.into_slice(), member_of, references: 0 };
        for (_, copy) in plan.moves.iter() {
            if let (Assigned::Slot(from), Assigned::Slot(to)) = (copy.from, copy.to) {
                slots.try_join(liveness, VReg(from.0), VReg(to.0));
            }
        }
        let infos = slots.pack(function, arena, out)?;
        Ok((slots, infos))
    }

    fn leader(&self, value: VReg) -> u32 {
        self.members[self.member_of[value] as usize].leader
    }

    /// The slot of a value that has one.
    #[inline]
    pub fn of(&self, value: VReg) -> SpillSlot {
        self.members[self.leader(value) as usize].slot
    }

    /// Replaces the slot that a value names for itself by the real one.
    #[inline]
    pub fn resolve(&self, location: Assigned) -> Assigned {
        match location {
            Assigned::Slot(own) => Assigned::Slot(self.of(VReg(own.0))),
            other => other,
        }
    }

    fn web(&self, leader: u32) -> impl Iterator<Item = VReg> {
        let next = move |&index: &u32| {
            Some(self.members[index as usize].next).filter(|&next| next != leader)
        };
        core::iter::successors(Some(leader), next).map(|index| self.members[index as usize].value)
    }

    fn try_join(&mut self, liveness: &Liveness<'_>, arg: VReg, param: VReg) {
        let function = &liveness.function;
        let (kept, joined) = (self.leader(arg), self.leader(param));
        let (a, b) = (self.members[kept as usize], self.members[joined as usize]);
        if kept == joined
            || a.size * b.size > PAIRS
            || function.kind(arg) != function.kind(param)
            || matches!(function.value(arg).origin, VOrigin::Incoming(_))
            || self.web(kept).any(|a| self.web(joined).any(|b| interfere(liveness, a, b)))
        {
            return;
        }
        let mut index = joined;
        for _ in 0..b.size {
            self.members[index as usize].leader = kept;
            index = self.members[index as usize].next;
        }
        self.members[joined as usize].next = a.next;
        let (first, last) = (a.first.min(b.first), a.last.max(b.last));
        self.members[kept as usize] =
            WebMember { next: b.next, size: a.size + b.size, first, last, ..a };
    }

    fn pack<'o>(
        &mut self,
        function: &VFunction<'_>,
        arena: &Arena<'_>,
        out: &'o Arena<'o>,
    ) -> Fallible<&'o [SlotInfo]> {
        // An event sorts by whether it is for a number, by position, and with ends before starts.
        const STARTS: u64 = 1 << 32;
        let mut events = arena.vec::<u64>();
        events.reserve_exact(2 * self.members.len())?;
        for (index, web) in
            (0..).zip(self.members.iter()).filter(|&(index, web)| web.leader == index)
        {
            let key = u64::from(!function.kind(web.value).is_reference()) << 63 | u64::from(index);
            events.push(key | u64::from(web.first) << 33 | STARTS)?;
            events.push(key | u64::from(web.last + 1) << 33)?;
        }
        sort(&mut events);

        let mut infos = out.vec();
        // The free slots of each type. Integers and doubles share theirs.
        let mut free = [(); VType::Ref2 as usize + 1].map(|()| arena.vec());
        for &event in events.iter() {
            let web = &mut self.members[event as u32 as usize];
            let info = function.value(web.value);
            let kind = if info.kind == VType::F64 { VType::I64 } else { info.kind };
            let pool = &mut free[kind as usize];
            let incoming = if let VOrigin::Incoming(at) = info.origin { Some(at) } else { None };
            if event & STARTS == 0 {
                pool.extend(incoming.is_none().then_some(web.slot))?;
            } else if let Some(slot) = incoming.map_or_else(|| pool.pop(), |_| None) {
                web.slot = slot;
            } else {
                web.slot = SpillSlot::new(infos.len());
                self.references += usize::from(info.kind.is_reference());
                infos.push(SlotInfo { bytes: info.kind.bytes(), incoming })?;
            }
        }
        Ok(infos.into_slice())
    }
}

/// Whether one of two values may be live where the other is defined.
fn interfere(liveness: &Liveness<'_>, a: VReg, b: VReg) -> bool {
    let Liveness { function, ranges, .. } = liveness;
    let (old, new) = if ranges[a].first <= ranges[b].first { (a, b) } else { (b, a) };
    let (older, newer) = (&ranges[old], &ranges[new]);
    if older.last < newer.first {
        return false;
    }
    let block = newer.block as usize;
    if older.block != newer.block && !liveness.is_live_in(old, block) {
        return false;
    }
    let rest = newer.first as usize..function.blocks[block].insts.end as usize;
    let needs = |value: VReg| value == old || function.base_of(value) == Some(old);
    let edges = function.edges_of(block);
    rest.len() + edges.len() > SEARCH
        || edges.iter().any(|edge| edge.args.range().len() > SEARCH)
        || !liveness.is_exact(old)
        || rest.flat_map(|inst| function.operands_of(inst)).any(|operand| needs(operand.value))
        || edges.iter().any(|edge| {
            liveness.is_live_in(old, edge.target as usize)
                || function.list(edge.args).iter().any(|&arg| needs(arg))
        })
}
