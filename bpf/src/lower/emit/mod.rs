//! The emitter: the IR builder of one function, with the idioms that all of lowering shares.
//!
//! It works on [`Val`]s, and does not know which instruction it is lowering.
//! `owner` reads what a pointer's owner says of itself, and `address` and `view` find its bytes. This
//! file has the folds that the fast tier would not make, and the small branches inside one instruction:
//!
//! ```text
//! div r0, r2          v1 = ule r2, 0
//!                     branch v1, b2, b1               `choose` makes these three blocks
//!                 b1:       jump b3(udiv r0, r2)
//!                 b2 cold:  jump b3(mul r0, r2)
//!                 b3(v2):
//! ```

mod address;
mod imports;
mod owner;
mod val;
mod view;

pub use address::{AddressMode, Lvalue};
pub use imports::HostImports;
pub use owner::{AddressUses, HEADERS, INVARIANT, STATE};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{BinaryOp, Block, Builder, Type, UnaryOp, Value};
use stillpoint_mem::{Fallible, Id};
use stillpoint_runtime::heap::Emitter;
pub use val::{IrOwner, Val};
pub use view::OwnerView;

use crate::abi::{HostFunction, ObjectId, Plan};
use crate::analysis::{Analysis, Demand, NodeId, SsaBlock};
use crate::model::{FunctionId, HelperId, Pc, Thunk};

/// What the functions of a module have asked for so far.
pub struct ModuleNeeds<'a> {
    pub imports: HostImports<'a>,
    pub addresses: AddressUses<'a>,
}

/// How often a condition is expected to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frequency {
    Common,
    Rare,
}

pub struct IrEmitter<'l, 'a> {
    pub b: Builder<'l, 'a>,
    pub analysis: &'l Analysis<'l>,
    pub plan: &'l Plan<'a>,
    pub function: FunctionId,
    /// The block that is being lowered.
    pub block: &'l SsaBlock,
    /// Whether the IR goes to the fast tier, which hoists and merges nothing.
    pub is_fast: bool,
    needs: &'l mut ModuleNeeds<'a>,
    available: AvailableValues,
}

/// Local value numbering over an extended basic block, which is a run of blocks that are each entered
/// only from the one before. So whatever it holds dominates the code that is being built.
#[derive(Default)]
struct AvailableValues {
    /// The block in which the current instruction started. What it emits in any other is conditional,
    /// and is not recorded.
    dominating: Option<Block>,
    /// The loan, the offset of the field, and its value. No offset stands for the masked length.
    entry_loans: heapless::Vec<(ObjectId, Option<i32>, Value), 8>,
    /// For the fast tier: the last owner that was asked whether it is lent, and the answer.
    is_lent: Option<(IrOwner, Value)>,
    /// The same for the size of one that may be either lent or direct.
    size: Option<(IrOwner, Value)>,
    /// The last address that took an addition, after its base and index.
    address: Option<([Value; 2], Value)>,
    /// Some owners and their views, the most recently used last.
    views: heapless::Vec<(Value, OwnerView), 4>,
    /// The owners that some words are known to have, each after a pointer and the offset of a byte of its word.
    word_owners: heapless::Vec<(NodeId, i16, Value), 4>,
}

impl<'l, 'a> IrEmitter<'l, 'a> {
    pub fn new(
        b: Builder<'l, 'a>,
        analysis: &'l Analysis<'l>,
        plan: &'l Plan<'a>,
        function: FunctionId,
        is_fast: bool,
        needs: &'l mut ModuleNeeds<'a>,
    ) -> Self {
        let block = &analysis.graph.blocks[analysis.graph.functions[function].blocks.at(0)];
        IrEmitter {
            b,
            analysis,
            plan,
            function,
            block,
            is_fast,
            needs,
            available: Default::default(),
        }
    }

    /// Starts the instruction at `pc`, which is the source place of what follows.
    #[inline]
    pub fn start_at(&mut self, pc: Pc) -> Fallible {
        self.available.dominating = Some(self.b.current_block());
        self.b.set_source(pc.index() as u32)
    }

    /// For a join, and for a call too: a value is cheaper to make again than to keep across one.
    pub fn forget_values(&mut self) {
        self.available.entry_loans.clear();
        (self.available.is_lent, self.available.size) = (None, None);
        self.available.address = None;
        self.available.views.clear();
        self.available.word_owners.clear();
    }

    /// Notes that the word which holds the byte at `offset` from `pointer` has just been found to have `owner`.
    pub fn note_word_owner(&mut self, (pointer, offset): (NodeId, i16), owner: Value) {
        let known = &mut self.available.word_owners;
        if known.is_full() {
            known.remove(0);
        }
        let _ = known.push((pointer, offset, owner));
    }

