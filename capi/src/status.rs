//! How a call into the library fails.

use core::ffi::c_char;
use core::fmt::{self, Write};

use allocator_api2::alloc::AllocError;
use stillpoint_bpf::{ErrorKind, FaultKind, MapError};

/// How a call ended. Those from `OUT_OF_BOUNDS` to `TRAP` are faults of a running program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    /// It worked.
    Ok,
    /// An argument is wrong, and the message says which.
    Invalid,
    /// The program was refused, and the message says where and why.
    Refused,
    /// The allocator refused a request, or the heap or a compile is at its limit.
    OutOfMemory,
    /// The code buffer is too small, and the error has the size that is needed.
    BufferTooSmall,
    /// The compile or the run was cancelled, or the run's fuel is spent.
    Cancelled,
    /// The map has no such key.
    NotFound,
    /// The map is full.
    MapFull,
    /// An access left the object that its pointer came from.
    OutOfBounds,
    /// An address below 4096 was used.
    NullPointer,
    /// A number was used as a pointer.
    BadPointer,
    /// A constant was written.
    ReadOnly,
    /// Calls nested too deeply.
    StackOverflow,
    /// The verifier of `gc_stress` found a bug in Stillpoint.
    CorruptHeap,
    /// The program called `abort`, failed an `assert`, or reached `__builtin_trap`.
    Trap,
    /// The map has that key already.
    Exists,
    /// The instance is in use, as are all that a pool has for the CPU, or a map's value stayed locked.
    Busy,
}

/// What a call that failed has to say. Each function that takes one also takes NULL.
#[derive(Debug)]
#[repr(C)]
pub struct Error {
    /// After `BUFFER_TOO_SMALL`, the bytes that are enough.
    pub needed: usize,
    /// The cause and the place, or a fault with its backtrace. It is cut to fit, and ends with 0.
    pub message: [c_char; 1024],
    /// For a refusal, the line of C or assembly, counted from 1, or else 0.
    pub line: u32,
    /// Whether the refusal is of one instruction.
    pub has_instruction: bool,
    /// Its number in its section, counted in 8-byte slots from 0.
    pub instruction: u32,
}

/// Everything that can go wrong but a fault.
pub(crate) enum Failure {
    Invalid(&'static str),
    OutOfMemory,
    Busy,
    Refused(stillpoint_bpf::Error),
    Map(MapError),
}

impl From<stillpoint_bpf::Error> for Failure {
    fn from(error: stillpoint_bpf::Error) -> Self {
        Failure::Refused(error)
    }
}

impl From<AllocError> for Failure {
    fn from(_: AllocError) -> Self {
        Failure::OutOfMemory
    }
}

impl From<stillpoint_mem::OutOfMemory> for Failure {
    fn from(_: stillpoint_mem::OutOfMemory) -> Self {
        Failure::OutOfMemory
    }
}

impl From<MapError> for Failure {
    fn from(error: MapError) -> Self {
        Failure::Map(error)
    }
}

/// The fault whose status has this number, or else a trap.
pub(crate) fn fault_of(status: u32) -> FaultKind {
    use FaultKind::*;
    let faults =
        [OutOfBounds, NullPointer, BadPointer, ReadOnly, StackOverflow, OutOfMemory, Timeout];
    faults.into_iter().find(|&kind| Status::from(kind) as u32 == status).unwrap_or(Trap)
}

impl From<FaultKind> for Status {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::OutOfBounds => Status::OutOfBounds,
            FaultKind::NullPointer => Status::NullPointer,
            FaultKind::ReadOnly => Status::ReadOnly,
            FaultKind::StackOverflow => Status::StackOverflow,
            FaultKind::OutOfMemory => Status::OutOfMemory,
            FaultKind::Timeout => Status::Cancelled,
            FaultKind::BadInput => Status::Invalid,
            FaultKind::BadPointer | FaultKind::ForeignMember => Status::BadPointer,
            FaultKind::Trap => Status::Trap,
            _ => Status::CorruptHeap,
        }
    }
}

impl Status {
    /// Describes this failure in `error`, unless that is null.
    ///
    /// # Safety
    /// `error` is null or can be written.
    pub(crate) unsafe fn tell(
        self,
        error: *mut Error,
        needed: usize,
        what: &dyn fmt::Display,
    ) -> Self {
        if !error.is_null() {
            // SAFETY: the caller's promise. The host need not have initialised it, and zeros do.
            let error = unsafe {
                error.write_bytes(0, 1);
                &mut *error
            };
            error.needed = needed;
            let [room @ .., _] = &mut error.message;
            let _ = write!(Truncated(room), "{what}");
        }
        self
    }
}

/// The status of `outcome`, with its description in `error`.
///
/// # Safety
/// `error` is null or can be written.
pub(crate) unsafe fn report(outcome: Result<(), Failure>, error: *mut Error) -> Status {
    let Err(failure) = &outcome else { return Status::Ok };
    let (status, needed, what): (_, _, &dyn fmt::Display) = match failure {
        Failure::Invalid(what) => (Status::Invalid, 0, what),
        Failure::OutOfMemory => (Status::OutOfMemory, 0, &FaultKind::OutOfMemory),
        Failure::Busy => (Status::Busy, 0, &"the instance is in use"),
        Failure::Refused(why) => match *why.kind() {
            ErrorKind::OutOfMemory | ErrorKind::CompileMemory { .. } => {
                (Status::OutOfMemory, 0, why)
            }
            ErrorKind::NoCodeMemory { needed } => (Status::BufferTooSmall, needed, why),
            ErrorKind::Cancelled => (Status::Cancelled, 0, why),
            _ => (Status::Refused, 0, why),
        },
        Failure::Map(why) => match why {
            MapError::NotFound => (Status::NotFound, 0, why),
            MapError::Exists => (Status::Exists, 0, why),
            MapError::Busy => (Status::Busy, 0, why),
            MapError::Full => (Status::MapFull, 0, why),
            MapError::OutOfMemory => (Status::OutOfMemory, 0, why),
            _ => (Status::Invalid, 0, why),
        },
    };
    // SAFETY: the caller's promise is passed on.
    unsafe {
        status.tell(error, needed, what);
        if let (Failure::Refused(why), Some(error)) = (failure, error.as_mut()) {
            error.line = why.line().unwrap_or(0);
            (error.has_instruction, error.instruction) =
                why.instruction().map_or((false, 0), |at| (true, at));
        }
    }
    status
}

/// Takes as many whole characters as fit.
struct Truncated<'b>(&'b mut [c_char]);

impl Write for Truncated<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(self.0.len());
        let room = self.0.split_off_mut(..fitting).ok_or(fmt::Error)?;
        room.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
