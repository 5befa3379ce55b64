//! One stack map: where a frame keeps its references at a safepoint.
//!
//! Most maps have a few callee-saved registers and a few slots near the frame pointer. Those take a
//! head byte and a bitmap. Everything else goes in optional sections.

use core::{fmt, iter};

use super::intervals::{Moment, Windows};
use super::packing::Unpacker;
use crate::register::{Reg, RegSet};

/// Where a value is at a safepoint. Offsets are from the frame pointer.
///
/// A collector has to handle every kind, so no release adds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    /// In a register.
    Register(Reg),
    /// In memory at this offset.
    Stack(i32),
    /// Nowhere: the value is the address of the memory at this offset.
    Address(i32),
    /// Nowhere: the value has these bits.
    Constant(u64),
}

/// A reference that was made from a base by an offset, and must move with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Derived {
    /// Where the base is. This is among the map's roots.
    pub base: Location,
    /// Where the derived reference is. This is not.
    pub derived: Location,
}

/// A stack slot that the client declared as roots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RootRange {
    /// The offset of its lowest word from the frame pointer.
    pub offset: i32,
    /// The number of references in it.
    pub words: u32,
}

impl RootRange {
    /// The offset of each of its references.
    pub fn offsets(self) -> impl Iterator<Item = i32> + Clone {
        (0..self.words).map(move |word| self.offset.wrapping_add_unsigned(word.wrapping_mul(8)))
    }
}

/// A value that a runtime needs to go on without the compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeoptValue {
    /// Where it is.
    pub location: Location,
    /// Its size in bytes.
    pub size: u32,
}

/// The deopt state of one source frame. A call that was inlined has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeoptFrame<'t> {
    id: u64,
    values: Unpacker<'t>,
}

impl<'t> DeoptFrame<'t> {
    /// The statepoint id that the client gave.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The values, in the client's order.
    pub fn values(&self) -> impl Iterator<Item = DeoptValue> + Clone + use<'t> {
        self.values.records(read_deopt_value)
    }
}

/// The optional parts of a map, in the order in which they are stored.
#[derive(Clone, Copy)]
pub(super) enum MapSection {
    /// The set of all root registers, if the head byte cannot hold it.
    Registers,
    /// Root slots outside the bitmap, each as the distance from the last.
    FarSlots,
    Ranges,
    Derived,
    Constants,
    Deopt,
    /// The moment whose slots and ranges the map also has. See [`intervals`](super::intervals).
    Moment,
}

pub(super) const SECTIONS: usize = MapSection::Moment as usize + 1;
/// Beside the bits of the sections: the deopt state is only right on the way into the call.
pub(super) const LIVE_IN: u8 = 1 << SECTIONS;

/// The head byte holds the callee-saved roots in its low 4 bits, then the words that the bitmap
/// skips in 3, then this flag.
pub(super) const HAS_SECTIONS: u8 = 0x80;
pub(super) const SKIP_SHIFT: u8 = 4;
/// The number of skipped words which says that there is no bitmap.
pub(super) const NO_BITMAP: u8 = 7;

/// The tags of locations. Lower ones are the indices of registers.
pub(super) const STACK: u8 = Reg::COUNT as u8;
pub(super) const ADDRESS: u8 = STACK + 1;
pub(super) const CONSTANT: u8 = STACK + 2;

/// The registers that the format has a bit for, in a head byte and in an entry of the index.
pub(crate) const HEAD_REGISTERS: RegSet = unpack_callee_saved(0b1111);
/// The registers that the format lets a map list.
pub(crate) const ROOT_REGISTERS: RegSet = RegSet::from_bits(0x7fcf);

/// The registers 3, 12, 13 and 14 of `set`, in 4 bits.
pub(super) fn pack_callee_saved(set: RegSet) -> u8 {
    (set.bits() >> 3 & 1 | set.bits() >> 11 & 0b1110) as u8
}

#[inline]
pub(super) const fn unpack_callee_saved(packed: u8) -> RegSet {
    RegSet::from_bits((packed as u32 & 1) << 3 | (packed as u32 & 0b1110) << 11)
}

