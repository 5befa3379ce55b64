//! What an entry is called with: the description of a context, and a packet in its buffer.

use core::ffi::c_void;

use stillpoint_bpf::{ContextLayout as Layout, PacketBounds, PacketPointer};

use crate::source::EntryKind;
use crate::status::Failure;
use crate::{array, bytes_mut};

/// What a field of a context is, other than a number that the program may read.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum FieldKind {
    /// Numbers that it may also write.
    Writable,
    /// A pointer to the packet's metadata, of 4 or 8 bytes. The library fills it in.
    Metadata,
    /// The same for its data.
    Data,
    /// The same for the end of that.
    End,
}

/// A multiple of 4 bytes, at a multiple of 4, in the first 256 of a context.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Field {
    /// What it is.
    pub kind: FieldKind,
    /// Where it starts.
    pub offset: u32,
    /// Its bytes.
    pub size: u32,
}

/// What an entry gets in r1. The default is plain memory: any number of bytes, with that number in r2.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ContextLayout {
    /// Makes it a struct of this size, which is read-only but for its `fields`.
    pub size: u32,
    /// Makes plain memory read-only.
    pub read_only: bool,
    /// There may be four pointers among them, and one of those to the end.
    pub fields: *const Field,
    /// How many there are.
    pub field_count: usize,
    /// Lets the program only read the packet.
    pub read_only_packet: bool,
    /// One of Linux's contexts, in place of all the above.
    pub kind: EntryKind,
}

impl ContextLayout {
    /// Sets `layout` to this one. Linking refuses a layout that breaks the rules.
    ///
    /// # Safety
    /// The fields are as the header says.
    #[inline(never)]
    pub(crate) unsafe fn translate(&self, layout: &mut Layout) -> Result<(), Failure> {
        let kind = self.kind.of_linux()?;
        *layout = match (kind, self.size) {
            #[cfg(feature = "linux")]
            (Some(stillpoint_bpf::EntryKind::Tc), _) => Layout::TC,
            #[cfg(feature = "linux")]
            (Some(stillpoint_bpf::EntryKind::Socket), _) => Layout::SOCKET,
            (Some(_), _) => Layout::XDP,
            (None, 0) if self.read_only => Layout::RECORD,
            (None, 0) => Layout::MEMORY,
            (None, size) => Layout::of_size(size),
        };
        if kind.is_some() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        for field in unsafe { array(self.fields, self.field_count) } {
            let bytes = field.offset..field.offset.saturating_add(field.size);
            *layout = match field.kind {
                FieldKind::Writable => layout.writable(bytes),
                FieldKind::Metadata => layout.pointer(bytes, PacketPointer::Metadata),
                FieldKind::Data => layout.pointer(bytes, PacketPointer::Data),
                FieldKind::End => layout.pointer(bytes, PacketPointer::End),
            };
        }
        if self.read_only_packet {
            *layout = layout.read_only_packet();
        }
        Ok(())
    }
}

/// A packet in a buffer that may have room at both ends, for helpers that resize it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Packet {
    /// The buffer.
    pub buffer: *mut c_void,
    /// Its size.
    pub size: usize,
    /// Where the data starts in it.
    pub offset: usize,
    /// The length of the data.
    pub len: usize,
    /// That of the metadata, which lies right before it.
    pub metadata_len: usize,
    /// Whether the buffer must not be written. Such a packet has no room and no metadata.
    pub read_only: bool,
}

impl Packet {
    /// Bounds that wrap are out of order, and so are refused wherever they are used.
    pub(crate) fn bounds(&self) -> PacketBounds {
        let (metadata, end) =
            (self.offset.wrapping_sub(self.metadata_len), self.offset.wrapping_add(self.len));
        PacketBounds { metadata, data: self.offset, end }
    }

    pub(crate) fn at(self, PacketBounds { metadata, data, end }: PacketBounds) -> Packet {
        Packet {
            offset: data,
            len: end.wrapping_sub(data),
            metadata_len: data.wrapping_sub(metadata),
            ..self
        }
    }

    /// `None` if a read-only packet is not as the header says.
    ///
    /// # Safety
    /// The buffer is as the header says, for `'p`.
    pub(crate) unsafe fn translate<'p>(&self) -> Option<stillpoint_bpf::Packet<'p>> {
        let data = self.offset..self.bounds().end;
        // SAFETY: the caller's promise.
        let packet = unsafe {
            match self.read_only {
                true => stillpoint_bpf::Packet::read_only(
                    array(self.buffer.cast(), self.size).get(data)?,
                ),
                false => stillpoint_bpf::Packet::new(bytes_mut(self.buffer, self.size), data),
            }
        };
        Some(packet.with_metadata(self.metadata_len))
    }
}
