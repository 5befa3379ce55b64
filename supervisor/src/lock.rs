//! A ticket lock whose waiters sleep in the environment's way.
//!
//! It is held for a whole call of a program, which is too long to spin for. And it has to be fair: a
//! CPU that has packets takes it again at once, and would keep a request out for ever.

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::environment::Environment;

/// The part of an [`Environment`] that a lock needs, which can be a trait object.
trait Sleep: Sync {
    fn until(&self, is_ready: &dyn Fn() -> bool);
    fn wake(&self);
}

impl<E: Environment> Sleep for E {
    fn until(&self, is_ready: &dyn Fn() -> bool) {
        self.wait_until(is_ready);
    }

    fn wake(&self) {
        self.wake_waiters();
    }
}

pub struct Lock<T: ?Sized> {
    tickets: Tickets,
    /// Only the CPU whose turn it is takes this, so nobody spins on it.
    value: SpinMutex<T>,
}

struct Tickets {
    issued: AtomicUsize,
    /// The one whose turn it is.
    served: AtomicUsize,
    sleep: &'static dyn Sleep,
}

/// Its fields are dropped in their order, so the value is free before the next turn begins.
pub struct Guard<'l, T: ?Sized> {
    value: SpinMutexGuard<'l, T>,
    _turn: Turn<'l>,
}

struct Turn<'l>(&'l Tickets);

impl<T> Lock<T> {
    pub fn new(environment: &'static impl Environment, value: T) -> Self {
        let tickets = Tickets { issued: 0.into(), served: 0.into(), sleep: environment };
        Lock { tickets, value: SpinMutex::new(value) }
    }

    /// Queues for all `locks` at once, so that the waits overlap. Also tells how many were held. Only one
    /// CPU at a time may do this, or two could each be first at one lock.
    pub fn lock_all(locks: &[Self]) -> (Vec<Guard<'_, T>>, usize) {
        let tickets: Vec<_> =
            locks.iter().map(|it| it.tickets.issued.fetch_add(1, SeqCst)).collect();
        let queued = locks.iter().zip(tickets);
        let held = queued.clone().filter(|(it, ticket)| !it.tickets.is_served(*ticket)).count();
        (queued.map(|(it, ticket)| it.wait_for_turn(ticket)).collect(), held)
    }
}

impl<T: ?Sized> Lock<T> {
    pub fn lock(&self) -> Guard<'_, T> {
        self.wait_for_turn(self.tickets.issued.fetch_add(1, SeqCst))
    }

    /// Gives nothing if another CPU has it.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let ticket = self.tickets.served.load(SeqCst);
        self.tickets
            .issued
            .compare_exchange(ticket, ticket.wrapping_add(1), SeqCst, SeqCst)
            .ok()?;
        Some(self.wait_for_turn(ticket))
    }

    fn wait_for_turn(&self, ticket: usize) -> Guard<'_, T> {
        if !self.tickets.is_served(ticket) {
            self.tickets.sleep.until(&|| self.tickets.is_served(ticket));
        }
        Guard { value: self.value.lock(), _turn: Turn(&self.tickets) }
    }
}

impl Tickets {
    fn is_served(&self, ticket: usize) -> bool {
        self.served.load(SeqCst) == ticket
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // A CPU whose ticket this does not see has yet to look whose turn it is.
        let next = self.0.served.fetch_add(1, SeqCst).wrapping_add(1);
        if self.0.issued.load(SeqCst) != next {
            self.0.sleep.wake();
        }
    }
}

impl<T: ?Sized> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
