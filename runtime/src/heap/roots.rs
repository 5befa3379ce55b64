//! The roots that are not on the stack: handles, and ranges of words outside the heap.

use core::ptr::NonNull;

use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::mem::{Memory, Vec};

use super::object::{RefMap, WORD, at};
use crate::Stack;

/// The host's hold on an object, which stays valid when the object moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    index: u32,
    generation: u64,
}

struct Entry {
    /// Null while the entry is free.
    object: usize,
    generation: u64,
    next_free: Option<u32>,
}

/// Words that stay in place for as long as the heap is used.
pub(super) struct RootRange {
    pub start: usize,
    pub words: usize,
    pub map: RefMap,
    /// Whether the write barrier records the stores into it.
    pub remembered: bool,
}

impl RootRange {
    pub fn scan(&self, mut visit: impl FnMut(&mut usize)) {
        // SAFETY: `add_roots` was promised that the words are there, and free in a collection.
        unsafe { self.map.scan(self.start, self.words, &mut visit) }
    }
}

/// A table of up to this many handles is not worth shrinking.
const FEW_HANDLES: usize = 256;

pub(super) struct Roots<'a> {
    handles: Vec<'a, Entry>,
    first_free: Option<u32>,
    /// Counts the handles ever made, so that a released one matches no later entry.
    generation: u64,
    pub ranges: Vec<'a, RootRange>,
}

impl<'a> Roots<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Roots {
            handles: Vec::new(memory),
            first_free: None,
            generation: 0,
            ranges: Vec::new(memory),
        }
    }

    pub fn hold(&mut self, object: usize) -> Result<Handle, OutOfMemory> {
        let index = self.first_free.unwrap_or(self.handles.len() as u32);
        if self.first_free.is_none() {
            self.handles.push(Entry { object, generation: 0, next_free: None })?;
        }
        let entry = &mut self.handles[index as usize];
        self.generation += 1;
        (entry.object, entry.generation, self.first_free) =
            (object, self.generation, entry.next_free);
        Ok(Handle { index, generation: entry.generation })
    }

    pub fn get(&self, handle: Handle) -> Option<NonNull<u8>> {
        let entry = self.handles.get(handle.index as usize)?;
        NonNull::new(at(entry.object)).filter(|_| entry.generation == handle.generation)
    }

    pub fn release(&mut self, handle: Handle) {
        if self.get(handle).is_some() {
            let entry = &mut self.handles[handle.index as usize];
            (entry.object, entry.next_free) = (0, self.first_free);
            self.first_free = Some(handle.index);
        }
    }

    /// Drops the free entries at the end of the table, so that collections do not go on scanning
    /// the room that many handles once took.
    pub fn trim(&mut self) {
        let len =
            self.handles.iter().rposition(|entry| entry.object != 0).map_or(0, |last| last + 1);
        if self.handles.len() <= FEW_HANDLES.max(2 * len) {
            return;
        }
        self.handles.truncate(len);
        // If the allocator refuses, the room merely stays.
        let _ = self.handles.shrink(0);
        self.first_free = None;
        let free = self.handles.iter_mut().enumerate().rev().filter(|(_, entry)| entry.object == 0);
        free.for_each(|(index, entry)| entry.next_free = self.first_free.replace(index as u32));
    }

    /// The size of the roots that every collection scans.
    pub fn bytes(&self) -> usize {
        let ranges = self.ranges.iter().filter(|range| !range.remembered);
        size_of_val(&*self.handles) + WORD * ranges.map(|range| range.words).sum::<usize>()
    }

    /// Visits each root that is not null once. Ranges whose stores are recorded are left out
    /// unless `remembered_too`.
    pub fn visit(
        &mut self,
        stack: &mut Stack<'_>,
        remembered_too: bool,
        visit: &mut dyn FnMut(&mut usize),
    ) {
        stack.visit_roots(&mut *visit);
        let mut visit = |root: &mut usize| {
            if *root != 0 {
                visit(root);
            }
        };
        self.handles.iter_mut().for_each(|entry| visit(&mut entry.object));
        let ranges = self.ranges.iter().filter(|range| remembered_too || !range.remembered);
        ranges.for_each(|range| range.scan(&mut visit));
    }
}
