//! A semispace collector for pairs, by Cheney's algorithm. All that it needs of Stillpoint is
//! `Stack::visit_roots`.

use std::cell::RefCell;

use stillpoint_runtime::{Thread, Trap};

/// A number and the rest of a list. Compiled code reads both fields.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pair {
    pub head: i64,
    pub tail: *mut Pair,
    /// Where the pair has been copied to, during a collection.
    copy: *mut Pair,
}

/// What the context register points at. The thread comes first.
#[repr(C)]
pub struct Machine {
    pub thread: Thread,
    pub heap: RefCell<Heap>,
}

pub struct Heap {
    /// It never grows past its capacity, so only a collection moves a pair.
    space: Vec<Pair>,
    pub collections: u32,
}

impl Machine {
    /// A machine with room for so many pairs.
    pub fn new(pairs: usize) -> Machine {
        let heap = Heap { space: Vec::with_capacity(pairs), collections: 0 };
        Machine { thread: Thread::new(), heap: RefCell::new(heap) }
    }
}

impl Heap {
    fn is_full(&self) -> bool {
        self.space.len() == self.space.capacity()
    }

    fn push(&mut self, head: i64, tail: *mut Pair) -> *mut Pair {
        self.space.push(Pair { head, tail, copy: std::ptr::null_mut() });
        self.space.as_mut_ptr().wrapping_add(self.space.len() - 1)
    }

    /// The new place of a pair of the old space, which is copied when it is first met.
    fn forward(&mut self, old: *mut Pair) -> *mut Pair {
        // SAFETY: every list is null or in the old space, which lasts until the collection ends.
        let Some(old) = (unsafe { old.as_mut() }) else { return old };
        if old.copy.is_null() {
            old.copy = self.push(old.head, old.tail);
        }
        old.copy
    }

    /// Keeps what the stack and `argument` reach.
    ///
    /// # Safety
    /// The caller is a host function on `thread`.
    unsafe fn collect(&mut self, thread: &Thread, argument: &mut *mut Pair) {
        let fresh = Vec::with_capacity(self.space.capacity());
        let mut old = std::mem::replace(&mut self.space, fresh);

        // A host function's own arguments are in no stack map.
        *argument = self.forward(*argument);
        // SAFETY: a host function is at a safepoint, and this is its only view of the stack.
        let mut stack = unsafe { thread.stack() };
        stack.visit_roots(|root| *root = self.forward(*root as *mut Pair) as usize);

        let mut scanned = 0;
        while let Some(&Pair { tail, .. }) = self.space.get(scanned) {
            self.space[scanned].tail = self.forward(tail);
            scanned += 1;
        }
        // A missed root would now read nonsense, and not a list that is still right by luck.
        old.iter_mut().for_each(|pair| pair.head = i64::MIN);
        self.collections += 1;
    }
}

/// The language's `cons`.
///
/// # Safety
/// Compiled code calls this as a `CallKind::Host`, with its context.
pub unsafe extern "sysv64" fn cons(machine: &Machine, head: i64, mut tail: *mut Pair) -> *mut Pair {
    let heap = &mut *machine.heap.borrow_mut();
    if heap.is_full() {
        // SAFETY: this is a host function on the machine's thread.
        unsafe { heap.collect(&machine.thread, &mut tail) };
    }
    if heap.is_full() {
        // SAFETY: as above.
        unsafe { machine.thread.raise(Trap::OutOfMemory) };
        return std::ptr::null_mut();
    }
    heap.push(head, tail)
}
