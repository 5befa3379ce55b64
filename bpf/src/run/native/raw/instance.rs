//! The block that compiled code runs on: its state, its heap, and its sections and functions.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::num::NonZeroU64;
use core::ptr::{self, NonNull};

use stillpoint_mem::{Allocator, Fallible, Id, Memory, OutOfMemory, Shared, Unique, Vec};
use stillpoint_runtime::heap::{self, Config, Header, Heap};
use stillpoint_runtime::{self as runtime, Call, PreparedCall, STACK_RESERVE, Thread};

use super::call::ActiveCall;
use super::interrupt::WeakThread;
use super::loans::{Loans, SelectedEntry};
use super::owner::RawOwner;
use super::{Compiled, OwnerRef, Pointer};
use crate::abi::state::{ELEMENT_SIZES, FUEL, InstanceState, Owners, Prefix};
use crate::abi::{ObjectId, Placement, Plan};
use crate::maps::MapSlot;
use crate::model::{
    ADDRESS_SKEW, Bytecode, Data, DataId, FaultKind, Limits, Origin, Signal, Static, Trap,
};
use crate::run::bounds::Intent;
use crate::run::engine::Interrupt;

/// Words that are all references.
const REFERENCES: heap::Layout = heap::Layout { refs: 1, period: 1, ..heap::Layout::NUMBERS };

/// An instance of a compiled program. See [the invariants](super).
pub struct NativeInstance<'a> {
    block: StateBlock<'a>,
    weak_thread: Shared<'a, WeakThread>,
    pub(super) compiled: Shared<'a, Compiled<'a>>,
    pub(super) loans: Loans<'a>,
    /// It borrows from `compiled` and `active`, and so is never handed out.
    pub(super) prepared: PreparedCall<'a>,
    active: Unique<'a, ActiveCall>,
    pub(super) selected: SelectedEntry,
    /// Whether the stack is too small even for the runtime to report an overflow.
    pub(super) lacks_stack: bool,
    pub(super) code: Shared<'a, Bytecode<'a>>,
}

// SAFETY: State. It owns the block, into which only its own heap points between calls.
unsafe impl Send for NativeInstance<'_> {}

/// The fault for a trap that has no details.
pub(super) fn of_runtime(trap: runtime::Trap) -> Trap {
    Trap::from(match trap {
        runtime::Trap::StackOverflow => FaultKind::StackOverflow,
        runtime::Trap::Cancelled => FaultKind::Timeout,
        runtime::Trap::OutOfMemory => FaultKind::OutOfMemory,
        _ => FaultKind::CorruptHeap,
    })
}

/// The block of an instance, with the parts of its state that own something. The rest is still zero.
pub struct StateBlock<'a> {
    start: NonNull<u8>,
    layout: Layout,
    memory: Memory<'a>,
}

impl<'a> StateBlock<'a> {
    /// A step of its own and not inlined, because the heap passes through its frame, and is large.
    #[inline(never)]
    pub fn new(compiled: &Compiled<'a>, limits: &Limits, memory: Memory<'a>) -> Fallible<Self> {
        let (plan, mut config) = (&compiled.plan, Config::new(limits.heap));
        (config.stress, config.clock) = (NonZeroU64::new(limits.gc_stress.into()), limits.clock);
        (config.reports_overwrites, config.largest_request) = (true, limits.largest_request);
        config.pause_work = limits.pause_work.unwrap_or(config.pause_work);
        config.is_reserved = limits.is_reserved && plan.uses_heap;
        let mut layouts = Vec::new(memory);
        layouts.extend(plan.objects.values().iter().map(|object| object.layout))?;

        let layout = Layout::from_size_align(plan.state_size as usize, plan.state_align as usize);
        let layout = layout.map_err(|_| OutOfMemory)?;
        let start = memory.allocate_zeroed(layout).map_err(|_| OutOfMemory)?.cast::<u8>();
        let state = start.cast::<InstanceState<'a>>().as_ptr();
        // SAFETY: this sets up State. The block starts with room for one, whose other fields may be zero.
        unsafe {
            match Heap::in_memory(memory, config, &layouts) {
                Ok(heap) => UnsafeCell::raw_get(&raw const (*state).heap).write(heap),
                Err(error) => {
                    memory.deallocate(start, layout);
                    return Err(error);
                }
            }
            (&raw mut (*state).thread).write(Thread::for_target(&compiled.target));
            (&raw mut (*state).direct).write(Default::default());
        }
        Ok(StateBlock { start, layout, memory })
    }
}

