//! Local rewrites: each rule looks at one instruction and the few that feed it.
//!
//! A rule either names a value that the instruction equals, or rewrites it in place, perhaps with new
//! instructions in front. The caller then folds those, and the instruction again, so no rule recurses.
//! In the canonical form a constant is the right operand, subtracting one is adding, and work is done
//! in 32 bits before it is extended.

mod arithmetic;
mod bits;
mod compare;
mod extend;
mod wide_load;

use stillpoint_mem::Fallible;

use super::evaluate;
use super::memory::Footprint;
use crate::ir::{BinaryOp, Condition, Function, Node, Type, UnaryOp, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Folded {
    Unchanged,
    /// The instruction is now another, and may have new ones before it.
    Changed,
    /// The instruction gives this value.
    Value(Value),
    /// The instruction does nothing.
    Nothing,
}

pub(super) type Folding = Fallible<Folded>;

pub(super) const UNCHANGED: Folding = Ok(Folded::Unchanged);

/// An instruction that is being rewritten.
pub(super) struct Rewriter<'f, 'a> {
    pub f: &'f mut Function<'a>,
    inst: Value,
    pub ty: Type,
}

/// Needs the operands of `inst` folded, and none an alias.
#[inline(always)]
pub(super) fn fold(f: &mut Function<'_>, inst: Value) -> Folding {
    let node = f[inst];
    let mut r = Rewriter::new(f, inst);
    match node {
        Node::Unary { op, arg } => r.fold_unary(op, arg),
        Node::Binary { op, args: [a, b] } => r.fold_binary(op, a, b),
        Node::Compare { cond, args: [a, b] } => r.fold_compare(cond, a, b),
        Node::Overflows { op, args: [a, b] } => r.fold_overflows(op, a, b),
        Node::Select { args: [cond, a, b] } => r.fold_select(cond, a, b),
        Node::Load { addr, .. } if !matches!(r.f[addr], Node::Binary { .. }) => UNCHANGED,
        Node::Load { .. } | Node::Store { .. } => r.fold_access(node),
        Node::Guard { .. } | Node::Branch { .. } => r.fold_test(node),
        Node::Bounds { .. } | Node::Mask { .. } => r.fold_bounds(),
        _ => UNCHANGED,
    }
}

/// Rewrites `load` to the value that `store`, the newest write that may overlap it, put there.
pub(super) fn forward(f: &mut Function<'_>, store: Value, load: Value) -> Folding {
    let (Some(written), Some(read)) = (Footprint::of(&f[store]), Footprint::of(&f[load])) else {
        return UNCHANGED;
    };
    let (mut value, size) = (f.operands(store)[1], read.access.size());
    let mut r = Rewriter::new(f, load);
    let from = r.f.ty(value);
    let is_there = (written.addr, written.offset) == (read.addr, read.offset)
        && size <= written.access.size()
        && !written.access.is_volatile();
    if !is_there || !(from == r.ty || (from.is_int() && r.ty.is_int())) {
        return UNCHANGED;
    }
    if size == r.ty.size() && from == r.ty {
        return r.equals(value);
    }
    if from == Type::I64 {
        value = r.unary(UnaryOp::Trunc, value)?;
    }
    value = match (size, read.access.is_signed()) {
        (1, true) => r.unary(UnaryOp::Sext8, value)?,
        (2, true) => r.unary(UnaryOp::Sext16, value)?,
        (_, _) => r.binary_imm(BinaryOp::And, value, (1 << (8 * size)) - 1)?,
    };
    match r.ty {
        Type::I64 if read.access.is_signed() => r.becomes_unary(UnaryOp::Sext, value),
        Type::I64 => r.becomes_unary(UnaryOp::Zext, value),
        _ => r.equals(value),
    }
}

impl<'f, 'a> Rewriter<'f, 'a> {
    #[inline]
    pub fn new(f: &'f mut Function<'a>, inst: Value) -> Self {
        Rewriter { ty: f.ty(inst), f, inst }
    }

    /// `value` as an operation with a constant right operand.
    #[inline]
    fn with_constant(&self, value: Value) -> Option<(BinaryOp, Value, u64)> {
        let Node::Binary { op, args: [a, b] } = self.f[value] else { return None };
        Some((op, a, self.f.constant_of(b)?))
    }

    /// The operand of `value`, if it is an `op`.
    #[inline]
    fn operand_of(&self, op: UnaryOp, value: Value) -> Option<Value> {
        match self.f[value] {
            Node::Unary { op: found, arg } if found == op => Some(arg),
            _ => None,
        }
    }

    /// The operands of `value`, if it is an `op`.
    #[inline]
    fn operands_of(&self, op: BinaryOp, value: Value) -> Option<[Value; 2]> {
        match self.f[value] {
            Node::Binary { op: found, args } if found == op => Some(args),
            _ => None,
        }
    }

    pub fn unary(&mut self, op: UnaryOp, arg: Value) -> Fallible<Value> {
        let ty = op.result(self.f.ty(arg)).expect("a rule keeps to the types");
        self.f.insert(Node::Unary { op, arg }, ty, self.inst)
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Fallible<Value> {
        self.f.insert(Node::Binary { op, args: [a, b] }, self.f.ty(a), self.inst)
    }

    pub fn binary_imm(&mut self, op: BinaryOp, a: Value, b: u64) -> Fallible<Value> {
        let b = self.f.constant(self.f.ty(a), b)?;
        self.binary(op, a, b)
    }

    #[cfg_attr(test, track_caller)]
    pub fn becomes(&mut self, node: Node) -> Folding {
        self.f.set(self.inst, node);
        self.concludes(Folded::Changed)
    }

    #[cfg_attr(test, track_caller)]
    pub fn becomes_unary(&mut self, op: UnaryOp, arg: Value) -> Folding {
        self.becomes(Node::Unary { op, arg })
    }

    #[cfg_attr(test, track_caller)]
    pub fn becomes_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Folding {
        self.becomes(Node::Binary { op, args: [a, b] })
    }

    #[cfg_attr(test, track_caller)]
    pub fn becomes_imm(&mut self, op: BinaryOp, a: Value, b: u64) -> Folding {
        let b = self.f.constant(op.right_type(self.ty), b)?;
        self.becomes_binary(op, a, b)
    }

    #[cfg_attr(test, track_caller)]
    pub fn becomes_compare(&mut self, cond: Condition, a: Value, b: Value) -> Folding {
        self.becomes(Node::Compare { cond, args: [a, b] })
    }

    #[cfg_attr(test, track_caller)]
    pub fn is_constant(&mut self, bits: u64) -> Folding {
        let constant = self.f.constant(self.ty, bits)?;
        self.equals(constant)
    }

    #[cfg_attr(test, track_caller)]
    pub fn equals(&self, value: Value) -> Folding {
        self.concludes(Folded::Value(value))
    }

    /// Every rule ends here, where the tests note that it has fired.
    #[cfg_attr(test, track_caller)]
    #[inline]
    pub fn concludes(&self, folded: Folded) -> Folding {
        #[cfg(test)]
        super::tests::rules::note();
        Ok(folded)
    }

    #[inline(never)]
    fn fold_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Folding {
        use BinaryOp::*;
        let constants = (self.f.constant_of(a), self.f.constant_of(b));
        match constants {
            (Some(x), Some(y)) if let Some(bits) = evaluate::binary(op, self.ty, x, y) => {
                return self.is_constant(bits);
            }
            (Some(_), None) if op.is_commutative() => return self.becomes_binary(op, b, a),
            _ => {}
        }
        match (op, constants.1) {
            (Shl | Shr | Sar | Rotl, Some(count)) => self.fold_shift_by(op, a, count),
            (Shl | Shr | Sar | Rotl, None) => self.fold_shift(op, a, b),
            (And | Or | Xor, Some(mask)) => self.fold_logic_with(op, a, mask),
            (And | Or | Xor, None) => self.fold_logic(op, a, b),
            (_, Some(constant)) => self.fold_arithmetic_with(op, a, constant),
            (_, None) => self.fold_arithmetic(op, a, b),
        }
    }

    /// Moves a constant from the address to the offset, and drops what a store cuts off anyway.
    #[inline(never)]
    fn fold_access(&mut self, mut node: Node) -> Folding {
        let (Node::Load { addr, offset, .. } | Node::Store { args: [addr, _], offset, .. }) =
            &mut node
        else {
            return UNCHANGED;
        };
        if let Node::Binary { op: op @ (BinaryOp::Add | BinaryOp::Offset), args: [base, by] } =
            self.f[*addr]
        {
            let (unscaled, scale) = match self.with_constant(by) {
                Some((BinaryOp::Shl, unscaled, scale @ 1..=3)) => (unscaled, scale),
                _ => (by, 0),
            };
            let (index, more) =
                match (self.f.signed_constant_of(by), self.f.split_constant(unscaled)) {
                    (Some(more), _) => (None, more),
                    (None, (index, more)) => (Some(index), more << scale),
                };
            if let Some(Ok(sum)) = more.checked_add((*offset).into()).map(i32::try_from)
                && more != 0
            {
                *addr = match index {
                    None => base,
                    Some(index) if scale == 0 => self.binary(op, base, index)?,
                    Some(index) => {
                        let scaled = self.binary_imm(BinaryOp::Shl, index, scale)?;
                        self.binary(op, base, scaled)?
                    }
                };
                *offset = sum;
                return self.becomes(node);
            }
        }
        if let Node::Store { access, args: [_, value], .. } = &mut node
            && access.size() <= 4
            && let Some(source) = self.same_in_low_bits(*value, 8 * access.size())
        {
            *value = source;
            return self.becomes(node);
        }
        UNCHANGED
    }
}
