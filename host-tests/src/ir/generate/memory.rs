//! Generating references, addresses and accesses.

use stillpoint_codegen::ir::{
    Access, AliasClass, AtomicOp, BinaryOp, Condition, Type, UnaryOp, Value,
};
use stillpoint_mem::Fallible;

use super::body::{Body, FRAME_WORDS};
use super::{FAR, I32, I64, Kind, WORDS, WORDS_AT, one_of};
use crate::ir::heap::HEADER;
use crate::ir::world::{GLOBAL_ROOTS, GLOBAL_WORDS, offsets};

/// The alias classes. A cursor may point into the heap or outside it, so it has none.
const HEAP_WORDS: AliasClass = AliasClass(2);
const OUTER_WORDS: AliasClass = AliasClass(3);
const HEAP_REFERENCES: AliasClass = AliasClass(4);
const OUTER_REFERENCES: AliasClass = AliasClass(5);

/// A word of memory: an address, an offset from it, and its class.
pub(super) type Place = (Value, i32, AliasClass);

impl Body<'_, '_> {
    fn promise(&mut self, access: Access, class: AliasClass) -> Access {
        let access =
            if self.plan.has_classes && !self.one_in(6) { access.in_class(class) } else { access };
        if self.one_in(16) { access.volatile() } else { access }
    }

    /// An access to a `ty` within a word, and its offset there.
    fn access(&mut self, ty: Type, class: AliasClass) -> (Access, i32) {
        let size =
            if ty.is_int() { self.one_of(&[1, 2, 4, 8, 8, 8]).min(ty.size()) } else { ty.size() };
        let offset = if self.one_in(2) { 0 } else { self.rng.u32(..=8 - size) };
        let access = self.promise(Access::sized(size).expect("it is a power of two"), class);
        let access = if offset % size == 0 && self.one_in(2) { access.aligned() } else { access };
        (access, offset as i32)
    }

    /// An `i64` that is a multiple of 8, and less than `words` words.
    fn word_offset(&mut self, words: i32) -> Fallible<Value> {
        if !self.one_in(3) {
            return self.b.i64((8 * self.rng.i32(0..words)).into());
        }
        let kind = self.int_kind();
        let x = self.pick(kind)?;
        let index = self.b.binary_imm(BinaryOp::And, x, (1 << words.ilog2()) - 1)?;
        let index = if kind == I32 { self.b.unary(UnaryOp::Zext, index)? } else { index };
        self.b.binary_imm(BinaryOp::Shl, index, 3)
    }

    /// An address outside the heap.
    pub fn address(&mut self, kind: Kind) -> Fallible<Value> {
        let (context, is_local) = (self.b.context(), !self.one_in(3));
        let (base, offset) = match (kind, self.words, self.roots.clone()) {
            (Kind::Root, _, Some((slot, roots))) if is_local => {
                let offset = self.one_of(&roots);
                (self.b.slot_address(slot)?, self.b.i64(offset.into())?)
            }
            (Kind::Root, ..) => {
                let first = self.b.binary_imm(BinaryOp::Add, context, offsets::ROOTS.into())?;
                (first, self.word_offset(GLOBAL_ROOTS as i32)?)
            }
            (Kind::Copy(size), Some(slot), _) if is_local && size <= 8 * FRAME_WORDS as u32 => {
                return self.b.slot_address(slot);
            }
            (Kind::Copy(_), ..) => (context, self.b.i64(offsets::WORDS.into())?),
            (_, Some(slot), _) if is_local => {
                (self.b.slot_address(slot)?, self.word_offset(FRAME_WORDS)?)
            }
            _ => (
                self.b.binary_imm(BinaryOp::Add, context, offsets::WORDS.into())?,
                self.word_offset(4)?,
            ),
        };
        if self.b.constant_of(offset) == Some(0) {
            Ok(base)
        } else {
            self.b.binary(BinaryOp::Add, base, offset)
        }
    }

