//! Lets `callx` reach the helpers that only `call` can.
//!
//! Without optimisation, clang calls a helper through the variable that declares it. The engines' `callx` does not
//! know a helper that has glue or a loop, nor most of Linux's. Where a register seems to hold the number of one, the
//! `callx` gets a test for that:
//!
//! ```text
//!     lddw r1, bpf_loop           lddw r1, bpf_loop       ; a word of data, which starts as 181
//!     ldxdw r5, [r1]              ldxdw r5, [r1]
//!     callx r5                    jne r5, 181, +2
//!                                 call 181
//!                                 ja +1
//!                                 callx r5
//! ```
//!
//! The number is a guess, from one pass that ignores all jumps. A wrong one costs only time. To test for every such
//! helper at every `callx` would make the analysis assume that each pointer to a function may resize the packet.

use stillpoint_mem::{Fallible, Map};

use super::Edits;
use super::sequence::Sequence;
use crate::load::link::ImageLinker;
use crate::model::*;

/// What a register or a word of the frame seems to hold.
#[derive(Clone, Copy)]
enum Guess {
    Unknown,
    Number(u64),
    Data(DataId, i32),
}

impl<'a> ImageLinker<'_, '_, 'a> {
    #[inline(never)]
    pub(super) fn routing_edits(&mut self) -> Result<Edits<'a>, ErrorKind> {
        let mut edits = Edits::of(self.code);
        for id in self.code.functions.ids() {
            let function = &self.code.functions[id];
            let (pcs, insts) = (function.pcs(), self.code.insts_of(function));
            if !insts.iter().any(|inst| matches!(inst, Inst::Call(Callee::Register(_)))) {
                continue;
            }
            let mut guesses =
                Guesses { registers: [Guess::Unknown; Reg::COUNT], frame: Map::new(self.memory()) };
            for pc in pcs {
                let inst = self.code.insts[pc];
                if let Inst::Call(Callee::Register(target)) = inst
                    && let Guess::Number(number @ ..0x8000_0000) = guesses.registers[target.index()]
                    && let Some(helper) = self.code.helper_numbered(number)
                    && !(self.imports.is_for_callx(helper)
                        && self.code.helper_for_callx(number).is_some())
                {
                    let mut code = Sequence::new(self.memory());
                    let by_name = [Inst::Call(self.helper(helper)?), Inst::Jump { target: Pc(4) }];
                    code.when(target, Condition::Eq, number as i32, &by_name)?;
                    code.add(&[inst])?;
                    edits.replace(pc, code)?;
                }
                guesses.follow(inst, self.code)?;
            }
        }
        Ok(edits)
    }
}

struct Guesses<'a> {
    registers: [Guess; Reg::COUNT],
    /// By the offset from `r10`.
    frame: Map<'a, i16, Guess>,
}

impl Guesses<'_> {
    fn of(&self, operand: Operand) -> Guess {
        match operand {
            Operand::Reg(register) => self.registers[register.index()],
            Operand::Imm(number) => Guess::Number(number as u64),
        }
    }

    fn follow(&mut self, inst: Inst, code: &Bytecode) -> Fallible {
        let guess = match inst {
            Inst::Store { base: Reg::FRAME, offset, src, .. } => {
                return self.frame.insert(offset, self.of(src)).map(drop);
            }
            Inst::Alu { op: AluOp::Mov, src, .. } => Some(self.of(src)),
            Inst::Const { value, .. } => Some(Guess::Number(value)),
            Inst::Address { of: Static::Data(section), offset, .. } => {
                Some(Guess::Data(section, offset))
            }
            Inst::Load { size: Size::B8, base: Reg::FRAME, offset, .. } => {
                self.frame.get(&offset).copied()
            }
            Inst::Load { size: Size::B8, base, offset, .. } => match self.registers[base.index()] {
                Guess::Data(section, at) => {
                    initial_number(&code.data[section], at.wrapping_add(offset.into()) as u32)
                }
                _ => None,
            },
            _ => None,
        };
        if let Some(written) = inst.written() {
            self.registers[written.index()] = guess.unwrap_or(Guess::Unknown);
        }
        Ok(())
    }
}

/// What the word at the offset `at` starts as, unless that is a pointer. Compilers list those in order.
fn initial_number(section: &Data, at: u32) -> Option<Guess> {
    section.pointers.binary_search_by_key(&at, |pointer| pointer.at).err()?;
    let (_, bytes) =
        section.contents.words(at / 8..at / 8 + 1).next().filter(|_| at.is_multiple_of(8))?;
    Some(Guess::Number(u64::from_le_bytes(*bytes.first_chunk()?)))
}
