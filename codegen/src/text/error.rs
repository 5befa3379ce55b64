//! What the parser reports.

use core::fmt;

use super::VERSION;
use crate::verify::Problem;

/// The most bytes of the offending word that an error keeps.
const EXCERPT: usize = 24;

/// Why a text is no module, and where. It prints as `line:column: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    line: u32,
    column: u32,
    cause: Cause,
    word: heapless::String<EXCERPT, u8>,
}

/// What is wrong with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// The grammar wants what this describes.
    Expected(&'static str),
    /// Nothing of this kind has the name.
    Unknown(&'static str),
    /// The name is taken.
    Redefined,
    /// A value is used above its definition, which does not state its type.
    NeedsType,
    /// A number does not fit where it stands.
    OutOfRange,
    /// The text is from a later release.
    Version,
    /// The text is well formed, and the IR breaks a rule.
    Invalid(Problem),
    /// The allocator refused a request.
    OutOfMemory,
}

impl ParseError {
    pub(super) fn new(line: u32, column: u32, cause: Cause, word: &str) -> Self {
        let word = &word[..word.floor_char_boundary(EXCERPT)];
        ParseError { line, column, cause, word: word.try_into().unwrap_or_default() }
    }

    /// The line, from 1. It is 0 for [`Cause::OutOfMemory`].
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The character within the line, from 1.
    pub fn column(&self) -> u32 {
        self.column
    }

    /// What is wrong.
    pub fn cause(&self) -> Cause {
        self.cause
    }
}

impl From<crate::OutOfMemory> for ParseError {
    fn from(_: crate::OutOfMemory) -> Self {
        ParseError::new(0, 0, Cause::OutOfMemory, "")
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line != 0 {
            write!(f, "{}:{}: ", self.line, self.column)?;
        }
        let word = self.word.escape_debug();
        match self.cause {
            Cause::Expected(what) if self.word.is_empty() => {
                write!(f, "expected {what}, found the end of the line")
            }
            Cause::Expected(what) => write!(f, "expected {what}, found `{word}`"),
            Cause::Unknown(kind) => write!(f, "there is no {kind} `{word}`"),
            Cause::Redefined => write!(f, "`{word}` is already defined"),
            Cause::NeedsType => {
                write!(f, "`{word}` is used above its definition: write its type there")
            }
            Cause::OutOfRange => write!(f, "`{word}` is out of range"),
            Cause::Version => {
                write!(f, "the text has version {word}, and this release reads up to {VERSION}")
            }
            Cause::Invalid(problem) => problem.fmt(f),
            Cause::OutOfMemory => f.write_str("out of memory while parsing"),
        }
    }
}

impl core::error::Error for ParseError {}

#[cfg(feature = "defmt")]
impl defmt::Format for ParseError {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{}", defmt::Display2Format(self));
    }
}
