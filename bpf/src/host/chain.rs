//! Tail calls between programs that were linked apart.
//!
//! A tail call never returns, so it needs no code of one program to know any of the other's. The first run ends, with a
//! fault that names the member, and the second starts with the same input. Each keeps its own checks and its own heap.

use core::ops::DerefMut;
use core::ptr::NonNull;

use super::{Entry, Input, Instance};
use crate::model::{EntryKind, Fault, ForeignTailCall};

/// An instance, with others to which its tail calls may go. See [`Instance::chain`].
#[derive(Debug)]
pub struct Chain<'c, 'a, C, I> {
    pub(crate) first: &'c mut Instance<'a, C>,
    others: &'c mut [I],
    /// The position among those of the one that ran last, unless the first did.
    last: Option<usize>,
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
        Chain { first: self, others, last: None }
    }
}

impl<'a, C: 'a, I: DerefMut<Target = Instance<'a, C>>> Chain<'_, 'a, C, I> {
    /// As [`Instance::call_with`]. A tail call that its own program cannot make goes to the first instance that
    /// has an entry of that name, and with the same context.
    ///
    /// A fault is that of the last program that ran, which [`last`](Self::last) tells.
    pub fn call_with(&mut self, entry: Entry, mut input: Input<'_>) -> Result<u64, Fault> {
        self.last = None;
        let mut result = self.first.call_with(entry, input.reborrow());
        while let Err(fault) = &result
            && let Some(ForeignTailCall { id, count }) = fault.trap.tail_call
        {
            let code = &self.first.host.program.code;
            let (kind, context) = (code.entries[entry.0].kind, code.entries[entry.0].context);
            let layout = code.contexts[context];
            // Two XDP programs differ in whether they allow for metadata, which the call itself checks.
            let is_alike = |other_kind, other: &_| {
                other_kind == kind && (kind != EntryKind::Described || *other == layout)
            };
            input
                .context
                .get_or_insert((NonNull::from(&mut *self.first.own_contexts[context]), true));
            // Another program is about to write that context.
            self.first.forget_shortcut();

            let instances = self.others.iter_mut().map(|it| &mut **it);
            let found =
                [&mut *self.first].into_iter().chain(instances).enumerate().find_map(|(at, it)| {
                    let code = &it.host.program.code;
                    let suits = |&index: &usize| {
                        code.members.entries[index] == id
                            && is_alike(code.entries[index].kind, code.context_of(index))
                    };
                    (0..code.entries.len()).find(suits).map(|index| (at, it, Entry(index)))
                });
            let Some((position, next, entry)) = found else { break };
            (self.last, next.host.state.earlier_tail_calls) = (position.checked_sub(1), count);
            result = next.call_with(entry, input.reborrow());
            next.host.state.earlier_tail_calls = 0;
        }
        result
    }

    /// The instance in which the last call ended.
    pub fn last(&self) -> &Instance<'a, C> {
        self.last.map_or(self.first, |index| &self.others[index])
    }
}
