//! The collector under compiled code, with its inline allocation and write barrier.

use std::cell::{Cell, UnsafeCell};
use std::mem::offset_of;
use std::num::NonZeroU64;

use stillpoint_alloc::{Allocator, Budget, FailNth, System};
use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::ir::BinaryOp::{Add, And, Offset, Shl, Sub};
use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{Access, Builder, Condition, Declaration, Module, Strategy};
use stillpoint_runtime::heap::{Config, Emitter, Handle, Heap, Layout, Stats};
use stillpoint_runtime::{Arguments, Call, Corruption, Host, STACK_RESERVE, Thread, Trap};
use stillpoint_tests::guard::forbid_global;
use stillpoint_tests::painted::stack_used_by;

use crate::{Loaded, TIERS};

/// A link and then numbers. The second also has an address, owners and an extra word.
const NODE: Layout = Layout { refs: 1, head: 1, address: false, ..Layout::NUMBERS };
const ARRAY: Layout = Layout { head: 0, period: 1, ..NODE };
const LAYOUTS: [Layout; 3] =
    [NODE, Layout { pairs: true, extra: true, address: true, ..NODE }, ARRAY];
const WORD: Access = Access::BITS_64;

#[repr(C)]
struct Instance<'a> {
    thread: Thread,
    heap: UnsafeCell<Heap<'a>>,
}

impl<'a> Instance<'a> {
    fn new(memory: &'a (impl Allocator + Sync), limit: usize, stress: u64) -> Result<Self, Trap> {
        let (thread, mut config) = (Thread::new(), Config::new(limit));
        config.stress = NonZeroU64::new(stress);
        thread.set_polling(stress != 0);
        Ok(Instance { thread, heap: Heap::new(memory, config, &LAYOUTS)?.into() })
    }

    fn call(&self, call: &Call<'_>, argument: u64) -> Result<u64, Trap> {
        // SAFETY: the functions take one integer, and were emitted for this struct.
        let call = || unsafe { self.thread.call(call, Arguments::integers(&[argument])) };
        forbid_global(call).map(|results| results.general[0])
    }

    fn run(&self, loaded: &Loaded, name: &str, argument: u64) -> Result<u64, Trap> {
        self.call(&loaded.describe(name, &loaded.code(), self), argument)
    }

    fn stats(&mut self) -> Stats {
        self.heap.get_mut().stats()
    }
}

impl Host for Instance<'_> {
    fn poll(&self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: the thread is at a poll, so compiled code is not using the heap.
        unsafe { (*self.heap.get()).poll(thread) }
    }
}

type Built<T = ()> = Result<T, OutOfMemory>;

/// `list(n)` appends nodes numbered from `n` down to a list, and then adds up their numbers.
fn list(b: &mut Builder<'_, '_>, heap: Emitter, varied: bool, barrier: bool) -> Built {
    let [append, grow, walk, visit, done] = [(); 5].map(|()| b.block().unwrap());
    let (count, size) = (b.params(b.entry())[0], b.i64(16)?);
    let head = heap.allocate(b, size, 0, &NODE)?;
    b.jump(append, &[head, count])?;

    b.switch_to(append);
    let (tail, left) = (b.param(append, Ref)?, b.param(append, I64)?);
    b.branch(left, (grow, &[]), (walk, &[head, left]))?;
    b.switch_to(grow);
    let more = b.binary_imm(And, left, 0x1087)?;
    let size = if varied { b.binary(Add, size, more)? } else { size };
    let node = heap.allocate(b, size, varied.into(), &LAYOUTS[usize::from(varied)])?;
    b.store(WORD, node, 8, left)?;
    b.store(WORD, tail, 0, node)?;
    if barrier {
        let slot = b.binary_imm(Offset, tail, 40)?;
        heap.barrier(b, tail, slot, -40, node)?;
    }
    let left = b.binary_imm(Sub, left, 1)?;
    b.jump(append, &[node, left])?;

    b.switch_to(walk);
    let (node, sum) = (b.param(walk, Ref)?, b.param(walk, I64)?);
    let is_node = b.compare_imm(Condition::Ne, node, 0)?;
    b.branch(is_node, (visit, &[]), (done, &[]))?;
    b.switch_to(visit);
    let (next, number) = (b.load(Ref, WORD, node, 0)?, b.load(I64, WORD, node, 8)?);
    let more = b.binary(Add, sum, number)?;
    b.jump(walk, &[next, more])?;
    b.switch_to(done);
    b.ret(&[sum])
}

