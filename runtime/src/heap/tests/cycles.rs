//! A cycle, stopped at chosen points while the program does its worst.

use super::*;

/// An old `holder` with two links and a handle, of which the first leads to an object with a 7.
fn with_hidden_object(holder_size: u64) -> (Fixture<'static>, Handle, Handle) {
    let mut fixture = Fixture::new(&System, Config::new(8 << 20)).unwrap();
    // The handles are shaded in this order, and each is scanned before the next.
    let (black, white) = (fixture.hold(holder_size, 0).unwrap(), fixture.hold(16, 0).unwrap());
    let hidden = fixture.allocate(16, 0).unwrap();
    *word(hidden, 0) = 7;
    fixture.link(fixture.object(white), 1, hidden.addr().get());
    fixture.cycle_until(Phase::Mark);
    fixture.step_until(|heap| heap.cycle.cursor.handle == 2);
    (fixture, black, white)
}

#[test]
fn an_object_that_is_moved_behind_the_marker_survives() {
    for size in [16, 20_000] {
        let (mut fixture, black, white) = with_hidden_object(size);
        let hidden = core::mem::take(word(fixture.object(white), 1));
        fixture.link(fixture.object(black), 1, hidden);
        fixture.verify().unwrap();
        fixture.end_cycle();
        fixture.verify().unwrap();
        let moved = follow(fixture.object(black), 1);
        assert!(*word(moved, 0) == 7 && moved.addr().get() != hidden);
    }
}

#[test]
fn verifying_finds_a_store_behind_the_marker_that_had_no_barrier() {
    for size in [16, 20_000] {
        let (mut fixture, black, white) = with_hidden_object(size);
        *word(fixture.object(black), 1) = *word(fixture.object(white), 1);
        assert_eq!(fixture.verify(), Err(Corruption::MissedBarrier.into()));
    }
}

#[test]
fn verifying_finds_a_referrer_of_a_candidate_that_had_no_barrier() {
    let (mut fixture, black, white) = with_hidden_object(20_000);
    fixture.step_until(|heap| heap.cycle.phase == Phase::Evacuate);
    *word(fixture.object(black), 1) = *word(fixture.object(white), 1);
    assert_eq!(fixture.verify(), Err(Corruption::MissedBarrier.into()));
}

#[test]
fn verifying_finds_a_reference_to_an_object_that_is_about_to_be_swept() {
    let (mut fixture, black, white) = with_hidden_object(16);
    let hidden = core::mem::take(word(fixture.object(white), 1));
    fixture.step_until(|heap| heap.cycle.phase == Phase::ClearWeak);
    *word(fixture.object(black), 1) = hidden;
    assert_eq!(fixture.verify(), Err(Corruption::Reference.into()));
}

#[test]
fn an_object_that_is_moved_to_a_root_or_a_young_object_survives() {
    for place in 0..3 {
        let (mut fixture, _, white) = with_hidden_object(16);
        let root = std::vec![0, 0].leak().as_mut_ptr();
        // SAFETY: the words are leaked.
        unsafe { fixture.heap.add_transient_roots(root, 2, &LINKS) }.unwrap();
        let young = fixture.hold(16, 0).unwrap();
        let hidden = follow(fixture.object(white), 1);
        *word(fixture.object(white), 1) = 0;
        let root = NonNull::new(root.cast()).unwrap();
        let mut handle = None;
        match place {
            0 => *word(root, 1) = hidden.addr().get(),
            1 => *word(fixture.object(young), 1) = hidden.addr().get(),
            // SAFETY: the object is current.
            _ => handle = unsafe { fixture.heap.handle(hidden) }.ok(),
        }
        fixture.end_cycle();
        fixture.verify().unwrap();
        let holder = if place == 0 { root } else { fixture.object(young) };
        let found = handle.map_or_else(|| follow(holder, 1), |it| fixture.object(it));
        assert!(*word(found, 0) == 7 && found != hidden);
    }
}

#[test]
fn a_full_collection_or_a_lost_store_may_come_in_any_phase() {
    use Phase::*;
    for phase in [Prepare, Mark, ClearWeak, Evacuate, Sweep, Release] {
        for overflows in [false, true] {
            let memory = Budget::unlimited(System);
            let mut fixture = Fixture::new(&memory, Config::new(1 << 20)).unwrap();
            let (head, array) = (fixture.hold(16, 0).unwrap(), fixture.hold(40_000, 0).unwrap());
            (0..5000).for_each(|number| fixture.push(head, number).unwrap());
            fixture.cycle_until(phase);
            fixture.step();
            let young = fixture.allocate(16, 0).unwrap().addr().get();
            let stores = if overflows { 5000 } else { 10 };
            (1..stores).for_each(|index| fixture.link(fixture.object(array), index, young));
            assert_eq!(fixture.heap.remembered.slots().is_none(), overflows);
            if overflows {
                fixture.keep_up()
            } else {
                fixture.collect()
            }
            fixture.verify().unwrap();
            assert!(fixture.numbers(head).eq((0..5000).rev()));
            let array = fixture.object(array);
            assert!((1..stores).all(|index| follow(array, index) == follow(array, 1)));
            fixture.cycle_until(phase);
            drop(fixture);
            assert_eq!(memory.live(), 0);
        }
    }
}

