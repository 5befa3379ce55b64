//! A loaded program of either language: its entries, its calls and its figures.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Platform, UncheckedPermit, ebpf, ir, timed};
use crate::protocol::{
    Call, Code, DEFAULT_MEMORY, Failure, Figures, MapContents, MapShape, Options, Source,
};

pub const INTERPRETED: &str = "an interpreted program has no machine code";

/// What a call gives.
pub type Outcome = Result<u64, Failure>;

/// What an entry is called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Memory,
    Packet,
}

/// A function that can be called.
pub struct Entry {
    pub name: String,
    pub input: Input,
}

/// A compiled program with its instance, in either language.
pub trait Program {
    /// Calls the function at this index of [`Parts::entries`].
    fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> Outcome;

    /// Adds the figures on its heap.
    fn add_heap_figures(&self, figures: &mut Figures);

    fn collect(&mut self) {}

    fn code(&self) -> Result<Code, Failure> {
        Err(Failure::refused(INTERPRETED))
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, Failure> {
        Ok(Vec::new())
    }

    fn map_shape(&self, _map: &str) -> Option<MapShape> {
        None
    }

    fn has_key(&mut self, _map: &str, _key: &[u8]) -> bool {
        false
    }

    /// Sets an entry of a map, or with no value removes it.
    fn update(&mut self, _map: &str, _key: &[u8], _value: Option<&[u8]>) -> Result<(), Failure> {
        Err(Failure::refused("only eBPF programs have maps"))
    }
}

/// What loading gives.
pub struct Parts {
    pub program: Box<dyn Program>,
    pub entries: Vec<Entry>,
    /// The figures that are known before any call.
    pub code_figures: Figures,
}

/// A program under its name.
pub struct Loaded {
    pub name: String,
    pub options: Options,
    pub program: Box<dyn Program>,
    pub entries: Vec<Entry>,
    code_figures: Figures,
    calls: u64,
    faults: u64,
    run_time: Duration,
}

impl Loaded {
    pub fn new(
        platform: &'static impl Platform,
        name: &str,
        source: Source<'_>,
        options: &Options,
        permit: Option<UncheckedPermit>,
    ) -> Result<Loaded, Failure> {
        let Parts { program, entries, code_figures } = match source {
            Source::Ir(text) => ir::load(platform, text, options, permit)?,
            _ => ebpf::load(platform, source, options, permit)?,
        };
        Ok(Loaded {
            name: name.into(),
            options: options.clone(),
            program,
            entries,
            code_figures,
            calls: 0,
            faults: 0,
            run_time: Duration::ZERO,
        })
    }

    /// The entry called `name`. By default that is `entry`, or the only one that takes `input`.
    pub fn entry(&self, name: Option<&str>, input: Input) -> Result<usize, Failure> {
        let entries = &self.entries;
        let suitable: Vec<usize> =
            (0..entries.len()).filter(|&at| entries[at].input == input).collect();
        let named = |name| entries.iter().position(|entry| entry.name == name);
        let found = match (name, &suitable[..]) {
            (Some(name), _) => named(name),
            (None, &[only]) => Some(only),
            (None, []) if entries.len() == 1 => Some(0),
            (None, _) => named("entry"),
        };
        let names = || entries.iter().map(|entry| &*entry.name).collect::<Vec<_>>().join(", ");
        Err(Failure::Refused(match (found.map(|at| (at, &entries[at])), name) {
            (Some((at, entry)), _) if entry.input == input => return Ok(at),
            (Some((_, Entry { name, input: Input::Packet })), _) => {
                format!("`{name}` is an XDP program: give it packets, with --pcap or the xdp hook")
            }
            (Some((_, Entry { name, input: Input::Memory })), _) => {
                format!("`{name}` takes no packets: an XDP program is declared with SEC(\"xdp\")")
            }
            (None, Some(name)) => format!("there is no entry `{name}`: choose from {}", names()),
            (None, None) => format!("there is no default entry: name one of {}", names()),
        }))
    }

    pub fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> Outcome {
        let result = self.program.call(entry, bytes, budget);
        self.calls += 1;
        self.faults += u64::from(result.is_err());
        result
    }

    /// Counts the time that `calls` takes as this program's.
    pub fn timed<T>(&mut self, platform: &impl Platform, calls: impl FnOnce(&mut Self) -> T) -> T {
        let (result, time) = timed(platform, || calls(self));
        self.run_time += time;
        result
    }

    pub fn run(
        &mut self,
        platform: &impl Platform,
        call: &Call,
        contents: Option<&[u8]>,
    ) -> Outcome {
        let entry = self.entry(call.entry.as_deref(), Input::Memory)?;
        let mut memory = copy_of(contents.unwrap_or_default())?;
        if contents.is_none() {
            memory.try_reserve_exact(DEFAULT_MEMORY)?;
            memory.resize(DEFAULT_MEMORY, 0);
        }
        self.timed(platform, |loaded| loaded.call(entry, &mut memory, call.budget))
    }

    pub fn has_run(&self) -> bool {
        self.calls > 0
    }

    pub fn figures(&self) -> Figures {
        let mut figures = self.code_figures.clone();
        self.program.add_heap_figures(&mut figures);
        figures.add([
            ("run_ns", self.run_time.as_nanos() as u64),
            ("calls", self.calls),
            ("faults", self.faults),
        ]);
        figures
    }
}

/// For bytes whose number is up to a program or the host, and may be too many.
fn copy_of(bytes: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

impl Code {
    pub(super) fn copy(
        [bytes, stack_maps, lines]: [&[u8]; 3],
        names: Vec<String>,
    ) -> Result<Code, Failure> {
        Ok(Code {
            bytes: copy_of(bytes)?,
            stack_maps: copy_of(stack_maps)?,
            lines: copy_of(lines)?,
            names,
        })
    }
}