/// `dive(size)` allocates in every frame of an endless recursion.
fn dive(b: &mut Builder<'_, '_>, heap: Emitter) -> Built {
    let (size, this) = (b.params(b.entry())[0], b.module().find("dive").unwrap());
    let node = heap.allocate(b, size, 0, &NODE)?;
    b.call(this, &[size])?;
    let number = b.load(I64, WORD, node, 8)?;
    b.ret(&[number])
}

/// `spread(n)` fills an array of `n` links with one young node, backward and with no allocation.
/// `pass(n)` gives each link a node of its own instead, and then passes them around through the first link.
fn spread(b: &mut Builder<'_, '_>, heap: Emitter, passes: bool, barrier: bool) -> Built {
    let (count, small) = (b.params(b.entry())[0], b.i64(16)?);
    let size = b.binary_imm(Shl, count, 3)?;
    let (array, node) = (heap.allocate(b, size, 2, &ARRAY)?, heap.allocate(b, small, 0, &NODE)?);
    for round in 0..if passes { 8 } else { 1 } {
        let (next, done) = (b.block()?, b.block()?);
        b.jump(next, &[size])?;
        b.switch_to(next);
        let end = b.param(next, I64)?;
        let at = b.binary_imm(Sub, end, 8)?;
        let slot = b.binary(Offset, array, at)?;
        let value = match round {
            0 if passes => heap.allocate(b, small, 0, &NODE)?,
            0 => node,
            _ => b.load(Ref, WORD, array, 0)?,
        };
        if round > 0 {
            let taken = b.load(Ref, WORD, slot, 0)?;
            b.store(WORD, array, 0, taken)?;
            if barrier {
                heap.barrier(b, array, array, 0, taken)?;
            }
        }
        b.store(WORD, slot, 0, value)?;
        heap.barrier(b, array, slot, 0, value)?;
        b.branch(at, (next, &[at]), (done, &[]))?;
        b.switch_to(done);
    }
    b.ret(&[count])
}

