//! Branches, calls, polls and faults.

use stillpoint_mem::{Fallible, Id, Table, Vec};

use super::{InstView, MirEmitter, take};

use crate::regalloc::{RootSlots, SpillSlot};

use crate::x64::mir::inst::{FlagTest, InputKind, Op};
use crate::x64::mir::{BlockId, InstId, MFunction};
use crate::x64::{FaultReport, Loc, frame_offset};

/// The offsets from `rbp` of the words of a spill slot.
fn words_of(
    slot: SpillSlot,
    code: &MFunction<'_>,
    spills: &Table<'_, SpillSlot, i32>,
) -> impl Iterator<Item = i32> + use<> {
    let (first, bytes) = (spills[slot], code.allocation().slots[slot.index()].bytes);
    (0..i32::from(bytes / 8)).map(move |word| frame_offset(first, 8 * word))
}

impl MirEmitter<'_, '_, '_> {
    fn is_next(&self, block: BlockId) -> bool {
        self.code.blocks[self.block].next.get() == Some(block)
    }

    /// The two blocks that the current one goes to.
    fn two_successors(&self) -> [BlockId; 2] {
        let mut successors = self.code.successors(self.block);
        [(); 2].map(|()| successors.next().expect("the terminator has two edges"))
    }

    pub(super) fn jump(&mut self, target: BlockId) {
        if !self.is_next(target) {
            self.keep_in_window();
            self.e.asm.jump(self.label(target));
        }
    }

    pub(super) fn branch(&mut self, test: FlagTest, inst: &InstView<'_>) {
        let [then, otherwise] = self.two_successors();
        let frequency = |block| self.code.blocks[block].frequency;
        // If neither is next, the hotter one is reached by one branch and not by two.
        let exchange = self.is_next(then)
            || !self.is_next(otherwise) && frequency(otherwise) > frequency(then);
        let (cond, taken, other) = match exchange {
            true => (test.cond.negated(), otherwise, then),
            false => (test.cond, then, otherwise),
        };
        self.prepare_branch(test, inst);
        self.e.asm.branch(cond, self.label(taken));
        self.jump(other);
    }

    pub(super) fn switch(&mut self, inst: &InstView<'_>) {
        let mut labels = Vec::new(self.code.arena.memory());
        let listed = labels.extend(self.code.successors(self.block).map(|to| self.label(to)));
        self.e.asm.note(listed);
        if let Some((&default, cases)) = labels.split_last() {
            let temps = [inst.extra(0), inst.extra(1)];
            self.e.switch((inst.form.size, inst.left.reg()), temps, cases, default);
        }
    }

    /// A fault, or with a `test` a guard.
    pub(super) fn fault(&mut self, test: Option<FlagTest>, inst: &InstView<'_>) {
        self.set_place(inst.origin);
        let (f, mut details) = (self.code.source, inst.rest);
        let report = FaultReport::of(f, inst.origin, |_| self.source(take(&mut details).at));
        let Some(test) = test else { return self.e.fault(report) };
        let exit = self.e.fault_exit(report);
        self.prepare_branch(test, inst);
        self.e.asm.branch(test.cond.negated(), exit);
    }

    pub(super) fn poll(&mut self, id: InstId, inst: &InstView<'_>) {
        self.set_place(inst.origin);
        self.describe_roots(id);
        self.describe_deopt(inst);
        self.keep_in_window();
        self.e.poll();
    }

    pub(super) fn call(&mut self, id: InstId, inst: &InstView<'_>) {
        let call = self.code.source.call(inst.origin).expect("it was selected for a call");
        self.set_place(inst.origin);
        self.describe_roots(id);
        self.describe_deopt(inst);
        let target = (inst.form.inputs[0] == InputKind::Operand).then(|| inst.left.rm());
        let edges = matches!(inst.form.op, Op::Invoke(_)).then(|| self.two_successors());
        let landing = edges.map(|[_, landing]| self.label(landing));
        self.e.call(call.data, target, inst.form.immediate as u32, landing);
        if let Some([normal, _]) = edges {
            self.jump(normal);
        }
    }

    /// Hands over the intervals that the moments of the maps refer to.
    #[inline(never)]
    pub(super) fn describe_intervals(&mut self) -> Fallible {
        let (code, spills, allocation) = (self.code, &self.spills, self.code.allocation());
        let words = allocation
            .intervals
            .iter()
            .flat_map(|it| words_of(it.root, code, spills).map(move |word| it.of(word)));
        self.first_moment = self.e.add_intervals(words, allocation.moments)?;
        Ok(())
    }

    /// The values are the last operands.
    #[inline]
    fn describe_deopt(&mut self, inst: &InstView<'_>) {
        let (frames, values) = self.code.source.deopt(inst.origin);
        let mut deopt = values.iter().zip(&inst.rest[inst.rest.len() - values.len()..]);
        for frame in frames {
            self.e.deopt_frame(frame);
            for (&value, &operand) in deopt.by_ref().take(frame.values as usize) {
                let source = self.source(operand.at);
                self.e.deopt_value(source, self.code.source.ty(value));
            }
        }
    }

    fn describe_roots(&mut self, id: InstId) {
        let Some(map) = self.code.map_of(id) else { return };
        self.e.maps().root_registers(map.registers);
        if let RootSlots::AtMoment(moment) = map.slots {
            self.e.maps().set_moment(self.first_moment + moment);
        }
        for slot in map.slots.listed() {
            words_of(slot, self.code, &self.spills).for_each(|word| self.e.root(Loc::Frame(word)));
        }
        for pair in map.pairs {
            let (base, derived) = (self.source(pair.base), self.source(pair.derived));
            self.e.pair(base, derived);
        }
    }
}
