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
    assert!(peak < 1536 << 10, "{peak} bytes");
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

/// The most that a heap holds, over its live data. Each round replaces nine tenths of that, at random,
/// with objects of the next size.
fn peak_over_live(sizes: &[usize]) -> f64 {
    const LIVE: usize = 16 << 20;
    let mut fixture = Fixture::new(&System, Config::new(256 << 20)).unwrap();
    let (mut rng, mut older, mut live, mut peak) = (Rng::with_seed(3), Vec::new(), 0, 0);
    for &size in sizes {
        let mut newer = Vec::new();
        while newer.len() * size < LIVE * 9 / 10 {
            newer.push((fixture.hold(size as u64 - 16, 1).unwrap(), size));
            live += size;
            while live > LIVE {
                let (handle, size) = older.swap_remove(rng.usize(..older.len()));
                fixture.heap.release(handle);
                live -= size;
            }
            peak = peak.max(fixture.heap.source.held);
        }
        older.append(&mut newer);
    }
    assert_eq!(fixture.heap.stats().full_collections, 0);
    // That much is the nursery's.
    (peak - Config::DEFAULT_PAUSE_WORK) as f64 / LIVE as f64
}

#[test]
fn a_heap_whose_objects_change_size_stays_near_its_live_data() {
    let (small, mixed) =
        (peak_over_live(&[200, 3000, 400, 7000]), peak_over_live(&[400, 20_000, 400]));
    assert!(small < 1.5 && mixed < 1.8, "{small} and {mixed}");
}
