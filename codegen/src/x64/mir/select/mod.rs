//! Instruction selection.
//!
//! Needs a function whose statepoints are resolved. Guarantees machine code in SSA form, with the
//! blocks in the order that the allocator wants, in which no reference, no address taken from one and
//! no load has moved across a safepoint.
//!
//! The algorithm is maximal munch on demand. The walk goes backward, so it meets every use of a value
//! before its definition. An instruction takes into itself what it can of its operands' definitions
//! and demands the others, and a pure instruction that nobody has demanded gets no code.
//!
//! ```text
//! s = shl i, 3
//! a = add p, s
//! x = load [a+16]      =>    y = alu.add.64 n, [p+i*8+16]
//! y = add n, x
//! ```

mod address;
mod arithmetic;
mod blocks;
mod call;
mod condition;
mod input;
mod memory;
mod uses;

use core::hint::select_unpredictable;

use stillpoint_mem::{Arena, Fallible, Id, IdVec, Table, Vec};

use super::inst::{InputKind, InstForm, MInst, Op};
use super::memory::MemoryOperand;
use super::{BlockId, MFunction};
use crate::analysis::{Flow, Loop, Loops};
use crate::ir::{self, Function, Module, Node, Type, Value};
use crate::regalloc::{Constraint, IxRange, VOperand, VOrigin, VReg, VType, ValueInfo};
use crate::x64::{Size, Target, abi};
use address::Addressing;
use input::MInput;
use memory::IrAccess;
use uses::UseInfo;

/// Selects the instructions of `function`. They get [memory operands](super::memory) if it `describes_memory`.
#[inline(never)]
pub(crate) fn select<'s>(
    function: &'s Function<'s>,
    module: &'s Module<'s>,
    target: &'s Target,
    Flow { cfg, loops, .. }: &Flow<'_>,
    describes_memory: bool,
    arena: &'s Arena<'s>,
) -> Fallible<MFunction<'s>> {
    let memory = arena.memory();
    let mut code = MFunction {
        source: function,
        module,
        target,
        arena,
        blocks: IdVec::new(memory),
        edges: Vec::new(memory),
        sequence: Vec::new(memory),
        insts: IdVec::new(memory),
        describes_memory,
        memory: Vec::new(memory),
        root_slots: IxRange::default(),
        escaped: arena.bits(function.slots.len())?,
        incoming: arena.slice(function.params(Function::ENTRY).len(), 0)?,
        values: Vec::new(memory),
        operands: Vec::new(memory),
        lists: Vec::new(memory),
        placed: Vec::new(memory),
        allocation: None,
        watched: Vec::new(memory),
        variable_ranges: Vec::new(memory),
    };
    let scratch = Arena::new(memory);
    blocks::describe(&mut code, loops, &scratch)?;
    let info = uses::collect(function, loops.order(), &scratch)?;
    let mut selector = Selector {
        f: function,
        code: &mut code,
        loops,
        info,
        root: Function::CONTEXT,
        current_loop: None,
        pending_memory: 0,
        poison: None,
    };
    selector.prepare()?;
    for (index, &block) in loops.order().iter().enumerate().rev() {
        let from = cfg.in_edges(block).first().map(|&edge| function.edges[edge].from);
        selector.select_block(BlockId::new(index), block, from)?;
    }
    selector.watch_recorded_values(&scratch)?;
    turn_around(&mut code)?;
    Ok(code)
}

struct Selector<'c, 's> {
    f: &'s Function<'s>,
    code: &'c mut MFunction<'s>,
    loops: &'c Loops<'c>,
    info: Table<'c, Value, UseInfo>,
    /// The instruction that is being selected.
    root: Value,
    current_loop: Option<Loop>,
    /// The memory operands from here on belong to the next instruction.
    pending_memory: usize,
    /// The poison for the masks in loops, once there is one.
    poison: Option<VReg>,
}

fn vreg(value: Value) -> VReg {
    VReg::new(value.index())
}

fn size_of(ty: Type) -> Size {
    Size::of_bytes(ty.size())
}

/// Integers of both widths are moved and spilled whole, so that one register can stand for an `i32`
/// and for its extension.
fn kind_of(ty: Type) -> VType {
    match ty {
        Type::I32 | Type::I64 | Type::Void => VType::I64,
        Type::Ref => VType::Ref,
        Type::F32 => VType::F32,
        Type::F64 => VType::F64,
        Type::Ref2 => VType::Ref2,
    }
}

/// Puts the instructions, which were collected last first, in their order. Their operands stay where they are.
fn turn_around(code: &mut MFunction<'_>) -> Fallible {
    code.insts.values_mut().reverse();
    let count = code.insts.len() as u32;
    for block in code.blocks.values_mut() {
        block.insts = IxRange { start: count - block.insts.end, end: count - block.insts.start };
    }
    // The peak of memory is yet to come.
    code.insts.raw().shrink(0)?;
    code.operands.shrink(0)?;
    code.memory.shrink(0)?;
    code.lists.shrink(0)?;
    code.values.shrink(0)
}

