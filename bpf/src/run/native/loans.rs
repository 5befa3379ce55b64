//! The descriptors of lent memory. One that a pointer may outlive is an object of the heap, and
//! any other is reused by the next call.

use core::ptr::NonNull;

use stillpoint_mem::{Fallible, Id, Map, Memory, Vec};
use stillpoint_runtime::heap::Handle;

use super::guest::View;
use super::object::Object;
use crate::abi::state::{ADDRESS_RING, Descriptor, EntryLoan, LoanBody, Prefix, READ_ONLY};
use crate::abi::{CONTEXT_SIZE, FRAME_ALIGN, GAP, ObjectId};
use crate::model::{FaultKind, PACKET_ADDRESS, Trap, xdp_context};
use crate::run::engine::{Input, KEPT_RECORDS};

/// The descriptors in one block of the pool.
const BLOCK: usize = 32;
/// The pool's memory is given back if a collection would look at no more than this many times as much.
const COLLECTION_RATIO: usize = 4;

/// How to find an object after a collection.
#[derive(Clone, Copy)]
pub enum Root {
    Outside(usize),
    InHeap(Handle),
}

pub struct Loans<'a> {
    /// What helpers have lent in this call, by its address, length and writability.
    lent: Map<'a, (usize, usize, bool), Root>,
    /// Blocks never move. A dead object may still point into one, until the next full collection.
    pool: Vec<'a, Vec<'a, Descriptor>>,
    max: usize,
    context: [u64; CONTEXT_SIZE as usize / 8],
}

impl<'a> Loans<'a> {
    pub fn new(max: usize, memory: Memory<'a>) -> Self {
        Loans { lent: Map::new(memory), pool: Vec::new(memory), max, context: Default::default() }
    }

