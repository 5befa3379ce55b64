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
#[inline(never)]
pub fn append(code: &mut Bytecode, helper: HelperId) -> Fallible {
    let Route::Rounds { position, arguments } = code.helpers[helper].route else { return Ok(()) };
    let (insts, alu) = (code.insts.raw(), Inst::alu);
    let first = Reg::ARGUMENTS[0];
    let here = |insts: &Vec<Inst>, ahead: usize| Pc::new(insts.len() + ahead);

    let kept = |position: usize| KEPT + 8 * position as i16;
    (0..5).try_for_each(|at| insts.push(store(kept(at), Reg::ARGUMENTS[at])))?;
    let (again, pointer) = (here(insts, 0), Reg::ARGUMENTS[usize::from(position)]);
    (0..5).try_for_each(|at| insts.push(load(Reg::ARGUMENTS[at], kept(at))))?;
    insts.extend_from_slice(&[
        alu(AluOp::Mov, pointer, Operand::Reg(Reg::FRAME)),
        alu(AluOp::Add, pointer, Operand::Imm(ROUND.into())),
        Inst::Call(Callee::Helper(helper)),
        load(first, ROUND + Round::CALLS),
    ])?;
    let (condition, right, target) = (Condition::Ne, Operand::Imm(0), here(insts, 2));
    insts.extend_from_slice(&[
        Inst::Branch { condition, width: Width::W64, left: first, right, target },
        Inst::Exit,
    ])?;

    // A call clears the argument registers, so all loans are fetched before any is set.
    let fetch = code.helpers.iter().find(|(_, it)| matches!(it.route, Route::RoundLoan));
    let (mut given, mut sources) = (0..5, [None; 5]);
    for (argument, source) in arguments.iter().zip(&mut sources) {
        *source = match *argument {
            None => None,
            Some(CallbackArgument::Passed(from)) => Some(kept(from.into())),
            Some(CallbackArgument::Number) => {
                given.next().map(|index| ROUND + Round::NUMBERS + 8 * index)
            }
            Some(CallbackArgument::Loan) => {
                let (index, (fetch, _)) =
                    given.next().zip(fetch).expect("the host has such a helper");
                let number = alu(AluOp::Mov, first, Operand::Imm(index.into()));
                insts.extend_from_slice(&[
                    number,
                    Inst::Call(Callee::Helper(fetch)),
                    store(GATHERED + 8 * index, Reg::RESULT),
                ])?;
                Some(GATHERED + 8 * index)
            }
        };
    }
    for (&register, source) in Reg::ARGUMENTS.iter().zip(&sources) {
        let clear = alu(AluOp::Mov, register, Operand::Imm(0));
        insts.push(source.map_or(clear, |offset| load(register, offset)))?;
    }
    insts.extend_from_slice(&[
        load(Reg::RESULT, kept(position.into())),
        Inst::Call(Callee::Register(Reg::RESULT)),
        store(ROUND + Round::RESULT, Reg::RESULT),
        Inst::Jump { target: again },
    ])
}
