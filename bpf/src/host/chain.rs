//! Tail calls between programs that were linked apart.
//!
//! A tail call never returns, so it needs no code of one program to know any of the other's. The first run ends, with a
//! fault that names the member, and the second starts with the same input. Each keeps its own checks and its own heap.

use core::ops::DerefMut;
use core::ptr::NonNull;

use super::{Canceller, Entry, Input, Instance};
use crate::model::{EntryKind, Fault, FaultKind, ForeignTailCall, TrapDetail};

/// An instance, with others to which its tail calls may go. See [`Instance::chain`].
#[derive(Debug)]
pub struct Chain<'c, 'a, C, I> {
    pub(crate) first: &'c mut Instance<'a, C>,
    others: &'c mut [I],
    /// The position among those of the one that ran last, unless the first did.
    last: Option<usize>,
    hand_over: fn(&mut C, &mut C),
}

impl<'a, C: 'a> Instance<'a, C> {
    /// Lets a call go on in one of the `others`, when a program array names an entry of that one. They may be
    /// references to instances, or [guards](crate::PoolGuard).
    ///
    /// ```
    /// # use stillpoint_bpf::*;
    /// # use stillpoint_alloc::System;
    /// # struct Host;
    /// # impl Platform for Host {
    /// #     fn now_ns(&mut self) -> u64 { 0 }
    /// #     fn print(&mut self, _: &[u8]) {}
    /// #     fn random(&mut self) -> u32 { 4 }
    /// # }
    /// # let mut helpers = Helpers::new(&System);
    /// # helpers.add_linux()?;
    /// # let load = |source, entry| {
    /// #     let program = Program::with_entries(&Image::from_assembly(source, &System)?, &helpers, &[entry])?;
    /// #     Instance::new(&program, Host, &Limits::new())
    /// # };
    /// let mut root = load(".map next, prog_array, 4, 4, 1\nroot: lddw r2, next\ncall 12\nexit", "root")?;
    /// let mut leaf = load("leaf: mov r0, 7\nexit", "leaf")?;
    /// root.map("next").unwrap().set(&[0; 4], &member_id("leaf"))?;
    /// assert_eq!(root.run(&mut []).unwrap_err().kind(), FaultKind::ForeignMember);
    /// assert_eq!(root.chain(&mut [&mut leaf]).call_with(Entry::at(0), Input::writable(&mut [])), Ok(7));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn chain<'c, I>(&'c mut self, others: &'c mut [I]) -> Chain<'c, 'a, C, I> {
        Chain { first: self, others, last: None, hand_over: |_, _| {} }
    }
}

impl<'a, C: 'a, I: DerefMut<Target = Instance<'a, C>>> Chain<'_, 'a, C, I> {
    /// Has each tail call between instances call `hand_over` with the host's contexts of the one that it leaves and
    /// the one that it enters. It moves what belongs to the packet, such as a redirect or a tunnel's key.
    pub fn on_hop(self, hand_over: fn(&mut C, &mut C)) -> Self {
        Chain { hand_over, ..self }
    }

    /// Those of all its instances. To stop a call, cancel them all. A `timeout` withdraws all the requests.
    pub fn cancellers(&self) -> impl Iterator<Item = &Canceller<'a>> {
        self.instances().map(|(_, it)| &it.host.state.canceller)
    }

    /// As [`Instance::call_with`]. A tail call that its own program cannot make goes to the one instance that
    /// has an entry of that name, and with the same context. If two have, it is a fault.
    ///
    /// A fault is that of the last program that ran, which [`last`](Self::last) tells.
    pub fn call_with(&mut self, entry: Entry, mut input: Input<'_>) -> Result<u64, Fault> {
        self.last = None;
        let mut result = self.first.call_with(entry, input.reborrow());
        while let Err(fault) = &result
            && let TrapDetail::TailCall(ForeignTailCall { id, count }) = fault.trap.detail
            && let Some((position, target)) = self.target(entry, id)
        {
            let context = self.first.host.program.code.entries[entry.0].context;
            input
                .context
                .get_or_insert((NonNull::from(&mut *self.first.own_contexts[context]), true));
            // Another program is about to write that context.
            self.first.forget_shortcut();

            self.move_to(position);
            let next = self.last_mut();
            next.host.state.earlier_tail_calls = count;
            result = next.call_with(target, input.reborrow());
            next.host.state.earlier_tail_calls = 0;
        }
        if result.as_ref().is_err_and(|fault| fault.kind() == FaultKind::Timeout) {
            self.cancellers().for_each(Canceller::clear);
        }
        result
    }

    /// Each, with its position among the others.
    fn instances(&self) -> impl Iterator<Item = (Option<usize>, &Instance<'a, C>)> {
        let others = self.others.iter().enumerate().map(|(at, it)| (Some(at), &**it));
        [(None, &*self.first)].into_iter().chain(others)
    }

    /// The only entry with this `id` that can follow the first instance's `entry`.
    fn target(&self, entry: Entry, id: [u8; 4]) -> Option<(Option<usize>, Entry)> {
        let code = &self.first.host.program.code;
        let (kind, layout) = (code.entries[entry.0].kind, code.context_of(entry.0));
        let mut targets = self.instances().filter_map(|(at, it)| {
            let code = &it.host.program.code;
            // Two XDP programs differ in whether they allow for metadata, which the call itself checks.
            let suits = |&index: &usize| {
                code.members.entries[index] == id
                    && code.entries[index].kind == kind
                    && (kind != EntryKind::Described || code.context_of(index) == layout)
            };
            (0..code.entries.len()).find(suits).map(|index| (at, Entry(index)))
        });
        targets.next().filter(|_| targets.next().is_none())
    }

    fn move_to(&mut self, position: Option<usize>) {
        let (from, to) = match (core::mem::replace(&mut self.last, position), position) {
            (None, None) => return,
            (None, Some(to)) => (&mut *self.first, &mut *self.others[to]),
            (Some(from), None) => (&mut *self.others[from], &mut *self.first),
            (Some(from), Some(to)) => {
                let Ok([from, to]) = self.others.get_disjoint_mut([from, to]) else { return };
                (&mut **from, &mut **to)
            }
        };
        (self.hand_over)(from.context_mut(), to.context_mut());
    }

    /// The instance in which the last call ended.
    pub fn last(&self) -> &Instance<'a, C> {
        self.last.map_or(self.first, |index| &self.others[index])
    }

    /// The same, to change.
    pub fn last_mut(&mut self) -> &mut Instance<'a, C> {
        self.last.map_or(self.first, |index| &mut self.others[index])
    }
}
