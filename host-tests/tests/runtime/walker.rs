//! What the walker finds in frames.

use std::cell::RefCell;

use stillpoint_alloc::System;
use stillpoint_codegen::text;
use stillpoint_runtime::{Arguments, Value};

use crate::{Loaded, Machine, TIERS, cell, gc, imports};

#[test]
fn roots_move_in_every_frame_of_nested_calls() {
    extern "sysv64" fn descend(machine: &Machine<'_>, depth: u64) -> u64 {
        if depth > 0 {
            return machine.call("outer", &[depth - 1]).unwrap();
        }
        assert_eq!(machine.stack().frames().count(), 3 * 4);
        assert_eq!(gc(machine), 4 * 4);
        0
    }
    // `@plain` has no strategy, yet saves registers that hold its caller's references.
    let source = "
        import @cell(i64) -> ref leaf
        import @descend(i64, i64) -> i64 host
        func @inner(depth: i64) -> i64 never_inline gc gc0 {
            slot $s size 16 align 8 roots 2 at 0 mask 0x3
            a = call @cell(1)
            b = call @cell(10)
            store [$s+8], b
            below = call @descend(context, depth)
            again: ref = load [$s+8]
            x: i64 = load [a]
            y: i64 = load [again]
            xy = add x, y
            sum = add xy, below
            return sum
        }
        func @plain(depth: i64, noise: i64) -> i64 never_inline {
            below = call @inner(depth)
            zero = sub noise, depth
            sum = add below, zero
            return sum
        }
        func @outer(depth: i64) -> i64 gc gc0 {
            a = call @cell(100)
            b = call @cell(1000)
            square = mul depth, depth
            far = offset b, square
            below = call @plain(depth, depth)
            back = neg square
            near = offset far, back
            x: i64 = load [a]
            y: i64 = load [near]
            xy = add x, y
            sum = add xy, below
            return sum
        }";
    for loaded in Loaded::each_tier(source, imports![cell, descend]) {
        assert_eq!(Machine::new(&loaded).call("outer", &[3]), Ok(4444));
    }
}

#[test]
fn a_poll_updates_references_in_any_register_and_preserves_floats() {
    let each = |line: fn(u32) -> String| (0..14).map(line).collect::<String>();
    let source = format!(
        "import @cell(i64) -> ref leaf
        func @f(start: i64) -> i64, f64 gc gc0 {{
            {}{}
            poll
            sum0: i64 = add start, 0
            all0: f64 = to_f64 sum0
            {}
            return sum14, all14
        }}",
        each(|i| format!("r{i} = call @cell({})\n", 1 << i)),
        each(|i| format!("n{i}: i64 = load [r{i}] volatile\n x{i}: f64 = to_f64 n{i}\n")),
        each(|i| format!(
            "m{i}: i64 = load [r{i}] volatile\n sum{0} = add sum{i}, m{i}\n all{0} = fadd all{i}, x{i}\n",
            i + 1
        )),
    );
    for loaded in Loaded::each_tier(&source, imports![cell]) {
        let machine = Machine::new(&loaded);
        machine.thread.set_polling(true);
        let results = machine.call_with("f", Arguments::integers(&[1])).unwrap();
        assert_eq!((results.general[0], f64::from_bits(results.sse[0][0])), (16384, 16384.0));
        assert!(machine.polls.get() > 0);
    }
}

thread_local! {
    static STATES: RefCell<Vec<(u64, Vec<u64>)>> = const { RefCell::new(Vec::new()) };
}

#[test]
fn deopt_state_is_read_back_from_every_kind_of_place() {
    /// Records the values after a collection. Those of ids from 100 on are followed as addresses.
    extern "sysv64" fn observe(machine: &Machine<'_>) {
        gc(machine);
        for state in machine.stack().frames().flat_map(|frame| frame.deopt()) {
            let words = state.values().flat_map(|value| match value {
                Value::Bits(bits) => vec![bits],
                Value::Bytes(bytes) => {
                    bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect()
                }
                Value::Lost => panic!("statepoint {} lost a value", state.id()),
            });
            let follow = |word| match state.id() {
                ..100 => word,
                // SAFETY: those states hold only cells and the address of a slot.
                _ => unsafe { *(word as *const u64) },
            };
            STATES.with_borrow_mut(|states| states.push((state.id(), words.map(follow).collect())));
        }
    }
    let source = "
        import @cell(i64) -> ref leaf
        import @observe(i64) host
        func @inlined(x: i64) always_inline gc gc0 {
            next = add x, 1
            float: f64 = to_f64 x
            call @observe(context) deopt 2 (next, float) live_in
            return
        }
        func @references(x: i64) never_inline gc gc0 {
            narrow = trunc x
            minus = neg narrow
            call @inlined(x) deopt 1 (x, minus, -1:i32, 0x123456789abcdef:i64, 1.5:f32, null)
            return
        }
        func @f(x: i64) -> i64 gc gc0 {
            slot $s size 8 align 8
            store [$s], 33:i64
            a = call @cell(11)
            b = call @cell(22)
            both = pack b, a
            call @references(x) deopt 100 (a, both, $s)
            return 0
        }";
    for loaded in Loaded::each_tier(source, imports![cell, observe]) {
        Machine::new(&loaded).call("f", &[6]).unwrap();
        let expected = [
            (1, vec![6, 0xffff_fffa, 0xffff_ffff, 0x123456789abcdef, 1.5f32.to_bits().into(), 0]),
            (2, vec![7, 6f64.to_bits()]),
            (100, vec![11, 22, 11, 33]),
        ];
        assert_eq!(STATES.take(), expected);
    }
}

#[test]
fn the_collector_sees_no_tag_and_no_immediate() {
    // Each scheme with the tag of a pointer, and an immediate that would be a wild address.
    let schemes = [
        ("tags 1 = 1 spare 6", 5u64, 0x1000u64),
        ("tags 0xfffc000000000000 = 0xfffc000000000000", 0xfffc << 48, 1.5f64.to_bits()),
    ];
    for (tags, tag, number) in schemes {
        let source = format!(
            "strategy tagged {tags}
            import @gc(i64) -> i64 host
            func @f(pointer: ref, number: ref) -> i64, i64, i64, ref gc tagged {{
                slot $s roots 1
                store [$s], number
                address = offset pointer, {}
                moved = call @gc(context)
                x: i64 = load [address]
                bits = ref_bits pointer
                tag = and bits, {:#x}
                return moved, x, tag, number
            }}",
            tag.wrapping_neg() as i64,
            0xffffu64 << 48 | 7,
        );
        for tier in TIERS {
            let mut module = text::parse(&source, &System).unwrap();
            module.declaration_mut(module.find("gc").unwrap()).address =
                Some(gc as *const () as u64);
            let (loaded, arguments) = (Loaded::new(module, tier), [cell(42) as u64 | tag, number]);
            let results = Machine::new(&loaded).call_with("f", Arguments::integers(&arguments));
            assert_eq!(results.unwrap().general, [1, 42, tag, number]);
        }
    }
}
