//! From text to bytecode, by recursive descent and with no tree in between.
//!
//! Where a variable lives depends on uses that come after its declaration. So the text is parsed twice,
//! and the first pass only gathers those [`Uses`].

mod expressions;
mod scanner;
mod statements;
mod variables;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;

use self::scanner::{Scanner, Token, TokenKind};
use self::variables::{Scope, Uses};
use crate::bytecode::{ClassDeclaration, Function, Name, Op, Program};
use crate::value::Value;

/// This keeps line numbers, and the sum of the lengths of two strings, within 32 bits.
const MAX_SOURCE: usize = 1 << 30;
/// How deeply statements and expressions may nest, which bounds the parser's stack.
const MAX_NESTING: usize = 500;
/// The parser stops after so many errors.
const MAX_ERRORS: usize = 100;

/// Why a text is no program. It is shown as a line for each error.
#[derive(Debug)]
pub struct SyntaxErrors(Vec<String>);

impl fmt::Display for SyntaxErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

impl core::error::Error for SyntaxErrors {}

impl Program {
    /// The stack that [`parse`](Self::parse) may take, for the most deeply nested text.
    pub const PARSER_STACK: usize = 1 << 20;

    /// Parses a script.
    pub fn parse(source: &str) -> Result<Program, SyntaxErrors> {
        if source.len() > MAX_SOURCE {
            return Err(SyntaxErrors(vec!["Error: The script is larger than 1 GiB.".into()]));
        }
        let source =
            source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let (_, uses) = Parser::new(&source, Uses::default()).script()?;
        Ok(Parser::new(&source, uses).script()?.0)
    }
}

struct Parser<'s> {
    scanner: Scanner<'s>,
    previous: Token<'s>,
    current: Token<'s>,
    errors: Vec<String>,
    /// After an error, no other is reported until the next statement.
    is_recovering: bool,
    nesting: usize,
    program: Program,
    names: BTreeMap<&'s str, Name>,
    strings: BTreeMap<&'s str, Value>,
    /// The functions and the classes that are open, innermost last.
    scopes: Vec<Scope<'s>>,
    classes: Vec<ClassDeclaration>,
    /// How many variables have been declared, which numbers them alike in both passes.
    declarations: usize,
    /// What this pass has seen so far, and what the one before saw in all.
    seen: Uses<'s>,
    known: Uses<'s>,
}

impl<'s> Parser<'s> {
    fn new(source: &'s str, known: Uses<'s>) -> Self {
        Parser {
            scanner: Scanner::new(source),
            previous: Token::default(),
            current: Token::default(),
            errors: Vec::new(),
            is_recovering: false,
            nesting: 0,
            program: Program::default(),
            names: BTreeMap::new(),
            strings: BTreeMap::new(),
            scopes: vec![Scope::new(Function::default())],
            classes: Vec::new(),
            declarations: 0,
            seen: Uses::default(),
            known,
        }
    }

    fn script(mut self) -> Result<(Program, Uses<'s>), SyntaxErrors> {
        self.name("init");
        self.name("clock");
        self.add_local("");
        self.advance();
        while self.current.kind != TokenKind::End {
            self.declaration();
        }
        self.close_function();
        match self.errors.is_empty() {
            true => Ok((self.program, self.seen)),
            false => Err(SyntaxErrors(self.errors)),
        }
    }

    fn advance(&mut self) {
        self.previous = self.current;
        loop {
            self.current = self.scanner.next_token();
            let TokenKind::Error(message) = self.current.kind else { return };
            self.error_at(self.current, message);
        }
    }

    fn is_at(&self, symbol: &str) -> bool {
        self.current.text == symbol
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let is_there = self.is_at(symbol);
        if is_there {
            self.advance();
        }
        is_there
    }

    /// `place` goes on the message, as in "Expect ';' after value."
    fn expect(&mut self, symbol: &str, place: &str) {
        if !self.eat(symbol) {
            self.error_at(self.current, &format!("Expect '{symbol}' {place}."));
        }
    }

    fn identifier(&mut self, what: &str) -> &'s str {
        match self.current.kind {
            TokenKind::Identifier => self.advance(),
            _ => self.error_at(self.current, &format!("Expect {what}.")),
        }
        self.previous.text
    }

    fn error(&mut self, message: &str) {
        self.error_at(self.previous, message);
    }

    fn error_at(&mut self, token: Token<'_>, message: &str) {
        if core::mem::replace(&mut self.is_recovering, true) {
            return;
        }
        let place = match token.kind {
            TokenKind::Error(_) => String::new(),
            TokenKind::End => " at end".into(),
            _ => format!(" at '{}'", token.text),
        };
        self.errors.push(format!("[line {}] Error{place}: {message}", token.line));
        if self.errors.len() == MAX_ERRORS {
            self.scanner.give_up();
        }
    }

    /// Skips to where a statement is likely to start.
    fn recover(&mut self) {
        const STARTS: [&str; 8] = ["class", "fun", "var", "for", "if", "while", "print", "return"];
        self.is_recovering = self.nesting > MAX_NESTING || self.errors.len() >= MAX_ERRORS;
        while self.current.kind != TokenKind::End
            && self.previous.text != ";"
            && !STARTS.contains(&self.current.text)
        {
            self.advance();
        }
    }

    /// Runs `rule` one level deeper. Past the limit the text ends, and the count stays there.
    fn nested(&mut self, rule: impl FnOnce(&mut Self)) {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            self.error_at(self.current, "Too much nesting.");
            self.scanner.give_up();
            return self.advance();
        }
        rule(self);
        self.nesting -= usize::from(self.nesting <= MAX_NESTING);
    }

    fn name(&mut self, text: &'s str) -> Name {
        *self.names.entry(text).or_insert_with(|| {
            self.program.names.push(text.into());
            self.program.names.len() - 1
        })
    }

    fn scope(&mut self) -> &mut Scope<'s> {
        self.scopes.last_mut().expect("the script is open")
    }

    fn here(&mut self) -> usize {
        self.scope().function.code.len()
    }

    /// Gives the instruction's position.
    fn emit(&mut self, op: Op) -> usize {
        self.emit_on(self.previous.line, op)
    }

    fn emit_on(&mut self, line: u32, op: Op) -> usize {
        let function = &mut self.scope().function;
        function.code.push(op);
        function.lines.push(line);
        function.code.len() - 1
    }

    /// Makes the instruction at `from` refer to the next one that is emitted.
    fn patch(&mut self, from: usize) {
        let to = self.here();
        match &mut self.scope().function.code[from] {
            Op::Jump(distance)
            | Op::JumpIfFalse(distance)
            | Op::ShortCircuit(_, distance)
            | Op::Loop(distance) => *distance = to - from,
            other => unreachable!("{other:?} has no distance"),
        }
    }
}
