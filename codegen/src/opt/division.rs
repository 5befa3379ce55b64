//! Division by a constant as multiplication by its reciprocal, after Granlund and Montgomery.
//!
//! ```text
//! before                      after
//!     q: i32 = udiv x, 10         wide = zext x
//!                                 product = mul wide, 0xcccccccd
//!                                 high = shr product, 35
//!                                 q = trunc high
//! ```
//!
//! Needs the interval of the dividend, and picks the cheapest form that is exact for all of it.

use stillpoint_mem::Fallible;

use super::fold::{Folded, Rewriter};
use crate::analysis::Interval;
use crate::ir::BinaryOp::{self, Add, Mul, SDiv, SRem, Sar, Shr, Sub, UMulHi, URem, Xor};
use crate::ir::{Type, UnaryOp, Value};

/// Rewrites `x op divisor`, where `x` is in `range` and the divisor is not zero.
pub(super) fn expand(
    r: &mut Rewriter<'_, '_>,
    op: BinaryOp,
    x: Value,
    range: Interval,
    divisor: u64,
) -> Fallible<Folded> {
    let ty = r.ty;
    let quotient = if let SDiv | SRem = op {
        // The quotient of the magnitudes, with the sign put back.
        let sign = r.binary_imm(Sar, x, (ty.bits() - 1).into())?;
        let magnitude = negate_if(r, x, sign)?;
        let signed = ty.signed(divisor);
        let quotient = divide(r, magnitude, 1 << (ty.bits() - 1), signed.unsigned_abs())?;
        let quotient = negate_if(r, quotient, sign)?;
        if signed < 0 { r.unary(UnaryOp::Neg, quotient)? } else { quotient }
    } else {
        divide(r, x, range.hi, divisor)?
    };
    if let URem | SRem = op {
        let product = r.binary_imm(Mul, quotient, divisor)?;
        return r.becomes_binary(Sub, x, product);
    }
    r.becomes_imm(Add, quotient, 0)
}

/// `mask` is all ones to negate, or zero.
fn negate_if(r: &mut Rewriter<'_, '_>, x: Value, mask: Value) -> Fallible<Value> {
    let flipped = r.binary(Xor, x, mask)?;
    r.binary(Sub, flipped, mask)
}

/// The least `shift` from `least` on, with its multiplier, for which `x * multiplier >> shift` is
/// `x / divisor` for all `x` up to `max`, if that multiplier has 64 bits.
fn reciprocal(divisor: u64, max: u64, least: u32) -> Option<(u64, u32)> {
    // With `multiplier * divisor = 2^shift + excess`, the result is exact while `x * excess < 2^shift`.
    let (mut floor, mut rest) = (0u64, 1u128);
    for shift in 1..128 {
        floor = floor.checked_mul(2)?;
        rest *= 2;
        if rest >= divisor.into() {
            (floor, rest) = (floor + 1, rest - u128::from(divisor));
        }
        if shift >= least && (u128::from(divisor) - rest) * u128::from(max) < 1 << shift {
            return Some((floor.checked_add(1)?, shift));
        }
    }
    None
}

fn divide(r: &mut Rewriter<'_, '_>, x: Value, max: u64, divisor: u64) -> Fallible<Value> {
    if divisor.is_power_of_two() {
        return r.binary_imm(Shr, x, divisor.ilog2().into());
    }
    let wide = if r.ty == Type::I32 { r.unary(UnaryOp::Zext, x)? } else { x };
    let in_one_word =
        |&(multiplier, shift): &(u64, u32)| shift < 64 && multiplier.checked_mul(max).is_some();
    let (high, shift) = if let Some((multiplier, shift)) =
        reciprocal(divisor, max, 0).filter(in_one_word)
    {
        (r.binary_imm(Mul, wide, multiplier)?, shift)
    } else if let Some((multiplier, shift)) = reciprocal(divisor, max, 64) {
        (r.binary_imm(UMulHi, wide, multiplier)?, shift - 64)
    } else {
        // The multiplier has 65 bits. Its top one adds `x` itself, halved first so as not to overflow.
        let log = divisor.ilog2();
        let excess = (2u128 << log) - u128::from(divisor);
        let high = r.binary_imm(UMulHi, wide, ((excess << 64) / u128::from(divisor)) as u64 + 1)?;
        let rest = r.binary(Sub, wide, high)?;
        let half = r.binary_imm(Shr, rest, 1)?;
        (r.binary(Add, half, high)?, log)
    };
    let quotient = r.binary_imm(Shr, high, shift.into())?;
    if r.ty == Type::I32 { r.unary(UnaryOp::Trunc, quotient) } else { Ok(quotient) }
}
