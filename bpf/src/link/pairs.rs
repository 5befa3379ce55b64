//! Finds a result of 16 bytes, which clang 23 returns in `r0` and `r2`.
//!
//! ```text
//! entry: call skip        skip: r0 = r1
//!        r0 = r2                r2 += -14
//!        exit                   exit
//! ```
//!
//! Here `r2` is zero after a call, so such a program would go wrong, and is refused. No mark in the
//! object says which calls these are, and a program may also read `r2` just for its zero, or for a
//! value that C leaves undefined. So two dataflow problems weigh the evidence for each call:
//!
//! | | possibly | surely |
//! | --- | --- | --- |
//! | the caller uses `r2` | it reaches a call whose number of arguments is unknown | it is an operand, or a known argument |
//! | the callee returns `r2` | it sets `r0`, and `r2` has a value at an `exit` | BTF says 9 to 16 bytes, or `r2` is set for nothing but the `exit` |
//!
//! A call is refused if both are possible and one is sure. A callee whose result BTF declares a
//! scalar of up to 8 bytes never returns `r2`.

use stillpoint_codegen::mem::{Fallible, Id, Memory, Vec};

use crate::code::{AluOp, Builtin, Callee, Code, Function, FunctionId, Inst, Operand, Pc, Reg};
use crate::image::ResultSize;
use crate::propagate::Propagation;

const R2: Reg = Reg::ARGUMENTS[1];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    #[default]
    None,
    Possible,
    Sure,
}

/// The first call that takes a result from `r2`.
pub fn find(
    code: &Code,
    declared: &dyn Fn(FunctionId) -> ResultSize,
    memory: Memory,
) -> Fallible<Option<Pc>> {
    let calls = code.insts.iter().filter_map(|(pc, inst)| match inst {
        Inst::Call(Callee::Function(_) | Callee::Register(_)) => Some(pc),
        _ => None,
    });
    let mut suspects = Vec::new(memory);
    suspects.extend(calls)?;
    if suspects.is_empty() {
        return Ok(None);
    }
    let used = uses(code, memory)?;
    suspects.retain(|call| used[call.index() + 1] != Evidence::None);
    if suspects.is_empty() {
        return Ok(None);
    }
    let returned = results(code, declared, &used, memory)?;
    Ok(suspects.iter().copied().find(|&call| match returned[call.index()] {
        Evidence::None => false,
        Evidence::Possible => used[call.index() + 1] == Evidence::Sure || avoids_r2(call, code),
        Evidence::Sure => true,
    }))
}

/// Whether straight code leads from `call` to a `callx` of `r3`, `r4` or `r5`, and leaves `r2` alone.
/// clang puts the pointer in the first free register, so `r2` is then an argument.
fn avoids_r2(call: Pc, code: &Code) -> bool {
    let mut after = code.insts.values()[call.index() + 1..].iter();
    let ends_block = |inst| matches!(inst, Inst::Jump { .. } | Inst::Branch { .. } | Inst::Exit);
    match after.find(|&&inst| replaces_r2(inst) || ends_block(inst)) {
        Some(Inst::Call(Callee::Register(pointer))) => Reg::ARGUMENTS[2..].contains(pointer),
        _ => false,
    }
}

/// The instructions that can run next in the same function.
fn successors(pc: Pc, inst: Inst) -> impl Iterator<Item = Pc> {
    let next = Some(Pc(pc.0 + 1));
    let both = match inst {
        Inst::Exit => [None, None],
        Inst::Jump { target } => [Some(target), None],
        Inst::Branch { target, .. } => [Some(target), next],
        _ => [next, None],
    };
    both.into_iter().flatten()
}

fn replaces_r2(inst: Inst) -> bool {
    inst.written() == Some(R2) || matches!(inst, Inst::Call(_))
}

