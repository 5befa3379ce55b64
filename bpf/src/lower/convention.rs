//! How values cross edges, calls and returns: as an owner, a word, both or neither.
//!
//! Each phi, parameter and result gets the mode that its facts and its demand allow, so each function
//! has a signature of its own. Here `r1` always points into the entry's memory, and `r2` to `r5` are unused:
//!
//! ```text
//!     add r1, r2
//!     call f              v1 = call @f(r2)
//! f:  ldxb r0, [r1]       func @f(offset: i64) -> i64
//! ```

use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{Module, Sig, Type, Value};
use stillpoint_mem::{Fallible, Vec};

use super::emit::{IrEmitter, IrOwner, Val};
use crate::abi::ObjectId;
use crate::analysis::{Analysis, Demand, Formals, NodeId};
use crate::model::Reg;

/// How many registers a call of a function passes.
pub const PARAMETERS: usize = Reg::PARAMETERS.len();

/// The default passes nothing, and stands for the number 0.
#[derive(Clone, Copy, Default)]
pub struct PassMode {
    /// The owner, if it is always the same.
    fixed: Option<ObjectId>,
    passes_owner: bool,
    /// Whether the word is the offset, rather than the bits.
    relative: bool,
    is_half: bool,
    passes_word: bool,
    /// The word, if it is not passed.
    constant: i64,
}

impl PassMode {
    /// What the host gets from an entry.
    pub fn bits() -> PassMode {
        PassMode { passes_word: true, ..PassMode::default() }
    }

    pub fn of(analysis: &Analysis<'_>, node: NodeId) -> PassMode {
        let (demand, mut mode) = (analysis.demands[node], PassMode::default());
        let constant = match demand {
            Demand::Nothing => return mode,
            // The constant word of a pointer is its offset, and not its bits.
            Demand::Bits if analysis.may_have_owner(node) => None,
            _ => analysis.constant_word(node),
        };
        if demand == Demand::Owner {
            mode.fixed = analysis.fixed_owner(node);
            mode.passes_owner = mode.fixed.is_none();
            mode.relative = constant.is_some() || analysis.flags[node].is_pointer_or_null;
        }
        let (passes_word, constant) = (constant.is_none(), constant.unwrap_or(0));
        PassMode { is_half: demand == Demand::Half, passes_word, constant, ..mode }
    }

    fn types(self) -> impl Iterator<Item = Type> {
        let word = self.passes_word.then_some(self.word_type());
        self.passes_owner.then_some(Ref).into_iter().chain(word)
    }

    fn word_type(self) -> Type {
        if self.is_half { I32 } else { I64 }
    }

    /// Whether `pointer`, which has an owner, can be passed with no instruction to convert it.
    pub fn fits(self, pointer: Val) -> bool {
        (!self.passes_owner || matches!(pointer.owner, IrOwner::Dynamic(_)))
            && (!self.passes_word || pointer.relative == self.relative)
    }

    /// Appends the parts that it passes of a value. If there are none, it does not ask for the value.
    #[inline]
    pub fn pass(self, e: &mut IrEmitter, to: &mut Vec<Value>, val: &dyn Fn() -> Val) -> Fallible {
        if self.passes_owner {
            to.push(e.reference(val().owner)?)?;
        }
        match (self.passes_word, self.relative) {
            (false, _) => Ok(()),
            (true, false) => to.push(e.operand(val(), self.is_half)?),
            (true, true) => to.push(e.offset(val())?),
        }
    }

    /// Puts a value together from the parts that `next` gives for each type.
    pub fn receive(
        self,
        e: &mut IrEmitter,
        next: &mut dyn FnMut(&mut IrEmitter, Type) -> Fallible<Value>,
    ) -> Fallible<Val> {
        let owner = match self.fixed {
            Some(object) => IrOwner::Fixed(object),
            None if self.passes_owner => IrOwner::Dynamic(next(e, Ref)?),
            None => IrOwner::None,
        };
        let word =
            if self.passes_word { next(e, self.word_type()) } else { e.b.i64(self.constant) };
        Ok(Val { relative: self.relative, ..Val::absolute(owner, word?) })
    }
}

pub fn signature(module: &mut Module<'_>, analysis: &Analysis, formals: Formals) -> Fallible<Sig> {
    let types = |node| PassMode::of(analysis, node).types();
    let params: heapless::Vec<_, { 2 * PARAMETERS }> =
        formals.parameters().flat_map(types).map(Into::into).collect();
    let results: heapless::Vec<_, 2> = types(formals.result()).collect();
    module.add_signature(&params, &results)
}
