use super::*;
use crate::ir::{AliasClass, Value};
use crate::x64::mir::memory::{Effect, MemRegion};

const WORD: MemoryOperand = MemoryOperand::first(8, 8, MemRegion::Value(Value(1)), Effect::Store);

/// `WORD` with each of its fields changed in turn.
const VARIANTS: [MemoryOperand; 7] = [
    MemoryOperand { region: MemRegion::Value(Value(2)), ..WORD },
    MemoryOperand { offset: Some(8), ..WORD },
    MemoryOperand { size: 4, ..WORD },
    MemoryOperand { align: 1, ..WORD },
    MemoryOperand { class: AliasClass(2), ..WORD },
    MemoryOperand { effect: Effect::Load, ..WORD },
    MemoryOperand { volatile: true, ..WORD },
];

const EMPTY: &str = "func @f() {\n return\n }";

fn union(code: &mut MFunction<'_>, a: &[MemoryOperand], b: &[MemoryOperand]) -> Vec<MemoryOperand> {
    let [a, b] = [a, b].map(|list| {
        code.memory.extend_from_slice(list).unwrap();
        IxRange::new(code.memory.len() - list.len(), code.memory.len())
    });
    let union = code.memory_union(a, b).unwrap();
    code.memory[union.range()].to_vec()
}

#[test]
fn a_union_tells_operands_apart_by_every_field() {
    allocated(EMPTY, |code| {
        assert_eq!(union(code, &[WORD], &[WORD]), [WORD]);
        for variant in VARIANTS {
            assert_eq!(union(code, &[WORD], &[variant, WORD]), [WORD, variant]);
        }
    });
}

#[test]
fn a_union_with_unknown_or_of_too_many_is_unknown() {
    let unknown = [MemoryOperand::UNKNOWN];
    let many: Vec<_> = (1..=16).map(|i| MemoryOperand { offset: Some(8 * i), ..WORD }).collect();
    allocated(EMPTY, |code| {
        assert_eq!(union(code, &[WORD], &unknown), unknown);
        assert_eq!(union(code, &unknown, &[WORD]), unknown);
        assert_eq!(union(code, &many, &[WORD]), unknown);
        assert!(VARIANTS.iter().all(|variant| code.conflicts(variant, &unknown[0])));
    });
}

#[test]
fn accesses_conflict_only_if_one_may_write_a_byte_of_the_other() {
    let at = |offset, size| MemoryOperand { offset: Some(offset), size, ..WORD };
    let class = |class| MemoryOperand { class: AliasClass(class), ..WORD };
    let load = MemoryOperand { effect: Effect::Load, ..WORD };
    let slot = |slot| MemoryOperand { region: MemRegion::Slot(ir::Slot(slot)), ..WORD };
    let cases = [
        (WORD, at(7, 1), true),
        (WORD, at(8, 1), false),
        (WORD, at(-4, 5), true),
        (WORD, at(-4, 4), false),
        (WORD, MemoryOperand { offset: None, ..at(8, 1) }, true),
        (at(8, 8), VARIANTS[0], true),
        (load, load, false),
        (load, MemoryOperand { volatile: true, ..load }, true),
        (class(2), class(3), false),
        (class(2), class(2), true),
        (class(2), MemoryOperand::ESCAPED, true),
        (slot(0), slot(1), false),
        (slot(0), WORD, true),
        (slot(1), WORD, false),
        (slot(1), MemoryOperand::ESCAPED, false),
    ];
    let source = "func @f() -> i64 {
        slot $s0 size 8 align 8
        slot $s1 size 8 align 8
        store [$s1], 1:i64
        return $s0
    }";
    allocated(source, |code| {
        for (a, b, expected) in cases {
            assert_eq!([code.conflicts(&a, &b), code.conflicts(&b, &a)], [expected; 2], "{a}; {b}");
        }
    });
}

#[test]
fn every_access_says_what_it_touches() {
    let source = "func @f(p: i64, i: i64) -> i32 {
        slot $s0 size 32 align 8
        a: i32 = load.16 [p+6] aligned class 5
        store.8 [$s0+3], a volatile
        element = add $s0, i
        store [element], i
        old: i32 = load [p+8]
        new = add old, a
        store [p+8], new
        b: i32 = load [p+12]
        sum = add a, b
        return sum
    }";
    let expected = [
        "load v1+6 size 2 align 2 class 5",
        "volatile store s0+3 size 1 align 1",
        "store s0+? size 8 align 1",
        "update v1+8 size 4 align 1",
        "load v1+12 size 4 align 1",
    ];
    allocated(source, |code| {
        let all = find(code, |_| true).into_iter().flat_map(|inst| described(code, inst));
        assert_eq!(all.collect::<Vec<_>>(), expected);
    });
}

#[test]
fn a_statepoint_updates_its_roots_and_only_reads_its_deopt_slots() {
    let source = "strategy gc0 no_register_roots
    import @gc() host
    func @f(p: ref, v: ref2, x: f32, y: f64) -> ref, ref2 gc gc0 {
        slot $s0 size 40 align 8 roots 5 at 0
        slot $s1 size 24 align 8
        call @gc() deopt 1 (x, y, p, $s1)
        return p, v
    }";
    allocated(source, |code| {
        let mut found: Vec<_> = operands(code, find(code, Op::is_call)[0])
            .into_iter()
            .inspect(|operand| assert!(!operand.volatile))
            .map(|MemoryOperand { region, size, effect, .. }| {
                (size, matches!(region, MemRegion::Spill(_)), effect)
            })
            .collect();
        found.sort_by_key(|&(size, _, effect)| (size, effect as u8));
        let expected = [
            (0, false, Effect::Update),
            (4, true, Effect::Load),
            (8, true, Effect::Load),
            (8, true, Effect::Update),
            (16, true, Effect::Update),
            (24, false, Effect::Load),
            (40, false, Effect::Update),
        ];
        assert_eq!(found, expected, "{code}");
    });
}

#[test]
fn a_statepoint_redefines_the_registers_of_its_map() {
    let source = "func @f(p: ref, n: i64) -> ref, i64 {\n poll\n return p, n\n }";
    allocated(source, |code| {
        let poll = find(code, |op| op == Op::Poll)[0];
        assert_eq!(code.redefined_by(poll).len(), 1);
        assert_eq!(code.redefined_by(poll), code.map_of(poll).unwrap().registers);
    });
}
