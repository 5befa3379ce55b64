//! The instruction set as one table, which the decoder, the assembler and the disassembler read.

use super::{InstSlot, field};
use crate::model::{AluOp, AtomicOp, Condition, Size, UnaryOp, Width};

/// The bit of an opcode that makes its second operand `src` instead of `imm`.
pub const FROM_REGISTER: u8 = 0x08;

/// What an instruction does, which also says what operands it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Semantics {
    Alu(AluOp),
    /// `dst = op dst`.
    InPlace(UnaryOp),
    /// `dst = src`, sign-extended.
    Extend(Size, Width),
    LoadWide,
    Load {
        size: Size,
        signed: bool,
    },
    /// A legacy packet load: `r0` gets a big-endian field of the packet of the context in `r6`. Its offset is
    /// `imm`, plus `src` if it is indexed.
    PacketLoad {
        size: Size,
        is_indexed: bool,
    },
    StoreImmediate(Size),
    StoreRegister(Size),
    Atomic(AtomicOp),
    /// The distance is in `offset`.
    Jump,
    /// The distance is in `imm`.
    LongJump,
    /// `gotox`: to the label whose address is in `dst`.
    IndirectJump,
    /// `may_goto`: a jump that is taken once the call has passed too many of these.
    BudgetJump,
    Branch(Condition),
    CallHelper,
    CallLocal,
    CallRegister,
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    pub name: &'static str,
    pub meaning: Semantics,
    /// The opcode, and what the fields that are not operands must hold.
    pub fixed: InstSlot,
    /// The opcode of the 32-bit form, whose name has `32` appended.
    pub narrow: Option<u8>,
}

impl Encoding {
    const fn new(name: &'static str, opcode: u8, meaning: Semantics) -> Encoding {
        let fixed = InstSlot { opcode, dst: 0, src: 0, offset: 0, imm: 0 };
        Encoding { name, meaning, fixed, narrow: None }
    }

    const fn narrow(mut self, opcode: u8) -> Encoding {
        self.narrow = Some(opcode);
        self
    }

    const fn src(mut self, src: u8) -> Encoding {
        self.fixed.src = src;
        self
    }

    const fn offset(mut self, offset: i16) -> Encoding {
        self.fixed.offset = offset;
        self
    }

    const fn imm(mut self, imm: i32) -> Encoding {
        self.fixed.imm = imm;
        self
    }

    /// The set of the fields that are its operands, where `opcode` is one of its own.
    pub const fn operands(&self, opcode: u8) -> u8 {
        use field::{DST, IMM, OFFSET, SRC};
        let second = if opcode & FROM_REGISTER == 0 { IMM } else { SRC };
        match self.meaning {
            Semantics::Alu(_) => DST | second,
            Semantics::Branch(_) => DST | second | OFFSET,
            Semantics::InPlace(_) | Semantics::CallRegister | Semantics::IndirectJump => DST,
            Semantics::Extend(..) => DST | SRC,
            Semantics::LoadWide => DST | IMM,
            Semantics::Load { .. } | Semantics::StoreRegister(_) | Semantics::Atomic(_) => {
                DST | SRC | OFFSET
            }
            Semantics::PacketLoad { is_indexed: true, .. } => SRC | IMM,
            Semantics::StoreImmediate(_) => DST | OFFSET | IMM,
            Semantics::Jump | Semantics::BudgetJump => OFFSET,
            Semantics::LongJump
            | Semantics::CallHelper
            | Semantics::CallLocal
            | Semantics::PacketLoad { .. } => IMM,
            Semantics::Exit => 0,
        }
    }

    /// The width at which `opcode` is this form, if it is.
    pub const fn width_of(&self, opcode: u8) -> Option<Width> {
        let opcode = match self.meaning {
            Semantics::Alu(_) | Semantics::Branch(_) => opcode & !FROM_REGISTER,
            _ => opcode,
        };
        match self.narrow {
            Some(narrow) if narrow == opcode => Some(Width::W32),
            _ if self.fixed.opcode == opcode => Some(Width::W64),
            _ => None,
        }
    }
}

const fn alu(name: &'static str, code: u8, op: AluOp) -> Encoding {
    Encoding::new(name, code | 0x07, Semantics::Alu(op)).narrow(code | 0x04)
}

const fn extend(name: &'static str, opcode: u8, size: Size, width: Width) -> Encoding {
    Encoding::new(name, opcode, Semantics::Extend(size, width)).offset(8 * size.bytes() as i16)
}

