//! The verifier.
//!
//! It needs nothing: any module that a [`Builder`](crate::ir::Builder) can make is fair input. It
//! guarantees every rule that the IR states, and the [`limits`], so later passes index and match
//! without checking. It comes before all optimisation, so its verdict is the same on every tier.
//!
//! It first checks the shape of a function's blocks, which makes the control-flow graph safe to build. One
//! walk of the instructions, down the dominator tree, then checks each operand's scope and type together.
//! Last comes a walk of the module, for derived references that escape, once what both tiers inline has been
//! inlined.

mod declarations;
mod escapes;
mod scopes;
mod shape;
mod types;

pub use crate::ir::invalid::{Invalid, Problem};
pub use crate::ir::limits;

use stillpoint_mem::Arena;

use crate::ir::{Block, Cfg, Dominators, Function, Module};
use crate::{Error, inline};
use scopes::{Scopes, UNREACHABLE};
use types::Typing;

/// Checks the declarations of `module` and every body in it.
///
/// ```
/// use stillpoint_codegen::ir::{Builder, Declaration, Module, Type};
/// use stillpoint_codegen::{Error, verify};
/// # use allocator_api2::alloc::Global;
///
/// let mut module = Module::new(&Global);
/// let signature = module.add_signature(&[], &[Type::I64])?;
/// let function = module.declare("answer", Declaration::new(signature))?;
/// let mut b = Builder::new(&mut module, function)?;
/// let narrow = b.i32(42)?;
/// b.ret(&[narrow])?;
/// b.finish()?;
///
/// let Err(Error::Invalid(invalid)) = verify::module(&module) else { panic!() };
/// assert_eq!(
///     invalid.in_module(&module).to_string(),
///     "function `answer`, block b0, v2: expected i64, found i32",
/// );
/// # Ok::<(), stillpoint_codegen::OutOfMemory>(())
/// ```
pub fn module(module: &Module<'_>) -> Result<(), Error> {
    data(module)?;
    declarations(module)?;
    let mut arena = Arena::new(module.memory());
    for body in module.bodies() {
        function(module, body, &arena)?;
        arena.reset();
    }
    if escapes::applies_to(module) { escapes_once_inlined(module) } else { Ok(()) }
}

/// Which calls there is room to inline decides where a derived reference may go. So that the verdict
/// is the compiler's, this takes the same steps, on a copy.
#[inline(never)]
fn escapes_once_inlined(module: &Module<'_>) -> Result<(), Error> {
    let mut copy = module.try_clone()?;
    inline::inline_forced(&mut copy, &mut || false)?;
    escapes(&copy)
}

#[cfg(feature = "text")]
pub(crate) use declarations::alignment;
pub(crate) use declarations::{check as declarations, data};
pub(crate) use escapes::check as escapes;

/// Checks one body of a module whose [`declarations`] have passed.
#[inline(never)]
pub(crate) fn function(
    module: &Module<'_>,
    f: &Function<'_>,
    arena: &Arena<'_>,
) -> Result<(), Error> {
    shape::check(module, f)?;
    let cfg = Cfg::new(f, arena)?;
    let dominators = Dominators::new(f, &cfg, arena, arena)?;
    let mut typing = Typing::new(module, f, &cfg, Scopes::new(f, arena)?);
    for &block in dominators.preorder() {
        typing.block(block, dominators.subtree(block), arena)?;
    }
    let is_left = |&block: &Block| !cfg.is_reachable(block) && f.last(block).is_some();
    f.blocks.ids().filter(is_left).try_for_each(|block| typing.block(block, UNREACHABLE, arena))
}

/// The outcome of a check that does not know where it is.
type Validity = Result<(), Problem>;

fn require(holds: bool, otherwise: Problem) -> Validity {
    if holds { Ok(()) } else { Err(otherwise) }
}

#[cfg(test)]
mod tests;
