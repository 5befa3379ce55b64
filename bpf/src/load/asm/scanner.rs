//! The words, numbers and operands of one line of assembly.

use crate::model::limits::MAX_NAME_BYTES;
use crate::model::{Error, ErrorKind, Reg, within};

/// The unread part of a line. It never starts with white space.
#[derive(Clone, Copy)]
pub struct Scanner<'s>(&'s str);

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | '$' | '/')
}

impl<'s> Scanner<'s> {
    pub fn new(line: &'s str) -> Self {
        Scanner(line.trim_start())
    }

    /// Whether nothing is left but a comment.
    pub fn is_done(&self) -> bool {
        self.0.is_empty() || self.0.starts_with(['#', ';']) || self.0.starts_with("//")
    }

    /// An error about the next operand.
    pub fn error(&self, mistake: &'static str) -> Error {
        let operand = self.0.split([',', ' ', '\t']).next().filter(|_| !self.is_done());
        ErrorKind::Syntax(mistake).about(operand.unwrap_or_default())
    }

    fn advance(&mut self, len: usize) -> &'s str {
        let (taken, rest) = self.0.split_at(len);
        *self = Scanner::new(rest);
        taken
    }

    pub fn eat(&mut self, symbol: char) -> bool {
        self.0.starts_with(symbol) && !self.advance(symbol.len_utf8()).is_empty()
    }

    pub fn expect(&mut self, symbol: char, mistake: &'static str) -> Result<(), Error> {
        if self.eat(symbol) { Ok(()) } else { Err(self.error(mistake)) }
    }

    pub fn comma(&mut self) -> Result<(), Error> {
        self.expect(',', "expected a comma and another operand")
    }

    /// The next word, which may be empty.
    pub fn word(&mut self) -> &'s str {
        let word = &self.0[..self.0.find(|c| !is_word(c)).unwrap_or(self.0.len())];
        self.advance(word.find("//").unwrap_or(word.len()))
    }

    /// Takes `expected` if it is the next word, in any letter case.
    pub fn eat_word(&mut self, expected: &str) -> bool {
        self.attempt(|scanner| scanner.word().eq_ignore_ascii_case(expected).then_some(()))
            .is_some()
    }

    /// Runs `parse`, and takes nothing if it fails.
    pub fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        parse(&mut ahead).inspect(|_| *self = ahead)
    }

    pub fn at_number(&self) -> bool {
        self.0.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-')
    }

    pub fn name(&mut self) -> Result<&'s str, Error> {
        let name = self.attempt(|scanner| Some(scanner.word()).filter(|word| !word.is_empty()));
        let name = name.ok_or_else(|| self.error("expected a name"))?;
        within(name.len() as u64, MAX_NAME_BYTES, "bytes in a name")?;
        Ok(name)
    }

    pub fn try_register(&mut self) -> Option<u8> {
        self.attempt(|scanner| {
            scanner.eat('%');
            let number = scanner.word().strip_prefix(['r', 'R'])?.parse().ok()?;
            Reg::new(number).map(|_| number)
        })
    }

    pub fn register(&mut self) -> Result<u8, Error> {
        let usual = |&number: &u8| usize::from(number) <= Reg::FRAME.index();
        self.attempt(|scanner| scanner.try_register().filter(usual))
            .ok_or_else(|| self.error("expected a register from %r0 to %r10"))
    }

    /// A number, and whether it was in hex.
    fn literal(&mut self) -> Option<(i128, bool)> {
        let is_negative = !self.eat('+') && self.eat('-');
        let word = self.word();
        let hex = word.strip_prefix("0x").or(word.strip_prefix("0X"));
        let value = u64::from_str_radix(hex.unwrap_or(word), if hex.is_some() { 16 } else { 10 });
        let value = i128::from(value.ok()?);
        Some((if is_negative { -value } else { value }, hex.is_some()))
    }

    fn number_if(
        &mut self,
        mistake: &'static str,
        fits: impl Fn(i128, bool) -> bool,
    ) -> Result<i64, Error> {
        let number = self.attempt(|scanner| scanner.literal().filter(|&(n, hex)| fits(n, hex)));
        number.map(|(value, _)| value as i64).ok_or_else(|| self.error(mistake))
    }

    /// A signed or unsigned number of `bits` bits.
    pub fn number(&mut self, bits: u32) -> Result<i64, Error> {
        let range = -(1 << (bits - 1))..1 << bits;
        self.number_if("expected a number that fits here", |value, _| range.contains(&value))
    }

    /// In hex it may also be given as its 32 bits.
    pub fn immediate(&mut self) -> Result<i32, Error> {
        let mistake = "expected a signed 32-bit number: `lddw` loads a larger one";
        let fits = |n, hex| i32::try_from(n).is_ok() || hex && u32::try_from(n).is_ok();
        self.number_if(mistake, fits).map(|value| value as i32)
    }

    pub fn offset(&mut self) -> Result<i16, Error> {
        let fits = |value, _| i16::try_from(value).is_ok();
        self.number_if("expected an offset from -32768 to 32767", fits).map(|value| value as i16)
    }

    /// `[%r1]` or `[%r1+8]`.
    pub fn address(&mut self) -> Result<(u8, i16), Error> {
        const MISTAKE: &str = "expected an address such as [%r1+8]";
        self.expect('[', MISTAKE)?;
        // Only an address can have `%r11`.
        let base = self.try_register().map_or_else(|| self.register(), Ok)?;
        let offset = if self.0.starts_with(['+', '-']) { self.offset()? } else { 0 };
        self.expect(']', MISTAKE).map(|()| (base, offset))
    }

    /// `name` or `name+8`.
    pub fn reference(&mut self) -> Result<(&'s str, i32), Error> {
        let name = self.name()?;
        if !self.0.starts_with(['+', '-']) {
            return Ok((name, 0));
        }
        let fits = |value, _| i32::try_from(value).is_ok();
        Ok((name, self.number_if("expected an offset of less than 2 GiB", fits)? as i32))
    }

    /// Gives the bytes of a quoted string to `emit`.
    pub fn string(&mut self, mut emit: impl FnMut(u8) -> Result<(), Error>) -> Result<(), Error> {
        let unclosed = || self.error("expected a string in double quotes");
        let mut rest = self.0.strip_prefix('"').ok_or_else(unclosed)?.as_bytes();
        let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
        loop {
            let (byte, len) = match *rest {
                [] => return Err(unclosed()),
                [b'"', ..] => break,
                [b'\\', b'x', high, low, ..] => {
                    (hex(high).zip(hex(low)).map(|(h, l)| h << 4 | l), 4)
                }
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b'r', ..] => (Some(b'\r'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', b'0', ..] => (Some(0), 2),
                [b'\\', quoted, ..] => (matches!(quoted, b'"' | b'\\').then_some(quoted), 2),
                [byte, ..] => (Some(byte), 1),
            };
            emit(byte.ok_or_else(|| self.error(r#"the escapes are \n \r \t \0 \" \\ and \x7f"#))?)?;
            rest = &rest[len..];
        }
        self.advance(self.0.len() - rest.len() + 1);
        Ok(())
    }
}