/// The references and the deopt state of a frame at a safepoint.
///
/// [`roots`](Self::roots), [`ranges`](Self::ranges) and [`derived`](Self::derived) together name
/// each location that holds a reference, once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackMap<'t> {
    head: u8,
    /// Bit `i` of this stands for the word `skip + i + 1` words under the frame pointer.
    bitmap: u64,
    /// A byte with a bit for each section that is present, then those sections.
    sections: Unpacker<'t>,
    moment: Moment<'t>,
}

impl<'t> StackMap<'t> {
    #[inline]
    pub(super) fn read(cursor: &mut Unpacker<'t>, windows: Unpacker<'t>) -> Option<Self> {
        let head = cursor.byte()?;
        let mut map = StackMap { head, ..Self::default() };
        if map.skip() != NO_BITMAP {
            map.bitmap = cursor.unsigned()?;
        }
        if head & HAS_SECTIONS != 0 {
            map.sections = read_sections(cursor)?;
            if let Some(moment) = map.section(MapSection::Moment).u32() {
                map.moment = read_moment(windows, moment)?;
            }
        }
        Some(map)
    }

    #[inline]
    fn skip(&self) -> u8 {
        self.head >> SKIP_SHIFT & NO_BITMAP
    }

    #[inline]
    fn section(&self, section: MapSection) -> Unpacker<'t> {
        let mut cursor = self.sections;
        match cursor.byte() {
            Some(present) if present >> section as u8 & 1 != 0 => {
                let earlier = (present & ((1 << section as u8) - 1)).count_ones();
                iter::from_fn(|| cursor.section()).nth(earlier as usize).unwrap_or_default()
            }
            _ => Unpacker::default(),
        }
    }

    /// The registers that hold a base reference.
    #[inline]
    pub fn registers(&self) -> RegSet {
        let all = self.section(MapSection::Registers).u32();
        all.map_or(unpack_callee_saved(self.head), RegSet::from_bits)
    }

    /// The offsets from the frame pointer of the words that hold a base reference, but for those
    /// in [`ranges`](Self::ranges).
    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = i32> + Clone + use<'t> {
        let (mut bitmap, first) = (self.bitmap, i32::from(self.skip()) + 1);
        let (mut far, mut last) = (self.section(MapSection::FarSlots), 0i32);
        let mut of_moment = self.moment.roots(false).map(|root| root.offset);
        iter::from_fn(move || {
            if bitmap == 0 {
                let Some(distance) = far.i32() else { return of_moment.next() };
                last = last.wrapping_add(distance);
                return Some(last);
            }
            let word = first + bitmap.trailing_zeros() as i32;
            bitmap &= bitmap - 1;
            Some(-8 * word)
        })
    }

    /// The [`registers`](Self::registers) and then the [`slots`](Self::slots).
    pub fn roots(&self) -> impl Iterator<Item = Location> + Clone + use<'t> {
        self.registers().iter().map(Location::Register).chain(self.slots().map(Location::Stack))
    }

    /// The stack slots that are roots throughout.
    #[inline]
    pub fn ranges(&self) -> impl Iterator<Item = RootRange> + Clone + use<'t> {
        self.section(MapSection::Ranges).records(read_range).chain(self.moment.roots(true))
    }

    /// The derived references, each with its base.
    #[inline]
    pub fn derived(&self) -> impl Iterator<Item = Derived> + Clone + use<'t> {
        self.section(MapSection::Derived).records(read_derived)
    }

    /// The live references that are constants, such as null, and so have no location.
    pub fn constants(&self) -> impl Iterator<Item = u64> + Clone + use<'t> {
        self.section(MapSection::Constants).records(Unpacker::unsigned)
    }

    /// The deopt state, outermost frame first.
    pub fn deopt(&self) -> impl Iterator<Item = DeoptFrame<'t>> + Clone + use<'t> {
        self.section(MapSection::Deopt).records(read_deopt_frame)
    }

    /// Whether some of the deopt state is [`live_in`](crate::ir::CallOptions::live_in). Only a table that
    /// [allows invalidation](super::StackMaps::allows_invalidation) says so.
    pub fn is_live_in(&self) -> bool {
        self.sections.0.first().is_some_and(|present| present & LIVE_IN != 0)
    }

    /// The roots of its moment are left to a check of the windows, which reads each once.
    pub(super) fn is_well_formed(&self) -> bool {
        let holds_reference = |location| match location {
            Location::Register(reg) => ROOT_REGISTERS.contains(reg),
            Location::Stack(offset) => offset % 8 == 0,
            Location::Address(_) | Location::Constant(_) => false,
        };
        self.section(MapSection::Registers).holds_only(Unpacker::u32)
            && self.section(MapSection::FarSlots).holds_only(Unpacker::i32)
            && self.section(MapSection::Ranges).holds_only(read_range)
            && self.section(MapSection::Derived).holds_only(read_derived)
            && self.section(MapSection::Constants).holds_only(Unpacker::unsigned)
            && self.section(MapSection::Deopt).holds_only(read_deopt_frame)
            && self.section(MapSection::Moment).holds_only(Unpacker::u32)
            && self.deopt().all(|frame| frame.values.holds_only(read_deopt_value))
            && StackMap { moment: Moment::default(), ..*self }.roots().all(holds_reference)
            && self.derived().all(|pair| holds_reference(pair.base) & holds_reference(pair.derived))
    }
}

