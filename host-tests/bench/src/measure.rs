//! Clocks, races, and the heap and stack that a job takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use anyhow::Result;

use crate::estimate::{Estimate, Rounds};

/// The CPU time of this thread.
pub fn cpu_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The result of `job`, and its CPU time in nanoseconds.
pub fn timed<T>(job: impl FnOnce() -> T) -> (T, f64) {
    let start = cpu_ns();
    let result = black_box(job());
    (result, (cpu_ns() - start) as f64)
}

/// One way of doing a job, which gives the time that it took.
pub type Contestant<'a> = Box<dyn FnMut() -> Result<f64> + 'a>;

/// The median time of each contestant. They take turns, so that a busy machine slows all alike.
pub fn race(rounds: usize, contestants: &mut [Contestant<'_>]) -> Result<Vec<Estimate>> {
    let mut times = vec![Vec::new(); contestants.len()];
    for _ in 0..rounds {
        for (contestant, times) in contestants.iter_mut().zip(&mut times) {
            times.push(contestant()?);
        }
    }
    let rounds = Rounds::new(rounds);
    Ok(times.iter().map(|times| rounds.median(times)).collect())
}

/// The CPU time of the processes that this one has waited for.
pub fn children_cpu_ns() -> f64 {
    // SAFETY: zeros are a valid `rusage`, which is a valid place for the result.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let nanoseconds = |time: libc::timeval| 1e9 * time.tv_sec as f64 + 1e3 * time.tv_usec as f64;
    nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime)
}

/// The system allocator, counting only inside [`peak_heap`] so that timed code does not pay.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

fn count(change: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(LIVE.fetch_add(change, Relaxed) + change, Relaxed);
    }
}

// SAFETY: every call is passed on to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// The most that `job` holds of the global allocator at once.
pub fn peak_heap(job: impl FnOnce() -> Result<()>) -> Result<f64> {
    LIVE.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    IS_COUNTING.store(true, Relaxed);
    let result = job();
    IS_COUNTING.store(false, Relaxed);
    result.map(|()| PEAK.load(Relaxed) as f64)
}

/// The bytes of stack that `job` writes, found by painting the stack first.
#[inline(never)]
pub fn stack_used(job: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    const PAINT: u64 = 0x5171_15c0_1052_57ac;
    const WORDS: usize = 64 << 10;
    let top: *mut u64;
    // SAFETY: it only reads the stack pointer.
    unsafe { std::arch::asm!("mov {}, rsp", out(reg) top, options(nomem, nostack)) };
    // SAFETY: the benchmarks' thread has far more stack than this, and a function that makes calls
    // keeps nothing under its stack pointer.
    unsafe {
        (1..=WORDS).for_each(|depth| top.sub(depth).write_volatile(PAINT));
        let result = black_box(job)();
        let deepest = (1..=WORDS).rev().find(|&depth| top.sub(depth).read_volatile() != PAINT);
        result.map(|()| 8.0 * deepest.unwrap_or(0) as f64)
    }
}
