//! Fails if ten times any shape costs over 15 times the time, the memory or the tables. It also gives
//! the longest that a cancel could have waited. Times are the thread's own, so other load matters little.
//!
//! ```text
//! cargo run --release -p stillpoint-tests --bin scaling [PART OF A NAME...]
//! ```

use std::alloc::Layout;
use std::env;
use std::mem::MaybeUninit;
use std::process::ExitCode;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::time::Duration;

use stillpoint_alloc::{AllocError, Allocator, SliceHeap, System};
use stillpoint_codegen::Tier;
use stillpoint_tests::shapes::{self, Cost, MOST_GROWTH, Shape};

const ROUNDS: usize = 3;
/// A `SliceHeap` gets this many times the peak of memory, for what fragmentation takes.
const HEAP_SLACK: usize = 3;

fn cpu_time() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec` that can be written.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The time of one of `count` runs of `job`.
fn seconds(count: usize, mut job: impl FnMut()) -> f64 {
    let start = cpu_time();
    (0..count).for_each(|_| job());
    (cpu_time() - start).as_secs_f64() / count as f64
}

/// Has `malloc` give its free pages back. Left to itself it does so after a large compile and not after
/// a small one, and only the large one would pay for page faults.
fn return_pages() {
    // SAFETY: it releases only memory that is free.
    unsafe { libc::malloc_trim(0) };
}

/// Times the gaps between requests, each of which is where a compile can be cancelled.
struct Gaps(Mutex<(Duration, Duration)>);

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl Allocator for Gaps {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (last, longest) = &mut *self.0.lock().unwrap();
        *longest = (cpu_time() - *last).max(*longest);
        *last = cpu_time();
        System.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is `System`'s, with this layout.
        unsafe { System.deallocate(block, layout) }
    }
}

struct Measured {
    cost: Cost,
    longest_gap: Duration,
    /// Under `System`, and under a `SliceHeap`.
    seconds: [f64; 2],
}

/// Measures a tenth of the shape's size, and then all of it.
fn measure(shape: Shape, tier: Tier) -> [Measured; 2] {
    let sources = [shape.size / 10, shape.size].map(shape.source);
    let mut measured = sources.each_ref().map(|source| {
        let gaps = Gaps(Mutex::new((cpu_time(), Duration::ZERO)));
        let restart = || *gaps.0.lock().unwrap() = (cpu_time(), Duration::ZERO);
        let cost = shape.compile(source, tier, &gaps, &restart);
        Measured { cost, longest_gap: gaps.0.into_inner().unwrap().1, seconds: [f64::MAX; 2] }
    });
    // Bytes that are not zero have their pages already.
    let mut bytes = vec![MaybeUninit::new(1); HEAP_SLACK * measured[1].cost.memory + (1 << 20)];
    // The sizes take turns and run equally long, so that a slow spell favours neither.
    for _ in 0..ROUNDS {
        for ((measured, source), count) in measured.iter_mut().zip(&sources).zip([10, 1]) {
            let [system, slice] = &mut measured.seconds;
            let in_system = || {
                shape.compile(source, tier, System, &|| {});
                return_pages();
            };
            *system = seconds(count, in_system).min(*system);
            let in_slice = || _ = shape.compile(source, tier, SliceHeap::new(&mut bytes), &|| {});
            *slice = seconds(count, in_slice).min(*slice);
        }
    }
    measured
}

fn main() -> ExitCode {
    let wanted: Vec<String> = env::args().skip(1).collect();
    let names_a_shape = |part: &str| shapes::all().any(|shape| shape.name.contains(part));
    if let Some(unknown) = wanted.iter().find(|part| !names_a_shape(part)) {
        eprintln!("scaling: no shape has `{unknown}` in its name");
        return ExitCode::FAILURE;
    }
    let is_wanted =
        |shape: &Shape| wanted.is_empty() || wanted.iter().any(|it| shape.name.contains(it));
    let mut is_linear = true;
    println!("{:42}{:^25}{:^40}", "", "at the size", "growth from a tenth of it");
    println!(
        "{:30}{:>6} {:5}{:>8}{:>8}{:>9}{:>10}{:>10}{:>10}{:>10}",
        "shape", "size", "tier", "ms", "MiB", "gap, ms", "System", "SliceHeap", "memory", "tables"
    );
    for shape in shapes::all().filter(is_wanted) {
        for (tier, name) in [(Tier::Opt, "opt"), (Tier::Fast, "fast")] {
            let [small, large] = measure(shape, tier);
            let growth = [
                large.seconds[0] / small.seconds[0],
                large.seconds[1] / small.seconds[1],
                large.cost.memory as f64 / small.cost.memory as f64,
                large.cost.tables as f64 / small.cost.tables as f64,
            ];
            let fits = growth.iter().all(|&growth| growth <= MOST_GROWTH);
            is_linear &= fits;
            println!(
                "{:30}{:6} {name:5}{:8.1}{:8.1}{:9.1}{}{}",
                shape.name,
                shape.size,
                large.seconds[0] * 1e3,
                large.cost.memory as f64 / f64::from(1 << 20),
                large.longest_gap.as_secs_f64() * 1e3,
                growth.map(|growth| format!("{growth:10.1}")).concat(),
                if fits { "" } else { "  too much" },
            );
        }
    }
    if is_linear { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