const fn little(name: &'static str, size: Size) -> Encoding {
    Encoding::new(name, 0xd4, Semantics::InPlace(UnaryOp::ZeroExtend(size)))
        .imm(8 * size.bytes() as i32)
}

const fn swap(name: &'static str, opcode: u8, size: Size) -> Encoding {
    Encoding::new(name, opcode, Semantics::InPlace(UnaryOp::Swap(size)))
        .imm(8 * size.bytes() as i32)
}

const fn load(name: &'static str, opcode: u8, size: Size, signed: bool) -> Encoding {
    Encoding::new(name, opcode, Semantics::Load { size, signed })
}

const fn packet_load(name: &'static str, opcode: u8, size: Size, is_indexed: bool) -> Encoding {
    Encoding::new(name, opcode, Semantics::PacketLoad { size, is_indexed })
}

const fn atomic(name: &'static str, code: i32, op: AtomicOp) -> Encoding {
    Encoding::new(name, 0xdb, Semantics::Atomic(op)).narrow(0xc3).imm(code)
}

const fn branch(name: &'static str, code: u8, condition: Condition) -> Encoding {
    Encoding::new(name, code | 0x05, Semantics::Branch(condition)).narrow(code | 0x06)
}

/// An acquire load and a release store are atomics with these in `imm`. They mean what plain accesses
/// do, which x86-64 orders as strongly.
const ACQUIRE: i32 = 0x100;
const RELEASE: i32 = 0x110;

