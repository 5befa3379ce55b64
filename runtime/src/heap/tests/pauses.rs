//! How much a pause does and how much memory a heap holds, with the collector left to pace itself.

use super::*;

const BOUND: usize = 128 << 10;
/// Of each shape. That is many times the bound.
const NODES: usize = 100_000;

fn bounded() -> Fixture<'static> {
    Fixture::new(&System, Config { pause_work: BOUND, ..Config::new(6 << 20) }).unwrap()
}

/// Does `change` until two more cycles have ended, and checks that no pause has been long.
fn assert_bounded(fixture: &mut Fixture<'_>, mut change: impl FnMut(&mut Fixture<'_>, usize)) {
    let (mut rng, cycles) = (Rng::with_seed(1), fixture.heap.stats().cycles + 2);
    while fixture.heap.stats.cycles < cycles {
        change(fixture, rng.usize(1..NODES));
    }
    fixture.verify().unwrap();
    let stats = fixture.heap.stats();
    assert!(stats.full_collections == 0 && stats.max_pause_work < 2 * BOUND as u64, "{stats:?}");
}

#[test]
fn pauses_are_bounded_for_a_long_list() {
    let mut fixture = bounded();
    let head = fixture.hold(16, 0).unwrap();
    (0..NODES).for_each(|number| fixture.push(head, number).unwrap());
    let other = fixture.hold(16, 0).unwrap();
    assert_bounded(&mut fixture, |fixture, number| {
        if number % 5000 == 0 {
            fixture.link(fixture.object(other), 1, 0);
        }
        fixture.push(other, number).unwrap();
    });
    assert!(fixture.numbers(head).eq((0..NODES).rev()));
}

#[test]
fn pauses_are_bounded_for_a_random_graph_under_a_wide_array() {
    let mut fixture = bounded();
    let (array, mut rng) = (fixture.hold(8 * NODES as u64, 0).unwrap(), Rng::with_seed(2));
    let mut replace = |fixture: &mut Fixture<'_>, index: usize| {
        let (node, array) = (fixture.allocate(16, 2).unwrap(), fixture.object(array));
        NonNull::new(at(*word(array, index as isize))).inspect(|&old| *word(old, 1) = 0);
        *word(node, 1) = *word(array, rng.isize(1..NODES as isize));
        fixture.link(array, index, node.addr().get());
    };
    (1..NODES).for_each(|index| replace(&mut fixture, index));
    assert_bounded(&mut fixture, replace);
}

#[test]
fn pauses_are_bounded_for_a_large_root_range() {
    let (mut fixture, roots) = (bounded(), std::vec![0; NODES].leak());
    // SAFETY: the words are leaked.
    unsafe { fixture.heap.add_roots(roots.as_mut_ptr(), NODES, &LINKS, true) }.unwrap();
    let roots = roots.as_mut_ptr();
    assert_bounded(&mut fixture, |fixture, index| {
        let node = fixture.allocate(16, 2).unwrap();
        // SAFETY: the word is in the range.
        unsafe {
            roots.add(index).write(node.addr().get());
            fixture.heap.remember_root(roots.add(index));
        }
    });
}

#[test]
fn pauses_are_bounded_for_many_handles_strong_and_weak() {
    let (mut fixture, mut held) = (bounded(), std::vec![None; NODES]);
    assert_bounded(&mut fixture, |fixture, index| {
        let strong = fixture.hold(16, 2).unwrap();
        // SAFETY: the object is current.
        unsafe { fixture.heap.finalizer(fixture.object(strong), 0) }.unwrap();
        held[index].replace(strong).inspect(|&old| fixture.heap.release(old));
    });
    assert!(core::iter::from_fn(|| fixture.heap.next_finalized()).count() > 1000);
}

#[test]
fn pauses_are_bounded_for_stores_with_no_allocation_between_them() {
    let mut fixture = bounded();
    let (array, young) = (fixture.hold(32 * NODES as u64, 0).unwrap(), fixture.hold(8, 1).unwrap());
    for index in 1..4 * NODES {
        fixture.link(fixture.object(array), index, fixture.object(young).addr().get());
        fixture.keep_up();
    }
    assert_bounded(&mut fixture, |fixture, _| {
        fixture.heap.start_cycle();
        fixture.idle();
    });
}

