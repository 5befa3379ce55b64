//! What a host chooses for a compile and for an instance, and what it is told about them.

use core::sync::atomic::AtomicBool;

use stillpoint_codegen::x64::{Object, Target, Thunks};
use stillpoint_codegen::{self as codegen, Tier, Verify};

use crate::ErrorKind;

/// How to compile. The default is the optimising tier with every check, each masked against
/// speculation.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::{MappedCode, System};
/// # let image = Image::from_assembly("exit", &System)?;
/// # let (program, secret) = (Program::new(&image, &Helpers::<()>::new(&System))?, 7);
/// let options = CompileOptions::new().tier(Tier::Fast).target(Target::native().hardened(secret));
/// assert!(program.compile(&options, &MappedCode)?.machine_code().is_some());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CompileOptions<'c> {
    pub(crate) tier: Tier,
    pub(crate) unchecked: bool,
    trusted: bool,
    pub(crate) target: Target,
    /// Those that the host has vouched for.
    host_thunks: Option<Thunks>,
    pub(crate) without_analysis: bool,
    pub(crate) without_barriers: bool,
    pub(crate) without_polls: bool,
    without_tail_merging: bool,
    without_scheduling: bool,
    pub(crate) cancel: Option<&'c AtomicBool>,
    pub(crate) memory: Option<usize>,
}

impl<'c> CompileOptions<'c> {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the compiler.
    pub fn tier(self, tier: Tier) -> Self {
        CompileOptions { tier, ..self }
    }

    /// Chooses the processor's features and the hardening. The default suits any x86-64 kernel.
    ///
    /// Code will jump to the addresses in a [`Thunks::Host`], so a compile refuses one that comes
    /// from here and not from [`host_thunks`](Self::host_thunks).
    pub fn target(self, mut target: Target) -> Self {
        target.thunks = self.host_thunks.unwrap_or(target.thunks);
        CompileOptions { target, ..self }
    }

    /// Sends indirect calls and returns through the host's thunks, whatever the target says. They
    /// must be within 2 GiB of the code memory.
    ///
    /// # Safety
    /// For as long as the code is run, `indirect` is the address of code that jumps to `r11`, and
    /// `ret` that of code that returns. Neither changes anything else but the flags.
    #[allow(unsafe_code)]
    pub unsafe fn host_thunks(self, indirect: usize, ret: usize) -> Self {
        let thunks = Thunks::Host { indirect: indirect as u64, ret: ret as u64 };
        CompileOptions { host_thunks: Some(thunks), ..self }.target(self.target)
    }

    /// Leaves out the masks that keep a mispredicted branch from reading out of bounds, for a host
    /// that trusts its programs. The memory checks stay, and so do the defences that the target names.
    pub fn trusted(self) -> Self {
        CompileOptions { trusted: true, ..self }
    }

    /// Leaves out the memory checks, for a host that has a verifier of its own.
    ///
    /// # Safety
    /// The program never does what would be a memory fault with the checks in. Each string or
    /// address that it prints is null, or can be read to its end.
    #[allow(unsafe_code)]
    pub unsafe fn unchecked(self) -> Self {
        CompileOptions { unchecked: true, ..self }
    }

    /// Ends the compile with [`ErrorKind::Cancelled`](crate::ErrorKind) soon after `flag` is set.
    pub fn cancelled_by(self, flag: &'c AtomicBool) -> Self {
        CompileOptions { cancel: Some(flag), ..self }
    }

    /// The most memory that the compile may work with at a time. The default is
    /// [`DEFAULT_COMPILE_MEMORY`](crate::limits::DEFAULT_COMPILE_MEMORY). A program that needs more gives
    /// [`ErrorKind::CompileMemory`](crate::ErrorKind).
    pub fn memory(self, bytes: usize) -> Self {
        CompileOptions { memory: Some(bytes), ..self }
    }

    /// Keeps every check and every owner, so that tests can tell what the analysis changes.
    #[doc(hidden)]
    pub fn without_analysis(self) -> Self {
        CompileOptions { without_analysis: true, ..self }
    }