    pub fn cursor(&mut self, bias: i32) -> Fallible<Value> {
        let (base, first, words) = match (self.rng.u8(..12), self.words) {
            (0, Some(slot)) => (self.b.slot_reference(slot)?, 0, FRAME_WORDS),
            (1, _) => {
                let words =
                    self.b.binary_imm(BinaryOp::Add, self.b.context(), offsets::WORDS.into())?;
                (self.b.unary(UnaryOp::IntToRef, words)?, 0, WORDS)
            }
            _ => (self.pick(Kind::Object)?, WORDS_AT, WORDS),
        };
        let offset = self.word_offset(words)?;
        if let Some(offset) = self.b.constant_of(offset).filter(|_| self.one_in(2)) {
            return self.b.binary_imm(
                BinaryOp::Offset,
                base,
                offset as i64 + i64::from(first + bias),
            );
        }
        let first = self.b.binary_imm(BinaryOp::Offset, base, (first + bias).into())?;
        self.b.binary(BinaryOp::Offset, first, offset)
    }

    /// A new value of a `kind` that holds references.
    pub fn reference(&mut self, kind: Kind) -> Fallible<Value> {
        match (kind, self.rng.u8(..4)) {
            (Kind::Object, 0 | 1) if !self.me.is_leaf => self.allocate(),
            (Kind::Object, _) => {
                let loaded = self.reference(Kind::Nullable)?;
                self.or_else(loaded, kind)
            }
            (Kind::Nullable, 0) if self.plan.kinds.contains(&Kind::Pair) => {
                let pair = self.pick(Kind::Pair)?;
                self.b.unary(one_of(self.rng, &[UnaryOp::Lane0, UnaryOp::Lane1]), pair)
            }
            (Kind::Nullable, _) => {
                let (_, (address, offset, class)) = self.reference_word()?;
                let access = self.promise(Access::BITS_64, class);
                self.b.load(Type::Ref, access, address, offset)
            }
            (Kind::Pair, 0) => {
                let (object, access) = (
                    self.pick(Kind::Object)?,
                    self.promise(Access::of(Type::Ref2), HEAP_REFERENCES),
                );
                self.b.load(Type::Ref2, access, object, 0)
            }
            (Kind::Pair, _) => {
                let (low, high) = (self.pick(Kind::Nullable)?, self.pick(Kind::Nullable)?);
                self.b.binary(BinaryOp::Pack, low, high)
            }
            (Kind::Cursor(bias), 0) => {
                let from = self.one_of(&[0, -WORDS_AT, FAR]);
                let other = self.pick(Kind::Cursor(from))?;
                let other =
                    if self.one_in(3) { self.b.unary(UnaryOp::Bitcast, other)? } else { other };
                self.b.binary_imm(BinaryOp::Offset, other, (bias - from).into())
            }
            (Kind::Cursor(bias), _) => self.cursor(bias),
            _ => self.cursor(0),
        }
    }

    pub fn plain_word(&mut self) -> Fallible<Place> {
        let place = match self.kind() {
            kind @ Kind::Cursor(bias) => (self.pick(kind)?, -bias, AliasClass::ANY),
            kind if kind.needs_collector() => {
                (self.pick(Kind::Object)?, WORDS_AT + 8 * self.rng.i32(0..2), HEAP_WORDS)
            }
            _ => (self.pick(Kind::Word)?, 0, OUTER_WORDS),
        };
        self.displace(place)
    }

    /// A word that holds a reference, and the object that it is in unless it is a root.
    fn reference_word(&mut self) -> Fallible<(Option<Value>, Place)> {
        let place = match self.one_in(3) {
            true => (self.pick(Kind::Root)?, 0, OUTER_REFERENCES),
            false => (self.pick(Kind::Object)?, 8 * self.rng.i32(0..2), HEAP_REFERENCES),
        };
        Ok(((place.2 == HEAP_REFERENCES).then_some(place.0), self.displace(place)?))
    }

    /// The write barrier for a store of `value`, if that is a reference which has gone into an `object`.
    pub fn barrier(
        &mut self,
        object: Option<Value>,
        (address, offset): (Value, i32),
        value: Value,
    ) -> Fallible {
        let (Some(heap), Some(object)) = (self.plan.barriers, object) else { return Ok(()) };
        match self.b.ty(value) {
            Type::Ref => heap.barrier(&mut self.b, object, address, offset, value),
            Type::Ref2 => {
                [(UnaryOp::Lane0, 0), (UnaryOp::Lane1, 8)].into_iter().try_for_each(|(lane, at)| {
                    let value = self.b.unary(lane, value)?;
                    heap.barrier(&mut self.b, object, address, offset + at, value)
                })
            }
            _ => Ok(()),
        }
    }

