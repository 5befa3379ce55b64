//! Allocation, variables and properties.

use alloc::vec;
use alloc::vec::Vec;
use core::mem::offset_of;

use stillpoint_codegen::Fallible;
use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Offset, Or, Shr};
use stillpoint_codegen::ir::Condition::Eq;
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{
    Access, AliasClass, Builder, Declaration, Func, UnaryOp, Value as Ssa,
};

use super::deopt::Form;
use super::state::{Operand, Path};
use super::translate::Translator;
use crate::bytecode::{FunctionId, Name};
use crate::classes::{CLASS, Member, Method};
use crate::profile::{CACHE_LINES, CacheLine, MAX_TAGS, Selector, Stability};
use crate::value::{Kind, Tag, Value};
use crate::vm::LAYOUTS;

/// The most values in a closure that is made inline.
const MAX_CAPTURES: usize = 32;

// Alias classes tell the optimiser which loads a store leaves valid.
pub const TAG: Access = Access::BITS_32.in_class(AliasClass(2));
pub const STRING: AliasClass = AliasClass(3);
const CELL: Access = Access::BITS_64.in_class(AliasClass(4));
/// What only Rust changes, and so stays the same between calls: the cache, the entry points, and the word
/// that leads from an instance to its class.
pub const ENGINE: Access = Access::BITS_64.in_class(AliasClass(5));
/// The words of closures, bound methods and classes.
pub const FIXED: Access = ENGINE.immutable();

/// The fields and the global with this name. The optimiser tells 64 classes apart.
fn named(name: Name) -> Access {
    Access::BITS_64.in_class(AliasClass(6 + (name % 58) as u16))
}

pub fn offset(word: usize) -> i32 {
    (word * size_of::<Value>()) as i32
}

/// Allocation.
impl Translator<'_, '_, '_> {
    /// The function that makes an object from its tag and `count` values. Because it is declared a
    /// constructor, the opt tier leaves out the objects that do not escape.
    fn constructor(&mut self, count: usize) -> Fallible<Func> {
        if let Some(&known) = self.constructors.get(&count) {
            return Ok(known);
        }
        let module = self.b.module();
        let params = [vec![I32.into()], vec![Ref.into(); count]].concat();
        let signature = module.add_signature(&params, &[Ref])?;
        let mut declaration = Declaration::new(signature).with_strategy(self.strategy);
        (declaration.constructor, declaration.internal, declaration.no_polls) =
            (Some(0), true, true);
        let constructor = module.declare("new", declaration)?;

        let mut b = Builder::new(module, constructor)?;
        let size = b.i64(offset(1 + count).into())?;
        let object = self.emitter.allocate(&mut b, size, 0, &LAYOUTS[0])?;
        for word in 0..=count {
            let value = b.params(b.entry())[word];
            b.store(Access::of(b.ty(value)), object, offset(word), value)?;
        }
        b.ret(&[object])?;
        b.finish()?;
        self.constructors.insert(count, constructor);
        Ok(constructor)
    }

    pub fn allocate(&mut self, tag: Tag, values: &[Ssa]) -> Fallible<Operand> {
        let constructor = self.constructor(values.len())?;
        let arguments = [&[self.b.i32(tag.0 as i32)?], values].concat();
        let call = self.b.call(constructor, &arguments)?;
        let object = self.b.result(call, 0);
        self.state.tags.push((object, tag));
        self.state.fresh = Some(object);
        Ok(Form::Word.of(object))
    }

    /// Replaces the top `count` operands by an object that holds them.
    pub fn gather(&mut self, tag: Tag, count: usize) -> Fallible {
        let values = self.words(count)?;
        self.allocate(tag, &values).map(|object| self.replace(count, object))
    }

    pub fn closure(&mut self, function: FunctionId) -> Fallible {
        match self.vm.program.functions[function].captures {
            count @ ..=MAX_CAPTURES => self.gather(Tag::new(Kind::Closure, function), count),
            _ => self.execute_in_rust(),
        }
    }

    /// Stores `value` at `offset` after `slot`, which is in `object`.
    fn store(
        &mut self,
        access: Access,
        object: Ssa,
        (slot, offset): (Ssa, i32),
        value: Operand,
    ) -> Fallible {
        let word = self.word(value)?;
        self.b.store(access, slot, offset, word)?;
        let may_be_young = value.form == Form::Word && self.b.constant_of(word).is_none();
        if may_be_young && self.state.fresh != Some(object) {
            self.emitter.barrier(&mut self.b, object, slot, offset, word)?;
        }
        Ok(())
    }
}

