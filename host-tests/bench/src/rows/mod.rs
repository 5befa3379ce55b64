//! Everything that is measured, by name.

mod comparison;
mod compiling;
mod footprint;
mod generated;
mod loading;
mod lox;
mod packets;
mod pauses;
mod running;

use anyhow::Result;

use crate::Settings;
use crate::report::Report;

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it has times, and so depends on the machine and on the rounds.
    pub is_timed: bool,
    pub measure: Measure,
}

type Measure = fn(&Settings, &mut Report) -> Result<()>;

const fn timed(name: &'static str, measure: Measure, about: &'static str) -> Row {
    Row { name, about, is_timed: true, measure }
}

const fn counted(name: &'static str, measure: Measure, about: &'static str) -> Row {
    Row { name, about, is_timed: false, measure }
}

/// Those that build other parts of the repository come last.
pub const ROWS: &[Row] = &[
    timed("compile", compiling::generated, "compiling generated SSA, beside Cranelift"),
    timed("scaling", compiling::scaling, "the cost of an instruction in a large function"),
    timed("shapes", compiling::shapes, "inputs on which compilers stop being linear"),
    counted("memory", footprint::memory, "the heap and stack of a compile, beside Cranelift"),
    timed("ssa", generated::code, "the code for generated SSA, beside Cranelift and LLVM"),
    timed("plain", running::plain, "the plain workloads, beside clang and rbpf"),
    timed("managed", running::managed, "the managed workloads, beside clang on Boehm GC"),
    counted("polls", running::polls, "the instructions that polls add"),
    timed("pauses", pauses::pauses, "the collector's pauses"),
    timed("load", loading::ebpf, "eBPF from its ELF bytes to code, beside rbpf"),
    timed("large", running::third_party, "third-party C, beside clang"),
    timed("options", running::options, "what hardening, tail merging and scheduling change"),
    counted("packets", packets::through_an_instance, "the instructions of a packet and a lookup"),
    timed("lox", lox::beside_lua, "Lox, beside Lua and LuaJIT"),
    counted("stack", footprint::stack, "the stack of a compile through the C library"),
    counted("sizes", footprint::sizes, "the sizes of the libraries"),
    counted("linux", packets::in_linux, "a packet in the module, beside Linux's JIT"),
];
