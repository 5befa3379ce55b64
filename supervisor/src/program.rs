//! A loaded program of any language: its entries, its calls and its statistics.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use crate::environment::Environment;
use crate::frame::Frame;
use crate::lock::Lock;
use crate::output::{DeferredOutput, FaultLog};
use crate::protocol::{
    CodeStats, CollectorStats, DEFAULT_MEMORY, Global, GlobalsMode, Invocation, LoadOptions,
    MachineCode, MapContents, MapShape, ProgramSpec, ProgramStats, ProgramType, RequestError,
    RequestErrorKind, copy_of, refusal, zeros,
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
    /// A packet for a program of this type, or of any.
    Packet(Option<ProgramType>),
}

impl Callable {
    fn takes(&self, argument: Argument) -> bool {
        match argument {
            Argument::Memory => self.program_type.is_none(),
            Argument::Packet(None) => self.program_type.is_some(),
            Argument::Packet(wanted) => self.program_type == wanted,
        }
    }

    /// Why it does not take `argument`.
    fn misfit(&self, argument: Argument) -> RequestError {
        let name = &self.name;
        match (self.program_type, argument) {
            (None, _) => {
                let wanted =
                    if let Argument::Packet(Some(it)) = argument { it } else { ProgramType::Xdp };
                let section = wanted.name();
                refusal!("`{name}` takes no packets: {wanted} is declared with SEC(\"{section}\")")
            }
            (Some(its_type), Argument::Memory) => RequestError::new(
                RequestErrorKind::NeedsPackets,
                format_args!("`{name}` is {its_type}"),
            ),
            (Some(its_type), _) => {
                refusal!("`{name}` is {its_type}, so its hook is `{}`", its_type.name())
            }
        }
    }
}

/// What is counted of some calls.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    calls: u64,
    faults: u64,
    time: Duration,
}

impl Usage {
    pub fn count(&mut self, result: CallResult) -> CallResult {
        self.calls += 1;
        self.faults += u64::from(result.is_err());
        result
    }
}

/// An instance as packets reach it, on any CPU.
pub trait PacketInstance: Send {
    /// Calls an entry that has a [`ProgramType`], with the clocks at `time` if there is one.
    fn call(
        &mut self,
        entry: usize,
        frame: &mut dyn Frame,
        time: Option<Duration>,
        timeout: Option<Duration>,
        output: &mut DeferredOutput,
    ) -> CallResult;

    /// Of those calls.
    fn usage(&mut self) -> &mut Usage;
}

impl dyn PacketInstance {
    /// Counts the time that `calls` takes as this instance's. A clock can cost more than a packet,
    /// so a batch reads it only twice.
    pub fn timed<E: Environment>(&mut self, calls: impl FnOnce(&mut Self)) {
        let ((), time) = E::timed(|| calls(self));
        self.usage().time += time;
    }
}

/// Which packets a program may be called for on several CPUs at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parallelism {
    /// It has one instance, whose globals all flows use.
    None,
    /// All but those that have a capture's time. It reads the clock and has a map in which CPUs meet, and so
    /// would see time go back, as it never does in Linux.
    Untimed,
    Full,
}

/// It lives, with its code, for as long as its program or any CPU's chain has it.
pub type SharedInstance = Arc<Lock<dyn PacketInstance>>;

/// A [`MachineCode`] that is borrowed from its program.
pub struct CodeParts<'a> {
    pub bytes: &'a [u8],
    pub stack_maps: &'a [u8],
    pub lines: &'a [u8],
    pub names: Vec<String>,
}

/// Code with its instances: what differs between eBPF, compiled IR, interpreted IR and Lox.
pub trait Executable {
    /// Calls the function at this index of [`LoadedProgram::entries`]. Only a program that has globals
    /// for each CPU is given a `cpu` other than 0.
    fn call(
        &mut self,
        cpu: usize,
        entry: usize,
        bytes: &mut [u8],
        timeout: Option<Duration>,
    ) -> CallResult;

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

    fn code(&self) -> Option<CodeParts<'_>> {
        None
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, RequestError> {
        Ok(Vec::new())
    }

    fn globals(&mut self, _only: Option<&str>) -> Result<Vec<Global>, RequestError> {
        Err(refusal!("only eBPF programs have globals"))
    }

