//! Generating calls, with their deopt state and unwind edges.

use stillpoint_codegen::ir::{
    BinaryOp, CallKind, CallOptions, Callee, Condition, Declaration, Func, Param, Type, UnaryOp,
    Value,
};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::control::Join;
use super::{I32, I64, Kind, WORDS, WORDS_AT};
use crate::ir::imports::{FIRST_IS_ADDRESS, Import, LIVE_IN, OBSERVE};

/// About the most statements that one call of a function may run.
const MAX_COST: u32 = 1500;

/// An id and its values.
type Deopt = (u64, Vec<Value>);

impl Body<'_, '_> {
    fn import(&mut self, name: &str) -> Func {
        self.b.module().find(name).expect("every import is declared")
    }

    /// Whether a call that may collect has to be marked as a statepoint.
    fn must_mark(&mut self) -> bool {
        self.me.strategy.is_some_and(|id| !self.b.module().strategy(id).call_safepoints)
    }

    pub fn deopt(&mut self, is_read: bool) -> Fallible<Deopt> {
        let flags = self.one_of(&[0, 0, LIVE_IN, FIRST_IS_ADDRESS]);
        let mut values =
            Vec::from_iter((flags == FIRST_IS_ADDRESS).then(|| self.pick(Kind::Word)).transpose()?);
        for kind in self.kinds(5) {
            values.push(match kind {
                // An address differs between engines, so it goes only where it is not read back.
                Kind::Word if flags == LIVE_IN && !is_read => {
                    self.b.function_address(self.me.id)?
                }
                Kind::Word | Kind::Root | Kind::Copy(_) => self.constant(Type::I64)?,
                _ if kind.is_derived() => {
                    let object = self.pick(Kind::Object)?;
                    self.b.binary_imm(BinaryOp::Offset, object, WORDS_AT.into())?
                }
                _ => self.pick(kind)?,
            });
        }
        Ok((self.rng.u64(1 << 20..) >> self.rng.u32(..3) << 2 | flags, values))
    }

    /// Calls `function` in any way that it can be called, and puts its results in scope.
    fn call(
        &mut self,
        function: Func,
        arguments: &[Value],
        results: &[Kind],
        deopt: Option<Deopt>,
    ) -> Fallible {
        let declaration = *self.b.module().declaration(function);
        let callee = self.callee(function)?;
        let is_leaf = declaration.kind == CallKind::Leaf;
        let deopt = if deopt.is_none() && !is_leaf && self.one_in(5) {
            Some(self.deopt(false)?)
        } else {
            deopt
        };
        let options = CallOptions::default();
        let options = match &deopt {
            Some((id, values)) if id & LIVE_IN != 0 => options.deopt(*id, values).live_in(),
            Some((id, values)) => options.deopt(*id, values),
            None if !is_leaf && (self.must_mark() || self.one_in(8)) => options.statepoint(),
            None => options,
        };
        let may_throw = self.b.module().is_defined(function)
            || self.b.module().name(function).starts_with("throw");
        if is_leaf || !self.knows_thrown() || !self.one_in(if may_throw { 2 } else { 12 }) {
            let call = self.b.call_with(callee, arguments, options)?;
            self.scope.extend(
                results.iter().enumerate().map(|(i, &kind)| (kind, self.b.result(call, i))),
            );
            return Ok(());
        }
        let (normal, unwind) = self.b.invoke(callee, arguments, options, self.plan.thrown.ty())?;
        let (kept, end) = (self.scope.len(), self.join(results.to_vec())?);
        self.enter(&Join { block: normal, kinds: results.to_vec() }, kept);
        let returned = self.b.params(normal).to_vec();
        self.b.jump(end.block, &returned)?;
        self.arm(&Join { block: unwind, kinds: vec![self.plan.thrown] }, kept, &end)?;
        self.enter(&end, kept);
        Ok(())
    }

    fn knows_thrown(&self) -> bool {
        !self.me.is_leaf && (self.me.has_refs || self.plan.thrown == I64)
    }

    /// A new object, by a call that needs no other value and ends no block.
    pub fn allocate(&mut self) -> Fallible<Value> {
        let options = CallOptions::default();
        let options = if self.must_mark() { options.statepoint() } else { options };
        let call = match self.plan.allocator.filter(|_| self.one_in(2)) {
            Some(allocator) => self.b.call_with(allocator.into(), &[], options)?,
            None => {
                let shape = [self.b.i64((WORDS_AT / 8).into())?, self.b.i64(WORDS.into())?];
                let new = self.import("new");
                self.b.call_with(new.into(), &shape, options)?
            }
        };
        let object = self.b.result(call, 0);
        self.scope.push((Kind::Object, object));
        Ok(object)
    }

    /// A safepoint that needs no value and ends no block.
    pub fn collect(&mut self) -> Fallible {
        if self.me.is_leaf {
            return Ok(());
        }
        if self.me.strategy.is_some() && self.one_in(3) {
            return self.b.poll();
        }
        let gc = self.import("gc");
        self.b.call_with(gc.into(), &[], CallOptions::default().statepoint()).map(drop)
    }

