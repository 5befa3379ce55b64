//! Loans that end or change in the middle of a call.

use std::ptr::NonNull;

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, compile_c, instantiate, limits};

use crate::{instances, outcome};

/// Two records, and the first bytes of those that were submitted.
#[derive(Default)]
struct Ring {
    records: Box<[[u8; 8]; 2]>,
    submitted: u64,
}

fn helpers() -> Helpers<'static, Ring> {
    let mut helpers = Helpers::new(&System);
    let reserve = |call: &mut Call<Ring>, index: usize| {
        let record = NonNull::from(&mut call.context.records[index][..]);
        // SAFETY: the ring outlives the call, and only `submit` looks at a record.
        unsafe { call.scope.lend(record, true) }.map(Some)
    };
    let submit = |call: &mut Call<Ring>, EndedLoan(record): EndedLoan| {
        // SAFETY: the record is the ring's, and the program has lost it.
        call.context.submitted =
            10 * call.context.submitted + u64::from(unsafe { record.as_ref() }[0]);
        call.context.submitted
    };
    let adjust = |call: &mut Call<Ring>, packet: PacketRef, head: i64, tail: i64| {
        let (bounds, _) = call.scope.packet_bounds(packet)?;
        let (data, end) =
            (bounds.data.wrapping_add(head as usize), bounds.end.wrapping_add(tail as usize));
        call.scope.resize_packet(packet, PacketBounds { metadata: data, data, end })
    };
    helpers.add_named("reserve", reserve).unwrap();
    helpers.add_named("submit", submit).unwrap();
    helpers.add_named("adjust", adjust).unwrap();
    helpers
}

/// The packet is 3, 4, 5 in a buffer that counts from 1 to 7. Gives what it is afterwards.
#[track_caller]
fn check(body: &str, expected: Result<u64, FaultKind>) -> Vec<u8> {
    let source = format!(
        r#"volatile u8 *reserve(u64); u64 submit(volatile void *), adjust(void *, s64, s64);
           struct {{ __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, u64); __uint(max_entries, 1); }} m SEC(".maps");
           #define DATA ((u8 *)(long)md->data)
           #define END ((u8 *)(long)md->data_end)
           static __attribute__((noinline)) void shrink(void *md) {{ adjust(md, 0, -2); }}
           static volatile u8 *volatile kept;
           u64 entry(struct xdp_md *md) {{ {body} }}"#
    );
    let mut packets = Vec::new();
    for (engine, mut instance) in instances(&source, &helpers(), ContextLayout::XDP) {
        let (entry, mut buffer) =
            (instance.program().entry("entry").unwrap(), [1, 2, 3, 4, 5, 6, 7]);
        let mut packet = Packet::new(&mut buffer, 2..5);
        assert_eq!(
            outcome(instance.call_with(entry, Input::packet(&mut packet))),
            expected,
            "{engine:?}: {body}"
        );
        assert!(instance.verify_heap());
        packets.push(packet.data().unwrap().to_vec());
    }
    assert!(packets.iter().all(|it| *it == packets[0]));
    packets.remove(0)
}

#[test]
fn a_record_is_gone_once_it_is_submitted() {
    check(
        "volatile u8 *a = reserve(0), *b = reserve(1); *a = 1; submit(a); *b = 2; return submit(b);",
        Ok(12),
    );
    check("volatile u8 *a = reserve(0); a[0] = a[7]; submit(a); return a[0];", Err(OutOfBounds));
    check("kept = reserve(0); *kept = 1; submit(kept); return *kept;", Err(OutOfBounds));
    check("volatile u8 *a = reserve(0); submit(a); *reserve(0) = 3; return *a;", Err(OutOfBounds));
    check("submit(reserve(0)); *reserve(0) = 3; return submit(reserve(0));", Ok(3));
    let in_loop = "volatile u8 *a = reserve(0); for (u8 *p = DATA; p < END; p++) { *a += *p; if (*p == 4) submit(a); } return 0;";
    check(in_loop, Err(OutOfBounds));
}

