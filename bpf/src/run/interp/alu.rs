//! Arithmetic and comparisons on bits, as RFC 9669 defines them.

use crate::model::{AluOp, Condition, Size, UnaryOp, Width};

#[inline]
pub fn zero_extend(bits: u64, size: Size) -> u64 {
    bits & u64::MAX >> (64 - 8 * size.bytes())
}

#[inline]
pub fn sign_extend(bits: u64, size: Size) -> u64 {
    let unused = 64 - 8 * size.bytes();
    ((bits << unused) as i64 >> unused) as u64
}

#[inline(always)]
fn unsigned(bits: u64, width: Width) -> u64 {
    if width == Width::W32 { (bits as u32).into() } else { bits }
}

#[inline(always)]
fn signed(bits: u64, width: Width) -> i64 {
    if width == Width::W32 { (bits as i32).into() } else { bits as i64 }
}

#[inline(always)]
pub fn binary(op: AluOp, width: Width, left: u64, right: u64) -> u64 {
    let (u, s) = (|bits| unsigned(bits, width), |bits| signed(bits, width));
    let count = || right & if width == Width::W32 { 31 } else { 63 };
    u(match op {
        AluOp::Mov => right,
        AluOp::Add => left.wrapping_add(right),
        AluOp::Sub => left.wrapping_sub(right),
        AluOp::Mul => left.wrapping_mul(right),
        AluOp::Div => u(left).checked_div(u(right)).unwrap_or(0),
        AluOp::Mod => u(left).checked_rem(u(right)).unwrap_or(left),
        AluOp::SDiv if s(right) == 0 => 0,
        AluOp::SDiv => s(left).wrapping_div(s(right)) as u64,
        AluOp::SMod if s(right) == 0 => left,
        AluOp::SMod => s(left).wrapping_rem(s(right)) as u64,
        AluOp::And => left & right,
        AluOp::Or => left | right,
        AluOp::Xor => left ^ right,
        AluOp::Lsh => left << count(),
        AluOp::Rsh => u(left) >> count(),
        AluOp::Arsh => (s(left) >> count()) as u64,
    })
}

#[inline]
pub fn unary(op: UnaryOp, width: Width, bits: u64) -> u64 {
    let result = match op {
        UnaryOp::Neg => bits.wrapping_neg(),
        UnaryOp::SignExtend(size) => sign_extend(bits, size),
        UnaryOp::ZeroExtend(size) => zero_extend(bits, size),
        UnaryOp::Swap(size) => bits.swap_bytes() >> (64 - 8 * size.bytes()),
    };
    unsigned(result, width)
}

#[inline(always)]
pub fn holds(condition: Condition, width: Width, left: u64, right: u64) -> bool {
    let (u, s) = (|bits| unsigned(bits, width), |bits| signed(bits, width));
    match condition {
        Condition::Eq => u(left) == u(right),
        Condition::Ne => u(left) != u(right),
        Condition::Set => u(left & right) != 0,
        Condition::Gt => u(left) > u(right),
        Condition::Ge => u(left) >= u(right),
        Condition::Lt => u(left) < u(right),
        Condition::Le => u(left) <= u(right),
        Condition::SGt => s(left) > s(right),
        Condition::SGe => s(left) >= s(right),
        Condition::SLt => s(left) < s(right),
        Condition::SLe => s(left) <= s(right),
    }
}
