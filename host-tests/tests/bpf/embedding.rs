//! What a kernel that links the library relies on.

use std::sync::atomic::{AtomicBool, Ordering};

use stillpoint_alloc::{MappedCode, System};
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
}

#[test]
fn a_compile_can_be_cancelled() {
    let program = Program::new(&assemble(&lines(COUNTER)), &helpers()).unwrap();
    for tier in [Tier::Opt, Tier::Fast] {
        let flag = AtomicBool::new(true);
        let options = CompileOptions::new().tier(tier).cancelled_by(&flag);
        assert_eq!(
            *program.compile(&options, &MappedCode).unwrap_err().kind(),
            ErrorKind::Cancelled
        );
        flag.store(false, Ordering::Relaxed);
        assert!(program.compile(&options, &MappedCode).is_ok());
    }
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