/// Variables.
impl Translator<'_, '_, '_> {
    pub fn get_capture(&mut self, word: usize) -> Fallible {
        let place = self.here();
        let slot = place.base + self.vm.program.functions[place.function].closure_slot();
        let value = self.b.load(Ref, FIXED, self.state.stack[slot].ssa, offset(word))?;
        self.push(Form::Word.of(value));
        Ok(())
    }

    pub fn get_cell(&mut self) -> Fallible {
        let value = self.b.load(Ref, CELL, self.peek(0).ssa, offset(1))?;
        self.replace(1, Form::Word.of(value));
        Ok(())
    }

    pub fn set_cell(&mut self) -> Fallible {
        let cell = self.peek(0).ssa;
        self.pop(1);
        self.store(CELL, cell, (cell, offset(1)), self.peek(0))
    }

    pub fn address_of<T>(&mut self, place: *const T) -> Fallible<Ssa> {
        self.b.i64(place.expose_provenance() as i64)
    }

    pub fn get_global(&mut self, name: Name) -> Fallible {
        let (global, stability) = (&self.vm.globals[name], self.vm.stabilities[name].get());
        if stability == Stability::Undefined {
            return self.unexplored();
        }
        self.assumptions.extend((stability != Stability::Anything).then_some(name));
        let address = self.address_of(global)?;
        let loaded = Form::Word.of(self.b.load(Ref, named(name), address, 0)?);
        let value = match (stability, global.get().tag()) {
            (Stability::Number, _) => Form::Number.of(self.unbox(loaded)?),
            (Stability::Constant, _) if !self.vm.may_move(global.get()) => {
                self.constant(global.get())?
            }
            // The object moves, so the code cannot hold its address. But it can know its tag.
            (Stability::Constant, Some(tag)) if tag.kind() != Kind::Instance => {
                self.state.tags.push((loaded.ssa, tag));
                loaded
            }
            _ => loaded,
        };
        self.push(value);
        Ok(())
    }

    pub fn set_global(&mut self, name: Name) -> Fallible {
        match self.vm.stabilities[name].get() {
            Stability::Undefined | Stability::Constant => return self.unexplored(),
            Stability::Number => _ = self.expect_number(self.peek(0))?,
            Stability::Anything => {}
        }
        // The collector scans all globals each time, so they have no barrier.
        let (address, value) = (self.address_of(&self.vm.globals[name])?, self.word_at(0)?);
        self.b.store(named(name), address, 0, value)
    }
}