    pub fn call_function(&mut self) -> Fallible {
        if self.may_recurse && self.trips <= 3 {
            return self.recurse();
        }
        let candidates = self.plan.functions.iter().filter(|it| {
            let needs_refs = it.params.iter().chain(&it.results).any(|kind| kind.needs_collector());
            (it.is_leaf || !self.me.is_leaf)
                && (self.me.has_refs || !needs_refs)
                && self.cost + self.trips * it.cost <= MAX_COST
        });
        let Some(callee) = self.rng.choice(candidates.collect::<Vec<_>>()) else {
            return self.call_import();
        };
        self.cost += self.trips * callee.cost;
        let mut arguments = self.pick_all(&callee.params)?;
        if let Some(depth) = arguments.last_mut().filter(|_| callee.recurses) {
            *depth = self.b.i32(self.rng.i32(0..3))?;
        }
        let kept = self.scope.len();
        self.call(callee.id, &arguments, &callee.results, None)?;
        self.consume_some(kept, 2)
    }

    /// Leaves by a tail call, if some function is fit for one.
    pub fn tail_call(&mut self, sum: Value) -> Fallible<bool> {
        let candidates = self.plan.functions.iter().filter(|it| {
            let sse = it.params.iter().filter(|kind| kind.ty().is_vector_class()).count();
            // The frame is gone by the time that the callee would look into it.
            let may_pass = |kind: &Kind| match kind {
                Kind::Number(_) => true,
                Kind::Object | Kind::Nullable | Kind::Pair | Kind::Tagged => self.me.has_refs,
                _ => false,
            };
            it.results == self.me.results
                && (it.is_leaf || !self.me.is_leaf)
                && (sse <= 8 && it.params.len() - sse <= 6 && it.params.iter().all(may_pass))
                && !it.recurses
                && self.cost + it.cost <= MAX_COST
        });
        let Some(callee) = self.rng.choice(candidates.collect::<Vec<_>>()) else {
            return Ok(false);
        };
        self.cost += callee.cost;
        self.store_global(sum)?;
        let (arguments, callee) = (self.pick_all(&callee.params)?, self.callee(callee.id)?);
        self.b.tail_call(callee, &arguments).map(|()| true)
    }

    /// `function` by its name, or now and then by its address.
    fn callee(&mut self, function: Func) -> Fallible<Callee> {
        let Declaration { signature, kind, .. } = *self.b.module().declaration(function);
        Ok(match self.one_in(6) {
            true => Callee::Indirect(self.b.function_address(function)?, signature, kind),
            false => Callee::Direct(function),
        })
    }

    fn recurse(&mut self) -> Fallible {
        self.may_recurse = false;
        let (me, depth) = (self.me, self.b.params(self.b.entry())[self.me.params.len() - 1]);
        self.only_if(depth, depth, |body| {
            let mut arguments = body.pick_all(&me.params[..me.params.len() - 1])?;
            arguments.push(body.b.binary_imm(BinaryOp::Sub, depth, 1)?);
            let kept = body.scope.len();
            body.call(me.id, &arguments, &me.results, None)?;
            body.consume_some(kept, 2).map(|()| depth)
        })
        .map(drop)
    }

    pub fn call_import(&mut self) -> Fallible {
        const LEAVES: usize = 3;
        const NAMES: [&str; 10] = [
            "print",
            "many_leaf",
            "by_value",
            "gc",
            "gc",
            "stop",
            "rest",
            "many",
            OBSERVE,
            OBSERVE,
        ];
        let name = self.one_of(&NAMES[..if self.me.is_leaf { LEAVES } else { NAMES.len() }]);
        let (function, (_, import)) =
            (self.import(name), Import::named(name).expect("it is an import"));
        if name == OBSERVE {
            let deopt = self.deopt(true)?;
            let id = self.b.i64(deopt.0 as i64)?;
            return self.call(function, &[id], &[], Some(deopt));
        }
        if name == "rest" {
            // Nothing moves during it, so it needs no mark under any strategy.
            return self.b.call(function, &[]).map(drop);
        }
        let arguments = import.params.iter().map(|&param| match param {
            Param::InMemory { size, .. } => self.pick(Kind::Copy(size)),
            Param::Value(Type::Ref) if self.me.has_refs => self.pick(Kind::Nullable),
            Param::Value(Type::Ref) => self.b.null(),
            _ => self.pick(I64),
        });
        let arguments: Vec<Value> = arguments.collect::<Fallible<_>>()?;
        self.call(function, &arguments, &[I64][..import.results.len()], None)
    }

    pub fn throw(&mut self) -> Fallible {
        if !self.knows_thrown() {
            return Ok(());
        }
        let (x, thrown) = (self.pick(I32)?, self.pick(self.plan.thrown)?);
        let low = self.b.binary_imm(BinaryOp::And, x, 7)?;
        let cond = self.b.compare_imm(Condition::Eq, low, self.rng.i64(0..8))?;
        let cond = self.b.unary(UnaryOp::Zext, cond)?;
        let function =
            self.import(if self.plan.thrown == I64 { "throw_if" } else { "throw_ref_if" });
        if !self.one_in(3) {
            return self.call(function, &[cond, thrown], &[], None);
        }
        let (throws, rest) = (self.b.block()?, self.b.block()?);
        self.b.branch(cond, (throws, &[]), (rest, &[]))?;
        self.b.switch_to(throws);
        self.b.call_with(function.into(), &[cond, thrown], CallOptions::default().statepoint())?;
        self.b.unreachable().map(|()| self.b.switch_to(rest))
    }
}
