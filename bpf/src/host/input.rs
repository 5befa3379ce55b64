//! What a host gives one call: a context, and the packet that its fields point into.

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;

use crate::model::limits::MAX_PACKET_BYTES;
use crate::model::{
    ContextLayout, EntryKind, FaultKind, LentMemory, PACKET_ADDRESS, PacketPointer, Trap,
};

/// Where a packet is in its buffer: `metadata <= data <= end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PacketBounds {
    /// The start of the metadata, which is that of the data if there is none.
    pub metadata: usize,
    /// The start of the data.
    pub data: usize,
    /// Just past its last byte.
    pub end: usize,
}

/// A packet in a buffer that may have room at both ends, for helpers that resize it.
///
/// ```
/// # use stillpoint_bpf::Packet;
/// let mut buffer = [0, 0, 7, 8, 9, 0];
/// assert_eq!(Packet::new(&mut buffer, 2..5).data(), Some(&[7, 8, 9][..]));
/// ```
#[derive(Debug)]
pub struct Packet<'p> {
    pub(super) raw: RawPacket,
    buffer: PhantomData<&'p mut [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RawPacket {
    pub buffer: NonNull<[u8]>,
    pub bounds: PacketBounds,
    pub is_writable: bool,
}

impl RawPacket {
    pub const EMPTY: RawPacket = RawPacket {
        buffer: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
        bounds: PacketBounds { metadata: 0, data: 0, end: 0 },
        is_writable: false,
    };

    /// Whether it lies in its buffer, and is not too long.
    #[inline(always)]
    fn fits(&self) -> bool {
        let PacketBounds { metadata, data, end } = self.bounds;
        (metadata <= data && data <= end && end <= self.buffer.len())
            && end - metadata <= MAX_PACKET_BYTES
    }

    #[inline(always)]
    pub fn has_metadata(&self) -> bool {
        self.bounds.metadata != self.bounds.data
    }

    /// Whether any entry that takes a packet can have it.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.is_writable && !self.has_metadata() && self.fits()
    }

    /// Whether an entry with this context can have it.
    #[inline]
    pub fn suits(&self, layout: &ContextLayout) -> bool {
        self.fits()
            && (!self.has_metadata() || layout.has_metadata())
            && (self.is_writable || !layout.is_packet_writable)
    }

    /// The bytes from `start` to the end of a packet that [suits](Self::suits) its context.
    #[inline]
    pub fn bytes_from(&self, start: usize) -> NonNull<[u8]> {
        let first = self.buffer.cast::<u8>().as_ptr().wrapping_add(start);
        #[allow(unsafe_code)]
        // SAFETY: every packet that a call has accepted lies in its buffer, so this is not null.
        let first = unsafe { NonNull::new_unchecked(first) };
        NonNull::slice_from_raw_parts(first, self.bounds.end - start)
    }
}

impl<'p> Packet<'p> {
    /// The packet that is the bytes `data` of `buffer`.
    #[inline]
    pub fn new(buffer: &'p mut [u8], data: Range<usize>) -> Self {
        let bounds = PacketBounds { metadata: data.start, data: data.start, end: data.end };
        let raw = RawPacket { buffer: buffer.into(), bounds, is_writable: true };
        Packet { raw, buffer: PhantomData }
    }

    /// All of `data`, for a context whose [packet is read-only](ContextLayout::read_only_packet).
    pub fn read_only(data: &'p [u8]) -> Self {
        let bounds = PacketBounds { end: data.len(), ..PacketBounds::default() };
        Packet {
            raw: RawPacket { buffer: data.into(), bounds, is_writable: false },
            buffer: PhantomData,
        }
    }

    /// Makes the `len` bytes before the data its metadata, for a context that has a field for that.
    #[must_use]
    pub fn with_metadata(mut self, len: usize) -> Self {
        self.raw.bounds.metadata = self.raw.bounds.data.wrapping_sub(len);
        self
    }

    /// Hides some of the bytes at its start, or shows them again. Any metadata is forgotten.
    #[cfg(feature = "linux")]
    #[inline]
    pub(crate) fn move_start(&mut self, distance: isize) {
        if distance != 0 {
            let data = self.raw.bounds.data.wrapping_add_signed(distance);
            self.raw.bounds = PacketBounds { metadata: data, data, ..self.raw.bounds };
        }
    }

    /// Where it is now.
    pub fn bounds(&self) -> PacketBounds {
        self.raw.bounds
    }

    /// Its data as it is now, unless it was made with a range that is not in its buffer.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        #[allow(unsafe_code)]
        // SAFETY: the packet has the buffer borrowed, and a call has the packet borrowed mutably.
        unsafe { self.raw.buffer.as_ref() }.get(self.raw.bounds.data..self.raw.bounds.end)
    }
}

/// What [`Instance::call_with`](crate::Instance::call_with) lends to an entry.
///
/// A context must have at least the size in its [layout](ContextLayout). It must be writable if it has
/// writable fields or pointers, and it must come with a packet just if it has pointers.
#[derive(Debug)]
#[must_use]
pub struct Input<'i> {
    /// With whether it is writable. `None` stands for the instance's own.
    pub(super) context: Option<(NonNull<[u8]>, bool)>,
    pub(super) packet: Option<&'i mut RawPacket>,
    bytes: PhantomData<&'i mut [u8]>,
}

impl<'i> Input<'i> {
    /// A context that nothing writes.
    pub fn read_only(context: &'i [u8]) -> Self {
        Input { context: Some((context.into(), false)), packet: None, bytes: PhantomData }
    }

