//! The runtime under compiled code: calls, traps, the walker, the handshake and the collector.

mod calls;
mod collector;
mod constants;
mod invalidation;
mod registry;
mod shared_heap;
mod variadic;
mod walker;
mod world;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use stillpoint_alloc::{ExecutableCode, MappedCode, System, WritableCode};
use stillpoint_codegen::ir::Module;
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::Thunks;
use stillpoint_codegen::{Compiler, Object, Options, Target, Tier, text};
use stillpoint_runtime::{Arguments, Backtrace, Call, Code, Host, Results, Stack, Thread, Trap};

const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];
const STACK_BYTES: usize = 64 << 10;

/// Host functions by name.
macro_rules! imports {
    ($($function:ident),*) => { &[$((stringify!($function), $function as *const () as u64)),*] };
}
use imports;

/// A module that is ready to run.
struct Loaded {
    names: Vec<String>,
    offsets: HashMap<String, u32>,
    object: Object<'static>,
    code: ExecutableCode<'static>,
}

impl Loaded {
    fn new(mut module: Module<'_>, tier: Tier) -> Loaded {
        let mut target = Target::default();
        target.sse = true;
        // The stubs have two forms, and each tier's tests take one.
        target.thunks = if tier == Tier::Fast { Thunks::Retpoline } else { Thunks::None };
        let object =
            Compiler::new(&System, target, Options::new(tier)).compile(&mut module).unwrap();
        let mut buffer = WritableCode::new(&MappedCode, object.code_size()).unwrap();
        let address = buffer.address() as u64;
        object.write_code(buffer.bytes_mut(), address).unwrap();
        let name = |function| module.name(function).to_owned();
        let offsets = object.functions().iter().map(|it| (name(it.id), it.start)).collect();
        let names = module.functions().map(name).collect();
        Loaded { names, offsets, object, code: buffer.seal().unwrap() }
    }

    /// `source` on each tier. Its places are its line numbers.
    fn each_tier(source: &str, imports: &[(&str, u64)]) -> [Loaded; 2] {
        TIERS.map(|tier| {
            let source = format!("strategy gc0\n{}", source.trim_start());
            let mut module =
                text::parse_with_lines(&source, &System).unwrap_or_else(|e| panic!("{e}"));
            for &(name, address) in imports {
                let import = module.find(name).unwrap();
                module.declaration_mut(import).address = Some(address);
            }
            Loaded::new(module, tier)
        })
    }

    fn code(&self) -> [Code<'_>; 1] {
        let maps = StackMaps::parse(self.object.stack_maps()).unwrap();
        let lines = LineTable::parse(self.object.lines()).unwrap();
        [Code::new(self.code.address(), self.object.code_size(), maps, lines)]
    }

    fn describe<'c>(&self, name: &str, code: &'c [Code<'c>], host: &'c dyn Host) -> Call<'c> {
        let function = self.code.address() + self.offsets[name] as usize;
        Call { function, code, stack_bytes: STACK_BYTES, host }
    }
}

/// A context that moves every object at each poll that reaches it, and keeps the last backtrace.
#[repr(C)]
struct Machine<'l> {
    thread: Thread,
    loaded: &'l Loaded,
    backtrace: RefCell<Vec<String>>,
    polls: Cell<u32>,
}

impl<'l> Machine<'l> {
    fn new(loaded: &'l Loaded) -> Self {
        Machine {
            thread: Thread::for_target(loaded.object.target()),
            loaded,
            backtrace: RefCell::default(),
            polls: Cell::new(0),
        }
    }

    fn call_with(&self, name: &str, arguments: Arguments<'_>) -> Result<Results, Trap> {
        let code = self.loaded.code();
        // SAFETY: the tests pass what their functions take, and run each machine on one thread.
        unsafe { self.thread.call(&self.loaded.describe(name, &code, self), arguments) }
    }

    fn call(&self, name: &str, arguments: &[u64]) -> Result<u64, Trap> {
        self.call_with(name, Arguments::integers(arguments)).map(|results| results.general[0])
    }

    fn stack(&self) -> Stack<'_> {
        // SAFETY: the tests ask only at a safepoint, and drop the result there.
        unsafe { self.thread.stack() }
    }
}

impl Host for Machine<'_> {
    fn poll(&self, _: &Thread) -> Result<(), Trap> {
        self.polls.update(|polls| polls + 1);
        move_cells([self.stack()]);
        Ok(())
    }

    fn trap(&self, _: &Trap, backtrace: Backtrace<'_>) {
        let name = |function: u32| &self.loaded.names[function as usize];
        let frames =
            backtrace.map(|it| format!("{}:{}", name(it.function), it.position.unwrap_or(0)));
        self.backtrace.replace(frames.collect());
    }

    fn wait(&self) {
        std::thread::yield_now();
    }
}

const POISON: u64 = 0xdead_dead_dead_dead;

/// The object of these tests: one word, which is never freed.
extern "sysv64" fn cell(number: u64) -> *mut u64 {
    Box::into_raw(Box::new(number))
}

/// Moves the cells that `stacks` refer to, poisons where they were, and counts them.
fn move_cells<'s>(stacks: impl IntoIterator<Item = Stack<'s>>) -> usize {
    let mut moved = HashMap::new();
    for mut stack in stacks {
        stack.visit_roots(|root| {
            // SAFETY: every reference in these tests points at a cell.
            let copy = || cell(unsafe { (*root as *mut u64).replace(POISON) }) as usize;
            *root = *moved.entry(*root).or_insert_with(copy);
        });
    }
    moved.len()
}

extern "sysv64" fn gc(machine: &Machine<'_>) -> u64 {
    move_cells([machine.stack()]) as u64
}
