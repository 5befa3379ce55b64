//! The serial line to the host, a virtio console, which carries the messages of `wire`.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::{array, iter};

use stillpoint_kernel::wire::{GREETING, KernelResponse, Length, PIECE};
use stillpoint_supervisor::protocol;
use virtio_drivers::device::console::VirtIOConsole;

use crate::sleep;
use crate::virtio::{DeviceSlot, Dma};

const BROKEN: &str = "the serial line works";

/// The kernel's end of the line.
pub struct Serial(VirtIOConsole<Dma, DeviceSlot>);

impl Serial {
    /// Starts the device, and greets the host.
    #[inline(never)]
    pub fn new(slot: DeviceSlot) -> Self {
        let mut console = VirtIOConsole::new(slot).expect(BROKEN);
        console.send_bytes(&GREETING).expect(BROKEN);
        Serial(console)
    }

    /// Whether a byte has arrived. If not, the next one interrupts.
    pub fn has_input(&mut self) -> bool {
        self.0.ack_interrupt().expect(BROKEN);
        self.0.recv(false).expect(BROKEN).is_some()
    }

    /// Waits for a whole message. One that does not fit in memory is skipped.
    pub fn receive(&mut self) -> Result<Vec<u8>, TryReserveError> {
        let length = Length::from_le_bytes(array::from_fn(|_| self.read_byte())) as usize;
        let bytes = iter::repeat_with(|| self.read_byte()).take(length);
        let mut message = Vec::new();
        match message.try_reserve_exact(length) {
            Ok(()) => message.extend(bytes),
            Err(error) => {
                bytes.for_each(drop);
                return Err(error);
            }
        }
        Ok(message)
    }

    /// Sends `response`, at the pace at which the host takes it.
    #[inline(never)]
    pub fn send(&mut self, response: &KernelResponse) {
        let message = protocol::encode(response)
            .or_else(|error| protocol::encode(&KernelResponse::Err(error)))
            .expect("the kernel's reserve holds a refusal");
        self.0.send_bytes(&(message.len() as Length).to_le_bytes()).expect(BROKEN);
        for (index, piece) in message.chunks(PIECE).enumerate() {
            if index > 0 {
                self.read_byte();
            }
            self.0.send_bytes(piece).expect(BROKEN);
        }
    }

    fn read_byte(&mut self) -> u8 {
        loop {
            match self.0.recv(true).expect(BROKEN) {
                Some(byte) => return byte,
                None => sleep::unless(|| self.has_input()),
            }
        }
    }
}
