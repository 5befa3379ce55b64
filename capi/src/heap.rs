//! An instance's heap, between its runs.

use core::ffi::c_void;

use crate::call::{Call, Reply};
use crate::instance::Instance;
use crate::status::{Error, Status, report};

/// What the collector of an instance has done so far. The times are 0 without `sp_set_clock`.
#[derive(Debug, Default)]
#[repr(C)]
pub struct HeapStats {
    /// The collections of any kind.
    pub collections: u64,
    /// How often an object was moved.
    pub moved_objects: u64,
    /// The bytes that objects take now, garbage included.
    pub used_bytes: usize,
    /// The bytes that the collector holds now.
    pub reserved_bytes: usize,
    /// The collections of the old objects that were done in slices.
    pub cycles: u64,
    /// Those that were done at once: because the host or the program asked, or memory ran short.
    pub full_collections: u64,
    /// The longest pause.
    pub max_pause_ns: u64,
    /// All pauses together.
    pub total_pause_ns: u64,
    /// The 99th percentile of the collections of the nursery alone.
    pub nursery_pause_p99_ns: u64,
    /// The last collection of the whole heap.
    pub last_full_pause_ns: u64,
}

/// Calls `visitor` with `context`, between runs, to allocate and to reach the objects that the host
/// holds. The instance is busy meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_visit(
    instance: &Instance,
    visitor: unsafe extern "C" fn(context: *mut c_void, call: *mut Call),
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let visit = |call: &mut Call| visitor(context, call);
        match instance.with(|running| {
            running.scope(|scope, _| Call::within(scope, (&[], &mut Reply::default()), visit))
        }) {
            Ok(Err(trap)) => Status::from(trap.kind()).tell(error, 0, &trap),
            other => report(other.map(drop), error),
        }
    }
}

/// Gives the collector a moment in which the host has nothing else to do. It makes at most one short pause,
/// which a run is then spared, and tells whether it has use for another moment now.
#[unsafe(no_mangle)]
pub extern "C" fn sp_idle(instance: &Instance) -> bool {
    instance.with(|running| running.idle()).unwrap_or(false)
}

/// Collects the instance's whole heap now, in one pause that has no bound.
#[unsafe(no_mangle)]
pub extern "C" fn sp_collect(instance: &Instance) -> Status {
    instance.change(|running| running.collect())
}

/// Checks the heap and the collector's records. It is false after a bug in Stillpoint or a broken promise of
/// the host's, and if the allocator refuses its working memory.
#[unsafe(no_mangle)]
pub extern "C" fn sp_verify_heap(instance: &Instance) -> bool {
    instance.with(|running| running.verify_heap()).unwrap_or(false)
}

/// What the instance's collector has done so far.
#[unsafe(no_mangle)]
pub extern "C" fn sp_heap_stats(instance: &Instance) -> HeapStats {
    let stats = instance.with(|running| running.stats()).unwrap_or_default();
    HeapStats {
        collections: stats.collections,
        moved_objects: stats.moved_objects,
        used_bytes: stats.used_bytes,
        reserved_bytes: stats.reserved_bytes,
        cycles: stats.cycles,
        full_collections: stats.full_collections,
        max_pause_ns: stats.max_pause_ns,
        total_pause_ns: stats.total_pause_ns,
        nursery_pause_p99_ns: stats.nursery_pause_p99_ns,
        last_full_pause_ns: stats.last_full_pause_ns,
    }
}
