//! Checks, in debug builds, that the solver has stopped at a fixed point.
//!
//! The solver visits a node again only when one of its inputs changes, or memory that it reads. A transfer
//! function that looks at anything else which can still change leaves a fact too small, and lowering then
//! drops a check. So this evaluates every node once more, and panics if a fact or a cell would grow.

use stillpoint_mem::Fallible;

use super::fact::Fact;
use super::graph::NodeId;
use super::solve::Solver;

impl Solver<'_, '_> {
    /// It leaves the facts and the budget as they were, so that debug builds make the same code.
    #[inline(never)]
    pub fn check_fixed_point(&mut self) -> Fallible {
        let (graph, mark) = (self.graph, self.cells.sets.freeze());
        for (id, node) in graph.nodes.iter() {
            let again = self.evaluate(id, node)?;
            self.assert_covers(id, &again);
            assert!(!self.cells.any_changed, "{id:?}, a {:?}, still changes memory", node.op);
            self.cells.sets.forget_since(mark);
        }
        for &(source, merge) in &graph.merge_inputs {
            let mut arriving = self.facts[source];
            if let Some(follower) = self.widener.follower(merge).filter(|it| it.next == source) {
                arriving = self.cells.sets.join_facts(self.facts[merge], arriving)?;
                arriving = follower.bound(arriving, &self.facts, &mut self.cells.sets)?;
            }
            self.assert_covers(merge, &arriving);
            self.cells.sets.forget_since(mark);
        }
        self.cells.sets.thaw();
        Ok(())
    }

    fn assert_covers(&self, node: NodeId, new: &Fact) {
        let (old, sets) = (&self.facts[node], &self.cells.sets);
        assert!(
            old.number.join(new.number) == old.number
                && sets.covers(old.owners, new.owners)
                && (!old.is_piece || new.knows_bits()),
            "{node:?}, a {:?}, still grows from {old:?} {:?} to {new:?} {:?}",
            self.graph.op(node),
            sets.get(old.owners),
            sets.get(new.owners),
        );
    }
}
