//! The JIT: when to compile, how to get into compiled code, and when to throw it away.
//!
//! A compiled function takes its frame's slots as arguments, and returns its result. Code that starts at
//! the head of a loop (on-stack replacement) is just such a function, with the locals as more arguments.

mod arithmetic;
mod calls;
mod deopt;
mod imports;
mod objects;
mod state;
mod translate;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use stillpoint_codegen::ir::Module;
use stillpoint_codegen::{Compiler, Error};
use stillpoint_mem::Memory;
use stillpoint_runtime::{Arguments, Call, Installed, Registry, Trap};

use self::deopt::DeoptTables;
use self::translate::Translator;
use crate::bytecode::{FunctionId, Name};
use crate::profile::EntryPoint;
use crate::value::Value;
use crate::vm::{Options, Vm};

/// The most slots in a frame that is entered at a loop.
const MAX_LOOP_SLOTS: usize = 1024;

/// Where some compiled code starts.
#[derive(Clone, Copy, PartialEq)]
pub struct Start {
    pub function: FunctionId,
    /// The position of a `Loop`, or `None` for the start of the function.
    pub head: Option<usize>,
}

/// What became of a frame that was offered to compiled code.
pub enum Outcome {
    NotCompiled,
    /// Its result has taken its place.
    Returned,
    /// Code that was entered at a loop has put the frame back, as it is at this instruction.
    GoOnAt(usize),
}

/// The result of one compile.
pub struct Code<'a> {
    start: Start,
    /// The globals whose stability it relies on.
    pub assumptions: BTreeSet<Name>,
    tables: DeoptTables,
    /// Nothing calls it any more, and it only waits for its frames to go.
    is_invalidated: Cell<bool>,
    _installed: Installed<'a>,
}

pub struct Jit<'a> {
    compiler: Option<Compiler<'a>>,
    memory: Memory<'a>,
    registry: &'a Registry<'a>,
    /// By the id that its frames report.
    code: RefCell<BTreeMap<u64, Rc<Code<'a>>>>,
    /// Where the interpreter goes on, when code that was entered at a loop returns [`Value::ABSENT`].
    resume_at: Cell<usize>,
    /// If guards are to fail at random: how many more may pass, and where that number comes from.
    guards_left: Cell<u32>,
    random: RefCell<fastrand::Rng>,
}

impl<'a> Jit<'a> {
    pub fn new(memory: Memory<'a>, registry: &'a Registry<'a>, options: &Options) -> Self {
        let compiler = options.compiler.filter(|_| options.target.sse);
        let mut random = fastrand::Rng::with_seed(options.failing_guards.unwrap_or(0));
        Jit {
            compiler: compiler.map(|it| Compiler::in_memory(memory, options.target, it)),
            memory,
            registry,
            code: RefCell::default(),
            resume_at: Cell::new(0),
            guards_left: Cell::new(deopt::random_guard_count(&mut random)),
            random: RefCell::new(random),
        }
    }
}

impl<'a> Vm<'a> {
    fn entry_point(&self, start: Start) -> &EntryPoint {
        let profile = &self.profiles[start.function];
        start.head.map_or(&profile.entry, |pc| &profile.sites[pc].entry)
    }

    /// Hands the frame at `base` to compiled code, if there is some or it is time to make some.
    #[inline]
    pub(crate) fn run_compiled(&self, start: Start, base: usize) -> Result<Outcome, Trap> {
        let entry = self.entry_point(start);
        if entry.address.get() == 0 {
            let (threshold, compiles) = (u64::from(self.options.threshold), entry.compiles.get());
            let heat = entry.heat.replace(entry.heat.get() + 1);
            if heat < (threshold + compiles) * (1 + compiles) || !self.compile(start, base) {
                return Ok(Outcome::NotCompiled);
            }
        }
        self.call_compiled(entry.address.get(), base)
    }

    #[inline(never)]
    fn call_compiled(&self, function: usize, base: usize) -> Result<Outcome, Trap> {
        let frame: Vec<u64> = (base..self.stack.len()).map(|it| self.stack.get(it).0).collect();
        self.stack.truncate(base);
        let call = Call { function, code: &[], stack_bytes: self.stack_left(), host: self };
        // SAFETY: the code was compiled for this `Vm` and for a frame of this size, and is in the registry
        // for as long as it has frames. `Vm::run` was promised the stack.
        let results = unsafe { self.thread.call(&call, Arguments::integers(&frame)) }?;
        if results.general[0] == Value::ABSENT.0 {
            return Ok(Outcome::GoOnAt(self.jit.resume_at.get()));
        }
        self.stack.push(Value(results.general[0]));
        Ok(Outcome::Returned)
    }

    /// Says whether there now is code. If not, the interpreter can go on without.
    #[inline(never)]
    fn compile(&self, start: Start, base: usize) -> bool {
        let Some(compiler) = &self.jit.compiler else { return false };
        let entry = self.entry_point(start);
        entry.heat.set(0);
        entry.compiles.update(|count| count + 1);
        let slots = self.stack.len() - base;
        let address = (slots <= MAX_LOOP_SLOTS).then(|| self.install(compiler, start, slots));
        entry.address.set(address.flatten().unwrap_or(0));
        self.stats.borrow_mut().refusals += u64::from(entry.address.get() == 0);
        entry.address.get() != 0
    }

    fn install(&self, compiler: &Compiler<'a>, start: Start, slots: usize) -> Option<usize> {
        let mut module = Module::in_memory(self.jit.memory);
        let (main, tables, assumptions) = Translator::run(self, &mut module, start, slots).ok()?;
        let object = match compiler.compile(&mut module) {
            Ok(object) => object,
            Err(Error::OutOfMemory | Error::TooLarge) => return None,
            Err(error) => panic!("the JIT has made bad IR: {}", error.in_module(&module)),
        };
        let mut stats = self.stats.borrow_mut();
        let installed = self.jit.registry.install(&object, stats.compiles).ok()?;
        let address = installed.address(main);
        let is_invalidated = Cell::new(false);
        let code = Code { start, assumptions, tables, is_invalidated, _installed: installed };
        self.jit.code.borrow_mut().insert(stats.compiles, Rc::new(code));
        stats.compiles += 1;
        stats.code_bytes += object.code_size() as u64;
        address
    }

    /// Sees to it that no more runs of the code that `is_stale` picks.
    pub(crate) fn invalidate_code(&self, is_stale: impl Fn(&Code<'a>) -> bool) {
        let mut all = self.jit.code.borrow_mut();
        let mut has_changed = false;
        for code in all.values().filter(|code| !code.is_invalidated.get() && is_stale(code)) {
            code.is_invalidated.set(true);
            self.entry_point(code.start).address.set(0);
            self.entry_point(code.start).heat.set(0);
            has_changed = true;
        }
        if !has_changed {
            return;
        }
        let mut in_use = BTreeSet::new();
        // SAFETY: the interpreter runs in no call or in a host function. `Host::deoptimize` gives the one
        // value that every compiled function returns.
        let are_all_invalidated = unsafe {
            self.thread.stack().invalidate(|frame| {
                in_use.insert(frame.code_id());
                all[&frame.code_id()].is_invalidated.get() && !frame.is_live_in()
            })
        };
        assert!(are_all_invalidated, "each call that can reach the interpreter has deopt state");
        all.retain(|id, code| !code.is_invalidated.get() || in_use.contains(id));
    }
}
