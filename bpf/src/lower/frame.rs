//! The part of a frame that is in memory: a slot of the machine's frame, or an object in the heap.
//! It has only the top of the 512 bytes, down to the lowest word that the program can reach.

use stillpoint_codegen::ir::BinaryOp::{And, Or};
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{Access, SlotData, Value};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::value::{Owner, STATE, Val};
use crate::abi::state::{ADDRESS_RING, PREFIX_SIZE};
use crate::abi::{FRAME_ALIGN, GAP, ObjectId, state};
use crate::analysis::{NodeId, ones};
use crate::model::FRAME_SIZE;

/// What a frame takes of the ring of addresses, however much of it is cut.
const STRIDE: i64 = FRAME_SIZE as i64 + GAP as i64;
const _: () = assert!(STRIDE % FRAME_ALIGN as i64 == 0);

impl Lowerer<'_, '_> {
    pub fn frame_object(&self) -> ObjectId {
        self.analysis.objects().frame(self.function)
    }

    /// Makes the frame, and gives `r10`.
    #[inline(never)]
    pub fn frame(&mut self, node: NodeId) -> Fallible<Val> {
        let object = self.frame_object();
        let placement = &self.plan.objects[object];
        let end = self.b.i64(placement.header.size().into())?;
        if placement.in_heap {
            let (frame, address) = (self.allocate(object, end)?, self.next_frame_address()?);
            self.b.store(STATE, frame, Header::ADDRESS_OFFSET, address)?;
            return Ok(Val { nullable: false, ..Val::relative(Owner::Dynamic(frame), end) });
        }

        let words = self.analysis.frame_words(self.function);
        let owners = if placement.layout.pairs { words.touched } else { 0 };
        let roots = u128::from(owners) << words.words | u128::from(words.references());
        let size = placement.header.bytes_after() as u32;
        let mut slot = SlotData::plain(PREFIX_SIZE as u32 + size, 16);
        if roots != 0 {
            slot = slot.with_roots(PREFIX_SIZE as u32, size / 8).with_root_mask(roots);
        }
        let slot = self.b.slot(slot)?;
        let head = self.b.slot_address(slot)?;
        let address = match self.plan.checked {
            true => self.next_frame_address()?,
            false => self.add_imm(head, PREFIX_SIZE.into())?,
        };
        let (header, zero) = (self.b.constant(I64, placement.header.bits())?, self.b.i64(0)?);
        self.b.store(STATE, head, PREFIX_SIZE + Header::ADDRESS_OFFSET, address)?;
        self.b.store(STATE, head, PREFIX_SIZE + Header::SIZE_OFFSET, header)?;
        let access = Access::BITS_64.aligned().in_class(self.class(node));
        // A mask keeps a mispredicted access in the frame, but not on the words that it should reach.
        let readable = if self.analysis.settings.masked { words.all() } else { words.touched };
        for word in ones(readable & !words.references()) {
            self.b.store(access, head, PREFIX_SIZE + 8 * word as i32, zero)?;
        }
        Ok(Val::relative(Owner::Stack(slot), end))
    }

    /// The virtual address of the part of the next frame that exists.
    fn next_frame_address(&mut self) -> Fallible<Value> {
        let position = self.b.load(I64, STATE, self.b.context(), state::RING)?;
        let next = self.add_imm(position, STRIDE)?;
        self.b.store(STATE, self.b.context(), state::RING, next)?;
        let cut = self.plan.objects[self.frame_object()].cut;
        let position = self.add_imm(position, cut.into())?;
        let position = self.b.binary_imm(And, position, ADDRESS_RING as i64 - 1)?;
        self.b.binary_imm(Or, position, ADDRESS_RING as i64)
    }
}
