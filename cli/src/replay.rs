//! `--pcap`: calls a program with each packet of a capture, at the capture's time.

use std::mem;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use stillpoint_bpf::{TcAction, Verdict};
use stillpoint_supervisor::protocol::{
    Action, Fed, Filtered, Hook, Invocation, Packet, ProgramStats, ProgramType, Request,
    RequestError,
};

use crate::arguments::RunArgs;
use crate::capture::{CaptureReader, CaptureWriter, CapturedPacket};
use crate::client::{Batch, Client};
use crate::output;

/// How much of a capture's time passes between two calls of `--timer`.
const TIMER_PERIOD: Duration = Duration::from_secs(1);
/// The longest gap between two packets that `--timer` is called through. A damaged time could ask for
/// years of calls.
const MAX_GAP_DAYS: u64 = 31;

/// Prints a line for every packet. One on which the program faults is `aborted`, and the rest go on.
pub fn replay(
    client: &mut impl Client,
    program: &str,
    options: &RunArgs,
    capture: CaptureReader,
) -> Result<()> {
    let mut replay = Replay::start(client, program, options, &capture)?;
    let RunArgs { transmitted, save, events, stats, show_maps, show_globals, .. } = options;
    let has_files = transmitted.is_some() || save.is_some() || events.is_some();
    let wants_only_verdicts = !has_files && !stats && !show_maps && !show_globals;

    let (name, mut ticks) = (capture.name().to_owned(), Ticks::default());
    for (number, record) in (1_u64..).zip(capture) {
        let due = match &record {
            Ok(CapturedPacket { time: Some(time), .. }) if options.timer.is_some() => {
                ticks.due(*time)
            }
            _ => 0,
        };
        if replay.batch.is_full() || due > 0 || record.is_err() {
            replay.flush()?;
            if wants_only_verdicts && output::is_stdout_abandoned() {
                break;
            }
        }
        ensure!(
            TIMER_PERIOD.as_secs() * due <= MAX_GAP_DAYS * 24 * 3600,
            "{name}: packet {number}: it comes {due} s after those before it, and --timer \
             follows a gap of up to {MAX_GAP_DAYS} days: split the capture there"
        );
        for _ in 0..due {
            replay.call_timer(ticks.pass())?;
        }
        let CapturedPacket { time, packet, missing } = record?;
        replay.batch.push(packet);
        replay.details.push((time, missing));
    }
    replay.finish()
}

struct Replay<'a, C> {
    client: &'a mut C,
    program: &'a str,
    options: &'a RunArgs,
    /// Whether the packets go to the XDP hook, which in the kernel they reach through the network
    /// card. That gives back only those that are transmitted.
    uses_hook: bool,
    transmitted: Option<CaptureWriter>,
    saved: Option<CaptureWriter>,
    /// The packets that have been read and not yet sent.
    batch: Batch,
    /// The time and the missing bytes of each of those.
    details: Vec<(Option<Duration>, u32)>,
    /// That of the last packet that had one.
    time: Duration,
}

impl<'a, C: Client> Replay<'a, C> {
    fn start(
        client: &'a mut C,
        program: &'a str,
        options: &'a RunArgs,
        capture: &CaptureReader,
    ) -> Result<Self> {
        let Fed { program_type, .. } = client.act(program, feed(options, Vec::new()))?;
        let is_xdp = program_type == ProgramType::Xdp;
        ensure!(
            is_xdp || options.transmitted.is_none(),
            "--transmitted is for XDP's verdict `tx`, which {program_type} never gives: use --save"
        );
        let uses_hook = is_xdp && options.save.is_none();
        if uses_hook {
            client.act::<()>(
                program,
                Action::Attach(Hook::Packets(Some(program_type)), call(options, &options.entry)),
            )?;
        }
        let create = |path: &Option<PathBuf>| {
            path.as_deref()
                .map(|it| CaptureWriter::create(Some(it), capture.precision()))
                .transpose()
        };
        Ok(Replay {
            client,
            program,
            options,
            uses_hook,
            transmitted: create(&options.transmitted)?,
            saved: create(&options.save)?,
            batch: Batch::default(),
            details: Vec::new(),
            time: Duration::ZERO,
        })
    }

