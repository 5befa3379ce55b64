//! Seeded programs with every sort of operand, over arbitrary graphs.

use std::vec;
use std::vec::Vec;

use fastrand::Rng;
use stillpoint_mem::Id;

use super::program::Program;
use crate::regalloc::*;
use crate::x64::{Reg, RegClass, RegSet};

const KINDS: [VType; 10] = {
    use VType::*;
    [I64, I64, I64, I64, Ref, Ref, Ref, F32, F64, Ref2]
};

struct Generator {
    rng: Rng,
    program: Program,
    /// The values that dominate the current point.
    scope: Vec<VReg>,
    /// How far back a use may reach, which sets the pressure.
    reach: usize,
    /// One instruction in this many is a call.
    call_period: u32,
}

pub fn generate(seed: u64) -> Program {
    let mut rng = Rng::with_seed(seed);
    let targets = graph(&mut rng);
    let (reach, call_period) = (rng.usize(1..40), rng.u32(2..40));
    let mut g = Generator { rng, program: Program::new(), scope: Vec::new(), reach, call_period };
    if g.rng.bool() {
        g.program.registers.call_roots = RegSet::EMPTY;
    }
    for (offset, kind) in (16..).step_by(16).zip(KINDS) {
        let origin =
            if g.rng.u32(0..4) == 0 { VOrigin::Incoming(offset) } else { VOrigin::Constant };
        g.scope.push(g.program.value(kind, origin));
    }
    let mut params = vec![Vec::new(); targets.len()];
    for list in &mut params[1..] {
        let count = [0, 1, 3, 8, 24][g.rng.usize(0..5)];
        *list = (0..count).map(|_| g.program.fresh(KINDS[g.rng.usize(..KINDS.len())])).collect();
    }
    let mut scopes: Vec<Vec<VReg>> = Vec::new();
    for (block, dominator) in dominators(&targets).into_iter().enumerate() {
        if block > 0 {
            g.scope = scopes[dominator].clone();
            g.program.block([0, 1, 8, 8, 64, 512][g.rng.usize(0..6)], &params[block]);
        }
        params[block].iter().for_each(|&param| g.introduce(param));
        for _ in 0..g.rng.usize(0..20) {
            g.inst(true);
        }
        g.inst(false);
        for &target in &targets[block] {
            let kinds: Vec<_> =
                params[target].iter().map(|param| g.program.values[param.index()].kind).collect();
            let args: Vec<_> = kinds.into_iter().map(|kind| g.pick(kind)).collect();
            g.program.edge(target, &args);
        }
        scopes.push(g.scope.clone());
    }
    if g.rng.bool() {
        g.program.watched =
            (0..g.program.values.len()).map(VReg::new).filter(|_| g.rng.bool()).collect();
    }
    g.program
}

/// The successors of each block. Retreating edges go anywhere, so many loops are irreducible.
fn graph(rng: &mut Rng) -> Vec<Vec<usize>> {
    let count = rng.usize(1..14);
    let mut targets = vec![Vec::new(); count];
    for block in 1..count {
        targets[rng.usize(block.saturating_sub(3)..block)].push(block);
        for _ in 0..rng.usize(0..3) {
            targets[rng.usize(block.saturating_sub(4)..count.min(block + 3))].push(block);
        }
    }
    targets
}

/// The immediate dominator of each block.
fn dominators(targets: &[Vec<usize>]) -> Vec<usize> {
    let mut sets = vec![u32::MAX; targets.len()];
    sets[0] = 1;
    for _ in 0..targets.len() {
        for (block, successors) in targets.iter().enumerate() {
            successors.iter().for_each(|&target| sets[target] &= sets[block] | 1 << target);
        }
    }
    (0..).zip(sets).map(|(block, set)| (set & !(1 << block) | 1u32).ilog2() as usize).collect()
}

/// Moves the last operand to the front if it is a definition, as selection has them.
fn put_result_first(operands: &mut [VOperand]) {
    if operands.last().is_some_and(|last| last.role == Role::Def) {
        operands.rotate_right(1);
        for operand in operands {
            if let Constraint::Reuse(from)
            | Constraint::ReuseEither(from)
            | Constraint::Prefer(from) = &mut operand.constraint
            {
                *from += 1;
            }
        }
    }
}

impl Generator {
    fn pick(&mut self, kind: VType) -> VReg {
        let of_kind = |value: &&VReg| self.program.values[value.index()].kind == kind;
        let reach = if self.rng.u32(0..10) == 0 { usize::MAX } else { self.reach };
        let recent: Vec<_> = self.scope.iter().rev().filter(of_kind).take(reach).collect();
        *recent[self.rng.usize(..recent.len())]
    }

    fn any_kind(&mut self) -> VType {
        KINDS[self.rng.usize(..KINDS.len())]
    }

