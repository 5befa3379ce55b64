//! Operations whose length the program chooses: they look for a cancel as they go, and their steps
//! do not show in their results.

use stillpoint_alloc::System;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, call, compile_c, instantiate, limits, load};
use stillpoint_tests::tripwire::Tripwire;

use crate::{check_image, lines};

const SIZE: usize = 1 << 20;
/// The longest step is that of zeroing, 128 KiB.
const MOST_AFTER_A_CANCEL: usize = 160 << 10;

/// Runs `setup`, and then each of `operations` with a cancel in its middle. After that the heap
/// must be sound, and `check` give 1. All may use the `SIZE` bytes at `mem`, which start as ones.
fn cancel_each(declarations: &str, setup: &str, operations: &[&str], check: &str) {
    let cases: String =
        (2..).zip(operations).map(|(i, it)| format!("case {i}: {it}; break;\n")).collect();
    let image = compile_c(&format!(
        "#define SIZE {SIZE}
         u64 measure(void *);
         {declarations}
         u64 entry(u8 *mem, u64 len) {{
             switch (len - SIZE) {{ case 0: {setup}; break; case 1: {check}; {cases} }}
             return 0;
         }}"
    ));
    for engine in Engine::selected() {
        for (step, operation) in (2..).zip(operations) {
            let wire = Tripwire::take();
            let mut helpers = Helpers::new(&wire);
            let measure = |call: &mut Call, text: Ptr| call.scope.c_string(text).map(<[u8]>::len);
            helpers.add_named("measure", measure).unwrap();
            let program = engine.prepare(&Program::new(&image, &helpers).unwrap()).unwrap();
            let mut instance = instantiate(&program, &limits().cpus(2));
            let (memory, canceller) = (wire.bytes(SIZE + step, 1), instance.canceller());
            assert_eq!(call(&mut instance, &mut memory[..SIZE]), Ok(0));
            instance.collect();

            let (result, after) = wire.trip(&canceller, || instance.run(memory));
            let context = format!("{engine:?}: {operation}");
            assert!(after <= MOST_AFTER_A_CANCEL, "{context}: {after} bytes after the cancel");
            assert_eq!(result.map_err(|fault| fault.kind()), Err(FaultKind::Timeout), "{context}");
            assert!(instance.verify_heap(), "{context}");
            instance.collect();
            assert_eq!(call(&mut instance, &mut memory[..SIZE + 1]), Ok(1), "{context}");
        }
    }
}

#[test]
fn a_cancel_stops_work_on_lent_bytes() {
    let operations = [
        "memset(mem, 2, SIZE)",
        "memmove(mem, mem + 1, SIZE)",
        "memmove(mem + 1, mem, SIZE)",
        "return memcmp(mem, mem + 1, SIZE)",
        "return measure(mem)",
    ];
    cancel_each("", "", &operations, "return 1");
}

#[test]
fn a_cancel_leaves_every_pointer_of_a_fill_or_a_copy_whole() {
    // A tag makes each word a pair of bits and an owner, and without one it is a reference.
    for tag in [0, 1] {
        let setup = format!(
            "links = gc_new_array(u8 *, SIZE / 8), *links = gc_alloc(2), **links = 7, *links += {tag};
             for (u64 done = 8; done < SIZE; done *= 2) memcpy(links + done / 8, links, done)"
        );
        let check = format!(
            "for (u64 i = 0; i < SIZE / 8; i += 511) if (links[i] && links[i][-{tag}] != 7) return 0;
             return 1"
        );
        let operations = [
            "memset(links + 1, 0, SIZE - 8)",
            "memmove(links, links + 1, SIZE - 8)",
            "memmove(links + 1, links, SIZE - 8)",
        ];
        cancel_each("static u8 **links;", &setup, &operations, &check);
    }
}

#[test]
fn a_cancel_stops_the_zeroing_of_an_object() {
    let operations = ["kept = gc_alloc(SIZE)", "kept = gc_try_alloc(SIZE)"];
    for setup in ["", "memset(gc_alloc(SIZE), 1, SIZE)"] {
        let check = "if (kept) return 0; kept = gc_alloc(SIZE); return !kept[0] && !kept[SIZE - 1]";
        cancel_each("static u8 *volatile kept;", setup, &operations, check);
    }
}

#[test]
fn an_update_during_which_the_run_is_cancelled_is_whole_and_the_last() {
    for (kind, exists) in [
        ("ARRAY", true),
        ("HASH", true),
        ("HASH", false),
        ("PERCPU_HASH", true),
        ("PERCPU_HASH", false),
    ] {
        let image = compile_c(&format!(
            r#"struct {{ __uint(type, BPF_MAP_TYPE_{kind}); __uint(key_size, 4); __uint(value_size, {SIZE});
                         __uint(max_entries, 2); }} m SEC(".maps");
               #define set(k) bpf_map_update_elem(&m, &(u32){{ k }}, mem, BPF_ANY)
               u64 entry(u8 *mem) {{ return set(0) + set(1); }}"#
        ));
        for engine in Engine::selected() {
            let wire = Tripwire::take();
            let program = Program::new(&image, &Helpers::<()>::new(&wire)).unwrap();
            let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits().cpus(2));
            if exists {
                instance.map("m").unwrap().set(&[0; 4], &vec![1; SIZE]).unwrap();
            }
            let (memory, canceller) = (wire.bytes(SIZE, 2), instance.canceller());
            let (result, _) = wire.trip(&canceller, || instance.run(memory));
            assert_eq!(result.unwrap_err().kind(), FaultKind::Timeout, "{kind} {engine:?}");
            let mut map = instance.map("m").unwrap();
            assert!(map.get(&[0; 4]).unwrap() == memory, "{kind} {engine:?}");
            assert!(!map.get(&[1, 0, 0, 0]).is_some_and(|it| it.contains(&2)), "{kind} {engine:?}");
        }
    }
}