    pub fn load_from(&mut self, ty: Type, (address, offset, class): Place) -> Fallible<Value> {
        let (access, within) = self.access(ty, class);
        let access = if ty.is_int() && self.one_in(3) { access.signed() } else { access };
        self.b.load(ty, access, address, offset + within)
    }

    pub fn load(&mut self, ty: Type) -> Fallible<Value> {
        let place = self.plain_word()?;
        self.load_from(ty, place)
    }

    pub fn load_byte(
        &mut self,
        ty: Type,
        (address, offset, class): Place,
        byte: i32,
    ) -> Fallible<Value> {
        let access =
            if self.plan.has_classes { Access::BITS_8.in_class(class) } else { Access::BITS_8 };
        self.b.load(ty, access, address, offset + byte)
    }

    pub fn global(&mut self) -> i32 {
        offsets::WORDS + 8 * self.rng.i32(0..GLOBAL_WORDS as i32)
    }

    pub fn load_global(&mut self, ty: Type) -> Fallible<Value> {
        let offset = self.global();
        self.load_from(ty, (self.b.context(), offset, OUTER_WORDS))
    }

    pub fn store_global(&mut self, value: Value) -> Fallible {
        let offset = self.global();
        self.b.store(Access::of(self.b.ty(value)), self.b.context(), offset, value)
    }

    /// The number that `object` was given when it was allocated.
    pub fn serial(&mut self, object: Value) -> Fallible<Value> {
        let access = Access::BITS_64;
        let access = self.one_of(&[access, access.immutable(), access.immutable().speculatable()]);
        self.b.load(Type::I64, access, object, -(HEADER as i32))
    }

    /// A store, often of what was just there, and often with a load of the same word after it.
    pub fn store(&mut self) -> Fallible {
        match self.kind() {
            Kind::Object if self.plan.links_objects && !self.me.is_leaf && self.one_in(2) => {
                let (object, value) = (self.pick(Kind::Object)?, self.allocate()?);
                let field = 8 * self.rng.i32(0..2);
                let (address, offset, class) = self.displace((object, field, HEAP_REFERENCES))?;
                let access = self.promise(Access::BITS_64, class);
                self.b.store(access, address, offset, value)?;
                self.barrier(Some(object), (address, offset), value)
            }
            Kind::Pair => {
                let (object, pair) = (self.pick(Kind::Object)?, self.pick(Kind::Pair)?);
                let access = self.promise(Access::of(Type::Ref2), HEAP_REFERENCES);
                self.b.store(access, object, 0, pair)?;
                self.barrier(Some(object), (object, 0), pair)
            }
            Kind::Object | Kind::Nullable | Kind::Root => {
                let ((object, (address, offset, class)), value) =
                    (self.reference_word()?, self.pick(Kind::Nullable)?);
                let access = self.promise(Access::BITS_64, class);
                self.b.store(access, address, offset, value)?;
                self.barrier(object, (address, offset), value)
            }
            kind => {
                let place = self.plain_word()?;
                self.store_number(if matches!(kind, Kind::Number(_)) { kind } else { I64 }, place)
            }
        }
    }

    pub fn store_number(
        &mut self,
        kind: Kind,
        place @ (address, offset, class): Place,
    ) -> Fallible {
        let (ty, mut value) = (kind.ty(), self.pick(kind)?);
        let (access, within) = self.access(ty, class);
        if ty.is_int() && self.one_in(3) {
            let old = self.b.load(ty, access, address, offset + within)?;
            let op = self.one_of(&[
                BinaryOp::Add,
                BinaryOp::Sub,
                BinaryOp::And,
                BinaryOp::Or,
                BinaryOp::Xor,
            ]);
            value = self.b.binary(op, old, value)?;
        } else if ty.is_int() && self.one_in(8) {
            value = self.b.unary(UnaryOp::Bswap, value)?;
        }
        self.b.store(access, address, offset + within, value)?;
        if self.one_in(2) {
            if self.one_in(2) {
                self.store()?;
            }
            let kind = if self.one_in(3) { self.int_kind() } else { kind };
            let again = self.load_from(kind.ty(), place)?;
            self.scope.push((kind, again));
            self.absorb(kind, again)?;
        }
        Ok(())
    }

