use std::format;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::*;

/// The last instruction of each block that goes back, or `None` where that is a plain jump.
fn ways_back(code: &MFunction<'_>) -> Vec<Option<Op>> {
    let order: Vec<_> = code.layout().collect();
    let hot = order.iter().enumerate().filter(|&(_, &block)| !code.blocks[block].cold);
    hot.filter(|&(at, &block)| code.successors(block).any(|to| order[..=at].contains(&to)))
        .map(|(_, &block)| {
            let last = code.insts_of(block).last().filter(|_| code.jump_target(block).is_none());
            last.map(|&last| code.insts[last].form.op)
        })
        .collect()
}

#[test]
fn a_loop_is_rotated_and_its_cold_path_comes_last() {
    let source = "func @f(n: i64, p: i64) -> i64 {
            jump test(0)
        test(i: i64):
            more = lt i, n
            branch more, body, done
        body:
            branch p, rare, step
        rare cold:
            store [p], i
            jump step
        step:
            next = add i, 1
            jump test(next)
        done:
            return i
        }";
    allocated(source, |code| {
        assert_eq!(ways_back(code), [None]);
        lay_out(code).unwrap();
        assert!(matches!(ways_back(code)[..], [Some(Op::Branch(_))]), "{code}");
        let cold: Vec<_> = code.layout().map(|block| code.blocks[block].cold).collect();
        assert!(cold.is_sorted() && cold.contains(&true), "{code}");
    });
}

#[test]
fn each_arm_of_a_loop_gets_the_latch() {
    let source = "func @f(n: i64, p: i64) {
            jump top(n)
        top(i: i64):
            odd = and i, 1
            branch odd, one, two
        one:
            store [p], i
            jump latch
        two:
            store [p+8], i
            jump latch
        latch:
            next = add i, -1
            branch next, top(next), done
        done:
            return
        }";
    allocated(source, |code| {
        lay_out(code).unwrap();
        assert!(
            matches!(ways_back(code)[..], [Some(Op::Branch(_)), Some(Op::Branch(_))]),
            "{code}"
        );
    });
}

/// Whether the comparison and branch that end a loop of `stores` stores touch a second window.
fn latch_straddles(stores: usize, jcc_erratum: bool) -> bool {
    let source = format!(
        "func @f(n: i64, p: i64) {{
            jump top(0)
        top(i: i64):
            {}
            next = add i, 1
            more = lt next, n
            branch more, top(next), done
        done:
            return
        }}",
        "store [p], i\n".repeat(stores)
    );
    let object = allocated_for(Target { jcc_erratum, ..Target::default() }, &source, object);
    let insts: Vec<_> = Decoder::new(64, object.code(), DecoderOptions::NONE).into_iter().collect();
    let at = insts.iter().position(|inst| inst.flow_control() == FlowControl::ConditionalBranch);
    let (compare, branch) = (insts[at.unwrap() - 1], insts[at.unwrap()]);
    compare.ip() / 32 != branch.next_ip() / 32
}

#[test]
fn a_branch_in_a_loop_stays_within_its_window_if_the_target_asks() {
    assert!((0..48).any(|stores| latch_straddles(stores, false)));
    assert!(!(0..48).any(|stores| latch_straddles(stores, true)));
}
