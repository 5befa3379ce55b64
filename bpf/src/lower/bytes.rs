//! The memory functions: `memcpy`, `memmove`, `memset` and `memcmp`.
//!
//! Where no owner is involved, a short constant length is done inline, and a moderate one by a leaf
//! that takes machine addresses. A short length over pairs is inline too, for as long as their owners are
//! null, and a moderate one goes to a leaf that takes owners. The bridge does the rest, and finds the faults
//! of the leaves.
//!
//! ```text
//! mov r2, 0           v1 = bounds r1, 12, size
//! mov r3, 12          v2 = add data, v1
//! call memset         store [v2], 0
//!                     store [v2+4], 0                 ; the last piece overlaps
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Mul, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Ugt, Ule, Ult};
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{Block, UnaryOp, Value};
use stillpoint_mem::Fallible;

use super::arithmetic::swap;
use super::call::call_bridge;
use super::check::AccessChecks;
use super::emit::{Frequency, IrEmitter, Lvalue, Val};
use super::pairs::PairWord;
use super::value::NodeValues;
use crate::abi::state::{GuardSite, HostFunction, LEAF_BYTES, Upcall};
use crate::analysis::{INLINE_BYTES, IS_THOROUGH, NodeId, Range, WordKind};
use crate::model::Parameter::{Number, Pointer};
use crate::model::Size;

const _: () = assert!(INLINE_BYTES <= GuardSite::MAX_WIDTH);
const PIECES: usize = INLINE_BYTES as usize / 8;

/// A call of a memory function.
pub struct MemoryCall<'v> {
    pub values: &'v NodeValues<'v>,
    pub node: NodeId,
    /// `Copy`, `Fill` or `Compare`.
    pub request: Upcall,
}

