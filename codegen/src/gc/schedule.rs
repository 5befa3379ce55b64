//! Decides where the polls of a function go, beyond the one on entry.
//!
//! One forward walk keeps the most work that any path has done since its last poll. A short loop is
//! paid for as a whole on the way in, and gets a poll in front of it if that would pass the
//! strategy's bound. Any other cycle gets a poll at its head.
//!
//! ```text
//! before                          after
//!     loop 20,000 times               loop 20,000 times
//!     loop 20,000 times               poll
//!                                     loop 20,000 times
//!     loop n times                    loop n times { poll }
//!     call @f()                       call @f()
//!     return                          poll
//!                                     return
//! ```
//!
//! Returns come in a row when a recursion unwinds, and each frame then does the rest of its work
//! with no entry poll in between. With `return_polls`, a function that has called compiled code
//! polls before it returns. Without, only a little work in loops may follow such a call.

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Table};

use crate::analysis::work::{self, BlockCost, LoopCost};
use crate::analysis::{Flow, Loop, LoopView};
use crate::ir::{Block, Edge, Function, Module, Node, Strategy, Value};

/// The work in short loops that may follow a call, where nothing polls before the return.
const UNWINDING_WORK: u64 = 256;

/// Where a poll goes.
#[derive(Clone, Copy)]
pub(super) enum PollSite {
    /// At the head of a cycle, so that all its back edges share one poll and the exit test stays
    /// next to its branch.
    Head(Block),
    /// On a way into a short loop.
    Edge(Edge),
    /// In front of the return or the tail call that ends the block.
    Return(Block),
}

/// What has happened since the last poll, on the worst path.
#[derive(Clone, Copy, Default)]
struct Debt {
    work: u64,
    /// Compiled code has returned.
    is_unwinding: bool,
}

impl Debt {
    fn join(self, other: Debt) -> Debt {
        Debt {
            work: self.work.max(other.work),
            is_unwinding: self.is_unwinding | other.is_unwinding,
        }
    }
}

struct Scheduler<'s, 'f> {
    f: &'f Function<'f>,
    module: &'f Module<'f>,
    flow: &'f Flow<'f>,
    strategy: &'f Strategy,
    blocks: Table<'s, Block, BlockCost>,
    costs: Table<'s, Loop, LoopCost>,
    /// The loops whose work was counted on the way into them, or into one around them.
    prepaid: BitSet<'s, Loop>,
    /// For each block in a loop, a number such that every forward path to the block's end has polled in
    /// some block whose position in reverse postorder, plus one, is at least that.
    polled_since: Table<'s, Block, u32>,
    /// At the end of each block.
    debts: Table<'s, Block, Debt>,
    sites: ArenaVec<'s, PollSite>,
}

#[inline(never)]
pub(super) fn poll_sites<'s>(
    f: &Function<'_>,
    module: &Module<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    arena: &'s Arena<'s>,
) -> Fallible<&'s [PollSite]> {
    let mut blocks = arena.table(f.blocks.len(), BlockCost::default())?;
    for &block in flow.cfg.rpo() {
        blocks[block] = BlockCost::of(f, block, arena)?;
    }
    let mut scheduler = Scheduler {
        f,
        module,
        flow,
        strategy,
        costs: work::of_loops(f, flow, &blocks, strategy, arena)?,
        blocks,
        prepaid: arena.bits(flow.loops.ids().len())?,
        polled_since: arena.table(f.blocks.len(), 0)?,
        debts: arena.table(f.blocks.len(), Debt::default())?,
        sites: arena.vec(),
    };
    for &block in flow.cfg.rpo().iter().filter(|&&block| flow.loops.depth(block) > 0) {
        let (since, (forward, _)) = (&mut scheduler.polled_since, flow.cfg.split_in_edges(block));
        let may_stop = scheduler.blocks[block].may_stop;
        since[block] = match may_stop && f.insts(block).any(|inst| polls(f, module, inst)) {
            true => flow.cfg.rpo_index(block) + 1,
            false => forward.iter().map(|&edge| since[f.edges[edge].from]).min().unwrap_or(0),
        };
    }
    for &block in flow.cfg.rpo() {
        arena.step()?;
        scheduler.visit(block)?;
    }
    Ok(scheduler.sites.into_slice())
}

impl Scheduler<'_, '_> {
    fn bound(&self) -> u64 {
        self.strategy.unpolled_work.into()
    }

    /// The work in short loops that may follow a call of compiled code.
    fn allowance_after_call(&self) -> u64 {
        if self.strategy.return_polls { self.bound() / 2 } else { UNWINDING_WORK.min(self.bound()) }
    }

    fn work_after_call(&self) -> u64 {
        self.bound() - self.allowance_after_call()
    }

    /// Whether `edge` is inside an inlined allocation, barrier or poll.
    fn is_exempt(&self, edge: Edge) -> bool {
        let Function { blocks, edges, .. } = self.f;
        blocks[edges[edge].from].no_polls && blocks[edges[edge].to].no_polls
    }

