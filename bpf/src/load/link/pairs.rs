//! Finds the *pairs*: results of 16 bytes, which clang 23 returns in `r0` and `r2`.
//!
//! ```text
//! entry: call skip        skip: r0 = r1
//!        r0 = r2                r2 += -14
//!        exit                   exit
//! ```
//!
//! The engines clear `r2` after a call, so these calls need `expand` to carry it back. The code alone
//! does not tell which they are. A callee may have used `r2` as a scratch register, and its
//! caller may read `r2` for a variable that is not yet set, or leave it for a function that takes
//! only one argument. So two dataflow problems find every call that could be one: the caller may use
//! `r2` after it, and the callee may leave a value there. Only the callee's declaration clears it.
//! To take a call for one wrongly costs a store and a load.

use stillpoint_mem::{Arena, Fallible, Id, Memory, Vec};

use crate::load::reach::Reachability;
use crate::model::{Bytecode, Callee, FunctionId, Inst, Pc, Reg};

const R2: Reg = Reg::ARGUMENTS[1];

/// Both tables are empty if no call takes a pair. Otherwise they have a node for each instruction,
/// then one for each function's result, and then one for that of `callx`.
pub struct Pairs<'a> {
    /// Whether the value that `r2` has before an instruction, or in a result, may be used.
    used: Vec<'a, bool>,
    /// Whether `r2` may have a value after an instruction, or in a result.
    returned: Vec<'a, bool>,
    first_result: usize,
}

impl<'a> Pairs<'a> {
    /// `is_narrow` tells whether a function is declared to return nothing in `r2`.
    pub fn find(
        code: &Bytecode,
        is_narrow: &dyn Fn(FunctionId) -> bool,
        memory: Memory<'a>,
    ) -> Fallible<Self> {
        let (used, returned) = (Vec::new(memory), Vec::new(memory));
        let mut pairs = Pairs { used, returned, first_result: code.insts.len() };
        if may_be_taken(code, is_narrow, memory)? {
            pairs.used = uses(code, is_narrow, &Arena::new(memory))?;
            pairs.returned = results(code, is_narrow, &Arena::new(memory))?;
        }
        Ok(pairs)
    }

    /// Whether the call at `call` may give a pair, of which the upper half is used.
    pub fn is_taken_at(&self, call: Pc) -> bool {
        self.used.get(call.index() + 1) == Some(&true) && self.returned[call.index()]
    }

    /// Whether `function` may be the callee of such a call.
    pub fn is_returned_by(&self, function: FunctionId) -> bool {
        let result = self.first_result + function.index();
        self.used.get(result) == Some(&true) && self.returned[result]
    }
}

fn result_node(code: &Bytecode, function: FunctionId) -> u32 {
    (code.insts.len() + function.index()) as u32
}

fn any_result_node(code: &Bytecode) -> u32 {
    (code.insts.len() + code.functions.len()) as u32
}

/// The instructions that can run next in the same function.
fn successors(pc: Pc, inst: Inst) -> impl Iterator<Item = Pc> {
    let next = Pc(pc.0 + 1);
    let (both, count) = match inst {
        Inst::Exit => ([next; 2], 0),
        Inst::Jump { target } => ([target; 2], 1),
        Inst::Branch { target, .. } => ([target, next], 2),
        _ => ([next; 2], 1),
    };
    (0..count).map(move |position| both[position])
}

fn replaces_r2(inst: Inst) -> bool {
    inst.written() == Some(R2) || matches!(inst, Inst::Call(_))
}

/// Whether `r2` may be read after any call that could leave a value there. This is the question that
/// [`uses`] answers for every instruction, asked forward from just those calls. In most programs it takes a
/// few steps from each, and spares both dataflow problems.
///
/// It stops at an `exit`, since the calls that a wide result goes back to are all among those it starts from.
fn may_be_taken(
    code: &Bytecode,
    is_narrow: &dyn Fn(FunctionId) -> bool,
    memory: Memory,
) -> Fallible<bool> {
    let has_wide_target = code.functions.iter().any(|(id, it)| it.address_taken && !is_narrow(id));
    let mut work = Vec::new(memory);
    for (pc, inst) in (0..).zip(code.insts.values()) {
        match *inst {
            Inst::Call(Callee::Function(callee)) if !is_narrow(callee) => work.push(Pc(pc + 1))?,
            Inst::Call(Callee::Register(_)) if has_wide_target => work.push(Pc(pc + 1))?,
            _ => {}
        }
    }
    let mut seen = Vec::filled(if work.is_empty() { 0 } else { code.insts.len() }, false, memory)?;
    while let Some(pc) = work.pop() {
        match code.insts[pc] {
            _ if core::mem::replace(&mut seen[pc.index()], true) => {}
            Inst::Call(Callee::Function(callee)) => work.push(code.functions[callee].start)?,
            inst if inst.read(code) & R2.bit() != 0 => return Ok(true),
            inst if replaces_r2(inst) => {}
            inst => successors(pc, inst).try_for_each(|next| work.push(next))?,
        }
    }
    Ok(false)
}

/// Finds [`Pairs::used`]. This is liveness, but across calls, which is why it is not the analysis' own.
fn uses<'a>(
    code: &Bytecode,
    is_narrow: &dyn Fn(FunctionId) -> bool,
    arena: &Arena<'a>,
) -> Fallible<Vec<'a, bool>> {
    let any_result = any_result_node(code);
    let mut used = Reachability::new(any_result as usize + 1, arena)?;
    for (id, function) in code.functions.iter() {
        if function.address_taken {
            used.add_edge(any_result, result_node(code, id))?;
        }
        for pc in function.pcs() {
            let inst = code.insts[pc];
            match inst {
                Inst::Call(Callee::Function(callee)) => {
                    used.add_edge(code.functions[callee].start.0, pc.0)?;
                    used.add_edge(pc.0 + 1, result_node(code, callee))?;
                    continue;
                }
                Inst::Call(Callee::Register(_)) => used.add_edge(pc.0 + 1, any_result)?,
                Inst::Exit if !is_narrow(id) => used.add_edge(result_node(code, id), pc.0)?,
                _ => {}
            }
            used.add_source_if(pc.0, inst.read(code) & R2.bit() != 0)?;
            if !replaces_r2(inst) {
                successors(pc, inst).try_for_each(|next| used.add_edge(next.0, pc.0))?;
            }
        }
    }
    used.solve()
}

/// Finds [`Pairs::returned`].
fn results<'a>(
    code: &Bytecode,
    is_narrow: &dyn Fn(FunctionId) -> bool,
    arena: &Arena<'a>,
) -> Fallible<Vec<'a, bool>> {
    let (result_of, any_result) = (|function| result_node(code, function), any_result_node(code));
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
