//! The state behind the context register, and the requests that reach it through polls.

use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicUsize};
use core::{fmt, ptr};

use stillpoint_codegen::context::Context;
use stillpoint_codegen::x64::{Target, Thunks};

use crate::call::EntryFrame;
use crate::stubs::{self, ExitFrame};
use crate::{Stack, Trap, world};

/// The requests, each a bit. While any is set, every poll takes its slow path.
pub(crate) const CANCEL: u8 = 1;
pub(crate) const INTERRUPT: u8 = 2;
pub(crate) const POLLING: u8 = 4;
pub(crate) const STOP: u8 = 8;

/// One line of execution through compiled code. The context register points at it.
///
/// A client keeps its own state after it, in a `#[repr(C)]` struct that starts with a `Thread`.
/// It holds no address of itself and may move between calls. Any CPU may send it a request, also
/// from an interrupt handler: requests take no lock.
///
/// ```
/// use stillpoint_runtime::{Arguments, Call, Thread};
///
/// extern "sysv64" fn add(a: u64, b: u64) -> u64 {
///     a + b
/// }
///
/// let call = Call { function: add as *const () as usize, code: &[], stack_bytes: 4096, host: &() };
/// // SAFETY: the function takes two integers, and the stack has room.
/// let results = unsafe { Thread::new().call(&call, Arguments::integers(&[40, 2])) };
/// assert_eq!(results.unwrap().general[0], 42);
/// ```
#[repr(C)]
pub struct Thread {
    context: UnsafeCell<Context>,
    /// The innermost call, if there is one.
    pub(crate) entry: Cell<*const EntryFrame<'static>>,
    /// Where that call's code called out, while it is at a safepoint.
    pub(crate) exit: Cell<*mut ExitFrame>,
    /// What happens when the running host function returns. The exit hook tests the flag.
    pending: Cell<Option<Trap>>,
    pub(crate) has_pending: Cell<bool>,
    pub(crate) has_thunks: bool,
    pub(crate) requests: AtomicU8,
    /// Whether other threads may touch this one's stack: see `world`.
    pub(crate) state: AtomicU8,
}

// SAFETY: the pointers are null between calls, and a thread that is in a call is borrowed.
unsafe impl Send for Thread {}
// SAFETY: safe methods touch only atomics. The rest is reached through unsafe ones, by the CPU that
// runs the thread or by one that has stopped it.
unsafe impl Sync for Thread {}

impl Default for Thread {
    fn default() -> Self {
        Self::new()
    }
}

impl Thread {
    /// A thread that is in no call, for code without thunks.
    pub fn new() -> Self {
        Self::for_target(&Target::default())
    }

    /// A thread that is in no call, for code that was compiled for `target`. If that has thunks,
    /// the way into and out of the code goes through retpolines too.
    pub fn for_target(target: &Target) -> Self {
        let has_thunks = target.thunks != Thunks::None;
        let context = if has_thunks { stubs::context::<true>() } else { stubs::context::<false>() };
        Thread {
            context: UnsafeCell::new(context),
            entry: Cell::new(ptr::null()),
            exit: Cell::new(ptr::null_mut()),
            pending: Cell::new(None),
            has_pending: Cell::new(false),
            has_thunks,
            requests: AtomicU8::new(0),
            state: AtomicU8::new(world::STOPPED),
        }
    }

    /// Ends the running call, and those that it is nested in, with [`Trap::Cancelled`] at the next
    /// poll. The request stays until it has ended a call.
    pub fn cancel(&self) {
        self.request(CANCEL);
    }

    /// Withdraws a request to cancel that came too late for the call that it was meant for.
    pub fn clear_cancel(&self) {
        self.withdraw(CANCEL);
    }

    /// Whether a request to cancel is waiting, for a host function that takes long.
    pub fn is_cancelled(&self) -> bool {
        self.is_requested(CANCEL)
    }

    /// Has the next poll call [`Host::poll`](crate::Host::poll).
    pub fn interrupt(&self) {
        self.request(INTERRUPT);
    }

    /// Sets whether every poll calls [`Host::poll`](crate::Host::poll), as a stress test wants.
    pub fn set_polling(&self, always: bool) {
        if always { self.request(POLLING) } else { self.withdraw(POLLING) }
    }

    /// Ends the innermost call with `trap`, once the running host function has returned.
    ///
    /// # Safety
    /// The caller is a host function on this thread, and not a GC leaf.
    pub unsafe fn raise(&self, trap: Trap) {
        self.pending.set(Some(trap));
        self.has_pending.set(true);
    }

    /// Throws `value` to the nearest unwind edge, once the running host function has returned. If
    /// the innermost call has none, it ends with [`Trap::Thrown`].
    ///
    /// # Safety
    /// As for [`raise`](Self::raise), and the value has the type that the edge expects. It is not
    /// a root: if it is a reference, nothing may move it before the host function returns.
    pub unsafe fn throw(&self, value: u64) {
        // SAFETY: as `raise` requires, a host function on this thread is running.
        unsafe { self.raise(Trap::Thrown(value)) }
    }

    /// The compiled frames of all of this thread's calls.
    ///
    /// # Safety
    /// The thread is in no call, or the caller is [`Host::poll`](crate::Host::poll) or a host
    /// function on it that is neither a GC leaf nor a transition. The result is dropped before the
    /// caller returns, calls compiled code, or takes another. What is stored in a root is a
    /// current reference.
    pub unsafe fn stack(&self) -> Stack<'_> {
        // SAFETY: the thread is at a safepoint, and stays there.
        unsafe { Stack::new(self) }
    }

    pub(crate) fn take_pending(&self) -> Option<Trap> {
        self.has_pending.replace(false).then(|| self.pending.get()).flatten()
    }

    pub(crate) fn is_requested(&self, request: u8) -> bool {
        self.requests.load(SeqCst) & request != 0
    }

    pub(crate) fn request(&self, request: u8) {
        self.requests.fetch_or(request, SeqCst);
        self.poll_limit().store(usize::MAX, SeqCst);
    }

    pub(crate) fn withdraw(&self, request: u8) {
        if self.is_requested(request) {
            self.requests.fetch_and(!request, SeqCst);
        }
    }

    fn poll_limit(&self) -> &AtomicUsize {
        // SAFETY: this borrows only the one field, which is atomic.
        unsafe { &(*self.context.get()).poll_limit }
    }

    #[inline]
    pub(crate) fn stack_limit(&self) -> usize {
        // SAFETY: only the CPU that runs the thread touches this field.
        unsafe { (*self.context.get()).stack_limit }
    }

    pub(crate) fn set_stack_limit(&self, limit: usize) {
        // SAFETY: only the CPU that runs the thread touches this field.
        unsafe { (*self.context.get()).stack_limit = limit };
        self.rearm();
    }

    /// Lets polls pass again, unless a request is waiting. A request sets its bit before the limit
    /// and this reads the bits after it, so none is lost.
    pub(crate) fn rearm(&self) {
        if self.poll_limit().load(Relaxed) != self.stack_limit() && !self.is_requested(u8::MAX) {
            self.poll_limit().store(self.stack_limit(), SeqCst);
        }
        if self.is_requested(u8::MAX) {
            self.poll_limit().store(usize::MAX, Relaxed);
        }
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread").field("requests", &self.requests).finish_non_exhaustive()
    }
}