    fn visit(&mut self, block: Block) -> Fallible {
        let (f, flow) = (self.f, self.flow);
        let (entries, back_edges) = flow.cfg.split_in_edges(block);
        let arriving = entries.iter().map(|&edge| self.debts[f.edges[edge].from]);
        let mut debt = arriving.fold(Debt::default(), Debt::join);
        if !back_edges.is_empty() {
            debt = self.enter_cycle(block, debt)?;
        }
        match flow.loops.innermost(block).filter(|&this| self.prepaid.contains(this)) {
            Some(this) => debt.is_unwinding |= self.costs[this].calls_compiled_code,
            None if !self.blocks[block].may_stop => debt.work += self.blocks[block].work,
            None => debt = f.insts(block).fold(debt, |debt, inst| self.after(inst, debt)),
        }
        let returns = matches!(f[f.terminator(block)], Node::Return { .. });
        if returns && debt.is_unwinding && self.strategy.return_polls {
            self.sites.push(PollSite::Return(block))?;
        }
        self.debts[block] = debt;
        Ok(())
    }

    fn after(&self, inst: Value, debt: Debt) -> Debt {
        let debt = match polls(self.f, self.module, inst) {
            true => Debt::default(),
            false => Debt { work: debt.work + work::of_instruction(self.f, inst), ..debt },
        };
        match work::calls_compiled_code(self.f, inst) {
            true => debt.join(Debt { work: self.work_after_call(), is_unwinding: true }),
            false => debt,
        }
    }

    /// Places the polls of the cycles that start with `head`, and gives the debt from there on.
    fn enter_cycle(&mut self, head: Block, debt: Debt) -> Fallible<Debt> {
        let (f, loops) = (self.f, &self.flow.loops);
        let (entries, back_edges) = self.flow.cfg.split_in_edges(head);
        let closes = |this, edge: Edge| loops.contains(this, f.edges[edge].from);
        let this = loops.headed_by(head);
        let is_prepaid =
            |this| loops.parent(this).is_some_and(|around| self.prepaid.contains(around));
        let natural = LoopView::closed_at(f, self.flow, head).map(|this| this.id);
        let is_covered = |&edge: &Edge| {
            let polls = self.polled_since[f.edges[edge].from] > self.flow.cfg.rpo_index(head);
            self.is_exempt(edge) || polls && this.is_some_and(|this| closes(this, edge))
        };
        let needs_poll = self.strategy.back_edge_polls && !back_edges.iter().all(is_covered);
        if let Some(this) = natural.filter(|&this| is_prepaid(this)) {
            // The loop around has paid for all of a short one, and for one trip of any other. The debt
            // stays, since that loop may go round all its trips after this poll.
            if needs_poll && !self.costs[this].is_short(self.strategy, self.bound()) {
                self.sites.push(PollSite::Head(head))?;
            }
            self.prepaid.insert(this);
            return Ok(debt);
        }
        if let Some(this) = natural.filter(|&this| needs_poll && self.is_short(this)) {
            return self.prepay(this, entries);
        }
        if needs_poll {
            self.sites.push(PollSite::Head(head))?;
            let around = this.map_or(loops.innermost(head), |this| loops.parent(this));
            let is_paid = around.is_some_and(|around| self.prepaid.contains(around));
            return Ok(if is_paid { debt } else { Debt::default() });
        }
        // What comes round the back edges is not known yet, but it is no worse than a call's.
        let is_unwinding = natural.is_none_or(|this| self.costs[this].calls_compiled_code);
        Ok(debt.join(Debt { work: self.work_after_call(), is_unwinding }))
    }

    fn is_short(&self, this: Loop) -> bool {
        let cost = self.costs[this];
        let most =
            if cost.calls_compiled_code { self.allowance_after_call() } else { self.bound() };
        cost.is_short(self.strategy, most)
    }

    /// Counts all the work of a short loop at once, after a poll if there is no room for it.
    fn prepay(&mut self, this: Loop, entries: &[Edge]) -> Fallible<Debt> {
        let LoopCost { work, calls_compiled_code, .. } = self.costs[this];
        let mut debt = Debt::default();
        for &edge in entries {
            let arriving = self.debts[self.f.edges[edge].from];
            if arriving.work + work > self.bound() && !self.is_exempt(edge) {
                self.sites.push(PollSite::Edge(edge))?;
            } else {
                debt = debt.join(arriving);
            }
        }
        if calls_compiled_code {
            debt.work = debt.work.max(self.work_after_call());
        }
        self.prepaid.insert(this);
        Ok(Debt { work: debt.work + work, ..debt })
    }
}

/// Whether `inst` is a poll, or calls a function that starts with one.
#[inline]
fn polls(f: &Function<'_>, module: &Module<'_>, inst: Value) -> bool {
    let has_entry_poll = |callee| {
        module.gets_polls(callee) && module.strategy_of(callee).is_some_and(|s| s.entry_polls)
    };
    match f[inst].call_site() {
        Some(site) => f.calls[site].callee.is_some_and(has_entry_poll),
        None => matches!(f[inst], Node::Poll { .. }),
    }
}
