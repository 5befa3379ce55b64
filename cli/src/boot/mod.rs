//! The kernel, running in QEMU, and the [`Client`] of its supervisor.

mod log;
mod network;
mod qemu;
mod wire;

use std::array;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use stillpoint_bpf::Verdict;
use stillpoint_supervisor::protocol::{self, Filtered, Packet, Request, Response, VERDICTS};

pub use self::log::Log;
use self::network::{Cable, Flood};
use self::qemu::Qemu;
pub use self::wire::KernelStats;
use self::wire::{
    GREETING, KernelReply, KernelRequest, KernelResponse, Length, MAX_CPUS, MAX_FRAME,
    MAX_VERDICTS, PIECE, RAM_PER_CPU,
};
use crate::arguments::{CPUS, QemuArgs, RAM};
use crate::client::Client;
use crate::{input, output};

#[cfg(feature = "kernel")]
static IMAGE: Option<&[u8]> = Some(include_bytes!(env!("KERNEL_IMAGE")));
#[cfg(not(feature = "kernel"))]
static IMAGE: Option<&[u8]> = None;

const NO_IMAGE: &str = "this command was built without its kernel: name an image with \
                        --kernel FILE, or build the command with its feature `kernel`";
const MISFIT: &str = "the kernel's reply does not fit the request";
const FLOODED: &str = "a flood is going on: end it first, with `flood --stop`";

const _: () = assert!(*CPUS.end() == MAX_CPUS);

/// The RAM for the kernel itself and its compiler, beyond what a program needs.
const SPARE_RAM: usize = 1 << 30;

const HUNG: &str = "the kernel hangs: it has been silent for as long as --boot-timeout allows. \
                    IR without a GC strategy can cause that, since no timeout can stop it";

/// A running kernel. Dropping it ends QEMU.
pub struct KernelClient {
    qemu: Qemu,
    serial: UnixStream,
    /// A flood has it for as long as it lasts.
    cable: Option<Cable>,
    /// With the kernel's count of each verdict before it began.
    flood: Option<(Flood, VerdictCounts)>,
    pub log: Log,
}

/// A number of packets for each of [`VERDICTS`].
pub type VerdictCounts = [u64; VERDICTS.len()];

