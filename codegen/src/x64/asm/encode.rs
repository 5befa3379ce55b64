//! The byte format of an instruction: prefix, REX or VEX, opcode, ModRM, SIB, displacement.
//!
//! An instruction is put together in a word and stored whole, so it costs one check for room and no
//! loop over its bytes. Most are *plain*: an opcode of one byte, with no prefix but REX. For those, the
//! opcode and the operands each set their own bits of the same word.
//!
//! ```text
//! byte               0     1     2     3
//! add (64 bits)      08    03                     an `Opcode`
//! r9, [rbp-8]        04          4d    f8         its `Operands`
//! with REX's 0x40    4c    03    4d    f8
//! ```

use super::{Address, Encoder, Rm, Size};
use crate::x64::Reg;

const REX: u64 = 0x40;
const REX_W: u32 = 0x08;

/// Room for two words, of which the second overlaps the first.
const WINDOW: usize = 16;
/// How much of the buffer is made writable at a time.
const GROWTH: usize = 512;
/// Keeps every distance in an object within a 32-bit displacement.
const MAX_CODE: usize = 1 << 30;

/// Everything that comes before the ModRM byte, but for the registers' high bits. From the lowest, its
/// bytes are the bits of REX, the last byte of the opcode, the prefix or 0, and the flags below.
#[derive(Clone, Copy)]
pub(super) struct Opcode(u32);

/// The bytes that can come before the last of an opcode, first byte lowest, and their number.
const ESCAPES: [(u64, usize); 4] = [(0, 0), (0x0f, 1), (0x380f, 2), (0x3a0f, 2)];
/// Where an [`Opcode`] has its index in [`ESCAPES`].
const ESCAPE_SHIFT: u32 = 24;
/// The operand in ModRM's `reg` field is a byte register.
const BYTE_REG: u32 = 1 << 26;
/// So is the one in its `rm` field, if that is a register.
const BYTE_RM: u32 = 1 << 27;

impl Opcode {
    #[inline]
    pub const fn plain(code: u8) -> Opcode {
        Opcode((code as u32) << 8)
    }

    /// `0F code`.
    #[inline]
    pub const fn escaped(code: u8) -> Opcode {
        Opcode(Opcode::plain(code).0 | 1 << ESCAPE_SHIFT)
    }

    /// `0F 38 code`.
    #[inline]
    pub const fn escaped_38(code: u8) -> Opcode {
        Opcode(Opcode::plain(code).0 | 2 << ESCAPE_SHIFT)
    }

    /// `0F 3A code`.
    #[inline]
    pub const fn escaped_3a(code: u8) -> Opcode {
        Opcode(Opcode::plain(code).0 | 3 << ESCAPE_SHIFT)
    }

    /// With its one prefix, unless that is 0.
    #[inline]
    pub const fn prefixed(self, prefix: u8) -> Opcode {
        Opcode(self.0 | (prefix as u32) << 16)
    }

    /// With 64-bit operands if `size` says so, and otherwise the default.
    #[inline]
    pub const fn wide(self, size: Size) -> Opcode {
        Opcode(self.0 | if matches!(size, Size::S64) { REX_W } else { 0 })
    }

    /// With operands of `size`. An opcode's byte form is the one before it.
    #[inline]
    pub const fn sized(self, size: Size) -> Opcode {
        const BYTE_FORM: u32 = (BYTE_REG | BYTE_RM) - Opcode::plain(1).0;
        const CHANGES: [u32; 4] = [BYTE_FORM, Opcode(0).prefixed(0x66).0, 0, REX_W];
        Opcode(self.0 + CHANGES[size as usize])
    }

    /// With a byte as its r/m operand only.
    #[inline]
    pub const fn byte_rm(self) -> Opcode {
        Opcode(self.0 | BYTE_RM)
    }

    #[inline]
    fn is_plain(self) -> bool {
        self.0 >> 16 == 0
    }

    /// The prefix, REX and opcode, and their length. `rex` has the operands' bits of REX.
    #[inline]
    fn head(self, rex: u8) -> (u64, usize) {
        let [wide, code, prefix, flags] = self.0.to_le_bytes();
        let (escape, len) = ESCAPES[usize::from(flags) % ESCAPES.len()];
        let mut head = (escape | u64::from(code) << (8 * len), len + 1);
        if wide | rex != 0 {
            head = (head.0 << 8 | REX | u64::from(wide | rex), head.1 + 1);
        }
        if prefix != 0 { (head.0 << 8 | u64::from(prefix), head.1 + 1) } else { head }
    }
}

