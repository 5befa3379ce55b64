//! Sizes the frames, and rewrites stack arguments, pairs and `may_goto` as uses of them.
//!
//! It needs the whole program, since a call depends on what its callee does.
//!
//! What does not fit in registers goes through a *call area* in the caller's frame, whose address is a
//! sixth argument, in `r11`. Its first word takes the upper half of a pair, and the others hold the
//! stack arguments. A caller that has neither passes null. So the engines check these accesses, and
//! the analysis sees through them, as for any pointer to a local.
//!
//! ```text
//! caller:                                         callee:     stxdw [r10+callers_area], r11
//! stxdw [r11-8], r6   stxdw [r10+area+8], r6      ldxdw r2, [r11+8]
//! call callee         mov r11, r10                            ldxdw r2, [r10+callers_area]
//!                     add r11, area                           ldxdw r2, [r2+8]
//!                     call callee                 exit        ldxdw r11, [r10+callers_area]
//! mov r0, r2          ldxdw r2, [r10+area]                    jeq r11, 0, +1
//!                     mov r0, r2                              stxdw [r11], r2
//!                                                             exit
//! ```
//!
//! A `may_goto` counts in a word of the frame, as it does in Linux.

use stillpoint_mem::{Fallible, Id, IdVec, Vec};

use super::frame::{FrameLayout, Needs, apparent_depth, sufficient_depth};
use super::pairs::Pairs;
use super::{Definition, ImageLinker};
use crate::model::*;

const AREA: Reg = Reg::CALL_AREA;
const R2: Reg = Reg::ARGUMENTS[1];
/// How many `may_goto`s one call of a function passes before they all jump. It is Linux's figure.
const BUDGET: i32 = 8 << 20;

/// Stands for a call of [`super::OWN_CALL_AREA`] until it is expanded.
pub const READ_CALL_AREA: Inst = Inst::alu(AluOp::Mov, Reg::RESULT, Operand::Reg(AREA));

/// The part of a `may_goto` that jumps. Expansion adds the counting around it.
pub fn budget_test(target: Pc) -> Inst {
    Inst::branch(AREA, Condition::Ge, BUDGET, target)
}

fn load(dst: Reg, base: Reg, offset: i16) -> Inst {
    Inst::Load { size: Size::B8, signed: false, dst, base, offset }
}

fn store(base: Reg, offset: i16, src: Reg) -> Inst {
    Inst::Store { size: Size::B8, base, offset, src: Operand::Reg(src) }
}

impl ImageLinker<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn expand(&mut self) -> Result<(), Error> {
        let memory = *self.bodies.allocator();
        let is_narrow = |function: FunctionId| match self.bodies[function.index()] {
            Definition::Image(source) => self.image.signature(source.start).has_narrow_result,
            _ => true,
        };
        let pairs = Pairs::find(self.code, &is_narrow, memory)?;
        let mut frames = IdVec::new(memory);
        for id in self.code.functions.ids() {
            let (function, needs) = (self.code.functions[id], self.needs(id, &pairs));
            let layout = FrameLayout::new(self.depth(id, needs), needs).map_err(|kind| {
                let line = self.code.line_at(function.start).map(|line| line.number);
                Error::from(kind).at_instruction(
                    self.code.text(function.name),
                    function.origin,
                    line,
                )
            })?;
            self.code.functions[id].frame_size = layout.size;
            frames.push((needs, layout))?;
        }
        if frames.values().iter().all(|&(needs, _)| needs == Needs::default()) {
            return Ok(());
        }
        let takes_area = |(id, function): (FunctionId, &Function)| {
            function.address_taken && frames[id].0.callers_area
        };
        let indirect_takes_area = self.code.functions.iter().any(takes_area);
        let mut expander = Expander {
            indirect_takes_area,
            frames: &frames,
            pairs: &pairs,
            budget_jumps: &self.budget_jumps,
            old: core::mem::replace(
                &mut self.code.insts,
                IdVec::new(*self.code.entries.allocator()),
            ),
            places: IdVec::new(memory),
            code: self.code,
        };
        Ok(expander.run()?)
    }

    /// The bytes under `r10` that a function's own code uses.
    fn depth(&self, id: FunctionId, needs: Needs) -> u32 {
        let insts = self.code.insts_of(&self.code.functions[id]);
        let Definition::Image(source) = self.bodies[id.index()] else {
            return apparent_depth(insts);
        };
        match self.image.frames.get(source.start) {
            Some(&declared) => declared,
            None if self.image.is_object => sufficient_depth(insts, needs),
            None => FRAME_SIZE,
        }
    }

    fn needs(&self, id: FunctionId, pairs: &Pairs) -> Needs {
        let function = &self.code.functions[id];
        let before = |pc: Pc| self.budget_jumps.partition_point(|&jump| jump < pc);
        let budget = before(function.start) < before(function.end);
        let mut needs = Needs { callers_area: pairs.is_returned_by(id), budget, area: 0 };
        for (pc, inst) in function.pcs().zip(self.code.insts_of(function)) {
            match *inst {
                Inst::Load { base: AREA, .. } | READ_CALL_AREA => needs.callers_area = true,
                Inst::Store { base: AREA, offset, .. } => {
                    needs.area = needs.area.max(8 + u32::from(offset.unsigned_abs()));
                }
                Inst::Call(_) if pairs.is_taken_at(pc) => needs.area = needs.area.max(8),
                _ => {}
            }
        }
        needs
    }
}

