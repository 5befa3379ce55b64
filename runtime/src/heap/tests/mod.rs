//! The collector against a model, driven from Rust. `host-tests` drives it from compiled code.

mod cycles;
mod open;
mod pauses;

use std::collections::{HashMap as Model, HashSet};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::vec::Vec;

use fastrand::Rng;
use stillpoint_alloc::{AllocError, Budget, FailNth, SliceHeap, System};

use super::*;
use crate::Corruption;

const LINKS: Layout = Layout { refs: 0b10, head: 1, period: 1, ..Layout::NUMBERS };
/// In all of these, word 0 is a number.
const LAYOUTS: [Layout; 6] = [
    LINKS,
    Layout::NUMBERS,
    Layout { address: false, ..LINKS },
    Layout { refs: 0b1_0100_1010, head: 2, period: 7, extra: true, ..Layout::NUMBERS },
    Layout { refs: 0b10, head: 2, pairs: true, extra: true, ..Layout::NUMBERS },
    Layout {
        refs: 1 << 63,
        head: 64,
        period: 0,
        pairs: true,
        address: false,
        flags: 9,
        ..Layout::NUMBERS
    },
];

fn stressed(limit: usize, period: u64) -> Config {
    Config { stress: NonZeroU64::new(period), ..Config::new(limit) }
}

/// A heap on a thread that is in no call. Tests keep no address across an allocation.
struct Fixture<'a> {
    heap: Heap<'a>,
    thread: Thread,
}

impl<'a> Fixture<'a> {
    fn new(allocator: &'a (impl Allocator + Sync), config: Config) -> Result<Self, Trap> {
        Ok(Fixture { heap: Heap::new(allocator, config, &LAYOUTS)?, thread: Thread::new() })
    }

    fn allocate(&mut self, size: u64, layout: u32) -> Result<NonNull<u8>, Trap> {
        // SAFETY: the thread is in no call.
        unsafe { self.heap.allocate(&self.thread, size, layout) }
    }

    fn hold(&mut self, size: u64, layout: u32) -> Result<Handle, Trap> {
        let object = self.allocate(size, layout)?;
        // SAFETY: the object is new.
        Ok(unsafe { self.heap.handle(object) }?)
    }

    fn object(&self, handle: Handle) -> NonNull<u8> {
        self.heap.get(handle).unwrap()
    }

    fn link(&mut self, object: NonNull<u8>, index: usize, value: usize) {
        *word(object, index as isize) = value;
        // SAFETY: the tests pass a current object and one of its reference words.
        unsafe { self.heap.remember(object, word(object, index as isize)) };
    }

    fn collect(&mut self) {
        // SAFETY: the thread is in no call.
        unsafe { self.heap.collect(&self.thread) }
    }

    fn verify(&mut self) -> Result<(), Trap> {
        // SAFETY: the thread is in no call.
        unsafe { self.heap.verify(&self.thread) }
    }

    /// Takes a slice with the least budget.
    fn step(&mut self) {
        // SAFETY: the thread is in no call.
        self.heap.perform(&mut unsafe { self.thread.stack() }, Task::Slice(1));
    }

    /// Starts a cycle that moves all small objects, and takes it to the start of `phase`.
    fn cycle_until(&mut self, phase: Phase) {
        self.collect();
        self.heap.old.retire_current();
        assert!(self.heap.begin_cycle(Some(pacer::Choice::ALL)));
        self.step_until(|heap| heap.cycle.phase == phase);
    }

