//! A tiny language with its own collector, on the compiler and the frame walker alone.
//!
//! `docs/own-collector.md` goes through it.

#![allow(clippy::disallowed_types, reason = "an example may abort when memory runs out")]

mod collector;
mod language;

use std::error::Error;

use collector::Machine;
use language::Expr::{self, Binary, Call, Cons, Head, If, Nil, Number, Param, Tail};
use language::{Definition, LIST, NUMBER};
use stillpoint_alloc::{MappedCode, System, WritableCode};
use stillpoint_codegen::ir::BinaryOp::{Add, Mul, Sub};
use stillpoint_codegen::ir::Module;
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::{Compiler, Options, Target, Tier};
use stillpoint_runtime::{Arguments, Code};

const X: Expr = Param(0);
const X_LESS_1: Expr = Binary(Sub, &X, &Number(1));

/// ```text
/// down(x)       = if x then x : down(x - 1) else nil
/// squares(x)    = if x then head(x) * head(x) : squares(tail(x)) else nil
/// sum(x)        = if x then head(x) + sum(tail(x)) else 0
/// rounds(x, xs) = if x then sum(squares(xs)) + rounds(x - 1, xs) else 0
/// main(x)       = rounds(x, down(x))
/// ```
#[rustfmt::skip]
const PROGRAM: &[Definition] = &[
    Definition { name: "down", params: &[NUMBER], result: LIST,
        body: If(&X, &Cons(&X, &Call("down", &[X_LESS_1])), &Nil) },
    Definition { name: "squares", params: &[LIST], result: LIST,
        body: If(&X, &Cons(&Binary(Mul, &Head(&X), &Head(&X)), &Call("squares", &[Tail(&X)])), &Nil) },
    Definition { name: "sum", params: &[LIST], result: NUMBER,
        body: If(&X, &Binary(Add, &Head(&X), &Call("sum", &[Tail(&X)])), &Number(0)) },
    Definition { name: "rounds", params: &[NUMBER, LIST], result: NUMBER,
        body: If(&X, &Binary(Add, &Call("sum", &[Call("squares", &[Param(1)])]),
                                  &Call("rounds", &[X_LESS_1, Param(1)])), &Number(0)) },
    Definition { name: "main", params: &[NUMBER], result: NUMBER,
        body: Call("rounds", &[X, Call("down", &[X])]) },
];

/// Compiles the program, and calls `main(x)` on `machine`.
fn run(machine: &Machine, tier: Tier, x: u64) -> Result<u64, Box<dyn Error>> {
    let mut module = Module::new(&System);
    language::translate(PROGRAM, &mut module)?;
    let object =
        Compiler::new(&System, Target::native(), Options::new(tier)).compile(&mut module)?;

    let mut buffer = WritableCode::new(&MappedCode, object.code_size())?;
    let address = buffer.address();
    object.write_code(buffer.bytes_mut(), address as u64)?;
    let _executable = buffer.seal()?;

    let (maps, lines) = (StackMaps::parse(object.stack_maps())?, LineTable::parse(object.lines())?);
    let main =
        module.find("main").and_then(|main| object.function_offset(main)).ok_or("no main")?;
    let call = stillpoint_runtime::Call {
        function: address + main as usize,
        code: &[Code::new(address, object.code_size(), maps, lines)],
        stack_bytes: 256 << 10,
        host: &(),
    };
    // SAFETY: `main` takes one number, the thread is the head of a `Machine`, and the stack has room.
    Ok(unsafe { machine.thread.call(&call, Arguments::integers(&[x])) }?.general[0])
}

fn main() -> Result<(), Box<dyn Error>> {
    let machine = Machine::new(250);
    let result = run(&machine, Tier::Opt, 100)?;
    println!("{result}, after {} collections", machine.heap.borrow().collections);
    Ok(())
}

#[test]
fn lists_survive_collections_on_both_tiers() {
    for tier in [Tier::Opt, Tier::Fast] {
        let machine = Machine::new(250);
        assert_eq!(run(&machine, tier, 100).unwrap(), 100 * (1..=100).map(|x| x * x).sum::<u64>());
        assert!(machine.heap.borrow().collections > 50);
        assert_eq!(run(&machine, tier, 200).unwrap_err().to_string(), "out of memory");
    }
}
