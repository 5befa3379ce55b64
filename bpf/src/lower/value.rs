//! The forms that a value takes in registers, and the conversions between them.
//!
//! A pointer is an owner with either its offset from that owner or its bits. The offset makes
//! accesses cheap, and the bits make arithmetic and storing as a pair cheap. Without an owner the
//! two are the same.

use stillpoint_codegen::ir::BinaryOp::{Add, Sub};
use stillpoint_codegen::ir::Condition::Ne;
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{Access, AliasClass, BinaryOp, Slot, Type, UnaryOp, Value};
use stillpoint_mem::{Fallible, Id, Packed};
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::recent::Settled;
use crate::abi::state::PREFIX_SIZE;
use crate::abi::{ObjectId, state};
use crate::analysis::{Analysis, Demand, NodeId};
use crate::model::NULL_PAGE;

/// Headers and descriptors, and the rest of the state.
pub const HEADERS: AliasClass = AliasClass::FIRST_FREE;
pub const STATE: Access = Access::BITS_64.aligned().in_class(HEADERS);
/// A word of the state that stays the same during a call.
pub const SETTLED: Access = STATE.immutable().speculatable();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    None,
    /// A function, a section or an entry loan.
    Fixed(ObjectId),
    /// The frame of the function being lowered, on the stack.
    Stack(Slot),
    Dynamic(Value),
}

/// A value of the program. If its owner was not demanded it may lack one that it should have.
#[derive(Clone, Copy, Debug)]
pub struct Val {
    pub owner: Owner,
    /// An `i64`, unless only the low half is demanded.
    pub word: Value,
    /// The `i32` that the word of a number was extended from, if that is at hand.
    pub half: Packed<Value>,
    /// Whether `word` is the offset from the owner, rather than the bits.
    pub relative: bool,
    /// Whether a dynamic owner may be null.
    pub nullable: bool,
    /// A node whose facts cover the owner.
    pub node: Packed<NodeId>,
}

impl Val {
    pub fn number(bits: Value) -> Val {
        Val::absolute(Owner::None, bits)
    }

    pub fn absolute(owner: Owner, bits: Value) -> Val {
        let (half, node) = (Packed::NONE, Packed::NONE);
        Val { owner, word: bits, half, relative: false, nullable: true, node }
    }

    pub fn relative(owner: Owner, offset: Value) -> Val {
        Val { relative: true, ..Val::absolute(owner, offset) }
    }
}

/// How a value crosses an edge, a call or a return. The default takes no room, and means nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Form {
    fixed: Option<ObjectId>,
    passes_owner: bool,
    relative: bool,
    passes_word: bool,
    is_half: bool,
    /// The word, if it is not passed.
    constant: i64,
}

impl Form {
    pub const NUMBER: Form = Form {
        fixed: None,
        passes_owner: false,
        relative: false,
        passes_word: true,
        is_half: false,
        constant: 0,
    };

    pub fn of(analysis: &Analysis<'_>, node: NodeId) -> Form {
        let constant = || analysis.constant_word(node);
        let with_word = |form: Form, constant: Option<i64>| Form {
            passes_word: constant.is_none(),
            constant: constant.unwrap_or(0),
            ..form
        };
        match analysis.demands[node] {
            Demand::Nothing => Form::default(),
            Demand::Half => with_word(Form { is_half: true, ..Form::NUMBER }, constant()),
            Demand::Bits if analysis.may_have_owner(node) => Form::NUMBER,
            Demand::Bits => with_word(Form::NUMBER, constant()),
            Demand::Owner => {
                let (fixed, constant, near) =
                    (analysis.fixed_owner(node), constant(), NULL_PAGE as i64);
                let relative = constant.is_some() || analysis.number(node).within(-near, near);
                let form = Form { fixed, passes_owner: fixed.is_none(), relative, ..Form::NUMBER };
                with_word(form, constant)
            }
        }
    }

    pub fn types(self) -> impl Iterator<Item = Type> {
        let word = self.passes_word.then_some(self.word_type());
        self.passes_owner.then_some(Ref).into_iter().chain(word)
    }

    fn word_type(self) -> Type {
        if self.is_half { I32 } else { I64 }
    }

    /// Whether `val` can be passed with no instruction to convert it.
    pub fn fits(self, val: Val) -> bool {
        let owner = !self.passes_owner || matches!(val.owner, Owner::None | Owner::Dynamic(_));
        owner && (!self.passes_word || val.owner == Owner::None || val.relative == self.relative)
    }
}

