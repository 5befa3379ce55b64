//! When the interpreter collects and grows its heap, and what it does once that is full.
//!
//! Frames and loans are *essential*: no code runs without them, not even that which lets go of
//! memory. All other allocations leave a reserve for them. They too can stay live, so each entry may
//! take only its [share](stillpoint_mem::Shares) of that.
//!
//! What the globals and the handles reach is *lasting*. It stays live until an owner changes among
//! the words that the last collection left. So until then, a request that failed after a collection
//! fails without another.

use stillpoint_mem::OutOfMemory;

use super::collect;
use super::heap::{HEADER, Shape};
use super::state::InterpState;
use crate::model::{Guest, Origin, Trap, Value};

/// The least that the heap grows by, in words.
pub const MIN_GROWTH: usize = 512;
/// The least words of the reserve, and of a share, which holds the 8 frames that Linux allows.
const MIN_RESERVE: usize = 1024;
const MIN_SHARE: usize = 576;
/// A collection is not repeated for the chance of freeing this many words.
const SLACK: usize = 512;

/// What is known of collections that cannot help.
#[derive(Default)]
pub struct Refusals {
    /// The words that were lasting at the last collection.
    lasting: usize,
    /// The fewest words that an ordinary and an essential allocation were refused after one.
    refused: [Option<usize>; 2],
}