    fn map_shape(&mut self, _name: &str) -> Result<MapShape, RequestError> {
        Err(no_maps())
    }

    fn has_key(&mut self, _map: &str, _key: &[u8]) -> bool {
        false
    }

    /// As [`Action::Update`](crate::protocol::Action::Update).
    fn update(&mut self, _map: &str, _key: &[u8], _values: &[&[u8]]) -> Result<(), RequestError> {
        Err(no_maps())
    }
}

fn no_maps() -> RequestError {
    refusal!("only eBPF programs have maps")
}

/// A program under its name.
pub struct LoadedProgram {
    pub name: String,
    pub options: LoadOptions,
    pub executable: Box<dyn Executable>,
    pub entries: Vec<Callable>,
    /// For eBPF, one for each CPU or one for all.
    pub instances: Vec<SharedInstance>,
    pub parallelism: Parallelism,
    /// Of the packets that it is fed by request.
    pub fed_faults: Arc<FaultLog>,
    code: CodeStats,
    /// Of its calls with plain memory.
    usage: Usage,
}

impl LoadedProgram {
    pub fn new(
        spec: &ProgramSpec<'_>,
        executable: Box<dyn Executable>,
        entries: Vec<Callable>,
        code: CodeStats,
    ) -> Box<Self> {
        Box::new(LoadedProgram {
            name: spec.name.into(),
            options: LoadOptions { btf: None, ..spec.options.clone() },
            executable,
            entries,
            instances: Vec::new(),
            parallelism: Parallelism::Full,
            fed_faults: FaultLog::new(spec.name),
            code,
            usage: Usage::default(),
        })
    }

    /// The instance that the packets of `cpu` go to. Only eBPF has one.
    pub fn instance(&self, cpu: usize) -> &SharedInstance {
        self.instances.get(cpu).unwrap_or(&self.instances[0])
    }

    /// How many sets of globals it has. A request or a timer calls it once for each.
    pub fn copies(&self) -> usize {
        if self.options.globals_mode == GlobalsMode::PerCpu { self.instances.len() } else { 1 }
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

    pub fn call<E: Environment>(
        &mut self,
        cpu: usize,
        entry: usize,
        bytes: &mut [u8],
        timeout: Option<Duration>,
    ) -> CallResult {
        let (result, time) = E::timed(|| self.executable.call(cpu, entry, bytes, timeout));
        self.usage.time += time;
        self.usage.count(result)
    }

    /// Makes one call for each set of globals, on a copy of `memory`. A fault in one does not keep the
    /// others from being made.
    pub fn run<E: Environment>(
        &mut self,
        call: &Invocation,
        memory: Option<&[u8]>,
    ) -> Result<Vec<u64>, RequestError> {
        let entry = self.entry(call.entry.as_deref(), Argument::Memory)?;
        let results = (0..self.copies()).map(|cpu| {
            let mut memory = memory.map_or_else(|| zeros(DEFAULT_MEMORY), copy_of)?;
            self.call::<E>(cpu, entry, &mut memory, call.timeout)
        });
        results.collect::<Vec<_>>().into_iter().collect()
    }

    pub fn code(&self) -> Result<MachineCode, RequestError> {
        let missing =
            || refusal!("an interpreted program has no machine code, and a script keeps none");
        let CodeParts { bytes, stack_maps, lines, names } =
            self.executable.code().ok_or_else(missing)?;
        let [bytes, stack_maps, lines] = [bytes, stack_maps, lines].map(copy_of);
        Ok(MachineCode { bytes: bytes?, stack_maps: stack_maps?, lines: lines?, names })
    }

    pub fn stats(&self) -> ProgramStats {
        let (code, collector) = (self.code, self.executable.collector_stats());
        let mut stats = ProgramStats { code, collector, ..ProgramStats::default() };
        stats.code.code_bytes += self.executable.lazy_code_bytes();
        for usage in self.instances.iter().map(|it| *it.lock().usage()).chain([self.usage]) {
            stats.calls += usage.calls;
            stats.faults += usage.faults;
            stats.run_time += usage.time;
        }
        stats
    }
}

/// A program that is ready, or why it is refused. The box keeps a compile's callers' frames small.
pub type LoadResult = Result<Box<LoadedProgram>, RequestError>;
