//! The byte format of an instruction: prefix, REX or VEX, opcode, ModRM, SIB, displacement.
//!
//! Each part is put together in a `u64` and stored whole, so an instruction costs one check for
//! room and no loop over its bytes.

use super::{Address, Encoder, Rm, Size};
use crate::x64::Reg;

const REX: u8 = 0x40;
const REX_W: u8 = 0x48;

/// Room for the longest head and a whole word after it.
const WINDOW: usize = 16;
/// How much of the buffer is made writable at a time.
const GROWTH: usize = 512;
/// Keeps every distance in an object within a 32-bit displacement.
const MAX_CODE: usize = 1 << 30;

/// Everything that comes before the ModRM byte, but for the registers' high bits.
#[derive(Clone, Copy)]
pub(super) struct Opcode {
    /// The escape bytes and the opcode, first byte lowest.
    bytes: u32,
    len: u8,
    /// 0 for none.
    prefix: u8,
    /// 0 for none.
    rex: u8,
    /// Which of `BYTE_REG` and `BYTE_RM` are byte registers.
    byte_operands: u8,
}

const BYTE_REG: u8 = 1;
const BYTE_RM: u8 = 2;

impl Opcode {
    #[inline]
    pub const fn plain(code: u8) -> Opcode {
        Opcode { bytes: code as u32, len: 1, prefix: 0, rex: 0, byte_operands: 0 }
    }

    /// `0F code`.
    #[inline]
    pub const fn escaped(code: u8) -> Opcode {
        Opcode { bytes: 0x0f | (code as u32) << 8, len: 2, ..Opcode::plain(0) }
    }

    /// `0F 38 code`.
    #[inline]
    pub const fn escaped_38(code: u8) -> Opcode {
        Opcode { bytes: 0x380f | (code as u32) << 16, len: 3, ..Opcode::plain(0) }
    }

    /// `0F 3A code`.
    #[inline]
    pub const fn escaped_3a(code: u8) -> Opcode {
        Opcode { bytes: 0x3a0f | (code as u32) << 16, len: 3, ..Opcode::plain(0) }
    }

    #[inline]
    pub const fn prefixed(self, prefix: u8) -> Opcode {
        Opcode { prefix, ..self }
    }

    /// With 64-bit operands if `size` says so, and otherwise the default.
    #[inline]
    pub const fn wide(self, size: Size) -> Opcode {
        Opcode { rex: if matches!(size, Size::S64) { REX_W } else { 0 }, ..self }
    }

    /// With operands of `size`. An opcode's byte form is the one before it.
    #[inline]
    pub const fn sized(self, size: Size) -> Opcode {
        match size {
            Size::S8 => {
                let bytes = self.bytes - (1 << (8 * (self.len - 1)));
                Opcode { bytes, byte_operands: BYTE_REG | BYTE_RM, ..self }
            }
            Size::S16 => self.prefixed(0x66),
            _ => self.wide(size),
        }
    }

    /// With a byte as its r/m operand only.
    #[inline]
    pub const fn byte_rm(self) -> Opcode {
        Opcode { byte_operands: BYTE_RM, ..self }
    }

    /// The opcode and the REX prefix, if there is no more to it than those two bytes.
    #[inline(always)]
    fn as_plain(self) -> Option<(u8, u8)> {
        let is_plain = self.len == 1 && self.prefix | self.byte_operands == 0;
        is_plain.then_some((self.bytes as u8, self.rex))
    }

    /// The prefix, REX and opcode, and their length. `reg` and `rm` are the numbers of the operands
    /// that are registers.
    #[inline(always)]
    fn head(self, rex_bits: u8, reg: u8, rm: u8) -> (u64, usize) {
        let with_rex = |rex: u8| {
            let absent = usize::from(rex == 0);
            let head = u64::from(self.bytes) << 8 | u64::from(rex | REX);
            (head >> (8 * absent), usize::from(self.len) + 1 - absent)
        };
        if self.prefix | self.byte_operands == 0 {
            return with_rex(self.rex | rex_bits);
        }
        // Without a REX prefix, byte registers 4 to 7 are `ah` to `bh`.
        let needs_rex = |operand, number| self.byte_operands & operand != 0 && number >= 4;
        let empty = if needs_rex(BYTE_REG, reg) || needs_rex(BYTE_RM, rm) { REX } else { 0 };
        match (self.prefix, with_rex(self.rex | rex_bits | empty)) {
            (0, head) => head,
            (prefix, (head, len)) => (head << 8 | u64::from(prefix), len + 1),
        }
    }
}