/// The kernel is gone, so no later request can succeed.
#[derive(Debug)]
pub struct Stopped(String);

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl KernelClient {
    /// Boots a machine on which programs can use `needed` bytes for each CPU, and waits for its greeting.
    pub fn boot(options: &QemuArgs, needed: usize) -> Result<KernelClient> {
        let image = match &options.kernel {
            Some(path) => input::read(path)?,
            // The copy is aligned, as reading ELF requires.
            None => IMAGE.context(NO_IMAGE)?.to_vec(),
        };
        let ram = ram_for(options, needed)?;
        let table = log::table(&image).with_context(|| {
            let name = options.kernel.as_deref().map_or("the built-in image".into(), output::name);
            format!("{name} is not a Stillpoint kernel")
        })?;
        let (qemu, sockets) = Qemu::start(&image, ram, options.cpus)?;
        let watched = [sockets.serial.try_clone()?, sockets.network.try_clone()?];
        let (cable, log) = (Cable::new(sockets.network)?, Log::follow(table, sockets.log)?);
        let (serial, cable) = (sockets.serial, Some(cable));
        let mut kernel = KernelClient { qemu, serial, cable, flood: None, log };
        kernel.await_greeting(options.boot_timeout)?;
        kernel.log.watch(options.boot_timeout, watched);
        Ok(kernel)
    }

    /// The kernel's own statistics.
    pub fn stats(&mut self) -> Result<KernelStats> {
        let KernelReply::Stats(stats) = self.call(&KernelRequest::Stats)?? else { bail!(MISFIT) };
        Ok(stats)
    }

    /// Makes the kernel panic, and so gives its last words as the error.
    pub fn panic(&mut self) -> Result<()> {
        self.call(&KernelRequest::Panic)??;
        bail!(MISFIT)
    }

    /// Has `packets` sent to the network card as fast as it takes them, while requests go on.
    pub fn start_flood(
        &mut self,
        packets: impl Iterator<Item = Packet> + Send + 'static,
    ) -> Result<()> {
        let before = self.stats()?.packets;
        let (cable, log) = (self.cable.take().context(FLOODED)?, self.log.clone());
        let filtered = move || log.filtered().saturating_sub(before.iter().sum()) as usize;
        self.flood = Some((Flood::start(cable, packets, filtered), before));
        Ok(())
    }

    /// Ends that, and waits for the verdicts of all that was sent.
    pub fn stop_flood(&mut self) -> Result<VerdictCounts> {
        let (flood, before) = self.flood.take().context("no flood is going on")?;
        let (cable, sent, returned) = flood.stop().map_err(|_| self.post_mortem())?;
        self.cable = Some(cable);
        self.call_supervisor(&KernelRequest::Verdicts(sent))??;
        let after = self.stats()?.packets;
        let counts: VerdictCounts = array::from_fn(|verdict| after[verdict] - before[verdict]);
        let judged: u64 = counts.iter().sum();
        ensure!(judged == sent as u64, "the kernel gave {judged} verdicts for {sent} packets");
        self.receive(counts[Verdict::Transmit as usize] as usize - returned)?;
        Ok(counts)
    }

    fn await_greeting(&mut self, patience: Duration) -> Result<()> {
        let mut greeting = [0; GREETING.len()];
        self.serial.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        match self.serial.read_exact(&mut greeting) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let (patience, said) = (patience.as_millis(), self.qemu.stop());
                let advice = "on a slow machine, raise --boot-timeout";
                return Err(anyhow!(
                    "the kernel did not boot within {patience} ms; {advice}{said}"
                ));
            }
            result => result.map_err(|_| self.post_mortem())?,
        }
        ensure!(greeting == GREETING, "the kernel is from another version of Stillpoint");
        self.log.catch_up();
        Ok(self.serial.set_read_timeout(None)?)
    }

    fn call(&mut self, request: &KernelRequest<'_>) -> Result<KernelResponse> {
        let response =
            self.exchange(&protocol::encode(request)?).map_err(|_| self.post_mortem())?;
        self.log.catch_up();
        Ok(protocol::decode(&response)?)
    }

    /// For a request whose response is a supervisor's.
    fn call_supervisor(&mut self, request: &KernelRequest<'_>) -> Result<Response> {
        match self.call(request)? {
            Ok(KernelReply::Supervisor(reply)) => Ok(Ok(reply)),
            Ok(KernelReply::Stats(_)) => bail!(MISFIT),
            Err(error) => Ok(Err(error)),
        }
    }

    fn exchange(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        self.serial.write_all(&[&(message.len() as Length).to_le_bytes(), message].concat())?;
        let mut length = [0; size_of::<Length>()];
        self.serial.read_exact(&mut length)?;
        let mut response = vec![0; Length::from_le_bytes(length) as usize];
        for (index, piece) in response.chunks_mut(PIECE).enumerate() {
            if index > 0 {
                self.serial.write_all(&[0])?;
            }
            self.serial.read_exact(piece)?;
        }
        Ok(response)
    }

    /// Why a socket to QEMU broke.
    fn post_mortem(&mut self) -> anyhow::Error {
        let said = self.qemu.stop();
        anyhow!(Stopped(match self.log.panic() {
            Some(panic) => format!("the kernel {panic}"),
            None if self.log.has_hung() => HUNG.into(),
            None => format!("QEMU stopped unexpectedly{said}"),
        }))
    }

    /// Sends packets to the network card, and takes from it those that the kernel transmits.
    fn filter_through_the_card(&mut self, packets: &[Packet]) -> Result<Filtered> {
        self.cable.as_mut().context(FLOODED)?.send(packets).map_err(|_| self.post_mortem())?;
        let reply = self.call_supervisor(&KernelRequest::Verdicts(packets.len()))??;
        let Filtered { verdicts, .. } = reply.try_into()?;
        let count = verdicts.iter().filter(|&&verdict| verdict == Verdict::Transmit).count();
        Ok(Filtered { verdicts, transmitted: self.receive(count)? })
    }

    fn receive(&mut self, count: usize) -> Result<Vec<Packet>> {
        self.cable.as_mut().context(FLOODED)?.receive(count).ok_or_else(|| self.post_mortem())
    }
}

fn ram_for(&QemuArgs { ram, cpus, .. }: &QemuArgs, needed: usize) -> Result<usize> {
    let for_cpus = (cpus - 1) * RAM_PER_CPU;
    let ample = needed.saturating_mul(cpus).saturating_add(SPARE_RAM + for_cpus).min(*RAM.end());
    let (ram, least) = (ram.unwrap_or(ample), RAM.start() + for_cpus);
    ensure!(ram >= least, "{cpus} CPUs need a --ram of at least {}M", least >> 20);
    Ok(ram)
}

impl Client for KernelClient {
    fn request(&mut self, request: Request<'_>) -> Result<Response> {
        self.call_supervisor(&KernelRequest::Supervisor(request))
    }

    /// A capture can hold packets that no card carries, empty or huge. Those take the serial line.
    fn filter(&mut self, packets: Vec<Packet>) -> Result<Filtered> {
        let fits = |packet: &Packet| (1..=MAX_FRAME).contains(&packet.len());
        let mut all = Filtered::default();
        let runs = packets.chunk_by(|a, b| fits(a) == fits(b));
        for packets in runs.flat_map(|run| run.chunks(MAX_VERDICTS)) {
            let some = match fits(&packets[0]) {
                true => self.filter_through_the_card(packets)?,
                false => self.ask(Request::Filter(packets.to_vec()))?,
            };
            all.verdicts.extend(some.verdicts);
            all.transmitted.extend(some.transmitted);
        }
        Ok(all)
    }
}
