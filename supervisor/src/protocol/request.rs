//! What a client sends.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::num::NonZeroU32;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use stillpoint_bpf::EntryKind;
use stillpoint_codegen::Tier;

use super::error::{RequestError, refusal};

/// The size of the memory that an entry gets unless the client sends some.
pub const DEFAULT_MEMORY: usize = 1 << 20;

/// Something for a supervisor to do. Each variant names the [`Reply`](super::Reply) that it gets.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Compiles a program, under a name that is still free: `Loaded`.
    Load(#[serde(borrow)] ProgramSpec<'a>),
    /// Compiles a new version of a loaded program, which takes over its hooks and the entries of
    /// its maps, except for the maps that are listed: `Replaced`.
    Replace(#[serde(borrow)] ProgramSpec<'a>, Vec<String>),
    /// Does something with the program of this name.
    Program(&'a str, #[serde(borrow)] Action<'a>),
    /// Describes all programs: `Programs`.
    List,
    /// Shows packets to the programs on their hook: `Filtered`.
    Filter(Vec<Packet>),
    /// Gives a time to each of the next packets or runs, as a capture does: `Done`. A program that
    /// is called for one has its clocks stand at that time until it is called for another.
    Times(Vec<Duration>),
}

/// Something to do with a loaded program. The reply is `Done` unless the variant names another.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action<'a> {
    /// Detaches it, and frees its code, its heap and its maps.
    Unload,
    /// Calls an entry once for each set of its [globals](GlobalsMode): `Returned`.
    Run {
        /// The entry and its timeout.
        call: Invocation,
        /// The contents of the memory that it gets. By default that is [`DEFAULT_MEMORY`] zeros.
        memory: Option<&'a [u8]>,
    },
    /// Calls a packet program of any type with each packet, and goes on after a fault: `Fed`.
    Feed {
        /// The entry and its timeout.
        call: Invocation,
        /// What it gets.
        packets: Vec<Packet>,
        /// Whether the reply has the packets.
        returns_packets: bool,
    },
    /// Puts an entry on a hook. For one that is there already, changes its period and its timeout.
    Attach(Hook, Invocation),
    /// Takes it off all hooks.
    Detach,
    /// Gives its maps with their entries: `Maps`.
    Maps,
    /// Sets or removes an entry of a map.
    Update {
        /// The map's name.
        map: &'a str,
        /// The key, in memory order.
        key: &'a [u8],
        /// One value for all CPUs, or in a per-CPU map one for each, or none to remove the entry.
        #[serde(borrow)]
        values: Vec<&'a [u8]>,
    },
    /// Gives the global variable of this name, or the start of each: `Globals`.
    Globals(Option<&'a str>),
    /// Collects its whole heap.
    Collect,
    /// Gives its statistics: `Stats`.
    Stats,
    /// Gives its machine code: `Code`.
    Code,
}

/// A program to load.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProgramSpec<'a> {
    /// What later requests call it.
    pub name: &'a str,
    /// Its code.
    #[serde(borrow)]
    pub source: ProgramSource<'a>,
    /// How to compile and run it.
    pub options: LoadOptions,
}

