//! What compiled code expects to find behind the context register, and how it reports a fault.
//!
//! ```text
//! r15 -> | InstanceState | element size of each object | functions and sections, each under a header |
//! ```

use core::cell::{Cell, UnsafeCell};
use core::mem::offset_of;

use stillpoint_runtime::Thread;
use stillpoint_runtime::heap::{Header, Heap};

use super::ObjectId;
use crate::maps::{ArrayView, MapSlot};
use crate::model::{ADDRESS_SKEW, DirectFrame, Units};

/// The flags of a header.
pub const READ_ONLY: u8 = 1;
pub const LENT: u8 = 2;
pub const FUNCTION: u8 = 4;

/// The virtual addresses of functions and sections start here.
pub const FIRST_STATIC_ADDRESS: u64 = 1 << 40 | ADDRESS_SKEW;
/// That of the entry's memory or context, where no pointer to it outlasts its call.
pub const ENTRY_ADDRESS: u64 = 1 << 41 | ADDRESS_SKEW;
/// Frames and loans take their addresses in turn from a ring that starts here, and is as long. It
/// ends below the heap's addresses, so all of them fit in 48 bits as C programs may assume.
pub const ADDRESS_RING: u64 = 1 << 42;

/// The two words under every owner.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Prefix {
    pub address: u64,
    pub header: u64,
}

pub const PREFIX_SIZE: i32 = size_of::<Prefix>() as i32;
const _: () = assert!(offset_of!(Prefix, address) as i32 - PREFIX_SIZE == Header::ADDRESS_OFFSET);
const _: () = assert!(offset_of!(Prefix, header) as i32 - PREFIX_SIZE == Header::SIZE_OFFSET);

/// What the owner of lent memory points at.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct LoanBody {
    pub data: usize,
    pub len: u64,
    /// The owner of a context's pointer fields. Else null.
    pub packet: usize,
}

// Code that does not know whether an owner is lent reads either struct with the same loads.
const _: () = assert!(offset_of!(LoanBody, len) == offset_of!(Prefix, header));

/// The descriptor of a loan that is not in the heap.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Descriptor {
    pub head: Prefix,
    pub loan: LoanBody,
}

/// The memory, the packet or the context of the running call.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct EntryLoan {
    /// Its owner, or a copy of that if it is in the heap.
    pub descriptor: Descriptor,
    /// How many offsets an access of 2, 4 and 8 bytes may have.
    pub limits: [u64; 3],
}

/// The references that an instance keeps for compiled code. They are roots.
#[repr(C)]
pub struct Owners {
    /// Those of the arguments of a request. Compiled code stores the ones that are not null.
    pub arguments: [Cell<usize>; 5],
    /// Those of the entry loans.
    pub entry: [Cell<usize>; 3],
}

/// The host only ever shares it, so all that changes is in cells.
#[repr(C)]
pub struct InstanceState<'a> {
    pub thread: Thread,
    /// The memory, the packet and the context, by their [`ObjectId`].
    pub entry: [Cell<EntryLoan>; 3],
    /// The next free position in the ring of addresses.
    pub ring: Cell<u64>,
    /// Stands in for a null owner, with address 0 and size 0.
    pub nobody: Descriptor,
    pub owners: Owners,
    /// Those of the running entry's context.
    pub units: Cell<Units>,
    /// The exposed address of the first [`MapSlot`].
    pub map_slots: usize,
    pub direct: DirectFrame,
    /// The [`Upcall`] that a call of the bridge makes. The target is the bits that a `callx` called, or
    /// the length that a guard with no width is about to check.
    pub request: Cell<u64>,
    pub target: Cell<u64>,
    /// The exposed address of what the bridge needs from the running call.
    pub run: usize,
    pub heap: UnsafeCell<Heap<'a>>,
}

