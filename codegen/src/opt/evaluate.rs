//! Integer operations on constants. Bits are zero-extended, on the way in and on the way out.

use crate::ir::{BinaryOp, Condition, Type, UnaryOp};

/// `ty` is that of the result. Gives `None` for what is not an operation on integers.
pub(crate) fn unary(op: UnaryOp, ty: Type, x: u64) -> Option<u64> {
    let bits = match op {
        UnaryOp::Neg => x.wrapping_neg(),
        UnaryOp::Not => !x,
        UnaryOp::Bswap => x.swap_bytes() >> (64 - ty.bits()),
        UnaryOp::Popcnt => x.count_ones().into(),
        UnaryOp::Clz => (x.leading_zeros() - (64 - ty.bits())).into(),
        UnaryOp::Ctz => x.trailing_zeros().min(ty.bits()).into(),
        UnaryOp::Sext8 => x as i8 as u64,
        UnaryOp::Sext16 => x as i16 as u64,
        UnaryOp::Sext => x as i32 as u64,
        UnaryOp::Zext | UnaryOp::Trunc => x,
        UnaryOp::Bitcast | UnaryOp::RefBits | UnaryOp::Immediate => x,
        _ => return None,
    };
    Some(bits & ty.mask())
}

/// Gives `None` for what is not an operation on integers, and for an undefined division.
pub(crate) fn binary(op: BinaryOp, ty: Type, x: u64, y: u64) -> Option<u64> {
    let (sx, sy) = (ty.signed(x), ty.signed(y));
    let (width, count) = (ty.bits(), y as u32 % ty.bits());
    let bits = match op {
        BinaryOp::Add => x.wrapping_add(y),
        BinaryOp::Sub => x.wrapping_sub(y),
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::UMulHi => ((u128::from(x) * u128::from(y)) >> width) as u64,
        BinaryOp::SMulHi => ((i128::from(sx) * i128::from(sy)) >> width) as u64,
        BinaryOp::UDiv => x.checked_div(y)?,
        BinaryOp::URem => x.checked_rem(y)?,
        BinaryOp::SDiv => sx.checked_div(sy)? as u64,
        BinaryOp::SRem => sx.checked_rem(sy)? as u64,
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => x << count,
        BinaryOp::Shr => x >> count,
        BinaryOp::Sar => (sx >> count) as u64,
        BinaryOp::Rotl => x << count | x >> ((width - count) % width),
        _ => return None,
    };
    Some(bits & ty.mask())
}

/// `ty` is that of the operands, and is no float.
pub(crate) fn compare(cond: Condition, ty: Type, x: u64, y: u64) -> bool {
    let order = if cond.is_unsigned() { x.cmp(&y) } else { ty.signed(x).cmp(&ty.signed(y)) };
    match cond {
        Condition::Eq => order.is_eq(),
        Condition::Ne => order.is_ne(),
        Condition::Lt | Condition::Ult => order.is_lt(),
        Condition::Le | Condition::Ule => order.is_le(),
        Condition::Gt | Condition::Ugt => order.is_gt(),
        Condition::Ge | Condition::Uge => order.is_ge(),
    }
}