fn read_sections<'t>(cursor: &mut Unpacker<'t>) -> Option<Unpacker<'t>> {
    let start = cursor.0;
    let present = cursor.byte()? & !LIVE_IN;
    (0..present.count_ones()).try_for_each(|_| cursor.section().map(drop))?;
    start.get(..start.len() - cursor.0.len()).map(Unpacker)
}

#[inline(never)]
fn read_moment(mut windows: Unpacker<'_>, moment: u32) -> Option<Moment<'_>> {
    Windows::read(&mut windows)?.at(moment)
}

fn read_location(cursor: &mut Unpacker<'_>) -> Option<Location> {
    Some(match cursor.byte()? {
        index @ ..STACK => Location::Register(Reg::from_index(index.into())),
        STACK => Location::Stack(cursor.i32()?),
        ADDRESS => Location::Address(cursor.i32()?),
        CONSTANT => Location::Constant(cursor.signed()? as u64),
        _ => return None,
    })
}

pub(super) fn read_range(cursor: &mut Unpacker<'_>) -> Option<RootRange> {
    Some(RootRange { offset: cursor.i32()?, words: cursor.u32()? })
}

fn read_derived(cursor: &mut Unpacker<'_>) -> Option<Derived> {
    Some(Derived { base: read_location(cursor)?, derived: read_location(cursor)? })
}

fn read_deopt_frame<'t>(cursor: &mut Unpacker<'t>) -> Option<DeoptFrame<'t>> {
    Some(DeoptFrame { id: cursor.unsigned()?, values: cursor.section()? })
}

fn read_deopt_value(cursor: &mut Unpacker<'_>) -> Option<DeoptValue> {
    Some(DeoptValue { location: read_location(cursor)?, size: cursor.u32()? })
}

/// One line, such as `roots: rbx [rbp-16] [rbp-64]x4 r12<-rbx 0x0; deopt 7: r13:4`.
impl fmt::Display for StackMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("roots:")?;
        self.roots().try_for_each(|root| write!(f, " {root}"))?;
        self.ranges()
            .try_for_each(|it| write!(f, " {}x{}", Location::Stack(it.offset), it.words))?;
        self.derived().try_for_each(|pair| write!(f, " {}<-{}", pair.derived, pair.base))?;
        self.constants().try_for_each(|bits| write!(f, " {}", Location::Constant(bits)))?;
        for frame in self.deopt() {
            write!(f, "; deopt {}:", frame.id)?;
            frame.values().try_for_each(|value| write!(f, " {}:{}", value.location, value.size))?;
        }
        f.write_str(if self.is_live_in() { " live_in" } else { "" })
    }
}
