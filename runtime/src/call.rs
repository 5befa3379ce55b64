//! Calling compiled code, and what the hooks do when it calls back.

use core::cell::Cell;
use core::{fmt, ptr};

use stillpoint_codegen::context::{BEFORE_ENTRY, FaultRecord, UNCHECKED_FRAME};
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::{Reg, RegSet};

use crate::stubs::{self, ExitFrame};
use crate::thread::{CANCEL, INTERRUPT, POLLING, STOP};
use crate::walk::{FrameLink, Frames};
use crate::{Backtrace, Resumption, Thread, Trap};

/// The stack that a call needs under [`Call::stack_bytes`], for a frame that has not been checked
/// yet, the hooks and the collector. A host adds what its own functions and its allocator use.
pub const STACK_RESERVE: usize = UNCHECKED_FRAME as usize + 3072;

/// One compiled module where it runs, with its tables.
#[derive(Clone, Copy, Debug)]
pub struct Code<'t> {
    address: usize,
    len: usize,
    pub(crate) id: u64,
    pub(crate) maps: StackMaps<'t>,
    pub(crate) lines: LineTable<'t>,
}

impl<'t> Code<'t> {
    /// The `len` bytes of code at `address`.
    pub fn new(address: usize, len: usize, maps: StackMaps<'t>, lines: LineTable<'t>) -> Self {
        Code { address, len, id: 0, maps, lines }
    }

    /// The same code with a number of the host's, by which its frames tell whose they are.
    #[must_use]
    pub fn with_id(self, id: u64) -> Self {
        Code { id, ..self }
    }

    /// `return_address` as an offset in the code, if the call before it is there.
    #[inline]
    pub(crate) fn offset_of(&self, return_address: usize) -> Option<u32> {
        let offset = return_address.wrapping_sub(self.address);
        (1..=self.len).contains(&offset).then_some(offset as u32)
    }
}

/// What the runtime asks of the host during a call. `()` takes every default.
pub trait Host {
    /// Called at a poll, after [`Thread::interrupt`] or [`Thread::set_polling`], when the write barrier
    /// of a [`Heap`](crate::heap::Heap) wants a pause, and now and then for no reason. It may collect. An
    /// error ends the call.
    fn poll(&self, _thread: &Thread) -> Result<(), Trap> {
        Ok(())
    }

    /// Asked before long work that cannot stop at a poll, such as an allocation, and between its
    /// steps. If it is true, or after [`Thread::cancel`], the work ends with [`Trap::Cancelled`].
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Asked before a [`Heap`](crate::heap::Heap) zeroes an object of so many bytes, over 128 KiB. If it is false, the
    /// allocation ends with [`Trap::Cancelled`]. So a host that meters work need not find out afterwards that it was too much.
    fn may_zero(&self, _bytes: usize) -> bool {
        true
    }

    /// Called between the slices of a long pause of a [`Heap`](crate::heap::Heap), with the bytes that it has
    /// traced since, less any that an allocation may get back. It is also called with those of a deep stack
    /// that is scanned for little allocation, and only for that once [`may_thrash`](Self::may_thrash) is false. Unlike the rest of the collector's work, this is
    /// not in proportion to what the program allocates, so a host that meters work counts it. It must not use the heap.
    fn note_thrashing(&self, _bytes: usize) {}

    /// Whether the call may have more of that work done. Once it is false, it stays so until the call ends.
    /// [`Heap::room`](crate::heap::Heap::room) then answers with what it knows, and an allocation that needs
    /// such work usually ends the call with [`Trap::Cancelled`].
    fn may_thrash(&self) -> bool {
        true
    }

    /// Called before a trap unwinds, while its frames still exist. It must not collect.
    fn trap(&self, _trap: &Trap, _backtrace: Backtrace<'_>) {}

    /// Called when the stack is full. If it gives a value, that is thrown in place of ending the call
    /// with [`Trap::StackOverflow`], as [`Thread::throw`] would. It must not collect, so make the value
    /// beforehand. An overflow in a leaf cannot be thrown.
    fn stack_overflow(&self) -> Option<u64> {
        None
    }

    /// Called when control comes back to a frame that was [invalidated](crate::Stack::invalidate), which
    /// is then the innermost. This finishes the frame's work from its deopt state, as a host function
    /// would, and gives the results of its function. An error is raised or thrown in its caller.
    fn deoptimize(&self, _thread: &Thread, _resumption: Resumption) -> Result<Results, Trap> {
        Err(Trap::Invalidated)
    }

    /// Where the code is that [`Call::code`] does not list.
    #[cfg(feature = "registry")]
    fn registry(&self) -> Option<&crate::Registry<'_>> {
        None
    }

    /// Called over and over while the thread waits for another. A host with a scheduler yields.
    fn wait(&self) {
        core::hint::spin_loop();
    }
}

