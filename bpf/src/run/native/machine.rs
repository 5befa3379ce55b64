//! An instance of a compiled program.

use core::alloc::Layout;
use core::cell::Cell;
use core::num::NonZeroU64;
use core::ptr::{self, NonNull};
use core::slice;

use stillpoint_mem::{Allocator, Fallible, Id, OutOfMemory, Shared, Vec};
use stillpoint_runtime::heap::{self, Config, Header, Heap};
use stillpoint_runtime::{Arguments, Call, STACK_RESERVE, Thread};

use super::Compiled;
use super::bridge::Run;
use super::fault::{Watcher, of_runtime};
use super::guest::{Tables, View};
use super::interrupt::WeakThread;
use super::object::{Object, Pointer, Span};
use crate::abi::state::{Descriptor, ELEMENT_SIZES, InstanceState, Owners, Prefix};
use crate::abi::{ObjectId, Placement, Plan};
use crate::model::{
    ADDRESS_SKEW, Code, Data, Error, Fault, Guest, HeapStats, Limits, Origin, Signal,
};
use crate::run::engine::{Engine, Host, Input, Interrupt};

/// Words that are all references.
const REFERENCES: heap::Layout = heap::Layout { refs: 1, period: 1, ..heap::Layout::NUMBERS };

pub struct NativeEngine<'a> {
    code: Shared<'a, Code<'a>>,
    compiled: Shared<'a, Compiled<'a>>,
    signal: Shared<'a, Signal>,
    weak_thread: Shared<'a, WeakThread>,
    /// The start of a block with this `layout`, which also holds the sections.
    state: NonNull<InstanceState<'a>>,
    layout: Layout,
    tables: Tables<'a>,
    stack_bytes: usize,
}

// SAFETY: the machine owns its state, and nothing points into that between calls but its own heap.
unsafe impl Send for NativeEngine<'_> {}

fn new_heap<'a>(
    code: &Shared<'a, Code<'a>>,
    plan: &Plan<'_>,
    limits: &Limits,
) -> Fallible<Heap<'a>> {
    let memory = code.memory();
    let mut config = Config::new(limits.heap);
    (config.stress, config.clock) = (NonZeroU64::new(limits.gc_stress.into()), limits.clock);
    config.reports_overwrites = true;
    let mut layouts = Vec::new(memory);
    layouts.extend(plan.objects.values().iter().map(|object| object.layout))?;
    let mut heap = Heap::in_memory(memory, config, &layouts)?;
    // The code that lets go of a full heap cannot run without its frames and its loans.
    let essential = plan.objects.iter().filter(|(_, object)| {
        object.in_heap && matches!(object.origin, Origin::Frame | Origin::Loan)
    });
    heap.keep_reserve(essential.map(|(id, _)| id.index() as u32), code.entries.len())?;
    Ok(heap)
}

impl<'a> NativeEngine<'a> {
    /// Allocates from `code.memory()`.
    pub fn new(
        code: Shared<'a, Code<'a>>,
        compiled: Shared<'a, Compiled<'a>>,
        limits: &Limits,
        signal: Shared<'a, Signal>,
    ) -> Result<Self, Error> {
        let (memory, plan) = (code.memory(), &compiled.plan);
        let heap = new_heap(&code, plan, limits)?;
        let weak_thread = Shared::new(WeakThread::default(), memory)?;
        let layout = Layout::from_size_align(plan.state_size as usize, plan.state_align as usize);
        let layout = layout.map_err(|_| OutOfMemory)?;
        let state =
            memory.allocate_zeroed(layout).map_err(|_| OutOfMemory)?.cast::<InstanceState<'a>>();
        let header = Header::outside(0, ObjectId::EXPIRED.index() as u32, &heap::Layout::NUMBERS);
        let head = Prefix { address: 0, header: header.bits() };
        // SAFETY: the block starts with room for a state, whose other fields may be zero. It lasts
        // until the machine is dropped, which detaches the signal.
        unsafe {
            let state = state.as_ptr();
            state.expose_provenance();
            (&raw mut (*state).thread).write(Thread::for_target(&compiled.target));
            (&raw mut (*state).heap).write(heap);
            (*state).ring = ADDRESS_SKEW;
            (*state).nobody = Descriptor { head, ..Descriptor::default() };
            (*state).thread.set_polling(limits.gc_stress != 0 && plan.uses_heap);
            weak_thread.attach(&(*state).thread);
        }
        let (tables, stack_bytes) =
            (Tables::new(limits, memory), limits.stack.saturating_sub(STACK_RESERVE));
        let mut machine = NativeEngine {
            code,
            compiled,
            signal,
            weak_thread,
            state,
            layout,
            tables,
            stack_bytes,
        };
        machine.place_statics()?;
        Ok(machine)
    }

