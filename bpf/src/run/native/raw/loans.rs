//! The descriptors of lent memory. One that a pointer may outlive is an object of the heap, and
//! any other is reused by the next call.

use core::ptr::NonNull;

use stillpoint_mem::{Fallible, Id, Map, Memory, Vec};

use super::owner::RawOwner;
use super::{NativeInstance, OwnerRef, Pointer, Root};
use crate::abi::state::{ADDRESS_RING, Descriptor, EntryLoan, LoanBody, Prefix, READ_ONLY};
use crate::abi::{CONTEXT_SIZE, FRAME_ALIGN, GAP, ObjectId};
use crate::model::{FaultKind, LentMemory, PACKET_ADDRESS, Trap, xdp_context};
use crate::run::engine::{Input, KEPT_RECORDS};

/// The descriptors in one block of the pool.
const BLOCK: usize = 32;
/// The pool's memory is given back if a collection would look at no more than this many times as much.
const COLLECTION_RATIO: usize = 4;

pub(super) struct Loans<'a> {
    /// What helpers have lent in this call.
    lent: Map<'a, LentMemory, Root>,
    /// Blocks never move. A dead object may still point into one, until the next full collection.
    pool: Vec<'a, Vec<'a, Descriptor>>,
    max: usize,
    context: [u64; CONTEXT_SIZE as usize / 8],
}

impl<'a> Loans<'a> {
    pub fn new(max: usize, memory: Memory<'a>) -> Self {
        Loans { lent: Map::new(memory), pool: Vec::new(memory), max, context: Default::default() }
    }

    /// Keeps the descriptors that are in use. No dead object may point at the others.
    pub fn shrink_pool(&mut self) {
        self.pool.truncate(KEPT_RECORDS.max(self.lent.len()).div_ceil(BLOCK));
        // If the allocator refuses, the room merely stays.
        let _ = self.pool.shrink(0);
    }

    fn next_in_pool(&mut self) -> Fallible<*mut Descriptor> {
        let (block, memory) = (self.lent.len() / BLOCK, *self.pool.allocator());
        if block == self.pool.len() {
            self.pool.push(Vec::filled(BLOCK, Descriptor::default(), memory)?)?;
        }
        Ok(&raw mut self.pool[block][self.lent.len() % BLOCK])
    }
}

fn loan_of(memory: *mut [u8]) -> LoanBody {
    LoanBody { data: memory.expose_provenance(), len: memory.len() as u64, packet: 0 }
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

    fn lend_to_entry(&mut self, id: ObjectId, loan: LoanBody, address: u64) -> Result<(), Trap> {
        let head = Prefix { address, header: self.plan().objects[id].header.bits() };
        let limits = [2, 4, 8].map(|width| loan.len.saturating_sub(width - 1));
        let entry = &self.state().entry[id.index()];
        entry.set(EntryLoan { descriptor: Descriptor { head, loan }, limits });
        let entry = entry.as_ptr();
        // SAFETY: State, in which the descriptor has just been filled in.
        let owner = unsafe { self.owner_for(id, &raw mut (*entry).descriptor) }?.reference();
        self.state().owners.entry[id.index()].set(owner);
        Ok(())
    }

    fn entry_owner(&self, index: usize) -> Option<OwnerRef<'_>> {
        // SAFETY: Owner.
        unsafe { self.owner_at(self.state().owners.entry[index].get()) }
    }

    /// Lends what an entry is called with, which must last until [`end_loans`](Self::end_loans).
    pub(super) fn begin_loans(&mut self, input: Input<'_>) -> Result<(), Trap> {
        let (packet, interface, queue) = match input {
            Input::Memory(memory) => {
                let loan = loan_of(memory);
                return self.lend_to_entry(ObjectId::MEMORY, loan, self.address_for(loan, 4096));
            }
            Input::Xdp { packet, interface, queue } => (packet, interface, queue),
        };
        self.loans.context = xdp_context(packet.len(), interface, queue);
        let data = (&raw const self.loans.context).expose_provenance();
        let context = LoanBody { data, len: CONTEXT_SIZE as u64, packet: 0 };
        self.lend_to_entry(ObjectId::CONTEXT, context, self.next_address(context.len, 8))?;
        self.lend_to_entry(ObjectId::PACKET, loan_of(packet), PACKET_ADDRESS)?;
        if let Some(context) = self.entry_owner(ObjectId::CONTEXT.index()) {
            let (body, packet) = (context.raw.0.cast::<LoanBody>(), ObjectId::PACKET.index());
            // SAFETY: Loan, whose `packet` is kept as a reference.
            unsafe { context.set_slot(&raw mut (*body.as_ptr()).packet, self.entry_owner(packet)) };
        }
        Ok(())
    }

    /// A pointer to memory that a helper lends. Equal loans in one call are one object.
    pub fn lend(&mut self, memory: LentMemory) -> Result<Pointer<'_>, Trap> {
        if self.plan().raw_loans {
            return Ok(Pointer { bits: memory.parts().0 as u64, owner: None });
        }
        let root =
            self.loans.lent.get(&memory).copied().map_or_else(|| self.add_loan(memory), Ok)?;
        Ok(self.rooted(root).map(OwnerRef::pointer).unwrap_or_default())
    }

    fn add_loan(&mut self, memory: LentMemory) -> Result<Root, Trap> {
        if self.loans.lent.len() == self.loans.max {
            return Err(FaultKind::OutOfMemory.into());
        }
        self.loans.lent.reserve(1)?;
        let ((data, len, writable), header) =
            (memory.parts(), self.plan().objects[ObjectId::LOAN].header);
        let flags = header.flags() | if writable { 0 } else { READ_ONLY };
        let loan = LoanBody { data, len, packet: 0 };
        let (outside, header) = (self.loans.next_in_pool()?, header.with_flags(flags).bits());
        let head = Prefix { address: self.address_for(loan, 8), header };
        // SAFETY: Loan: the descriptor is not in use, and `LentMemory` lasts until the call ends it.
        let root = unsafe {
            outside.write(Descriptor { head, loan });
            self.owner_for(ObjectId::LOAN, outside)?.root(true)?
        };
        self.loans.lent.insert(memory, root).inspect_err(|_| self.unroot(root))?;
        Ok(root)
    }

    /// Gives every loan of the call the size 0.
    pub(super) fn end_loans(&mut self) {
        // SAFETY: Loan: these owners are all lent.
        let end = |owner: OwnerRef| unsafe { owner.raw.0.cast().write(LoanBody::default()) };
        let owners = &self.state().owners;
        (0..owners.entry.len()).filter_map(|index| self.entry_owner(index)).for_each(end);
        owners.entry.iter().chain(&owners.arguments).for_each(|owner| owner.set(0));
        if self.loans.lent.is_empty() {
            return;
        }
        for (_, &root) in self.loans.lent.iter() {
            self.rooted(root).into_iter().for_each(end);
            self.unroot(root);
        }
        match self.loans.lent.len() {
            ..=KEPT_RECORDS => self.loans.lent.clear(),
            _ => self.loans.lent = Map::new(*self.loans.pool.allocator()),
        }
    }

    /// Gives back the descriptors of a call that had many loans. That takes a collection, so it
    /// waits while they are small beside the heap.
    #[inline]
    pub(super) fn trim_loans(&mut self) {
        let descriptors = self.loans.pool.len() * BLOCK;
        if descriptors <= KEPT_RECORDS {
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