impl Host for () {}

/// What to call, and in what surroundings.
#[derive(Clone, Copy)]
pub struct Call<'c> {
    /// The address of the function.
    pub function: usize,
    /// Every module that the call may run, but for those in the host's registry.
    pub code: &'c [Code<'c>],
    /// How much of the current stack compiled frames may take. [`STACK_RESERVE`] comes on top.
    /// A nested call ignores this, and shares the limit of the outermost.
    pub stack_bytes: usize,
    /// The host's callbacks.
    pub host: &'c dyn Host,
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("function", &self.function).finish_non_exhaustive()
    }
}

/// The arguments of a call, sorted as System V passes them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arguments<'v> {
    general: &'v [u64],
    sse: &'v [[u64; 2]],
    stack: &'v [u64],
}

impl<'v> Arguments<'v> {
    /// Any number of integers and references.
    pub fn integers(values: &'v [u64]) -> Self {
        let (general, stack) = values.split_at(values.len().min(6));
        Arguments { general, sse: &[], stack }
    }

    /// The contents of up to 6 general registers, of up to 8 SSE registers, and of the stack from
    /// the lowest word up.
    #[cfg(target_feature = "sse2")]
    pub fn new(general: &'v [u64], sse: &'v [[u64; 2]], stack: &'v [u64]) -> Self {
        Arguments { general, sse, stack }
    }

    /// The contents of up to 6 general registers, and of the stack from the lowest word up. This host
    /// is built without SSE, and leaves those registers alone, so the list of them can only be empty.
    #[cfg(not(target_feature = "sse2"))]
    pub fn new(general: &'v [u64], _sse: &[core::convert::Infallible], stack: &'v [u64]) -> Self {
        Arguments { general, sse: &[], stack }
    }
}

const SSE_RESULTS: usize = if cfg!(target_feature = "sse2") { 4 } else { 0 };

/// The result registers. Those that the signature does not use, and the upper bits of a narrow
/// result, are arbitrary.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Results {
    /// The integers and references, in order.
    pub general: [u64; 4],
    /// The floats and vectors, in order: 4, or none in a host that is built without SSE.
    pub sse: [[u64; 2]; SSE_RESULTS],
}

/// The arguments and the results of a call, where the entry stub reads and writes them.
pub(crate) struct Registers {
    pub general: [u64; 6],
    pub sse: [[u64; 2]; 8],
    pub stack: *const u64,
    pub stack_bytes: usize,
    pub results: Results,
}

/// A call in progress.
pub(crate) struct EntryFrame<'c> {
    pub call: Call<'c>,
    /// The entry stub's frame pointer, and where the address of the return into it is.
    pub frame: Cell<usize>,
    pub return_slot: Cell<usize>,
    trap: Cell<Option<Trap>>,
    /// The call that this is nested in, and where that called out.
    pub outer: (*const EntryFrame<'c>, *mut ExitFrame),
}

/// A call that is set up once and made many times, with [`Thread::call_prepared`].
pub struct PreparedCall<'c>(EntryFrame<'c>);

impl<'c> PreparedCall<'c> {
    /// It is nested in no other call.
    pub fn new(call: Call<'c>) -> Self {
        PreparedCall(EntryFrame::new(call, (ptr::null(), ptr::null_mut())))
    }

    /// Changes [`Call::function`].
    pub fn set_function(&mut self, address: usize) {
        self.0.call.function = address;
    }

    /// Changes [`Call::stack_bytes`].
    pub fn set_stack_bytes(&mut self, bytes: usize) {
        self.0.call.stack_bytes = bytes;
    }
}

impl fmt::Debug for PreparedCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.call.fmt(f)
    }
}

impl<'c> EntryFrame<'c> {
    fn new(call: Call<'c>, outer: (*const EntryFrame<'c>, *mut ExitFrame)) -> Self {
        EntryFrame {
            call,
            frame: Cell::default(),
            return_slot: Cell::default(),
            trap: Cell::default(),
            outer,
        }
    }

    /// Whether `link` leads to the entry stub, and so past the last compiled frame.
    #[inline]
    pub fn ends_at(&self, link: FrameLink) -> bool {
        link.frame_pointer == self.frame.get()
    }

    /// The module that has the call before `return_address`, and that address as an offset in it.
    #[inline]
    pub fn locate(&self, return_address: usize) -> Option<(&'c Code<'c>, u32)> {
        let listed = self.call.code.iter().find_map(|it| Some((it, it.offset_of(return_address)?)));
        // SAFETY: a frame of this call is in the code, which the caller keeps installed meanwhile.
        #[cfg(feature = "registry")]
        let listed = listed.or_else(|| unsafe { self.call.host.registry()?.find(return_address) });
        listed
    }
}

