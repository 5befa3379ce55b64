//! The host functions that compiled code calls. Each is declared when it is first needed.
//!
//! ```text
//! call gc_room        import @stillpoint_bridge(i64, i64, i64, i64, i64, i64) -> i64, ref host
//! ```

use core::fmt::Write;

use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{CallKind, Declaration, Func, Module};
use stillpoint_mem::{Fallible, Id, Memory, Vec};
use stillpoint_runtime::heap::Emitter;

use crate::abi::{HostAddresses, HostFunction, state};
use crate::model::{HelperId, Reg, Thunk};

pub struct HostImports<'a> {
    host: HostAddresses,
    heap: Option<Emitter>,
    functions: Vec<'a, (HostFunction, Func)>,
    /// By `HelperId`.
    helpers: Vec<'a, Option<Func>>,
}

impl<'a> HostImports<'a> {
    pub fn new(host: HostAddresses, helpers: usize, memory: Memory<'a>) -> Fallible<Self> {
        let helpers = Vec::filled(helpers, None, memory)?;
        Ok(HostImports { host, heap: None, functions: Vec::new(memory), helpers })
    }

    /// What is called for a direct helper, with so many arguments.
    pub fn helper(
        &mut self,
        module: &mut Module<'_>,
        helper: HelperId,
        function: Thunk,
        arguments: usize,
    ) -> Fallible<Func> {
        if let Some(func) = self.helpers[helper.index()] {
            return Ok(func);
        }
        // The prefix and the largest index fit.
        let mut name = heapless::String::<32>::new();
        let _ = write!(name, "stillpoint_helper_{}", helper.index());
        let signature = module
            .add_signature(&[I64.into(); 1 + Reg::ARGUMENTS.len()][..arguments], &[I64; 2])?;
        let import = Declaration::import(signature, CallKind::Leaf, function as usize as u64);
        Ok(*self.helpers[helper.index()].insert(module.declare(&name, import)?))
    }

    pub fn heap(&mut self, module: &mut Module<'_>) -> Fallible<Emitter> {
        Ok(*self.heap.insert(self.heap.map_or_else(|| Emitter::new(module, state::HEAP), Ok)?))
    }

    pub fn function(&mut self, module: &mut Module<'_>, function: HostFunction) -> Fallible<Func> {
        use HostFunction::*;
        if let Some(&(_, func)) = self.functions.iter().find(|it| it.0 == function) {
            return Ok(func);
        }
        // The prefix and the largest number fit.
        let mut numbered = heapless::String::<24>::new();
        let name = match function {
            Bridge => "stillpoint_bridge",
            Nearer => "stillpoint_nearer",
            Copy => "stillpoint_copy",
            Fill => "stillpoint_fill",
            Compare => "stillpoint_compare",
            CopyOwned => "stillpoint_copy_owned",
            FillOwned => "stillpoint_fill_owned",
            IsField => "stillpoint_is_field",
            Element => "stillpoint_element",
            Lookup => "stillpoint_lookup",
            Lookup4 => "stillpoint_lookup_4",
            LookupWords(words) => {
                let _ = write!(numbered, "stillpoint_lookup_{}", 8 * words);
                &numbered
            }
        };
        let signature = match function {
            Bridge => module.add_signature(&[I64.into(); 1 + Reg::ARGUMENTS.len()], &[I64, Ref]),
            Nearer => module.add_signature(&[Ref, Ref, I64].map(Into::into), &[Ref]),
            Copy | Fill | Compare => module.add_signature(&[I64.into(); 3], &[I64]),
            CopyOwned | FillOwned => {
                module.add_signature(&[I64, Ref, I64, Ref, I64, I64].map(Into::into), &[I64])
            }
            IsField => module.add_signature(&[I64, Ref, I64, I64].map(Into::into), &[I64]),
            Element | Lookup | Lookup4 | LookupWords(_) => {
                module.add_signature(&[I64.into(); 2], &[I64])
            }
        }?;
        let kind = if function == Bridge { CallKind::Host } else { CallKind::Leaf };
        let address = (self.host)(function).addr();
        let func = module.declare(name, Declaration::import(signature, kind, address as u64))?;
        self.functions.push((function, func)).map(|()| func)
    }
}