    pub fn interrupt(&self) -> Shared<'a, dyn Interrupt + 'a> {
        self.weak_thread.clone().map(|thread| thread as &dyn Interrupt)
    }

    fn view(&mut self) -> View<'_, 'a> {
        View { state: self.state.as_ptr(), plan: &self.compiled.plan, tables: &mut self.tables }
    }

    fn at<T>(&self, offset: u64) -> *mut T {
        self.state.as_ptr().wrapping_byte_add(offset as usize).cast()
    }

    fn place_statics(&mut self) -> Fallible {
        let (compiled, code, state) =
            (self.compiled.clone(), self.code.clone(), self.state.as_ptr());
        let plan = &compiled.plan;
        // SAFETY: the plan gives each of these its own place in the block, which does not move.
        unsafe {
            let owners = (&raw mut (*state).owners).cast();
            (*state).heap.add_transient_roots(owners, size_of::<Owners>() / 8, &REFERENCES)?;
            for (id, object) in plan.objects.iter() {
                self.at::<u32>(ELEMENT_SIZES as u64).add(id.index()).write(object.element);
                if matches!(object.origin, Origin::Data(_) | Origin::Function(_)) {
                    let real = self.at::<u8>(object.at).addr() as u64;
                    let address = if plan.checked { object.address } else { real };
                    self.at::<Prefix>(object.at)
                        .sub(1)
                        .write(Prefix { address, header: object.header.bits() });
                }
            }
            for &(function, offset) in &compiled.indirect {
                self.at::<usize>(plan.objects[function].at)
                    .write(compiled.code.address() + offset.index());
            }
        }
        for (id, object) in plan.objects.iter() {
            if let Origin::Data(data) = object.origin {
                self.fill_section(plan, object, &code.data[data]);
                self.root_section(plan, id)?;
            }
        }
        Ok(())
    }

    fn pointer_into(&self, plan: &Plan<'_>, object: &Placement, offset: i64) -> Pointer {
        // SAFETY: a function or a section has its header, and never moves.
        let owner = unsafe { Object::at(self.at::<u8>(object.at).addr()) };
        let start = owner.map(|owner| owner.pointer(plan)).unwrap_or_default();
        Pointer { bits: start.bits.wrapping_add_signed(offset), ..start }
    }

    fn fill_section(&mut self, plan: &Plan<'_>, section: &Placement, data: &Data<'_>) {
        for (at, run) in data.contents.runs() {
            let to = self.at(section.at + at as u64);
            // SAFETY: a section has room for its size, within which every run lies.
            unsafe { ptr::copy_nonoverlapping(run.as_ptr(), to, run.len()) };
        }
        for pointer in &data.pointers {
            let value = self.pointer_into(plan, plan.of_static(pointer.to), pointer.offset);
            // Even a read-only section is written here, so the span is checked for reading.
            if let Ok(span) =
                Span::new(plan, self.pointer_into(plan, section, pointer.at.into()), 8, false)
            {
                span.store(self.view().heap(), 0, value);
            }
        }
    }