fn padded<T: Copy + Default, const N: usize>(values: &[T]) -> [T; N] {
    core::array::from_fn(|i| values.get(i).copied().unwrap_or_default())
}

impl Thread {
    /// Calls a compiled function. After a trap the thread can be called again.
    ///
    /// A host function that is not a GC leaf may call again. Traps and throws never cross it: they
    /// end the inner call, and the host function decides whether to pass them on.
    ///
    /// # Safety
    /// The arguments fit the function's signature, `call` is true to its description, and the code
    /// is safe to run with this thread as its context. No other CPU is running this thread.
    pub unsafe fn call(&self, call: &Call<'_>, arguments: Arguments<'_>) -> Result<Results, Trap> {
        // SAFETY: the caller runs this thread.
        unsafe { self.running(call.host, || self.enter(call, arguments)) }
    }

    /// As [`call`](Self::call), in far fewer instructions, for a function that takes no arguments. It
    /// gives the first result.
    ///
    /// # Safety
    /// As for `call`. Also, the thread is in no call, and no [`StoppedWorld`](crate::StoppedWorld) has it
    /// until this returns. The code makes no transition.
    #[inline]
    pub unsafe fn call_prepared(
        &self,
        PreparedCall(entry): &PreparedCall<'_>,
    ) -> Result<u64, Trap> {
        // A difference that wraps lies above the stack, so at worst it keeps a limit that stops the call.
        let (top, bytes) = (stubs::stack_pointer(), entry.call.stack_bytes);
        if top.wrapping_sub(bytes) != self.stack_limit() {
            self.set_stack_limit(top.saturating_sub(bytes));
        }
        self.entry.set(ptr::from_ref(entry).cast());
        // SAFETY: the caller vouches for the code, and the entry outlives the call.
        let result = unsafe {
            match self.has_thunks {
                true => stubs::enter_bare::<true>(self, entry),
                false => stubs::enter_bare::<false>(self, entry),
            }
        };
        self.entry.set(ptr::null());
        if entry.trap.get().is_none() { Ok(result) } else { Err(self.take_trap(entry)) }
    }

    #[cold]
    fn take_trap(&self, entry: &EntryFrame<'_>) -> Trap {
        let trap = entry.trap.take().expect("the call has trapped");
        if trap == Trap::Cancelled && entry.outer.0.is_null() {
            self.withdraw(CANCEL);
        }
        trap
    }

    /// # Safety
    /// As for `call`, and the thread counts as running.
    unsafe fn enter(&self, call: &Call<'_>, arguments: Arguments<'_>) -> Result<Results, Trap> {
        let (outer_entry, outer_exit) = (self.entry.get(), self.exit.replace(ptr::null_mut()));
        let entry = EntryFrame::new(*call, (outer_entry.cast(), outer_exit));
        let mut registers = Registers {
            general: padded(arguments.general),
            sse: padded(arguments.sse),
            stack: arguments.stack.as_ptr(),
            stack_bytes: size_of_val(arguments.stack),
            results: Results::default(),
        };
        if outer_entry.is_null() {
            self.set_stack_limit((&raw const entry).addr().saturating_sub(call.stack_bytes));
        }
        let pending = self.take_pending();
        self.entry.set((&raw const entry).cast());
        // SAFETY: the caller vouches for the code, and the entry outlives the call.
        unsafe {
            if self.has_thunks {
                stubs::enter::<true>(self, &entry, &mut registers);
            } else {
                stubs::enter::<false>(self, &entry, &mut registers);
            }
        }
        self.entry.set(outer_entry);
        self.exit.set(outer_exit);
        if let Some(trap) = pending {
            // SAFETY: the host function that made this call had raised it before.
            unsafe { self.raise(trap) };
        }
        if entry.trap.get().is_none() { Ok(registers.results) } else { Err(self.take_trap(&entry)) }
    }

    fn serve_requests(&self, host: &dyn Host) -> Result<(), Trap> {
        // Compiled code cannot set a request, so the write barrier only raises the poll limit.
        let is_from_code = !self.is_requested(u8::MAX);
        if self.is_requested(STOP) {
            // SAFETY: the thread is at a poll, with its exit published.
            unsafe { self.stopped(host, || ()) };
        }
        if self.is_requested(CANCEL) {
            return Err(Trap::Cancelled);
        }
        if is_from_code || self.is_requested(INTERRUPT | POLLING) {
            self.withdraw(INTERRUPT);
            host.poll(self)?;
        }
        self.rearm();
        Ok(())
    }
}

/// What a hook's handler has to work with.
pub(crate) struct Hooked<'h> {
    thread: &'h Thread,
    pub entry: &'h EntryFrame<'h>,
    exit: *mut ExitFrame,
}