/// The ModRM byte with what follows it.
struct Tail {
    bytes: u64,
    len: usize,
    /// The R, X and B bits of a REX prefix.
    rex: u8,
}

impl Tail {
    #[inline(always)]
    fn new(reg: u8, rm: Rm) -> Tail {
        let tail = match rm {
            Rm::Reg(rm) => {
                Tail { bytes: u64::from(0xc0 | rm.number() & 7), len: 1, rex: rm.number() >> 3 }
            }
            Rm::Mem(address) => Tail::memory(address),
        };
        Tail { bytes: tail.bytes | u64::from(reg & 7) << 3, rex: tail.rex | reg >> 3 << 2, ..tail }
    }

    #[inline(always)]
    fn memory(Address { displacement, base, index, scale }: Address) -> Tail {
        /// The low bits of `rsp` and `r12`, which as a base mean that a SIB byte follows.
        const SIB: u8 = 4;
        /// The low bits of `rbp` and `r13`, which without a displacement mean no base.
        const NO_BASE: u8 = 5;

        let number = base.map_or(NO_BASE, Reg::number);
        let (mode, displacement_len) = match displacement {
            _ if base.is_none() => (0x00, 4),
            0 if number & 7 != NO_BASE => (0x00, 0),
            -128..=127 => (0x40, 1),
            _ => (0x80, 4),
        };
        let displacement = u64::from(displacement as u32);
        let rex = index.number() >> 3 << 1 | number >> 3;
        if index == Reg::RSP && number & 7 != SIB && base.is_some() {
            let bytes = u64::from(mode | number & 7) | displacement << 8;
            return Tail { bytes, len: 1 + displacement_len, rex };
        }
        let sib = (scale as u8) << 6 | (index.number() & 7) << 3 | number & 7;
        let bytes = u64::from(mode | SIB) | u64::from(sib) << 8 | displacement << 16;
        Tail { bytes, len: 2 + displacement_len, rex }
    }
}

