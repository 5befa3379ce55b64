//! Generating one function: the values in scope, and the choice of statements.

use fastrand::Rng;
use stillpoint_codegen::ir::{
    Access, BinaryOp, Builder, Condition, Module, Slot, SlotData, Type, UnaryOp, Value, Variable,
};
use stillpoint_mem::Fallible;

use super::{Callable, I32, I64, Kind, Plan, WORDS_AT, numbers, one_of};
use crate::choices::far;

type Statement = fn(&mut Body<'_, '_>) -> Fallible;

/// Each kind of statement with its weight. Every program has the first.
pub(super) const STATEMENTS: [(usize, Statement); 34] = [
    (8, |body| body.define()),
    (4, |body| body.idiom()),
    (3, |body| body.assign()),
    (2, |body| body.consume()),
    (4, |body| body.store()),
    (2, |body| body.indexed()),
    (3, |body| body.far_words()),
    (1, |body| body.atomic()),
    (1, |body| body.through_integer()),
    (1, |body| body.guard()),
    (2, |body| body.side_exit()),
    (1, |body| body.exit_checks()),
    (2, |body| body.tested_join()),
    (2, |body| body.local_object()),
    (1, |body| body.poll_with_state()),
    (3, |body| body.diamond()),
    (1, |body| body.twin_tails()),
    (1, |body| body.switch()),
    (2, |body| body.counted_loop()),
    (1, |body| body.long_loop()),
    (1, |body| body.check_run()),
    (2, |body| body.checked_accesses()),
    (1, |body| body.checks_of_any_size()),
    (1, |body| body.compare_tree()),
    (1, |body| body.walk()),
    (1, |body| body.tangle()),
    (4, |body| body.call_function()),
    (3, |body| body.call_import()),
    (1, |body| body.throw()),
    (2, |body| body.debug_record()),
    (1, |body| body.windowed_loop()),
    (2, |body| body.loop_with_a_rare_loop()),
    (1, |body| body.interpreter()),
    (3, |body| body.tracked_loop()),
];

/// The position of `store` among them.
pub(super) const STORE: usize = 4;

/// The plain words in each frame.
pub(super) const FRAME_WORDS: i32 = 3;

pub(super) struct Body<'g, 'a> {
    pub b: Builder<'g, 'a>,
    pub rng: &'g mut Rng,
    pub plan: &'g Plan,
    pub me: &'g Callable,
    /// The values that dominate the current point.
    pub scope: Vec<(Kind, Value)>,
    variables: Vec<(Kind, Variable)>,
    /// A hash of all that the function has consumed, which makes it observable.
    sum: Variable,
    pub words: Option<Slot>,
    /// The slot of roots, and the offset of each.
    pub roots: Option<(Slot, Vec<i32>)>,
    /// How many statements are still to be made, and how deeply the current one is nested.
    left: u32,
    pub depth: u32,
    /// How often the current point may run in one call, and how many statements a call runs.
    pub trips: u32,
    pub cost: u32,
    pub may_recurse: bool,
}

impl<'g, 'a> Body<'g, 'a> {
    /// Gives `me` a body of about `size` statements, and returns its cost.
    pub fn build(
        module: &'g mut Module<'a>,
        rng: &'g mut Rng,
        plan: &'g Plan,
        me: &'g Callable,
        size: u32,
    ) -> Fallible<u32> {
        let mut b = Builder::new(module, me.id)?;
        let sum = b.variable(Type::I64)?;
        let mut body = Body {
            b,
            rng,
            plan,
            me,
            sum,
            scope: Vec::new(),
            variables: Vec::new(),
            words: None,
            roots: None,
            left: size,
            depth: 0,
            trips: if me.recurses { 3 } else { 1 },
            cost: 1,
            may_recurse: me.recurses,
        };
        body.prologue()?;
        while body.left > 0 {
            body.statement()?;
        }
        body.consume_some(0, plan.pressure)?;
        body.leave()?;
        body.b.finish().map(|()| body.cost)
    }

