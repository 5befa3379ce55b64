//! The state of one run: its heap, its roots and its errors.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell, UnsafeCell};
use core::num::NonZeroU64;
use core::{fmt, iter};

use stillpoint_codegen::{Allocator, OutOfMemory, Target};
use stillpoint_mem::Memory;
use stillpoint_runtime::heap::{self, Config, Heap, Layout};
use stillpoint_runtime::{Registry, Thread, Trap};

use crate::bytecode::{CLOCK, FunctionId, Program};
use crate::classes::Classes;
use crate::jit::Jit;
use crate::profile::{CACHE_LINES, CacheLine, Profile, Stability};
use crate::stack::ValueStack;
use crate::strings::Scratch;
use crate::value::{Kind, Object, TAGS, Tag, Value};

/// The heap's layouts: the values of a string come after two words, and those of other objects after one.
pub const LAYOUTS: [Layout; 2] = [values_after(1), values_after(2)];

const fn values_after(head: u8) -> Layout {
    Layout { refs: 1 << head, head, period: 1, address: false, ..Layout::NUMBERS }
}

/// The index in [`LAYOUTS`] for an object with this tag.
pub fn layout_of(tag: Tag) -> usize {
    usize::from(tag == Tag::STRING)
}

/// The most calls that an error lists.
const MAX_TRACE: usize = 32;

static CLOCK_FUNCTION: u64 = Tag::new(Kind::Clock, 0).0 as u64;

/// What a script can do beyond computing.
pub trait Platform {
    /// Shows a part of what it prints. An error ends the run.
    fn write(&self, text: &str) -> fmt::Result;

    /// The result of `clock()`: the seconds since some moment.
    fn clock(&self) -> f64;
}

/// How a [`Vm`] runs its script.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How to compile. With `None`, or a target without SSE, everything is interpreted.
    pub compiler: Option<stillpoint_codegen::Options>,
    /// What to compile for.
    pub target: Target,
    /// How many calls or iterations make code hot. With 0 all is compiled before it runs.
    pub threshold: u32,
    /// The most bytes that the heap takes. Classes and shapes may take a 64th of that again, or 1 MiB.
    pub heap_bytes: usize,
    /// How much of the caller's stack the script's calls may take. [`Vm::STACK_RESERVE`] comes on top.
    pub stack_bytes: usize,
    /// The time in nanoseconds, by which the collector times its pauses. Without it they count as 0.
    pub pause_clock: Option<fn() -> u64>,
    /// For testing: verifies the heap and moves every object, at every so many allocations.
    pub gc_stress: Option<NonZeroU64>,
    /// For testing: makes guards fail at random, from this seed.
    pub failing_guards: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            compiler: Some(stillpoint_codegen::Options::default()),
            target: Target::native(),
            threshold: 200,
            heap_bytes: 4 << 30,
            stack_bytes: 512 << 10,
            pause_clock: None,
            gc_stress: None,
            failing_guards: None,
        }
    }
}

/// What a [`Vm`] has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// The functions and loops that it has compiled.
    pub compiles: u64,
    /// Those that it could not, for their size or for lack of memory, and went on interpreting.
    pub refusals: u64,
    /// The bytes of machine code.
    pub code_bytes: u64,
    /// How often compiled code left by a side exit.
    pub exits: u64,
    /// How often control came back to an invalidated frame.
    pub invalidated_frames: u64,
    /// The collector's own.
    pub heap: heap::Stats,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { compiles, refusals, code_bytes, exits, invalidated_frames, heap } = self;
        writeln!(f, "compiles: {compiles}, to {code_bytes} bytes, and {refusals} refused")?;
        writeln!(f, "deopts: {exits} side exits, {invalidated_frames} invalidated frames")?;
        write!(
            f,
            "heap: {} bytes allocated, {} collections",
            heap.allocated_bytes, heap.collections
        )
    }
}

/// Why a script did not reach its end. It is shown as a message, and then a line for each call.
#[derive(Debug)]
pub struct RuntimeError {
    message: String,
    trace: Vec<String>,
}

impl fmt::Display for RuntimeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.trace.iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}

impl core::error::Error for RuntimeError {}