/// The ModRM byte with what follows it, where a plain instruction has them: from byte 2 on. Byte 0 has
/// the R, X and B bits of REX.
#[derive(Clone, Copy)]
struct Operands {
    word: u64,
    /// The bytes from ModRM on.
    len: usize,
}

/// For each register, its bits of ModRM and of REX: as the `reg` field, and as the `rm` field.
const FIELDS: [[u32; 2]; Reg::COUNT] = {
    let (mut fields, mut i) = ([[0; 2]; _], 0);
    while i < fields.len() {
        let (low, high) = (i as u32 % 8, i as u32 / 8 % 2);
        (fields[i], i) = ([low << 19 | high << 2, low << 16 | high], i + 1);
    }
    fields
};

impl Operands {
    #[inline]
    fn field(reg: Reg) -> u64 {
        FIELDS[reg.index()][0].into()
    }

    #[inline]
    fn rm(reg: Reg) -> u64 {
        FIELDS[reg.index()][1].into()
    }

    #[inline]
    fn registers(field: Reg, rm: Reg) -> Operands {
        Operands { word: 0xc0_0000 | Self::field(field) | Self::rm(rm), len: 1 }
    }

    /// `[base + displacement]`, but for the SIB byte that some bases need.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn based(field: Reg, base: Reg, displacement: i32) -> Operands {
        // Without a displacement, the low bits of `rbp` and `r13` mean that there is no base.
        let (mode, len) = match i8::try_from(displacement) {
            Ok(near) => {
                let is_needed = (near != 0) | (base.number() % 8 == Reg::RBP.number());
                (u64::from(is_needed) << 22, 1 + usize::from(is_needed))
            }
            Err(_) => {
                core::hint::cold_path();
                (0x80_0000, 5)
            }
        };
        let displacement = u64::from(displacement as u32) << 24;
        Operands { word: mode | Self::field(field) | Self::rm(base) | displacement, len }
    }

    #[inline]
    fn new(field: Reg, rm: Rm) -> Operands {
        let Address { displacement, base, index, scale } = match rm {
            Rm::Reg(rm) => return Self::registers(field, rm),
            Rm::Mem(address) => address,
        };
        let Operands { word, len } = match base {
            Some(base) => Self::based(field, base, displacement),
            None => {
                let displacement = u64::from(displacement as u32) << 24;
                Operands { word: Self::field(field) | Self::rm(Reg::RBP) | displacement, len: 5 }
            }
        };
        if index == Reg::RSP && base.is_some_and(|base| !needs_sib(base)) {
            return Operands { word, len };
        }
        // The base moves to a SIB byte, which goes between ModRM and the displacement.
        let sib = (scale as u64) << 6 | u64::from(index.number() % 8) << 3 | word >> 16 & 7;
        let modrm = word & 0xf8_ffff | Self::rm(Reg::RSP) | u64::from(index.number() / 8) << 1;
        Operands { word: modrm | sib << 24 | word >> 24 << 32, len: len + 1 }
    }

    fn rex(self) -> u8 {
        self.word as u8
    }

    fn tail(self) -> (u64, usize) {
        (self.word >> 16, self.len)
    }
}

/// In ModRM, the low bits of `rsp` and `r12` say that a SIB byte follows.
#[inline]
fn needs_sib(base: Reg) -> bool {
    base.number() % 8 == Reg::RSP.number()
}

