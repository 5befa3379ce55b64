//! Compiled IR, under the runtime's collector.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::arch::naked_asm;
use core::cell::RefCell;
use core::fmt::Write;
use core::time::Duration;

use stillpoint_alloc::{ExecutableCode, WritableCode};
use stillpoint_codegen::ir::{Func, Type};
use stillpoint_codegen::tables::{LineTable, SourceFrame, StackMaps};
use stillpoint_codegen::{self as codegen, Compiler, Object, Target};
use stillpoint_runtime::heap::{Config, Heap, Layout};
use stillpoint_runtime::{
    self as runtime, Arguments, Backtrace, Call, Host, Results, Thread, Trap,
};

use super::{Import, Linked, WORD};
use crate::engine::program::{Outcome, Program};
use crate::engine::{PROGRAM_STACK, Platform, UncheckedPermit, supervised, target, timed};
use crate::protocol::{Code, Failure, Figures, Options};

/// The most references in an object that also has plain words. Up to this, the index of an
/// object's layout is its number of references, and the next layout is references throughout.
const MAX_REFERENCES: u64 = 64;
/// The innermost frames that a fault shows.
const BACKTRACE: usize = 16;

/// What the context register points at.
#[repr(C)]
struct State {
    thread: Thread,
    heap: RefCell<Heap<'static>>,
    print: Box<dyn Fn(&str)>,
    backtrace: RefCell<Vec<SourceFrame>>,
}

struct Native<P: 'static> {
    platform: &'static P,
    state: Box<State>,
    code: ExecutableCode<'static>,
    object: Object<'static>,
    /// Of all the module's functions.
    names: Vec<String>,
    /// Each with the type of its first result.
    entries: Vec<(Func, Option<Type>)>,
}

pub(super) fn load<P: Platform>(
    platform: &'static P,
    Linked { mut module, entries, imports }: Linked,
    compiler: codegen::Options,
    options: &Options,
    _: UncheckedPermit,
) -> Result<(Box<dyn Program>, Figures), Failure> {
    for (function, import) in imports {
        module.declaration_mut(function).address = Some(address_of(import));
    }
    let names = module.functions().map(|function| module.name(function).into()).collect();
    let results = |function| module.signature(module.declaration(function).signature).results();
    let entries = entries.into_iter().map(|it| (it, results(it).first().copied())).collect();
    let instructions = module.instruction_count();
    let target = target(platform, options);
    let compiler = Compiler::new(platform.allocator(), target, compiler);
    let (compiled, compile_time) = timed(platform, || {
        let object = compiler.compile(&mut module);
        let object = object.map_err(|error| Failure::refused(error.in_module(&module)))?;
        install(platform, &object).map(|code| (code, object))
    });
    let ((code, object), state) = (compiled?, State::new(platform, &target, options)?);
    let figures = super::code_figures(instructions, Some((&object, compile_time)));
    Ok((Box::new(Native { platform, state, code, object, names, entries }), figures))
}

fn install(
    platform: &'static impl Platform,
    object: &Object<'_>,
) -> Result<ExecutableCode<'static>, Failure> {
    let mut code =
        WritableCode::new(platform.code_memory(), object.code_size()).map_err(Failure::refused)?;
    let address = code.address() as u64;
    object.write_code(code.bytes_mut(), address).map_err(Failure::refused)?;
    code.seal().map_err(Failure::refused)
}

impl<P: Platform> Program for Native<P> {
    fn call(&mut self, entry: usize, memory: &mut [u8], budget: Option<Duration>) -> Outcome {
        let (function, result) = self.entries[entry];
        let (address, thread) = (self.code.address(), &self.state.thread);
        let maps = StackMaps::open(self.object.stack_maps()).map_err(Failure::refused)?;
        let lines = LineTable::open(self.object.lines()).map_err(Failure::refused)?;
        let offset = self.object.function_offset(function).expect("an entry has code");
        let call = Call {
            function: address + offset as usize,
            code: &[runtime::Code::new(address, self.object.code_size(), maps, lines)],
            stack_bytes: PROGRAM_STACK,
            host: &*self.state,
        };
        let arguments = [memory.as_mut_ptr() as u64, memory.len() as u64];
        // SAFETY: an entry takes at most these two integers, the platform gives it a larger stack,
        // and `load` had the permit by which the IR is vouched for.
        let run = || unsafe { thread.call(&call, Arguments::integers(&arguments)) };
        let outcome = supervised(self.platform, budget, &|| thread.cancel(), run);
        thread.clear_cancel();
        outcome.map(|results| first(results, result)).map_err(|trap| self.explain(trap))
    }

