//! The symbolic checker.
//!
//! It runs the allocated code on names instead of numbers: a *fact* says that a location holds the
//! current value of a virtual register, and a block starts with the facts that all its edges agree
//! on. Every use must find its fact. A safepoint may list only locations with a fact about a
//! reference, and forgets the references in all others, so a missing root fails at its next use.
//!
//! It reads only the allocator's input and output. It is built to be plain, not fast.

use stillpoint_mem::{Arena, ArenaVec, Id, OutOfMemory, Vec};

use super::{
    Allocation, Assigned, Constraint, LiveRoots, Moves, Role, SpillSlot, VFunction, VOperand,
    VOrigin, VReg, VType,
};
use crate::register::{Reg, RegSet};

/// Why an allocation is wrong. A number is the instruction at or after which it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocFlaw {
    OutOfMemory,
    /// An operand's location breaks its constraint or is shared with one that it must avoid.
    Constraint(usize, VReg),
    /// A value is not where an operand or a debug range says.
    NotThere(usize, VReg),
    /// A move has an unfit end, or shares its destination.
    Move(usize),
    /// A map is absent, or lists a location twice, in the wrong role, or with no reference in it.
    Map(usize),
}

impl From<OutOfMemory> for AllocFlaw {
    fn from(_: OutOfMemory) -> Self {
        AllocFlaw::OutOfMemory
    }
}

type Checked = Result<(), AllocFlaw>;
type Holding = (Assigned, VReg);

fn require(condition: bool, error: AllocFlaw) -> Checked {
    if condition { Ok(()) } else { Err(error) }
}

/// Proves that `allocation` computes what `function` does, whatever its safepoints move.
#[inline(never)]
pub fn check(function: &VFunction<'_>, allocation: &Allocation<'_>, arena: &Arena<'_>) -> Checked {
    let arena = &Arena::new(arena.memory());
    let mut checker = AllocChecker { function, allocation, facts: arena.vec(), fresh: arena.vec() };
    for (index, info) in function.values.iter().enumerate() {
        if let VOrigin::Incoming(offset) = info.origin
            && let Some(slot) =
                allocation.slots.iter().position(|slot| slot.incoming == Some(offset))
        {
            checker.facts.push((Assigned::Slot(SpillSlot::new(slot)), VReg::new(index)))?;
        }
    }
    let mut entries = arena.vec::<Option<ArenaVec<'_, Holding>>>();
    entries.extend(function.blocks.iter().map(|_| None))?;
    entries[0] = Some(ArenaVec::from_slice(&checker.facts, arena)?);
    let pending = arena.slice(function.blocks.len(), true)?;
    let mut exit = arena.vec();
    // Facts are only ever lost, so an error in an early round is an error at the fixed point.
    let mut block = 0;
    while block < pending.len() {
        let mut next = block + 1;
        if core::mem::take(&mut pending[block]) {
            checker.facts.clear();
            checker.facts.extend_from_slice(entries[block].as_deref().unwrap_or_default())?;
            checker.block(block)?;
            core::mem::swap(&mut exit, &mut checker.facts);
            for edge in function.blocks[block].edges.range() {
                checker.facts.clear();
                checker.facts.extend_from_slice(&exit)?;
                checker.edge(edge, function.blocks[block].insts.end as usize - 1)?;
                let target = function.edges[edge].target as usize;
                let Some(known) = &mut entries[target] else {
                    entries[target] = Some(ArenaVec::from_slice(&checker.facts, arena)?);
                    continue;
                };
                let before = known.len();
                known.retain(|fact| checker.facts.contains(fact));
                if known.len() < before {
                    pending[target] = true;
                    next = next.min(target);
                }
            }
        }
        block = next;
    }
    Ok(())
}

struct AllocChecker<'a, 's> {
    function: &'a VFunction<'a>,
    allocation: &'a Allocation<'a>,
    facts: ArenaVec<'s, Holding>,
    /// The facts that a parallel step is about to add.
    fresh: ArenaVec<'s, Holding>,
}

