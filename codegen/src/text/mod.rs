//! The IR as text, in files that end in `.sir`. `docs/reference/ir.md` has the grammar.
//!
//! ```
//! use stillpoint_codegen::text;
//! # use allocator_api2::alloc::Global;
//!
//! let source = "
//!     func @twice(x: i64) -> i64 {
//!         doubled = shl x, 1  ; the literal takes the type of x
//!         return doubled
//!     }";
//! let module = text::parse(source, &Global)?;
//! assert_eq!(
//!     text::print(&module).to_string(),
//!     "sir 1\n\nfunc @twice(v0: i64) -> i64 {\n    v1: i64 = shl v0, 1\n    return v1\n}\n",
//! );
//! # Ok::<(), text::ParseError>(())
//! ```

mod body;
mod error;
mod instructions;
mod items;
mod lexer;
mod literal;
mod print;
mod print_body;
mod words;

use stillpoint_mem::{Allocator, Memory};

pub use error::{Cause, ParseError};
pub use print::{Printer, print};

use crate::ir::Module;

/// The version that the printer writes, and the newest that the parser reads. A text that states
/// none has version 1.
pub const VERSION: u32 = 1;

/// Reads a module, and verifies each function so that a broken rule is reported with its line. That
/// no derived reference escapes is left to [`verify::module`](crate::verify::module).
pub fn parse<'a>(
    text: &str,
    allocator: &'a (impl Allocator + Sync),
) -> Result<Module<'a>, ParseError> {
    items::parse(text, Memory::new(allocator), false)
}

/// As [`parse`], and an instruction that states no source place gets the number of its line.
pub fn parse_with_lines<'a>(
    text: &str,
    allocator: &'a (impl Allocator + Sync),
) -> Result<Module<'a>, ParseError> {
    items::parse(text, Memory::new(allocator), true)
}

#[cfg(test)]
mod tests;
