//! Helpers whose arguments compiled code checks itself.

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::{Trap, *};
use stillpoint_tests::bpf::{Engine, compile_c, instantiate, limits};

use crate::{instances, outcome};

const DECLARATIONS: &str = r#"
    u64 sum(const void *, u64), word(const void *), put(void *, u64, u64), move(void *, u64, void *, u64),
        key_of(void *, void *), mark(void *), fail(u64);
    struct { __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, u64); __uint(max_entries, 2); }
        first SEC(".maps"), second SEC(".maps");"#;

fn helpers() -> Helpers<'static> {
    let (mut helpers, base) = (Helpers::new(&System), Box::new(1000));
    let sum = |_: &mut DirectCall, bytes: Bytes, _: u64| bytes.iter().map(u64::from).sum::<u64>();
    helpers.add_direct_named("sum", sum).unwrap();
    helpers.add_direct(7, sum).unwrap();
    let word = move |_: &mut DirectCall, bytes: Bytes<Fixed<4>>| {
        *base + u32::from_le_bytes(bytes.to_array())
    };
    helpers.add_direct_named("word", word).unwrap();
    helpers
        .add_direct_named("put", |_: &mut DirectCall, to: BytesMut, _: u64, byte: u32| {
            to.fill(byte as u8)
        })
        .unwrap();
    let copy = |_: &mut DirectCall, to: BytesMut, _: u64, from: Bytes, _: u64| to.copy_from(from);
    helpers.add_direct_named("move", copy).unwrap();
    helpers
        .add_direct_named("key_of", |_: &mut DirectCall, map: MapId, key: Bytes<MapKey>| {
            10 * map.index + key.len()
        })
        .unwrap();
    helpers
        .add_direct_named("mark", |_: &mut DirectCall, context: ContextRef| context.bytes().len())
        .unwrap();
    let fail = |_: &mut DirectCall, fails: u64| {
        if fails == 0 { Ok(1u64) } else { Err(Trap::from(ReadOnly)) }
    };
    helpers.add_direct_named("fail", fail).unwrap();
    helpers
}

/// The memory is 300 bytes that count from 1.
#[track_caller]
fn check(body: &str, expected: Result<u64, FaultKind>) {
    let source = format!("{DECLARATIONS} u64 entry(u8 *mem, u64 len) {{ {body} }}");
    let mut messages = Vec::new();
    for (engine, mut instance) in instances(&source, &helpers(), ContextLayout::MEMORY) {
        let result = instance.run(&mut std::array::from_fn::<_, 300, _>(|at| at as u8 % 100 + 1));
        messages.extend(result.as_ref().err().map(Fault::to_string));
        assert_eq!(outcome(result), expected, "{engine:?}: {body}");
        assert!(instance.verify_heap());
    }
    assert!(messages.iter().all(|it| *it == messages[0]), "{messages:?}");
}

#[test]
fn bytes_are_checked_for_their_whole_length() {
    check("return sum(mem, 3) + word(mem) % 256;", Ok(6 + (1000 + 1) % 256));
    check("return sum(mem + 298, mem[1]);", Ok(43 + 44));
    check("return sum(mem + 298, mem[2]);", Err(OutOfBounds));
    check("return sum(mem + 100, 201);", Err(OutOfBounds));
    check("return sum(mem - mem[0], mem[1]);", Err(OutOfBounds));
    check("return sum(mem + 2, -(u64)mem[0]);", Err(OutOfBounds));
    check("return word(mem + len - 3);", Err(OutOfBounds));
    check("return sum(0, mem[0] - 1) + sum(mem + 1000, 0);", Ok(0));
    check("return sum(0, mem[0]);", Err(NullPointer));
    check("return sum((void *)0x10000, mem[0]);", Err(BadPointer));
    check("u8 *small = gc_alloc(mem[3]); small[3] = 9; return sum(small, 4);", Ok(9));
    check("return sum(gc_alloc(mem[3]), mem[4]);", Err(OutOfBounds));
    check("u64 (*volatile by_number)(void *, u64) = (void *)7; return by_number(mem, 2);", Ok(3));
}

