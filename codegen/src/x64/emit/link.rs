//! What a function's code refers to outside itself, and the transfers that hardening changes.

use core::mem::offset_of;

use stillpoint_mem::{Fallible, Id, IdVec, Memory, Vec};

use crate::context::Context;
use crate::ir::{CallKind, Data, Func, Module};
use crate::x64::abi::{ARGUMENT_BYTES, CALLEE};
use crate::x64::{Address, Alu, CodePos, Encoder, Nullary, Reg, Rm, Rvalue, Size, Target, Thunks};

/// An entry of the context that code goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ContextHook {
    Poll,
    Fault,
    Exit,
    Transition,
}

impl ContextHook {
    pub fn address(self) -> Address {
        let offset = match self {
            ContextHook::Poll => offset_of!(Context, poll_hook),
            ContextHook::Fault => offset_of!(Context, fault_hook),
            ContextHook::Exit => offset_of!(Context, exit_hook),
            ContextHook::Transition => offset_of!(Context, transition_hook),
        };
        Address::new(Reg::CONTEXT, offset as i32)
    }

    fn of_call(kind: CallKind) -> Option<ContextHook> {
        match kind {
            CallKind::Compiled | CallKind::Leaf => None,
            CallKind::Host => Some(ContextHook::Exit),
            CallKind::Transition => Some(ContextHook::Transition),
        }
    }
}

/// Code that a 32-bit displacement leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    /// A function of the module, or the thunk of an import.
    Function(Func),
    /// The shared tail of fault exits with this index.
    FaultTail(u32),
    /// Goes to a hook without an indirect jump.
    Hook(ContextHook),
    /// Jumps to `r11`.
    IndirectThunk,
    /// Returns.
    ReturnThunk,
}

impl Symbol {
    /// A dense index, in a module of so many `functions`. The tails of fault exits come last.
    #[inline]
    pub fn number(self, functions: usize) -> usize {
        const HOOKS: usize = ContextHook::Transition as usize + 1;
        match self {
            Symbol::Function(function) => function.index(),
            Symbol::IndirectThunk => functions,
            Symbol::ReturnThunk => functions + 1,
            Symbol::Hook(hook) => functions + 2 + hook as usize,
            Symbol::FaultTail(index) => functions + 2 + HOOKS + index as usize,
        }
    }
}

/// A field of the code that is filled in once the whole object is there.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fixup {
    /// The four bytes of a distance.
    Relative(Symbol),
    /// The four bytes of the distance to the address that an import's thunk loads.
    ThunkImmediate(Func),
    /// The eight bytes of an import's address.
    Absolute(Func),
    /// The four bytes of the distance to a data object.
    Data(Data),
}

impl Fixup {
    /// The code that the field leads to, if it leads to any.
    #[inline]
    pub fn symbol(self) -> Option<Symbol> {
        match self {
            Fixup::Relative(symbol) => Some(symbol),
            Fixup::ThunkImmediate(import) => Some(Symbol::Function(import)),
            Fixup::Absolute(_) | Fixup::Data(_) => None,
        }
    }
}

/// How a call gets to a function of the module.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallPath {
    Direct,
    Thunk,
    /// Straight to the address in its thunk, which saves a jump.
    PastThunk,
}

impl CallPath {
    fn of(function: Func, module: &Module<'_>, target: &Target) -> CallPath {
        let declaration = module.declaration(function);
        let needs_hook = ContextHook::of_call(declaration.kind).is_some();
        if module.is_defined(function) {
            CallPath::Direct
        } else if needs_hook || declaration.address.is_none() || target.thunks != Thunks::None {
            CallPath::Thunk
        } else {
            CallPath::PastThunk
        }
    }
}

/// Whether control comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    Call,
    Jump,
}

/// Emits the instructions that depend on the rest of the module or on the target's hardening.
pub(super) struct CodeLinker<'a> {
    pub target: Target,
    /// Each link, after the offset at which its field ends.
    pub links: Vec<'a, (u32, Fixup)>,
    /// The links of the code that is not laid out yet.
    pub pending: Vec<'a, (CodePos, Fixup)>,
    reach: IdVec<'a, Func, CallPath>,
    /// The state of the generator of blinding keys.
    keys: u64,
}

impl<'a> CodeLinker<'a> {
    pub fn new(memory: Memory<'a>, target: &Target, module: &Module<'_>) -> Fallible<Self> {
        let mut reach = IdVec::new(memory);
        reach.raw().extend(module.functions().map(|id| CallPath::of(id, module, target)))?;
        let (links, pending) = (Vec::new(memory), Vec::new(memory));
        let keys = target.blinding.unwrap_or(0);
        Ok(CodeLinker { target: *target, links, pending, reach, keys })
    }

    fn link(&mut self, asm: &mut Encoder<'_>, link: Fixup) {
        asm.note(self.pending.push((asm.position(), link)));
    }

    /// The link at `index`, where the pending ones follow the others.
    pub fn link_at(&self, index: usize) -> Option<Fixup> {
        match self.links.get(index) {
            Some(&(_, link)) => Some(link),
            None => self.pending.get(index - self.links.len()).map(|&(_, link)| link),
        }
    }

    /// The address of the host's own code for `symbol`, if it has any.
    pub fn host_thunk(&self, symbol: Symbol) -> Option<u64> {
        match (self.target.thunks, symbol) {
            (Thunks::Host { indirect, .. }, Symbol::IndirectThunk) => Some(indirect),
            (Thunks::Host { ret, .. }, Symbol::ReturnThunk) => Some(ret),
            _ => None,
        }
    }

