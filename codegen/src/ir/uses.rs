//! Sweeps over the values that instructions use.
//!
//! With no use lists, a pass that looks for the uses of some values reads every operand. Most passes do,
//! so these loops are much of a compile, and each is inlined around the test that it is given.

use stillpoint_mem::{Arena, Fallible};

use super::{Block, Func, Function, Node, Value};

impl Function<'_> {
    /// Whether `test` holds for some operand of `inst`. They are tried in order.
    #[inline(always)]
    pub fn any_operand(&self, inst: Value, mut test: impl FnMut(Value) -> bool) -> bool {
        // The commonest kinds need no loop.
        let last = match self[inst] {
            Node::Binary { args: [first, last], .. }
            | Node::Compare { args: [first, last], .. }
            | Node::Store { args: [first, last], .. } => {
                if test(first) {
                    return true;
                }
                last
            }
            Node::Load { addr: only, .. }
            | Node::Unary { arg: only, .. }
            | Node::Branch { cond: only } => only,
            Node::Const(_) | Node::Param { .. } | Node::Alias(_) | Node::Removed | Node::Jump => {
                return false;
            }
            _ => return self.operands(inst).iter().any(|&operand| test(operand)),
        };
        test(last)
    }

    #[inline(always)]
    pub fn for_each_operand(&self, inst: Value, mut visit: impl FnMut(Value)) {
        self.any_operand(inst, |operand| {
            visit(operand);
            false
        });
    }

    /// Shows `visit` each value that `block` uses, and its user. The terminator uses the arguments of the edges.
    #[inline(always)]
    pub fn for_each_use(
        &self,
        block: Block,
        arena: &Arena<'_>,
        mut visit: impl FnMut(Value, Value),
    ) -> Fallible {
        for inst in self.insts(block) {
            arena.step()?;
            self.for_each_operand(inst, |operand| visit(operand, inst));
        }
        for edge in self.out_edges(block) {
            self.edge_args(edge).iter().for_each(|&arg| visit(arg, self.terminator(block)));
        }
        Ok(())
    }

    /// The functions whose address the code of `block` uses, once for each use.
    pub fn addresses_in<'t>(&self, block: Block, arena: &'t Arena<'t>) -> Fallible<&'t [Func]> {
        let (mut found, mut status) = (arena.vec(), Ok(()));
        self.for_each_use(block, arena, |value, _| {
            if let Node::FuncAddr(function) = self[value] {
                status = status.and(found.push(function));
            }
        })?;
        status.map(|()| &*found.into_slice())
    }

    /// Replaces each value that `block` uses, and that `concerns` accepts, by what `rewrite` gives for it
    /// and its user. That may insert instructions before the user.
    #[inline(always)]
    pub fn rewrite_uses(
        &mut self,
        block: Block,
        arena: &Arena<'_>,
        concerns: impl Fn(&Self, Value) -> bool,
        rewrite: &mut dyn FnMut(&mut Self, Value, Value) -> Fallible<Value>,
    ) -> Fallible {
        let mut cursor = self.first(block);
        while let Some(inst) = cursor {
            arena.step()?;
            if self.any_operand(inst, |operand| concerns(self, operand)) {
                for i in 0..self.operands(inst).len() {
                    let operand = self.operands(inst)[i];
                    if concerns(self, operand) {
                        self.operands_mut(inst)[i] = rewrite(self, operand, inst)?;
                    }
                }
            }
            cursor = self.next(inst);
        }
        for edge in self.out_edges(block) {
            let args = self.edges[edge].args;
            for i in 0..args.len() {
                let arg = self.list(args)[i];
                if concerns(self, arg) {
                    self.list_mut(args)[i] = rewrite(self, arg, self.terminator(block))?;
                }
            }
        }
        Ok(())
    }
}