impl AllocChecker<'_, '_> {
    fn holds(&self, location: Assigned, value: VReg) -> bool {
        match location {
            Assigned::Constant(constant) => constant == value && self.function.is_constant(value),
            _ => self.facts.contains(&(location, value)),
        }
    }

    fn require_in(&self, location: Assigned, value: VReg, inst: usize) -> Checked {
        require(self.holds(location, value), AllocFlaw::NotThere(inst, value))
    }

    /// Whether `location` is of the right class or size for `kind`.
    fn fits(&self, location: Assigned, kind: VType) -> bool {
        let usable = self.function.registers.allocatable & self.allocation.used;
        match location {
            Assigned::Reg(reg) => reg.class() == kind.class() && usable.contains(reg),
            Assigned::Slot(slot) => self.allocation.slots[slot.index()].bytes == kind.bytes(),
            Assigned::Constant(value) => self.function.is_constant(value),
        }
    }

    fn block(&mut self, block: usize) -> Checked {
        let (insts, ranges) = (self.function.blocks[block].insts, self.allocation.ranges);
        let ranges = &ranges[ranges.partition_point(|range| range.insts.start < insts.start)..];
        let ranges = &ranges[..ranges.partition_point(|range| range.insts.start < insts.end)];
        for inst in insts.range() {
            self.moves(self.allocation.moves_before(inst), inst)?;
            for range in ranges.iter().filter(|range| range.insts.range().contains(&inst)) {
                self.require_in(range.location, range.value, inst)?;
            }
            self.inst(inst)?;
        }
        Ok(())
    }

    fn edge(&mut self, edge: usize, terminator: usize) -> Checked {
        self.moves(self.allocation.moves_on(edge), terminator)?;
        let (function, edge) = (self.function, &self.function.edges[edge]);
        let params = function.list(function.blocks[edge.target as usize].params);
        for (&param, &arg) in params.iter().zip(function.list(edge.args)) {
            let homes = self.facts.iter().filter(|fact| fact.1 == arg);
            self.fresh.extend(homes.map(|fact| (fact.0, param)))?;
        }
        self.facts.retain(|fact| !params.contains(&fact.1));
        self.add_fresh()
    }

    fn add_fresh(&mut self) -> Checked {
        self.facts.extend_from_slice(&self.fresh)?;
        self.fresh.clear();
        Ok(())
    }

    fn moves(&mut self, moves: Moves<'_>, inst: usize) -> Checked {
        for (index, copy) in moves.clone().enumerate() {
            let is_sound = self.fits(copy.from, copy.kind)
                && self.fits(copy.to, copy.kind)
                && !matches!(copy.to, Assigned::Constant(_))
                && moves.clone().take(index).all(|other| other.to != copy.to);
            require(is_sound, AllocFlaw::Move(inst))?;
            if let Assigned::Constant(value) = copy.from {
                self.fresh.push((copy.to, value))?;
            }
            let is_whole = |value| self.function.kind(value).bytes() <= copy.kind.bytes();
            let moved = self.facts.iter().filter(|fact| fact.0 == copy.from && is_whole(fact.1));
            self.fresh.extend(moved.map(|fact| (copy.to, fact.1)))?;
        }
        self.facts.retain(|fact| moves.clone().all(|copy| copy.to != fact.0));
        self.add_fresh()
    }

