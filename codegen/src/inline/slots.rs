//! The room that inlined callees take in their caller's frame.
//!
//! Two calls of one function never run at the same time, so their callees can have the same slots:
//!
//! ```text
//! func @a { slot $x size 32 }                       func @f {
//! func @b { slot $y size 48 }             becomes       slot $shared size 48
//! func @f { call @a(), call @b() }                  }
//! ```
//!
//! Every map lists all the roots of all slots, so only slots with the same roots are shared. A callee
//! clears its roots as it is entered, and the rest of a slot starts undefined.
//!
//! Those slots are still there while the caller makes its other calls, so inlining can deepen the
//! stack. [`Chains`] bounds that.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Table};

use crate::ir::{CallKind, Func, Function, Module, Param, Slot, SlotData, limits};

/// How many shared slots are tried for each of a callee's, which keeps the search linear.
const WINDOW: usize = 16;
/// The bytes of slots that inlining by size may add to a frame that is in the middle of a chain of calls.
const INNER_BYTES: u64 = 64;
/// The same for a frame whose callees call nothing, of which a chain has only one.
const LAST_BYTES: u64 = 1088;

/// The slots that a copy of `callee` needs: its own, then one for each argument in memory.
pub(super) fn needed_by<'f>(
    callee: &'f Function<'_>,
    params: &'f [Param],
) -> impl Iterator<Item = SlotData> + 'f {
    let copies = params.iter().filter_map(|&param| match param {
        Param::InMemory { size, align } => Some(SlotData::plain(size, align)),
        Param::Value(_) => None,
    });
    callee.slots.values().iter().copied().chain(copies)
}

/// What a slot counts for.
fn bytes(slot: &SlotData) -> u64 {
    u64::from(slot.size).next_multiple_of(16)
}

/// The bytes of slots that `f` can gain and stay valid.
pub(super) fn room_in(f: &Function<'_>) -> u64 {
    limits::SLOT_BYTES.saturating_sub(f.slots.values().iter().map(bytes).sum())
}

fn have_same_roots(a: &SlotData, b: &SlotData) -> bool {
    a.roots == b.roots && (a.roots == 0 || (a.roots_at, a.root_mask) == (b.roots_at, b.root_mask))
}

/// The slots that one function has gained from inlined calls. None of those calls may have come
/// from inlining another of them.
pub(crate) struct SharedSlots<'s> {
    slots: ArenaVec<'s, Slot>,
    bytes: u64,
}

impl<'s> SharedSlots<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Self {
        SharedSlots { slots: arena.vec(), bytes: 0 }
    }

    /// Takes the first of the `free` slots that can stand for `needed`, and all those before it.
    fn take(f: &Function<'_>, free: &mut &[Slot], needed: &SlotData) -> Option<Slot> {
        let mut tried = free.iter().take(WINDOW);
        let position = tried.position(|&slot| have_same_roots(&f.slots[slot], needed))?;
        let slot = free[position];
        *free = &free[position + 1..];
        Some(slot)
    }

    /// Whether one more callee can have what it `needs` without these slots growing past `most` bytes.
    pub(super) fn can_hold(
        &self,
        f: &Function<'_>,
        needs: impl Iterator<Item = SlotData>,
        most: u64,
    ) -> bool {
        let mut free = &self.slots[..];
        let growth = needs.map(|needed| {
            let present = Self::take(f, &mut free, &needed).map_or(0, |slot| bytes(&f.slots[slot]));
            bytes(&needed).saturating_sub(present)
        });
        growth.sum::<u64>() <= most.saturating_sub(self.bytes)
    }

    /// Gives a callee what it `needs`, in the same order.
    pub(super) fn assign<'a>(
        &mut self,
        f: &mut Function<'_>,
        needs: impl Iterator<Item = SlotData>,
        arena: &'a Arena<'_>,
    ) -> Fallible<&'a [Slot]> {
        let (mut free, first_new) = (&self.slots[..], f.slots.len());
        let mut assigned = arena.vec();
        for needed in needs {
            let shared = Self::take(f, &mut free, &needed);
            f.contents.shared_slots |= shared.is_some();
            let slot = shared.map_or_else(|| f.slots.push(SlotData { size: 0, ..needed }), Ok)?;
            let data = &mut f.slots[slot];
            self.bytes += bytes(&needed).saturating_sub(bytes(data));
            (data.size, data.align) = (data.size.max(needed.size), data.align.max(needed.align));
            assigned.push(slot)?;
        }
        self.slots.extend(f.slots.ids().skip(first_new))?;
        Ok(assigned.into_slice())
    }
}

#[derive(Clone, Copy, Default)]
struct ChainLink {
    /// The function's position in the order of inlining, which has callees first.
    position: u32,
    /// The latest position of all that it calls, however deep.
    latest: u32,
    /// Whether it still calls compiled code after inlining.
    makes_calls: bool,
}

/// Where each function can be in a chain of calls.
pub(super) struct Chains<'s> {
    links: Table<'s, Func, ChainLink>,
}

/// The callee of each call in `f` that may put frames of the module on the stack, or `None` if the
/// call is indirect.
fn callees<'f>(f: &'f Function<'_>, module: &'f Module<'_>) -> impl Iterator<Item = Option<Func>> {
    let calls = f.values().filter(|&inst| f.is_placed(inst)).filter_map(|inst| f.call(inst));
    calls
        .filter(|call| match call.data.callee {
            Some(callee) => callee == f.id || module.is_defined(callee),
            None => call.data.kind == CallKind::Compiled,
        })
        .map(|call| call.data.callee)
}

impl<'s> Chains<'s> {
    pub fn new(module: &Module<'_>, order: &[Func], arena: &'s Arena<'s>) -> Fallible<Self> {
        let mut links = arena.table(module.functions().len(), ChainLink::default())?;
        (1..).zip(order).for_each(|(position, &function)| links[function].position = position);
        Ok(Chains { links })
    }

    /// The bytes of slots that inlining by size may add to `f`, which is next in the order.
    pub fn allowance(&mut self, f: &Function<'_>, module: &Module<'_>) -> u64 {
        let (mut count, mut latest, mut goes_on) = (0, 0, false);
        for callee in callees(f, module) {
            let link = callee.map(|callee| self.links[callee]);
            latest = link.map_or(latest, |link| latest.max(link.position).max(link.latest));
            goes_on |= link.is_none_or(|link| link.makes_calls);
            count += 1;
        }
        let this = &mut self.links[f.id];
        (this.latest, this.makes_calls) = (latest, count != 0);
        match count {
            // The callee's frame would be on top of this one whenever any is.
            1 => u64::MAX,
            // Only a cycle leads to a function that does not come earlier.
            _ if latest >= this.position => 0,
            _ if goes_on => INNER_BYTES,
            _ => LAST_BYTES,
        }
    }

    /// Notes which calls inlining has left in `f`.
    pub fn settle(&mut self, f: &Function<'_>, module: &Module<'_>) {
        self.links[f.id].makes_calls = callees(f, module).next().is_some();
    }
}
