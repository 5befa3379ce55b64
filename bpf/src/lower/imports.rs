//! The host functions that compiled code calls. Each is declared when it is first needed.
//!
//! ```text
//! call gc_room        import @stillpoint_bridge(i64, i64, i64, i64, i64, i64) -> i64, ref host
//! ```

use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{CallKind, Declaration, Func, Module};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Emitter;

use super::convention::ARGUMENTS;
use crate::abi::{Services, state};

/// One of the [`Services`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostFunction {
    Bridge,
    Nearer,
    Copy,
    Fill,
    Compare,
}

pub struct HostImports {
    services: Services,
    heap: Option<Emitter>,
    functions: [Option<Func>; HostFunction::Compare as usize + 1],
}

impl HostImports {
    pub fn new(services: Services) -> Self {
        HostImports { services, heap: None, functions: Default::default() }
    }

    pub fn heap(&mut self, module: &mut Module<'_>) -> Fallible<Emitter> {
        Ok(*self.heap.insert(self.heap.map_or_else(|| Emitter::new(module, state::HEAP), Ok)?))
    }

    pub fn function(&mut self, module: &mut Module<'_>, function: HostFunction) -> Fallible<Func> {
        use HostFunction::*;
        if let Some(func) = self.functions[function as usize] {
            return Ok(func);
        }
        let (name, address) = match function {
            Bridge => ("stillpoint_bridge", self.services.bridge),
            Nearer => ("stillpoint_nearer", self.services.nearer),
            Copy => ("stillpoint_copy", self.services.copy),
            Fill => ("stillpoint_fill", self.services.fill),
            Compare => ("stillpoint_compare", self.services.compare),
        };
        let signature = match function {
            Bridge => module.add_signature(&[I64.into(); 1 + ARGUMENTS], &[I64, Ref]),
            Nearer => module.add_signature(&[Ref, Ref, I64].map(Into::into), &[Ref]),
            Copy | Fill | Compare => module.add_signature(&[I64.into(); 3], &[I64]),
        }?;
        let kind = if function == Bridge { CallKind::Host } else { CallKind::Leaf };
        let func = module.declare(name, Declaration::import(signature, kind, address as u64))?;
        Ok(*self.functions[function as usize].insert(func))
    }
}