    /// Any context. Stillpoint fills in its pointers.
    #[inline]
    pub fn writable(context: &'i mut [u8]) -> Self {
        Input { context: Some((context.into(), true)), packet: None, bytes: PhantomData }
    }

    /// A packet, with the [context that the instance keeps](crate::Instance::own_context).
    #[inline]
    pub fn packet(packet: &'i mut Packet<'_>) -> Self {
        Input { context: None, packet: Some(&mut packet.raw), bytes: PhantomData }
    }

    /// Adds the packet that the context points into.
    #[inline]
    pub fn with_packet(self, packet: &'i mut Packet<'_>) -> Self {
        Input { packet: Some(&mut packet.raw), ..self }
    }

    /// The same input, for one call of several.
    pub(super) fn reborrow(&mut self) -> Input<'_> {
        Input { context: self.context, packet: self.packet.as_deref_mut(), bytes: PhantomData }
    }
}

/// The input of the running call, as helpers see it. It suits its layout, and is valid until the call
/// returns. It is only kept up for a program that has a helper which looks at it.
pub(super) struct RunningInput {
    /// The entry that the next three are of.
    pub entry: usize,
    pub kind: EntryKind,
    pub layout: ContextLayout,
    /// The offset of the context's pointer to the packet's end.
    pub end_field: Option<u8>,
    /// Whether a call by the shortcut has more to do when it ends: it may hold something, or a helper has moved more
    /// of the context's pointers than the shortcut sets.
    pub needs_cleanup: bool,
    pub context: NonNull<[u8]>,
    /// The host's own, so that it sees where helpers leave it.
    packet: NonNull<RawPacket>,
}

#[allow(unsafe_code)]
// SAFETY: the pointers are used only during the call that set them.
unsafe impl Send for RunningInput {}

#[allow(unsafe_code)]
impl RunningInput {
    pub const NONE: RunningInput = RunningInput {
        entry: usize::MAX,
        kind: EntryKind::Described,
        layout: ContextLayout::RECORD,
        end_field: None,
        needs_cleanup: false,
        context: RawPacket::EMPTY.buffer,
        packet: NonNull::dangling(),
    };

    /// Sets what is the same in each call of an entry.
    pub fn select(&mut self, entry: usize, kind: EntryKind, layout: &ContextLayout) {
        (self.entry, self.kind, self.layout) = (entry, kind, *layout);
        self.end_field = layout.fields().find(|it| it.to == PacketPointer::End).map(|it| it.offset);
    }

    /// # Safety
    /// The packet is borrowed mutably until the call returns. It suits the layout, or else is empty.
    #[inline(always)]
    pub unsafe fn set_packet(&mut self, packet: NonNull<RawPacket>) {
        self.packet = packet;
    }

    #[inline(always)]
    pub fn packet(&self) -> &RawPacket {
        // SAFETY: only a helper that takes the context comes here, and its call has set the packet.
        unsafe { self.packet.as_ref() }
    }

    /// What the engine has to lend as the packet.
    #[inline(always)]
    pub fn lent_packet(&self) -> LentMemory {
        let packet = self.packet();
        // SAFETY: these bytes are in the buffer, which the call has borrowed. The layout says what is written.
        unsafe { LentMemory::new(packet.bytes_from(packet.bounds.metadata), true) }
    }

    /// Makes the context's fields point at the packet as it is now.
    #[inline]
    pub fn fill_pointers(&self) {
        let PacketBounds { metadata, data, end } = self.packet().bounds;
        // SAFETY: a context with pointers is writable, and has all its fields.
        self.layout.fill(data - metadata, end - metadata, |offset, bytes| unsafe {
            self.context.byte_add(offset).cast().write(bytes);
        });
    }

    /// Moves the ends of the packet, and gives what the engine has to lend in its place.
    #[inline(always)]
    pub fn resize(&mut self, bounds: PacketBounds) -> Result<LentMemory, Trap> {
        let (old, new) = (*self.packet(), RawPacket { bounds, ..*self.packet() });
        match self.end_field {
            // Without metadata, all the other pointers are to the packet's start.
            Some(end) if !old.has_metadata() && !new.has_metadata() && new.fits() => {
                // SAFETY: as in `packet` and `fill_pointers`.
                unsafe {
                    self.packet.as_mut().bounds = bounds;
                    let field = self.context.byte_add(end.into()).cast();
                    field.write(pointer_to_end(bounds.end - bounds.data));
                    Ok(LentMemory::new(new.bytes_from(bounds.data), true))
                }
            }
            _ => match self.resize_any(bounds.metadata, bounds.data, bounds.end) {
                true => Ok(self.lent_packet()),
                false => Err(FaultKind::OutOfBounds.into()),
            },
        }
    }

    /// Says whether the packet can have these bounds.
    #[cold]
    fn resize_any(&mut self, metadata: usize, data: usize, end: usize) -> bool {
        let new = RawPacket { bounds: PacketBounds { metadata, data, end }, ..*self.packet() };
        let is_possible = self.layout.has_packet() && new.suits(&self.layout);
        if is_possible {
            // SAFETY: as in `packet`.
            unsafe { self.packet.write(new) };
            self.fill_pointers();
            self.needs_cleanup = true;
        }
        is_possible
    }
}

/// The low half of a context's pointer to the end of a packet that has no metadata.
#[inline(always)]
pub(super) fn pointer_to_end(len: usize) -> [u8; 4] {
    ((PACKET_ADDRESS + len as u64) as u32).to_le_bytes()
}