#[test]
fn an_object_with_too_many_referrers_stays_where_it_is() {
    for (referrers, stays) in [(100, false), (5000, true)] {
        let mut fixture = Fixture::new(&System, Config::new(8 << 20)).unwrap();
        let (popular, array) = (fixture.hold(8, 1).unwrap(), fixture.hold(40_008, 0).unwrap());
        fixture.collect();
        let before = fixture.object(popular);
        (1..=referrers).for_each(|at| fixture.link(fixture.object(array), at, before.addr().get()));
        fixture.cycle_until(Phase::Release);
        fixture.verify().unwrap();
        assert_eq!(fixture.object(popular) == before, stays);
        assert!(
            (1..=referrers).all(|at| follow(fixture.object(array), at) == fixture.object(popular))
        );
    }
}

#[test]
fn grey_objects_that_do_not_fit_on_the_stack_are_scanned_once() {
    // Under this limit the stack takes 512 objects, and each of these has 1,000 children.
    let mut fixture = Fixture::new(&System, Config::new(1 << 20)).unwrap();
    let parents = [(); 4].map(|()| fixture.hold(8008, 0).unwrap());
    for (parent, index) in parents.iter().flat_map(|&it| (1..=1000).map(move |at| (it, at))) {
        let child = fixture.allocate(16, 0).unwrap();
        fixture.link(fixture.object(parent), index, child.addr().get());
        let leaf = fixture.allocate(8, 1).unwrap();
        *word(leaf, 0) = index;
        fixture.link(follow(fixture.object(parent), index), 1, leaf.addr().get());
    }
    fixture.cycle_until(Phase::Mark);
    fixture.step_until(|heap| heap.old.objects().any(|it| it.header().is_spilled()));
    fixture.verify().unwrap();
    fixture.end_cycle();
    fixture.verify().unwrap();
    assert_eq!(fixture.heap.marker.bytes, fixture.heap.old.bytes);
    let leaf = |parent, index| *word(follow(follow(fixture.object(parent), index), 1), 0);
    assert!(parents.iter().all(|&it| (1..=1000).all(|index| leaf(it, index) == index)));
}

/// Has cycles follow each other with no full collection between them, so that each meets the holes of
/// the last, and moves some of the chunks. Gives how many found holes to copy into.
fn churn_in_cycles(fixture: &mut Fixture<'_>, seed: u64, steps: usize) -> Result<usize, Trap> {
    let mut with_holes = 0;
    churn_with(fixture, seed, steps, &mut |fixture, rng| {
        let heap = &mut fixture.heap;
        if heap.cycle.phase == Phase::Idle {
            let (is_by_block, least_free) = (rng.bool(), rng.usize(..chunks::CHUNK / 8));
            heap.begin_cycle(Some(pacer::Choice { is_by_block, least_free, quota: usize::MAX }));
        }
        for _ in 0..rng.u8(..120) {
            let phase = fixture.heap.cycle.phase;
            fixture.step();
            if phase == Phase::ClearWeak && fixture.heap.cycle.phase == Phase::Evacuate {
                let old = &fixture.heap.old;
                with_holes += usize::from(!old.candidates.is_empty() && old.holes.count != 0);
            }
            if phase != fixture.heap.cycle.phase {
                assert!(matches!(fixture.verify(), Ok(()) | Err(Trap::OutOfMemory)));
            }
        }
    })?;
    Ok(with_holes)
}

#[test]
fn objects_move_into_the_holes_of_the_chunks_that_stay() {
    let run = |seed| {
        let mut fixture = Fixture::new(&System, Config::new(64 << 20)).unwrap();
        churn_in_cycles(&mut fixture, seed, 2000).unwrap()
    };
    let with_holes: usize = (0..4).map(run).sum();
    assert!(with_holes > 10, "{with_holes} cycles");
}