pub const RING: i32 = offset_of!(InstanceState<'_>, ring) as i32;
pub const NOBODY: i32 = offset_of!(InstanceState<'_>, nobody.loan) as i32;
pub const ARGUMENT_OWNERS: i32 = offset_of!(InstanceState<'_>, owners.arguments) as i32;
pub const ENTRY_OWNERS: i32 = offset_of!(InstanceState<'_>, owners.entry) as i32;
pub const REQUEST: i32 = offset_of!(InstanceState<'_>, request) as i32;
pub const TARGET: i32 = offset_of!(InstanceState<'_>, target) as i32;
pub const POINTER_UNITS: i32 = offset_of!(InstanceState<'_>, units) as i32;
const _: () = assert!(offset_of!(Units, pointers) == 0);
pub const MAP_SLOTS: i32 = offset_of!(InstanceState<'_>, map_slots) as i32;
pub const FUEL: i32 = offset_of!(InstanceState<'_>, direct.fuel) as i32;
pub const DIRECT_FRAME: i32 = offset_of!(InstanceState<'_>, direct) as i32;
pub const DIRECT_HELPER: i32 = offset_of!(InstanceState<'_>, direct.helper) as i32;
pub const MOVED_PACKET: i32 = offset_of!(InstanceState<'_>, direct.packet) as i32;
pub const MOVED_PACKET_LEN: i32 = offset_of!(InstanceState<'_>, direct.packet_len) as i32;
pub const HEAP: i32 = offset_of!(InstanceState<'_>, heap) as i32;
/// A `u32` for each object, which is 0 unless it is a site with a constant element size.
pub const ELEMENT_SIZES: i32 = size_of::<InstanceState<'_>>() as i32;

pub const LOAN_DATA: i32 = offset_of!(LoanBody, data) as i32;
pub const LOAN_LEN: i32 = offset_of!(LoanBody, len) as i32;
pub const LOAN_PACKET: i32 = offset_of!(LoanBody, packet) as i32;
/// From the owner of an entry loan.
pub const LOAN_LIMITS: i32 =
    (offset_of!(EntryLoan, limits) - offset_of!(EntryLoan, descriptor.loan)) as i32;

/// From a map's slot.
pub const ARRAY_VALUES: i32 = offset_of!(ArrayView, values) as i32;
pub const ARRAY_BYTES: i32 = offset_of!(ArrayView, bytes) as i32;
pub const IS_OPAQUE: i32 = offset_of!(MapSlot<'_>, is_opaque) as i32;

/// The offset of a map's slot from the first.
pub const fn map_slot(index: usize) -> i64 {
    (index * size_of::<MapSlot>()) as i64
}

/// The offset of the owner of the entry loan with this index.
pub const fn entry_loan(index: usize) -> u64 {
    let first = offset_of!(InstanceState<'_>, entry) + offset_of!(EntryLoan, descriptor.loan);
    (first + index * size_of::<EntryLoan>()) as u64
}

pub fn is_entry_loan(object: ObjectId) -> bool {
    object <= ObjectId::CONTEXT
}

/// The most bytes that a memory function does without the bridge. A longer one goes where it can be cancelled.
pub const LEAF_BYTES: u64 = 4096;

/// What compiled code calls directly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostFunction {
    /// Takes the state and five bits, serves its request, and returns bits and an owner.
    Bridge,
    /// Takes two owners and bits, and returns the owner that is nearer to those.
    Nearer,
    /// `memmove`, `memset` and `memcmp` on machine addresses. The last returns -1, 0 or 1.
    Copy,
    Fill,
    Compare,
    /// `memmove` and `memset` where words may have owners. They take the state, the target's owner and offset,
    /// the same of the source or else null and the byte, and the length. They return 0, and have done nothing,
    /// if the bridge must do it.
    CopyOwned,
    FillOwned,
    /// Takes the state, an owner that is read-only, an offset and a length. Says whether those are
    /// writable fields of the context.
    IsField,
    /// Takes an array's slot and an index, and returns the address of that value, or 0.
    Element,
    /// Takes a map's slot and the address of a key, and returns that of its value, or 0.
    Lookup,
    /// The same for a key of 4 bytes.
    Lookup4,
    /// The same for one of at least 8, which takes so many words: from 1 to [`Self::LOOKUP_WORDS`].
    LookupWords(u8),
}

impl HostFunction {
    /// It takes five to hold two IPv6 addresses and their ports.
    pub const LOOKUP_WORDS: u32 = 6;

    /// The fastest lookup for keys of this size.
    pub fn lookup(key_size: u32) -> HostFunction {
        match (key_size, key_size.div_ceil(8)) {
            (4, _) => HostFunction::Lookup4,
            (8.., words @ ..=Self::LOOKUP_WORDS) => HostFunction::LookupWords(words as u8),
            _ => HostFunction::Lookup,
        }
    }
}

/// Gives the address of each. The engine is above lowering, and so has to pass it down.
pub type HostAddresses = fn(HostFunction) -> *const ();

/// What compiled code asks of the bridge. The numbers from `Helper` on are the helpers'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upcall {
    Length,
    Size,
    Trap,
    Exit,
    Room,
    Copy,
    Fill,
    Compare,
    /// Takes a map's index and the address of one of its values, and makes a descriptor for that.
    Describe,
    /// Asks for more fuel.
    Refuel,
    /// The helper whose number is `InstanceState::target`.
    Numbered,
    Helper,
}

impl Upcall {
    pub fn decode(number: u64) -> Upcall {
        use Upcall::*;
        let named =
            [Length, Size, Trap, Exit, Room, Copy, Fill, Compare, Describe, Refuel, Numbered];
        *named.get(number as usize).unwrap_or(&Helper)
    }
}

/// The kinds of the guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The detail is the bits.
    Owner = 1,
    /// The details are the offset and the owner, or else the bits and null.
    Bounds,
    /// The same.
    Writable,
    /// The size of an allocation overflows.
    Size,
    /// A direct helper has failed, and left its trap in the state.
    Helper,
}

impl Guard {
    pub fn decode(kind: u16) -> Option<Guard> {
        use Guard::*;
        [Owner, Bounds, Writable, Size, Helper].into_iter().find(|&guard| guard as u16 == kind)
    }
}

/// How a guard's detail names an owner. Each way costs nothing until the guard fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    Reference,
    /// The address of its [`Prefix`].
    Prefix,
    /// The [`ObjectId`] of one that is in the state.
    Id,
    /// Only its size, for a map's value that has no descriptor.
    Size,
}

/// The site of a guard: the access that it protects. That is at `(first detail << shift) + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardSite {
    pub offset: i32,
    pub shift: u8,
    /// 0 stands for the length that is in `InstanceState::target`.
    pub width: u8,
    pub naming: Naming,
}

impl GuardSite {
    /// The largest fields that fit.
    pub const MAX_OFFSET: i64 = (1 << 19) - 1;
    pub const MAX_SHIFT: i64 = 7;
    pub const MAX_WIDTH: u32 = 127;

    /// For a guard that names no owner.
    pub fn at(offset: i16) -> GuardSite {
        GuardSite { offset: offset.into(), shift: 0, width: 0, naming: Naming::Reference }
    }

    pub fn encode(self) -> u32 {
        let (shift, width) = (u32::from(self.shift), u32::from(self.width));
        (self.offset as u32) << 12 | shift << 9 | width << 2 | self.naming as u32
    }

    pub fn decode(site: u32) -> GuardSite {
        GuardSite {
            offset: site as i32 >> 12,
            shift: (site >> 9) as u8 & Self::MAX_SHIFT as u8,
            width: (site >> 2 & Self::MAX_WIDTH) as u8,
            naming: [Naming::Reference, Naming::Prefix, Naming::Id, Naming::Size]
                [site as usize & 3],
        }
    }
}
