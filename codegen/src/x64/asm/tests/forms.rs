//! One check for each form of instruction.

use Mnemonic as M;
use Operand::Immediate;

use super::*;

const SIZES: [Size; 4] = [Size::S8, Size::S16, Size::S32, Size::S64];
const WORDS: [Size; 2] = [Size::S32, Size::S64];

/// Values at the edges of each length of immediate that `size` has.
fn immediates(size: Size) -> &'static [i32] {
    const ALL: [i32; 9] = [1, 127, -128, 128, -129, 32767, 32768, i32::MAX, i32::MIN];
    &ALL[..[3, 6, 9, 9][size as usize]]
}

/// Runs `check` on each size, with each register beside each register and address.
fn each(sizes: &[Size], mut check: impl FnMut(&mut Encoder, Size, Reg, Rm, [Operand; 2])) {
    let mut asm = encoder();
    for (reg, rm) in pairs(general(), general()) {
        for &size in sizes {
            check(&mut asm, size, reg, rm, [operand(reg, size.bytes()), operand(rm, size.bytes())]);
        }
    }
}

#[test]
fn moves() {
    each(&SIZES, |asm, size, reg, rm, [r, m]| {
        asm.mov(size, reg, rm);
        expect(asm, M::Mov, &[r, m]);
        asm.store(size, rm, reg);
        expect(asm, M::Mov, &[m, r]);
        asm.xchg(size, rm, reg);
        expect(asm, M::Xchg, &[m, r]);
        for &value in immediates(size) {
            asm.store_imm(size, rm, value);
            expect(asm, M::Mov, &[m, Immediate(value.into())]);
        }
    });
}

#[test]
fn spills() {
    let asm = &mut encoder();
    for reg in general() {
        for offset in [0, 127, 128, -128, -129, i32::MIN] {
            let (r, m) = (operand(reg, 8), operand(Address::new(Reg::RBP, offset), 8));
            asm.spill(offset, reg);
            expect(asm, M::Mov, &[m, r]);
            asm.reload(reg, offset);
            expect(asm, M::Mov, &[r, m]);
        }
    }
}

#[test]
fn constants_take_the_shortest_move() {
    let asm = &mut encoder();
    for reg in general() {
        asm.mov_imm(reg, 0xffff_ffff);
        expect(asm, M::Mov, &[operand(reg, 4), Immediate(-1)]);
        for value in [-1, i32::MIN.into(), 1 << 32, i64::from(i32::MIN) - 1, i64::MIN] {
            asm.mov_imm(reg, value);
            assert_eq!(asm.len, if i32::try_from(value).is_ok() { 7 } else { 10 });
            expect(asm, M::Mov, &[operand(reg, 8), Immediate(value)]);
        }
    }
}

#[test]
fn extensions() {
    each(&SIZES, |asm, size, reg, rm, [_, m]| {
        asm.movzx(size, reg, rm);
        let mnemonic = if size < Size::S32 { M::Movzx } else { M::Mov };
        expect(asm, mnemonic, &[operand(reg, size.bytes().max(4)), m]);
        for to in WORDS.into_iter().filter(|&to| to >= size) {
            asm.movsx(to, reg, size, rm);
            let mnemonic = match size {
                _ if size == to => M::Mov,
                Size::S32 => M::Movsxd,
                _ => M::Movsx,
            };
            expect(asm, mnemonic, &[operand(reg, to.bytes()), m]);
        }
    });
}

#[test]
fn arithmetic() {
    #[rustfmt::skip]
    let ops = [
        (Alu::Add, M::Add), (Alu::Or, M::Or),
        (Alu::And, M::And), (Alu::Sub, M::Sub), (Alu::Xor, M::Xor), (Alu::Cmp, M::Cmp),
    ];
    each(&SIZES, |asm, size, reg, rm, [r, m]| {
        for (op, mnemonic) in ops {
            asm.alu(op, size, reg, rm);
            expect(asm, mnemonic, &[r, m]);
            asm.alu_to(op, size, rm, reg);
            expect(asm, mnemonic, &[m, r]);
            for &value in immediates(size) {
                asm.alu_imm(op, size, rm, value);
                expect(asm, mnemonic, &[m, Immediate(value.into())]);
            }
        }
        asm.test(size, rm, reg);
        expect(asm, M::Test, &[m, r]);
        for &value in immediates(size) {
            asm.test_imm(size, rm, value);
            expect(asm, M::Test, &[m, Immediate(value.into())]);
        }
    });
}

