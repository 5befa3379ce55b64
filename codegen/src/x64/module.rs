//! The module emitter, which both tiers append functions to.
//!
//! After the functions come the *stubs* that they refer to, each once: thunks of imports, tails of
//! fault exits, and the retpolines of a hardened target.

use stillpoint_mem::{Fallible, Id, Map, Memory, Vec};

use super::abi::{self, CALLEE};
use super::emit::{FaultTails, Note};
use super::link::{Link, Linker, Symbol, Transfer};
use super::object::{HostThunk, Relocation};
use super::{
    Address, Assembler, CompiledFunction, Nullary, Object, Reg, Size, Source, Target, Thunks,
};
use crate::Error;
use crate::debug::VariableTable;
use crate::ir::Module;
use crate::tables::{LineWriter, StackMapWriter};

/// Where the thunk of an import has its address: after the opcode of its first instruction.
const THUNK_IMMEDIATE: u32 = 2;

/// Collects the code and the tables of a module.
pub(crate) struct ModuleEmitter<'a> {
    pub(super) code: Vec<'a, u8>,
    pub(super) linker: Linker<'a>,
    pub(super) functions: Vec<'a, CompiledFunction>,
    pub(super) fault_tails: FaultTails<'a>,
    pub(super) maps: StackMapWriter<'a>,
    pub(super) lines: LineWriter<'a>,
    pub(super) all_lines: bool,
    pub(super) variables: VariableTable<'a>,
    pub(super) notes: Option<Vec<'a, (u32, Note)>>,
}

impl<'a> ModuleEmitter<'a> {
    /// An emitter for the functions that `module` defines now. With `all_lines`, every instruction
    /// gets its place in the line table, and not only those that a backtrace can show.
    pub fn new(
        memory: Memory<'a>,
        target: &Target,
        module: &Module<'_>,
        all_lines: bool,
    ) -> Fallible<Self> {
        Ok(ModuleEmitter {
            code: Vec::new(memory),
            linker: Linker::new(memory, target, module)?,
            functions: Vec::new(memory),
            fault_tails: FaultTails::new(memory),
            maps: StackMapWriter::new(memory),
            lines: LineWriter::new(memory),
            all_lines,
            variables: VariableTable::new(memory),
            notes: None,
        })
    }

    /// Has the object carry the [`Note`]s that a checker of its bytes needs.
    pub fn keep_notes(&mut self) {
        self.notes = Some(Vec::new(*self.code.allocator()));
    }

    #[inline]
    pub fn target(&self) -> &Target {
        &self.linker.target
    }

    /// Adds the stubs and links the code. The emitter is spent.
    #[inline(never)]
    pub fn finish(&mut self, module: &Module<'_>) -> Result<Object<'a>, Error> {
        let memory = *self.code.allocator();
        let mut entries = Vec::filled(module.functions().len(), None, memory)?;
        for function in &self.functions {
            entries[function.id.index()] = Some(function.start);
        }
        let (mut relocations, mut host_thunks) = (Vec::new(memory), Vec::new(memory));
        let mut stubs = Map::new(memory);
        // A stub adds links of its own, so the list grows while it is walked.
        let mut next = 0;
        while let Some(&(end, link)) = self.linker.links.get(next) {
            next += 1;
            let (symbol, addend) = match link {
                Link::Relative(symbol) => (symbol, 0),
                Link::ThunkImmediate(import) => (Symbol::Function(import), THUNK_IMMEDIATE),
                Link::Absolute(import) => {
                    let address = module.declaration(import).address;
                    self.patch(end, &address.unwrap_or(0).to_le_bytes());
                    relocations.push(Relocation { offset: end - 8, import, address })?;
                    continue;
                }
            };
            let offset = match (symbol, self.target().thunks) {
                (Symbol::Function(id), _) if let Some(entry) = entries[id.index()] => entry,
                (Symbol::IndirectThunk, Thunks::Host { indirect: address, .. })
                | (Symbol::ReturnThunk, Thunks::Host { ret: address, .. }) => {
                    host_thunks.push(HostThunk { end, address })?;
                    continue;
                }
                _ => {
                    let new = self.code.len() as u32;
                    let offset = *stubs.get_or_insert(symbol, new)?;
                    if offset == new {
                        self.emit_stub(symbol, module)?;
                    }
                    offset
                }
            };
            self.patch(end, &(offset + addend).wrapping_sub(end).to_le_bytes());
        }
        Ok(Object {
            target: *self.target(),
            safepoints: self.maps.safepoints(),
            stack_maps: self.maps.finish()?,
            lines: self.lines.finish()?,
            code: core::mem::replace(&mut self.code, Vec::new(memory)),
            functions: core::mem::replace(&mut self.functions, Vec::new(memory)),
            variables: core::mem::replace(&mut self.variables, VariableTable::new(memory)),
            notes: self.notes.take(),
            entries,
            relocations,
            host_thunks,
        })
    }

    fn patch(&mut self, end: u32, field: &[u8]) {
        self.code[end as usize - field.len()..end as usize].copy_from_slice(field);
    }

    fn emit_stub(&mut self, symbol: Symbol, module: &Module<'_>) -> Fallible {
        let empty = Vec::new(*self.code.allocator());
        let asm = &mut Assembler::new(core::mem::replace(&mut self.code, empty));
        let linker = &mut self.linker;
        match symbol {
            Symbol::Function(import) => {
                let kind = module.declaration(import).kind;
                let stack_bytes = abi::stack_bytes(module.signature_of(import));
                linker.load(asm, CALLEE, Source::Function(import), 8);
                linker.enter(asm, Transfer::Jump, (CALLEE.into(), kind), stack_bytes);
            }
            Symbol::FaultTail(index) => self.fault_tails.tails[index as usize].emit(asm, linker),
            // A hook needs every register as it is, so its address goes by way of the stack.
            Symbol::Hook(hook) => {
                asm.push(hook.address());
                linker.ret(asm);
            }
            Symbol::IndirectThunk => {
                retpoline(asm, |asm| asm.store(Size::S64, Address::new(Reg::RSP, 0), CALLEE));
            }
            Symbol::ReturnThunk => {
                retpoline(asm, |asm| asm.lea(Size::S64, Reg::RSP, Address::new(Reg::RSP, 8)));
            }
        }
        asm.lay_out()?;
        linker.settle(asm)?;
        self.code = asm.take_code();
        Ok(())
    }
}

/// A return to the address that `redirect` leaves on the stack. The processor predicts a return to
/// the call here instead, and so speculates in a loop that does nothing.
fn retpoline(asm: &mut Assembler<'_>, redirect: fn(&mut Assembler<'_>)) {
    let (trap, past_trap) = (asm.new_label(), asm.new_label());
    asm.call_relative(0);
    asm.patch_distance(asm.position(), past_trap);
    asm.bind(trap);
    asm.nullary(Nullary::Pause);
    asm.nullary(Nullary::Lfence);
    asm.jump(trap);
    asm.bind(past_trap);
    redirect(asm);
    asm.nullary(Nullary::Ret);
    asm.nullary(Nullary::Int3);
}