    /// Leaves out the write barriers, so that tests can show that stress finds one missing.
    ///
    /// # Safety
    /// Every instance has a [`Limits::gc_stress`] of 1.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn without_barriers(self) -> Self {
        CompileOptions { without_barriers: true, ..self }
    }

    /// Leaves the polls out of loops, to measure their cost. Such a loop cannot be cancelled.
    #[doc(hidden)]
    pub fn without_polls(self) -> Self {
        CompileOptions { without_polls: true, ..self }
    }

    /// Turns tail merging off, to measure its gain.
    #[doc(hidden)]
    pub fn without_tail_merging(self) -> Self {
        CompileOptions { without_tail_merging: true, ..self }
    }

    /// Turns scheduling off, to measure its gain.
    #[doc(hidden)]
    pub fn without_scheduling(self) -> Self {
        CompileOptions { without_scheduling: true, ..self }
    }

    /// Whether accesses are masked.
    pub(crate) fn masks(&self) -> bool {
        !self.unchecked && (!self.trusted || self.target.index_masking)
    }

    /// The target of the back end. The IR's own instructions do the masking.
    pub(crate) fn codegen_target(&self) -> Target {
        let mut target = self.target;
        target.index_masking = false;
        target
    }

    pub(crate) fn codegen(&self) -> codegen::Options {
        let mut options = codegen::Options::new(self.tier);
        options.merge_tails = !self.without_tail_merging;
        options.schedule = !self.without_scheduling;
        // The IR is our own, so only a debug build verifies it.
        if !cfg!(debug_assertions) {
            options.verify = Verify::Never;
        }
        options
    }

    pub(crate) fn check_thunks(&self) -> Result<(), ErrorKind> {
        match (self.target.thunks, self.host_thunks) {
            (Thunks::Host { .. }, None) => Err(ErrorKind::Unsupported(
                "the host's thunks need its promise: give them to `CompileOptions::host_thunks`",
            )),
            _ => Ok(()),
        }
    }
}

/// What a compile made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct CompileStats {
    /// The bytes of machine code.
    pub code_bytes: usize,
    /// The bytes of stack maps.
    pub stackmap_bytes: usize,
    /// The places at which a collection may happen.
    pub safepoints: usize,
    /// The memory checks that the analysis left in.
    pub checks: usize,
}

impl CompileStats {
    pub(crate) fn of(object: &Object<'_>, checks: usize) -> Self {
        let (code_bytes, stackmap_bytes) = (object.code_size(), object.stack_maps_size());
        CompileStats { code_bytes, stackmap_bytes, safepoints: object.safepoints(), checks }
    }
}

/// What an instance may use.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let greedy = Image::from_assembly("mov %r1, 1000\nmov %r2, 1000\ncall gc_calloc\nexit", &System)?;
/// let program = Program::new(&greedy, &Helpers::new(&System))?;
/// let mut instance = Instance::new(&program, (), &Limits::new().heap(256 << 10))?;
/// assert_eq!(instance.run(&mut []).unwrap_err().kind(), FaultKind::OutOfMemory);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Limits {
    pub(crate) heap: usize,
    pub(crate) globals: usize,
    pub(crate) maps: usize,
    pub(crate) loans: usize,
    pub(crate) handles: usize,
    pub(crate) stack: usize,
    pub(crate) cpus: u32,
    pub(crate) secret: u64,
    pub(crate) gc_stress: u32,
    pub(crate) clock: Option<fn() -> u64>,
    pub(crate) spacing: u32,
    pub(crate) fuel: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            heap: 256 << 20,
            globals: 64 << 20,
            maps: 256 << 20,
            loans: 64 << 20,
            handles: 64 << 20,
            stack: 8 << 10,
            cpus: 1,
            secret: 0,
            gc_stress: 0,
            clock: None,
            spacing: 0,
            fuel: u64::MAX,
        }
    }
}

impl Limits {
    /// What each loan counts for against [`loans`](Self::loans), on every engine.
    pub const BYTES_PER_LOAN: usize = 256;
    /// What each object counts for against [`handles`](Self::handles), on every engine.
    pub const BYTES_PER_HANDLE: usize = 128;

    /// Up to 256 MiB each of heap and of maps, 64 MiB each of globals, loans and handles, 8 KiB of
    /// stack, and one CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// All the memory that the collector may take from the allocator. It takes it as needed. The
    /// interpreter has 18 KiB more, for frames.
    pub fn heap(self, bytes: usize) -> Self {
        Limits { heap: bytes, ..self }
    }

