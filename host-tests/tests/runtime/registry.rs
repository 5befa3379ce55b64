//! Code that is added, patched and removed while calls run.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stillpoint_alloc::{Budget, CodeHeap, FailNth, MappedCode, System};
use stillpoint_codegen::ir::{Data, Func};
use stillpoint_codegen::{Compiler, Object, Options, Target, Tier, text};
use stillpoint_runtime::{Arguments, Call, Host, InstallError, Installed, Registry, Thread};

use crate::{STACK_BYTES, cell, move_cells};

/// `@f` holds a cell across a call through `$callee`, which is 0 until `@link` has been asked for one.
struct Lazy {
    object: Object<'static>,
    function: Func,
    callee: Data,
}

fn compile(tier: Tier) -> Lazy {
    let source = format!(
        "data $callee [0, 0, 0, 0, 0, 0, 0, 0, 0]
        import @cell(i64) -> ref leaf at {:#x}
        import @link(i64, i64) -> i64 host at {:#x}
        func @f(depth: i64) -> i64 {{
            object = call @cell(depth)
            known: i64 = load [$callee]
            branch known, linked(known), unknown
        unknown:
            found = call @link(context, depth)
            branch found, linked(found), done(0)
        linked(callee: i64):
            less = sub depth, 1
            below = call callee(less) as (i64) -> i64
            jump done(below)
        done(rest: i64):
            own: i64 = load [object]
            sum = add own, rest
            return sum
        }}",
        cell as *const () as usize, link as *const () as usize,
    );
    let mut module = text::parse(&source, &System).unwrap();
    let compiler = Compiler::new(&System, Target::native(), Options::new(tier));
    let (function, callee) = (module.find("f").unwrap(), module.data_objects().next().unwrap());
    Lazy { object: compiler.compile(&mut module).unwrap(), function, callee }
}

#[repr(C)]
struct Linker<'r> {
    thread: Thread,
    registry: &'r Registry<'r>,
    lazy: &'r Lazy,
    /// The caller of each comes before it, and its id is its depth.
    chain: RefCell<Vec<Installed<'r>>>,
}

impl Host for Linker<'_> {
    fn registry(&self) -> Option<&Registry<'_>> {
        Some(self.registry)
    }
}

impl<'r> Linker<'r> {
    fn new(registry: &'r Registry<'r>, lazy: &'r Lazy, depth: u64) -> Self {
        let chain = RefCell::new(vec![registry.install(&lazy.object, depth).unwrap()]);
        Linker { thread: Thread::new(), registry, lazy, chain }
    }

    fn call(&self, depth: u64) -> u64 {
        let function = self.chain.borrow()[0].address(self.lazy.function).unwrap();
        let call = Call { function, code: &[], stack_bytes: STACK_BYTES, host: self };
        // SAFETY: the function takes a number, and all the code stays installed.
        unsafe { self.thread.call(&call, Arguments::integers(&[depth])) }.unwrap().general[0]
    }
}

/// Collects, and then gives the innermost frame's module a callee, unless that is at depth 0.
extern "sysv64" fn link(linker: &Linker<'_>, depth: u64) -> usize {
    let mut chain = linker.chain.borrow_mut();
    // SAFETY: this is a host function.
    let stack = unsafe { linker.thread.stack() };
    assert!(stack.frames().map(|frame| frame.code_id()).eq(depth..depth + chain.len() as u64));
    assert_eq!(move_cells([stack]), chain.len());
    let Some(below) = depth.checked_sub(1) else { return 0 };
    let callee = linker.registry.install(&linker.lazy.object, below).unwrap();
    let address = callee.address(linker.lazy.function).unwrap();
    assert!(chain.last().unwrap().patch(linker.lazy.callee, 0, address as u64));
    chain.push(callee);
    address
}

#[test]
fn threads_install_patch_and_remove_code_during_calls() {
    let (heap, lazy) = (CodeHeap::mapped(1 << 20).unwrap(), [Tier::Opt, Tier::Fast].map(compile));
    let (registry, is_over) = (Registry::new(&System, &heap), AtomicBool::new(false));
    let work = |lazy| {
        for _ in 0..5 {
            let linker = Linker::new(&registry, lazy, 40);
            // The second call finds every callee patched in.
            assert_eq!([linker.call(40), linker.call(40)], [820; 2]);
            assert_eq!(linker.chain.borrow().len(), 41);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                drop([0, 1].map(|id| registry.install(&lazy[0].object, id).unwrap()));
            }
        });
        let workers = lazy.each_ref().map(|lazy| scope.spawn(|| work(lazy)));
        let results = workers.map(|worker| worker.join());
        is_over.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
    assert!(registry.is_empty() && heap.used() == 0);
}

#[test]
fn small_modules_share_pages_until_the_heap_is_full() {
    let (heap, lazy) = (CodeHeap::mapped(64 << 10).unwrap(), compile(Tier::Opt));
    let registry = Registry::new(&System, &heap);
    let all: Vec<_> = (0..).map_while(|id| registry.install(&lazy.object, id).ok()).collect();
    assert!(all.len() * lazy.object.code_size() > 40 << 10, "{}", all.len());
    assert_eq!(registry.install(&lazy.object, 0).err(), Some(InstallError::NoCodeMemory));
    assert_eq!(registry.len(), all.len());
}

#[test]
fn a_patch_needs_a_whole_aligned_word_in_memory_that_stays_writable() {
    let (heap, lazy) = (CodeHeap::mapped(64 << 10).unwrap(), compile(Tier::Fast));
    let (shared, sealed) = (Registry::new(&System, &heap), Registry::new(&System, &MappedCode));
    let [shared, sealed] = [&shared, &sealed].map(|it| it.install(&lazy.object, 0).unwrap());
    let offsets = [0, 1, 8, u32::MAX];
    assert_eq!(offsets.map(|at| shared.patch(lazy.callee, at, 0)), [true, false, false, false]);
    assert!(!sealed.patch(lazy.callee, 0, 0));
}

#[test]
fn an_install_that_runs_out_of_memory_leaves_nothing() {
    let (heap, lazy) = (CodeHeap::mapped(64 << 10).unwrap(), compile(Tier::Fast));
    let failures = (0..).take_while(|&nth| {
        let memory = Budget::unlimited(FailNth::new(System, nth));
        let error = Registry::new(&memory, &heap).install(&lazy.object, 0).err();
        assert_eq!((memory.live(), heap.used()), (0, 0));
        error.inspect(|&error| assert_eq!(error, InstallError::OutOfMemory)).is_some()
    });
    assert!(failures.count() >= 4);
}
