//! The index that leads from a return address to its stack map.
//!
//! The code is cut into buckets of a power-of-two size. A safepoint stores only its offset within
//! its bucket, as in Elias-Fano coding, and a lookup is a binary search of one bucket.

use core::ops::Range;

use stillpoint_mem::{Fallible, Vec};

use super::intervals::{Windows, write_windows};
use super::map::{pack_callee_saved, unpack_callee_saved};
use super::packing::{Column, Packer, Unpacker};
use super::{MapId, StackMap, StackMapWriter, TableError};
use crate::ir::Tags;
use crate::register::RegSet;

const MAGIC: &[u8; 4] = b"SPSM";
/// The version of a table that ends with its maps, and of one in which windows follow them.
const PLAIN: u8 = 1;
const WITH_WINDOWS: u8 = 2;
/// The version of a table that starts with its tags and flags. It may have windows or not.
const WITH_TAGS: u8 = 3;
/// The low bits of an entry hold the frame's saved registers, and the rest where its map is.
const SAVED_BITS: u32 = 4;
/// The fewest safepoints to a bucket, on average.
const BUCKET_LOAD: usize = 4;

/// A call or a poll, with what a walker needs to know about its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Safepoint<'t> {
    /// The offset in the code of the return address.
    pub offset: u32,
    /// The callee-saved registers that the function pushed under its frame pointer, in order.
    pub saved: RegSet,
    /// Where the references are.
    pub map: StackMap<'t>,
}

/// The stack maps of one piece of code.
///
/// ```
/// use stillpoint_codegen::tables::{StackMaps, TableError};
///
/// fn show(table: &[u8]) -> Result<(), TableError> {
///     for safepoint in StackMaps::parse(table)?.iter() {
///         println!("{:#x} {}", safepoint.offset, safepoint.map);
///     }
///     Ok(())
/// }
/// assert_eq!(show(b"not a table"), Err(TableError::Magic));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct StackMaps<'t> {
    tags: Tags,
    allows_invalidation: bool,
    shift: u8,
    /// For each bucket, the number of safepoints up to its end.
    bucket_ends: Column<'t>,
    offsets_in_bucket: Column<'t>,
    entries: Column<'t>,
    /// The offsets of the safepoints that have an unwind edge, and where each edge leads.
    unwinding: Column<'t>,
    landings: Column<'t>,
    maps: &'t [u8],
    /// Empty if there are none. Few maps need them, so they are taken apart on demand.
    windows: Unpacker<'t>,
}

impl<'t> StackMaps<'t> {
    /// Checks a whole table, in linear time.
    pub fn parse(bytes: &'t [u8]) -> Result<Self, TableError> {
        let table = Self::open(bytes)?;
        let mut maps = Unpacker(table.maps);
        while !maps.is_empty() {
            let offset = table.maps.len() - maps.0.len();
            let map = StackMap::read(&mut maps, table.windows).filter(StackMap::is_well_formed);
            map.ok_or(TableError::Map(offset))?;
        }
        if table.index_is_consistent() { Ok(table) } else { Err(TableError::Index) }
    }

    /// Checks only the header and the lengths, in constant time: for a table that is known to come
    /// from the compiler. A damaged one gives wrong answers.
    pub fn open(bytes: &'t [u8]) -> Result<Self, TableError> {
        let (mut cursor, version) = Unpacker::after_header(bytes, MAGIC, WITH_TAGS)?;
        let table = Self::read(&mut cursor, version).ok_or(TableError::Length)?;
        let ends_here = version == PLAIN || version == WITH_TAGS && cursor.is_empty();
        let is_whole = ends_here || Windows::read(&mut cursor).is_some();
        if is_whole && cursor.is_empty() { Ok(table) } else { Err(TableError::Length) }
    }

    fn read(cursor: &mut Unpacker<'t>, version: u8) -> Option<Self> {
        let (mut tags, mut flags) = (Tags::NONE, 0);
        if version == WITH_TAGS {
            tags = Tags::new(cursor.unsigned()?, cursor.unsigned()?);
            tags = tags.with_spare_bits(cursor.unsigned()?);
            flags = cursor.unsigned().filter(|&flags| flags <= 1)?;
        }
        Some(StackMaps {
            tags,
            allows_invalidation: flags != 0,
            shift: cursor.byte().filter(|&shift| shift <= 32)?,
            bucket_ends: cursor.column()?,
            offsets_in_bucket: cursor.column()?,
            entries: cursor.column()?,
            unwinding: cursor.column()?,
            landings: cursor.column()?,
            maps: cursor.section()?.0,
            windows: *cursor,
        })
    }

    fn index_is_consistent(&self) -> bool {
        let buckets = self.bucket_ends.len();
        let mut previous = None;
        let in_order = self.iter().take_while(|it| previous.replace(it.offset) < Some(it.offset));
        (1..buckets).all(|i| self.bucket_ends.get(i - 1) <= self.bucket_ends.get(i))
            && self.tags.is_valid()
            && self.bucket_ends.is_below(self.len() as u64 + 1)
            && (buckets as u64) << self.shift <= 1 << 32
            && self.offsets_in_bucket.len() == self.len()
            && self.offsets_in_bucket.is_below(1 << self.shift)
            && in_order.count() == self.len()
            && self.unwinding.len() == self.landings.len()
            && self.unwinding.ascends_strictly()
            && self.landings.is_below(1 << 32)
            && Windows::read(&mut { self.windows }).is_none_or(|it| it.are_well_formed())
    }

