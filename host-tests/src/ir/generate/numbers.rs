//! Generating arithmetic, with a leaning to the shapes that optimisers rewrite.

use fastrand::Rng;
use stillpoint_codegen::ir::BinaryOp::{self, *};
use stillpoint_codegen::ir::UnaryOp::{self, *};
use stillpoint_codegen::ir::{Access, Condition, OverflowOp, Type, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::{I32, I64, Kind, one_of};
use crate::choices::far;

/// The bits of a constant, most often at the edge of something.
pub(super) fn bits(rng: &mut Rng, ty: Type) -> u64 {
    const FLOATS: [f64; 13] = [
        0.0,
        -0.0,
        1.0,
        -1.5,
        2.5,
        -0.5,
        7.75,
        0.1,
        2147483648.0,
        -9.3e18,
        1e-310,
        f64::INFINITY,
        f64::NAN,
    ];
    let edge = 1u64 << one_of(rng, &[7, 8, 15, 16, 31, 31, 32, 32, 63]);
    let bits = match rng.u8(..11) {
        0..8 if ty == Type::F32 => (one_of(rng, &FLOATS) as f32).to_bits().into(),
        0..8 if ty == Type::F64 => one_of(rng, &FLOATS).to_bits(),
        0 | 1 => rng.i64(-2..=2) as u64,
        2 => rng.u64(..=66),
        3 => one_of(rng, &[3, 5, 7, 8, 9, 10, 16, 24, 31, 32, 48, 56, 63, 64, 1000]),
        4 | 5 => edge.wrapping_add(rng.i64(-1..=1) as u64),
        6 => edge.wrapping_neg().wrapping_sub(rng.u64(..2)),
        7 => (u64::MAX >> rng.u32(..64)) << (one_of(rng, &[0, 0, 1]) * rng.u32(..64)),
        8 => 1 << rng.u32(..ty.bits()),
        9 => far(rng) as u64,
        _ => rng.u64(..) >> (rng.u32(..2) * rng.u32(..64)),
    };
    bits & u64::MAX >> (64 - ty.bits())
}

impl Body<'_, '_> {
    /// An operand that is often a constant.
    fn operand(&mut self, ty: Type) -> Fallible<Value> {
        if self.one_in(2) { self.constant(ty) } else { self.pick(Kind::Number(ty)) }
    }

    pub fn integer(&mut self, ty: Type) -> Fallible<Value> {
        let x = self.pick(Kind::Number(ty))?;
        match self.rng.u8(..12) {
            0 | 1 => self.unary_into(ty),
            2 => self.divide(x, false),
            4 if self.one_in(4) => self.load_data(ty, x),
            3 => {
                let flag = self.comparison()?;
                if ty == Type::I32 { Ok(flag) } else { self.b.unary(Zext, flag) }
            }
            _ => self.step(x),
        }
    }

    /// A piece of a new data object, which `x` chooses.
    fn load_data(&mut self, ty: Type, x: Value) -> Fallible<Value> {
        if self.plan.setup.target.blinding.is_some() {
            return Ok(x);
        }
        let align = self.one_of(&[1, 8, 16]);
        let bytes: Vec<u8> = (0..self.rng.u8(16..20)).map(|_| self.rng.u8(..)).collect();
        let data = self.b.module().add_data(&bytes, align)?;
        let start = self.b.data_address(data)?;
        let (x, misplaced) = (self.widened(x)?, self.b.binary_imm(And, start, (align - 1).into())?);
        let index = self.b.binary_imm(And, x, 7)?;
        let index = self.b.binary(Add, index, misplaced)?;
        let address = if self.one_in(2) { start } else { self.b.binary(Add, start, index)? };
        self.b.load(ty, Access::of(ty), address, 1)
    }

    fn widened(&mut self, x: Value) -> Fallible<Value> {
        if self.b.ty(x) == Type::I64 { Ok(x) } else { self.b.unary(Zext, x) }
    }

    /// Whether an operation overflows, whose result is often used too.
    fn overflow(&mut self) -> Fallible<Value> {
        let (kind, op) = (self.int_kind(), self.one_of(OverflowOp::ALL));
        let mut operands = [self.pick(kind)?, self.operand(kind.ty())?];
        operands.rotate_left(self.one_in(5).into());
        let (result, flag) = match self.one_in(5) {
            true => self.b.unsigned_overflowing(op, operands[0], operands[1]),
            false => self.b.signed_overflowing(op, operands[0], operands[1]),
        }?;
        self.scope.push((kind, result));
        if self.one_in(2) { Ok(flag) } else { self.b.compare_imm(Condition::Eq, flag, 0) }
    }

    /// Some operation on `x` that is defined for all operands.
    fn step(&mut self, x: Value) -> Fallible<Value> {
        const OPS: [BinaryOp; 18] = [
            Add, Add, Add, Sub, Sub, Mul, And, And, Or, Xor, Shl, Shl, Shr, Shr, Sar, Rotl, UMulHi,
            SMulHi,
        ];
        let (op, y) = (self.one_of(&OPS), self.operand(self.b.ty(x))?);
        if self.one_in(6) { self.b.binary(op, y, x) } else { self.b.binary(op, x, y) }
    }

    /// Any operation on one number that gives a `ty` on this target.
    fn unary_into(&mut self, ty: Type) -> Fallible<Value> {
        let target = self.plan.setup.target;
        let operands = [Type::I32, Type::I64, Type::F32, Type::F64];
        let operands = operands
            .iter()
            .filter(|from| from.is_int() || self.plan.kinds.contains(&Kind::Number(**from)));
        let ways = operands.flat_map(|&from| UnaryOp::ALL.iter().map(move |&op| (op, from)));
        let is_there = |op| match op {
            Popcnt => target.popcnt,
            Floor | Ceil | FTrunc | Nearest => target.sse41,
            _ => true,
        };
        let ways = ways.filter(|&(op, from)| op.result(from) == Some(ty) && is_there(op));
        let (op, from) = self.one_of(&ways.collect::<Vec<_>>());
        let x = self.pick(Kind::Number(from))?;
        self.b.unary(op, x)
    }

    /// A division of `x` whose divisor is a safe constant, or is kept safe by a select or a branch.
    pub fn divide(&mut self, x: Value, may_branch: bool) -> Fallible<Value> {
        let (ty, op) = (self.b.ty(x), self.one_of(&[UDiv, SDiv, URem, SRem]));
        let y = self.operand(ty)?;
        let all_ones = u64::MAX >> (64 - ty.bits());
        if self
            .b
            .constant_of(y)
            .is_some_and(|y| y != 0 && (y != all_ones || matches!(op, UDiv | URem)))
        {
            return self.b.binary(op, x, y);
        }
        let above = self.b.binary_imm(Add, y, 1)?;
        let is_safe = self.b.compare_imm(Condition::Ugt, above, 1)?;
        if may_branch {
            return self.only_if(is_safe, x, |body| body.b.binary(op, x, y));
        }
        let seven = self.b.constant(ty, 7)?;
        let y = self.b.select(is_safe, y, seven)?;
        self.b.binary(op, x, y)
    }

    pub fn float(&mut self, ty: Type) -> Fallible<Value> {
        if self.one_in(3) {
            return self.unary_into(ty);
        }
        let (x, y) = (self.pick(Kind::Number(ty))?, self.operand(ty)?);
        self.b.binary(one_of(self.rng, &[FAdd, FSub, FMul, FDiv, FMin, FMax]), x, y)
    }

    fn comparison(&mut self) -> Fallible<Value> {
        if self.one_in(8) {
            return self.overflow();
        }
        let (left, right) = match self.kind() {
            Kind::Number(ty) => (self.pick(Kind::Number(ty))?, self.operand(ty)?),
            Kind::Tagged => {
                let word = self.pick(Kind::Tagged)?;
                return self.is_immediate(word);
            }
            Kind::Object | Kind::Nullable => {
                (self.pick(Kind::Nullable)?, self.pick(Kind::Nullable)?)
            }
            _ => {
                let (kind, mask) = (self.int_kind(), self.one_of(&[1, 3, 7, 0xff, 0x100]));
                let x = self.pick(kind)?;
                (
                    self.b.binary_imm(And, x, mask)?,
                    self.b.constant(kind.ty(), self.rng.u64(..=mask as u64 + 1))?,
                )
            }
        };
        let ty = self.b.ty(left);
        let conditions: Vec<_> =
            Condition::ALL.iter().copied().filter(|it| it.accepts(ty)).collect();
        let cond = self.one_of(&conditions);
        if self.one_in(5) {
            self.b.compare(cond, right, left)
        } else {
            self.b.compare(cond, left, right)
        }
    }

    /// An integer whose being zero a processor can test in a way of its own.
    fn special_test(&mut self) -> Fallible<Value> {
        let ty = self.int_kind().ty();
        let (x, y) = (self.pick(Kind::Number(ty))?, self.operand(ty)?);
        match self.rng.u8(..6) {
            0 => self.b.binary_imm(And, x, 1 << self.rng.u32(..ty.bits())),
            1 => self.b.binary(Shr, x, y).and_then(|shifted| self.b.binary_imm(And, shifted, 1)),
            2 => {
                let one = self.b.constant(ty, 1)?;
                self.b.binary(Shl, one, y).and_then(|bit| self.b.binary(And, x, bit))
            }
            3 => self.b.binary(one_of(self.rng, &[Sub, Xor]), x, y),
            4 => {
                let extend = self.one_of(&[Zext, Sext]);
                let [x, y] = [0; 2].map(|_| self.pick(I32).and_then(|it| self.b.unary(extend, it)));
                let flag = self.b.compare(one_of(self.rng, Condition::ALL), x?, y?)?;
                if self.one_in(2) { Ok(flag) } else { self.b.unary(Zext, flag) }
            }
            _ => {
                let (flag, first) = (self.comparison()?, self.rng.u64(..2));
                let [then, otherwise] = [first, 1 - first].map(|bit| self.b.constant(ty, bit));
                self.b.select(flag, then?, otherwise?)
            }
        }
    }

    /// An integer to branch on. It stays in scope, so that it may be tested again.
    pub fn condition(&mut self) -> Fallible<Value> {
        let cond = match self.rng.u8(..8) {
            0 => {
                let kind = self.int_kind();
                return self.pick(kind);
            }
            1 => {
                let (first, second) = (self.comparison()?, self.comparison()?);
                self.b.binary(one_of(self.rng, &[And, Or, Xor]), first, second)?
            }
            2 => {
                let test = self.special_test()?;
                if self.one_in(2) {
                    test
                } else {
                    self.b.compare_imm(
                        one_of(self.rng, &[Condition::Eq, Condition::Ne]),
                        test,
                        0,
                    )?
                }
            }
            _ => self.comparison()?,
        };
        if self.one_in(4) {
            self.scope.push((Kind::Number(self.b.ty(cond)), cond));
        }
        Ok(cond)
    }

    /// Several operations in a row that an optimiser may make into fewer.
    pub fn idiom(&mut self) -> Fallible {
        let kind = self.int_kind();
        let x = self.pick(kind)?;
        let result = match self.rng.u8(..11) {
            7 => self.masked_shift(x),
            8 => self.remainder(x),
            0 => self.shift_pair(x),
            1 => self.rotation(x),
            2 => self.gathered_bytes(x),
            3 => self.narrowed(x),
            4 => self.related_tests(x),
            5 => self.scaled_sum(x),
            6 => self.divide(x, true),
            _ => (0..self.rng.u8(2..5)).try_fold(x, |x, _| self.step(x)),
        }?;
        self.scope.push((kind, result));
        self.absorb(kind, result)
    }

    /// A count, and one that is nearly always the same.
    fn counts(&mut self, x: Value) -> (i64, i64) {
        let any = self.rng.i64(0..=self.b.ty(x).bits().into());
        let count = self.one_of(&[8, 16, 24, 32, 48, 56, any, any]);
        (count, count + self.one_of(&[0, 0, 0, 1, -1, 8]))
    }

    fn shift_pair(&mut self, x: Value) -> Fallible<Value> {
        let (first, second) = self.counts(x);
        let second = if self.one_in(4) { self.counts(x).0 } else { second };
        let shifted = self.b.binary_imm(one_of(self.rng, &[Shl, Shl, Shr, Sar]), x, first)?;
        self.b.binary_imm(one_of(self.rng, &[Shl, Shr, Sar]), shifted, second)
    }

    fn masked_shift(&mut self, x: Value) -> Fallible<Value> {
        let ((count, _), width) = (self.counts(x), self.one_of(&[8, 16, 31, 32, 33]));
        let mask = ((1 << width) - 1) & (-1i64).wrapping_shl(self.one_of(&[0, count as u32]));
        let masked = self.b.binary_imm(And, x, mask)?;
        self.b.binary_imm(one_of(self.rng, &[Shr, Shr, Sar, Shl]), masked, count % 40)
    }

    /// `x - x / d * d`, or nearly so.
    fn remainder(&mut self, x: Value) -> Fallible<Value> {
        let (y, ty) = (self.operand(self.b.ty(x))?, self.b.ty(x));
        let small = self.b.binary_imm(And, y, 0xfff)?;
        let divisor = self.b.binary_imm(Or, small, 2)?;
        let quotient = self.b.binary(one_of(self.rng, &[UDiv, UDiv, SDiv]), x, divisor)?;
        let factor = if self.one_in(6) { self.operand(ty)? } else { divisor };
        let whole = self.b.binary(Mul, quotient, factor)?;
        self.b.binary(Sub, x, whole)
    }

    fn rotation(&mut self, x: Value) -> Fallible<Value> {
        let (ty, (first, second)) = (self.b.ty(x), self.counts(x));
        let width = self.one_of(&[ty.bits().into(), ty.bits().into(), 32]);
        let (left, right) = if self.one_in(3) {
            let (count, width) = (self.pick(Kind::Number(ty))?, self.b.constant(ty, width as u64)?);
            (count, self.b.binary(Sub, width, count)?)
        } else {
            (self.b.constant(ty, first as u64)?, self.b.constant(ty, (width - second) as u64)?)
        };
        let low = if self.one_in(3) { self.b.binary_imm(And, x, 0xffff_ffff)? } else { x };
        let (high, low) = (self.b.binary(Shl, x, left)?, self.b.binary(Shr, low, right)?);
        self.b.binary(one_of(self.rng, &[Or, Or, Xor, Add]), high, low)
    }

    /// Bytes of `x` or of a word in memory, put together in or against their order, or nearly so.
    fn gathered_bytes(&mut self, x: Value) -> Fallible<Value> {
        let (ty, is_swapped) = (self.b.ty(x), self.one_in(2));
        let count = self.one_of(&[2, 4, ty.size() as i32]);
        let word = self.one_in(2).then(|| self.plain_word()).transpose()?;
        let mut whole = self.b.constant(ty, 0)?;
        for i in 0..count {
            let from = if self.one_in(24) { self.rng.i32(0..count) } else { i };
            let byte = match word {
                Some(word) => self.load_byte(ty, word, from)?,
                None => {
                    let shifted = self.b.binary_imm(Shr, x, (8 * from).into())?;
                    self.b.binary_imm(And, shifted, 0xff)?
                }
            };
            if self.one_in(16) {
                self.store()?;
            }
            let placed = self.b.binary_imm(
                Shl,
                byte,
                (8 * if is_swapped { count - 1 - i } else { i }).into(),
            )?;
            whole = self.b.binary(Or, whole, placed)?;
        }
        Ok(whole)
    }

    /// An operation in the other width.
    fn narrowed(&mut self, x: Value) -> Fallible<Value> {
        let extend = self.one_of(&[Zext, Zext, Sext]);
        let (there, back) =
            if self.b.ty(x) == Type::I64 { (Trunc, extend) } else { (extend, Trunc) };
        let other = self.b.unary(there, x)?;
        let other = (0..self.rng.u8(..3)).try_fold(other, |x, _| self.step(x))?;
        self.scope.push((Kind::Number(self.b.ty(other)), other));
        self.b.unary(back, other)
    }

    /// A test of `x`, and under it one that the first may or may not decide.
    fn related_tests(&mut self, x: Value) -> Fallible<Value> {
        let ty = self.b.ty(x);
        let x = if self.one_in(2) { self.step(x)? } else { x };
        let bound = self.operand(ty)?;
        let first = self.b.compare(one_of(self.rng, Condition::ALL), x, bound)?;
        self.only_if(first, x, |body| {
            let [y, near] =
                [x, bound].map(|it| body.b.binary_imm(Add, it, one_of(body.rng, &[0, 0, 1, -1])));
            let y = if body.one_in(4) { body.step(y?)? } else { y? };
            let second = body.b.compare(one_of(body.rng, Condition::ALL), y, near?)?;
            let other = body.operand(ty)?;
            body.b.select(second, y, other)
        })
    }

    fn scaled_sum(&mut self, x: Value) -> Fallible<Value> {
        let ty = self.b.ty(x);
        let scaled = match self.one_in(2) {
            true => self.b.binary_imm(Shl, x, self.rng.i64(0..5))?,
            false => self.b.binary_imm(Mul, x, self.rng.i64(-1..10))?,
        };
        let (y, offset) = (self.pick(if ty == Type::I32 { I32 } else { I64 })?, self.constant(ty)?);
        let sum = self.b.binary(Add, y, scaled)?;
        self.b.binary(one_of(self.rng, &[Add, Add, Sub, Or]), sum, offset)
    }
}
