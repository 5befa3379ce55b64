//! The virtio network card, and the path of a packet through the XDP hook.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use stillpoint_bpf::Verdict;
use stillpoint_kernel::wire::MAX_FRAME;
use stillpoint_supervisor::Frame;
use stillpoint_supervisor::protocol::RequestError;
use virtio_drivers::device::net::VirtIONetRaw;

use crate::virtio::{DeviceSlot, Dma};

const QUEUE_SIZE: usize = 16;
/// Room for the device's own header before a frame.
const HEADER_ROOM: usize = 16;
/// How far the longest frame can grow. QEMU drops one that is 4 KiB longer.
const GROWTH_ROOM: usize = 2048;
const BROKEN: &str = "the network card works";

/// A frame in its receive buffer.
pub struct ReceivedFrame<'b> {
    room: &'b mut [u8],
    length: usize,
}

impl Frame for ReceivedFrame<'_> {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.room[..self.length]
    }

    fn replace(&mut self, bytes: &[u8]) -> Result<(), RequestError> {
        let too_long = || RequestError::fault("the packet has outgrown the network card");
        self.room.get_mut(..bytes.len()).ok_or_else(too_long)?.copy_from_slice(bytes);
        self.length = bytes.len();
        Ok(())
    }
}

/// The card, with a buffer for each place in its receive queue.
pub struct Network {
    card: Box<VirtIONetRaw<Dma, DeviceSlot, QUEUE_SIZE>>,
    /// By the token under which the card holds the buffer.
    buffers: Vec<Vec<u8>>,
}

impl Network {
    /// Starts the card, and lends it all the buffers.
    #[inline(never)]
    pub fn new(slot: DeviceSlot) -> Self {
        let card = Box::new(VirtIONetRaw::new(slot).expect(BROKEN));
        let mut network = Network { card, buffers: vec![Vec::new(); QUEUE_SIZE] };
        for _ in 0..QUEUE_SIZE {
            network.lend(vec![0; HEADER_ROOM + MAX_FRAME + GROWTH_ROOM]);
        }
        network
    }

    /// Whether a frame has arrived. If not, the next one interrupts.
    pub fn has_input(&mut self) -> bool {
        self.card.ack_interrupt();
        self.card.poll_receive().is_some()
    }

    /// Shows the next frame to `hook` in place, and sends it back out if that is the verdict.
    /// The kernel has no protocol stack, so a frame that passes ends here too.
    pub fn receive(
        &mut self,
        hook: impl FnOnce(&mut ReceivedFrame<'_>) -> Verdict,
    ) -> Option<Verdict> {
        let token = self.card.poll_receive()?;
        let mut buffer = core::mem::take(&mut self.buffers[usize::from(token)]);
        // SAFETY: this is the buffer that was lent under the token.
        let (start, length) =
            unsafe { self.card.receive_complete(token, &mut buffer) }.expect(BROKEN);
        let mut frame = ReceivedFrame { room: &mut buffer[start..], length };
        let verdict = hook(&mut frame);
        if verdict == Verdict::Transmit {
            self.card.send(frame.bytes()).expect(BROKEN);
        }
        self.lend(buffer);
        Some(verdict)
    }

    fn lend(&mut self, mut buffer: Vec<u8>) {
        // SAFETY: the bytes stay where they are, untouched, until the card gives them back.
        let token = unsafe { self.card.receive_begin(&mut buffer) }.expect(BROKEN);
        self.buffers[usize::from(token)] = buffer;
    }
}
