//! What a language would supply beside its program: an inline allocator and a poll.

use fastrand::Rng;
use stillpoint_codegen::ir::{
    Access, AliasClass, BinaryOp, Builder, CallOptions, Declaration, Func, Gc, Inline, Module,
    Param, PollInlining, Sig, Type, UnaryOp, Value,
};
use stillpoint_mem::Fallible;

use super::{Callable, I64, Kind, WORDS, WORDS_AT};
use crate::ir::heap::HEADER;
use crate::ir::world::offsets;

/// What each word of an object holds.
pub(super) const FIELDS: [Kind; 6] = [Kind::Nullable, Kind::Nullable, I64, I64, I64, I64];

const COLLECTOR: Access = Access::BITS_64.in_class(AliasClass::COLLECTOR);

pub(super) fn signature(
    module: &mut Module<'_>,
    params: &[Kind],
    results: &[Kind],
) -> Fallible<Sig> {
    let params: Vec<Param> = params.iter().map(|&kind| kind.into()).collect();
    module.add_signature(&params, &results.iter().map(|kind| kind.ty()).collect::<Vec<_>>())
}

fn unpolled(module: &mut Module<'_>, results: &[Type]) -> Fallible<Declaration> {
    let mut declaration = Declaration::new(module.add_signature(&[], results)?);
    (declaration.inline, declaration.no_polls, declaration.internal) = (Inline::Always, true, true);
    Ok(declaration)
}

/// A bump allocator whose object is raw throughout a loop, where a poll would lose it.
pub(super) fn allocator(module: &mut Module<'_>, strategy: Option<Gc>) -> Fallible<Func> {
    let mut declaration = unpolled(module, &[Type::Ref])?;
    declaration.strategy = strategy;
    let function = module.declare("allocate", declaration)?;
    let mut b = Builder::new(module, function)?;
    let (context, clear, done) = (b.context(), b.block()?, b.block()?);
    let raw = b.load(Type::I64, COLLECTOR, context, offsets::BUMP)?;
    let last = b.load(Type::I64, COLLECTOR, context, offsets::SERIAL)?;
    let serial = b.binary_imm(BinaryOp::Add, last, 1)?;
    b.store(COLLECTOR, context, offsets::SERIAL, serial)?;
    b.store(Access::BITS_64, raw, 0, serial)?;
    let shape = b.i64(i64::from(WORDS_AT / 8) << 32 | i64::from(WORDS))?;
    b.store(Access::BITS_64, raw, 8, shape)?;
    let object = b.binary_imm(BinaryOp::Add, raw, HEADER as i64)?;
    let end = b.binary_imm(BinaryOp::Add, object, (WORDS_AT + 8 * WORDS).into())?;
    b.jump(clear, &[object])?;

    b.switch_to(clear);
    let (word, zero) = (b.param(clear, Type::I64)?, b.i64(0)?);
    b.store(Access::BITS_64, word, 0, zero)?;
    let next = b.binary_imm(BinaryOp::Add, word, 8)?;
    let left = b.binary(BinaryOp::Sub, end, next)?;
    b.branch(left, (clear, &[next]), (done, &[]))?;

    b.switch_to(done);
    b.store(COLLECTOR, context, offsets::BUMP, end)?;
    let object = b.unary(UnaryOp::IntToRef, object)?;
    b.ret(&[object])?;
    b.finish().map(|()| function)
}

/// What stands in for that where only the host can allocate.
pub(super) fn host_allocator(module: &mut Module<'_>, strategy: Option<Gc>) -> Fallible<Func> {
    let mut declaration = unpolled(module, &[Type::Ref])?;
    declaration.strategy = strategy;
    let function = module.declare("allocate", declaration)?;
    let mut b = Builder::new(module, function)?;
    let object = call_new(&mut b)?;
    b.ret(&[object])?;
    b.finish().map(|()| function)
}

fn call_new(b: &mut Builder<'_, '_>) -> Fallible<Value> {
    let new = b.module().find("new").expect("it is an import");
    let shape = [b.i64((WORDS_AT / 8).into())?, b.i64(WORDS.into())?];
    let call = b.call_with(new.into(), &shape, CallOptions::default().statepoint())?;
    Ok(b.result(call, 0))
}

/// A constructor of an object's fields. It leaves the serial numbers as they were, and gives its own
/// objects all the same one, so that nothing shows when or whether it is called.
pub(super) fn constructor(module: &mut Module<'_>) -> Fallible<Func> {
    let mut declaration = Declaration::new(signature(module, &FIELDS, &[Kind::Object])?);
    (declaration.constructor, declaration.internal) = (Some(0), true);
    let function = module.declare("make", declaration)?;
    let mut b = Builder::new(module, function)?;
    let serial = b.load(Type::I64, COLLECTOR, b.context(), offsets::SERIAL)?;
    let (object, own_serial) = (call_new(&mut b)?, b.i64(0xffff)?);
    b.store(COLLECTOR, b.context(), offsets::SERIAL, serial)?;
    b.store(Access::BITS_64, object, -(HEADER as i32), own_serial)?;
    for (value, offset) in b.params(b.entry()).to_vec().into_iter().zip((0..).step_by(8)) {
        b.store(Access::BITS_64, object, offset, value)?;
    }
    b.ret(&[object])?;
    b.finish().map(|()| function)
}

/// A poll that tests a flag and then calls the collector.
pub(super) fn poll(module: &mut Module<'_>) -> Fallible<Func> {
    let (declaration, gc) = (unpolled(module, &[])?, module.find("gc").expect("it is an import"));
    let function = module.declare("poll", declaration)?;
    let mut b = Builder::new(module, function)?;
    let (slow, done) = (b.cold_block()?, b.block()?);
    let flag = b.load(Type::I64, COLLECTOR.volatile(), b.context(), offsets::POLL_FLAG)?;
    b.branch(flag, (slow, &[]), (done, &[]))?;
    b.switch_to(slow);
    b.call_with(gc.into(), &[], CallOptions::default())?;
    b.jump(done, &[])?;
    b.switch_to(done);
    b.ret(&[])?;
    b.finish().map(|()| function)
}

/// Now and then does some of the compiler's work ahead of it, as a client may: places polls, and
/// inlines calls that may be statepoints by then.
pub(super) fn prepare(rng: &mut Rng, module: &mut Module<'_>, functions: &[Callable]) {
    let is_wanted = rng.u8(..4) == 0;
    for function in functions.iter().filter(|_| is_wanted) {
        if rng.bool() {
            let inlining = if rng.bool() { PollInlining::Now } else { PollInlining::Later };
            module.place_polls(function.id, inlining).expect("the function is valid");
        }
        let calls = module.calls(function.id);
        let calls: Vec<_> =
            calls.filter(|(_, to)| to.is_some_and(|to| module.is_defined(to))).collect();
        if let Some((call, _)) = rng.choice(calls) {
            // A call that is declined stays as it is.
            _ = module.inline_call(function.id, call);
        }
    }
}