    fn call_timer(&mut self, time: Duration) -> Result<()> {
        self.client.ask::<()>(Request::Times(vec![time]))?;
        let call = call(self.options, &self.options.timer);
        self.client.act::<Vec<u64>>(self.program, Action::Run { call, memory: Some(&[]) }).map(drop)
    }

    /// Sends the batch, and prints and saves what comes of it.
    fn flush(&mut self) -> Result<()> {
        let (packets, details) = (self.batch.take(), mem::take(&mut self.details));
        let times = details.iter().map(|(time, _)| {
            self.time = time.unwrap_or(self.time);
            self.time
        });
        self.client.ask::<()>(Request::Times(times.collect()))?;
        let Fed { program_type, results, packets } = match self.uses_hook {
            true => self.filter(packets)?,
            false => self.client.act(self.program, feed(self.options, packets))?,
        };
        output::print(&results.iter().map(|&it| line(program_type, it)).collect::<String>())?;
        for (((time, missing), result), packet) in details.into_iter().zip(results).zip(packets) {
            let packet = CapturedPacket { time, packet, missing };
            let is_sent = result == Some(Verdict::Transmit as u32);
            let transmitted = self.transmitted.as_mut().filter(|_| is_sent);
            self.saved.iter_mut().chain(transmitted).try_for_each(|file| file.write(&packet))?;
        }
        Ok(())
    }

    /// What the hook makes of `packets`. Those that it does not transmit come back empty.
    fn filter(&mut self, packets: Vec<Packet>) -> Result<Fed> {
        let Filtered { verdicts, transmitted } = self.client.filter(packets)?;
        let mut transmitted = transmitted.into_iter();
        let packet = |verdict: &Verdict| match verdict {
            Verdict::Transmit => transmitted.next().unwrap_or_default(),
            _ => Packet::new(),
        };
        Ok(Fed {
            program_type: ProgramType::Xdp,
            results: verdicts.iter().map(|&verdict| Some(verdict as u32)).collect(),
            packets: verdicts.iter().map(packet).collect(),
        })
    }

    fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.transmitted.into_iter().chain(self.saved).try_for_each(CaptureWriter::finish)?;
        match self.client.act::<ProgramStats>(self.program, Action::Stats)?.faults {
            0 => Ok(()),
            faults => {
                Err(RequestError::fault(format!("faulted on {faults} of the packets")).into())
            }
        }
    }
}

fn call(options: &RunArgs, entry: &Option<String>) -> Invocation {
    Invocation { entry: entry.clone(), timeout: options.timeout }
}

fn feed(options: &RunArgs, packets: Vec<Packet>) -> Action<'static> {
    let returns_packets = options.save.is_some();
    Action::Feed { call: call(options, &options.entry), packets, returns_packets }
}

/// What to print for a result, or for a fault.
fn line(program_type: ProgramType, result: Option<u32>) -> String {
    match (program_type, result.map(u64::from)) {
        (_, None) => format!("{}\n", Verdict::Aborted),
        (ProgramType::Xdp, Some(result)) => format!("{}\n", Verdict::from_result(result)),
        (ProgramType::Tc, Some(result)) => format!("{}\n", TcAction::from_result(result)),
        (ProgramType::Socket, Some(bytes)) => format!("{bytes}\n"),
    }
}

/// The periods of `--timer`, from a capture's first packet on.
#[derive(Default)]
struct Ticks {
    /// When the current one began.
    start: Option<Duration>,
}

impl Ticks {
    /// How many more have ended by `time`.
    fn due(&mut self, time: Duration) -> u64 {
        let elapsed = time.saturating_sub(*self.start.get_or_insert(time));
        (elapsed.as_nanos() / TIMER_PERIOD.as_nanos()) as u64
    }

    /// Ends one that is due, and gives the time of that.
    fn pass(&mut self) -> Duration {
        *self.start.insert(self.start.unwrap_or_default() + TIMER_PERIOD)
    }
}
