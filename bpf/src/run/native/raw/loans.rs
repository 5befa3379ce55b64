//! The descriptors of lent memory. One that a pointer may outlive is an object of the heap, and
//! any other is reused by the next call.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use stillpoint_mem::{Fallible, Id, Map, Memory, Vec};

use super::owner::RawOwner;
use super::{NativeInstance, OwnerRef, Pointer, Root, UpcallArguments};
use crate::abi::state::{
    ADDRESS_RING, Descriptor, ENTRY_ADDRESS, EntryLoan, LENT, LoanBody, Prefix, READ_ONLY,
};
use crate::abi::{FRAME_ALIGN, GAP, ObjectId, Placement};
use crate::model::{FaultKind, LentMemory, Limits, LoanKey, PACKET_ADDRESS, Trap};
use crate::run::engine::{EntryLoans, KeptRecords};

/// The descriptors in one block of the pool.
const BLOCK: usize = 32;
/// The pool's memory is given back if a collection would look at no more than this many times as much.
const COLLECTION_RATIO: usize = 4;

pub(super) struct Loans<'a> {
    /// Whether the running call has any that must be ended.
    pub are_open: bool,
    /// What helpers have lent in this call. One that a helper has ended has no root.
    lent: Map<'a, LoanKey, Option<Root>>,
    /// How many descriptors that has taken.
    count: usize,
    /// Blocks never move. A dead object may still point into one, until the next full collection.
    pool: Vec<'a, Vec<'a, Descriptor>>,
    max: usize,
    kept: KeptRecords,
    /// Whether the code reads the `limits` of the entry loans.
    has_limits: bool,
}

/// The entry that the state is set up for.
#[derive(Clone, Copy)]
pub(super) struct SelectedEntry {
    pub entry: usize,
    /// What it gets in `r1`.
    context: ObjectId,
    /// The offset in the state of the loan that differs from call to call: the packet if there is one, and
    /// otherwise the context.
    input_at: u32,
    /// Beside a packet, the context of the last call.
    fixed_context: Option<LentMemory>,
    /// Whether the entry's loans stay open from one call to the next.
    pub is_lean: bool,
    /// Whether a call has more to do than to store where its input is.
    pub needs_preparing: bool,
    /// Whether that is just to give it its fuel.
    pub needs_only_fuel: bool,
}

impl SelectedEntry {
    pub const NONE: Self = SelectedEntry {
        entry: usize::MAX,
        context: ObjectId::MEMORY,
        input_at: 0,
        fixed_context: None,
        is_lean: false,
        needs_preparing: true,
        needs_only_fuel: false,
    };
}

impl<'a> Loans<'a> {
    pub fn new(limits: &Limits, has_limits: bool, memory: Memory<'a>) -> Self {
        let (max, kept) = (limits.max_loans(), KeptRecords::of(limits));
        let (lent, pool) = (Map::new(memory), Vec::new(memory));
        Loans { are_open: false, lent, count: 0, pool, max, kept, has_limits }
    }

    /// Takes the memory for all the loans that there can be, if the limits say that it is reserved.
    pub fn reserve(&mut self) -> Fallible {
        let loans = self.kept.reserved(self.max);
        self.lent.reserve_for_any(loans)?;
        (0..loans.div_ceil(BLOCK)).try_for_each(|_| self.add_block())
    }

    fn add_block(&mut self) -> Fallible {
        self.pool.push(Vec::filled(BLOCK, Descriptor::default(), *self.pool.allocator())?)
    }

    /// Keeps the descriptors that are in use. No dead object may point at the others.
    pub fn shrink_pool(&mut self) {
        let blocks = self.kept.0.max(self.count).div_ceil(BLOCK);
        if blocks < self.pool.len() {
            self.pool.truncate(blocks);
            // If the allocator refuses, the room merely stays.
            let _ = self.pool.shrink(0);
        }
    }

    fn next_in_pool(&mut self) -> Fallible<*mut Descriptor> {
        let block = self.count / BLOCK;
        if block == self.pool.len() {
            self.add_block()?;
        }
        Ok(&raw mut self.pool[block][self.count % BLOCK])
    }
}

#[inline]
fn loan_of(memory: LentMemory) -> LoanBody {
    let (data, len, _) = memory.parts();
    LoanBody { data, len, packet: 0 }
}

