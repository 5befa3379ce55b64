//! Declarations and statements.

use alloc::vec::Vec;

use super::Parser;
use super::expressions::MAX_ARGUMENTS;
use super::scanner::TokenKind;
use super::variables::Scope;
use crate::bytecode::{ClassDeclaration, Function, FunctionId, INIT, Op};
use crate::value::{Kind, Tag, Value};

impl<'s> Parser<'s> {
    pub(super) fn declaration(&mut self) {
        if self.eat("class") {
            let name = self.identifier("class name");
            self.define_recursive(name, |parser, store| {
                parser.in_block(|parser| parser.class(name, store));
            });
        } else if self.eat("fun") {
            let name = self.identifier("function name");
            self.define_recursive(name, |parser, store| {
                parser.function(name, false);
                store.iter().for_each(|&op| _ = parser.emit(op));
            });
        } else if self.eat("var") {
            self.variable();
        } else {
            self.statement();
        }
        if self.is_recovering {
            self.recover();
        }
    }

    fn variable(&mut self) {
        let name = self.identifier("variable name");
        self.define(name, |parser| match parser.eat("=") {
            true => parser.expression(),
            false => parser.constant(Value::NIL),
        });
        self.expect(";", "after variable declaration");
    }

    fn class(&mut self, name: &'s str, store: &[Op]) {
        let has_superclass = self.eat("<");
        if has_superclass {
            let superclass = self.identifier("superclass name");
            if superclass == name {
                self.error("A class can't inherit from itself.");
            }
            self.load(superclass);
            self.add_local("super");
        }
        let (name, line) = (self.name(name), self.previous.line);
        self.classes.push(ClassDeclaration { name, has_superclass, ..Default::default() });
        self.expect("{", "before class body");
        let mut methods = Vec::new();
        while !self.is_at("}") && self.current.kind != TokenKind::End {
            let name = self.identifier("method name");
            methods.push((self.name(name), self.function(name, true)));
        }
        self.expect("}", "after class body");
        if has_superclass {
            self.load("super");
        }
        let class = self.classes.pop().expect("it was pushed above");
        self.emit_on(line, Op::Class(self.program.classes.len()));
        self.program.classes.push(ClassDeclaration { methods, ..class });
        store.iter().for_each(|&op| _ = self.emit(op));
    }

    /// Parses parameters and a body, and emits the code that pushes the closure.
    fn function(&mut self, name: &'s str, is_method: bool) -> FunctionId {
        let function = Function { name: Some(self.name(name)), is_method, ..Function::default() };
        self.scopes.push(Scope::new(function));
        self.add_local(if is_method { "this" } else { "" });
        self.expect("(", "after function name");
        let mut arity = 0;
        while if arity == 0 { !self.is_at(")") } else { self.eat(",") } {
            if arity == MAX_ARGUMENTS {
                self.error_at(self.current, "Can't have more than 255 parameters.");
            }
            let parameter = self.identifier("parameter name");
            self.add_local(parameter);
            arity += 1;
        }
        self.scope().function.arity = arity;
        if is_method {
            self.add_local("");
        }
        self.make_cells(1);
        self.expect(")", "after parameters");
        self.expect("{", "before function body");
        self.nested(Self::rest_of_block);

        let (id, captures) = (self.program.functions.len(), self.close_function());
        if self.is_top_level() {
            // It is made once, and captures nothing.
            let closure = self.program.add_constant(&[Tag::new(Kind::Closure, id).0.into()]);
            self.constant(closure);
        } else {
            captures.into_iter().chain([Op::Closure(id)]).for_each(|op| _ = self.emit(op));
        }
        id
    }

    /// Gives the code that pushes what the function captures.
    pub(super) fn close_function(&mut self) -> Vec<Op> {
        self.return_nothing();
        let Scope { function, captures, .. } = self.scopes.pop().expect("a function is open");
        self.program.functions.push(Function { captures: captures.len(), ..function });
        captures
    }

    fn is_in_initializer(&mut self) -> bool {
        let function = &self.scope().function;
        function.is_method && function.name == Some(INIT)
    }

    fn return_nothing(&mut self) {
        let is_this = self.is_in_initializer();
        self.emit(if is_this { Op::GetLocal(0) } else { Op::Constant(Value::NIL) });
        self.emit(Op::Return);
    }

    fn rest_of_block(&mut self) {
        while !self.is_at("}") && self.current.kind != TokenKind::End {
            self.declaration();
        }
        self.expect("}", "after block");
    }

    fn statement(&mut self) {
        self.nested(|parser| {
            if parser.eat("print") {
                parser.expression();
                parser.expect(";", "after value");
                parser.emit(Op::Print);
                parser.emit(Op::Pop);
            } else if parser.eat("if") {
                parser.if_statement();
            } else if parser.eat("while") {
                parser.while_statement();
            } else if parser.eat("for") {
                parser.in_block(Self::for_statement);
            } else if parser.eat("return") {
                parser.return_statement();
            } else if parser.eat("{") {
                parser.in_block(Self::rest_of_block);
            } else {
                parser.expression_statement();
            }
        });
    }

    fn expression_statement(&mut self) {
        self.expression();
        self.expect(";", "after expression");
        self.emit(Op::Pop);
    }

    /// Gives the jump that is taken if the condition is false.
    fn condition(&mut self, place: &str) -> usize {
        self.expect("(", place);
        self.expression();
        self.expect(")", "after condition");
        self.emit(Op::JumpIfFalse(0))
    }

    fn if_statement(&mut self) {
        let mut skip = self.condition("after 'if'");
        self.statement();
        if self.eat("else") {
            let over_else = self.emit(Op::Jump(0));
            self.patch(skip);
            self.statement();
            skip = over_else;
        }
        self.patch(skip);
    }

    fn while_statement(&mut self) {
        let head = self.emit(Op::Loop(0));
        let exit = self.condition("after 'while'");
        self.statement();
        self.close_loop(head, exit);
    }

    fn for_statement(&mut self) {
        self.expect("(", "after 'for'");
        if self.eat("var") {
            self.variable();
        } else if !self.eat(";") {
            self.expression_statement();
        }
        let head = self.emit(Op::Loop(0));
        if self.is_at(";") {
            self.constant(Value::TRUE)
        } else {
            self.expression()
        }
        self.expect(";", "after loop condition");
        let exit = self.emit(Op::JumpIfFalse(0));
        if !self.is_at(")") {
            self.expression();
            self.emit(Op::Pop);
        }
        self.expect(")", "after for clauses");
        let increment = self.here() - (exit + 1);
        self.statement();
        // The increment moves behind the body, so that every loop has one way back.
        let Function { code, lines, .. } = &mut self.scope().function;
        code[exit + 1..].rotate_left(increment);
        lines[exit + 1..].rotate_left(increment);
        self.close_loop(head, exit);
    }

    fn close_loop(&mut self, head: usize, exit: usize) {
        self.patch(head);
        let distance = self.here() - head;
        self.emit(Op::Repeat(distance));
        self.patch(exit);
    }

    fn return_statement(&mut self) {
        if self.scopes.len() == 1 {
            self.error("Can't return from top-level code.");
        }
        if self.eat(";") {
            return self.return_nothing();
        }
        if self.is_in_initializer() {
            self.error("Can't return a value from an initializer.");
        }
        self.expression();
        self.expect(";", "after return value");
        self.emit(Op::Return);
    }
}
