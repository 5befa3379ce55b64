//! The argument of a direct helper that may resize the packet.

use core::fmt;
use core::ops::Range;

use super::direct::Registers;
use super::direct::sealed::Argument;
use super::{Bytes, BytesMut, ContextRef};
use crate::host::PacketBounds;
use crate::host::input::RunningInput;
use crate::model::{BYTES_PER_FUEL, DirectFrame, FaultKind, Parameter, STEP, Signal, Trap};

/// The entry's context as the argument of a [direct helper](crate::Helpers::add_direct) that may resize its
/// packet. Anything else there is a `bad pointer`.
pub struct PacketMut<'c> {
    input: &'c mut RunningInput,
    frame: &'c DirectFrame,
    signal: &'c Signal,
}

#[allow(unsafe_code)]
impl Argument for PacketMut<'_> {
    type For<'c> = PacketMut<'c>;
    const KIND: Parameter = Parameter::Packet;

    #[inline(always)]
    unsafe fn get<'c>(registers: &Registers<'c>, _: usize) -> PacketMut<'c> {
        // A helper that has resized a packet and then failed may have left that here.
        registers.frame.packet.set(0);
        let Registers { frame, signal, .. } = *registers;
        // SAFETY: a signature that has this argument has no other that reaches the input.
        PacketMut { input: unsafe { &mut *registers.input.as_ptr() }, frame, signal }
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
        Ok(unsafe { BytesMut::new(self.input.packet().buffer) })
    }

    /// Takes the fuel for so many bytes, and gives what can cancel the work on them. The run looks at what is left
    /// when the helper has returned.
    #[inline(always)]
    fn pay_for(&self, len: usize) -> &Signal {
        self.frame.fuel.update(|fuel| fuel.saturating_sub_unsigned(len as u64 / BYTES_PER_FUEL));
        if len > STEP { self.signal.for_work(self.frame.fuel.get(), 0) } else { self.signal }
    }

    /// Copies the bytes `from` of the buffer to the offset `to`. That takes fuel, and can be cancelled.
    #[inline(always)]
    pub fn copy_within(&self, from: Range<usize>, to: usize) -> Result<(), Trap> {
        let (buffer, len) = (self.buffer()?, from.len());
        let source = buffer.as_bytes().part(from.start as u64, len as u64)?;
        let target = buffer.part(to as u64, len as u64)?;
        Ok(copy_in_steps(source, target, self.pay_for(len))?)
    }

    /// Makes these bytes of the buffer zeros, in the same way.
    #[inline(always)]
    pub fn clear(&self, bytes: Range<usize>) -> Result<(), Trap> {
        let target = self.buffer()?.part(bytes.start as u64, bytes.len() as u64)?;
        Ok(clear_in_steps(target, self.pay_for(bytes.len()))?)
    }

    /// As [`Scope::resize_packet`](crate::Scope::resize_packet).
    #[inline(always)]
    pub fn resize(&mut self, bounds: PacketBounds) -> Result<(), Trap> {
        let (address, len, _) = self.input.resize(bounds)?.parts();
        self.frame.packet.set(address);
        self.frame.packet_len.set(len);
        Ok(())
    }
}

// These take no `PacketMut` and give no `Trap`, so that a helper keeps both in registers on its usual path.

fn copy_in_steps(from: Bytes, to: BytesMut, signal: &Signal) -> Result<(), FaultKind> {
    let is_backwards = to.as_bytes().as_ptr().addr() > from.as_ptr().addr();
    let copied = signal.in_directed_steps(0..from.len(), is_backwards, |step| {
        let (at, len) = (step.start as u64, step.len() as u64);
        let parts = to.part(at, len).and_then(|to| Ok((to, from.part(at, len)?)));
        parts.map(|(to, from)| to.copy_from(from)).expect("each step is inside both");
    });
    copied.map_err(|trap| trap.kind)
}

fn clear_in_steps(bytes: BytesMut, signal: &Signal) -> Result<(), FaultKind> {
    let cleared = signal.in_steps(0..bytes.as_bytes().len(), |step| {
        bytes.part(step.start as u64, step.len() as u64).expect("each step is inside").fill(0)
    });
    cleared.map_err(|trap| trap.kind)
}

impl fmt::Debug for PacketMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PacketMut").field(&self.input.packet().bounds).finish()
    }
}