    /// Brings a new value into scope, now and then as a derived reference.
    fn introduce(&mut self, value: VReg) {
        if self.program.values[value.index()].kind == VType::Ref && self.rng.u32(0..3) == 0 {
            let base = self.pick(VType::Ref);
            if !matches!(self.program.values[base.index()].origin, VOrigin::Derived(_)) {
                self.program.values[value.index()].origin = VOrigin::Derived(base);
            }
        }
        self.scope.push(value);
    }

    /// Takes a register for `kind` out of `pool`, from a few so that they often meet.
    fn fixed(&mut self, kind: VType, pool: &mut RegSet) -> Option<Constraint> {
        let few = RegSet::of(&[Reg::RAX, Reg::RCX, Reg::RDX, Reg::RSI, Reg::xmm(0), Reg::xmm(1)]);
        let regs: Vec<_> =
            (*pool & few & kind.class().registers().minus(RegSet::RESERVED)).iter().collect();
        let reg = self.rng.choice(regs)?;
        pool.remove(reg);
        Some(Constraint::Fixed(reg))
    }

    fn inst(&mut self, may_define: bool) {
        let is_call = self.rng.u32(0..self.call_period) == 0;
        let is_odd = is_call || self.rng.u32(0..4) == 0;
        let (mut for_uses, mut for_defs) = (RegSet::ALLOCATABLE, RegSet::ALLOCATABLE);
        let mut operands = Vec::new();
        if is_odd && !is_call && self.rng.bool() {
            let kind = self.any_kind();
            let fixed = self.fixed(kind, &mut for_uses).filter(|_| self.rng.bool());
            for_defs = for_uses;
            operands
                .push(VOperand::early(self.program.fresh(kind), fixed.unwrap_or(Constraint::Reg)));
        }
        let first_use = operands.len();
        for _ in 0..self.rng.usize(0..if is_call { 8 } else { 4 }) {
            let kind = self.any_kind();
            let value = self.pick(kind);
            operands.push(match self.rng.u32(0..if is_odd { 12 } else { 7 }) {
                0 => VOperand::read(value, Constraint::Anywhere),
                1 | 2 => VOperand::read(value, Constraint::Any),
                7 => VOperand::late(value, Constraint::Anywhere),
                8 if !is_call && !kind.is_reference() => VOperand::late(value, Constraint::Reg),
                9.. => VOperand::read(
                    value,
                    self.fixed(kind, &mut for_uses).unwrap_or(Constraint::Any),
                ),
                _ => VOperand::read(value, Constraint::Reg),
            });
        }
        if may_define {
            let tied = (!is_call).then(|| self.tied_definition(&operands, first_use)).flatten();
            operands.extend(tied);
            for _ in 0..self.rng.usize(0..3 - usize::from(tied.is_some())) {
                let kind = self.any_kind();
                let is_fixed = is_call || is_odd && self.rng.bool();
                let constraint =
                    if is_fixed { self.fixed(kind, &mut for_defs) } else { Some(Constraint::Reg) };
                operands.extend(constraint.map(|it| VOperand::write(self.program.fresh(kind), it)));
            }
        }
        let (clobbers, safepoint) = match self.rng.u32(0..8) {
            0 if is_call => (RegSet::CALLER_SAVED, None),
            _ if is_call => (RegSet::CALLER_SAVED, Some(SafepointKind::Call)),
            1 => (RegSet::EMPTY, Some(SafepointKind::Poll)),
            2 if is_odd => (RegSet::of(&[Reg::R8, Reg::RBX]), None),
            _ => (RegSet::EMPTY, None),
        };
        if self.rng.u32(0..4) != 0 {
            put_result_first(&mut operands);
        }
        self.program.push(&operands, clobbers, safepoint);
        for operand in operands.iter().filter(|operand| may_define && !operand.role.is_use()) {
            self.introduce(operand.value);
        }
    }

    /// A definition that is tied to the first use, if that can be.
    fn tied_definition(&mut self, operands: &[VOperand], from: usize) -> Option<VOperand> {
        let class = |operand: &VOperand| self.program.values[operand.value.index()].kind.class();
        let plain = |operand: &&VOperand| {
            operand.role == Role::Use && operand.constraint == Constraint::Reg
        };
        let input = operands.get(from).filter(plain)?;
        let commutes = operands.get(from + 1).is_some_and(|other| {
            (plain(&other) || other.constraint == Constraint::Any) && class(other) == class(input)
        });
        let constraint = match self.rng.u32(0..4) {
            0 => Constraint::Prefer(from as u8),
            1 | 2 if commutes => Constraint::ReuseEither(from as u8),
            _ => Constraint::Reuse(from as u8),
        };
        let general = [VType::I64, VType::Ref][self.rng.usize(0..2)];
        let kind = if class(input) == RegClass::General { general } else { VType::F64 };
        Some(VOperand::write(self.program.fresh(kind), constraint))
    }
}