/// Properties.
impl Translator<'_, '_, '_> {
    /// Compiles `case` for each tag that the operand at `depth` has had. If those are too many, it compiles
    /// `general` instead.
    pub fn dispatch(
        &mut self,
        depth: usize,
        case: impl Fn(&mut Self, Tag) -> Fallible,
        general: impl FnOnce(&mut Self) -> Fallible,
    ) -> Fallible {
        let (operand, tags) = (self.peek(depth), self.site().tags.borrow());
        let (last, others) = match (self.known_tag(operand), tags.split_last()) {
            (Some(tag), seen) if seen.is_some() || self.is_wary => return case(self, tag),
            (_, None) => return self.unexplored(),
            // It is an error.
            _ if operand.form != Form::Word || self.b.constant_of(operand.ssa).is_some() => {
                return self.exit();
            }
            _ if tags.len() > MAX_TAGS => return general(self),
            (_, Some(split)) => split,
        };
        let actual = self.expect_object(operand)?;
        let (mut done, cases) = (Vec::new(), self.cases);
        self.cases *= tags.len();
        for &tag in others {
            let is_this = self.b.compare_imm(Eq, actual, tag.0.into())?;
            let other = self.fork(is_this)?;
            self.state.tags.push((operand.ssa, tag));
            case(self, tag)?;
            done.extend(self.suspend());
            self.resume(other);
        }
        let is_last = self.b.compare_imm(Eq, actual, last.0.into())?;
        self.guard(is_last)?;
        self.state.tags.push((operand.ssa, *last));
        case(self, *last)?;
        self.cases = cases;
        self.merge(done)
    }

    pub fn member(&self, tag: Tag, name: Name) -> Member {
        match tag.kind() {
            Kind::Instance => self.vm.classes.borrow().member(tag, name),
            _ => Member::Missing,
        }
    }

    /// The closure of a method of `instance`, which has this shape.
    pub fn method_closure(&mut self, instance: Ssa, shape: Tag, method: Method) -> Fallible<Ssa> {
        let mut class = self.b.load(Ref, ENGINE, instance, offset(CLASS))?;
        if self.vm.classes.borrow().shape(shape).spilled() != 0 {
            class = self.b.load(Ref, ENGINE, class, offset(CLASS))?;
        }
        self.b.load(Ref, FIXED, class, offset(method.word))
    }

    /// The object and the offset at which a field of `instance` is, unless `member` is no field.
    fn field(&mut self, instance: Ssa, member: Member) -> Fallible<Option<(Ssa, i32)>> {
        Ok(match member {
            Member::Field(word) => Some((instance, offset(word))),
            Member::Spilled(word) => {
                Some((self.b.load(Ref, ENGINE, instance, offset(CLASS))?, offset(word)))
            }
            Member::Method(_) | Member::Missing => None,
        })
    }

    pub fn load_field(
        &mut self,
        instance: Ssa,
        member: Member,
        name: Name,
    ) -> Fallible<Option<Ssa>> {
        let field = self.field(instance, member)?;
        field.map(|(object, offset)| self.b.load(Ref, named(name), object, offset)).transpose()
    }

    /// The offset that the cache has for the operand at `depth`. If it has none, the code takes `slow`.
    pub fn probe_cache(&mut self, depth: usize, selector: Selector, slow: &Path) -> Fallible<Ssa> {
        let tag = self.expect_object(self.peek(depth))?;
        let (lines, b) = (self.address_of(self.vm.cache.as_ptr())?, &mut self.b);
        let tag = b.unary(UnaryOp::Zext, tag)?;
        let shape = b.binary_imm(Shr, tag, Tag::KIND_BITS.into())?;
        let index = b.binary_imm(Add, shape, selector.first_line() as i64)?;
        let index = b.binary_imm(And, index, CACHE_LINES as i64 - 1)?;
        let distance = b.binary_imm(Mul, index, size_of::<CacheLine>() as i64)?;
        let line = b.binary(Add, lines, distance)?;
        let key = b.load(I64, ENGINE, line, offset_of!(CacheLine, key) as i32)?;
        let wanted = b.binary_imm(Or, tag, selector.key_bits() as i64)?;
        let is_hit = b.compare(Eq, key, wanted)?;
        self.require(is_hit, slow)?;
        self.b.load(I64, ENGINE, line, offset_of!(CacheLine, offset) as i32)
    }

    /// The address of a field of the operand at `depth`, by way of the cache.
    fn cached_field(&mut self, depth: usize, name: Name, slow: &Path) -> Fallible<Ssa> {
        let offset = self.probe_cache(depth, Selector::field(name), slow)?;
        self.b.binary(Offset, self.peek(depth).ssa, offset)
    }

    pub fn get_property(&mut self, name: Name) -> Fallible {
        let instance = self.peek(0).ssa;
        let case = |t: &mut Self, shape| {
            let member = t.member(shape, name);
            let result = match (t.load_field(instance, member, name)?, member) {
                (Some(value), _) => Form::Word.of(value),
                (_, Member::Method(method)) => {
                    let closure = t.method_closure(instance, shape, method)?;
                    t.allocate(Tag::new(Kind::BoundMethod, method.function), &[instance, closure])?
                }
                _ => return t.exit(),
            };
            t.replace(1, result);
            Ok(())
        };
        self.dispatch(0, case, |t| {
            t.or_in_rust(|t, slow| {
                let field = t.cached_field(0, name, slow)?;
                let value = t.b.load(Ref, named(name), field, 0)?;
                t.replace(1, Form::Word.of(value));
                Ok(())
            })
        })
    }

    pub fn set_property(&mut self, name: Name) -> Fallible {
        let (instance, value) = (self.peek(1).ssa, self.peek(0));
        let case = |t: &mut Self, shape: Tag| {
            if shape.kind() != Kind::Instance {
                return t.exit();
            }
            let mut field = t.field(instance, t.member(shape, name))?;
            if field.is_none() {
                let Some(next) = t.vm.classes.borrow().transition(shape, name) else {
                    return t.unexplored();
                };
                let Member::Field(word) = t.member(next, name) else { return t.execute_in_rust() };
                t.change_shape(instance, shape, next)?;
                field = Some((instance, offset(word)));
            }
            let field = field.expect("it was there, or has been added");
            t.replace(2, value);
            t.store(named(name), field.0, field, value)
        };
        self.dispatch(1, case, |t| {
            t.or_in_rust(|t, slow| {
                let field = t.cached_field(1, name, slow)?;
                t.replace(2, value);
                t.store(named(name), instance, (field, 0), value)
            })
        })
    }

    fn change_shape(&mut self, instance: Ssa, from: Tag, to: Tag) -> Fallible {
        // Any other word with that shape may point at the same instance.
        self.state.tags.retain(|&(_, tag)| tag != from);
        self.state.tags.push((instance, to));
        let tag = self.b.i32(to.0 as i32)?;
        self.b.store(TAG, instance, 0, tag)
    }
}
