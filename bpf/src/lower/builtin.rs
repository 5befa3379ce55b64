//! Allocation, `gc_len` and the memory functions. What is common is inline, and the rest goes over
//! the bridge.

use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Shl, Shr, Sub, UDiv, UMulHi};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Ugt, Ult};
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, UnaryOp, Value};
use stillpoint_codegen::mem::{Fallible, Id};
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::check::{Address, Spot};
use super::state::{self, Guard, Naming, Request, Site};
use super::value::{HEADERS, Owner, STATE, Val};
use crate::analysis::{NodeId, ObjectId, Words};
use crate::code::Parameter::{Number, Pointer};
use crate::code::{Builtin, NULL_PAGE, Size};

/// The longest memory function that is done inline.
const INLINE_BYTES: u32 = 64;
const PIECES: usize = INLINE_BYTES as usize / 8;

/// Covers `len` bytes with accesses of one size, of which the last may overlap the one before.
fn pieces(len: u32) -> (Size, impl Iterator<Item = i32> + Clone) {
    let size = [Size::B1, Size::B2, Size::B4, Size::B8][len.ilog2().min(3) as usize];
    let starts = (0..len).step_by(size as usize);
    (size, starts.map(move |start| start.min(len - size.bytes()) as i32))
}

impl Lowerer<'_, '_> {
    pub fn builtin(&mut self, node: NodeId, builtin: Builtin) -> Fallible<Val> {
        let (request, second) = match builtin {
            Builtin::Allocate => return self.allocate_site(node),
            Builtin::Length => return self.length(node).map(Val::number),
            Builtin::Copy => (Request::Copy, Pointer),
            Builtin::Fill => (Request::Fill, Number),
            Builtin::Compare => (Request::Compare, Pointer),
        };
        let len = self.analysis.bits(self.analysis.graph.input(node, 2)).as_constant();
        let len = len.filter(|len| (1..=INLINE_BYTES.into()).contains(len)).map(|len| len as u32);
        let has_owners = builtin != Builtin::Compare && self.analysis.words[node] != Words::Numbers;
        match (builtin, len.filter(|_| !has_owners)) {
            (Builtin::Compare, Some(len)) => {
                return self.compare_inline(node, len).map(Val::number);
            }
            (Builtin::Copy, Some(len)) => self.copy_inline(node, len)?,
            (_, Some(len)) => self.fill_inline(node, len)?,
            (_, None) => {
                if has_owners && builtin == Builtin::Copy {
                    // The bridge may have to turn references into bits.
                    self.observe(None);
                }
                let parameters = [Some(Pointer), Some(second), Some(Number)];
                let result = self.request(node, request as usize, &parameters)?;
                if builtin == Builtin::Compare {
                    return Ok(result);
                }
            }
        }
        Ok(self.input(node, 0))
    }

    pub fn allocate(&mut self, object: ObjectId, size: Value) -> Fallible<Value> {
        let heap = self.imports.heap(self.b.module())?;
        heap.allocate(&mut self.b, size, object.index() as u32, &self.plan.objects[object].layout)
    }

    fn allocate_site(&mut self, node: NodeId) -> Fallible<Val> {
        let (element, count) = (self.input_bits(node, 0)?, self.input_bits(node, 1)?);
        let is_small = |position| {
            self.analysis.bits(self.analysis.graph.input(node, position)).within(0, u32::MAX.into())
        };
        let fits = is_small(0) && is_small(1);
        let size = match (self.b.constant_of(element), self.b.constant_of(count)) {
            (Some(element), Some(count)) if fits => self.b.constant(I64, element * count)?,
            (Some(1), _) => count,
            (_, Some(1)) => element,
            _ => {
                if !fits {
                    let high = self.b.binary(UMulHi, count, element)?;
                    let holds = self.b.compare_imm(Eq, high, 0)?;
                    let site = Site { offset: 0, width: 0, naming: Naming::Reference };
                    self.b.guard(holds, Guard::Size as u16, site.encode(), &[])?;
                }
                self.b.binary(Mul, count, element)?
            }
        };
        let site = self.analysis.objects().site(node);
        let (object, layout) = (self.allocate(site, size)?, self.plan.objects[site].layout);
        if layout.extra {
            let padded = self.add_imm(size, 7)?;
            let data = self.b.binary_imm(And, padded, -8)?;
            let both = self.b.binary_imm(Shl, data, layout.pairs.into())?;
            let end = self.add(object, both)?;
            self.b.store(STATE, end, 0, count)?;
        }
        Ok(Val { nullable: false, ..Val::relative(Owner::Dynamic(object), self.b.i64(0)?) })
    }

    fn length(&mut self, node: NodeId) -> Fallible<Value> {
        let pointer = self.analysis.graph.input(node, 0);
        let (val, shape) = (self.val(pointer), self.shape(pointer));
        if let Some(element) = shape.element.filter(|_| shape.is_null_only_without_owner()) {
            let val = self.require_owner(val, 0)?;
            let size = self.own_size(val)?;
            return match element.is_power_of_two() {
                true => self.b.binary_imm(Shr, size, element.ilog2().into()),
                false => self.b.binary_imm(UDiv, size, element.into()),
            };
        }

        // The table has 0 for all that the bridge must count or refuse.
        let info = self.header(val, I32, Header::INFO_OFFSET)?;
        let object = self.b.binary_imm(And, info, Header::MAX_LAYOUTS as i64 - 1)?;
        let object = self.b.unary(UnaryOp::Zext, object)?;
        let position = self.b.binary_imm(Shl, object, 2)?;
        let row = self.b.binary(Add, self.b.context(), position)?;
        let access = Access::BITS_32.aligned().in_class(HEADERS).immutable();
        let mut element = self.b.load(I32, access, row, state::ELEMENT_SIZES)?;
        if !shape.is_null_only_without_owner() {
            let (bits, zero) = (self.bits(val)?, self.b.i32(0)?);
            let is_null = self.b.compare_imm(Ult, bits, NULL_PAGE as i64)?;
            element = self.b.select(is_null, zero, element)?;
        }
        let is_unlisted = self.b.compare_imm(Eq, element, 0)?;
        self.choose(is_unlisted, I64, &mut |this, unlisted| {
            if unlisted {
                return Ok(this.request(node, Request::Length as usize, &[Some(Pointer)])?.word);
            }
            let size = this.header(Val { nullable: false, ..val }, I32, Header::SIZE_OFFSET)?;
            let count = this.b.binary(UDiv, size, element)?;
            this.b.unary(UnaryOp::Zext, count)
        })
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

    fn load_piece(&mut self, spot: Spot, from: Address, start: i32, size: Size) -> Fallible<Value> {
        self.b.load(I64, spot.access(size.bytes()), from.0, from.1 + start)
    }

    fn store_pieces(&mut self, to: Spot, len: u32, values: [Value; PIECES]) -> Fallible {
        let ((base, displacement), (size, starts)) = (self.locate(to)?, pieces(len));
        starts.zip(values).try_for_each(|(start, value)| {
            self.b.store(to.access(size.bytes()), base, displacement + start, value)
        })
    }

    fn copy_inline(&mut self, node: NodeId, len: u32) -> Fallible {
        let (from, to) =
            (self.check_bytes(node, 1, len, false)?, self.check_bytes(node, 0, len, true)?);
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
        let (to, byte) = (self.check_bytes(node, 0, len, true)?, self.input_bits(node, 1)?);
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
            [self.check_bytes(node, 0, len, false)?, self.check_bytes(node, 1, len, false)?];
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