#[test]
fn a_cancel_stops_an_update_of_a_value_larger_than_linux_allows() {
    const HUGE: usize = 16 << 20;
    let source = format!(
        ".map m, array, 4, {HUGE}, 1, 0; mov r3, r1; lddw r1, m; mov r2, r10; add r2, -4; stw [r2], 0; \
         mov r4, 0; call 2; exit"
    );
    for engine in Engine::selected() {
        let wire = Tripwire::take();
        let program = Program::new(&assemble(&lines(&source)), &Helpers::<()>::new(&wire)).unwrap();
        let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
        let (memory, canceller) = (wire.bytes(HUGE, 2), instance.canceller());
        let (result, after) = wire.trip(&canceller, || instance.run(memory));
        assert_eq!(result.unwrap_err().kind(), FaultKind::Timeout, "{engine:?}");
        // One step reads 4 MiB and writes as many.
        assert!(after <= 8 << 20, "{engine:?}: {after} bytes after the cancel");
    }
}

#[test]
fn a_row_of_helper_calls_stops_at_the_one_during_which_it_is_cancelled() {
    type Counter = (u32, Option<Canceller<'static>>);
    let mut helpers = Helpers::new(&System);
    let count = |call: &mut Call<Counter>| {
        call.context.0 += 1;
        call.context.1.iter().filter(|_| call.context.0 == 3).for_each(Canceller::cancel);
    };
    helpers.add(9, count).unwrap();
    let program = Program::new(&assemble(&("call 9\n".repeat(50) + "exit")), &helpers).unwrap();
    for engine in Engine::selected() {
        let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
        instance.context_mut().1 = Some(instance.canceller());
        assert_eq!(call(&mut instance, &mut []).unwrap_err().kind(), FaultKind::Timeout);
        assert_eq!(instance.context().0, 3, "{engine:?}");
    }
}

#[test]
fn a_standing_cancel_does_not_stop_the_host() {
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&assemble("exit"), engine), &limits());
        instance.canceller().cancel();
        let allocated = instance.scope(|scope, _| scope.allocate(1, SIZE as u64).and(scope.poll()));
        assert_eq!(allocated, Ok(()), "{engine:?}");
    }
}

#[test]
fn long_overlapping_moves_of_bytes_are_those_of_memmove() {
    let image = compile_c(
        "u64 entry(u8 *mem, u64 len) {
             u8 *own = gc_alloc(len);
             u64 to = mem[0], from = mem[1], n = len - 256;
             memcpy(own, mem, len);
             memmove(own + to, own + from, n), memmove(mem + to, mem + from, n);
             if (memcmp(own, mem, len)) return 0;
             own[len - 1]++;
             return memcmp(own, mem, len);
         }",
    );
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        for (to, from) in [(0, 1), (1, 0), (13, 200), (200, 13), (8, 16)] {
            let mut memory: Vec<u8> = (0..50_000).map(|i| (i % 251) as u8).collect();
            memory[..2].copy_from_slice(&[to, from]);
            let (mut expected, from) = (memory.clone(), usize::from(from));
            expected.copy_within(from..from + 50_000 - 256, to.into());
            assert_eq!(call(&mut instance, &mut memory), Ok(1), "{engine:?}");
            assert!(memory == expected, "{engine:?}: from {from} to {to}");
        }
    }
}

#[test]
fn long_overlapping_moves_carry_every_owner() {
    for shift in [3, 8] {
        let source = format!(
            "u64 entry(void) {{
                 u64 **all = gc_new_array(u64 *, 5001), sum = 0;
                 for (u64 i = 0; i < 5000; i++) all[i] = gc_new(u64), *all[i] = i;
                 memmove((u8 *)all + {shift}, all, 40000), memmove(all, (u8 *)all + {shift}, 40000);
                 for (u64 i = 0; i < 5000; i++) sum += *all[i] == i;
                 return sum;
             }}"
        );
        check_image(&compile_c(&source), Ok(5000));
    }
}

/// A pointer may lie across the place where one step of a copy ends.
#[test]
fn long_overlapping_moves_carry_the_owners_of_packed_pointers() {
    let source = "
        u64 entry(void) {
            u8 *all = gc_alloc(36016);
            u64 sum = 0;
            for (u64 i = 0; i < 4000; i++) *(u64 **)(all + 9 * i) = gc_new(u64), **(u64 **)(all + 9 * i) = i;
            for (u64 shift = 1; shift < 12; shift++) memmove(all + shift, all, 36000), memmove(all, all + shift, 36000);
            for (u64 i = 0; i < 4000; i++) sum += **(u64 **)(all + 9 * i) == i;
            return sum;
        }";
    check_image(&compile_c(source), Ok(4000));
}
