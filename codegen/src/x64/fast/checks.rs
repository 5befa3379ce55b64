//! Guards, bounds checks and masks.

use super::SinglePass;
use crate::ir::{Condition, Value};
use crate::x64::{Address, Alu, Cond, FaultReport, Size};

impl SinglePass<'_, '_> {
    #[inline(never)]
    pub(super) fn guard(&mut self, inst: Value, cond: Value) {
        let holds = self.test(inst, cond);
        self.fault(inst, Some(holds));
    }

    /// Faults as `inst` says, unless the flags show `holds`.
    pub(super) fn fault(&mut self, inst: Value, holds: Option<Cond>) {
        let report = FaultReport::of(self.f, inst, |detail| self.read(detail));
        self.e.set_place(self.f.place_of(inst));
        let Some(holds) = holds else { return self.e.fault(report) };
        let exit = self.e.fault_exit(report);
        self.e.asm.branch(holds.negated(), exit);
    }

    /// A `bounds`, which `faults`, or a `mask`. The branch and the `cmov` read the same flags.
    #[inline(never)]
    pub(super) fn bounds(&mut self, inst: Value, width: u8, args: &[Value], faults: bool) {
        let (position, size) = (args[0], args[1]);
        if !faults && self.f.is_always_inside(position, width, size) {
            let position = self.hold(position);
            self.define_from(inst, position);
            return;
        }
        // Making a constant may change the flags, so the position is in place before the test.
        let from = self.live.is_used(inst).then(|| self.in_register(position));
        let inside = self.test_span(position, width, size);
        if faults {
            self.fault(inst, Some(inside));
        }
        if let Some(from) = from {
            let to = self.define(inst);
            self.copy(to, from.into(), inst);
            self.e.asm.mask(inside, Size::S64, to);
        }
    }

    /// Sets the flags, and returns what they show if `position + width <= size`.
    fn test_span(&mut self, position: Value, width: u8, size: Value) -> Cond {
        let lead = u64::from(width) - 1;
        if lead == 0 {
            return self.order(Condition::Ult, [position, size]);
        }
        let target = self.e.target();
        let immediate = |value, adjust: fn(u64, u64) -> u64| {
            let bits = i64::try_from(adjust(self.f.constant_of(value)?, lead)).ok()?;
            target.allows_immediate(bits).then_some(bits as i32)
        };
        let constant = match immediate(size, u64::saturating_sub) {
            Some(limit) => Some((position, limit, Cond::Below)),
            None => immediate(position, u64::saturating_add).map(|last| (size, last, Cond::Above)),
        };
        if let Some((other, bits, inside)) = constant {
            let other = self.in_register(other);
            self.e.asm.alu_imm(Alu::Cmp, Size::S64, other, bits);
            return inside;
        }
        // The last byte, or if that wraps around the poison, which is past every size.
        let (first, size, last) = (self.in_register(position), self.in_register(size), self.temp());
        let asm = &mut self.e.asm;
        asm.lea(Size::S64, last, Address::new(first, lead as i32));
        asm.alu(Alu::Cmp, Size::S64, first, last);
        asm.mask(Cond::Below, Size::S64, last);
        asm.alu(Alu::Cmp, Size::S64, last, size);
        Cond::Below
    }
}
