//! A heap as a language's runtime has it: with tagged values, globals, and several threads that take turns.

use std::mem::offset_of;
use std::num::NonZeroU64;

use stillpoint_alloc::System;
use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::ir::BinaryOp::{Add, Offset};
use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{Access, Builder, CallKind, Declaration, Module, Strategy, Tags};
use stillpoint_runtime::heap::{Config, Emitter, Heap, Layout};
use stillpoint_runtime::{Arguments, Host, Thread, Trap};

use crate::{Loaded, TIERS};

/// A link and a number.
const NODE: Layout = Layout { refs: 1, head: 1, address: false, ..Layout::NUMBERS };
const WORD: Access = Access::BITS_64;
const DEPTH: u64 = 30;

#[repr(C)]
struct Coroutine<'l> {
    thread: Thread,
    heap: *mut Heap<'static>,
    /// A remembered root.
    global: *mut usize,
    loaded: &'l Loaded,
}

impl Coroutine<'_> {
    fn run(&self, depth: u64) -> Result<u64, Trap> {
        let code = self.loaded.code();
        let call = self.loaded.describe("nest", &code, self);
        // SAFETY: the function takes one integer, and was emitted for this struct.
        unsafe { self.thread.call(&call, Arguments::integers(&[depth])) }.map(|it| it.general[0])
    }
}

impl Host for Coroutine<'_> {
    fn poll(&self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: this is the one thread that runs, and it is at a poll.
        unsafe { (*self.heap).poll(thread) }
    }
}

/// Runs `nest(depth - 1)` on another thread. The last one makes garbage instead.
extern "sysv64" fn spawn(parent: &Coroutine<'_>, depth: u64) -> u64 {
    let child = Coroutine { thread: Thread::new(), ..*parent };
    // SAFETY: the parent waits in this host function, and only the child uses the heap meanwhile.
    unsafe {
        let parked = (*parent.heap).park(&parent.thread).unwrap();
        let sum = if depth > 0 { child.run(depth - 1).unwrap() } else { 0 };
        for _ in 0..if depth.is_multiple_of(10) { 100 } else { 0 } {
            (*parent.heap).allocate(&child.thread, 4000, 0).unwrap();
            (*parent.heap).start_cycle();
            (*parent.heap).idle(&child.thread);
        }
        (*parent.heap).verify(&child.thread).unwrap();
        (*parent.heap).unpark(parked);
        // The two take turns, so that a stack is parked where the marker has already been.
        for _ in 0..10 {
            (*parent.heap).allocate(&parent.thread, 16, 0).unwrap();
            let parked = (*parent.heap).park(&parent.thread).unwrap();
            (*parent.heap).allocate(&child.thread, 16, 0).unwrap();
            (*parent.heap).unpark(parked);
        }
        sum
    }
}

/// `nest(depth)` leaves `depth` in a node that only its stack leads to, and in one that the global does
/// until the next call replaces it. It adds both to what `spawn` gives.
fn build(tags: Tags) -> Result<Module<'static>, OutOfMemory> {
    let mut module = Module::new(&System);
    let mut strategy = Strategy::default();
    strategy.tags = tags;
    let strategy = module.add_strategy(strategy)?;
    let heap =
        Emitter::indirect(&mut module, offset_of!(Coroutine<'_>, heap) as i32)?.with_tags(tags);
    let signature = module.add_signature(&[I64.into(), I64.into()], &[I64])?;
    let spawn = Declaration::import(signature, CallKind::Host, spawn as *const () as u64);
    let spawn = module.declare("spawn", spawn)?;
    let declaration = Declaration::new(module.add_signature(&[I64.into()], &[I64])?);
    let nest = module.declare("nest", declaration.with_strategy(strategy))?;

    let mut b = Builder::new(&mut module, nest)?;
    let (depth, size) = (b.params(b.entry())[0], b.i64(16)?);
    let untag = (tags.pattern() as i64).wrapping_neg();
    let holder = heap.allocate(&mut b, size, 0, &NODE)?;
    let [own, shared] = [(); 2].map(|()| {
        let node = heap.allocate(&mut b, size, 0, &NODE)?;
        let fields = b.binary_imm(Offset, node, untag)?;
        b.store(WORD, fields, 8, depth).map(|()| node)
    });
    let (own, shared, fields) = (own?, shared?, b.binary_imm(Offset, holder, untag)?);
    b.store(WORD, fields, 0, own)?;
    heap.barrier(&mut b, fields, fields, 0, own)?;
    let global = b.load(I64, WORD, b.context(), offset_of!(Coroutine<'_>, global) as i32)?;
    b.store(WORD, global, 0, shared)?;
    heap.root_barrier(&mut b, global, 0, shared)?;

    let call = b.call(spawn, &[b.context(), depth])?;
    let mut sum = b.result(call, 0);
    for link in [fields, global] {
        let node = b.load(Ref, WORD, link, 0)?;
        let fields = b.binary_imm(Offset, node, untag)?;
        let number = b.load(I64, WORD, fields, 8)?;
        sum = b.binary(Add, sum, number)?;
    }
    b.ret(&[sum])?;
    b.finish()?;
    Ok(module)
}

#[test]
fn tagged_objects_survive_on_the_stacks_of_parked_threads() {
    for tags in [Tags::NONE, Tags::new(1, 1), Tags::new(0xfffc << 48, 0xfffc << 48)] {
        for (tier, stress) in TIERS.into_iter().flat_map(|tier| [0, 1, 5].map(|it| (tier, it))) {
            let mut config = Config::new(8 << 20);
            (config.tags, config.stress) = (tags, NonZeroU64::new(stress));
            // The marker comes to this range after the stacks, and stress often leaves it there.
            let (mut heap, mut words) = (Heap::new(&System, config, &[NODE]).unwrap(), [0; 4096]);
            let (global, loaded) = (words.as_mut_ptr(), Loaded::new(build(tags).unwrap(), tier));
            // SAFETY: the words last for as long as the heap is used.
            unsafe { heap.add_roots(global, 4096, &Layout { head: 0, period: 1, ..NODE }, true) }
                .unwrap();
            let first =
                Coroutine { thread: Thread::new(), heap: &raw mut heap, global, loaded: &loaded };
            // By the time that any call reads the global, the innermost has left 0 there.
            assert_eq!(first.run(DEPTH), Ok(DEPTH * (DEPTH + 1) / 2), "{tags:?} {tier:?} {stress}");
            assert!(heap.stats().cycles > 0 && heap.stats().moved_objects > 2 * DEPTH);
        }
    }
}
