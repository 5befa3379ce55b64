//! What a supervisor answers.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stillpoint_bpf::{MapType, Verdict};
use stillpoint_codegen::Object;
use stillpoint_runtime::heap;

use super::error::{RequestError, refusal};
use super::request::{ExecutionTier, Hook, LoadOptions, Packet, ProgramType};

/// The answer to a request.
pub type Response = Result<Reply, RequestError>;

/// Declares the kinds of reply, and a conversion to the contents of each.
macro_rules! replies {
    ($($(#[$doc:meta])* $kind:ident($contents:ty),)*) => {
        /// What a request gave. `try_into` gives the contents to a client that knows their type.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Reply {
            $($(#[$doc])* $kind($contents),)*
        }

        $(impl TryFrom<Reply> for $contents {
            type Error = RequestError;

            fn try_from(reply: Reply) -> Result<Self, RequestError> {
                let misfit = || refusal!("the reply does not fit the request");
                if let Reply::$kind(contents) = reply { Ok(contents) } else { Err(misfit()) }
            }
        })*
    };
}

replies! {
    /// It was carried out, and there is nothing to tell.
    Done(()),
    /// The result of a call, for each set of globals.
    Returned(Vec<u64>),
    /// The program that was loaded.
    Loaded(ProgramSummary),
    /// The program that took another's place.
    Replaced(Box<Replacement>),
    /// All programs, in the order in which they were loaded.
    Programs(Vec<ProgramSummary>),
    /// What became of the packets.
    Filtered(Filtered),
    /// What one program made of the packets.
    Fed(Fed),
    /// A program's maps.
    Maps(Vec<MapContents>),
    /// A program's global variables.
    Globals(Vec<Global>),
    /// A program's statistics.
    Stats(ProgramStats),
    /// A program's machine code.
    Code(MachineCode),
}

/// The result of a program that has one set of globals.
impl TryFrom<Reply> for u64 {
    type Error = RequestError;

    fn try_from(reply: Reply) -> Result<u64, RequestError> {
        match Vec::<u64>::try_from(reply)?[..] {
            [result] => Ok(result),
            _ => Err(refusal!("the program has a result for each CPU")),
        }
    }
}

/// A loaded program at a glance.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProgramSummary {
    /// The name that it was loaded under.
    pub name: String,
    /// What runs it.
    pub tier: ExecutionTier,
    /// The functions that may be called.
    pub entries: Vec<String>,
    /// Each hook that it is on, with the entry that the hook calls.
    pub hooks: Vec<(Hook, String)>,
    /// Whether its globals keep it from taking packets on several CPUs at once, although there are several.
    pub is_serial: bool,
    /// Its statistics.
    pub stats: ProgramStats,
}

/// A program's new version, and what did not carry over to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replacement {
    /// The new version.
    pub summary: ProgramSummary,
    /// The maps that had entries and that the new version lacks, with the number of those.
    pub lost_maps: Vec<(String, usize)>,
    /// How often the old version was called. What it kept in its globals and its heap is gone.
    pub old_calls: u64,
    /// What the old version was loaded with.
    pub old_options: LoadOptions,
    /// How many CPUs were in the middle of a packet, and were waited for.
    pub awaited_cpus: usize,
}

/// What is counted of a program since it was loaded, on all CPUs together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProgramStats {
    /// Its compile.
    pub code: CodeStats,
    /// Its heap.
    pub collector: CollectorStats,
    /// The CPU time of all calls, collections included.
    pub run_time: Duration,
    /// The calls, from requests and from hooks.
    pub calls: u64,
    /// Those that ended in a fault.
    pub faults: u64,
}

/// What is known once a program is compiled. One that is interpreted has 0 bytes and safepoints.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CodeStats {
    /// The instructions of the input that the entries reach.
    pub instructions: usize,
    /// The CPU time from the parsed input to runnable code.
    pub compile_time: Duration,
    /// The bytes of machine code.
    pub code_bytes: usize,
    /// The bytes of stack maps.
    pub stackmap_bytes: usize,
    /// The places at which a collection may happen.
    pub safepoints: usize,
    /// For eBPF, the memory checks that the analysis left in.
    pub checks: Option<usize>,
}

impl CodeStats {
    /// Those of so many `instructions` that became `object`.
    pub fn of(instructions: usize, object: &Object<'_>, compile_time: Duration) -> Self {
        let (code_bytes, stackmap_bytes) = (object.code_size(), object.stack_maps_size());
        let (safepoints, checks) = (object.safepoints(), None);
        CodeStats { instructions, compile_time, code_bytes, stackmap_bytes, safepoints, checks }
    }
}

