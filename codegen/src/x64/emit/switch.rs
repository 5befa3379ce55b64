//! Multi-way branches: a jump table, or a binary search where the target allows no indirect jump.

use stillpoint_mem::Vec;

use super::FunctionEmitter;
use crate::x64::{Address, Alu, Cond, Label, Reg, Scale, Size};

/// With fewer cases than this, comparing is faster than a table.
const SMALLEST_TABLE: usize = 4;

impl FunctionEmitter<'_, '_> {
    /// Goes to the one of `cases` that the unsigned `index` counts to, or else to `default`. The
    /// first of `temps` may be the index itself, and the second may not.
    pub fn switch(
        &mut self,
        (size, index): (Size, Reg),
        temps: [Reg; 2],
        cases: &[Label],
        default: Label,
    ) {
        if cases.is_empty() {
            return self.asm.jump(default);
        }
        let has_table = cases.len() >= SMALLEST_TABLE && self.target().allows_jump_tables();
        if has_table {
            self.asm.alu(Alu::Xor, Size::S32, temps[1], temps[1]);
        }
        self.asm.alu_imm(Alu::Cmp, size, index, cases.len() as i32);
        self.asm.branch(Cond::AboveEqual, default);
        if has_table {
            self.jump_through_table(index, temps, cases);
        } else {
            self.search(index, cases);
        }
    }

    /// Needs the flags of the test of `index`, and 0 in `entry`. If that test is mispredicted, the first entry is
    /// read, and not a word that the program chooses.
    fn jump_through_table(&mut self, index: Reg, [base, entry]: [Reg; 2], cases: &[Label]) {
        let (table, asm) = (self.table_of(cases), &mut self.asm);
        asm.cmov(Cond::Below, Size::S32, entry, index);
        asm.lea_relative(base);
        asm.patch_distance(asm.position(), table);
        asm.movsx(Size::S64, entry, Size::S32, Address::new(base, 0).indexed(entry, Scale::X4));
        asm.alu(Alu::Add, Size::S64, entry, base);
        asm.jump_indirect(entry);
    }

    /// The label of a table of `cases`. The copies of one switch come in a row, and share theirs.
    fn table_of(&mut self, cases: &[Label]) -> Label {
        // One entry more than `cases` tells a longer table from an equal one.
        let recent = &self.jump_tables[self.jump_tables.len().saturating_sub(cases.len() + 1)..];
        let last = recent.chunk_by(|a, b| a.0 == b.0).next_back();
        if let Some(last) = last.filter(|last| last.iter().map(|entry| &entry.1).eq(cases)) {
            return last[0].0;
        }
        let table = self.asm.new_label();
        self.asm.note(self.jump_tables.extend(cases.iter().map(|&case| (table, case))));
        table
    }

    /// Halves the cases until one is left. Each upper half waits for its turn with its label.
    fn search(&mut self, index: Reg, cases: &[Label]) {
        let asm = &mut self.asm;
        let mut waiting = Vec::new(*self.jump_tables.allocator());
        let (mut low, mut high) = (0, cases.len());
        while low < high {
            if high - low > 1 {
                let middle = low.midpoint(high);
                let is_case = high - middle == 1;
                let upper = if is_case { cases[middle] } else { asm.new_label() };
                if !is_case {
                    asm.note(waiting.push((middle, high, upper)));
                }
                asm.alu_imm(Alu::Cmp, Size::S32, index, middle as i32);
                asm.branch(Cond::AboveEqual, upper);
                high = middle;
            } else {
                asm.jump(cases[low]);
                let Some((first, end, label)) = waiting.pop() else { break };
                asm.bind(label);
                (low, high) = (first, end);
            }
        }
    }

    pub(super) fn emit_tables(&mut self) {
        for entries in self.jump_tables.chunk_by(|a, b| a.0 == b.0) {
            let table = self.asm.position();
            self.asm.bind(entries[0].0);
            entries.iter().for_each(|&(_, case)| self.asm.table_entry(table, case));
        }
    }
}
