//! The memory functions.
//!
//! Where no owner is involved, a short constant length is done inline, and a moderate one by a leaf
//! that takes machine addresses. The bridge does the rest, and finds the faults of the latter.

use stillpoint_codegen::ir::BinaryOp::{And, Mul, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Ugt, Ule, Ult};
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{Block, UnaryOp, Value};
use stillpoint_mem::Fallible;

use super::Lowerer;
use super::locate::{Address, Spot};
use super::value::Val;
use crate::abi::state::{GuardSite, READ_ONLY, Upcall};
use crate::analysis::{NodeId, Words};
use crate::model::Parameter::{Number, Pointer};
use crate::model::Size;

/// The longest that a leaf does. A longer one goes where it can be cancelled.
const LEAF_BYTES: i64 = 4096;
/// The longest that is done inline.
const INLINE_BYTES: u32 = 64;
const _: () = assert!(INLINE_BYTES <= GuardSite::MAX_WIDTH);
const PIECES: usize = INLINE_BYTES as usize / 8;

/// Covers `len` bytes with accesses of one size, of which the last may overlap the one before.
fn pieces(len: u32) -> (Size, impl Iterator<Item = i32> + Clone) {
    let size = [Size::B1, Size::B2, Size::B4, Size::B8][len.ilog2().min(3) as usize];
    let starts = (0..len).step_by(size as usize);
    (size, starts.map(move |start| start.min(len - size.bytes()) as i32))
}

impl Lowerer<'_, '_> {
    /// Serves `Copy`, `Fill` or `Compare`.
    pub fn memory_function(&mut self, node: NodeId, request: Upcall) -> Fallible<Val> {
        let len = self.analysis.bits(self.analysis.graph.input(node, 2)).as_constant();
        let len = len.filter(|len| (1..=INLINE_BYTES.into()).contains(len)).map(|len| len as u32);
        let has_owners = request != Upcall::Compare && self.analysis.words[node] != Words::Numbers;
        if has_owners && request == Upcall::Copy {
            // The bridge may have to turn references into bits.
            self.observe(None);
        }
        let order = match (request, len) {
            _ if has_owners => self.bridge_bytes(node, request).map(|_| None),
            (_, None) => self.leaf_or_bridge(node, request).map(Some),
            (Upcall::Copy, Some(len)) => self.copy_inline(node, len).map(|()| None),
            (Upcall::Fill, Some(len)) => self.fill_inline(node, len).map(|()| None),
            (_, Some(len)) => self.compare_inline(node, len).map(Some),
        }?;
        Ok(order.filter(|_| request == Upcall::Compare).map_or(self.input(node, 0), Val::number))
    }

    fn bridge_bytes(&mut self, node: NodeId, request: Upcall) -> Fallible<Value> {
        let second = if request == Upcall::Fill { Number } else { Pointer };
        Ok(self.request(node, request as usize, &[Some(Pointer), Some(second), Some(Number)])?.word)
    }

    fn leaf_or_bridge(&mut self, node: NodeId, request: Upcall) -> Fallible<Value> {
        let (slow, done, len) = (self.b.cold_block()?, self.b.block()?, self.input_bits(node, 2)?);
        let last = self.add_imm(len, -1)?;
        let is_moderate = self.b.compare_imm(Ult, last, LEAF_BYTES)?;
        self.go_on_if(is_moderate, slow)?;
        let first = self.try_bytes(node, 0, len, request != Upcall::Compare, slow)?;
        let second = match request {
            Upcall::Fill => self.input_bits(node, 1)?,
            _ => self.try_bytes(node, 1, len, false, slow)?,
        };
        let leaf = self.imports.bytes(self.b.module(), request)?;
        let call = self.b.call(leaf, &[first, second, len])?;
        self.b.jump(done, &[self.b.result(call, 0)])?;

        self.b.switch_to(slow);
        let result = self.bridge_bytes(node, request)?;
        self.b.jump(done, &[result])?;
        self.b.switch_to(done);
        self.b.param(done, I64)
    }

    fn go_on_if(&mut self, holds: Value, otherwise: Block) -> Fallible {
        let next = self.b.block()?;
        self.b.branch(holds, (next, &[]), (otherwise, &[]))?;
        self.b.switch_to(next);
        Ok(())
    }

