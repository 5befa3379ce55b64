//! Lists of values, pooled in one vector for each function.

use core::ops::Range;

use stillpoint_mem::Fallible;

use super::{Function, Value};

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
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len()
    }

    /// The first `len` values.
    pub fn truncated(self, len: usize) -> List {
        List { len: self.len.min(len as u32), ..self }
    }
}

impl Function<'_> {
    #[inline]
    pub fn list(&self, list: List) -> &[Value] {
        &self.pool[list.range()]
    }

    #[inline]
    pub fn list_mut(&mut self, list: List) -> &mut [Value] {
        &mut self.pool[list.range()]
    }

    /// A new list that has the values of `list`, and then `extra` copies of some valid value.
    fn extended(&mut self, list: List, extra: usize) -> Fallible<List> {
        let (start, len) = (self.pool.len(), list.len() + extra);
        if len == 0 {
            return Ok(List::EMPTY);
        }
        self.pool.resize(start + len.next_power_of_two(), Value(0))?;
        self.pool.copy_within(list.range(), start);
        Ok(List { start: start as u32, len: len as u32 })
    }

    /// A new list of all the `parts` in a row.
    pub fn new_list(&mut self, parts: &[&[Value]]) -> Fallible<List> {
        let list = self.extended(List::EMPTY, parts.iter().map(|part| part.len()).sum())?;
        let mut free = self.list_mut(list).iter_mut();
        for part in parts {
            part.iter().zip(&mut free).for_each(|(from, to)| *to = *from);
        }
        Ok(list)
    }

    pub fn copy_list(&mut self, list: List) -> Fallible<List> {
        self.extended(list, 0)
    }

    /// `list` with `value` at its end.
    pub(super) fn pushed(&mut self, list: List, value: Value) -> Fallible<List> {
        let is_full = list.len == 0 || list.len.is_power_of_two();
        let longer =
            if is_full { self.extended(list, 1)? } else { List { len: list.len + 1, ..list } };
        self.list_mut(longer)[list.len()] = value;
        Ok(longer)
    }
}