    /// Gives the pending links their offsets, once `asm` is laid out.
    pub fn settle(&mut self, asm: &Encoder<'_>) -> Fallible {
        self.links.extend(self.pending.iter().map(|&(end, link)| (asm.offset(end), link)))?;
        self.pending.clear();
        Ok(())
    }

    pub fn transfer(&mut self, asm: &mut Encoder<'_>, transfer: Transfer, to: Symbol) {
        match transfer {
            Transfer::Call => asm.call_relative(0),
            Transfer::Jump => asm.jump_relative(),
        }
        self.link(asm, Fixup::Relative(to));
    }

    pub fn call(&mut self, asm: &mut Encoder<'_>, callee: Func) {
        if self.reach[callee] == CallPath::PastThunk {
            asm.call_through_relative();
            self.link(asm, Fixup::ThunkImmediate(callee));
        } else {
            self.transfer(asm, Transfer::Call, Symbol::Function(callee));
        }
    }

    /// The import that a call may go straight to, if that turns out to be near, and so spare a retpoline. Only
    /// code with the host's thunks is tied to one address anyway.
    pub fn shortcut(&self, link: Fixup, module: &Module<'_>) -> Option<u64> {
        let (Fixup::Relative(Symbol::Function(import)), Thunks::Host { .. }) =
            (link, self.target.thunks)
        else {
            return None;
        };
        let declaration = module.declaration(import);
        declaration.address.filter(|_| ContextHook::of_call(declaration.kind).is_none())
    }

    /// Goes to the address in `to`, or else to `thunk`, which does the same.
    fn indirect(&mut self, asm: &mut Encoder<'_>, transfer: Transfer, to: Rm, thunk: Symbol) {
        match (self.target.thunks, transfer) {
            (Thunks::None, Transfer::Call) => asm.call_indirect(to),
            (Thunks::None, Transfer::Jump) => asm.jump_indirect(to),
            _ => self.transfer(asm, transfer, thunk),
        }
    }

    pub fn hook(&mut self, asm: &mut Encoder<'_>, transfer: Transfer, hook: ContextHook) {
        self.indirect(asm, transfer, hook.address().into(), Symbol::Hook(hook));
    }

    /// Goes to the function of `kind` whose address is in `callee`.
    pub fn enter(
        &mut self,
        asm: &mut Encoder<'_>,
        transfer: Transfer,
        (callee, kind): (Rm, CallKind),
        stack_bytes: u32,
    ) {
        let hook = ContextHook::of_call(kind);
        if (hook.is_some() || self.target.thunks != Thunks::None) && callee != CALLEE.into() {
            asm.mov(Size::S64, CALLEE, callee);
        }
        match hook {
            Some(hook) => {
                self.constant(asm, ARGUMENT_BYTES, stack_bytes.into());
                self.hook(asm, transfer, hook);
            }
            None => self.indirect(asm, transfer, callee, Symbol::IndirectThunk),
        }
    }

    pub fn ret(&mut self, asm: &mut Encoder<'_>) {
        match self.target.thunks {
            Thunks::None => asm.nullary(Nullary::Ret),
            _ => self.transfer(asm, Transfer::Jump, Symbol::ReturnThunk),
        }
    }

    /// Puts a value of 4 or 8 bytes in the general register `to`. It may change the flags.
    #[inline]
    pub fn load(&mut self, asm: &mut Encoder<'_>, to: Reg, from: Rvalue, bytes: u32) {
        match from {
            Rvalue::Loc(from) => asm.mov(Size::of_bytes(bytes), to, from),
            Rvalue::Const(bits) if bytes == 4 => self.constant(asm, to, (bits as u32).into()),
            Rvalue::Const(bits) => self.constant(asm, to, bits),
            Rvalue::FrameAddress(offset) => asm.lea(Size::S64, to, Address::new(Reg::RBP, offset)),
            Rvalue::Function(function) if self.reach[function] == CallPath::Direct => {
                asm.lea_relative(to);
                self.link(asm, Fixup::Relative(Symbol::Function(function)));
            }
            Rvalue::Data(data) => {
                asm.lea_relative(to);
                self.link(asm, Fixup::Data(data));
            }
            Rvalue::Function(import) => {
                asm.mov_imm64(to, 0);
                self.link(asm, Fixup::Absolute(import));
            }
        }
    }

    pub fn constant(&mut self, asm: &mut Encoder<'_>, to: Reg, value: i64) {
        if value == 0 {
            asm.alu(Alu::Xor, Size::S32, to, to);
        } else if self.target.blinding.is_none() || self.target.allows_immediate(value) {
            asm.mov_imm(to, value);
        } else {
            self.blinded(asm, to, value);
        }
    }

    /// Makes `value` from random parts, in one register. A key covers 32 bits, so a wider value is
    /// turned around between two.
    #[cold]
    fn blinded(&mut self, asm: &mut Encoder<'_>, to: Reg, value: i64) {
        let keys = self.next_keys();
        let (inner, outer) = (keys as i32, (keys >> 32) as i32);
        if let Ok(value) = u32::try_from(value) {
            asm.mov_imm(to, value.wrapping_sub(outer as u32).into());
            asm.lea(Size::S32, to, Address::new(to, outer));
        } else {
            let turned = value.wrapping_sub(outer.into()).swap_bytes();
            asm.mov_imm(to, turned.wrapping_sub(inner.into()));
            asm.lea(Size::S64, to, Address::new(to, inner));
            asm.bswap(Size::S64, to);
            asm.lea(Size::S64, to, Address::new(to, outer));
        }
    }

    /// A step of SplitMix64.
    fn next_keys(&mut self) -> u64 {
        self.keys = self.keys.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.keys ^ self.keys >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
