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

use stillpoint_mem::{Arena, Fallible, Groups, Id, Packed, Table, sort};

use super::liveness::{LiveRange, Liveness};
use super::walk::Decisions;
use super::{Allocation, SlotInfo, SpillSlot, VFunction, VOrigin, VReg, VType};

/// The most pairs of values that are compared to join two webs.
const PAIRS: u32 = 64;
/// The most instructions or arguments that are searched for a use, to compare one pair.
const SEARCH: usize = 64;

/// So many instructions have their events sorted together.
const RUN: usize = 32;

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

/// The slot of each value that has one.
pub struct SlotMap<'s> {
    slots: &'s [Packed<SpillSlot>],
    /// How many slots are for references.
    pub references: usize,
}

impl SlotMap<'_> {
    #[inline]
    pub fn of(&self, value: VReg) -> SpillSlot {
        self.slots[value.index()].get().expect("the value is spilled")
    }
}

/// Gives a slot to each value that the plan spills, and describes the slots in `allocation`.
#[inline(never)]
pub fn assign<'o>(
    liveness: &Liveness<'_>,
    plan: &Decisions<'_>,
    allocation: &mut Allocation<'o>,
    out: &'o Arena<'o>,
) -> Fallible<SlotMap<'o>> {
    if plan.spilled.is_empty() {
        return Ok(SlotMap { slots: &[], references: 0 });
    }
    let (function, arena) = (&liveness.function, &Arena::new(out.memory()));
    let (mut members, mut member_of) = (arena.vec(), arena.table(function.values.len(), u32::MAX)?);
    members.reserve_exact(plan.spilled.len())?;
    for (index, &value) in (0..).zip(plan.spilled.iter()) {
        let LiveRange { first, last, .. } = liveness.ranges[value];
        let (leader, next, slot) = (index, index, SpillSlot(0));
        members.push(WebMember { value, leader, next, size: 1, first, last, slot })?;
        member_of[value] = index;
    }
    let mut webs = Webs { members: members.into_slice(), member_of };
    for copy in plan.moves.iter().filter(|copy| copy.to.is_none() && copy.from.is_none()) {
        if !function.is_constant(copy.source) {
            webs.try_join(liveness, copy.source, copy.destination);
        }
    }
    let references;
    (allocation.slots, references) = webs.pack(function, arena, out)?;
    let slots = out.slice(function.values.len(), Packed::NONE)?;
    for member in webs.members.iter() {
        slots[member.value.index()] = webs.members[member.leader as usize].slot.into();
    }
    allocation.value_slots = slots;
    Ok(SlotMap { slots, references })
}

struct Webs<'s> {
    members: &'s mut [WebMember],
    member_of: Table<'s, VReg, u32>,
}

impl Webs<'_> {
    fn leader(&self, value: VReg) -> u32 {
        self.members[self.member_of[value] as usize].leader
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

    /// Gives each web a slot. Returns the slots, and how many of them are for references.
    fn pack<'o>(
        &mut self,
        function: &VFunction<'_>,
        arena: &Arena<'_>,
        out: &'o Arena<'o>,
    ) -> Fallible<(&'o [SlotInfo], usize)> {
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
        // A counting sort into short runs of instructions leaves little to compare.
        let runs = function.insts.len() / RUN + 2;
        let run_of = |event: u64| {
            (event >> 63) as u32 * runs as u32 + (event << 1 >> 34) as u32 / RUN as u32
        };
        let by_run = Groups::new(2 * runs, events.iter().map(|&it| (run_of(it), it)), arena)?;
        events.clear();
        for run in (0..2 * runs as u32).map(|run| by_run.get(run)).filter(|run| !run.is_empty()) {
            let start = events.len();
            events.extend_from_slice(run)?;
            sort(&mut events[start..]);
        }

        let (mut infos, mut references) = (out.vec(), 0);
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
                references += usize::from(info.kind.is_reference());
                infos.push(SlotInfo { bytes: info.kind.bytes(), incoming })?;
            }
        }
        Ok((infos.into_slice(), references))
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
