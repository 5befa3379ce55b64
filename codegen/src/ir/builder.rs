//! The builder, by which a front end gives a function its body.

use stillpoint_mem::{Fallible, Packed, Vec};

use super::variables::Variables;
use super::{
    Access, AtomicOp, BinaryOp, Block, CallData, CallOptions, Callee, Condition, Data, DebugKind,
    DebugRecord, FrameState, Func, Function, Module, Node, OverflowOp, Place, PlaceData, Slot,
    SlotData, Type, UnaryOp, Value, Variable,
};

/// A block, and the arguments for its parameters.
type BlockCall<'v> = (Block, &'v [Value]);

/// Appends instructions to the blocks of one function.
///
/// The builder checks nothing: what is ill-typed or incomplete is for the verifier to report. Values,
/// blocks, slots and variables must be this builder's own. After an error, drop it.
pub struct Builder<'m, 'a> {
    module: &'m mut Module<'a>,
    /// The one body, already where the module will keep it, so that a builder is small.
    body: Vec<'a, Function<'a>>,
    variables: Variables<'a>,
    block: Block,
    place: Packed<Place>,
    /// The debug records from here on wait for the instruction that they stand before.
    anchored: usize,
    /// The front end has said how much room it wants, so none is given back.
    has_reserved: bool,
}

impl<'m, 'a> Builder<'m, 'a> {
    /// Starts a body for `function`, at its entry block, whose parameters are the function's.
    pub fn new(module: &'m mut Module<'a>, function: Func) -> Fallible<Self> {
        let memory = module.memory();
        let mut body = Vec::with_capacity(1, memory)?;
        body.push(Function::new(memory, function)?)?;
        for param in module.signature_of(function).params() {
            body[0].add_param(Function::ENTRY, param.ty())?;
        }
        let variables = Variables::new(memory);
        Ok(Builder {
            module,
            body,
            variables,
            block: Function::ENTRY,
            place: Packed::NONE,
            anchored: 0,
            has_reserved: false,
        })
    }

    /// Turns the variables into SSA values, and gives the module the body.
    pub fn finish(mut self) -> Fallible {
        let function = &mut self.body[0];
        self.variables.resolve(function)?;
        if !self.has_reserved {
            function.shrink()?;
        }
        let id = function.id;
        self.module.put_body(id, self.body);
        Ok(())
    }

    /// Makes room for `values` more instructions, parameters and constants, to save growing by steps.
    /// What is left of it stays with the body, for the passes to use.
    pub fn reserve(&mut self, values: usize) -> Fallible {
        self.has_reserved = true;
        self.function().reserve_all(values)
    }

    /// The module, to declare more in it.
    pub fn module(&mut self) -> &mut Module<'a> {
        self.module
    }

    #[inline]
    fn function(&mut self) -> &mut Function<'a> {
        &mut self.body[0]
    }

    /// The type of `value`.
    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.body[0].ty(value)
    }

    /// The bits of `value`, zero-extended, if it is a constant.
    #[inline]
    pub fn constant_of(&self, value: Value) -> Option<u64> {
        self.body[0].constant_of(value)
    }

    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn append(&mut self, node: Node, ty: Type) -> Fallible<Value> {
        let function = &mut self.body[0];
        let inst = function.append(self.block, node, ty, self.place)?;
        if self.anchored < function.debug_records.len() {
            self.anchor_records(inst);
        }
        Ok(inst)
    }

    #[cold]
    fn anchor_records(&mut self, inst: Value) {
        let records = &mut self.body[0].debug_records;
        records[self.anchored..].iter_mut().for_each(|record| record.before = inst.into());
        self.anchored = records.len();
    }

    #[inline(always)]
    fn effect(&mut self, node: Node) -> Fallible {
        self.append(node, Type::Void).map(drop)
    }
}

/// Blocks, slots and variables.
impl Builder<'_, '_> {
    /// The entry block. No edge may lead to it.
    pub fn entry(&self) -> Block {
        Function::ENTRY
    }

    /// The block that instructions are appended to.
    pub fn current_block(&self) -> Block {
        self.block
    }

    /// A new empty block.
    pub fn block(&mut self) -> Fallible<Block> {
        self.function().add_block()
    }

