//! A precise, moving, generational collector whose pauses do not grow with the heap.
//!
//! Small objects are born in a nursery, by a bump that compiled code does inline. Those that survive it
//! are copied to the old space, which is marked, defragmented and swept in slices between allocations.
//! Large objects each have a block of their own. One write barrier serves both generations. A
//! collection uses no recursion and never runs out of memory: the room that it needs is reserved before
//! the nursery is handed out.
//!
//! A reference is null, or points at an 8-aligned object with a [`Header`]. The object may be
//! outside the heap, and is then neither moved nor scanned: see [`Heap::add_roots`]. Such an object
//! has at least one byte after its header, even if its size is 0, or else its reference could be the
//! first address of the nursery. The collector reads nothing through a word that is not in the heap or
//! not a multiple of 8, so a constant or a tagged integer may stand in for a reference.
//!
//! ```
//! use stillpoint_alloc::System;
//! use stillpoint_runtime::heap::{Config, Heap, Layout};
//! use stillpoint_runtime::Thread;
//!
//! let thread = Thread::new();
//! let mut heap = Heap::new(&System, Config::new(1 << 20), &[Layout::NUMBERS])?;
//! // SAFETY: the thread is in no call, and the object is held by a handle when it may move.
//! unsafe {
//!     let object = heap.allocate(&thread, 8, 0)?;
//!     object.write(42);
//!     let handle = heap.handle(object)?;
//!     heap.collect(&thread);
//!     assert_ne!(heap.get(handle), Some(object));
//!     assert_eq!(heap.get(handle).unwrap().read(), 42);
//! }
//! # Ok::<(), stillpoint_runtime::Trap>(())
//! ```

// The `unsafe` blocks of this folder rely on these invariants, and cite them by name.
//
// - Safepoint: the thread is in no call, or is stopped where its frames can be walked, and nothing else has its stack.
// - Current: no pause has come since the reference or the slot was obtained, so its object is still there.
// - Free: the bytes are the heap's, and hold no live object.

mod chunks;
mod compact;
mod config;
mod copy;
mod cycle;
mod directory;
mod emit;
mod exhaustion;
mod full;
mod grey;
mod handles;
mod holes;
mod large;
mod mark;
mod nursery;
mod object;
mod pacer;
mod pause;
mod policy;
mod pool;
mod referrers;
mod remembered;
#[cfg(feature = "reserved")]
mod reservation;
mod reserve;
mod roots;
mod source;
mod space;
mod stacks;
mod starvation;
mod stats;
mod stress;
mod sweep;
mod table;
mod verify;
mod work;

use core::fmt;
use core::ptr::NonNull;

use stillpoint_mem::{Allocator, Memory, OutOfMemory, Shares, Vec};

use self::chunks::SMALL;
pub use self::config::Config;
use self::cycle::{Cycle, Phase};
pub use self::emit::Emitter;
use self::exhaustion::Exhaustion;
use self::full::Cause;
pub use self::handles::Handle;
use self::mark::Marker;
use self::nursery::Nursery;
pub use self::object::{Header, Layout};
use self::object::{RefMap, address_in, at};
use self::pacer::Pacer;
use self::pause::Task;
use self::pool::Pool;
use self::remembered::{Remembered, Slot};
#[cfg(feature = "reserved")]
use self::reservation::Reservation;
use self::roots::Roots;
pub use self::roots::{RootBounds, RootRange};
use self::source::Supplier;
use self::space::Space;
pub use self::stacks::Parked;
use self::starvation::Starvation;
use self::stats::Histogram;
pub use self::stats::Stats;
use self::stress::Stress;
use crate::{Thread, Trap};

/// The virtual address of a heap's first object. Later ones count up, and none is used twice. It is
/// no round number, so that a pointer which is truncated or moved by one is not taken for null.
pub const FIRST_ADDRESS: u64 = 1 << 44 | 0x5a3c_7000;

