//! Calling an instance.
//!
//! The general call checks its input against the entry's context, and keeps it where helpers find it. A
//! call of compiled code that is given only bytes, as the call before it was for the same entry, takes a *shortcut* past all that.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::input::{RawPacket, RunningInput};
use super::instance::AnyEngine;
use super::{Entry, Input, Instance, Packet};
#[cfg(feature = "fast")]
use crate::model::PACKET_ADDRESS;
use crate::model::limits::MAX_PACKET_BYTES;
use crate::model::{EntryPoint, Fault, FaultKind, LentMemory, PacketPointer};
use crate::run::engine::EntryLoans;

/// What a call of one entry needs, if it is given only bytes.
pub(super) struct Shortcut {
    entry: usize,
    /// The low half of the pointer to the packet's end, in the instance's own context. The others do not
    /// change. If the bytes are plain memory it is a word that nothing reads, which saves a test.
    end: NonNull<[u8; 4]>,
}

// SAFETY: it points into the instance that has it.
unsafe impl Send for Shortcut {}

impl Shortcut {
    pub const NONE: Shortcut = Shortcut { entry: usize::MAX, end: NonNull::dangling() };
}

impl<'a, C: 'a> Instance<'a, C> {
    /// Calls the program's first entry. See [`call`](Self::call).
    #[inline(always)]
    pub fn run(&mut self, memory: &mut [u8]) -> Result<u64, Fault> {
        self.call(Entry(0), memory)
    }

    /// Calls one of the program's entries and gives `r0`, or the status that it passes to `exit`.
    ///
    /// `memory` is lent until it returns. If the entry's context points into a packet, as an XDP program's
    /// does, it is that packet, and the context is the [instance's own](Self::own_context). Otherwise it
    /// is the context, which unless the host has described another is plain memory.
    #[inline(always)]
    pub fn call(&mut self, entry: Entry, memory: &mut [u8]) -> Result<u64, Fault> {
        #[cfg(feature = "fast")]
        if entry.0 == self.shortcut.entry && memory.len() <= MAX_PACKET_BYTES {
            // SAFETY: there is a shortcut only while the last call was of this entry in compiled code, with the
            // instance's own context if it had a packet. That and the bytes are borrowed until this one returns.
            let result = unsafe {
                let AnyEngine::Native(engine) = &mut self.engine else {
                    core::hint::unreachable_unchecked()
                };
                self.shortcut
                    .end
                    .write(((PACKET_ADDRESS + memory.len() as u64) as u32).to_le_bytes());
                engine.run_again(LentMemory::new(memory.into(), true), &mut self.host)
            };
            return result.map_or_else(|| self.native_fault(entry.0), Ok);
        }
        self.call_slowly(entry, memory)
    }

    /// Calls an entry with each of `packets` in turn, as [`call`](Self::call) does, and gives each to `done`
    /// with its result. A fault ends only its own call.
    #[inline]
    pub fn call_each<P: AsMut<[u8]>>(
        &mut self,
        entry: Entry,
        packets: impl IntoIterator<Item = P>,
        mut done: impl FnMut(P, Result<u64, Fault>),
    ) {
        for mut packet in packets {
            let result = self.call(entry, packet.as_mut());
            done(packet, result);
        }
    }

    /// Makes the general call, and leaves a shortcut for the next if there can be one.
    #[inline(never)]
    fn call_slowly(&mut self, entry: Entry, memory: &mut [u8]) -> Result<u64, Fault> {
        let code = &self.host.program.code;
        let Some(index) = code.entries.get(entry.0).map(|entry| entry.context) else {
            return Err(bad_input());
        };
        let (layout, len) = (code.contexts[index], memory.len().min(MAX_PACKET_BYTES));
        let result = match layout.has_packet() {
            true => self.call_with(entry, Input::packet(&mut Packet::new(memory, 0..len))),
            false => self.call_with(entry, Input::writable(memory)),
        };
        if layout.needs_setting_up {
            return result;
        }
        let own = NonNull::from(&mut *self.own_contexts[index]).cast::<u8>();
        let end = layout.fields().find(|field| field.to == PacketPointer::End);
        let is_lean = !self.needs_general_call && !matches!(self.engine, AnyEngine::Interp(_));
        if result.is_ok() && is_lean && (end.is_some() || layout.size.is_none()) {
            // SAFETY: the instance's own context has all the fields, or else a word to spare.
            let end = unsafe { own.add(end.map_or(0, |end| end.offset.into())) }.cast();
            self.shortcut = Shortcut { entry: entry.0, end };
        }
        result
    }

    /// Calls an entry with a context of the host's, a packet that has room to grow, or both. If the
    /// `input` does not suit the entry's context, that is the fault `bad input`.
    pub fn call_with(&mut self, entry: Entry, input: Input<'_>) -> Result<u64, Fault> {
        let code = &self.host.program.code;
        let &EntryPoint { kind, context: index, .. } =
            code.entries.get(entry.0).ok_or_else(bad_input)?;
        let (layout, packet) = (code.contexts[index], input.packet.as_deref().copied());
        self.shortcut = Shortcut::NONE;
        let (context, is_writable) =
            input.context.unwrap_or_else(|| (NonNull::from(&mut *self.own_contexts[index]), true));
        let size = layout.size.map_or(context.len(), |size| size as usize);
        let suits = size <= context.len()
            && (is_writable || !layout.is_written())
            && packet.map_or(!layout.has_packet(), |it| layout.has_packet() && it.suits(&layout));
        if !suits {
            return Err(bad_input());
        }
        let (context, packet) = (
            NonNull::slice_from_raw_parts(context.cast(), size),
            packet.unwrap_or(RawPacket::EMPTY),
        );
        self.host.state.input = RunningInput { kind, layout, context, packet };
        self.host.state.input.fill_pointers();
        // SAFETY: the input has both borrowed until the call returns, and suits the layout.
        let [context, bytes] = [context, packet.bytes_from(packet.bounds.metadata)]
            .map(|it| unsafe { LentMemory::new(it, true) });
        let result = self.enter(entry.0, EntryLoans { context, packet: bytes });
        if let Some(packet) = input.packet {
            packet.bounds = self.host.state.input.packet.bounds;
        }
        self.host.release_held();
        if self.has_plugged_maps {
            self.host.maps.end_loans();
        }
        result
    }

    fn enter(&mut self, entry: usize, loans: EntryLoans) -> Result<u64, Fault> {
        match &mut self.engine {
            #[cfg(feature = "fast")]
            AnyEngine::Native(engine) => engine
                .run(entry, loans, &mut self.host)
                .map_or_else(|| self.native_fault(entry), Ok),
            AnyEngine::Interp(engine) => {
                engine.run(entry, loans, &mut self.host).or_else(|fault| self.stopped(fault))
            }
        }
    }

    #[cfg(feature = "fast")]
    #[cold]
    fn native_fault(&mut self, entry: usize) -> Result<u64, Fault> {
        let AnyEngine::Native(engine) = &mut self.engine else { unreachable!() };
        let fault = engine.fault(entry);
        self.stopped(fault)
    }

    /// The outcome of a run that did not return. A request to cancel stands until it has stopped one.
    #[cold]
    fn stopped(&self, fault: Fault) -> Result<u64, Fault> {
        if fault.kind() == FaultKind::Timeout {
            self.host.state.canceller.clear();
        }
        fault.trap.exit_status.map(|status| status as u64).ok_or(fault)
    }
}

#[cold]
fn bad_input() -> Fault {
    Fault::new(FaultKind::BadInput.into())
}
