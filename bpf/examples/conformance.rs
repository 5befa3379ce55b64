//! Interprets the eBPF conformance suite. It needs no feature, so it runs on any target.
//!
//! Its argument is a file with a line for each program: the name, the result, the memory and the
//! bytecode, separated by tabs, the last two in hex.

use std::error::Error;
use std::{env, fs};

use stillpoint_alloc::System;
use stillpoint_bpf::{Call, Helpers, Image, Instance, Limits, Program};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn bytes(hex_digits: &str) -> Outcome<Vec<u8>> {
    Ok(hex::decode(hex_digits.replace(' ', ""))?)
}

fn check(row: &str, helpers: &Helpers<'_>) -> Outcome<()> {
    let [_name, expected, memory, code] = row.split('\t').collect::<Vec<_>>()[..] else {
        return Err("expected four fields".into());
    };
    let expected = match expected.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16)?,
        None => expected.parse()?,
    };
    let program = Program::new(&Image::from_bytecode(&bytes(code)?, &System)?, helpers)?;
    match Instance::new(&program, (), &Limits::new())?.run(&mut bytes(memory)?)? {
        result if result == expected => Ok(()),
        result => Err(format!("it gave {result:#x}, not {expected:#x}").into()),
    }
}

fn main() -> Outcome<()> {
    let path = env::args().nth(1).ok_or("usage: conformance FILE")?;
    let rows = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
    let mut helpers = Helpers::new(&System);
    // The suite calls helper 5, and ignores its result.
    helpers.add(5, |_: &mut Call| ())?;
    for (number, row) in (1..).zip(rows.lines()) {
        check(row, &helpers).map_err(|error| format!("{path}:{number}: {error}"))?;
    }
    println!("{} programs passed on {}", rows.lines().count(), env::consts::ARCH);
    Ok(())
}