#[test]
fn one_operand() {
    #[rustfmt::skip]
    let ops = [
        (Unary::Not, M::Not), (Unary::Neg, M::Neg), (Unary::Mul, M::Mul),
        (Unary::Imul, M::Imul), (Unary::Div, M::Div), (Unary::Idiv, M::Idiv),
    ];
    each(&SIZES, |asm, size, _, rm, [_, m]| {
        for (op, mnemonic) in ops {
            asm.unary(op, size, rm);
            expect(asm, mnemonic, &[m]);
        }
        asm.inc(size, rm);
        expect(asm, M::Inc, &[m]);
        asm.dec(size, rm);
        expect(asm, M::Dec, &[m]);
    });
}

#[test]
fn shifts() {
    #[rustfmt::skip]
    let ops = [
        (Shift::Rol, M::Rol), 
        (Shift::Shl, M::Shl), (Shift::Shr, M::Shr), (Shift::Sar, M::Sar),
    ];
    each(&SIZES, |asm, size, _, rm, [_, m]| {
        for (op, mnemonic) in ops {
            asm.shift_cl(op, size, rm);
            expect(asm, mnemonic, &[m, operand(Reg::RCX, 1)]);
            for count in [1, 63] {
                asm.shift_imm(op, size, rm, count);
                expect(asm, mnemonic, &[m, Immediate(count.into())]);
            }
        }
    });
    each(&WORDS, |asm, size, reg, rm, [r, m]| {
        for (op, mnemonic) in [(Shift::Shl, M::Shlx), (Shift::Shr, M::Shrx), (Shift::Sar, M::Sarx)]
        {
            for count in general() {
                asm.shift_bmi2(op, size, reg, rm, count);
                expect(asm, mnemonic, &[r, m, operand(count, size.bytes())]);
            }
        }
        asm.rorx(size, reg, rm, 13);
        expect(asm, M::Rorx, &[r, m, Immediate(13)]);
    });
}

#[test]
fn products_and_bits() {
    each(&WORDS, |asm, size, reg, rm, [r, m]| {
        asm.imul(size, reg, rm);
        expect(asm, M::Imul, &[r, m]);
        for &value in immediates(size) {
            asm.imul_imm(size, reg, rm, value);
            expect(asm, M::Imul, &[r, m, Immediate(value.into())]);
        }
        asm.popcnt(size, reg, rm);
        expect(asm, M::Popcnt, &[r, m]);
        asm.bswap(size, reg);
        expect(asm, M::Bswap, &[r]);
        asm.bit_test_imm(size, rm, 31);
        expect(asm, M::Bt, &[m, Immediate(31)]);
        if let Rm::Reg(value) = rm {
            asm.bit_test(size, value, reg);
            expect(asm, M::Bt, &[m, r]);
        }
    });
}

#[test]
fn conditions() {
    #[rustfmt::skip]
    let mnemonics = [
        (M::Cmovo, M::Seto), (M::Cmovno, M::Setno), (M::Cmovb, M::Setb), (M::Cmovae, M::Setae),
        (M::Cmove, M::Sete), (M::Cmovne, M::Setne), (M::Cmovbe, M::Setbe), (M::Cmova, M::Seta),
        (M::Cmovs, M::Sets), (M::Cmovns, M::Setns), (M::Cmovp, M::Setp), (M::Cmovnp, M::Setnp),
        (M::Cmovl, M::Setl), (M::Cmovge, M::Setge), (M::Cmovle, M::Setle), (M::Cmovg, M::Setg),
    ];
    each(&WORDS, |asm, size, reg, rm, [r, m]| {
        for (cond, (cmov, set)) in Cond::ALL.into_iter().zip(mnemonics) {
            asm.cmov(cond, size, reg, rm);
            expect(asm, cmov, &[r, m]);
            asm.setcc(cond, rm);
            expect(asm, set, &[operand(rm, 1)]);
        }
    });
}

#[test]
fn memory_only() {
    each(&SIZES, |asm, size, reg, rm, [r, m]| {
        let Rm::Mem(address) = rm else { return };
        asm.lock_xadd(size, address, reg);
        expect(asm, M::Xadd, &[m, r]);
        asm.lock_cmpxchg(size, address, reg);
        expect(asm, M::Cmpxchg, &[m, r]);
        if size >= Size::S16 {
            asm.load_movbe(size, reg, address);
            expect(asm, M::Movbe, &[r, m]);
            asm.store_movbe(size, address, reg);
            expect(asm, M::Movbe, &[m, r]);
        }
        if size >= Size::S32 {
            asm.lea(size, reg, address);
            expect(asm, M::Lea, &[r, operand(address, 0)]);
        }
    });
}