/// The walk.
impl Selector<'_, '_> {
    fn prepare(&mut self) -> Fallible {
        let (f, code, inst_count) = (self.f, &mut *self.code, self.f.instruction_count());
        code.insts.raw().reserve_exact(inst_count + inst_count / 8 + 8)?;
        code.operands.reserve_exact(3 * inst_count + 8)?;
        code.memory.reserve_exact(if code.describes_memory { inst_count / 2 + 1 } else { 0 })?;
        code.values.reserve_exact(f.value_count() + f.value_count() / 16 + 16)?;
        // For those after the IR's, see `MFunction::sse_count`.
        let count = ValueInfo { kind: VType::I64, origin: VOrigin::Constant };
        code.values.resize(f.value_count() + usize::from(abi::SSE_ARGUMENTS) + 1, count)?;
        for (info, (node, &ty)) in code.values.iter_mut().zip(f.typed_nodes()) {
            let origin = select_unpredictable(node.floats(), VOrigin::Constant, VOrigin::Defined);
            *info = ValueInfo { kind: kind_of(ty), origin };
        }
        for (info, base) in code.values.iter_mut().zip(f.bases.values()) {
            base.get().inspect(|&base| info.origin = VOrigin::Derived(vreg(base)));
        }
        self.place_parameters();
        self.describe_root_slots()
    }

    /// Selects `block`, whose first predecessor is `from`.
    fn select_block(&mut self, id: BlockId, block: ir::Block, from: Option<ir::Block>) -> Fallible {
        let (f, start) = (self.f, self.code.insts.len());
        self.code.arena.step()?;
        self.current_loop = self.loops.innermost(block);
        // A tail call stands for the return after it too.
        let mut inst = f.tail_call(block).unwrap_or(f.terminator(block));
        self.backward(inst, |this| {
            this.pass_arguments(id, block)?;
            this.select_root()
        })?;
        while let Some(previous) = f.prev(inst) {
            inst = previous;
            self.code.arena.step()?;
            let UseInfo { demanded, must_run, .. } = self.info[inst];
            if demanded | must_run {
                self.backward(inst, Self::select_root)?;
            }
        }
        if from.is_none() {
            self.backward(inst, Self::define_poison)?;
        }
        self.backward(inst, |this| this.receive(id, block, from))?;
        self.code.blocks[id].insts = IxRange::new(start, self.code.insts.len());
        Ok(())
    }

    /// Lets `select` append the code for `root` in its order, and then turns that around.
    #[inline]
    fn backward(&mut self, root: Value, select: impl FnOnce(&mut Self) -> Fallible) -> Fallible {
        let start = self.code.insts.len();
        self.root = root;
        select(self)?;
        if self.code.insts.len() > start + 1 {
            self.code.insts.values_mut()[start..].reverse();
        }
        Ok(())
    }

    fn select_root(&mut self) -> Fallible {
        let f = self.f;
        match f[self.root] {
            Node::Unary { op, arg } => self.unary(op, arg),
            Node::Binary { op, args } => self.binary(op, args),
            Node::Compare { cond, args } => self.set(cond, args),
            Node::Overflows { .. } => self.set_overflow(),
            Node::Select { args } => self.choose(args),
            Node::Load { access, addr, offset } => self.load(IrAccess { access, addr, offset }),
            Node::Store { access, args: [addr, value], offset } => {
                self.store(IrAccess { access, addr, offset }, value)
            }
            Node::Atomic { op, access, args } => self.atomic(op, access, args),
            Node::CompareExchange { access, args } => self.compare_exchange(access, args),
            Node::Fence => self.fence(),
            Node::Call { site, .. } if f.calls[site].is_tail => self.tail_call(),
            Node::Call { .. } | Node::Invoke { .. } => self.call(),
            Node::Poll { .. } => self.poll(),
            Node::Guard { args, .. } => self.guard(f.list(args)),
            Node::Mask { args, .. } => self.mask(args, Size::S64),
            Node::Jump => self.bare(Op::Jump, self.code.operands.len()),
            Node::Branch { cond } => self.branch(cond),
            Node::Switch { index } => self.switch(index),
            Node::Unreachable => self.bare(Op::Unreachable, self.code.operands.len()),
            Node::Return { args } => self.ret(f.list(args)),
            Node::Fault { args, .. } => self.fault(f.list(args)),
            _ => unreachable!("only instructions are in blocks"),
        }
    }

    /// Lists the values that debug records name, with the registers that they turned out to be in.
    fn watch_recorded_values(&mut self, arena: &Arena<'_>) -> Fallible {
        let f = self.f;
        let mut seen = arena.bits(if f.debug_records.is_empty() { 0 } else { f.value_count() })?;
        self.root = Function::CONTEXT;
        for value in f.debug_records.iter().map(|record| f.resolve(record.value)) {
            let holder = if self.info[value].demanded { value } else { self.through(value) };
            if seen.insert(value) && !f[holder].floats() {
                self.code.watched.push((vreg(holder), value))?;
            }
        }
        Ok(())
    }