impl Drop for StateBlock<'_> {
    fn drop(&mut self) {
        // SAFETY: State, which ends here. The block is from this memory, with this layout.
        unsafe {
            self.start.cast::<InstanceState<'_>>().drop_in_place();
            self.memory.deallocate(self.start, self.layout);
        }
    }
}

impl<'a> NativeInstance<'a> {
    /// An instance of what `code` was `compiled` to, which must be [set up](Self::set_up) before any other use.
    /// It allocates from `code.memory()`.
    ///
    /// # Safety
    /// It was compiled from that very code, and the `block` was made for it. `map_slots` has a slot for each
    /// of the code's maps, for as long as the instance is called. Nothing has them borrowed while its code runs.
    pub unsafe fn new(
        block: StateBlock<'a>,
        code: &Shared<'a, Bytecode<'a>>,
        compiled: &Shared<'a, Compiled<'a>>,
        limits: &Limits,
        signal: Shared<'a, Signal>,
        map_slots: *mut MapSlot<'a>,
    ) -> Fallible<Self> {
        let (memory, plan) = (code.memory(), &compiled.plan);
        let weak_thread = Shared::new(WeakThread::default(), memory)?;
        let fuel = block.start.as_ptr().wrapping_add(FUEL as usize).cast();
        // SAFETY: the instance drops it, and keeps the block.
        let active = Unique::new(unsafe { ActiveCall::new(signal, fuel) }, |it| it, memory)?;
        // SAFETY: the instance keeps both, and neither moves.
        let (opened, host) =
            unsafe { (&*ptr::from_ref(&compiled.opened), &*ptr::from_ref(&*active)) };
        let call = Call { function: 0, code: core::slice::from_ref(opened), stack_bytes: 0, host };
        let header = Header::outside(0, ObjectId::EXPIRED.index() as u32, &heap::Layout::NUMBERS);
        // SAFETY: State, which nothing else refers to yet. It lasts until `drop` has detached the thread.
        unsafe {
            let state = block.start.cast::<InstanceState<'a>>().as_ptr();
            state.expose_provenance();
            (*state).run = ptr::from_ref(host).expose_provenance();
            (*state).map_slots = map_slots.expose_provenance();
            (*state).ring.set(ADDRESS_SKEW);
            (*state).nobody.head.header = header.bits();
            (*state).thread.set_polling(limits.gc_stress != 0 && plan.uses_heap);
            weak_thread.attach(&(*state).thread);
        }
        let (loans, compiled) = (Loans::new(limits, plan.reads_limits, memory), compiled.clone());
        let (prepared, selected, code) =
            (PreparedCall::new(call), SelectedEntry::NONE, code.clone());
        Ok(NativeInstance {
            block,
            weak_thread,
            compiled,
            loans,
            prepared,
            active,
            selected,
            lacks_stack: false,
            code,
        })
    }

    /// Completes [`new`](Self::new) once the instance is in its place, which spares the stack a copy of it.
    #[inline(never)]
    pub fn set_up(&mut self, limits: &Limits) -> Fallible {
        self.set_stack(limits.stack);
        self.loans.reserve()?;
        self.place_statics(&self.code)
    }

    pub fn set_stack(&mut self, bytes: usize) {
        self.prepared.set_stack_bytes(bytes.saturating_sub(STACK_RESERVE));
        self.lacks_stack = bytes <= STACK_RESERVE;
        if self.lacks_stack {
            (self.selected.needs_preparing, self.selected.needs_only_fuel) = (true, false);
        }
    }

