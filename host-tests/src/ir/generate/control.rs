//! Generating branches, switches and faults.

use stillpoint_codegen::ir::{BinaryOp, Block, Condition, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::{I32, I64, Kind};

pub(super) const MAX_DEPTH: u32 = 4;

/// A block whose parameters have these kinds.
pub(super) struct Join {
    pub block: Block,
    pub kinds: Vec<Kind>,
}

impl Body<'_, '_> {
    pub fn join(&mut self, kinds: Vec<Kind>) -> Fallible<Join> {
        let block = if self.one_in(16) { self.b.cold_block() } else { self.b.block() }?;
        kinds.iter().try_for_each(|kind| self.b.param(block, kind.ty()).map(drop))?;
        Ok(Join { block, kinds })
    }

    pub fn any_join(&mut self, most: usize) -> Fallible<Join> {
        let kinds = self.kinds(most);
        self.join(kinds)
    }

    /// Goes on in `join`, where only the first `kept` values are still in scope.
    pub fn enter(&mut self, join: &Join, kept: usize) {
        self.b.switch_to(join.block);
        self.scope.truncate(kept);
        self.scope
            .extend(join.kinds.iter().copied().zip(self.b.params(join.block).iter().copied()));
    }

    pub fn jump(&mut self, to: &Join) -> Fallible {
        let arguments = self.pick_all(&to.kinds)?;
        self.b.jump(to.block, &arguments)
    }

    /// Ends the block with a branch or a switch to `targets`, and gives the size of the scope there.
    pub fn fork(&mut self, choice: Value, targets: &[&Join]) -> Fallible<usize> {
        let arguments: Vec<_> =
            targets.iter().map(|to| self.pick_all(&to.kinds)).collect::<Fallible<_>>()?;
        let edges: Vec<_> =
            targets.iter().zip(&arguments).map(|(to, it)| (to.block, &it[..])).collect();
        match edges[..] {
            [then, otherwise] => self.b.branch(choice, then, otherwise),
            _ => self.b.switch(choice, &edges[1..], edges[0]),
        }?;
        Ok(self.scope.len())
    }

    /// Fills `arm`, and leads it to `end`.
    pub fn arm(&mut self, arm: &Join, kept: usize, end: &Join) -> Fallible {
        self.enter(arm, kept);
        let most = if self.depth < MAX_DEPTH { self.one_of(&[0, 1, 4]) } else { 0 };
        self.statements(most)?;
        self.consume_some(kept, 1)?;
        self.jump(end)
    }

    /// What `compute` gives if `cond` holds, and else `otherwise`.
    pub fn only_if(
        &mut self,
        cond: Value,
        otherwise: Value,
        compute: impl FnOnce(&mut Self) -> Fallible<Value>,
    ) -> Fallible<Value> {
        let (then, end, kept) = (self.b.block()?, self.b.block()?, self.scope.len());
        let result = self.b.param(end, self.b.ty(otherwise))?;
        self.b.branch(cond, (then, &[]), (end, &[otherwise]))?;
        self.b.switch_to(then);
        let value = compute(self)?;
        self.b.jump(end, &[value])?;
        self.b.switch_to(end);
        self.scope.truncate(kept);
        Ok(result)
    }

    /// A diamond, a triangle, two edges to one block, or a way out of the function.
    pub fn diamond(&mut self) -> Fallible {
        let (end, shape) = (self.any_join(3)?, self.rng.u8(..12));
        let cond = if shape == 0 { self.seldom(false)? } else { self.condition()? };
        let arms = (0..[1, 1, 0, 1, 1, 1].get(usize::from(shape)).map_or(2, |&count| count))
            .map(|_| self.any_join(1));
        let arms: Vec<Join> = arms.collect::<Fallible<_>>()?;
        let mut targets: Vec<&Join> = arms.iter().chain([&end, &end]).take(2).collect();
        targets.rotate_left(usize::from(shape > 3 && self.one_in(2)));
        let kept = self.fork(cond, &targets)?;
        for arm in &arms {
            match shape {
                0 | 1 => {
                    self.enter(arm, kept);
                    let (kind, site, details) = self.fault()?;
                    if shape == 0 { self.b.fault(kind, site, &details) } else { self.leave() }
                }
                _ => self.arm(arm, kept, &end),
            }?;
        }
        self.enter(&end, kept);
        Ok(())
    }

    /// Two arms that end in the same statements, made from the same random numbers.
    pub fn twin_tails(&mut self) -> Fallible {
        let (end, cond) = (self.any_join(2)?, self.condition()?);
        let arms = [self.join(Vec::new())?, self.join(Vec::new())?];
        let (kept, seed) = (self.fork(cond, &[&arms[0], &arms[1]])?, self.rng.u64(..));
        for arm in &arms {
            self.enter(arm, kept);
            let kind = self.kind();
            let own = self.compute(kind)?;
            self.scope.push((kind, own));
            let resume = self.rng.u64(..);
            self.rng.seed(seed);
            self.store()?;
            self.call_import()?;
            self.store()?;
            self.jump(&end)?;
            self.rng.seed(resume);
        }
        self.enter(&end, kept);
        Ok(())
    }

    pub fn switch(&mut self) -> Fallible {
        let (end, kind) = (self.any_join(2)?, self.int_kind());
        let index = self.pick(kind)?;
        let index =
            if self.one_in(5) { index } else { self.b.binary_imm(BinaryOp::And, index, 7)? };
        let arms: Vec<Join> =
            (0..self.rng.u8(1..4)).map(|_| self.any_join(1)).collect::<Fallible<_>>()?;
        let all: Vec<&Join> = arms.iter().chain([&end]).collect();
        let count = self.one_of(&[1, 3, 4, 6, 10]);
        let targets: Vec<&Join> = (0..count).map(|_| self.one_of(&all)).collect();
        let kept = self.fork(index, &targets)?;
        arms.iter().try_for_each(|arm| self.arm(arm, kept, &end))?;
        self.enter(&end, kept);
        Ok(())
    }

    /// A condition that now and then is `!usually`.
    pub fn seldom(&mut self, usually: bool) -> Fallible<Value> {
        let (sum, mask) = (self.sum()?, self.one_of(&[0x1f, 0x7f, 0xfff]));
        let masked = self.b.binary_imm(BinaryOp::And, sum, mask)?;
        self.b.compare_imm(if usually { Condition::Ne } else { Condition::Eq }, masked, 21)
    }

    pub fn fault(&mut self) -> Fallible<(u16, u32, Vec<Value>)> {
        let kinds = [I64, I32, if self.me.has_refs { Kind::Nullable } else { I64 }];
        let kinds: Vec<Kind> = (0..self.rng.u8(..3)).map(|_| self.one_of(&kinds)).collect();
        Ok((
            self.one_of(&[1, 2, u16::MAX]),
            self.one_of(&[0, 1, 200, u32::MAX]),
            self.pick_all(&kinds)?,
        ))
    }

    pub fn guard(&mut self) -> Fallible {
        let cond = match self.rng.u8(..16) {
            0 => self.condition()?,
            1..6 => {
                let (kind, mask) = (self.int_kind(), self.one_of(&[7, 63, 0xff]));
                let x = self.pick(kind)?;
                let masked = self.b.binary_imm(BinaryOp::And, x, mask)?;
                self.b.compare_imm(Condition::Ult, masked, mask + self.rng.i64(0..3))?
            }
            _ => self.seldom(true)?,
        };
        self.guard_that(cond)
    }

    pub fn guard_that(&mut self, cond: Value) -> Fallible {
        let (kind, site, details) = self.fault()?;
        self.b.guard(cond, kind, site, &details)
    }
}
