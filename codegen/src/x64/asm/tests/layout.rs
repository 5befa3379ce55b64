//! Branches, padding and splices.

use iced_x86::ConditionCode as C;

use super::*;

fn fill(asm: &mut Encoder, bytes: usize) {
    (0..bytes).for_each(|_| asm.nullary(Nullary::Int3));
}

fn jump_or_branch(asm: &mut Encoder, cond: Option<Cond>, target: Label) {
    match cond {
        Some(cond) => asm.branch(cond, target),
        None => asm.jump(target),
    }
}

fn laid_out(asm: &mut Encoder) -> Vec<Instruction> {
    asm.lay_out().unwrap();
    decode(&asm.bytes[..asm.len as usize])
}

#[test]
fn branches_are_short_exactly_when_they_reach() {
    #[rustfmt::skip]
    let codes = [
        C::o, C::no, C::b, C::ae, C::e, C::ne, C::be, C::a,
        C::s, C::ns, C::p, C::np, C::l, C::ge, C::le, C::g,
    ];
    for (cond, code) in Cond::ALL.map(Some).into_iter().zip(codes).chain([(None, C::None)]) {
        for between in 120..135 {
            let asm = &mut encoder();
            let (back, ahead) = (asm.new_label(), asm.new_label());
            jump_or_branch(asm, cond, ahead);
            fill(asm, between);
            asm.bind(ahead);
            asm.bind(back);
            fill(asm, between);
            jump_or_branch(asm, cond, back);
            let found = laid_out(asm);
            let (first, last) = (found[0], found[found.len() - 1]);
            assert_eq!((first.len() == 2, last.len() == 2), (between <= 127, between <= 126));
            for branch in [first, last] {
                assert_eq!(branch.condition_code(), code);
                assert_eq!(branch.near_branch_target(), (first.len() + between) as u64);
            }
        }
    }
}

#[test]
fn a_branch_reaches_once_those_that_it_spans_are_short() {
    let asm = &mut encoder();
    let end = asm.new_label();
    for _ in 0..30 {
        asm.branch(Cond::Equal, end);
    }
    fill(asm, 1);
    asm.bind(end);
    laid_out(asm);
    assert_eq!(asm.len, 61);
}

#[test]
fn a_jump_to_the_next_instruction_vanishes() {
    let asm = &mut encoder();
    let next = asm.new_label();
    asm.jump(next);
    asm.bind(next);
    assert!(laid_out(asm).is_empty());
}

#[test]
fn padding_is_whole_no_ops() {
    for before in 0..=32u32 {
        let asm = &mut encoder();
        fill(asm, before as usize);
        asm.align_loop();
        let found = laid_out(asm);
        assert_eq!(asm.len, before.next_multiple_of(16));
        assert!(found[before as usize..].iter().all(|nop| nop.mnemonic() == Mnemonic::Nop));
    }
}

#[test]
fn every_branch_and_table_entry_of_random_code_finds_its_label() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let asm = &mut encoder();
        let labels: Vec<Label> = (0..rng.usize(1..60)).map(|_| asm.new_label()).collect();
        let mut branches = Vec::new();
        for (i, &label) in labels.iter().enumerate() {
            match rng.u8(..8) {
                0 => asm.align_loop(),
                1 => asm.splice(FrameCode::Epilogue),
                _ => fill(asm, rng.usize(1..30)),
            }
            asm.bind(label);
            asm.push_imm(i as i32);
            let target = rng.usize(..labels.len());
            branches.push((asm.position(), target));
            jump_or_branch(asm, rng.bool().then_some(Cond::Less), labels[target]);
            fill(asm, 1);
        }
        let table = asm.position();
        labels.iter().for_each(|&label| asm.table_entry(table, label));
        let epilogue = asm.position();
        asm.nullary(Nullary::Lfence);
        asm.define_splice(FrameCode::Epilogue, epilogue);
        asm.lay_out().unwrap();

        let table = asm.offset(table) as usize;
        let found = decode(&asm.bytes[..table]);
        assert!(!found.iter().any(Instruction::is_invalid));
        let at = |offset: u64| found.iter().find(|found| found.ip() == offset).unwrap();
        for (position, target) in branches {
            let landing = at(at(asm.offset(position).into()).near_branch_target());
            assert_eq!(landing.immediate(0), target as u64);
        }
        for (i, entry) in asm.bytes[table..asm.len as usize].as_chunks().0.iter().enumerate() {
            let offset = table as i64 + i64::from(i32::from_le_bytes(*entry));
            assert_eq!(at(offset as u64).immediate(0), i as u64);
        }
    }
}