    fn shrink_pool(&mut self) {
        self.pool.truncate(KEPT_RECORDS / BLOCK);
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

fn loan_of(memory: NonNull<[u8]>) -> LoanBody {
    LoanBody { data: memory.as_ptr().expose_provenance(), len: memory.len() as u64, packet: 0 }
}

impl View<'_, '_> {
    #[inline]
    fn next_address(&mut self, len: u64, align: u64) -> u64 {
        // SAFETY: compiled code is not running.
        let ring = unsafe { &mut (*self.state).ring };
        let position = (*ring % ADDRESS_RING).next_multiple_of(align);
        *ring = (position + len + GAP).next_multiple_of(FRAME_ALIGN.into());
        ADDRESS_RING + position
    }

    /// Unchecked code sees the real address.
    #[inline]
    fn address_for(&mut self, loan: LoanBody, align: u64) -> u64 {
        if self.plan.checked { self.next_address(loan.len, align) } else { loan.data as u64 }
    }

    /// Fills in `outside`, and gives the owner: that, or a copy of it in the heap.
    ///
    /// # Safety
    /// `outside` can be written, and lasts as long as the instance.
    unsafe fn describe(
        &mut self,
        id: ObjectId,
        outside: *mut Descriptor,
        descriptor: Descriptor,
    ) -> Result<usize, Trap> {
        // SAFETY: the caller's promise, and a new object has room for a loan.
        unsafe {
            outside.write(descriptor);
            if !self.plan.objects[id].in_heap {
                return Ok((&raw mut (*outside).loan).expose_provenance());
            }
            let object = self.allocate_object(size_of::<LoanBody>() as u64, id)?;
            let flags = Object::at((&raw mut (*outside).loan).expose_provenance())
                .map_or(0, |it| it.header().flags());
            let header = object.header().with_flags(flags).bits();
            object.head().write(Prefix { header, ..descriptor.head });
            object.start().cast().write(descriptor.loan);
            Ok(Object::reference(Some(object)))
        }
    }

    fn lend_to_entry(&mut self, id: ObjectId, loan: LoanBody, address: u64) -> Result<(), Trap> {
        let head = Prefix { address, header: self.plan.objects[id].header.bits() };
        // SAFETY: compiled code is not running, and the state lasts as long as the instance.
        unsafe {
            let entry: *mut EntryLoan = &raw mut (*self.state).entry[id.index()];
            (*entry).limits = [2, 4, 8].map(|width| loan.len.saturating_sub(width - 1));
            let owner =
                self.describe(id, &raw mut (*entry).descriptor, Descriptor { head, loan })?;
            (*self.state).owners.entry[id.index()] = owner;
        }
        Ok(())
    }

    /// Lends what an entry is called with.
    pub fn begin_loans(&mut self, input: Input<'_>) -> Result<(), Trap> {
        match input {
            Input::Memory(memory) => {
                let loan = loan_of(memory.into());
                let address = self.address_for(loan, 4096);
                self.lend_to_entry(ObjectId::MEMORY, loan, address)
            }
            Input::Xdp { packet, interface, queue } => {
                self.tables.loans.context = xdp_context(packet.len(), interface, queue);
                let data = (&raw const self.tables.loans.context).expose_provenance();
                let context = LoanBody { data, len: CONTEXT_SIZE as u64, packet: 0 };
                let address = self.next_address(context.len, 8);
                self.lend_to_entry(ObjectId::CONTEXT, context, address)?;
                self.lend_to_entry(ObjectId::PACKET, loan_of(packet.into()), PACKET_ADDRESS)?;
                self.link_packet();
                Ok(())
            }
        }
    }

    fn link_packet(&mut self) {
        // SAFETY: both owners are roots, and that of the context points at a loan.
        unsafe {
            let owners = (*self.state).owners.entry;
            if let Some(context) = Object::at(owners[ObjectId::CONTEXT.index()]) {
                let slot = &raw mut (*context.start().cast::<LoanBody>().as_ptr()).packet;
                slot.write(owners[ObjectId::PACKET.index()]);
                self.heap().remember(context.start(), slot);
            }
        }
    }

    /// The owner of memory that a helper lends.
    pub fn loan(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Root, Trap> {
        let key = (memory.addr().get(), memory.len(), writable);
        if let Some(&known) = self.tables.loans.lent.get(&key) {
            return Ok(known);
        }
        if self.tables.loans.lent.len() == self.tables.loans.max {
            return Err(FaultKind::OutOfMemory.into());
        }
        self.tables.loans.lent.reserve(1)?;
        let header = self.plan.objects[ObjectId::LOAN].header;
        let header =
            header.with_flags(header.flags() | if writable { 0 } else { READ_ONLY }).bits();
        let (outside, loan) = (self.tables.loans.next_in_pool()?, loan_of(memory));
        let head = Prefix { address: self.address_for(loan, 8), header };
        // SAFETY: the pool is the instance's, and the descriptor is not in use.
        let owner = unsafe { self.describe(ObjectId::LOAN, outside, Descriptor { head, loan }) }?;
        let root = self.root(owner, true)?;
        self.tables.loans.lent.insert(key, root).inspect_err(|_| self.unroot(root))?;
        Ok(root)
    }

    /// Gives every loan of the call the size 0.
    pub fn end_loans(&mut self) {
        let end = |owner: Option<Object>| {
            // SAFETY: these owners point at loans.
            owner.inspect(|owner| unsafe { owner.start().cast().write(LoanBody::default()) });
        };
        // SAFETY: compiled code is not running, and the owners are roots.
        unsafe {
            let owners = core::mem::take(&mut (*self.state).owners);
            owners.entry.into_iter().for_each(|owner| end(Object::at(owner)));
        };
        if self.tables.loans.lent.is_empty() {
            return;
        }
        let memory = *self.tables.loans.pool.allocator();
        let mut lent = core::mem::replace(&mut self.tables.loans.lent, Map::new(memory));
        for (_, &root) in lent.iter() {
            end(self.object(root));
            self.unroot(root);
        }
        if lent.len() <= KEPT_RECORDS {
            lent.clear();
            self.tables.loans.lent = lent;
        }
    }

    /// Collects the whole heap between calls, after which nothing points into the pool.
    pub fn collect(&mut self) {
        let thread = self.thread();
        // SAFETY: the thread is in no call.
        unsafe { self.heap().collect(thread) };
        self.tables.loans.shrink_pool();
    }

    /// Gives back the descriptors of a call that had many loans. That takes a collection, so it
    /// waits while they are small beside the heap.
    #[inline]
    pub fn trim_loans(&mut self) {
        let descriptors = self.tables.loans.pool.len() * BLOCK;
        if descriptors <= KEPT_RECORDS {
            return;
        }
        match self.heap().bytes_to_collect() {
            0 => self.tables.loans.shrink_pool(),
            work if work / COLLECTION_RATIO <= descriptors * size_of::<Descriptor>() => {
                self.collect()
            }
            _ => {}
        }
    }
}
