//! Disassembly, a checker and ELF output for code compiled by Stillpoint.

#![no_std]
