//! Exact liveness without a table of blocks by values.
//!
//! Each value first gets one coarse interval, which covers all of its life. The values that leave
//! their block are then packed into *lanes*, so that values whose intervals are disjoint share one.
//! The usual backward dataflow runs on sets of lanes, which are as wide as the most values that are
//! ever alive together: a word or two.
//!
//! Past [`TRACKED`] lanes, a value that no stack map can list is taken to be live in its whole
//! interval. That may cost a needless store, and it bounds the width.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Lists, Table, Vec};

use super::flow::BlockGraph;
use super::{Constraint, VFunction, VOrigin, VReg};

/// The most lanes of one class that values other than roots may take.
const TRACKED: u32 = if cfg!(test) { 24 } else { 256 };

/// The lane of a value that has not been defined or used yet, and of every constant.
const UNSEEN: u32 = u32::MAX - 2;
/// The lane of a value that never leaves its block.
const LOCAL: u32 = u32::MAX;
/// The lane of a value that is taken to be live in its whole interval.
const UNTRACKED: u32 = u32::MAX - 1;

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

/// A set of lanes.
pub type Lanes = [u32];

#[inline]
fn has(lanes: &Lanes, lane: u32) -> bool {
    // Whether a value has a lane at all is hard to predict.
    let word = lanes.get(lane as usize / 32).unwrap_or(&0);
    word >> (lane % 32) & 1 != 0
}

/// How many of `lanes` belong to each class.
pub fn count_by_class(lanes: &Lanes) -> [u32; 2] {
    [0, 1].map(|class| lanes.iter().map(|word| (word >> class & 0x5555_5555).count_ones()).sum())
}

pub struct Liveness<'s> {
    pub ranges: Table<'s, VReg, LiveRange>,
    /// The values that have a lane, in the order of their blocks.
    pub tracked: &'s [VReg],
    /// The arguments in the caller's memory that something uses.
    pub incoming: &'s [VReg],
    /// In the order of the blocks. A block may list a value more than once.
    pub exposed: Vec<'s, ExposedUse>,
    /// The words in a set of lanes.
    pub width: usize,
    live_in: &'s mut Lanes,
}

impl<'s> Liveness<'s> {
    #[inline(never)]
    pub fn new(
        function: &VFunction<'_>,
        flow: &BlockGraph<'_>,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let unseen = LiveRange { first: 0, last: 0, block: 0, lane: UNSEEN };
        let ranges = arena.table(function.values.len(), unseen)?;
        let mut liveness = Liveness {
            ranges,
            tracked: &[],
            incoming: &[],
            exposed: Vec::with_capacity(function.insts.len() / 2, arena.memory())?,
            width: 0,
            live_in: &mut [],
        };
        let scratch = Arena::new(arena.memory());
        let mut intervals = RangeScan {
            function,
            ranges: &mut liveness.ranges,
            seen_in: scratch.table(function.values.len(), u32::MAX)?,
            globals: scratch.vec(),
            exposed: &mut liveness.exposed,
            open_loops: scratch.vec(),
            incoming: arena.vec(),
            has_safepoint: false,
        };
        intervals.scan(flow)?;
        let (tracked, lanes) = intervals.assign_lanes(arena, &scratch)?;
        liveness.incoming = intervals.incoming.into_slice();
        (liveness.tracked, liveness.width) = (tracked, lanes.div_ceil(32));
        liveness.live_in = arena.slice(liveness.width * function.blocks.len(), 0)?;
        liveness.exposed.shrink(0)?;
        liveness.solve(function, flow, &scratch)?;
        Ok(liveness)
    }

