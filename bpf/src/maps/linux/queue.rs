//! Queues and stacks that any number of CPUs and interrupts can use at once, with no lock.
//!
//! The values are in cells, and a circle of *places* has the cells in order. An operation takes effect when
//! it swaps in a new *state*, which says what part of the circle is in use. A push has to write a place too,
//! and cannot do both at once. So its state also describes that write, and whoever reads a state first
//! finishes the write, in case the pusher has been interrupted. The place's tag lets that happen only once.
//!
//! ```text
//! current --> state: | first, len | place, cell | what that place held |
//! ```

use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::fence;

use stillpoint_mem::Fallible;

use crate::maps::pool::{self, Pool, PoolShape, READS};
use crate::maps::update::Update;
use crate::maps::values::{ValueLayout, ValueRef};
use crate::maps::word::{Tagged, Word};
use crate::maps::{MapError, Quota, QuotaVec, UpdateMode};
use crate::model::{MapDefinition, MapType};

/// How much there is of each part of a queue. It takes all its memory when it is made.
#[derive(Clone, Copy)]
pub struct QueueShape {
    is_stack: bool,
    places: u32,
    states: PoolShape,
    cells: PoolShape,
}

impl QueueShape {
    pub fn of(map: &MapDefinition, cpus: u32) -> Self {
        Self::with(map, pool::writers(cpus))
    }

    pub(super) fn with(map: &MapDefinition, writers: u32) -> Self {
        let (places, values) = (map.max_entries, Some(ValueLayout::of(map, 1)));
        QueueShape {
            is_stack: map.kind == MapType::STACK,
            places,
            states: PoolShape { capacity: 1 + writers, words: 3, values: None },
            cells: PoolShape { capacity: places + writers, words: 1, values },
        }
    }

    pub fn bytes(&self) -> usize {
        let pools = [self.states, self.cells].map(|it| it.pool_bytes(true));
        pools.into_iter().fold(8 * self.places as usize, usize::saturating_add)
    }
}

#[derive(Clone, Copy)]
struct State {
    /// The place of the oldest value, and how many there are.
    first: u32,
    len: u32,
    /// The last push puts `cell` in `place`, if that still holds what it did `before`.
    place: u32,
    cell: u32,
    before: Tagged,
}

pub struct Queue<'a> {
    /// The id of the state.
    current: Word,
    states: Pool<'a>,
    places: QuotaVec<'a, Word>,
    pub(super) cells: Pool<'a>,
    is_stack: bool,
}

impl<'a> Queue<'a> {
    pub fn new(shape: QueueShape, quota: &Quota<'a>) -> Fallible<Self> {
        let (states, cells) = (Pool::new(shape.states, quota)?, Pool::new(shape.cells, quota)?);
        [&states, &cells].iter().try_for_each(|pool| pool.reserve(u32::MAX))?;
        // A state of zeros is empty, and its write does no harm.
        let (current, places) =
            (Word::new(states.take()?.into()), Word::zeros(shape.places as usize, quota)?);
        Ok(Queue { current, states, places, cells, is_stack: shape.is_stack })
    }

    /// The current state, whose write has been done.
    fn state(&self) -> (Tagged, State) {
        loop {
            let seen = Tagged(self.current.load());
            let words = self.states.owned(seen.payload());
            let [span, write, before] = [0, 1, 2].map(|index| words[index].load());
            if self.current.load() == seen.0 {
                let [[first, len], [place, cell]] =
                    [span, write].map(|it| [it as u32, (it >> 32) as u32]);
                if self.places[place as usize].load() == before {
                    self.places[place as usize].compare_and_swap_tagged(Tagged(before), cell);
                }
                return (seen, State { first, len, place, cell, before: Tagged(before) });
            }
        }
    }

    /// Makes `state` the current one if that is still the one that was `seen`, and says whether it was.
    fn swap_in(&self, seen: Tagged, state: State) -> Fallible<bool> {
        let (id, pair) =
            (self.states.take()?, |low: u32, high: u32| u64::from(high) << 32 | u64::from(low));
        let words = [pair(state.first, state.len), pair(state.place, state.cell), state.before.0];
        self.states.owned(id).iter().zip(words).for_each(|(word, bits)| word.store(bits));
        let is_done = self.current.compare_and_swap_tagged(seen, id);
        self.states.give_back(if is_done { seen.payload() } else { id });
        Ok(is_done)
    }

