//! Contexts that the host describes, and the packets that they point into.

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, compile_c, instantiate, limits};

use crate::{instances, outcome};

/// As in `__sk_buff`, a pointer shares its word with a number.
const FRAME: ContextLayout = ContextLayout::of_size(32)
    .writable(4..12)
    .pointer(12..16, PacketPointer::Data)
    .pointer(16..20, PacketPointer::End)
    .pointer(24..32, PacketPointer::Metadata);

fn frame(body: &str) -> String {
    format!(
        "struct frame {{ u32 len, mark, class, data, end, queue; u8 *meta; }};
         u64 entry(volatile struct frame *f) {{
             u8 *data = (u8 *)(long)f->data, *end = (u8 *)(long)f->end; u32 at = f->len; {body} }}"
    )
}

/// Runs `body` with `len` in the first field, on the data 1, 2, 3 behind the metadata 9.
#[track_caller]
fn check(layout: ContextLayout, len: u8, body: &str, expected: Result<u64, FaultKind>) {
    for (engine, mut instance) in instances(&frame(body), &Helpers::<()>::new(&System), layout) {
        let entry = instance.program().entry("entry").unwrap();
        let (mut context, mut buffer) = ([0; 32], [8, 9, 1, 2, 3, 8]);
        context[0] = len;
        let mut packet = Packet::new(&mut buffer, 2..5).with_metadata(1);
        let result =
            instance.call_with(entry, Input::writable(&mut context).with_packet(&mut packet));
        assert_eq!(outcome(result), expected, "{engine:?}: {body}");
    }
}

#[test]
fn pointer_fields_lead_into_the_packet_and_the_others_nowhere() {
    check(FRAME, 0, "return (end - data) * 100 + *f->meta * 10 + data[2];", Ok(393));
    check(FRAME, 0, "return f->meta[-1];", Err(OutOfBounds));
    check(FRAME, 0, "return *end;", Err(OutOfBounds));
    check(FRAME, 0, "f->class = f->data; return *(u8 *)(long)f->class;", Err(BadPointer));
    let by_index = "return *(u8 *)(long)((volatile u32 *)f)[at];";
    check(FRAME, 3, by_index, Ok(1));
    check(FRAME, 5, by_index, Err(NullPointer));
    check(FRAME, 8, by_index, Err(OutOfBounds));
    let copied = "u32 words[4]; memcpy(words, (u32 *)f + at, 16); return *(u8 *)(long)*(volatile u32 *)words;";
    check(FRAME, 3, copied, Ok(1));
}

#[test]
fn a_copy_of_whole_words_finds_a_pointer_in_the_upper_half_of_one() {
    for len in ["at & 8", "at"] {
        let copy = |then| {
            format!(
                "u8 *volatile *words = gc_alloc(24);
                 words[0] = gc_alloc(64), words[2] = (u8 *)words;
                 memcpy((void *)words, (u32 *)f + 2, {len});
                 return {then};"
            )
        };
        check(FRAME, 8, &copy("*(u8 *)(long)((volatile u32 *)words)[1]"), Ok(1));
        check(FRAME, 8, &copy("*words[0]"), Err(OutOfBounds));
    }
}

#[test]
fn only_writable_fields_are_written() {
    check(
        FRAME,
        0,
        "f->mark = 7; __sync_fetch_and_add(&f->class, 2); return f->mark + f->class;",
        Ok(9),
    );
    check(FRAME, 0, "return f->len = 1;", Err(ReadOnly));
    check(FRAME, 0, "return f->data = 1;", Err(ReadOnly));
    for (at, byte, word) in
        [(3, false, false), (4, true, true), (8, true, true), (9, true, false), (12, false, false)]
    {
        let expected = |is_allowed| if is_allowed { Ok(0) } else { Err(ReadOnly) };
        check(FRAME, at, "((volatile u8 *)f)[at] = 1; return 0;", expected(byte));
        check(FRAME, at, "*(volatile u32 *)((u8 *)f + at) = 1; return 0;", expected(word));
        check(FRAME, at, "memset((u8 *)f + at, 1, end - data + 1); return 0;", expected(word));
        let either = "static const u8 fixed[32] = { 1 }; *((volatile u8 *)(at ? (void *)f : fixed) + at) = 1; return 0;";
        check(FRAME, at, either, expected(byte));
    }
    check(FRAME.read_only_packet(), 0, "return *data;", Ok(1));
    check(FRAME.read_only_packet(), 0, "return *data = 0;", Err(ReadOnly));
}