/// A program before it is compiled.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ProgramSource<'a> {
    /// An eBPF ELF object.
    Elf(&'a [u8]),
    /// eBPF assembly.
    Assembly(&'a str),
    /// Raw eBPF instructions.
    Bytecode(&'a [u8]),
    /// The [IR](crate::ir) as text.
    Ir(&'a str),
    /// A script in Lox. An environment runs one only if it allows unchecked code.
    Lox(&'a str),
}

impl ProgramSource<'_> {
    /// Whether it is eBPF in some form.
    pub fn is_ebpf(self) -> bool {
        match self {
            Self::Elf(_) | Self::Assembly(_) | Self::Bytecode(_) => true,
            Self::Ir(_) | Self::Lox(_) => false,
        }
    }
}

/// How a program is compiled, and what its instance may use. Sizes are in bytes, and a limit of
/// `None` is the default of `stillpoint-bpf`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadOptions {
    /// What runs it.
    pub tier: ExecutionTier,
    /// The functions that may be called. If there are none, all global functions may be.
    pub entries: Vec<EntrySpec>,
    /// The type of the functions whose sections name none.
    pub program_type: Option<ProgramType>,
    /// Whether the environment is shown the records of its ring buffers and perf event arrays.
    /// Otherwise they are dropped after each call.
    pub shows_events: bool,
    /// What its globals and its heap are to several CPUs.
    pub globals_mode: GlobalsMode,
    /// Whether eBPF goes without memory checks, which the environment must allow.
    pub unchecked: bool,
    /// Whether eBPF goes without the masks against speculation.
    pub trusted: bool,
    /// Whether the code gets all the defences for kernels.
    pub hardened: bool,
    /// Verifies the heap and moves every object at every Nth allocation or poll.
    pub gc_stress: Option<NonZeroU32>,
    /// All the memory that the collector of each instance may use. The default is 0, which suits only code that
    /// will not run.
    pub heap: usize,
    /// The memory that a compile of eBPF may work with.
    pub max_compile: Option<usize>,
    /// The size of an eBPF program's data sections.
    pub max_globals: Option<usize>,
    /// All the memory that its maps may take.
    pub max_maps: Option<usize>,
    /// The records of the map values that it looks up in one call.
    pub max_loans: Option<usize>,
    /// About how many instructions of eBPF a call may run.
    pub fuel: Option<u64>,
    /// The bytes that some of its globals, settings and `__kconfig` externs start with.
    pub globals: Vec<(String, Vec<u8>)>,
    /// The sizes of some of its maps. The name `*` stands for every map that states none.
    pub max_entries: Vec<(String, u32)>,
    /// For some keys of its program arrays and maps of maps, the function or the map that is there:
    /// the map, the key and that name.
    pub members: Vec<(String, Vec<u8>, String)>,
    /// The host's types, for CO-RE. A loaded program does not keep them.
    pub btf: Option<Vec<u8>>,
}

impl LoadOptions {
    /// Refuses the options that only eBPF can honour, for a program in another language.
    pub fn refuse_ebpf_only(&self) -> Result<(), RequestError> {
        // Every field is named, so that a new one cannot be ignored by default.
        let LoadOptions {
            tier: _,
            entries: _,
            hardened: _,
            gc_stress: _,
            heap: _,
            // These ask for nothing that is left undone: such a program has no events, and gets no
            // checks or masks but its own.
            shows_events: _,
            unchecked: _,
            trusted: _,
            program_type,
            globals_mode,
            max_compile,
            max_globals,
            max_maps,
            max_loans,
            fuel,
            globals,
            max_entries,
            members,
            btf,
        } = self;
        if program_type.is_some() {
            return Err(refusal!("only eBPF programs take packets"));
        }
        let limits = [max_compile, max_globals, max_maps, max_loans];
        let groups = [
            ("limits other than the heap's", limits.iter().any(|limit| limit.is_some())),
            ("limits on fuel", fuel.is_some()),
            ("globals", !globals.is_empty() || *globals_mode != GlobalsMode::Single),
            ("maps", !max_entries.is_empty() || !members.is_empty()),
            ("types in BTF", btf.is_some()),
        ];
        match groups.into_iter().find(|&(_, is_given)| is_given) {
            Some((what, _)) => Err(refusal!("{what} are for eBPF, which this program is not")),
            None => Ok(()),
        }
    }
}

/// What the writable globals of an eBPF program are to several CPUs, and with them the heap that they
/// point into. Only its author knows whether it is right with any but the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GlobalsMode {
    /// There is one set, which one call uses at a time. A program that has none is called on all CPUs.
    #[default]
    Single,
    /// Each CPU has its own set and its own heap, which see only the flows of that CPU.
    PerCpu,
    /// All CPUs use one set at once, as in Linux. It cannot hold pointers.
    Shared,
}

impl GlobalsMode {
    /// Every mode.
    pub const ALL: [Self; 3] = [Self::Single, Self::PerCpu, Self::Shared];

    /// `single`, `per-cpu` or `shared`.
    pub fn name(self) -> &'static str {
        ["single", "per-cpu", "shared"][self as usize]
    }
}

/// A function that is to be an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EntrySpec {
    /// The function of this name, or else `entry`, or else the only program.
    Function(Option<String>),
    /// As `Function`, to be called with packets. XDP's sections are preferred, and then those of
    /// the other [types](ProgramType).
    Packet(Option<String>),
}

/// A type of program that is called with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramType {
    /// It gets a `struct xdp_md`, and gives a verdict.
    Xdp,
    /// It gets a `struct __sk_buff`, and gives an action.
    Tc,
    /// It gets a `struct __sk_buff`, and gives the number of bytes to keep.
    Socket,
}

impl ProgramType {
    /// Every type.
    pub const ALL: [Self; 3] = [Self::Xdp, Self::Tc, Self::Socket];

    /// `xdp`, `tc` or `socket`.
    pub fn name(self) -> &'static str {
        ["xdp", "tc", "socket"][self as usize]
    }

    pub(crate) fn kind(self) -> EntryKind {
        [EntryKind::Xdp, EntryKind::Tc, EntryKind::Socket][self as usize]
    }

    pub(crate) fn of(kind: EntryKind) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.kind() == kind)
    }
}

impl fmt::Display for ProgramType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["an XDP program", "a tc program", "a socket filter"][*self as usize])
    }
}

/// One of the two compilers, or the interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecutionTier {
    /// The optimising compiler.
    #[default]
    Opt,
    /// The fast compiler.
    Fast,
    /// The interpreter.
    Interp,
}

impl ExecutionTier {
    /// Every tier, from the one whose code runs fastest.
    pub const ALL: [Self; 3] = [Self::Opt, Self::Fast, Self::Interp];

    /// `opt`, `fast` or `interp`.
    pub fn name(self) -> &'static str {
        ["opt", "fast", "interp"][self as usize]
    }

    /// Its compiler, unless it is the interpreter.
    pub fn compiler(self) -> Option<Tier> {
        match self {
            Self::Opt => Some(Tier::Opt),
            Self::Fast => Some(Tier::Fast),
            Self::Interp => None,
        }
    }
}

/// Which entry to call, and for how long.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// By default `entry`, or the only program that suits the call.
    pub entry: Option<String>,
    /// The time after which the call is cancelled.
    pub timeout: Option<Duration>,
}

/// What calls an attached program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hook {
    /// Every packet, for an entry of this type or of any. XDP programs see it first, then tc programs and
    /// then socket filters, each in the order attached, for as long as they pass it.
    Packets(Option<ProgramType>),
    /// The passing of this much time.
    Timer(Duration),
}

/// An Ethernet frame.
pub type Packet = Vec<u8>;
