//! What each operation computes.
//!
//! Integers are worked out exactly in 128 bits, and the caller cuts the result to its type. NaNs
//! follow SSE: an operand's payload is kept, the left one first, and a new NaN is negative.

use core::cmp::Ordering;

use super::{Bits, Stop};
use crate::ir::{AtomicOp, BinaryOp, Condition, OverflowOp, Type, UnaryOp};

/// The low `width` bits of `bits`.
pub(super) fn cut(bits: Bits, width: u32) -> Bits {
    bits & Bits::MAX.unbounded_shr(Bits::BITS - width)
}

/// The low `width` bits of `bits`, read as signed.
pub(super) fn signed(bits: Bits, width: u32) -> i128 {
    (bits << (Bits::BITS - width)) as i128 >> (Bits::BITS - width)
}

/// Every `f32` is exactly an `f64`. The basic operations also round right by way of one.
fn to_float(bits: Bits, ty: Type) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

fn fraction_bits(ty: Type) -> u32 {
    if ty == Type::F32 { 23 } else { 52 }
}

/// `result` as a `ty`, given the `operands` that it came from and their type.
fn from_float(result: f64, ty: Type, operands: &[Bits], from: Type) -> Bits {
    let quiet = cut(Bits::MAX << (fraction_bits(ty) - 1), ty.bits() - 1);
    let sign = 1 << (ty.bits() - 1);
    match operands.iter().find(|&&operand| to_float(operand, from).is_nan()) {
        Some(&nan) => {
            let payload = cut(nan, fraction_bits(from)) << fraction_bits(ty) >> fraction_bits(from);
            (sign * (nan >> (from.bits() - 1))) | quiet | payload
        }
        None if result.is_nan() => sign | quiet,
        None if ty == Type::F32 => (result as f32).to_bits().into(),
        None => result.to_bits().into(),
    }
}

/// `core` has no square root of floats, so this takes that of the significand as an integer.
fn square_root(x: f64) -> f64 {
    if x < 0.0 {
        return f64::NAN;
    }
    if x == 0.0 || !x.is_finite() {
        return x;
    }
    let (biased, fraction) = ((x.to_bits() >> 52) as i32, cut(x.to_bits().into(), 52));
    let significand = fraction | Bits::from(biased != 0) << 52;
    let exponent = biased.max(1) - 1075;
    let room = significand.leading_zeros() as i32 - 2;
    let shift = room - ((exponent - room) & 1);
    let scaled = significand << shift;
    let root = scaled.isqrt();
    // An inexact root sets the lowest bit, so that the conversion sees no false tie.
    let sticky = root as u64 | u64::from(root * root != scaled);
    sticky as f64 * f64::from_bits((((exponent - shift) / 2 + 1023) as u64) << 52)
}

/// `x` as a whole number. `goes_out` says whether it goes away from zero, given how far it is past
/// the whole number toward zero, and whether that one is odd.
fn rounded(x: f64, goes_out: impl Fn(f64, bool) -> bool) -> f64 {
    if !x.is_finite() || x.abs() >= (1u64 << 52) as f64 {
        return x;
    }
    let whole = x.abs() as u64;
    let step = goes_out(x.abs() - whole as f64, whole % 2 == 1);
    ((whole + u64::from(step)) as f64).copysign(x)
}

/// The one of two floats that is on the side `wanted` of the other, where -0 is less than 0.
fn extreme(a: f64, b: f64, wanted: Ordering) -> f64 {
    if a.total_cmp(&b) == wanted { a } else { b }
}

fn to_integer(x: f64, width: u32) -> Bits {
    let limit = 1 << (width - 1);
    let fits = !x.is_nan() && (-limit..limit).contains(&(x as i128));
    (if fits { x as i128 } else { -limit }) as Bits
}

