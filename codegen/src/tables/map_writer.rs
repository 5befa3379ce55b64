//! Writes the stack-map table.
//!
//! Needs the contents of each map in any order, with repeats, and then the safepoints by ascending
//! offset. Guarantees that a map lists each location once and that equal maps are stored once, by
//! hash-consing their canonical bytes.

use stillpoint_mem::{Fallible, HashIndex, Memory, Vec, hash_of, sort};

use super::map::{self, HAS_SECTIONS, LIVE_IN, MapSection, NO_BITMAP, SECTIONS, SKIP_SHIFT};
use super::packing::Packer;
use super::safepoints::IndexRow;
use super::{DeoptValue, Location, RootRange, Timeline};
use crate::ir::Tags;
use crate::register::{Reg, RegSet};

/// A finished map. Two ids are equal exactly when their maps are, with their moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapId(pub(super) u32);

/// Collects one map at a time, and the safepoints that use them.
pub struct StackMapWriter<'a> {
    /// What the table says of the words that it lists.
    pub tags: Tags,
    /// What it says of the frames that have deopt state.
    pub allows_invalidation: bool,
    open: OpenMap<'a>,
    pub(super) maps: Packer<'a>,
    /// The start and end of each map in `maps`.
    extents: Vec<'a, (u32, u32)>,
    known: HashIndex<'a>,
    pub(crate) safepoints: Vec<'a, IndexRow>,
    /// The offsets of safepoints and of their landing blocks.
    pub(super) landings: Vec<'a, (u32, u32)>,
    /// The roots that are given once, for many maps. A range of no words is a plain root.
    pub(crate) timeline: Timeline<'a, RootRange>,
    /// How many of its intervals belong to finished functions.
    finished: usize,
}

/// The map that is being collected. Encoding it leaves it empty.
struct OpenMap<'a> {
    registers: RegSet,
    /// Bit `i` stands for the word `i + 1` words under the frame pointer.
    near_slots: u64,
    far_slots: SortedSet<'a>,
    /// The offset in the high half, and the number of words in the low one.
    ranges: SortedSet<'a>,
    /// The [`home`] of the derived reference in the high half, and of its base in the low one.
    derived: SortedSet<'a>,
    constants: SortedSet<'a>,
    moment: Option<u32>,
    deopt_id: Option<u64>,
    is_live_in: bool,
    deopt_values: Packer<'a>,
    sections: [Packer<'a>; SECTIONS],
}

/// Integers that are sorted on demand. All the lists of a map share this one sort.
struct SortedSet<'a>(Vec<'a, i64>);

impl SortedSet<'_> {
    fn sorted(&mut self) -> &[i64] {
        if self.0.len() > 1 {
            sort(&mut self.0);
            let mut previous = None;
            self.0.retain(|&mut item| previous.replace(item) != Some(item));
        }
        &self.0
    }
}

fn join(high: i32, low: i32) -> i64 {
    i64::from(high) << 32 | i64::from(low as u32)
}

fn split(pair: i64) -> (i32, i32) {
    ((pair >> 32) as i32, pair as i32)
}

/// A register or a slot as one number. Slots are aligned, so registers take the odd numbers.
fn home(location: Location) -> Option<i32> {
    match location {
        Location::Register(reg) => Some(2 * reg.index() as i32 + 1),
        Location::Stack(offset) => Some(offset),
        Location::Address(_) | Location::Constant(_) => None,
    }
}

fn location_of(home: i32) -> Location {
    match home % 2 {
        0 => Location::Stack(home),
        _ => Location::Register(Reg::from_index(home as usize / 2)),
    }
}

/// The bit of `near_slots` for the slot at `offset`.
#[inline]
fn near_bit(offset: i32) -> Option<u64> {
    (-8 * 64..0).contains(&offset).then(|| 1 << (!offset >> 3))
}

fn write_location(out: &mut Packer<'_>, location: Location) -> Fallible {
    let (tag, operand) = match location {
        Location::Register(reg) => return out.0.push(reg.index() as u8),
        Location::Stack(offset) => (map::STACK, offset.into()),
        Location::Address(offset) => (map::ADDRESS, offset.into()),
        Location::Constant(bits) => (map::CONSTANT, bits as i64),
    };
    out.0.push(tag)?;
    out.signed(operand)
}

