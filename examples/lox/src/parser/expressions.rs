//! Expressions, by precedence climbing.

use super::Parser;
use super::scanner::TokenKind;
use crate::bytecode::Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
use crate::bytecode::Op;
use crate::bytecode::Operator::{Divide, Multiply, Subtract};
use crate::strings;
use crate::value::Value;

/// The most parameters of a function, and arguments of a call.
pub const MAX_ARGUMENTS: usize = 255;

/// The precedences below and above those of [`infix`].
const ASSIGNMENT: u8 = 0;
const UNARY: u8 = 7;

/// The precedence and the code of an operator.
fn infix(symbol: &str) -> Option<(u8, &'static [Op])> {
    Some(match symbol {
        "or" => (1, &[Op::ShortCircuit(true, 0)]),
        "and" => (2, &[Op::ShortCircuit(false, 0)]),
        "==" => (3, &[Op::Equal]),
        "!=" => (3, &[Op::Equal, Op::Not]),
        "<" => (4, &[Op::Compare(Less)]),
        "<=" => (4, &[Op::Compare(LessOrEqual)]),
        ">" => (4, &[Op::Compare(Greater)]),
        ">=" => (4, &[Op::Compare(GreaterOrEqual)]),
        "+" => (5, &[Op::Add]),
        "-" => (5, &[Op::Arithmetic(Subtract)]),
        "*" => (6, &[Op::Arithmetic(Multiply)]),
        "/" => (6, &[Op::Arithmetic(Divide)]),
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) {
        self.operand(ASSIGNMENT);
    }

    /// An expression whose operators have at least the precedence `least`.
    fn operand(&mut self, least: u8) {
        self.nested(|parser| {
            let can_assign = least == ASSIGNMENT;
            parser.advance();
            let is_this = parser.previous.text == "this";
            if parser.prefix(can_assign) {
                parser.suffixes(can_assign, is_this);
                parser.operators(least);
                if can_assign && parser.eat("=") {
                    parser.error("Invalid assignment target.");
                }
            }
        });
    }

    /// Says whether the previous token starts an expression.
    fn prefix(&mut self, can_assign: bool) -> bool {
        let text = self.previous.text;
        match (self.previous.kind, text) {
            (TokenKind::Number, _) => {
                self.constant(text.parse::<f64>().expect("the scanner saw digits").into());
            }
            (TokenKind::String, _) => {
                let (text, program) = (&text[1..text.len() - 1], &mut self.program);
                let string =
                    *self.strings.entry(text).or_insert_with(|| strings::literal(program, text));
                self.constant(string);
            }
            (TokenKind::Identifier, _) if can_assign && self.eat("=") => {
                self.expression();
                self.store(text);
            }
            (TokenKind::Identifier, _) => self.load(text),
            (_, "nil") => self.constant(Value::NIL),
            (_, "true" | "false") => self.constant((text == "true").into()),
            (_, "this") if self.classes.is_empty() => {
                self.error("Can't use 'this' outside of a class.");
            }
            (_, "this") => self.load(text),
            (_, "super") => self.super_access(),
            (_, "(") => {
                self.expression();
                self.expect(")", "after expression");
            }
            (_, "-" | "!") => {
                self.operand(UNARY);
                self.emit(if text == "-" { Op::Negate } else { Op::Not });
            }
            _ => {
                self.error("Expect expression.");
                return false;
            }
        }
        true
    }

    pub(super) fn constant(&mut self, value: Value) {
        self.emit(Op::Constant(value));
    }

    /// Calls and properties.
    fn suffixes(&mut self, can_assign: bool, mut is_this: bool) {
        loop {
            let op = if self.eat("(") {
                Op::Call(self.arguments())
            } else if self.eat(".") {
                self.property(can_assign, is_this)
            } else {
                return;
            };
            self.emit(op);
            is_this = false;
        }
    }

    fn property(&mut self, can_assign: bool, is_of_this: bool) -> Op {
        let name = self.identifier("property name after '.'");
        let name = self.name(name);
        if can_assign && self.eat("=") {
            if is_of_this && let Some(class) = self.classes.last_mut() {
                class.fields.push(name);
            }
            self.expression();
            Op::SetProperty(name)
        } else if self.eat("(") {
            Op::Invoke(name, self.arguments())
        } else {
            Op::GetProperty(name)
        }
    }

    fn operators(&mut self, least: u8) {
        while let Some((precedence, code)) = infix(self.current.text).filter(|it| it.0 >= least) {
            self.advance();
            if let [jump @ Op::ShortCircuit(..)] = *code {
                let jump = self.emit(jump);
                self.operand(precedence + 1);
                self.patch(jump);
            } else {
                self.operand(precedence + 1);
                code.iter().for_each(|&op| _ = self.emit(op));
            }
        }
    }

    /// Gives their number.
    fn arguments(&mut self) -> usize {
        let mut count = 0;
        while if count == 0 { !self.is_at(")") } else { self.eat(",") } {
            self.expression();
            if count == MAX_ARGUMENTS {
                self.error("Can't have more than 255 arguments.");
            }
            count += 1;
        }
        self.expect(")", "after arguments");
        count
    }

    fn super_access(&mut self) {
        match self.classes.last() {
            None => self.error("Can't use 'super' outside of a class."),
            Some(class) if !class.has_superclass => {
                self.error("Can't use 'super' in a class with no superclass.");
            }
            Some(_) => {}
        }
        self.expect(".", "after 'super'");
        let name = self.identifier("superclass method name");
        let name = self.name(name);
        self.load("this");
        let op = match self.eat("(") {
            true => Op::InvokeSuper(name, self.arguments()),
            false => Op::GetSuper(name),
        };
        self.load("super");
        self.emit(op);
    }
}
