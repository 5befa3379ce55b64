//! Running instructions, one at a time, with no recursion.

use stillpoint_mem::{Id, Vec};

use super::arithmetic::{atomic, binary, compare, overflows, signed, unary};
use super::{Bits, Machine, Stack, Stop};
use crate::ir::{
    Access, Edge, Func, Function, MAX_BOUNDED_SIZE, Module, Node, Param, Type, UnaryOp, Value,
};

struct Evaluator<'m, 'a> {
    module: &'m Module<'a>,
    machine: &'m mut dyn Machine,
    stack: Stack<'m, 'a>,
    /// The values on their way along an edge, into a call or out of one.
    passing: Vec<'a, Bits>,
}

pub(super) fn run<'a>(
    module: &Module<'a>,
    function: Func,
    arguments: &[Bits],
    machine: &mut dyn Machine,
) -> Result<Vec<'a, Bits>, Stop> {
    if !module.has_function(function) {
        return Err(Stop::Undefined("a call to a function of another module"));
    }
    let mut passing = Vec::from_slice(arguments, module.memory())?;
    passing.resize(module.signature_of(function).params().len(), 0)?;
    let stack = Stack::new(module, machine.layout());
    let mut interpreter = Evaluator { module, machine, stack, passing };
    interpreter.enter(function)?;
    while !interpreter.stack.frames.is_empty() {
        interpreter.step().inspect_err(|_| interpreter.machine.stopped(&interpreter.stack))?;
    }
    Ok(interpreter.passing)
}

fn little_endian(bytes: &[u8]) -> Bits {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | Bits::from(byte))
}

impl Evaluator<'_, '_> {
    fn step(&mut self) -> Result<(), Stop> {
        let (f, inst) = (self.stack.top().f, self.stack.top().at);
        let (ty, get) = (f.ty(inst), |value| self.stack.get(value));
        let result = match f[inst] {
            Node::Unary { op: UnaryOp::Immediate, arg }
                if self.module.tags().address(get(arg) as u64).is_some() =>
            {
                return Err(Stop::Undefined("an immediate that has the tag of a pointer"));
            }
            Node::Unary { op, arg } => unary(op, f.ty(arg), get(arg)),
            Node::Binary { op, args: [a, b] } => binary(op, f.ty(a), get(a), get(b))?,
            Node::Compare { cond, args: [a, b] } => compare(cond, f.ty(a), get(a), get(b)).into(),
            Node::Overflows { op, args: [a, b] } => overflows(op, f.ty(a), get(a), get(b)).into(),
            Node::Select { args: [cond, a, b] } => get(if get(cond) != 0 { a } else { b }),
            Node::Load { access, addr, offset } => {
                let bits = self.update(access, (addr, offset), ty, &|_| None)?;
                if access.is_signed() { signed(bits, 8 * access.size()) as Bits } else { bits }
            }
            Node::Store { access, args: [addr, value], offset } => {
                let new = get(value);
                self.update(access, (addr, offset), f.ty(value), &|_| Some(new))?
            }
            Node::Atomic { op, access, args: [addr, operand] } => {
                let operand = get(operand);
                self.update(access, (addr, 0), ty, &|old| Some(atomic(op, old, operand)))?
            }
            Node::CompareExchange { access, args: [addr, expected, new] } => {
                let (expected, new) = (get(expected), get(new));
                self.update(access, (addr, 0), ty, &|old| (old == expected).then_some(new))?
            }
            Node::Guard { kind, site, args } if get(f.list(args)[0]) == 0 => {
                return Err(self.fault(kind, site, &f.list(args)[1..]));
            }
            Node::Poll { frames: 1.., .. } => self.machine.poll(&self.stack).map(|()| 0)?,
            Node::Guard { .. } | Node::Poll { .. } | Node::Fence => 0,
            Node::Bounds { width, .. } | Node::Mask { width, .. } => self.bounds(f, inst, width)?,
            _ => return self.transfer(f, inst),
        };
        self.stack.set(inst, result);
        self.stack.go_to(f.next(inst));
        Ok(())
    }

