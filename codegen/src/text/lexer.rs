//! Statements and the tokens in them. A statement is one line, so a copy of a [`Lexer`] is a bookmark.

use core::num::IntErrorKind;

use super::words::{meaning_of, named};
use super::{Cause, ParseError};
use crate::ir::Type;

pub(super) type Parsed<T = ()> = Result<T, ParseError>;

/// The lines of a text that hold a token.
#[derive(Clone)]
pub(super) struct Statements<'t> {
    rest: &'t str,
    number: u32,
}

impl<'t> Statements<'t> {
    pub fn new(text: &'t str) -> Self {
        Statements { rest: text.trim_start_matches('\u{feff}'), number: 0 }
    }
}

impl<'t> Iterator for Statements<'t> {
    type Item = Lexer<'t>;

    fn next(&mut self) -> Option<Lexer<'t>> {
        while !self.rest.is_empty() {
            let length = self.rest.find(['\n', '\r']).unwrap_or(self.rest.len());
            let (text, after) = self.rest.split_at(length);
            self.rest = after.strip_prefix("\r\n").or(after.get(1..)).unwrap_or_default();
            self.number = self.number.saturating_add(1);
            let line = Lexer { text, rest: text.trim_start(), number: self.number };
            if !line.is_over() {
                return Some(line);
            }
        }
        None
    }
}

/// A position in a line, always at the start of a token.
#[derive(Clone, Copy)]
pub(super) struct Lexer<'t> {
    text: &'t str,
    rest: &'t str,
    pub number: u32,
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | '%')
}

pub(super) fn is_number(token: &str) -> bool {
    token.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit())
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_char(c)).unwrap_or(text.len())
}

fn number_length(text: &str) -> usize {
    let sign = usize::from(text.starts_with('-'));
    let length = sign + word_length(&text[sign..]);
    let (digits, after) = text.split_at(length);
    let is_cut_at_exponent = digits.ends_with(['e', 'E']) && !digits.contains(['x', 'X']);
    match after.strip_prefix(['-', '+']) {
        Some(exponent) if is_cut_at_exponent => length + 1 + word_length(exponent),
        _ => length,
    }
}

/// The length of a function's name after its `@`: a word or a quotation, and maybe `#` and a word.
fn function_length(text: &str) -> usize {
    let name = match text.strip_prefix('"') {
        Some(quoted) => quoted.find('"').map_or(text.len(), |end| end + 2),
        None => word_length(text),
    };
    name + text[name..].strip_prefix('#').map_or(0, |tag| 1 + word_length(tag))
}

impl<'t> Lexer<'t> {
    /// The next token, which is empty at the end of the line and at a comment.
    pub fn peek(&self) -> &'t str {
        let rest = self.rest;
        let length = match rest.chars().next() {
            None | Some(';') => 0,
            Some('@') => 1 + function_length(&rest[1..]),
            Some('$') => 1 + word_length(&rest[1..]),
            Some('-') if rest.starts_with("->") => 2,
            Some('-') if rest[1..].starts_with(|c: char| c.is_ascii_digit()) => number_length(rest),
            Some('0'..='9') => number_length(rest),
            Some(first) => word_length(rest).max(first.len_utf8()),
        };
        &rest[..length]
    }

    pub fn take(&mut self) -> &'t str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        token
    }

    pub fn is_over(&self) -> bool {
        self.peek().is_empty()
    }

    pub fn is_at(&self, token: &str) -> bool {
        self.peek().eq_ignore_ascii_case(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.is_at(token) && !self.take().is_empty()
    }

    /// Takes the next token if `table` has it.
    pub fn eat_from<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        meaning_of(table, self.peek()).inspect(|_| _ = self.take())
    }

    /// Takes the token that `quoted` has between backticks.
    pub fn expect(&mut self, quoted: &'static str) -> Parsed {
        if self.eat(quoted.trim_matches('`')) { Ok(()) } else { Err(self.expected(quoted)) }
    }

    pub fn end(&self) -> Parsed {
        if self.is_over() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    /// Steps to the next item of a list in brackets, or past `close`. `is_first` is for this to keep.
    pub fn has_item(&mut self, close: &'static str, is_first: &mut bool) -> Parsed<bool> {
        let follows = if core::mem::take(is_first) { true } else { self.eat(",") };
        if follows && !self.is_at(close.trim_matches('`')) {
            return Ok(true);
        }
        self.expect(close).map(|()| false)
    }

    pub fn name(&mut self, what: &'static str) -> Parsed<&'t str> {
        let is_name = self.rest.starts_with(is_word_char) && !is_number(self.rest);
        if is_name { Ok(self.take()) } else { Err(self.expected(what)) }
    }

    /// A decimal or hexadecimal integer.
    pub fn integer<T: TryFrom<u128> + TryFrom<i128>>(&mut self) -> Parsed<T> {
        let size = self.magnitude()?;
        let value = match self.rest.starts_with('-') {
            true => i128::try_from(size).ok().and_then(|size| T::try_from(-size).ok()),
            false => T::try_from(size).ok(),
        };
        value.ok_or_else(|| self.error(Cause::OutOfRange)).inspect(|_| _ = self.take())
    }

    fn magnitude(&self) -> Parsed<u128> {
        let digits = self.peek().trim_start_matches('-');
        let hex = digits.strip_prefix("0x").or(digits.strip_prefix("0X"));
        let size = u128::from_str_radix(hex.unwrap_or(digits), if hex.is_some() { 16 } else { 10 });
        size.map_err(|error| match error.kind() {
            IntErrorKind::PosOverflow => self.error(Cause::OutOfRange),
            _ => self.expected("an integer"),
        })
    }

    pub fn ty(&mut self) -> Parsed<Type> {
        let at = *self;
        let ty = named(Type::ALL, Type::name, self.take()).filter(|&ty| ty != Type::Void);
        ty.ok_or_else(|| at.expected("a type"))
    }

    /// The type after a colon, if there is a colon.
    pub fn annotation(&mut self) -> Parsed<Option<Type>> {
        self.eat(":").then(|| self.ty()).transpose()
    }

    /// Whether the last token of the line is `token`.
    pub fn ends_with(mut self, token: &str) -> bool {
        core::iter::from_fn(|| (!self.is_over()).then(|| self.take())).last() == Some(token)
    }

    #[cold]
    pub fn expected(&self, what: &'static str) -> ParseError {
        self.error(Cause::Expected(what))
    }

    #[cold]
    pub fn error(&self, cause: Cause) -> ParseError {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        ParseError::new(self.number, column as u32, cause, self.peek())
    }
}
