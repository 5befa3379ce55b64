//! A packet in the host's memory, whose length a program may change.

use crate::protocol::{Packet, RequestError};

/// An Ethernet frame that a [`Supervisor`](crate::Supervisor) filters.
pub trait Frame {
    /// Its bytes, which most programs get in place.
    fn bytes(&mut self) -> &mut [u8];

    /// Makes it a copy of `bytes`, if it has the room.
    fn replace(&mut self, bytes: &[u8]) -> Result<(), RequestError>;
}

impl Frame for Packet {
    fn bytes(&mut self) -> &mut [u8] {
        self
    }

    fn replace(&mut self, bytes: &[u8]) -> Result<(), RequestError> {
        self.try_reserve_exact(bytes.len().saturating_sub(self.len()))?;
        self.clear();
        self.extend_from_slice(bytes);
        Ok(())
    }
}