/// The objects of one [`Thread`], or of several that [take turns](Self::park).
///
/// # Safety
/// A method that takes the thread may move every object. Its caller meets the conditions of
/// [`Thread::stack`], and every reference on that stack, in a root or in a live object is current.
#[repr(C)]
pub struct Heap<'a> {
    // These three come first, so that compiled code reaches them with short displacements.
    nursery: Nursery,
    remembered: Remembered,
    exhaustion: Exhaustion,
    old: Space,
    marker: Marker,
    cycle: Cycle,
    pacer: Pacer,
    starvation: Starvation,
    source: Supplier<'a>,
    maps: Vec<'a, RefMap>,
    roots: Roots<'a>,
    /// Of the reserve. There are none if there is no reserve.
    shares: Shares<'a>,
    config: Config,
    stress: Option<Stress>,
    stats: Stats,
    nursery_pauses: Histogram,
    /// The caller's allocator, for verifying.
    scratch: Memory<'a>,
    /// What the other fields have their memory from, if not from that. So it is dropped last.
    #[cfg(feature = "reserved")]
    _reservation: Option<stillpoint_mem::Shared<'a, Reservation<'a>>>,
}

// SAFETY: the heap owns its spaces, and its roots outside them were promised to go where it goes.
unsafe impl Send for Heap<'_> {}

fn push_layout(maps: &mut Vec<'_, RefMap>, layout: &Layout) -> Result<u32, OutOfMemory> {
    let index =
        Some(maps.len()).filter(|&len| len < Header::MAX_LAYOUTS).ok_or(OutOfMemory)? as u32;
    maps.push(RefMap::new(index, layout)).map(|()| index)
}

impl<'a> Heap<'a> {
    /// An empty heap for objects of these `layouts`, of which there are at most
    /// [`Header::MAX_LAYOUTS`]. Unless it is reserved, it takes no space until the first is allocated.
    ///
    /// # Panics
    /// If the config's tags are not valid.
    pub fn new(
        allocator: &'a (impl Allocator + Sync),
        config: Config,
        layouts: &[Layout],
    ) -> Result<Self, OutOfMemory> {
        Self::in_memory(Memory::new(allocator), config, layouts)
    }

    /// As [`new`](Self::new), for an allocator whose type has been erased.
    pub fn in_memory(
        memory: Memory<'a>,
        config: Config,
        layouts: &[Layout],
    ) -> Result<Self, OutOfMemory> {
        assert!(config.tags.is_valid(), "the tags take bits of the address");
        let config = config.clamped();
        let Config { limit, largest_request, tags, stress, .. } = config;
        let (scratch, singly) = (memory, stress.is_some());
        #[cfg(feature = "reserved")]
        let reservation =
            config.is_reserved.then(|| Reservation::new(memory, &config)).transpose()?;
        #[cfg(feature = "reserved")]
        let (memory, singly) = match &reservation {
            // SAFETY: only the heap has this memory, and it drops the reservation last.
            Some(it) => (unsafe { Reservation::memory(it) }, true),
            None => (memory, singly),
        };
        let mut maps = Vec::with_capacity(layouts.len().min(Header::MAX_LAYOUTS), memory)?;
        layouts.iter().try_for_each(|layout| push_layout(&mut maps, layout).map(drop))?;
        let shares = Shares::new(0, memory)?;
        Ok(Heap {
            nursery: Nursery::new(),
            remembered: Remembered::default(),
            exhaustion: Exhaustion::EMPTY,
            old: Space::new(Pool::new(singly)),
            marker: Marker::new(tags),
            cycle: Cycle::default(),
            pacer: Pacer::new(),
            starvation: Starvation::default(),
            source: Supplier { memory, limit, largest_request, held: 0 },
            maps,
            roots: Roots::new(tags, memory),
            shares,
            config,
            stress: stress.map(Stress::new),
            stats: Stats::default(),
            nursery_pauses: Histogram::EMPTY,
            scratch,
            #[cfg(feature = "reserved")]
            _reservation: reservation,
        })
    }

    /// Adds a layout, at any time, and gives its index. It fails if the heap already has
    /// [`Header::MAX_LAYOUTS`].
    pub fn add_layout(&mut self, layout: &Layout) -> Result<u32, OutOfMemory> {
        push_layout(&mut self.maps, layout)
    }

