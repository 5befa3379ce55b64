//! The virtio network card, and the path of a packet through the XDP hook.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use stillpoint_bpf::Verdict;
use stillpoint_kernel::wire::MAX_FRAME;
use virtio_drivers::device::net::VirtIONetRaw;

use crate::virtio::{DeviceSlot, Dma};

const QUEUE_SIZE: usize = 16;
/// Room for the device's own header before a frame.
const HEADER_ROOM: usize = 16;
const BROKEN: &str = "the network card works";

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
            network.lend(vec![0; HEADER_ROOM + MAX_FRAME]);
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
    pub fn receive(&mut self, hook: impl FnOnce(&mut [u8]) -> Verdict) -> Option<Verdict> {
        let token = self.card.poll_receive()?;
        let mut buffer = core::mem::take(&mut self.buffers[usize::from(token)]);
        // SAFETY: this is the buffer that was lent under the token.
        let (start, length) =
            unsafe { self.card.receive_complete(token, &mut buffer) }.expect(BROKEN);
        let frame = &mut buffer[start..start + length];
        let verdict = hook(frame);
        if verdict == Verdict::Transmit {
            self.card.send(frame).expect(BROKEN);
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
