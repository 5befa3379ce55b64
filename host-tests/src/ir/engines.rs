//! Running a function on the interpreter, and compiling and running it natively.

use std::cell::UnsafeCell;
use std::num::NonZeroU64;
use std::ptr;

use stillpoint_alloc::{ExecutableCode, MappedCode, System};
use stillpoint_codegen::interp::{self, Bits, Layout, Machine, Stop};
use stillpoint_codegen::ir::{Func, Module, Param, Type};
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::{Object, Target};
use stillpoint_codegen::{Compiler, Error, Observer, Options, Tier, Verify};
use stillpoint_runtime::{Arguments, Call, Code, Host, Thread, Trap};

use super::collected::Collected;
use super::imports::{self, FIRST_IS_ADDRESS, Import, LIVE_IN, OBSERVE, RUNNING, Words};
use super::world::{Observation, Outcome, State, World, offsets};
use crate::guard::forbid_global;

const STACK_BYTES: usize = 1 << 20;
/// The edges and calls after which the interpreter takes a program for endless.
const FUEL: u32 = 2_000_000;

/// A target, and the options that are not the tier's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// The target.
    pub target: Target,
    /// The options. Their tier is ignored.
    pub options: Options,
}

type Change = fn(&mut Setup);

/// Each word of a file test's `target` line, and what it changes.
const SETUP_WORDS: [(&str, Change); 10] = [
    ("no_sse", |setup| setup.target.sse = false),
    ("sse41", |setup| setup.target.sse41 = true),
    ("bmi2", |setup| setup.target.bmi2 = true),
    ("movbe", |setup| setup.target.movbe = true),
    ("popcnt", |setup| setup.target.popcnt = true),
    ("endbr", |setup| setup.target.endbr = true),
    ("hardened", |setup| setup.target = setup.target.hardened(0x5eed)),
    ("no_inline", |setup| setup.options.inline = false),
    ("no_merge_tails", |setup| setup.options.merge_tails = false),
    ("no_schedule", |setup| setup.options.schedule = false),
];

impl Default for Setup {
    fn default() -> Self {
        let mut setup = Setup { target: Target::default(), options: Options::default() };
        setup.target.sse = true;
        setup.options.verify = Verify::EachPass;
        setup.options.checkable = true;
        setup.options.schedule = true;
        setup
    }
}

impl Setup {
    /// Applies the word of a `target` line, and says whether it is one.
    pub fn apply(&mut self, word: &str) -> bool {
        SETUP_WORDS
            .iter()
            .find(|(known, _)| *known == word)
            .map(|(_, change)| change(self))
            .is_some()
    }

    /// The words that lead from the default to this.
    pub fn words(self) -> impl Iterator<Item = &'static str> {
        SETUP_WORDS.into_iter().map(|(word, _)| word).filter(move |word| {
            let mut changed = self;
            changed.apply(word) && changed == self
        })
    }

    /// Whether this processor can run code for the target.
    pub fn runs_here(&self) -> bool {
        let (wanted, here) = (self.target, Target::native());
        wanted.bmi2 <= here.bmi2
            && wanted.movbe <= here.movbe
            && wanted.popcnt <= here.popcnt
            && wanted.sse41 <= here.sse41
    }

    /// Compiles `module` in place, with the global allocator forbidden unless `observer` is given.
    pub fn compile(
        &self,
        module: &mut Module<'_>,
        tier: Tier,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Object<'static>, Error> {
        let mut options = self.options;
        options.tier = tier;
        let compiler = Compiler::new(&System, self.target, options);
        match observer {
            Some(observer) => compiler.compile_observed(module, observer),
            None => forbid_global(|| compiler.compile(module)),
        }
    }
}

struct Interpreted<'m> {
    module: &'m Module<'m>,
    world: World,
    layout: Layout,
    fuel: u32,
}

impl Interpreted<'_> {
    fn read(&mut self, stack: &interp::Stack<'_, '_>, address: u64) -> Result<u64, Stop> {
        let bytes =
            stack.bytes(address, 8).or_else(|| self.memory(address, 8, Type::I64).map(|it| &*it));
        let bytes = bytes.and_then(|bytes| bytes.first_chunk()).ok_or(Stop::BadAccess(address))?;
        Ok(u64::from_le_bytes(*bytes))
    }

    fn read_deopt(&mut self, stack: &interp::Stack<'_, '_>, own_id: u64) -> Result<(), Stop> {
        for (id, values) in stack.deopt() {
            let mut values: Vec<Bits> = values.collect();
            if let Some(first) =
                values.first_mut().filter(|_| id & (FIRST_IS_ADDRESS | LIVE_IN) == FIRST_IS_ADDRESS)
            {
                *first = self.read(stack, *first as u64)?.into();
            }
            imports::record_deopt(&mut self.world, (id, own_id), values.into_iter());
        }
        Ok(())
    }
}

