//! Emission: allocated code, in the order of its layout, through the emitter that the tiers share.
//!
//! Selection has chosen the operations. What is left to choose here depends on where the operands
//! ended up, such as `add` or `lea` for a sum.
//!
//! Needs code that is laid out. Guarantees no jump to the next block, and no comparison whose flags the
//! instruction before has already set.
//!
//! ```text
//! rax = add.64 rdi, rsi                       lea rax, [rdi+rsi]
//! rcx = alu.and.64 rcx, rdx             =>    and rcx, rdx
//! branch.cmp.equal.64 rcx, 0 -> m2, m1        je  m2
//! ```

mod arithmetic;
mod control;
mod flags;

use flags::WaysIn;
use stillpoint_mem::{Fallible, Id, Table, sort};

use super::inst::{Base, InputKind, InstForm, MInst, Mode, NO_ORIGIN, Op, Placed};
use super::variables::{self, CodeMap};
use super::{BlockId, ENTRY, InstId, MFunction};
use crate::Error;
use crate::ir::{Function, Node, Param, Slot, Type, Value};
use crate::regalloc::{self, Assigned, VReg};
use crate::x64::{
    Address, FunctionEmitter, Label, Loc, ModuleEmitter, Reg, RegClass, RegSet, Rm, RmImm, Rvalue,
};

/// So many slots of 8 bytes are within 128 of `rbp`, under the saved registers.
const NEAR_SLOTS: usize = 12;

/// Appends `code` to `out`.
#[inline(never)]
pub(crate) fn emit(code: &MFunction<'_>, out: &mut ModuleEmitter<'_>) -> Result<(), Error> {
    let allocation = code.allocation();
    let mut spills = code.arena.table(allocation.slots.len(), 0)?;
    let e = &mut out.begin(code.module, code.source, allocation.used & RegSet::CALLEE_SAVED)?;
    e.asm.reserve(6 * code.sequence.len(), 2 * code.blocks.len());
    for &rank in slots_in_order(code)?.iter() {
        let index = rank as u32 as usize;
        let (slot, bytes) = (&allocation.slots[index], u32::from(allocation.slots[index].bytes));
        spills.values_mut()[index] =
            slot.incoming.unwrap_or_else(|| e.frame.allocate(bytes, bytes.min(8)));
    }
    let classes =
        if code.target.sse { RegSet::ALLOCATABLE } else { RegClass::General.allocatable() };
    let free = (RegSet::CALLER_SAVED & classes) - allocation.used;
    let first_label = e.asm.new_labels(code.blocks.len());
    let (ways_in, block) = (WaysIn::of(code)?, ENTRY);
    let mut emitter = MirEmitter {
        code,
        e,
        spills,
        first_label,
        first_moment: 0,
        free,
        ways_in,
        block,
        index: 0,
    };
    if allocation.moments != 0 {
        emitter.describe_intervals()?;
    }
    if code.watched.is_empty() {
        code.layout().try_for_each(|block| emitter.block(block, None))?;
    } else {
        emitter.blocks_with_variables()?;
    }
    e.finish(allocation.used)
}

/// The spill slots, each in the low half of a number. Those of references stay in front, which keeps the maps narrow.
/// Then come those that are named the most, so that more displacements take one byte and not four.
#[inline(never)]
fn slots_in_order<'c>(code: &MFunction<'c>) -> Fallible<&'c [u64]> {
    let allocation = code.allocation();
    let ranks =
        code.arena.collect((0..allocation.slots.len() as u64).map(|index| !0 << 32 | index))?;
    if ranks.len() > NEAR_SLOTS {
        let mut references = 0;
        for operand in code.placed.iter() {
            match operand.at {
                Assigned::Slot(slot) if operand.kind.is_reference() => {
                    references = references.max(slot.index() + 1);
                }
                Assigned::Slot(slot) => ranks[slot.index()] -= 1 << 32,
                _ => {}
            }
        }
        sort(&mut ranks[references..]);
    }
    Ok(ranks)
}

struct MirEmitter<'c, 'e, 'a> {
    code: &'c MFunction<'c>,
    e: &'c mut FunctionEmitter<'e, 'a>,
    /// The offset of each spill slot from `rbp`.
    spills: Table<'c, regalloc::SpillSlot, i32>,
    first_label: Label,
    /// What the stack maps call the allocation's moment 0.
    first_moment: u32,
    /// The registers that never hold a value.
    free: RegSet,
    ways_in: Table<'c, BlockId, WaysIn>,
    block: BlockId,
    /// The index in the sequence of the instruction in hand.
    index: usize,
}

/// An input in the form that selection has asked for.
impl RmImm {
    #[inline]
    fn rm(self) -> Rm {
        let RmImm::Rm(rm) = self else { unreachable!("selection allows no immediate here") };
        rm
    }

