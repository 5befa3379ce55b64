//! Exact liveness without a table of blocks by values.
//!
//! Each value first gets one coarse interval, which covers all of its life. The values that leave
//! their block are then packed into *lanes*, so that values whose intervals are disjoint share one.
//! The usual backward dataflow runs on sets of lanes, which are as wide as the most values that are
//! ever alive together: a word or two.
//!
//! Past [`TRACKED`] lanes, a value that no stack map can list is taken to be live in its whole
//! interval. That may cost a needless store, and it bounds the width.
//!
//! ```text
//! b0: a = ...      a        lane 4: a
//! b1: b = f(a)     | b      lane 6: b, then c
//! b2: use b          |
//! b3: c = ...      c        live in: b1 {4}, b2 {6}, b4 {6}
//! b4: use c        |
//! ```
//!
//! The fast tier's intervals cannot serve here: they are of the IR's values, and are not exact.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Lists, Table, Vec, in_range};

use super::flow::BlockGraph;
use super::{Constraint, Role, VFunction, VOperand, VOrigin, VReg};

/// The most lanes of one class that values other than roots may take.
const TRACKED: u32 = if cfg!(test) { 24 } else { 256 };

/// A function may have more blocks or pairs of edges than this, or more lanes of one class, but not both.
const WIDEST: usize = 1024;

// The values that have no lane of their own share these, so that every value can be looked up alike.
/// That of a value that never leaves its block. No set has it.
const LOCAL: u32 = 0;
/// That of a value that is taken to be live in its whole interval. Every block starts with it.
pub const UNTRACKED: u32 = 1;
/// That of a value that has not been defined or used yet, and of every constant. No set has it.
const UNSEEN: u32 = 2;
const FIRST_LANE: u32 = 4;

/// The coarse interval of a value. Constants have none.
#[derive(Clone, Copy)]
pub struct LiveRange {
    /// The first instruction that starts with the value defined.
    pub first: u32,
    /// No instruction after this starts with the value live.
    pub last: u32,
    /// The block of the definition.
    pub block: u32,
    /// Even for the general class and odd for floats, so that a mask counts a class.
    lane: u32,
}

impl LiveRange {
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.last < self.first
    }

    /// Whether the value is live at a point inside its interval, given the lanes that are.
    #[inline]
    pub fn is_among(&self, live_out: &Lanes) -> bool {
        let lane = self.lane as usize;
        in_range(live_out.get(lane / WORD)) >> (lane % WORD) & 1 != 0
    }
}

/// A value that is used outside its block.
#[derive(Clone, Copy)]
struct GlobalValue {
    value: VReg,
    last_block: u32,
}

/// A block's use of a value that it does not define.
#[derive(Clone, Copy)]
pub struct ExposedUse {
    pub value: VReg,
    pub block: u32,
    /// Whether it would gain from finding the value in a register of the allocator's choice.
    pub is_wanted: bool,
}

/// How many lanes a word of a set holds. The tests take few, so that small programs have sets of several words.
pub const WORD: usize = if cfg!(test) { 16 } else { 64 };

/// A set of lanes.
pub type Lanes = [u64];

/// How many of `lanes` belong to each class.
#[inline]
pub fn count_by_class(lanes: &Lanes) -> [u32; 2] {
    const EVEN: u64 = u64::MAX / 3;
    let mut counts = [0, 0];
    for word in lanes {
        counts[0] += (word & EVEN).count_ones();
        // Most functions have no floats.
        if word & !EVEN != 0 {
            counts[1] += (word & !EVEN).count_ones();
        }
    }
    [counts[0], counts[1] - (lanes[0] >> UNTRACKED & 1) as u32]
}

/// What an instruction asks for. Most are *plain*: their uses are early, and no register is fixed or destroyed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Plain, with only uses.
    Uses,
    /// Plain, with one definition and then only uses.
    Result,
    Constrained,
}