impl Lowerer<'_, '_> {
    /// Gives a node its value, in the simplest form that its facts allow.
    #[inline(always)]
    pub fn define(&mut self, node: NodeId, val: Val) -> Fallible {
        let is_plain = !self.analysis.may_have_owner(node) && !self.analysis.is_known(node);
        self.vals[node.index()] = Some(if is_plain && val.owner == Owner::None {
            val
        } else {
            self.simplify(node, val)?
        });
        Ok(())
    }

    #[inline(never)]
    fn simplify(&mut self, node: NodeId, mut val: Val) -> Fallible<Val> {
        let analysis = self.analysis;
        if !analysis.may_have_owner(node) {
            let ty = if analysis.demands[node] == Demand::Half { I32 } else { I64 };
            let constant = analysis.constant_word(node);
            val = Val::number(constant.map_or(Ok(val.word), |it| self.b.constant(ty, it as u64))?);
        } else if val.owner != Owner::None || analysis.is_known(node) {
            val.owner = analysis.fixed_owner(node).map_or(val.owner, Owner::Fixed);
            val.nullable &= analysis.traits[node].may_lack_owner;
            val.node = node.into();
            if let Some(offset) = analysis.constant_word(node) {
                (val.word, val.relative) = (self.b.i64(offset)?, true);
            }
        }
        Ok(val)
    }

    /// # Panics
    /// If nothing demanded the node.
    pub fn val(&self, node: NodeId) -> Val {
        self.vals[node.index()].expect("a node that is used was demanded, and comes earlier")
    }

    pub fn input(&self, node: NodeId, position: usize) -> Val {
        self.val(self.analysis.graph.input(node, position))
    }

    pub fn input_bits(&mut self, node: NodeId, position: usize) -> Fallible<Value> {
        self.bits(self.input(node, position))
    }

    /// Appends the parts of `val` that `form` passes.
    pub fn pass(&mut self, form: Form, val: Val) -> Fallible {
        if form.passes_owner {
            let owner = self.reference(val.owner)?;
            self.operands.push(owner)?;
        }
        if form.passes_word {
            let word = match form.relative {
                true => self.offset(val)?,
                false => self.operand(val, form.is_half)?,
            };
            self.operands.push(word)?;
        }
        Ok(())
    }

    /// Appends the parts of `source` that the merge `to` takes.
    pub fn pass_node(&mut self, source: NodeId, to: NodeId) -> Fallible {
        let form = Form::of(self.analysis, to);
        if form.passes_owner || form.passes_word {
            self.pass(form, self.val(source))
        } else {
            Ok(())
        }
    }

    /// Puts a value together from the parts that `next` gives for each type.
    pub fn receive(
        &mut self,
        form: Form,
        next: &mut dyn FnMut(&mut Self, Type) -> Fallible<Value>,
    ) -> Fallible<Val> {
        let owner = match form.fixed {
            Some(object) => Owner::Fixed(object),
            None if form.passes_owner => Owner::Dynamic(next(self, Ref)?),
            None => Owner::None,
        };
        let word = if form.passes_word {
            next(self, form.word_type())?
        } else {
            self.b.i64(form.constant)?
        };
        Ok(Val { relative: form.relative, ..Val::absolute(owner, word) })
    }

    /// The low half of the bits as an `i32` if `narrow`, and else all of them.
    pub fn operand(&mut self, val: Val, narrow: bool) -> Fallible<Value> {
        let word = self.bits(val)?;
        self.number(Val { word, ..val }, narrow)
    }

    /// The same of a value whose word is its bits.
    #[inline(always)]
    pub fn number(&mut self, val: Val, narrow: bool) -> Fallible<Value> {
        match val.half.get() {
            _ if !narrow => Ok(val.word),
            Some(half) => Ok(half),
            None => self.low_half(val.word),
        }
    }

    #[inline]
    pub fn bits(&mut self, val: Val) -> Fallible<Value> {
        if !val.relative || val.owner == Owner::None {
            return Ok(val.word);
        }
        let address = self.address(val)?;
        self.add(val.word, address)
    }

    pub fn offset(&mut self, val: Val) -> Fallible<Value> {
        if val.relative || val.owner == Owner::None {
            return Ok(val.word);
        }
        let address = self.address(val)?;
        self.b.binary(Sub, val.word, address)
    }

    /// The virtual address of the owner, or 0 if there is none.
    #[inline(never)]
    fn address(&mut self, val: Val) -> Fallible<Value> {
        match val.owner {
            Owner::None => self.b.i64(0),
            Owner::Fixed(object) if state::is_entry_loan(object) => {
                self.of_entry_loan(object, Header::ADDRESS_OFFSET)
            }
            Owner::Fixed(object) if self.plan.checked => {
                self.b.i64(self.plan.objects[object].address as i64)
            }
            Owner::Fixed(object) => self.in_state(self.plan.objects[object].at as i64),
            Owner::Stack(slot) => {
                let head = self.b.slot_address(slot)?;
                self.b.load(I64, STATE, head, PREFIX_SIZE + Header::ADDRESS_OFFSET)
            }
            Owner::Dynamic(_) => {
                self.observe(val.node.get());
                self.header(val, I64, Header::ADDRESS_OFFSET)
            }
        }
    }

