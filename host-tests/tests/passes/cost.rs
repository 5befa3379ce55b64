//! What a compile may cost, counted in bytes and requests. The binary `scaling` measures its time.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use stillpoint_alloc::{AllocError, Allocator, Budget, MappedCode, SliceHeap, System};
use stillpoint_bpf::{CompileOptions, ErrorKind, Helpers, Image, Program};
use stillpoint_codegen::ir::Func;
use stillpoint_codegen::{Compiler, Observer, Options, Snapshot, Target, Tier, text};
use stillpoint_mem::STEPS_PER_LOOK;
use stillpoint_tests::shapes::{self, MOST_GROWTH};

const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];

#[test]
fn ten_times_each_shape_takes_at_most_15_times_the_memory_and_the_tables() {
    let mut failures = Vec::new();
    for shape in shapes::all() {
        // Inlining's fixed allowance removes most calls of a small program, and their tables with them.
        let is_inlined = ["loading_chain.s", "many_callees.s"].contains(&shape.name);
        let size = if is_inlined { shape.size } else { shape.size / 4 };
        let [small, large] = [size / 10, size].map(shape.source);
        for tier in TIERS {
            let small = shape.compile(&small, tier, System, &|| {});
            // What fragmentation wastes must fit too.
            let mut bytes = vec![MaybeUninit::uninit(); 30 * small.memory];
            let large = shape.compile(&large, tier, SliceHeap::new(&mut bytes), &|| {});
            let pairs = [(small.memory, large.memory), (small.tables, large.tables)];
            if pairs.iter().any(|&(small, large)| large as f64 > MOST_GROWTH * small as f64) {
                failures.push(format!("{} on {tier:?}: {small:?}, then {large:?}", shape.name));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Counts what is asked of `System`, and sets a flag at a chosen request.
#[derive(Default)]
struct Watched {
    requests: AtomicUsize,
    /// The requests for one byte, by which a pass looks for a cancel.
    looks: AtomicUsize,
    cancel_at: AtomicUsize,
    cancel: AtomicBool,
}

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl Allocator for Watched {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.looks.fetch_add(usize::from(layout.size() == 1), Relaxed);
        if self.requests.fetch_add(1, Relaxed) + 1 == self.cancel_at.load(Relaxed) {
            self.cancel.store(true, Relaxed);
        }
        System.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.deallocate(block, layout) }
    }
}

fn link<'a>(source: &str, memory: &'a (impl Allocator + Sync)) -> Program<'a> {
    Program::new(&Image::from_assembly(source, &System).unwrap(), &Helpers::new(memory)).unwrap()
}

/// The looks for a cancel during each pass.
struct Looks<'w>(&'w Watched, BTreeMap<&'static str, usize>);

impl Observer for Looks<'_> {
    fn after_pass(&mut self, pass: &'static str, _: Func, _: Snapshot<'_>) {
        *self.1.entry(pass).or_default() += self.0.looks.swap(0, Relaxed);
    }
}

/// Managed eBPF has no side exits or constructors, and so no work for these.
const SPECULATIVE_PASSES: [&str; 5] = ["thread", "escape", "unswitch", "peel", "exit-checks"];

#[test]
fn the_passes_for_side_exits_look_for_a_cancel() {
    let memory = Watched::default();
    let source = (shapes::named("side_exits.sir").source)(STEPS_PER_LOOK);
    let mut module = text::parse(&source, &memory).unwrap();
    let mut looks = Looks(&memory, BTreeMap::new());
    let compiler = Compiler::new(&memory, Target::default(), Options::new(Tier::Opt));
    compiler.compile_observed(&mut module, &mut looks).unwrap();
    assert!(SPECULATIVE_PASSES.iter().all(|pass| looks.1[pass] > 0), "{:?}", looks.1);
}

