//! Merges the parameters of a block that are congruent, by the optimistic partition refinement of
//! Alpern, Wegman and Zadeck.
//!
//! ```text
//! before                                  after
//!     jump head(0, 0)                         jump head(0)
//! head(i: i64, j: i64):                   head(i: i64):
//!     next = add i, 1                         next = add i, 1
//!     c = ult j, n                            c = ult i, n
//!     branch c, head(next, next), out         branch c, head(next), out
//! ```
//!
//! Needs the unreachable blocks cleared. Leaves the graph as it is, and each merged parameter an alias.

use core::hash::Hasher;

use rustc_hash::FxHasher;
use stillpoint_mem::{Arena, ArenaVec, Fallible, Packed, Table};

use crate::ir::{Block, Cfg, Function, Value};

/// How many rounds of refinement may pass before equality through cycles is given up.
const ROUNDS: usize = 6;
/// How many others a parameter is compared with. Past that it is taken to equal none, so that keys
/// which were chosen to collide cost no more.
const PROBES: usize = 16;

/// Replaces each parameter that `eligible` accepts by an earlier one of its block that gets the same
/// value on every edge, and says whether there was any.
///
/// This is optimistic partition refinement: those that agree on the first edge start as equal, and are
/// told apart until nothing changes. So two cycles of parameters are found equal too.
#[inline(never)]
pub(crate) fn merge_equal_params(
    f: &mut Function<'_>,
    cfg: &Cfg<'_>,
    eligible: &dyn Fn(&Function<'_>, Value) -> bool,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let leaders = arena.table(f.value_count(), Packed::NONE)?;
    let mut classes = Partition { leaders, by_hash: arena.vec(), refined: arena.vec() };
    let blocks = classes.split_by_first_edges(f, cfg, eligible, arena)?;
    let mut round = 0;
    // The last round compares the arguments themselves, which needs no other to be right.
    while classes.refine(f, cfg, blocks, round < ROUNDS)? && round < ROUNDS {
        round += 1;
    }

    let mut merged = false;
    for &block in blocks {
        for i in 0..f.params(block).len() {
            let param = f.params(block)[i];
            if classes.leader(param) != param {
                f.replace(param, classes.leader(param));
                merged = true;
            }
        }
        f.compact_params(block, cfg.in_edges(block));
    }
    Ok(merged)
}

struct Partition<'s> {
    /// The first parameter that a parameter is still taken to equal.
    leaders: Table<'s, Value, Packed<Value>>,
    /// For one block, the index of the first parameter with each key. Open addressing, half full.
    by_hash: ArenaVec<'s, Packed<u32>>,
    refined: ArenaVec<'s, Value>,
}

impl Partition<'_> {
    fn leader(&self, value: Value) -> Value {
        self.leaders[value].get().unwrap_or(value)
    }

    /// Makes the first classes, and gives the blocks in which one has several members. A block's first
    /// edge comes from an earlier block, so the classes of its arguments are known.
    fn split_by_first_edges<'t>(
        &mut self,
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        eligible: &dyn Fn(&Function<'_>, Value) -> bool,
        arena: &'t Arena<'t>,
    ) -> Fallible<&'t [Block]> {
        // For each class of arguments, the first parameter that gets it in the latest block where any does.
        let mut receivers: Table<Value, Value> = arena.table(f.value_count(), Function::CONTEXT)?;
        let mut blocks = arena.vec();
        for block in cfg.joins(f) {
            let mut is_shared = false;
            for (&param, &arg) in f.params(block).iter().zip(f.edge_args(cfg.in_edges(block)[0])) {
                arena.step()?;
                if !eligible(f, param) {
                    continue;
                }
                let receiver = &mut receivers[self.leader(f.resolve(arg))];
                if f.block_of(*receiver) == Some(block) {
                    (self.leaders[param], is_shared) = ((*receiver).into(), true);
                } else {
                    *receiver = param;
                }
            }
            if is_shared {
                blocks.push(block)?;
            }
        }
        Ok(blocks.into_slice())
    }

    /// Splits the classes whose members' arguments differ, and says whether another round is needed.
    fn refine(
        &mut self,
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        blocks: &[Block],
        optimistic: bool,
    ) -> Fallible<bool> {
        let (mut split, mut shared) = (false, false);
        for &block in blocks {
            let (params, leaders) = (f.params(block), &self.leaders);
            let class = |value: Value| leaders[value].get().unwrap_or(value);
            if params.iter().all(|&param| class(param) == param) {
                continue;
            }
            // The class of a parameter, then that of its argument on each edge in turn.
            let key = |i: usize| {
                let args =
                    cfg.in_edges(block).iter().map(move |&edge| f.resolve(f.edge_args(edge)[i]));
                [class(params[i])]
                    .into_iter()
                    .chain(args.map(|arg| if optimistic { class(arg) } else { arg }))
            };
            self.refined.clear();
            self.by_hash.clear();
            self.by_hash.resize(2 * params.len().next_power_of_two(), Packed::NONE)?;
            let mask = self.by_hash.len() - 1;
            for i in 0..params.len() {
                self.refined.allocator().step()?;
                let mut hasher = FxHasher::default();
                key(i).for_each(|value| hasher.write_u32(value.0));
                let home = hasher.finish() as usize & mask;
                let mut places = (0..PROBES).map(|step| (home + step * (step + 1) / 2) & mask);
                let is_same = |other: u32| key(other as usize).eq(key(i));
                let mut first = i as u32;
                if let Some(at) = places.find(|&at| self.by_hash[at].get().is_none_or(is_same)) {
                    first = self.by_hash[at].get().unwrap_or(first);
                    self.by_hash[at] = first.into();
                }
                self.refined.push(params[first as usize])?;
            }
            for (&param, &leader) in params.iter().zip(&self.refined) {
                split |= self.leaders[param].get().is_some_and(|before| before != leader);
                shared |= leader != param;
                self.leaders[param] = leader.into();
            }
        }
        Ok(split && shared)
    }
}
