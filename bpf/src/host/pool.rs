//! Instances of one program for many CPUs.

use core::fmt;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::fence;

use spin::mutex::{SpinMutex, SpinMutexGuard};
use stillpoint_mem::Vec;

use super::{Canceller, Instance, MapBinder, Program};
use crate::maps::SharedMap;
use crate::model::{Error, Limits};

/// No two share a line of the cache. Nobody ever waits for the lock.
#[repr(align(64))]
struct Seat<'a, C>(SpinMutex<Instance<'a, C>>);

/// An instance of a program for each CPU and each level of nesting on it, all with the same maps.
///
/// It is used through `&self`, from any CPU and from interrupts. Each instance has its own heap, and its
/// own globals unless the image [shares them](crate::Image::share_globals).
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let mut image = Image::from_assembly(
///     "lddw r1, count\nmov r0, 1\nlock fetch add [r1], r0\nexit\n.data\ncount: .zero 8", &System)?;
/// image.share_globals();
/// let program = Program::new(&image, &Helpers::new(&System))?;
/// let pool = Pool::new(&program, &Limits::new().cpus(2), 1, |_cpu| ())?;
/// let mut first = pool.enter(0)?;
/// assert_eq!((first.run(&mut []), pool.enter(1)?.run(&mut [])), (Ok(0), Ok(1)));
/// assert_eq!(pool.enter(0).unwrap_err(), PoolError::Busy);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool<'a, C = ()> {
    program: Program<'a, C>,
    /// Those of one CPU are next to each other.
    seats: Vec<'a, Seat<'a, C>>,
    levels: usize,
    /// By the map's index. It has those that are built in, and that the code uses or the host has given.
    maps: Vec<'a, Option<SharedMap<'a>>>,
    cancellers: Vec<'a, Canceller<'a>>,
}

/// Why a [`Pool`] has no instance to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PoolError {
    /// All the instances of that CPU are in use.
    Busy,
    /// The pool has fewer CPUs.
    NoSuchCpu,
}

/// An instance that is in use. Dropping this gives it back to its pool.
pub struct PoolGuard<'p, 'a, C>(SpinMutexGuard<'p, Instance<'a, C>>);

impl<'a, C: 'a> Pool<'a, C> {
    /// Makes `levels` instances for each of [`Limits::cpus`]: one for each run that may interrupt another
    /// on the same CPU, and at least one. Each gets the `context` for its CPU.
    pub fn new(
        program: &Program<'a, C>,
        limits: &Limits,
        levels: u32,
        context: impl FnMut(u32) -> C,
    ) -> Result<Self, Error> {
        Self::with_maps(program, limits, levels, context, |_| Ok(()))
    }

    /// The same, where `bind` may supply the maps of each instance, as in [`Instance::with_maps`].
    pub fn with_maps(
        program: &Program<'a, C>,
        limits: &Limits,
        levels: u32,
        mut context: impl FnMut(u32) -> C,
        mut bind: impl FnMut(&mut MapBinder<'_, 'a>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let (memory, levels) = (program.code.memory(), levels.max(1) as usize);
        let seats = Vec::with_capacity(limits.cpus as usize * levels, memory)?;
        let (maps, cancellers) = (Vec::new(memory), Vec::new(memory));
        let mut pool = Pool { program: program.clone(), seats, levels, maps, cancellers };
        for seat in 0..limits.cpus as usize * levels {
            let cpu = (seat / levels) as u32;
            let made = Instance::with_maps(program, context(cpu), limits, |binder| {
                bind(binder)?;
                match pool.maps.get(binder.slot.index) {
                    Some(Some(map)) if binder.slot.is_unmade() => binder.share(map),
                    _ => Ok(()),
                }
            });
            pool.seat(made, cpu)?;
        }
        Ok(pool)
    }

    /// Adds an instance of `cpu`, if it was `made`. The first gives the pool its maps.
    ///
    /// It is not inlined, so that only one copy of an instance is on the stack while the next is made.
    #[inline(never)]
    fn seat(&mut self, made: Result<Instance<'a, C>, Error>, cpu: u32) -> Result<(), Error> {
        let position = self.seats.len();
        self.seats.push(Seat(SpinMutex::new(made?)))?;
        let instance = self.seats[position].0.get_mut();
        instance.set_cpu(cpu)?;
        for slot in instance.slots().iter_mut().filter(|_| position == 0) {
            self.maps.push(slot.is_built_in().then(|| slot.share()).transpose()?)?;
        }
        Ok(self.cancellers.push(instance.canceller())?)
    }

    /// An instance of `cpu` that is not in use. It never waits.
    ///
    /// Nothing goes wrong if the caller is not on that CPU, or moves to another, except that the
    /// instances of one CPU share their values of a per-CPU map.
    #[inline]
    pub fn enter(&self, cpu: u32) -> Result<PoolGuard<'_, 'a, C>, PoolError> {
        let first = cpu as usize * self.levels;
        let seats = self.seats.get(first..first + self.levels).ok_or(PoolError::NoSuchCpu)?;
        seats.iter().find_map(|seat| seat.0.try_lock()).map(PoolGuard).ok_or(PoolError::Busy)
    }

    /// The program that it has instances of.
    pub fn program(&self) -> &Program<'a, C> {
        &self.program
    }

    /// The built-in map `name`, if the code uses it or the host has supplied it.
    pub fn map(&self, name: &str) -> Option<&SharedMap<'a>> {
        self.maps[self.program.maps().position(|(known, _)| known == name)?].as_ref()
    }

    /// The cancellers of all its instances, CPU by CPU.
    pub fn cancellers(&self) -> &[Canceller<'a>] {
        &self.cancellers
    }

    /// Whether no instance was in use when this looked at it. Once a host has stopped entering a pool,
    /// this tells it that the last run has left.
    pub fn is_idle(&self) -> bool {
        let is_idle = self.seats.iter().all(|seat| !seat.0.is_locked());
        // What those runs did comes before what the caller does next.
        fence(Acquire);
        is_idle
    }
}

impl<'a, C> Deref for PoolGuard<'_, 'a, C> {
    type Target = Instance<'a, C>;

    fn deref(&self) -> &Instance<'a, C> {
        &self.0
    }
}

impl<'a, C> DerefMut for PoolGuard<'_, 'a, C> {
    fn deref_mut(&mut self) -> &mut Instance<'a, C> {
        &mut self.0
    }
}

impl<C> fmt::Debug for Pool<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("instances", &self.seats.len()).finish_non_exhaustive()
    }
}

impl<C> fmt::Debug for PoolGuard<'_, '_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl fmt::Display for PoolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            PoolError::Busy => "all the instances of this CPU are in use",
            PoolError::NoSuchCpu => "the pool has no such CPU",
        })
    }
}

impl core::error::Error for PoolError {}
