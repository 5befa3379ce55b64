//! What a kernel that links the library relies on.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use stillpoint_alloc::{AllocError, Allocator, Budget, Global, MappedCode, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, call, helpers, instantiate, limits, load};

use crate::lines;

const COUNTER: &str = "
    lddw r6, last; mov r1, 16; mov r2, 1; call gc_calloc; ldxdw r1, [r6]; stxdw [r6], r0; mov r2, 1;
    jeq r1, 0, first; ldxdw r2, [r1]; add r2, 1; first: stxdw [r0], r2; mov r0, r2; exit; .bss; last: .zero 8";

#[test]
fn instances_on_several_threads_share_code_and_nothing_else() {
    for engine in Engine::selected() {
        let program = load(&assemble(&lines(COUNTER)), engine);
        let mut instances = [(); 3].map(|()| instantiate(&program, &limits().heap(256 << 10)));
        let code = |program: &Program<_>| program.machine_code().map(<[u8]>::as_ptr);
        assert!(instances.iter().all(|instance| code(instance.program()) == code(&program)));
        drop(program);
        std::thread::scope(|scope| {
            for instance in &mut instances {
                scope.spawn(|| {
                    (1..20_000).for_each(|count| assert_eq!(call(instance, &mut []), Ok(count)))
                });
            }
        });
        assert!(instances.iter().all(|instance| instance.stats().collections > 0), "{engine:?}");
    }
}

#[test]
fn what_is_public_can_change_threads() {
    fn is_send<T: Send>() {}
    fn is_shared<T: Send + Sync>() {}
    fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
    is_send::<Instance<u64>>();
    is_shared::<(Image, Helpers<*mut u8>, Program<*mut u8>, Canceller)>();
    is_error::<Error>();
    is_error::<Fault>();
    is_error::<MapError>();
    is_error::<Trap>();
}

/// Sets its flag at the request numbered `at`, as an interrupt would at any moment.
#[derive(Default)]
struct Tripwire {
    requests: AtomicUsize,
    at: AtomicUsize,
    flag: AtomicBool,
}

// SAFETY: every call is forwarded to one allocator.
unsafe impl Allocator for Tripwire {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if self.requests.fetch_add(1, Ordering::Relaxed) == self.at.load(Ordering::Relaxed) {
            self.flag.store(true, Ordering::Relaxed);
        }
        System.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.deallocate(block, layout) }
    }
}

#[test]
fn a_compile_can_be_cancelled_at_any_moment() {
    let memory = Budget::unlimited(Tripwire::default());
    let program = Program::new(&assemble(&lines(COUNTER)), &Helpers::<()>::new(&memory)).unwrap();
    let (Tripwire { requests, at, flag }, linked) = (memory.inner(), memory.live());
    for tier in [Tier::Opt, Tier::Fast] {
        let options = CompileOptions::new().tier(tier).cancelled_by(flag);
        let is_cancelled_at = |request| {
            requests.store(0, Ordering::Relaxed);
            at.store(request, Ordering::Relaxed);
            flag.store(false, Ordering::Relaxed);
            let error = program.compile(&options, &MappedCode).err();
            assert_eq!(memory.live(), linked);
            error.inspect(|error| assert_eq!(*error.kind(), ErrorKind::Cancelled)).is_some()
        };
        assert!(!is_cancelled_at(usize::MAX));
        // Only the last pass and what follows it run on regardless.
        let all = requests.load(Ordering::Relaxed);
        let heard = (0..all).take_while(|&request| is_cancelled_at(request)).count();
        assert!(heard > all / 2, "{tier:?}: {heard} of {all}");
    }
}

#[test]
fn a_request_to_cancel_stops_one_run_unless_it_is_withdrawn() {
    let countdown = assemble(&lines(
        "mov r0, 100000; again: sub r0, 1; ldxb r2, [r1]; jgt r0, r2, again; exit",
    ));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&countdown, engine), &limits());
        let canceller = instance.canceller();
        let mut run = || call(&mut instance, &mut [5]).map_err(|fault| fault.kind());
        canceller.cancel();
        assert_eq!([run(), run()], [Err(FaultKind::Timeout), Ok(5)], "{engine:?}");
        canceller.cancel();
        canceller.clear();
        assert_eq!(run(), Ok(5), "{engine:?}");
        drop(instance);
        canceller.cancel();
    }
}

#[test]
fn safe_code_cannot_choose_where_compiled_code_jumps() {
    let program = Program::new(&assemble("exit"), &helpers()).unwrap();
    let mut target = Target::default();
    target.thunks = Thunks::Host { indirect: 1, ret: 2 };
    let refusal = |options| program.compile(&options, &MappedCode).unwrap_err().to_string();
    assert!(refusal(CompileOptions::new().target(target)).contains("host_thunks"));
    // SAFETY: no code is made.
    let far = unsafe { CompileOptions::new().host_thunks(1, 2) };
    assert!(refusal(far.target(Target::default())).contains("within 2 GiB"));
}

#[test]
fn an_instance_on_the_global_allocator_owns_all_that_it_needs() {
    fn load(source: String) -> Result<Instance<'static>, Error> {
        let program =
            Program::new(&Image::from_assembly(&source, &Global)?, &Helpers::new(&Global))?;
        Instance::new(&program.compile(&CompileOptions::new(), &MappedCode)?, (), &Limits::new())
    }
    let mut instance = load(lines(COUNTER)).unwrap();
    assert_eq!(std::thread::spawn(move || instance.run(&mut [])).join().unwrap(), Ok(1));
}

#[test]
fn a_helper_may_run_another_instance() {
    let inner = assemble(&lines(COUNTER));
    let mut nesting = Helpers::new(&System);
    let run_inner = |call: &mut Call<Instance<_>>| call.context.run(&mut []).unwrap();
    nesting.add(1, run_inner).unwrap();
    let outer = Program::new(&assemble(&lines("call 1; call 1; exit")), &nesting).unwrap();
    for engine in Engine::selected() {
        let context = instantiate(&load(&inner, engine), &Limits::new().gc_stress(1));
        let mut instance =
            Instance::new(&engine.prepare(&outer).unwrap(), context, &limits()).unwrap();
        assert_eq!(call(&mut instance, &mut []), Ok(2));
    }
}
