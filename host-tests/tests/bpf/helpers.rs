//! Helpers, and the host's view of an instance: pointers, objects, handles and loans.

use std::ptr::NonNull;

use stillpoint_alloc::System;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, call, instantiate, limits};

use crate::lines;

/// An instance of `source` on each engine, in which every allocation moves every object.
fn instances<C: Default + 'static>(
    source: &str,
    helpers: &Helpers<'static, C>,
) -> impl Iterator<Item = Instance<'static, C>> + use<C> {
    let program = Program::new(&assemble(&lines(source)), helpers).unwrap();
    let instance = move |engine: Engine| {
        instantiate(&engine.prepare(&program).unwrap(), &limits().gc_stress(1))
    };
    Engine::selected().into_iter().map(instance)
}

fn outcome<C: 'static>(
    instance: &mut Instance<'static, C>,
    memory: &mut [u8],
) -> Result<u64, FaultKind> {
    call(instance, memory).map_err(|fault| fault.kind())
}

#[test]
fn arguments_and_results_have_their_types() {
    let mut helpers = Helpers::new(&System);
    helpers.add(1, |_: &mut Call<_>| 0u64).unwrap();
    let record = |call: &mut Call<Option<_>>, a: u64, b: i64, c: u32, d: i32, e: usize| {
        *call.context = Some((a, b, c, d, e));
        -2i32
    };
    helpers.add(1, record).unwrap();
    let source = "mov r1, -1; mov r2, -1; mov r3, -1; mov32 r4, -1; mov r5, 5; call 1; exit";
    for mut instance in instances(source, &helpers) {
        assert_eq!(outcome(&mut instance, &mut []), Ok(-2i64 as u64));
        assert_eq!(*instance.context(), Some((u64::MAX, -1, u32::MAX, -1, 5)));
    }
}

#[test]
fn the_stack_is_aligned_at_a_helper() {
    let mut helpers = Helpers::new(&System);
    let misalignment = |_: &mut Call| {
        let aligned = 0u128;
        std::hint::black_box(&raw const aligned).addr() % 16
    };
    helpers.add(1, misalignment).unwrap();
    for kept in 6..=10 {
        let each =
            |op: &str| (6..kept).map(|r| op.replace('N', &r.to_string())).collect::<String>();
        let source = format!("{} call 1; {} exit", each("ldxb rN, [r1+N];"), each("add r0, rN;"));
        instances(&source, &helpers)
            .for_each(|mut i| assert_eq!(outcome(&mut i, &mut [0; 16]), Ok(0)));
    }
}

#[test]
fn a_helpers_accesses_are_checked() {
    let mut helpers = Helpers::new(&System);
    let fill = |call: &mut Call, at: Ptr, len: u64| {
        call.scope.bytes_mut(at.skip(1), len).map(|b| b.fill(7))
    };
    helpers.add_named("fill", fill).unwrap();
    for (setup, expected) in [
        ("mov r6, r1; mov r2, 3", Ok(0x0707_0700)),
        ("mov r6, r10; add r6, -4; mov r2, 3", Ok(0x0707_0700)),
        ("mov r6, r1; mov r2, 4", Err(FaultKind::OutOfBounds)),
        ("mov r6, r1; mov r2, -1", Err(FaultKind::OutOfBounds)),
        ("lddw r6, c; mov r2, 1", Err(FaultKind::ReadOnly)),
        ("mov r6, 0; mov r2, 1", Err(FaultKind::NullPointer)),
        ("mov r6, 0x100000; mov r2, 1", Err(FaultKind::BadPointer)),
    ] {
        let source =
            format!("{setup}; mov r1, r6; call fill; ldxw r0, [r6]; exit; .rodata; c: .quad 0");
        instances(&source, &helpers)
            .for_each(|mut i| assert_eq!(outcome(&mut i, &mut [0; 4]), expected, "{setup}"));
    }
}