/// Whether `inst` itself reads `r2`.
fn reads_r2(inst: Inst, code: &Code) -> Evidence {
    let r2 = Operand::Reg(R2);
    let reads = match inst {
        Inst::Alu { op: AluOp::Mov, src, .. } => src == r2,
        Inst::Alu { dst: left, src: right, .. }
        | Inst::Store { base: left, src: right, .. }
        | Inst::Branch { left, right, .. } => left == R2 || right == r2,
        Inst::Unary { src, .. } | Inst::Load { base: src, .. } => src == R2,
        Inst::Atomic { base, src, .. } => base == R2 || src == R2,
        Inst::Call(Callee::Builtin(builtin)) => !matches!(builtin, Builtin::Length | Builtin::Room),
        Inst::Call(Callee::Helper(helper)) => match code.helpers[helper].parameters {
            // A helper that takes all five may ignore any, as those in C do.
            [.., Some(_)] => return Evidence::Possible,
            [_, second, ..] => second.is_some(),
        },
        Inst::Call(Callee::Register(R2)) => true,
        Inst::Call(Callee::Register(_)) => return Evidence::Possible,
        _ => false,
    };
    if reads { Evidence::Sure } else { Evidence::None }
}

/// For each instruction, whether the value that `r2` has before it is used. This is liveness.
fn uses<'a>(code: &Code, memory: Memory<'a>) -> Fallible<Vec<'a, Evidence>> {
    let mut used = Propagation::new(code.insts.len(), memory)?;
    for (pc, &inst) in code.insts.iter() {
        used.raise(pc.0, reads_r2(inst, code))?;
        if let Inst::Call(Callee::Function(callee)) = inst {
            used.add_edge(code.functions[callee].start.0, pc.0)?;
        } else if !replaces_r2(inst) {
            successors(pc, inst).try_for_each(|next| used.add_edge(next.0, pc.0))?;
        }
    }
    used.solve()
}

/// For each instruction, whether the value that `r2` has after it is half of a result, should it
/// reach an `exit`. After those come a node for each function's result, and one for `callx`.
fn results<'a>(
    code: &Code,
    declared: &dyn Fn(FunctionId) -> ResultSize,
    used: &[Evidence],
    memory: Memory<'a>,
) -> Fallible<Vec<'a, Evidence>> {
    let result_of = |function: FunctionId| (code.insts.len() + function.index()) as u32;
    let any_result = (code.insts.len() + code.functions.len()) as u32;
    let mut returned = Propagation::new(any_result as usize + 1, memory)?;
    for (id, function) in code.functions.iter() {
        let declared = declared(id);
        if declared == ResultSize::TwoRegisters {
            returned.raise(result_of(id), Evidence::Sure)?;
        }
        if function.address_taken {
            returned.add_edge(result_of(id), any_result)?;
        }
        let leftover = if sets_r0(function, code) { Evidence::Possible } else { Evidence::None };
        // The second argument may be returned where it is.
        if !replaces_r2(code.insts[function.start]) {
            returned.raise(function.start.0, leftover)?;
        }
        for pc in function.pcs() {
            let inst = code.insts[pc];
            match inst {
                Inst::Exit if declared == ResultSize::Unknown => {
                    returned.add_edge(pc.0, result_of(id))?;
                }
                Inst::Call(Callee::Function(callee)) => {
                    returned.add_edge(result_of(callee), pc.0)?
                }
                Inst::Call(Callee::Register(_)) => returned.add_edge(any_result, pc.0)?,
                _ if inst.written() == Some(R2) => {
                    // An atomic is there for its effect.
                    let is_unused = used[pc.index() + 1] == Evidence::None
                        && !matches!(inst, Inst::Atomic { .. });
                    returned.raise(pc.0, if is_unused { Evidence::Sure } else { leftover })?;
                }
                _ => {}
            }
            for next in successors(pc, inst).filter(|&next| !replaces_r2(code.insts[next])) {
                returned.add_edge(pc.0, next.0)?;
            }
        }
    }
    returned.solve()
}

fn sets_r0(function: &Function, code: &Code) -> bool {
    function.pcs().any(|pc| code.insts[pc].written() == Some(Reg::RESULT))
}