    /// Notes that the code reads the virtual address of an owner of `node`, or of any object.
    pub fn observe(&mut self, node: Option<NodeId>) {
        match node.and_then(|node| self.analysis.owners(node)) {
            Some(owners) => owners.for_each(|object| self.observed.objects[object.index()] = true),
            None => self.observed.all = true,
        }
    }

    /// A field under or at the owner of an entry loan.
    pub fn of_entry_loan(&mut self, object: ObjectId, field: i32) -> Fallible<Value> {
        self.settled(object, Settled::Field(field), |this| {
            let offset = this.plan.objects[object].at as i32 + field;
            this.b.load(I64, SETTLED, this.b.context(), offset)
        })
    }

    /// A field under or at the owner, or that of nobody if there is none.
    pub fn header(&mut self, val: Val, ty: Type, field: i32) -> Fallible<Value> {
        let owner = self.somebody(val)?;
        let access = Access::of(ty).aligned().in_class(HEADERS);
        let (analysis, node) = (self.analysis, val.node.get());
        // Compiled code writes the header of a frame.
        if node.is_none_or(|node| analysis.traits[node].may_be_frame) {
            return self.b.load(ty, access, owner, field);
        }
        // Any other owner may be null above the test that shows that it is not.
        let always_exists = val.nullable || node.is_some_and(|node| analysis.graph.allocates(node));
        let access = match always_exists && field == Header::SIZE_OFFSET {
            true => access.immutable().speculatable(),
            false => access.immutable(),
        };
        self.b.load(ty, access, owner, field)
    }

    /// The owner, with a stand-in for null.
    pub fn somebody(&mut self, val: Val) -> Fallible<Value> {
        let owner = self.reference(val.owner)?;
        if !val.nullable || matches!(val.owner, Owner::Fixed(_) | Owner::Stack(_)) {
            return Ok(owner);
        }
        let nobody = self.in_state(state::NOBODY.into())?;
        let nobody = self.b.unary(UnaryOp::IntToRef, nobody)?;
        let is_somebody = self.is_some(owner)?;
        self.b.select(is_somebody, owner, nobody)
    }

    /// An `i32` that is not 0 if the owner has `flag`.
    pub fn flag(&mut self, val: Val, flag: u8) -> Fallible<Value> {
        let info = self.header(val, I32, Header::INFO_OFFSET)?;
        self.b.binary_imm(BinaryOp::And, info, i64::from(flag) << Header::FLAGS_SHIFT)
    }

    pub fn reference(&mut self, owner: Owner) -> Fallible<Value> {
        let address = match owner {
            Owner::None => return self.b.null(),
            Owner::Dynamic(owner) => return Ok(owner),
            Owner::Fixed(object) if self.plan.objects[object].in_heap => {
                let root = state::ENTRY_OWNERS + 8 * object.index() as i32;
                return self.b.load(Ref, SETTLED, self.b.context(), root);
            }
            Owner::Fixed(object) => self.in_state(self.plan.objects[object].at as i64)?,
            Owner::Stack(slot) => {
                let head = self.b.slot_address(slot)?;
                self.add_imm(head, PREFIX_SIZE.into())?
            }
        };
        self.b.unary(UnaryOp::IntToRef, address)
    }

    pub fn is_some(&mut self, owner: Value) -> Fallible<Value> {
        self.b.compare_imm(Ne, owner, 0)
    }

    pub fn in_state(&mut self, offset: i64) -> Fallible<Value> {
        self.add_imm(self.b.context(), offset)
    }

    /// Adds to an `i64` or a reference. The fast tier folds nothing, so this folds what is common.
    pub fn add(&mut self, left: Value, right: Value) -> Fallible<Value> {
        let is_reference = self.b.ty(left) == Ref;
        match (self.b.constant_of(left), self.b.constant_of(right)) {
            (_, Some(0)) => Ok(left),
            _ if is_reference => self.b.binary(BinaryOp::Offset, left, right),
            (Some(left), Some(right)) => self.b.constant(I64, left.wrapping_add(right)),
            (Some(0), None) => Ok(right),
            (Some(_), None) => self.b.binary(Add, right, left),
            (None, _) => self.b.binary(Add, left, right),
        }
    }

    pub fn add_imm(&mut self, left: Value, right: i64) -> Fallible<Value> {
        if right == 0 {
            return Ok(left);
        }
        let right = self.b.i64(right)?;
        self.add(left, right)
    }
}
