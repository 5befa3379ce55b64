//! Moving instructions under their own names, so that their users need no rewriting.
//!
//! A debug record stands before an instruction, and would go along with it. So a pass lists its moves, and at
//! its end hands such records on to the instructions that stayed.

use stillpoint_mem::{Arena, Fallible, Packed, Table};

use super::{Function, Node, Type, Value};

impl Function<'_> {
    /// Moves `inst`, which is no terminator, to just before `before`, and gives the instruction that followed it.
    /// [`Self::leave_records_behind`] must be told.
    pub fn move_before(&mut self, inst: Value, before: Value) -> Value {
        let next = self.next(inst).expect("a terminator follows");
        self.unlink(inst, self.block_of(inst).expect("`inst` is in a block"));
        self.link(inst, before);
        next
    }

    /// Keeps the debug records where they were. `moves` has, in order, each instruction that has been moved and
    /// the one that followed it. None was moved twice, and none has been deleted in the meantime.
    pub fn leave_records_behind(
        &mut self,
        moves: &[(Value, Value)],
        arena: &Arena<'_>,
    ) -> Fallible {
        if self.debug_records.is_empty() {
            return Ok(());
        }
        let mut heirs: Table<Value, Packed<Value>> =
            arena.table(self.value_count(), Packed::NONE)?;
        for &(inst, next) in moves.iter().rev() {
            heirs[inst] = heirs[next].get().unwrap_or(next).into();
        }
        let heir = |inst: Value| heirs[inst].get().unwrap_or(inst);
        for record in &mut self.debug_records {
            record.before = record.before.get().map(heir).into();
        }
        // These are the steps that `follow_record` takes.
        for value in self.values() {
            let links = &mut self.links[value];
            if links.block.is_none() {
                links.next = links.next.get().map(heir).into();
            }
            if let (Node::Alias(onward), Type::Void) = (&mut self.nodes[value], self.types[value]) {
                *onward = heir(*onward);
            }
        }
        Ok(())
    }
}
