//! Compiled IR, under the runtime's collector. This is all that it takes to embed
//! `stillpoint-codegen` and `stillpoint-runtime`.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::arch::naked_asm;
use core::cell::{Cell, RefCell};
use core::time::Duration;

use stillpoint_alloc::{ExecutableCode, WritableCode};
use stillpoint_codegen::ir::{Func, Type};
use stillpoint_codegen::tables::{LineTable, SourceFrame, StackMaps};
use stillpoint_codegen::{Compiler, Object, Options, Target, Tier};
use stillpoint_runtime::heap::{Config, Heap, Layout};
use stillpoint_runtime::{Arguments, Backtrace, Call, Code, Host, Results, Thread, Trap};

use super::interface::{
    BACKTRACE_FRAMES, IrImport, LinkedModule, MAX_REFERENCES, TOO_MANY_REFERENCES, fault_in,
    object_size, print_number,
};
use crate::environment::{Environment, require_unchecked, supervised};
use crate::program::{CallResult, CodeParts, Executable};
use crate::protocol::{CodeStats, CollectorStats, LoadOptions, RequestError};

/// What the imports work on. The context register points at its `thread`, and so at all of it.
#[repr(C)]
struct ImportContext {
    thread: Thread,
    heap: RefCell<Heap<'static>>,
    print: Box<dyn Fn(u64)>,
    backtrace: RefCell<Vec<SourceFrame>>,
    /// Why an import has ended the call. A fault's kind cannot say, since all kinds are the program's.
    misuse: Cell<Option<&'static str>>,
}

struct CompiledIr<E: 'static> {
    environment: &'static E,
    context: Box<ImportContext>,
    code: ExecutableCode<'static>,
    object: Object<'static>,
    /// Of all the module's functions.
    names: Vec<String>,
    /// Each with the type of its first result.
    entries: Vec<(Func, Option<Type>)>,
}

pub fn load<E: Environment>(
    environment: &'static E,
    LinkedModule { mut module, entries, imports }: LinkedModule,
    tier: Tier,
    options: &LoadOptions,
) -> Result<(Box<dyn Executable>, CodeStats), RequestError> {
    require_unchecked(environment)?;
    for (function, import) in imports {
        module.declaration_mut(function).address = Some(address_of(import));
    }
    let names = module.functions().map(|function| module.name(function).into()).collect();
    let results = |function| module.signature(module.declaration(function).signature).results();
    let entries = entries.into_iter().map(|it| (it, results(it).first().copied())).collect();
    let (instructions, target) = (module.instruction_count(), environment.target(options));
    let compiler = Compiler::new(environment.allocator(), target, Options::new(tier));
    let (compiled, compile_time) = E::timed(|| {
        let object = compiler.compile(&mut module);
        let object = object.map_err(|error| RequestError::refused(error.in_module(&module)))?;
        install(environment, &object).map(|code| (code, object))
    });
    let ((code, object), context) = (compiled?, ImportContext::new(environment, &target, options)?);
    let stats = CodeStats::of(instructions, &object, compile_time);
    Ok((Box::new(CompiledIr { environment, context, code, object, names, entries }), stats))
}

fn install(
    environment: &'static impl Environment,
    object: &Object<'_>,
) -> Result<ExecutableCode<'static>, RequestError> {
    let code = WritableCode::new(environment.code_memory(), object.code_size());
    let mut code = code.map_err(RequestError::refused)?;
    let address = code.address() as u64;
    object.write_code(code.bytes_mut(), address).map_err(RequestError::refused)?;
    code.seal().map_err(RequestError::refused)
}

impl<E: Environment> Executable for CompiledIr<E> {
    fn call(
        &mut self,
        _: usize,
        entry: usize,
        memory: &mut [u8],
        timeout: Option<Duration>,
    ) -> CallResult {
        let (function, result) = self.entries[entry];
        let (address, thread) = (self.code.address(), &self.context.thread);
        let maps = StackMaps::open(self.object.stack_maps()).map_err(RequestError::refused)?;
        let lines = LineTable::open(self.object.lines()).map_err(RequestError::refused)?;
        let offset = self.object.function_offset(function).expect("an entry has code");
        let call = Call {
            function: address + offset as usize,
            code: &[Code::new(address, self.object.code_size(), maps, lines)],
            stack_bytes: E::PROGRAM_STACK,
            host: &*self.context,
        };
        let arguments = [memory.as_mut_ptr() as u64, memory.len() as u64];
        // SAFETY: an entry takes at most these two integers. By the obligations of `Environment` it
        // has a larger stack, and is vouched for, since `load` required that.
        let run = || unsafe { thread.call(&call, Arguments::integers(&arguments)) };
        let outcome = supervised(self.environment, timeout, &|| thread.cancel(), run);
        thread.clear_cancel();
        first(outcome.map_err(|trap| self.explain(trap))?, result)
            .ok_or_else(|| RequestError::fault("a host without SSE cannot read a float"))
    }