impl MemoryCall<'_> {
    pub fn lower(&self, e: &mut IrEmitter, checks: &mut AccessChecks) -> Fallible<Val> {
        let (&MemoryCall { values, node, request }, analysis) = (self, e.analysis);
        let len = analysis.inline_length(node);
        let has_owners =
            request != Upcall::Compare && analysis.word_kinds[node] != WordKind::Number;
        if has_owners && request == Upcall::Copy {
            // The bridge may have to turn references into bits.
            e.use_address(None);
        }
        let mut check = |e: &mut IrEmitter, input, len, writes| {
            checks.access(e, values, (analysis.graph.input(node, input), 0), len, writes)
        };
        let is_plain_at_times =
            IS_THOROUGH && analysis.word_kinds[node] == WordKind::Pair && analysis.is_solved();
        let order = match (request, len) {
            _ if has_owners && !is_plain_at_times => self.with_owners(e).map(|()| None),
            (_, None) => self.by_leaf_or_bridge(e).map(Some),
            (Upcall::Copy, Some(len)) => {
                let (from, to) = (check(e, 1, len, false)?, check(e, 0, len, true)?);
                self.unless_owned(e, &[&to, &from], len, &mut |e| copy(e, &to, &from, len))
                    .map(|()| None)
            }
            (Upcall::Fill, Some(len)) => {
                let to = check(e, 0, len, true)?;
                self.unless_owned(e, &[&to], len, &mut |e| fill(e, &to, values.input(node, 1), len))
                    .map(|()| None)
            }
            (_, Some(len)) => {
                let sides = [check(e, 0, len, false)?, check(e, 1, len, false)?];
                compare(e, &sides, len).map(Some)
            }
        }?;
        Ok(order.filter(|_| request == Upcall::Compare).map_or(values.input(node, 0), Val::number))
    }

    /// Runs what `inline` emits if no owner has to be copied or cleared, and else the bridge. The `sides` are
    /// the target and then any source.
    fn unless_owned(
        &self,
        e: &mut IrEmitter,
        sides: &[&Lvalue],
        len: u32,
        inline: &mut dyn FnMut(&mut IrEmitter) -> Fallible,
    ) -> Fallible {
        let analysis = e.analysis;
        if !IS_THOROUGH || analysis.word_kinds[self.node] == WordKind::Number {
            return inline(e);
        }
        let (slow, done) = (e.b.cold_block()?, e.b.block()?);
        // Numbers clear the owners of whole words only.
        for (input, &at) in sides.iter().enumerate().skip((len < 8).into()) {
            if analysis
                .is_plain_data(analysis.graph.input(self.node, input), Range::constant(len.into()))
            {
                continue;
            }
            let is_aligned =
                at.facts.offset.plus(at.offset).is_aligned(len.next_power_of_two().min(8));
            for ahead in (0..len).step_by(8).chain((!is_aligned).then_some(len - 1)) {
                let owner = PairWord { at, ahead }.load_owner(e)?;
                let is_number = e.b.compare_imm(Eq, owner, 0)?;
                e.go_on_if(is_number, slow)?;
            }
        }
        inline(e)?;
        e.b.jump(done, &[])?;
        e.b.switch_to(slow);
        self.with_owners(e)?;
        e.b.jump(done, &[])?;
        e.b.switch_to(done);
        Ok(())
    }

    /// A copy or a fill of words that may have owners. The leaf makes the checks.
    fn with_owners(&self, e: &mut IrEmitter) -> Fallible {
        if !IS_THOROUGH {
            return self.by_bridge(e).map(drop);
        }
        let [to, second, len] = [0, 1, 2].map(|it| self.values.input(self.node, it));
        let (leaf, from) = match self.request {
            Upcall::Fill => (HostFunction::FillOwned, Val::number(e.bits(second)?)),
            _ => (HostFunction::CopyOwned, second),
        };
        let (to, from) =
            ((e.reference(to.owner)?, e.offset(to)?), (e.reference(from.owner)?, e.offset(from)?));
        let arguments = [e.b.context(), to.0, to.1, from.0, from.1, e.bits(len)?];
        let call = e.call_host(leaf, &arguments)?;
        let has_declined = e.b.compare_imm(Eq, e.b.result(call, 0), 0)?;
        e.when_as(Some(has_declined), Frequency::Rare, &mut |e| self.by_bridge(e).map(drop))
    }

    fn by_bridge(&self, e: &mut IrEmitter) -> Fallible<Value> {
        let second = if self.request == Upcall::Fill { Number } else { Pointer };
        let parameters = [Pointer, second, Number].map(Some);
        Ok(call_bridge(e, self.values, self.node, self.request as usize, &parameters)?.word)
    }

    fn by_leaf_or_bridge(&self, e: &mut IrEmitter) -> Fallible<Value> {
        let (slow, done) = (e.b.cold_block()?, e.b.block()?);
        // `1 <= len <= LEAF_BYTES`, as `len - 1 < LEAF_BYTES`. A length of 0 is meant to wrap.
        let len = e.bits(self.values.input(self.node, 2))?;
        let last = e.add_imm(len, -1)?;
        let is_moderate = e.b.compare_imm(Ult, last, LEAF_BYTES as i64)?;
        e.go_on_if(is_moderate, slow)?;
        let first = self.address(e, 0, len, slow)?;
        let (leaf, second) = match self.request {
            Upcall::Fill => (HostFunction::Fill, e.bits(self.values.input(self.node, 1))?),
            Upcall::Copy => (HostFunction::Copy, self.address(e, 1, len, slow)?),
            _ => (HostFunction::Compare, self.address(e, 1, len, slow)?),
        };
        let call = e.call_host(leaf, &[first, second, len])?;
        e.b.jump(done, &[e.b.result(call, 0)])?;

        // With no bytes there is nothing to check, and the result is the length.
        e.b.switch_to(slow);
        let bridge = e.b.cold_block()?;
        e.b.branch(len, (bridge, &[]), (done, &[len]))?;
        e.b.switch_to(bridge);
        let result = self.by_bridge(e)?;
        e.b.jump(done, &[result])?;
        e.b.switch_to(done);
        e.b.param(done, I64)
    }

    /// The machine address of `len` bytes at an input, where `len` is not 0. Goes to `slow` if they may
    /// not be accessed. A null owner counts as having size 0.
    fn address(&self, e: &mut IrEmitter, input: usize, len: Value, slow: Block) -> Fallible<Value> {
        let pointer = e.analysis.graph.input(self.node, input);
        let at = &mut e.lvalue(pointer, self.values[pointer], 0)?;
        if e.plan.checked {
            // `start < size`, and then `len <= size - start`, which cannot wrap after the first.
            let (start, size) = (at.pointer.word, e.size(at)?);
            let starts_inside = e.b.compare(Ult, start, size)?;
            e.go_on_if(starts_inside, slow)?;
            let room = e.b.binary(Sub, size, start)?;
            let ends_inside = e.b.compare(Ule, len, room)?;
            e.go_on_if(ends_inside, slow)?;
            if input == 0 && self.request != Upcall::Compare && at.facts.may_be_read_only {
                let is_writable = e.is_writable(at.pointer)?;
                e.go_on_if(is_writable, slow)?;
            }
            if e.analysis.settings.masked {
                // After a misprediction `size - len` can wrap, which this allows for.
                let starts = e.starts_for(size, len)?;
                at.pointer.word = e.b.mask((start, 1, starts))?;
            }
        }
        e.real_address(at)
    }
}

