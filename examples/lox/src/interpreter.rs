//! The interpreter: frames, jumps and calls. It is plain rather than fast, since whatever runs often is
//! compiled. A call of the script is a call in Rust, so interpreted and compiled frames can nest freely.

use stillpoint_runtime::Trap;

use crate::bytecode::{FunctionId, INIT, Name, Op};
use crate::classes::{CLASS, FIRST_FIELD, Member};
use crate::jit::{Outcome, Start};
use crate::profile::Site;
use crate::value::{Kind, Object, Tag};
use crate::vm::Vm;

impl Vm<'_> {
    /// Runs a function whose frame starts at `base`, and leaves its result in place of that frame.
    pub(crate) fn enter(&self, function: FunctionId, base: usize) -> Result<(), Trap> {
        self.safepoint()?;
        match self.run_compiled(Start { function, head: None }, base)? {
            Outcome::Returned => Ok(()),
            Outcome::NotCompiled | Outcome::GoOnAt(_) => self.interpret(function, base, 0),
        }
    }

    /// The same in the interpreter, from the instruction at `pc`.
    pub(crate) fn interpret(&self, id: FunctionId, base: usize, mut pc: usize) -> Result<(), Trap> {
        let (function, profile) = (&self.program.functions[id], &self.profiles[id]);
        let stack = &self.stack;
        if self.stack_left() == 0 {
            return Err(Trap::StackOverflow);
        }
        // No instruction leaves more than one value, or needs more than one other meanwhile.
        self.reserve(function.code.len() + 1)?;
        loop {
            let (at, site) = (pc, &profile.sites[pc]);
            let trace = |_: &Trap| self.add_to_trace(id, at);
            pc += 1;
            match function.code[at] {
                Op::Constant(value) => stack.push(value),
                Op::Pop => _ = stack.pop(),
                Op::GetLocal(slot) => stack.push(stack.get(base + slot)),
                Op::SetLocal(slot) => stack.set(base + slot, stack.peek(0)),
                Op::GetCapture(word) => {
                    let closure = stack.get(base + function.closure_slot()).as_object();
                    stack.push(closure.expect("a frame has its closure").get(word));
                }
                Op::Jump(distance) => pc = at + distance,
                Op::JumpIfFalse(distance) => {
                    if !stack.pop().is_truthy() {
                        pc = at + distance;
                    }
                }
                Op::ShortCircuit(truth, distance) => match stack.peek(0).is_truthy() == truth {
                    true => pc = at + distance,
                    false => _ = stack.pop(),
                },
                Op::Loop(_) => {
                    self.safepoint().inspect_err(trace)?;
                    site.note_frame((base..stack.len()).map(|index| stack.get(index)));
                    profile.entry.heat.update(|heat| heat + 1);
                    match self.run_compiled(Start { function: id, head: Some(at) }, base)? {
                        Outcome::NotCompiled => {}
                        Outcome::Returned => return Ok(()),
                        Outcome::GoOnAt(next) => pc = next,
                    }
                }
                Op::Repeat(distance) => pc = at - distance,
                Op::Return => {
                    stack.replace(stack.len() - base, stack.peek(0));
                    return Ok(());
                }
                Op::Call(arguments) => self.call(arguments, Some(site)).inspect_err(trace)?,
                op => self.execute(op, site).inspect_err(trace)?,
            }
        }
    }

    /// Calls the value that is under so many `arguments`.
    pub(crate) fn call(&self, arguments: usize, site: Option<&Site>) -> Result<(), Trap> {
        let base = self.stack.len() - 1 - arguments;
        let not_callable = || self.error(format_args!("Can only call functions and classes."));
        let callee = self.stack.get(base).as_object().ok_or_else(not_callable)?;
        let tag = callee.tag();
        if let Some(site) = site {
            site.note_tag(tag);
        }
        match tag.kind() {
            Kind::Closure => {
                self.check_arity(self.program.functions[tag.index()].arity, arguments)?;
                self.enter(tag.index(), base)
            }
            Kind::BoundMethod => {
                self.stack.set(base, callee.get(1));
                self.call_method(callee.child(2), arguments)
            }
            Kind::Class => self.construct(tag, arguments),
            Kind::Clock => {
                self.check_arity(0, arguments)?;
                // A NaN from outside could have any bits, and so pass for a pointer.
                self.stack.replace(1, self.platform.clock().max(0.0).into());
                Ok(())
            }
            Kind::String | Kind::Record | Kind::Instance => Err(not_callable()),
        }
    }

    fn check_arity(&self, arity: usize, arguments: usize) -> Result<(), Trap> {
        match arity == arguments {
            true => Ok(()),
            false => {
                Err(self.error(format_args!("Expected {arity} arguments but got {arguments}.")))
            }
        }
    }

    /// The receiver is under the arguments.
    pub(crate) fn call_method(&self, closure: Object, arguments: usize) -> Result<(), Trap> {
        let (function, base) = (closure.tag().index(), self.stack.len() - 1 - arguments);
        self.check_arity(self.program.functions[function].arity, arguments)?;
        self.stack.push(closure.into());
        self.enter(function, base)
    }

    fn construct(&self, class: Tag, arguments: usize) -> Result<(), Trap> {
        let classes = self.classes.borrow();
        let (shape, init) = (classes.class(class).empty_shape, classes.method(class, INIT));
        let instance = self.allocate(shape, FIRST_FIELD + classes.shape(shape).capacity)?;
        drop(classes);
        let class = self.stack.object(arguments);
        self.store(instance, CLASS, class.into());
        self.stack.set(self.stack.len() - 1 - arguments, instance.into());
        match init {
            Some(init) => self.call_method(class.child(init.word), arguments),
            None => self.check_arity(0, arguments),
        }
    }

    pub(crate) fn invoke(&self, name: Name, arguments: usize, site: &Site) -> Result<(), Trap> {
        let receiver = self.stack.peek(arguments).as_kind(Kind::Instance);
        let receiver =
            receiver.ok_or_else(|| self.error(format_args!("Only instances have methods.")))?;
        let member = self.look_up(receiver, name, site);
        let value = self.read_member(receiver, member, name)?;
        if let (Member::Method(_), Some(closure)) = (member, value.as_object()) {
            return self.call_method(closure, arguments);
        }
        self.stack.set(self.stack.len() - 1 - arguments, value);
        self.call(arguments, None)
    }
}
