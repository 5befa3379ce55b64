//! Why and where a program stopped.

use core::fmt;

use stillpoint_mem::OutOfMemory;

use super::{DataId, FunctionId, NULL_PAGE, Pc};

/// The reason that a program was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FaultKind {
    /// An access left the object that its pointer came from.
    OutOfBounds,
    /// An address below 4096 was used.
    NullPointer,
    /// A number was used as a pointer, or something other than a function was called.
    BadPointer,
    /// A constant was written.
    ReadOnly,
    /// Calls nested too deeply.
    StackOverflow,
    /// The heap is at its limit, or the host's allocator refused.
    OutOfMemory,
    /// The host cancelled the run, or its fuel is spent.
    Timeout,
    /// The host's call does not suit the entry: there is no such entry, or its context or its packet is
    /// missing, too short, or read-only where it must be writable.
    BadInput,
    /// The verifier of [`Limits::gc_stress`](crate::Limits::gc_stress) found a bug in Stillpoint.
    CorruptHeap,
    /// The program stopped itself: with `abort`, a failed `assert` or `__builtin_trap`.
    Trap,
    /// A program array or a map of maps names a function or a map that this program cannot use.
    ForeignMember,
}

impl FaultKind {
    /// The fault for using `bits` as a pointer when they are none.
    #[inline]
    pub(crate) fn of_stray_pointer(bits: u64) -> FaultKind {
        if bits < NULL_PAGE { FaultKind::NullPointer } else { FaultKind::BadPointer }
    }

    /// The kind in words, such as `out of bounds`.
    pub fn name(self) -> &'static str {
        match self {
            FaultKind::OutOfBounds => "out of bounds",
            FaultKind::NullPointer => "null pointer",
            FaultKind::BadPointer => "bad pointer",
            FaultKind::ReadOnly => "read-only",
            FaultKind::StackOverflow => "stack overflow",
            FaultKind::OutOfMemory => "out of memory",
            FaultKind::Timeout => "timeout",
            FaultKind::BadInput => "bad input",
            FaultKind::CorruptHeap => "corrupt heap",
            FaultKind::Trap => "trap",
            FaultKind::ForeignMember => "foreign member",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where an object came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// `gc_calloc`, called there.
    Allocation(Pc),
    /// [`Guest::allocate`].
    HostAllocation,
    Frame,
    Data(DataId),
    Function(FunctionId),
    /// The entry's memory, a packet, a context, a map's value, or [`Guest::lend`].
    Loan,
}

/// An access that its owner did not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RefusedAccess {
    /// From the start of the object.
    pub offset: i64,
    pub len: u64,
    pub object_size: u64,
    pub origin: Origin,
}

/// A fault that has no place yet. A helper returns one to stop the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trap {
    pub(crate) kind: FaultKind,
    pub(crate) detail: TrapDetail,
}

/// What some kinds of trap have to add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TrapDetail {
    None,
    /// For `OutOfBounds` and `ReadOnly`.
    Access(RefusedAccess),
    /// `exit` leaves the engine as a fault does. The instance then makes this status the call's result.
    Exit(i64),
    /// For a `ForeignMember`, if all that is left to do is to run that.
    #[cfg(feature = "linux")]
    TailCall(ForeignTailCall),
}

/// A tail call to another program's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ForeignTailCall {
    pub id: [u8; 4],
    /// How many tail calls the run has made, with this one.
    pub count: u8,
}

impl Trap {
    pub(crate) fn exit(status: u64) -> Trap {
        Trap { kind: FaultKind::Trap, detail: TrapDetail::Exit((status as i32).into()) }
    }

    pub(crate) fn of_access(kind: FaultKind, access: RefusedAccess) -> Trap {
        Trap { kind, detail: TrapDetail::Access(access) }
    }

    pub(crate) fn access(&self) -> Option<RefusedAccess> {
        if let TrapDetail::Access(access) = self.detail { Some(access) } else { None }
    }

    /// The result of the call, if this is an `exit`.
    pub(crate) fn exit_status(&self) -> Option<u64> {
        if let TrapDetail::Exit(status) = self.detail { Some(status as u64) } else { None }
    }

    /// Why the program would stop.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }
}

impl From<FaultKind> for Trap {
    fn from(kind: FaultKind) -> Trap {
        Trap { kind, detail: TrapDetail::None }
    }
}

impl From<OutOfMemory> for Trap {
    fn from(_: OutOfMemory) -> Trap {
        FaultKind::OutOfMemory.into()
    }
}

/// The innermost calls that a fault records.
const BACKTRACE: usize = 16;

/// A stopped run. [`Program::explain`](crate::Program::explain) adds names and source lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub(crate) trap: Trap,
    frames: [Pc; BACKTRACE],
    depth: u32,
}

impl Fault {
    pub(crate) fn new(trap: Trap) -> Fault {
        Fault { trap, frames: [Pc(0); BACKTRACE], depth: 0 }
    }

    /// Adds to the backtrace: first the faulting instruction, then each call that led to it.
    pub(crate) fn push_frame(&mut self, pc: Pc) {
        if let Some(frame) = self.frames.get_mut(self.depth as usize) {
            *frame = pc;
        }
        self.depth = self.depth.saturating_add(1);
    }

    /// Why the program stopped.
    pub fn kind(&self) -> FaultKind {
        self.trap.kind
    }

    /// How many calls were in progress, the entry included.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// The innermost places, starting with the instruction that faulted.
    pub(crate) fn frames(&self) -> &[Pc] {
        &self.frames[..BACKTRACE.min(self.depth as usize)]
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)?;
        let Some(RefusedAccess { offset, len, object_size, .. }) = self.access() else {
            return Ok(());
        };
        let [len, size] = [len, object_size]
            .map(|n| fmt::from_fn(move |f| write!(f, "{n} byte{}", if n == 1 { "" } else { "s" })));
        write!(f, ": access of {len} at offset {offset} of an object of {size}")
    }
}

impl core::error::Error for Trap {}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trap.fmt(f)
    }
}

impl core::error::Error for Fault {}

#[cfg(feature = "defmt")]
impl defmt::Format for Trap {
    fn format(&self, f: defmt::Formatter) {
        defmt::write!(f, "{}", defmt::Display2Format(self));
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Fault {
    fn format(&self, f: defmt::Formatter) {
        self.trap.format(f);
    }
}
