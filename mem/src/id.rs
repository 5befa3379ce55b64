//! Typed `u32` indices, and the tables that they index.

use core::fmt;
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use super::{Fallible, Memory, OutOfMemory, Vec, in_range};

/// A dense index. [`define_id!`](crate::define_id) declares one.
pub trait Id: Copy + Eq {
    /// The id with this number, which is below `u32::MAX`.
    fn new(index: usize) -> Self;
    /// Its number.
    fn index(self) -> usize;
}

/// Declares an [`Id`] that prints as a prefix and its number.
#[macro_export]
macro_rules! define_id {
    ($(#[$meta:meta])* $vis:vis struct $name:ident = $prefix:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(pub(crate) u32);

        impl $crate::Id for $name {
            #[inline]
            fn new(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Display::fmt(self, f)
            }
        }
    };
}

impl Id for u32 {
    #[inline]
    fn new(index: usize) -> Self {
        index as u32
    }

    #[inline]
    fn index(self) -> usize {
        self as usize
    }
}

/// An `Option` of an id in four bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Packed<K>(u32, PhantomData<K>);

impl<K: Id> Default for Packed<K> {
    fn default() -> Self {
        Self::NONE
    }
}

impl<K: Id> Packed<K> {
    /// No id.
    pub const NONE: Self = Packed(u32::MAX, PhantomData);

    /// The id, if there is one.
    #[inline]
    pub fn get(self) -> Option<K> {
        self.is_some().then(|| K::new(self.0 as usize))
    }

    /// Whether there is an id.
    #[inline]
    pub fn is_some(self) -> bool {
        self.0 != u32::MAX
    }

    /// Whether there is no id.
    #[inline]
    pub fn is_none(self) -> bool {
        self.0 == u32::MAX
    }
}

impl<K: Id> From<K> for Packed<K> {
    #[inline]
    fn from(id: K) -> Self {
        Packed(id.index() as u32, PhantomData)
    }
}

impl<K: Id> From<Option<K>> for Packed<K> {
    #[inline]
    fn from(id: Option<K>) -> Self {
        id.map_or(Self::NONE, Self::from)
    }
}

impl<K: Id + fmt::Debug> fmt::Debug for Packed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// Consecutive ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange<K> {
    start: u32,
    end: u32,
    id: PhantomData<K>,
}

impl<K: Id> IdRange<K> {
    /// The `len` ids from number `start` on.
    #[inline]
    pub fn new(start: usize, len: usize) -> Self {
        IdRange { start: start as u32, end: (start + len) as u32, id: PhantomData }
    }

    /// Only `id`.
    #[inline]
    pub fn one(id: K) -> Self {
        Self::new(id.index(), 1)
    }

    /// Whether `id` is in the range.
    #[inline]
    pub fn contains(self, id: K) -> bool {
        (self.start as usize..self.end as usize).contains(&id.index())
    }

    /// The id at `position`, which must be in the range.
    #[inline]
    pub fn at(self, position: usize) -> K {
        assert!(position < self.len());
        K::new(self.start as usize + position)
    }
}

impl<K: Id> Iterator for IdRange<K> {
    type Item = K;

    #[inline]
    fn next(&mut self) -> Option<K> {
        (self.start < self.end).then(|| {
            self.start += 1;
            K::new(self.start as usize - 1)
        })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = (self.end - self.start) as usize;
        (len, Some(len))
    }
}

impl<K: Id> DoubleEndedIterator for IdRange<K> {
    #[inline]
    fn next_back(&mut self) -> Option<K> {
        (self.start < self.end).then(|| {
            self.end -= 1;
            K::new(self.end as usize)
        })
    }
}

impl<K: Id> ExactSizeIterator for IdRange<K> {}

/// A growing table that gives each new entry its id.
#[derive(Debug)]
pub struct IdVec<'a, K, V>(Vec<'a, V>, PhantomData<K>);

impl<'a, K: Id, V> IdVec<'a, K, V> {
    /// An empty table, which allocates nothing.
    pub const fn new(memory: Memory<'a>) -> Self {
        IdVec(Vec::new(memory), PhantomData)
    }

    /// Adds an entry, and returns its id.
    #[inline]
    pub fn push(&mut self, value: V) -> Fallible<K> {
        let id = K::new(self.len());
        self.0.push(value).map(|()| id)
    }

    /// Counts the next push as a step of work. See [`Memory::pace`].
    #[inline]
    pub fn pace(&self) -> Fallible {
        self.0.allocator().pace(self.len() + 1)
    }

    /// The vector underneath, to reserve, resize or shrink.
    #[inline]
    pub fn raw(&mut self) -> &mut Vec<'a, V> {
        &mut self.0
    }

    /// A copy, in the same memory.
    pub fn try_clone(&self) -> Result<Self, OutOfMemory>
    where
        V: Copy,
    {
        Ok(IdVec(Vec::from_slice(&self.0, *self.0.allocator())?, PhantomData))
    }
}

/// A side table of fixed size, in an arena.
#[derive(Debug)]
pub struct Table<'s, K, V>(&'s mut [V], PhantomData<K>);

impl<'s, K: Id, V> Table<'s, K, V> {
    /// A table in which id `n` has `entries[n]`.
    pub fn new(entries: &'s mut [V]) -> Self {
        Table(entries, PhantomData)
    }
}

macro_rules! indexed_by_id {
    ($($table:ident),*) => {$(
        impl<K: Id, V> $table<'_, K, V> {
            /// The number of entries.
            #[inline]
            pub fn len(&self) -> usize {
                self.0.len()
            }

            /// Whether there are no entries.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0.is_empty()
            }

            /// The entry of `id`, if the table is that long.
            #[inline]
            pub fn get(&self, id: K) -> Option<&V> {
                self.0.get(id.index())
            }

            /// The ids that have entries. The range does not borrow the table.
            #[inline]
            pub fn ids(&self) -> IdRange<K> {
                IdRange::new(0, self.len())
            }

            /// The entries, in the order of their ids.
            #[inline]
            pub fn values(&self) -> &[V] {
                &self.0
            }

            /// The entries, in the order of their ids.
            #[inline]
            pub fn values_mut(&mut self) -> &mut [V] {
                &mut self.0
            }

            /// Each id with its entry.
            pub fn iter(&self) -> impl DoubleEndedIterator<Item = (K, &V)> {
                self.0.iter().enumerate().map(|(index, value)| (K::new(index), value))
            }
        }

        impl<K: Id, V> Index<K> for $table<'_, K, V> {
            type Output = V;

            #[inline]
            fn index(&self, id: K) -> &V {
                in_range(self.0.get(id.index()))
            }
        }

        impl<K: Id, V> IndexMut<K> for $table<'_, K, V> {
            #[inline]
            fn index_mut(&mut self, id: K) -> &mut V {
                in_range(self.0.get_mut(id.index()))
            }
        }
    )*};
}

indexed_by_id!(IdVec, Table);