    /// The machine address of `len` bytes at an input, which is not 0. Goes to `slow` if they may
    /// not be accessed. A null owner counts as having size 0.
    fn try_bytes(
        &mut self,
        node: NodeId,
        input: usize,
        len: Value,
        writes: bool,
        slow: Block,
    ) -> Fallible<Value> {
        let pointer = self.analysis.graph.input(node, input);
        let spot = &mut self.spot(pointer, self.val(pointer), 0)?;
        if self.plan.checked {
            let size = self.size(spot)?;
            let starts_inside = self.b.compare(Ult, spot.pointer.word, size)?;
            self.go_on_if(starts_inside, slow)?;
            let room = self.b.binary(Sub, size, spot.pointer.word)?;
            let ends_inside = self.b.compare(Ule, len, room)?;
            self.go_on_if(ends_inside, slow)?;
            if writes && spot.shape.may_be_read_only {
                let flag = self.flag(spot.pointer, READ_ONLY)?;
                let is_writable = self.b.compare_imm(Eq, flag, 0)?;
                self.go_on_if(is_writable, slow)?;
            }
            if self.analysis.settings.masked {
                spot.pointer.word = self.mask_range(spot.pointer.word, len, size)?;
            }
        }
        let (base, displacement) = self.locate(spot)?;
        let address = self.add_imm(base, displacement.into())?;
        if self.b.ty(address) == I64 {
            Ok(address)
        } else {
            self.b.unary(UnaryOp::RefToInt, address)
        }
    }

    fn check_bytes(
        &mut self,
        node: NodeId,
        input: usize,
        len: u32,
        writes: bool,
    ) -> Fallible<Spot> {
        self.check(self.analysis.graph.input(node, input), 0, len, writes)
    }

    fn load_piece(
        &mut self,
        spot: &Spot,
        from: Address,
        start: i32,
        size: Size,
    ) -> Fallible<Value> {
        self.b.load(I64, spot.access(size.bytes()), from.0, from.1 + start)
    }

    fn store_pieces(&mut self, to: &Spot, len: u32, values: [Value; PIECES]) -> Fallible {
        let ((base, displacement), (size, starts)) = (self.locate(to)?, pieces(len));
        starts.zip(values).try_for_each(|(start, value)| {
            self.b.store(to.access(size.bytes()), base, displacement + start, value)
        })
    }

    fn copy_inline(&mut self, node: NodeId, len: u32) -> Fallible {
        let (from, to) =
            (&self.check_bytes(node, 1, len, false)?, &self.check_bytes(node, 0, len, true)?);
        let (source, (size, starts)) = (self.locate(from)?, pieces(len));
        // All is read before any is written, since the ranges may overlap.
        let mut values = [source.0; PIECES];
        for (start, value) in starts.zip(&mut values) {
            *value = self.load_piece(from, source, start, size)?;
        }
        self.store_pieces(to, len, values)
    }

    fn fill_inline(&mut self, node: NodeId, len: u32) -> Fallible {
        const EVERY_BYTE: u64 = u64::MAX / 0xff;
        let (to, byte) = (&self.check_bytes(node, 0, len, true)?, self.input_bits(node, 1)?);
        let word = match self.b.constant_of(byte) {
            Some(byte) => self.b.constant(I64, (byte & 0xff) * EVERY_BYTE)?,
            None => {
                let byte = self.b.binary_imm(And, byte, 0xff)?;
                self.b.binary_imm(Mul, byte, EVERY_BYTE as i64)?
            }
        };
        self.store_pieces(to, len, [word; PIECES])
    }

    fn compare_inline(&mut self, node: NodeId, len: u32) -> Fallible<Value> {
        let spots =
            [&self.check_bytes(node, 0, len, false)?, &self.check_bytes(node, 1, len, false)?];
        let (addresses, (size, starts)) =
            ([self.locate(spots[0])?, self.locate(spots[1])?], pieces(len));
        let (differ, done) = (self.b.block()?, self.b.block()?);
        for start in starts {
            let left = self.load_piece(spots[0], addresses[0], start, size)?;
            let right = self.load_piece(spots[1], addresses[1], start, size)?;
            let (differs, next) = (self.b.compare(Ne, left, right)?, self.b.block()?);
            self.b.branch(differs, (differ, &[left, right]), (next, &[]))?;
            self.b.switch_to(next);
        }
        let equal = self.b.i64(0)?;
        self.b.jump(done, &[equal])?;

        self.b.switch_to(differ);
        let (left, right) = (self.b.param(differ, I64)?, self.b.param(differ, I64)?);
        let (left, right) = (self.swap(left, size)?, self.swap(right, size)?);
        let (above, below) = (self.b.compare(Ugt, left, right)?, self.b.compare(Ult, left, right)?);
        let order = self.b.binary(Sub, above, below)?;
        let order = self.b.unary(UnaryOp::Sext, order)?;
        self.b.jump(done, &[order])?;
        self.b.switch_to(done);
        self.b.param(done, I64)
    }
}