/// A function with its graph and its liveness: what every later phase reads.
pub struct Liveness<'s> {
    pub function: VFunction<'s>,
    pub flow: BlockGraph<'s>,
    pub ranges: Table<'s, VReg, LiveRange>,
    /// The values that have a lane, in the order of their blocks.
    pub tracked: &'s [VReg],
    /// The arguments in the caller's memory that something uses.
    pub incoming: &'s [VReg],
    /// In the order of the blocks. A block may list a value more than once.
    pub exposed: Vec<'s, ExposedUse>,
    /// One for each instruction.
    pub shapes: &'s [Shape],
    pub safepoints: usize,
    /// The words in a set of lanes.
    pub width: usize,
    live_in: &'s mut Lanes,
}

impl<'s> Liveness<'s> {
    /// Gives none if the sets of all the blocks would be [too large](WIDEST). Only roots can make them so.
    #[inline(never)]
    pub fn new(function: &VFunction<'s>, arena: &'s Arena<'s>) -> Fallible<Option<Self>> {
        let unseen = LiveRange { first: 0, last: 0, block: 0, lane: UNSEEN };
        let (flow, scratch) = (BlockGraph::new(function, arena)?, Arena::new(arena.memory()));
        let mut scan = RangeScan {
            function,
            ranges: arena.table(function.values.len(), unseen)?,
            seen_in: scratch.table(function.values.len(), u32::MAX)?,
            globals: scratch.vec(),
            exposed: Vec::with_capacity(function.insts.len() * 2 / 3, arena.memory())?,
            open_loops: scratch.vec(),
            incoming: arena.vec(),
            safepoints: 0,
        };
        let shapes = arena.slice(function.insts.len(), Shape::Constrained)?;
        scan.scan(&flow, shapes, &scratch)?;
        let (tracked, lanes) = scan.assign_lanes(arena, &scratch)?;
        if function.blocks.len().max(function.edges.len() / 2).min(lanes) > WIDEST {
            return Ok(None);
        }
        let RangeScan { ranges, exposed, incoming, safepoints, globals, .. } = scan;
        let (function, incoming) = (*function, incoming.into_slice());
        let width = (FIRST_LANE as usize + 2 * lanes).div_ceil(WORD);
        let live_in = arena.slice(width * function.blocks.len(), 0)?;
        if tracked.len() < globals.len() {
            live_in.iter_mut().step_by(width).for_each(|first| *first = 1 << UNTRACKED);
        }
        let mut this = Self {
            function,
            flow,
            ranges,
            tracked,
            incoming,
            exposed,
            shapes,
            safepoints,
            width,
            live_in,
        };
        this.exposed.shrink(0)?;
        this.solve(&scratch).map(|()| Some(this))
    }