    /// The place that is so many after that of the oldest value.
    fn place(&self, state: State, steps: u32) -> u32 {
        (state.first + steps) % self.places.len() as u32
    }

    /// The cell of the value that has so many `older` ones. It means something only if the state still holds.
    fn cell(&self, state: State, older: u32) -> u32 {
        Tagged(self.places[self.place(state, older) as usize].load()).payload()
    }

    /// How many values are older than the one that comes out next.
    fn next(&self, state: State) -> Option<u32> {
        state.len.checked_sub(1).map(|newest| if self.is_stack { newest } else { 0 })
    }

    fn value(&self, cell: u32) -> ValueRef<'_> {
        let value = self.cells.values(cell).and_then(|(values, index)| values.get(index, 0));
        value.expect("the cell came from this pool")
    }

    /// Adds a value. If the queue is full, the mode `Replace` has the oldest one make room.
    pub fn push(&self, update: &Update) -> Result<(), MapError> {
        if update.mode == UpdateMode::Create {
            return Err(MapError::Invalid);
        }
        let cell = self.cells.take()?;
        let (values, index) = self.cells.values(cell).expect("the cell came from this pool");
        let pushed = values.initialise(index, update).and_then(|()| self.append(cell, update.mode));
        pushed.inspect_err(|_| self.cells.give_back(cell))
    }

    fn append(&self, cell: u32, mode: UpdateMode) -> Result<(), MapError> {
        loop {
            let (seen, old) = self.state();
            let (place, is_full) =
                (self.place(old, old.len), old.len as usize == self.places.len());
            let (first, len) = match mode {
                _ if !is_full => (old.first, old.len + 1),
                UpdateMode::Replace => (self.place(old, 1), old.len),
                _ => return Err(MapError::Full),
            };
            let before = Tagged(self.places[place as usize].load());
            if self.swap_in(seen, State { first, len, place, cell, before })? {
                if is_full {
                    self.cells.give_back(before.payload());
                }
                return Ok(());
            }
        }
    }

    /// Takes out the next value, and shows it to `visit`.
    pub fn pop(&self, visit: &mut dyn FnMut(ValueRef)) -> Result<(), MapError> {
        loop {
            let (seen, old) = self.state();
            let cell = self.cell(old, self.next(old).ok_or(MapError::NotFound)?);
            let first = self.place(old, (!self.is_stack).into());
            if self.swap_in(seen, State { first, len: old.len - 1, ..old })? {
                visit(self.value(cell));
                self.cells.give_back(cell);
                return Ok(());
            }
        }
    }

    /// The next value, where it is.
    pub fn next_value(&self) -> Option<ValueRef<'_>> {
        let (_, state) = self.state();
        Some(self.value(self.cell(state, self.next(state)?)))
    }

    /// Has `copy` copy the next value, and again if that may have changed meanwhile.
    pub fn peek(&self, copy: &mut dyn FnMut(ValueRef)) -> Result<(), MapError> {
        self.read(&|state| self.next(state), copy)
    }

    /// The same for the value that `which` picks.
    fn read(
        &self,
        which: &dyn Fn(State) -> Option<u32>,
        copy: &mut dyn FnMut(ValueRef),
    ) -> Result<(), MapError> {
        for _ in 0..READS {
            let (seen, state) = self.state();
            copy(self.value(self.cell(state, which(state).ok_or(MapError::NotFound)?)));
            // The copy's loads are relaxed, and must come before this one.
            fence(Acquire);
            if self.current.load() == seen.0 {
                return Ok(());
            }
        }
        Err(MapError::Busy)
    }

    /// Calls `visit` with no key and a `copy` of each value, from the oldest on. Pops meanwhile make it miss some.
    pub fn for_each(&self, copy: &mut [u8], visit: &mut dyn FnMut(&[u8], &[u8])) {
        for older in 0..self.places.len() as u32 {
            match self
                .read(&|state| (older < state.len).then_some(older), &mut |it| it.copy_to(copy))
            {
                Ok(()) => visit(&[], copy),
                Err(MapError::Busy) => {}
                Err(_) => break,
            }
        }
    }
}