pub(super) fn unary(op: UnaryOp, ty: Type, x: Bits) -> Bits {
    use UnaryOp::*;
    let width = ty.bits();
    let round = |goes_out: &dyn Fn(f64, bool) -> bool| {
        from_float(rounded(to_float(x, ty), goes_out), ty, &[x], ty)
    };
    let is_negative = || x >> (width - 1) != 0;
    match op {
        Neg => x.wrapping_neg(),
        Not => !x,
        Bswap => x.swap_bytes() >> (Bits::BITS - width),
        Popcnt => x.count_ones().into(),
        Clz => (x.leading_zeros() - (Bits::BITS - width)).into(),
        Ctz => x.trailing_zeros().min(width).into(),
        Sext8 => signed(x, 8) as Bits,
        Sext16 => signed(x, 16) as Bits,
        Sext => signed(x, 32) as Bits,
        Zext | Trunc | RefToInt | IntToRef | RefBits | Immediate | Bitcast | Lane0 => x,
        Lane1 => x >> 64,
        Sqrt => from_float(square_root(to_float(x, ty)), ty, &[x], ty),
        FNeg => x ^ 1 << (width - 1),
        FAbs => cut(x, width - 1),
        Floor => round(&|rest, _| rest > 0.0 && is_negative()),
        Ceil => round(&|rest, _| rest > 0.0 && !is_negative()),
        FTrunc => round(&|_, _| false),
        Nearest => round(&|rest, is_odd| rest > 0.5 || rest == 0.5 && is_odd),
        ToF32 if ty.is_int() => (signed(x, width) as i64 as f32).to_bits().into(),
        ToF64 if ty.is_int() => (signed(x, width) as i64 as f64).to_bits().into(),
        ToF32 => from_float(to_float(x, ty), Type::F32, &[x], ty),
        ToF64 => from_float(to_float(x, ty), Type::F64, &[x], ty),
        ToI32 => to_integer(to_float(x, ty), 32),
        ToI64 => to_integer(to_float(x, ty), 64),
    }
}

pub(super) fn binary(op: BinaryOp, ty: Type, a: Bits, b: Bits) -> Result<Bits, Stop> {
    use BinaryOp::*;
    let width = ty.bits();
    let (sa, sb, count) = (signed(a, width), signed(b, width), b as u32 % width);
    let float = |operation: fn(f64, f64) -> f64| {
        from_float(operation(to_float(a, ty), to_float(b, ty)), ty, &[a, b], ty)
    };
    Ok(match op {
        UDiv | SDiv | URem | SRem if b == 0 => return Err(Stop::Undefined("a division by zero")),
        SDiv | SRem if sa / sb == 1 << (width - 1) => {
            return Err(Stop::Undefined("a signed division that overflows"));
        }
        Add | Offset => a + b,
        Sub => a.wrapping_sub(b),
        Mul => a * b,
        UMulHi => (a * b) >> width,
        SMulHi => ((sa * sb) >> width) as Bits,
        UDiv => a / b,
        SDiv => (sa / sb) as Bits,
        URem => a % b,
        SRem => (sa % sb) as Bits,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << count,
        Shr => a >> count,
        Sar => (sa >> count) as Bits,
        Rotl => a << count | a >> (width - count),
        Pack => a | b << 64,
        FAdd => float(|a, b| a + b),
        FSub => float(|a, b| a - b),
        FMul => float(|a, b| a * b),
        FDiv => float(|a, b| a / b),
        FMin => float(|a, b| extreme(a, b, Ordering::Less)),
        FMax => float(|a, b| extreme(a, b, Ordering::Greater)),
    })
}

pub(super) fn overflows(op: OverflowOp, ty: Type, a: Bits, b: Bits) -> bool {
    let (a, b) = (signed(a, ty.bits()), signed(b, ty.bits()));
    let exact = match op {
        OverflowOp::Add => a + b,
        OverflowOp::Sub => a - b,
        OverflowOp::Mul => a * b,
    };
    exact != signed(exact as Bits, ty.bits())
}

pub(super) fn compare(cond: Condition, ty: Type, a: Bits, b: Bits) -> bool {
    use Condition::*;
    let order = match cond {
        _ if ty.is_float() => to_float(a, ty).partial_cmp(&to_float(b, ty)),
        Lt | Le | Gt | Ge => Some(signed(a, ty.bits()).cmp(&signed(b, ty.bits()))),
        _ => Some(a.cmp(&b)),
    };
    let holds = match cond {
        Eq => Ordering::is_eq,
        Ne => Ordering::is_ne,
        Lt | Ult => Ordering::is_lt,
        Le | Ule => Ordering::is_le,
        Gt | Ugt => Ordering::is_gt,
        Ge | Uge => Ordering::is_ge,
    };
    order.map_or(cond == Ne, holds)
}

/// What an atomic operation leaves in memory.
pub(super) fn atomic(op: AtomicOp, old: Bits, operand: Bits) -> Bits {
    match op {
        AtomicOp::Add => old + operand,
        AtomicOp::And => old & operand,
        AtomicOp::Or => old | operand,
        AtomicOp::Xor => old ^ operand,
        AtomicOp::Exchange => operand,
    }
}