    #[inline]
    fn reg(self) -> Reg {
        let RmImm::Rm(Rm::Reg(reg)) = self else { unreachable!("selection asks for a register") };
        reg
    }

    #[inline]
    fn address(self) -> Address {
        let RmImm::Rm(Rm::Mem(address)) = self else { unreachable!("selection gives an address") };
        address
    }
}

/// An instruction with its operands told apart. What it lacks has some harmless value.
struct InstView<'c> {
    form: &'c InstForm,
    origin: Value,
    /// The register of the result.
    to: Reg,
    left: RmImm,
    right: RmImm,
    /// The operands after those of the inputs.
    rest: &'c [Placed],
    all: &'c [Placed],
}

impl InstView<'_> {
    /// The register of an operand among the rest.
    fn extra(&self, index: usize) -> Reg {
        register(self.rest[index])
    }
}

#[inline]
fn register(operand: Placed) -> Reg {
    operand.at.reg().expect("selection asks for a register")
}

#[inline]
fn take(operands: &mut &[Placed]) -> Placed {
    *operands.split_off_first().expect("the form says which operands there are")
}

impl<'c> MirEmitter<'c, '_, '_> {
    fn label(&self, block: BlockId) -> Label {
        Label::new(self.first_label.index() + block.index())
    }

    /// Emits all blocks, and then says where the values of debug records are in them.
    #[inline(never)]
    fn blocks_with_variables(&mut self) -> Fallible {
        let (code, start) = (self.code, self.e.asm.position());
        let mut positions = CodeMap {
            starts: code.arena.slice(code.sequence.len(), start)?,
            block_ends: code.arena.table(code.blocks.len(), start)?,
        };
        code.layout().try_for_each(|block| self.block(block, Some(&mut positions)))?;
        let (f, end) = (code.source, self.e.asm.position());
        for (&param, &value) in
            code.module.signature_of(f.id).params().iter().zip(f.params(Function::ENTRY))
        {
            if let Param::InMemory { .. } = param {
                let address = self.source(Assigned::Constant(VReg::new(value.index())));
                self.e.value_at(value, address, start, end);
            }
        }
        variables::report_ranges(code, &positions, &mut |value, at, [start, end]| {
            self.e.value_at(value, self.loc(at).into(), start, end);
        })
    }

    fn block(&mut self, id: BlockId, mut positions: Option<&mut CodeMap<'_>>) -> Fallible {
        let (code, label) = (self.code, self.label(id));
        self.block = id;
        if code.blocks[id].aligned {
            self.e.asm.align_loop();
        }
        if code.blocks[id].landing {
            self.e.bind_landing(label);
        } else if id != ENTRY {
            self.e.asm.bind(label);
        }
        let is_traced = self.e.wants_every_origin() || positions.is_some();
        for (index, &inst) in code.blocks[id].insts.range().zip(code.insts_of(id)) {
            code.arena.step()?;
            self.index = index;
            if is_traced {
                self.trace(inst, positions.as_deref_mut());
            }
            self.inst(inst);
        }
        if let Some(positions) = positions {
            positions.block_ends[id] = self.e.asm.position();
        }
        if let Some(target) = code.jump_target(id) {
            self.jump(target);
        }
        code.arena.step()
    }

    /// Notes where the code of `inst` starts, for the debug records and for a full line table.
    #[cold]
    fn trace(&mut self, inst: InstId, positions: Option<&mut CodeMap<'_>>) {
        let origin = self.code.insts[inst].origin;
        if self.code.blocks[self.block].synthetic {
            // The records of one path do not hold for the others.
            self.e.set_origin(NO_ORIGIN);
            return self.set_place(origin);
        }
        if let Some(positions) = positions {
            positions.starts[self.index] = self.e.asm.position();
        }
        self.e.set_origin(origin);
    }

    /// Gives what follows the source place of `origin`. All that a backtrace can show needs one.
    #[inline]
    fn set_place(&mut self, origin: Value) {
        self.e.set_place(self.code.source.place_of(origin));
    }

    #[inline]
    fn inst(&mut self, id: InstId) {
        let MInst { form, origin, .. } = &self.code.insts[id];
        let all = self.code.placed_of(id);
        if let Op::Move = form.op {
            return self.moves(all);
        }
        let mut rest = all;
        let to = if form.has_result { register(take(&mut rest)) } else { Reg::RAX };
        let immediate = RmImm::Immediate(form.immediate);
        let mut inst =
            InstView { form, origin: *origin, to, left: immediate, right: immediate, rest, all };
        self.input(form, form.inputs[0], &mut rest, &mut inst.left);
        self.input(form, form.inputs[1], &mut rest, &mut inst.right);
        inst.rest = rest;
        match form.op {
            Op::Receive => self.receive(rest),
            Op::Copy => self.copy(&inst),
            Op::Call(_) | Op::Invoke(_) => self.call(id, &inst),
            Op::Poll => self.poll(id, &inst),
            Op::Guard(test) => self.fault(Some(test), &inst),
            Op::Branch(test) => self.branch(test, &inst),
            Op::Switch => self.switch(&inst),
            Op::TailCall => {
                self.e.tail_call(self.code.source.call(*origin).expect("it is a call's").data);
            }
            Op::Return => self.e.ret(),
            Op::Fault => self.fault(None, &inst),
            _ => self.compute(&inst),
        }
        if self.e.keeps_notes() && form.has_result {
            self.note_result(&inst);
        }
    }

