//! Which source place each piece of a function's code comes from.
//!
//! Backtraces need the places of calls, polls and faults, and those are always recorded. The others
//! are recorded on request.

use stillpoint_mem::{Fallible, Id, Map, Memory, Packed, Vec};

use super::FunctionEmitter;
use crate::ir::{Function, Place};
use crate::tables::{InlinedCall, LineWriter};
use crate::x64::{CodePos, Encoder};

pub(super) struct LineMarks<'a> {
    /// The place of the code that is being emitted.
    pub place: Packed<Place>,
    marks: Vec<'a, (CodePos, Packed<Place>)>,
    marks_all: bool,
}

impl<'a> LineMarks<'a> {
    pub fn new(memory: Memory<'a>, marks_all: bool) -> Self {
        LineMarks { place: Packed::NONE, marks: Vec::new(memory), marks_all }
    }

    pub fn record(&self, asm: &Encoder, function: &Function, out: &mut LineWriter) -> Fallible {
        let mut calls = Vec::new(*self.marks.allocator());
        for &(position, place) in &self.marks {
            let data = place.get().map(|place| &function.places[place]);
            if calls.is_empty() && data.is_some_and(|data| data.caller.is_some()) {
                record_inlined_calls(function, out, &mut calls)?;
            }
            let within = place.get().and_then(|place| calls.get(place.index()).copied());
            out.line(asm.offset(position), data.map(|data| data.source), within.unwrap_or(0))?;
        }
        Ok(())
    }
}

/// Fills `calls` with the inlined call that each place of `function` is in.
fn record_inlined_calls(
    function: &Function<'_>,
    out: &mut LineWriter<'_>,
    calls: &mut Vec<'_, InlinedCall>,
) -> Fallible {
    let mut known = Map::new(*calls.allocator());
    for data in function.places.values() {
        let Some(caller) = data.caller.get() else {
            calls.push(0)?;
            continue;
        };
        let call = known.get_or_insert((caller, data.function), 0)?;
        if *call == 0 {
            let (callee, position) = (data.function.index() as u32, function.places[caller].source);
            *call = out.call(callee, position, calls[caller.index()])?;
        }
        calls.push(*call)?;
    }
    Ok(())
}

impl FunctionEmitter<'_, '_> {
    /// Gives the code from here on the source place `place`.
    #[inline]
    pub fn set_place(&mut self, place: Packed<Place>) {
        self.lines.place = place;
        if self.lines.marks_all {
            self.mark_place();
        }
    }

    /// Sees to it that the line table has the current place for the next instruction.
    pub(super) fn mark_place(&mut self) {
        let LineMarks { place, ref mut marks, .. } = self.lines;
        if marks.last().map_or(Packed::NONE, |last| last.1) != place {
            self.asm.note(marks.push((self.asm.position(), place)));
        }
    }
}
