//! The argument of a direct helper that may resize the packet.

use core::fmt;

use super::direct::Registers;
use super::direct::sealed::Argument;
use super::{BytesMut, ContextRef};
use crate::host::PacketBounds;
use crate::host::input::RunningInput;
use crate::model::{DirectFrame, FaultKind, Parameter, Trap};

/// The entry's context as the argument of a [direct helper](crate::Helpers::add_direct) that may resize its
/// packet. Anything else there is a `bad pointer`.
pub struct PacketMut<'c> {
    input: &'c mut RunningInput,
    frame: &'c DirectFrame,
}

#[allow(unsafe_code)]
impl Argument for PacketMut<'_> {
    type For<'c> = PacketMut<'c>;
    const KIND: Parameter = Parameter::Packet;

    #[inline(always)]
    unsafe fn get<'c>(registers: &Registers<'c>, _: usize) -> PacketMut<'c> {
        // A helper that has resized a packet and then failed may have left that here.
        registers.frame.packet.set(None);
        // SAFETY: a signature that has this argument has no other that reaches the input.
        PacketMut { input: unsafe { &mut *registers.input.as_ptr() }, frame: registers.frame }
    }
}

impl PacketMut<'_> {
    /// The context, and the packet as it is now.
    #[inline]
    pub fn context(&self) -> ContextRef<'_> {
        ContextRef(self.input)
    }

    /// All of the packet's buffer, unless the packet is `read-only`.
    #[inline]
    pub fn buffer(&self) -> Result<BytesMut<'_>, Trap> {
        self.context().packet_mut().ok_or(FaultKind::ReadOnly)?;
        #[allow(unsafe_code)]
        // SAFETY: the input suits its layout, so the call has such a buffer borrowed mutably.
        Ok(unsafe { BytesMut::new(self.input.packet.buffer) })
    }

    /// As [`Scope::resize_packet`](crate::Scope::resize_packet).
    #[inline]
    pub fn resize(&mut self, bounds: PacketBounds) -> Result<(), Trap> {
        self.input.resize(bounds).map(|bytes| self.frame.packet.set(Some(bytes)))
    }
}

impl fmt::Debug for PacketMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PacketMut").field(&self.input.packet.bounds).finish()
    }
}
