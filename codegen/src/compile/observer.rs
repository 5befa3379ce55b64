//! How a host watches a compile.

use core::fmt;

use crate::ir::{Func, Function, Module};

/// Hears of each pass over each function: to print, to time, or to cancel.
pub trait Observer {
    /// Asked before each pass. If it holds, the compile ends with [`Error::Cancelled`](crate::Error).
    ///
    /// To stop a pass midway, have the allocators of the compiler and of the module refuse, as
    /// `stillpoint_alloc::Cancellable` does. A pass asks for memory every 1,024 instructions.
    fn is_cancelled(&mut self) -> bool {
        false
    }

    /// `pass` is about to run.
    fn before_pass(&mut self, pass: &'static str) {
        let _ = pass;
    }

    /// `pass` has run on `function`, and left `code`.
    fn after_pass(&mut self, pass: &'static str, function: Func, code: Snapshot<'_>) {
        let _ = (pass, function, code);
    }
}

impl Observer for () {}

/// A function between two passes, for `Display` with the feature `text`. After `emit` it prints nothing:
/// the bytes are in the object. A host that never prints one does not link the printers.
#[derive(Clone, Copy)]
pub struct Snapshot<'l>(pub(super) Stage<'l>);

#[derive(Clone, Copy)]
pub(super) enum Stage<'l> {
    Ir(&'l Function<'l>, &'l Module<'l>),
    #[cfg(feature = "opt")]
    Machine(&'l crate::x64::mir::MFunction<'l>),
    Emitted,
}

#[cfg(feature = "text")]
impl fmt::Display for Snapshot<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Stage::Ir(f, module) => crate::text::print(module).body(f).fmt(out),
            #[cfg(feature = "opt")]
            Stage::Machine(code) => code.fmt(out),
            Stage::Emitted => Ok(()),
        }
    }
}

#[cfg(feature = "text")]
impl fmt::Debug for Snapshot<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
