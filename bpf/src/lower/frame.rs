//! The part of a frame that is in memory: a slot of the machine's frame, or an object in the heap.
//! It has only the top of the frame, down to the lowest word that the program can reach.
//!
//! ```text
//! mov r1, r10         slot $s0 size 32 align 16
//! add r1, -16         store [$s0], address            ; the next one in the ring
//! call f              store [$s0+8], header
//!                     store [$s0+16], 0               ; the two words that f reaches
//!                     store [$s0+24], 0
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Or};
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{Access, SlotData, Value};
use stillpoint_mem::{Fallible, ones};
use stillpoint_runtime::heap::Header;

use super::allocate::new_object;
use super::emit::{IrEmitter, IrOwner, STATE, Val};
use crate::abi::state::{self, ADDRESS_RING, PREFIX_SIZE};
use crate::abi::{FRAME_ALIGN, GAP};
use crate::analysis::NodeId;

const _: () = assert!(GAP.is_multiple_of(FRAME_ALIGN as u64));

/// Makes the frame, and gives the value of `node`, which is `r10`.
#[inline(never)]
pub fn new_frame(e: &mut IrEmitter, node: NodeId) -> Fallible<Val> {
    let placement = &e.plan.objects[e.frame()];
    let end = e.b.i64(placement.header.size().into())?;
    if placement.in_heap {
        let (frame, address) = (new_object(e, e.frame(), end, false)?, next_address(e)?);
        e.b.store(STATE, frame, Header::ADDRESS_OFFSET, address)?;
        return Ok(Val::relative(IrOwner::Dynamic(frame), end).non_null());
    }

    let words = e.analysis.frame_words(e.function);
    let owners = if placement.layout.pairs { words.accessed } else { 0 };
    let roots = u128::from(owners) << words.words | u128::from(words.references());
    let size = placement.header.bytes_after() as u32;
    let mut slot = SlotData::plain(PREFIX_SIZE as u32 + size, 16);
    if roots != 0 {
        slot = slot.with_roots(PREFIX_SIZE as u32, size / 8).with_root_mask(roots);
    }
    let slot = e.b.slot(slot)?;
    let prefix = e.b.slot_address(slot)?;
    let address =
        if e.plan.checked { next_address(e) } else { e.add_imm(prefix, PREFIX_SIZE.into()) }?;
    let (header, zero) = (e.b.constant(I64, placement.header.bits())?, e.b.i64(0)?);
    e.b.store(STATE, prefix, PREFIX_SIZE + Header::ADDRESS_OFFSET, address)?;
    e.b.store(STATE, prefix, PREFIX_SIZE + Header::SIZE_OFFSET, header)?;
    let access = Access::BITS_64.aligned().in_class(e.alias_class(node));
    // A mask keeps a mispredicted access in the frame, but not on the words that it should reach. And a
    // copy of pairs looks for the end of a pointer in the word after its target.
    let reached = if e.analysis.settings.masked { u64::MAX } else { words.accessed | owners << 1 };
    let readable = reached & words.all();
    for word in ones(readable & !words.references()) {
        e.b.store(access, prefix, PREFIX_SIZE + 8 * word as i32, zero)?;
    }
    Ok(Val::relative(IrOwner::Stack(slot), end))
}

/// The virtual address of the part of the next frame that exists.
fn next_address(e: &mut IrEmitter) -> Fallible<Value> {
    let position = e.b.load(I64, STATE, e.b.context(), state::RING)?;
    // A frame takes its whole size of the ring, however much of it is cut.
    let stride = u64::from(e.analysis.code.functions[e.function].frame_size) + GAP;
    let next = e.add_imm(position, stride as i64)?;
    e.b.store(STATE, e.b.context(), state::RING, next)?;
    let position = e.add_imm(position, e.plan.objects[e.frame()].cut.into())?;
    let position = e.b.binary_imm(And, position, ADDRESS_RING as i64 - 1)?;
    e.b.binary_imm(Or, position, ADDRESS_RING as i64)
}
