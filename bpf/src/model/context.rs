//! What an entry is called with, as the host describes it.

use core::ops::Range;

use super::{ErrorKind, PACKET_ADDRESS, Size};

/// Fields are made of units of this many bytes, so that a word can have a bit for each.
pub const UNIT: u64 = 4;
/// The bytes that those bits cover.
pub const DESCRIBED_BYTES: u64 = 64 * UNIT;

/// What a field of a context points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PacketPointer {
    /// The start of the metadata, which lies right before the data.
    Metadata,
    /// The start of the packet's data.
    Data,
    /// Just past its last byte.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) struct PointerField {
    pub offset: u8,
    pub size: u8,
    pub to: PacketPointer,
}

/// The *context* that an entry gets in `r1`: a size, and what the program may do with each field.
///
/// A field is a number that can be read, unless it is described as writable or as a pointer into the
/// packet. Such fields are multiples of 4 bytes, at multiples of 4, in the first 256. Linking refuses a
/// description that breaks those rules.
///
/// ```
/// use stillpoint_bpf::{ContextLayout, PacketPointer};
///
/// const PT_REGS: ContextLayout = ContextLayout::of_size(168);
/// // struct frame { u32 mark; u32 data; u32 data_end; }, of which the program may set the mark.
/// const FRAME: ContextLayout = ContextLayout::of_size(12)
///     .writable(0..4)
///     .pointer(4..8, PacketPointer::Data)
///     .pointer(8..12, PacketPointer::End);
/// assert!(FRAME.has_packet() && !PT_REGS.has_packet());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct ContextLayout {
    pub(crate) size: Option<u32>,
    pub(crate) is_all_writable: bool,
    pub(crate) is_packet_writable: bool,
    /// Whether it means nothing unless it is set up for each packet. An instance then keeps none of its own.
    pub(crate) needs_setting_up: bool,
    pub(crate) units: Units,
    pub(crate) pointers: [Option<PointerField>; 4],
    mistake: Option<&'static str>,
}

/// The units of a context that are special, a bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Units {
    pub pointers: u64,
    pub writable: u64,
}

impl Units {
    /// Those that `len` bytes at `offset` touch, if all have a bit. `len` is not 0.
    const fn touched(offset: u64, len: u64) -> Option<u64> {
        if offset >= DESCRIBED_BYTES || len > DESCRIBED_BYTES - offset {
            return None;
        }
        Some(u64::MAX << (offset / UNIT) & u64::MAX >> (63 - (offset + len - 1) / UNIT))
    }

    /// Whether a load that starts at `offset` has the packet as its owner.
    pub fn is_pointer(self, offset: u64) -> bool {
        Self::touched(offset, 1).is_some_and(|unit| self.pointers & unit != 0)
    }

    /// Whether any of `len` bytes at `offset` is part of a pointer.
    #[inline]
    pub fn has_pointer(self, offset: u64, len: u64) -> bool {
        let len = len.min(DESCRIBED_BYTES.saturating_sub(offset));
        len != 0 && Self::touched(offset, len).is_some_and(|units| units & self.pointers != 0)
    }

    pub fn is_writable(self, offset: u64, len: u64) -> bool {
        len != 0 && Self::touched(offset, len).is_some_and(|units| units & !self.writable == 0)
    }
}

impl ContextLayout {
    /// Plain memory: any number of bytes, all writable, with their number in `r2`.
    pub const MEMORY: ContextLayout = ContextLayout { is_all_writable: true, ..Self::RECORD };

    /// The same but read-only, as a tracepoint's record is.
    pub const RECORD: ContextLayout = ContextLayout {
        size: None,
        is_all_writable: false,
        is_packet_writable: true,
        needs_setting_up: false,
        units: Units { pointers: 0, writable: 0 },
        pointers: [None; 4],
        mistake: None,
    };

    /// A struct of this size, whose fields are all read-only numbers. `r2` is 0.
    pub const fn of_size(bytes: u32) -> Self {
        ContextLayout { size: Some(bytes), ..Self::RECORD }
    }

    const fn with_mistake(self, mistake: &'static str) -> Self {
        ContextLayout { mistake: Some(mistake), ..self }
    }

