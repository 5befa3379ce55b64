//! Instructions on general registers. Operands are in Intel's order, destination first.

use super::encode::Opcode;
use super::{Address, Alu, Cond, Encoder, Rm, Shift, Size, Unary};
use crate::x64::Reg;

/// Instructions with no operand. The discriminant is the encoding, first byte lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Nullary {
    Nop = 0x90,
    Ret = 0xc3,
    Leave = 0xc9,
    Int3 = 0xcc,
    Cdq = 0x99,
    Cqo = 0x9948,
    /// The prefix, for the instruction that follows.
    Lock = 0xf0,
    Pause = 0x90f3,
    Lfence = 0xe8ae0f,
    Mfence = 0xf0ae0f,
    Ud2 = 0x0b0f,
    Endbr64 = 0xfa1e0ff3,
}

const STORE: u8 = 0x89;
const LOAD: u8 = 0x8b;

fn fits_byte(value: i32) -> bool {
    i8::try_from(value).is_ok()
}

impl Encoder<'_> {
    /// An instruction with no operand.
    pub fn nullary(&mut self, op: Nullary) {
        self.put(op as u64, (op as u32).ilog2() as usize / 8 + 1);
    }

    /// `mov to, from`. It is emitted even between equal registers, where 32 bits zero-extend.
    #[inline]
    pub fn mov(&mut self, size: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(Opcode::plain(LOAD).sized(size), to, from);
    }

    /// `mov to, from`, to memory.
    #[inline]
    pub fn store(&mut self, size: Size, to: impl Into<Rm>, from: Reg) {
        self.encode(Opcode::plain(STORE).sized(size), from, to);
    }

    /// `mov to, [rbp + offset]`, of 64 bits.
    #[inline]
    pub fn reload(&mut self, to: Reg, offset: i32) {
        self.encode_spill(LOAD, to, offset);
    }

    /// `mov [rbp + offset], from`, of 64 bits.
    #[inline]
    pub fn spill(&mut self, offset: i32, from: Reg) {
        self.encode_spill(STORE, from, offset);
    }

    /// `mov to, value`, sign-extended.
    pub fn store_imm(&mut self, size: Size, to: impl Into<Rm>, value: i32) {
        self.encode_digit(Opcode::plain(0xc7).sized(size), 0, to);
        self.immediate(size, value);
    }

    /// The shortest `mov` of `value` to all 64 bits. It keeps the flags, and blinds nothing.
    pub fn mov_imm(&mut self, to: Reg, value: i64) {
        if let Ok(value) = u32::try_from(value) {
            self.encode_short(Opcode::plain(0xb8), to, u64::from(value), 4);
        } else if let Ok(value) = i32::try_from(value) {
            self.store_imm(Size::S64, to, value);
        } else {
            self.mov_imm64(to, value);
        }
    }

    /// `mov to, value`, with the value in its last eight bytes.
    pub fn mov_imm64(&mut self, to: Reg, value: i64) {
        self.encode_short(Opcode::plain(0xb8).wide(Size::S64), to, value as u64, 8);
    }

    /// Reads `size` and zero-extends it to 64 bits.
    #[inline]
    pub fn movzx(&mut self, size: Size, to: Reg, from: impl Into<Rm>) {
        const BY_SIZE: [Opcode; 4] = [
            Opcode::escaped(0xb6).byte_rm(),
            Opcode::escaped(0xb7),
            Opcode::plain(LOAD),
            Opcode::plain(LOAD).wide(Size::S64),
        ];
        self.encode(BY_SIZE[size as usize], to, from);
    }

    /// Reads `from_size` and sign-extends it to `to_size`, which is 32 or 64 bits.
    pub fn movsx(&mut self, to_size: Size, to: Reg, from_size: Size, from: impl Into<Rm>) {
        let opcode = match from_size {
            Size::S8 => Opcode::escaped(0xbe).byte_rm(),
            Size::S16 => Opcode::escaped(0xbf),
            _ if from_size < to_size => Opcode::plain(0x63),
            _ => Opcode::plain(LOAD),
        };
        self.encode(opcode.wide(to_size), to, from);
    }

    /// `lea to, address`, of 32 or 64 bits.
    #[inline]
    pub fn lea(&mut self, size: Size, to: Reg, address: Address) {
        self.encode(Opcode::plain(0x8d).wide(size), to, address);
    }

    /// `lea to, [rip + 0]`, for a displacement to be patched into its last four bytes.
    pub fn lea_relative(&mut self, to: Reg) {
        self.encode_relative(Opcode::plain(0x8d).wide(Size::S64), to.number());
    }

    /// `op to, from`.
    #[inline]
    pub fn alu(&mut self, op: Alu, size: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(Opcode::plain(8 * op as u8 + 3).sized(size), to, from);
    }

    /// `op to, from`, on memory.
    #[inline]
    pub fn alu_to(&mut self, op: Alu, size: Size, to: impl Into<Rm>, from: Reg) {
        self.encode(Opcode::plain(8 * op as u8 + 1).sized(size), from, to);
    }

    /// `op to, value`, sign-extended.
    pub fn alu_imm(&mut self, op: Alu, size: Size, to: impl Into<Rm>, value: i32) {
        let to = to.into();
        if size != Size::S8 && fits_byte(value) {
            self.encode_digit(Opcode::plain(0x83).sized(size), op as u8, to);
            return self.immediate(Size::S8, value);
        }
        if to == Rm::Reg(Reg::RAX) {
            self.encode_short(Opcode::plain(8 * op as u8 + 5).sized(size), Reg::RAX, 0, 0);
        } else {
            self.encode_digit(Opcode::plain(0x81).sized(size), op as u8, to);
        }
        self.immediate(size, value);
    }

    /// `test left, right`.
    #[inline]
    pub fn test(&mut self, size: Size, left: impl Into<Rm>, right: Reg) {
        self.encode(Opcode::plain(0x85).sized(size), right, left);
    }

    /// `test left, mask`, sign-extended.
    pub fn test_imm(&mut self, size: Size, left: impl Into<Rm>, mask: i32) {
        self.encode_digit(Opcode::plain(0xf7).sized(size), 0, left);
        self.immediate(size, mask);
    }

    /// `bt value, bit`, of 32 or 64 bits.
    pub fn bit_test(&mut self, size: Size, value: Reg, bit: Reg) {
        self.encode(Opcode::escaped(0xa3).wide(size), bit, value);
    }

    /// `bt value, bit`, of 32 or 64 bits.
    pub fn bit_test_imm(&mut self, size: Size, value: impl Into<Rm>, bit: u8) {
        self.encode_digit(Opcode::escaped(0xba).wide(size), 4, value);
        self.immediate(Size::S8, bit.into());
    }

    /// `op operand`.
    pub fn unary(&mut self, op: Unary, size: Size, operand: impl Into<Rm>) {
        self.encode_digit(Opcode::plain(0xf7).sized(size), op as u8, operand);
    }

    /// `inc operand`.
    pub fn inc(&mut self, size: Size, operand: impl Into<Rm>) {
        self.encode_digit(Opcode::plain(0xff).sized(size), 0, operand);
    }

    /// `dec operand`.
    pub fn dec(&mut self, size: Size, operand: impl Into<Rm>) {
        self.encode_digit(Opcode::plain(0xff).sized(size), 1, operand);
    }

    /// `imul to, from`, of 32 or 64 bits.
    pub fn imul(&mut self, size: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(Opcode::escaped(0xaf).wide(size), to, from);
    }

    /// `imul to, from, factor`, of 32 or 64 bits.
    pub fn imul_imm(&mut self, size: Size, to: Reg, from: impl Into<Rm>, factor: i32) {
        let (code, immediate) = if fits_byte(factor) { (0x6b, Size::S8) } else { (0x69, size) };
        self.encode(Opcode::plain(code).wide(size), to, from);
        self.immediate(immediate, factor);
    }

    /// `op operand, cl`.
    pub fn shift_cl(&mut self, op: Shift, size: Size, operand: impl Into<Rm>) {
        self.encode_digit(Opcode::plain(0xd3).sized(size), op as u8, operand);
    }

    /// `op operand, count`.
    pub fn shift_imm(&mut self, op: Shift, size: Size, operand: impl Into<Rm>, count: u8) {
        let code = if count == 1 { 0xd1 } else { 0xc1 };
        self.encode_digit(Opcode::plain(code).sized(size), op as u8, operand);
        if count != 1 {
            self.immediate(Size::S8, count.into());
        }
    }

    /// BMI2's `shlx`, `shrx` or `sarx`, of 32 or 64 bits. It has no rotation by a register.
    pub fn shift_bmi2(&mut self, op: Shift, size: Size, to: Reg, from: impl Into<Rm>, count: Reg) {
        let prefix = match op {
            Shift::Shl => 1,
            Shift::Sar => 2,
            Shift::Shr => 3,
            Shift::Rol => unreachable!("rotations take their count in cl"),
        };
        self.encode_vex((2, prefix, 0xf7), size, (to, from.into(), Some(count)));
    }

    /// BMI2's `rorx to, from, count`, of 32 or 64 bits.
    pub fn rorx(&mut self, size: Size, to: Reg, from: impl Into<Rm>, count: u8) {
        self.encode_vex((3, 3, 0xf0), size, (to, from.into(), None));
        self.immediate(Size::S8, count.into());
    }

    /// `popcnt to, from`, of 32 or 64 bits.
    pub fn popcnt(&mut self, size: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(Opcode::escaped(0xb8).prefixed(0xf3).wide(size), to, from);
    }

    /// `bsr to, from` if `reverse`, or else `bsf`. If `from` is zero it only sets the zero flag.
    pub fn bit_scan(&mut self, reverse: bool, size: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(Opcode::escaped(0xbc + u8::from(reverse)).wide(size), to, from);
    }

    /// `bswap reg`, of 32 or 64 bits.
    pub fn bswap(&mut self, size: Size, reg: Reg) {
        self.encode_short(Opcode::escaped(0xc8).wide(size), reg, 0, 0);
    }

    /// `movbe to, from`, of 16 bits or more. A load of 16 keeps the rest of the register.
    pub fn load_movbe(&mut self, size: Size, to: Reg, from: Address) {
        self.encode(Opcode::escaped_38(0xf0).sized(size), to, from);
    }

    /// `movbe to, from`, of 16 bits or more.
    pub fn store_movbe(&mut self, size: Size, to: Address, from: Reg) {
        self.encode(Opcode::escaped_38(0xf1).sized(size), from, to);
    }

    /// `cmovcc to, from`, of 32 or 64 bits.
    pub fn cmov(&mut self, cond: Cond, size: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(Opcode::escaped(0x40 + cond as u8).wide(size), to, from);
    }

    /// `setcc to`, which writes one byte.
    pub fn setcc(&mut self, cond: Cond, to: impl Into<Rm>) {
        self.encode_digit(Opcode::escaped(0x90 + cond as u8).byte_rm(), 0, to);
    }

    /// `xchg left, right`, which is atomic on memory.
    pub fn xchg(&mut self, size: Size, left: impl Into<Rm>, right: Reg) {
        self.encode(Opcode::plain(0x87).sized(size), right, left);
    }

    /// `lock xadd to, from`.
    pub fn lock_xadd(&mut self, size: Size, to: Address, from: Reg) {
        self.nullary(Nullary::Lock);
        self.encode(Opcode::escaped(0xc1).sized(size), from, to);
    }

    /// `lock cmpxchg to, new`, which expects `rax` and leaves the old value there. On success, a
    /// 32-bit form keeps the upper half of `rax`.
    pub fn lock_cmpxchg(&mut self, size: Size, to: Address, new: Reg) {
        self.nullary(Nullary::Lock);
        self.encode(Opcode::escaped(0xb1).sized(size), new, to);
    }

    /// `push from`, of 64 bits.
    pub fn push(&mut self, from: impl Into<Rm>) {
        match from.into() {
            Rm::Reg(reg) => self.encode_short(Opcode::plain(0x50), reg, 0, 0),
            Rm::Mem(address) => self.encode_digit(Opcode::plain(0xff), 6, address),
        }
    }

    /// `push value`, sign-extended to 64 bits.
    pub fn push_imm(&mut self, value: i32) {
        let (code, len) = if fits_byte(value) { (0x6a, 2) } else { (0x68, 5) };
        self.put(code | u64::from(value as u32) << 8, len);
    }

    /// `pop to`.
    pub fn pop(&mut self, to: Reg) {
        self.encode_short(Opcode::plain(0x58), to, 0, 0);
    }

    /// `call target`.
    pub fn call_indirect(&mut self, target: impl Into<Rm>) {
        self.encode_digit(Opcode::plain(0xff), 2, target);
    }

    /// `call [rip + 0]`, for a displacement to be patched into its last four bytes.
    pub fn call_through_relative(&mut self) {
        self.encode_relative(Opcode::plain(0xff), 2);
    }

    /// `jmp target`.
    pub fn jump_indirect(&mut self, target: impl Into<Rm>) {
        self.encode_digit(Opcode::plain(0xff), 4, target);
    }

    /// `call` by `distance` from its end, which is in its last four bytes.
    pub fn call_relative(&mut self, distance: i32) {
        self.put(0xe8 | u64::from(distance as u32) << 8, 5);
    }

    /// `jmp`, for a distance to be patched into its last four bytes.
    pub fn jump_relative(&mut self) {
        self.put(0xe9, 5);
    }
}