#[test]
fn only_the_start_of_a_live_loan_of_a_helper_can_be_submitted() {
    check("volatile u8 *a = reserve(0); submit(a); return submit(a);", Err(BadPointer));
    for other in
        ["reserve(0) + 1", "DATA", "md", "gc_alloc(8)", "bpf_map_lookup_elem(&m, &(u32){ 0 })"]
    {
        check(&format!("return submit({other});"), Err(BadPointer));
    }
    check("return submit(0);", Err(NullPointer));
}

#[test]
fn the_context_follows_a_resized_packet() {
    assert_eq!(
        check("adjust(md, -2, 1); *DATA = 9; return END - DATA;", Ok(6)),
        [9, 2, 3, 4, 5, 6]
    );
    assert_eq!(
        check("u8 last = END[-1]; adjust(md, 1, -1); return last * 10 + END[-1];", Ok(54)),
        [4]
    );
    assert_eq!(check("return adjust(md, -3, 0);", Err(OutOfBounds)), [3, 4, 5]);
    assert_eq!(check("return adjust(md, 2, -2);", Err(OutOfBounds)), [3, 4, 5]);
    check("return adjust(DATA, 0, 0);", Err(BadPointer));
}

#[test]
fn an_old_pointer_stays_in_the_packet_as_it_is_now() {
    check(
        "volatile u8 *old = DATA; old[2] = 0; adjust(md, 0, -1); return old[2];",
        Err(OutOfBounds),
    );
    check("volatile u8 *old = DATA; old[2] = 0; shrink(md); return old[1];", Err(OutOfBounds));
    check("volatile u8 *old = DATA; old[0] = 0; adjust(md, 1, 0); return old[0];", Ok(4));
    check("kept = DATA + 2; *kept = 0; shrink(md); return *kept;", Err(OutOfBounds));
    check("kept = DATA + 4; adjust(md, 0, 2); return *kept;", Ok(7));
    check(
        "volatile u8 *old = DATA; for (int i = 0; i < *old; i++) old[1]++, adjust(md, 0, -1); return 0;",
        Err(OutOfBounds),
    );
}

/// One store serves a heap object, which keeps a bare reference, and lent memory, which must get the bits.
#[test]
fn a_store_that_may_reach_the_heap_gives_lent_memory_no_real_address() {
    let store = |lent: &str| {
        format!(
            "void *volatile *lent = (void *){lent}, *volatile *object = gc_alloc(8), *stored = gc_alloc(8);
             void *volatile *volatile either = md->ingress_ifindex ? lent : object;
             *either = stored;
             return *(volatile u64 *)lent == (u64)stored;"
        )
    };
    check(&store("reserve(0)"), Ok(1));
    let layout = ContextLayout::of_size(24).writable(0..8);
    let source = format!("u64 entry(struct xdp_md *md) {{ {} }}", store("md"));
    for (engine, mut instance) in instances(&source, &helpers(), layout) {
        assert_eq!(instance.run(&mut [1; 24]), Ok(1), "{engine:?}");
    }
}

/// The collector may scan a dead object long after the call, so it must hold no address of the map's memory.
#[test]
fn a_value_that_is_stored_in_the_heap_has_a_descriptor() {
    let loans_suffice = |holder: &str| {
        let image = compile_c(&format!(
            r#"struct {{ __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, u64); __uint(max_entries, 1); }} m SEC(".maps");
               u64 entry(void) {{ u64 *volatile local, *volatile *holder = {holder};
                                  *holder = bpf_map_lookup_elem(&m, &(u32){{ 0 }}); return **holder; }}"#
        ));
        let program = Engine::Opt.prepare(&Program::new(&image, &helpers()).unwrap()).unwrap();
        outcome(instantiate(&program, &limits().loans(0)).run(&mut []))
    };
    assert_eq!(["&local", "gc_alloc(8)"].map(loans_suffice), [Ok(0), Err(OutOfMemory)]);
}
