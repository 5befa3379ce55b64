//! Lists of values grouped by key, in one array.

use stillpoint_codegen::mem::{Arena, Fallible, Id};

/// For each key below a bound, the values that were paired with it, in their order.
pub struct Lists<'s, V> {
    starts: &'s [u32],
    values: &'s [V],
}

impl<'s, V: Id> Lists<'s, V> {
    /// Groups `pairs` by a counting sort, for which it walks them twice.
    pub fn new<K: Id, I: Iterator<Item = (K, V)>>(
        arena: &'s Arena<'_>,
        keys: usize,
        pairs: impl Fn() -> I,
    ) -> Fallible<Self> {
        let starts = arena.slice(keys + 2, 0u32)?;
        pairs().for_each(|(key, _)| starts[key.index() + 2] += 1);
        (2..starts.len()).for_each(|i| starts[i] += starts[i - 1]);
        let values = arena.slice(starts[keys + 1] as usize, V::new(0))?;
        pairs().for_each(|(key, value)| {
            let next = &mut starts[key.index() + 1];
            values[*next as usize] = value;
            *next += 1;
        });
        Ok(Lists { starts, values })
    }

    #[inline]
    pub fn of(&self, key: impl Id) -> &'s [V] {
        &self.values[self.starts[key.index()] as usize..self.starts[key.index() + 1] as usize]
    }
}
