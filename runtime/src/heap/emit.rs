//! The collector's fast paths, as IR: bump allocation and the write barrier.
//!
//! Neither has a loop, so no poll is placed inside, and a new object has its header before it
//! becomes a reference.

use core::mem::offset_of;

use stillpoint_codegen::context::Context;
use stillpoint_codegen::ir::BinaryOp::{Add, And, Or, Shl, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Ugt, Ule, Ult};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{
    Access, AliasClass, Block, Builder, CallKind, Declaration, Func, Module, Tags, UnaryOp, Value,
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
const WATCHED_START: usize = offset_of!(Heap<'_>, remembered.watched_start);
const WATCHED_SIZE: usize = offset_of!(Heap<'_>, remembered.watched_size);
const THRESHOLD: usize = offset_of!(Heap<'_>, remembered.threshold);
const NEXT_SLOT: usize = offset_of!(Heap<'_>, remembered.cursor);
const LAST_SLOT: usize = offset_of!(Heap<'_>, remembered.last);
const OVERWRITTEN: usize = offset_of!(Heap<'_>, exhaustion.overwritten);
const POLL_LIMIT: i32 = offset_of!(Context, poll_limit) as i32;

/// Beside a layout's index, it has the slow path give null if there is no room.
const MAY_FAIL: u32 = Header::MAX_LAYOUTS as u32;

/// The largest size that is allocated inline. It is small under any layout.
const INLINE_SIZE: u64 = (SMALL / 2 - 2 * WORD) as u64;

/// Emits code for a [`Heap`] that is found from the context.
#[derive(Clone, Copy, Debug)]
pub struct Emitter {
    /// The offset from the context of the heap, or of its address if it `is_indirect`.
    offset: i32,
    is_indirect: bool,
    slow_path: Func,
    is_fallible: bool,
    tags: Tags,
}

/// What lies `offset` bytes after `thread`.
fn after<T>(thread: &Thread, offset: i32) -> *mut T {
    super::object::at(core::ptr::from_ref(thread).addr().wrapping_add_signed(offset as isize))
}

unsafe extern "sysv64" fn allocate(thread: &Thread, offset: i32, size: u64, layout: u32) -> u64 {
    // SAFETY: the code was emitted for a heap at this offset, and calls here as to a host function.
    unsafe { allocate_in(&mut *after(thread, offset), thread, size, layout) }
}

unsafe extern "sysv64" fn allocate_via(
    thread: &Thread,
    offset: i32,
    size: u64,
    layout: u32,
) -> u64 {
    // SAFETY: as in `allocate`, for the address of a heap.
    unsafe { allocate_in(&mut **after::<*mut Heap<'_>>(thread, offset), thread, size, layout) }
}

/// # Safety
/// The caller is a host function on `thread`, whose heap this is.
#[inline(always)]
unsafe fn allocate_in(heap: &mut Heap<'_>, thread: &Thread, size: u64, layout: u32) -> u64 {
    // SAFETY: Safepoint, since this is a host function.
    unsafe {
        match heap.allocate(thread, size, layout & !MAY_FAIL) {
            Ok(object) => return heap.config.tags.pointer(object.addr().get() as u64),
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
        Self::importing(module, heap_offset, allocate as _)
    }

    /// The same for a heap that several threads [share](Heap::park). Each has its address
    /// `pointer_offset` bytes after it, and does not change that during a call.
    pub fn indirect(module: &mut Module<'_>, pointer_offset: i32) -> Built<Self> {
        let emitter = Self::importing(module, pointer_offset, allocate_via as _)?;
        Ok(Emitter { is_indirect: true, ..emitter })
    }

    fn importing(module: &mut Module<'_>, offset: i32, slow_path: *const ()) -> Built<Self> {
        let signature = module.add_signature(&[I64, I32, I64, I32].map(Into::into), &[Ref])?;
        let import = Declaration::import(signature, CallKind::Host, slow_path as u64);
        let slow_path = module.declare("stillpoint_allocate", import)?;
        Ok(Emitter { offset, is_indirect: false, slow_path, is_fallible: false, tags: Tags::NONE })
    }

    /// Emits for a heap with these [`tags`](super::Config::tags). An allocation then gives a tagged
    /// pointer, and a barrier takes a tagged value.
    #[must_use]
    pub fn with_tags(self, tags: Tags) -> Self {
        Emitter { tags, ..self }
    }

    /// Chooses whether an allocation gives null where it runs out of memory. By default it traps.
    #[must_use]
    pub fn fallible(self, is_fallible: bool) -> Self {
        Emitter { is_fallible, ..self }
    }

    /// The base and the displacement of a field of the heap.
    fn place(&self, b: &mut Builder<'_, '_>, field: usize) -> Built<(Value, i32)> {
        if !self.is_indirect {
            return Ok((b.context(), self.offset + field as i32));
        }
        Ok((b.load(I64, STATE.immutable(), b.context(), self.offset)?, field as i32))
    }

    fn load(&self, b: &mut Builder<'_, '_>, field: usize) -> Built {
        let (base, displacement) = self.place(b, field)?;
        b.load(I64, STATE, base, displacement)
    }

    fn store(&self, b: &mut Builder<'_, '_>, field: usize, value: Value) -> Built<()> {
        let (base, displacement) = self.place(b, field)?;
        b.store(STATE, base, displacement, value)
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
        let data =
            b.binary_imm(Add, start, (self.tags.pattern() as i64).wrapping_add(before.into()))?;
        let bumped = b.unary(UnaryOp::IntToRef, data)?;
        b.jump(done, &[bumped])?;

        b.switch_to(slow);
        let allocated = self.call_slow_path(b, size, request)?;
        b.jump(done, &[allocated])?;
        b.switch_to(done);
        Ok(object)
    }

    fn call_slow_path(&self, b: &mut Builder<'_, '_>, size: Value, request: u32) -> Built {
        let arguments = [b.context(), b.i32(self.offset)?, size, b.i32(request as i32)?];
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
    /// the heap, and the value may be that or null. With tags, only the value has one: `object` and
    /// `slot` are derived references, such as the store itself uses.
    pub fn barrier(
        &self,
        b: &mut Builder<'_, '_>,
        object: Value,
        slot: Value,
        offset: i32,
        value: Value,
    ) -> Built<()> {
        let (old, done) = (b.block()?, b.block()?);
        let info = b.load(I32, INFO, object, Header::INFO_OFFSET)?;
        let flag = b.binary_imm(And, info, (Header::REMEMBERED >> 32) as i64)?;
        let is_old = b.compare_imm(Ne, flag, 0)?;
        b.branch(is_old, (old, &[]), (done, &[]))?;
        b.switch_to(old);
        self.record_if_watched(b, (slot, offset), value, done)
    }

    /// The same for a word of a remembered [range](Heap::add_roots), which needs no header.
    pub fn root_barrier(
        &self,
        b: &mut Builder<'_, '_>,
        slot: Value,
        offset: i32,
        value: Value,
    ) -> Built<()> {
        let done = b.block()?;
        self.record_if_watched(b, (slot, offset), value, done)
    }

    /// Goes on at `done`.
    fn record_if_watched(
        &self,
        b: &mut Builder<'_, '_>,
        (slot, offset): (Value, i32),
        value: Value,
        done: Block,
    ) -> Built<()> {
        let (record, filling) = (b.cold_block()?, b.cold_block()?);
        let mut word = b.unary(UnaryOp::RefToInt, value)?;
        if self.tags.mask() != 0 {
            let (tag, pointer) = (b.binary_imm(And, word, self.tags.mask() as i64)?, b.block()?);
            let is_pointer = b.compare_imm(Eq, tag, self.tags.pattern() as i64)?;
            b.branch(is_pointer, (pointer, &[]), (done, &[]))?;
            b.switch_to(pointer);
        }
        // Spare bits below the address cannot take a word out of the range.
        if self.tags.spare_bits() >= WORD as u64 {
            word = b.binary_imm(And, word, !self.tags.spare_bits() as i64)?;
        }
        let start = self.load(b, WATCHED_START)?;
        let (distance, size) = (b.binary(Sub, word, start)?, self.load(b, WATCHED_SIZE)?);
        let is_watched = b.compare(Ult, distance, size)?;
        b.branch(is_watched, (record, &[]), (done, &[]))?;

        b.switch_to(record);
        let slot = if b.ty(slot) == Ref { b.unary(UnaryOp::RefToInt, slot)? } else { slot };
        let (slot, entry) = (b.binary_imm(Add, slot, offset.into())?, self.load(b, NEXT_SLOT)?);
        b.store(STATE, entry, 0, slot)?;
        let next = b.binary_imm(Add, entry, WORD as i64)?;
        self.store(b, NEXT_SLOT, next)?;
        let threshold = self.load(b, THRESHOLD)?;
        let is_filling = b.compare(Ugt, next, threshold)?;
        b.branch(is_filling, (filling, &[]), (done, &[]))?;

        // The next poll takes its slow path, and until then the cursor stops at the last entry.
        b.switch_to(filling);
        let (always, last) = (b.i64(-1)?, self.load(b, LAST_SLOT)?);
        b.store(STATE, b.context(), POLL_LIMIT, always)?;
        let has_room = b.compare(Ule, next, last)?;
        let next = b.select(has_room, next, last)?;
        self.store(b, NEXT_SLOT, next)?;
        b.jump(done, &[])?;
        b.switch_to(done);
        Ok(())
    }
}