impl InterpState<'_> {
    pub fn collect(&mut self) {
        let may_free_much = !self.is_settled(SLACK);
        let now = || self.clock.map_or(0, |clock| clock());
        let start = now();
        let (moved, lasting) = collect::collect(&mut self.heap, &mut self.roots);
        let pause = now().saturating_sub(start);
        self.stats.moved_objects += moved;
        self.stats.collections += 1;
        self.stats.total_pause_ns += pause;
        self.stats.max_pause_ns = self.stats.max_pause_ns.max(pause);
        let ordinary = self.exhaustion.refused[0].filter(|_| !may_free_much);
        self.exhaustion = Refusals { lasting, refused: [ordinary, None] };
    }

    /// Whether no more than `slack` of the words that the last collection left can have died.
    fn is_settled(&self, slack: usize) -> bool {
        !self.heap.has_changed && self.heap.survivors - self.exhaustion.lasting <= slack
    }

    /// Drops what a call has allocated in a full heap, if nothing older has come to point at it.
    /// The next call then needs no collection to make its frames, nor does a change of entry. No call may
    /// be running.
    pub fn drop_leftovers(&mut self) {
        let is_full = self.is_reserve_open || self.exhaustion.refused != [None; 2];
        if is_full && !self.heap.refers_to_newer {
            self.heap.top = self.heap.survivors;
            self.roots.spare_frames.clear();
        }
    }

    /// A share of the objects that are not globals or functions.
    fn margin(&self) -> usize {
        (self.heap.top - self.static_words) / 32
    }

    pub fn least_reserve(&self) -> usize {
        MIN_RESERVE.max(MIN_SHARE * self.shares.count())
    }

    /// Has frames and loans take the share of `entry` from now on. No call may be running.
    pub fn set_entry(&mut self, entry: usize) {
        let Some(last) = self.shares.switch_to(entry) else { return };
        let taken =
            |it: &Self| (it.heap.top + it.reserve_words(0)).saturating_sub(it.heap.capacity());
        if taken(self) > self.shares.all_kept() {
            self.collect();
        }
        self.shares.settle(last, taken(self));
    }

    /// The reserve, once the objects have grown by `growth`.
    fn reserve_words(&self, growth: usize) -> usize {
        (self.margin() + growth / 32).max(self.least_reserve())
    }

    /// About how many bytes of objects fit. It collects first if that may bring them up to `wanted`.
    pub fn room(&mut self, wanted: u64) -> u64 {
        let room = |state: &Self| {
            let taken = state.heap.top + state.margin() + state.reserve_words(0) + HEADER;
            8 * state.max_words.saturating_sub(taken) as u64
        };
        let is_known = self.is_settled(SLACK) && self.heap.top - self.heap.survivors <= SLACK;
        if room(self) < wanted && !is_known && self.may_thrash() {
            self.collect();
            self.note_thrashing(self.traced_words());
        }
        room(self)
    }

    /// The words that the last collection has looked at: the objects that it kept, and the callers' registers.
    fn traced_words(&self) -> usize {
        self.heap.top + size_of_val(&*self.roots.callers) / 16
    }

    fn may_thrash(&self) -> bool {
        self.cancel.signal().tank.has_allowance()
    }

    /// Counts so many `words` that a collection has kept, each of which is a unit of the run's
    /// [allowance](crate::model::Tank). A collection cannot stop half way. So the run has one more than it can pay for,
    /// and from then on is refused what does not fit.
    fn note_thrashing(&mut self, words: usize) {
        if !self.may_thrash() {
            self.is_starved |= words != 0;
        } else if self.cancel.is_running {
            self.spend(words as u64);
            self.cancel.signal().tank.refund(words as u64);
        }
    }

    /// Grows the heap until `words` fit and half of it is free. A heap that is nearly full at its
    /// limit counts as full, or it would be collected without end.
    fn grow(&mut self, words: usize) -> Result<(), Trap> {
        let (live, capacity) = (self.heap.top, self.heap.capacity());
        let least = live + self.margin() + words;
        let wanted = (least + self.traced_words().max(MIN_GROWTH)).min(self.max_words);
        if least > wanted {
            return Err(OutOfMemory.into());
        }
        if wanted - wanted / 8 <= capacity && least <= capacity {
            return Ok(());
        }
        let signal = self.cancel.signal();
        let grown = self.heap.grow_to(wanted, signal);
        grown.or_else(|_| self.heap.grow_to(least.max(self.heap.capacity()), signal))
    }

    /// The free words that it takes to allocate `shape` outside the reserve.
    fn words_needed(&self, shape: Shape) -> usize {
        shape.words() + self.reserve_words(shape.words())
    }

    fn has_free(&self, words: usize) -> bool {
        words <= self.heap.capacity() - self.heap.top
    }

    /// Whether `shape` may have, and so takes, a part of the entry's share of the reserve.
    fn draws_on_reserve(&mut self, shape: Shape) -> bool {
        let words = shape.words() + self.shares.of_others(self.reserve_words(0));
        let draws = self.is_reserve_open && shape.is_essential() && self.has_free(words);
        self.shares.is_drawn_on |= draws;
        draws
    }

    fn make_room(&mut self, shape: Shape) -> Result<(), Trap> {
        if self.has_free(self.words_needed(shape)) {
            self.shares.clear();
        } else if !self.draws_on_reserve(shape) {
            self.collect_or_grow(shape)?;
        }
        Ok(())
    }

    #[cold]
    fn collect_or_grow(&mut self, shape: Shape) -> Result<(), Trap> {
        let (kind, slack) = if shape.is_essential() { (1, 0) } else { (0, SLACK) };
        let was_refused = self.exhaustion.refused[kind].is_some_and(|least| least <= shape.words());
        let is_starved = self.is_starved && self.cancel.is_running;
        let collects = !(is_starved || was_refused && self.is_settled(slack));
        let (before, capacity) = (self.heap.top, self.heap.capacity());
        if collects {
            self.collect();
        }
        // Even with no collection, the allocator may have more to give than it had.
        let grown = self.grow(self.words_needed(shape));
        if collects && self.heap.capacity() == capacity {
            // What it has freed was paid for when that was allocated. A heap that can grow frees more than this.
            self.note_thrashing(self.traced_words().saturating_sub(2 * (before - self.heap.top)));
        }
        self.cancel.signal().check()?;
        // Only growth closes the reserve. A few free words would be gone again at the next frame.
        self.is_reserve_open = grown.is_err() && (self.is_reserve_open || shape.is_essential());
        let outcome = if grown.is_err() && self.draws_on_reserve(shape) { Ok(()) } else { grown };
        if collects {
            self.exhaustion.refused[kind] = outcome.is_err().then_some(shape.words());
        }
        outcome
    }

    fn place(&mut self, shape: Shape, bits: u64) -> Result<Value, Trap> {
        Ok(Value { bits, owner: self.heap.place(shape, bits, self.cancel.signal())? })
    }

    /// Any object may move.
    pub fn allocate_at(&mut self, shape: Shape, bits: u64) -> Result<Value, Trap> {
        self.make_room(shape)?;
        self.place(shape, bits)
    }

    pub fn allocate_aligned(&mut self, shape: Shape, align: u64) -> Result<Value, Trap> {
        if shape.words() > self.max_words {
            return Err(OutOfMemory.into());
        }
        // A refusal costs no time, so a loop of them would run out of addresses if each took its own.
        self.make_room(shape)?;
        let address = self.addresses.take(shape.size, align);
        self.place(shape, address)
    }

    pub fn allocate_array(&mut self, origin: Origin, size: u64, count: u64) -> Result<Value, Trap> {
        let shape = Shape::new(origin, size.checked_mul(count).ok_or(OutOfMemory)?, true);
        self.allocate_aligned(Shape { count, ..shape }, 8)
    }
}
