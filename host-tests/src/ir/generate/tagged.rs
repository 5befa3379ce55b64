//! Generating tagged words, and the tests that tell their kinds apart.

use stillpoint_codegen::ir::BinaryOp::{And, Or, Xor};
use stillpoint_codegen::ir::UnaryOp::{Immediate, IntToRef, RefBits, RefToInt};
use stillpoint_codegen::ir::{Condition, Tags, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::{I64, Kind};

/// Low bits and NaN-boxing. Their patterns are 0, so that an object of any other kind is a pointer.
pub(super) const SCHEMES: [Tags; 3] =
    [Tags::new(1, 0), Tags::new(1, 0).with_spare_bits(0b110), Tags::new(0xfffe << 48 | 2, 0)];

impl Body<'_, '_> {
    pub fn tagged(&mut self) -> Fallible<Value> {
        match self.rng.u8(..4) {
            0 => self.tagged_number(),
            1 => self.changed_if_immediate(),
            _ => {
                let object = self.pick(Kind::Object)?;
                let spare = self.rng.u64(..) & self.plan.tags.spare_bits();
                if spare == 0 {
                    return Ok(object);
                }
                let address = self.b.unary(RefToInt, object)?;
                let word = self.b.binary_imm(Or, address, spare as i64)?;
                self.b.unary(IntToRef, word)
            }
        }
    }

    pub fn tagged_number(&mut self) -> Fallible<Value> {
        let (mask, number) = (self.plan.tags.mask(), self.pick(I64)?);
        let bit = 1 << self.one_of(&[mask.trailing_zeros(), mask.ilog2()]);
        let bits = self.b.binary_imm(Or, number, bit)?;
        self.b.unary(Immediate, bits)
    }

    pub fn is_immediate(&mut self, word: Value) -> Fallible<Value> {
        let bits = self.b.unary(RefBits, word)?;
        let tag = self.b.binary_imm(And, bits, self.plan.tags.mask() as i64)?;
        self.b.compare_imm(Condition::Ne, tag, 0)
    }

    /// Arithmetic that would make a wild pointer if it ran ahead of its test.
    fn changed_if_immediate(&mut self) -> Fallible<Value> {
        let word = self.pick(Kind::Tagged)?;
        let is_immediate = self.is_immediate(word)?;
        self.only_if(is_immediate, word, |body| {
            let bits = body.b.unary(RefBits, word)?;
            let changed = body.b.binary_imm(Xor, bits, 1 << 40)?;
            body.b.unary(Immediate, changed)
        })
    }

    /// All of an immediate, or a pointer's spare bits and its object's serial number.
    pub fn tagged_fingerprint(&mut self, word: Value) -> Fallible<Value> {
        let (other, is_immediate) = (self.pick(Kind::Object)?, self.is_immediate(word)?);
        let mut object = self.b.select(is_immediate, other, word)?;
        let spare = self.plan.tags.spare_bits() as i64;
        if spare != 0 {
            let pointer = self.b.unary(RefToInt, object)?;
            let address = self.b.binary_imm(And, pointer, !spare)?;
            object = self.b.unary(IntToRef, address)?;
        }
        let (serial, bits) = (self.serial(object)?, self.b.unary(RefBits, word)?);
        let tag = self.b.binary_imm(And, bits, spare)?;
        let of_pointer = self.b.binary(Xor, serial, tag)?;
        self.b.select(is_immediate, bits, of_pointer)
    }
}
