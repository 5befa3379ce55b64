//! The copying and clearing that a call and a prologue do, spelled out as IR.

use stillpoint_mem::Fallible;

use super::copy::BodyCopy;
use crate::ir::{Access, BinaryOp, Condition, List, Node, Type, Value};

/// More words than this are written by a loop.
const UNROLLED_WORDS: u32 = 16;

/// In these methods a source of `None` reads as nulls.
impl BodyCopy<'_, '_> {
    pub fn copy_bytes(&mut self, to: Value, from: Value, size: u32) -> Fallible {
        self.words(to, Some(from), 0, size / 8)?;
        let mut rest = [4, 2, 1].into_iter().filter(|bytes| size & bytes != 0);
        rest.try_for_each(|bytes| self.transfer(to, Some(from), size & !(2 * bytes - 1), bytes))
    }

    fn append(&mut self, node: Node, ty: Type) -> Fallible<Value> {
        self.f.append(self.block, node, ty, self.place)
    }

    fn add(&mut self, a: Value, b: Value) -> Fallible<Value> {
        self.append(Node::Binary { op: BinaryOp::Add, args: [a, b] }, Type::I64)
    }

    fn transfer(&mut self, to: Value, from: Option<Value>, offset: u32, bytes: u32) -> Fallible {
        let (access, offset) = (Access::BITS_8.resized(bytes), offset as i32);
        let value = match from {
            Some(addr) => self.append(Node::Load { access, addr, offset }, Type::I64)?,
            None => self.f.constant(Type::Ref, 0)?,
        };
        self.append(Node::Store { access, args: [to, value], offset }, Type::Void).map(drop)
    }

    pub fn words(&mut self, to: Value, from: Option<Value>, offset: u32, count: u32) -> Fallible {
        if count <= UNROLLED_WORDS {
            return (0..count).try_for_each(|word| self.transfer(to, from, offset + 8 * word, 8));
        }
        let [zero, step, end] = [0, 8, 8 * count].map(|n| self.f.constant(Type::I64, n.into()));
        let (body, after) =
            (self.f.add_block_like(self.block)?, self.f.add_block_like(self.block)?);
        self.f.blocks[body].no_polls = true;
        let start = self.f.new_list(&[&[zero?]])?;
        self.f.append_jump(self.block, body, start, self.place)?;

        self.block = body;
        let at = self.f.add_param(body, Type::I64)?;
        let (to, from) = (self.add(to, at)?, from.map(|from| self.add(from, at)).transpose()?);
        self.transfer(to, from, offset, 8)?;
        let next = self.add(at, step?)?;
        let cond =
            self.append(Node::Compare { cond: Condition::Ne, args: [next, end?] }, Type::I32)?;
        self.append(Node::Branch { cond }, Type::Void)?;
        let again = self.f.new_list(&[&[next]])?;
        self.f.add_edge(body, body, again)?;
        self.f.add_edge(body, after, List::EMPTY)?;
        self.block = after;
        Ok(())
    }
}
