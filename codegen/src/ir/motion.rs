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

#[cfg(test)]
#[test]
fn a_record_stays_when_its_instruction_moves_and_so_does_one_before_a_deleted_neighbour() {
    let source = "func @f(x: i64) -> i64 {
        jump rest
    rest:
        deleted = add x, 1
        first = add x, 2
        second = add x, 3
        return x
    }";
    let mut module = crate::text::parse(source, &allocator_api2::alloc::Global).unwrap();
    let edited = module.edit(module.find("f").unwrap(), |f, _| {
        let insts: std::vec::Vec<_> = f.insts(f.successor(Function::ENTRY, 0)).collect();
        for &inst in &insts {
            let record = super::DebugRecord::new(super::DebugKind::Value, 0, inst, Packed::NONE);
            f.debug_records.push(super::DebugRecord { before: inst.into(), ..record }).unwrap();
        }
        f.remove(insts[0]);
        let jump = f.terminator(Function::ENTRY);
        let moves = [insts[1], insts[2]].map(|inst| (inst, f.move_before(inst, jump)));
        f.leave_records_behind(&moves, &Arena::new(f.memory())).unwrap();
        assert!(f.insts(Function::ENTRY).eq([insts[1], insts[2], jump]));
        assert!(f.debug_records.iter().all(|record| f.debug_anchor(record) == Some(insts[3])));
    });
    assert!(edited.is_some());
}