    /// A new empty block that seldom runs. It is placed out of line, and takes the spills.
    pub fn cold_block(&mut self) -> Fallible<Block> {
        let block = self.block()?;
        self.function().blocks[block].cold = true;
        Ok(block)
    }

    /// Adds a parameter to `block`.
    pub fn param(&mut self, block: Block, ty: Type) -> Fallible<Value> {
        self.function().add_param(block, ty)
    }

    /// The parameters of `block`.
    pub fn params(&self, block: Block) -> &[Value] {
        self.body[0].params(block)
    }

    /// Appends to `block` from now on. Blocks may be filled in any order, and in turns.
    pub fn switch_to(&mut self, block: Block) {
        self.block = block;
        self.anchored = self.body[0].debug_records.len();
        self.variables.leave_block();
    }

    /// Adds a slot to the frame.
    pub fn slot(&mut self, slot: SlotData) -> Fallible<Slot> {
        self.function().slots.push(slot)
    }

    /// A variable that can be set any number of times. Until it is, it holds zero or null.
    pub fn variable(&mut self, ty: Type) -> Fallible<Variable> {
        self.variables.declare(ty)
    }

    /// The value that `variable` has here.
    #[inline]
    pub fn get(&mut self, variable: Variable) -> Fallible<Value> {
        self.variables.get(&mut self.body[0], self.block, variable)
    }

    /// Gives `variable` a value from here on.
    #[inline]
    pub fn set(&mut self, variable: Variable, value: Value) -> Fallible {
        self.variables.set(self.block, variable, value)
    }
}

/// Values.
impl Builder<'_, '_> {
    /// The constant of type `ty` that has the low bits of `bits`. A constant reference is null or
    /// outside the heap, and a constant `ref2` is 0.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Fallible<Value> {
        self.function().constant(ty, bits)
    }

    /// An `i32` constant.
    pub fn i32(&mut self, value: i32) -> Fallible<Value> {
        self.constant(Type::I32, value as u64)
    }

    /// An `i64` constant.
    pub fn i64(&mut self, value: i64) -> Fallible<Value> {
        self.constant(Type::I64, value as u64)
    }

    /// The null reference.
    pub fn null(&mut self) -> Fallible<Value> {
        self.constant(Type::Ref, 0)
    }

    /// The address of the [`Context`](crate::context::Context), as an `i64`.
    pub fn context(&self) -> Value {
        Function::CONTEXT
    }

    /// The address of `slot`, as an `i64`.
    pub fn slot_address(&mut self, slot: Slot) -> Fallible<Value> {
        self.function().floating(Node::SlotAddr(slot), Type::I64)
    }

    /// The address of `slot` as a base reference, for an object that lives on the stack. The
    /// collector must skip references outside its heap.
    pub fn slot_reference(&mut self, slot: Slot) -> Fallible<Value> {
        self.function().floating(Node::SlotAddr(slot), Type::Ref)
    }

    /// The address of `function`, as an `i64`.
    pub fn function_address(&mut self, function: Func) -> Fallible<Value> {
        self.function().floating(Node::FuncAddr(function), Type::I64)
    }

    /// The address of `data`, as an `i64`.
    pub fn data_address(&mut self, data: Data) -> Fallible<Value> {
        self.function().floating(Node::DataAddr(data), Type::I64)
    }

    /// An operation on one value.
    pub fn unary(&mut self, op: UnaryOp, arg: Value) -> Fallible<Value> {
        let ty = self.ty(arg);
        self.append(Node::Unary { op, arg }, op.result(ty).unwrap_or(ty))
    }

    /// An operation on two values.
    pub fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Fallible<Value> {
        let ty = if op == BinaryOp::Pack { Type::Ref2 } else { self.ty(left) };
        self.append(Node::Binary { op, args: [left, right] }, ty)
    }

    /// An operation whose right operand is a constant.
    pub fn binary_imm(&mut self, op: BinaryOp, left: Value, right: i64) -> Fallible<Value> {
        let right = self.constant(op.right_type(self.ty(left)), right as u64)?;
        self.binary(op, left, right)
    }

    /// The wrapped result of `op` on two signed integers, and an `i32` that is 1 if it overflowed. If
    /// a branch or a guard tests that next, the opt tier reads it from the flags.
    pub fn signed_overflowing(
        &mut self,
        op: OverflowOp,
        left: Value,
        right: Value,
    ) -> Fallible<(Value, Value)> {
        let result = self.binary(op.wrapping(), left, right)?;
        Ok((result, self.append(Node::Overflows { op, args: [left, right] }, Type::I32)?))
    }

    /// As [`Self::signed_overflowing`], for unsigned integers.
    pub fn unsigned_overflowing(
        &mut self,
        op: OverflowOp,
        left: Value,
        right: Value,
    ) -> Fallible<(Value, Value)> {
        let result = self.binary(op.wrapping(), left, right)?;
        let overflowed = match op {
            OverflowOp::Add => self.compare(Condition::Ult, result, left),
            OverflowOp::Sub => self.compare(Condition::Ult, left, right),
            OverflowOp::Mul => {
                let high = self.binary(BinaryOp::UMulHi, left, right)?;
                self.compare_imm(Condition::Ne, high, 0)
            }
        }?;
        Ok((result, overflowed))
    }

    /// An `i32` that is 1 if `cond` holds between the operands, and otherwise 0.
    pub fn compare(&mut self, cond: Condition, left: Value, right: Value) -> Fallible<Value> {
        self.append(Node::Compare { cond, args: [left, right] }, Type::I32)
    }

    /// A comparison whose right operand is a constant.
    pub fn compare_imm(&mut self, cond: Condition, left: Value, right: i64) -> Fallible<Value> {
        let right = self.constant(self.ty(left), right as u64)?;
        self.compare(cond, left, right)
    }

    /// `then` if the integer `cond` is not zero, and `otherwise` if it is.
    pub fn select(&mut self, cond: Value, then: Value, otherwise: Value) -> Fallible<Value> {
        self.append(Node::Select { args: [cond, then, otherwise] }, self.ty(then))
    }
}

