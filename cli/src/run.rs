//! `run` and `boot FILE`: the same requests, to different supervisors.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stillpoint_bpf::Verdict;
use stillpoint_supervisor::protocol::{
    Action, EntrySpec, Filtered, Global, Hook, Invocation, MapContents, ProgramSpec, ProgramStats,
    ProgramSummary, Request, RequestError,
};

use crate::arguments::RunArgs;
use crate::capture::{self, CaptureReader, CaptureWriter, CapturedPacket};
use crate::client::{Batch, Client, is_fault};
use crate::input::{self, ProgramFile};
use crate::output::{self, note, note_text};
use crate::report::{entry_lines, figure_lines, global_line, program_figures};

/// How much of a capture's time passes between two calls of `--timer`.
const TIMER_PERIOD: Duration = Duration::from_secs(1);
/// The longest gap between two packets that `--timer` is called through. A damaged time could ask for
/// years of calls.
const MAX_GAP_DAYS: u64 = 31;

/// Loads and calls a program, through the client that `start` gives for the bytes that it will need.
pub fn run<C: Client>(
    input: &ProgramFile,
    options: &RunArgs,
    start: impl FnOnce(usize) -> Result<C>,
) -> Result<()> {
    input.protect_from(options.transmitted.as_deref())?;
    if let Some(path) = options.pcap.as_deref().map(capture::file) {
        output::protect(path, options.transmitted.as_deref())?;
    }
    let memory = options.mem.as_deref().map(input::read).transpose()?;
    let capture = options.pcap.as_deref().map(CaptureReader::open).transpose()?;
    // The kernel holds each input twice: as a message, and in use.
    let inputs = 2 * (input.size() + memory.as_ref().map_or(0, Vec::len));
    let client = start(options.load.bytes().saturating_add(inputs))?;

    let mut session = Session { client, name: input.stem(), options };
    let path = || output::name(&input.path);
    session.load(input).with_context(path)?;
    let outcome = match capture {
        Some(capture) => session.filter(capture),
        None => session.call(memory.as_deref()),
    };
    // A fault leaves the instance whole, and its figures may explain it.
    if outcome.as_ref().err().is_none_or(is_fault) {
        session.report()?;
    }
    outcome.map_err(|error| if error.is::<RequestError>() { error.context(path()) } else { error })
}

struct Session<'a, C> {
    client: C,
    name: String,
    options: &'a RunArgs,
}