/// Writes the program's instructions anew.
struct Expander<'e, 'a, 'c> {
    code: &'e mut Bytecode<'c>,
    old: IdVec<'c, Pc, Inst>,
    /// For each old instruction, where its expansion starts.
    places: IdVec<'a, Pc, Pc>,
    frames: &'e IdVec<'a, FunctionId, (Needs, FrameLayout)>,
    pairs: &'e Pairs<'a>,
    budget_jumps: &'e [Pc],
    /// Whether a function that `callx` may reach uses its caller's area.
    indirect_takes_area: bool,
}

impl Expander<'_, '_, '_> {
    #[inline(never)]
    fn run(&mut self) -> Fallible {
        // The new places of the input's own jumps, whose targets are still the old ones.
        let mut jumps = Vec::new(*self.places.raw().allocator());
        let mut line = 0;
        #[cfg(feature = "linux")]
        let spliced = Vec::new(*self.code.inserted.allocator());
        #[cfg(feature = "linux")]
        let spliced = core::mem::replace(&mut self.code.inserted, spliced);
        for id in self.code.functions.ids() {
            let (function, (needs, layout)) = (self.code.functions[id], self.frames[id]);
            let mut start = self.next_pc();
            self.code.functions[id].start = start;
            self.code.has_call_areas |= needs.callers_area;
            if needs.callers_area {
                self.insert(&[store(Reg::FRAME, layout.callers_area, AREA)])?;
            }
            for pc in function.pcs() {
                if let Some((at, _)) = self.code.lines.get_mut(line).filter(|(at, _)| *at == pc) {
                    (*at, line) = (start, line + 1);
                }
                self.places.push(self.next_pc())?;
                let kept = self.instruction(id, pc)?;
                #[cfg(feature = "linux")]
                if spliced.binary_search(&pc).is_ok() {
                    let position = self.code.inserted.partition_point(|&added| added < kept);
                    self.code.inserted.insert(position, kept)?;
                }
                let is_jump = matches!(self.old[pc], Inst::Jump { .. } | Inst::Branch { .. });
                if is_jump {
                    jumps.push(kept)?;
                }
                start = self.next_pc();
            }
            self.code.functions[id].end = self.next_pc();
        }
        for &jump in &jumps {
            if let Inst::Jump { target } | Inst::Branch { target, .. } = &mut self.code.insts[jump]
            {
                *target = self.places[*target];
            }
        }
        Ok(())
    }

    fn next_pc(&self) -> Pc {
        Pc::new(self.code.insts.len())
    }

    fn insert(&mut self, insts: &[Inst]) -> Fallible {
        insts.iter().try_for_each(|&inst| {
            let pc = self.code.insts.push(inst)?;
            self.code.inserted.push(pc)
        })
    }

    /// Appends the expansion of one instruction, and gives the place of the part that stands for it.
    fn instruction(&mut self, id: FunctionId, pc: Pc) -> Fallible<Pc> {
        let (inst, (needs, layout)) = (self.old[pc], self.frames[id]);
        let callers_area = |dst| load(dst, Reg::FRAME, layout.callers_area);
        let inst = match inst {
            READ_CALL_AREA => callers_area(Reg::RESULT),
            Inst::Load { size, signed, dst, base: AREA, offset } => {
                self.insert(&[callers_area(dst)])?;
                Inst::Load { size, signed, dst, base: dst, offset }
            }
            // The area has room for this word, so the difference is negative and fits.
            Inst::Store { size, base: AREA, offset, src } => {
                Inst::Store { size, base: Reg::FRAME, offset: layout.area - offset, src }
            }
            Inst::Exit if self.pairs.is_returned_by(id) => {
                let skip = Inst::branch(AREA, Condition::Eq, 0, Pc(self.next_pc().0 + 3));
                self.insert(&[callers_area(AREA), skip, store(AREA, 0, R2)])?;
                inst
            }
            Inst::Branch { .. } if self.budget_jumps.binary_search(&pc).is_ok() => {
                self.insert(&[load(AREA, Reg::FRAME, layout.budget)])?;
                let kept = self.code.insts.push(inst)?;
                let count = Inst::alu(AluOp::Add, AREA, Operand::Imm(1));
                return self
                    .insert(&[count, store(Reg::FRAME, layout.budget, AREA)])
                    .map(|()| kept);
            }
            Inst::Call(callee) if self.takes_area(callee) => {
                if needs.area == 0 {
                    self.insert(&[Inst::alu(AluOp::Mov, AREA, Operand::Imm(0))])?;
                } else {
                    self.insert(&[
                        Inst::alu(AluOp::Mov, AREA, Operand::Reg(Reg::FRAME)),
                        Inst::alu(AluOp::Add, AREA, Operand::Imm(layout.area.into())),
                    ])?;
                }
                let kept = self.code.insts.push(inst)?;
                if self.pairs.is_taken_at(pc) {
                    self.insert(&[load(R2, Reg::FRAME, layout.area)])?;
                }
                return Ok(kept);
            }
            _ => inst,
        };
        self.code.insts.push(inst)
    }

    fn takes_area(&self, callee: Callee) -> bool {
        match callee {
            Callee::Function(function) => self.frames[function].0.callers_area,
            Callee::Register(_) => self.indirect_takes_area,
            Callee::Helper(_) | Callee::Builtin(_) => false,
        }
    }
}
