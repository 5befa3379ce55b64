//! The line table: which function and which source place each instruction belongs to.
//!
//! A *position* is the front end's own number for a place in its source. Where a call was inlined,
//! an instruction has a chain of them, one for each source frame.

use stillpoint_mem::{Fallible, Memory, Vec};

use super::TableError;
use super::packing::{Column, Packer, Unpacker};

const MAGIC: &[u8; 4] = b"SPLN";
const VERSION: u8 = 1;

/// The code of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionBounds {
    /// The function's index in its module.
    pub function: u32,
    /// The offset of its first byte.
    pub start: u32,
    /// The offset after its last byte.
    pub end: u32,
}

/// A place in one function of the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct SourceFrame {
    /// The function's index in its module.
    pub function: u32,
    /// The front end's position, if it gave one.
    pub position: Option<u32>,
}

/// The start of a run of instructions from one place, which ends with the next or the function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Line<'t> {
    /// The offset of the first instruction.
    pub offset: u32,
    /// The place.
    pub frames: SourceFrames<'t>,
}

/// Rows of three columns, in the order of the fields of a [`Row`].
type Rows<'t> = [Column<'t>; 3];
/// What a writer keeps for a function (start, end, index), a line (offset, position, call) or an
/// inlined call (callee, position, enclosing call).
type Row = [u32; 3];

/// A position as it is stored. Like a call, it counts from 1, so that none is 0.
fn stored(position: Option<u32>) -> u32 {
    position.map_or(0, |position| position.wrapping_add(1))
}

/// The line table of one piece of code.
///
/// ```
/// use stillpoint_codegen::tables::{LineTable, TableError};
///
/// fn show_caller(table: &[u8], return_offset: u32) -> Result<(), TableError> {
///     for frame in LineTable::parse(table)?.frames(return_offset - 1) {
///         println!("function {} at {:?}", frame.function, frame.position);
///     }
///     Ok(())
/// }
/// assert_eq!(show_caller(b"SPLN\x09", 5), Err(TableError::Version(9)));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LineTable<'t> {
    functions: Rows<'t>,
    lines: Rows<'t>,
    calls: Rows<'t>,
}

fn read_rows<'t>(cursor: &mut Unpacker<'t>) -> Option<Rows<'t>> {
    let rows = [cursor.column()?, cursor.column()?, cursor.column()?];
    rows.iter().all(|column| column.len() == rows[0].len()).then_some(rows)
}

fn row(rows: &Rows<'_>, row: usize) -> Row {
    rows.each_ref().map(|column| column.get(row) as u32)
}

impl<'t> LineTable<'t> {
    /// Checks a whole table, in linear time.
    pub fn parse(bytes: &'t [u8]) -> Result<Self, TableError> {
        let table = Self::open(bytes)?;
        let (calls, mut end) = (table.calls[0].len(), 0);
        let follows = |it: FunctionBounds| {
            core::mem::replace(&mut end, it.end) <= it.start && it.start <= it.end
        };
        let columns = [&table.functions, &table.lines, &table.calls];
        let consistent = columns.into_iter().flatten().all(|column| column.is_below(1 << 32))
            && table.functions().all(follows)
            && table.lines[0].ascends_strictly()
            && table.lines[2].is_below(calls as u64 + 1)
            && (0..calls).all(|call| table.calls[2].get(call) <= call as u64);
        if consistent { Ok(table) } else { Err(TableError::Index) }
    }

    /// Checks only the header and the lengths, in constant time: for a table that is known to come
    /// from the compiler. A damaged one gives wrong answers.
    pub fn open(bytes: &'t [u8]) -> Result<Self, TableError> {
        let (mut cursor, _) = Unpacker::after_header(bytes, MAGIC, VERSION)?;
        let mut next = || read_rows(&mut cursor).ok_or(TableError::Length);
        let table = LineTable { functions: next()?, lines: next()?, calls: next()? };
        if cursor.is_empty() { Ok(table) } else { Err(TableError::Length) }
    }

    fn function(&self, index: usize) -> FunctionBounds {
        let [start, end, function] = row(&self.functions, index);
        FunctionBounds { function, start, end }
    }

    /// The functions, by ascending offset.
    pub fn functions(&self) -> impl Iterator<Item = FunctionBounds> {
        (0..self.functions[0].len()).map(|index| self.function(index))
    }

