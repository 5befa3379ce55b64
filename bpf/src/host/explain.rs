//! Faults in the terms of the program's source.

use core::fmt::{self, Formatter};

use crate::model::{Bytecode, Fault, FaultKind, Origin, Pc, Printable, RefusedAccess, Role};

/// An instruction's place in the input. What the input does not say is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Location<'p> {
    /// The function's name.
    pub function: &'p str,
    /// The instruction's number in its section, counted in 8-byte slots from 0.
    pub instruction: u32,
    /// The C file, as clang was given it.
    pub file: &'p str,
    /// The line of C or assembly, counted from 1.
    pub line: Option<u32>,
    /// The text of that line.
    pub source: &'p str,
}

/// `None` if `pc` is in the linker's code, or from another program's fault.
pub(crate) fn locate<'p>(code: &'p Bytecode, pc: Pc) -> Option<Location<'p>> {
    let function = code.functions.get(code.function_at(pc)).filter(|it| it.role == Role::Named)?;
    let line = code.line_at(pc);
    Some(Location {
        function: code.text(function.name),
        instruction: code.origin_of(function, pc),
        file: line.map_or("", |line| code.text(line.file)),
        line: line.map(|line| line.number),
        source: line.map_or("", |line| code.text(line.source).trim()),
    })
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.file, self.line) {
            (_, None) => write!(f, "instruction {}", self.instruction)?,
            ("", Some(line)) => write!(f, "line {line}")?,
            (file, Some(line)) => write!(f, "{}:{line}", Printable(file))?,
        }
        if !self.function.is_empty() {
            write!(f, " in {}", Printable(self.function))?;
        }
        if self.source.is_empty() { Ok(()) } else { write!(f, ": {}", Printable(self.source)) }
    }
}

/// Writes the fault, its backtrace, and what is known of the object.
pub(crate) fn explain(code: &Bytecode, fault: &Fault, f: &mut Formatter<'_>) -> fmt::Result {
    write!(f, "{fault}")?;
    backtrace(code, fault, f)?;
    let innermost = fault.frames().first().and_then(|&pc| code.functions.get(code.function_at(pc)));
    if let Some(stub) = innermost.filter(|it| cfg!(feature = "linux") && it.role == Role::Poison) {
        return write!(f, "\n  note: {}", Printable(code.text(stub.name)));
    }
    match (fault.trap.access(), fault.kind()) {
        (Some(access), _) => object(code, access, f),
        (_, FaultKind::BadPointer) => f.write_str(
            "\n  note: only a pointer that came from an object can access it, and only one to \
                 a function can be called",
        ),
        _ => Ok(()),
    }
}

/// Recursion is printed as one line and a count.
fn backtrace(code: &Bytecode, fault: &Fault, f: &mut Formatter<'_>) -> fmt::Result {
    let frames = fault.frames();
    let mut verb = "at";
    for run in frames.chunk_by(|a, b| a == b) {
        let Some(location) = locate(code, run[0]) else { continue };
        write!(f, "\n  {verb} {location}")?;
        if run.len() > 1 {
            write!(f, " ({} times)", run.len())?;
        }
        verb = "called from";
    }
    match fault.depth() as usize - frames.len() {
        0 => Ok(()),
        more => write!(f, "\n  and {more} more calls"),
    }
}

fn object(code: &Bytecode, access: RefusedAccess, f: &mut Formatter<'_>) -> fmt::Result {
    let name = |text: Option<_>| Printable(text.map_or("", |text| code.text(text)));
    f.write_str("\n  the object ")?;
    match access.origin {
        Origin::Allocation(pc) => match locate(code, pc) {
            Some(location) => write!(f, "was allocated at {location}"),
            None => f.write_str("is on the heap"),
        },
        Origin::HostAllocation => f.write_str("was allocated by the host"),
        Origin::Frame => f.write_str("is a function's frame"),
        Origin::Data(id) => {
            write!(f, "is the section {}", name(code.data.get(id).map(|d| d.name)))
        }
        Origin::Function(id) => {
            write!(f, "is the function {}", name(code.functions.get(id).map(|f| f.name)))
        }
        Origin::Loan if access.object_size == 0 => {
            f.write_str("was lent by the host: it is empty, or its call has ended")
        }
        Origin::Loan => f.write_str("was lent by the host"),
    }
}