#[test]
fn a_read_only_context_is_lent_where_it_is() {
    static REGISTERS: [u8; 24] = [5; 24];
    let helpers = Helpers::<()>::new(&System);
    for (layout, body, expected) in [
        (ContextLayout::of_size(16), "return regs[15] + len;", Ok(5)),
        (ContextLayout::of_size(16), "return regs[16];", Err(OutOfBounds)),
        (ContextLayout::of_size(16), "return regs[0] = 1;", Err(ReadOnly)),
        (ContextLayout::of_size(32), "return 0;", Err(BadInput)),
        (ContextLayout::RECORD, "return regs[len - 1] + len;", Ok(29)),
        (ContextLayout::RECORD, "return regs[len];", Err(OutOfBounds)),
        (ContextLayout::MEMORY, "return 0;", Err(BadInput)),
        (ContextLayout::of_size(8).writable(0..4), "return 0;", Err(BadInput)),
    ] {
        for (engine, mut instance) in
            instances(&format!("u64 entry(u8 *regs, u64 len) {{ {body} }}"), &helpers, layout)
        {
            let entry = instance.program().entry("entry").unwrap();
            let result = instance.call_with(entry, Input::read_only(&REGISTERS));
            assert_eq!(outcome(result), expected, "{engine:?}: {body}");
        }
    }
}

#[test]
fn a_packet_that_does_not_suit_its_context_is_refused() {
    let helpers = Helpers::<()>::new(&System);
    let (_, mut instance) =
        instances("u64 entry(void) { return 0; }", &helpers, ContextLayout::XDP).next().unwrap();
    let entry = instance.program().entry("entry").unwrap();
    let mut call =
        |mut packet: Packet| outcome(instance.call_with(entry, Input::packet(&mut packet)));
    assert_eq!(call(Packet::new(&mut [0; 4], 1..4)), Ok(0));
    assert_eq!(call(Packet::new(&mut [0; 4], 1..5)), Err(BadInput));
    assert_eq!(call(Packet::new(&mut [0; 4], 1..4).with_metadata(1)), Err(BadInput));
    assert_eq!(call(Packet::new(&mut [0; 4], 1..4).with_metadata(2)), Err(BadInput));
    assert_eq!(call(Packet::read_only(&[0; 4])), Err(BadInput));
    assert_eq!(outcome(instance.call_with(entry, Input::writable(&mut [0; 24]))), Err(BadInput));
}

#[test]
fn entries_with_different_contexts_share_a_function() {
    let image = compile_c(
        "static __attribute__((noinline)) u64 first(volatile u32 *words, int at) { return *(u8 *)(long)words[at]; }
         static u8 *volatile kept;
         u64 xdp(void *context) { return first(context, 0); }
         u64 frame(void *context) { return first(context, 3) + 10; }
         u64 plain(u8 *memory) { return kept ? *kept : *(kept = memory); }",
    );
    let entries = [("xdp", ContextLayout::XDP), ("frame", FRAME), ("plain", ContextLayout::MEMORY)];
    let program = Program::with_contexts(&image, &Helpers::<()>::new(&System), &entries).unwrap();
    let kinds: Vec<_> = program.entries().map(|(.., kind)| kind).collect();
    assert_eq!(kinds, [EntryKind::Xdp, EntryKind::Described, EntryKind::Memory]);
    for engine in Engine::selected() {
        let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
        let results = ["xdp", "xdp", "frame", "plain", "frame", "frame", "xdp", "plain"]
            .map(|name| outcome(instance.call(program.entry(name).unwrap(), &mut [4])));
        assert_eq!(
            results,
            [Ok(4), Ok(4), Ok(14), Ok(4), Ok(14), Ok(14), Ok(4), Err(OutOfBounds)],
            "{engine:?}"
        );
    }
}

#[test]
fn each_packet_of_a_batch_has_its_own_length_and_result() {
    let body = "u64 entry(struct xdp_md *md) { return ((u8 *)(long)md->data_end)[-1] + md->data_end - md->data; }";
    for (engine, mut instance) in instances(body, &Helpers::<()>::new(&System), ContextLayout::XDP)
    {
        let (entry, mut results) = (instance.program().entry("entry").unwrap(), Vec::new());
        let packets = [vec![10], vec![], vec![0, 0, 20], vec![0, 30]];
        instance.call_each(entry, packets, |_, result| results.push(outcome(result)));
        assert_eq!(results, [Ok(11), Err(OutOfBounds), Ok(23), Ok(32)], "{engine:?}");
    }
}

#[test]
fn a_description_that_breaks_the_rules_is_refused() {
    let (sized, end) = (ContextLayout::of_size(300), PacketPointer::End);
    for (layout, why) in [
        (sized.writable(296..304), "outside its size"),
        (ContextLayout::RECORD.writable(0..4), "outside its size"),
        (sized.writable(2..6), "not aligned"),
        (sized.writable(256..260), "first 256"),
        (sized.writable(0..8).pointer(4..8, end), "overlap"),
        (sized.pointer(0..12, end), "4 or 8 bytes"),
        (sized.pointer(0..4, end).pointer(4..8, end), "at most one"),
    ] {
        let linked = Program::with_contexts(
            &assemble("exit"),
            &Helpers::<()>::new(&System),
            &[("entry", layout)],
        );
        assert!(linked.unwrap_err().to_string().contains(why), "{why}");
    }
}
