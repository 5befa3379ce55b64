//! The interpreter's stack of values, all of which are roots.

use alloc::boxed::Box;
use core::cell::Cell;

use stillpoint_runtime::heap::RootBounds;

use crate::value::{Object, Value};

pub struct ValueStack {
    values: Box<[Cell<Value>]>,
    /// The part in use. The heap reads this when it collects, so pushing and popping tell it nothing.
    pub bounds: Cell<RootBounds>,
}

impl ValueStack {
    pub fn new(capacity: usize) -> Self {
        // SAFETY: zero is a value. Pages that are asked for as zeros take no memory until they are used.
        let values = unsafe { Box::new_zeroed_slice(capacity).assume_init() };
        let nowhere = RootBounds { start: core::ptr::null_mut(), end: core::ptr::null_mut() };
        ValueStack { values, bounds: Cell::new(nowhere) }
    }

    pub fn len(&self) -> usize {
        let RootBounds { start, end } = self.bounds.get();
        (end.addr() - start.addr()) / size_of::<Value>()
    }

    pub fn room(&self) -> usize {
        self.values.len() - self.len()
    }

    pub fn truncate(&self, len: usize) {
        let range = self.values[..len].as_ptr_range();
        self.bounds.set(RootBounds { start: range.start as _, end: range.end as _ });
    }

    pub fn get(&self, index: usize) -> Value {
        self.values[index].get()
    }

    pub fn set(&self, index: usize, value: Value) {
        self.values[index].set(value);
    }

    /// The value that has `depth` others above it.
    pub fn peek(&self, depth: usize) -> Value {
        self.get(self.len() - 1 - depth)
    }

    /// The same, where it is known to be an object.
    pub fn object(&self, depth: usize) -> Object {
        self.peek(depth).as_object().expect("this value is an object")
    }

    /// Pops `count` values, and pushes `value`.
    pub fn replace(&self, count: usize, value: Value) {
        let index = self.len() - count;
        self.set(index, value);
        self.truncate(index + 1);
    }

    pub fn push(&self, value: Value) {
        self.replace(0, value);
    }

    pub fn pop(&self) -> Value {
        let value = self.peek(0);
        self.truncate(self.len() - 1);
        value
    }
}