    /// The function that has the byte at `offset`.
    pub fn function_at(&self, offset: u32) -> Option<FunctionBounds> {
        let bounds = self.function(self.functions[0].last_up_to(offset.into())?);
        (offset < bounds.end).then_some(bounds)
    }

    /// The place of the instruction that has the byte at `offset`. There is no frame outside all
    /// functions. For the place of a call, pass the offset before its return address.
    pub fn frames(&self, offset: u32) -> SourceFrames<'t> {
        let bounds = self.function_at(offset);
        let line = self.lines[0].last_up_to(offset.into()).map(|index| row(&self.lines, index));
        let in_function = |&[start, ..]: &Row| bounds.is_some_and(|bounds| bounds.start <= start);
        let [_, position, call] = line.filter(in_function).unwrap_or_default();
        SourceFrames { calls: self.calls, outermost: bounds.map(|it| it.function), position, call }
    }

    /// The lines, by ascending offset.
    pub fn lines(&self) -> impl Iterator<Item = Line<'t>> {
        let offsets = (0..self.lines[0].len()).map(|index| self.lines[0].get(index) as u32);
        offsets.map(|offset| Line { offset, frames: self.frames(offset) })
    }
}

/// The source frames of one instruction, innermost first. All but the last were inlined.
#[derive(Clone, Debug)]
pub struct SourceFrames<'t> {
    calls: Rows<'t>,
    outermost: Option<u32>,
    position: u32,
    call: u32,
}

impl Iterator for SourceFrames<'_> {
    type Item = SourceFrame;

    fn next(&mut self) -> Option<SourceFrame> {
        let position = self.position.checked_sub(1);
        let Some(index) = self.call.checked_sub(1) else {
            return self.outermost.take().map(|function| SourceFrame { function, position });
        };
        let [function, call_position, enclosing] = row(&self.calls, index as usize);
        // A call comes after the one that encloses it, so even a damaged chain ends.
        (self.position, self.call) = (call_position, enclosing.min(index));
        Some(SourceFrame { function, position })
    }
}

/// A call that was inlined, as the table numbers it: from 1, so that 0 is none.
pub type InlinedCall = u32;

/// Collects a line table.
#[derive(Debug)]
pub struct LineWriter<'a> {
    functions: Vec<'a, Row>,
    lines: Vec<'a, Row>,
    calls: Vec<'a, Row>,
}

impl<'a> LineWriter<'a> {
    /// A table with no functions.
    pub fn new(memory: Memory<'a>) -> Self {
        LineWriter { functions: Vec::new(memory), lines: Vec::new(memory), calls: Vec::new(memory) }
    }

    /// Records the code of a function, before its lines and after all earlier code.
    pub fn function(&mut self, function: u32, start: u32, end: u32) -> Fallible {
        self.functions.push([start, end, function])
    }

    /// Records that `callee` was inlined at `position`, which may itself be `within` an inlined call.
    pub fn call(
        &mut self,
        callee: u32,
        position: u32,
        within: InlinedCall,
    ) -> Fallible<InlinedCall> {
        self.calls.push([callee, stored(Some(position)), within]).map(|()| self.calls.len() as u32)
    }

    /// Records the place of the code from `offset` on. Offsets do not descend, and of several
    /// places at one offset the last counts.
    #[inline]
    pub fn line(&mut self, offset: u32, position: Option<u32>, within: InlinedCall) -> Fallible {
        let row = [offset, stored(position), within];
        debug_assert!(self.lines.last().is_none_or(|last| last[0] <= offset));
        if self.lines.last().is_some_and(|last| last[0] == offset) {
            self.lines.pop();
        }
        let function_start = self.functions.last().map_or(0, |function| function[0]);
        match self.lines.last() {
            Some(last) if last[0] >= function_start && last[1..] == row[1..] => Ok(()),
            _ => self.lines.push(row),
        }
    }

    /// The table.
    pub fn finish(&self) -> Fallible<Vec<'a, u8>> {
        let mut out = Packer::with_header(MAGIC, VERSION, *self.lines.allocator())?;
        for rows in [&self.functions, &self.lines, &self.calls] {
            (0..3).try_for_each(|field| out.column(rows.len(), &|i| rows[i][field].into()))?;
        }
        Ok(out.0)
    }
}
