//! The instances of an eBPF program, over one set of maps.
//!
//! A program that takes packets has one for each CPU, unless it has globals that must stay single. This
//! is not `stillpoint_bpf::Pool`, which shares every map and never waits. Here a request waits for an
//! instance that is in use, and [some maps](super::maps) are better left unshared.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_bpf::{self as bpf, Entry, HeapStats, Instance, Limits, MapBinder};

use super::events::{self, EventReader};
use super::instance::CpuInstance;
use super::maps::PoolMaps;
use super::{EbpfInstance, EbpfProgram, HelperContext};
use crate::environment::Environment;
use crate::lock::Lock;
use crate::program::{CallResult, CodeParts, Executable, Parallelism, SharedInstance};
use crate::protocol::{
    CollectorStats, Global, GlobalsMode, LoadOptions, MapContents, MapShape, ProgramSpec,
    ProgramType, RequestError, copy_of, refusal, zeros,
};

pub struct InstancePool<E: 'static> {
    program: EbpfProgram<E>,
    /// By CPU. Requests about the maps go through the first.
    instances: Vec<Arc<Lock<CpuInstance<E>>>>,
    globals_mode: GlobalsMode,
    maps: PoolMaps,
    pub parallelism: Parallelism,
}

impl<E: Environment> InstancePool<E> {
    /// Not inlined, so that its large frame is not on the stack during the compile.
    #[inline(never)]
    pub fn new(
        environment: &'static E,
        spec @ ProgramSpec { options, .. }: &ProgramSpec<'_>,
        program: &EbpfProgram<E>,
    ) -> Result<Box<Self>, RequestError> {
        let takes_packets = program.entries().any(|(.., kind)| ProgramType::of(kind).is_some());
        let is_spread = options.globals_mode == GlobalsMode::PerCpu
            || takes_packets && !program.has_own_globals();
        let count = if is_spread { environment.cpus() } else { 1 };
        let mut pool = Box::new(InstancePool {
            program: program.clone(),
            instances: Vec::new(),
            globals_mode: options.globals_mode,
            maps: PoolMaps::new(environment.cpus(), count),
            parallelism: Parallelism::Full,
        });
        let mut sources = None;
        for cpu in 0..count {
            let mut instance =
                instantiate(environment, options, program, &mut |map| pool.maps.bind(map))?;
            instance.set_cpu(cpu as u32)?;
            pool.maps.share_from(&mut instance)?;
            let sources = sources.get_or_insert_with(|| {
                events::sources(spec.name, program, |map| pool.maps.is_used(map))
            });
            let events = EventReader::new(&mut instance, sources, options.shows_events)?;
            let instance = CpuInstance::new(instance, events);
            pool.instances.push(Arc::new(Lock::new(environment, instance)));
        }
        if takes_packets && count < environment.cpus() {
            pool.parallelism = Parallelism::None;
        } else if pool.maps.has_common_values() && program.reads_clocks() {
            pool.parallelism = Parallelism::Untimed;
        }
        Ok(pool)
    }

    pub fn program(&self) -> &EbpfProgram<E> {
        &self.program
    }

    pub fn for_packets(&self) -> Vec<SharedInstance> {
        self.instances.iter().map(|it| it.clone() as SharedInstance).collect()
    }
}

#[inline(never)]
fn instantiate<E: Environment>(
    environment: &'static E,
    options: &LoadOptions,
    program: &EbpfProgram<E>,
    bind: &mut dyn FnMut(&mut MapBinder<'_, 'static>) -> Result<(), bpf::Error>,
) -> Result<Box<EbpfInstance<E>>, RequestError> {
    let limits = Limits::new().heap(options.heap).clock(|| E::cpu_time().as_nanos() as u64);
    let limits = limits.cpus(environment.cpus() as u32);
    let mut limits = limits.gc_stress(options.gc_stress.map_or(0, Into::into));
    if let Some(most) = options.max_globals {
        limits = limits.globals(most);
    }
    if let Some(most) = options.max_maps {
        limits = limits.maps(most);
    }
    if let Some(most) = options.max_loans {
        limits = limits.loans(most);
    }
    if let Some(most) = options.fuel {
        limits = limits.fuel(most);
    }
    // SAFETY: every call is `supervised`, so by obligation 1 of `Environment` it has a larger stack.
    let limits = unsafe { limits.stack(E::PROGRAM_STACK) }.secret(environment.secret());
    match Instance::with_maps(program, HelperContext::new(environment), &limits, bind) {
        Ok(instance) => Ok(Box::new(instance)),
        Err(error) => Err(refusal_for(program, environment.cpus(), error)),
    }
}

