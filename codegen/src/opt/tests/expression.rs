//! Small expressions, and the function that computes a batch of them.

use std::rc::Rc;
use std::vec::Vec;

use allocator_api2::alloc::Global;
use stillpoint_mem::Fallible;

use crate::ir::Type::{I32, I64};
use crate::ir::{
    Access, BinaryOp, Builder, Condition, Declaration, Func, Inline, Module, OverflowOp, Param,
    SlotData, Type, UnaryOp, Value,
};

/// The bytes that each result has after `context`.
pub const RESULT_BYTES: usize = 16;

pub enum Node {
    Param(usize),
    Const(u64),
    Slot,
    Unary(UnaryOp, Expr),
    Binary(BinaryOp, [Expr; 2]),
    Compare(Condition, [Expr; 2]),
    Overflows(OverflowOp, [Expr; 2]),
    Select([Expr; 3]),
    /// The same as a branch, each side of which computes its own operand.
    Diamond([Expr; 3]),
    Load(Access, Expr, i32),
    /// A store to the first operand of the second, and then the third.
    AfterStore(Access, i32, [Expr; 3]),
    /// A guard on the first operand, and then the second.
    AfterGuard([Expr; 2]),
    /// A check of a position and a size, with this width.
    Bounds(u8, [Expr; 2]),
    Mask(u8, [Expr; 2]),
}

/// An operand that occurs twice is computed once.
#[derive(Clone)]
pub struct Expr {
    pub ty: Type,
    node: Rc<Node>,
    /// Whether it is undefined or faults for some inputs.
    pub is_partial: bool,
}

impl Expr {
    pub fn new(ty: Type, node: Node) -> Expr {
        let any = |operands: &[Expr]| operands.iter().any(|it| it.is_partial);
        let is_partial = match &node {
            Node::Param(_) | Node::Const(_) | Node::Slot => false,
            Node::Unary(UnaryOp::Immediate, _) => true,
            Node::Unary(_, operand) | Node::Load(_, operand, _) => operand.is_partial,
            Node::Binary(op, operands) if op.is_division() => {
                !matches!(*operands[1].node, Node::Const(by) if by != 0 && by != ty.mask())
                    || any(operands)
            }
            Node::Binary(_, operands) | Node::Compare(_, operands) => any(operands),
            Node::Overflows(_, operands) => any(operands),
            Node::Select(operands) | Node::Diamond(operands) | Node::AfterStore(.., operands) => {
                any(operands)
            }
            Node::AfterGuard(_) | Node::Bounds(..) | Node::Mask(..) => true,
        };
        Expr { ty, node: Rc::new(node), is_partial }
    }

    /// A constant of the same type.
    pub fn constant(&self, bits: u64) -> Expr {
        Expr::new(self.ty, Node::Const(bits & self.ty.mask()))
    }

    pub fn try_unary(&self, op: UnaryOp) -> Option<Expr> {
        Some(Expr::new(op.result(self.ty)?, Node::Unary(op, self.clone())))
    }

    pub fn try_binary(&self, op: BinaryOp, other: &Expr) -> Option<Expr> {
        let is_by_zero = op.is_division() && matches!(*other.node, Node::Const(0));
        let ty = op.result(self.ty, other.ty).filter(|_| !is_by_zero)?;
        Some(Expr::new(ty, Node::Binary(op, [self.clone(), other.clone()])))
    }

    pub fn try_compare(&self, cond: Condition, other: &Expr) -> Option<Expr> {
        (self.ty == other.ty && cond.accepts(self.ty))
            .then(|| Expr::new(I32, Node::Compare(cond, [self.clone(), other.clone()])))
    }

    pub fn overflows(&self, op: OverflowOp, other: &Expr) -> Expr {
        Expr::new(I32, Node::Overflows(op, [self.clone(), other.clone()]))
    }

    pub fn unary(&self, op: UnaryOp) -> Expr {
        self.try_unary(op).unwrap()
    }

