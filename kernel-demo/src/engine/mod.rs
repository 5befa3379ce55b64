//! The table of loaded programs and their hooks. It needs no hardware, so the kernel and the
//! command's `run` share it, and differ only in their [`Platform`].

pub mod ebpf;
mod hooks;
pub mod ir;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_alloc::{Allocator, CodeMemory};
use stillpoint_codegen::Target;

use self::hooks::Attachment;
use crate::protocol::{
    Action, Call, Code, DEFAULT_MEMORY, Failure, Figures, MapContents, Options, Reply, Request,
    Response, Source, Summary, Tier,
};

/// The stack that a program's own frames may fill.
const PROGRAM_STACK: usize = 8 << 20;
/// The stack on which a program is called, with room for the collector and the helpers.
pub const CALL_STACK: usize = PROGRAM_STACK + (256 << 10);

const INTERPRETED: &str = "an interpreted program has no machine code";

/// Stops the running program at its next poll. It may be called from an interrupt handler.
pub type Cancel<'a> = &'a (dyn Fn() + Sync);

/// What the engine needs of the machine.
pub trait Platform: Sync + 'static {
    /// Memory for compilers and collectors.
    fn allocator(&self) -> &(impl Allocator + Sync);
    /// Pages for compiled code.
    fn code_memory(&self) -> &dyn CodeMemory;
    /// A clock that never goes back.
    fn now(&self) -> Duration;
    /// A clock that runs only while the engine does.
    fn cpu_time() -> Duration;
    /// A number that no program can guess.
    fn secret(&self) -> u64;
    /// Makes `call` on [`CALL_STACK`] bytes of stack, and cancels it if it outlasts `budget`.
    fn supervise(&self, budget: Option<Duration>, cancel: Cancel<'_>, call: &mut dyn FnMut());
    /// Shows a line that a program printed.
    fn print(&self, line: &str);
    /// Logs a fault that no request is waiting to hear of.
    fn report(&self, program: &str, fault: &str);
}

/// What an entry is called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Input {
    Memory,
    Packet,
}

/// A compiled program with its instance, in either language.
trait Program {
    /// The functions that can be called.
    fn entries(&self) -> Vec<(String, Input)>;
    /// Calls the function at this index of `entries`.
    fn call(
        &mut self,
        entry: usize,
        bytes: &mut [u8],
        budget: Option<Duration>,
    ) -> Result<u64, Failure>;
    /// Figures on the code and the heap.
    fn figures(&self) -> Figures;

    fn collect(&mut self) {}

    fn code(&self) -> Result<Code, Failure> {
        Err(Failure::refused(INTERPRETED))
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, Failure> {
        Ok(Vec::new())
    }

    /// Sets an entry of a map, or with no value removes it.
    fn update(&mut self, _map: &str, _key: &[u8], _value: Option<&[u8]>) -> Result<(), Failure> {
        Err(Failure::refused("only eBPF programs have maps"))
    }
}

/// A program under its name.
struct Loaded {
    name: String,
    tier: Tier,
    program: Box<dyn Program>,
    calls: u64,
    faults: u64,
    run_time: Duration,
}

/// Serves requests, and calls the attached programs.
pub struct Engine<P: 'static> {
    platform: &'static P,
    programs: Vec<Loaded>,
    attachments: Vec<Attachment>,
}

impl<P: Platform> Engine<P> {
    pub fn new(platform: &'static P) -> Self {
        Engine { platform, programs: Vec::new(), attachments: Vec::new() }
    }

    pub fn serve(&mut self, request: Request<'_>) -> Response {
        match request {
            Request::Program(name, Action::Load(source, options)) => {
                self.load(name, source, &options)
            }
            Request::Program(name, Action::Replace(source, options)) => {
                self.replace(name, source, &options)
            }
            Request::Program(name, action) => self.act(self.find(name)?, action),
            Request::List => {
                Ok(Reply::Programs((0..self.programs.len()).map(|at| self.summary(at)).collect()))
            }
            Request::Filter(packets) => Ok(Reply::Filtered(self.filter_all(packets))),
            Request::Verdicts(_) | Request::Status | Request::Panic => {
                Err(Failure::refused("only a kernel can do that"))
            }
        }
    }