    /// A new zeroed object of `size` bytes, whose layout has the index `layout`. A call that is
    /// cancelled before that, or during a long pause or while a large one is being zeroed, gets
    /// [`Trap::Cancelled`] instead.
    ///
    /// # Safety
    /// See [`Heap`].
    ///
    /// # Panics
    /// If the heap has no such layout.
    pub unsafe fn allocate(
        &mut self,
        thread: &Thread,
        size: u64,
        layout: u32,
    ) -> Result<NonNull<u8>, Trap> {
        // SAFETY: Safepoint.
        let mut stack = unsafe { thread.stack() };
        // Near the limit each allocation may collect the whole heap, and many lie between two polls.
        if stack.should_stop() {
            return Err(Trap::Cancelled);
        }
        let map = &self.maps[layout as usize];
        let header = map.header(size.try_into().map_err(|_| OutOfMemory)?);
        let is_essential = map.is_essential;
        self.count_event(&mut stack)?;
        let object = match header.extent() {
            ..=SMALL => self.allocate_small(&mut stack, header, is_essential),
            _ => self.allocate_large(&mut stack, header),
        };
        NonNull::new(at(object?.reference())).ok_or(Trap::OutOfMemory)
    }

    /// The bytes of small objects, with their headers, that are sure to fit under the limit. Garbage
    /// counts as taken, so if that is less than `wanted` it collects first.
    ///
    /// It does four times `wanted` of work for that, or a quarter of [`Config::pause_work`] if that is
    /// more, and a few times that for a full collection. Where this does not cover the whole heap it is a slice of a cycle, so the figure may rise
    /// only after several calls. With `usize::MAX` no garbage is counted. A cancel of the call cuts the work short, and so does
    /// [its host](crate::Host::may_thrash).
    ///
    /// # Safety
    /// See [`Heap`].
    pub unsafe fn room(&mut self, thread: &Thread, wanted: usize) -> usize {
        // SAFETY: Safepoint.
        self.find_room(&mut unsafe { thread.stack() }, wanted)
    }

    /// Reports that the host has overwritten a reference. See [`Config::reports_overwrites`].
    #[inline]
    pub fn note_overwrite(&mut self) {
        self.exhaustion.overwritten = 1;
    }

    /// The write barrier, for the host: call it after storing a reference at `slot` in `object`. No object
    /// moves, but it may call the allocator.
    ///
    /// # Safety
    /// `object` is a current reference, and `slot` is one of its words that hold references.
    #[inline]
    pub unsafe fn remember(&mut self, object: NonNull<u8>, slot: *const usize) {
        // SAFETY: Current.
        unsafe {
            if Header::of(object).is_remembered() {
                self.remember_root(slot);
            }
        }
    }

    /// The same for a `slot` of a remembered [range](Self::add_roots), which needs no header.
    ///
    /// # Safety
    /// `slot` is one of the words of such a range that hold references.
    #[inline]
    pub unsafe fn remember_root(&mut self, slot: *const usize) {
        // SAFETY: Current.
        self.report(unsafe { slot.read() }, Slot::word(slot));
    }

    /// Notes that `word` is now in `slot`. An old object is shaded at once, which leaves the buffer to
    /// the young ones.
    #[inline]
    fn report(&mut self, word: usize, slot: Slot) {
        if address_in(self.config.tags, word).is_some_and(|it| self.nursery.contains(it)) {
            self.remembered.record(&mut self.source, slot);
        } else if self.cycle.is_tracing() {
            self.marker.shade_slot(self.old.directory.view(), word, slot);
        }
    }

