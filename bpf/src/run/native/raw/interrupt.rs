//! Interrupts an engine's thread from anywhere, even while the engine is being dropped.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicPtr, AtomicUsize};
use core::{hint, ptr};

use stillpoint_runtime::Thread;

use crate::run::engine::Interrupt;

/// A weak pointer to a thread. Its users take no lock, so one may be an interrupt handler.
#[derive(Default)]
pub struct WeakThread {
    /// Null unless it is attached.
    thread: AtomicPtr<Thread>,
    /// How many may be using the thread.
    users: AtomicUsize,
}

impl WeakThread {
    /// # Safety
    /// The thread stays where it is until [`detach`](Self::detach) has returned.
    pub unsafe fn attach(&self, thread: &Thread) {
        self.thread.store(ptr::from_ref(thread).cast_mut(), SeqCst);
    }

    pub fn detach(&self) {
        self.thread.store(ptr::null_mut(), SeqCst);
        while self.users.load(SeqCst) != 0 {
            hint::spin_loop();
        }
    }
}

impl Interrupt for WeakThread {
    fn interrupt(&self) {
        self.users.fetch_add(1, SeqCst);
        // SAFETY: State: the thread lasts until `detach`, which waits for each user that saw it.
        if let Some(thread) = unsafe { self.thread.load(SeqCst).as_ref() } {
            thread.interrupt();
        }
        self.users.fetch_sub(1, SeqCst);
    }
}