impl Machine for Interpreted<'_> {
    fn memory(&mut self, address: u64, size: usize, ty: Type) -> Option<&mut [u8]> {
        let World { words, roots, poll_flag, heap, .. } = &mut self.world;
        let from = |start: i32| address.wrapping_sub(self.layout.context + start as u64);
        let (words, offset) = match i32::try_from(from(0)) {
            Ok(offsets::WORDS..offsets::ROOTS) if !ty.has_refs() => {
                (&mut words[..], from(offsets::WORDS))
            }
            Ok(offsets::ROOTS..offsets::POLL_FLAG) if size >= 8 => {
                (&mut roots[..], from(offsets::ROOTS))
            }
            Ok(offsets::POLL_FLAG) => (std::slice::from_mut(poll_flag), 0),
            Ok(offsets::BUMP) => (std::slice::from_mut(&mut heap.bump), 0),
            Ok(offsets::SERIAL) => (std::slice::from_mut(&mut heap.serial), 0),
            _ => heap.grant(address, size as u64, ty.has_refs())?,
        };
        // SAFETY: any bytes are valid words, and any words valid bytes.
        let (_, bytes, _) = unsafe { words.align_to_mut::<u8>() };
        bytes.get_mut(offset as usize..)?.get_mut(..size)
    }

    fn call(
        &mut self,
        function: Func,
        arguments: &[Bits],
        results: &mut [Bits],
        stack: &interp::Stack<'_, '_>,
    ) -> Result<(), Stop> {
        let signature = self.module.signature(self.module.declaration(function).signature);
        let known = Import::named(self.module.name(function));
        let known = known.filter(|(_, import)| import.params == signature.params());
        let (_, import) =
            known.ok_or(Stop::Undefined("a call to an import that the tests lack"))?;
        let mut words = Words::default();
        words.iter_mut().zip(arguments).for_each(|(word, &bits)| *word = bits as u64);
        if let [Param::InMemory { .. }] = import.params {
            for i in 0..3 {
                words[6 + i] = self.read(stack, words[0] + 8 * i as u64)?;
            }
        }
        if import.name == OBSERVE {
            self.read_deopt(stack, words[0])?;
        }
        let result = (import.run)(&mut self.world, &words).map_err(|trap| match trap {
            Trap::Thrown(value) => Stop::Thrown(value),
            _ => Stop::OutOfMemory,
        })?;
        results.fill(result.into());
        Ok(())
    }

    fn poll(&mut self, stack: &interp::Stack<'_, '_>) -> Result<(), Stop> {
        self.read_deopt(stack, 0)
    }

    fn tick(&mut self) -> Result<(), Stop> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Stop::Cancelled)?;
        Ok(())
    }

    fn layout(&self) -> Layout {
        self.layout
    }
}

fn result_types<'m>(module: &'m Module<'_>, function: Func) -> &'m [Type] {
    module.signature(module.declaration(function).signature).results()
}

/// Runs `function` on the interpreter. Each `variant` has other addresses and other undefined bytes.
pub fn interpret(
    module: &Module<'_>,
    function: Func,
    arguments: &[Bits],
    variant: u8,
) -> Observation {
    let (mut layout, shift) = (Layout::default(), u64::from(variant) * 0x1230);
    layout.context += shift;
    layout.stack += shift;
    layout.code += shift;
    layout.junk ^= variant.wrapping_neg();
    layout.stack_bytes = 8 * STACK_BYTES;
    let mut machine =
        Interpreted { module, world: World::new(shift + u64::from(variant)), layout, fuel: FUEL };
    let mut results = vec![0; result_types(module, function).len()];
    let outcome = match interp::run(module, function, arguments, &mut results, &mut machine) {
        Ok(()) => Outcome::Returned(results),
        Err(Stop::Fault { kind, site, details }) => Outcome::Fault(kind, site, details),
        Err(Stop::Thrown(value)) => Outcome::Thrown(value),
        Err(Stop::StackOverflow) => Outcome::StackOverflow,
        Err(other) => Outcome::Broken(other.to_string()),
    };
    machine.world.observe(outcome)
}

struct CollectAtPolls;

