//! From bytecode to IR, in one walk that follows the stack of values.
//!
//! Each instruction is compiled for what the interpreter has seen it get, behind guards. One that has never
//! run is a side exit. The translator keeps numbers unboxed and inlines calls, since only it knows the
//! language. It emits every other check plainly, and leaves it to the opt tier to remove or hoist.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;
use core::mem::offset_of;

use stillpoint_codegen::Fallible;
use stillpoint_codegen::ir::{Block, Builder, Declaration, Func, Gc, Module, Slot, Strategy, Type};
use stillpoint_runtime::heap::Emitter;

use super::Start;
use super::deopt::{DeoptTables, Form, Place};
use super::imports::Imports;
use super::state::{NOWHERE, Path, State};
use crate::bytecode::{Name, Op};
use crate::profile::Site;
use crate::value::{TAGS, Tag, Value};
use crate::vm::Vm;

const CONFIDENT_COMPILES: u64 = 3;

pub struct Translator<'t, 'v, 'a> {
    pub vm: &'v Vm<'a>,
    pub b: Builder<'t, 'a>,
    pub start: Start,
    /// Whether this code has been compiled so often that a guess is better than one more side exit at an
    /// instruction that has not run yet.
    pub is_wary: bool,
    /// The function that is being built.
    pub main: Func,
    pub strategy: Gc,
    pub imports: Imports,
    pub emitter: Emitter,
    /// By the number of words: the constructors of objects, and the slots that pass operands to Rust.
    pub constructors: BTreeMap<usize, Func>,
    pub operand_slots: BTreeMap<usize, Slot>,

    pub state: State,
    /// Whether there is a current path, which `state` is of.
    pub is_reachable: bool,
    /// The index in `tables` of the current instruction.
    pub place: usize,
    /// Among how many cases the polymorphic calls that are being inlined have divided the runs of this path.
    pub cases: usize,
    pub tables: DeoptTables,
    pub saved_values: usize,
    pub assumptions: BTreeSet<Name>,
}

/// The head of a loop, with the slots that are its parameters.
struct Head {
    block: Block,
    params: Vec<(usize, Form)>,
}

