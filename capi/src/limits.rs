//! What an instance may use.

use core::ffi::c_void;
use core::mem::transmute;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

/// What an instance may use.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Limits {
    /// The bytes that the collector may take, as it needs them. The default is 256 MiB.
    pub heap_bytes: usize,
    /// The bytes of the caller's stack that a run may use, which bounds recursion. The host's own
    /// functions come on top. The default is 8 KiB.
    pub stack_bytes: usize,
    /// How many values a per-CPU map has for each key. The default is 1.
    pub cpus: u32,
    /// Keys the hash of the maps. With a random number nobody can choose keys that collide. With the
    /// default, such keys make an operation look at about log2(n) of n entries.
    pub secret: u64,
    /// For tests: verify the heap and move every object at every so many allocations and polls.
    pub gc_stress: u32,
    /// The size of all the program's data sections. The default is 64 MiB.
    pub globals_bytes: usize,
    /// All the memory that the maps may take. The default is 256 MiB.
    pub maps_bytes: usize,
    /// The records of the different map values that one run looks up, at 256 bytes each. The default
    /// is 64 MiB.
    pub loans_bytes: usize,
    /// The records of the handles, and of the objects of one `SpCall`, at 128 bytes each. The default
    /// is 64 MiB.
    pub handles_bytes: usize,
    /// Cancels each run after about this many instructions, at the same place each time. It needs no timer.
    /// A compiled program must be `metered`. The default is no limit.
    pub fuel: u64,
    /// Takes beforehand all the memory that runs can need, so that none calls the allocator: hash tables for
    /// all their entries, and all of the bytes above for loans, handles and the heap. So lower those.
    pub reserved: bool,
    /// The most that the collector asks of the allocator at once, and so about the size of the largest object.
    /// It is at least 64 KiB, and must be 132 KiB if the heap is `reserved`. The default is no limit.
    pub largest_request: usize,
    /// Bounds the collector's pauses, in bytes of objects to copy or mark. The default is 1 MiB, and the least
    /// 128 KiB.
    pub pause_work: usize,
}

impl Limits {
    /// # Safety
    /// The stack is as the header says.
    #[inline(never)]
    pub(crate) unsafe fn translate(this: Option<&Self>) -> stillpoint_bpf::Limits {
        use stillpoint_bpf::Limits;
        type Setter = fn(Limits, usize) -> Limits;

        let mut limits = Limits::new().clock(now_ns);
        let Some(this) = this else { return limits };
        limits = limits.cpus(this.cpus).gc_stress(this.gc_stress).secret(this.secret);
        let numbers: [(usize, Setter); 10] = [
            (this.heap_bytes, Limits::heap),
            (this.globals_bytes, Limits::globals),
            (this.maps_bytes, Limits::maps),
            (this.loans_bytes, Limits::loans),
            (this.handles_bytes, Limits::handles),
            (this.largest_request, Limits::largest_request),
            (this.pause_work, Limits::pause_work),
            (this.fuel as usize, |limits, fuel| limits.fuel(fuel as u64)),
            (this.reserved.into(), |limits, _| limits.reserved()),
            // SAFETY: the caller's promise.
            (this.stack_bytes, |limits, bytes| unsafe { limits.stack(bytes) }),
        ];
        for &(number, set) in numbers.iter().filter(|(number, _)| *number != 0) {
            limits = set(limits, number);
        }
        limits
    }
}

type Clock = unsafe extern "C" fn() -> u64;

static CLOCK: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

fn now_ns() -> u64 {
    // SAFETY: only `sp_set_clock` stores it, and the host gave the function for this.
    unsafe {
        transmute::<*mut c_void, Option<Clock>>(CLOCK.load(Relaxed)).map_or(0, |clock| clock())
    }
}

/// Gives the collectors of all instances a clock in nanoseconds, with which they time their pauses. Call it
/// before any instance is made.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_clock(now_ns: unsafe extern "C" fn() -> u64) {
    CLOCK.store(now_ns as *mut c_void, Relaxed);
}
