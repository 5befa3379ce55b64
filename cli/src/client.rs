//! How `run`, `boot` and the shell talk to a supervisor: one in this process, or the kernel's.

use anyhow::Result;
use stillpoint_supervisor::protocol::{
    Action, Filtered, Packet, Reply, Request, RequestError, RequestErrorKind, Response,
};

/// The way to a supervisor.
pub trait Client {
    /// The supervisor's response. An error means that the supervisor could not be reached.
    fn request(&mut self, request: Request<'_>) -> Result<Response>;

    /// Brings `packets` to the programs that are attached to packets.
    fn filter(&mut self, packets: Vec<Packet>) -> Result<Filtered> {
        self.ask(Request::Filter(packets))
    }

    /// The reply to `request`, which the protocol says is a `T`.
    fn ask<T: TryFrom<Reply, Error = RequestError>>(&mut self, request: Request<'_>) -> Result<T> {
        Ok(self.request(request)?.map_err(with_advice)?.try_into()?)
    }

    /// Does something with the program called `name`.
    fn act<T>(&mut self, name: &str, action: Action<'_>) -> Result<T>
    where
        T: TryFrom<Reply, Error = RequestError>,
    {
        self.ask(Request::Program(name, action))
    }
}

/// Adds what to do about `error`, in terms of the command's options.
fn with_advice(mut error: RequestError) -> RequestError {
    match &error.kind {
        RequestErrorKind::NeedsPackets => {
            error.message += ": give it packets, with --pcap or by attaching it";
        }
        RequestErrorKind::WouldLoseEntries(map) => {
            error.message += &format!(". `--discard {map}` lets them go");
        }
        RequestErrorKind::Fault | RequestErrorKind::Refused => {}
    }
    error
}

/// Whether `error` is a program's fault, and not a refusal or a failure of the machine.
pub fn is_fault(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(RequestError { kind: RequestErrorKind::Fault, .. }))
}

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