#[test]
fn a_maps_value_is_checked_like_any_object() {
    let value = "u8 *value = bpf_map_lookup_elem(&first, &(u32){ 1 });";
    check(&format!("{value} put(value, mem[7], 2); return sum(value + 1, mem[6]);"), Ok(14));
    check(&format!("{value} return sum(value + 2, mem[6]);"), Err(OutOfBounds));
    check(&format!("{value} return value[mem[7]];"), Err(OutOfBounds));
    check("return sum(bpf_map_lookup_elem(&first, &(u32){ 2 }), mem[0]);", Err(NullPointer));
}

#[test]
fn unchecked_code_passes_a_real_address_where_it_might_have_an_object() {
    let body = "u8 *to = *mem ? mem : gc_alloc(len); put(to, len, 7); return sum(to, len);";
    let image = compile_c(&format!("{DECLARATIONS} u64 entry(u8 *mem, u64 len) {{ {body} }}"));
    let program = Program::new(&image, &helpers()).unwrap();
    for options in Engine::selected().into_iter().filter_map(Engine::options) {
        // SAFETY: the program keeps within its objects.
        let compiled = program.compile(&unsafe { options.unchecked() }, &MappedCode).unwrap();
        let mut instance = instantiate(&compiled, &limits());
        assert_eq!([0, 1].map(|first| instance.run(&mut [first; 3])), [Ok(21), Ok(21)]);
    }
}

#[test]
fn written_bytes_must_be_writable_and_stop_being_pointers() {
    check("static const u8 fixed[8] = { 1 }; return put((u8 *)fixed, mem[0], 0);", Err(ReadOnly));
    check(
        "move(mem + 1, 3, mem, 3); move(mem + 8, 2, mem + 9, 2); return sum(mem, 4) * 100 + sum(mem + 8, 2);",
        Ok(721),
    );
    check("u8 *volatile kept = mem; put((void *)&kept, 8, 1); return *kept;", Err(BadPointer));
    check(
        "struct { u64 number; u8 *volatile kept; } s = { 0, mem }; put(&s, 8, 1); return *s.kept + (u8)s.number;",
        Ok(2),
    );
}

#[test]
fn a_map_or_a_context_must_be_one() {
    check("return key_of(&first, mem) + key_of(&second, mem) * 100;", Ok(1404));
    check("return key_of(mem[0] ? (void *)&second : &first, mem);", Ok(14));
    check("return key_of(mem, mem);", Err(BadPointer));
    check("return key_of(&first, mem + 297);", Err(OutOfBounds));
    check("return mark(mem);", Ok(300));
    check("return mark(mem + mem[0] - 1);", Ok(300));
    check("return mark(mem + mem[0]);", Err(BadPointer));
    check("return mark(gc_alloc(1));", Err(BadPointer));
}

#[test]
fn a_helpers_trap_ends_the_run() {
    check("return fail(0) + fail(mem[0] - 1);", Ok(2));
    check("return fail(mem[0]);", Err(ReadOnly));
}

#[test]
fn compiled_code_needs_no_bridge_for_them_or_for_maps() {
    let body = "u64 *count = bpf_map_lookup_elem(&first, mem), zero = 0;
                if (!count) return bpf_map_update_elem(&second, mem, &zero, 0);
                return ++*count + sum(count, len) + put(&zero, 8, 1) + mark(mem) + key_of(&second, &zero);";
    let image = compile_c(&format!("{DECLARATIONS} u64 entry(u8 *mem, u64 len) {{ {body} }}"));
    for tier in [Tier::Opt, Tier::Fast] {
        let program = Program::new(&image, &helpers()).unwrap();
        let mut lowering = program.lower(&CompileOptions::new().tier(tier)).unwrap();
        let ir = stillpoint_codegen::text::print(lowering.module_mut()).to_string();
        assert!(ir.contains("stillpoint_helper_") && !ir.contains("stillpoint_bridge"), "{ir}");
    }
}

#[test]
fn a_signature_that_makes_no_sense_is_refused() {
    let mut helpers = helpers();
    let uncounted = helpers.add_direct(1, |_: &mut DirectCall, _: Bytes| ());
    assert!(uncounted.unwrap_err().to_string().contains("followed by a number"));
    let keyed = helpers.add_direct(1, |_: &mut DirectCall, _: Bytes<MapKey>, _: MapId| ());
    assert!(keyed.unwrap_err().to_string().contains("after its map"));
}