/// An engine that runs a [`Program`].
///
/// The context register of compiled code points at it. That code calls back in, so every method takes
/// `&self`.
#[repr(C)]
pub struct Vm<'a> {
    pub(crate) thread: Thread,
    pub(crate) heap: UnsafeCell<Heap<'a>>,
    pub(crate) jit: Jit<'a>,
    pub(crate) program: &'a Program,
    pub(crate) platform: &'a dyn Platform,
    pub(crate) options: Options,
    pub(crate) stack: ValueStack,
    /// The lowest address that the frames of the interpreter and of compiled code may reach.
    pub(crate) stack_limit: Cell<usize>,
    /// By name.
    pub(crate) globals: Box<[Cell<Value>]>,
    pub(crate) stabilities: Box<[Cell<Stability>]>,
    pub(crate) classes: RefCell<Classes>,
    pub(crate) cache: Box<[CacheLine]>,
    /// By function.
    pub(crate) profiles: Box<[Profile]>,
    pub(crate) scratch: RefCell<Scratch>,
    pub(crate) stats: RefCell<Stats>,
    /// Of the error that is unwinding.
    message: RefCell<String>,
    trace: RefCell<Vec<String>>,
}

impl<'a> Vm<'a> {
    /// The stack that a run needs beyond [`Options::stack_bytes`], for the compiler and the collector.
    pub const STACK_RESERVE: usize = 256 << 10;

    /// The heap and the compiler take their memory from `allocator`, and all else is in the global one.
    pub fn new(
        program: &'a Program,
        platform: &'a dyn Platform,
        allocator: &'a (impl Allocator + Sync),
        registry: &'a Registry<'a>,
        options: Options,
    ) -> Result<Box<Self>, OutOfMemory> {
        let mut config = Config::new(options.heap_bytes);
        (config.tags, config.stress, config.clock) = (TAGS, options.gc_stress, options.pause_clock);
        // A script is judged by its throughput rather than by its pauses.
        (config.pause_work, config.growth_percent) = (8 << 20, 100);
        let names = || program.names.iter();
        let vm = Box::new(Vm {
            thread: Thread::for_target(&options.target),
            heap: UnsafeCell::new(Heap::new(allocator, config, &LAYOUTS)?),
            jit: Jit::new(Memory::new(allocator), registry, &options),
            program,
            platform,
            options,
            stack: ValueStack::new(options.stack_bytes / 64 + program.instruction_count() + 2),
            stack_limit: Cell::new(0),
            globals: names().map(|_| Cell::new(Value::ABSENT)).collect(),
            stabilities: names().map(|_| Cell::new(Stability::Undefined)).collect(),
            classes: RefCell::new(Classes::new((options.heap_bytes / 64).max(1 << 20))),
            cache: iter::repeat_with(CacheLine::default).take(CACHE_LINES).collect(),
            profiles: program.functions.iter().map(Profile::new).collect(),
            scratch: RefCell::default(),
            stats: RefCell::default(),
            message: RefCell::default(),
            trace: RefCell::default(),
        });
        vm.set_global(CLOCK, Value((&raw const CLOCK_FUNCTION).expose_provenance() as u64));
        Ok(vm)
    }

    /// Its [`cancel`](Thread::cancel) ends the run, from any CPU or from an interrupt handler.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Runs the script.
    ///
    /// # Safety
    /// The stack has [`Options::stack_bytes`] and [`Self::STACK_RESERVE`] to spare, and this processor has
    /// all that [`Options::target`] names. It is called once.
    pub unsafe fn run(&self) -> Result<(), RuntimeError> {
        self.stack_limit.set(stack_pointer().saturating_sub(self.options.stack_bytes));
        let outcome = self.add_roots().and_then(|()| {
            self.reserve(1)?;
            self.stack.push(Value::NIL);
            self.enter(self.program.functions.len() - 1, 0)
        });
        outcome.map_err(|trap| {
            let message = match trap {
                Trap::Thrown(_) => self.message.take(),
                Trap::StackOverflow => "Stack overflow.".into(),
                Trap::OutOfMemory => "Out of memory.".into(),
                Trap::Cancelled => "Cancelled.".into(),
                other => other.to_string(),
            };
            RuntimeError { message, trace: self.trace.take() }
        })
    }

