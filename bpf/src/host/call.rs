//! Calling an instance.
//!
//! The general call checks its input against the entry's context, fills in that context's pointers, and tells the
//! engine of both. A call of compiled code that brings no context, as the call before it did for the same entry, takes
//! a *shortcut*: it stores only what differs from packet to packet.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::input::{RawPacket, pointer_to_end};
use super::instance::AnyEngine;
use super::{Entry, Input, Instance, Packet};
use crate::model::limits::MAX_PACKET_BYTES;
use crate::model::{EntryPoint, Fault, FaultKind, LentMemory};
use crate::run::engine::EntryLoans;

/// What a program's calls need besides their engine.
#[derive(Clone, Copy)]
pub(super) struct CallNeeds {
    /// Whether a helper looks at the context or at where the packet is.
    pub sees_input: bool,
    /// Whether a call may end with a lock or a record.
    pub may_hold: bool,
    /// Those have to hear that a call has ended.
    pub has_plugged_maps: bool,
}

/// What the next call of an entry needs, if it brings no context.
pub(super) struct Shortcut {
    /// That entry, if it can be called with bare bytes, and if it can with a [plain](RawPacket::is_plain) packet.
    for_bytes: usize,
    for_packet: usize,
    /// The low half of the pointer to the packet's end, in the instance's own context. The others do not
    /// change. If the bytes are plain memory it is a word that nothing reads, which saves a test.
    end: NonNull<[u8; 4]>,
}

// SAFETY: it points into the instance that has it.
unsafe impl Send for Shortcut {}

/// No entry has this index.
const NO_ENTRY: usize = usize::MAX;

impl Shortcut {
    pub const NONE: Shortcut =
        Shortcut { for_bytes: NO_ENTRY, for_packet: NO_ENTRY, end: NonNull::dangling() };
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
        if cfg!(feature = "fast")
            && entry.0 == self.shortcut.for_bytes
            && memory.len() <= MAX_PACKET_BYTES
        {
            // SAFETY: it has the shortcut, the bytes are borrowed until it returns, and no helper looks for them.
            let result = unsafe { self.take_shortcut(memory.into()) };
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

    /// Gives the result, unless there is a [fault](Self::native_fault).
    ///
    /// # Safety
    /// There is a shortcut. The bytes are writable, not too many for a packet, and borrowed until this returns.
    #[inline(always)]
    unsafe fn take_shortcut(&mut self, bytes: NonNull<[u8]>) -> Option<u64> {
        // SAFETY: there is a shortcut only while the last call was of its entry in compiled code, with the instance's
        // own context if it had a packet, and has left all but one of its pointers at the packet's start.
        unsafe {
            self.shortcut.end.write(pointer_to_end(bytes.len()));
            match &mut self.engine {
                #[cfg(feature = "fast")]
                AnyEngine::Native(engine) => {
                    engine.run_again(LentMemory::new(bytes, true), &mut self.host)
                }
                AnyEngine::Interp(_) => core::hint::unreachable_unchecked(),
            }
        }
    }

    pub(super) fn forget_shortcut(&mut self) {
        self.shortcut = Shortcut::NONE;
    }

    /// Whether a call with this packet and no context can take the shortcut.
    #[inline(always)]
    fn has_shortcut(&self, entry: Entry, packet: &RawPacket) -> bool {
        cfg!(feature = "fast") && entry.0 == self.shortcut.for_packet && packet.is_plain()
    }

    /// Calls an entry with a packet by the shortcut, if there is one, and otherwise has `call` do it.
    #[inline(always)]
    pub(crate) fn call_packet<'p>(
        &mut self,
        entry: Entry,
        packet: &mut Packet<'p>,
        call: impl FnOnce(&mut Self, &mut Packet<'p>) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        match self.has_shortcut(entry, &packet.raw) {
            // SAFETY: it has one.
            true => unsafe { self.call_by_shortcut(entry, &mut packet.raw) },
            false => call(self, packet),
        }
    }

    /// # Safety
    /// It [has that](Self::has_shortcut).
    #[inline(always)]
    unsafe fn call_by_shortcut(
        &mut self,
        entry: Entry,
        packet: &mut RawPacket,
    ) -> Result<u64, Fault> {
        let bytes = packet.bytes_from(packet.bounds.data);
        // SAFETY: the packet is plain, and is borrowed until this returns.
        let result = unsafe {
            self.host.state.input.set_packet(packet.into());
            self.take_shortcut(bytes)
        };
        match result {
            Some(bits) if !self.host.state.input.needs_cleanup => Ok(bits),
            _ => self.end_shortcut(entry, result),
        }
    }

    #[inline(never)]
    fn end_shortcut(&mut self, entry: Entry, result: Option<u64>) -> Result<u64, Fault> {
        self.clean_up();
        if self.host.state.input.packet().has_metadata() {
            self.forget_shortcut();
        }
        result.map_or_else(|| self.native_fault(entry.0), Ok)
    }