#[test]
fn stores_between_which_nothing_may_move_cost_by_their_number_and_not_by_the_heap() {
    const STORES: usize = 50_000;
    for (phase, has_memory) in [(Phase::Idle, true), (Phase::Mark, true), (Phase::Mark, false)] {
        let mut fixture = Fixture::new(&System, Config::new(256 << 20)).unwrap();
        let array = fixture.hold(32 << 20, 0).unwrap();
        fixture.cycle_until(phase);
        let young = fixture.allocate(8, 1).unwrap();
        let (before, heap) = (fixture.heap.stats(), &mut fixture.heap);
        heap.source.limit = if has_memory { heap.source.limit } else { heap.source.held };
        (1..STORES).for_each(|at| fixture.link(fixture.object(array), at, young.addr().get()));
        assert_eq!(fixture.heap.remembered.slots().is_some(), has_memory);
        assert_eq!(fixture.heap.stats().pauses, before.pauses);

        fixture.keep_up();
        let (after, array) = (fixture.heap.stats(), fixture.object(array));
        assert!((1..STORES).all(|at| follow(array, at) == follow(array, 1)));
        assert_ne!(follow(array, 1), young);
        let work = (after.total_pause_work - before.total_pause_work) as usize;
        assert_eq!(work < 2 * work::SLOT * STORES, has_memory, "{work}");
        assert!(after.held_bytes <= before.held_bytes + (128 << 10), "the buffer has shrunk again");
    }
}

#[test]
fn scanning_a_deep_stack_costs_no_more_than_allocating_does() {
    const WORDS: usize = 2 << 20;
    let mut fixture = Fixture::new(&System, Config::new(256 << 20)).unwrap();
    // SAFETY: the words are leaked.
    unsafe {
        fixture.heap.add_transient_roots(
            std::vec![0; WORDS].leak().as_mut_ptr(),
            WORDS,
            &Layout::NUMBERS,
        )
    }
    .unwrap();
    let mut work_for = |stacks: usize| {
        let before = fixture.heap.stats.total_pause_work;
        (0..stacks * WORDS / 512).for_each(|_| _ = fixture.allocate(4080, 1).unwrap());
        (fixture.heap.stats.total_pause_work - before) as usize / (8 * WORDS)
    };
    work_for(2);
    assert!(work_for(8) <= 12);
}

#[test]
fn a_small_program_holds_a_small_heap() {
    let mut fixture = Fixture::new(&System, Config::new(256 << 20)).unwrap();
    let (head, mut peak) = (fixture.hold(16, 0).unwrap(), 0);
    for number in 0..500_000 {
        if number % 100 == 0 {
            fixture.link(fixture.object(head), 1, 0);
        }
        fixture.push(head, number).unwrap();
        peak = peak.max(fixture.heap.source.held);
    }
    assert!(peak < 768 << 10, "{peak} bytes");
}

#[test]
fn idle_time_gives_back_what_scattered_survivors_would_hold() {
    let mut fixture = Fixture::new(&System, Config::new(256 << 20)).unwrap();
    let handles: Vec<_> = (0..60_000).map(|_| fixture.hold(500, 1).unwrap()).collect();
    for (number, &handle) in handles.iter().enumerate() {
        *word(fixture.object(handle), 0) = number;
        if number % 100 != 0 {
            fixture.heap.release(handle);
        }
    }
    assert!(fixture.heap.stats().held_bytes > 30_000_000);
    (0..20_000).for_each(|_| fixture.idle());
    let stats = fixture.heap.stats();
    assert!(stats.held_bytes < 8 << 20 && stats.full_collections == 0, "{stats:?}");
    assert!(stats.object_bytes < 400_000, "{stats:?}");
    assert!((0..60_000).step_by(100).all(|it| *word(fixture.object(handles[it]), 0) == it));

    (0..20_000).for_each(|_| fixture.idle());
    assert_eq!(fixture.heap.stats().pauses, stats.pauses, "nothing has changed, so it rests");
}

/// Keeps `live` bytes in a heap with this `limit`, and gives the most that it has held. Each round
/// replaces nine tenths of those bytes, at random, with objects of the next size. No pause is to be full.
fn peak_of_rounds(live: usize, limit: usize, sizes: impl Iterator<Item = usize>) -> usize {
    let mut fixture = Fixture::new(&System, Config::new(limit)).unwrap();
    let (mut rng, mut older, mut bytes, mut peak) = (Rng::with_seed(3), Vec::new(), 0, 0);
    for size in sizes {
        let mut newer = Vec::new();
        while newer.len() * size < live * 9 / 10 {
            let handle = fixture.hold(size as u64 - 16, 1).unwrap();
            *word(fixture.object(handle), 0) = size;
            newer.push(handle);
            bytes += size;
            while bytes > live && !older.is_empty() {
                let handle = older.swap_remove(rng.usize(..older.len()));
                bytes -= *word(fixture.object(handle), 0);
                fixture.heap.release(handle);
            }
            peak = peak.max(fixture.heap.source.held);
        }
        older.append(&mut newer);
    }
    assert_eq!(older.iter().map(|&it| *word(fixture.object(it), 0)).sum::<usize>(), bytes);
    fixture.verify().unwrap();
    assert_eq!(fixture.heap.stats().full_collections, 0);
    peak
}

