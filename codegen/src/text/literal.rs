//! Constants as text.
//!
//! A literal takes the type after its colon, or else the type that its place suggests, or else
//! `i64`, `f64` or `ref` by its form. For a float, hexadecimal gives the bits and decimal the value.

use core::fmt;

use super::Cause;
use super::lexer::{Lexer, Parsed};
use crate::ir::Type;

/// A literal that has been passed over, to be read once its place suggests a type.
#[derive(Clone, Copy)]
pub(super) struct Literal<'t> {
    pub at: Lexer<'t>,
    pub ty: Option<Type>,
}

/// The type of a literal without a colon.
fn implied(is_null: bool, is_fraction: bool, hint: Type) -> Type {
    match hint {
        Type::Ref2 if is_null => hint,
        _ if is_null => Type::Ref,
        Type::F32 | Type::F64 => hint,
        _ if is_fraction => Type::F64,
        Type::I32 => hint,
        _ => Type::I64,
    }
}

impl Literal<'_> {
    /// The type and the bits.
    pub fn read(mut self, hint: Type) -> Parsed<(Type, u64)> {
        let (token, is_null) = (self.at.peek(), self.at.is_at("null"));
        let is_hex = token.contains(['x', 'X']);
        let is_fraction = !is_hex && token.contains(['.', 'e', 'E']);
        let ty = self.ty.unwrap_or(implied(is_null, is_fraction, hint));
        let start = self.at;
        let bits = match ty {
            Type::Ref | Type::Ref2 if is_null => Some(0),
            Type::F32 if !is_hex => token.parse().ok().map(|x: f32| x.to_bits().into()),
            Type::F64 if !is_hex => token.parse().ok().map(f64::to_bits),
            _ => {
                let value: i128 = self.at.integer()?;
                let width = ty.bits().min(64);
                if !(-(1 << (width - 1))..1 << width).contains(&value) {
                    return Err(start.error(Cause::OutOfRange));
                }
                Some(value as u64)
            }
        };
        Ok((ty, bits.ok_or_else(|| start.expected("a number"))?))
    }
}

/// Writes a constant so that it reads back in a place that suggests `hint`.
pub(super) fn write(f: &mut fmt::Formatter<'_>, ty: Type, bits: u64, hint: Type) -> fmt::Result {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    let is_null = ty.has_refs() && bits == 0;
    let is_fraction =
        ty == Type::F32 && single.is_finite() || ty == Type::F64 && double.is_finite();
    let signed = ty.signed(bits);
    match ty {
        _ if is_null => f.write_str("null"),
        Type::F32 if is_fraction => write!(f, "{single:?}"),
        Type::F64 if is_fraction => write!(f, "{double:?}"),
        Type::I32 | Type::I64 if signed.unsigned_abs() < 0xffff => write!(f, "{signed}"),
        _ => write!(f, "{bits:#x}"),
    }?;
    if implied(is_null, is_fraction, hint) == ty { Ok(()) } else { write!(f, ":{ty}") }
}
