//! A tiny language of numbers and lists, and its translation to the IR. The translation says which
//! values are references, and nothing else about collection.

use std::mem::offset_of;

use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::ir::{
    Access, BinaryOp, Builder, CallKind, Condition, Declaration, Func, Module, Strategy, Type,
    Value,
};

use crate::collector::{self, Pair};

pub const NUMBER: Type = Type::I64;
pub const LIST: Type = Type::Ref;

/// The kind of fault for taking the head or the tail of the empty list.
pub const EMPTY_LIST: u16 = 1;

pub enum Expr {
    Number(i64),
    Nil,
    /// The parameter with this index.
    Param(usize),
    Binary(BinaryOp, &'static Expr, &'static Expr),
    Cons(&'static Expr, &'static Expr),
    Head(&'static Expr),
    Tail(&'static Expr),
    /// The second if the first is neither 0 nor nil, and otherwise the third.
    If(&'static Expr, &'static Expr, &'static Expr),
    Call(&'static str, &'static [Expr]),
}

pub struct Definition {
    pub name: &'static str,
    pub params: &'static [Type],
    pub result: Type,
    pub body: Expr,
}

/// Adds the functions of `program` to `module`.
pub fn translate(program: &[Definition], module: &mut Module<'_>) -> Result<(), OutOfMemory> {
    let signature = module.add_signature(&[Type::I64, NUMBER, LIST].map(Into::into), &[LIST])?;
    let address = collector::cons as *const () as u64;
    let cons = module.declare("cons", Declaration::import(signature, CallKind::Host, address))?;

    let strategy = module.add_strategy(Strategy::default())?;
    let mut functions = Vec::new();
    for definition in program {
        let params: Vec<_> = definition.params.iter().map(|&ty| ty.into()).collect();
        let declaration = Declaration::new(module.add_signature(&params, &[definition.result])?);
        functions.push(module.declare(definition.name, declaration.with_strategy(strategy))?);
    }
    for (definition, function) in program.iter().zip(functions) {
        let mut translator = Translator { b: Builder::new(module, function)?, cons };
        let result = translator.value(&definition.body)?;
        translator.b.ret(&[result])?;
        translator.b.finish()?;
    }
    Ok(())
}

struct Translator<'m, 'a> {
    b: Builder<'m, 'a>,
    cons: Func,
}

impl Translator<'_, '_> {
    fn value(&mut self, expr: &Expr) -> Result<Value, OutOfMemory> {
        match *expr {
            Expr::Number(number) => self.b.i64(number),
            Expr::Nil => self.b.null(),
            Expr::Param(index) => Ok(self.b.params(self.b.entry())[index]),
            Expr::Binary(op, left, right) => {
                let (left, right) = (self.value(left)?, self.value(right)?);
                self.b.binary(op, left, right)
            }
            Expr::Cons(head, tail) => {
                let arguments = [self.b.context(), self.value(head)?, self.value(tail)?];
                self.call(self.cons, &arguments)
            }
            Expr::Head(list) => self.field(list, NUMBER, offset_of!(Pair, head)),
            Expr::Tail(list) => self.field(list, LIST, offset_of!(Pair, tail)),
            Expr::If(test, then, otherwise) => self.choice(test, [then, otherwise]),
            Expr::Call(name, arguments) => {
                let callee = self.b.module().find(name).expect("the program defines what it calls");
                let arguments: Result<Vec<_>, _> =
                    arguments.iter().map(|it| self.value(it)).collect();
                self.call(callee, &arguments?)
            }
        }
    }

    fn call(&mut self, callee: Func, arguments: &[Value]) -> Result<Value, OutOfMemory> {
        let call = self.b.call(callee, arguments)?;
        Ok(self.b.result(call, 0))
    }

    fn field(&mut self, list: &Expr, ty: Type, offset: usize) -> Result<Value, OutOfMemory> {
        let list = self.value(list)?;
        let is_pair = self.b.compare_imm(Condition::Ne, list, 0)?;
        self.b.guard(is_pair, EMPTY_LIST, 0, &[])?;
        self.b.load(ty, Access::of(ty), list, offset as i32)
    }

    fn choice(&mut self, test: &Expr, arms: [&Expr; 2]) -> Result<Value, OutOfMemory> {
        let test = self.value(test)?;
        let holds = self.b.compare_imm(Condition::Ne, test, 0)?;
        let (blocks, join) = ([self.b.block()?, self.b.block()?], self.b.block()?);
        self.b.branch(holds, (blocks[0], &[]), (blocks[1], &[]))?;
        let mut ty = NUMBER;
        for (block, arm) in blocks.into_iter().zip(arms) {
            self.b.switch_to(block);
            let value = self.value(arm)?;
            ty = self.b.ty(value);
            self.b.jump(join, &[value])?;
        }
        self.b.switch_to(join);
        self.b.param(join, ty)
    }
}