impl<'h> Hooked<'h> {
    /// # Safety
    /// A hook has just saved `exit` on `thread`.
    pub unsafe fn new(thread: &'h Thread, exit: *mut ExitFrame) -> Self {
        // SAFETY: compiled code runs only inside a call, whose entry lasts as long.
        Hooked { thread, entry: unsafe { &*thread.entry.get().cast() }, exit }
    }

    /// Goes back to the code that called out, unless `trap` sends it elsewhere.
    pub fn resume(&self, trap: Option<Trap>) {
        self.thread.exit.set(ptr::null_mut());
        match trap {
            None => {}
            Some(Trap::Thrown(value)) if self.land(value) => {}
            // SAFETY: the hook was called, so the stack pointer is at a return address.
            Some(trap) => self.unwind(trap, unsafe { (*self.exit).stack_pointer().read() }),
        }
    }

    /// Makes the hook resume in the entry stub.
    fn unwind(&self, trap: Trap, return_address: usize) {
        // SAFETY: the record is the hook's own, and the frames above it last until the hook ends.
        unsafe {
            let backtrace = Backtrace::new(self.entry, (*self.exit).link(return_address));
            self.entry.call.host.trap(&trap, backtrace);
            (*self.exit).resume_at(self.entry.return_slot.get(), self.entry.frame.get());
        }
        self.entry.trap.set(Some(trap));
    }

    /// Makes the hook resume at the nearest unwind edge of this call, if there is one. If its frame has
    /// been invalidated, the throw is left pending for [`Host::deoptimize`].
    fn land(&self, value: u64) -> bool {
        // SAFETY: a call to a host function is a safepoint.
        let mut frames = unsafe { Frames::of_one_call(self.entry, self.exit) };
        let Some((frame, landing)) = frames.find_map(|it| it.landing().map(|to| (it, to))) else {
            return false;
        };
        // SAFETY: the frame's homes are in the record or in the frames that are being left, and its
        // return address is in one of those too.
        unsafe {
            for (reg, home) in RegSet::CALLEE_SAVED.iter().zip(frame.callee_saved) {
                (*self.exit).general[reg.index()] = home.read();
            }
            (*self.exit).general[Reg::RAX.index()] = value as usize;
            if frame.is_invalidated() {
                self.thread.throw(value);
            } else {
                frame.return_slot.write(landing);
            }
            (*self.exit).resume_at(frame.return_slot.addr(), frame.frame_pointer());
        }
        true
    }
}

/// # Safety
/// Only the poll hook calls it, with the record that it has saved.
pub(crate) unsafe extern "sysv64" fn on_poll(thread: &Thread, exit: *mut ExitFrame) {
    // SAFETY: only the poll hook calls this, with the record that it saved.
    let (hooked, slot) = unsafe { (Hooked::new(thread, exit), (*exit).stack_pointer()) };
    thread.exit.set(exit);
    hooked.resume(if slot.wrapping_add(1).addr() < thread.stack_limit() {
        Some(hooked.entry.call.host.stack_overflow().map_or(Trap::StackOverflow, Trap::Thrown))
    } else {
        thread.serve_requests(hooked.entry.call.host).err()
    });
}

/// # Safety
/// Only the fault hook calls it, with the record that it has saved.
pub(crate) unsafe extern "sysv64" fn on_fault(thread: &Thread, exit: *mut ExitFrame) {
    // SAFETY: only the fault hook calls this, and it was entered with `rsp` at a fault record.
    unsafe {
        let record = &*(*exit).stack_pointer().cast::<FaultRecord>();
        let hooked = Hooked::new(thread, exit);
        if record.kind & BEFORE_ENTRY != 0
            && let Some(thrown) = hooked.entry.call.host.stack_overflow()
        {
            // The function has only set its frame pointer, so this undoes the call of it.
            let frame = (*exit).link(record.return_address);
            (*exit).resume_at(frame.frame_pointer + 8, frame.caller().frame_pointer);
            return hooked.resume(Some(Trap::Thrown(thrown)));
        }
        hooked.unwind(record.into(), record.return_address);
    }
}

/// # Safety
/// Only the exit hook calls it, with the record that it has saved.
pub(crate) unsafe extern "sysv64" fn on_host_return(thread: &Thread, exit: *mut ExitFrame) {
    // SAFETY: only the exit hook calls this, with the record that it saved.
    unsafe { Hooked::new(thread, exit) }.resume(thread.take_pending());
}

/// # Safety
/// Only the transition hook calls it, with the record that it has saved.
pub(crate) unsafe extern "sysv64" fn on_transition_return(thread: &Thread, exit: *mut ExitFrame) {
    // SAFETY: only the transition hook calls this, with the record that it saved.
    let hooked = unsafe { Hooked::new(thread, exit) };
    thread.start_running(hooked.entry.call.host);
    hooked.resume(thread.take_pending());
}