    /// Propagates the upward-exposed uses backwards, as far as the definitions.
    fn solve(&mut self, scratch: &Arena<'_>) -> Fallible {
        let (width, count) = (self.width, self.function.blocks.len());
        let defined = scratch.slice(self.live_in.len(), 0u64)?;
        let insert = |sets: &mut Lanes, block: u32, lane: u32, is_member: bool| {
            let (word, bit) = (lane as usize / WORD, lane as usize % WORD);
            sets[block as usize * width + word] |= u64::from(is_member) << bit;
        };
        for range in self.tracked.iter().map(|&value| &self.ranges[value]) {
            insert(defined, range.block, range.lane, true);
        }
        for &ExposedUse { value, block, .. } in self.exposed.iter() {
            let lane = self.ranges[value].lane;
            insert(self.live_in, block, lane, lane >= FIRST_LANE);
        }
        // One backward sweep settles acyclic code. The latches that it changed then flood their
        // loops, outermost first, so that a deep nest takes no sweep for each level.
        let queued = scratch.slice(count, true)?;
        let mut work = scratch.vec::<u32>();
        let mut sweep = (0..count as u32).rev();
        while let Some(block) = sweep.next().or_else(|| work.pop()) {
            scratch.step()?;
            queued[block as usize] = false;
            for pred in self.flow.preds(block as usize) {
                let (from, to) = (block as usize * width, pred.block as usize * width);
                let mut grew = false;
                for word in 0..width {
                    let new = self.live_in[from + word] & !defined[to + word];
                    grew |= new & !self.live_in[to + word] != 0;
                    self.live_in[to + word] |= new;
                }
                if grew && !core::mem::replace(&mut queued[pred.block as usize], true) {
                    work.push(pred.block)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn live_in(&self, block: usize) -> &Lanes {
        &self.live_in[block * self.width..][..self.width]
    }

    #[inline]
    pub fn live_in_word(&self, block: usize, word: usize) -> u64 {
        self.live_in[block * self.width + word]
    }

    /// Whether `value` is live on the way into `block`. No constant is.
    #[inline]
    pub fn is_live_in(&self, value: VReg, block: usize) -> bool {
        self.live_into(block)(value)
    }

    /// As [`Self::is_live_in`], for asking about many values.
    #[inline]
    pub fn live_into(&self, block: usize) -> impl Fn(VReg) -> bool + Copy {
        let (lanes, start) = (self.live_in(block), self.function.blocks[block].insts.start);
        move |value| {
            let range = &self.ranges[value];
            // Outside the interval, the lane is another value's.
            range.is_among(lanes) & ((range.block as usize) < block) & (start <= range.last)
        }
    }

    /// What an instruction costs in the block that defines `value`.
    #[inline]
    pub fn weight_at_definition(&self, value: VReg) -> u32 {
        self.function.blocks[self.ranges[value].block as usize].weight()
    }

    /// The lane of a value of `tracked`.
    pub fn lane(&self, value: VReg) -> usize {
        self.ranges[value].lane as usize
    }

    pub fn is_exact(&self, value: VReg) -> bool {
        self.ranges[value].lane != UNTRACKED
    }
}

/// The forward scan that finds the intervals. Meanwhile a [`LiveRange::lane`] is [`FIRST_LANE`] plus an index
/// of `globals`.
struct RangeScan<'a, 's, 't> {
    function: &'a VFunction<'a>,
    ranges: Table<'s, VReg, LiveRange>,
    /// For each value, a block in which a further use only moves [`LiveRange::last`].
    seen_in: Table<'t, VReg, u32>,
    globals: ArenaVec<'t, GlobalValue>,
    exposed: Vec<'s, ExposedUse>,
    /// The header and last block of the loops around the current block, outermost first.
    open_loops: ArenaVec<'t, (u32, u32)>,
    incoming: ArenaVec<'s, VReg>,
    safepoints: usize,
}

impl RangeScan<'_, '_, '_> {
    #[inline(never)]
    fn scan(&mut self, flow: &BlockGraph<'_>, shapes: &mut [Shape], arena: &Arena<'_>) -> Fallible {
        let function = *self.function;
        for (index, data) in function.blocks.iter().enumerate() {
            let block = index as u32;
            while self.open_loops.last().is_some_and(|&(_, last)| last < block) {
                self.open_loops.pop();
            }
            if let Some(id) = flow.loop_at(index) {
                self.open_loops.push((block, flow.loops[id].last_block))?;
            }
            for &param in function.list(data.params) {
                self.note_definition(param, block, data.insts.start);
            }
            let insts =
                function.insts[data.insts.range()].iter().zip(&mut shapes[data.insts.range()]);
            for ((described, shape), inst) in insts.zip(data.insts.start..) {
                arena.step()?;
                let mut operands = &function.operands[described.operands.range()];
                let mut found = Shape::Uses;
                if let [result, uses @ ..] = operands
                    && (result.role == Role::Def) & !result.constraint.is_fixed()
                {
                    self.note_definition(result.value, block, inst + 1);
                    (operands, found) = (uses, Shape::Result);
                }
                let mut is_plain = described.safepoint.is_none() & described.clobbers.is_empty();
                for &operand in operands {
                    is_plain &= (operand.role == Role::Use) & !operand.constraint.is_fixed();
                    if operand.role.is_use() {
                        self.note_use(operand, block, inst)?;
                    } else {
                        self.note_definition(operand.value, block, inst + 1);
                    }
                }
                self.safepoints += usize::from(described.safepoint.is_some());
                *shape = if is_plain { found } else { Shape::Constrained };
            }
            for edge in function.edges_of(index) {
                for &arg in function.list(edge.args) {
                    let operand = VOperand::read(arg, Constraint::Anywhere);
                    self.note_use(operand, block, data.insts.end - 1)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn note_definition(&mut self, value: VReg, block: u32, first: u32) {
        self.ranges[value] = LiveRange { first, last: 0, block, lane: LOCAL };
        if matches!(self.function.value(value).origin, VOrigin::Defined) {
            self.seen_in[value] = block;
        }
    }

    #[inline]
    fn note_use(&mut self, operand: VOperand, block: u32, inst: u32) -> Fallible {
        let range = &mut self.ranges[operand.value];
        range.last = range.last.max(inst);
        let is_seen = self.seen_in[operand.value] == block;
        if is_seen { Ok(()) } else { self.note_first_use(operand, block, inst) }
    }

    #[inline(never)]
    fn note_first_use(&mut self, operand: VOperand, block: u32, inst: u32) -> Fallible {
        let VOperand { value, constraint, .. } = operand;
        let origin = self.function.value(value).origin;
        if let Some(base) = self.function.base_of(value) {
            let range = &mut self.ranges[base];
            range.last = range.last.max(inst);
            self.expose(ExposedUse { value: base, block, is_wanted: false })?;
        }
        let is_constant = matches!(origin, VOrigin::Constant);
        let is_wanted = match constraint {
            Constraint::Anywhere => false,
            Constraint::Fixed(_) => !is_constant,
            _ => true,
        };
        if is_wanted && !matches!(origin, VOrigin::Derived(_)) {
            self.seen_in[value] = block;
        }
        let usage = ExposedUse { value, block, is_wanted };
        if is_constant { self.exposed.push(usage) } else { self.expose(usage) }
    }

    /// Makes the value global, unless the block defines it.
    #[inline]
    fn expose(&mut self, usage: ExposedUse) -> Fallible {
        let ExposedUse { value, block, .. } = usage;
        let range = &mut self.ranges[value];
        if range.lane == UNSEEN {
            range.lane = LOCAL;
            self.incoming.push(value)?;
        }
        if range.block == block {
            return Ok(());
        }
        if range.lane == LOCAL {
            range.lane = FIRST_LANE + self.globals.len() as u32;
            self.globals.push(GlobalValue { value, last_block: 0 })?;
        }
        let global = &mut self.globals[(range.lane - FIRST_LANE) as usize];
        if global.last_block < block {
            global.last_block = block;
            // A value is needed all the way round each loop that it enters from outside.
            let entered = self.open_loops.partition_point(|&(header, _)| header <= range.block);
            if let Some(&(_, last)) = self.open_loops.get(entered) {
                global.last_block = last;
                range.last = self.function.blocks[last as usize].insts.end - 1;
            }
        }
        self.exposed.push(usage)
    }

    /// Colours the intervals by linear scan over whole blocks. Gives the values that got a lane,
    /// and the most lanes that one class has.
    fn assign_lanes<'s>(
        &mut self,
        arena: &'s Arena<'s>,
        scratch: &Arena<'_>,
    ) -> Fallible<(&'s [VReg], usize)> {
        let blocks = self.function.blocks;
        let mut starting = Lists::new(scratch, blocks.len(), self.globals.len())?;
        let mut ending = Lists::new(scratch, blocks.len(), self.globals.len())?;
        self.globals.iter().try_for_each(|it| starting.push(self.ranges[it.value].block, it))?;
        let mut tracked = ArenaVec::with_capacity(self.globals.len(), arena)?;
        let mut free = [scratch.vec::<u32>(), scratch.vec()];
        let mut made = [0, 0];
        for block in 0..blocks.len() as u32 {
            for global in starting.of(block) {
                let (range, kind) =
                    (&mut self.ranges[global.value], self.function.kind(global.value));
                let class = kind.class() as usize;
                let is_root = kind.is_reference() && self.safepoints != 0;
                if !is_root && made[class] - free[class].len() as u32 >= TRACKED {
                    range.lane = UNTRACKED;
                    range.last = range.last.max(blocks[global.last_block as usize].insts.end - 1);
                    continue;
                }
                range.lane = free[class].pop().unwrap_or_else(|| {
                    made[class] += 1;
                    FIRST_LANE + (made[class] - 1) * 2 + class as u32
                });
                ending.push(global.last_block, range.lane)?;
                tracked.push(global.value)?;
            }
            ending.of(block).try_for_each(|lane| free[lane as usize % 2].push(lane))?;
        }
        Ok((tracked.into_slice(), made[0].max(made[1]) as usize))
    }
}