#[test]
fn stack_and_control() {
    each(&[Size::S64], |asm, _, reg, rm, [r, m]| {
        asm.push(rm);
        expect(asm, M::Push, &[m]);
        asm.pop(reg);
        expect(asm, M::Pop, &[r]);
        asm.call_indirect(rm);
        expect(asm, M::Call, &[m]);
        asm.jump_indirect(rm);
        expect(asm, M::Jmp, &[m]);
        asm.lea_relative(reg);
        let found = take_one(asm);
        assert_eq!((found.mnemonic(), found.memory_base()), (M::Lea, Register::RIP));
        assert_eq!((decoded_operand(&found, 0), found.memory_displacement64()), (r, 7));
    });
    let asm = &mut encoder();
    for &value in immediates(Size::S64) {
        asm.push_imm(value);
        expect(asm, M::Push, &[Immediate(value.into())]);
    }
    asm.call_relative(300);
    let call = take_one(asm);
    assert_eq!((call.mnemonic(), call.near_branch_target()), (M::Call, 305));
    asm.call_through_relative();
    let call = take_one(asm);
    assert!(call.is_call_near_indirect() && call.is_ip_rel_memory_operand());
    assert_eq!(call.memory_displacement64(), 6);
    asm.jump_relative();
    let jump = take_one(asm);
    assert_eq!((jump.mnemonic(), jump.near_branch_target()), (M::Jmp, 5));
}

#[test]
fn no_operand() {
    #[rustfmt::skip]
    let ops = [
        (Nullary::Ret, M::Ret), (Nullary::Leave, M::Leave), (Nullary::Int3, M::Int3),
        (Nullary::Cdq, M::Cdq), (Nullary::Cqo, M::Cqo), (Nullary::Pause, M::Pause),
        (Nullary::Lfence, M::Lfence), (Nullary::Endbr64, M::Endbr64),
        (Nullary::Nop, M::Nop),
    ];
    let asm = &mut encoder();
    for (op, mnemonic) in ops {
        asm.nullary(op);
        expect(asm, mnemonic, &[]);
    }
}

#[test]
fn floats() {
    #[rustfmt::skip]
    let ops = [
        (Sse::Sqrt, [M::Sqrtss, M::Sqrtsd]), (Sse::Convert, [M::Cvtss2sd, M::Cvtsd2ss]),
        (Sse::Add, [M::Addss, M::Addsd]), (Sse::Sub, [M::Subss, M::Subsd]),
        (Sse::Mul, [M::Mulss, M::Mulsd]), (Sse::Div, [M::Divss, M::Divsd]),
    ];
    let asm = &mut encoder();
    for (i, (precision, bytes)) in [(Size::S32, 4), (Size::S64, 8)].into_iter().enumerate() {
        for (reg, rm) in pairs(xmm(), xmm()) {
            let operands = [operand(reg, 16), operand(rm, bytes)];
            for (op, mnemonics) in ops {
                asm.sse(op, precision, reg, rm);
                expect(asm, mnemonics[i], &operands);
            }
            asm.compare_floats(precision, reg, rm);
            expect(asm, [M::Ucomiss, M::Ucomisd][i], &operands);
        }
        for size in WORDS {
            for (reg, rm) in pairs(xmm(), general()) {
                asm.int_to_float(precision, reg, size, rm);
                let operands = [operand(reg, 16), operand(rm, size.bytes())];
                expect(asm, [M::Cvtsi2ss, M::Cvtsi2sd][i], &operands);
            }
            for (reg, rm) in pairs(general(), xmm()) {
                asm.float_to_int(size, reg, precision, rm);
                let operands = [operand(reg, size.bytes()), operand(rm, bytes)];
                expect(asm, [M::Cvttss2si, M::Cvttsd2si][i], &operands);
            }
        }
    }
}

#[test]
fn sse_moves() {
    #[rustfmt::skip]
    let ops = [
        (Vector::HighToLow, M::Movhlps), (Vector::LowToHigh, M::Movlhps), (Vector::Move, M::Movaps),
        (Vector::Xor, M::Xorps),
    ];
    let asm = &mut encoder();
    for (reg, address) in with_memory(xmm()) {
        for (bytes, mnemonic) in [(4, M::Movss), (8, M::Movsd), (16, M::Movups)] {
            let (r, m) = (operand(reg, 16), operand(address, bytes));
            asm.load_sse(bytes, reg, address);
            expect(asm, mnemonic, &[r, m]);
            asm.store_sse(bytes, address, reg);
            expect(asm, mnemonic, &[m, r]);
        }
    }
    for reg in xmm() {
        for (other, int) in xmm().zip(general()) {
            for (op, mnemonic) in ops {
                asm.vector(op, reg, other);
                expect(asm, mnemonic, &[operand(reg, 16), operand(other, 16)]);
            }
            for (size, mnemonic) in [(Size::S32, M::Movd), (Size::S64, M::Movq)] {
                let (x, r) = (operand(reg, 16), operand(int, size.bytes()));
                asm.mov_to_sse(size, reg, int);
                expect(asm, mnemonic, &[x, r]);
                asm.mov_from_sse(size, int, reg);
                expect(asm, mnemonic, &[r, x]);
            }
        }
    }
}
