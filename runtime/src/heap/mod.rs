//! A precise, moving, generational collector.
//!
//! Small objects are born in a nursery, by a bump that compiled code does inline. Those that
//! survive it are copied to the old space, which a full collection marks and compacts. Large
//! objects each have a block of their own. A write barrier records the old slots that get a young
//! reference. A collection uses no recursion and never runs out of memory: the room that it needs
//! is reserved before the nursery is handed out.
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

mod chunks;
mod directory;
mod emit;
mod exhaustion;
mod large;
mod major;
mod minor;
mod nursery;
mod object;
mod policy;
mod reserve;
mod roots;
mod source;
mod stats;
mod verify;

use core::fmt;
use core::num::NonZeroU64;
use core::ptr::NonNull;

use stillpoint_mem::{Allocator, Memory, OutOfMemory, Shares, Vec};

use self::chunks::{Chunk, Chunks, SMALL};
pub use self::emit::Emitter;
use self::exhaustion::{Exhaustion, Need};
use self::large::{Large, LargeObjects};
use self::nursery::{Nursery, Remembered};
pub use self::object::{Header, Layout};
use self::object::{ObjectRef, RefMap, at};
use self::policy::Collection;
pub use self::roots::Handle;
use self::roots::{RootArea, Roots};
use self::source::Supplier;
use self::stats::Histogram;
pub use self::stats::Stats;
use crate::{Thread, Trap};

/// The virtual address of a heap's first object. Later ones count up, and none is used twice. It is
/// no round number, so that a pointer which is truncated or moved by one is not taken for null.
pub const FIRST_ADDRESS: u64 = 1 << 44 | 0x5a3c_7000;

/// How a heap behaves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most bytes that it takes from its allocator for its spaces.
    pub limit: usize,
    /// At every so many allocations and [polls](Heap::poll): verify the heap and the barrier's
    /// records, collect the nursery, then move every live object and poison where it was.
    pub stress: Option<NonZeroU64>,
    /// Whether the code has write barriers. Without them, every collection scans all old objects.
    pub barriers: bool,
    /// Whether the client reports each reference that it overwrites in an object or a root range,
    /// through [`Emitter::overwrite`] or [`Heap::note_overwrite`]. A full heap then refuses a request
    /// with no collection, for as long as it knows that one would be futile.
    pub reports_overwrites: bool,
    /// Reads a time in nanoseconds, to measure pauses.
    pub clock: Option<fn() -> u64>,
}

impl Config {
    /// A heap of at most `limit` bytes, for code with write barriers, without stress or a clock.
    pub const fn new(limit: usize) -> Self {
        Config { limit, stress: None, barriers: true, reports_overwrites: false, clock: None }
    }
}

/// The objects of one [`Thread`].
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
    chunks: Chunks,
    large: LargeObjects,
    source: Supplier<'a>,
    maps: Vec<'a, RefMap>,
    roots: Roots<'a>,
    /// Of the reserve. There are none if there is no reserve.
    shares: Shares<'a>,
    config: Config,
    /// The bytes of old objects at which the next collection is a full one.
    full_at: usize,
    /// The allocations and polls since the last stress collection.
    events: u64,
    stats: Stats,
    nursery_pauses: Histogram,
}

// SAFETY: the heap owns its spaces, and its roots outside them were promised to go where it goes.
unsafe impl Send for Heap<'_> {}

