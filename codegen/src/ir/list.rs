//! Lists of values, pooled in one vector for each function.

use core::ops::Range;

use stillpoint_mem::{Fallible, Memory, Vec};

use super::Value;

/// A run of the pool. Its room is its length rounded up to a power of two, so it needs no capacity
/// field and still grows in amortised constant time. No two nodes share a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct List {
    start: u32,
    len: u32,
}

impl List {
    pub const EMPTY: List = List { start: 0, len: 0 };

    #[inline]
    pub fn len(self) -> usize {
        self.len as usize
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len()
    }

    /// The first `len` values.
    pub fn truncated(self, len: usize) -> List {
        List { len: self.len.min(len as u32), ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Pool<'a>(Vec<'a, Value>);

impl<'a> Pool<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Pool(Vec::new(memory))
    }

    pub fn try_clone(&self) -> Fallible<Self> {
        Vec::from_slice(&self.0, *self.0.allocator()).map(Pool)
    }

    pub fn reserve(&mut self, values: usize) -> Fallible {
        self.0.reserve(values)
    }

    pub fn shrink(&mut self) -> Fallible {
        self.0.shrink(self.0.len() / 16)
    }

    #[inline]
    pub fn get(&self, list: List) -> &[Value] {
        &self.0[list.range()]
    }

    #[inline]
    pub fn get_mut(&mut self, list: List) -> &mut [Value] {
        &mut self.0[list.range()]
    }

    /// A new list of `len` copies of some valid value.
    fn allocate(&mut self, len: usize) -> Fallible<List> {
        if len == 0 {
            return Ok(List::EMPTY);
        }
        let start = self.0.len();
        self.0.resize(start + len.next_power_of_two(), Value(0))?;
        Ok(List { start: start as u32, len: len as u32 })
    }

    /// A new list of all the `parts` in a row.
    pub fn concat(&mut self, parts: &[&[Value]]) -> Fallible<List> {
        let list = self.allocate(parts.iter().map(|part| part.len()).sum())?;
        let mut free = self.get_mut(list).iter_mut();
        for part in parts {
            part.iter().zip(&mut free).for_each(|(from, to)| *to = *from);
        }
        Ok(list)
    }

    /// A new list with the values of `list`, and room for `extra` more at its end.
    fn copy_with_room(&mut self, list: List, extra: usize) -> Fallible<List> {
        let copy = self.allocate(list.len() + extra)?;
        let start = list.start as usize;
        self.0.copy_within(start..start + list.len(), copy.start as usize);
        Ok(copy)
    }

    pub fn copy(&mut self, list: List) -> Fallible<List> {
        self.copy_with_room(list, 0)
    }

    /// `list` with `value` at its end.
    pub fn push(&mut self, list: List, value: Value) -> Fallible<List> {
        let is_full = list.len == 0 || list.len.is_power_of_two();
        let longer = if is_full {
            self.copy_with_room(list, 1)?
        } else {
            List { len: list.len + 1, ..list }
        };
        self.get_mut(longer)[list.len()] = value;
        Ok(longer)
    }
}