    fn step_until(&mut self, is_there: impl Fn(&Heap<'_>) -> bool) {
        while !is_there(&self.heap) {
            assert_ne!(self.heap.cycle.phase, Phase::Idle);
            self.step();
        }
    }

    fn end_cycle(&mut self) {
        self.step_until(|heap| heap.cycle.phase == Phase::Idle);
    }

    /// Gives the heap idle time for as long as it has use for it.
    fn idle(&mut self) {
        // SAFETY: the thread is in no call.
        while unsafe { self.heap.idle(&self.thread) } {}
    }

    fn keep_up(&mut self) {
        // SAFETY: the thread is in no call.
        unsafe { self.heap.keep_up(&self.thread) }
    }

    /// Puts a node with `number` at the front of the list that `head` holds in its word 1.
    fn push(&mut self, head: Handle, number: usize) -> Result<(), Trap> {
        let node = self.allocate(16, 2)?;
        *word(node, 0) = number;
        self.link(node, 1, *word(self.object(head), 1));
        self.link(self.object(head), 1, node.addr().get());
        Ok(())
    }

    fn numbers(&self, head: Handle) -> impl Iterator<Item = usize> + use<> {
        let next = |&node: &NonNull<u8>| NonNull::new(at(*word(node, 1)));
        core::iter::successors(Some(self.object(head)), next).skip(1).map(|node| *word(node, 0))
    }
}

fn follow(object: NonNull<u8>, index: usize) -> NonNull<u8> {
    NonNull::new(at(*word(object, index as isize))).unwrap()
}

fn word<'w>(object: NonNull<u8>, index: isize) -> &'w mut usize {
    // SAFETY: the tests pass a current object and one of its words, and drop the result at once.
    unsafe { object.cast().offset(index).as_mut() }
}

/// The indices of the words of `object` that hold references, worked out the slow way.
fn reference_words(object: NonNull<u8>) -> Vec<usize> {
    // SAFETY: the tests pass a current object.
    let header = unsafe { Header::of(object) };
    let (layout, size) = (LAYOUTS[header.layout() as usize], header.size() as usize);
    let owners = (size.div_ceil(8)..2 * size.div_ceil(8)).filter(|_| layout.pairs);
    (0..size / 8).filter(|&index| layout.is_reference(index)).chain(owners).collect()
}

/// What each object, by the number in its word 0, should have as its address and its links.
type Graph = Model<usize, (usize, Model<usize, usize>)>;

/// Compares all that `roots` reach with the model, and returns the number of objects.
fn compare(roots: impl Iterator<Item = NonNull<u8>>, graph: &Graph) -> usize {
    let (mut work, mut seen) = (Vec::from_iter(roots), HashSet::new());
    while let Some(object) = work.pop() {
        if !seen.insert(object) {
            continue;
        }
        let (address, links) = &graph[word(object, 0)];
        assert!(*address == 0 || address == word(object, -2), "a virtual address changed");
        for index in reference_words(object) {
            let target = NonNull::new(at(*word(object, index as isize)));
            assert_eq!(target.map(|target| *word(target, 0)), links.get(&index).copied());
            work.extend(target);
        }
    }
    let numbers: HashSet<_> = seen.iter().map(|&object| *word(object, 0)).collect();
    assert_eq!(numbers.len(), seen.len(), "an object was copied twice");
    seen.len()
}

/// Builds and drops a random graph, in which one object is a root outside the heap.
fn churn(fixture: &mut Fixture<'_>, seed: u64, steps: usize) -> Result<(), Trap> {
    churn_with(fixture, seed, steps, &mut |_, _| {})
}

/// The same, and calls `between` after each new object.
fn churn_with(
    fixture: &mut Fixture<'_>,
    seed: u64,
    steps: usize,
    between: &mut dyn FnMut(&mut Fixture<'_>, &mut Rng),
) -> Result<(), Trap> {
    let (mut rng, mut graph, mut held) = (Rng::with_seed(seed), Graph::new(), Vec::new());
    let header = Header::outside(32, 2, &LAYOUTS[2]);
    let header = if seed.is_multiple_of(2) { header.remembered() } else { header };
    let global = NonNull::from(std::vec![header.bits(), 0, 0, 0, 0].leak()).cast::<u8>();
    // SAFETY: the object follows its header, and is leaked.
    let global = unsafe { global.add(8) };
    // SAFETY: as above.
    unsafe { fixture.heap.add_roots(global.as_ptr().cast(), 4, &LINKS, seed.is_multiple_of(2)) }?;
    graph.insert(0, Default::default());
    let mut last_address = 0;
    for number in 1..steps {
        let size = 8 + rng.u64(..[40, 40, 40, 700, 700, 12000][rng.clone().usize(..6)]);
        let layout = rng.usize(..LAYOUTS.len());
        held.push(fixture.hold(size, layout as u32)?);
        let object = fixture.object(held[held.len() - 1]);
        assert!((0..size as isize / 8).all(|index| *word(object, index) == 0));
        *word(object, 0) = number;
        let address = if LAYOUTS[layout].address { *word(object, -2) } else { 0 };
        assert!(
            address == 0
                || core::mem::replace(&mut last_address, address + size as usize) < address
        );
        graph.insert(number, (address, Model::new()));
        for _ in 0..3 {
            let mut pick =
                || held.get(rng.usize(..=held.len())).map_or(global, |&it| fixture.object(it));
            let (from, to) = (pick(), pick());
            if let Some(index) = rng.choice(reference_words(from)) {
                fixture.link(from, index, to.addr().get());
                graph.get_mut(word(from, 0)).unwrap().1.insert(index, *word(to, 0));
            }
        }
        // A handle for an object that the marker may not have reached.
        let holder = fixture.object(held[rng.usize(..held.len())]);
        let link = rng.choice(reference_words(holder)).map(|index| *word(holder, index as isize));
        if let Some(object) = link.and_then(|it| NonNull::new(at(it))).filter(|&it| it != global) {
            // SAFETY: the object is current.
            held.push(unsafe { fixture.heap.handle(object) }?);
        }
        let kept = if number % 1000 == 0 { 0 } else { 50 };
        while held.len() > kept {
            fixture.heap.release(held.swap_remove(rng.usize(..held.len())));
        }
        between(fixture, &mut rng);
        if number % 250 == 1 {
            fixture.verify()?;
            compare(held.iter().map(|&it| fixture.object(it)).chain([global]), &graph);
        }
        if number % 700 == 0 {
            fixture.collect();
        }
    }
    Ok(())
}

#[test]
fn random_graphs_survive_collections() {
    for (seed, period) in [0, 0, 0, 0, 13, 100].into_iter().enumerate() {
        let memory = Budget::unlimited(System);
        let mut fixture = Fixture::new(&memory, stressed(64 << 20, period)).unwrap();
        churn(&mut fixture, seed as u64, if period == 0 { 8000 } else { 2000 }).unwrap();
        let stats = fixture.heap.stats();
        assert!(
            stats.full_collections > 0
                && (stats.collections > stats.full_collections || period != 0)
        );
        drop(fixture);
        assert_eq!(memory.live(), 0);
    }
}

#[test]
fn any_request_to_the_allocator_may_fail() {
    for period in [0, 40] {
        for nth in 0.. {
            let memory = FailNth::new(Budget::unlimited(System), nth);
            let outcome =
                Fixture::new(&memory, stressed(8 << 20, period)).and_then(|mut fixture| {
                    let outcome = churn(&mut fixture, 1, 260);
                    assert!(outcome.is_ok() || fixture.verify().is_ok());
                    outcome
                });
            assert!(matches!(outcome, Ok(()) | Err(Trap::OutOfMemory)));
            assert_eq!(memory.inner().live(), 0);
            if !memory.has_failed() {
                assert!(outcome.is_ok() && nth > 20);
                break;
            }
        }
    }
}

#[test]
fn a_full_heap_refuses_keeps_its_objects_and_recovers() {
    for limit in [128 << 10, 1 << 20, 12 << 20] {
        let memory = Budget::unlimited(System);
        let mut fixture = Fixture::new(&memory, Config::new(limit)).unwrap();
        let head = fixture.hold(16, 0).unwrap();
        let nodes = (0..).take_while(|&number| fixture.push(head, number).is_ok()).count();
        assert!(24 * nodes + (110 << 10) > limit * 9 / 10, "{nodes} nodes in {limit} bytes");
        assert!(memory.peak() <= limit + 1024, "only the layouts and the handles come on top");
        assert!(fixture.numbers(head).eq((0..nodes).rev()));
        fixture.heap.release(head);
        assert_eq!(fixture.allocate(u64::MAX, 1), Err(Trap::OutOfMemory));
        assert_eq!(fixture.allocate(limit as u64, 1), Err(Trap::OutOfMemory));
        assert!(fixture.allocate(limit as u64 / 4, 1).is_ok() && fixture.allocate(8, 1).is_ok());
    }
}

#[test]
fn a_slice_is_enough_for_a_heap() {
    let mut bytes = std::boxed::Box::new_uninit_slice(512 << 10);
    let memory = SliceHeap::new(&mut bytes);
    let mut fixture = Fixture::new(&memory, Config::new(usize::MAX)).unwrap();
    let head = fixture.hold(16, 0).unwrap();
    for number in 0..200_000 {
        if number % 4000 == 0 {
            fixture.link(fixture.object(head), 1, 0);
        }
        fixture.push(head, number).unwrap();
    }
    assert!(fixture.numbers(head).eq((196_000..200_000).rev()));
}

#[test]
fn more_stores_and_more_grey_objects_than_the_buffer_holds_lose_nothing() {
    let mut fixture = Fixture::new(&System, Config::new(32 << 20)).unwrap();
    let array = fixture.hold(8 * 100_000, 0).unwrap();
    let young = fixture.allocate(8, 1).unwrap();
    *word(young, 0) = 7;
    (1..100_000).for_each(|index| fixture.link(fixture.object(array), index, young.addr().get()));
    assert!(fixture.heap.remembered.slots().is_none());
    for index in 1..100_000 {
        let node = fixture.allocate(16, 0).unwrap();
        *word(node, 1) = *word(fixture.object(array), index as isize);
        let outer = fixture.object(array);
        fixture.link(outer, index, node.addr().get());
        let inner = fixture.allocate(16, 0).unwrap();
        let node = NonNull::new(at(*word(fixture.object(array), index as isize))).unwrap();
        *word(inner, 1) = *word(node, 1);
        fixture.link(node, 1, inner.addr().get());
    }
    fixture.collect();
    fixture.verify().unwrap();
    let leaf = |index| *word(follow(follow(follow(fixture.object(array), index), 1), 1), 0);
    assert!((1..100_000).all(|index| leaf(index) == 7));
}

#[test]
fn large_objects_stay_put_but_stress_moves_and_poisons_everything() {
    for period in [0, 1] {
        let mut fixture = Fixture::new(&System, stressed(8 << 20, period)).unwrap();
        let handles = [24, 100_000].map(|size| fixture.hold(size, 1).unwrap());
        fixture.collect();
        for _ in 0..5 {
            let before = handles.map(|handle| fixture.object(handle));
            fixture.allocate(8, 1).unwrap();
            if period == 0 {
                fixture.collect();
            }
            assert!((0..2).all(|i| (fixture.object(handles[i]) == before[i]) == (period == 0)));
            assert_eq!(*word(before[0], 0) as u8, if period == 0 { 0 } else { object::POISON });
        }
    }
}

#[test]
fn verifying_finds_each_kind_of_damage() {
    let damaged = |damage: fn(old: NonNull<u8>, young: NonNull<u8>)| {
        let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
        let old = fixture.hold(16, 0).unwrap();
        fixture.collect();
        let young = fixture.allocate(16, 0).unwrap();
        damage(fixture.object(old), young);
        match fixture.verify() {
            Err(Trap::CorruptHeap(found)) => Some(found),
            other => other.map(|()| None).unwrap(),
        }
    };
    assert_eq!(damaged(|old, young| *word(young, 1) = old.addr().get()), None);
    let missed = damaged(|old, young| *word(old, 1) = young.addr().get());
    assert_eq!(missed, Some(Corruption::MissedBarrier));
    let interior = damaged(|old, young| *word(young, 1) = old.addr().get() + 8);
    assert_eq!(interior, Some(Corruption::Reference));
    let stale = damaged(|_, young| *word(young, 1) = young.addr().get() + 64);
    assert_eq!(stale, Some(Corruption::Reference));
    assert_eq!(damaged(|old, _| *word(old, -1) += 8), Some(Corruption::Header));
    assert_eq!(damaged(|_, young| *word(young, -1) = 0), Some(Corruption::Header));
}

#[test]
fn a_released_handle_stays_dead_when_its_entry_is_used_again() {
    let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
    let first = fixture.hold(8, 1).unwrap();
    fixture.heap.release(first);
    let second = fixture.hold(8, 1).unwrap();
    fixture.heap.release(first);
    assert!(fixture.heap.get(first).is_none() && fixture.heap.get(second).is_some());
}

#[test]
fn percentiles_round_up_by_at_most_a_quarter() {
    let mut histogram = Histogram::EMPTY;
    assert_eq!(histogram.percentile(99), 0);
    (1..=1000).for_each(|microseconds| histogram.record(1000 * microseconds));
    assert!((500_000..625_000).contains(&histogram.percentile(50)));
    assert!((990_000..1_237_500).contains(&histogram.percentile(99)));
}

#[test]
fn constants_and_tagged_integers_are_left_alone() {
    for config in [Config::new(64 << 20), stressed(64 << 20, 1)] {
        let mut fixture = Fixture::new(&System, config).unwrap();
        let large = [(); 5].map(|()| fixture.hold(16 << 10, 0).unwrap());
        let old = fixture.hold(128, 0).unwrap();
        fixture.collect();
        let young = fixture.hold(128, 0).unwrap();
        let near = |handle| fixture.object(handle).addr().get();
        let small = [1, 8, 85, 0x1000, 1 << 40, 0xfff8 << 48, usize::MAX - 7, usize::MAX];
        let tagged = [near(old) + 1, near(young) + 1, near(young) + 2, near(large[2]) + 1];
        let words: Vec<usize> = small.into_iter().chain(tagged).collect();
        let holders = large.into_iter().chain([old, young]);
        for holder in holders.clone() {
            let object = fixture.object(holder);
            (1..).zip(&words).for_each(|(index, &value)| fixture.link(object, index, value));
        }
        fixture.verify().unwrap();
        fixture.collect();
        fixture.collect();
        for holder in holders {
            let found = (1..=words.len()).map(|i| *word(fixture.object(holder), i as isize));
            assert_eq!(found.collect::<Vec<_>>(), words);
        }
    }
}

/// Counts the requests that reach it, and keeps the largest.
#[derive(Default)]
struct Watched {
    requests: AtomicUsize,
    largest: AtomicUsize,
}

// SAFETY: every call is passed on.
unsafe impl Allocator for Watched {
    fn allocate(&self, layout: core::alloc::Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.requests.fetch_add(1, Relaxed);
        self.largest.fetch_max(layout.size(), Relaxed);
        System.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: core::alloc::Layout) {
        self.requests.fetch_add(1, Relaxed);
        // SAFETY: the block is `System`'s, with this layout.
        unsafe { System.deallocate(block, layout) }
    }
}

#[test]
fn no_request_is_larger_than_the_host_allows() {
    let (memory, largest_request) = (Watched::default(), 100 << 10);
    let mut fixture =
        Fixture::new(&memory, Config { largest_request, ..Config::new(64 << 20) }).unwrap();
    let head = fixture.hold(16, 0).unwrap();
    (0..100_000).for_each(|number| fixture.push(head, number).unwrap());
    assert!(fixture.allocate(99 << 10, 1).is_ok());
    assert_eq!(fixture.allocate(100 << 10, 1), Err(Trap::OutOfMemory));
    assert!(memory.largest.load(Relaxed) <= largest_request);
    assert_eq!(fixture.heap.stats().full_collections, 0);
}

#[cfg(feature = "reserved")]
#[test]
fn a_reserved_heap_never_calls_the_allocator() {
    let (limit, largest_request) = (4 << 20, 1 << 20);
    let config = Config { is_reserved: true, largest_request, ..Config::new(limit) };
    let memory = Budget::unlimited(Watched::default());
    let mut fixture = Fixture::new(&memory, config).unwrap();
    let requests = memory.inner().requests.load(Relaxed);
    for _ in 0..3 {
        let handles = Vec::from_iter((0..300).map(|size| fixture.hold(40 * size, 0).unwrap()));
        let nodes = (0..).take_while(|&number| fixture.push(handles[1], number).is_ok()).count();
        assert!(24 * nodes > 1 << 20, "{nodes} nodes");
        assert!(fixture.numbers(handles[1]).eq((0..nodes).rev()));
        handles.into_iter().for_each(|handle| fixture.heap.release(handle));
        fixture.hold(900 << 10, 1).map(|handle| fixture.heap.release(handle)).unwrap();
    }
    assert_eq!(memory.inner().requests.load(Relaxed), requests);
    assert!(
        memory.inner().largest.load(Relaxed) <= largest_request && memory.peak() < limit * 9 / 8
    );
    drop(fixture);
    assert_eq!(memory.live(), 0);

    let mut small = Fixture::new(&System, Config { limit: 84 << 10, ..config }).unwrap();
    assert!(small.allocate(16, 0).is_ok(), "as in the smallest heap that is not reserved");
    assert!(Fixture::new(&System, Config { largest_request: 100 << 10, ..config }).is_err());
    for nth in 0..6 {
        let memory = FailNth::new(Budget::unlimited(System), nth);
        assert!(Fixture::new(&memory, config).is_err() && memory.inner().live() == 0);
    }
}