#[test]
fn each_pass_looks_for_a_cancel_as_it_goes() {
    // One function with work for every pass, in each of its pieces.
    const PIECES: usize = 2 * STEPS_PER_LOOK;
    let piece = |i| {
        format!(
            "mov r1, 8\nmov r2, 4\ncall gc_calloc\nmov r8, 0\nl{i}: mov r1, r6\nadd r1, r8\ncall get\n\
             add r9, r0\nadd r8, 1\njlt r8, r7, l{i}\nmov r1, 1\nmov r2, r7\ncall gc_calloc\n\
             stxw [r0], r9\nadd r0, r8\nstxb [r0+3], r9\n"
        )
    };
    let pieces: String = (0..PIECES).map(piece).collect();
    let source =
        format!("mov r6, r1\nmov r7, r2\n{pieces}mov r0, r9\nexit\nget: ldxb r0, [r1]\nexit");
    for tier in TIERS {
        let memory = Watched::default();
        let program = link(&source, &memory);
        let mut lowering = program.lower(&CompileOptions::new().tier(tier)).unwrap();
        // Finding blocks, building SSA, solving, finding demands and lowering each pass over it all.
        let sweeps = memory.looks.swap(0, Relaxed) * STEPS_PER_LOOK / program.instructions();
        assert!(sweeps >= 5, "{tier:?}: analysis and lowering looked in {sweeps} sweeps");

        let mut looks = Looks(&memory, BTreeMap::new());
        let mut options = Options::new(tier);
        options.schedule = true;
        let compiler = Compiler::new(&memory, Target::default(), options);
        compiler.compile_observed(lowering.module_mut(), &mut looks).unwrap();
        // No function is a poll here, and the fast tier inlines only what it is told to.
        let has_work = |&pass: &&str| {
            pass != "inline-polls"
                && (pass, tier) != ("inline", Tier::Fast)
                && !SPECULATIVE_PASSES.contains(&pass)
        };
        let is_blind = |pass: &&str| looks.1[pass] < PIECES / STEPS_PER_LOOK;
        let blind: Vec<_> = Compiler::passes(tier).filter(has_work).filter(is_blind).collect();
        assert!(blind.is_empty(), "{tier:?}: {blind:?} in {:?}", looks.1);
    }
}

#[test]
fn a_cancelled_compile_asks_for_nothing_more_and_keeps_nothing() {
    let source = (shapes::named("loops_in_a_row.s").source)(150);
    for tier in TIERS {
        let memory = Budget::unlimited(Watched::default());
        let (program, watched) = (link(&source, &memory), memory.inner());
        let (linked, options) =
            (memory.live(), CompileOptions::new().tier(tier).cancelled_by(&watched.cancel));
        watched.requests.store(0, Relaxed);
        drop(program.compile(&options, &MappedCode).unwrap());
        // The last few requests are for the finished program.
        let requests = watched.requests.load(Relaxed) - 10;
        for nth in (1..requests).step_by(requests / 40) {
            watched.requests.store(0, Relaxed);
            watched.cancel_at.store(nth, Relaxed);
            watched.cancel.store(false, Relaxed);
            let error = program.compile(&options, &MappedCode).unwrap_err();
            assert_eq!(*error.kind(), ErrorKind::Cancelled, "{tier:?}, request {nth}");
            assert_eq!(watched.requests.load(Relaxed), nth, "{tier:?}");
            assert_eq!(memory.live(), linked);
        }
    }
}

#[test]
fn a_compile_keeps_to_its_limit_on_memory() {
    let source = (shapes::named("loops_in_a_row.s").source)(100);
    for tier in TIERS {
        let memory = Budget::unlimited(System);
        let (program, options) = (link(&source, &memory), CompileOptions::new().tier(tier));
        let linked = memory.live();
        memory.reset_peak();
        drop(program.compile(&options, &MappedCode).unwrap());
        let needed = memory.peak() - linked;
        assert!(program.compile(&options.memory(needed), &MappedCode).is_ok());
        for limit in (0..10).map(|tenths| needed * tenths / 10) {
            memory.reset_peak();
            let error = program.compile(&options.memory(limit), &MappedCode).unwrap_err();
            assert!(matches!(*error.kind(), ErrorKind::CompileMemory { limit: it } if it == limit));
            assert!(error.to_string().contains(&format!("needs over {limit} bytes")));
            assert!(memory.peak() - linked <= limit && memory.live() == linked);
        }
    }
}
