//! Generating accesses that reach their word by way of huge constants.
//!
//! ```text
//! h: i64 = load [context+512] volatile   ; 0x80000000 at run time, which the compiler cannot know
//! i = sub h, 0x80000000                  ; it can know this, and fold it into a displacement
//! p = add $slot, i
//! store [p+8], x
//! ```

use stillpoint_codegen::ir::BinaryOp::{self, Add, Mul, Offset, Shl, Sub, Xor};
use stillpoint_codegen::ir::{Access, AliasClass, Condition, Type, UnaryOp, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::memory::Place;
use super::{I64, Kind, one_of};
use crate::choices::far_bias;
use crate::ir::world::offsets;

impl Body<'_, '_> {
    /// Whether to take a detour here.
    pub fn is_far(&mut self) -> bool {
        self.plan.farness != 0 && self.one_in(self.plan.farness)
    }

    /// An `i64` that is `value` when the program runs, as the compiler cannot know.
    pub fn hide(&mut self, value: i64) -> Fallible<Value> {
        let context = self.b.context();
        if self.one_in(3) {
            let one = self.b.load(Type::I64, Access::BITS_64, context, offsets::POLL_FLAG)?;
            return self.b.binary_imm(Xor, one, value ^ 1);
        }
        let (at, constant) = (self.global(), self.b.i64(value)?);
        self.b.store(Access::BITS_64.volatile(), context, at, constant)?;
        let extend = match self.rng.u8(..3) {
            0 if u32::try_from(value).is_ok() => UnaryOp::Zext,
            1 if i32::try_from(value).is_ok() => UnaryOp::Sext,
            _ => return self.b.load(Type::I64, Access::BITS_64.volatile(), context, at),
        };
        let half = self.b.load(Type::I32, Access::of(Type::I32).volatile(), context, at)?;
        self.b.unary(extend, half)
    }

    /// `x - amount`, where `x` is an integer or a reference.
    pub fn take(&mut self, x: Value, amount: i64) -> Fallible<Value> {
        match self.addition_for(x) {
            _ if amount == 0 => Ok(x),
            Add if self.one_in(2) => self.b.binary_imm(Sub, x, amount),
            op => self.b.binary_imm(op, x, amount.wrapping_neg()),
        }
    }

    fn addition_for(&self, x: Value) -> BinaryOp {
        if self.b.ty(x) == Type::Ref { Offset } else { Add }
    }

    /// Guards that `x`, which is `value`, is in a small window around that.
    fn confine(&mut self, x: Value, value: i64) -> Fallible {
        let [below, above] = [0; 2].map(|_| self.one_of(&[0, 0, 1, 2, 7]));
        let (lo, hi) = (value.wrapping_sub(below), value.wrapping_add(above));
        let is_signed = lo as u64 > hi as u64 || lo <= hi && self.one_in(2);
        for (cond, limit) in [(Condition::Ge, lo), (Condition::Le, hi)] {
            let cond = if is_signed { cond } else { cond.unsigned() };
            let holds = self.b.compare_imm(cond, x, limit)?;
            self.b.guard(holds, 1, 0, &[x])?;
        }
        Ok(())
    }

    /// The same word as `place`, now and then as a base plus a hidden huge index less a known one.
    pub fn displace(&mut self, place: Place) -> Fallible<Place> {
        if self.is_far() { self.detour(place) } else { Ok(place) }
    }

    /// Stores to a few words by a detour and reads them directly, or the other way round.
    pub fn far_words(&mut self) -> Fallible {
        for _ in 0..self.rng.u8(1..4) {
            let direct = match self.me.has_refs && self.one_in(2) {
                true => (self.cursor(0)?, 0, AliasClass::ANY),
                false if self.one_in(2) => (self.address(Kind::Word)?, 0, AliasClass::ANY),
                false => (self.pick(Kind::Word)?, 0, AliasClass::ANY),
            };
            let mut places = [direct, self.detour(direct)?];
            self.rng.shuffle(&mut places);
            self.store_number(I64, places[0])?;
            let word = self.load_from(Type::I64, places[1])?;
            self.absorb(I64, word)?;
        }
        Ok(())
    }

    fn detour(&mut self, (base, offset, class): Place) -> Fallible<Place> {
        let scale: i64 = self.one_of(&[1, 1, 1, 2, 4, 8, 8, 16, 24]);
        let bias = far_bias(self.rng, scale, offset.into());
        // Scaling by an even number shifts the top bit out.
        let value = if scale % 2 == 0 && self.one_in(8) { bias ^ i64::MIN } else { bias };
        let hidden = self.hide(value)?;
        if self.one_in(4) {
            self.confine(hidden, value)?;
        }
        // The bias comes off the index, the scaled index, the base, the sum, or two of those.
        let (mut parts, share) = ([0; 4], self.one_of(&[0, 0, 0, bias / 2]));
        parts[self.rng.usize(..4)] += share;
        parts[self.rng.usize(..4)] += bias - share;
        let index = if parts[0] == bias && self.one_in(3) {
            let half = self.b.unary(UnaryOp::Trunc, hidden)?;
            let half = self.take(half, bias)?;
            self.b.unary(one_of(self.rng, &[UnaryOp::Zext, UnaryOp::Sext]), half)?
        } else {
            self.take(hidden, parts[0])?
        };
        let scaled = match scale.count_ones() {
            1 => self.b.binary_imm(Shl, index, scale.ilog2().into())?,
            _ => self.b.binary_imm(Mul, index, scale)?,
        };
        let [_, from_scaled, from_base, from_sum] = parts.map(|part| part.wrapping_mul(scale));
        let (scaled, base) = (self.take(scaled, from_scaled)?, self.take(base, from_base)?);
        let sum = self.b.binary(self.addition_for(base), base, scaled)?;
        // The access's own offset takes what it can hold, with room for a byte within the word.
        let wanted = i64::from(offset).wrapping_sub(from_sum);
        let kept = wanted.clamp(i32::MIN.into(), (i32::MAX - 7).into());
        let kept = self.one_of(&[offset, kept as i32]);
        Ok((self.take(sum, i64::from(kept).wrapping_sub(wanted))?, kept, class))
    }
}