    fn collect(&mut self) {
        collect(&self.context);
    }

    fn collector_stats(&self) -> CollectorStats {
        self.context.heap.borrow().stats().into()
    }

    fn code(&self) -> Option<CodeParts<'_>> {
        let (stack_maps, lines) = (self.object.stack_maps(), self.object.lines());
        Some(CodeParts { bytes: self.code.bytes(), stack_maps, lines, names: self.names.clone() })
    }
}

impl<E> CompiledIr<E> {
    fn explain(&self, trap: Trap) -> RequestError {
        let what = match self.context.misuse.take() {
            Some(misuse) => misuse.into(),
            None if trap == Trap::Cancelled => "timeout".into(),
            None => trap.to_string(),
        };
        let frames = self.context.backtrace.take().into_iter();
        fault_in(what, frames.map(|it| (&*self.names[it.function as usize], it.position)))
    }
}

/// The bits of the first result, which has the type `ty`, if this host has its register.
fn first(results: Results, ty: Option<Type>) -> Option<u64> {
    Some(match ty {
        None => 0,
        Some(Type::I32) => (results.general[0] as u32).into(),
        Some(Type::I64 | Type::Ref) => results.general[0],
        Some(Type::F32) => (results.sse.first()?[0] as u32).into(),
        Some(_) => results.sse.first()?[0],
    })
}

impl ImportContext {
    /// Not inlined, so that its large frame is not on the stack during the compile.
    #[inline(never)]
    fn new<E: Environment>(
        environment: &'static E,
        target: &Target,
        options: &LoadOptions,
    ) -> Result<Box<Self>, RequestError> {
        let mut config = Config::new(options.heap);
        config.stress = options.gc_stress.map(Into::into);
        config.clock = Some(|| E::cpu_time().as_nanos() as u64);
        config.barriers = false;
        // Up to the limit, the index of an object's layout is its number of references. The next layout is
        // references throughout.
        let references = Layout { refs: u64::MAX, ..Layout::NUMBERS };
        let leading = (0..=MAX_REFERENCES as u8).map(|head| Layout { head, ..references });
        let layouts: Vec<Layout> = leading.chain([Layout { period: 1, ..references }]).collect();
        let heap = Heap::new(environment.allocator(), config, &layouts);
        let heap = heap.map_err(RequestError::refused)?.into();
        let thread = Thread::for_target(target);
        thread.set_polling(config.stress.is_some());
        let print = Box::new(|value| print_number(environment, value));
        let (backtrace, misuse) = Default::default();
        Ok(Box::new(ImportContext { thread, heap, print, backtrace, misuse }))
    }
}

impl Host for ImportContext {
    fn poll(&self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: the thread is at a poll.
        unsafe { self.heap.borrow_mut().poll(thread) }
    }

    fn trap(&self, _: &Trap, backtrace: Backtrace<'_>) {
        self.backtrace.replace(backtrace.take(BACKTRACE_FRAMES).collect());
    }
}

/// The address of a stub that calls the import with the context register as its first argument.
fn address_of(import: IrImport) -> u64 {
    macro_rules! with_context {
        ($function:ident) => {{
            #[unsafe(naked)]
            extern "sysv64" fn stub() {
                naked_asm!("mov rdx, rsi", "mov rsi, rdi", "mov rdi, r15", "jmp {}", sym $function)
            }
            stub as *const () as u64
        }};
    }
    match import {
        IrImport::New => with_context!(new),
        IrImport::Collect => with_context!(collect),
        IrImport::Throw => with_context!(throw),
        IrImport::Print => with_context!(print),
    }
}

extern "sysv64" fn new(context: &ImportContext, references: u64, words: u64) -> *mut u8 {
    let layout = references.min(MAX_REFERENCES + 1) as u32;
    let object = match object_size(references, words) {
        // SAFETY: `@new` is declared `host`, so its call is a safepoint, at which we may collect.
        Some(size) => unsafe { context.heap.borrow_mut().allocate(&context.thread, size, layout) },
        None => {
            context.misuse.set(Some(TOO_MANY_REFERENCES));
            Err(Trap::Fault { kind: 0, site: 0, details: [0; 2] })
        }
    };
    object.map(|object| object.as_ptr()).unwrap_or_else(|trap| {
        // SAFETY: `@new` is declared `host`, so it may end the call.
        unsafe { context.thread.raise(trap) };
        core::ptr::null_mut()
    })
}

extern "sysv64" fn collect(context: &ImportContext) {
    // SAFETY: the thread is at the safepoint of a call of `@gc`, or is in no call.
    unsafe { context.heap.borrow_mut().collect(&context.thread) }
}

extern "sysv64" fn throw(context: &ImportContext, value: u64) {
    // SAFETY: `@throw` is declared `host`, and the program vouches for the value's type.
    unsafe { context.thread.throw(value) }
}

extern "sysv64" fn print(context: &ImportContext, value: u64) {
    (context.print)(value);
}