    fn prologue(&mut self) -> Fallible {
        for (&kind, value) in self.me.params.iter().zip(self.b.params(self.b.entry()).to_vec()) {
            if let Kind::Copy(size) = kind {
                let last = self.b.load(Type::I64, Access::BITS_8, value, size as i32 - 1)?;
                self.absorb(I64, last)?;
            }
            self.scope.push((if matches!(kind, Kind::Copy(_)) { Kind::Word } else { kind }, value));
        }
        if self.one_in(2) {
            let size = if self.one_in(20) { 2000 } else { 8 * FRAME_WORDS as u32 };
            let slot = self.b.slot(SlotData::plain(size, one_of(self.rng, &[8, 16])))?;
            for word in 0..FRAME_WORDS {
                let (address, value) = (self.b.slot_address(slot)?, self.pick(I64)?);
                self.b.store(Access::BITS_64, address, 8 * word, value)?;
            }
            self.words = Some(slot);
        }
        if self.me.strategy.is_some() && self.one_in(3) {
            let (count, at) = (one_of(self.rng, &[1, 2, 3, 12, 20]), 8 * self.rng.u32(..2));
            let mask = if self.one_in(3) { self.rng.u128(..) | 1 } else { u128::MAX };
            let data =
                SlotData::plain(at + 8 * count, 8).with_roots(at, count).with_root_mask(mask);
            let offsets = (0..count).filter(|i| mask >> i & 1 != 0).map(|i| (at + 8 * i) as i32);
            self.roots = Some((self.b.slot(data)?, offsets.collect()));
        }
        for _ in 0..self.plan.pressure / 2 {
            self.define()?;
        }
        for _ in 0..if self.plan.has_variables {
            self.rng.usize(1..=self.plan.pressure.min(24))
        } else {
            0
        } {
            let kind = self.kind();
            let variable = self.b.variable(kind.ty())?;
            let may_be_zero =
                matches!(kind, Kind::Number(_) | Kind::Nullable | Kind::Pair | Kind::MaybeCursor);
            if !may_be_zero || self.one_in(2) {
                let value = self.pick(kind)?;
                self.b.set(variable, value)?;
            }
            self.variables.push((kind, variable));
        }
        Ok(())
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn one_of<T: Copy>(&mut self, items: &[T]) -> T {
        one_of(self.rng, items)
    }

    /// A kind that this function can have.
    pub fn kind(&mut self) -> Kind {
        self.plan.kind(self.rng, |kind| self.me.has_refs || !kind.needs_collector())
    }

    pub fn kinds(&mut self, most: usize) -> Vec<Kind> {
        (0..self.rng.usize(..=most)).map(|_| self.kind()).collect()
    }

    pub fn int_kind(&mut self) -> Kind {
        self.one_of(&[I32, I64])
    }

    fn statement(&mut self) -> Fallible {
        self.left = self.left.saturating_sub(1);
        self.cost += self.trips;
        self.b.set_source(self.left + 1)?;
        let taped = self.plan.tape.borrow_mut().choose(self.rng, &STATEMENTS);
        taped.unwrap_or_else(|| STATEMENTS[one_of(self.rng, &self.plan.statements)]).1(self)
    }

    /// Up to `most` statements, one level down.
    pub fn statements(&mut self, most: u32) -> Fallible {
        self.depth += 1;
        for _ in 0..self.rng.u32(..=most) {
            if self.left > 0 { self.statement() } else { self.assign() }?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// A value of `kind`, with a leaning to recent ones. It is made if there is none.
    pub fn pick(&mut self, kind: Kind) -> Fallible<Value> {
        let fits = |have: Kind| {
            have == kind
                || have == Kind::Object && [Kind::Nullable, Kind::Cursor(-WORDS_AT)].contains(&kind)
        };
        let variables = self.variables.iter().filter(|it| fits(it.0)).map(|it| it.1);
        if let Some(variable) =
            self.rng.choice(variables.collect::<Vec<_>>()).filter(|_| self.one_in(3))
        {
            return self.b.get(variable);
        }
        let values: Vec<Value> = self.scope.iter().filter(|it| fits(it.0)).map(|it| it.1).collect();
        if values.is_empty() || kind != Kind::Object && self.one_in(10) {
            return self.simple(kind);
        }
        let first = if self.one_in(2) { values.len().saturating_sub(2) } else { 0 };
        Ok(self.one_of(&values[first..]))
    }

    pub fn pick_all(&mut self, kinds: &[Kind]) -> Fallible<Vec<Value>> {
        kinds.iter().map(|&kind| self.pick(kind)).collect()
    }

    pub fn constant(&mut self, ty: Type) -> Fallible<Value> {
        self.b.constant(ty, numbers::bits(self.rng, ty))
    }

    /// A value of `kind` that needs no other of its kind.
    fn simple(&mut self, kind: Kind) -> Fallible<Value> {
        match kind {
            Kind::Number(ty) if self.one_in(2) => self.constant(ty),
            I64 if self.is_far() => {
                let value = far(self.rng);
                self.hide(value)
            }
            Kind::Number(ty) => self.load_global(ty),
            Kind::Nullable | Kind::Pair | Kind::MaybeCursor => self.b.constant(kind.ty(), 0),
            Kind::Object => self.allocate(),
            Kind::Tagged => self.tagged_number(),
            Kind::Cursor(bias) => self.cursor(bias),
            Kind::Word | Kind::Root | Kind::Copy(_) => self.address(kind),
        }
    }

    /// A new value of `kind`, made from others.
    pub fn compute(&mut self, kind: Kind) -> Fallible<Value> {
        if self.one_in(7) {
            let (cond, then, otherwise) = (self.condition()?, self.pick(kind)?, self.pick(kind)?);
            return self.b.select(cond, then, otherwise);
        }
        match kind {
            Kind::Number(ty) if self.one_in(5) => self.load(ty),
            Kind::Number(ty) if ty.is_int() => self.integer(ty),
            Kind::Number(ty) => self.float(ty),
            Kind::Word | Kind::Root | Kind::Copy(_) => self.address(kind),
            Kind::Tagged => self.tagged(),
            _ => self.reference(kind),
        }
    }

    fn define(&mut self) -> Fallible {
        let kind = self.kind();
        let value = self.compute(kind)?;
        self.scope.push((kind, value));
        Ok(())
    }

    pub fn assign(&mut self) -> Fallible {
        let Some(&(kind, variable)) = self.rng.choice(&self.variables) else {
            return self.consume();
        };
        let old = self.b.get(variable)?;
        let new = if self.one_in(3) { self.pick(kind) } else { self.compute(kind) }?;
        self.scope.push((kind, old));
        self.b.set(variable, new)
    }

    fn consume(&mut self) -> Fallible {
        self.consume_some(self.scope.len().saturating_sub(6), 1)
    }

    /// Makes up to `most` of the values from `first` on observable.
    pub fn consume_some(&mut self, first: usize, most: usize) -> Fallible {
        let chosen = self.rng.choose_multiple(self.scope[first..].iter().copied(), most);
        chosen.into_iter().try_for_each(|(kind, value)| self.absorb(kind, value))
    }

    pub fn absorb(&mut self, kind: Kind, value: Value) -> Fallible {
        let (word, sum) = (self.fingerprint(kind, value)?, self.b.get(self.sum)?);
        let turned = self.b.binary_imm(BinaryOp::Rotl, sum, 7)?;
        let sum = self.b.binary(one_of(self.rng, &[BinaryOp::Add, BinaryOp::Xor]), turned, word)?;
        self.b.set(self.sum, sum)
    }

    /// An `i64` that depends on `value`, or on what it points at, and on no address.
    pub fn fingerprint(&mut self, kind: Kind, value: Value) -> Fallible<Value> {
        match kind {
            I64 => Ok(value),
            I32 => self.b.unary(one_of(self.rng, &[UnaryOp::Zext, UnaryOp::Sext]), value),
            Kind::Number(ty) => {
                let bits = self.b.unary(UnaryOp::Bitcast, value)?;
                self.fingerprint(if ty == Type::F32 { I32 } else { I64 }, bits)
            }
            Kind::Object => self.serial(value),
            Kind::Tagged => self.tagged_fingerprint(value),
            Kind::Nullable => {
                let object = self.or_else(value, Kind::Object)?;
                self.serial(object)
            }
            Kind::MaybeCursor => {
                let cursor = self.or_else(value, Kind::Cursor(0))?;
                self.fingerprint(Kind::Cursor(0), cursor)
            }
            Kind::Pair => {
                let lane =
                    self.b.unary(one_of(self.rng, &[UnaryOp::Lane0, UnaryOp::Lane1]), value)?;
                self.fingerprint(Kind::Nullable, lane)
            }
            Kind::Root => {
                let held = self.b.load(Type::Ref, Access::BITS_64, value, 0)?;
                self.fingerprint(Kind::Nullable, held)
            }
            Kind::Cursor(bias) => self.b.load(Type::I64, Access::BITS_64, value, -bias),
            Kind::Word | Kind::Copy(_) => self.b.load(Type::I64, Access::BITS_64, value, 0),
        }
    }

    /// `value`, or if it is null, some other value of `kind`.
    pub fn or_else(&mut self, value: Value, kind: Kind) -> Fallible<Value> {
        let (other, is_null) = (self.pick(kind)?, self.b.compare_imm(Condition::Eq, value, 0)?);
        self.b.select(is_null, other, value)
    }

    pub fn sum(&mut self) -> Fallible<Value> {
        self.b.get(self.sum)
    }

    /// Returns from the function.
    pub fn leave(&mut self) -> Fallible {
        for (kind, variable) in self.variables.clone() {
            if !self.one_in(3) {
                let value = self.b.get(variable)?;
                self.absorb(kind, value)?;
            }
        }
        let (sum, mut results) = (self.sum()?, self.pick_all(&self.me.results)?);
        match self.me.results.first() {
            Some(&I64) => results[0] = sum,
            _ => self.store_global(sum)?,
        }
        if self.one_in(3) && self.tail_call(sum)? {
            return Ok(());
        }
        self.b.ret(&results)
    }

    /// Draws the same numbers and makes the same values whether or not it makes the record.
    fn debug_record(&mut self) -> Fallible {
        let (variable, Some(&(kind, value))) = (self.rng.u32(..6), self.rng.choice(&self.scope))
        else {
            return Ok(());
        };
        let is_declared = matches!(kind, Kind::Word | Kind::Root) || self.one_in(8);
        match (self.plan.has_debug_records, is_declared) {
            (false, _) => Ok(()),
            (true, true) => self.b.debug_declare(variable + 6, value),
            (true, false) => self.b.debug_value(variable, value),
        }
    }
}
