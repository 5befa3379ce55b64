//! Lowers the debug records of a function, for either tier, and holds the variables of an object.
//!
//! Needs [`fix_declarations`](super::fix_declarations) to have run, and the code to be [`EmittedFunction`].
//! Guarantees that each variable is listed once: in the side table if it has a fixed declaration, and
//! otherwise with ranges. One that has nothing but bad addresses is left out.
//!
//! ```text
//! variable 1 is x      x is in rax from 0x10 to 0x18,      =>    variable 1: 0x10..0x18 rax
//! ...                  then at [rbp-8] up to 0x30                            0x18..0x24 [rbp-8]
//! variable 1 is 0      the code from here starts at 0x24                     0x24..     0
//! ```

use core::{iter, ops};

use stillpoint_mem::{Arena, Fallible, Id, Memory, Packed, Vec};

use super::anchors::AnchoredRecord;
use super::code::{CodeIndex, Extent};
use super::declarations::{DeclaredAddress, classify};
use super::reach::{Anchor, ReachingRecords};
use super::{Home, LocationRange, Meaning, Storage, Variable};
use crate::ir::{Cfg, DebugKind, DebugRecord, Func, Function, Module, Node, Place, Value};
use crate::register::Reg;
use crate::tables::{Location, SourceFrame};

struct VariableRow {
    function: Func,
    number: u32,
    frames: ops::Range<usize>,
    fixed: Option<(Home, Option<i32>)>,
    ranges: ops::Range<usize>,
}

/// The variables of a module.
pub(crate) struct VariableTable<'a> {
    entries: Vec<'a, VariableRow>,
    frames: Vec<'a, SourceFrame>,
    ranges: Vec<'a, LocationRange>,
}

/// A function that has been emitted and laid out.
pub(crate) struct EmittedFunction<'e> {
    pub f: &'e Function<'e>,
    pub module: &'e Module<'e>,
    /// The offset at which the code made from each instruction starts, in the order of the code. The
    /// last entry only ends the one before.
    pub origins: &'e [(u32, Value)],
    /// Where values are. The extents of one value ascend, and do not overlap.
    pub locations: &'e [(Value, (Location, Extent))],
    /// The offset of each slot that has room in the frame.
    pub slots: &'e [Option<i32>],
    /// The offset of each argument that is passed on the stack.
    pub arguments: &'e [Option<i32>],
    /// The register that holds the context.
    pub context: Reg,
}

