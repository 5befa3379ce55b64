//! One instance of an eBPF program, and how it is called.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use stillpoint_bpf::{Canceller, Entry, EntryKind, Fault, Packet};

use super::EbpfInstance;
use super::events::EventReader;
use crate::environment::{Environment, supervised};
use crate::frame::Frame;
use crate::output::DeferredOutput;
use crate::program::{CallResult, PacketInstance, Usage};
use crate::protocol::{RequestError, zeros};

/// An instance, with all else that its calls change.
pub struct CpuInstance<E: 'static> {
    pub instance: Box<EbpfInstance<E>>,
    canceller: Canceller<'static>,
    events: EventReader,
    resizes_packets: bool,
    /// Where a packet has room to grow. It holds nothing but what this instance has seen before.
    buffer: Vec<u8>,
    usage: Usage,
}

impl<E: Environment> CpuInstance<E> {
    pub fn new(instance: Box<EbpfInstance<E>>, events: EventReader) -> Self {
        CpuInstance {
            canceller: instance.canceller(),
            resizes_packets: instance.program().resizes_packets(),
            instance,
            events,
            buffer: Vec::new(),
            usage: Usage::default(),
        }
    }

    pub fn set_time(&mut self, time: Duration) {
        self.instance.context_mut().state.time = Some(time);
    }

    pub fn call_with_memory(
        &mut self,
        entry: Entry,
        bytes: &mut [u8],
        timeout: Option<Duration>,
    ) -> CallResult {
        let mut output = DeferredOutput::shown_at_once(self.instance.context().environment);
        self.supervise(timeout, &mut output, |instance| instance.call(entry, bytes))
    }

    fn call_with_frame(
        &mut self,
        entry: Entry,
        frame: &mut dyn Frame,
        timeout: Option<Duration>,
        output: &mut DeferredOutput,
    ) -> CallResult {
        let kind = self.instance.program().kind(entry).expect("the entry is this program's");
        self.instance.context_mut().state.tunnel = None;
        if self.resizes_packets {
            return self.call_with_room((entry, kind), frame, timeout, output);
        }
        let bytes = frame.bytes();
        if kind == EntryKind::Xdp {
            return self.supervise(timeout, output, |instance| instance.call(entry, bytes));
        }
        let all = 0..bytes.len();
        let mut packet = Packet::new(bytes, all);
        self.supervise(timeout, output, |instance| instance.call_frame(entry, &mut packet))
    }

    /// Calls `entry` with a copy of `frame` that can grow as far as in Linux, and copies that back.
    fn call_with_room(
        &mut self,
        (entry, kind): (Entry, EntryKind),
        frame: &mut dyn Frame,
        timeout: Option<Duration>,
        output: &mut DeferredOutput,
    ) -> CallResult {
        let bytes = frame.bytes();
        let size = Packet::buffer_size(kind, bytes.len());
        let data = Packet::HEADROOM..Packet::HEADROOM + bytes.len();
        let mut buffer = mem::take(&mut self.buffer);
        if buffer.len() < size {
            buffer = zeros(size)?;
        }
        // A packet that grows at its start shows what is there.
        buffer[..data.start].fill(0);
        buffer[data.clone()].copy_from_slice(bytes);
        let mut packet = Packet::new(&mut buffer[..size], data);
        let result =
            self.supervise(timeout, output, |instance| instance.call_frame(entry, &mut packet));
        let copied = frame.replace(packet.data().expect("helpers keep a packet in its buffer"));
        self.buffer = buffer;
        result.and_then(|result| copied.map(|()| result))
    }

    /// Makes `call` within its timeout, and takes the records that it leaves.
    fn supervise(
        &mut self,
        timeout: Option<Duration>,
        output: &mut DeferredOutput,
        mut call: impl FnMut(&mut EbpfInstance<E>) -> Result<u64, Fault>,
    ) -> CallResult {
        let CpuInstance { instance, canceller, events, .. } = self;
        let environment = instance.context().environment;
        let result = supervised(environment, timeout, &|| canceller.cancel(), || call(instance));
        if timeout.is_some() {
            // A cancel that came too late for this call must not stop the next.
            canceller.clear();
        }
        events.read(instance, output);
        result.map_err(|fault| RequestError::fault(instance.program().explain(&fault)))
    }
}

impl<E: Environment> PacketInstance for CpuInstance<E> {
    fn call(
        &mut self,
        entry: usize,
        frame: &mut dyn Frame,
        time: Option<Duration>,
        timeout: Option<Duration>,
        output: &mut DeferredOutput,
    ) -> CallResult {
        if let Some(time) = time {
            self.set_time(time);
        }
        let result = self.call_with_frame(Entry::at(entry), frame, timeout, output);
        self.usage.count(result)
    }

    fn usage(&mut self) -> &mut Usage {
        &mut self.usage
    }
}