#[test]
fn the_limit_may_be_met_at_any_point_of_a_cycle() {
    let mut refused = 0;
    for limit in (400 << 10..1600 << 10).step_by(60_000) {
        let memory = Budget::unlimited(System);
        let mut fixture = Fixture::new(&memory, Config::new(limit)).unwrap();
        let outcome = churn_in_cycles(&mut fixture, limit as u64, 600);
        assert!(matches!(outcome, Ok(_) | Err(Trap::OutOfMemory)), "{outcome:?} under {limit}");
        refused += usize::from(outcome.is_err());
        fixture.verify().unwrap();
        drop(fixture);
        assert_eq!(memory.live(), 0);
    }
    assert!((1..18).contains(&refused), "{refused} runs did not fit");
}

#[test]
fn a_refusal_finishes_the_cycle_before_it_resorts_to_compacting() {
    for size in [4000, 400_000] {
        let mut fixture = Fixture::new(&System, Config::new(2 << 20)).unwrap();
        let dead = Vec::from_iter((0..300).map(|_| fixture.hold(4000, 1).unwrap()));
        let kept = fixture.hold(8, 1).unwrap();
        fixture.collect();
        dead.into_iter().for_each(|handle| fixture.heap.release(handle));
        let (place, before) = (fixture.object(kept), fixture.heap.stats());
        assert!(fixture.heap.begin_cycle(None));
        // The cycle is behind, and the heap can get no more memory.
        fixture.heap.pacer.rest();
        fixture.heap.source.limit = fixture.heap.source.held;
        fixture.allocate(size, 1).unwrap();
        let after = fixture.heap.stats();
        assert_eq!((after.cycles, fixture.object(kept)), (before.cycles + 1, place));
        assert_eq!(after.full_collections, before.full_collections + 1);
    }
}

#[test]
fn a_program_may_run_between_the_slices_of_a_full_collection() {
    let (mut fixture, mut slides) = (Fixture::new(&System, Config::new(64 << 20)).unwrap(), 0);
    let mut between = |fixture: &mut Fixture<'_>, rng: &mut Rng| {
        if fixture.heap.cycle.phase == Phase::Idle && fixture.heap.open_buffers() {
            fixture.heap.begin_full(if rng.bool() { Cause::Request } else { Cause::Refusal });
        }
        for _ in 0..rng.u8(..120) {
            let was_full = fixture.heap.cycle.full.is_some();
            fixture.step();
            if was_full && fixture.heap.cycle.full.is_none() {
                slides += 1;
                assert_eq!(fixture.verify(), Ok(()));
            }
        }
    };
    (0..2).for_each(|seed| churn_with(&mut fixture, seed, 1000, &mut between).unwrap());
    assert!(slides > 10, "{slides}");
}

#[test]
fn what_is_stored_during_a_full_collection_does_not_count_as_lasting() {
    for stores in [false, true] {
        let config = Config { reports_overwrites: true, ..Config::new(8 << 20) };
        let mut fixture = Fixture::new(&System, config).unwrap();
        let (lasting, passing) = (fixture.hold(16, 0).unwrap(), fixture.hold(16, 0).unwrap());
        (0..1000).for_each(|number| fixture.push(passing, number).unwrap());
        // SAFETY: the object is current.
        let transient = unsafe { fixture.heap.transient_handle(fixture.object(passing)) }.unwrap();
        fixture.heap.release(passing);
        fixture.collect();
        fixture.heap.begin_full(Cause::Request);
        fixture.step_until(|heap| heap.marker.bytes != 0);
        if stores {
            let head = fixture.object(transient);
            fixture.link(head, 1, *word(head, 1));
        }
        fixture.end_cycle();
        assert!(fixture.heap.get(lasting).is_some() && fixture.numbers(transient).count() == 1000);
        assert!(
            fixture.heap.has_garbage_at_most(25_000) && !fixture.heap.has_garbage_at_most(24_000)
        );
    }
}

#[test]
fn only_a_full_heap_slides_after_the_call_that_began_the_collection() {
    let (roomy, full) = (4 << 20, 7 << 20);
    for (cause, ballast, slides) in [
        (Cause::Request, full, false),
        (Cause::Refusal, roomy, false),
        (Cause::Refusal, full, true),
    ] {
        let mut fixture = Fixture::new(&System, Config::new(8 << 20)).unwrap();
        fixture.hold(ballast, 1).unwrap();
        let handles = [(); 3].map(|()| fixture.hold(8, 1).unwrap());
        fixture.collect();
        let place = fixture.object(handles[2]);
        handles[..2].iter().for_each(|&handle| fixture.heap.release(handle));
        fixture.heap.begin_full(cause);
        fixture.idle();
        assert_eq!(fixture.object(handles[2]) != place, slides);
        assert_eq!(fixture.heap.old.bytes, 24);
    }
}