    /// Demands the arguments of the edges of `block`. Those for a parameter that is known to have a
    /// clear upper half get one.
    fn pass_arguments(&mut self, id: BlockId, block: ir::Block) -> Fallible {
        let f = self.f;
        for (edge, index) in f.out_edges(block).zip(self.code.blocks[id].edges.range()) {
            let params = f.params(f.edges[edge].to);
            let listed = self.code.edges[index].args.range();
            for ((&arg, &param), at) in f.edge_args(edge).iter().zip(params).zip(listed) {
                if self.info[arg].dirty && !self.info[param].dirty {
                    let clean = self.temporary(VType::I64)?;
                    let result = VOperand::write(clean, Constraint::Prefer(1));
                    let inputs = [self.any(arg), MInput::None];
                    self.emit(Op::ZeroExtend, Size::S32, Some(result), inputs, &[])?;
                    self.code.lists[at] = clean;
                } else {
                    let holder = self.through(arg);
                    self.demand(holder);
                    self.code.lists[at] = vreg(holder);
                }
            }
        }
        Ok(())
    }
}

/// Appending instructions.
impl Selector<'_, '_> {
    /// Notes that `value` must be computed.
    #[inline]
    fn demand(&mut self, value: Value) {
        self.keep(value);
        if self.code.describes_memory
            && let Node::SlotAddr(slot) = self.f[value]
        {
            self.code.escaped.insert(slot);
        }
    }

    /// As [`Self::demand`], for a use that only describes the value.
    #[inline]
    fn keep(&mut self, value: Value) {
        self.info[value].demanded = true;
        if let Some(base) = self.f.base_of(value) {
            self.info[base].demanded = true;
        }
    }

    /// Adds a memory operand to the next instruction.
    #[inline]
    fn describe(&mut self, operand: MemoryOperand) -> Fallible {
        if self.code.describes_memory { self.code.memory.push(operand) } else { Ok(()) }
    }

    /// Adds an operand to the next instruction.
    #[inline]
    fn operand(&mut self, operand: VOperand) -> Fallible {
        if operand.role.is_use() && operand.value.index() < self.info.len() {
            self.demand(Value::new(operand.value.index()));
        }
        self.code.operands.push(operand)
    }

    #[inline(never)]
    fn operands(&mut self, operands: &[VOperand]) -> Fallible {
        operands.iter().try_for_each(|&operand| self.operand(operand))
    }

    #[inline]
    fn input(&mut self, input: &MInput, form: &mut InstForm) -> Fallible<InputKind> {
        Ok(match *input {
            MInput::None => InputKind::None,
            MInput::Value(value, constraint) => {
                self.operand(VOperand::read(vreg(value), constraint))?;
                InputKind::Operand
            }
            MInput::Immediate(immediate) => {
                form.immediate = immediate;
                InputKind::Immediate
            }
            MInput::Memory(Addressing { mode, base, index }) => {
                form.mode = mode;
                base.get().map_or(Ok(()), |base| self.address_operand(base))?;
                index.get().map_or(Ok(()), |index| self.address_operand(index))?;
                InputKind::Memory
            }
        })
    }

    #[inline(never)]
    fn address_operand(&mut self, value: Value) -> Fallible {
        self.operand(VOperand::read(vreg(value), Constraint::Reg))
    }

    /// Appends an instruction.
    fn emit(
        &mut self,
        op: Op,
        size: Size,
        result: Option<VOperand>,
        inputs: [MInput; 2],
        rest: &[VOperand],
    ) -> Fallible {
        let start = self.code.operands.len();
        let mut form = InstForm { has_result: result.is_some(), ..InstForm::bare(op, size) };
        if let Some(result) = result {
            self.code.operands.push(result)?;
        }
        form.inputs = [self.input(&inputs[0], &mut form)?, self.input(&inputs[1], &mut form)?];
        if !rest.is_empty() {
            self.operands(rest)?;
        }
        self.finish(form, start)
    }

    /// Appends an instruction that computes the root's value from `inputs` alone.
    #[inline]
    fn compute(&mut self, op: Op, size: Size, to: Constraint, inputs: [MInput; 2]) -> Fallible {
        self.emit(op, size, self.result(to), inputs, &[])
    }

    /// As [`Self::finish`], for an instruction with no result or inputs.
    fn bare(&mut self, op: Op, start: usize) -> Fallible {
        self.finish(InstForm::bare(op, Size::S64), start)
    }

    /// Appends an instruction that has the operands from `start` on.
    #[inline]
    fn finish(&mut self, form: InstForm, start: usize) -> Fallible {
        let code = &mut *self.code;
        let memory = IxRange::new(self.pending_memory, code.memory.len());
        self.pending_memory = code.memory.len();
        let operands = IxRange::new(start, code.operands.len());
        code.insts.push(MInst { form, operands, memory, origin: self.root }).map(drop)
    }
}