/// What a program's collector has done, and what it holds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CollectorStats {
    /// The collections of any kind.
    pub collections: u64,
    /// How often an object was moved.
    pub moved_objects: u64,
    /// The longest collection.
    pub max_pause_ns: u64,
    /// All collections together. Interpreted IR has no collector, and so none of the figures from here on.
    pub total_pause_ns: Option<u64>,
    /// The 99th percentile of the collections of the nursery alone.
    pub nursery_pause_p99_ns: Option<u64>,
    /// The bytes that objects take, garbage included.
    pub used_bytes: Option<u64>,
    /// The bytes that the collector holds.
    pub held_bytes: Option<u64>,
}

impl From<heap::Stats> for CollectorStats {
    fn from(heap: heap::Stats) -> Self {
        CollectorStats {
            collections: heap.collections,
            moved_objects: heap.moved_objects,
            max_pause_ns: heap.max_pause_ns,
            total_pause_ns: Some(heap.total_pause_ns),
            nursery_pause_p99_ns: Some(heap.nursery_pause_p99_ns),
            used_bytes: Some(heap.object_bytes),
            held_bytes: Some(heap.held_bytes),
        }
    }
}

/// Every verdict, each at the index that `verdict as usize` gives.
pub const VERDICTS: [Verdict; 5] =
    [Verdict::Aborted, Verdict::Drop, Verdict::Pass, Verdict::Transmit, Verdict::Redirect];

/// What became of some packets.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Filtered {
    /// One for each packet. They cross the wire as Linux's numbers.
    #[serde(serialize_with = "write_verdicts", deserialize_with = "read_verdicts")]
    pub verdicts: Vec<Verdict>,
    /// The packets whose verdict is `Transmit`, as the programs left them.
    pub transmitted: Vec<Packet>,
}

fn write_verdicts<S: Serializer>(verdicts: &[Verdict], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(verdicts.iter().map(|&verdict| verdict as u64))
}

fn read_verdicts<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Verdict>, D::Error> {
    Ok(Vec::<u64>::deserialize(from)?.into_iter().map(Verdict::from_result).collect())
}

/// What a packet program of any type made of some packets.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fed {
    /// Its type, which says what the results mean.
    pub program_type: ProgramType,
    /// For each packet the low half of its result, which is all that counts, unless it faulted.
    pub results: Vec<Option<u32>>,
    /// If they were asked for, all the packets as it left them.
    pub packets: Vec<Packet>,
}

/// A global variable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Global {
    /// Its name in the program.
    pub name: String,
    /// The number of its bytes.
    pub size: usize,
    /// Its bytes in memory order, for each set of globals. In a list of all, these are at most the first
    /// [`Global::PREVIEW`].
    pub copies: Vec<Vec<u8>>,
}

impl Global {
    /// How many bytes of each variable a list of all has.
    pub const PREVIEW: usize = 64;
}

/// A map, with its keys and values in memory order.
#[derive(Debug, Serialize, Deserialize)]
pub struct MapContents {
    /// Its name in the program.
    pub name: String,
    /// What the program declares about it.
    pub shape: MapShape,
    /// Each key followed by its values, from the oldest entry on. An array's elements that are all
    /// zeros are left out.
    pub bytes: Vec<u8>,
}

impl MapContents {
    /// Each key with its value, or in a per-CPU map with that of each CPU.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], impl Iterator<Item = &[u8]>)> {
        let MapShape { key_size, value_size, copies, .. } = self.shape;
        let [key_size, value_size, copies] = [key_size, value_size, copies].map(|it| it as usize);
        // A map of a type that is not built in may have sizes of 0, and has no entries.
        let entries = self.bytes.chunks_exact((key_size + copies * value_size).max(1));
        entries.map(move |entry| (&entry[..key_size], entry[key_size..].chunks(value_size.max(1))))
    }
}

/// What says which entries a map can hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MapShape {
    /// The type, which crosses the wire as Linux's number.
    #[serde(with = "MapTypeNumber")]
    pub kind: MapType,
    /// The bytes of a key.
    pub key_size: u32,
    /// The bytes of a value.
    pub value_size: u32,
    /// The most entries that it holds.
    pub max_entries: u32,
    /// How many values each key has: one, or one for each CPU.
    pub copies: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MapType")]
struct MapTypeNumber(u32);

impl MapShape {
    /// Whether its keys are indices, whose values start as zeros.
    pub fn is_array(self) -> bool {
        [MapType::ARRAY, MapType::PERCPU_ARRAY].contains(&self.kind)
    }
}

impl fmt::Display for MapShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MapShape { kind, key_size, value_size, max_entries, copies } = *self;
        write!(
            f,
            "{kind}, up to {max_entries} entries, {key_size}-byte keys, {value_size}-byte values"
        )?;
        if copies > 1 { write!(f, " for each of {copies} CPUs") } else { Ok(()) }
    }
}

/// Machine code as it is mapped, and what describes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct MachineCode {
    /// The instructions.
    pub bytes: Vec<u8>,
    /// The stack-map table.
    pub stack_maps: Vec<u8>,
    /// The line table.
    pub lines: Vec<u8>,
    /// The names of the functions, by their index in the module.
    pub names: Vec<String>,
}
