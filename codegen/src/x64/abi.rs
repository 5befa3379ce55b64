//! The System V calling convention, with two more result registers in each class.
//!
//! One assigner places the values of prologues, calls and returns, on both tiers. The upper half of
//! a register that passes an `i32` is undefined.

use super::{Loc, Reg, RegClass};
use crate::ir::{CallData, Func, Function, Module, Param, Signature, Type, Value};

const GENERAL_ARGUMENTS: [Reg; 6] = [Reg::RDI, Reg::RSI, Reg::RDX, Reg::RCX, Reg::R8, Reg::R9];
pub(crate) const SSE_ARGUMENTS: u8 = 8;
const GENERAL_RESULTS: [Reg; Signature::MAX_RESULTS_PER_CLASS] =
    [Reg::RAX, Reg::RDX, Reg::RCX, Reg::RSI];

/// Where a landing block finds the thrown value.
pub(crate) const THROWN: Reg = Reg::RAX;
/// Takes the address of a host function to a hook, and of any callee to a thunk.
pub(crate) const CALLEE: Reg = Reg::R11;
/// Tells a hook the bytes of stack arguments.
pub(crate) const ARGUMENT_BYTES: Reg = Reg::R10;
/// Tells a variadic callee, in its low byte, how many SSE registers hold arguments.
pub(crate) const SSE_COUNT: Reg = Reg::RAX;

/// Whether a call from `caller` must set [`SSE_COUNT`]. Any code outside the module may be variadic
/// C, and the rest ignores the register.
#[inline]
pub(crate) fn passes_sse_count(module: &Module<'_>, caller: Func, call: &CallData) -> bool {
    call.callee.is_none_or(|callee| callee != caller && !module.is_defined(callee))
}

/// The register file that holds values of `ty`.
#[inline]
pub(crate) fn class_of(ty: Type) -> RegClass {
    if ty.is_vector_class() { RegClass::Float } else { RegClass::General }
}

/// Gives each value of a list its location, as the caller sees it.
#[derive(Clone, Debug)]
pub(crate) struct Assigner {
    general: &'static [Reg],
    /// How many SSE registers the values so far take.
    pub sse_count: u8,
    /// The bytes of stack that they take, a multiple of 8.
    pub stack_bytes: u32,
}

impl Assigner {
    pub const ARGUMENTS: Self =
        Assigner { general: &GENERAL_ARGUMENTS, sse_count: 0, stack_bytes: 0 };

    /// The location of the next value, or of its copy if it is passed in memory.
    #[inline]
    pub fn param(&mut self, param: Param) -> Loc {
        let (size, align) = match param {
            Param::Value(ty)
                if class_of(ty) == RegClass::General
                    && let Some(&reg) = self.general.split_off_first() =>
            {
                return Loc::Reg(reg);
            }
            Param::Value(ty)
                if class_of(ty) == RegClass::Float && self.sse_count < SSE_ARGUMENTS =>
            {
                self.sse_count += 1;
                return Loc::Reg(Reg::xmm(self.sse_count - 1));
            }
            Param::Value(ty) => (ty.size(), ty.size()),
            Param::InMemory { size, align } => (size, align),
        };

        let round_up = |bytes: u32, to| bytes.checked_next_multiple_of(to).unwrap_or(u32::MAX);
        let offset = round_up(self.stack_bytes, align.max(8));
        self.stack_bytes = round_up(offset.saturating_add(size), 8);
        Loc::Outgoing(offset)
    }
}

/// The bytes of stack that the arguments of `signature` take.
pub(crate) fn stack_bytes(signature: &Signature<'_>) -> u32 {
    let mut assigner = Assigner::ARGUMENTS;
    for &param in signature.params() {
        assigner.param(param);
    }
    assigner.stack_bytes
}

/// The parameters of `function`, each with the location where the function finds it.
#[inline]
pub(crate) fn parameters(
    module: &Module<'_>,
    function: Func,
) -> impl Iterator<Item = (Param, Loc)> {
    let (params, mut assigner) = (module.signature_of(function).params(), Assigner::ARGUMENTS);
    params.iter().map(move |&param| (param, assigner.param(param).incoming()))
}

/// Each of `values`, which a function returns, with its register.
#[inline]
pub(crate) fn results(
    f: &Function<'_>,
    values: impl Iterator<Item = Value>,
) -> impl Iterator<Item = (Value, Reg)> {
    let mut assigner = Assigner { general: &GENERAL_RESULTS, ..Assigner::ARGUMENTS };
    values.map(move |value| match assigner.param(f.ty(value).into()) {
        Loc::Reg(reg) => (value, reg),
        _ => unreachable!("the verifier sees to it that results fit in registers"),
    })
}