    /// Tells a checker of the bytes where a reference is made, or becomes a number.
    #[inline]
    fn note_result(&mut self, inst: &InstView<'_>) {
        let is_reference = |operand: &Placed| operand.kind.is_reference();
        let (result, inputs) = (&inst.all[0], &inst.all[1..]);
        let ty = match inst.form.op {
            _ if !is_reference(result) => inputs.iter().any(is_reference).then_some(Type::I64),
            Op::Copy if inputs.iter().any(is_reference) => None,
            Op::Copy | Op::ZeroExtend | Op::Exchange | Op::CompareExchange => Some(Type::Ref),
            Op::LoadSse => Some(Type::Ref2),
            _ => None,
        };
        ty.inspect(|&ty| self.e.holds(inst.to, ty));
    }

    fn receive(&mut self, operands: &[Placed]) {
        if let ([thrown], true) = (operands, self.code.blocks[self.block].landing)
            && thrown.kind.is_reference()
        {
            self.e.holds(register(*thrown), Type::Ref);
        }
    }

    /// Takes the operands of an input that is no immediate, and sets `input` to it. Writing it in place spares
    /// packing it into a register.
    #[inline(always)]
    fn input(
        &mut self,
        form: &InstForm,
        shape: InputKind,
        operands: &mut &[Placed],
        input: &mut RmImm,
    ) {
        match shape {
            InputKind::Operand => match take(operands).at {
                Assigned::Reg(reg) => *input = RmImm::Rm(Rm::Reg(reg)),
                at => *input = RmImm::Rm(self.loc(at).into()),
            },
            InputKind::Memory => {
                let registers = usize::from(form.mode.base == Base::Operand)
                    + usize::from(form.mode.scale.is_some());
                let taken = operands
                    .split_off(..registers)
                    .expect("the form says which operands there are");
                *input = RmImm::Rm(self.address(&form.mode, taken).into());
            }
            InputKind::None | InputKind::Immediate => {}
        }
    }

    #[inline(never)]
    fn address(&mut self, mode: &Mode, mut operands: &[Placed]) -> Address {
        let operands = &mut operands;
        let bytes = mode.displacement.bytes();
        let address = match mode.base {
            Base::None => {
                let scale = mode.scale.expect("an address has a base or an index");
                return Address::scaled(register(take(operands)), scale, bytes);
            }
            Base::Operand => Address::new(register(take(operands)), bytes),
            Base::Context => Address::new(Reg::CONTEXT, bytes),
            Base::Slot(slot) => self.e.slot_address(Slot::new(slot.into()), mode.displacement),
            Base::Outgoing => Address::new(Reg::RSP, bytes),
        };
        mode.scale.map_or(address, |scale| address.indexed(register(take(operands)), scale))
    }

    #[inline]
    fn loc(&self, at: Assigned) -> Loc {
        match at {
            Assigned::Reg(reg) => Loc::Reg(reg),
            Assigned::Slot(slot) => Loc::Frame(self.spills[slot]),
            Assigned::Constant(_) => unreachable!("selection asks for a register or a slot"),
        }
    }

    #[inline]
    fn source(&mut self, at: Assigned) -> Rvalue {
        let Assigned::Constant(value) = at else { return self.loc(at).into() };
        if let Some(count) = self.code.sse_count(value) {
            return Rvalue::Const(count as i64);
        }
        let value = Value::new(value.index());
        match self.code.source[value] {
            Node::Param { index } => Rvalue::FrameAddress(self.code.incoming[index as usize]),
            _ => self.e.rematerialise(value),
        }
    }

    #[inline(never)]
    fn moves(&mut self, operands: &[Placed]) {
        let (pairs, _) = operands.as_chunks::<2>();
        for [to, from] in pairs {
            let (loc, source, bytes) = (self.loc(to.at), self.source(from.at), to.kind.bytes());
            if pairs.len() == 1 {
                return self.e.move_one(loc, source, bytes.into(), self.free);
            }
            self.e.add_move(loc, source, bytes.into());
        }
        self.e.resolve_moves(self.free);
    }

    fn copy(&mut self, inst: &InstView<'_>) {
        let from = match inst.left {
            RmImm::Immediate(constant) => Rvalue::Const(constant.into()),
            RmImm::Rm(_) => self.source(inst.all[1].at),
        };
        self.e.move_one(inst.to.into(), from, inst.form.size.bytes(), self.free);
    }
}