    fn bounds(&self, f: &Function<'_>, inst: Value, width: u8) -> Result<Bits, Stop> {
        let (span, details) = f.operands(inst).split_at(2);
        let [position, size] = [0, 1].map(|i| self.stack.get(span[i]));
        match f[inst] {
            _ if size > MAX_BOUNDED_SIZE.into() => Err(Stop::Undefined("a size over 2^62")),
            _ if position + Bits::from(width) <= size => Ok(position),
            Node::Bounds { kind, site, .. } => Err(self.fault(kind, site, details)),
            _ => Err(Stop::Undefined("a mask of a position that is out of bounds")),
        }
    }

    fn transfer(&mut self, f: &Function<'_>, inst: Value) -> Result<(), Stop> {
        self.machine.tick()?;
        match f[inst] {
            Node::Jump => self.follow(0),
            Node::Branch { cond } => self.follow((self.stack.get(cond) == 0).into()),
            Node::Switch { index } => self.follow(self.stack.get(index)),
            Node::Fault { kind, site, args } => Err(self.fault(kind, site, f.list(args))),
            Node::Unreachable => Err(Stop::Undefined("an `unreachable` that is reached")),
            Node::Return { args } => {
                self.pass(f.list(args))?;
                self.stack.pop();
                self.resume();
                Ok(())
            }
            _ => self.call(f, inst),
        }
    }

    fn memory(&mut self, address: u64, size: usize, ty: Type) -> Result<&mut [u8], Stop> {
        let bytes = match self.stack.bytes_mut(address, size) {
            Some(bytes) => Some(bytes),
            None => self.machine.memory(address, size, ty),
        };
        bytes.filter(|bytes| bytes.len() == size).ok_or(Stop::BadAccess(address))
    }

    /// The `size` bytes at `address`, if they are in a data object.
    fn data(&self, address: u64, size: usize) -> Option<&[u8]> {
        let (data, offset) = self.stack.data_at(address)?;
        self.module.has_data(data).then(|| self.module.data(data))?.get(offset..)?.get(..size)
    }

    /// Gives what is at an address, and leaves there what `change` makes of it.
    fn update(
        &mut self,
        access: Access,
        (base, offset): (Value, i32),
        ty: Type,
        change: &dyn Fn(Bits) -> Option<Bits>,
    ) -> Result<Bits, Stop> {
        let address = (self.stack.get(base) as u64).wrapping_add_signed(offset.into());
        if access.is_aligned() && !address.is_multiple_of(access.size().into()) {
            return Err(Stop::Undefined("an access that is not as aligned as it says"));
        }
        if let Some(bytes) = self.data(address, access.size() as usize) {
            let old = little_endian(bytes);
            return change(old).map_or(Ok(old), |_| Err(Stop::BadAccess(address)));
        }
        let bytes = self.memory(address, access.size() as usize, ty)?;
        let old = little_endian(bytes);
        if let Some(new) = change(old) {
            bytes.copy_from_slice(&new.to_le_bytes()[..bytes.len()]);
        }
        Ok(old)
    }

    fn fault(&self, kind: u16, site: u32, details: &[Value]) -> Stop {
        let details = [0, 1].map(|i| details.get(i).map_or(0, |&it| self.stack.get(it) as u64));
        Stop::Fault { kind, site, details }
    }

    fn pass(&mut self, values: &[Value]) -> Result<(), Stop> {
        self.passing.clear();
        Ok(self.passing.extend(values.iter().map(|&value| self.stack.get(value)))?)
    }

    fn receive(&mut self, values: impl Iterator<Item = Value>) {
        values.zip(&self.passing).for_each(|(value, &bits)| self.stack.set(value, bits));
    }

