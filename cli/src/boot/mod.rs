//! The kernel, running in QEMU, as a [`Machine`].

mod log;
mod network;
mod qemu;

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use stillpoint_kernel::protocol::{
    self, Filtered, GREETING, Length, MAX_FRAME, PIECE, Packet, Reply, Request, Response, Verdict,
};

pub use self::log::Log;
use self::network::Wire;
use self::qemu::Qemu;
use crate::arguments::{QemuOptions, RAM};
use crate::input;
use crate::machine::Machine;

static IMAGE: &[u8] = include_bytes!(env!("KERNEL_IMAGE"));

/// The RAM for the kernel itself and its compiler, beyond what a program needs.
const SPARE_RAM: usize = 1 << 30;

const HUNG: &str = "the kernel hangs: it has been silent for as long as --boot-timeout allows. \
                    IR without a GC strategy can cause that, since no timeout can stop it";

/// A running kernel. Dropping it ends QEMU.
pub struct Kernel {
    qemu: Qemu,
    serial: UnixStream,
    wire: Wire,
    pub log: Log,
}

/// The kernel is gone, so no later request can succeed.
#[derive(Debug)]
pub struct Stopped(String);

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Kernel {
    /// Boots a machine on which programs can use `needed` bytes, and waits for its greeting.
    pub fn boot(options: &QemuOptions, needed: usize) -> Result<Kernel> {
        // The copy is aligned, as reading ELF requires.
        let image = options.kernel.as_deref().map_or_else(|| Ok(IMAGE.to_vec()), input::read)?;
        let ram = options.ram.unwrap_or(needed.saturating_add(SPARE_RAM).min(*RAM.end()));
        let table = log::table(&image).with_context(|| {
            let name = options.kernel.as_deref().map_or("the built-in image".into(), input::name);
            format!("{name} is not a Stillpoint kernel")
        })?;
        let (qemu, sockets) = Qemu::start(&image, ram)?;
        let watched = [sockets.serial.try_clone()?, sockets.network.try_clone()?];
        let (wire, log) = (Wire::new(sockets.network)?, Log::follow(table, sockets.log)?);
        let mut kernel = Kernel { qemu, serial: sockets.serial, wire, log };
        kernel.await_greeting(options.boot_timeout)?;
        kernel.log.watch(options.boot_timeout, watched);
        Ok(kernel)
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
    fn filter_on_the_wire(&mut self, packets: &[Packet]) -> Result<Filtered> {
        self.wire.send(packets).map_err(|_| self.post_mortem())?;
        let Filtered { verdicts, .. } = self.ask(Request::Verdicts(packets.len()))?;
        let count = verdicts.iter().filter(|&&verdict| verdict == Verdict::Tx).count();
        let transmitted = self.wire.receive(count).ok_or_else(|| self.post_mortem())?;
        Ok(Filtered { verdicts, transmitted })
    }
}

impl Machine for Kernel {
    fn request(&mut self, request: Request<'_>) -> Result<Reply> {
        let message = protocol::encode(&request)?;
        let response = self.exchange(&message).map_err(|_| self.post_mortem())?;
        self.log.catch_up();
        Ok(protocol::decode::<Response>(&response)??)
    }

    /// A capture can hold packets that no card carries, empty or huge. Those take the serial line.
    fn filter(&mut self, packets: Vec<Packet>) -> Result<Filtered> {
        let fits = |packet: &Packet| (1..=MAX_FRAME).contains(&packet.len());
        let mut all = Filtered::default();
        for packets in packets.chunk_by(|a, b| fits(a) == fits(b)) {
            let some = match fits(&packets[0]) {
                true => self.filter_on_the_wire(packets)?,
                false => self.ask(Request::Filter(packets.to_vec()))?,
            };
            all.verdicts.extend(some.verdicts);
            all.transmitted.extend(some.transmitted);
        }
        Ok(all)
    }
}