    /// A load that is safe only under its bounds check.
    pub fn indexed(&mut self) -> Fallible {
        let (index, is_heap) = (self.pick(I64)?, self.me.has_refs && self.one_in(2));
        let index =
            if self.one_in(2) { self.b.binary_imm(BinaryOp::And, index, 7)? } else { index };
        let base = if is_heap { self.pick(Kind::Object)? } else { self.b.context() };
        let is_inside = self.b.compare_imm(Condition::Ult, index, WORDS.into())?;
        let element = self.only_if(is_inside, index, |body| {
            let offset = body.b.binary_imm(BinaryOp::Mul, index, 8)?;
            let place = match is_heap {
                true => (body.b.binary(BinaryOp::Offset, base, offset)?, WORDS_AT, HEAP_WORDS),
                false => (body.b.binary(BinaryOp::Add, base, offset)?, offsets::WORDS, OUTER_WORDS),
            };
            let place = body.displace(place)?;
            body.load_from(Type::I64, place)
        })?;
        self.scope.push((I64, element));
        self.absorb(I64, element)
    }

    pub fn atomic(&mut self) -> Fallible {
        if self.one_in(6) {
            return self.b.fence();
        }
        let kind =
            if self.me.has_refs && self.one_in(4) { Kind::Nullable } else { self.int_kind() };
        let is_reference = kind == Kind::Nullable;
        let (object, (base, offset, class)) =
            if is_reference { self.reference_word()? } else { (None, self.plain_word()?) };
        let op = if self.b.ty(base) == Type::Ref { BinaryOp::Offset } else { BinaryOp::Add };
        let address = self.b.binary_imm(op, base, offset.into())?;
        let (access, operand) = (self.promise(Access::of(kind.ty()), class), self.pick(kind)?);
        let old = match self.rng.u8(..4) {
            0 => {
                let expected = if self.one_in(2) {
                    self.pick(kind)
                } else {
                    self.b.load(kind.ty(), access, address, 0)
                }?;
                self.b.compare_exchange(access, address, expected, operand)?
            }
            _ if is_reference => self.b.atomic(AtomicOp::Exchange, access, address, operand)?,
            _ => self.b.atomic(one_of(self.rng, AtomicOp::ALL), access, address, operand)?,
        };
        self.scope.push((kind, old));
        self.barrier(object, (address, 0), operand)
    }

    /// Loads a root as a number, which is wrong if the load moves across a poll.
    fn decode_root(&mut self) -> Fallible {
        let (root, access) =
            (self.pick(Kind::Root)?, self.promise(Access::BITS_64, OUTER_REFERENCES));
        let raw = self.b.load(Type::I64, access, root, 0)?;
        let address = self.b.binary_imm(BinaryOp::And, raw, i64::MAX)?;
        let reference = self.b.unary(UnaryOp::IntToRef, address)?;
        self.scope.push((Kind::Nullable, reference));
        Ok(())
    }

    /// A use of an object's present address, which is wrong if the cast is merged with an earlier one.
    pub fn through_integer(&mut self) -> Fallible {
        if !self.me.has_refs {
            return Ok(());
        }
        if self.plan.has_encoded_references && self.one_in(2) {
            return self.decode_root();
        }
        let object = self.pick(Kind::Object)?;
        let address = self.b.unary(UnaryOp::RefToInt, object)?;
        let (kind, value) = match self.rng.u8(..3) {
            0 => (Kind::Object, self.b.unary(UnaryOp::IntToRef, address)?),
            1 => (I64, self.b.load(Type::I64, Access::BITS_64, address, -(HEADER as i32))?),
            _ => {
                let offset = self.word_offset(WORDS)?;
                let inside = self.b.binary(BinaryOp::Offset, object, offset)?;
                let inside = self.b.unary(UnaryOp::RefToInt, inside)?;
                (I64, self.b.binary(BinaryOp::Sub, inside, address)?)
            }
        };
        self.scope.push((kind, value));
        Ok(())
    }
}
