//! Every encoding, decoded by iced-x86 and compared with what was asked for.

mod forms;
mod layout;

use std::vec::Vec;

use allocator_api2::alloc::Global;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use stillpoint_mem::{self as mem, Memory};

use super::*;
use crate::x64::Reg;

fn encoder() -> Encoder<'static> {
    Encoder::new(mem::Vec::new(Memory::new(&Global)))
}

fn decode(code: &[u8]) -> Vec<Instruction> {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect()
}

/// An operand as the decoder reports it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operand {
    Register(Register),
    Memory { base: Register, index: Register, scale: u32, displacement: i64, bytes: u32 },
    Immediate(i64),
}

fn register(reg: Reg, bytes: u32) -> Register {
    let number = u32::from(reg.number());
    match bytes {
        _ if reg.index() >= 16 => Register::XMM0 + number,
        1 if number >= 4 => Register::SPL + (number - 4),
        1 => Register::AL + number,
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => Register::RAX + number,
    }
}

fn operand(rm: impl Into<Rm>, bytes: u32) -> Operand {
    match rm.into() {
        Rm::Reg(reg) => Operand::Register(register(reg, bytes)),
        Rm::Mem(address) => Operand::Memory {
            base: address.base.map_or(Register::None, |base| register(base, 8)),
            index: match address.index {
                Reg::RSP => Register::None,
                index => register(index, 8),
            },
            scale: 1 << address.scale as u32,
            displacement: address.displacement.into(),
            bytes,
        },
    }
}

fn decoded_operand(found: &Instruction, i: u32) -> Operand {
    match found.op_kind(i) {
        OpKind::Register => Operand::Register(found.op_register(i)),
        OpKind::Memory => Operand::Memory {
            base: found.memory_base(),
            index: found.memory_index(),
            scale: found.memory_index_scale(),
            displacement: found.memory_displacement64() as i64,
            bytes: found.memory_size().size() as u32,
        },
        OpKind::Immediate8 => Operand::Immediate((found.immediate8() as i8).into()),
        OpKind::Immediate16 => Operand::Immediate((found.immediate16() as i16).into()),
        OpKind::Immediate32 => Operand::Immediate((found.immediate32() as i32).into()),
        _ => Operand::Immediate(found.immediate(i) as i64),
    }
}

/// Decodes what was emitted as exactly one instruction, and empties the buffer.
#[track_caller]
fn take_one(asm: &mut Encoder) -> Instruction {
    let len = std::mem::take(&mut asm.len) as usize;
    let found = Decoder::new(64, &asm.bytes[..len], DecoderOptions::NONE).decode();
    assert_eq!(found.len(), len, "{:02x?}", &asm.bytes[..len]);
    found
}

#[track_caller]
fn expect(asm: &mut Encoder, mnemonic: Mnemonic, operands: &[Operand]) {
    let found = take_one(asm);
    assert_eq!((found.mnemonic(), found.op_count() as usize), (mnemonic, operands.len()));
    assert_eq!(found.has_lock_prefix(), matches!(mnemonic, Mnemonic::Xadd | Mnemonic::Cmpxchg));
    for (i, &operand) in operands.iter().enumerate() {
        assert_eq!(decoded_operand(&found, i as u32), operand, "{found}");
    }
}

fn general() -> impl Iterator<Item = Reg> + Clone {
    (0..16).map(Reg::from_index)
}

fn xmm() -> impl Iterator<Item = Reg> + Clone {
    (0..16).map(Reg::xmm)
}

/// Every base with every index and every size of displacement. Scales take turns.
fn addresses() -> Vec<Address> {
    let mut scales = [Scale::X1, Scale::X2, Scale::X4, Scale::X8].into_iter().cycle();
    let mut all = Vec::new();
    for displacement in [0, 127, -128, 128, i32::MIN] {
        all.extend(general().map(|base| Address::new(base, displacement)));
        for index in general().filter(|&index| index != Reg::RSP) {
            let mut scale = || scales.next().expect("the cycle is endless");
            all.push(Address::scaled(index, scale(), displacement));
            for base in general() {
                all.push(Address::new(base, displacement).indexed(index, scale()));
            }
        }
    }
    all
}

/// Every address, with the registers of `regs` taking turns.
fn with_memory(regs: impl Iterator<Item = Reg> + Clone) -> Vec<(Reg, Address)> {
    regs.cycle().zip(addresses()).collect()
}

/// Every pair of registers, then every address.
fn pairs(
    regs: impl Iterator<Item = Reg> + Clone,
    others: impl Iterator<Item = Reg> + Clone,
) -> Vec<(Reg, Rm)> {
    let registers = regs.clone().flat_map(|reg| others.clone().map(move |rm| (reg, rm.into())));
    registers.chain(with_memory(regs).into_iter().map(|(reg, rm)| (reg, rm.into()))).collect()
}
