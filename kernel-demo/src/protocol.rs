//! What the host asks of an engine, and what it gets back.
//!
//! `stillpoint run` passes these values in a process. `stillpoint boot` and the shell send them
//! over the serial line: the kernel opens with [`GREETING`], then answers each [`Request`] with one
//! [`Response`]. A message is its [`Length`] and that many bytes of postcard.

use alloc::collections::TryReserveError;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::num::NonZeroU32;
use core::time::Duration;

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};
use stillpoint_bpf as bpf;

/// A magic number and the protocol's version.
pub const GREETING: [u8; 12] = *b"stillpoint\0\x02";

/// The bytes in a message, sent little-endian.
pub type Length = u32;

/// QEMU's console drops what the host is not ready for. So a response comes in pieces of this
/// size, and the host asks for each after the first with a byte.
pub const PIECE: usize = 16 << 10;

/// The longest frame that the network card carries.
pub const MAX_FRAME: usize = 65_535;

/// The I/O ports at which the kernel expects QEMU's debug devices.
pub mod ports {
    /// Takes defmt frames.
    pub const LOG: u16 = 0xe9;
    /// Turns the machine off.
    pub const EXIT: u16 = 0xf4;
}

/// The bytes of a message, without its length.
pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, Failure> {
    let size =
        postcard::serialize_with_flavor(message, Size::default()).map_err(Failure::refused)?;
    Length::try_from(size).map_err(|_| Failure::refused("the message is too large"))?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size)?;
    bytes.resize(size, 0);
    postcard::to_slice(message, &mut bytes).map_err(Failure::refused)?;
    Ok(bytes)
}

/// The message that [`encode`] gave `bytes` for.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Failure> {
    postcard::from_bytes(bytes).map_err(|error| Failure::refused(format!("bad message: {error}")))
}

/// Something for the engine or the kernel to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Does something with the program of this name.
    Program(&'a str, #[serde(borrow)] Action<'a>),
    /// Describes all programs.
    List,
    /// Shows packets to the XDP hook directly.
    Filter(Vec<Packet>),
    /// Waits until the network card has brought this many packets, and takes their verdicts.
    Verdicts(usize),
    /// Gives figures on the kernel itself.
    Status,
    /// Makes the kernel panic.
    Panic,
}

/// Something to do with one program.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action<'a> {
    /// Compiles it, under a name that is still free.
    Load(#[serde(borrow)] Source<'a>, Options),
    /// Compiles a successor, which takes over its hooks and the entries of its maps.
    Replace {
        #[serde(borrow)]
        source: Source<'a>,
        options: Options,
        /// The maps that are to start empty.
        discarded: Vec<String>,
    },
    Unload,
    /// Calls an entry once. Without `memory` it gets [`DEFAULT_MEMORY`] zeros.
    Run {
        call: Call,
        memory: Option<&'a [u8]>,
    },
    Attach(Hook, Call),
    /// Takes it off all hooks.
    Detach,
    /// Gives its maps with their entries.
    Maps,
    /// Sets an entry of a map, or with no value removes it.
    Update {
        map: &'a str,
        key: &'a [u8],
        value: Option<&'a [u8]>,
    },
    /// Collects its whole heap.
    Collect,
    Statistics,
    /// Gives its machine code.
    Code,
}

/// The size of the memory that an entry gets unless the host sends some.
pub const DEFAULT_MEMORY: usize = 1 << 20;

/// A program before it is compiled.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Source<'a> {
    /// An eBPF ELF object.
    Elf(&'a [u8]),
    /// eBPF assembly.
    Assembly(&'a str),
    /// Raw eBPF instructions.
    Bytecode(&'a [u8]),
    /// The IR as text.
    Ir(&'a str),
}

/// How a program is compiled, and what its instance may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub tier: Tier,
    /// The functions that may be called. If there are none, all global functions may be.
    pub entries: Vec<Wanted>,
    pub checked: bool,
    /// Whether eBPF goes without the masks against speculation.
    pub trusted: bool,
    pub hardened: bool,
    pub heap: usize,
    pub gc_stress: Option<NonZeroU32>,
    pub limits: ByteLimits,
}

/// What an eBPF program may take beside its heap. `None` leaves the library's default.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ByteLimits {
    pub compile: Option<usize>,
    pub globals: Option<usize>,
    pub maps: Option<usize>,
    pub loans: Option<usize>,
}

/// A function that is to be an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Wanted {
    /// The function of this name, or else `entry`, or else the only program.
    Function(Option<String>),
    /// As `Function`, to be called with packets. Sections marked for XDP are preferred.
    Xdp(Option<String>),
}

/// The engine that runs a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    Opt,
    Fast,
    Interp,
}

impl Tier {
    pub const ALL: [Tier; 3] = [Tier::Opt, Tier::Fast, Tier::Interp];

    pub fn name(self) -> &'static str {
        match self {
            Tier::Opt => "opt",
            Tier::Fast => "fast",
            Tier::Interp => "interp",
        }
    }
}

/// Which entry to call, and for how long.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// By default `entry`, or the only program that suits the call.
    pub entry: Option<String>,
    /// The time after which the call is cancelled.
    pub budget: Option<Duration>,
}