    /// Whether [`keep_up`](Self::keep_up) would make a pause. A host that may not collect just now can put its
    /// stores off until it may.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.remembered.is_filling()
    }

    /// Makes a pause if so many stores have been recorded that one is due. That is one comparison.
    ///
    /// Allocations and [polls](Self::poll) do this too. A host calls it wherever else stores could pile
    /// up: between calls of code that may not reach a poll, and between its own stores. If it does not,
    /// the next pause grows with their number.
    ///
    /// # Safety
    /// See [`Heap`].
    #[inline]
    pub unsafe fn keep_up(&mut self, thread: &Thread) {
        if self.remembered.is_filling() {
            // SAFETY: Safepoint.
            self.pause(&mut unsafe { thread.stack() }, self.routine_task());
        }
    }

    /// Gives the collector a moment in which the host has nothing else to do. It makes at most one
    /// pause, which the program is then spared, and tells whether it has use for another moment now.
    ///
    /// Idle moments also start cycles: earlier than allocation would, and after a while even if the
    /// program has stopped allocating. So memory that it has let go of finds its way back. If a call was stopped
    /// in the last resort of a heap that is over three quarters full, one of these pauses may be the long last step of that.
    ///
    /// # Safety
    /// See [`Heap`].
    pub unsafe fn idle(&mut self, thread: &Thread) -> bool {
        self.note_idle();
        if self.is_cycle_due(true) {
            self.start_cycle();
        }
        if self.cycle.phase != Phase::Idle {
            // SAFETY: Safepoint.
            self.pause(&mut unsafe { thread.stack() }, Task::Slice(self.config.slice_work()));
            return self.cycle.phase != Phase::Idle || self.is_cycle_due(true);
        }
        false
    }

    /// Starts to collect the old space in slices, unless that is under way. Allocation and
    /// [`idle`](Self::idle) carry it on. A heap without barriers does nothing.
    pub fn start_cycle(&mut self) {
        if self.cycle.phase == Phase::Idle {
            self.begin_cycle(self.choice());
        }
    }

    /// Collects and compacts the whole heap in one pause, and gives back the memory that this frees.
    ///
    /// If the thread is in a call that is cancelled meanwhile, or [may not thrash](crate::Host::may_thrash), it may return early. The collection then goes
    /// on as a cycle does. If the next call finishes it and nothing has been overwritten, up to 4 KiB of garbage may stay.
    ///
    /// # Safety
    /// See [`Heap`].
    pub unsafe fn collect(&mut self, thread: &Thread) {
        // SAFETY: Safepoint.
        self.pause(&mut unsafe { thread.stack() }, Task::Full(Cause::Request));
        self.trim_to_reserve();
    }

    /// Makes the pause that the write barrier has asked for, if it has, and counts a poll toward
    /// [`Config::stress`]. Call it from [`Host::poll`](crate::Host::poll).
    ///
    /// # Safety
    /// See [`Heap`].
    #[inline]
    pub unsafe fn poll(&mut self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: Safepoint.
        unsafe {
            self.count_event(&mut thread.stack())?;
            self.keep_up(thread);
        }
        Ok(())
    }

    /// Checks every header, every reference, the marks and the barrier's records. Its working memory
    /// comes from the allocator, beyond the heap's limit.
    ///
    /// # Safety
    /// The caller meets the conditions of [`Thread::stack`].
    pub unsafe fn verify(&mut self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: Safepoint.
        self.check(&mut unsafe { thread.stack() })
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        let percentile = |n| self.nursery_pauses.percentile(n).min(self.stats.max_pause_ns);
        Stats {
            allocated_bytes: self.nursery.next_address() - FIRST_ADDRESS,
            object_bytes: (self.old.all_bytes() + self.nursery.bytes()) as u64,
            held_bytes: self.source.held as u64,
            nursery_pause_p50_ns: percentile(50),
            nursery_pause_p99_ns: percentile(99),
            ..self.stats
        }
    }

    /// The most bytes of objects and root ranges that [`collect`](Self::collect) would look at. It
    /// is 0 if there are no objects.
    pub fn bytes_to_collect(&self) -> usize {
        match self.old.all_bytes() + self.nursery.bytes() {
            0 => 0,
            objects => objects + self.roots.range_bytes(),
        }
    }
}

impl Drop for Heap<'_> {
    fn drop(&mut self) {
        while self.marker.referrers.give_back_chunk(&mut self.old.pool) {}
        self.old.free(&mut self.source);
        self.marker.grey.close(&mut self.source);
        self.remembered.close(&mut self.source);
        self.nursery.close(&mut self.source);
    }
}

impl fmt::Debug for Heap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Heap").field(&self.stats()).finish()
    }
}

#[cfg(test)]
mod tests;
