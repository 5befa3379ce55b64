//! Inputs on which compilers have been seen to take quadratic time or memory.

use anyhow::Result;
use stillpoint_alloc::Allocator;
use stillpoint_codegen::ir::{
    Access, BinaryOp, Builder, CallKind, Condition, Declaration, Func, Module, Strategy, Type,
    Value,
};

pub struct Shape {
    pub name: &'static str,
    pub size: usize,
    /// Whether the size counts functions, each with a body of size 1.
    in_pieces: bool,
    /// Builds a body and gives its instructions, roughly.
    body: fn(&mut Body<'_, '_>, usize) -> Result<usize>,
}

pub const SHAPES: &[Shape] = &[
    Shape {
        name: "100,000 instructions in one block",
        size: 100_000,
        in_pieces: false,
        body: straight,
    },
    Shape {
        name: "20,000 safepoints, 300 live references",
        size: 20_000,
        in_pieces: false,
        body: safepoints,
    },
    Shape { name: "loops 1,000 deep", size: 1_000, in_pieces: false, body: nest },
    Shape { name: "a 10,000-way branch", size: 10_000, in_pieces: false, body: switch },
    Shape {
        name: "10,000 values live across 10,000 diamonds",
        size: 10_000,
        in_pieces: false,
        body: diamonds,
    },
    Shape { name: "10,000 tiny functions", size: 10_000, in_pieces: true, body: straight },
];

impl Shape {
    /// The module of this shape at `size`, and its instructions.
    pub fn build<'a>(
        &self,
        size: usize,
        allocator: &'a (impl Allocator + Sync),
    ) -> Result<(Module<'a>, usize)> {
        let mut module = Module::new(allocator);
        let strategy = module.add_strategy(Strategy::default())?;
        let signature =
            module.add_signature(&[Type::Ref.into(), Type::I64.into()], &[Type::I64])?;
        let callee =
            module.declare("callee", Declaration::import(signature, CallKind::Compiled, 0x1000))?;
        let (functions, size) = if self.in_pieces { (size, 1) } else { (1, size) };
        let mut instructions = 0;
        for index in 0..functions {
            let declaration = Declaration::new(signature).with_strategy(strategy);
            let function = module.declare(&format!("f{index}"), declaration)?;
            let b = Builder::new(&mut module, function)?;
            let (object, number) = (b.params(b.entry())[0], b.params(b.entry())[1]);
            let mut body = Body { b, object, number, callee };
            instructions += (self.body)(&mut body, size)? + 1;
            body.b.ret(&[body.number])?;
            body.b.finish()?;
        }
        Ok((module, instructions))
    }
}

struct Body<'m, 'a> {
    b: Builder<'m, 'a>,
    object: Value,
    /// The running result.
    number: Value,
    callee: Func,
}

impl Body<'_, '_> {
    fn load(&mut self, ty: Type, word: usize) -> Result<Value> {
        Ok(self.b.load(ty, Access::of(ty), self.object, 8 * word as i32)?)
    }

    fn store(&mut self, value: Value, word: usize) -> Result<()> {
        Ok(self.b.store(Access::of(self.b.ty(value)), self.object, 8 * word as i32, value)?)
    }
}

fn straight(body: &mut Body<'_, '_>, size: usize) -> Result<usize> {
    let groups = size.div_ceil(4);
    for index in 0..groups {
        let loaded = body.load(Type::I64, 2 * index)?;
        let sum = body.b.binary(BinaryOp::Add, body.number, loaded)?;
        body.number = body.b.binary_imm(BinaryOp::Rotl, sum, 7)?;
        body.store(body.number, 2 * index + 1)?;
    }
    Ok(4 * groups)
}

fn safepoints(body: &mut Body<'_, '_>, size: usize) -> Result<usize> {
    const LIVE: usize = 300;
    let mut live = (0..LIVE).map(|word| body.load(Type::Ref, word)).collect::<Result<Vec<_>>>()?;
    for index in 0..size {
        let call = body.b.call(body.callee, &[live[index % LIVE], body.number])?;
        body.number = body.b.result(call, 0);
        live[index % LIVE] = body.load(Type::Ref, index)?;
    }
    live.iter().enumerate().try_for_each(|(word, &object)| body.store(object, word))?;
    Ok(2 * (size + LIVE))
}

fn nest(body: &mut Body<'_, '_>, size: usize) -> Result<usize> {
    let mut levels = Vec::new();
    for level in 0..size {
        let (header, trips) = (body.b.block()?, body.load(Type::I64, level)?);
        body.b.jump(header, &[trips, body.number])?;
        body.b.switch_to(header);
        levels.push((header, body.b.param(header, Type::I64)?));
        body.number = body.b.param(header, Type::I64)?;
    }
    while let Some((header, counter)) = levels.pop() {
        body.number = body.b.binary(BinaryOp::Add, body.number, counter)?;
        body.store(body.number, levels.len())?;
        let (next, exit) = (body.b.binary_imm(BinaryOp::Sub, counter, 1)?, body.b.block()?);
        body.b.branch(next, (header, &[next, body.number]), (exit, &[]))?;
        body.b.switch_to(exit);
    }
    Ok(6 * size)
}

fn switch(body: &mut Body<'_, '_>, size: usize) -> Result<usize> {
    let (index, join) = (body.number, body.b.block()?);
    let cases = (0..size).map(|_| Ok((body.b.block()?, &[][..]))).collect::<Result<Vec<_>>>()?;
    body.b.switch(index, &cases, (join, &[index]))?;
    for (word, &(case, _)) in cases.iter().enumerate() {
        body.b.switch_to(case);
        let loaded = body.load(Type::I64, word)?;
        let sum = body.b.binary(BinaryOp::Add, index, loaded)?;
        body.b.jump(join, &[sum])?;
    }
    body.b.switch_to(join);
    body.number = body.b.param(join, Type::I64)?;
    Ok(3 * size)
}

fn diamonds(body: &mut Body<'_, '_>, size: usize) -> Result<usize> {
    let live = (0..size).map(|word| body.load(Type::I64, word)).collect::<Result<Vec<_>>>()?;
    for (word, &value) in live.iter().enumerate() {
        let (arm, join) = (body.b.block()?, body.b.block()?);
        let below = body.b.compare(Condition::Ult, body.number, value)?;
        body.b.branch(below, (arm, &[]), (join, &[body.number]))?;
        body.b.switch_to(arm);
        body.store(body.number, word)?;
        body.b.jump(join, &[value])?;
        body.b.switch_to(join);
        body.number = body.b.param(join, Type::I64)?;
    }
    Ok(5 * size)
}