    /// What metered code may still spend.
    pub fn fuel(&self) -> i64 {
        self.state().direct.fuel.get()
    }

    pub fn set_fuel(&self, fuel: i64) {
        self.state().direct.fuel.set(fuel);
    }

    pub fn spend(&self, fuel: u64) {
        self.set_fuel(self.fuel().saturating_sub_unsigned(fuel));
    }

    #[inline]
    pub(super) fn active(&self) -> &ActiveCall {
        &self.active
    }

    #[inline]
    pub(super) fn state(&self) -> &InstanceState<'a> {
        // SAFETY: State. All that compiled code or the runtime changes in it is in a cell.
        unsafe { self.block.start.cast().as_ref() }
    }

    /// Only a method that borrows the instance mutably may collect through this.
    pub(super) fn heap(&self) -> *mut Heap<'a> {
        self.state().heap.get()
    }

    pub(super) fn plan(&self) -> &Plan<'a> {
        &self.compiled.plan
    }

    pub(super) fn at<T>(&self, offset: u64) -> *mut T {
        self.block.start.as_ptr().wrapping_add(offset as usize).cast()
    }

    pub fn interrupt(&self) -> Shared<'a, dyn Interrupt + 'a> {
        self.weak_thread.clone().map(|thread| thread as &dyn Interrupt)
    }

    pub(super) fn allocate_object(
        &mut self,
        size: u64,
        id: ObjectId,
    ) -> Result<OwnerRef<'_>, Trap> {
        // SAFETY: Safepoint, and no `OwnerRef` outlasts this borrow.
        let start =
            unsafe { (*self.heap()).allocate(&self.state().thread, size, id.index() as u32) };
        Ok(OwnerRef { raw: RawOwner(start.map_err(of_runtime)?), instance: self })
    }

    /// `gc_calloc`, for the host.
    pub fn allocate(&mut self, size: u64, count: u64) -> Result<Pointer<'_>, Trap> {
        let object =
            self.allocate_object(size.checked_mul(count).ok_or(OutOfMemory)?, ObjectId::HOST)?;
        // SAFETY: Owner, whose header says that the word is there.
        object.count_word().inspect(|word| unsafe { word.write(count) });
        Ok(object.pointer())
    }

    /// `gc_room`.
    pub fn room(&mut self, wanted: u64) -> u64 {
        // SAFETY: Safepoint, and no `OwnerRef` outlasts this borrow.
        unsafe { (*self.heap()).room(&self.state().thread, wanted as usize) as u64 }
    }

    /// Collects the whole heap.
    pub fn collect(&mut self) {
        // SAFETY: Safepoint, and no `OwnerRef` outlasts this borrow.
        unsafe { (*self.heap()).collect(&self.state().thread) };
        self.loans.shrink_pool();
    }

    /// Makes a pause if so many references have been stored that one is due.
    #[inline]
    pub fn keep_up(&mut self) {
        // SAFETY: Safepoint, and no `OwnerRef` outlasts this borrow.
        unsafe { (*self.heap()).keep_up(&self.state().thread) };
    }

    /// Gives the collector an idle moment, and tells whether it has use for another.
    pub fn idle(&mut self) -> bool {
        // SAFETY: Safepoint, and no `OwnerRef` outlasts this borrow.
        unsafe { (*self.heap()).idle(&self.state().thread) }
    }

    /// Whether the heap and the collector's records are consistent.
    pub fn verify(&mut self) -> bool {
        // SAFETY: Safepoint.
        unsafe { (*self.heap()).verify(&self.state().thread) }.is_ok()
    }

    pub fn stats(&self) -> heap::Stats {
        // SAFETY: Safepoint.
        unsafe { (*self.heap()).stats() }
    }

    fn place_statics(&self, code: &Bytecode<'_>) -> Fallible {
        let (plan, owners) = (self.plan(), ptr::from_ref(&self.state().owners).cast_mut());
        // SAFETY: State: the plan gives each of these its own place in the block.
        unsafe {
            // The code that lets go of a full heap cannot run without its frames and its loans.
            let essential = plan.objects.iter().filter(|(_, object)| {
                object.in_heap && matches!(object.origin, Origin::Frame | Origin::Loan)
            });
            let essential = essential.map(|(id, _)| id.index() as u32);
            (*self.heap()).keep_reserve(essential, code.entries.len())?;
            (*self.heap()).add_transient_roots(
                owners.cast(),
                size_of::<Owners>() / 8,
                &REFERENCES,
            )?;
            for (id, object) in plan.objects.iter() {
                self.at::<u32>(ELEMENT_SIZES as u64).add(id.index()).write(object.element);
                if matches!(object.origin, Origin::Data(_) | Origin::Function(_)) {
                    let start = self.at::<Prefix>(object.at);
                    let address = if plan.checked { object.address } else { start.addr() as u64 };
                    start.sub(1).write(Prefix { address, header: object.header.bits() });
                }
            }
            for &(function, address) in &self.compiled.indirect {
                self.at::<usize>(plan.objects[function].at).write(address);
            }
        }
        for (id, object) in plan.objects.iter() {
            if let Origin::Data(data) = object.origin {
                self.fill_section(object, &code.data[data]);
                self.root_section(id)?;
            }
        }
        Ok(())
    }

    /// A pointer into a function or a section.
    fn pointer_into(&self, object: &Placement, offset: i64) -> Pointer<'_> {
        // SAFETY: State: it has its header, and never moves.
        let owner = unsafe { self.owner_at(self.at::<u8>(object.at).addr()) };
        let start = owner.map(OwnerRef::pointer).unwrap_or_default();
        Pointer { bits: start.bits.wrapping_add_signed(offset), ..start }
    }

    /// Copies a word of a section as the program would see it. One that the section's end cuts short is
    /// never a reference.
    pub fn read_word(&mut self, section: DataId, at: u32, word: &mut [u8]) -> Result<(), Trap> {
        let compiled = self.compiled.clone();
        let section = compiled.plan.of_static(Static::Data(section));
        if word.len() == 8 {
            let loaded = self.load(self.pointer_into(section, at.into()))?;
            word.copy_from_slice(&loaded.bits.to_le_bytes());
        } else {
            let len = word.len() as u64;
            word.copy_from_slice(self.bytes(|it| it.pointer_into(section, at.into()), len)?);
        }
        Ok(())
    }

    fn fill_section(&self, section: &Placement, data: &Data<'_>) {
        for (at, run) in data.contents.runs() {
            let to = self.at(section.at + at as u64);
            // SAFETY: State: a section has room for its size, within which every run lies.
            unsafe { ptr::copy_nonoverlapping(run.as_ptr(), to, run.len()) };
        }
        for pointer in &data.pointers {
            let value = self.pointer_into(self.plan().of_static(pointer.to), pointer.offset);
            // Even a read-only section is written here, so the span is checked for reading.
            if let Ok(span) =
                self.span(self.pointer_into(section, pointer.at.into()), 8, Intent::Read)
            {
                span.store(0, value);
            }
        }
    }

    fn root_section(&self, id: ObjectId) -> Fallible {
        let section = &self.plan().objects[id];
        let owners = section.header.owners_offset().unwrap_or(0) as u64;
        for segment in self.plan().segments(id) {
            let (start, words) =
                (section.at + 8 * u64::from(segment.start), segment.words as usize);
            let in_place = segment.in_place();
            for (start, refs) in [(start, in_place.refs), (start + owners, segment.pairs)] {
                if refs != 0 {
                    let (start, layout) = (self.at(start), heap::Layout { refs, ..in_place });
                    // SAFETY: State, and Code: its stores have barriers if the section is remembered.
                    unsafe { (*self.heap()).add_roots(start, words, &layout, section.remembered) }?;
                }
            }
        }
        Ok(())
    }
}

impl Drop for NativeInstance<'_> {
    fn drop(&mut self) {
        self.weak_thread.detach();
    }
}
