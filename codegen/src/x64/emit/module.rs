//! The module emitter, which both tiers append functions to.
//!
//! After the functions come the *stubs* that they refer to, each once: thunks of imports, tails of
//! fault exits, and the retpolines of a hardened target. The data objects come last.

use stillpoint_mem::{Fallible, Id, Map, Memory, Unique, Vacant, Vec};

use super::fault::FaultTail;
use super::link::{CodeLinker, Fixup, Symbol, Transfer};
use crate::x64::abi::{self, CALLEE};
use crate::x64::object::{HostThunk, Relocation};
use crate::x64::{
    Address, Displacement, Encoder, Nullary, Object, Reg, Rvalue, Size, Target, Thunks,
};
use crate::{Error, Options};

use crate::ir::Module;
use crate::tables::{LineWriter, StackMapWriter};

/// Where the thunk of an import has its address: after the opcode of its first instruction.
const THUNK_IMMEDIATE: u32 = 2;

/// Collects the code and the tables of a module.
pub(crate) struct ModuleEmitter<'a> {
    /// The object so far. Its tables are added last.
    pub(super) object: Object<'a>,
    pub(super) linker: CodeLinker<'a>,

    /// The tails of the module's fault exits, each once.
    pub(super) fault_tails: Vec<'a, FaultTail>,
    pub(super) fault_tail_indices: Map<'a, FaultTail, u32>,
    pub(super) maps: StackMapWriter<'a>,
    pub(super) lines: LineWriter<'a>,
    pub(super) all_lines: bool,
}

impl<'a> ModuleEmitter<'a> {
    /// An emitter for the functions that `module` defines now. It is boxed, to spare the stack.
    #[inline(never)]
    pub fn new(
        memory: Memory<'a>,
        target: &Target,
        module: &Module,
        options: &Options,
    ) -> Fallible<Unique<'a, Self>> {
        let (place, linker) = (Vacant::new(memory)?, CodeLinker::new(memory, target, module)?);
        let notes = options.checkable.then(|| Vec::new(memory));
        let mut emitter = place.fill(ModuleEmitter {
            object: Object { notes, ..Object::empty(memory, *target) },
            linker,
            fault_tails: Vec::new(memory),
            fault_tail_indices: Map::new(memory),
            maps: StackMapWriter::new(memory),
            lines: LineWriter::new(memory),
            all_lines: options.all_lines,
        });
        let maps = &mut emitter.maps;
        (maps.tags, maps.allows_invalidation) = (module.tags(), module.allows_invalidation());
        Ok(emitter)
    }

    /// An encoder that has the code so far, until [`Encoder::take_code`] gives it back.
    pub(super) fn encoder(&mut self) -> Encoder<'a> {
        let empty = Vec::new(*self.object.code.allocator());
        Encoder::new(core::mem::replace(&mut self.object.code, empty))
    }

    /// Adds the stubs and links the code. The emitter is spent.
    #[inline(never)]
    pub fn finish(&mut self, module: &Module<'_>) -> Result<Object<'a>, Error> {
        let memory = *self.object.code.allocator();
        let Object { entries, functions, .. } = &mut self.object;
        entries.resize(module.functions().len(), None)?;
        functions.iter().for_each(|function| entries[function.id.index()] = Some(function.start));
        let mut stubs = Map::new(memory);
        // A stub adds links of its own, so the list grows while it is walked.
        let mut next = 0;
        while let Some(&(end, link)) = self.linker.links.get(next) {
            next += 1;
            let (symbol, addend) = match link {
                Fixup::Relative(symbol) => (symbol, 0),
                Fixup::ThunkImmediate(import) => (Symbol::Function(import), THUNK_IMMEDIATE),
                Fixup::Data(_) => continue,
                Fixup::Absolute(import) => {
                    let address = module.declaration(import).address;
                    self.patch(end, &address.unwrap_or(0).to_le_bytes());
                    let offset = end - 8;
                    self.object.relocations.push(Relocation { offset, import, address })?;
                    continue;
                }
            };
            let offset = match (symbol, self.linker.target.thunks) {
                (Symbol::Function(id), _) if let Some(entry) = self.object.function_offset(id) => {
                    entry
                }
                (Symbol::IndirectThunk, Thunks::Host { indirect: address, .. })
                | (Symbol::ReturnThunk, Thunks::Host { ret: address, .. }) => {
                    self.object.host_thunks.push(HostThunk { end, address, is_optional: false })?;
                    continue;
                }
                _ => {
                    if let Some(address) = self.linker.shortcut(link, module) {
                        let shortcut = HostThunk { end, address, is_optional: true };
                        self.object.host_thunks.push(shortcut)?;
                    }
                    let new = self.object.code.len() as u32;
                    let offset = *stubs.get_or_insert(symbol, new)?;
                    if offset == new {
                        self.emit_stub(symbol, module)?;
                    }
                    offset
                }
            };
            self.patch(end, &(offset + addend).wrapping_sub(end).to_le_bytes());
        }
        if module.data_objects().len() != 0 {
            self.append_data(module)?;
        }
        let object = &mut self.object;
        (object.stack_maps, object.safepoints) = (self.maps.finish()?, self.maps.safepoints.len());
        object.lines = self.lines.finish()?;
        Ok(core::mem::replace(object, Object::empty(memory, self.linker.target)))
    }

    fn append_data(&mut self, module: &Module<'_>) -> Result<(), Error> {
        let Object { code, data: ranges, .. } = &mut self.object;
        for data in module.data_objects() {
            let start = code.len().next_multiple_of(module.data_alignment(data).max(1) as usize);
            let end = start + module.data(data).len();
            if end > Displacement::LIMIT as usize {
                return Err(Error::TooLarge);
            }
            code.resize(start, Nullary::Int3 as u8)?;
            code.extend_from_slice(module.data(data))?;
            ranges.push(start as u32..end as u32)?;
        }
        for i in 0..self.linker.links.len() {
            if let (end, Fixup::Data(data)) = self.linker.links[i] {
                self.patch(end, &(self.object.data[data.index()].start - end).to_le_bytes());
            }
        }
        Ok(())
    }

    fn patch(&mut self, end: u32, field: &[u8]) {
        self.object.code[end as usize - field.len()..end as usize].copy_from_slice(field);
    }

    fn emit_stub(&mut self, symbol: Symbol, module: &Module<'_>) -> Fallible {
        let asm = &mut self.encoder();
        let linker = &mut self.linker;
        match symbol {
            Symbol::Function(import) => {
                let kind = module.declaration(import).kind;
                let stack_bytes = abi::stack_bytes(module.signature_of(import));
                linker.load(asm, CALLEE, Rvalue::Function(import), 8);
                linker.enter(asm, Transfer::Jump, (CALLEE.into(), kind), stack_bytes);
            }
            Symbol::FaultTail(index) => self.fault_tails[index as usize].emit(asm, linker),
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
        self.object.code = asm.take_code();
        Ok(())
    }
}

/// A return to the address that `redirect` leaves on the stack. The processor predicts a return to
/// the call here instead, and so speculates in a loop that does nothing.
fn retpoline(asm: &mut Encoder<'_>, redirect: fn(&mut Encoder<'_>)) {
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
