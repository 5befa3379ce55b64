//! The IR's interpreter: the oracle that compiled code is compared with.
//!
//! It evaluates a module as it was built, and shares no evaluation with the passes. It is safe on
//! any input: its frames are in a stack of its own, and all other memory is the [`Machine`]'s to
//! grant. It moves no objects, so a poll does nothing.
//!
//! ```
//! use stillpoint_codegen::{interp, text};
//! # use allocator_api2::alloc::Global;
//!
//! let module = text::parse("func @f(x: i64) -> i64 {\n y = mul x, 6\n return y\n}", &Global)?;
//! let mut results = [0];
//! interp::run(&module, module.find("f").unwrap(), &[7], &mut results, &mut ())?;
//! assert_eq!(results, [42]);
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

mod arithmetic;
mod execute;
mod stack;

use core::fmt;

pub use stack::Stack;

use crate::ir::{Func, Module, Type};
use crate::{Error, OutOfMemory, verify};

/// A value of any type, zero-extended. Lane 0 of a `ref2` is the low half.
pub type Bits = u128;

/// The world around an interpreted program. `()` has no memory and no imports.
pub trait Machine {
    /// The `size` bytes at `address`, which are to be accessed as a `ty`, if the program may.
    fn memory(&mut self, _address: u64, _size: usize, _ty: Type) -> Option<&mut [u8]> {
        None
    }

    /// Runs an import. An argument that is passed in memory is an address in `stack`.
    fn call(
        &mut self,
        _import: Func,
        _arguments: &[Bits],
        _results: &mut [Bits],
        _stack: &Stack<'_, '_>,
    ) -> Result<(), Stop> {
        Err(Stop::Undefined("a call to an import that the machine does not have"))
    }

    /// Called at each poll that has deopt state. An error ends the run.
    fn poll(&mut self, _stack: &Stack<'_, '_>) -> Result<(), Stop> {
        Ok(())
    }

    /// Called at each edge and call. An error ends the run.
    fn tick(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    /// Called when a run that has started ends with an error, with the frames that it then has.
    fn stopped(&mut self, _stack: &Stack<'_, '_>) {}

    /// Where things are. A program whose outcome depends on this has no one right outcome.
    fn layout(&self) -> Layout {
        Layout::default()
    }
}

impl Machine for () {}

/// The addresses that a program sees, and the room that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The value of `context`.
    pub context: u64,
    /// The address of the module's first function. The others follow a byte apart, and then the data
    /// objects, 4 GiB apart.
    pub code: u64,
    /// The lowest address of the interpreter's stack, a multiple of 16.
    pub stack: u64,
    /// The most that slots and values may take together.
    pub stack_bytes: usize,
    /// What each undefined byte of a slot holds.
    pub junk: u8,
}

impl Default for Layout {
    /// No real memory has these addresses.
    fn default() -> Self {
        Layout {
            context: 1 << 60,
            code: 2 << 60,
            stack: 3 << 60,
            stack_bytes: 64 << 20,
            junk: 0xa5,
        }
    }
}

/// Why a run did not return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stop {
    /// A `fault`, or a failed `guard`.
    Fault {
        /// The client's kind of fault.
        kind: u16,
        /// The client's number for the faulting place.
        site: u32,
        /// The fault's operands, zero where it has none.
        details: [u64; 2],
    },
    /// From [`Machine::call`], a throw. From [`run`], one that no unwind edge took.
    Thrown(u64),
    /// The program passed [`Layout::stack_bytes`].
    StackOverflow,
    /// The machine ended the run.
    Cancelled,
    /// The module's allocator, or the machine, is out of memory.
    OutOfMemory,
    /// An access that starts at this address was not granted.
    BadAccess(u64),
    /// The program did what this describes, which the IR gives no meaning.
    Undefined(&'static str),
    /// The module breaks a rule.
    Invalid(verify::Invalid),
}

impl From<OutOfMemory> for Stop {
    fn from(_: OutOfMemory) -> Self {
        Stop::OutOfMemory
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault { kind, site, .. } => write!(f, "fault of kind {kind} at site {site}"),
            Self::Thrown(value) => write!(f, "{value:#x} was thrown and not caught"),
            Self::StackOverflow => f.write_str("stack overflow"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::BadAccess(address) => write!(f, "bad access at {address:#x}"),
            Self::Undefined(what) => write!(f, "undefined behaviour: {what}"),
            Self::Invalid(invalid) => invalid.fmt(f),
        }
    }
}

impl core::error::Error for Stop {}

/// Verifies `module`, calls `function`, and fills `results` as far as both go. A missing argument is
/// zero.
pub fn run(
    module: &Module<'_>,
    function: Func,
    arguments: &[Bits],
    results: &mut [Bits],
    machine: &mut dyn Machine,
) -> Result<(), Stop> {
    verify::module(module).map_err(|error| match error {
        Error::Invalid(invalid) => Stop::Invalid(invalid),
        Error::DerivedEscapes { function, source } => {
            Stop::Invalid(verify::Invalid::derived_escapes(function, source))
        }
        _ => Stop::OutOfMemory,
    })?;
    let returned = execute::run(module, function, arguments, machine)?;
    results.iter_mut().zip(&returned).for_each(|(to, from)| *to = *from);
    Ok(())
}

/// As [`run`], for a module that is known to be valid, and without its results.
#[cfg(test)]
pub(crate) fn run_verified(
    module: &Module<'_>,
    function: Func,
    arguments: &[Bits],
    machine: &mut dyn Machine,
) -> Result<(), Stop> {
    execute::run(module, function, arguments, machine).map(drop)
}

#[cfg(test)]
mod tests;