fn each_tier() -> [Loaded; 2] {
    let build = || -> Built<Module<'static>> {
        let mut module = Module::new(&System);
        let heap = Emitter::new(&mut module, offset_of!(Instance<'_>, heap) as i32)?;
        let strategy = module.add_strategy(Strategy::default())?;
        let declaration = Declaration::new(module.add_signature(&[I64.into()], &[I64])?);
        for name in ["list", "varied", "unrecorded", "dive", "spread", "pass", "pass_unrecorded"] {
            let function = module.declare(name, declaration.with_strategy(strategy))?;
            let mut b = Builder::new(&mut module, function)?;
            match name {
                "dive" => dive(&mut b, heap)?,
                "spread" | "pass" | "pass_unrecorded" => {
                    spread(&mut b, heap, name != "spread", name == "pass")?
                }
                _ => list(&mut b, heap, name == "varied", name != "unrecorded")?,
            }
            b.finish()?;
        }
        Ok(module)
    };
    TIERS.map(|tier| Loaded::new(build().unwrap(), tier))
}

fn triangle(n: u64) -> u64 {
    n * (n + 1) / 2
}

#[test]
fn a_list_of_five_million_nodes_is_collected_on_a_stack_of_16_kib() {
    let [loaded, _] = each_tier();
    let (mut instance, code) = (Instance::new(&System, 256 << 20, 0).unwrap(), loaded.code());
    let (call, mut sum) = (loaded.describe("list", &code, &()), Ok(0));
    let used = stack_used_by(|| sum = instance.call(&call, 5_000_000));
    assert_eq!(sum, Ok(triangle(5_000_000)));
    assert!(used < 16 << 10, "{used} bytes");
    assert!(instance.stats().cycles >= 3 && instance.stats().full_collections == 0);
}

#[test]
fn the_reserve_covers_a_collection_at_the_stack_limit() {
    for (loaded, size) in each_tier().iter().zip([16, 10_000]) {
        let (instance, code) = (Instance::new(&System, 64 << 20, 1).unwrap(), loaded.code());
        let (mut call, mut outcome) = (loaded.describe("dive", &code, &instance), Ok(0));
        call.stack_bytes = 2048;
        let used = stack_used_by(|| outcome = instance.call(&call, size));
        assert_eq!(outcome, Err(Trap::StackOverflow));
        assert!((2048..2048 + STACK_RESERVE).contains(&used), "{used} bytes");
    }
}

#[test]
fn ten_million_calls_that_allocate_leave_memory_flat() {
    let (memory, [loaded, _]) = (Budget::unlimited(System), each_tier());
    let (instance, code) = (Instance::new(&memory, 256 << 20, 0).unwrap(), loaded.code());
    let call = loaded.describe("list", &code, &());
    let peak_after = |calls| {
        (0..calls).for_each(|_| assert_eq!(instance.call(&call, 2), Ok(3)));
        memory.peak()
    };
    let (early, late) = (peak_after(1_000_000), peak_after(9_000_000));
    assert!(early == late && late < 16 << 20, "{early} bytes, then {late}");
}

#[test]
fn objects_of_any_size_survive_with_and_without_stress() {
    for loaded in each_tier() {
        for (stress, count) in [(0, 8000), (997, 4500), (1, 100)] {
            let mut instance = Instance::new(&System, 128 << 20, stress).unwrap();
            assert_eq!(instance.run(&loaded, "varied", count), Ok(triangle(count)));
            assert!(instance.stats().moved_objects > count / 4);
        }
    }
}

#[test]
fn stress_catches_a_removed_write_barrier() {
    for loaded in each_tier() {
        let run = |name| Instance::new(&System, 1 << 20, 1)?.run(&loaded, name, 10);
        assert_eq!(run("list"), Ok(55));
        assert_eq!(run("unrecorded"), Err(Corruption::MissedBarrier.into()));
    }
}

#[test]
fn stress_catches_a_barrier_that_only_marking_needs() {
    // The array is a large object, which the marker can leave half scanned.
    for loaded in each_tier() {
        let run = |name| Instance::new(&System, 1 << 20, 40)?.run(&loaded, name, 1100);
        assert_eq!(run("pass"), Ok(1100));
        assert_eq!(run("pass_unrecorded"), Err(Corruption::MissedBarrier.into()));
    }
}

#[test]
fn the_barrier_has_a_poll_empty_its_buffer_in_time() {
    for loaded in each_tier() {
        let mut instance = Instance::new(&System, 64 << 20, 0).unwrap();
        assert_eq!(instance.run(&loaded, "spread", 1_000_000), Ok(1_000_000));
        assert_eq!(instance.run(&loaded, "pass", 300_000), Ok(300_000));
        let stats = instance.stats();
        assert!(stats.max_pause_work < 2 << 20 && stats.cycles > 0, "{stats:?}");
    }
}

#[test]
fn a_heap_that_expects_no_barriers_needs_none() {
    let ([loaded, _], mut config) = (each_tier(), Config::new(64 << 20));
    config.barriers = false;
    let heap = Heap::new(&System, config, &LAYOUTS).unwrap().into();
    let instance = Instance { thread: Thread::new(), heap };
    assert_eq!(instance.run(&loaded, "unrecorded", 50_000), Ok(triangle(50_000)));
}

#[test]
fn a_program_that_fills_its_heap_traps_and_can_run_again() {
    for loaded in each_tier() {
        let instance = Instance::new(&System, 1 << 20, 0).unwrap();
        for _ in 0..2 {
            assert_eq!(instance.run(&loaded, "list", u64::MAX), Err(Trap::OutOfMemory));
            assert_eq!(instance.run(&loaded, "dive", u64::MAX - 7), Err(Trap::OutOfMemory));
            assert_eq!(instance.run(&loaded, "list", 30_000), Ok(triangle(30_000)));
        }
    }
}

#[test]
fn any_allocation_of_a_run_may_fail() {
    let [loaded, _] = each_tier();
    for nth in 0.. {
        let memory = FailNth::new(Budget::unlimited(System), nth);
        let outcome =
            Instance::new(&memory, 64 << 20, 0).and_then(|it| it.run(&loaded, "varied", 4120));
        assert!(
            outcome == Ok(triangle(4120))
                || memory.has_failed() && outcome == Err(Trap::OutOfMemory)
        );
        assert_eq!(memory.inner().live(), 0);
        if !memory.has_failed() {
            assert!(nth > 20);
            break;
        }
    }
}

/// A host that cancels a call once it has been asked so many times, and lets it thrash for so many bytes.
struct Impatient {
    questions: Cell<usize>,
    bytes: Cell<usize>,
}

impl Host for Impatient {
    fn note_thrashing(&self, bytes: usize) {
        self.bytes.update(|left| left.saturating_sub(bytes));
    }

    fn is_cancelled(&self) -> bool {
        self.questions.update(|left| left.saturating_sub(1));
        self.questions.get() == 0
    }

    fn may_thrash(&self) -> bool {
        self.bytes.get() != 0
    }
}

/// A heap that was filled with numbered objects, of which every tenth has since been let go of. So only a
/// slide makes room for a large one.
fn with_scattered_garbage() -> (Instance<'static>, Vec<Handle>) {
    let (thread, mut config, mut held) = (Thread::new(), Config::new(4 << 20), Vec::new());
    (config.pause_work, config.reports_overwrites) = (128 << 10, true);
    let mut heap = Heap::new(&System, config, &LAYOUTS).unwrap();
    // SAFETY: the thread is in no call, and each object is new.
    unsafe {
        while let Ok(object) = heap.allocate(&thread, 200, 0) {
            object.cast::<usize>().add(1).write(held.len());
            held.push(heap.handle(object).unwrap());
        }
    }
    held.iter().step_by(10).for_each(|&handle| heap.release(handle));
    (Instance { thread, heap: heap.into() }, held)
}

#[test]
fn a_full_collection_stops_with_its_call_and_later_calls_finish_it() {
    let [loaded, _] = each_tier();
    // Marking takes 4 MiB of work. It is charged for only once it has found half of the heap live.
    for (questions, bytes, most_work) in [(12, usize::MAX, 512 << 10), (usize::MAX, 1, 2200 << 10)]
    {
        let (mut instance, held) = with_scattered_garbage();
        let mut slides = 0;
        let mut run = |words| {
            let host = Impatient { questions: questions.into(), bytes: bytes.into() };
            let before = instance.stats();
            let outcome = instance.call(&loaded.describe("spread", &loaded.code(), &host), words);
            // SAFETY: the thread is in no call.
            unsafe { instance.heap.get_mut().verify(&instance.thread) }.unwrap();
            let work = instance.stats().total_pause_work - before.total_pause_work;
            // The slide is one step, and so is done whole by one of the calls.
            slides += usize::from(work > most_work);
            // SAFETY: the thread is in no call.
            unsafe { instance.heap.get_mut().keep_up(&instance.thread) };
            (outcome, work)
        };
        for (words, expected) in [(12_000, Ok(12_000)), (82_000, Err(Trap::OutOfMemory))] {
            let mut outcomes = (0..200).map(|_| run(words).0).enumerate();
            let (stopped, outcome) = outcomes.find(|it| it.1 != Err(Trap::Cancelled)).unwrap();
            assert_eq!(outcome, expected);
            assert!(stopped > 1, "{stopped} calls were stopped");
        }
        assert_eq!(
            run(82_000),
            (Err(Trap::OutOfMemory), 0),
            "it knows that a collection is futile"
        );
        assert_eq!(slides, 2);
        for (number, &handle) in held.iter().enumerate().filter(|(number, _)| number % 10 != 0) {
            let object = instance.heap.get_mut().get(handle).unwrap();
            // SAFETY: the object is current.
            assert_eq!(unsafe { object.cast::<usize>().add(1).read() }, number);
        }
    }
}

fn run_briefly(instance: &Instance<'_>, loaded: &Loaded, words: u64) -> Result<u64, Trap> {
    let host = Impatient { questions: 12.into(), bytes: 1.into() };
    instance.call(&loaded.describe("spread", &loaded.code(), &host), words)
}

#[test]
fn the_collection_for_lost_stores_is_not_stopped() {
    let ([loaded, _], (mut instance, _)) = (each_tier(), with_scattered_garbage());
    // This host does not poll, so the barrier's buffer overflows.
    let outcome = instance.call(&loaded.describe("spread", &loaded.code(), &()), 12_000);
    instance.heap.get_mut().start_cycle();
    let before = instance.stats().full_collections;
    assert_eq!([outcome, run_briefly(&instance, &loaded, 2000)], [Ok(12_000), Ok(2000)]);
    assert_eq!(instance.stats().full_collections, before + 1);
}

#[test]
fn the_largest_object_still_fits_after_idle_time_has_finished_its_collection() {
    let [loaded, _] = each_tier();
    let [(twin, _), (instance, _)] = [(); 2].map(|()| with_scattered_garbage());
    // SAFETY: the threads are in no call.
    unsafe {
        let fits = |it: &Instance<'_>, size| (*it.heap.get()).allocate(&it.thread, size, 2).is_ok();
        let size = (0..80).rev().map(|it| it << 13).find(|&size| fits(&twin, size)).unwrap();
        assert_eq!(run_briefly(&instance, &loaded, size / 8), Err(Trap::Cancelled));
        while (*instance.heap.get()).idle(&instance.thread) {}
        assert!(fits(&instance, 8) && fits(&instance, size));
    }
}

#[test]
fn short_calls_get_their_refusal_though_objects_are_shaded_between_them() {
    let ([loaded, _], (instance, held)) = (each_tier(), with_scattered_garbage());
    let is_refused = |_| {
        // SAFETY: the thread is in no call, and the object is current.
        unsafe {
            let heap = &mut *instance.heap.get();
            let handle = heap.transient_handle(heap.get(held[9001]).unwrap()).unwrap();
            heap.release(handle);
        }
        run_briefly(&instance, &loaded, 82_000) == Err(Trap::OutOfMemory)
    };
    assert!((0..300).any(is_refused));
}
