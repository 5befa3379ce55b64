//! The interpreter's collector: the sliding mark-compact of Lisp 2.
//!
//! It needs every root once. It allocates nothing: objects that wait to be scanned are chained
//! through their links, which later hold where they go.

use stillpoint_mem::{Fallible, Vec};

use super::heap::{HEADER, WordHeap, index, owner_at};
use crate::model::{Owner, Pc, Value};
use crate::run::names::HostNames;

/// What a call keeps of its caller.
#[derive(Clone, Copy)]
pub struct Caller {
    pub call: Pc,
    /// `r6` to `r10`.
    pub saved: [Value; 5],
    /// Whether the callee's frame can be used again once it returns.
    pub has_private_frame: bool,
}

/// All that refers to objects from outside the heap.
pub struct RootSet<'a> {
    /// More than there are, so that indexing needs no check.
    pub registers: [Value; 16],
    pub callers: Vec<'a, Caller>,
    pub spare_frames: Vec<'a, Option<Owner>>,
    /// The data sections and then the functions.
    pub statics: Vec<'a, Option<Owner>>,
    /// The loans of this call.
    pub loans: Vec<'a, Option<Owner>>,
    pub names: HostNames<'a, Owner>,
}

impl RootSet<'_> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Option<Owner>)) {
        self.spare_frames.clear();
        let saved = self.callers.iter_mut().flat_map(|caller| &mut caller.saved);
        self.registers.iter_mut().chain(saved).for_each(|value| visit(&mut value.owner));
        self.loans.iter_mut().chain(&mut self.names.scope).for_each(&mut *visit);
        self.visit_lasting(visit);
    }

    /// Visits only those that outlast a call.
    fn visit_lasting(&mut self, visit: &mut dyn FnMut(&mut Option<Owner>)) {
        let held = self.names.held.iter_mut().map(|held| &mut held.root);
        self.statics.iter_mut().chain(held).for_each(visit);
    }
}

/// Gives how many objects moved, and the words of those that the lasting roots reach.
pub fn collect(heap: &mut WordHeap, roots: &mut RootSet) -> (u64, usize) {
    let lasting_words = mark(heap, |visit| roots.visit_lasting(visit));
    mark(heap, |visit| roots.visit(visit));

    let mut free = 0;
    each_marked(heap, |heap, object, words| {
        *heap.link(object) = owner_at(free + HEADER);
        free += HEADER + words;
    });

    roots.visit(&mut |root| *root = root.and_then(|object| *heap.link(object)));
    each_marked(heap, |heap, object, words| {
        for word in index(object)..index(object) + words {
            heap.owners[word] = heap.owners[word].and_then(|object| *heap.link(object));
        }
    });

    let mut moved = 0;
    each_marked(heap, |heap, object, words| {
        if let Some(to) = heap.link(object).take().filter(|&to| to != object) {
            let from = index(object) - HEADER..index(object) + words;
            heap.words.copy_within(from.clone(), index(to) - HEADER);
            heap.owners.copy_within(from, index(to) - HEADER);
            moved += 1;
        }
    });
    (heap.top, heap.survivors) = (free, free);
    (heap.has_changed, heap.refers_to_newer) = (false, false);
    (moved, lasting_words)
}

/// Gives each reachable object a link. The last of the chain links to itself. It returns the words
/// of those that had none.
fn mark(heap: &mut WordHeap, each_root: impl FnOnce(&mut dyn FnMut(&mut Option<Owner>))) -> usize {
    fn push(heap: &mut WordHeap, waiting: &mut Option<Owner>, object: Option<Owner>) {
        if let Some(object) = object.filter(|&object| heap.link(object).is_none()) {
            *heap.link(object) = waiting.replace(object).or(Some(object));
        }
    }

    let (mut waiting, mut marked) = (None, 0);
    each_root(&mut |root| push(heap, &mut waiting, *root));
    while let Some(object) = waiting {
        waiting = heap.link(object).filter(|&next| next != object);
        for word in index(object)..index(object) + heap.data_words(object) {
            push(heap, &mut waiting, heap.owners[word]);
        }
        marked += HEADER + heap.data_words(object);
    }
    marked
}

/// Visits the marked objects in order, with their words of data.
fn each_marked(heap: &mut WordHeap, mut visit: impl FnMut(&mut WordHeap, Owner, usize)) {
    let mut word = 0;
    while let Some(object) = heap.object_at(word) {
        let words = heap.data_words(object);
        if heap.link(object).is_some() {
            visit(heap, object, words);
        }
        word += HEADER + words;
    }
}

/// Whether the objects tile the heap, none is marked, and every owner is one of them.
pub fn verify(heap: &mut WordHeap, roots: &mut RootSet) -> Fallible<bool> {
    let mut objects = Vec::new(*heap.words.allocator());
    let (mut word, mut is_sound) = (0, true);
    while let Some(object) = heap.object_at(word) {
        is_sound &= heap.link(object).is_none();
        objects.push(object)?;
        word += HEADER + heap.data_words(object);
    }
    if word != heap.top {
        return Ok(false);
    }
    let is_valid = |owner: &Option<Owner>| {
        owner.is_none_or(|owner| objects.binary_search_by_key(&owner.0, |object| object.0).is_ok())
    };
    roots.visit(&mut |root| is_sound &= is_valid(root));
    let is_closed =
        |&object| heap.owners[index(object)..][..heap.data_words(object)].iter().all(is_valid);
    Ok(is_sound && objects.iter().all(is_closed))
}