    fn find(&self, name: &str) -> Result<usize, Failure> {
        let found = self.programs.iter().position(|loaded| loaded.name == name);
        found.ok_or_else(|| Failure::Refused(format!("no program is loaded as `{name}`")))
    }

    fn load(&mut self, name: &str, source: Source<'_>, options: &Options) -> Response {
        if self.find(name).is_ok() {
            let advice = "replace it, unload it, or choose another name";
            return Err(Failure::Refused(format!("`{name}` is already loaded: {advice}")));
        }
        let loaded = Loaded::new(self.platform, name, source, options)?;
        self.programs.push(loaded);
        Ok(Reply::Loaded(self.summary(self.programs.len() - 1)))
    }

    /// Changes nothing unless the successor can take over everything.
    fn replace(&mut self, name: &str, source: Source<'_>, options: &Options) -> Response {
        let at = self.find(name)?;
        let mut successor = Loaded::new(self.platform, name, source, options)?;
        successor.inherit_maps(&mut self.programs[at])?;
        self.hand_over_hooks(at, &successor)?;
        self.programs[at] = successor;
        Ok(Reply::Loaded(self.summary(at)))
    }

    #[inline(never)]
    fn act(&mut self, at: usize, action: Action<'_>) -> Response {
        let loaded = &mut self.programs[at];
        match action {
            Action::Load(..) | Action::Replace(..) => unreachable!("`serve` handles these"),
            Action::Run { call, memory } => {
                return loaded.run(self.platform, &call, memory).map(Reply::Returned);
            }
            Action::Maps => return loaded.program.maps().map(Reply::Maps),
            Action::Statistics => return Ok(Reply::Figures(loaded.figures())),
            Action::Code => return loaded.program.code().map(Reply::Code),
            Action::Update { map, key, value } => loaded.program.update(map, key, value)?,
            Action::Collect => loaded.program.collect(),
            Action::Attach(hook, call) => self.attach(at, hook, &call)?,
            Action::Detach => self.detach(at)?,
            Action::Unload => self.unload(at),
        }
        Ok(Reply::Done(()))
    }

    fn unload(&mut self, at: usize) {
        self.forget_hooks(at);
        self.programs.remove(at);
        self.programs.shrink_to_fit();
    }

    fn summary(&self, at: usize) -> Summary {
        let loaded = &self.programs[at];
        Summary {
            name: loaded.name.clone(),
            tier: loaded.tier,
            entries: loaded.program.entries().into_iter().map(|(name, _)| name).collect(),
            hooks: self.hooks_of(at),
            figures: loaded.figures(),
        }
    }
}

impl Loaded {
    fn new(
        platform: &'static impl Platform,
        name: &str,
        source: Source<'_>,
        options: &Options,
    ) -> Result<Loaded, Failure> {
        let program = match source {
            Source::Ir(text) => ir::load(platform, text, options)?,
            _ => ebpf::load(platform, source, options)?,
        };
        let (name, tier) = (name.into(), options.tier);
        Ok(Loaded { name, tier, program, calls: 0, faults: 0, run_time: Duration::ZERO })
    }

