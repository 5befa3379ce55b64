//! A loaded program of any language: its entries, its calls and its statistics.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_bpf::MapView;

use crate::environment::Environment;
use crate::frame::Frame;
use crate::protocol::{
    CodeStats, CollectorStats, DEFAULT_MEMORY, Global, Invocation, LoadOptions, MachineCode,
    MapContents, ProgramSpec, ProgramStats, ProgramType, RequestError, RequestErrorKind, copy_of,
    refusal, zeros,
};

/// What a call returned, or its fault.
pub type CallResult = Result<u64, RequestError>;

/// A function that can be called.
pub struct Callable {
    pub name: String,
    /// One that has none is called with plain memory.
    pub program_type: Option<ProgramType>,
}

/// What a caller has for an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    Memory,
    XdpPacket,
    /// A packet for a program of any type.
    Packet,
}

impl Callable {
    fn takes(&self, argument: Argument) -> bool {
        match argument {
            Argument::Memory => self.program_type.is_none(),
            Argument::XdpPacket => self.program_type == Some(ProgramType::Xdp),
            Argument::Packet => self.program_type.is_some(),
        }
    }

    /// Why it does not take `argument`.
    fn misfit(&self, argument: Argument) -> RequestError {
        let name = &self.name;
        match (self.program_type, argument) {
            (None, _) => {
                refusal!("`{name}` takes no packets: an XDP program is declared with SEC(\"xdp\")")
            }
            (Some(its_type), Argument::Memory) => RequestError::new(
                RequestErrorKind::NeedsPackets,
                format_args!("`{name}` is {its_type}"),
            ),
            (Some(its_type), _) => refusal!("`{name}` is {its_type}, and the hook is for XDP"),
        }
    }
}

/// Code with its instance: what differs between eBPF, compiled IR, interpreted IR and Lox.
pub trait Executable {
    /// Calls the function at this index of [`LoadedProgram::entries`].
    fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> CallResult;

    /// The same for one that has a [`ProgramType`].
    fn call_with_frame(&mut self, _: usize, _: &mut dyn Frame, _: Option<Duration>) -> CallResult {
        Err(refusal!("only eBPF programs take packets"))
    }

    /// Has its clocks stand at `time` from now on.
    fn set_time(&mut self, _time: Duration) {}

    fn collect(&mut self) {}

    /// Gives its collector an idle moment, and tells whether that has use for another.
    fn idle(&mut self) -> bool {
        false
    }

    fn collector_stats(&self) -> CollectorStats {
        CollectorStats::default()
    }

    /// The bytes of code that its last call compiled as it went.
    fn lazy_code_bytes(&self) -> usize {
        0
    }

    /// Its machine code, stack maps and line table, and the names of its functions.
    fn code(&self) -> Option<([&[u8]; 3], Vec<String>)> {
        None
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, RequestError> {
        Ok(Vec::new())
    }

    fn globals(&mut self, _only: Option<&str>) -> Result<Vec<Global>, RequestError> {
        Err(refusal!("only eBPF programs have globals"))
    }

    /// Whether it can use the member with this id in a program array or a map of maps.
    fn can_hold(&self, _map: &str, _id: [u8; 4]) -> bool {
        false
    }

    fn map(&mut self, _name: &str) -> Result<MapView<'_>, RequestError> {
        Err(refusal!("only eBPF programs have maps"))
    }
}

/// A program under its name.
pub struct LoadedProgram {
    pub name: String,
    pub options: LoadOptions,
    pub executable: Box<dyn Executable>,
    pub entries: Vec<Callable>,
    /// All but those of the collector, which keeps its own.
    stats: ProgramStats,
}

impl LoadedProgram {
    pub fn new(
        spec: &ProgramSpec<'_>,
        executable: Box<dyn Executable>,
        entries: Vec<Callable>,
        code: CodeStats,
    ) -> Box<Self> {
        let (name, options) = (spec.name.into(), LoadOptions { btf: None, ..spec.options.clone() });
        let stats = ProgramStats { code, ..ProgramStats::default() };
        Box::new(LoadedProgram { name, options, executable, entries, stats })
    }

