//! What the tests under loom share.

use std::sync::Arc;
use std::vec::Vec;

use loom::model::Builder;
use stillpoint_alloc::{Budget, System};
use stillpoint_mem::Memory;

use super::Quota;
use super::pool::Pool;

pub fn quota() -> Quota<'static> {
    Quota::new(Budget::unlimited(Memory::new(&System)), Memory::new(&System)).unwrap()
}

/// Runs `first` and `second` side by side on a new table, and has `check` look at the outcome.
pub fn race<T: Send + Sync + 'static, A: Send + 'static, B: 'static>(
    new: fn() -> T,
    first: fn(&T) -> A,
    second: fn(&T) -> B,
    check: impl Fn(A, B, &T) + Send + Sync + 'static,
) {
    let mut model = Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(2), 100_000);
    model.check(move || {
        let table = Arc::new(new());
        let other = table.clone();
        let thread = loom::thread::spawn(move || first(&other));
        let second = second(&table);
        check(thread.join().unwrap(), second, &table);
    });
}

/// How many records are not free. None may be free twice.
pub fn in_use(pool: &Pool) -> usize {
    let issued = pool.issued();
    let free: Vec<_> =
        (0..=issued).map_while(|_| pool.take().ok().filter(|&it| it < issued)).collect();
    assert!(free.iter().enumerate().all(|(at, id)| !free[..at].contains(id)));
    issued as usize - free.len()
}
