//! The parser's output: code for a stack machine, which both the interpreter and the JIT read.
//!
//! A function's *frame* is a piece of the stack of values:
//!
//! ```text
//! a function:  [ its closure ] [ arguments ]                 [ locals ] [ temporaries ]
//! a method:    [ this        ] [ arguments ] [ its closure ] [ locals ] [ temporaries ]
//! ```

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::value::Value;

/// An index into [`Program::names`]. It also numbers the global of that name.
pub type Name = usize;
/// An index into [`Program::functions`].
pub type FunctionId = usize;

/// The names that every program has.
pub const INIT: Name = 0;
pub const CLOCK: Name = 1;

/// An operator that takes only numbers, and gives one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Subtract,
    Multiply,
    Divide,
}

/// One that compares numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// An instruction. Jumps count from the instruction itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Constant(Value),
    Pop,
    GetLocal(usize),
    /// Like all assignments, it leaves the value on the stack.
    SetLocal(usize),
    /// Pushes this word of the frame's closure.
    GetCapture(usize),
    Jump(usize),
    /// Pops the condition.
    JumpIfFalse(usize),
    /// Jumps if the top value's truth is as given, and otherwise pops it.
    ShortCircuit(bool, usize),
    /// The head of a loop, with the distance to its `Repeat`.
    Loop(usize),
    /// Jumps back to the head.
    Repeat(usize),
    Return,

    // Each of the rest pops its operands, and pushes one result.
    Not,
    Negate,
    Add,
    Arithmetic(Operator),
    Compare(Comparison),
    Equal,
    Print,
    /// Puts a value in a new *cell*, which is a variable that closures can share.
    NewCell,
    GetCell,
    /// The cell is above the value.
    SetCell,
    GetGlobal(Name),
    SetGlobal(Name),
    DefineGlobal(Name),
    GetProperty(Name),
    SetProperty(Name),
    /// Takes `this` and the superclass.
    GetSuper(Name),
    /// Takes the callee, and so many arguments.
    Call(usize),
    /// Calls a property with no bound method in between.
    Invoke(Name, usize),
    /// Takes `this`, the arguments and the superclass.
    InvokeSuper(Name, usize),
    /// Takes what the function captures.
    Closure(FunctionId),
    /// Takes the closures of the methods of this declaration, and then any superclass.
    Class(usize),
}

#[derive(Debug, Default)]
pub struct Function {
    /// The script has none.
    pub name: Option<Name>,
    pub arity: usize,
    pub is_method: bool,
    pub captures: usize,
    pub code: Vec<Op>,
    /// For each instruction.
    pub lines: Vec<u32>,
}

impl Function {
    /// The size of its frame on entry.
    pub fn inputs(&self) -> usize {
        1 + self.arity + usize::from(self.is_method)
    }

    pub fn closure_slot(&self) -> usize {
        if self.is_method { self.arity + 1 } else { 0 }
    }
}

#[derive(Debug, Default)]
pub struct ClassDeclaration {
    pub name: Name,
    pub has_superclass: bool,
    pub methods: Vec<(Name, FunctionId)>,
    /// Each `x` for which its methods have `this.x = ...`.
    pub fields: Vec<Name>,
}

/// A parsed script, which any number of [`Vm`](crate::Vm)s can run.
#[derive(Debug, Default)]
pub struct Program {
    /// The script is last.
    pub(crate) functions: Vec<Function>,
    pub(crate) classes: Vec<ClassDeclaration>,
    pub(crate) names: Vec<String>,
    /// The objects outside the heap, and the bytes of the strings among them. They never move, so
    /// compiled code can hold their addresses.
    constants: BTreeMap<u64, Arc<[u64]>>,
    texts: Vec<Arc<str>>,
}

impl Program {
    /// The number of bytecode instructions.
    pub fn instruction_count(&self) -> usize {
        self.functions.iter().map(|function| function.code.len()).sum()
    }

    /// An object with these words, which lasts as long as the program.
    pub(crate) fn add_constant(&mut self, words: &[u64]) -> Value {
        let object = Arc::<[u64]>::from(words);
        let address = object.as_ptr().expose_provenance() as u64;
        self.constants.insert(address, object);
        Value(address)
    }

    /// Whether `value` points at such an object.
    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.constants.contains_key(&value.0)
    }

    /// The address of a copy of `text`, which lasts as long.
    pub(crate) fn add_text(&mut self, text: &str) -> u64 {
        let text = Arc::<str>::from(text);
        let address = text.as_ptr().expose_provenance();
        self.texts.push(text);
        address as u64
    }

    /// How many values `op` pops, if it is of those that then push one.
    pub(crate) fn operand_count(&self, op: Op) -> usize {
        use Op::*;
        match op {
            Constant(_) | Pop | GetLocal(_) | SetLocal(_) | GetCapture(_) | Jump(_)
            | JumpIfFalse(_) | ShortCircuit(..) | Loop(_) | Repeat(_) | Return => {
                unreachable!("{op:?} works on its frame")
            }
            GetGlobal(_) => 0,
            Not | Negate | Print | NewCell | GetCell | SetGlobal(_) | DefineGlobal(_)
            | GetProperty(_) => 1,
            Add | Arithmetic(_) | Compare(_) | Equal | SetCell | SetProperty(_) | GetSuper(_) => 2,
            Call(arguments) | Invoke(_, arguments) => arguments + 1,
            InvokeSuper(_, arguments) => arguments + 2,
            Closure(function) => self.functions[function].captures,
            Class(index) => {
                self.classes[index].methods.len() + usize::from(self.classes[index].has_superclass)
            }
        }
    }
}