    /// The units of a new field.
    const fn field(&self, Range { start, end }: Range<u32>) -> Result<u64, &'static str> {
        if !matches!(self.size, Some(size) if start < end && end <= size) {
            return Err("a field of the context is empty, or is outside its size");
        }
        match Units::touched(start as u64, (end - start) as u64) {
            Some(units) if units & (self.units.pointers | self.units.writable) != 0 => {
                Err("two fields of the context overlap")
            }
            Some(units) if (start | end).is_multiple_of(UNIT as u32) => Ok(units),
            _ => Err("a field of the context is not aligned to 4 bytes, or is past its first 256"),
        }
    }

    /// Lets the program write these bytes.
    #[inline(never)]
    pub const fn writable(mut self, bytes: Range<u32>) -> Self {
        match self.field(bytes) {
            Ok(units) => self.units.writable |= units,
            Err(mistake) => return self.with_mistake(mistake),
        }
        self
    }

    /// Makes these 4 or 8 bytes a read-only pointer into the packet, which Stillpoint fills in. There
    /// may be four such fields, and one of them may point at the end.
    #[inline(never)]
    pub const fn pointer(mut self, bytes: Range<u32>, to: PacketPointer) -> Self {
        let (offset, size, mut free) = (bytes.start as u8, bytes.end.wrapping_sub(bytes.start), 0);
        match self.field(bytes) {
            Ok(units) => self.units.pointers |= units,
            Err(mistake) => return self.with_mistake(mistake),
        }
        while free < self.pointers.len() && self.pointers[free].is_some() {
            free += 1;
        }
        if free == self.pointers.len() || !matches!(size, 4 | 8) {
            return self.with_mistake("a context has at most four pointers, of 4 or 8 bytes each");
        }
        self.pointers[free] = Some(PointerField { offset, size: size as u8, to });
        self
    }

    /// Lets the program only read the packet.
    pub const fn read_only_packet(self) -> Self {
        ContextLayout { is_packet_writable: false, ..self }
    }

    pub(crate) const fn set_up_for_each_packet(self) -> Self {
        ContextLayout { needs_setting_up: true, ..self }
    }

    /// Its size, unless that is the host's to choose for each call.
    pub const fn size(&self) -> Option<u32> {
        self.size
    }

    /// Whether a field points into a packet.
    pub const fn has_packet(&self) -> bool {
        self.units.pointers != 0
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = PointerField> {
        self.pointers.into_iter().flatten()
    }

    /// What a load gives, if it is of exactly one pointer field.
    pub(crate) fn pointer_at(
        &self,
        offset: i64,
        size: Size,
        signed: bool,
    ) -> Option<PacketPointer> {
        let is_it = |it: &PointerField| (it.offset.into(), it.size) == (offset, size as u8);
        self.fields().find(is_it).filter(|_| !signed).map(|field| field.to)
    }

    /// Whether the packet may have bytes before its data.
    pub(crate) fn has_metadata(&self) -> bool {
        self.fields().any(|field| field.to == PacketPointer::Metadata)
    }

    /// Whether anything is stored in it, by the program or for the pointers.
    pub(crate) fn is_written(&self) -> bool {
        self.is_all_writable || self.units != Units::default()
    }

    pub(crate) fn check(&self) -> Result<(), ErrorKind> {
        let ends = self.fields().filter(|field| field.to == PacketPointer::End).count();
        let mistake = (ends > 1).then_some("a context has at most one pointer to the packet's end");
        self.mistake.or(mistake).map_or(Ok(()), |mistake| Err(ErrorKind::Unsupported(mistake)))
    }

    /// Sets the pointers in `context`, for a packet that has `len` bytes, its `metadata` included.
    #[inline]
    pub(crate) fn fill(&self, metadata: usize, len: usize, mut set: impl FnMut(usize, [u8; 4])) {
        for &PointerField { offset, size, to } in self.pointers.iter().map_while(Option::as_ref) {
            let position = match to {
                PacketPointer::Metadata => 0,
                PacketPointer::Data => metadata,
                PacketPointer::End => len,
            };
            set(offset.into(), ((PACKET_ADDRESS + position as u64) as u32).to_le_bytes());
            if size == 8 {
                set(usize::from(offset) + 4, [0; 4]);
            }
        }
    }
}