    /// The entry called `name`, if it suits a call with `argument`. By default that is
    /// the only one that suits, or else `entry` or `main`.
    pub fn entry(&self, name: Option<&str>, argument: Argument) -> Result<usize, RequestError> {
        let entries = &self.entries;
        let suitable: Vec<usize> =
            (0..entries.len()).filter(|&at| entries[at].takes(argument)).collect();
        let named = |name| entries.iter().position(|entry| entry.name == name);
        let found = match (name, &suitable[..]) {
            (Some(name), _) => named(name),
            (None, &[only]) => Some(only),
            // It does not suit, and the refusal below says why.
            (None, []) if entries.len() == 1 => Some(0),
            (None, _) => named("entry").or(named("main")),
        };
        let names = || entries.iter().map(|entry| &*entry.name).collect::<Vec<_>>().join(", ");
        Err(match (found, name) {
            (Some(at), _) if suitable.contains(&at) => return Ok(at),
            (Some(at), _) => entries[at].misfit(argument),
            (None, Some(name)) => refusal!("there is no entry `{name}`: choose from {}", names()),
            (None, None) => refusal!("there is no default entry: name one of {}", names()),
        })
    }

    pub fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> CallResult {
        let result = self.executable.call(entry, bytes, budget);
        self.count(result)
    }

    pub fn call_with_frame(
        &mut self,
        entry: usize,
        frame: &mut dyn Frame,
        time: Option<Duration>,
        budget: Option<Duration>,
    ) -> CallResult {
        if let Some(time) = time {
            self.executable.set_time(time);
        }
        let result = self.executable.call_with_frame(entry, frame, budget);
        self.count(result)
    }

    /// How many of its calls have faulted.
    pub fn faults(&self) -> u64 {
        self.stats.faults
    }

    fn count(&mut self, result: CallResult) -> CallResult {
        self.stats.calls += 1;
        self.stats.faults += u64::from(result.is_err());
        result
    }

    /// Counts the time that `calls` takes as this program's. A clock can cost more than a packet,
    /// so a batch reads it only twice.
    pub fn timed<E: Environment, T>(&mut self, calls: impl FnOnce(&mut Self) -> T) -> T {
        let (result, time) = E::timed(|| calls(self));
        self.stats.run_time += time;
        result
    }

    /// Makes one call, on a copy of `memory`.
    pub fn run<E: Environment>(&mut self, call: &Invocation, memory: Option<&[u8]>) -> CallResult {
        let entry = self.entry(call.entry.as_deref(), Argument::Memory)?;
        let mut memory = memory.map_or_else(|| zeros(DEFAULT_MEMORY), copy_of)?;
        self.timed::<E, _>(|program| program.call(entry, &mut memory, call.budget))
    }

    /// Sets an entry of a map, or with no value removes it.
    pub fn update(
        &mut self,
        name: &str,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), RequestError> {
        let has_members = self.executable.map(name)?.definition().kind.has_members();
        let id = value.filter(|_| has_members).and_then(|value| value.try_into().ok());
        if id.is_some_and(|id| !self.executable.can_hold(name, id)) {
            return Err(refusal!("map `{name}`: this is no entry or map that it can hold"));
        }
        let mut map = self.executable.map(name)?;
        let result = if let Some(value) = value { map.set(key, value) } else { map.remove(key) };
        result.map_err(|error| refusal!("map `{name}`: {error}"))
    }

    pub fn code(&self) -> Result<MachineCode, RequestError> {
        let missing =
            || refusal!("an interpreted program has no machine code, and a script keeps none");
        let (parts, names) = self.executable.code().ok_or_else(missing)?;
        let [bytes, stack_maps, lines] = parts.map(copy_of);
        Ok(MachineCode { bytes: bytes?, stack_maps: stack_maps?, lines: lines?, names })
    }

    pub fn stats(&self) -> ProgramStats {
        let mut stats = ProgramStats { collector: self.executable.collector_stats(), ..self.stats };
        stats.code.code_bytes += self.executable.lazy_code_bytes();
        stats
    }
}

/// A program that is ready, or why it is refused. The box keeps a compile's callers' frames small.
pub type LoadResult = Result<Box<LoadedProgram>, RequestError>;