impl NativeInstance<'_> {
    #[inline]
    fn next_address(&self, len: u64, align: u64) -> u64 {
        let ring = &self.state().ring;
        let position = (ring.get() % ADDRESS_RING).next_multiple_of(align);
        ring.set((position + len + GAP).next_multiple_of(FRAME_ALIGN.into()));
        ADDRESS_RING + position
    }

    /// Unchecked code sees the real address.
    #[inline]
    fn address_for(&self, loan: LoanBody, align: u64) -> u64 {
        if self.plan().checked { self.next_address(loan.len, align) } else { loan.data as u64 }
    }

    /// The owner of the loan that `outside` describes: that, or a copy of it in the heap.
    ///
    /// # Safety
    /// `outside` is filled in, and is in the state or the pool.
    unsafe fn owner_for(
        &mut self,
        id: ObjectId,
        outside: *mut Descriptor,
    ) -> Result<OwnerRef<'_>, Trap> {
        // SAFETY: Loan, since the descriptor has a header and a body, and so has the new object.
        unsafe {
            let (Descriptor { head, loan }, start) = (*outside, &raw mut (*outside).loan);
            let outside = RawOwner(NonNull::new_unchecked(start.cast()));
            if !self.plan().objects[id].in_heap {
                return Ok(OwnerRef { raw: outside, instance: self });
            }
            let copy = self.allocate_object(size_of::<LoanBody>() as u64, id)?;
            let header = copy.raw.header().with_flags(outside.header().flags()).bits();
            copy.raw.prefix().write(Prefix { header, ..head });
            copy.raw.0.cast().write(loan);
            Ok(copy)
        }
    }

    fn entry_descriptor(&self, id: ObjectId) -> *mut Descriptor {
        const _: () = assert!(core::mem::offset_of!(EntryLoan, descriptor) == 0);
        self.state().entry[id.index()].as_ptr().cast()
    }

    fn entry_owner(&self, id: ObjectId) -> Option<OwnerRef<'_>> {
        // SAFETY: Owner.
        unsafe { self.owner_at(self.state().owners.entry[id.index()].get()) }
    }

    /// Sets up all that is the same in each call of an entry.
    #[inline(never)]
    pub(super) fn select(&mut self, entry: usize) {
        // SAFETY: Safepoint: the thread is in no call.
        unsafe { (*self.heap()).set_tenant(&self.state().thread, entry) };
        let (plan, state, layout) = (self.plan(), self.state(), self.code.context_of(entry));
        let context = ObjectId::of_context(layout);
        state.units.set(layout.units);
        state.owners.entry.iter().for_each(|owner| owner.set(0));
        let packet_flags = if layout.is_packet_writable { 0 } else { READ_ONLY };
        let loans = [(ObjectId::PACKET, PACKET_ADDRESS, packet_flags), (context, ENTRY_ADDRESS, 0)];
        let (mut is_lean, mut packet) = (plan.checked, 0);
        for (id, address, flags) in loans.into_iter().skip(usize::from(!layout.has_packet())) {
            let Placement { header, in_heap, at, .. } = plan.objects[id];
            let head = Prefix { address, header: header.with_flags(header.flags() | flags).bits() };
            let descriptor = Descriptor { head, loan: LoanBody { data: 0, len: 0, packet } };
            state.entry[id.index()].set(EntryLoan { descriptor, limits: [0; 3] });
            packet = self.at::<u8>(at).expose_provenance();
            state.owners.entry[id.index()].set(packet);
            is_lean &= !in_heap;
        }
        let input = if layout.has_packet() { ObjectId::PACKET } else { context };
        let input_at =
            (self.entry_descriptor(input).addr() - ptr::from_ref(self.state()).addr()) as u32;
        let needs_more = !is_lean || plan.uses_heap || self.lacks_stack;
        let (needs_preparing, needs_only_fuel) =
            (needs_more || plan.is_metered, !needs_more && plan.is_metered);
        self.prepared.set_function(self.compiled.entries[entry]);
        self.selected = SelectedEntry {
            entry,
            context,
            input_at,
            fixed_context: None,
            is_lean,
            needs_preparing,
            needs_only_fuel,
        };
    }

    fn set_extent(&self, id: ObjectId, memory: LentMemory) {
        self.fill_in(&self.state().entry[id.index()], memory);
    }

    #[inline(always)]
    fn fill_in(&self, entry: &Cell<EntryLoan>, memory: LentMemory) {
        let (entry, LoanBody { data, len, .. }) = (entry.as_ptr(), loan_of(memory));
        // SAFETY: State, and Loan: `LentMemory` lasts as long as the call.
        unsafe {
            ((*entry).descriptor.loan.data, (*entry).descriptor.loan.len) = (data, len);
            if self.loans.has_limits {
                (*entry).limits = [2, 4, 8].map(|width| len.saturating_sub(width - 1));
            }
        }
    }

    /// Says where the loan is that later calls may keep, and gives the other: the selected entry's *input*.
    #[inline]
    pub(super) fn fix_loans(&mut self, EntryLoans { context, packet }: EntryLoans) -> LentMemory {
        if !self.code.context_of(self.selected.entry).has_packet() {
            self.set_extent(ObjectId::PACKET, packet);
            return context;
        }
        self.set_extent(ObjectId::CONTEXT, context);
        self.selected.fixed_context = Some(context);
        packet
    }

    /// Says where the input is.
    ///
    /// # Safety
    /// An entry is selected.
    #[inline(always)]
    pub(super) unsafe fn point_at(&self, input: LentMemory) {
        // SAFETY: State: `select` took the offset of one of its entry loans.
        let entry = unsafe {
            &*ptr::from_ref(self.state()).byte_add(self.selected.input_at as usize).cast()
        };
        self.fill_in(entry, input);
    }

    /// Opens the loans of a call that is not lean, which last until [`end_loans`](Self::end_loans). One
    /// that a pointer may outlive is a new object, at a new address.
    pub(super) fn begin_loans(&mut self) -> Result<(), Trap> {
        let SelectedEntry { entry, context, fixed_context, .. } = self.selected;
        fixed_context.inspect(|&memory| self.set_extent(context, memory));
        self.loans.are_open = true;
        let has_packet = self.code.context_of(entry).has_packet();
        for id in [ObjectId::PACKET, context].into_iter().skip(usize::from(!has_packet)) {
            let descriptor = self.entry_descriptor(id);
            // SAFETY: State, in which the descriptor is filled in. Its `packet` is a reference, and so must
            // be null while the heap may move that.
            let owner = unsafe {
                (*descriptor).loan.packet = 0;
                if id != ObjectId::PACKET {
                    let align = self.plan().objects[id].align.into();
                    (*descriptor).head.address = self.address_for((*descriptor).loan, align);
                }
                self.owner_for(id, descriptor)?.reference()
            };
            self.state().owners.entry[id.index()].set(owner);
        }
        if let Some(context) = self.entry_owner(context).filter(|_| has_packet) {
            let body = context.raw.0.cast::<LoanBody>().as_ptr();
            // SAFETY: Loan, whose `packet` is kept as a reference.
            unsafe {
                context.set_slot(&raw mut (*body).packet, self.entry_owner(ObjectId::PACKET))
            };
        }
        Ok(())
    }

    pub fn is_context(&self, value: Pointer<'_>) -> bool {
        let context = self.entry_owner(self.selected.context).map(OwnerRef::pointer);
        let key = |it: Pointer| (it.bits, it.owner.map(OwnerRef::reference));
        !self.plan().checked || context.map(key) == Some(key(value))
    }

    /// Unchecked code has promised that a bare address is good.
    #[cfg(feature = "linux")]
    pub fn is_map_value(&self, at: Pointer<'_>) -> Option<bool> {
        let Some(owner) = at.owner else { return Some(true) };
        let key = owner.raw.loan().map(|loan| LentMemory::key_of((loan.data, loan.len, true)))?;
        Some(self.loans.lent.get(&key.of_value()).is_some())
    }

    pub fn move_packet(&mut self, to: LentMemory) {
        self.set_extent(ObjectId::PACKET, to);
        // SAFETY: Loan: the owner is that descriptor, or a copy of it.
        self.entry_owner(ObjectId::PACKET)
            .inspect(|it| unsafe { it.raw.0.cast().write(loan_of(to)) });
    }

    /// A pointer to memory that a helper lends. Equal loans in one call are one object.
    pub fn lend(&mut self, memory: LentMemory) -> Result<Pointer<'_>, Trap> {
        if self.plan().raw_loans {
            return Ok(Pointer { bits: memory.parts().0 as u64, owner: None });
        }
        let known = self.loans.lent.get(&memory.key()).copied().flatten();
        let root = known.map_or_else(|| self.add_loan(memory), Ok)?;
        Ok(self.rooted(root).map(OwnerRef::pointer).unwrap_or_default())
    }

    /// The same for the value of a map that compiled code has looked up, and passed in this request.
    pub fn describe(&mut self, request: &UpcallArguments) -> Result<Pointer<'_>, Trap> {
        let [map, address, ..] = request.bits.map(|bits| bits as usize);
        let map = &self.code.maps[map].1;
        let start = NonNull::new(ptr::with_exposed_provenance_mut(address))
            .ok_or(FaultKind::NullPointer)?;
        let value = NonNull::slice_from_raw_parts(start, map.value_size as usize);
        // SAFETY: Code: the map gave this address, and keeps its value there until the call has ended.
        self.lend(unsafe { LentMemory::new(value, map.is_writable()) }.into_value())
    }

    fn add_loan(&mut self, memory: LentMemory) -> Result<Root, Trap> {
        if self.loans.count == self.loans.max {
            return Err(FaultKind::OutOfMemory.into());
        }
        self.loans.lent.reserve(1)?;
        let (loan, header) = (loan_of(memory), self.plan().objects[ObjectId::LOAN].header);
        let flags = header.flags() | if memory.parts().2 { 0 } else { READ_ONLY };
        let (outside, header) = (self.loans.next_in_pool()?, header.with_flags(flags).bits());
        let head = Prefix { address: self.address_for(loan, 8), header };
        // SAFETY: Loan: the descriptor is not in use, and `LentMemory` lasts until the call ends it.
        let root = unsafe {
            outside.write(Descriptor { head, loan });
            self.owner_for(ObjectId::LOAN, outside)?.root(true)?
        };
        self.loans.lent.insert(memory.key(), Some(root)).inspect_err(|_| self.unroot(root))?;
        (self.loans.count, self.loans.are_open) = (self.loans.count + 1, true);
        Ok(root)
    }

    /// Gives a loan the size 0, and forgets it.
    fn end(&self, root: Root) {
        // SAFETY: Loan: the owner is lent.
        self.rooted(root).inspect(|owner| unsafe { owner.raw.0.cast().write(LoanBody::default()) });
        self.unroot(root);
    }

    /// Ends the loan that `start` gives the start of, if a helper made it.
    pub fn end_loan(
        &mut self,
        start: impl FnOnce(&Self) -> Pointer<'_>,
    ) -> Result<(usize, u64), Trap> {
        let (owner, offset) = start(self).resolve()?;
        let (flags, loan) = (owner.raw.header().flags(), owner.raw.loan().unwrap_or_default());
        let key = LentMemory::key_of((loan.data, loan.len, flags & READ_ONLY == 0));
        let is_it =
            |&root: &Root| self.rooted(root).map(OwnerRef::reference) == Some(owner.reference());
        let root = self.loans.lent.get(&key).copied().flatten().filter(is_it);
        self.end(root.filter(|_| offset == 0 && flags & LENT != 0).ok_or(FaultKind::BadPointer)?);
        self.loans.lent.insert(key, None)?;
        Ok((loan.data, loan.len))
    }

    /// Gives every loan of the call the size 0.
    #[inline(never)]
    pub(super) fn end_loans(&mut self) {
        if !self.selected.is_lean {
            for id in [ObjectId::PACKET, self.selected.context] {
                // SAFETY: Loan: these owners are lent.
                self.entry_owner(id)
                    .inspect(|it| unsafe { it.raw.0.cast().write(LoanBody::default()) });
                self.state().owners.entry[id.index()].set(0);
            }
        }
        self.loans.lent.iter().filter_map(|(_, root)| *root).for_each(|root| self.end(root));
        match self.loans.lent.len() {
            0 => {}
            len if len <= self.loans.kept.0 => self.loans.lent.clear_in_place(),
            _ => self.loans.lent = Map::new(*self.loans.pool.allocator()),
        }
        (self.loans.count, self.loans.are_open) = (0, false);
        if !self.is_cancelled() {
            self.trim_loans();
        }
    }

    /// Gives back the descriptors of a call that had many loans. That takes a collection, so it
    /// waits while they are small beside the heap.
    fn trim_loans(&mut self) {
        let descriptors = self.loans.pool.len() * BLOCK;
        if descriptors <= self.loans.kept.0 {
            return;
        }
        // SAFETY: Safepoint.
        match unsafe { (*self.heap()).bytes_to_collect() } {
            0 => self.loans.shrink_pool(),
            work if work / COLLECTION_RATIO <= descriptors * size_of::<Descriptor>() => {
                self.collect()
            }
            _ => {}
        }
    }
}
