//! Rules for operations on one value, most of them about widths.

use super::{Folding, Rewriter, UNCHANGED, evaluate};
use crate::ir::UnaryOp::{self, *};
use crate::ir::property::INVOLUTION;
use crate::ir::{BinaryOp, Node, Type, Value};

impl Rewriter<'_, '_> {
    pub(super) fn fold_unary(&mut self, op: UnaryOp, a: Value) -> Folding {
        match (op, self.f[a]) {
            (_, Node::Const(x)) if let Some(bits) = evaluate::unary(op, self.ty, x) => {
                self.is_constant(bits)
            }
            (RefToInt | IntToRef | Lane0 | Lane1, Node::Const(0)) => self.is_constant(0),
            (RefToInt | IntToRef, node @ Node::SlotAddr(_)) => {
                let address = self.f.floating(node, self.ty)?;
                self.equals(address)
            }
            (_, Node::Unary { op: inner, arg }) if inner == op && op.has(INVOLUTION) => {
                self.equals(arg)
            }
            (Bitcast, _) if self.ty == Type::Ref => self.equals(a),
            (RefBits, Node::Unary { op: Immediate, arg })
            | (Immediate, Node::Unary { op: RefBits, arg }) => self.equals(arg),
            (Trunc, Node::Unary { op: Zext | Sext, arg }) => self.equals(arg),
            (Lane0 | Lane1, Node::Binary { op: BinaryOp::Pack, args }) => {
                self.equals(args[usize::from(op == Lane1)])
            }
            (Zext, Node::Unary { op: Trunc, arg }) if matches!(self.f[arg], Node::Load { access, .. } if access.size() < 8 && !access.is_signed()) => {
                self.equals(arg)
            }
            (Trunc | Sext8 | Sext16, _) => {
                let bits = match op {
                    Sext8 => 8,
                    Sext16 => 16,
                    _ => 32,
                };
                match self.same_in_low_bits(a, bits) {
                    Some(source) if self.f.ty(source) == self.f.ty(a) => {
                        self.becomes_unary(op, source)
                    }
                    _ => UNCHANGED,
                }
            }
            _ => UNCHANGED,
        }
    }

    /// An operand of `value`, of either width, whose low `bits` are those of `value`.
    pub(super) fn same_in_low_bits(&self, value: Value, bits: u32) -> Option<Value> {
        let low = u64::MAX >> (64 - bits);
        match self.f[value] {
            Node::Unary { op: Zext | Sext | Trunc, arg } if bits <= 32 => Some(arg),
            Node::Unary { op: Sext16, arg } if bits <= 16 => Some(arg),
            Node::Unary { op: Sext8, arg } if bits <= 8 => Some(arg),
            _ => match self.with_constant(value)? {
                (BinaryOp::And, source, mask) if mask & low == low => Some(source),
                _ => None,
            },
        }
    }
}