impl Encoder<'_> {
    /// Appends the low bytes of two words, of which the first has at most 7.
    #[inline(always)]
    fn put_two(&mut self, head: (u64, usize), tail: (u64, usize)) {
        match self.bytes.get_mut(self.len..self.len + WINDOW) {
            Some(window) => {
                window[..8].copy_from_slice(&head.0.to_le_bytes());
                window[head.1 % 8..][..8].copy_from_slice(&tail.0.to_le_bytes());
                self.len += head.1 + tail.1;
            }
            None => self.grow_and_put(head, tail),
        }
    }

    #[cold]
    #[inline(never)]
    fn grow_and_put(&mut self, head: (u64, usize), tail: (u64, usize)) {
        if self.make_room(WINDOW) {
            self.put_two(head, tail);
        }
    }

    /// Appends the low `len` bytes of `bytes`.
    #[inline]
    pub(super) fn put(&mut self, bytes: u64, len: usize) {
        match self.bytes.get_mut(self.len..).and_then(|rest| rest.first_chunk_mut()) {
            Some(window) => (*window, self.len) = (bytes.to_le_bytes(), self.len + len),
            None => self.grow_and_put((0, 0), (bytes, len)),
        }
    }

    /// Makes `extra` bytes writable past the end of the code, or records the failure.
    #[cold]
    pub(super) fn make_room(&mut self, extra: usize) -> bool {
        let needed = self.len + extra;
        // Room that was reserved is used up before the buffer grows.
        let reserved = self.bytes.capacity();
        let most = if needed <= reserved { reserved } else { usize::MAX };
        let wanted = self.bytes.len().max(most.min(needed + GROWTH));
        self.failed = self.failed || wanted > MAX_CODE || self.bytes.resize(wanted, 0).is_err();
        !self.failed
    }

    fn encode_register(&mut self, opcode: Opcode, reg: u8, rm: Reg) {
        let tail = Tail::new(reg, Rm::Reg(rm));
        let (head, len) = opcode.head(tail.rex, reg, rm.number());
        self.put(head | tail.bytes << (8 * len), len + 1);
    }

    fn encode_memory(&mut self, opcode: Opcode, reg: u8, address: Address) {
        let tail = Tail::new(reg, Rm::Mem(address));
        self.put_two(opcode.head(tail.rex, reg, 0), (tail.bytes, tail.len));
    }

    /// Appends an instruction with a one-byte opcode and a tail of up to six bytes.
    #[inline(always)]
    fn put_plain(&mut self, (code, rex): (u8, u8), tail: Tail) {
        let (rex, rest) = (rex | tail.rex, u64::from(code) | tail.bytes << 8);
        let bytes = if rex == 0 { rest } else { rest << 8 | u64::from(rex | REX) };
        self.put(bytes, 1 + tail.len + usize::from(rex != 0));
    }

    /// As `encode_register`, compiled for the most common opcodes.
    fn encode_plain_register(&mut self, opcode: (u8, u8), reg: u8, rm: Reg) {
        self.put_plain(opcode, Tail::new(reg, Rm::Reg(rm)));
    }

    /// As `encode_memory`, compiled for the most common opcodes and shape of address.
    fn encode_plain_based(&mut self, opcode: (u8, u8), reg: u8, base: Reg, displacement: i32) {
        self.put_plain(opcode, Tail::new(reg, Address::new(base, displacement).into()));
    }

    /// As `encode_plain_based`, compiled for the moves of spills and reloads.
    pub(super) fn encode_spill(&mut self, code: u8, reg: Reg, offset: i32) {
        let tail = Tail::new(reg.number(), Address::new(Reg::RBP, offset).into());
        self.put_plain((code, REX_W), tail);
    }

    #[inline]
    fn encode_field(&mut self, opcode: Opcode, reg: u8, rm: Rm) {
        match (opcode.as_plain(), rm) {
            (Some(plain), Rm::Reg(rm)) => self.encode_plain_register(plain, reg, rm),
            (None, Rm::Reg(rm)) => self.encode_register(opcode, reg, rm),
            (
                Some(plain),
                Rm::Mem(Address { base: Some(base), index: Reg::RSP, displacement, .. }),
            ) => {
                self.encode_plain_based(plain, reg, base, displacement);
            }
            (_, Rm::Mem(address)) => self.encode_memory(opcode, reg, address),
        }
    }

    /// The form `opcode /r`.
    #[inline]
    pub(super) fn encode(&mut self, opcode: Opcode, reg: Reg, rm: impl Into<Rm>) {
        self.encode_field(opcode, reg.number(), rm.into());
    }

    /// The form `opcode /digit`.
    #[inline]
    pub(super) fn encode_digit(&mut self, opcode: Opcode, digit: u8, rm: impl Into<Rm>) {
        let opcode = Opcode { byte_operands: opcode.byte_operands & BYTE_RM, ..opcode };
        self.encode_field(opcode, digit, rm.into());
    }

    /// The form `opcode+r`, with an immediate of `len` bytes.
    pub(super) fn encode_short(&mut self, opcode: Opcode, reg: Reg, immediate: u64, len: usize) {
        let bytes = opcode.bytes + (u32::from(reg.number() & 7) << (8 * (opcode.len - 1)));
        self.put_two(Opcode { bytes, ..opcode }.head(reg.number() >> 3, 0, 0), (immediate, len));
    }

    /// The form `opcode /field` on `[rip + 0]`, whose displacement is its last four bytes.
    pub(super) fn encode_relative(&mut self, opcode: Opcode, field: u8) {
        let modrm = (field & 7) << 3 | 5;
        self.put_two(opcode.head(field >> 3 << 2, 0, 0), (u64::from(modrm), 5));
    }

    /// The three-byte VEX form. `map` and `prefix` are its `mmmmm` and `pp` fields.
    pub(super) fn encode_vex(
        &mut self,
        (map, prefix, code): (u8, u8, u8),
        size: Size,
        (reg, rm, third): (Reg, Rm, Option<Reg>),
    ) {
        let tail = Tail::new(reg.number(), rm);
        let first = (tail.rex ^ 7) << 5 | map;
        let wide = u8::from(size == Size::S64);
        let second = wide << 7 | (third.map_or(0, Reg::number) ^ 15) << 3 | prefix;
        let head = u32::from_le_bytes([0xc4, first, second, code]);
        self.put_two((u64::from(head), 4), (tail.bytes, tail.len));
    }

    /// The immediate of an instruction whose operands have `size`.
    #[inline]
    pub(super) fn immediate(&mut self, size: Size, value: i32) {
        self.put(u64::from(value as u32), size.bytes().min(4) as usize);
    }
}
