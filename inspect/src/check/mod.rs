//! The checker for emitted bytes.
//!
//! It needs an object that was compiled as checkable, which adds notes on types: the signature of
//! each call, the IR's slots, and which loads and casts give references. They say nothing of what is
//! live or where it is kept, and no logic here is shared with a register allocator.
//!
//! It guarantees that on no path is a reference used after a safepoint whose map did not list its
//! location, and that on every path each listed location holds a current reference. It does not prove
//! that a derived reference is paired with its own base.
//!
//! The algorithm is a forward data-flow analysis of the decoded instructions, to a fixed point.
//!
//! ```text
//! mov rbx, rdi         rbx: base
//! call f               the map lists nothing, so rbx: stale
//! mov rax, [rbx]       Flaw::Stale(rbx)
//! ```

mod calls;
mod function;
mod state;
mod transfer;

use alloc::string::String;
use core::fmt;

use stillpoint_codegen::ir::Module;
use stillpoint_codegen::tables::{Location, StackMaps};
use stillpoint_codegen::x64::Object;

/// Checks every function of `object`, which was compiled from `module`.
///
/// ```
/// use stillpoint_codegen::{ir::Module, x64::Object};
///
/// fn is_safe_to_collect(module: &Module<'_>, object: &Object<'_>) -> bool {
///     stillpoint_inspect::check(module, object).inspect_err(|flaw| eprintln!("{flaw}")).is_ok()
/// }
/// ```
pub fn check(module: &Module<'_>, object: &Object<'_>) -> Result<(), CheckError> {
    check_with_maps(module, object, object.stack_maps())
}

/// As [`check`], with another table of stack maps in place of the object's: a copy that has been
/// stored, or rewritten by the host.
pub fn check_with_maps(
    module: &Module<'_>,
    object: &Object<'_>,
    maps: &[u8],
) -> Result<(), CheckError> {
    let whole = |flaw| CheckError { function: String::new(), offset: 0, flaw };
    let notes = object.notes().ok_or_else(|| whole(Flaw::NotCheckable))?;
    let maps = StackMaps::parse(maps).map_err(|_| whole(Flaw::BadTable))?;
    if maps.tags() != module.tags() {
        return Err(whole(Flaw::WrongTags));
    }
    object.functions().iter().try_for_each(|compiled| {
        function::check(module, object.code(), compiled, notes, maps).map_err(|(offset, flaw)| {
            CheckError { function: module.name(compiled.id).into(), offset, flaw }
        })
    })
}

/// A flaw in compiled code, which is a bug in the compiler, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckError {
    /// The function's name. It is empty for a flaw of the whole object.
    pub function: String,
    /// The offset of the instruction in the object's code.
    pub offset: u32,
    /// What is wrong.
    pub flaw: Flaw,
}

/// What the checker can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// On some path the location is used, or listed, after a safepoint that did not update it.
    Stale(Location),
    /// The location is listed or passed as a reference, and on some path holds something else.
    Junk(Location),
    /// A root of one of the IR's slots, or a reference in deopt state, is not listed.
    Unlisted(Location),
    /// The location is listed twice.
    Repeated(Location),
    /// The frame lacks the word that invalidation needs, or the code uses it.
    Reserved(Location),
    /// A call that may collect has no map.
    NoMap,
    /// A call to the host does not put the number of its SSE arguments in `al`.
    NoSseCount,
    /// Control reaches bytes that are not an instruction of the function.
    BadCode,
    /// The table of stack maps is damaged.
    BadTable,
    /// The table of stack maps does not have the module's tags.
    WrongTags,
    /// The object was not compiled as checkable.
    NotCheckable,
}

impl fmt::Display for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.function.is_empty() {
            write!(f, "`{}`, offset {:04x}: ", self.function, self.offset)?;
        }
        match self.flaw {
            Flaw::Stale(at) => write!(f, "{at} is used after a safepoint that did not list it"),
            Flaw::Junk(at) => write!(f, "{at} is taken for a reference, and may not hold one"),
            Flaw::Unlisted(at) => write!(f, "the map does not list the reference in {at}"),
            Flaw::Repeated(at) => write!(f, "the map lists {at} twice"),
            Flaw::Reserved(at) => write!(f, "{at} is not left free for invalidation"),
            Flaw::NoMap => f.write_str("a call that may collect has no stack map"),
            Flaw::NoSseCount => f.write_str("a call to the host does not set al"),
            Flaw::BadCode => f.write_str("control leaves the function's instructions"),
            Flaw::BadTable => f.write_str("the table of stack maps is damaged"),
            Flaw::WrongTags => {
                f.write_str("the table of stack maps has other tags than the module")
            }
            Flaw::NotCheckable => f.write_str("compile the module as checkable to check it"),
        }
    }
}

impl core::error::Error for CheckError {}
