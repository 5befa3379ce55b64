//! The ways in which a call ends without returning, and the backtrace that goes with them.

use core::fmt;

use stillpoint_codegen::context::{FaultRecord, STACK_OVERFLOW};
use stillpoint_codegen::tables::{SourceFrame, SourceFrames};
use stillpoint_mem::OutOfMemory;

use crate::call::EntryFrame;
use crate::walk::FrameLink;

/// Why a call did not return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Trap {
    /// A `fault` or a failed `guard` in the code, or a host function's fault.
    Fault {
        /// The client's kind of fault.
        kind: u16,
        /// The client's number for the faulting place.
        site: u32,
        /// The fault's operands, zero where it has none.
        details: [u64; 2],
    },
    /// The code needed more than [`Call::stack_bytes`](crate::Call::stack_bytes).
    StackOverflow,
    /// [`Thread::cancel`](crate::Thread::cancel) was called.
    Cancelled,
    /// The heap is at its limit, or its allocator refused.
    OutOfMemory,
    /// This value was thrown, and no call had an unwind edge.
    Thrown(u64),
    /// Control came back to an invalidated frame, and the host has no
    /// [`deoptimize`](crate::Host::deoptimize).
    Invalidated,
    /// Verifying the heap found it damaged, which is a bug in the client or in Stillpoint.
    CorruptHeap(Corruption),
}

/// What verifying a heap found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Corruption {
    /// An object's header was overwritten.
    Header,
    /// A reference does not point at an object.
    Reference,
    /// An old object refers to a young one, and no write barrier recorded it.
    MissedBarrier,
}

impl From<&FaultRecord> for Trap {
    fn from(record: &FaultRecord) -> Self {
        match record.kind as u16 {
            STACK_OVERFLOW => Trap::StackOverflow,
            kind => Trap::Fault { kind, site: record.site as u32, details: record.details },
        }
    }
}

impl From<OutOfMemory> for Trap {
    fn from(_: OutOfMemory) -> Self {
        Trap::OutOfMemory
    }
}

impl From<Corruption> for Trap {
    fn from(corruption: Corruption) -> Self {
        Trap::CorruptHeap(corruption)
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault { kind, site, .. } => write!(f, "fault of kind {kind} at site {site}"),
            Self::StackOverflow => f.write_str("stack overflow"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::Thrown(value) => write!(f, "{value:#x} was thrown and not caught"),
            Self::Invalidated => {
                f.write_str("a frame was invalidated, and the host cannot deoptimize")
            }
            Self::CorruptHeap(corruption) => corruption.fmt(f),
        }
    }
}

impl core::error::Error for Trap {}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Header => "corrupt heap: an object's header was overwritten",
            Self::Reference => "corrupt heap: a reference does not point at an object",
            Self::MissedBarrier => "corrupt heap: a store had no write barrier",
        })
    }
}

impl core::error::Error for Corruption {}

/// The source frames of a call that is about to unwind, innermost first, inlined ones included.
#[derive(Clone)]
pub struct Backtrace<'s> {
    entry: &'s EntryFrame<'s>,
    next: FrameLink,
    inlined: Option<SourceFrames<'s>>,
    code_id: u64,
}

impl<'s> Backtrace<'s> {
    /// # Safety
    /// `innermost` leads to a frame under `entry`, and the frames last for `'s`.
    pub(crate) unsafe fn new(entry: &'s EntryFrame<'s>, innermost: FrameLink) -> Self {
        Backtrace { entry, next: innermost, inlined: None, code_id: 0 }
    }

    /// The [id](crate::Code::with_id) of the code that has the frame which was given last.
    pub fn code_id(&self) -> u64 {
        self.code_id
    }
}

impl Iterator for Backtrace<'_> {
    type Item = SourceFrame;

    fn next(&mut self) -> Option<SourceFrame> {
        loop {
            if let Some(frame) = self.inlined.as_mut().and_then(Iterator::next) {
                return Some(frame);
            }
            if self.entry.ends_at(self.next) {
                return None;
            }
            // SAFETY: the link leads to a compiled frame, since the entry has not been reached.
            let place = self.entry.locate(unsafe { self.next.original() }.return_address);
            self.code_id = place.map_or(0, |(code, _)| code.id);
            self.inlined = place.map(|(code, offset)| code.lines.frames(offset - 1));
            // SAFETY: as above.
            self.next = unsafe { self.next.caller() };
        }
    }
}

impl fmt::Debug for Backtrace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