/// What calls an attached program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hook {
    /// Every packet. Programs see it in the order attached, for as long as they pass it.
    Xdp,
    /// The passing of this much time.
    Timer(Duration),
}

/// An Ethernet frame.
pub type Packet = Vec<u8>;

/// What the XDP hook decided, in the order of Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Aborted,
    Drop,
    Pass,
    Tx,
    Redirect,
}

impl Verdict {
    pub const ALL: [Verdict; 5] =
        [Verdict::Aborted, Verdict::Drop, Verdict::Pass, Verdict::Tx, Verdict::Redirect];

    /// The meaning of a program's result.
    pub fn of(result: u64) -> Verdict {
        Verdict::ALL
            .get(bpf::Verdict::from_result(result) as usize)
            .copied()
            .unwrap_or(Verdict::Aborted)
    }

    pub fn name(self) -> &'static str {
        bpf::Verdict::from_result(self as u64).name()
    }
}

/// The answer to a request.
pub type Response = Result<Reply, Failure>;

/// Declares the kinds of reply, and a conversion to the contents of each.
macro_rules! replies {
    ($($kind:ident($contents:ty),)*) => {
        /// What a request gave.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Reply {
            $($kind($contents),)*
        }

        $(impl TryFrom<Reply> for $contents {
            type Error = Reply;

            fn try_from(reply: Reply) -> Result<Self, Reply> {
                if let Reply::$kind(contents) = reply { Ok(contents) } else { Err(reply) }
            }
        })*
    };
}

replies! {
    Done(()),
    Returned(u64),
    Loaded(Summary),
    Replaced(Replaced),
    Programs(Vec<Summary>),
    Filtered(Filtered),
    Maps(Vec<MapContents>),
    Figures(Figures),
    Code(Code),
}

/// A loaded program at a glance.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub name: String,
    pub tier: Tier,
    pub entries: Vec<String>,
    pub hooks: Vec<(Hook, String)>,
    pub figures: Figures,
}

/// A program's successor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replaced {
    pub summary: Summary,
    /// What did not carry over, in words.
    pub changes: Vec<String>,
}

/// What became of some packets.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Filtered {
    pub verdicts: Vec<Verdict>,
    /// Those with the verdict `Tx`, as the programs left them.
    pub transmitted: Vec<Packet>,
}

/// A map, with its keys and values in memory order.
#[derive(Debug, Serialize, Deserialize)]
pub struct MapContents {
    pub name: String,
    pub shape: MapShape,
    /// Each key followed by its value. An array's elements that are all zeros are left out.
    pub bytes: Vec<u8>,
}

impl MapContents {
    /// The keys with their values.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (key_size, value_size) = (self.shape.key_size as usize, self.shape.value_size as usize);
        // A map of a type that is not built in may have sizes of 0, and has no entries.
        let entries = self.bytes.chunks_exact((key_size + value_size).max(1));
        entries.map(move |entry| entry.split_at(key_size))
    }
}

/// What a program declares about a map.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MapShape {
    /// Linux's number for the type.
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub max_entries: u32,
}

impl MapShape {
    pub fn is_array(self) -> bool {
        [bpf::MapType::ARRAY, bpf::MapType::PERCPU_ARRAY].contains(&bpf::MapType(self.kind))
    }
}

impl From<bpf::MapDefinition> for MapShape {
    fn from(definition: bpf::MapDefinition) -> Self {
        let bpf::MapDefinition { kind, key_size, value_size, max_entries, .. } = definition;
        MapShape { kind: kind.0, key_size, value_size, max_entries }
    }
}

impl fmt::Display for MapShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MapShape { key_size, value_size, max_entries, .. } = self;
        let kind = bpf::MapType(self.kind);
        write!(f, "{kind}, up to {max_entries} keys of {key_size} bytes, values of {value_size}")
    }
}

/// Named numbers, in the order in which to show them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures(pub Vec<(String, u64)>);

impl Figures {
    pub fn add<const N: usize>(&mut self, figures: [(&str, u64); N]) {
        self.0.extend(figures.map(|(key, value)| (key.into(), value)));
    }

    /// The figure called `key`, or 0 if there is none.
    pub fn get(&self, key: &str) -> u64 {
        self.0.iter().find(|(name, _)| name == key).map_or(0, |&(_, value)| value)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| writeln!(f, "{key}={value}"))
    }
}

/// Machine code as it is mapped, and what describes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub stack_maps: Vec<u8>,
    pub lines: Vec<u8>,
    /// Of the functions, by their index in the module.
    pub names: Vec<String>,
}

/// Why a request gave nothing.
#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// The request was not carried out.
    Refused(String),
    /// The program ran, and was stopped.
    Fault(String),
}

impl Failure {
    pub fn refused(cause: impl fmt::Display) -> Failure {
        Failure::Refused(format!("{cause}"))
    }
}

impl From<TryReserveError> for Failure {
    fn from(_: TryReserveError) -> Failure {
        Failure::refused("out of memory: the machine cannot hold that much more")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Failure::Refused(message) | Failure::Fault(message)) = self;
        f.write_str(message)
    }
}

impl core::error::Error for Failure {}
