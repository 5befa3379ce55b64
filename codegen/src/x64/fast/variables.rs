//! Where the values that debug records name have been.
//!
//! The registers are sampled before each instruction of the IR, and again before a call destroys
//! them. Whenever a value is in none of them during its interval, it is at its home.

use stillpoint_mem::{Arena, Fallible, Groups, Vec};

use super::SinglePass;
use super::intervals::Point;
use super::registers::Registers;
use super::values::Status;
use crate::ir::Value;
use crate::x64::{CodePos, Reg};

/// When, within the code of an instruction, the registers are sampled.
#[derive(Clone, Copy)]
pub(super) enum Sample {
    Before,
    AtCall,
}

/// A stretch of code in which a register holds one value.
#[derive(Clone, Copy)]
struct Stay {
    reg: Reg,
    code: [CodePos; 2],
    /// The point of the sample that missed the value, or for a call's second the odd one after it.
    until: Point,
}

/// The history of the registers.
pub(super) struct RegHistory<'s> {
    /// Where the code of each point starts.
    points: Vec<'s, (Point, CodePos)>,
    sampled: Registers,
    /// Since when each register has held what it held at the last sample.
    since: [CodePos; Reg::COUNT],
    in_registers: Vec<'s, (Value, Stay)>,
}

impl<'s> RegHistory<'s> {
    /// One history if the function has variables, and none if not. It is too large for the stack.
    #[inline(never)]
    pub fn new(is_needed: bool, arena: &'s Arena<'s>) -> Fallible<Vec<'s, Self>> {
        let mut boxed = Vec::with_capacity(is_needed.into(), arena.memory())?;
        boxed.extend(is_needed.then(|| RegHistory {
            points: Vec::new(arena.memory()),
            sampled: Registers::EMPTY,
            since: [CodePos::default(); Reg::COUNT],
            in_registers: Vec::new(arena.memory()),
        }))?;
        Ok(boxed)
    }

    #[inline(never)]
    fn sample(
        &mut self,
        registers: &Registers,
        (now, sample): (Point, Sample),
        here: CodePos,
    ) -> Fallible {
        let until = now + sample as Point;
        for reg in self.sampled.occupied | registers.occupied {
            let before = self.sampled.occupied.contains(reg).then(|| self.sampled.holder(reg));
            if before.is_none_or(|value| !registers.holds(reg, value)) {
                let since = core::mem::replace(&mut self.since[reg.index()], here);
                self.in_registers.extend(
                    before.map(|value| (value, Stay { reg, code: [since, here], until })),
                )?;
            }
        }
        self.sampled = *registers;
        self.points.push((now, here))
    }

    /// Where the code after `point` starts.
    fn after(&self, point: Point) -> CodePos {
        self.points[self.points.partition_point(|sample| sample.0 <= point)].1
    }
}

impl SinglePass<'_, '_> {
    #[inline]
    pub(super) fn sample_registers(&mut self, sample: Sample) {
        if let Some(history) = self.history.first_mut().filter(|_| cfg!(feature = "debug")) {
            self.e.asm.note(history.sample(
                &self.registers,
                (self.now, sample),
                self.e.asm.position(),
            ));
        }
    }

    /// Reports the history, once the walk is over.
    #[inline(never)]
    pub(super) fn report_variables(&mut self, arena: &Arena<'_>) -> Fallible {
        let Some(mut history) = self.history.pop() else { return Ok(()) };
        history.sample(&Registers::EMPTY, (Point::MAX, Sample::Before), self.e.asm.position())?;
        let in_registers = Groups::from_pairs(self.f.value_count(), &history.in_registers, arena)?;
        let definitions = self.live.definitions(self.flow, arena)?;
        let mut reported = arena.bits(self.f.value_count())?;
        for value in self.f.debug_records.iter().map(|record| self.f.resolve(record.value)) {
            if !reported.insert(value) {
                continue;
            }
            let original = self.live.original(value);
            let info = self.live.values[original];
            let has_home = info.status >= Status::ADDRESS;
            let home = has_home.then(|| self.home(original));
            let (mut from, mut left) = (history.after(definitions[original]), 0);
            for &Stay { reg, code: [start, end], until } in &in_registers[original] {
                home.inspect(|&home| self.e.value_at(value, home, from, start));
                self.e.value_at(value, reg.into(), start, end);
                (from, left) = (end, until);
            }
            // A value that leaves its register within its last instruction is not stored.
            if let Some(home) = home.filter(|_| left <= info.end) {
                self.e.value_at(value, home, from, history.after(info.end));
            }
        }
        Ok(())
    }
}
