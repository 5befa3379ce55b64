//! The roots that are not on the stack: handles, and ranges of words outside the heap.

use core::ptr::NonNull;

use stillpoint_mem::{Memory, OutOfMemory, Packed, Vec};

use super::object::{RefMap, WORD, at};
use crate::Stack;

/// The host's hold on an object, which stays valid when the object moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    index: u32,
    generation: u64,
}

struct HandleSlot {
    /// Null while the entry is free.
    object: usize,
    generation: u64,
    next_free: Packed<u32>,
    is_transient: bool,
}

/// Words that stay in place for as long as the heap is used.
pub(super) struct RootArea {
    pub start: usize,
    pub words: usize,
    pub map: RefMap,
    /// Whether the write barrier records the stores into it.
    pub remembered: bool,
    /// Whether stores into it go unreported, as those into the stack do. It is then not remembered.
    pub is_transient: bool,
}

impl RootArea {
    pub fn scan(&self, mut visit: impl FnMut(&mut usize)) {
        // SAFETY: `add_roots` was promised that the words are there, and free in a collection.
        unsafe { self.map.scan(self.start, self.words, &mut visit) }
    }
}

/// A table of up to this many handles is not worth shrinking.
const FEW_HANDLES: usize = 256;

pub(super) struct Roots<'a> {
    handles: Vec<'a, HandleSlot>,
    first_free: Option<u32>,
    /// Counts the handles ever made, so that a released one matches no later entry.
    generation: u64,
    pub ranges: Vec<'a, RootArea>,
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

    pub fn hold(&mut self, object: usize, is_transient: bool) -> Result<Handle, OutOfMemory> {
        self.generation += 1;
        let (index, generation) =
            (self.first_free.unwrap_or(self.handles.len() as u32), self.generation);
        let entry = HandleSlot { object, generation, next_free: Packed::NONE, is_transient };
        match self.handles.get_mut(index as usize) {
            Some(free) => self.first_free = core::mem::replace(free, entry).next_free.get(),
            None => self.handles.push(entry)?,
        }
        Ok(Handle { index, generation })
    }

    pub fn get(&self, handle: Handle) -> Option<NonNull<u8>> {
        let entry = self.handles.get(handle.index as usize)?;
        NonNull::new(at(entry.object)).filter(|_| entry.generation == handle.generation)
    }

    /// Tells whether the handle was a lasting root.
    pub fn release(&mut self, handle: Handle) -> bool {
        if self.get(handle).is_none() {
            return false;
        }
        let entry = &mut self.handles[handle.index as usize];
        (entry.object, entry.next_free) = (0, self.first_free.replace(handle.index).into());
        !entry.is_transient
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
        free.for_each(|(index, entry)| {
            entry.next_free = self.first_free.replace(index as u32).into()
        });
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
        self.visit_transient(stack, visit);
        self.visit_lasting(remembered_too, visit);
    }

    /// The part of [`visit`](Self::visit) whose roots may go with no word to the heap.
    pub fn visit_transient(&mut self, stack: &mut Stack<'_>, visit: &mut dyn FnMut(&mut usize)) {
        stack.visit_roots(&mut *visit);
        self.visit_tables(true, false, visit);
    }

    /// The rest.
    pub fn visit_lasting(&mut self, remembered_too: bool, visit: &mut dyn FnMut(&mut usize)) {
        self.visit_tables(false, remembered_too, visit);
    }

    fn visit_tables(
        &mut self,
        transient: bool,
        remembered_too: bool,
        visit: &mut dyn FnMut(&mut usize),
    ) {
        let mut visit = |root: &mut usize| {
            if *root != 0 {
                visit(root);
            }
        };
        let handles = self.handles.iter_mut().filter(|entry| entry.is_transient == transient);
        handles.for_each(|entry| visit(&mut entry.object));
        let ranges = self.ranges.iter().filter(|range| range.is_transient == transient);
        let ranges = ranges.filter(|range| remembered_too || !range.remembered);
        ranges.for_each(|range| range.scan(&mut visit));
    }
}
