//! Generating what a speculating front end emits: side exits, joins that are tested at once, objects
//! that need not exist, and polls with deopt state.

use stillpoint_codegen::ir::BinaryOp::{And, Offset, Or, Shl, Shr};
use stillpoint_codegen::ir::{Access, CallOptions, Condition, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::control::MAX_DEPTH;
use super::support::FIELDS;
use super::{I64, Kind};
use crate::ir::imports::LIVE_IN;
use crate::ir::world::offsets;

impl Body<'_, '_> {
    /// A check that usually passes. It is often of an old value, and so invariant in a loop.
    pub fn side_exit(&mut self) -> Fallible {
        let old = self.scope.iter().find(|it| matches!(it.0, I64 | Kind::Word)).copied();
        let cond = match old.filter(|_| !self.one_in(3)) {
            Some((kind, value)) => {
                let word = self.fingerprint(kind, value)?;
                let low = self.b.binary_imm(And, word, 15)?;
                self.b.compare_imm(Condition::Ne, low, 9)?
            }
            None => self.seldom(true)?,
        };
        self.exit_unless(cond)
    }

    /// Goes on if `cond` holds, and otherwise returns after a call that may have deopt state.
    pub fn exit_unless(&mut self, cond: Value) -> Fallible {
        let (exit, kept) = (self.b.side_exit(cond)?, self.scope.len());
        let rest = self.b.current_block();
        self.b.switch_to(exit);
        self.call_import()?;
        self.consume_some(0, 3)?;
        self.leave()?;
        self.b.switch_to(rest);
        self.scope.truncate(kept);
        Ok(())
    }

    /// A join whose first act is to test its parameter, of which some ways in give a few bits away.
    pub fn tested_join(&mut self) -> Fallible {
        let is_tagged =
            self.me.has_refs && self.plan.kinds.contains(&Kind::Tagged) && self.one_in(2);
        let kind = if is_tagged { Kind::Tagged } else { self.int_kind() };
        let (join, cond) = (self.join(vec![kind, I64])?, self.condition()?);
        let arms = [self.join(Vec::new())?, self.join(Vec::new())?];
        let kept = self.fork(cond, &[&arms[0], &arms[1]])?;
        for arm in &arms {
            self.enter(arm, kept);
            let x = self.pick(kind)?;
            let given = match self.rng.u8(..4) {
                0 => x,
                _ if is_tagged => self.tagged_number()?,
                1 => self.b.constant(kind.ty(), self.rng.u64(..4))?,
                _ => self.some_bits_of(x)?,
            };
            let other = self.compute(I64)?;
            self.b.jump(join.block, &[given, other])?;
        }
        let (end, ways) = (self.any_join(2)?, self.one_of(&[2, 2, 2, 4]));
        let arms: Vec<_> = (0..ways).map(|_| self.join(Vec::new())).collect::<Fallible<_>>()?;
        self.enter(&join, kept);
        let given = self.b.params(join.block)[0];
        let mut test = if is_tagged { self.is_immediate(given) } else { self.some_bits_of(given) }?;
        self.scope.push((Kind::Number(self.b.ty(test)), test));
        if self.one_in(2) {
            let cond = self.one_of(&[Condition::Eq, Condition::Ne, Condition::Lt]);
            test = self.b.compare_imm(cond, test, self.rng.i64(0..3))?;
        }
        let kept = self.fork(test, &arms.iter().collect::<Vec<_>>())?;
        arms.iter().try_for_each(|arm| self.arm(arm, kept, &end))?;
        self.enter(&end, kept);
        Ok(())
    }

    fn some_bits_of(&mut self, x: Value) -> Fallible<Value> {
        let (op, by) = (self.one_of(&[And, And, Or, Shl, Shr]), self.one_of(&[1, 2, 3, 31, 63]));
        self.b.binary_imm(op, x, by)
    }

    /// An object that seldom escapes, but by a side exit.
    pub fn local_object(&mut self) -> Fallible {
        let may_allocate = self.me.has_refs && !self.me.is_leaf;
        let Some(constructor) = self.plan.constructor.filter(|_| may_allocate) else {
            return Ok(());
        };
        let mut fields = self.pick_all(&FIELDS)?;
        let mut objects = Vec::new();
        for _ in 0..self.one_of(&[1, 1, 2]) {
            let call = self.b.call_with(
                constructor.into(),
                &fields,
                CallOptions::default().statepoint(),
            )?;
            fields[1] = self.b.result(call, 0);
            objects.push(fields[1]);
        }
        for _ in 0..self.rng.u8(1..7) {
            let (object, field) = (self.one_of(&objects), self.rng.usize(..FIELDS.len()));
            let (kind, at) = (FIELDS[field], 8 * field as i32);
            match self.rng.u8(..12) {
                0 => self.scope.push((Kind::Object, object)),
                1..3 if self.depth < MAX_DEPTH => self.statements(2)?,
                3..6 => {
                    let (cond, value) = (self.condition()?, self.pick(kind)?);
                    self.only_if(cond, cond, |body| {
                        body.b.store(Access::BITS_64, object, at, value)?;
                        body.barrier(Some(object), (object, at), value).map(|()| cond)
                    })?;
                }
                6..8 => {
                    let cond = self.condition()?;
                    let exit = self.b.side_exit(cond)?;
                    let (rest, kept) = (self.b.current_block(), self.scope.len());
                    self.b.switch_to(exit);
                    self.b.store(Access::BITS_64, self.b.context(), offsets::ROOTS, object)?;
                    self.absorb(Kind::Object, objects[0])?;
                    self.leave()?;
                    self.b.switch_to(rest);
                    self.scope.truncate(kept);
                }
                _ => {
                    let bias = self.one_of(&[0, 0, 100]);
                    let address = self.b.binary_imm(Offset, object, bias.into())?;
                    let value = self.b.load(kind.ty(), Access::BITS_64, address, at - bias)?;
                    self.absorb(kind, value)?;
                }
            }
        }
        Ok(())
    }

    pub fn poll_with_state(&mut self) -> Fallible {
        if self.me.is_leaf || self.me.strategy.is_none() {
            return Ok(());
        }
        let (id, values) = self.deopt(true)?;
        self.b.poll_with_deopt(id & !LIVE_IN, &values)
    }
}