    /// Whether a store there of a value with `owner` may change the word's. If so, this forgets the owners of
    /// all the words that may be the same one.
    pub fn changes_word_owner(&mut self, (pointer, offset): (NodeId, i16), owner: IrOwner) -> bool {
        let known = &mut self.available.word_owners;
        if known.iter().any(|it| (it.0, it.1, IrOwner::Dynamic(it.2)) == (pointer, offset, owner)) {
            return false;
        }
        known.retain(|it| it.0 == pointer && it.1.abs_diff(offset) >= 8);
        true
    }

    fn is_unconditional(&self) -> bool {
        self.available.dominating == Some(self.b.current_block())
    }

    /// What emits allocations and barriers.
    pub fn heap(&mut self) -> Fallible<Emitter> {
        self.needs.imports.heap(self.b.module())
    }

    pub fn call_host(&mut self, function: HostFunction, arguments: &[Value]) -> Fallible<Value> {
        let callee = self.needs.imports.function(self.b.module(), function)?;
        self.b.call(callee, arguments)
    }

    pub fn call_helper(
        &mut self,
        helper: HelperId,
        function: Thunk,
        arguments: &[Value],
    ) -> Fallible<Value> {
        let callee =
            self.needs.imports.helper(self.b.module(), helper, function, arguments.len())?;
        self.b.call(callee, arguments)
    }

    /// Adds to an `i64` or a reference, and folds constants.
    pub fn add(&mut self, left: Value, right: Value) -> Fallible<Value> {
        match (self.b.constant_of(left), self.b.constant_of(right)) {
            (_, Some(0)) => Ok(left),
            _ if self.b.ty(left) == Ref => self.b.binary(BinaryOp::Offset, left, right),
            (Some(left), Some(right)) => self.b.constant(I64, left.wrapping_add(right)),
            (Some(0), None) => Ok(right),
            (Some(_), None) => self.b.binary(BinaryOp::Add, right, left),
            (None, _) => self.b.binary(BinaryOp::Add, left, right),
        }
    }

    pub fn add_imm(&mut self, left: Value, right: i64) -> Fallible<Value> {
        if right == 0 {
            return Ok(left);
        }
        let right = self.b.i64(right)?;
        self.add(left, right)
    }

    /// Rounds a size up to whole words.
    pub fn pad(&mut self, size: Value) -> Fallible<Value> {
        let padded = self.add_imm(size, 7)?;
        self.b.binary_imm(BinaryOp::And, padded, -8)
    }

    #[inline]
    pub fn low_half(&mut self, value: Value) -> Fallible<Value> {
        if self.b.ty(value) == I32 {
            return Ok(value);
        }
        match self.b.constant_of(value) {
            Some(bits) => self.b.i32(bits as i32),
            None => self.b.unary(UnaryOp::Trunc, value),
        }
    }

    /// Zero-extends an `i32`, if more than the low half is demanded.
    pub fn extend(&mut self, value: Value, demand: Demand) -> Fallible<Value> {
        let is_short = self.b.ty(value) == I32 && demand != Demand::Half;
        if is_short { self.b.unary(UnaryOp::Zext, value) } else { Ok(value) }
    }

    /// Goes on in a new block if `holds`, and else to `otherwise`.
    pub fn go_on_if(&mut self, holds: Value, otherwise: Block) -> Fallible {
        let next = self.b.block()?;
        self.b.branch(holds, (next, &[]), (otherwise, &[]))?;
        self.b.switch_to(next);
        Ok(())
    }

    pub fn block_as(&mut self, frequency: Frequency) -> Fallible<Block> {
        if frequency == Frequency::Rare { self.b.cold_block() } else { self.b.block() }
    }

    /// Runs what `emit` emits only if `holds`, or always if there is no condition.
    pub fn when(
        &mut self,
        holds: Option<Value>,
        emit: &mut dyn FnMut(&mut Self) -> Fallible,
    ) -> Fallible {
        self.when_as(holds, Frequency::Common, emit)
    }

    /// The same, given how often the condition holds.
    pub fn when_as(
        &mut self,
        holds: Option<Value>,
        frequency: Frequency,
        emit: &mut dyn FnMut(&mut Self) -> Fallible,
    ) -> Fallible {
        let Some(holds) = holds else { return emit(self) };
        let (then, done) = (self.block_as(frequency)?, self.b.block()?);
        self.b.branch(holds, (then, &[]), (done, &[]))?;
        self.b.switch_to(then);
        emit(self)?;
        self.b.jump(done, &[])?;
        self.b.switch_to(done);
        Ok(())
    }

    /// The value of `emit` for whichever way `unlikely` turns out.
    pub fn choose(
        &mut self,
        unlikely: Value,
        ty: Type,
        emit: &mut dyn FnMut(&mut Self, bool) -> Fallible<Value>,
    ) -> Fallible<Value> {
        let (hot, cold, done) = (self.b.block()?, self.b.cold_block()?, self.b.block()?);
        self.b.branch(unlikely, (cold, &[]), (hot, &[]))?;
        for block in [hot, cold] {
            self.b.switch_to(block);
            let value = emit(self, block == cold)?;
            self.b.jump(done, &[value])?;
        }
        self.b.switch_to(done);
        self.b.param(done, ty)
    }
}