    /// Propagates the imports backwards, as far as the definitions.
    fn solve(
        &mut self,
        function: &VFunction<'_>,
        flow: &BlockGraph<'_>,
        scratch: &Arena<'_>,
    ) -> Fallible {
        let (width, count) = (self.width, function.blocks.len());
        let defined = scratch.slice(self.live_in.len(), 0u32)?;
        let insert = |sets: &mut Lanes, block: u32, lane: u32| {
            sets[block as usize * width + lane as usize / 32] |= 1 << (lane % 32);
        };
        for range in self.tracked.iter().map(|&value| &self.ranges[value]) {
            insert(defined, range.block, range.lane);
        }
        for &ExposedUse { value, block, .. } in self.exposed.iter() {
            if self.ranges[value].lane < UNSEEN {
                insert(self.live_in, block, self.ranges[value].lane);
            }
        }
        // One backward sweep settles acyclic code. The latches that it changed then flood their
        // loops, outermost first, so that a deep nest takes no sweep for each level.
        let queued = scratch.slice(count, true)?;
        let mut work = scratch.vec::<u32>();
        let mut sweep = (0..count as u32).rev();
        while let Some(block) = sweep.next().or_else(|| work.pop()) {
            scratch.step()?;
            queued[block as usize] = false;
            for pred in flow.preds(block as usize) {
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

    /// Whether `value`, which is no constant, is live on the way into `block`.
    #[inline]
    pub fn is_live_in(&self, function: &VFunction<'_>, value: VReg, block: usize) -> bool {
        let range = &self.ranges[value];
        // Outside the interval, the lane is another value's.
        (range.lane == UNTRACKED || has(self.live_in(block), range.lane))
            && (range.block as usize) < block
            && function.blocks[block].insts.start <= range.last
    }

    /// Whether `value`, which a block mentions, is live after it, given the lanes that are.
    #[inline]
    pub fn is_live_out(&self, value: VReg, live_out: &Lanes) -> bool {
        let lane = self.ranges[value].lane;
        (lane == UNTRACKED) | has(live_out, lane)
    }

    /// The lane of a value of `tracked`.
    pub fn lane(&self, value: VReg) -> usize {
        self.ranges[value].lane as usize
    }

    pub fn is_exact(&self, value: VReg) -> bool {
        self.ranges[value].lane != UNTRACKED
    }
}

/// The forward scan that finds the intervals. Meanwhile a [`LiveRange::lane`] indexes `globals`.
struct RangeScan<'a, 's, 't> {
    function: &'a VFunction<'a>,
    ranges: &'a mut Table<'s, VReg, LiveRange>,
    /// For each value, a block in which a further use only moves [`LiveRange::last`].
    seen_in: Table<'t, VReg, u32>,
    globals: ArenaVec<'t, GlobalValue>,
    exposed: &'a mut Vec<'s, ExposedUse>,
    /// The header and last block of the loops around the current block, outermost first.
    open_loops: ArenaVec<'t, (u32, u32)>,
    incoming: ArenaVec<'s, VReg>,
    has_safepoint: bool,
}

impl RangeScan<'_, '_, '_> {
    fn scan(&mut self, flow: &BlockGraph<'_>) -> Fallible {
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
            for (inst, described) in (data.insts.start..).zip(&function.insts[data.insts.range()]) {
                self.exposed.allocator().pace(inst as usize + 1)?;
                self.has_safepoint |= described.safepoint.is_some();
                for operand in &function.operands[described.operands.range()] {
                    if operand.role.is_use() {
                        self.note_use(operand.value, operand.constraint, block, inst)?;
                    } else {
                        self.note_definition(operand.value, block, inst + 1);
                    }
                }
            }
            for edge in function.edges_of(index) {
                for &arg in function.list(edge.args) {
                    self.note_use(arg, Constraint::Anywhere, block, data.insts.end - 1)?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn note_definition(&mut self, value: VReg, block: u32, first: u32) {
        self.ranges[value] = LiveRange { first, last: 0, block, lane: LOCAL };
        if matches!(self.function.value(value).origin, VOrigin::Defined) {
            self.seen_in[value] = block;
        }
    }

    #[inline(always)]
    fn note_use(&mut self, value: VReg, constraint: Constraint, block: u32, inst: u32) -> Fallible {
        let range = &mut self.ranges[value];
        range.last = range.last.max(inst);
        if self.seen_in[value] == block {
            Ok(())
        } else {
            self.note_first_use(value, constraint, block, inst)
        }
    }

    #[inline(never)]
    fn note_first_use(
        &mut self,
        value: VReg,
        constraint: Constraint,
        block: u32,
        inst: u32,
    ) -> Fallible {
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
    #[inline(always)]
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
            range.lane = self.globals.len() as u32;
            self.globals.push(GlobalValue { value, last_block: 0 })?;
        }
        let global = &mut self.globals[range.lane as usize];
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
    /// and a bound on the lanes.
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
                let is_root = kind.is_reference() && self.has_safepoint;
                if !is_root && made[class] - free[class].len() as u32 >= TRACKED {
                    range.lane = UNTRACKED;
                    range.last = range.last.max(blocks[global.last_block as usize].insts.end - 1);
                    continue;
                }
                range.lane = free[class].pop().unwrap_or_else(|| {
                    made[class] += 1;
                    (made[class] - 1) * 2 + class as u32
                });
                ending.push(global.last_block, range.lane)?;
                tracked.push(global.value)?;
            }
            ending.of(block).try_for_each(|lane| free[lane as usize % 2].push(lane))?;
        }
        Ok((tracked.into_slice(), 2 * made[0].max(made[1]) as usize))
    }
}