/// Memory. An address is a reference or an `i64`.
impl Builder<'_, '_> {
    /// Loads a `ty` from `offset` bytes after `addr`.
    pub fn load(&mut self, ty: Type, access: Access, addr: Value, offset: i32) -> Fallible<Value> {
        self.append(Node::Load { access, addr, offset }, ty)
    }

    /// Stores `value` at `offset` bytes after `addr`.
    pub fn store(&mut self, access: Access, addr: Value, offset: i32, value: Value) -> Fallible {
        self.effect(Node::Store { access, args: [addr, value], offset })
    }

    /// Applies `op` to the memory at `addr`, which is as wide as `operand`, and gives the old value.
    pub fn atomic(
        &mut self,
        op: AtomicOp,
        access: Access,
        addr: Value,
        operand: Value,
    ) -> Fallible<Value> {
        self.append(Node::Atomic { op, access, args: [addr, operand] }, self.ty(operand))
    }

    /// A sequentially consistent fence.
    pub fn fence(&mut self) -> Fallible {
        self.effect(Node::Fence)
    }

    /// Atomically stores `new` at `addr` if `expected` is there, and gives the old value.
    pub fn compare_exchange(
        &mut self,
        access: Access,
        addr: Value,
        expected: Value,
        new: Value,
    ) -> Fallible<Value> {
        self.append(Node::CompareExchange { access, args: [addr, expected, new] }, self.ty(new))
    }
}

/// Calls, polls and guards.
impl Builder<'_, '_> {
    /// Calls `callee`. [`Self::result`] picks the results from what this returns.
    pub fn call(&mut self, callee: impl Into<Callee>, args: &[Value]) -> Fallible<Value> {
        self.call_with(callee.into(), args, CallOptions::default())
    }

    /// As [`Self::call`], with deopt state or as an explicit statepoint.
    pub fn call_with(
        &mut self,
        callee: Callee,
        args: &[Value],
        options: CallOptions<'_>,
    ) -> Fallible<Value> {
        let (mut data, args) = self.describe_call(callee, args, options)?;
        data.results = self.module.signature(data.signature).results().len() as u32;
        let site = self.function().calls.push(data)?;
        let call = self.append(Node::Call { site, args }, Type::Void)?;
        for (index, &ty) in (0..).zip(self.module.signature(data.signature).results()) {
            self.body[0].create(Node::Result { call, index }, ty)?;
        }
        Ok(call)
    }

