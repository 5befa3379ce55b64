//! The instructions that need no frame, but only their operands. Compiled code also comes here, for
//! whatever it does not do inline.

use alloc::format;
use core::fmt;

use stillpoint_runtime::Trap;

use crate::bytecode::{Comparison, Name, Op, Operator};
use crate::classes::{CLASS, FIRST_FIELD, Member};
use crate::profile::{CACHE_LINES, Selector, Site, Stability};
use crate::value::{Kind, Object, Tag, Value};
use crate::vm::Vm;

type Done<T = ()> = Result<T, Trap>;

impl Vm<'_> {
    /// Replaces the operands of `op` by its result, and notes in `site` what they were.
    pub(crate) fn execute(&self, op: Op, site: &Site) -> Done {
        let stack = &self.stack;
        let result = match op {
            Op::Not => (!stack.peek(0).is_truthy()).into(),
            Op::Negate => match stack.peek(0).as_number() {
                Some(number) => (-number).into(),
                None => return Err(self.error(format_args!("Operand must be a number."))),
            },
            Op::Add if self.top_strings(site).is_some() => return self.concatenate(),
            Op::Add => {
                let (a, b) = self.top_numbers("two numbers or two strings")?;
                site.has_numbers.set(true);
                (a + b).into()
            }
            Op::Arithmetic(op) => match (op, self.top_numbers("numbers")?) {
                (Operator::Subtract, (a, b)) => (a - b).into(),
                (Operator::Multiply, (a, b)) => (a * b).into(),
                (Operator::Divide, (a, b)) => (a / b).into(),
            },
            Op::Compare(comparison) => match (comparison, self.top_numbers("numbers")?) {
                (Comparison::Less, (a, b)) => (a < b).into(),
                (Comparison::LessOrEqual, (a, b)) => (a <= b).into(),
                (Comparison::Greater, (a, b)) => (a > b).into(),
                (Comparison::GreaterOrEqual, (a, b)) => (a >= b).into(),
            },
            Op::Equal => match (self.top_strings(site), stack.peek(1).as_number()) {
                (Some((a, b)), _) => self.are_equal_strings(a, b).into(),
                (_, Some(a)) => (stack.peek(0).as_number() == Some(a)).into(),
                _ => (stack.peek(1) == stack.peek(0)).into(),
            },
            Op::Print => {
                let printed = self.print(stack.peek(0)).and_then(|()| self.platform.write("\n"));
                printed.map_err(|_| self.error(format_args!("Could not write the output.")))?;
                Value::NIL
            }
            Op::NewCell => return self.gather(Tag::RECORD, 1),
            Op::GetCell => stack.object(0).get(1),
            Op::SetCell => {
                self.store(stack.object(0), 1, stack.peek(1));
                stack.peek(1)
            }
            Op::GetGlobal(name) | Op::SetGlobal(name)
                if self.globals[name].get() == Value::ABSENT =>
            {
                return Err(self.undefined("variable", name));
            }
            Op::GetGlobal(name) => self.globals[name].get(),
            Op::SetGlobal(name) | Op::DefineGlobal(name) => {
                self.set_global(name, stack.peek(0));
                stack.peek(0)
            }
            Op::GetProperty(name) => return self.get_property(name, site),
            Op::SetProperty(name) => self.set_property(name, site)?,
            Op::GetSuper(name) => return self.bind(self.pop_super_method(name, site)?),
            Op::Call(arguments) => return self.call(arguments, Some(site)),
            Op::Invoke(name, arguments) => return self.invoke(name, arguments, site),
            Op::InvokeSuper(name, arguments) => {
                return self.call_method(self.pop_super_method(name, site)?, arguments);
            }
            Op::Closure(function) => {
                let captures = self.program.functions[function].captures;
                return self.gather(Tag::new(Kind::Closure, function), captures);
            }
            Op::Class(index) => self.make_class(index)?,
            _ => unreachable!("{op:?} works on its frame"),
        };
        stack.replace(self.program.operand_count(op), result);
        Ok(())
    }

    fn top_numbers(&self, wanted: &str) -> Done<(f64, f64)> {
        let numbers = self.stack.peek(1).as_number().zip(self.stack.peek(0).as_number());
        numbers.ok_or_else(|| self.error(format_args!("Operands must be {wanted}.")))
    }

    fn top_strings(&self, site: &Site) -> Option<(Object, Object)> {
        let [a, b] = [1, 0].map(|depth| self.stack.peek(depth).as_kind(Kind::String));
        a.zip(b).inspect(|_| site.note_tag(Tag::STRING))
    }

    fn undefined(&self, what: &str, name: Name) -> Trap {
        self.error(format_args!("Undefined {what} '{}'.", self.program.names[name]))
    }

    pub(crate) fn set_global(&self, name: Name, value: Value) {
        let before = self.stabilities[name].get();
        let after = before.after(self.globals[name].replace(value), value);
        self.stabilities[name].set(after);
        if after != before && before != Stability::Undefined {
            self.invalidate_code(|code| code.assumptions.contains(&name));
        }
    }

    /// Finds a property, and tells the site and the cache.
    pub(crate) fn look_up(&self, instance: Object, name: Name, site: &Site) -> Member {
        let (shape, classes) = (instance.tag(), self.classes.borrow());
        site.note_tag(shape);
        let member = classes.member(shape, name);
        let (selector, word) = match member {
            Member::Field(word) => (Selector::field(name), word),
            Member::Method(method) if classes.shape(shape).spilled() == 0 => {
                (Selector::method(name), method.word)
            }
            _ => return member,
        };
        let line = &self.cache[(selector.first_line() + shape.index()) % CACHE_LINES];
        line.key.set(selector.key_bits() | u64::from(shape.0));
        line.offset.set((word * size_of::<Value>()) as u64);
        member
    }

    fn class_of(&self, instance: Object) -> Object {
        let next = instance.child(CLASS);
        if next.tag() == Tag::RECORD { next.child(CLASS) } else { next }
    }

    /// A field's value, or a method's closure.
    pub(crate) fn read_member(&self, instance: Object, member: Member, name: Name) -> Done<Value> {
        match member {
            Member::Field(word) => Ok(instance.get(word)),
            Member::Spilled(word) => Ok(instance.child(CLASS).get(word)),
            Member::Method(method) => Ok(self.class_of(instance).get(method.word)),
            Member::Missing => Err(self.undefined("property", name)),
        }
    }

    fn get_property(&self, name: Name, site: &Site) -> Done {
        let Some(instance) = self.stack.peek(0).as_kind(Kind::Instance) else {
            return Err(self.error(format_args!("Only instances have properties.")));
        };
        let member = self.look_up(instance, name, site);
        let value = self.read_member(instance, member, name)?;
        match (member, value.as_object()) {
            (Member::Method(_), Some(closure)) => self.bind(closure)?,
            _ => self.stack.replace(1, value),
        }
        Ok(())
    }

    /// Replaces the receiver by a bound method.
    fn bind(&self, closure: Object) -> Done {
        self.stack.push(closure.into());
        self.gather(Tag::new(Kind::BoundMethod, closure.tag().index()), 2)
    }

    /// Pops a superclass, and gives the closure of its method.
    fn pop_super_method(&self, name: Name, site: &Site) -> Done<Object> {
        let class = self.stack.object(0);
        self.stack.pop();
        site.note_tag(class.tag());
        let method = self.classes.borrow().method(class.tag(), name);
        Ok(class.child(method.ok_or_else(|| self.undefined("property", name))?.word))
    }

    fn set_property(&self, name: Name, site: &Site) -> Done<Value> {
        let Some(instance) = self.stack.peek(1).as_kind(Kind::Instance) else {
            return Err(self.error(format_args!("Only instances have fields.")));
        };
        let member = match self.look_up(instance, name, site) {
            Member::Method(_) | Member::Missing => self.add_field(name)?,
            field => field,
        };
        let (instance, value) = (self.stack.object(1), self.stack.peek(0));
        match member {
            Member::Field(word) => self.store(instance, word, value),
            Member::Spilled(word) => self.store(instance.child(CLASS), word, value),
            _ => unreachable!("the field has been added"),
        }
        Ok(value)
    }

    /// Gives one more field to the instance that is under the top value.
    fn add_field(&self, name: Name) -> Done<Member> {
        let mut classes = self.classes.borrow_mut();
        let shape = classes.add_field(self.stack.object(1).tag(), name)?;
        let member = classes.member(shape, name);
        if let Member::Spilled(last) = member {
            let record = self.allocate(Tag::RECORD, last + 1)?;
            let instance = self.stack.object(1);
            self.store(record, CLASS, self.class_of(instance).into());
            (FIRST_FIELD..last)
                .for_each(|it| self.store(record, it, instance.child(CLASS).get(it)));
            self.store(instance, CLASS, record.into());
        }
        self.stack.object(1).set_tag(shape);
        Ok(member)
    }

    fn make_class(&self, index: usize) -> Done<Value> {
        let (declaration, mut classes) = (&self.program.classes[index], self.classes.borrow_mut());
        let superclass = match declaration.has_superclass.then(|| self.stack.peek(0).tag()) {
            None => None,
            Some(Some(tag)) if tag.kind() == Kind::Class => Some(tag),
            Some(_) => return Err(self.error(format_args!("Superclass must be a class."))),
        };
        let tag = classes.declare((index, declaration), superclass)?;
        let methods = &classes.class(tag).methods;
        let class = self.allocate(tag, 1 + methods.len())?;
        for word in 1..=superclass.map_or(0, |tag| classes.class(tag).methods.len()) {
            self.store(class, word, self.stack.object(0).get(word));
        }
        let first = self.stack.len() - self.program.operand_count(Op::Class(index));
        for ((name, _), closure) in declaration.methods.iter().zip(first..) {
            self.store(class, methods[name].word, self.stack.get(closure));
        }
        Ok(class.into())
    }

    fn print(&self, value: Value) -> fmt::Result {
        let (write, classes) = (|text: &str| self.platform.write(text), self.classes.borrow());
        let Some(object) = value.as_object() else {
            return match (value, value.as_number()) {
                (_, Some(number)) if number.is_nan() => write("nan"),
                (_, Some(number)) => write(&format!("{number}")),
                (Value::NIL, _) => write("nil"),
                _ => write(if value.is_truthy() { "true" } else { "false" }),
            };
        };
        let (tag, names) = (object.tag(), &self.program.names);
        match tag.kind() {
            Kind::String => self.scratch.borrow_mut().pieces(object).try_for_each(write),
            Kind::Clock => write("<native fn>"),
            Kind::Closure | Kind::BoundMethod => {
                let name = self.program.functions[tag.index()].name;
                write(&format!("<fn {}>", names[name.expect("the script is no value")]))
            }
            Kind::Class => write(&names[classes.class(tag).name]),
            Kind::Instance => {
                write(&format!("{} instance", names[classes.class(classes.shape(tag).class).name]))
            }
            Kind::Record => unreachable!("a script never holds a record"),
        }
    }
}
