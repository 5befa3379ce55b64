//! Fault exits, which build a [`FaultRecord`](crate::context::FaultRecord) on the stack.
//!
//! An exit pushes what is its own, the site and a return address. The rest is a tail that the whole
//! module shares among the exits with the same kind and their details in the same locations.

use stillpoint_mem::Packed;

use super::FunctionEmitter;
use super::link::{CodeLinker, ContextHook, Symbol, Transfer};
use crate::context::{BEFORE_ENTRY, STACK_OVERFLOW};
use crate::ir::{CallKind, Function, Node, Place, Value};
use crate::x64::{Encoder, Label, Loc, Reg, Rvalue};

/// An operand of a fault, and its size in bytes.
type Detail = (Rvalue, u32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FaultTail {
    kind: i32,
    details: [Detail; 2],
}

impl FaultTail {
    pub fn emit(&self, asm: &mut Encoder<'_>, linker: &mut CodeLinker<'_>) {
        let temp = if self.details[0].0 == Reg::RAX.into() { Reg::RCX } else { Reg::RAX };
        for (detail, bytes) in self.details.into_iter().rev() {
            match detail {
                Rvalue::Loc(loc @ (Loc::Reg(_) | Loc::Frame(_))) if bytes == 8 => asm.push(loc),
                Rvalue::Const(small @ 0..=0xffff) => asm.push_imm(small as i32),
                _ => {
                    linker.load(asm, temp, detail, bytes);
                    asm.push(temp);
                }
            }
        }
        asm.push_imm(self.kind);
        linker.hook(asm, Transfer::Jump, ContextHook::Fault);
    }
}

/// What a fault exit reports, and where it finds the details.
#[derive(Clone, Copy)]
pub(crate) struct FaultReport {
    site: u32,
    tail: FaultTail,
}

impl FaultReport {
    /// A report with no details.
    pub(super) fn new(kind: u16, site: u32) -> Self {
        FaultReport {
            site,
            tail: FaultTail { kind: kind.into(), details: [(Rvalue::Const(0), 8); 2] },
        }
    }

    /// That of the prologue of a function of `kind`. The call of a leaf has no map to unwind by.
    pub(super) fn stack_overflow(kind: CallKind) -> Self {
        let mut report = Self::new(STACK_OVERFLOW, 0);
        if kind != CallKind::Leaf {
            report.tail.kind |= BEFORE_ENTRY as i32;
        }
        report
    }

    /// That of a fault, a guard or a bounds check. `locate` says where each detail is, in order.
    pub fn of(f: &Function<'_>, inst: Value, mut locate: impl FnMut(Value) -> Rvalue) -> Self {
        let (mut report, values) = match f[inst] {
            Node::Fault { kind, site, args } => (Self::new(kind, site), f.list(args)),
            Node::Guard { kind, site, args } => (Self::new(kind, site), &f.list(args)[1..]),
            Node::Bounds { kind, site, args, .. } => (Self::new(kind, site), &f.list(args)[2..]),
            _ => unreachable!("nothing else faults"),
        };
        for (detail, &value) in report.tail.details.iter_mut().zip(values) {
            *detail = (locate(value), f.ty(value).size());
        }
        report
    }
}

#[derive(Clone, Copy)]
pub(super) struct FaultExit {
    label: Label,
    site: u32,
    tail: u32,
    place: Packed<Place>,
}

impl FunctionEmitter<'_, '_> {
    /// The label of an out-of-line exit, for a branch at which the details are where they are said to
    /// be. It reports the current place.
    pub fn fault_exit(&mut self, FaultReport { site, tail }: FaultReport) -> Label {
        let (tail, place) = (self.fault_tail(tail), self.lines.place);
        match self.exits.last() {
            Some(last) if (last.site, last.tail, last.place) == (site, tail, place) => last.label,
            _ => {
                let label = self.asm.new_label();
                self.asm.note(self.exits.push(FaultExit { label, site, tail, place }));
                label
            }
        }
    }

    /// Faults here.
    pub fn fault(&mut self, FaultReport { site, tail }: FaultReport) {
        let tail = self.fault_tail(tail);
        self.emit_exit(site, tail);
    }

    /// The index of `tail` among those of the module.
    fn fault_tail(&mut self, tail: FaultTail) -> u32 {
        self.frame.needs_pointer = true;
        let (next, out) = (self.out.fault_tails.len() as u32, &mut *self.out);
        let known = out.fault_tail_indices.get_or_insert(tail, next).map(|index| *index);
        self.asm.note(if known == Ok(next) { out.fault_tails.push(tail) } else { known.map(drop) });
        known.unwrap_or(0)
    }

    fn emit_exit(&mut self, site: u32, tail: u32) {
        self.mark_place();
        self.asm.push_imm(site as i32);
        self.out.linker.transfer(&mut self.asm, Transfer::Call, Symbol::FaultTail(tail));
    }

    pub(super) fn emit_exits(&mut self) {
        for i in 0..self.exits.len() {
            let FaultExit { label, site, tail, place } = self.exits[i];
            self.asm.bind(label);
            self.set_place(place);
            self.emit_exit(site, tail);
        }
    }
}