    /// The size of all the data sections that a program uses. An instance of one with more is
    /// refused. Where a section may hold pointers, an engine takes up to as much again for them.
    pub fn globals(self, bytes: usize) -> Self {
        Limits { globals: bytes, ..self }
    }

    /// All the memory that the built-in maps may take from the allocator, with every CPU's values
    /// and all bookkeeping. An instance is refused if the arrays that its code uses do not fit. Hash
    /// tables take what is left as they fill; then an LRU table evicts, and another gives `-ENOMEM`.
    pub fn maps(self, bytes: usize) -> Self {
        Limits { maps: bytes, ..self }
    }

    /// The records of the different map values and other memory that helpers lend in one call, at
    /// [`BYTES_PER_LOAN`](Self::BYTES_PER_LOAN) each. One more is the fault `out of memory`.
    pub fn loans(self, bytes: usize) -> Self {
        Limits { loans: bytes, ..self }
    }

    /// The records of the [`Handle`](crate::Handle)s that the host keeps and of the
    /// [`Object`](crate::Object)s that it gets in one scope, at
    /// [`BYTES_PER_HANDLE`](Self::BYTES_PER_HANDLE) each. One more is `out of memory`.
    pub fn handles(self, bytes: usize) -> Self {
        Limits { handles: bytes, ..self }
    }

    /// How much of the caller's stack a run may use, which bounds recursion. The first 4 KiB
    /// are the collector's, so with no more than that every call overflows.
    ///
    /// # Safety
    /// Wherever the instance is run, that much stack is free, and more for the host's helpers.
    #[allow(unsafe_code)]
    pub unsafe fn stack(self, bytes: usize) -> Self {
        Limits { stack: bytes, ..self }
    }

    /// How many values a per-CPU map has for each key.
    pub fn cpus(self, count: u32) -> Self {
        Limits { cpus: count.max(1), ..self }
    }

    /// Keys the hash of the built-in maps. No result depends on it. Keys that are chosen to collide
    /// under a known secret, such as the default, make an operation look at about log2(n) of n
    /// entries. Under a random secret it looks at one or two.
    pub fn secret(self, secret: u64) -> Self {
        Limits { secret, ..self }
    }

    /// Verifies the heap and moves every object at every `interval`th allocation or poll, to test
    /// the compiler and the collector. 0 turns it off. The interpreter ignores it.
    pub fn gc_stress(self, interval: u32) -> Self {
        Limits { gc_stress: interval, ..self }
    }

    /// Gives the collector a clock in nanoseconds, with which it times its pauses.
    pub fn clock(self, now_ns: fn() -> u64) -> Self {
        Limits { clock: Some(now_ns), ..self }
    }

    pub(crate) fn max_loans(&self) -> usize {
        self.loans / Self::BYTES_PER_LOAN
    }

    /// Handles are numbered in 32 bits.
    pub(crate) fn max_handles(&self) -> usize {
        (self.handles / Self::BYTES_PER_HANDLE).min(i32::MAX as usize)
    }

    /// Makes the interpreter space its virtual addresses differently for each `variant`, so that
    /// tests can tell whether a result depends on them.
    #[doc(hidden)]
    pub fn spacing(self, variant: u32) -> Self {
        Limits { spacing: variant, ..self }
    }

    /// Makes the interpreter time out after so many jumps and calls, which tests can repeat exactly.
    #[doc(hidden)]
    pub fn fuel(self, polls: u64) -> Self {
        Limits { fuel: polls, ..self }
    }
}

/// What the collector of an instance has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct HeapStats {
    /// The collections of any kind.
    pub collections: u64,
    /// How often an object was moved.
    pub moved_objects: u64,
    /// The longest collection, or 0 without a [`Limits::clock`].
    pub max_pause_ns: u64,
    /// All collections together, or 0 without a clock.
    pub total_pause_ns: u64,
    /// The 99th percentile of the collections of the nursery alone, or 0 without a clock.
    pub nursery_pause_p99_ns: u64,
    /// The last collection of the whole heap, or 0 without a clock.
    pub last_full_pause_ns: u64,
    /// The bytes that objects take now, garbage included.
    pub used_bytes: usize,
    /// The bytes that the collector holds now.
    pub reserved_bytes: usize,
}
