//! How much generated programs still do once a cancel is pending.
//!
//! The cancel comes from another thread, because a call to a helper would itself look for it. That
//! thread reads the work done only after it has cancelled, so a delay can hide work and never add any.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{Call, CompileOptions, FaultKind, Helpers, Instance, Program};
use stillpoint_tests::bpf::generate::work::{self, BUFFER, Meter, ROUND, Step};
use stillpoint_tests::bpf::{Engine, assemble, call, limits};

use crate::generated::setting;

/// Polls are about 2^20 instructions' worth apart at most.
const MOST_WORK: u64 = 1 << 21;
const PROGRAMS: u64 = 48;
const PAGE: usize = 4096;

#[derive(Clone, Copy)]
struct Lent<'l> {
    meter: &'l Meter,
    buffer: &'l [AtomicU8],
}

fn bytes_of<T: ?Sized>(atomics: &T) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(NonNull::from(atomics).cast(), size_of_val(atomics))
}

fn link<'l>(seed: u64) -> Program<'l, Lent<'l>> {
    let mut helpers = Helpers::new(&System);
    // SAFETY: both outlive the call. The host touches them only with atomics, as another CPU would.
    unsafe {
        let meter = |call: &mut Call<Lent<'l>>| {
            call.scope.lend(bytes_of(call.context.meter), true).map(Some)
        };
        let buffer = |call: &mut Call<Lent<'l>>| {
            call.scope.lend(bytes_of(call.context.buffer), true).map(Some)
        };
        helpers.add_named("host_meter", meter).unwrap();
        helpers.add_named("host_buffer", buffer).unwrap();
    }
    Program::new(&assemble(&work::program(seed)), &helpers).unwrap()
}

/// Cancels once the program has got to `point`. Gives how it ended, and the work that it did meanwhile.
fn work_after_cancel<'l>(
    program: &Program<'l, Lent<'l>>,
    lent: Lent<'l>,
    point: u64,
) -> (Result<u64, FaultKind>, u64) {
    let Lent { meter, buffer } = lent;
    [&meter.done, &meter.started, &meter.is_over].iter().for_each(|word| word.store(0, SeqCst));
    let look = || {
        let done = meter.done.load(SeqCst);
        (done, buffer.iter().step_by(PAGE).map(|byte| byte.load(Relaxed)).collect::<Vec<_>>())
    };
    let mut instance = Instance::new(program, lent, &limits()).unwrap();
    let canceller = instance.canceller();
    let (result, (done_before, pages_before)) = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let progress = || meter.done.load(SeqCst) + meter.started.load(SeqCst);
            while progress() < point && meter.is_over.load(SeqCst) == 0 {
                thread::yield_now();
            }
            canceller.cancel();
            let before = look();
            meter.is_over.store(1, SeqCst);
            before
        });
        let result = call(&mut instance, &mut []).map_err(|fault| fault.kind());
        meter.is_over.store(1, SeqCst);
        (result, watcher.join().unwrap())
    });
    let (done, pages) = look();
    let written =
        pages.iter().zip(pages_before).filter(|&(&after, before)| after != before).count();
    (result, done - done_before + (written * PAGE / 8) as u64)
}

fn new_buffer() -> Vec<AtomicU8> {
    (0..BUFFER).map(|_| AtomicU8::new(0)).collect()
}

#[test]
fn a_cancel_at_any_point_is_followed_by_bounded_work() {
    let (meter, buffer) = (Meter::default(), new_buffer());
    let (first, count) = (setting("STILLPOINT_SEED", 0), setting("STILLPOINT_PROGRAMS", PROGRAMS));
    let mut too_late = Vec::new();
    for seed in first..first + count {
        let (program, mut random) = (link(seed), fastrand::Rng::with_seed(seed));
        for engine in Engine::selected() {
            let point = random.u64(1..ROUND) >> if engine == Engine::Interp { 6 } else { 0 };
            let lent = Lent { meter: &meter, buffer: &buffer };
            let (result, work) = work_after_cancel(&engine.prepare(&program).unwrap(), lent, point);
            // One that was about to return need not notice.
            assert!(matches!(result, Ok(_) | Err(FaultKind::Timeout)), "seed {seed}: {result:?}");
            if work > MOST_WORK {
                too_late.push(format!("seed {seed} on {engine:?} does {work}"));
            }
        }
    }
    assert!(too_late.is_empty(), "{too_late:#?}");
}

#[test]
fn the_work_of_code_without_polls_is_seen() {
    let (meter, buffer) = (Meter::default(), new_buffer());
    let is_late = |seed| {
        let program = link(seed).compile(&CompileOptions::new().without_polls(), &MappedCode);
        let lent = Lent { meter: &meter, buffer: &buffer };
        work_after_cancel(&program.unwrap(), lent, 1).1 > MOST_WORK
    };
    assert!((0..200).filter(|&seed| Step::of(seed) == Step::Arithmetic).any(is_late));
}

#[test]
fn programs_allocate_and_use_maps_of_every_size() {
    let steps = [
        (Step::Allocate(16), "calloc"),
        (Step::Allocate(1 << 20), "calloc"),
        (Step::LookUp(512), "call 1\n"),
        (Step::Update(4096), "call 2\n"),
        (Step::Update(256 << 10), "call 2\n"),
    ];
    for (step, code) in steps {
        let has_it = |seed| Step::of(seed) == step && work::program(seed).contains(code);
        assert!((0..PROGRAMS).any(has_it), "{step:?}");
    }
}