impl<'a> StackMapWriter<'a> {
    /// A table with no safepoints.
    pub fn new(memory: Memory<'a>) -> Self {
        let set = || SortedSet(Vec::new(memory));
        let open = OpenMap {
            registers: RegSet::EMPTY,
            near_slots: 0,
            far_slots: set(),
            ranges: set(),
            derived: set(),
            constants: set(),
            moment: None,
            deopt_id: None,
            is_live_in: false,
            deopt_values: Packer::new(memory),
            sections: core::array::from_fn(|_| Packer::new(memory)),
        };
        let (maps, extents, known) =
            (Packer::new(memory), Vec::new(memory), HashIndex::new(memory));
        let (safepoints, landings) = (Vec::new(memory), Vec::new(memory));
        let timeline = Timeline::new(memory);
        StackMapWriter {
            open,
            maps,
            extents,
            known,
            safepoints,
            landings,
            timeline,
            finished: 0,
            tags: Tags::NONE,
            allows_invalidation: false,
        }
    }

    /// Adds a base reference to the open map. The address of a slot is no root, and is left out.
    #[inline]
    pub fn root(&mut self, location: Location) -> Fallible {
        match location {
            Location::Register(reg) => self.open.registers.insert(reg),
            Location::Stack(offset) => self.root_slot(offset)?,
            Location::Constant(bits) => self.open.constants.0.push(bits as i64)?,
            Location::Address(_) => {}
        }
        Ok(())
    }

    /// Adds the base reference at `offset` from the frame pointer.
    #[inline]
    pub fn root_slot(&mut self, offset: i32) -> Fallible {
        debug_assert!(offset % 8 == 0);
        let Some(bit) = near_bit(offset) else { return self.open.far_slots.0.push(offset.into()) };
        self.open.near_slots |= bit;
        Ok(())
    }

    /// Adds the base references in `registers`.
    #[inline]
    pub fn root_registers(&mut self, registers: RegSet) {
        self.open.registers |= registers;
    }

    /// Adds a declared root slot of `words` references, which no other root overlaps.
    pub fn root_range(&mut self, offset: i32, words: u32) -> Fallible {
        self.open.ranges.0.push(join(offset, words as i32))
    }

    /// Adds a derived reference whose base is a root. Of a constant, no pair is needed.
    pub fn pair(&mut self, base: Location, derived: Location) -> Fallible {
        self.open.derived.0.extend(home(derived).zip(home(base)).map(|(d, b)| join(d, b)))
    }

    /// Starts the deopt state of a source frame, inside any that the open map has.
    pub fn deopt_frame(&mut self, id: u64) -> Fallible {
        self.open.close_deopt_frame()?;
        self.open.deopt_id = Some(id);
        Ok(())
    }

    /// Says that the last deopt frame is only right on the way into the call, so that no runtime
    /// invalidates a frame there.
    pub fn mark_live_in(&mut self) {
        self.open.is_live_in = self.allows_invalidation;
    }

    /// Adds a value to the last deopt frame. A reference must be given to `root` as well.
    pub fn deopt_value(&mut self, value: DeoptValue) -> Fallible {
        debug_assert!(self.open.deopt_id.is_some());
        write_location(&mut self.open.deopt_values, value.location)?;
        self.open.deopt_values.unsigned(value.size.into())
    }

    /// Closes the open map and opens an empty one.
    pub fn finish_map(&mut self) -> Fallible<MapId> {
        let start = self.maps.0.len();
        self.open.encode(&mut self.maps)?;
        let new = (start as u32, self.maps.0.len() as u32);
        let bytes = |(start, end): (u32, u32)| &self.maps.0[start as usize..end as usize];
        let stored = |index: u32| bytes(self.extents[index as usize]);
        let hash = hash_of(bytes(new));
        if let Some(known) = self.known.find(hash, |index| bytes(new).cmp(stored(index))) {
            self.maps.0.truncate(start);
            return Ok(MapId(self.extents[known as usize].0));
        }
        let index = self.extents.len() as u32;
        self.extents.push(new)?;
        let stored = |index: u32| bytes(self.extents[index as usize]);
        self.known.insert(hash, index, &|a, b| stored(a).cmp(stored(b)))?;
        Ok(MapId(new.0))
    }
}

