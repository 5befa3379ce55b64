//! Finds a result of 16 bytes, which clang 23 returns in `r0` and `r2`.
//!
//! ```text
//! entry: call skip        skip: r0 = r1
//!        r0 = r2                r2 += -14
//!        exit                   exit
//! ```
//!
//! Here `r2` is zero after a call, so such a program would go wrong, and is refused. The code alone
//! does not tell which calls these are. A callee may have used `r2` as a scratch register, and its
//! caller may read `r2` for a variable that is not yet set, or leave it for a function that takes
//! only one argument. So two dataflow problems find every call that could be one: the caller may use
//! `r2` after it, and the callee may leave a value there. Only the callee's declaration clears it.

use stillpoint_mem::{Arena, Fallible, Id, Memory, Vec};

use crate::load::reach::Reachability;
use crate::model::{Bytecode, Callee, FunctionId, Inst, Pc, Reg};

const R2: Reg = Reg::ARGUMENTS[1];

/// The first call that may take a result from `r2`. `is_narrow` tells whether a function is
/// declared to return none there.
pub fn find(
    code: &Bytecode,
    is_narrow: &dyn Fn(FunctionId) -> bool,
    memory: Memory,
) -> Fallible<Option<Pc>> {
    let calls = code.insts.iter().filter_map(|(pc, inst)| match *inst {
        Inst::Call(Callee::Function(callee)) => (!is_narrow(callee)).then_some(pc),
        Inst::Call(Callee::Register(_)) => Some(pc),
        _ => None,
    });
    let mut suspects = Vec::new(memory);
    suspects.extend(calls)?;
    if suspects.is_empty() {
        return Ok(None);
    }
    let used = uses(code, &Arena::new(memory))?;
    suspects.retain(|call| used[call.index() + 1]);
    if suspects.is_empty() {
        return Ok(None);
    }
    let returned = results(code, is_narrow, &Arena::new(memory))?;
    Ok(suspects.iter().copied().find(|call| returned[call.index()]))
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

/// For each instruction, whether the value that `r2` has before it may be used. This is liveness,
/// but across calls, which is why it is not the analysis' own.
fn uses<'a>(code: &Bytecode, arena: &Arena<'a>) -> Fallible<Vec<'a, bool>> {
    let mut used = Reachability::new(code.insts.len(), arena)?;
    for (pc, &inst) in code.insts.iter() {
        if let Inst::Call(Callee::Function(callee)) = inst {
            used.add_edge(code.functions[callee].start.0, pc.0)?;
            continue;
        }
        used.add_source_if(pc.0, inst.read(code) & R2.bit() != 0)?;
        if !replaces_r2(inst) {
            successors(pc, inst).try_for_each(|next| used.add_edge(next.0, pc.0))?;
        }
    }
    used.solve()
}

/// For each instruction, whether `r2` may have a value after it. After those come a node for each
/// function's result, and one for that of `callx`.
fn results<'a>(
    code: &Bytecode,
    is_narrow: &dyn Fn(FunctionId) -> bool,
    arena: &Arena<'a>,
) -> Fallible<Vec<'a, bool>> {
    let result_of = |function: FunctionId| (code.insts.len() + function.index()) as u32;
    let any_result = (code.insts.len() + code.functions.len()) as u32;
    let mut returned = Reachability::new(any_result as usize + 1, arena)?;
    for (id, function) in code.functions.iter() {
        let may_be_wide = !is_narrow(id);
        if function.address_taken {
            returned.add_edge(result_of(id), any_result)?;
        }
        // The second argument may be returned where it is.
        returned.add_source_if(function.start.0, !replaces_r2(code.insts[function.start]))?;
        for pc in function.pcs() {
            let inst = code.insts[pc];
            match inst {
                Inst::Exit if may_be_wide => returned.add_edge(pc.0, result_of(id))?,
                Inst::Call(Callee::Function(callee)) => {
                    returned.add_edge(result_of(callee), pc.0)?
                }
                Inst::Call(Callee::Register(_)) => returned.add_edge(any_result, pc.0)?,
                _ => returned.add_source_if(pc.0, inst.written() == Some(R2))?,
            }
            for next in successors(pc, inst).filter(|&next| !replaces_r2(code.insts[next])) {
                returned.add_edge(pc.0, next.0)?;
            }
        }
    }
    returned.solve()
}