    fn inst(&mut self, inst: usize) -> Checked {
        let data = &self.function.insts[inst];
        let registers = &self.allocation.registers[data.operands.range()];
        let placed = || {
            let operands = self.function.operands_of(inst).iter().zip(registers);
            operands.map(|(operand, &reg)| (operand, self.allocation.location(operand.value, reg)))
        };
        for (position, (operand, location)) in placed().enumerate() {
            let collides = placed().enumerate().any(|(other, (rival, place))| {
                other != position && place == location && excludes(operand.role, rival.role)
            });
            let is_met = self.fits(location, self.function.kind(operand.value))
                && !collides
                && obeys(operand, location, registers, data.clobbers);
            require(is_met, AllocFlaw::Constraint(inst, operand.value))?;
            let is_there = !operand.role.is_use() || self.holds(location, operand.value);
            require(is_there, AllocFlaw::NotThere(inst, operand.value))?;
        }
        self.facts.retain(|&mut (home, value)| {
            !matches!(home, Assigned::Reg(reg) if data.clobbers.contains(reg))
                && !placed().any(|(operand, place)| {
                    !operand.role.is_use() && (place == home || operand.value == value)
                })
        });
        match (data.safepoint, self.allocation.map_at(inst)) {
            (Some(kind), Some(map)) => self.safepoint(map, self.function.root_registers(kind))?,
            (None, None) => {}
            _ => return Err(AllocFlaw::Map(inst)),
        }
        for (operand, location) in placed() {
            if operand.role == Role::LateUse {
                self.require_in(location, operand.value, inst)?;
            } else if !operand.role.is_use() {
                self.facts.push((location, operand.value))?;
            }
        }
        Ok(())
    }

    fn safepoint(&mut self, map: &LiveRoots<'_>, root_registers: RegSet) -> Checked {
        let (function, error) = (self.function, AllocFlaw::Map(map.inst as usize));
        let mut slots = Vec::new(self.facts.allocator().memory());
        slots.extend(self.allocation.root_slots(map).map(Assigned::Slot))?;
        let bases = || map.registers.iter().map(Assigned::Reg).chain(slots.iter().copied());
        let listed = || bases().chain(map.pairs.iter().map(|pair| pair.derived));
        let values_in =
            |home| self.facts.iter().filter(move |fact| fact.0 == home).map(|fact| fact.1);
        for home in listed() {
            require(!matches!(home, Assigned::Reg(reg) if !root_registers.contains(reg)), error)?;
        }
        for home in bases() {
            let is_base = |value| {
                matches!(function.value(value).origin, VOrigin::Defined | VOrigin::Incoming(_))
            };
            require(
                values_in(home).any(|value| function.kind(value).is_reference() && is_base(value)),
                error,
            )?;
        }
        for pair in map.pairs {
            let has_base = |value| matches!(function.value(value).origin, VOrigin::Derived(base) if self.holds(pair.base, base));
            let is_sound = values_in(pair.derived).any(has_base)
                && bases().any(|home| home == pair.base)
                && listed().filter(|&home| home == pair.derived).count() == 1;
            require(is_sound, error)?;
        }
        let may_move = |value| match function.value(value).origin {
            VOrigin::Constant => false,
            VOrigin::Derived(base) => !function.is_constant(base),
            _ => function.kind(value).is_reference(),
        };
        self.facts
            .retain(|&mut (home, value)| !may_move(value) || listed().any(|root| root == home));
        Ok(())
    }
}

/// Whether an operand in `role` must not share its location with one in `other`.
fn excludes(role: Role, other: Role) -> bool {
    role == Role::EarlyDef || role == Role::Def && other != Role::Use
}

fn obeys(operand: &VOperand, location: Assigned, all: &[Option<Reg>], clobbers: RegSet) -> bool {
    let Assigned::Reg(reg) = location else {
        return operand.constraint == Constraint::Anywhere
            || operand.constraint == Constraint::Any && matches!(location, Assigned::Slot(_));
    };
    let shares_with = |position: u8| all[position as usize] == Some(reg);
    match operand.constraint {
        Constraint::Fixed(fixed) => reg == fixed,
        _ if operand.role != Role::Use && clobbers.contains(reg) => false,
        Constraint::Reuse(from) => shares_with(from),
        Constraint::ReuseEither(from) => shares_with(from) || shares_with(from + 1),
        _ => true,
    }
}
