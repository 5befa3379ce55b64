//! What need not be emitted twice: loads from the state, an address, and checks that have passed.
//!
//! It lasts for a run of blocks of which each is entered only from the one before, so whatever it
//! holds dominates the code that is being built.

use core::ops::Range;

use stillpoint_codegen::ir::{Block, Value};
use stillpoint_mem::{Fallible, Id};

use super::Lowerer;
use crate::abi::ObjectId;
use crate::analysis::NodeId;

/// Something about an entry loan, which stays the same during a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settled {
    /// The word at this offset from its owner.
    Field(i32),
    Length,
}

/// How many pointers are remembered. Each has one row that it can take.
const POINTERS: usize = 8;

#[derive(Default)]
pub struct Recent {
    /// The block in which the current node started. What it emits in any other is conditional.
    trunk: Option<Block>,
    settled: heapless::Vec<(ObjectId, Settled, Value), 8>,
    /// The last address that took an addition, with its base and index.
    address: Option<([Value; 2], Value)>,
    /// Pointers, and the offsets from each that are known to be inside its owner.
    inside: [Option<(NodeId, Range<i32>)>; POINTERS],
}

impl Recent {
    #[inline]
    pub fn start_node(&mut self, block: Block) {
        self.trunk = Some(block);
    }

    /// A value is cheaper to make again than to keep across a call.
    pub fn forget_values(&mut self) {
        self.settled.clear();
        self.address = None;
    }

    pub fn forget(&mut self) {
        self.forget_values();
        self.inside.fill(None);
    }

    /// Notes that the bytes at `offsets` from `pointer` are about to be checked, and gives those
    /// that were before. All that lies between two bytes of an object is inside it too.
    pub fn check(&mut self, pointer: NodeId, offsets: Range<i32>) -> Option<Range<i32>> {
        let row = &mut self.inside[pointer.index() % POINTERS];
        let before = row.take().filter(|it| it.0 == pointer).map(|it| it.1);
        let Range { start, end } = before.clone().unwrap_or(offsets.clone());
        *row = Some((pointer, start.min(offsets.start)..end.max(offsets.end)));
        before
    }
}

impl Lowerer<'_, '_> {
    fn is_on_trunk(&self) -> bool {
        self.recent.trunk == Some(self.b.current_block())
    }

    /// What `emit` gave for the same before, or else what it gives now.
    #[inline]
    pub fn settled(
        &mut self,
        object: ObjectId,
        what: Settled,
        emit: impl FnOnce(&mut Self) -> Fallible<Value>,
    ) -> Fallible<Value> {
        if let Some(known) = self.recent.settled.iter().find(|it| (it.0, it.1) == (object, what)) {
            return Ok(known.2);
        }
        let value = emit(self)?;
        if self.is_on_trunk() {
            // What does not fit is made again.
            let _ = self.recent.settled.push((object, what, value));
        }
        Ok(value)
    }

    /// `base + index`. The fast tier folds a sum into an access only if nothing else uses it.
    pub fn address_sum(&mut self, base: Value, index: Value) -> Fallible<Value> {
        if let Some((_, sum)) = self.recent.address.filter(|it| it.0 == [base, index]) {
            return Ok(sum);
        }
        let sum = self.add(base, index)?;
        if !self.is_fast && self.is_on_trunk() {
            self.recent.address = Some(([base, index], sum));
        }
        Ok(sum)
    }
}