    #[inline(never)]
    fn call_slowly(&mut self, entry: Entry, memory: &mut [u8]) -> Result<u64, Fault> {
        let code = &self.host.program.code;
        let index = code.entries.get(entry.0).ok_or_else(bad_input)?.context;
        let (layout, len) = (&code.contexts[index], memory.len().min(MAX_PACKET_BYTES));
        if layout.has_packet() {
            return self.call_with(entry, Input::packet(&mut Packet::new(memory, 0..len)));
        }
        let is_plain = layout.size.is_none();
        let result = self.call_generally(entry, Input::writable(memory));
        if is_plain && result.is_ok() {
            // The instance's own context is a word to spare.
            let spare = NonNull::from(&mut *self.own_contexts[index]).cast();
            self.leave_shortcut(NO_ENTRY, spare);
        }
        result
    }

    /// For the entry that has just returned.
    fn leave_shortcut(&mut self, for_packet: usize, end: NonNull<[u8; 4]>) {
        if !matches!(self.engine, AnyEngine::Interp(_)) {
            let (needs, input) = (self.needs, &mut self.host.state.input);
            input.needs_cleanup = needs.may_hold || needs.has_plugged_maps;
            let for_bytes =
                if needs.sees_input || input.needs_cleanup { NO_ENTRY } else { input.entry };
            self.shortcut = Shortcut { for_bytes, for_packet, end };
        }
    }

    /// Calls an entry with a context of the host's, a packet that has room to grow, or both. If the
    /// `input` does not suit the entry's context, that is the fault `bad input`.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn call_with(&mut self, entry: Entry, input: Input<'_>) -> Result<u64, Fault> {
        match input {
            Input { context: None, packet: Some(packet), .. }
                if self.has_shortcut(entry, packet) =>
            {
                // SAFETY: it has one.
                unsafe { self.call_by_shortcut(entry, packet) }
            }
            _ => self.call_generally(entry, input),
        }
    }

    #[inline]
    fn clean_up(&mut self) {
        self.host.release_held();
        if self.needs.has_plugged_maps {
            self.host.maps.end_loans();
        }
    }

    #[inline(never)]
    pub(crate) fn call_generally(&mut self, entry: Entry, input: Input<'_>) -> Result<u64, Fault> {
        self.forget_shortcut();
        let (code, running) = (&self.host.program.code, &mut self.host.state.input);
        let &EntryPoint { kind, context: index, .. } =
            code.entries.get(entry.0).ok_or_else(bad_input)?;
        if running.entry != entry.0 {
            running.select(entry.0, kind, &code.contexts[index]);
        }
        let (layout, has_own_context) = (&running.layout, input.context.is_none());
        let (context, is_writable) =
            input.context.unwrap_or_else(|| (NonNull::from(&mut *self.own_contexts[index]), true));
        let size = layout.size.map_or(context.len(), |size| size as usize);
        let suits = size <= context.len()
            && (is_writable || !layout.is_written())
            && input.packet.is_some() == layout.has_packet()
            && input.packet.as_ref().is_none_or(|it| it.suits(layout));
        if !suits {
            return Err(bad_input());
        }
        let mut none = RawPacket::EMPTY;
        let packet = NonNull::from(input.packet.unwrap_or(&mut none));
        running.context = NonNull::slice_from_raw_parts(context.cast(), size);
        // SAFETY: the input has both borrowed until the call returns, and suits the layout.
        let context = unsafe {
            running.set_packet(packet);
            LentMemory::new(running.context, true)
        };
        running.fill_pointers();
        let loans = EntryLoans { context, packet: running.lent_packet() };
        let result = self.enter(entry.0, loans);
        self.clean_up();

        let running = &self.host.state.input;
        if has_own_context
            && result.is_ok()
            && let Some(end) = running.end_field.filter(|_| !running.packet().has_metadata())
        {
            // SAFETY: the instance's own context has all the fields.
            self.leave_shortcut(entry.0, unsafe { running.context.byte_add(end.into()) }.cast());
        }
        result
    }

    #[inline(always)]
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

    #[cold]
    fn native_fault(&mut self, entry: usize) -> Result<u64, Fault> {
        match &mut self.engine {
            #[cfg(feature = "fast")]
            AnyEngine::Native(engine) => {
                let fault = engine.fault(entry);
                self.stopped(fault)
            }
            AnyEngine::Interp(_) => unreachable!("entry {entry} was interpreted"),
        }
    }

    /// The outcome of a run that did not return. A request to cancel stands until it has stopped one.
    #[cold]
    fn stopped(&self, fault: Fault) -> Result<u64, Fault> {
        if fault.kind() == FaultKind::Timeout {
            self.host.state.canceller.clear();
        }
        fault.trap.exit_status().ok_or(fault)
    }
}

#[cold]
fn bad_input() -> Fault {
    Fault::new(FaultKind::BadInput.into())
}
