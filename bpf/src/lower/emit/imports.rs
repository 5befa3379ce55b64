//! The host functions that compiled code calls. Each is declared when it is first needed.
//!
//! ```text
//! call gc_room        import @stillpoint_bridge(i64, i64, i64, i64, i64, i64) -> i64, ref host
//! ```

use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{CallKind, Declaration, Func, Module};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Emitter;

use crate::abi::{HostAddresses, HostFunction, state};
use crate::model::Reg;

pub struct HostImports {
    host: HostAddresses,
    heap: Option<Emitter>,
    functions: [Option<Func>; HostFunction::Compare as usize + 1],
}

impl HostImports {
    pub fn new(host: HostAddresses) -> Self {
        HostImports { host, heap: None, functions: Default::default() }
    }

    pub fn heap(&mut self, module: &mut Module<'_>) -> Fallible<Emitter> {
        Ok(*self.heap.insert(self.heap.map_or_else(|| Emitter::new(module, state::HEAP), Ok)?))
    }

    pub fn function(&mut self, module: &mut Module<'_>, function: HostFunction) -> Fallible<Func> {
        use HostFunction::*;
        if let Some(func) = self.functions[function as usize] {
            return Ok(func);
        }
        let name = match function {
            Bridge => "stillpoint_bridge",
            Nearer => "stillpoint_nearer",
            Copy => "stillpoint_copy",
            Fill => "stillpoint_fill",
            Compare => "stillpoint_compare",
        };
        let signature = match function {
            Bridge => module.add_signature(&[I64.into(); 1 + Reg::ARGUMENTS.len()], &[I64, Ref]),
            Nearer => module.add_signature(&[Ref, Ref, I64].map(Into::into), &[Ref]),
            Copy | Fill | Compare => module.add_signature(&[I64.into(); 3], &[I64]),
        }?;
        let kind = if function == Bridge { CallKind::Host } else { CallKind::Leaf };
        let address = (self.host)(function).addr();
        let func = module.declare(name, Declaration::import(signature, kind, address as u64))?;
        Ok(*self.functions[function as usize].insert(func))
    }
}
