//! Why an input was refused.

use core::fmt::{self, Write};

use stillpoint_mem::OutOfMemory;

use super::MapType;
use super::helper_names::linux_helper_name;

/// The cause of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// With a tag of this size it is passed up in three pieces, and not as each variant's fields.
#[repr(u32)]
pub enum ErrorKind {
    /// The allocator refused a request.
    OutOfMemory,
    /// The code memory refused a request.
    NoCodeMemory {
        /// The bytes that would have been enough.
        needed: usize,
    },
    /// The host cancelled the compile.
    Cancelled,
    /// The compile needs more memory than its [options](crate::CompileOptions::memory) allow.
    CompileMemory {
        /// The bytes that they allow.
        limit: usize,
    },
    /// The code generator refused the program.
    Codegen(&'static str),
    /// The input is past one of the [`limits`](crate::limits).
    TooLarge {
        /// The most that is allowed.
        limit: u32,
        /// What there is too much of.
        what: &'static str,
    },
    /// A program's data sections are past [`Limits::globals`](crate::Limits::globals).
    GlobalsTooLarge {
        /// The bytes that would have been enough.
        needed: usize,
        /// The bytes that are allowed.
        limit: usize,
    },
    /// What a program's maps take from the start is past [`Limits::maps`](crate::Limits::maps).
    MapsTooLarge {
        /// The bytes that would have been enough.
        needed: usize,
        /// The bytes that are allowed.
        limit: usize,
    },
    /// A CPU's number is not below [`Limits::cpus`](crate::Limits::cpus).
    NoSuchCpu {
        /// That limit.
        cpus: u32,
    },
    /// The input is not an ELF file.
    NotElf,
    /// The ELF file is for another machine, whose `e_machine` this is.
    NotBpf(u16),
    /// The ELF file is big-endian.
    BigEndian,
    /// The input is damaged in this way.
    Malformed(&'static str),
    /// The assembly has this mistake.
    Syntax(&'static str),
    /// An instruction has this mistake.
    Instruction(&'static str),
    /// The input needs a feature that is missing. The text says what to do instead.
    Unsupported(&'static str),
    /// The host has no helper of this number.
    UnknownHelper(u32),
    /// Neither the input nor the host defines a name.
    UnknownExtern,
    /// There is no map of a name.
    UnknownMap,
    /// There is no global variable of a name.
    UnknownGlobal,
    /// A global variable has this many bytes, and the host gave another number.
    GlobalSize(u32),
    /// A map that the host gave does not suit the program, in this way.
    MapMismatch(&'static str),
    /// A map has a type that is not built in, and that the host does not accept.
    UnsupportedMap(MapType),
    /// There is no function of the name that was asked for.
    NoSuchEntry,
    /// No function is named `entry`, and this many could be meant.
    NoDefaultEntry(u32),
}

/// The start of a name from the input, kept inline so that an error borrows and allocates nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Excerpt(heapless::String<39, u8>);

impl Excerpt {
    fn of(text: &str) -> Excerpt {
        const CUT: &str = "...";
        let mut kept = heapless::String::new();
        if kept.push_str(text).is_err() {
            let end = text.floor_char_boundary(kept.capacity() - CUT.len());
            let _ = kept.push_str(&text[..end]).and_then(|()| kept.push_str(CUT));
        }
        Excerpt(kept)
    }

    fn get(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.is_empty())
    }
}

/// A refusal: its cause, its place in the input, and in its message what to change.
///
/// ```
/// # use stillpoint_bpf::*;
/// let error = Image::from_assembly("mov %r0, 1\nexti", &stillpoint_alloc::System).unwrap_err();
/// assert_eq!(error.to_string(), "line 2: `exti`: no such instruction");
/// assert_eq!(error.line(), Some(2));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    subject: Excerpt,
    function: Excerpt,
    instruction: Option<u32>,
    line: Option<u32>,
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }

    /// The name or word that was refused. A long one is cut short.
    pub fn subject(&self) -> Option<&str> {
        self.subject.get()
    }

    /// The function that holds the mistake.
    pub fn function(&self) -> Option<&str> {
        self.function.get()
    }

    /// The instruction's number in its section, counted in 8-byte slots from 0.
    pub fn instruction(&self) -> Option<u32> {
        self.instruction
    }

    /// The line of assembly or C, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    pub(crate) fn at_line(self, line: Option<u32>) -> Error {
        Error { line, ..self }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn at_instruction(
        mut self,
        function: &str,
        instruction: u32,
        line: Option<u32>,
    ) -> Error {
        (self.function, self.instruction, self.line) =
            (Excerpt::of(function), Some(instruction), line);
        self
    }
}

impl ErrorKind {
    /// An error that quotes a name or word of the input.
    #[cold]
    pub(crate) fn about(self, subject: &str) -> Error {
        let (subject, function) = (Excerpt::of(subject), Excerpt::default());
        Error { kind: self, subject, function, instruction: None, line: None }
    }
}

/// Refuses an `amount` above `limit`.
pub(crate) fn within(amount: u64, limit: usize, what: &'static str) -> Result<(), ErrorKind> {
    if amount > limit as u64 {
        return Err(ErrorKind::TooLarge { what, limit: limit as u32 });
    }
    Ok(())
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Error {
        kind.about("")
    }
}

impl From<OutOfMemory> for ErrorKind {
    fn from(_: OutOfMemory) -> ErrorKind {
        ErrorKind::OutOfMemory
    }
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Error {
        ErrorKind::OutOfMemory.into()
    }
}

/// Text from the input, shown with its control characters escaped.
pub(crate) struct Printable<'t>(pub &'t str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\t' => f.write_char(' '),
            _ if c.is_control() => write!(f, "\\x{:02x}", c as u32),
            _ => f.write_char(c),
        })
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use ErrorKind::*;
        match self {
            OutOfMemory => f.write_str("out of memory: the allocator refused a request"),
            Codegen(reason) => f.write_str(reason),
            NoCodeMemory { needed } => write!(f, "out of code memory: {needed} bytes are needed"),
            CompileMemory { limit } => write!(
                f,
                "the compile needs over {limit} bytes of memory: raise its limit, or use the fast tier"
            ),
            Cancelled => f.write_str("the compile was cancelled"),
            TooLarge { what, limit } => write!(f, "too many {what}: the limit is {limit}"),
            GlobalsTooLarge { needed, limit } => write!(
                f,
                "the globals need {needed} bytes, and the limit is {limit}: make them smaller, or \
                 raise the limit on globals"
            ),
            MapsTooLarge { needed, limit } => write!(
                f,
                "the maps need {needed} bytes, and the limit is {limit}: lower `max_entries`, or \
                 raise the limit on maps"
            ),
            NoSuchCpu { cpus } => write!(f, "no such CPU: the instance's limits allow for {cpus}"),
            NotElf => f.write_str("not an ELF object: build one with `clang -target bpf -c`"),
            NotBpf(machine) => write!(
                f,
                "not an eBPF object (its machine is {machine}): build it with `clang -target bpf`"
            ),
            BigEndian => f.write_str("a big-endian object: build it with `clang -target bpfel`"),
            Malformed(how) => write!(f, "damaged input: {how}"),
            Syntax(text) | Instruction(text) | Unsupported(text) => f.write_str(text),
            UnknownHelper(number) => {
                write!(f, "unknown helper {number}")?;
                if let Some(name) = linux_helper_name(*number) {
                    write!(f, " (bpf_{name})")?;
                }
                f.write_str(match number {
                    // These are built in for a program that has a map.
                    1..=3 => ": the program has no map: declare one with `SEC(\".maps\")`",
                    _ => ": remove the call, or have the host register that helper",
                })
            }
            UnknownExtern => f.write_str(
                "unknown extern: define it in the program, or have the host register a helper of \
                 that name (`stillpoint build` adds those that its libc has)",
            ),
            UnknownGlobal => f.write_str("no such global, or the program does not use it"),
            GlobalSize(size) => write!(f, "this global has {size} bytes"),
            MapMismatch(how) => write!(f, "this map cannot be used: {how}"),
            UnknownMap => f.write_str("no such map: declare it in `.maps` and compile with -g"),
            UnsupportedMap(kind) => write!(
                f,
                "unsupported map type {kind}: use an array, a hash, an LRU hash or a per-CPU form \
                 of these"
            ),
            NoSuchEntry => f.write_str("no such function to use as the entry"),
            NoDefaultEntry(0) => {
                f.write_str("no entry: define a global function named `main` or `entry`")
            }
            NoDefaultEntry(count) => write!(
                f,
                "no entry: there are {count} programs, so name one as the entry, or call it `entry`"
            ),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}{} ", if self.instruction.is_some() { ',' } else { ':' })?;
        }
        match (self.instruction, self.function()) {
            (Some(number), Some(name)) => {
                write!(f, "instruction {number} in {}: ", Printable(name))?;
            }
            (Some(number), None) => write!(f, "instruction {number}: ")?,
            (None, _) => {}
        }
        let Some(subject) = self.subject() else { return self.kind.fmt(f) };
        match (&self.kind, Printable(subject)) {
            (kind @ ErrorKind::NoDefaultEntry(_), name) => {
                write!(f, "{kind} (the first is `{name}`)")
            }
            (kind, name) => write!(f, "`{name}`: {kind}"),
        }
    }
}

impl core::error::Error for Error {}

#[cfg(feature = "defmt")]
impl defmt::Format for Error {
    fn format(&self, f: defmt::Formatter) {
        defmt::write!(f, "{}", defmt::Display2Format(self));
    }
}
