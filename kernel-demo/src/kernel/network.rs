//! The virtio network card, and the buffers that it receives into.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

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
const BUFFER_SIZE: usize = HEADER_ROOM + MAX_FRAME + GROWTH_ROOM;
/// There is a queue's worth of buffers for each CPU, which bounds the packets that are on their way.
pub const BUFFER_BYTES_PER_CPU: usize = QUEUE_SIZE * BUFFER_SIZE;
const BROKEN: &str = "the network card works";

/// A frame in its receive buffer.
pub struct ReceivedFrame {
    buffer: Vec<u8>,
    start: usize,
    length: usize,
}

impl Frame for ReceivedFrame {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..][..self.length]
    }

    fn replace(&mut self, bytes: &[u8]) -> Result<(), RequestError> {
        let too_long = || RequestError::fault("the packet has outgrown the network card");
        let room = self.buffer[self.start..].get_mut(..bytes.len());
        room.ok_or_else(too_long)?.copy_from_slice(bytes);
        self.length = bytes.len();
        Ok(())
    }
}

/// The card, and the buffers that hold no frame.
pub struct Network {
    card: Box<VirtIONetRaw<Dma, DeviceSlot, QUEUE_SIZE>>,
    /// By the token under which the card holds the buffer.
    lent: Vec<Option<Vec<u8>>>,
    vacancies: usize,
    /// There are none while the card's queue has vacancies.
    spare: Vec<Vec<u8>>,
}

impl Network {
    /// Starts the card, with buffers for so many `cpus`.
    #[inline(never)]
    pub fn new(slot: DeviceSlot, cpus: usize) -> Self {
        let card = Box::new(VirtIONetRaw::new(slot).expect(BROKEN));
        let (lent, spare) = (vec![None; QUEUE_SIZE], Vec::new());
        let mut network = Network { card, lent, vacancies: QUEUE_SIZE, spare };
        (0..cpus * QUEUE_SIZE).for_each(|_| network.reuse(vec![0; BUFFER_SIZE]));
        network
    }

    /// Whether a frame has arrived. If not, the next one interrupts.
    pub fn has_input(&mut self) -> bool {
        self.card.ack_interrupt();
        self.card.poll_receive().is_some()
    }

    /// The next frame that has arrived. It has to be [released](Self::release).
    pub fn receive(&mut self) -> Option<ReceivedFrame> {
        let token = self.card.poll_receive()?;
        let mut buffer = self.lent[usize::from(token)].take().expect(BROKEN);
        // SAFETY: this is the buffer that was lent under the token.
        let (start, length) =
            unsafe { self.card.receive_complete(token, &mut buffer) }.expect(BROKEN);
        self.vacancies += 1;
        if let Some(spare) = self.spare.pop() {
            self.reuse(spare);
        }
        Some(ReceivedFrame { buffer, start, length })
    }

    /// Sends a frame back out.
    pub fn transmit(&mut self, frame: &mut ReceivedFrame) {
        self.card.send(frame.bytes()).expect(BROKEN);
    }

    /// Frees a frame's buffer for another.
    pub fn release(&mut self, frame: ReceivedFrame) {
        self.reuse(frame.buffer);
    }

    fn reuse(&mut self, mut buffer: Vec<u8>) {
        if self.vacancies == 0 {
            return self.spare.push(buffer);
        }
        // SAFETY: the bytes stay where they are, untouched, until the card gives them back.
        let token = unsafe { self.card.receive_begin(&mut buffer) }.expect(BROKEN);
        self.lent[usize::from(token)] = Some(buffer);
        self.vacancies -= 1;
    }
}
