//! A global allocator that aborts when the libraries call it.
//!
//! Linking this crate installs it. Tests use the global allocator freely, and make their calls into
//! the libraries inside [`forbid_global`].

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static FORBIDDEN: Cell<bool> = const { Cell::new(false) };
}

struct Guarded;

#[global_allocator]
static GLOBAL: Guarded = Guarded;

fn check() {
    // A panic allocates its message, and that failure is the one to show.
    if FORBIDDEN.get() && !std::thread::panicking() {
        FORBIDDEN.set(false);
        let message = "a library called the global allocator\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
        std::process::abort();
    }
}

// SAFETY: every call that returns is forwarded to the system allocator.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check();
        // SAFETY: the layout is not empty, as `GlobalAlloc` requires of ours too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is `System`'s, with this layout.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        check();
        // SAFETY: the block is `System`'s, with this layout, and the new size is one that `GlobalAlloc` allows.
        unsafe { System.realloc(block, layout, size) }
    }
}

fn with<T>(forbidden: bool, body: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            FORBIDDEN.set(self.0);
        }
    }

    let _restore = Restore(FORBIDDEN.replace(forbidden));
    body()
}

/// Runs `body`, and aborts the process if it allocates globally.
pub fn forbid_global<T>(body: impl FnOnce() -> T) -> T {
    with(true, body)
}

/// Lifts the ban for a test's own callback, such as a helper that records its calls.
pub fn allow_global<T>(body: impl FnOnce() -> T) -> T {
    with(false, body)
}