    fn add_roots(&self) -> Result<(), Trap> {
        let (globals, values) = (self.globals.as_ptr() as *mut usize, values_after(0));
        // SAFETY: all these words are cells. The `Vm` is borrowed for as long as the heap may collect.
        unsafe {
            let heap = &mut *self.heap.get();
            heap.add_transient_roots(globals, self.globals.len(), &values)?;
            heap.add_stack_roots(self.stack.bounds.as_ptr(), &values)?;
        }
        Ok(())
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        // SAFETY: the heap is only borrowed during its own methods, none of which calls this.
        Stats { heap: unsafe { &*self.heap.get() }.stats(), ..*self.stats.borrow() }
    }

    /// Whether `value` points into the heap, so that code cannot have it as a constant.
    pub(crate) fn may_move(&self, value: Value) -> bool {
        value.as_object().is_some() && !self.program.is_constant(value)
    }

    /// An object of so many words, of which all but the tag are absent. It may collect.
    pub(crate) fn allocate(&self, tag: Tag, words: usize) -> Result<Object, Trap> {
        let (size, layout) = ((words * size_of::<Value>()) as u64, layout_of(tag) as u32);
        // SAFETY: the interpreter runs in no call or in a host function, with its values on its stack.
        let object = Object(unsafe { (*self.heap.get()).allocate(&self.thread, size, layout) }?);
        object.set_tag(tag);
        Ok(object)
    }

    /// Replaces the top `count` values by an object that holds them.
    pub(crate) fn gather(&self, tag: Tag, count: usize) -> Result<(), Trap> {
        let object = self.allocate(tag, 1 + count)?;
        (1..=count).for_each(|word| self.store(object, word, self.stack.peek(count - word)));
        self.stack.replace(count, object.into());
        Ok(())
    }

    /// Writes a word of an object in the heap, with the write barrier.
    pub(crate) fn store(&self, object: Object, word: usize, value: Value) {
        object.set_plain(word, value);
        // SAFETY: the object is current, and its layout has a value in that word.
        unsafe { (*self.heap.get()).remember(object.0, object.address_of(word).cast()) }
    }

    /// The interpreter's safepoint, at each call and each iteration. It may collect.
    pub(crate) fn safepoint(&self) -> Result<(), Trap> {
        // SAFETY: as in `allocate`.
        unsafe { (*self.heap.get()).keep_up(&self.thread) };
        if self.thread.is_cancelled() { Err(Trap::Cancelled) } else { Ok(()) }
    }

    /// The bytes of the processor's stack that calls may still take.
    pub(crate) fn stack_left(&self) -> usize {
        stack_pointer().saturating_sub(self.stack_limit.get())
    }

    /// Checks that there is room for `values` more on the stack.
    pub(crate) fn reserve(&self, values: usize) -> Result<(), Trap> {
        if self.stack.room() < values { Err(Trap::StackOverflow) } else { Ok(()) }
    }

    /// An error of the language. Nothing catches one, so the message waits here for `run`.
    #[cold]
    pub(crate) fn error(&self, message: fmt::Arguments<'_>) -> Trap {
        self.message.replace(message.to_string());
        Trap::Thrown(0)
    }

    /// Whether the error lists all the calls that it will. A stack overflow has millions more.
    pub(crate) fn is_trace_full(&self) -> bool {
        self.trace.borrow().len() > MAX_TRACE
    }

    /// Notes that an error unwinds a frame that is at this instruction.
    #[cold]
    pub(crate) fn add_to_trace(&self, function: FunctionId, pc: usize) {
        let (function, mut trace) = (&self.program.functions[function], self.trace.borrow_mut());
        let line = function.lines[pc];
        let text = match (trace.len(), function.name) {
            (..MAX_TRACE, Some(name)) => format!("[line {line}] in {}()", self.program.names[name]),
            (..MAX_TRACE, None) => format!("[line {line}] in script"),
            (MAX_TRACE, _) => "...".into(),
            _ => return,
        };
        trace.push(text);
    }
}

impl fmt::Debug for Vm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vm").field("options", &self.options).finish_non_exhaustive()
    }
}

/// An address in the caller's frame.
fn stack_pointer() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}
