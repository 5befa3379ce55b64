//! Decides which maps' values need no descriptor.
//!
//! It needs the facts, the layouts and the escapes. The owner of a *bare* value is simply its address, so a
//! lookup has nothing to record. But there is no header under it to give its size, its virtual address or
//! its flags. So this guarantees that a value with a bare owner has only bare owners, all of one size and
//! one writability, and that none outlives its call. Nor is one ever stored in the heap: the collector may
//! scan a dead object after the call, when the value's memory has been freed and has become the heap's.
//!
//! Maps whose values meet in one register or word form a class, which is bare as a whole or not at all.
//! Whether anything still wants a header shows only in lowering, which then
//! [takes the class back](Analysis::describe) and starts again.

use stillpoint_mem::{Arena, Fallible, Id, find_root, ones};

use super::Analysis;
use super::graph::{NodeId, SsaOp};
use super::layout::WordKind;
use crate::abi::ObjectId;
use crate::model::{Builtin, Callee};

impl Analysis<'_> {
    #[inline(never)]
    pub(super) fn find_bare_values(&mut self, arena: &Arena<'_>) -> Fallible {
        let (objects, sets) = (&self.cells.objects, &self.cells.sets);
        let values = objects.map_values();
        if values.len() == 0 {
            return Ok(());
        }
        // Class 0, that of the entry's memory, has all that cannot be bare.
        let classes = arena.slice(objects.numbering.first_section, 0u32)?;
        // The address of a value with no bytes could be the first of the heap.
        for id in values.filter(|&it| !objects.all[it].persistent && objects.all[it].max_size != 0)
        {
            classes[id.index()] = id.index() as u32;
        }
        let mut unite = |a: ObjectId, b: ObjectId| {
            let kind = |it: ObjectId| (objects.all[it].size, objects.all[it].may_be_read_only);
            let member = |it: ObjectId| if values.contains(it) { it.index() as u32 } else { 0 };
            let [a, b, third] =
                [member(a), member(b), if kind(a) == kind(b) { member(a) } else { 0 }];
            let roots = [a, b, third].map(|it| find_root(classes, it));
            roots
                .iter()
                .for_each(|root| classes[root.index()] = roots[0].min(roots[1]).min(roots[2]));
        };
        for fact in self.facts.values() {
            arena.step()?;
            sets.get(fact.owners).windows(2).for_each(|pair| unite(pair[0].object, pair[1].object));
        }
        // The bridge reads the header of any reference that it copies.
        let copies_owners = |&node: &NodeId| {
            self.graph.op(node) == SsaOp::Call(Callee::Builtin(Builtin::Copy))
                && self.word_kinds[node] != WordKind::Number
        };
        let copies_owners = self.graph.effects.iter().any(copies_owners);
        for (holder, _) in objects.all.iter().filter(|(_, it)| it.in_heap || copies_owners) {
            for segment in objects.segments_of(holder) {
                let held = ones(segment.pointers)
                    .flat_map(|it| sets.get(self.cells.contents(segment, it)));
                held.for_each(|target| unite(ObjectId::MEMORY, target.object));
            }
        }
        for id in values {
            let class = find_root(classes, id.index() as u32);
            self.cells.objects.all[id].bare_class =
                (class != 0).then(|| ObjectId::new(class.index()));
        }
        Ok(())
    }

    /// Whether the values of the map with this index are bare.
    pub fn is_bare(&self, map: usize) -> bool {
        self.objects().all[ObjectId::of_map(map)].bare_class.is_some()
    }

    /// Gives descriptors to the values of each class that `wants_header`, and says whether there was one.
    pub fn describe(&mut self, wants_header: impl Fn(ObjectId) -> bool) -> bool {
        let (values, all) = (self.objects().map_values(), &mut self.cells.objects.all);
        values.fold(false, |any, id| {
            all[id].bare_class.take_if(|it| wants_header(*it)).is_some() | any
        })
    }
}