    /// The result at `index` of a call.
    ///
    /// # Panics
    /// If the callee has no such result.
    pub fn result(&self, call: Value, index: usize) -> Value {
        self.body[0].results(call).at(index)
    }

    /// Ends the block with a call that may throw, and returns the two new blocks that follow it.
    ///
    /// The first is where the call returns, and has the results as its parameters. The second is where
    /// a throw lands, and has one parameter of type `thrown`: an `i64` or a reference.
    pub fn invoke(
        &mut self,
        callee: Callee,
        args: &[Value],
        options: CallOptions<'_>,
        thrown: Type,
    ) -> Fallible<(Block, Block)> {
        let (data, args) = self.describe_call(callee, args, options)?;
        let (normal, unwind) = (self.block()?, self.cold_block()?);
        for &ty in self.module.signature(data.signature).results() {
            self.body[0].add_param(normal, ty)?;
        }
        self.param(unwind, thrown)?;
        let site = self.function().calls.push(data)?;
        self.terminate(Node::Invoke { site, args }, &[(normal, &[]), (unwind, &[])])?;
        Ok((normal, unwind))
    }

    fn describe_call(
        &mut self,
        callee: Callee,
        args: &[Value],
        options: CallOptions<'_>,
    ) -> Fallible<(CallData, super::List)> {
        let (callee, target, signature, kind) = match callee {
            Callee::Direct(function) => {
                let declaration = self.module.declaration(function);
                (Some(function), None, declaration.signature, declaration.kind)
            }
            Callee::Indirect(target, signature, kind) => (None, Some(target), signature, kind),
        };
        let function = self.function();
        let first_frame = function.deopt_frames.len() as u32;
        if let Some((id, values)) = options.deopt {
            let values = values.len() as u32;
            function.deopt_frames.push(FrameState { id, values, live_in: options.live_in })?;
        }
        let mut data = CallData::new(callee, signature, kind);
        (data.statepoint, data.arguments) = (options.statepoint, args.len() as u32);
        data.frames = (first_frame, function.deopt_frames.len() as u32);
        let deopt = options.deopt.map_or(&[][..], |(_, values)| values);
        Ok((data, function.new_list(&[target.as_slice(), args, deopt])?))
    }

    /// The default poll, here. The strategy's polls are placed without this.
    pub fn poll(&mut self) -> Fallible {
        self.effect(Node::POLL)
    }

    /// The default poll, with a map that has `id` and says where each of `values` is. A loop that
    /// passes it every time gets no other poll, and neither does an entry that starts with it.
    pub fn poll_with_deopt(&mut self, id: u64, values: &[Value]) -> Fallible {
        let function = self.function();
        let first_frame = function.deopt_frames.len() as u32;
        function.deopt_frames.push(FrameState {
            id,
            values: values.len() as u32,
            live_in: false,
        })?;
        let args = function.new_list(&[values])?;
        self.effect(Node::Poll { frames: 1, first_frame, args })
    }

    /// Faults as [`Self::fault`] does if the integer `cond` is zero, and otherwise goes on.
    pub fn guard(&mut self, cond: Value, kind: u16, site: u32, details: &[Value]) -> Fallible {
        let args = self.function().new_list(&[&[cond], details])?;
        self.effect(Node::Guard { kind, site, args })
    }

    /// A bounds check. It faults as [`Self::fault`] does unless `position + width <= size`, where
    /// all three are unsigned and the sum does not wrap. The width is at least 1, and the size at
    /// most [`MAX_BOUNDED_SIZE`](super::MAX_BOUNDED_SIZE).
    ///
    /// It gives the position as [`Self::mask`] does. An access that uses that in place of `position`
    /// is safe from a mispredicted check, and if nothing uses it there is no mask to pay for.
    pub fn bounds(
        &mut self,
        (position, width, size): (Value, u8, Value),
        kind: u16,
        site: u32,
        details: &[Value],
    ) -> Fallible<Value> {
        let args = self.function().new_list(&[&[position, size], details])?;
        self.append(Node::Bounds { width, kind, site, args }, Type::I64)
    }

    /// The position, for an access that is known to be in bounds because of a branch.
    ///
    /// A processor that mispredicts the branch gets another position here if this one is out of
    /// bounds: one that is in bounds, or one that leads to no valid address when it is multiplied
    /// by a power of two up to 128 and added to one. Really being out of bounds is undefined.
    pub fn mask(&mut self, (position, width, size): (Value, u8, Value)) -> Fallible<Value> {
        self.append(Node::Mask { width, args: [position, size] }, Type::I64)
    }
}