impl Encoder<'_> {
    /// Appends the low bytes of two words, of which the first has at most 7.
    #[inline]
    fn put_two(&mut self, head: (u64, usize), tail: (u64, usize)) {
        match self.bytes.get_mut(self.len as usize..self.len as usize + WINDOW) {
            Some(window) => {
                window[..8].copy_from_slice(&head.0.to_le_bytes());
                window[head.1 % 8..][..8].copy_from_slice(&tail.0.to_le_bytes());
                self.len += (head.1 + tail.1) as u32;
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
        match self.bytes.get_mut(self.len as usize..self.len as usize + 8) {
            Some(window) => {
                window.copy_from_slice(&bytes.to_le_bytes());
                self.len += len as u32;
            }
            None => self.grow_and_put((0, 0), (bytes, len)),
        }
    }

    /// Makes `extra` bytes writable past the end of the code, or records the failure.
    #[cold]
    pub(super) fn make_room(&mut self, extra: usize) -> bool {
        let needed = self.len as usize + extra;
        self.failed |= needed > MAX_CODE;
        if !self.failed && needed > self.bytes.capacity() {
            // A tier has reserved about the right room, so doubling it would waste nearly half.
            let more = needed + GROWTH.max(needed / 4) - self.bytes.len();
            self.failed = self.bytes.reserve_exact(more).is_err();
        }
        let writable = self.bytes.capacity().min(needed + GROWTH).max(self.bytes.len());
        self.failed = self.failed || self.bytes.resize(writable, 0).is_err();
        !self.failed
    }

    #[inline(always)]
    fn put_plain(&mut self, opcode: Opcode, operands: Operands) {
        let word = u64::from(opcode.0) | operands.word;
        let has_rex = word as u8 != 0;
        let bytes = core::hint::select_unpredictable(has_rex, word | REX, word >> 8);
        self.put(bytes, usize::from(has_rex) + 1 + operands.len);
    }

    #[inline(never)]
    fn encode_any(&mut self, opcode: Opcode, field: Reg, rm: Rm) {
        let operands = Operands::new(field, rm);
        // Without a REX prefix, byte registers 4 to 7 are `ah` to `bh`.
        let needs_rex = opcode.0 & BYTE_REG != 0 && field.number() >= 4
            || opcode.0 & BYTE_RM != 0 && matches!(rm, Rm::Reg(rm) if rm.number() >= 4);
        let rex = operands.rex() | if needs_rex { REX as u8 } else { 0 };
        self.put_two(opcode.head(rex), operands.tail());
    }

    #[inline(never)]
    fn encode_registers(&mut self, opcode: Opcode, field: Reg, rm: Reg) {
        match opcode.is_plain() {
            true => self.put_plain(opcode, Operands::registers(field, rm)),
            false => self.encode_any(opcode, field, rm.into()),
        }
    }

    #[inline(never)]
    fn encode_based(&mut self, opcode: Opcode, field: Reg, base: Reg, displacement: i32) {
        match opcode.is_plain() && !needs_sib(base) {
            true => self.put_plain(opcode, Operands::based(field, base, displacement)),
            false => self.encode_any(opcode, field, Address::new(base, displacement).into()),
        }
    }

    /// As `encode_based`, compiled for the moves of spills and reloads.
    #[inline(never)]
    pub(super) fn encode_spill(&mut self, code: u8, reg: Reg, offset: i32) {
        let opcode = Opcode::plain(code).wide(Size::S64);
        self.put_plain(opcode, Operands::based(reg, Reg::RBP, offset));
    }

    /// The form `opcode /r`. A caller mostly knows the shape of `rm`, and so goes straight to its routine.
    #[inline]
    pub(super) fn encode(&mut self, opcode: Opcode, field: Reg, rm: impl Into<Rm>) {
        match rm.into() {
            Rm::Reg(rm) => self.encode_registers(opcode, field, rm),
            Rm::Mem(Address { base: Some(base), index: Reg::RSP, displacement, .. }) => {
                self.encode_based(opcode, field, base, displacement);
            }
            rm => self.encode_any(opcode, field, rm),
        }
    }

    /// The form `opcode /digit`.
    #[inline]
    pub(super) fn encode_digit(&mut self, opcode: Opcode, digit: u8, rm: impl Into<Rm>) {
        self.encode(Opcode(opcode.0 & !BYTE_REG), Reg::from_index(digit.into()), rm.into());
    }

    /// The form `opcode+r`, with an immediate of `len` bytes.
    pub(super) fn encode_short(&mut self, opcode: Opcode, reg: Reg, immediate: u64, len: usize) {
        let opcode = Opcode(opcode.0 + Opcode::plain(reg.number() % 8).0);
        self.put_two(opcode.head(reg.number() / 8), (immediate, len));
    }

    /// The form `opcode /field` on `[rip + 0]`, whose displacement is its last four bytes.
    pub(super) fn encode_relative(&mut self, opcode: Opcode, field: u8) {
        let field = Reg::from_index(field.into());
        let operands = Operands { word: Operands::field(field) | Operands::rm(Reg::RBP), len: 5 };
        self.put_two(opcode.head(operands.rex()), operands.tail());
    }

    /// The three-byte VEX form. `map` and `prefix` are its `mmmmm` and `pp` fields.
    pub(super) fn encode_vex(
        &mut self,
        (map, prefix, code): (u8, u8, u8),
        size: Size,
        (reg, rm, third): (Reg, Rm, Option<Reg>),
    ) {
        let operands = Operands::new(reg, rm);
        let first = (operands.rex() ^ 7) << 5 | map;
        let wide = u8::from(size == Size::S64);
        let second = wide << 7 | (third.map_or(0, Reg::number) ^ 15) << 3 | prefix;
        let head = u32::from_le_bytes([0xc4, first, second, code]);
        self.put_two((u64::from(head), 4), operands.tail());
    }

    /// The immediate of an instruction whose operands have `size`.
    #[inline]
    pub(super) fn immediate(&mut self, size: Size, value: i32) {
        self.put(u64::from(value as u32), size.bytes().min(4) as usize);
    }
}
