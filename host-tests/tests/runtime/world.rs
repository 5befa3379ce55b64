//! One thread stopping the others.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread::{scope, yield_now};
use std::time::Duration;

use stillpoint_runtime::{Host, StoppedWorld, Thread};

use crate::{Loaded, Machine, cell, imports, move_cells};

struct Yielding;

impl Host for Yielding {
    fn wait(&self) {
        yield_now();
    }
}

/// A machine that one thread runs while another reaches its `Thread`.
struct Shared<'l>(Machine<'l>);

// SAFETY: only one thread touches anything but the `Thread`, which is `Sync`.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    fn call(&self, name: &str, counter: &AtomicU64, stop: &AtomicU64) -> u64 {
        self.0.call(name, &[counter, stop].map(|word| word.as_ptr() as u64)).unwrap()
    }
}

#[test]
fn four_threads_allocate_while_a_fifth_moves_their_objects_a_thousand_times() {
    extern "sysv64" fn rest() {
        yield_now();
    }
    // Each round replaces a cell with one that holds the next number, and rests in a transition
    // every fourth time. A stale reference reads poison, and faults.
    let source = "
        import @cell(i64) -> ref host
        import @rest() transition
        func @work(rounds: i64, stop: i64) -> i64 gc gc0 {
            fixed = call @cell(7)
            first = call @cell(0)
            jump top(first, 0)
        top(counter: ref, expected: i64):
            count: i64 = load [counter] volatile
            seven: i64 = load [fixed] volatile
            wrong = xor count, expected
            check = add wrong, seven
            right = eq check, 7
            guard right, fault 1 (count, seven)
            next = add count, 1
            fresh = call @cell(next)
            store [rounds], next volatile
            jump spin(200)
        spin(left: i64):
            poll
            fewer = sub left, 1
            branch fewer, spin(fewer), spun
        spun:
            phase = and next, 3
            branch phase, go_on, pause
        pause:
            call @rest()
            jump go_on
        go_on:
            stopping: i64 = load [stop] volatile
            branch stopping, done, top(fresh, next)
        done:
            last: i64 = load [fresh]
            return last
        }";
    let tiers = Loaded::each_tier(source, imports![cell, rest]);
    let machines = [0, 1, 0, 1].map(|tier| Shared(Machine::new(&tiers[tier])));
    let threads = machines.each_ref().map(|machine| &machine.0.thread);
    let (rounds, stop) = ([(); 4].map(|()| AtomicU64::new(0)), AtomicU64::new(0));
    let progress = || rounds.each_ref().map(|rounds| rounds.load(SeqCst));
    scope(|scope| {
        let workers = [0, 1, 2, 3].map(|i| {
            let (machine, rounds, stop) = (&machines[i], &rounds[i], &stop);
            scope.spawn(move || assert_eq!(machine.call("work", rounds, stop), rounds.load(SeqCst)))
        });
        let mut seen = [0; 4];
        let sound = (0..1000).all(|round| {
            // Waiting for one of them keeps the stops apart, without waiting for a scheduler.
            let is_waiting = |i: usize| progress()[i] == seen[i] && !workers[i].is_finished();
            while if round == 0 { (0..4).any(is_waiting) } else { (0..4).all(is_waiting) } {
                yield_now();
            }
            // SAFETY: only this thread stops the others.
            let mut world = unsafe { StoppedWorld::stop(&threads, &Yielding) };
            seen = progress();
            move_cells(world.stacks()) >= 4 && progress() == seen
        });
        stop.store(1, SeqCst);
        assert!(sound);
    });
}

#[test]
fn a_transition_counts_as_stopped_and_waits_on_return() {
    extern "sysv64" fn block(channels: &(mpsc::Sender<()>, mpsc::Receiver<()>)) {
        channels.0.send(()).unwrap();
        channels.1.recv().unwrap();
        channels.0.send(()).unwrap();
    }
    let source = "
        import @cell(i64) -> ref leaf
        import @block(i64) transition
        func @f(channels: i64, returned: i64) -> i64 gc gc0 {
            a = call @cell(42)
            call @block(channels)
            store [returned], 1:i64 volatile
            x: i64 = load [a]
            return x
        }";
    for loaded in Loaded::each_tier(source, imports![cell, block]) {
        let (machine, returned) = (&Shared(Machine::new(&loaded)), &AtomicU64::new(0));
        let ((tell, told), (release, released)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        let threads: [&Thread; 1] = [&machine.0.thread];
        scope(|scope| {
            let worker = scope.spawn(move || {
                let (machine, channels) = (machine, (tell, released));
                machine.0.call("f", &[&raw const channels as u64, returned.as_ptr() as u64])
            });
            told.recv().unwrap();
            // SAFETY: only this thread stops the other.
            let mut world = unsafe { StoppedWorld::stop(&threads, &Yielding) };
            release.send(()).unwrap();
            told.recv().unwrap();
            std::thread::sleep(Duration::from_millis(20));
            assert_eq!((returned.load(SeqCst), move_cells(world.stacks())), (0, 1));
            drop(world);
            assert_eq!(worker.join().unwrap(), Ok(42));
        });
    }
}
