//! The plugin through which the eBPF conformance suite's own runner drives Stillpoint.
//!
//! `conformance-plugin [MEMORY_HEX] [--tier opt|fast|interp] [--elf]` reads a program in hex from
//! standard input, and prints `r0` in hex.

use std::error::Error;
use std::io;
use std::process::ExitCode;

use stillpoint_alloc::System;
use stillpoint_bpf::{Image, Program};
use stillpoint_tests::bpf::conformance::parse_hex;
use stillpoint_tests::bpf::{Engine, call, helpers, instantiate, limits};

fn run() -> Result<u64, Box<dyn Error>> {
    let mut arguments = pico_args::Arguments::from_env();
    let tier = |name: &str| Engine::named(name).ok_or("the tiers are opt, fast and interp");
    let engine = arguments.opt_value_from_fn("--tier", tier)?.unwrap_or(Engine::Opt);
    let read = if arguments.contains("--elf") { Image::from_elf } else { Image::from_bytecode };
    let mut memory = arguments.opt_free_from_fn(parse_hex)?.unwrap_or_default();
    if let Some(extra) = arguments.finish().first() {
        return Err(format!("unexpected argument {}", extra.display()).into());
    }
    let image = read(&parse_hex(&io::read_to_string(io::stdin())?)?, &System)?;
    let program = engine.prepare(&Program::new(&image, &helpers())?)?;
    let result = call(&mut instantiate(&program, &limits()), &mut memory);
    Ok(result.map_err(|fault| program.explain(&fault).to_string())?)
}

fn main() -> ExitCode {
    match run() {
        Ok(result) => println!("{result:x}"),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
