//! The collector's fast paths, as IR: bump allocation and the write barrier.
//!
//! Neither has a loop, so no poll is placed inside, and a new object has its header before it
//! becomes a reference.

use core::mem::offset_of;

use stillpoint_codegen::ir::BinaryOp::{Add, And, Or, Shl, Sub};
use stillpoint_codegen::ir::Condition::{Ne, Ule, Ult};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{
    Access, AliasClass, Builder, CallKind, Declaration, Func, Module, UnaryOp, Value,
};
use stillpoint_mem::OutOfMemory;

use super::chunks::SMALL;
use super::object::WORD;
use super::{Header, Heap, Layout};
use crate::{Thread, Trap};

type Built<T = Value> = Result<T, OutOfMemory>;

const STATE: Access = Access::BITS_64.aligned().in_class(AliasClass::COLLECTOR);
const INFO: Access = Access::BITS_32.aligned().in_class(AliasClass::COLLECTOR);

const CURSOR: usize = offset_of!(Heap<'_>, nursery.cursor);
const LIMIT: usize = offset_of!(Heap<'_>, nursery.limit);
const ADDRESS_BIAS: usize = offset_of!(Heap<'_>, nursery.address_bias);
const YOUNG_START: usize = offset_of!(Heap<'_>, nursery.block.start);
const YOUNG_SIZE: usize = offset_of!(Heap<'_>, nursery.block.size);
const NEXT_SLOT: usize = offset_of!(Heap<'_>, remembered.cursor);
const LAST_SLOT: usize = offset_of!(Heap<'_>, remembered.last);
const OVERWRITTEN: usize = offset_of!(Heap<'_>, exhaustion.overwritten);

/// Beside a layout's index, it has the slow path give null if there is no room.
const MAY_FAIL: u32 = Header::MAX_LAYOUTS as u32;

/// The largest size that is allocated inline. It is small under any layout.
const INLINE_SIZE: u64 = (SMALL / 2 - 2 * WORD) as u64;

/// Emits code for a [`Heap`] that lies at a fixed offset from the context.
#[derive(Clone, Copy, Debug)]
pub struct Emitter {
    heap: i32,
    slow_path: Func,
    is_fallible: bool,
}

unsafe extern "sysv64" fn allocate(thread: &Thread, heap: i32, size: u64, layout: u32) -> usize {
    // SAFETY: the code was emitted for a heap at this offset, and calls here as to a host function.
    unsafe {
        let address = core::ptr::from_ref(thread).addr().wrapping_add_signed(heap as isize);
        let heap = &mut *super::object::at::<Heap<'_>>(address);
        match heap.allocate(thread, size, layout & !MAY_FAIL) {
            Ok(object) => return object.addr().get(),
            Err(Trap::OutOfMemory) if layout & MAY_FAIL != 0 => {}
            Err(trap) => thread.raise(trap),
        }
        0
    }
}

impl Emitter {
    /// Imports the slow path into `module`, for a heap that is `heap_offset` bytes after the
    /// [`Thread`].
    pub fn new(module: &mut Module<'_>, heap_offset: i32) -> Built<Self> {
        let signature = module.add_signature(&[I64, I32, I64, I32].map(Into::into), &[Ref])?;
        let import = Declaration::import(signature, CallKind::Host, allocate as *const () as u64);
        let slow_path = module.declare("stillpoint_allocate", import)?;
        Ok(Emitter { heap: heap_offset, slow_path, is_fallible: false })
    }

    /// Chooses whether an allocation gives null where it runs out of memory. By default it traps.
    #[must_use]
    pub fn fallible(self, is_fallible: bool) -> Self {
        Emitter { is_fallible, ..self }
    }

    fn load(&self, b: &mut Builder<'_, '_>, field: usize) -> Built {
        b.load(I64, STATE, b.context(), self.heap + field as i32)
    }

    fn store(&self, b: &mut Builder<'_, '_>, field: usize, value: Value) -> Built<()> {
        b.store(STATE, b.context(), self.heap + field as i32, value)
    }

    /// A new zeroed object of `size` bytes, an `i64`, with the heap's layout number `index`, which
    /// is `layout`. This is a safepoint, and may trap with [`OutOfMemory`](crate::Trap).
    pub fn allocate(
        &self,
        b: &mut Builder<'_, '_>,
        size: Value,
        index: u32,
        layout: &Layout,
    ) -> Built {
        let request = if self.is_fallible { index | MAY_FAIL } else { index };
        let known_size = b.constant_of(size);
        if known_size.is_some_and(|size| size > INLINE_SIZE) {
            return self.call_slow_path(b, size, request);
        }
        let (fast, slow, done) = (b.block()?, b.cold_block()?, b.block()?);
        let object = b.param(done, Ref)?;
        let header = Header::outside(known_size.unwrap_or(0) as u32, index, layout);
        let (mut extent, mut bits) = (b.i64(header.extent() as i64)?, b.i64(header.bits() as i64)?);
        if known_size.is_none() {
            let (is_small, small) = (b.compare_imm(Ule, size, INLINE_SIZE as i64)?, b.block()?);
            b.branch(is_small, (small, &[]), (slow, &[]))?;
            b.switch_to(small);
            // Bounds checks go by the size in the header, also behind a mispredicted branch.
            let sizes = b.i64(INLINE_SIZE as i64 + 1)?;
            let size = b.mask((size, 1, sizes))?;
            let padded = b.binary_imm(Add, size, WORD as i64 - 1)?;
            let data = b.binary_imm(And, padded, -(WORD as i64))?;
            let body = if layout.pairs { b.binary_imm(Shl, data, 1)? } else { data };
            (extent, bits) = (b.binary(Add, body, extent)?, b.binary(Or, size, bits)?);
        }
        let start = self.load(b, CURSOR)?;
        let (end, limit) = (b.binary(Add, start, extent)?, self.load(b, LIMIT)?);
        let fits = b.compare(Ule, end, limit)?;
        b.branch(fits, (fast, &[]), (slow, &[]))?;

        b.switch_to(fast);
        self.store(b, CURSOR, end)?;
        if layout.address {
            let bias = self.load(b, ADDRESS_BIAS)?;
            let address = b.binary(Add, start, bias)?;
            b.store(STATE, start, 0, address)?;
        }
        let before = header.bytes_before() as i32;
        b.store(STATE, start, before + Header::SIZE_OFFSET, bits)?;
        let data = b.binary_imm(Add, start, before.into())?;
        let bumped = b.unary(UnaryOp::IntToRef, data)?;
        b.jump(done, &[bumped])?;

        b.switch_to(slow);
        let allocated = self.call_slow_path(b, size, request)?;
        b.jump(done, &[allocated])?;
        b.switch_to(done);
        Ok(object)
    }

    fn call_slow_path(&self, b: &mut Builder<'_, '_>, size: Value, request: u32) -> Built {
        let arguments = [b.context(), b.i32(self.heap)?, size, b.i32(request as i32)?];
        let call = b.call(self.slow_path, &arguments)?;
        Ok(b.result(call, 0))
    }

    /// Reports a store that may overwrite a reference, for [`Config::reports_overwrites`](super::Config).
    /// It goes before the store, with no safepoint between them. If the `old` reference is given, it
    /// reports nothing when that is null, at the price of a load.
    pub fn overwrite(&self, b: &mut Builder<'_, '_>, old: Option<Value>) -> Built<()> {
        let flag = match old {
            Some(old) => {
                let (was_some, flag) = (b.compare_imm(Ne, old, 0)?, self.load(b, OVERWRITTEN)?);
                let was_some = b.unary(UnaryOp::Zext, was_some)?;
                b.binary(Or, flag, was_some)?
            }
            None => b.i64(1)?,
        };
        self.store(b, OVERWRITTEN, flag)
    }

    /// The write barrier for a store of the reference `value` at `offset` after `slot`, in `object`.
    /// It goes before or after the store, with no safepoint between them. The object may be outside
    /// the heap, and the value may be that or null.
    pub fn barrier(
        &self,
        b: &mut Builder<'_, '_>,
        object: Value,
        slot: Value,
        offset: i32,
        value: Value,
    ) -> Built<()> {
        let (old, record, done) = (b.block()?, b.cold_block()?, b.block()?);
        let info = b.load(I32, INFO, object, Header::INFO_OFFSET)?;
        let flag = b.binary_imm(And, info, (Header::REMEMBERED >> 32) as i64)?;
        let is_old = b.compare_imm(Ne, flag, 0)?;
        b.branch(is_old, (old, &[]), (done, &[]))?;

        b.switch_to(old);
        let (address, start) = (b.unary(UnaryOp::RefToInt, value)?, self.load(b, YOUNG_START)?);
        let (distance, size) = (b.binary(Sub, address, start)?, self.load(b, YOUNG_SIZE)?);
        let is_young = b.compare(Ult, distance, size)?;
        b.branch(is_young, (record, &[]), (done, &[]))?;

        b.switch_to(record);
        let slot = if b.ty(slot) == Ref { b.unary(UnaryOp::RefToInt, slot)? } else { slot };
        let slot = b.binary_imm(Add, slot, offset.into())?;
        let (entry, last) = (self.load(b, NEXT_SLOT)?, self.load(b, LAST_SLOT)?);
        b.store(STATE, entry, 0, slot)?;
        let (next, has_room) =
            (b.binary_imm(Add, entry, WORD as i64)?, b.compare(Ult, entry, last)?);
        let next = b.select(has_room, next, entry)?;
        self.store(b, NEXT_SLOT, next)?;
        b.jump(done, &[])?;
        b.switch_to(done);
        Ok(())
    }
}