/// Explains why maps that fit on one CPU may not on several.
#[inline(never)]
fn refusal_for<E: Environment>(
    program: &EbpfProgram<E>,
    cpus: usize,
    error: bpf::Error,
) -> RequestError {
    let has_copies = cpus > 1 && program.maps().any(|(_, map)| map.kind.is_per_cpu());
    match error.kind() {
        bpf::ErrorKind::MapsTooLarge { .. } if has_copies => {
            refusal!("{error}. A per-CPU map has its values once for each of the {cpus} CPUs")
        }
        _ => error.into(),
    }
}

impl<E: Environment> Executable for InstancePool<E> {
    fn call(
        &mut self,
        cpu: usize,
        entry: usize,
        bytes: &mut [u8],
        timeout: Option<Duration>,
    ) -> CallResult {
        self.instances[cpu].lock().call_with_memory(Entry::at(entry), bytes, timeout)
    }

    fn set_time(&mut self, time: Duration) {
        self.instances.iter().for_each(|it| it.lock().set_time(time));
    }

    fn collect(&mut self) {
        self.instances.iter().for_each(|it| it.lock().instance.collect());
    }

    fn idle(&mut self) -> bool {
        self.instances.iter().any(|it| it.try_lock().is_some_and(|mut it| it.instance.idle()))
    }

    fn collector_stats(&self) -> CollectorStats {
        let heaps: Vec<_> = self.instances.iter().map(|it| it.lock().instance.stats()).collect();
        let sum = |figure: fn(&HeapStats) -> u64| heaps.iter().map(figure).sum();
        let most = |figure: fn(&HeapStats) -> u64| heaps.iter().map(figure).fold(0, u64::max);
        CollectorStats {
            collections: sum(|it| it.collections),
            moved_objects: sum(|it| it.moved_objects),
            max_pause_ns: most(|it| it.max_pause_ns),
            total_pause_ns: Some(sum(|it| it.total_pause_ns)),
            nursery_pause_p99_ns: Some(most(|it| it.nursery_pause_p99_ns)),
            used_bytes: Some(sum(|it| it.used_bytes as u64)),
            held_bytes: Some(sum(|it| it.reserved_bytes as u64)),
        }
    }

    fn code(&self) -> Option<CodeParts<'_>> {
        let program = &self.program;
        let (bytes, (stack_maps, lines)) = program.machine_code().zip(program.tables())?;
        let names = program.function_names().map(Into::into).collect();
        Some(CodeParts { bytes, stack_maps, lines, names })
    }

    fn globals(&mut self, only: Option<&str>) -> Result<Vec<Global>, RequestError> {
        let count = if self.globals_mode == GlobalsMode::PerCpu { self.instances.len() } else { 1 };
        let is_wanted = |&(name, _): &(&str, usize)| only.is_none_or(|only| only == name);
        let mut globals = Vec::new();
        for (name, size) in self.program.globals().filter(is_wanted) {
            let copies = self.instances[..count].iter().map(|it| {
                let mut bytes = zeros(size)?;
                it.lock().instance.read_global(name, &mut bytes)?;
                if only.is_some() {
                    Ok(bytes)
                } else {
                    copy_of(&bytes[..size.min(Global::PREVIEW)])
                }
            });
            let copies = copies.collect::<Result<_, _>>()?;
            globals.try_reserve(1)?;
            globals.push(Global { name: name.into(), size, copies });
        }
        match only {
            Some(name) if globals.is_empty() => {
                Err(refusal!("there is no global `{name}`, or the program does not use it"))
            }
            _ => Ok(globals),
        }
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, RequestError> {
        self.maps.contents(&mut self.instances[0].lock().instance)
    }

    fn map_shape(&mut self, name: &str) -> Result<MapShape, RequestError> {
        self.maps.find(&self.program, name).map(|(_, shape)| shape)
    }

    fn has_key(&mut self, map: &str, key: &[u8]) -> bool {
        self.instances[0].lock().instance.map(map).is_some_and(|mut map| map.get(key).is_some())
    }

    fn update(&mut self, map: &str, key: &[u8], values: &[&[u8]]) -> Result<(), RequestError> {
        self.maps.update(&mut self.instances[0].lock().instance, map, key, values)
    }
}