/// Of two rows that encode alike, the first is the one that is printed.
pub const ENCODINGS: &[Encoding] = &[
    alu("add", 0x00, AluOp::Add),
    alu("sub", 0x10, AluOp::Sub),
    alu("mul", 0x20, AluOp::Mul),
    alu("div", 0x30, AluOp::Div),
    alu("sdiv", 0x30, AluOp::SDiv).offset(1),
    alu("or", 0x40, AluOp::Or),
    alu("and", 0x50, AluOp::And),
    alu("lsh", 0x60, AluOp::Lsh),
    alu("rsh", 0x70, AluOp::Rsh),
    alu("mod", 0x90, AluOp::Mod),
    alu("smod", 0x90, AluOp::SMod).offset(1),
    alu("xor", 0xa0, AluOp::Xor),
    alu("arsh", 0xc0, AluOp::Arsh),
    alu("mov", 0xb0, AluOp::Mov),
    extend("movsx832", 0xbc, Size::B1, Width::W32),
    extend("movsx1632", 0xbc, Size::B2, Width::W32),
    extend("movsx864", 0xbf, Size::B1, Width::W64),
    extend("movsx1664", 0xbf, Size::B2, Width::W64),
    extend("movsx3264", 0xbf, Size::B4, Width::W64),
    Encoding::new("neg", 0x87, Semantics::InPlace(UnaryOp::Neg)).narrow(0x84),
    little("le16", Size::B2),
    little("le32", Size::B4),
    little("le64", Size::B8),
    swap("be16", 0xdc, Size::B2),
    swap("be32", 0xdc, Size::B4),
    swap("be64", 0xdc, Size::B8),
    swap("bswap16", 0xd7, Size::B2),
    swap("bswap32", 0xd7, Size::B4),
    swap("bswap64", 0xd7, Size::B8),
    swap("swap16", 0xd7, Size::B2),
    swap("swap32", 0xd7, Size::B4),
    swap("swap64", 0xd7, Size::B8),
    Encoding::new("lddw", 0x18, Semantics::LoadWide),
    load("ldxb", 0x71, Size::B1, false),
    load("ldxh", 0x69, Size::B2, false),
    load("ldxw", 0x61, Size::B4, false),
    load("ldxdw", 0x79, Size::B8, false),
    load("ldxsb", 0x91, Size::B1, true),
    load("ldxsh", 0x89, Size::B2, true),
    load("ldxsw", 0x81, Size::B4, true),
    packet_load("ldabsb", 0x30, Size::B1, false),
    packet_load("ldabsh", 0x28, Size::B2, false),
    packet_load("ldabsw", 0x20, Size::B4, false),
    packet_load("ldindb", 0x50, Size::B1, true),
    packet_load("ldindh", 0x48, Size::B2, true),
    packet_load("ldindw", 0x40, Size::B4, true),
    Encoding::new("stb", 0x72, Semantics::StoreImmediate(Size::B1)),
    Encoding::new("sth", 0x6a, Semantics::StoreImmediate(Size::B2)),
    Encoding::new("stw", 0x62, Semantics::StoreImmediate(Size::B4)),
    Encoding::new("stdw", 0x7a, Semantics::StoreImmediate(Size::B8)),
    Encoding::new("stxb", 0x73, Semantics::StoreRegister(Size::B1)),
    Encoding::new("stxh", 0x6b, Semantics::StoreRegister(Size::B2)),
    Encoding::new("stxw", 0x63, Semantics::StoreRegister(Size::B4)),
    Encoding::new("stxdw", 0x7b, Semantics::StoreRegister(Size::B8)),
    load("ldaxb", 0xd3, Size::B1, false).imm(ACQUIRE),
    load("ldaxh", 0xcb, Size::B2, false).imm(ACQUIRE),
    load("ldaxw", 0xc3, Size::B4, false).imm(ACQUIRE),
    load("ldaxdw", 0xdb, Size::B8, false).imm(ACQUIRE),
    Encoding::new("stlxb", 0xd3, Semantics::StoreRegister(Size::B1)).imm(RELEASE),
    Encoding::new("stlxh", 0xcb, Semantics::StoreRegister(Size::B2)).imm(RELEASE),
    Encoding::new("stlxw", 0xc3, Semantics::StoreRegister(Size::B4)).imm(RELEASE),
    Encoding::new("stlxdw", 0xdb, Semantics::StoreRegister(Size::B8)).imm(RELEASE),
    atomic("lock add", 0x00, AtomicOp::Update(AluOp::Add)),
    atomic("lock or", 0x40, AtomicOp::Update(AluOp::Or)),
    atomic("lock and", 0x50, AtomicOp::Update(AluOp::And)),
    atomic("lock xor", 0xa0, AtomicOp::Update(AluOp::Xor)),
    atomic("lock fetch add", 0x01, AtomicOp::Fetch(AluOp::Add)),
    atomic("lock fetch or", 0x41, AtomicOp::Fetch(AluOp::Or)),
    atomic("lock fetch and", 0x51, AtomicOp::Fetch(AluOp::And)),
    atomic("lock fetch xor", 0xa1, AtomicOp::Fetch(AluOp::Xor)),
    atomic("lock xchg", 0xe1, AtomicOp::Exchange),
    atomic("lock cmpxchg", 0xf1, AtomicOp::CompareExchange),
    Encoding::new("ja", 0x05, Semantics::Jump),
    Encoding::new("ja32", 0x06, Semantics::LongJump),
    Encoding::new("gotox", 0x0d, Semantics::IndirectJump),
    Encoding::new("may_goto", 0xe5, Semantics::BudgetJump),
    branch("jeq", 0x10, Condition::Eq),
    branch("jgt", 0x20, Condition::Gt),
    branch("jge", 0x30, Condition::Ge),
    branch("jset", 0x40, Condition::Set),
    branch("jne", 0x50, Condition::Ne),
    branch("jsgt", 0x60, Condition::SGt),
    branch("jsge", 0x70, Condition::SGe),
    branch("jlt", 0xa0, Condition::Lt),
    branch("jle", 0xb0, Condition::Le),
    branch("jslt", 0xc0, Condition::SLt),
    branch("jsle", 0xd0, Condition::SLe),
    CALL_HELPER,
    CALL_LOCAL,
    CALL_REGISTER,
    Encoding::new("exit", 0x95, Semantics::Exit),
];

pub const CALL_HELPER: Encoding = Encoding::new("call", 0x85, Semantics::CallHelper);
pub const CALL_LOCAL: Encoding = Encoding::new("call local", 0x85, Semantics::CallLocal).src(1);
pub const CALL_REGISTER: Encoding = Encoding::new("callx", 0x8d, Semantics::CallRegister);

/// The first row that has an opcode, which is nearly always the only one, and what it makes of that opcode.
#[derive(Clone, Copy)]
pub(super) struct FirstForm {
    /// It is past the table if no row has the opcode.
    pub row: u8,
    pub operands: u8,
    pub width: Width,
}

/// By opcode.
pub(super) static FIRST_FORMS: [FirstForm; 256] = {
    let mut all = [FirstForm { row: ENCODINGS.len() as u8, operands: 0, width: Width::W64 }; 256];
    let mut opcode = 0;
    while opcode < all.len() {
        let mut row = ENCODINGS.len();
        while row > 0 {
            row -= 1;
            if let Some(width) = ENCODINGS[row].width_of(opcode as u8) {
                let operands = ENCODINGS[row].operands(opcode as u8);
                all[opcode] = FirstForm { row: row as u8, operands, width };
            }
        }
        opcode += 1;
    }
    all
};