    /// The edge that `choice` counts to from the running terminator, or else its last.
    fn edge(&self, choice: Bits) -> Edge {
        let top = self.stack.top();
        let edges = top.f.out_edges(top.f.block_of(top.at).expect("it is in a block"));
        edges.at(choice.min(edges.len() as Bits - 1) as usize)
    }

    fn follow(&mut self, choice: Bits) -> Result<(), Stop> {
        let edge = self.edge(choice);
        self.pass(self.stack.top().f.edge_args(edge))?;
        self.arrive(edge);
        Ok(())
    }

    fn arrive(&mut self, edge: Edge) {
        let f = self.stack.top().f;
        self.receive(f.params(f.edges[edge].to).iter().copied());
        self.stack.go_to(f.first(f.edges[edge].to));
    }

    fn call(&mut self, f: &Function<'_>, inst: Value) -> Result<(), Stop> {
        let call = f.call(inst).expect("a verified instruction is of a known kind");
        let pointed_at =
            call.target.and_then(|to| self.stack.function_at(self.stack.get(to) as u64));
        let callee = call.data.callee.or(pointed_at.map(|index| Func::new(index as usize)));
        let callee = callee.filter(|&callee| {
            self.module.has_function(callee)
                && self.module.declaration(callee).signature == call.data.signature
        });
        self.pass(call.arguments)?;
        if call.data.is_tail {
            self.stack.pop();
        }
        self.enter(callee.ok_or(Stop::Undefined("a call to no function of that signature"))?)
    }

    /// Calls `callee` with what is passing.
    fn enter(&mut self, callee: Func) -> Result<(), Stop> {
        let (signature, mark) = (self.module.signature_of(callee), self.stack.mark());
        for (i, &param) in signature.params().iter().enumerate() {
            if let Param::InMemory { size, .. } = param {
                self.passing[i] = self.copy(self.passing[i] as u64, size)?.into();
            }
        }
        if let Some(body) = self.module.body(callee) {
            self.stack.push(body, mark)?;
            self.receive(body.params(Function::ENTRY).iter().copied());
            return Ok(());
        }
        let count = self.passing.len();
        self.passing.resize(count + signature.results().len(), 0)?;
        let (arguments, results) = self.passing.split_at_mut(count);
        let outcome = self.machine.call(callee, arguments, results, &self.stack);
        self.stack.release(mark);
        if let Err(Stop::Thrown(value)) = outcome {
            return self.unwind(value);
        }
        self.passing.rotate_left(count);
        self.passing.truncate(signature.results().len());
        outcome.map(|()| self.resume())
    }

    /// The address of a new copy of `size` bytes.
    fn copy(&mut self, from: u64, size: u32) -> Result<u64, Stop> {
        let to = self.stack.allocate(size)?;
        for i in 0..size.into() {
            let byte = match self.data(from.wrapping_add(i), 1) {
                Some(data) => data[0],
                None => self.memory(from.wrapping_add(i), 1, Type::I32)?[0],
            };
            self.memory(to.wrapping_add(i), 1, Type::I32)?[0] = byte;
        }
        Ok(to)
    }

    /// Goes on after the running call, if there is one, with what is passing as its results.
    fn resume(&mut self) {
        let Some(&top) = self.stack.frames.last() else { return };
        if top.f[top.at].is_terminator() {
            self.arrive(self.edge(0));
        } else {
            self.receive(top.f.results(top.at));
            self.stack.go_to(top.f.next(top.at));
        }
    }

    fn unwind(&mut self, thrown: u64) -> Result<(), Stop> {
        while let Some(top) = self.stack.frames.last() {
            if matches!(top.f[top.at], Node::Invoke { .. }) {
                self.passing.clear();
                self.passing.push(thrown.into())?;
                self.arrive(self.edge(1));
                return Ok(());
            }
            self.stack.pop();
        }
        Err(Stop::Thrown(thrown))
    }
}