impl<'a> VariableTable<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        VariableTable {
            entries: Vec::new(memory),
            frames: Vec::new(memory),
            ranges: Vec::new(memory),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Variable<'_>> {
        self.entries.iter().map(|entry| Variable {
            function: entry.function,
            number: entry.number,
            frames: &self.frames[entry.frames.clone()],
            storage: match entry.fixed {
                Some((home, frame_offset)) => Storage::Fixed { home, frame_offset },
                None => Storage::Ranges(&self.ranges[entry.ranges.clone()]),
            },
        })
    }

    /// Adds the variables of a function, in the order of their first records.
    #[inline(never)]
    pub fn lower(&mut self, emitted: &EmittedFunction<'_>) -> Fallible {
        let (f, arena) = (emitted.f, &Arena::new(*self.entries.allocator()));
        let first = self.entries.len();
        let owners = self.declare(emitted, arena)?;
        let cfg = Cfg::new(f, arena)?;
        let code = CodeIndex::new(emitted, arena)?;
        let mut reach = ReachingRecords::new(f, &cfg, arena)?;
        let records =
            AnchoredRecord::by_variable(f, &cfg, owners, self.entries.len() - first, arena)?;
        let mut anchors = arena.vec::<Anchor>();
        for (owner, entry) in (0..).zip(&mut self.entries[first..]) {
            arena.step()?;
            if entry.fixed.is_some() {
                continue;
            }
            let (records, ranges) = (&records[owner], &mut self.ranges);
            anchors.clear();
            anchors.extend(records.iter().map(|it| (it.block, code.ordinals[it.before])))?;
            let start = ranges.len();
            reach.follow(&anchors, &mut |i, block, ordinals| {
                arena.step()?;
                let Some(record) = records[i].record else { return Ok(false) };
                let mut extents = code.extents(block, ordinals).peekable();
                let mut goes_on = extents.peek().is_none();
                for extent in extents {
                    goes_on |= emitted.locate(record, &code, extent, (ranges, start))?;
                }
                Ok(goes_on)
            })?;
            entry.ranges = start..ranges.len();
        }
        Ok(())
    }

    /// Makes an entry for each variable, and returns which of them each record is about.
    fn declare<'s>(
        &mut self,
        emitted: &EmittedFunction,
        arena: &'s Arena<'s>,
    ) -> Fallible<&'s [Packed<u32>]> {
        let (f, first) = (emitted.f, self.entries.len());
        let key = |record: &DebugRecord| {
            let place = record.place.get().map(|place| &f.places[place]);
            (record.variable, place.map_or((f.id, Packed::NONE), |it| (it.function, it.caller)))
        };
        let mut known = arena.map();
        for record in &f.debug_records {
            let home = match (record.kind, classify(f, emitted.module, record)) {
                // A pass may have deleted the address on one tier only.
                (DebugKind::Declare, DeclaredAddress::Bad)
                    if f[f.resolve(record.value)] != Node::Removed =>
                {
                    continue;
                }
                (_, DeclaredAddress::Fixed(home)) if record.fixed => Some(home),
                _ => None,
            };
            let next = (self.entries.len() - first) as u32;
            let owner = *known.get_or_insert(key(record), next)?;
            if owner == next {
                let frames = self.add_frames(f, record.place)?;
                let (function, number) = (f.id, record.variable);
                self.entries.push(VariableRow {
                    function,
                    number,
                    frames,
                    fixed: None,
                    ranges: 0..0,
                })?;
            }
            let fixed = &mut self.entries[first + owner as usize].fixed;
            *fixed = fixed.or_else(|| home.map(|home| (home, emitted.frame_offset(home))));
        }
        Ok(arena.collect(f.debug_records.iter().map(|it| known.get(&key(it)).copied().into()))?)
    }

    fn add_frames(
        &mut self,
        f: &Function<'_>,
        place: Packed<Place>,
    ) -> Fallible<ops::Range<usize>> {
        let start = self.frames.len();
        let frame =
            |function: Func, position| SourceFrame { function: function.index() as u32, position };
        let chain = iter::successors(place.get(), |&place| f.places[place].caller.get());
        self.frames.extend(
            chain.map(|place| frame(f.places[place].function, Some(f.places[place].source))),
        )?;
        self.frames.extend(place.is_none().then(|| frame(f.id, None)))?;
        Ok(start..self.frames.len())
    }
}

impl EmittedFunction<'_> {
    fn frame_offset(&self, home: Home) -> Option<i32> {
        let (start, offset) = match home {
            Home::Slot { slot, offset } => (self.slots[slot.index()]?, offset),
            Home::Argument { index, offset } => (self.arguments[index as usize]?, offset),
        };
        start.checked_add_unsigned(offset)
    }

    /// Adds what `record` says within `extent` to the ranges of its variable, which start at `first`.
    /// Says whether that is anything.
    fn locate(
        &self,
        record: &DebugRecord,
        code: &CodeIndex<'_>,
        extent: Extent,
        (ranges, first): (&mut Vec<'_, LocationRange>, usize),
    ) -> Fallible<bool> {
        let (f, value) = (self.f, self.f.resolve(record.value));
        let meaning = match (record.kind, classify(f, self.module, record)) {
            (DebugKind::Value, _) => Meaning::Value(f.ty(value)),
            (DebugKind::Declare, DeclaredAddress::Bad) => return Ok(false),
            (DebugKind::Declare, _) => Meaning::Address(record.offset),
        };
        let everywhere = match f[value] {
            Node::Const(bits) => Some(Location::Constant(bits)),
            Node::Context => Some(Location::Register(self.context)),
            Node::SlotAddr(slot) => self.slots[slot.index()].map(Location::Address),
            _ => None,
        };
        let locations = code.locations(value, extent).filter(|_| everywhere.is_none());
        let mut found = false;
        for (location, [start, end]) in
            locations.chain(everywhere.map(|location| (location, extent)))
        {
            found = true;
            match ranges[first..].last_mut() {
                Some(last)
                    if (last.end, last.location, last.meaning) == (start, location, meaning) =>
                {
                    last.end = end;
                }
                _ => ranges.push(LocationRange { start, end, location, meaning })?,
            }
        }
        Ok(found)
    }
}