    /// The entry called `name`. By default that is `entry`, or the only one that takes `input`.
    fn entry(&self, name: Option<&str>, input: Input) -> Result<usize, Failure> {
        let entries = self.program.entries();
        let suitable: Vec<usize> =
            (0..entries.len()).filter(|&at| entries[at].1 == input).collect();
        let named = |name| entries.iter().position(|entry| entry.0 == name);
        let found = match (name, &suitable[..]) {
            (Some(name), _) => named(name),
            (None, &[only]) => Some(only),
            (None, []) if entries.len() == 1 => Some(0),
            (None, _) => named("entry"),
        };
        let names = || entries.iter().map(|entry| &*entry.0).collect::<Vec<_>>().join(", ");
        Err(Failure::Refused(match (found.map(|at| (at, &entries[at])), name) {
            (Some((at, entry)), _) if entry.1 == input => return Ok(at),
            (Some((_, (name, Input::Packet))), _) => {
                format!("`{name}` is an XDP program: give it packets, with --pcap or the xdp hook")
            }
            (Some((_, (name, Input::Memory))), _) => {
                format!("`{name}` takes no packets: an XDP program is declared with SEC(\"xdp\")")
            }
            (None, Some(name)) => format!("there is no entry `{name}`: choose from {}", names()),
            (None, None) => format!("there is no default entry: give --entry, from {}", names()),
        }))
    }

    fn call(
        &mut self,
        entry: usize,
        bytes: &mut [u8],
        budget: Option<Duration>,
    ) -> Result<u64, Failure> {
        let result = self.program.call(entry, bytes, budget);
        self.calls += 1;
        self.faults += u64::from(result.is_err());
        result
    }

    /// Counts the time that `calls` takes as this program's.
    fn timed<T>(&mut self, platform: &impl Platform, calls: impl FnOnce(&mut Self) -> T) -> T {
        let (result, time) = timed(platform, || calls(self));
        self.run_time += time;
        result
    }

    fn run(
        &mut self,
        platform: &impl Platform,
        call: &Call,
        contents: Option<&[u8]>,
    ) -> Result<u64, Failure> {
        let entry = self.entry(call.entry.as_deref(), Input::Memory)?;
        let mut memory = copy_of(contents.unwrap_or_default())?;
        if contents.is_none() {
            memory.try_reserve_exact(DEFAULT_MEMORY)?;
            memory.resize(DEFAULT_MEMORY, 0);
        }
        self.timed(platform, |loaded| loaded.call(entry, &mut memory, call.budget))
    }

    /// Copies the entries of each map that both programs declare alike.
    fn inherit_maps(&mut self, predecessor: &mut Loaded) -> Result<(), Failure> {
        let ours = self.program.maps()?;
        for map in predecessor.program.maps()? {
            if ours.iter().any(|our| our.name == map.name && our.description == map.description) {
                for (key, value) in map.entries() {
                    self.program.update(&map.name, key, Some(value))?;
                }
            }
        }
        Ok(())
    }

    fn figures(&self) -> Figures {
        let mut figures = self.program.figures();
        figures.add([
            ("run_ns", self.run_time.as_nanos() as u64),
            ("calls", self.calls),
            ("faults", self.faults),
        ]);
        figures
    }
}

/// This processor, with SSE only if the engine itself is built to keep its state.
pub fn target(platform: &impl Platform, options: &Options) -> Target {
    let mut target = Target::native();
    target.sse = cfg!(target_feature = "sse2");
    if options.hardened { target.hardened(platform.secret()) } else { target }
}

/// For bytes whose number is up to a program or the host, and may be too many.
fn copy_of(bytes: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

impl Code {
    fn copy([bytes, stack_maps, lines]: [&[u8]; 3], names: Vec<String>) -> Result<Code, Failure> {
        Ok(Code {
            bytes: copy_of(bytes)?,
            stack_maps: copy_of(stack_maps)?,
            lines: copy_of(lines)?,
            names,
        })
    }
}

/// The result of `work`, and the CPU time that it took.
pub fn timed<P: Platform, T>(_: &P, work: impl FnOnce() -> T) -> (T, Duration) {
    let start = P::cpu_time();
    let result = work();
    (result, P::cpu_time() - start)
}

/// The result of `call`, made under [`Platform::supervise`].
fn supervised<T>(
    platform: &impl Platform,
    budget: Option<Duration>,
    cancel: Cancel<'_>,
    mut call: impl FnMut() -> T,
) -> T {
    let mut result = None;
    platform.supervise(budget, cancel, &mut || result = Some(call()));
    result.expect("the platform makes the call")
}