#[test]
fn a_heap_whose_objects_change_size_stays_near_its_live_data() {
    for live in [256 << 10, 1 << 20, 3 << 20, 6 << 20, 10 << 20, 16 << 20] {
        let sizes = [400, 3000, 600, 20_000, 1000, 7000, 500, 60_000].into_iter().cycle().take(100);
        let peak = peak_of_rounds(live, 256 << 20, sizes);
        assert!(peak <= live * 3 / 2 + Config::DEFAULT_PAUSE_WORK, "{peak} bytes for {live}");
    }
}

#[test]
fn a_heap_that_is_dense_with_references_gets_more_only_while_it_is_small() {
    let sizes = || [32, 96, 48, 200, 64].into_iter();
    assert!(peak_of_rounds(2 << 20, 256 << 20, sizes()) <= 17 << 20);
    let peak = peak_of_rounds(12 << 20, 256 << 20, sizes());
    assert!(peak <= (18 << 20) + Config::DEFAULT_PAUSE_WORK, "{peak} bytes");
}

#[test]
fn more_growth_makes_fewer_cycles() {
    let cycles = [20, 100].map(|growth_percent| {
        let config = Config { growth_percent, ..Config::new(256 << 20) };
        let mut fixture = Fixture::new(&System, config).unwrap();
        (0..2000).for_each(|_| _ = fixture.hold(4000, 1).unwrap());
        fixture.heap.stats.cycles
    });
    assert!(cycles[0] > 2 * cycles[1], "{cycles:?}");
}

#[test]
fn cycles_keep_up_in_a_heap_that_is_nearly_full() {
    let limit = 8 << 20;
    peak_of_rounds(limit / 100 * 85, limit, [400; 3].into_iter());
    for percent in [10, 25, 40, 55, 75] {
        peak_of_rounds(limit / 100 * percent, limit, [200, 3000, 400, 20_000].into_iter());
    }
    for percent in [10, 25, 40] {
        peak_of_rounds(limit / 100 * percent, limit, [32, 7000, 48, 60_000, 96, 1000].into_iter());
    }
}

#[test]
fn a_large_request_pays_for_a_late_cycle_by_its_size_and_not_by_that_of_the_heap() {
    let mut fixture = Fixture::new(&System, Config::new(256 << 20)).unwrap();
    (0..16_000).for_each(|_| _ = fixture.hold(1000, 1).unwrap());
    let cycles = fixture.heap.stats.cycles + 3;
    while fixture.heap.stats.cycles < cycles {
        fixture.allocate(300_000, 1).unwrap();
    }
    let stats = fixture.heap.stats();
    assert!(stats.max_pause_work < 20 * 300_000, "{stats:?}");
}

#[test]
fn asking_for_room_makes_only_short_pauses_and_finds_it_in_the_end() {
    // SAFETY: the thread is in no call.
    let room = |it: &mut Fixture<'_>, wanted| unsafe { it.heap.room(&it.thread, wanted) };
    for is_reported in [true, false] {
        let config = Config { pause_work: BOUND, reports_overwrites: true, ..Config::new(4 << 20) };
        let (mut fixture, mut held) = (Fixture::new(&System, config).unwrap(), Vec::new());
        while room(&mut fixture, 2000) >= 2000 {
            let object = fixture.allocate(1000, 1).unwrap();
            // SAFETY: the object is new.
            let handle = unsafe {
                let heap = &mut fixture.heap;
                if is_reported { heap.handle(object) } else { heap.transient_handle(object) }
            };
            held.push(handle.unwrap());
        }
        assert!(held.len() > 3000, "{} objects", held.len());

        // While nothing dies, most questions cost nothing.
        let pauses = fixture.heap.stats.pauses;
        assert!((0..10_000).all(|_| room(&mut fixture, 8000) < 8000));
        assert!(fixture.heap.stats.pauses < pauses + 1500, "{:?}", fixture.heap.stats());

        held.drain(1000..).for_each(|handle| fixture.heap.release(handle));
        let calls = (0..5000).take_while(|_| room(&mut fixture, 8000) < 8000).count();
        assert!(calls < if is_reported { 300 } else { 5000 }, "{calls} calls");
        let stats = fixture.heap.stats();
        assert!(
            stats.full_collections == 0 && stats.max_pause_work < 2 * BOUND as u64,
            "{stats:?}"
        );

        held.into_iter().for_each(|handle| fixture.heap.release(handle));
        assert!(room(&mut fixture, usize::MAX) > 3 << 20);
    }
}