/// The roots of the timeline.
impl StackMapWriter<'_> {
    /// Gives the open map the roots of `moment`.
    pub(crate) fn set_moment(&mut self, moment: u32) {
        self.open.moment = Some(moment);
    }

    /// Gives the open map the present roots, unless it has those of another moment.
    #[inline]
    pub(crate) fn add_present_roots(&mut self) {
        if self.timeline.intervals().len() > self.finished {
            self.open.moment.get_or_insert_with(|| self.timeline.now());
        }
    }

    /// Closes every interval, as the end of a function must.
    pub(crate) fn close_intervals(&mut self) {
        let first = core::mem::replace(&mut self.finished, self.timeline.intervals().len());
        (first..self.finished).for_each(|interval| self.timeline.close(interval as u32));
    }
}

impl OpenMap<'_> {
    fn close_deopt_frame(&mut self) -> Fallible {
        if let Some(id) = self.deopt_id.take() {
            let out = &mut self.sections[MapSection::Deopt as usize];
            out.unsigned(id)?;
            out.section(&self.deopt_values.0)?;
            self.deopt_values.0.clear();
        }
        Ok(())
    }

    fn encode(&mut self, out: &mut Packer<'_>) -> Fallible {
        let present = if self.needs_sections() { self.fill_sections()? } else { 0 };
        let slots = core::mem::take(&mut self.near_slots);
        let skip = match slots {
            0 => NO_BITMAP,
            _ => (slots.trailing_zeros() as u8).min(NO_BITMAP - 1),
        };
        let registers = map::pack_callee_saved(core::mem::take(&mut self.registers));
        out.0.push(registers | skip << SKIP_SHIFT | if present == 0 { 0 } else { HAS_SECTIONS })?;
        if slots != 0 {
            out.unsigned(slots >> skip)?;
        }
        if present != 0 {
            out.0
                .push(present | if core::mem::take(&mut self.is_live_in) { LIVE_IN } else { 0 })?;
            for section in self.sections.iter_mut().filter(|section| !section.0.is_empty()) {
                out.section(&section.0)?;
                section.0.clear();
            }
        }
        Ok(())
    }

    fn needs_sections(&self) -> bool {
        let sets = [&self.far_slots, &self.ranges, &self.derived, &self.constants];
        self.deopt_id.is_some()
            || self.moment.is_some()
            || !(self.registers - super::HEAD_REGISTERS).is_empty()
            || sets.iter().any(|set| !set.0.is_empty())
    }

    /// Gives a bit for each section that is then not empty.
    #[inline(never)]
    fn fill_sections(&mut self) -> Fallible<u8> {
        self.close_deopt_frame()?;
        let [registers, far_slots, ranges, derived, constants, _, moment] = &mut self.sections;
        self.moment.take().map_or(Ok(()), |number| moment.unsigned(number.into()))?;
        if !(self.registers - super::HEAD_REGISTERS).is_empty() {
            registers.unsigned(self.registers.bits().into())?;
        }
        let (far, mut last) = (self.far_slots.sorted(), 0);
        for &offset in far {
            far_slots.signed(((offset - core::mem::replace(&mut last, offset)) as i32).into())?;
        }
        for (offset, words) in self.ranges.sorted().iter().copied().map(split) {
            ranges.signed(offset.into())?;
            ranges.unsigned((words as u32).into())?;
        }
        let is_root = |home| match (location_of(home), near_bit(home)) {
            (Location::Register(reg), _) => self.registers.contains(reg),
            (_, Some(bit)) => self.near_slots & bit != 0,
            (_, None) => far.binary_search(&home.into()).is_ok(),
        };
        // A walker that adjusted a location twice would corrupt it. So one whose base has two
        // homes gets one pair, and one that it shares with its base gets none.
        let mut previous = None;
        for (home, base) in self.derived.sorted().iter().copied().map(split) {
            if previous.replace(home) != Some(home) && !is_root(home) {
                write_location(derived, location_of(base))?;
                write_location(derived, location_of(home))?;
            }
        }
        self.constants.sorted().iter().try_for_each(|&bits| constants.unsigned(bits as u64))?;
        for set in [&mut self.far_slots, &mut self.ranges, &mut self.derived, &mut self.constants] {
            set.0.clear();
        }
        let is_present = |(i, section): (usize, &Packer<'_>)| u8::from(!section.0.is_empty()) << i;
        Ok(self.sections.iter().enumerate().map(is_present).sum())
    }
}
