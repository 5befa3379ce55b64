//! Linked lists of values, one for each key, in one array.

use core::iter;

use crate::{Arena, ArenaVec, Fallible, Id};

/// A place in a list.
#[derive(Clone, Copy)]
pub struct Cursor(u32);

/// For each key below a bound, the values that were paired with it, the latest first.
pub struct Lists<'s, V> {
    heads: &'s mut [Cursor],
    links: ArenaVec<'s, (V, Cursor)>,
}

impl<'s, V: Copy> Lists<'s, V> {
    /// Empty lists, with room for `expected` values among them.
    pub fn new(arena: &'s Arena<'s>, keys: usize, expected: usize) -> Fallible<Self> {
        let heads = arena.slice(keys, Cursor(u32::MAX))?;
        Ok(Lists { heads, links: ArenaVec::with_capacity(expected, arena)? })
    }

    /// Puts `value` at the front of the list of `key`.
    #[inline]
    pub fn push(&mut self, key: impl Id, value: V) -> Fallible {
        let (link, head) = (Cursor(self.links.len() as u32), &mut self.heads[key.index()]);
        self.links.push((value, *head)).map(|()| *head = link)
    }

    /// The front of the list of `key`, for [`next`](Self::next).
    #[inline]
    pub fn start(&self, key: impl Id) -> Cursor {
        self.heads[key.index()]
    }

    /// The value at `cursor`, which moves on. For loops that cannot keep the lists borrowed.
    #[inline]
    pub fn next(&self, cursor: &mut Cursor) -> Option<V> {
        let &(value, next) = self.links.get(cursor.0.index())?;
        *cursor = next;
        Some(value)
    }

    /// The values of `key`, the latest first.
    #[inline]
    pub fn of(&self, key: impl Id) -> impl Iterator<Item = V> {
        let mut cursor = self.start(key);
        iter::from_fn(move || self.next(&mut cursor))
    }
}
