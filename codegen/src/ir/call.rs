//! Calls: whom they reach, whether they are safepoints, and the deopt state that they carry.

use super::{Func, Sig, Value};

/// What a callee is, as far as the collector is concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    /// Code from this compiler, whose frames the walker can read.
    #[default]
    Compiled,
    /// Compiled or host code that never reaches a safepoint or throws. It is called directly, and
    /// may be passed derived references.
    Leaf,
    /// A host function that may collect, throw or re-enter. It is called through the exit hook.
    Host,
    /// A host function during which the thread counts as stopped.
    Transition,
}

/// The target of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Callee {
    /// A function of the module.
    Direct(Func),
    /// The code at an `i64` address, with its signature and kind.
    Indirect(Value, Sig, CallKind),
}

impl From<Func> for Callee {
    fn from(function: Func) -> Self {
        Callee::Direct(function)
    }
}

/// What a call may have beyond its callee and arguments.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallOptions<'v> {
    pub(super) statepoint: bool,
    pub(super) deopt: Option<(u64, &'v [Value])>,
    pub(super) live_in: bool,
}

impl<'v> CallOptions<'v> {
    /// Makes the call a safepoint, whatever the function's strategy says about calls.
    #[must_use]
    pub fn statepoint(self) -> Self {
        CallOptions { statepoint: true, ..self }
    }

    /// Makes the call a safepoint whose map has `id` and says where each of `values` is.
    #[must_use]
    pub fn deopt(self, id: u64, values: &'v [Value]) -> Self {
        CallOptions { deopt: Some((id, values)), ..self.statepoint() }
    }

    /// The deopt values need only be right on entry to the callee, so they may be in registers that
    /// it overwrites. References among them stay live through the call all the same.
    #[must_use]
    pub fn live_in(self) -> Self {
        CallOptions { live_in: true, ..self }
    }
}

/// The part of a call that does not fit in its node.
///
/// The node's operands are the target if the call is indirect, then the arguments, then the values
/// of each deopt frame, outermost first. An argument passed in memory is its source's address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallData {
    /// `None` for an indirect call, and once the call has been deleted.
    pub callee: Option<Func>,
    pub signature: Sig,
    pub kind: CallKind,
    /// Whether the call's map lists the live references. Any other call but a leaf's still needs a
    /// map, with no roots, so that its frame can be walked and unwound.
    pub statepoint: bool,
    /// The call was copied out of an inlined function at whose return the callee's `immutable` loads
    /// stop holding, so they lose that flag if the callee is inlined too.
    pub ends_immutable: bool,
    /// The callee takes the place of the caller's frame. The return of its results comes next.
    pub is_tail: bool,
    /// How many `Result` nodes follow the call's. An invoke has none.
    pub results: u32,
    pub arguments: u32,
    /// A range of the function's deopt frames.
    pub frames: (u32, u32),
}

impl CallData {
    /// A call with no operands or results yet.
    pub fn new(callee: Option<Func>, signature: Sig, kind: CallKind) -> Self {
        let (statepoint, ends_immutable, is_tail, results, arguments, frames) = Default::default();
        CallData {
            callee,
            signature,
            kind,
            statepoint,
            ends_immutable,
            is_tail,
            results,
            arguments,
            frames,
        }
    }
}

/// The deopt state of one source-level frame. A call has several once it has been inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameState {
    pub id: u64,
    /// How many values the frame has.
    pub values: u32,
    /// See [`CallOptions::live_in`].
    pub live_in: bool,
}

/// A call with its operands told apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallView<'f> {
    pub data: &'f CallData,
    /// The address that an indirect call goes to.
    pub target: Option<Value>,
    pub arguments: &'f [Value],
    pub frames: &'f [FrameState],
    /// The values of all the frames in a row.
    pub deopt: &'f [Value],
}