    fn collect(&mut self) {
        collect(&self.state);
    }

    fn add_heap_figures(&self, figures: &mut Figures) {
        let heap = self.state.heap.borrow().stats();
        figures.add([
            ("collections", heap.collections),
            ("moved_objects", heap.moved_objects),
            ("max_pause_ns", heap.max_pause_ns),
            ("heap_used_bytes", heap.object_bytes),
            ("heap_held_bytes", heap.held_bytes),
        ]);
    }

    fn code(&self) -> Result<Code, Failure> {
        let parts = [self.code.bytes(), self.object.stack_maps(), self.object.lines()];
        Code::copy(parts, self.names.clone())
    }
}

impl<P> Native<P> {
    fn explain(&self, trap: Trap) -> Failure {
        let mut text = if trap == Trap::Cancelled { "timeout".into() } else { trap.to_string() };
        for frame in self.state.backtrace.take() {
            let line = frame.position.map(|line| format!(" at line {line}")).unwrap_or_default();
            let _ = write!(text, "\n  in @{}{line}", self.names[frame.function as usize]);
        }
        Failure::Fault(text)
    }
}

/// The bits of the first result, which has the type `ty`.
fn first(results: Results, ty: Option<Type>) -> u64 {
    match ty {
        None => 0,
        Some(Type::I32) => (results.general[0] as u32).into(),
        Some(Type::I64 | Type::Ref) => results.general[0],
        Some(Type::F32) => (results.sse[0][0] as u32).into(),
        Some(_) => results.sse[0][0],
    }
}

impl State {
    #[inline(never)]
    fn new<P: Platform>(
        platform: &'static P,
        target: &Target,
        options: &Options,
    ) -> Result<Box<State>, Failure> {
        let mut config = Config::new(options.heap);
        config.stress = options.gc_stress.map(Into::into);
        config.clock = Some(|| P::cpu_time().as_nanos() as u64);
        config.barriers = false;
        let references = Layout { refs: u64::MAX, ..Layout::NUMBERS };
        let leading = (0..=MAX_REFERENCES as u8).map(|head| Layout { head, ..references });
        let layouts: Vec<Layout> = leading.chain([Layout { period: 1, ..references }]).collect();
        let heap = Heap::new(platform.allocator(), config, &layouts).map_err(Failure::refused)?;
        let thread = Thread::for_target(target);
        thread.set_polling(config.stress.is_some());
        let print = Box::new(|line: &str| platform.print(line));
        Ok(Box::new(State { thread, heap: heap.into(), print, backtrace: RefCell::default() }))
    }
}

impl Host for State {
    fn poll(&self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: the thread is at a poll.
        unsafe { self.heap.borrow_mut().poll(thread) }
    }

    fn trap(&self, _: &Trap, backtrace: Backtrace<'_>) {
        self.backtrace.replace(backtrace.take(BACKTRACE).collect());
    }
}

/// The address of a stub that calls the import with the context register as its first argument.
fn address_of(import: Import) -> u64 {
    macro_rules! with_state {
        ($function:ident) => {{
            #[unsafe(naked)]
            extern "sysv64" fn stub() {
                naked_asm!("mov rdx, rsi", "mov rsi, rdi", "mov rdi, r15", "jmp {}", sym $function)
            }
            stub as *const () as u64
        }};
    }
    match import {
        Import::New => with_state!(new),
        Import::Collect => with_state!(collect),
        Import::Throw => with_state!(throw),
        Import::Print => with_state!(print),
    }
}

extern "sysv64" fn new(state: &State, references: u64, words: u64) -> *mut u8 {
    let size = references.saturating_add(words).saturating_mul(WORD);
    let layout = references.min(MAX_REFERENCES + 1) as u32;
    let object = match references <= MAX_REFERENCES || words == 0 {
        // SAFETY: this is a host function that may collect.
        true => unsafe { state.heap.borrow_mut().allocate(&state.thread, size, layout) },
        false => Err(Trap::OutOfMemory),
    };
    object.map(|object| object.as_ptr()).unwrap_or_else(|trap| {
        // SAFETY: as above.
        unsafe { state.thread.raise(trap) };
        core::ptr::null_mut()
    })
}

extern "sysv64" fn collect(state: &State) {
    // SAFETY: this is a host function that may collect, or the thread is in no call.
    unsafe { state.heap.borrow_mut().collect(&state.thread) }
}

extern "sysv64" fn throw(state: &State, value: u64) {
    // SAFETY: this is a host function, and the program vouches for the value's type.
    unsafe { state.thread.throw(value) }
}

extern "sysv64" fn print(state: &State, value: u64) {
    (state.print)(&format!("{value:#x}"));
}
