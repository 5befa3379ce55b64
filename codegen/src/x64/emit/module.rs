//! The module emitter, which both tiers append functions to.
//!
//! After the functions come the *stubs* that they refer to, each once: thunks of imports, tails of
//! fault exits, and the retpolines of a hardened target. The data objects come last.

use stillpoint_mem::{Fallible, Id, Map, Memory, Unique, Vacant, Vec};

use super::fault::FaultTail;
use super::link::{CodeLinker, Fixup, Symbol, Transfer};
use crate::x64::abi::{self, CALLEE};
use crate::x64::object::{HostThunk, Relocation};
use crate::x64::{Address, Displacement, Encoder, Nullary, Object, Reg, Rvalue, Size, Target};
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
        let stubs = self.emit_stubs(module)?;
        self.link(&stubs, module)?;
        if module.data_objects().len() != 0 {
            self.append_data(module)?;
        }
        let object = &mut self.object;
        (object.stack_maps, object.safepoints) = (self.maps.finish()?, self.maps.safepoints.len());
        object.lines = self.lines.finish()?;
        Ok(core::mem::replace(object, Object::empty(memory, self.linker.target)))
    }

    /// Emits the stubs that the code refers to, and gives the offset of each by [`Symbol::number`].
    #[inline(never)]
    fn emit_stubs(&mut self, module: &Module<'_>) -> Fallible<Vec<'a, u32>> {
        let (memory, functions) = (*self.object.code.allocator(), module.functions().len());
        let symbols = Symbol::FaultTail(self.fault_tails.len() as u32).number(functions);
        let mut starts = Vec::filled(symbols, None, memory)?;
        let asm = &mut self.encoder();
        // A stub adds links of its own, so the list grows while it is walked.
        let mut next = 0;
        while let Some(link) = self.linker.link_at(next) {
            next += 1;
            if let Some(symbol) = link.symbol()
                && let start @ None = &mut starts[symbol.number(functions)]
                && self.needs_stub(symbol)
            {
                *start = Some(asm.position());
                self.emit_stub(asm, symbol, module);
            }
        }
        asm.lay_out()?;
        self.linker.settle(asm)?;
        let mut offsets = Vec::new(memory);
        offsets.extend(starts.iter().map(|start| start.map_or(0, |start| asm.offset(start))))?;
        self.object.code = asm.take_code();
        Ok(offsets)
    }

    fn needs_stub(&self, symbol: Symbol) -> bool {
        match symbol {
            Symbol::Function(id) => self.object.function_offset(id).is_none(),
            _ => self.linker.host_thunk(symbol).is_none(),
        }
    }

    /// Fills in every field but the distances to data.
    fn link(&mut self, stubs: &[u32], module: &Module<'_>) -> Fallible {
        let (object, functions) = (&mut self.object, module.functions().len());
        for &(end, link) in &self.linker.links {
            if let Fixup::Absolute(import) = link {
                let address = module.declaration(import).address;
                patch(&mut object.code, end, address.unwrap_or(0).to_le_bytes());
                object.relocations.push(Relocation { offset: end - 8, import, address })?;
            }
            let Some(symbol) = link.symbol() else { continue };
            if let Some(address) = self.linker.host_thunk(symbol) {
                object.host_thunks.push(HostThunk { end, address, is_optional: false })?;
                continue;
            }
            let target = match (link, symbol) {
                (Fixup::ThunkImmediate(_), _) => stubs[symbol.number(functions)] + THUNK_IMMEDIATE,
                (_, Symbol::Function(id)) if let Some(entry) = object.function_offset(id) => entry,
                _ => {
                    if let Some(address) = self.linker.shortcut(link, module) {
                        object.host_thunks.push(HostThunk { end, address, is_optional: true })?;
                    }
                    stubs[symbol.number(functions)]
                }
            };
            patch(&mut object.code, end, target.wrapping_sub(end).to_le_bytes());
        }
        Ok(())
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
        for &(end, link) in &self.linker.links {
            if let Fixup::Data(data) = link {
                patch(code, end, (ranges[data.index()].start - end).to_le_bytes());
            }
        }
        Ok(())
    }

    fn emit_stub(&mut self, asm: &mut Encoder<'_>, symbol: Symbol, module: &Module<'_>) {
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
    }
}

/// Overwrites the bytes of `code` before `end`.
fn patch<const N: usize>(code: &mut [u8], end: u32, field: [u8; N]) {
    code[end as usize - N..end as usize].copy_from_slice(&field);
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