impl<'a> Heap<'a> {
    /// An empty heap for objects of these `layouts`, of which there are at most
    /// [`Header::MAX_LAYOUTS`]. It takes no space until the first is allocated.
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
        if layouts.len() > Header::MAX_LAYOUTS {
            return Err(OutOfMemory);
        }
        let mut maps = Vec::with_capacity(layouts.len(), memory)?;
        maps.extend((0..).zip(layouts).map(|(index, layout)| RefMap::new(index, layout)))?;
        Ok(Heap {
            nursery: Nursery::new(),
            remembered: Remembered::default(),
            exhaustion: Exhaustion::default(),
            chunks: Chunks::new(config.stress.is_some()),
            large: LargeObjects::default(),
            source: Supplier { memory, limit: config.limit, held: 0 },
            maps,
            roots: Roots::new(memory),
            shares: Shares::new(0, memory)?,
            config,
            full_at: policy::next_full_at(0),
            events: 0,
            stats: Stats::default(),
            nursery_pauses: Histogram::EMPTY,
        })
    }

    /// A new zeroed object of `size` bytes, whose layout has the index `layout`. A call that is
    /// cancelled before that, or while a large one is being zeroed, gets [`Trap::Cancelled`] instead.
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
        // SAFETY: whoever may walk the thread's stack is the one who runs it.
        let should_stop = || unsafe { thread.should_stop() };
        // Near the limit each allocation may collect the whole heap, and many lie between two polls.
        if should_stop() {
            return Err(Trap::Cancelled);
        }
        let map = &self.maps[layout as usize];
        let header = map.header(size.try_into().map_err(|_| OutOfMemory)?);
        let need = if map.is_essential { Need::Essential } else { Need::Small };
        // SAFETY: the caller's promise is passed on.
        let mut stack = unsafe { thread.stack() };
        self.count_event(&mut stack)?;
        let object = match header.extent() {
            ..=SMALL => self.allocate_small(&mut stack, header, need).ok_or(Trap::OutOfMemory),
            _ => self.allocate_large(&mut stack, header, &should_stop),
        };
        NonNull::new(at(object?.reference())).ok_or(Trap::OutOfMemory)
    }

    /// The bytes of small objects, with their headers, that are sure to fit under the limit. If that
    /// is less than `wanted`, it first collects whatever may have died.
    ///
    /// # Safety
    /// See [`Heap`].
    pub unsafe fn room(&mut self, thread: &Thread, wanted: usize) -> usize {
        // SAFETY: the caller's promise is passed on.
        self.find_room(&mut unsafe { thread.stack() }, wanted)
    }

    /// Reports that the host has overwritten a reference. See [`Config::reports_overwrites`].
    #[inline]
    pub fn note_overwrite(&mut self) {
        self.exhaustion.overwritten = 1;
    }

    /// The write barrier, for the host: call it after storing a reference at `slot` in `object`.
    ///
    /// # Safety
    /// `object` is a current reference, and `slot` is one of its words that hold references.
    #[inline]
    pub unsafe fn remember(&mut self, object: NonNull<u8>, slot: *const usize) {
        // SAFETY: the caller's promise.
        if unsafe { Header::of(object).is_remembered() && self.nursery.contains(*slot) } {
            self.remembered.push(slot.expose_provenance());
        }
    }

    /// Makes roots, for the rest of the heap's life, of the references that `layout` finds among the
    /// `words` at `start`. If they are `remembered`, every store to them has a write barrier, on an
    /// object with a [remembered](Header::remembered) header, and only full collections scan them.
    ///
    /// # Safety
    /// The words are outside the heap and in no other such range. They stay where they are for as
    /// long as the heap is used, from whichever CPU, and are not borrowed while it collects.
    pub unsafe fn add_roots(
        &mut self,
        start: *mut usize,
        words: usize,
        layout: &Layout,
        remembered: bool,
    ) -> Result<(), OutOfMemory> {
        let (start, map) = (start.expose_provenance(), RefMap::new(0, layout));
        self.roots.ranges.push(RootArea { start, words, map, remembered, is_transient: false })
    }

    /// As [`add_roots`](Self::add_roots), for words that change as freely as the stack: with no write
    /// barrier and no [report](Config::reports_overwrites).
    ///
    /// # Safety
    /// As for `add_roots`.
    pub unsafe fn add_transient_roots(
        &mut self,
        start: *mut usize,
        words: usize,
        layout: &Layout,
    ) -> Result<(), OutOfMemory> {
        let (start, map) = (start.expose_provenance(), RefMap::new(0, layout));
        self.roots.ranges.push(RootArea {
            start,
            words,
            map,
            remembered: false,
            is_transient: true,
        })
    }

    /// Keeps `object` alive until the handle is released.
    ///
    /// # Safety
    /// `object` is a current reference. If it is outside the heap, it outlasts the handle.
    pub unsafe fn handle(&mut self, object: NonNull<u8>) -> Result<Handle, OutOfMemory> {
        self.roots.hold(object.as_ptr().expose_provenance(), false)
    }

    /// As [`handle`](Self::handle), for a hold that ends soon. Its release is no reason for a full
    /// heap to collect again, unless it held much.
    ///
    /// # Safety
    /// As for `handle`.
    pub unsafe fn transient_handle(&mut self, object: NonNull<u8>) -> Result<Handle, OutOfMemory> {
        self.roots.hold(object.as_ptr().expose_provenance(), true)
    }

    /// Where the object of `handle` is until the next collection, unless the handle was released.
    pub fn get(&self, handle: Handle) -> Option<NonNull<u8>> {
        self.roots.get(handle)
    }

    /// Lets go of an object. Releasing a handle again does nothing.
    pub fn release(&mut self, handle: Handle) {
        if self.roots.release(handle) {
            self.note_overwrite();
        }
    }

    /// Collects the whole heap, and gives back the memory that this frees.
    ///
    /// # Safety
    /// See [`Heap`].
    pub unsafe fn collect(&mut self, thread: &Thread) {
        // SAFETY: the caller's promise is passed on.
        self.pause(&mut unsafe { thread.stack() }, Collection::Full);
        self.trim_to_reserve();
    }

    /// Counts a poll toward [`Config::stress`]. Call it from [`Host::poll`](crate::Host::poll).
    ///
    /// # Safety
    /// See [`Heap`].
    #[inline]
    pub unsafe fn poll(&mut self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: the caller's promise is passed on.
        self.count_event(&mut unsafe { thread.stack() })
    }

    /// Checks every header, every reference and the write barrier's records. Its working memory
    /// comes from the allocator, beyond the heap's limit.
    ///
    /// # Safety
    /// The caller meets the conditions of [`Thread::stack`].
    pub unsafe fn verify(&mut self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: the caller's promise is passed on.
        self.check(&mut unsafe { thread.stack() })
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        let percentile = |n| self.nursery_pauses.percentile(n).min(self.stats.max_pause_ns);
        Stats {
            allocated_bytes: self.nursery.next_address() - FIRST_ADDRESS,
            object_bytes: (self.old_bytes() + self.nursery.bytes()) as u64,
            held_bytes: self.source.held as u64,
            nursery_pause_p50_ns: percentile(50),
            nursery_pause_p99_ns: percentile(99),
            ..self.stats
        }
    }

    /// The most bytes of objects and root ranges that [`collect`](Self::collect) would look at. It
    /// is 0 if there are no objects.
    pub fn bytes_to_collect(&self) -> usize {
        match self.old_bytes() + self.nursery.bytes() {
            0 => 0,
            objects => {
                objects + self.roots.ranges.iter().map(|range| 8 * range.words).sum::<usize>()
            }
        }
    }

    fn old_bytes(&self) -> usize {
        self.chunks.bytes + self.large.bytes
    }

    fn old_objects(&self) -> impl Iterator<Item = ObjectRef> + use<> {
        self.chunks.in_use().flat_map(Chunk::objects).chain(self.large.iter().map(Large::object))
    }
}

impl Drop for Heap<'_> {
    fn drop(&mut self) {
        self.large.sweep(&mut self.source);
        self.chunks.clear(&mut self.source);
        // SAFETY: both blocks came from the source, and the heap is not used again.
        unsafe {
            self.source.give_back(self.nursery.block);
            self.source.give_back(self.remembered.block);
        }
    }
}

impl fmt::Debug for Heap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Heap").field(&self.stats()).finish()
    }
}

#[cfg(test)]
mod tests;
