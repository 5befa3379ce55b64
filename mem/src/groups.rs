//! A multimap from dense ids, built by counting sort.

use core::marker::PhantomData;
use core::ops::Index;

use crate::{Arena, Fallible, Id, in_range};

/// Values grouped by key, each group in the order given. For groups that grow, see
/// [`Lists`](crate::Lists).
#[derive(Clone, Copy)]
pub struct Groups<'s, K, V> {
    starts: &'s [u32],
    values: &'s [V],
    key: PhantomData<K>,
}

impl<'s, K: Id, V: Copy> Groups<'s, K, V> {
    /// Groups `pairs`, whose keys are below `keys`.
    pub fn new(
        keys: usize,
        pairs: impl Iterator<Item = (K, V)> + Clone,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        // Counted two places on, and filled from one place on, the starts end up in place.
        let starts = arena.slice(keys + 2, 0u32)?;
        let mut filler = None;
        pairs.clone().for_each(|(key, value)| {
            starts[key.index() + 2] += 1;
            filler = Some(value);
        });
        (2..starts.len()).for_each(|i| starts[i] += starts[i - 1]);
        let values = match filler {
            Some(filler) => arena.slice(starts[keys + 1] as usize, filler)?,
            None => &mut [],
        };
        pairs.for_each(|(key, value)| {
            let next = &mut starts[key.index() + 1];
            values[*next as usize] = value;
            *next += 1;
        });
        Ok(Groups { starts, values, key: PhantomData })
    }

    /// As [`new`](Self::new), from a slice.
    pub fn from_pairs(keys: usize, pairs: &[(K, V)], arena: &'s Arena<'s>) -> Fallible<Self> {
        Self::new(keys, pairs.iter().copied(), arena)
    }

    /// The values of `key`. Unlike indexing, this does not keep the groups borrowed.
    #[inline]
    pub fn get(&self, key: K) -> &'s [V] {
        let &[start, end] = in_range(self.starts.get(key.index()..).and_then(<[_]>::first_chunk));
        in_range(self.values.get(start as usize..end as usize))
    }
}

impl<K: Id, V: Copy> Index<K> for Groups<'_, K, V> {
    type Output = [V];

    #[inline]
    fn index(&self, key: K) -> &[V] {
        self.get(key)
    }
}
