//! Scopes, and where each variable lives.
//!
//! | variable | lives in |
//! | --- | --- |
//! | a local | a slot of the frame. A closure takes a copy of it |
//! | a local that is both captured and assigned | a cell, which the frame and the closures point at |
//! | a global that only the script's own statements use, and assign | a slot of the script's frame |
//! | any other global | the table of globals |

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::Parser;
use crate::bytecode::{Function, Op};
use crate::value::Value;

/// The most globals that become slots. The state of each side exit lists them all.
const MAX_SCRIPT_SLOTS: usize = 48;

/// What a program does with its variables. A local is known by the number of its declaration.
#[derive(Default)]
pub struct Uses<'s> {
    captured: BTreeSet<usize>,
    assigned: BTreeSet<usize>,
    assigned_globals: BTreeSet<&'s str>,
    /// Those that a function uses, or that `fun` or `class` declares.
    shared_globals: BTreeSet<&'s str>,
}

#[derive(Clone, Copy)]
struct Local<'s> {
    name: &'s str,
    declaration: usize,
    depth: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// In its own initializer, where it may not be used.
    Declared,
    /// In the body of its own function or class, which is made before the variable is set.
    Recursive,
    Defined,
}

/// A function that is being parsed.
pub struct Scope<'s> {
    pub function: Function,
    /// How many blocks are open.
    pub depth: usize,
    /// By slot.
    locals: Vec<Local<'s>>,
    /// For each captured variable, the instruction by which the enclosing function gets at it.
    pub captures: Vec<Op>,
}

impl Scope<'_> {
    pub fn new(function: Function) -> Self {
        let depth = usize::from(function.name.is_some());
        Scope { function, depth, locals: Vec::new(), captures: Vec::new() }
    }
}

impl<'s> Parser<'s> {
    pub(super) fn is_top_level(&mut self) -> bool {
        self.scope().depth == 0
    }

    fn is_cell(&self, declaration: usize) -> bool {
        self.known.captured.contains(&declaration) && self.known.assigned.contains(&declaration)
    }

    fn last_local(&mut self) -> &mut Local<'s> {
        self.scope().locals.last_mut().expect("a frame has a slot")
    }

    pub(super) fn in_block(&mut self, rule: impl FnOnce(&mut Self)) {
        self.scope().depth += 1;
        rule(self);
        self.scope().depth -= 1;
        while self.last_local().depth > self.scope().depth {
            self.scope().locals.pop();
            self.emit(Op::Pop);
        }
    }

    /// Names the next slot. An empty name is for one that the program cannot refer to.
    pub(super) fn add_local(&mut self, name: &'s str) {
        let (depth, declaration) = (self.scope().depth, self.declarations);
        let mut block = self.scope().locals.iter().rev().take_while(|it| it.depth == depth);
        if !name.is_empty() && block.any(|local| local.name == name) {
            self.error("Already a variable with this name in this scope.");
        }
        self.declarations += 1;
        self.scope().locals.push(Local { name, declaration, depth, state: State::Defined });
    }

    /// Moves the locals from `first` on, which have their values, into cells if they need any.
    pub(super) fn make_cells(&mut self, first: usize) {
        for slot in first..self.scope().locals.len() {
            let declaration = self.scope().locals[slot].declaration;
            if self.is_cell(declaration) {
                for op in [Op::GetLocal(slot), Op::NewCell, Op::SetLocal(slot), Op::Pop] {
                    self.emit(op);
                }
            }
        }
    }

    /// Declares a `var`, whose value `initializer` pushes.
    pub(super) fn define(&mut self, name: &'s str, initializer: impl FnOnce(&mut Self)) {
        let slot = self.scope().locals.len();
        if !self.is_top_level() {
            self.add_local(name);
            self.last_local().state = State::Declared;
            initializer(self);
            self.last_local().state = State::Defined;
            return self.make_cells(slot);
        }
        initializer(self);
        let Uses { assigned_globals, shared_globals, .. } = &self.known;
        let is_private = assigned_globals.contains(name) && !shared_globals.contains(name);
        let op = match self.scope().locals.iter().position(|local| local.name == name) {
            Some(earlier) => Op::SetLocal(earlier),
            None if is_private && slot < MAX_SCRIPT_SLOTS => {
                let local =
                    Local { name, declaration: usize::MAX, depth: 0, state: State::Defined };
                return self.scope().locals.push(local);
            }
            None => Op::DefineGlobal(self.name(name)),
        };
        self.emit(op);
        self.emit(Op::Pop);
    }

    /// Declares a function or a class, which `body` may refer to. That gets the instructions which pop
    /// the finished object into the variable.
    pub(super) fn define_recursive(&mut self, name: &'s str, body: impl FnOnce(&mut Self, &[Op])) {
        if self.is_top_level() {
            self.seen.shared_globals.insert(name);
            let global = self.name(name);
            return body(self, &[Op::DefineGlobal(global), Op::Pop]);
        }
        let (slot, is_cell) = (self.scope().locals.len(), self.is_cell(self.declarations));
        self.add_local(name);
        self.last_local().state = State::Recursive;
        self.emit(Op::Constant(Value::NIL));
        self.make_cells(slot);
        match is_cell {
            true => body(self, &[Op::GetLocal(slot), Op::SetCell, Op::Pop]),
            false => body(self, &[Op::SetLocal(slot), Op::Pop]),
        }
        self.last_local().state = State::Defined;
    }

    /// The instruction that pushes the local called `name`, or its cell, and its declaration.
    fn resolve(&mut self, name: &str) -> Option<(Op, usize)> {
        let (owner, slot) = self.scopes.iter().enumerate().rev().find_map(|(owner, scope)| {
            Some((owner, scope.locals.iter().rposition(|local| local.name == name)?))
        })?;
        let Local { declaration, state, .. } = self.scopes[owner].locals[slot];
        if state == State::Declared {
            self.error("Can't read local variable in its own initializer.");
        }
        let mut access = Op::GetLocal(slot);
        for Scope { captures, .. } in &mut self.scopes[owner + 1..] {
            let index = captures.iter().position(|&it| it == access).unwrap_or(captures.len());
            if index == captures.len() {
                captures.push(access);
            }
            access = Op::GetCapture(1 + index);
            self.seen.captured.insert(declaration);
            self.seen.assigned.extend((state == State::Recursive).then_some(declaration));
        }
        Some((access, declaration))
    }

    fn global(&mut self, name: &'s str) -> usize {
        self.seen.shared_globals.extend((self.scopes.len() > 1).then_some(name));
        self.name(name)
    }

    /// Pushes a variable's value.
    pub(super) fn load(&mut self, name: &'s str) {
        let Some((access, declaration)) = self.resolve(name) else {
            let global = self.global(name);
            self.emit(Op::GetGlobal(global));
            return;
        };
        self.emit(access);
        if self.is_cell(declaration) {
            self.emit(Op::GetCell);
        }
    }

    /// Assigns the top value to a variable.
    pub(super) fn store(&mut self, name: &'s str) {
        let Some((access, declaration)) = self.resolve(name) else {
            self.seen.assigned_globals.insert(name);
            let global = self.global(name);
            self.emit(Op::SetGlobal(global));
            return;
        };
        self.seen.assigned.insert(declaration);
        if let (Op::GetLocal(slot), false) = (access, self.is_cell(declaration)) {
            self.emit(Op::SetLocal(slot));
        } else {
            self.emit(access);
            self.emit(Op::SetCell);
        }
    }
}
