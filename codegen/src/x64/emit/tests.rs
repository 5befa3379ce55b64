//! Parallel moves and constants, checked by running the decoded instructions on a model machine.

use std::collections::HashMap;
use std::vec::Vec;

use allocator_api2::alloc::Global;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use stillpoint_mem::Memory;

use super::FunctionEmitter;
use crate::text;
use crate::x64::{Loc, ModuleEmitter, Reg, RegClass, RegSet, Rvalue, Target};

const RBP: u64 = 0x10_0000;
const RSP: u64 = 0x8_0000;

/// The instructions that `body` emits, with the code of the whole function.
fn emit(target: &Target, body: impl FnOnce(&mut FunctionEmitter)) -> (Vec<Instruction>, Vec<u8>) {
    let module = text::parse("func @f() {\n return\n }", &Global).unwrap();
    let function = module.body(module.find("f").unwrap()).unwrap();
    let mut out =
        ModuleEmitter::new(Memory::new(&Global), target, &module, &crate::Options::default())
            .unwrap();
    let mut e = out.begin(&module, function, RegSet::EMPTY).unwrap();
    body(&mut e);
    e.finish(RegSet::EMPTY).unwrap();
    let code = out.finish(&module).unwrap().code().to_vec();
    let is_prologue = |it: &Instruction| matches!(it.op0_register(), Register::RSP | Register::RBP);
    let decoded = Decoder::new(64, &code, DecoderOptions::NONE).into_iter();
    (decoded.skip_while(is_prologue).collect(), code)
}

#[derive(Clone)]
struct Machine {
    registers: [u128; Reg::COUNT],
    memory: HashMap<u64, u8>,
}

fn low(value: u128, bytes: usize) -> u128 {
    value & (u128::MAX >> (128 - 8 * bytes))
}

fn index(register: Register) -> usize {
    register.number() + if register.is_xmm() { 16 } else { 0 }
}

impl Machine {
    fn new(rng: &mut fastrand::Rng) -> Self {
        let mut registers = std::array::from_fn(|i| low(rng.u128(..), if i < 16 { 8 } else { 16 }));
        (registers[Reg::RBP.index()], registers[Reg::RSP.index()]) = (RBP.into(), RSP.into());
        let addresses = (RBP - 256..RBP).chain(RSP..RSP + 128);
        Machine { registers, memory: addresses.map(|address| (address, rng.u8(..))).collect() }
    }

    fn load(&self, address: u64, bytes: usize) -> u128 {
        (0..bytes).map(|i| u128::from(self.memory[&(address + i as u64)]) << (8 * i)).sum()
    }

    fn get(&self, source: Rvalue, bytes: u32) -> u128 {
        let whole = match source {
            Rvalue::Loc(Loc::Reg(reg)) => self.registers[reg.index()],
            Rvalue::Loc(Loc::Frame(at)) => self.load(RBP.wrapping_add(at as u64), bytes as usize),
            Rvalue::Loc(Loc::Outgoing(at)) => self.load(RSP + u64::from(at), bytes as usize),
            Rvalue::Const(bits) => (bits as u64).into(),
            Rvalue::FrameAddress(at) => RBP.wrapping_add(at as u64).into(),
            Rvalue::Function(_) | Rvalue::Data(_) => unreachable!(),
        };
        low(whole, bytes as usize)
    }

    fn address(&self, it: &Instruction) -> u64 {
        (self.registers[index(it.memory_base())] as u64).wrapping_add(it.memory_displacement64())
    }

    fn read(&self, it: &Instruction, i: u32) -> u128 {
        match it.op_kind(i) {
            OpKind::Register => {
                low(self.registers[index(it.op_register(i))], it.op_register(i).size())
            }
            OpKind::Memory => self.load(self.address(it), it.memory_size().size()),
            _ => it.immediate(i).into(),
        }
    }

    fn write(&mut self, it: &Instruction, i: u32, value: u128) {
        if it.op_kind(i) == OpKind::Register {
            self.registers[index(it.op_register(i))] = low(value, it.op_register(i).size());
        } else {
            let bytes = value.to_le_bytes().into_iter().take(it.memory_size().size());
            self.memory.extend((self.address(it)..).zip(bytes));
        }
    }

    fn run(&mut self, code: &[Instruction]) {
        use Mnemonic::*;
        for it in code {
            let value = match it.mnemonic() {
                Mov | Movaps | Movups | Movss | Movsd | Movd | Movq => self.read(it, 1),
                Xor | Xorps => self.read(it, 0) ^ self.read(it, 1),
                Lea => self.address(it).into(),
                Bswap => (self.read(it, 0) as u64).swap_bytes().into(),
                Xchg => {
                    let (first, second) = (self.read(it, 0), self.read(it, 1));
                    self.write(it, 1, first);
                    second
                }
                _ => panic!("{it} is no move"),
            };
            self.write(it, 0, value);
        }
    }
}

