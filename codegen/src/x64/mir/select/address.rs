//! Addressing modes: sums, small shifts and constants folded into `[base + index * scale + offset]`.

use stillpoint_mem::{Id, Packed};

use super::Selector;
use crate::ir::{BinaryOp, Node, Value};
use crate::x64::mir::inst::{Base, Mode};
use crate::x64::{Displacement, Scale};

/// How many additions of constants one term may shed. Every use walks them anew.
const LONGEST_CHAIN: usize = 4;

/// A mode, and the values for its registers.
#[derive(Clone, Copy)]
pub(super) struct Addressing {
    pub mode: Mode,
    pub base: Packed<Value>,
    pub index: Packed<Value>,
}

impl Addressing {
    /// An address with no base.
    pub fn scaled(index: Value, scale: Scale, displacement: Displacement) -> Self {
        let mode = Mode { base: Base::None, scale: Some(scale), displacement };
        Addressing { mode, base: Packed::NONE, index: index.into() }
    }

    /// `offset` bytes into the stack arguments of a call.
    pub fn outgoing(offset: u32) -> Self {
        let displacement = Displacement::in_frame(offset);
        let mode = Mode { base: Base::Outgoing, displacement, ..Mode::NONE };
        Addressing { mode, base: Packed::NONE, index: Packed::NONE }
    }
}

impl Selector<'_, '_> {
    /// The cheapest way to reach `offset` bytes after `addr`. The offset may be an immediate.
    pub(super) fn addressing(&self, addr: Value, mut offset: Displacement) -> Addressing {
        let addr = self.shed_constants(addr, 0, &mut offset);
        match self.terms(addr) {
            Some(terms) if self.may_fold(addr) => {
                let terms = terms.map(|term| self.shed_constants(term, 0, &mut offset));
                let [base, index] = self.base_first(terms);
                let (index, scale) = self.scaled(index).unwrap_or((index, Scale::X1));
                let index = self.shed_constants(index, scale as u32, &mut offset);
                self.addressing_of(base, Some((index, scale)), offset)
            }
            _ => self.addressing_of(addr, None, offset),
        }
    }

    pub(super) fn addressing_of(
        &self,
        base: Value,
        index: Option<(Value, Scale)>,
        displacement: Displacement,
    ) -> Addressing {
        let fixed = self.fixed_base(base);
        let (scale, index) = index.map(|(index, scale)| (scale, self.through(index))).unzip();
        Addressing {
            mode: Mode { base: fixed.unwrap_or(Base::Operand), scale, displacement },
            base: fixed.is_none().then(|| self.through(base)).into(),
            index: index.into(),
        }
    }

    /// Whether the root may do the work of `term`, a sum or a shift. That must not bring it into a loop.
    fn may_fold(&self, term: Value) -> bool {
        let is_inside =
            |this| self.f.block_of(term).is_some_and(|at| self.loops.contains(this, at));
        !self.info[term].as_number
            && (self.is_near(term) || self.current_loop.is_none_or(is_inside))
    }

    /// `offset` as a displacement, unless it is too large for one or has to be blinded.
    #[inline]
    pub(super) fn displacement(&self, offset: i32) -> Option<Displacement> {
        Displacement::new(self.allowed(offset.into())?.into())
    }

    /// The base that gives `value` without a register of its own.
    pub(super) fn fixed_base(&self, value: Value) -> Option<Base> {
        match self.f[value] {
            Node::Context => Some(Base::Context),
            Node::SlotAddr(slot) => slot.index().try_into().ok().map(Base::Slot),
            _ => None,
        }
    }

    /// The terms of `value`, if it is a sum that may be taken apart.
    ///
    /// One that an edge takes is computed anyway, and its old terms would outlive it in a loop.
    #[inline]
    fn terms(&self, value: Value) -> Option<[Value; 2]> {
        match self.f[value] {
            Node::Binary { op: BinaryOp::Add | BinaryOp::Offset, args }
                if !self.info[value].passed && self.f.base_of(value).is_none() =>
            {
                Some(args)
            }
            _ => None,
        }
    }

    /// What is left of `value` once the constants added to it have gone, shifted, into `offset`.
    #[inline]
    pub(super) fn shed_constants(
        &self,
        mut value: Value,
        shift: u32,
        offset: &mut Displacement,
    ) -> Value {
        for _ in 0..LONGEST_CHAIN {
            let Some([rest, constant]) = self.terms(value) else { break };
            let sum = self.immediate(constant).and_then(|c| offset.plus(i64::from(c) << shift));
            match sum.and_then(|sum| self.displacement(sum.bytes())) {
                Some(sum) => (value, *offset) = (rest, sum),
                None => break,
            }
        }
        value
    }

    /// Orders two terms as a base and an index.
    pub(super) fn base_first(&self, [left, right]: [Value; 2]) -> [Value; 2] {
        let exchange = self.fixed_base(right).is_some()
            || self.scaled(left).is_some() && self.scaled(right).is_none();
        if exchange { [right, left] } else { [left, right] }
    }

    /// `value` as an index and a scale, if it is a small shift that only sums use.
    pub(super) fn scaled(&self, value: Value) -> Option<(Value, Scale)> {
        let Node::Binary { op: BinaryOp::Shl, args: [index, count] } = self.f[value] else {
            return None;
        };
        let scale = Scale::of_shift(self.f.constant_of(count)?)?;
        self.may_fold(value).then_some((index, scale))
    }
}
