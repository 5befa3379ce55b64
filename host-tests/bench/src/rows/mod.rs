//! Everything that is measured, by name.

mod compiling;
mod footprint;
mod generated;
mod packets;
mod pauses;
mod running;

use anyhow::Result;

use crate::Settings;
use crate::report::Report;

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub measure: fn(&Settings, &mut Report) -> Result<()>,
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    Row { name: "packets", about: "the instructions of a packet and of a lookup", measure: packets::instructions },
    Row { name: "compile", about: "compiling generated SSA, beside Cranelift", measure: compiling::generated },
    Row { name: "scaling", about: "the cost of an instruction in a large function", measure: compiling::scaling },
    Row { name: "load", about: "eBPF to runnable code, beside rbpf", measure: compiling::ebpf },
    Row { name: "plain", about: "the plain workloads, beside clang and rbpf's JIT", measure: running::plain },
    Row { name: "managed", about: "the managed workloads, beside clang on Boehm GC", measure: running::managed },
    Row { name: "extra", about: "further workloads of the same kinds, beside clang on Boehm GC", measure: running::extra },
    Row { name: "ssa", about: "the speed and size of generated SSA, beside Cranelift and LLVM", measure: generated::code },
    Row { name: "options", about: "what polls, hardening, tail merging and scheduling change", measure: running::options },
    Row { name: "pauses", about: "the collector's pauses, beside a full collection and as the heap grows", measure: pauses::pauses },
    Row { name: "memory", about: "the heap and stack that a compile takes", measure: footprint::memory },
    Row { name: "text", about: "the size of the compiler itself", measure: footprint::text },
    Row { name: "shapes", about: "inputs on which compilers stop being linear", measure: compiling::shapes },
];
