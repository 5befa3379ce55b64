//! What an instance may use, and what its collector has done with that.

/// A unit of fuel is an instruction, or the work on this many bytes.
pub const BYTES_PER_FUEL: u64 = 8;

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
    pub(crate) perf_buffer: u32,
    pub(crate) secret: u64,
    pub(crate) gc_stress: u32,
    pub(crate) clock: Option<fn() -> u64>,
    pub(crate) spacing: u32,
    pub(crate) fuel: Option<u64>,
    pub(crate) is_reserved: bool,
    pub(crate) largest_request: usize,
    pub(crate) pause_work: Option<usize>,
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
            perf_buffer: 1 << 20,
            secret: 0,
            gc_stress: 0,
            clock: None,
            spacing: 0,
            fuel: None,
            is_reserved: false,
            largest_request: usize::MAX,
            pause_work: None,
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
    /// are the collector's, so with no more than that compiled code overflows before it starts.
    ///
    /// # Safety
    /// Wherever the instance is run, that much stack is free, and more for the host's helpers.
    #[allow(unsafe_code)]
    pub unsafe fn stack(self, bytes: usize) -> Self {
        Limits { stack: bytes, ..self }
    }

    /// Stops each run with the fault `timeout` after about this many instructions, at the same place each
    /// time. It needs no timer. The collections of a full heap have as much again. A compiled program must be [metered](crate::CompileOptions::metered).
    pub fn fuel(self, instructions: u64) -> Self {
        Limits { fuel: Some(instructions), ..self }
    }

    /// Takes beforehand all the memory that runs can need, so that none calls the allocator: a hash table
    /// for all its entries, and an instance for all its [`loans`](Self::loans) and
    /// [`handles`](Self::handles), and its [`heap`](Self::heap) if the program can use one. So lower those.
    pub fn reserved(self) -> Self {
        Limits { is_reserved: true, ..self }
    }

    /// The most that the collector asks of the allocator at once, and so about the size of the largest
    /// object. It is at least 64 KiB, and must be 132 KiB if the heap is [`reserved`](Self::reserved). The
    /// interpreter ignores it.
    pub fn largest_request(self, bytes: usize) -> Self {
        Limits { largest_request: bytes, ..self }
    }

    /// Bounds the collector's pauses, in bytes of objects to copy or mark. The default of 1 MiB makes them
    /// a few hundred microseconds long. The least is 128 KiB. The interpreter ignores it.
    pub fn pause_work(self, bytes: usize) -> Self {
        Limits { pause_work: Some(bytes), ..self }
    }

    /// The records that a perf event array holds until the host takes them, at 8 bytes more than their length
    /// each. It is rounded up to a power of two from 4 KiB to 1 GiB, and is 1 MiB by default.
    pub fn perf_buffer(self, bytes: usize) -> Self {
        Limits { perf_buffer: bytes.min(1 << 30) as u32, ..self }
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
}

/// Switches for tests.
#[cfg(feature = "testing")]
impl Limits {
    /// Makes the interpreter space its virtual addresses differently for each `variant`, so that
    /// tests can tell whether a result depends on them.
    pub fn spacing(self, variant: u32) -> Self {
        Limits { spacing: variant, ..self }
    }
}

/// What the collector of an instance has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct HeapStats {
    /// The collections of any kind.
    pub collections: u64,
    /// The collections of the old objects that compiled code has had done in slices.
    pub cycles: u64,
    /// Those that it has had done at once, with no bound on the pause: because the host or the program
    /// asked, or because memory ran short.
    pub full_collections: u64,
    /// How often an object was moved.
    pub moved_objects: u64,
    /// The longest pause, or 0 without a [`Limits::clock`].
    pub max_pause_ns: u64,
    /// All pauses together, or 0 without a clock.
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