impl Host for CollectAtPolls {
    fn poll(&self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: compiled code runs only while its state is set, and is at a poll.
        let (world, mut stack) = unsafe { (&mut *(*RUNNING.get()).world.get(), thread.stack()) };
        imports::collect(world, &mut stack, &mut []);
        if stack.frames().next().is_some_and(|frame| frame.deopt().next().is_some()) {
            imports::read_deopt(world, &stack, 0);
        }
        if world.complaint.is_some() { Err(Trap::Cancelled) } else { Ok(()) }
    }
}

/// `arguments` as System V passes them. What a narrow one leaves undefined is not zero.
fn sort_arguments(params: &[Param], arguments: &[Bits]) -> (Vec<u64>, Vec<[u64; 2]>, Vec<u64>) {
    let (mut general, mut sse, mut stack) = (Vec::new(), Vec::new(), Vec::new());
    for (param, &bits) in params.iter().zip(arguments) {
        let word =
            if param.ty().size() == 4 { bits as u32 as u64 | 0xbad << 40 } else { bits as u64 };
        match param.ty().is_vector_class() {
            true if sse.len() < 8 => sse.push([word, 0]),
            false if general.len() < 6 => general.push(word),
            _ => stack.push(word),
        }
    }
    (general, sse, stack)
}

/// Runs `function` of `object` with `maps` as its stack maps, and moves every object at every
/// safepoint.
///
/// # Safety
/// The module was [linked](super::link), and the interpreter finds the run well defined. Wrong code can
/// still do anything, so the caller is a process that has been [set apart](super::isolate).
pub unsafe fn run_compiled(
    module: &Module<'_>,
    code: (&Object<'_>, &[u8]),
    function: Func,
    arguments: &[Bits],
) -> Observation {
    // SAFETY: with no stress, it needs only a linked module, a well-defined run and a process set apart.
    unsafe { run_with_stress(module, code, (function, arguments), None) }
}

/// The same, but with a period of `stress` the objects are in a heap of the runtime's.
///
/// # Safety
/// As for [`run_compiled`]. With `stress`, the module was [generated for that](super::generate_for_collector).
pub(super) unsafe fn run_with_stress(
    module: &Module<'_>,
    (object, maps): (&Object<'_>, &[u8]),
    (function, arguments): (Func, &[Bits]),
    stress: Option<NonZeroU64>,
) -> Observation {
    let mut bytes = vec![0; object.code_size()];
    object.write_code(&mut bytes, 0).expect("the harness has every import");
    let memory = ExecutableCode::copy_of(&MappedCode, &bytes).expect("there is memory for code");
    let maps = StackMaps::parse(maps).expect("the stack maps are well formed");
    let lines = LineTable::parse(object.lines()).expect("the lines are well formed");
    let call = Call {
        function: memory.address()
            + object.function_offset(function).expect("it has code") as usize,
        code: &[Code::new(memory.address(), bytes.len(), maps, lines)],
        stack_bytes: STACK_BYTES,
        host: &CollectAtPolls,
    };
    let params = module.signature(module.declaration(function).signature).params();
    let (general, sse, stack) = sort_arguments(params, arguments);

    let mut collector = stress.map(Collected::new_heap);
    let heap = collector.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
    let state = State { thread: Thread::new(), heap, world: UnsafeCell::new(World::new(0)) };
    // SAFETY: nothing else has the world, and both locals stay where they are.
    unsafe { (*state.world.get()).collected = stress.map(|_| Collected::of(&state)) };
    RUNNING.set(&raw const state);
    state.thread.set_polling(true);
    // SAFETY: the caller vouches for the code, and the arguments follow its signature.
    let ended = unsafe { state.thread.call(&call, Arguments::new(&general, &sse, &stack)) };
    let outcome = match ended {
        Ok(results) => {
            let mut general = results.general.into_iter().map(Bits::from);
            let mut sse =
                results.sse.into_iter().map(|[low, high]| Bits::from(high) << 64 | Bits::from(low));
            let values = result_types(module, function).iter().filter_map(|ty| {
                let bits = if ty.is_vector_class() { sse.next() } else { general.next() };
                Some(bits? & Bits::MAX >> (Bits::BITS - ty.bits()))
            });
            Outcome::Returned(values.collect())
        }
        Err(Trap::Fault { kind, site, details }) => Outcome::Fault(kind, site, details),
        Err(Trap::Thrown(value)) => Outcome::Thrown(value),
        Err(Trap::StackOverflow) => Outcome::StackOverflow,
        Err(other) => Outcome::Broken(other.to_string()),
    };
    // SAFETY: the call has ended.
    unsafe { &mut *state.world.get() }.observe(outcome)
}
