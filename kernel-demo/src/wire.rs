//! What the kernel and the `stillpoint` command agree on, beyond the supervisor's protocol.
//!
//! On the serial line the kernel opens with [`GREETING`], and then answers each [`KernelRequest`]
//! with one [`KernelResponse`]. A message is its [`Length`] and then its encoded bytes.
//!
//! The command can boot an image without depending on the kernel's package, so it compiles this
//! same file, through the symbolic link `cli/src/boot/wire.rs`.

extern crate alloc;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use stillpoint_supervisor::protocol::{Reply, Request, RequestError, VERDICTS};

/// A magic number and a version, which goes up with any change here or in the supervisor's protocol.
pub const GREETING: [u8; 12] = *b"stillpoint\0\x05";

/// The bytes in a message, sent little-endian.
pub type Length = u32;

/// QEMU's console drops what the host is not ready for. So a response comes in pieces of this
/// size, and the host asks for each after the first with a byte.
pub const PIECE: usize = 16 << 10;

/// The longest frame that the network card carries.
pub const MAX_FRAME: usize = 65_535;

/// The most verdicts that the kernel keeps for the host.
pub const MAX_VERDICTS: usize = 1024;

/// After each so many packets from the card, the log says how many have been filtered. QEMU queues without
/// limit what the card cannot take yet, so a host that sends without end has to pace itself by that.
pub const PROGRESS_STEP: usize = 256;

/// The most CPUs that the machine may have.
pub const MAX_CPUS: usize = 16;
/// The RAM that each CPU after the first needs, for its stacks and its packets.
pub const RAM_PER_CPU: usize = 10 << 20;

/// The I/O port of QEMU's debug console, which takes the log.
pub const LOG_PORT: u16 = 0xe9;
/// The I/O port at which a write ends QEMU.
pub const EXIT_PORT: u16 = 0xf4;

/// Something for the kernel to do.
#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "there is only one at a time")]
pub enum KernelRequest<'a> {
    /// Passes a request on to its supervisor.
    Supervisor(#[serde(borrow)] Request<'a>),
    /// Waits until this many more packets from the network card have their verdicts. The reply is that to
    /// [`Request::Filter`] for the first [`MAX_VERDICTS`], without the transmitted packets, which have left
    /// through the card.
    Verdicts(usize),
    /// Gives its own statistics.
    Stats,
    /// Panics.
    Panic,
}

/// The answer to a request.
pub type KernelResponse = Result<KernelReply, RequestError>;

/// What a request gave.
#[derive(Debug, Serialize, Deserialize)]
pub enum KernelReply {
    /// For all requests but `Stats`.
    Supervisor(Reply),
    /// For `Stats`.
    Stats(KernelStats),
}

/// The state of the kernel itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct KernelStats {
    /// The time since boot.
    pub uptime: Duration,
    /// The bytes of its heap that are taken.
    pub heap_used: usize,
    /// Those that are left.
    pub heap_free: usize,
    /// The page frames that are taken.
    pub frames_used: usize,
    /// Those that are left.
    pub frames_free: usize,
    /// The bytes of the stack on which it loads and compiles programs.
    pub stack_size: usize,
    /// The most of those that were ever in use.
    pub stack_peak: usize,
    /// The pages that the live page tables make executable.
    pub executable_pages: usize,
    /// Those that they also make writable, of which there must be none.
    pub writable_executable_pages: usize,
    /// The packets from the network card, by verdict.
    pub packets: [u64; VERDICTS.len()],
    /// The same packets, by the CPU that filtered them.
    pub packets_by_cpu: Vec<u64>,
}