/// The ends of blocks.
impl Builder<'_, '_> {
    fn terminate(&mut self, node: Node, targets: &[BlockCall<'_>]) -> Fallible {
        let from = self.block;
        self.function().clear_edges(from);
        targets.iter().try_for_each(|&target| self.edge(target))?;
        self.effect(node)
    }

    fn edge(&mut self, (to, args): BlockCall<'_>) -> Fallible {
        let function = &mut self.body[0];
        let args = function.new_list(&[args])?;
        function.add_edge(self.block, to, args).map(drop)
    }

    /// Goes to `target`, whose parameters get `args`.
    pub fn jump(&mut self, target: Block, args: &[Value]) -> Fallible {
        self.terminate(Node::Jump, &[(target, args)])
    }

    /// Goes to `then` if the integer `cond` is not zero, and to `otherwise` if it is. Each is a block
    /// with its arguments.
    pub fn branch(
        &mut self,
        cond: Value,
        then: BlockCall<'_>,
        otherwise: BlockCall<'_>,
    ) -> Fallible {
        self.terminate(Node::Branch { cond }, &[then, otherwise])
    }

    /// Goes to the case that the unsigned `index` counts to, or to `default` if there are too few.
    pub fn switch(
        &mut self,
        index: Value,
        cases: &[BlockCall<'_>],
        default: BlockCall<'_>,
    ) -> Fallible {
        self.terminate(Node::Switch { index }, cases)?;
        self.edge(default)
    }

    /// Returns `values`.
    pub fn ret(&mut self, values: &[Value]) -> Fallible {
        let args = self.function().new_list(&[values])?;
        self.terminate(Node::Return { args }, &[])
    }

    /// Returns what `callee` does, which takes the place of this function's frame. It is compiled code
    /// or a leaf, all its arguments fit in registers, and none points into that frame.
    pub fn tail_call(&mut self, callee: impl Into<Callee>, args: &[Value]) -> Fallible {
        let call = self.call(callee, args)?;
        let function = self.function();
        let site = function[call].call_site().expect("it was built as a call");
        function.calls[site].is_tail = true;
        self.return_results(call)
    }

    pub(super) fn return_results(&mut self, call: Value) -> Fallible {
        let function = self.function();
        let mut results = Vec::new(function.memory());
        results.extend(function.results(call))?;
        self.ret(&results)
    }

    /// Ends a block whose end is never reached, such as one that calls a function which always throws.
    pub fn unreachable(&mut self) -> Fallible {
        self.terminate(Node::Unreachable, &[])
    }

    /// Leaves through the fault hook, which gets `kind`, `site` and up to two integers or references.
    pub fn fault(&mut self, kind: u16, site: u32, details: &[Value]) -> Fallible {
        let args = self.function().new_list(&[details])?;
        self.terminate(Node::Fault { kind, site, args }, &[])
    }
}

/// Debug information. What it says about variables never changes the code.
impl Builder<'_, '_> {
    /// Gives the instructions from here on the place `source`, which the line table reports. What the
    /// number means is up to the front end.
    pub fn set_source(&mut self, source: u32) -> Fallible {
        let function = &mut self.body[0];
        if self.place.get().is_none_or(|place| function.places[place].source != source) {
            let place = PlaceData { source, function: function.id, caller: Packed::NONE };
            self.place = function.places.push(place)?.into();
        }
        Ok(())
    }

    /// States that the source variable with the number `variable` lives at `address`.
    pub fn debug_declare(&mut self, variable: u32, address: Value) -> Fallible {
        self.debug_record(DebugKind::Declare, variable, address)
    }

    /// States that the source variable with the number `variable` has `value` from here on.
    pub fn debug_value(&mut self, variable: u32, value: Value) -> Fallible {
        self.debug_record(DebugKind::Value, variable, value)
    }

    fn debug_record(&mut self, kind: DebugKind, variable: u32, value: Value) -> Fallible {
        let record = DebugRecord::new(kind, variable, value, self.place);
        self.function().debug_records.push(record)
    }
}