/// Covers `len` bytes with accesses of one size, of which the last may overlap the one before.
fn pieces(len: u32) -> (Size, impl Iterator<Item = i32>) {
    let size = [Size::B1, Size::B2, Size::B4, Size::B8][len.ilog2().min(3) as usize];
    let starts = (0..len).step_by(size as usize);
    (size, starts.map(move |start| start.min(len - size.bytes()) as i32))
}

fn store_pieces(e: &mut IrEmitter, to: &Lvalue, len: u32, values: [Value; PIECES]) -> Fallible {
    let ((base, displacement), (size, starts)) = (e.address(to)?, pieces(len));
    let access = to.access(size.bytes());
    starts.zip(values).try_for_each(|(at, value)| e.b.store(access, base, displacement + at, value))
}

fn copy(e: &mut IrEmitter, to: &Lvalue, from: &Lvalue, len: u32) -> Fallible {
    let ((base, displacement), (size, starts)) = (e.address(from)?, pieces(len));
    // All is read before any is written, since the ranges may overlap.
    let mut values = [base; PIECES];
    for (start, value) in starts.zip(&mut values) {
        *value = e.b.load(I64, from.access(size.bytes()), base, displacement + start)?;
    }
    store_pieces(e, to, len, values)
}

fn fill(e: &mut IrEmitter, to: &Lvalue, byte: Val, len: u32) -> Fallible {
    const EVERY_BYTE: u64 = u64::MAX / 0xff;
    let byte = e.bits(byte)?;
    let word = match e.b.constant_of(byte) {
        Some(byte) => e.b.constant(I64, (byte & 0xff) * EVERY_BYTE)?,
        None => {
            let byte = e.b.binary_imm(And, byte, 0xff)?;
            e.b.binary_imm(Mul, byte, EVERY_BYTE as i64)?
        }
    };
    store_pieces(e, to, len, [word; PIECES])
}

fn compare(e: &mut IrEmitter, sides: &[Lvalue; 2], len: u32) -> Fallible<Value> {
    let (addresses, (size, starts)) = ([e.address(&sides[0])?, e.address(&sides[1])?], pieces(len));
    let (differ, done) = (e.b.block()?, e.b.block()?);
    for start in starts {
        let mut load = |side: usize| {
            let (base, displacement) = addresses[side];
            e.b.load(I64, sides[side].access(size.bytes()), base, displacement + start)
        };
        let (left, right) = (load(0)?, load(1)?);
        let (differs, next) = (e.b.compare(Ne, left, right)?, e.b.block()?);
        e.b.branch(differs, (differ, &[left, right]), (next, &[]))?;
        e.b.switch_to(next);
    }
    let equal = e.b.i64(0)?;
    e.b.jump(done, &[equal])?;

    // With their bytes reversed, two pieces compare as their first differing bytes do.
    e.b.switch_to(differ);
    let (left, right) = (e.b.param(differ, I64)?, e.b.param(differ, I64)?);
    let (left, right) = (swap(e, left, size)?, swap(e, right, size)?);
    let (above, below) = (e.b.compare(Ugt, left, right)?, e.b.compare(Ult, left, right)?);
    let order = e.b.binary(Sub, above, below)?;
    let order = e.b.unary(UnaryOp::Sext, order)?;
    e.b.jump(done, &[order])?;
    e.b.switch_to(done);
    e.b.param(done, I64)
}