    pub fn binary(&self, op: BinaryOp, other: &Expr) -> Expr {
        self.try_binary(op, other).unwrap()
    }

    pub fn imm(&self, op: BinaryOp, bits: u64) -> Expr {
        self.binary(op, &self.constant(bits))
    }

    pub fn compare(&self, cond: Condition, other: &Expr) -> Expr {
        self.try_compare(cond, other).unwrap()
    }

    pub fn select(&self, then: &Expr, otherwise: &Expr) -> Expr {
        Expr::new(then.ty, Node::Select([self.clone(), then.clone(), otherwise.clone()]))
    }

    pub fn diamond(&self, then: &Expr, otherwise: &Expr) -> Expr {
        Expr::new(then.ty, Node::Diamond([self.clone(), then.clone(), otherwise.clone()]))
    }

    pub fn load(&self, ty: Type, access: Access, offset: i32) -> Expr {
        Expr::new(ty, Node::Load(access, self.clone(), offset))
    }

    pub fn store(&self, access: Access, offset: i32, value: &Expr, then: &Expr) -> Expr {
        let operands = [self.clone(), value.clone(), then.clone()];
        Expr::new(then.ty, Node::AfterStore(access, offset, operands))
    }

    pub fn bounds(&self, width: u8, size: &Expr) -> Expr {
        Expr::new(I64, Node::Bounds(width, [self.clone(), size.clone()]))
    }

    pub fn mask(&self, width: u8, size: &Expr) -> Expr {
        Expr::new(I64, Node::Mask(width, [self.clone(), size.clone()]))
    }

    pub fn guard(&self, then: &Expr) -> Expr {
        Expr::new(then.ty, Node::AfterGuard([self.clone(), then.clone()]))
    }
}

/// What is tested before the expressions of a batch are computed.
#[derive(Clone)]
pub enum Premise {
    None,
    Guard(Expr),
    /// They are computed on the side that is taken if the test is zero.
    Unless(Expr),
    /// They are computed behind a guard on the test, in a loop that might go round with another `x`.
    GuardedLoop(Expr),
}

/// `@f(x, y, z, one)`, which stores each of `results` after `context`. Its last act is a guard on
/// `one`, without which the ranges would not be worked out.
pub fn function(
    ty: Type,
    premise: &Premise,
    results: &[Expr],
) -> Fallible<(Module<'static>, Func)> {
    let mut module = Module::new(&Global);
    let mut declaration =
        Declaration::new(module.add_signature(&[ty, ty, ty, I32].map(Param::Value), &[])?);
    declaration.inline = Inline::Never;
    let function = module.declare("f", declaration)?;
    let b = Builder::new(&mut module, function)?;
    let mut writer = Writer { params: b.params(b.entry()).to_vec(), b, known: Vec::new() };
    let mut header = None;
    writer.b.slot(SlotData::plain(8, 8))?;
    match premise {
        Premise::None => {}
        Premise::Guard(test) => writer.value(test).and_then(|it| writer.b.guard(it, 1, 0, &[]))?,
        Premise::GuardedLoop(test) => {
            writer.value(test).and_then(|it| writer.b.guard(it, 1, 0, &[]))?;
            let head = *header.insert(writer.b.block()?);
            let first = core::mem::replace(&mut writer.params[0], writer.b.param(head, ty)?);
            writer.b.jump(head, &[first])?;
            writer.b.switch_to(head);
        }
        Premise::Unless(test) => {
            let (test, out, on) = (writer.value(test)?, writer.b.block()?, writer.b.block()?);
            writer.b.branch(test, (out, &[]), (on, &[]))?;
            writer.b.switch_to(out);
            writer.b.ret(&[])?;
            writer.b.switch_to(on);
        }
    }
    for (result, at) in results.iter().zip((0..).step_by(RESULT_BYTES)) {
        writer.known.clear();
        let mut value = writer.value(result)?;
        if result.ty == Type::Ref {
            // It may be derived, and so may not be stored.
            value = writer.b.unary(UnaryOp::RefToInt, value)?;
        }
        writer.b.store(Access::of(result.ty), writer.b.context(), at, value)?;
    }
    let Writer { mut b, params, .. } = writer;
    if let Some(head) = header {
        let (again, out) = (b.compare_imm(Condition::Ugt, params[3], 1)?, b.block()?);
        let other = b.binary_imm(BinaryOp::Mul, params[0], 3)?;
        b.branch(again, (head, &[other]), (out, &[]))?;
        b.switch_to(out);
    }
    b.guard(params[3], 1, 0, &[])?;
    b.ret(&[])?;
    b.finish().map(|()| (module, function))
}