    fn root_section(&mut self, plan: &Plan<'_>, id: ObjectId) -> Fallible {
        let section = &plan.objects[id];
        let owners = section.header.owners_offset().unwrap_or(0) as u64;
        for segment in plan.segments(id) {
            let (start, words) =
                (section.at + 8 * u64::from(segment.start), segment.words as usize);
            let in_place = segment.in_place();
            for (start, refs) in [(start, in_place.refs), (start + owners, segment.pairs)] {
                if refs != 0 {
                    let (start, layout) = (self.at(start), heap::Layout { refs, ..in_place });
                    // SAFETY: the words are in the state, and stores to them have barriers if the
                    // section is remembered.
                    unsafe {
                        self.view().heap().add_roots(start, words, &layout, section.remembered)
                    }?;
                }
            }
        }
        Ok(())
    }
}

impl Engine for NativeEngine<'_> {
    fn run(&mut self, entry: usize, input: Input<'_>, host: &mut dyn Host) -> Result<u64, Fault> {
        let (state, compiled) = (self.state.as_ptr(), &*self.compiled);
        let (signal, trap, fault) = (&*self.signal, Cell::new(None), Cell::new(None));
        let watcher = Watcher { state, plan: &compiled.plan, signal, trap, fault };
        let view = View { state, plan: &compiled.plan, tables: &mut self.tables };
        let mut run = Run { view, code: &self.code, host, signal, trap: &watcher.trap };
        let call = Call {
            function: compiled.code.address() + compiled.entries[entry].index(),
            code: slice::from_ref(&compiled.opened),
            stack_bytes: self.stack_bytes,
            host: &watcher,
        };
        let thread = run.view.thread();
        // SAFETY: the thread is in no call.
        unsafe { run.view.heap().set_tenant(thread, entry) };
        let result = run.view.begin_loans(input).and_then(|()| {
            // SAFETY: the code was compiled for this state, the entry takes no arguments, and the
            // run outlives the call. The host has promised the stack.
            let results = unsafe {
                (*state).run = (&raw mut run).expose_provenance();
                thread.call(&call, Arguments::default())
            };
            results.map(|results| results.general[0]).map_err(of_runtime)
        });
        run.view.end_loans();
        if !signal.is_raised() {
            run.view.trim_loans();
        }
        result.map_err(|trap| {
            let mut fault = watcher.fault.take().unwrap_or(Fault::new(trap));
            if fault.depth() == 0 {
                fault.push_frame(self.code.functions[self.code.entries[entry].function].start);
            }
            fault
        })
    }

    fn with_guest(&mut self, body: &mut dyn FnMut(&mut dyn Guest)) {
        let mut view = self.view();
        body(&mut view);
        view.end_scope();
    }

    fn collect(&mut self) {
        self.view().collect();
    }

    fn verify(&mut self) -> bool {
        let mut view = self.view();
        let thread = view.thread();
        // SAFETY: the thread is in no call.
        unsafe { view.heap().verify(thread) }.is_ok()
    }

    fn stats(&self) -> HeapStats {
        // SAFETY: nothing changes the heap while the machine is shared.
        let stats = unsafe { (*self.state.as_ptr()).heap.stats() };
        HeapStats {
            collections: stats.collections,
            moved_objects: stats.moved_objects,
            max_pause_ns: stats.max_pause_ns,
            total_pause_ns: stats.total_pause_ns,
            nursery_pause_p99_ns: stats.nursery_pause_p99_ns,
            last_full_pause_ns: stats.last_full_pause_ns,
            used_bytes: stats.object_bytes as usize,
            reserved_bytes: stats.held_bytes as usize,
        }
    }
}

impl Drop for NativeEngine<'_> {
    fn drop(&mut self) {
        self.weak_thread.detach();
        // SAFETY: `new` allocated and initialised the state, and nothing uses it again.
        unsafe {
            self.state.drop_in_place();
            self.code.memory().deallocate(self.state.cast(), self.layout);
        }
    }
}