impl<'t, 'v, 'a> Translator<'t, 'v, 'a> {
    /// Adds to `module` the code from `start` on, for a frame of so many `slots`.
    pub fn run(
        vm: &'v Vm<'a>,
        module: &'t mut Module<'a>,
        start: Start,
        slots: usize,
    ) -> Fallible<(Func, DeoptTables, BTreeSet<Name>)> {
        let mut strategy = Strategy::default();
        (strategy.tags, strategy.invalidation) = (TAGS, true);
        (strategy.encoded_references, strategy.entry_polls) = (false, false);
        let strategy = module.add_strategy(strategy)?;
        let signature = module.add_signature(&vec![Type::Ref.into(); slots], &[Type::Ref])?;
        let main = module.declare("main", Declaration::new(signature).with_strategy(strategy))?;
        let mut t = Translator {
            vm,
            start,
            is_wary: vm.entry_point(start).compiles.get() > CONFIDENT_COMPILES,
            main,
            strategy,
            imports: Imports::declare(module)?,
            emitter: Emitter::new(module, offset_of!(Vm<'_>, heap) as i32)?.with_tags(TAGS),
            b: Builder::new(module, main)?,
            constructors: BTreeMap::new(),
            operand_slots: BTreeMap::new(),
            state: State::default(),
            is_reachable: true,
            place: 0,
            cases: 1,
            tables: DeoptTables::default(),
            saved_values: 0,
            assumptions: BTreeSet::new(),
        };
        t.state.stack = t.b.params(t.b.entry()).iter().map(|&it| Form::Word.of(it)).collect();
        // This is also the stack check. A trace blames an overflow on the call, as the interpreter's does.
        t.b.set_source(NOWHERE)?;
        t.b.poll()?;
        let Start { function, head } = start;
        for path in t.body(Place { function, pc: head.unwrap_or(0), base: 0, caller: None })? {
            t.resume(path);
            let result = t.word_at(0)?;
            t.b.ret(&[result])?;
        }
        t.b.finish()?;
        Ok((main, t.tables, t.assumptions))
    }

    pub fn here(&self) -> Place {
        self.tables.places[self.place]
    }

    pub fn site(&self) -> &'v Site {
        let Place { function, pc, .. } = self.here();
        &self.vm.profiles[function].sites[pc]
    }

    pub fn move_to(&mut self, place: Place) -> Fallible {
        self.place = self.tables.places.len();
        self.tables.places.push(place);
        self.b.set_source(self.place as u32)
    }

    /// Translates a function from `start` on. Gives the paths that return, on each of which the result has
    /// taken the frame's place.
    pub fn body(&mut self, start: Place) -> Fallible<Vec<Path>> {
        let Place { mut pc, base, .. } = start;
        let function = &self.vm.program.functions[start.function];
        if function.captures == 0 {
            // Nothing reads the closure, so no deopt state need keep it.
            self.state.stack[base + function.closure_slot()] = self.constant(Value::NIL)?;
        }
        // By the position that they lead to.
        let mut jumps = BTreeMap::<usize, Vec<Path>>::new();
        let mut heads = BTreeMap::new();
        let mut returns = Vec::new();
        while let Some(&op) = function.code.get(pc) {
            let at = pc;
            pc += 1;
            if let Some(paths) = jumps.remove(&at) {
                self.merge(paths)?;
            }
            if !self.is_reachable {
                continue;
            }
            self.move_to(Place { pc: at, ..start })?;
            match op {
                Op::Jump(distance) => {
                    jumps.entry(at + distance).or_default().extend(self.suspend())
                }
                Op::JumpIfFalse(distance) => {
                    jumps.entry(at + distance).or_default().extend(self.jump_if(false, false)?);
                }
                Op::ShortCircuit(truth, distance) => {
                    jumps.entry(at + distance).or_default().extend(self.jump_if(truth, true)?);
                }
                Op::Loop(length) => {
                    _ = heads.insert(at, self.open_loop(&function.code[at..][..length])?)
                }
                Op::Repeat(distance) => match heads.remove(&(at - distance)) {
                    Some(head) => {
                        self.move_to(Place { pc: at - distance, ..start })?;
                        self.go_to_head(&head)?;
                        self.suspend();
                    }
                    // The code started within this loop. Its later iterations get a copy of their own.
                    None => pc = at - distance,
                },
                Op::Return => {
                    self.replace(self.state.stack.len() - base, self.peek(0));
                    returns.extend(self.suspend());
                }
                _ => self.instruction(op)?,
            }
        }
        Ok(returns)
    }

    /// Tests the top value, and pops it where its truth is not as given. Gives the path on which it is,
    /// and where it stays if it `is_kept`.
    fn jump_if(&mut self, truth: bool, is_kept: bool) -> Fallible<Option<Path>> {
        let operand = self.peek(0);
        let is_truthy = self.is_truthy(operand)?;
        self.pop(1);
        let (mut taken, mut other) = match self.b.constant_of(is_truthy) {
            Some(0) => (None, self.suspend()),
            Some(_) => (self.suspend(), None),
            None => {
                let falsey = self.fork(is_truthy)?;
                (self.suspend(), Some(falsey))
            }
        };
        if !truth {
            core::mem::swap(&mut taken, &mut other);
        }
        self.merge(taken)?;
        if is_kept && self.is_reachable {
            // With a constant here, the opt tier leads the jump past the next test.
            let is_boolean = operand.form == Form::Boolean;
            let kept = if is_boolean { self.constant(truth.into())? } else { operand };
            self.push(kept);
        }
        let taken = self.suspend();
        self.merge(other)?;
        Ok(taken)
    }

    /// Starts the loop that has this `code`. Its parameters are the slots that it assigns.
    fn open_loop(&mut self, code: &[Op]) -> Fallible<Head> {
        let (base, site) = (self.here().base, self.site());
        let slots = 0..self.state.stack.len() - base;
        let assigned: BTreeSet<usize> = code
            .iter()
            .filter_map(|&op| if let Op::SetLocal(it) = op { Some(it) } else { None })
            .collect();
        let mut head = Head { block: self.b.block()?, params: Vec::new() };
        for slot in slots {
            if assigned.contains(&slot) {
                let form = if site.is_always_number(slot) { Form::Number } else { Form::Word };
                head.params.push((base + slot, form));
            } else if site.is_always_number(slot) && code.contains(&Op::GetLocal(slot)) {
                self.expect_number(self.state.stack[base + slot])?;
            }
        }
        self.go_to_head(&head)?;
        self.b.switch_to(head.block);
        for &(slot, form) in &head.params {
            self.state.stack[slot] = form.of(self.b.param(head.block, form.ty())?);
        }
        self.state.forget();
        Ok(head)
    }

    fn go_to_head(&mut self, head: &Head) -> Fallible {
        for &(slot, _) in head.params.iter().filter(|param| param.1 == Form::Number) {
            self.expect_number(self.state.stack[slot])?;
        }
        self.jump(head.block, &head.params)
    }

    /// An instruction that does not jump.
    fn instruction(&mut self, op: Op) -> Fallible {
        let base = self.here().base;
        match op {
            Op::Constant(value) => self.constant(value).map(|constant| self.push(constant))?,
            Op::Pop => self.pop(1),
            Op::GetLocal(slot) => self.push(self.state.stack[base + slot]),
            Op::SetLocal(slot) => self.state.stack[base + slot] = self.peek(0),
            Op::GetCapture(word) => self.get_capture(word)?,
            Op::Not => self.not()?,
            Op::Negate => self.negate()?,
            Op::Add => self.add()?,
            Op::Arithmetic(op) => self.arithmetic(op.into())?,
            Op::Compare(comparison) => self.compare(comparison.into())?,
            Op::Equal => self.equal()?,
            Op::NewCell => self.gather(Tag::RECORD, 1)?,
            Op::GetCell => self.get_cell()?,
            Op::SetCell => self.set_cell()?,
            Op::GetGlobal(name) => self.get_global(name)?,
            Op::SetGlobal(name) => self.set_global(name)?,
            Op::GetProperty(name) => self.get_property(name)?,
            Op::SetProperty(name) => self.set_property(name)?,
            Op::Call(arguments) => self.call(arguments)?,
            Op::Invoke(name, arguments) => self.invoke(name, arguments)?,
            Op::InvokeSuper(name, arguments) => self.invoke_super(name, arguments)?,
            Op::Closure(function) => self.closure(function)?,
            _ => self.execute_in_rust()?,
        }
        Ok(())
    }

    /// For an instruction that the interpreter has not seen do this. It is left to the interpreter, so that
    /// the next compile knows more, unless the JIT is to run without waiting for notes.
    pub fn unexplored(&mut self) -> Fallible {
        if self.vm.options.threshold == 0 { self.execute_in_rust() } else { self.exit() }
    }
}
