//! Generating the instructions `bounds` and `mask`, and the accesses behind them.

use stillpoint_codegen::ir::BinaryOp::{Add, And, Shl};
use stillpoint_codegen::ir::{Access, Condition, MAX_BOUNDED_SIZE, Type, UnaryOp, Value};
use stillpoint_mem::Fallible;

use super::I64;
use super::body::Body;
use crate::choices::far;
use crate::ir::world::{GLOBAL_WORDS, offsets};

/// The bytes of the global words, which stand for the object that is checked.
const OBJECT: i64 = 8 * GLOBAL_WORDS as i64;

impl Body<'_, '_> {
    /// A check, and the position to use after it: masked if the program is, and mostly not otherwise.
    pub fn check(&mut self, span @ (position, ..): (Value, u8, Value)) -> Fallible<Value> {
        self.scope.push((I64, position));
        let (kind, site, details) = self.fault()?;
        let masked = self.b.bounds(span, kind, site, &details)?;
        Ok(if self.plan.has_masks != self.one_in(12) { masked } else { position })
    }

    /// A check in a loop, of a position and a size of either width and any value.
    pub fn check_affine(&mut self, position: Value, size: Value) -> Fallible<Value> {
        let (position, size) = match self.b.ty(size) {
            Type::I32 => {
                (self.b.unary(UnaryOp::Zext, position)?, self.b.unary(UnaryOp::Zext, size)?)
            }
            _ => (position, self.b.binary_imm(And, size, MAX_BOUNDED_SIZE as i64 - 1)?),
        };
        let width = self.one_of(&[1, 1, 2, 8]);
        self.check((position, width, size))
    }

    /// `least` and perhaps up to `spread` more, as a constant, within a known range, or hidden.
    fn about(&mut self, least: i64, spread: i64) -> Fallible<Value> {
        let amount = least.wrapping_add(self.rng.i64(0..=spread));
        match self.rng.u8(..5) {
            0 => self.b.i64(least),
            1 => self.b.i64(amount),
            2 => self.hide(amount),
            _ => {
                let x = self.pick(I64)?;
                let more = self.b.binary_imm(And, x, spread)?;
                self.b.binary_imm(Add, more, least)
            }
        }
    }

    /// Checks of one index at constant distances against one size, each with its access. Some are only
    /// masks, behind a branch.
    pub fn checked_accesses(&mut self) -> Fallible {
        // Positions count words, or bytes, and then a check covers at least a word.
        let shift = self.one_of(&[0, 0, 0, 3]);
        let least = if shift == 0 { self.one_of(&[8, 28, 32, 64, 64, OBJECT - 7]) } else { 8 };
        let size = self.about(least, 7)?;
        let bias = if self.is_far() { far(self.rng) } else { self.one_of(&[0, 0, 0, 2, -1]) };
        let index = self.about(bias, if shift == 0 { 15 } else { 3 })?;
        let lead = if self.one_in(8) { (least - 24).max(0) } else { 0 };
        for _ in 0..self.rng.u8(1..6) {
            let distance = lead + if self.one_in(40) { -1 } else { self.rng.i64(0..6) };
            let position = self.b.binary_imm(Add, index, distance.wrapping_sub(bias))?;
            let width = if shift == 0 { self.one_of(&[8, 8, 9, 12]) } else { 1 };
            let access = |body: &mut Self, at: Value| {
                let at = body.b.binary_imm(Shl, at, shift)?;
                let address = body.b.binary(Add, body.b.context(), at)?;
                let access =
                    Access::sized(body.one_of(&[1, 2, 4, 8])).expect("it is a power of two");
                if body.one_in(3) {
                    let value = body.sum()?;
                    body.b.store(access, address, offsets::WORDS, value)?;
                }
                body.b.load(Type::I64, access, address, offsets::WORDS)
            };
            let span = (position, width, size);
            let loaded = if least < 32 && shift == 0 || self.one_in(4) {
                let fits = self.fits(span)?;
                self.only_if(fits, position, |body| {
                    let at = if body.one_in(2) { body.b.mask(span) } else { body.check(span) }?;
                    access(body, at)
                })
            } else {
                self.check(span).and_then(|at| access(self, at))
            }?;
            self.absorb(I64, loaded)?;
        }
        Ok(())
    }

    /// Checks of one index that are side exits, in either width. Under a huge size their positions may wrap.
    pub fn exit_checks(&mut self) -> Fallible {
        let (least, bias) = self.one_of(&[(40, 2), (40, 2), (12, 2), (2, 0), (-4, -9), (-4, 0)]);
        let (mut size, mut index) = (self.about(least, 3)?, self.about(bias, 7)?);
        if self.one_in(3) {
            (size, index) =
                (self.b.unary(UnaryOp::Trunc, size)?, self.b.unary(UnaryOp::Trunc, index)?);
        }
        for _ in 0..self.rng.u8(2..5) {
            let position = self.b.binary_imm(Add, index, self.rng.i64(-2..7))?;
            let is_inside = match self.one_in(4) {
                true => self.b.compare(Condition::Ugt, size, position)?,
                false => self.b.compare(Condition::Ult, position, size)?,
            };
            self.exit_unless(is_inside)?;
            let (value, word) = (self.compute(I64)?, self.rng.i32(0..GLOBAL_WORDS as i32));
            self.b.store(Access::BITS_64, self.b.context(), offsets::WORDS + 8 * word, value)?;
            self.scope.push((I64, value));
        }
        Ok(())
    }

    /// The test that a check makes, as a program would write it.
    fn fits(&mut self, (position, width, size): (Value, u8, Value)) -> Fallible<Value> {
        let last = self.b.binary_imm(Add, size, -i64::from(width))?;
        let is_inside = self.b.compare(Condition::Ule, position, last)?;
        if width <= 8 {
            return Ok(is_inside);
        }
        let has_room = self.b.compare_imm(Condition::Uge, size, width.into())?;
        self.b.binary(And, has_room, is_inside)
    }

    /// Checks with no access, of every width, at the end of an object of any size.
    pub fn checks_of_any_size(&mut self) -> Fallible {
        let huge = far(self.rng).unsigned_abs().min(MAX_BOUNDED_SIZE - 7) as i64;
        let least = self.one_of(&[huge, huge, (1 << 40) - 4, 300, 512]).max(300);
        let (size, index) = (self.about(least, 7)?, self.about(least - 258, 3)?);
        for _ in 0..self.rng.u8(1..4) {
            let any = self.rng.u8(1..);
            let width = self.one_of(&[1, 4, 127, 128, 255, any]);
            let last =
                255 - i64::from(width) + if self.one_in(12) { self.rng.i64(1..8) } else { 0 };
            let distance = self.one_of(&[0, last, last]);
            let position = self.b.binary_imm(Add, index, distance)?;
            let at = self.check((position, width, size))?;
            if self.one_in(2) { self.store_global(at) } else { self.absorb(I64, at) }?;
        }
        Ok(())
    }
}
