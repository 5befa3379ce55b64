//! The runtime's own collector, under stress, in the place of the [tests' heap](super::heap).
//!
//! Its objects look the same to a program: the serial number is where their virtual address would be.

use std::num::NonZeroU64;
use std::ptr::{self, NonNull};
use std::slice;

use stillpoint_alloc::System;
use stillpoint_runtime::heap::{Config, Handle, Header, Heap, Layout};
use stillpoint_runtime::{Thread, Trap};

use super::heap::{HEADER, Objects};
use super::world::{GLOBAL_ROOTS, State};

/// Generated programs have only objects that start with so many references.
const REFERENCES: u8 = 2;
const OBJECT: Layout = Layout { refs: 0b11, head: REFERENCES, ..Layout::NUMBERS };
const ROOTS: Layout = Layout { refs: 1, period: 1, ..Layout::NUMBERS };

/// Each method is called by the thread, at a safepoint or after its call.
pub(super) struct Collected {
    heap: *mut Heap<'static>,
    thread: *const Thread,
    /// A weak handle for each object that may be live.
    objects: Vec<Handle>,
}

impl Collected {
    /// A heap that is verified and moved at every so many allocations and safepoints.
    pub fn new_heap(period: NonZeroU64) -> Heap<'static> {
        let mut config = Config::new(64 << 20);
        config.stress = Some(period);
        Heap::new(&System, config, &[OBJECT]).expect("there is memory")
    }

    /// # Safety
    /// The state has a heap. Both outlast the result, and do not move.
    pub unsafe fn of(state: &State) -> Self {
        // SAFETY: the heap and the world stay where they are while the result lasts. Programs store to the
        // global roots with no barrier.
        unsafe {
            let roots = (&raw mut (*state.world.get()).roots).cast();
            (*state.heap)
                .add_transient_roots(roots, GLOBAL_ROOTS, &ROOTS)
                .expect("there is memory");
        }
        Collected { heap: state.heap, thread: &state.thread, objects: Vec::new() }
    }

    fn parts(&mut self) -> (&mut Heap<'static>, &Thread) {
        // SAFETY: `of` was promised that both are there, and compiled code is not running.
        unsafe { (&mut *self.heap, &*self.thread) }
    }

    pub fn allocate(&mut self, references: u64, words: u64, serial: u64) -> Result<u64, Trap> {
        assert_eq!(references, REFERENCES.into());
        let (heap, thread) = self.parts();
        // SAFETY: the thread is at a safepoint, and the object is new and has an address.
        let (object, handle) = unsafe {
            let object = heap.allocate(thread, 8 * (references + words), 0)?;
            object.sub(HEADER as usize).cast().write(serial);
            (object, heap.weak_handle(object)?)
        };
        self.objects.push(handle);
        Ok(object.expose_provenance().get() as u64)
    }

    /// Counts a safepoint, and updates the references that an import has `held` across it.
    pub fn poll(&mut self, held: &mut [&mut u64]) -> Result<(), Trap> {
        let mut words: Vec<usize> = held.iter().map(|word| **word as usize).collect();
        let (heap, thread) = self.parts();
        // SAFETY: the thread is at a safepoint, and the words are not borrowed while they are roots.
        unsafe {
            let range = heap.add_transient_roots(words.as_mut_ptr(), words.len(), &ROOTS)?;
            let outcome = heap.poll(thread);
            heap.remove_roots(range);
            outcome?;
        }
        held.iter_mut().zip(words).for_each(|(held, word)| **held = word as u64);
        Ok(())
    }

    pub fn verify(&mut self) -> Result<(), Trap> {
        let (heap, thread) = self.parts();
        // SAFETY: the call has ended.
        unsafe { heap.verify(thread) }
    }
}

fn size_of_object(object: NonNull<u8>) -> u64 {
    // SAFETY: the callers pass what a handle has given since the last pause.
    unsafe { Header::of(object) }.size().into()
}

impl Objects for Collected {
    fn object_around(&mut self, address: u64) -> Option<u64> {
        // SAFETY: as in `parts`.
        let heap = unsafe { &*self.heap };
        self.objects.retain(|&handle| heap.get(handle).is_some());
        self.objects.iter().filter_map(|&handle| heap.get(handle)).find_map(|object| {
            let start = object.addr().get() as u64;
            (address.wrapping_sub(start) < size_of_object(object)).then_some(start)
        })
    }

    fn contents(&self, object: u64) -> (u64, &[u64], &[u64]) {
        let start = NonNull::new(ptr::with_exposed_provenance_mut::<u64>(object as usize));
        let start = start.expect("it is an object");
        // SAFETY: `object_around` has found the object, which has an address.
        let (serial, fields) = unsafe {
            let words = size_of_object(start.cast()) as usize / 8;
            (start.byte_sub(HEADER as usize).read(), slice::from_raw_parts(start.as_ptr(), words))
        };
        let (references, words) = fields.split_at(REFERENCES.into());
        (serial, references, words)
    }
}