    /// Which of the words that the maps list are pointers.
    #[inline]
    pub fn tags(&self) -> Tags {
        self.tags
    }

    /// Whether each frame that has deopt state has the word at
    /// [`DISPLACED_RETURN`](crate::context::DISPLACED_RETURN) free.
    pub fn allows_invalidation(&self) -> bool {
        self.allows_invalidation
    }

    /// The number of safepoints.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no safepoint.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The safepoint whose return address is at `offset` in the code.
    #[inline]
    pub fn find(&self, offset: u32) -> Option<Safepoint<'t>> {
        let bucket = (u64::from(offset) >> self.shift) as usize;
        let in_bucket = u64::from(offset) & ((1 << self.shift) - 1);
        let rows = self.rows(bucket)?;
        let row = self.offsets_in_bucket.first_above(in_bucket, rows.clone()).checked_sub(1)?;
        let found = rows.contains(&row) && self.offsets_in_bucket.get(row) == in_bucket;
        self.safepoint(row, offset).filter(|_| found)
    }

    /// Where the unwind edge of the safepoint at `offset` leads, if it has one.
    pub fn landing(&self, offset: u32) -> Option<u32> {
        let row = self.unwinding.last_up_to(offset.into())?;
        (self.unwinding.get(row) == offset.into()).then(|| self.landings.get(row) as u32)
    }

    /// The safepoints, by ascending offset.
    pub fn iter(&self) -> impl Iterator<Item = Safepoint<'t>> + use<'t> {
        let table = *self;
        let mut bucket = 0;
        (0..table.len()).map_while(move |row| {
            while table.rows(bucket)?.end <= row {
                bucket += 1;
            }
            let offset = (bucket as u64) << table.shift | table.offsets_in_bucket.get(row);
            table.safepoint(row, offset as u32)
        })
    }

    #[inline]
    fn rows(&self, bucket: usize) -> Option<Range<usize>> {
        let start = bucket.checked_sub(1).map_or(0, |before| self.bucket_ends.get(before));
        let end = self.bucket_ends.get(bucket);
        (bucket < self.bucket_ends.len()).then_some(start as usize..end as usize)
    }

    #[inline]
    fn safepoint(&self, row: usize, offset: u32) -> Option<Safepoint<'t>> {
        let entry = self.entries.get(row);
        let mut cursor = Unpacker(self.maps.get((entry >> SAVED_BITS) as usize..)?);
        let map = StackMap::read(&mut cursor, self.windows)?;
        Some(Safepoint { offset, saved: unpack_callee_saved(entry as u8), map })
    }
}

/// A safepoint of a table that is being written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexRow {
    offset: u32,
    map: u32,
    saved: u8,
}

/// Writing the index.
impl<'a> StackMapWriter<'a> {
    /// Records a safepoint with its return address at `offset`, which is past the last one's.
    /// `saved` is what its function's prologue pushes, and `landing` where its unwind edge leads.
    pub fn safepoint(
        &mut self,
        offset: u32,
        map: MapId,
        saved: RegSet,
        landing: Option<u32>,
    ) -> Fallible {
        debug_assert!(self.safepoints.last().is_none_or(|last| last.offset < offset));
        debug_assert!((saved - super::HEAD_REGISTERS).is_empty());
        self.landings.extend(landing.map(|landing| (offset, landing)))?;
        self.safepoints.push(IndexRow { offset, map: map.0, saved: pack_callee_saved(saved) })
    }

    /// The whole table.
    pub fn finish(&self) -> Fallible<Vec<'a, u8>> {
        let Self { safepoints: rows, landings, maps: Packer(maps), timeline, tags, .. } = self;
        let memory = *rows.allocator();
        let span = rows.last().map_or(1, |last| u64::from(last.offset) + 1);
        let most_buckets = (rows.len() / BUCKET_LOAD).max(1) as u64;
        let shift = span.div_ceil(most_buckets).next_power_of_two().ilog2();
        let mut bucket_ends = Vec::with_capacity(most_buckets as usize + 1, memory)?;
        for (before, row) in rows.iter().enumerate() {
            let bucket = (u64::from(row.offset) >> shift) as usize;
            bucket_ends.resize(bucket + 1, before as u32)?;
            bucket_ends[bucket] += 1;
        }

        let version = match timeline.moments() {
            _ if *tags != Tags::NONE || self.allows_invalidation => WITH_TAGS,
            0 => PLAIN,
            _ => WITH_WINDOWS,
        };
        let mut out = Packer::with_header(MAGIC, version, memory)?;
        out.0.reserve(maps.len() + 4 * rows.len() + 64)?;
        if version == WITH_TAGS {
            let words =
                [tags.mask(), tags.pattern(), tags.spare_bits(), self.allows_invalidation.into()];
            words.into_iter().try_for_each(|word| out.unsigned(word))?;
        }
        out.0.push(shift as u8)?;

        let entry = |row: &IndexRow| u64::from(row.map) << SAVED_BITS | u64::from(row.saved);
        out.column(bucket_ends.len(), &|i| bucket_ends[i].into())?;
        out.column(rows.len(), &|i| u64::from(rows[i].offset) & ((1 << shift) - 1))?;
        out.column(rows.len(), &|i| entry(&rows[i]))?;
        out.column(landings.len(), &|i| landings[i].0.into())?;
        out.column(landings.len(), &|i| landings[i].1.into())?;
        out.section(maps)?;
        if timeline.moments() != 0 {
            write_windows(timeline, &mut out)?;
        }
        Ok(out.0)
    }
}