/// Moves among a few locations, so that chains, fans and cycles are common.
fn random_moves(rng: &mut fastrand::Rng, places: &[(Loc, u32)]) -> Vec<(Loc, Rvalue, u32)> {
    let mut moves = Vec::new();
    for wide in [false, true] {
        let mut group: Vec<_> = places.iter().filter(|place| (place.1 == 16) == wide).collect();
        group.retain(|_| rng.u8(..4) != 0);
        let mut sources = group.clone();
        rng.shuffle(&mut sources);
        let permutes = rng.bool();
        for (&&(to, room), &&permuted) in group.iter().zip(&sources) {
            let (from, size) = match rng.u8(..8) {
                _ if permutes => (permuted.0.into(), permuted.1),
                0 if wide => (Rvalue::Const(0), 16),
                0 => (Rvalue::Const(rng.i64(..) >> rng.u8(..64)), 8),
                1 if room == 8 => (Rvalue::FrameAddress(-rng.i32(0..1000)), 8),
                _ => rng.choice(&sources).map(|from| (from.0.into(), from.1)).unwrap(),
            };
            moves.push((to, from, room.min(size)));
        }
    }
    let (from, bytes) = *rng.choice(places).unwrap();
    moves.push((Loc::Outgoing(16), from.into(), bytes));
    rng.shuffle(&mut moves);
    moves
}

#[test]
fn moves_happen_at_once_and_change_nothing_else() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for round in 0..4000 {
        let (mut places, mut moves) = (Vec::new(), Vec::new());
        let mut free = RegSet::EMPTY;
        let target = Target { blinding: (round % 4 == 0).then_some(round), ..Target::default() };
        let (code, _) = emit(&target, |e| {
            for reg in RegSet::ALLOCATABLE {
                let is_wide = reg.class() == RegClass::Float && rng.bool();
                match rng.u8(..8) {
                    0 | 1 => places.push((Loc::Reg(reg), if is_wide { 16 } else { 8 })),
                    2 if round % 2 == 1 => free.insert(reg),
                    _ => {}
                }
            }
            for _ in 0..rng.usize(1..8) {
                let bytes = *rng.choice(&[4, 8, 8, 16]).unwrap();
                places.push((Loc::Frame(e.frame.allocate(bytes, 4)), bytes));
            }
            moves = random_moves(rng, &places);
            moves.iter().for_each(|&(to, from, bytes)| e.add_move(to, from, bytes));
            e.resolve_moves(free);
        });
        let before = Machine::new(rng);
        let mut after = before.clone();
        after.run(&code);
        for &(to, from, bytes) in &moves {
            assert_eq!(after.get(to.into(), bytes), before.get(from, bytes), "{to:?} in {moves:?}");
        }
        let others = (RegSet::from_bits(u32::MAX) - (free & RegSet::CALLER_SAVED)).iter();
        let others = others.map(|reg| (Loc::Reg(reg), 16)).chain(places);
        for (loc, bytes) in others.filter(|other| moves.iter().all(|step| step.0 != other.0)) {
            assert_eq!(after.get(loc.into(), bytes), before.get(loc.into(), bytes), "{loc:?}");
        }
    }
}

#[test]
fn a_blinded_constant_is_right_and_no_four_bytes_of_it_are_in_the_code() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for value in [0x9090_c33c, -0x3c6f_6f70, 0x1122_3344_5566_7788, 0x0102_0304 << 32] {
        for blinding in [None, Some(rng.u64(..)), Some(0)] {
            let target = Target { blinding, ..Target::default() };
            let (code, bytes) = emit(&target, |e| {
                e.move_one(Reg::R9.into(), Rvalue::Const(value), 8, RegSet::EMPTY);
            });
            let mut machine = Machine::new(rng);
            machine.run(&code);
            assert_eq!(machine.registers[Reg::R9.index()], (value as u64).into());
            let halves = [value as u32, (value >> 32) as u32];
            let mut halves = halves.into_iter().filter(|&half| half != 0 && half != u32::MAX);
            let is_shown = |half: u32| {
                bytes.windows(4).any(|it| it == half.to_le_bytes() || it == half.to_be_bytes())
            };
            assert_eq!(halves.any(is_shown), blinding.is_none(), "{value:#x}");
        }
    }
}
