//! Lists of values, pooled in one vector for each function.

use core::ops::Range;

use stillpoint_mem::Fallible;

use super::{Function, Value};

/// What the pool has where a list may grow. No node has this id.
const VACANT: Value = Value(u32::MAX);

/// A client's `value` as the pool keeps it. A foreign id must stay one for the verifier, and not pass for room.
#[inline(always)]
fn occupying(value: Value) -> Value {
    Value(value.0.min(VACANT.0 - 1))
}

/// A run of the pool. No two nodes share a list.
///
/// It starts with no room to spare. One that cannot grow where it is moves to the end of the pool, and takes
/// as much room again, marked [`VACANT`]. So it needs no capacity field, and still grows in amortised
/// constant time.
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

    /// The values of the pool from `start` on.
    #[inline]
    fn list_from(&self, start: usize) -> List {
        match self.pool.len() - start {
            0 => List::EMPTY,
            len => List { start: start as u32, len: len as u32 },
        }
    }

    /// A new list of all the `parts` in a row.
    #[inline]
    pub fn new_list(&mut self, parts: &[&[Value]]) -> Fallible<List> {
        let start = self.pool.len();
        for part in parts {
            part.iter().try_for_each(|&value| self.pool.push(occupying(value)))?;
        }
        Ok(self.list_from(start))
    }

    pub fn copy_list(&mut self, list: List) -> Fallible<List> {
        let start = self.pool.len();
        list.range().try_for_each(|index| self.pool.push(self.pool[index]))?;
        Ok(self.list_from(start))
    }

    /// `list` with `value` at its end.
    #[inline]
    pub(super) fn pushed(&mut self, list: List, value: Value) -> Fallible<List> {
        let value = occupying(value);
        let start = if list.len == 0 { self.pool.len() as u32 } else { list.start };
        let mut longer = List { start, len: list.len + 1 };
        match self.pool.get_mut(longer.range().end - 1) {
            None => self.pool.push(value)?,
            Some(room @ &mut VACANT) => *room = value,
            Some(_) => {
                longer.start = self.copy_list(list)?.start;
                self.pool.push(value)?;
                self.pool.resize(self.pool.len() + list.len(), VACANT)?;
            }
        }
        Ok(longer)
    }
}

#[cfg(test)]
#[test]
fn lists_that_grow_in_turns_keep_their_values_in_linear_room() {
    let memory = stillpoint_mem::Memory::new(&allocator_api2::alloc::Global);
    let (f, mut rng) =
        (&mut Function::new(memory, super::Func(0)).unwrap(), fastrand::Rng::with_seed(1));
    let mut lists: [_; 5] = core::array::from_fn(|_| (List::EMPTY, std::vec::Vec::new()));
    for step in 0..2000 {
        let (list, expected) = &mut lists[rng.usize(..5)];
        if rng.u8(..100) == 0 {
            expected.truncate(rng.usize(..4));
            *list = list.truncated(expected.len());
        }
        *list = f.pushed(*list, Value(step)).unwrap();
        expected.push(Value(step));
        assert!(lists.iter().all(|(list, expected)| f.list(*list) == expected));
    }
    assert!(f.pool.len() <= 4 * 2000);
}

#[cfg(test)]
#[test]
fn a_list_does_not_grow_over_a_foreign_id() {
    let memory = stillpoint_mem::Memory::new(&allocator_api2::alloc::Global);
    let f = &mut Function::new(memory, super::Func(0)).unwrap();
    let [first, second] = [Value(1), VACANT].map(|value| f.new_list(&[&[value]]).unwrap());
    f.pushed(first, Value(2)).unwrap();
    assert_ne!(f.list(second), [Value(2)]);
}