#[test]
fn a_helper_allocates_while_its_arguments_move() {
    let mut helpers = Helpers::new(&System);
    let cons = |call: &mut Call, value: u64, rest: Object| {
        let node = call.scope.allocate(16, 1)?;
        call.scope.store(node, rest)?;
        call.scope.bytes_mut(node.skip(8), 8)?.copy_from_slice(&value.to_le_bytes());
        Ok(node)
    };
    helpers.add_named("cons", cons).unwrap();
    let source = "mov r6, 300; push: mov r1, r6; mov r2, r0; call cons; sub r6, 1; jne r6, 0, push;
                  walk: ldxdw r1, [r0+8]; add r6, r1; ldxdw r0, [r0]; jne r0, 0, walk; mov r0, r6; exit";
    for mut instance in instances(source, &helpers) {
        assert_eq!(outcome(&mut instance, &mut []), Ok(300 * 301 / 2));
        assert!(instance.stats().collections > 0);
    }
}

#[test]
fn a_handle_keeps_an_object_across_calls_and_collections() {
    let mut helpers = Helpers::new(&System);
    let keep = |call: &mut Call<Option<Handle>>, object: Object| -> Result<(), Trap> {
        *call.context = Some(call.scope.hold(object)?);
        Ok(())
    };
    helpers.add_named("keep", keep).unwrap();
    let source = "mov r1, 8; mov r2, 1000; call gc_calloc; stdw [r0], 42; stxdw [r10-8], r0;
                  mov r1, r10; add r1, -8; call keep; exit";
    for mut instance in instances(source, &helpers) {
        assert_eq!(outcome(&mut instance, &mut []), Ok(0));
        instance.collect();
        let held = instance.stats().used_bytes;
        let first_byte = instance.scope(|scope, kept| {
            let handle = kept.take().unwrap();
            let in_frame = scope.get(&handle)?;
            let array = scope.load(in_frame)?;
            scope.release(handle)?;
            scope.bytes(array, 1).map(|bytes| bytes[0])
        });
        assert_eq!(first_byte, Ok(42));
        instance.collect();
        assert!(instance.stats().used_bytes + 8000 <= held);
    }
}

#[test]
fn values_and_handles_from_elsewhere_are_bad_pointers() {
    let helpers = Helpers::<()>::new(&System);
    for (mut one, mut other) in instances("exit", &helpers).zip(instances("exit", &helpers)) {
        let (stale, handle) = one.scope(|scope, ()| {
            let object = scope.allocate(8, 1).unwrap();
            (object, scope.hold(object).unwrap())
        });
        let bad = Some(Trap::from(FaultKind::BadPointer));
        assert_eq!(one.scope(|scope, ()| scope.load(stale).err()), bad);
        assert_eq!(other.scope(|scope, ()| scope.load(stale).err()), bad);
        assert_eq!(other.scope(|scope, ()| scope.get(&handle).err()), bad);
        assert_eq!(one.scope(|scope, ()| scope.get(&handle).err()), None);
    }
}

#[test]
fn a_loan_is_one_object_until_its_call_ends() {
    let mut helpers = Helpers::new(&System);
    let lend = |call: &mut Call<[u8; 4]>, writable: u32| {
        // SAFETY: the context outlives the call, and is read only after it.
        unsafe { call.scope.lend(NonNull::from(&mut call.context[..]), writable != 0) }.map(Some)
    };
    helpers.add_named("lend", lend).unwrap();
    let source = "lddw r7, kept; ldxdw r0, [r7]; jne r0, 0, use;
                  ldxb r8, [r1]; mov r1, r8; call lend; mov r6, r0; mov r1, r8; call lend; jne r0, r6, done;
                  stxdw [r7], r0; use: stb [r0+3], 9; mov r0, 1; done: exit; .bss; kept: .zero 8";
    for mut instance in instances(source, &helpers) {
        assert_eq!(outcome(&mut instance, &mut [1]), Ok(1));
        assert_eq!(*instance.context(), [0, 0, 0, 9]);
        let fault = call(&mut instance, &mut [1]).unwrap_err();
        assert!(instance.program().explain(&fault).to_string().ends_with("its call has ended"));
    }
    instances(source, &helpers)
        .for_each(|mut i| assert_eq!(outcome(&mut i, &mut [0]), Err(FaultKind::ReadOnly)));
}
