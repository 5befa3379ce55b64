//! Cancels a run when it has touched so many pages of memory, and counts those that it touches after.
//!
//! Large blocks come from one mapping. While the wire is armed its pages are protected, and the
//! handler of `SIGSEGV` opens them one by one, as an interrupt in the middle of the work would.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use stillpoint_alloc::{AllocError, Allocator, System};
use stillpoint_bpf::Canceller;

const PAGE: usize = 4096;
const MAPPING: usize = 256 << 20;
/// A block of at least this size is watched.
const WATCHED: usize = 512 << 10;
/// The page that trips the wire.
const TRIPPING_PAGE: usize = 32;

/// There is one handler for the process, and so one wire at a time.
static IN_USE: Mutex<()> = Mutex::new(());
static START: AtomicUsize = AtomicUsize::new(0);
static TOUCHED: AtomicUsize = AtomicUsize::new(0);
static CANCELLER: AtomicPtr<Canceller<'static>> = AtomicPtr::new(ptr::null_mut());

/// An allocator whose large blocks are watched. It zeroes memory by writing it, as a kernel's does.
pub struct Tripwire {
    used: AtomicUsize,
    _in_use: MutexGuard<'static, ()>,
}

fn protect(start: usize, len: usize, protection: i32) {
    // SAFETY: the pages are the wire's own, and the handler opens any that is then used.
    assert_eq!(unsafe { libc::mprotect(ptr::without_provenance_mut(start), len, protection) }, 0);
}

extern "C" fn on_fault(signal: i32, info: &libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: this signal has an address.
    let address = unsafe { info.si_addr() }.addr();
    if address.wrapping_sub(START.load(SeqCst)) >= MAPPING {
        // SAFETY: the access is repeated on return, and then ends the process as it should.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        return;
    }
    protect(address - address % PAGE, PAGE, libc::PROT_READ | libc::PROT_WRITE);
    if TOUCHED.fetch_add(1, SeqCst) + 1 == TRIPPING_PAGE {
        // SAFETY: the canceller is borrowed for as long as the wire is armed.
        unsafe { &*CANCELLER.load(SeqCst) }.cancel();
    }
}

impl Tripwire {
    /// Waits until no other test has one.
    pub fn take() -> Tripwire {
        let _in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: this asks for fresh memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), MAPPING, access, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        START.store(start.expose_provenance(), SeqCst);
        Tripwire { used: AtomicUsize::new(0), _in_use }
    }

    /// Watched bytes to lend, which are all `byte`.
    #[allow(clippy::mut_from_ref, reason = "each block is handed out once")]
    pub fn bytes(&self, len: usize, byte: u8) -> &mut [u8] {
        let mut block = self.allocate(Layout::array::<u8>(len.max(WATCHED)).unwrap()).unwrap();
        // SAFETY: the block is fresh, is initialised by the system, and lasts as long as the wire.
        let bytes = &mut unsafe { block.as_mut() }[..len];
        bytes.fill(byte);
        bytes
    }

    /// What `run` gives with the wire armed, and how many bytes of pages it first touched after the
    /// cancel.
    ///
    /// # Panics
    /// If it does not trip the wire.
    pub fn trip<T>(&self, canceller: &Canceller, run: impl FnOnce() -> T) -> (T, usize) {
        CANCELLER.store(ptr::from_ref(canceller).cast_mut().cast(), SeqCst);
        TOUCHED.store(0, SeqCst);
        // SAFETY: zeros are a valid action, and the handler has the form that the flag announces.
        let previous = unsafe {
            let [mut action, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                ((on_fault as *const ()).addr(), libc::SA_SIGINFO);
            libc::sigaction(libc::SIGSEGV, &action, &mut previous);
            previous
        };
        protect(START.load(SeqCst), MAPPING, libc::PROT_NONE);
        let result = run();
        protect(START.load(SeqCst), MAPPING, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: this is the action that the process had.
        unsafe { libc::sigaction(libc::SIGSEGV, &previous, ptr::null_mut()) };
        let after = TOUCHED.load(SeqCst).checked_sub(TRIPPING_PAGE);
        (result, PAGE * after.expect("the run should touch enough pages to be cancelled"))
    }
}

// SAFETY: a watched block is a part of the mapping that is given out once, and the rest are `System`'s.
unsafe impl Allocator for Tripwire {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() < WATCHED {
            return System.allocate(layout);
        }
        let padded = layout.size() + layout.align().max(PAGE);
        let offset = self.used.fetch_add(padded, SeqCst);
        assert!(offset + padded <= MAPPING);
        let start = (START.load(SeqCst) + offset).next_multiple_of(layout.align());
        let start = NonNull::new(ptr::with_exposed_provenance_mut(start)).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() < WATCHED {
            // SAFETY: a block of this size came from there.
            unsafe { System.deallocate(block, layout) }
        }
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        // SAFETY: all that was allocated borrowed the wire, and is gone.
        unsafe { libc::munmap(ptr::without_provenance_mut(START.swap(0, SeqCst)), MAPPING) };
    }
}