struct Writer<'m> {
    b: Builder<'m, 'static>,
    params: Vec<Value>,
    /// The operands of this expression that dominate the current point.
    known: Vec<(*const Node, Value)>,
}

impl Writer<'_> {
    fn value(&mut self, expr: &Expr) -> Fallible<Value> {
        let key = Rc::as_ptr(&expr.node);
        if let Some(&(_, value)) = self.known.iter().find(|known| known.0 == key) {
            return Ok(value);
        }
        let value = self.compute(expr)?;
        self.known.push((key, value));
        Ok(value)
    }

    fn pair(&mut self, a: &Expr, b: &Expr) -> Fallible<(Value, Value)> {
        Ok((self.value(a)?, self.value(b)?))
    }

    fn compute(&mut self, Expr { ty, node, .. }: &Expr) -> Fallible<Value> {
        match &**node {
            Node::Param(index) => Ok(self.params[*index]),
            Node::Const(bits) => self.b.constant(*ty, *bits),
            Node::Slot if *ty == I64 => self.b.slot_address(stillpoint_mem::Id::new(0)),
            Node::Slot => self.b.slot_reference(stillpoint_mem::Id::new(0)),
            Node::Unary(op, a) => self.value(a).and_then(|a| self.b.unary(*op, a)),
            Node::Binary(op, [a, b]) => self.pair(a, b).and_then(|(a, b)| self.b.binary(*op, a, b)),
            Node::Compare(cond, [a, b]) => {
                self.pair(a, b).and_then(|(a, b)| self.b.compare(*cond, a, b))
            }
            Node::Overflows(op, [a, b]) => {
                let (a, b) = self.pair(a, b)?;
                self.b.signed_overflowing(*op, a, b).map(|(_, flag)| flag)
            }
            Node::Select([test, a, b]) => {
                let (test, (a, b)) = (self.value(test)?, self.pair(a, b)?);
                self.b.select(test, a, b)
            }
            Node::Diamond([test, a, b]) => {
                let (test, end) = (self.value(test)?, self.b.block()?);
                let (sides, known) = ([self.b.block()?, self.b.block()?], self.known.len());
                self.b.branch(test, (sides[0], &[]), (sides[1], &[]))?;
                let result = self.b.param(end, *ty)?;
                for (side, operand) in sides.into_iter().zip([a, b]) {
                    self.b.switch_to(side);
                    self.value(operand).and_then(|value| self.b.jump(end, &[value]))?;
                    self.known.truncate(known);
                }
                self.b.switch_to(end);
                Ok(result)
            }
            Node::Load(access, address, offset) => {
                self.value(address).and_then(|at| self.b.load(*ty, *access, at, *offset))
            }
            Node::AfterStore(access, offset, [address, value, then]) => {
                let (address, value) = self.pair(address, value)?;
                self.b.store(*access, address, *offset, value)?;
                self.value(then)
            }
            Node::Bounds(width, [position, size]) => {
                let (position, size) = self.pair(position, size)?;
                self.b.bounds((position, *width, size), 2, (*width).into(), &[position])
            }
            Node::Mask(width, [position, size]) => {
                let (position, size) = self.pair(position, size)?;
                self.b.mask((position, *width, size))
            }
            Node::AfterGuard([test, then]) => {
                self.value(test).and_then(|test| self.b.guard(test, 2, 0, &[]))?;
                self.value(then)
            }
        }
    }
}
