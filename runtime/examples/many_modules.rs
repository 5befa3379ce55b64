//! Times the walk of a stack on which each frame is in a module of its own.
//!
//! `cargo run --release -p stillpoint-runtime --features registry --example many_modules`

use std::cell::Cell;
use std::error::Error;
use std::time::{Duration, Instant};

use stillpoint_alloc::{CodeHeap, System};
use stillpoint_codegen::ir::{Builder, CallKind, Declaration, Module, Type};
use stillpoint_codegen::{Compiler, Options, Target};
use stillpoint_runtime::{Arguments, Call, Host, Installed, Registry, Thread};

const WALKS: usize = 20;

#[repr(C)]
struct Walker<'r> {
    thread: Thread,
    registry: &'r Registry<'r>,
    fastest: Cell<Duration>,
}

impl Host for Walker<'_> {
    fn registry(&self) -> Option<&Registry<'_>> {
        Some(self.registry)
    }
}

extern "sysv64" fn walk(walker: &Walker<'_>) {
    for _ in 0..WALKS {
        let (start, mut roots) = (Instant::now(), 0);
        // SAFETY: this is a host function, and it changes no root.
        unsafe { walker.thread.stack() }.visit_roots(|_| roots += 1);
        walker.fastest.update(|fastest| fastest.min(start.elapsed()));
        assert_eq!(roots, walker.registry.len());
    }
}

/// Installs a function that holds its reference across a call of `callee`, and gives its address too.
fn install<'r>(
    registry: &'r Registry<'r>,
    (kind, callee): (CallKind, usize),
) -> Result<(Installed<'r>, usize), Box<dyn Error>> {
    let mut module = Module::new(&System);
    let signature = module.add_signature(&[Type::I64.into(), Type::Ref.into()], &[Type::Ref])?;
    let callee = module.declare("callee", Declaration::import(signature, kind, callee as u64))?;
    let function = module.declare("function", Declaration::new(signature))?;
    let mut b = Builder::new(&mut module, function)?;
    let object = b.params(b.entry())[1];
    b.call(callee, &[b.context(), object])?;
    b.ret(&[object])?;
    b.finish()?;
    let object =
        Compiler::new(&System, Target::native(), Options::default()).compile(&mut module)?;
    let installed = registry.install(&object, 0)?;
    let address = installed.address(function).ok_or("the function was left out")?;
    Ok((installed, address))
}

fn main() -> Result<(), Box<dyn Error>> {
    let code = CodeHeap::mapped(16 << 20)?;
    let registry = Registry::new(&System, &code);
    let (mut modules, mut top) = (Vec::new(), (CallKind::Host, walk as *const () as usize));
    for count in [100, 1_000, 10_000] {
        while modules.len() < count {
            let (installed, address) = install(&registry, top)?;
            modules.push(installed);
            top = (CallKind::Compiled, address);
        }
        let fastest = Cell::new(Duration::MAX);
        let walker = Walker { thread: Thread::new(), registry: &registry, fastest };
        let call = Call { function: top.1, code: &[], stack_bytes: 2 << 20, host: &walker };
        // SAFETY: the function takes a number, and a reference that nothing reads through.
        unsafe { walker.thread.call(&call, Arguments::integers(&[0, 8])) }?;
        let time = walker.fastest.get();
        println!("{count} modules: {time:?} a walk, {:?} a frame", time / count as u32);
    }
    Ok(())
}
