//! Rewrites `gotox` as a binary search among the labels of its function.
//!
//! The address of a label points into its function, so subtracting the two leaves a number. All the
//! `gotox`s of a function share one search, after its last instruction, so the code stays linear:
//!
//! ```text
//!     gotox r1            ja by_r1
//! a:  ...             a:  ...
//! b:  ...             b:  ...
//!                 stray:  ...                 ; a `bad pointer`
//!                search:  jsle r11, -24, upper
//!                         jeq r11, -8, a
//!                         ja stray
//!                 upper:  jeq r11, -24, b
//!                         ja stray
//!                 by_r1:  lddw r11, function
//!                         sub r11, r1
//!                         ja search
//! ```
//!
//! No jump is indirect, so no value and no misprediction can take one to anything but the start of an instruction of the same function.

use stillpoint_mem::{Fallible, Id, Vec};

use super::ImageLinker;
use crate::load::image::{ImageFunction, Referent};
use crate::model::*;

/// The register for the function's address less the target's. It is free between calls.
const DISTANCE: Reg = Reg::CALL_AREA;

/// Reads through a number that is not null.
const STRAY: [Inst; 3] = [
    Inst::alu(AluOp::Mov, Reg::RESULT, Operand::Imm(NULL_PAGE as i32)),
    super::NULL_ACCESS,
    Inst::Exit,
];

impl<'a> ImageLinker<'_, '_, 'a> {
    /// Ends the function that has just been translated with the search, if it has a `gotox`.
    #[inline(never)]
    pub(super) fn add_dispatch(
        &mut self,
        id: FunctionId,
        source: &ImageFunction,
    ) -> Result<(), Error> {
        let Some(&(first, _)) = self.indirect_jumps.first() else { return Ok(()) };
        let start = self.code.functions[id].start;
        let line = self.code.lines.iter().rev().find(|(at, _)| *at <= first);
        if let Some(&(_, line)) = line.filter(|(at, _)| *at >= start) {
            self.code.lines.push((self.next_pc(), line))?;
        }
        self.code.functions[id].address_taken = true;

        let stray = self.next_pc();
        self.code.insts.raw().extend_from_slice(&STRAY)?;
        let search = self.next_pc();
        self.add_search(&self.labels(source)?, source, start, stray)?;

        let mut by_register = [None; Reg::COUNT];
        while let Some((pc, reg)) = self.indirect_jumps.pop() {
            let target = *by_register[reg.index()].get_or_insert(self.next_pc());
            self.code.insts[pc] = Inst::Jump { target };
            if target == self.next_pc() {
                self.code.insts.raw().extend_from_slice(&[
                    Inst::Address { dst: DISTANCE, of: Static::Function(id), offset: 0 },
                    Inst::Continuation,
                    Inst::alu(AluOp::Sub, DISTANCE, Operand::Reg(reg)),
                    Inst::Jump { target: search },
                ])?;
            }
        }
        Ok(())
    }

    /// The slots that a `gotox` of this function may go to, in order.
    ///
    /// Those are the ones whose address the program holds. But code that takes the address of a label may
    /// add the difference of two others to it, and clang leaves no trace of those two. Any instruction
    /// may then be one.
    fn labels(&self, source: &ImageFunction) -> Fallible<Vec<'a, u32>> {
        let image = self.image;
        // For `&&label` in code, clang loads from a jump table with that one entry.
        let takes_a_label = |slot: u32| match image.relocations.get(slot) {
            Some(&Referent::Data { section, .. }) => {
                let table = &image.data[section as usize];
                table.pointers.len() == 1 && image.strings.get(table.name) == ".jumptables"
            }
            _ => false,
        };
        let (slots, mut labels) = (source.start..source.end, Vec::new(*self.bodies.allocator()));
        if slots.clone().any(takes_a_label) {
            let mut starts = slots.filter(|&slot| !image.slots[slot as usize].is_continuation());
            starts.try_for_each(|slot| labels.push(slot))?;
        } else {
            let [low, high] =
                [slots.start, slots.end].map(|it| image.labels.partition_point(|&slot| slot < it));
            labels.extend_from_slice(&image.labels[low..high])?;
        }
        Ok(labels)
    }

    fn add_search(
        &mut self,
        labels: &[u32],
        source: &ImageFunction,
        start: Pc,
        stray: Pc,
    ) -> Result<(), Error> {
        let distance = |slot: u32| -(source.offset_of(slot) as i32);
        // The search among n labels takes 3n - 1 instructions, which gives the place of its upper half.
        let mut parts = Vec::new(*self.bodies.allocator());
        parts.push(labels)?;
        while let Some(part) = parts.pop() {
            match *part {
                [] => self.code.insts.raw().push(Inst::Jump { target: stray })?,
                [slot] => {
                    let label = Pc(start.0 + (slot - source.start));
                    if self.image.slots[slot as usize].is_continuation() {
                        let why = "a `gotox` could jump into the middle of an `lddw`";
                        return Err(
                            ErrorKind::Instruction(why).about(self.image.strings.get(source.name))
                        );
                    }
                    let found = Inst::branch(DISTANCE, Condition::Eq, distance(slot), label);
                    self.code
                        .insts
                        .raw()
                        .extend_from_slice(&[found, Inst::Jump { target: stray }])?;
                }
                _ => {
                    let (lower, upper) = part.split_at(part.len() / 2);
                    let target = Pc::new(self.code.insts.len() + 3 * lower.len());
                    let test = Inst::branch(DISTANCE, Condition::SLe, distance(upper[0]), target);
                    self.code.insts.push(test)?;
                    parts.push(upper)?;
                    parts.push(lower)?;
                }
            }
        }
        Ok(())
    }
}