impl<C: Client> Session<'_, C> {
    fn load(&mut self, input: &ProgramFile) -> Result<()> {
        let mut entries = vec![match self.options.pcap {
            Some(_) => EntrySpec::Xdp(self.options.entry.clone()),
            None => EntrySpec::Function(self.options.entry.clone()),
        }];
        entries.extend(self.options.timer.clone().map(|name| EntrySpec::Function(Some(name))));
        let options = self.options.load.options(entries)?;
        let spec = ProgramSpec { name: &self.name, source: input.source(), options };
        self.client.ask::<ProgramSummary>(Request::Load(spec))?;
        for entry in &self.options.maps {
            let (map, key, value) = (&*entry.map, &*entry.key, Some(&*entry.value));
            self.client.act::<()>(&self.name, Action::Update { map, key, value })?;
        }
        Ok(())
    }

    fn call_of(&self, entry: &Option<String>) -> Invocation {
        Invocation { entry: entry.clone(), budget: self.options.timeout }
    }

    fn call(&mut self, memory: Option<&[u8]>) -> Result<()> {
        let call = self.call_of(&self.options.entry);
        let result: u64 = self.client.act(&self.name, Action::Run { call, memory })?;
        output::print(&format!("{result:#x}\n"))
    }

    /// Prints a verdict for every packet. One that faults is `aborted`, and the rest go on.
    fn filter(&mut self, capture: CaptureReader) -> Result<()> {
        let call = self.call_of(&self.options.entry);
        self.client.act::<()>(&self.name, Action::Attach(Hook::Xdp, call))?;
        let RunArgs { transmitted, timer, stats, show_maps, show_globals, .. } = self.options;
        let create = |path| CaptureWriter::create(Some(path), capture.precision());
        let mut writer = transmitted.as_deref().map(create).transpose()?;
        let wants_only_verdicts = writer.is_none() && !stats && !show_maps && !show_globals;

        let (mut pending, mut clock) = (Pending::default(), Ticks::default());
        let name = capture.name().to_owned();
        for (number, record) in (1_u64..).zip(capture) {
            let ticks = match &record {
                Ok(CapturedPacket { time: Some(time), .. }) if timer.is_some() => {
                    clock.advance(*time)
                }
                _ => 0,
            };
            if pending.batch.is_full() || ticks > 0 || record.is_err() {
                self.flush(&mut pending, &mut writer)?;
                if wants_only_verdicts && output::is_stdout_abandoned() {
                    break;
                }
            }
            ensure!(
                TIMER_PERIOD.as_secs() * ticks <= MAX_GAP_DAYS * 24 * 3600,
                "{name}: packet {number}: it comes {ticks} s after those before it, and --timer \
                 follows a gap of up to {MAX_GAP_DAYS} days: split the capture there"
            );
            for _ in 0..ticks {
                let call = self.call_of(timer);
                self.client.act::<u64>(&self.name, Action::Run { call, memory: Some(&[]) })?;
            }
            let CapturedPacket { time, packet, missing } = record?;
            pending.batch.push(packet);
            pending.details.push((time, missing));
        }
        self.flush(&mut pending, &mut writer)?;
        writer.map(CaptureWriter::finish).transpose()?;

        match self.stats()?.faults {
            0 => Ok(()),
            faults => {
                Err(RequestError::fault(format!("faulted on {faults} of the packets")).into())
            }
        }
    }

    fn flush(&mut self, pending: &mut Pending, save: &mut Option<CaptureWriter>) -> Result<()> {
        let Filtered { verdicts, transmitted } = self.client.filter(pending.batch.take())?;
        output::print(&verdicts.iter().flat_map(|it| [it.name(), "\n"]).collect::<String>())?;
        let sent = pending.details.drain(..).zip(verdicts).filter(|it| it.1 == Verdict::Transmit);
        if let Some(writer) = save {
            for (((time, missing), _), packet) in sent.zip(transmitted) {
                writer.write(&CapturedPacket { time, packet, missing })?;
            }
        }
        Ok(())
    }

    fn stats(&mut self) -> Result<ProgramStats> {
        self.client.act(&self.name, Action::Stats)
    }

    fn report(&mut self) -> Result<()> {
        if self.options.show_maps {
            let maps: Vec<MapContents> = self.client.act(&self.name, Action::Maps)?;
            maps.iter().flat_map(entry_lines).for_each(|line| note!("{line}"));
        }
        if self.options.show_globals {
            let globals: Vec<Global> = self.client.act(&self.name, Action::Globals(None))?;
            globals.iter().for_each(|global| note!("{}", global_line(global)));
        }
        if self.options.stats {
            note_text(figure_lines(program_figures(&self.stats()?)));
        }
        Ok(())
    }
}

/// The records that have been read and not yet filtered.
#[derive(Default)]
struct Pending {
    batch: Batch,
    /// The time and the missing bytes of each packet.
    details: Vec<(Option<Duration>, u32)>,
}

/// Counts the periods of `--timer` from a capture's first packet on.
#[derive(Default)]
struct Ticks {
    origin: Option<Duration>,
    passed: u64,
}

impl Ticks {
    /// How many more have ended by `time`.
    fn advance(&mut self, time: Duration) -> u64 {
        let elapsed = time.saturating_sub(*self.origin.get_or_insert(time));
        let periods = (elapsed.as_nanos() / TIMER_PERIOD.as_nanos()) as u64;
        let ticks = periods.saturating_sub(self.passed);
        self.passed += ticks;
        ticks
    }
}
