//! The host functions that compiled code calls. Each is declared when it is first needed.

use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{CallKind, Declaration, Func, Module, Param, Type};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Emitter;

use super::call::ARGUMENTS;
use crate::abi::state::Upcall;
use crate::abi::{Services, state};

pub struct Imports {
    services: Services,
    heap: Option<Emitter>,
    bridge: Option<Func>,
    nearer: Option<Func>,
    bytes: [Option<Func>; 3],
}

fn once<T: Copy>(known: &mut Option<T>, make: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
    Ok(*known.insert(known.map_or_else(make, Ok)?))
}

fn import(
    module: &mut Module<'_>,
    (name, address, kind): (&str, usize, CallKind),
    params: &[Param],
    results: &[Type],
) -> Fallible<Func> {
    let signature = module.add_signature(params, results)?;
    module.declare(name, Declaration::import(signature, kind, address as u64))
}

impl Imports {
    pub fn new(services: Services) -> Self {
        Imports { services, heap: None, bridge: None, nearer: None, bytes: [None; 3] }
    }

    pub fn heap(&mut self, module: &mut Module<'_>) -> Fallible<Emitter> {
        once(&mut self.heap, || Emitter::new(module, state::HEAP))
    }

    pub fn bridge(&mut self, module: &mut Module<'_>) -> Fallible<Func> {
        let function = ("stillpoint_bridge", self.services.bridge, CallKind::Host);
        once(&mut self.bridge, || {
            import(module, function, &[I64.into(); ARGUMENTS + 1], &[I64, Ref])
        })
    }

    /// The leaf for `Copy`, `Fill` or `Compare`.
    pub fn bytes(&mut self, module: &mut Module<'_>, request: Upcall) -> Fallible<Func> {
        let (row, name, address) = match request {
            Upcall::Copy => (0, "stillpoint_copy", self.services.copy),
            Upcall::Fill => (1, "stillpoint_fill", self.services.fill),
            _ => (2, "stillpoint_compare", self.services.compare),
        };
        let function = (name, address, CallKind::Leaf);
        once(&mut self.bytes[row], || import(module, function, &[I64.into(); 3], &[I64]))
    }

    pub fn nearer(&mut self, module: &mut Module<'_>) -> Fallible<Func> {
        let function = ("stillpoint_nearer", self.services.nearer, CallKind::Leaf);
        once(&mut self.nearer, || {
            import(module, function, &[Ref, Ref, I64].map(Into::into), &[Ref])
        })
    }
}
