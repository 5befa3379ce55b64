//! From an input to validated code.
//!
//! ```text
//! elf, btf --+
//! asm -------+--> Image --link--> Code
//! bytecode --+
//! ```

#[cfg(feature = "asm")]
mod asm;
pub mod btf;
pub mod bytecode;
mod elf;
pub mod image;
pub mod link;
mod reach;
