//! What `run`, `boot` and the shell talk to: an engine in this process, or one in the kernel.

use anyhow::{Result, bail};
use stillpoint_kernel::protocol::{Action, Filtered, MapContents, Packet, Reply, Request};

/// Packets that are gathered, to be sent at once.
#[derive(Default)]
pub struct Batch {
    packets: Vec<Packet>,
    bytes: usize,
}

impl Batch {
    pub fn push(&mut self, packet: Packet) {
        self.bytes += packet.len();
        self.packets.push(packet);
    }

    pub fn is_full(&self) -> bool {
        self.packets.len() >= 1024 || self.bytes >= 16 << 20
    }

    pub fn take(&mut self) -> Vec<Packet> {
        std::mem::take(self).packets
    }
}

/// Something that serves requests.
pub trait Machine {
    /// The reply to `request`. A `Failure` is the error that the engine gave.
    fn request(&mut self, request: Request<'_>) -> Result<Reply>;

    /// Brings `packets` to the XDP hook.
    fn filter(&mut self, packets: Vec<Packet>) -> Result<Filtered> {
        self.ask(Request::Filter(packets))
    }

    /// The reply to `request`, which the protocol says is a `T`.
    fn ask<T: TryFrom<Reply>>(&mut self, request: Request<'_>) -> Result<T> {
        match self.request(request)?.try_into() {
            Ok(answer) => Ok(answer),
            Err(_) => bail!("the kernel's reply does not fit the request"),
        }
    }

    /// Does something with the program called `name`.
    fn act<T: TryFrom<Reply>>(&mut self, name: &str, action: Action<'_>) -> Result<T> {
        self.ask(Request::Program(name, action))
    }
}

/// The entries of `map`, each as `NAME:KEY=VALUE`, in the order of their keys.
pub fn entry_lines(map: &MapContents) -> Vec<String> {
    let line = |(key, value)| format!("{}:{}={}", map.name, hex::encode(key), hex::encode(value));
    let mut lines: Vec<String> = map.entries().map(line).collect();
    lines.sort();
    lines
}
