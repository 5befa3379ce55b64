//! The loop around a helper that calls back. A call of such a helper becomes a call of this function:
//!
//! ```text
//!         keep r1 to r5 in the frame
//! again:  r1 to r5 as they were, with a pointer to a `Round` in the callback's place
//!         call the helper
//!         if the round does not say to call, return r0
//!         gather the callback's arguments
//!         callx the callback, and put its result in the round
//!         ja again
//! ```

use stillpoint_mem::{Fallible, Id, Vec};

use crate::model::*;

/// Where the frame has each part. The helper may reach all that is above its pointer, so that is last.
const ROUND: i16 = -Round::BYTES;
const KEPT: i16 = ROUND - 8 * 5;
const GATHERED: i16 = KEPT - 8 * 5;

fn load(dst: Reg, offset: i16) -> Inst {
    Inst::Load { size: Size::B8, signed: false, dst, base: Reg::FRAME, offset }
}

fn store(offset: i16, src: Reg) -> Inst {
    Inst::Store { size: Size::B8, base: Reg::FRAME, offset, src: Operand::Reg(src) }
}

/// Appends the loop for `helper`, which calls back.
pub fn append(code: &mut Bytecode, helper: HelperId) -> Fallible {
    let Route::Rounds { position, arguments } = code.helpers[helper].route else { return Ok(()) };
    let (insts, alu) = (code.insts.raw(), Inst::alu);
    let (registers, first) = (|| (0..).step_by(8).zip(Reg::ARGUMENTS), Reg::ARGUMENTS[0]);
    let here = |insts: &Vec<Inst>, ahead: usize| Pc::new(insts.len() + ahead);

    insts.extend(registers().map(|(at, register)| store(KEPT + at, register)))?;
    let (again, pointer) = (here(insts, 0), Reg::ARGUMENTS[usize::from(position)]);
    insts.extend(registers().map(|(at, register)| load(register, KEPT + at)))?;
    insts.extend([
        alu(AluOp::Mov, pointer, Operand::Reg(Reg::FRAME)),
        alu(AluOp::Add, pointer, Operand::Imm(ROUND.into())),
        Inst::Call(Callee::Helper(helper)),
        load(first, ROUND + Round::CALLS),
    ])?;
    let (condition, right, target) = (Condition::Ne, Operand::Imm(0), here(insts, 2));
    insts.extend([
        Inst::Branch { condition, width: Width::W64, left: first, right, target },
        Inst::Exit,
    ])?;

    // A call clears the argument registers, so all loans are fetched before any is set.
    let fetch = code.helpers.iter().find(|(_, it)| matches!(it.route, Route::RoundLoan));
    let (mut given, mut sources) = (0..5, [None; 5]);
    for (argument, source) in arguments.into_iter().zip(&mut sources) {
        *source = match argument {
            None => None,
            Some(CallbackArgument::Passed(from)) => Some(KEPT + 8 * i16::from(from)),
            Some(CallbackArgument::Number) => {
                given.next().map(|index| ROUND + Round::NUMBERS + 8 * index)
            }
            Some(CallbackArgument::Loan) => {
                let (index, (fetch, _)) =
                    given.next().zip(fetch).expect("the host has such a helper");
                let number = alu(AluOp::Mov, first, Operand::Imm(index.into()));
                insts.extend([
                    number,
                    Inst::Call(Callee::Helper(fetch)),
                    store(GATHERED + 8 * index, Reg::RESULT),
                ])?;
                Some(GATHERED + 8 * index)
            }
        };
    }
    let set = |(register, source): (Reg, Option<i16>)| {
        source.map_or(alu(AluOp::Mov, register, Operand::Imm(0)), |offset| load(register, offset))
    };
    insts.extend(Reg::ARGUMENTS.into_iter().zip(sources).map(set))?;
    insts.extend([
        load(Reg::RESULT, KEPT + 8 * i16::from(position)),
        Inst::Call(Callee::Register(Reg::RESULT)),
        store(ROUND + Round::RESULT, Reg::RESULT),
        Inst::Jump { target: again },
    ])
}
