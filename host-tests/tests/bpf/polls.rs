//! The work between two polls is bounded, whatever shape it has.
//!
//! Each program counts its work in the first word of its memory. Another thread cancels it once
//! that has begun, and notes the count. What the program adds from then on is what is bounded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use stillpoint_bpf::FaultKind;
use stillpoint_tests::bpf::{Engine, assemble, call, instantiate, limits, load};

use crate::lines;

/// Counts one unit of work, with the memory in `r6`. An atomic is never merged with the next.
const COUNT: &str = "mov r1, 1; lock add [r6], r1";
const MEMSET: &str = "mov r1, r6; add r1, 8; mov r2, r7; mov r3, 4096; call memset";

/// Runs `body` for ever. After a cancel it may count up to `most`.
#[track_caller]
fn check_bounded(body: &str, functions: &str, most: u64) {
    let image = assemble(&lines(&format!("mov r6, r1; ever: {body}; ja ever; {functions}")));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        let mut memory = vec![0u64; 1024];
        let start = memory.as_mut_ptr();
        // SAFETY: both are the vector's, and the program touches its first word only atomically.
        let (count, bytes) = unsafe {
            (AtomicU64::from_ptr(start), std::slice::from_raw_parts_mut(start.cast(), 8192))
        };
        let canceller = instance.canceller();
        let at_cancel = thread::scope(|scope| {
            let watcher = scope.spawn(move || {
                while count.load(SeqCst) == 0 {
                    thread::yield_now();
                }
                canceller.cancel();
                count.load(SeqCst)
            });
            let outcome = call(&mut instance, bytes).map_err(|fault| fault.kind());
            count.fetch_add(1, SeqCst);
            assert_eq!(outcome, Err(FaultKind::Timeout), "{engine:?}");
            watcher.join().unwrap()
        });
        let afterwards = count.load(SeqCst) - at_cancel;
        assert!(afterwards <= most, "{engine:?} counted {afterwards} after the cancel");
    }
}

fn counted_loop(label: &str, trips: u32, body: &str) -> String {
    format!("mov r7, 0; {label}: {body}; add r7, 1; jlt r7, {trips}, {label}")
}

#[test]
fn a_recursion_polls_while_it_unwinds() {
    let call = "mov r1, r6; mov r2, 2000; call down";
    let down = |work: &str| {
        format!("down: mov r6, r1; jeq r2, 0, work; sub r2, 1; call down; work: {work}; exit")
    };
    check_bounded(call, &down(&counted_loop("again", 20_000, COUNT)), 1 << 18);
    check_bounded(call, &down(&[MEMSET, COUNT].repeat(20).join(";")), 1 << 10);
}

#[test]
fn a_loop_of_few_trips_polls_if_they_are_long() {
    check_bounded(
        &counted_loop("again", 60_000, &[MEMSET, COUNT].repeat(4).join(";")),
        "",
        1 << 10,
    );
}

#[test]
fn short_loops_in_a_row_poll() {
    let loops: Vec<_> = (0..200).map(|i| counted_loop(&format!("l{i}"), 20_000, COUNT)).collect();
    check_bounded(&loops.join(";"), "", 1 << 18);
}

#[test]
fn code_with_no_loop_polls() {
    check_bounded(&[MEMSET, COUNT].repeat(2000).join(";"), "", 1 << 10);
}
