//! A program with its globals, heap and maps.

use core::fmt;

use stillpoint_mem::{Shared, Unique, Vec};

use super::call::{CallNeeds, Shortcut};
use super::dispatch::HelperHost;
use super::helpers::{HelperState, Meter};
use super::input::RunningInput;
use super::scope::Stamp;
use super::{Canceller, Entry, MapBinder, Program, Scope};
use crate::maps::{Bind, Map, MapSlot, MapView, Maps, SharedMap};
use crate::model::{Bytecode, EntryKind, Error, ErrorKind, HeapStats, Limits, Parameter, Signal};
use crate::run::engine::Engine;
use crate::run::interp::InterpEngine;
#[cfg(feature = "fast")]
use crate::run::native::NativeEngine;

/// A program with its globals, heap and maps, which last from one call to the next.
///
/// One CPU runs it at a time, so its collections stop nobody else. After a fault it can be called
/// again.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let image = Image::from_assembly("ldxb %r0, [%r1+2]\nexit", &System)?;
/// let program = Program::new(&image, &Helpers::new(&System))?;
/// let mut instance = Instance::new(&program, (), &Limits::new())?;
/// assert_eq!(instance.run(&mut [5, 6]).unwrap_err().kind(), FaultKind::OutOfBounds);
/// assert_eq!(instance.run(&mut [5, 6, 7]), Ok(7));
/// # Ok::<(), Error>(())
/// ```
pub struct Instance<'a, C = ()> {
    pub(super) engine: AnyEngine<'a>,
    pub(super) host: HelperHost<'a, C>,
    /// One for each of the code's contexts. It is empty unless that points into a packet, but for plain
    /// memory, where it is a word for the [`Shortcut`] to write.
    pub(super) own_contexts: Vec<'a, Vec<'a, u8>>,
    pub(super) shortcut: Shortcut,
    pub(super) needs: CallNeeds,
}

/// It is no trait object, so that a call can be inlined into the host.
pub(super) enum AnyEngine<'a> {
    Interp(Unique<'a, InterpEngine<'a>>),
    #[cfg(feature = "fast")]
    Native(Unique<'a, NativeEngine<'a>>),
}

impl AnyEngine<'_> {
    fn get(&self) -> &dyn Engine {
        match self {
            AnyEngine::Interp(engine) => &**engine,
            #[cfg(feature = "fast")]
            AnyEngine::Native(engine) => &**engine,
        }
    }

    fn get_mut(&mut self) -> &mut dyn Engine {
        match self {
            AnyEngine::Interp(engine) => &mut **engine,
            #[cfg(feature = "fast")]
            AnyEngine::Native(engine) => &mut **engine,
        }
    }
}

/// Counts the sections as the program declares them, so that all engines refuse the same programs.
fn check_globals(code: &Bytecode, limits: &Limits) -> Result<(), ErrorKind> {
    let sections = code.data.values().iter();
    let sizes =
        sections.map(|data| (data.size.max(1) as usize).next_multiple_of(data.align as usize));
    match sizes.sum() {
        needed if needed <= limits.globals => Ok(()),
        needed => Err(ErrorKind::GlobalsTooLarge { needed, limit: limits.globals }),
    }
}

#[cfg_attr(not(feature = "fast"), allow(unused_variables))]
fn check_fuel<C>(program: &Program<C>, fuel: Option<u64>) -> Result<(), ErrorKind> {
    #[cfg(feature = "fast")]
    if fuel.is_some() && program.compiled.as_ref().is_some_and(|it| !it.is_metered()) {
        return Err(ErrorKind::Unsupported(
            "this code cannot run on fuel: compile it with `CompileOptions::metered`",
        ));
    }
    Ok(())
}

/// Sets `ingress_ifindex` and `rx_queue_index` in the instance's own `struct xdp_md`, if it has one.
fn write_ingress(code: &Bytecode, own_contexts: &mut [Vec<u8>], fields: [u32; 2]) {
    if let Some(entry) = code.entries.iter().find(|it| it.kind == EntryKind::Xdp) {
        let bytes = fields.map(u32::to_le_bytes);
        own_contexts[entry.context][12..20].copy_from_slice(bytes.as_flattened());
    }
}

impl<'a, C: 'a> Instance<'a, C> {
    /// A new instance of `program`, whose helpers get `context`. It is refused if its globals, or
    /// the maps that its code uses, need more than the `limits` allow.
    pub fn new(program: &Program<'a, C>, context: C, limits: &Limits) -> Result<Self, Error> {
        Self::with_maps(program, context, limits, |_| Ok(()))
    }

    /// The same, where `bind` is shown each of the program's maps in order, and may supply it.
    pub fn with_maps(
        program: &Program<'a, C>,
        context: C,
        limits: &Limits,
        mut bind: impl FnMut(&mut MapBinder<'_, 'a>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        Self::make(program, context, limits, &mut |name, slot| {
            slot.is_hosts = program
                .hosts_types
                .checked_shr(slot.definition.kind.0)
                .is_some_and(|it| it & 1 != 0);
            bind(&mut MapBinder { name, slot })
        })
    }

    fn make(
        program: &Program<'a, C>,
        context: C,
        limits: &Limits,
        bind: Bind<'_, 'a>,
    ) -> Result<Self, Error> {
        let (code, memory) = (&program.code, program.code.memory());
        check_globals(code, limits)?;
        let signal = Shared::new(Signal::new(), memory)?;
        #[cfg_attr(not(feature = "fast"), allow(unused_mut))]
        let mut maps = Maps::new(code, limits, memory, bind)?;
        let engine = match &program.compiled {
            #[cfg(feature = "fast")]
            #[allow(unsafe_code)]
            // SAFETY: these are one program's code and maps. The instance keeps the slots where they are, and
            // a call has it borrowed.
            Some(compiled) => AnyEngine::Native(unsafe {
                NativeEngine::new(code, compiled, limits, &signal, maps.slots.as_mut_ptr())?
            }),
            _ => AnyEngine::Interp(InterpEngine::new(code, limits, &signal)?),
        };
        let interrupt = match &engine {
            AnyEngine::Interp(_) => None,
            #[cfg(feature = "fast")]
            AnyEngine::Native(engine) => Some(engine.instance.interrupt()),
        };
        let mut own_contexts = Vec::new(memory);
        for layout in &code.contexts {
            let is_kept = layout.has_packet() && !layout.needs_setting_up;
            let size = layout.size.map_or(4, |size| if is_kept { size } else { 0 });
            own_contexts.push(Vec::filled(size as usize, 0, memory)?)?;
        }
        write_ingress(code, &mut own_contexts, [1, 0]);
        check_fuel(program, limits.fuel)?;
        let needs = CallNeeds {
            sees_input: code.may_pass(Parameter::Context) || code.may_pass(Parameter::Packet),
            #[cfg(feature = "linux")]
            may_hold: maps.may_reserve()
                || code.may_pass(Parameter::Out(crate::model::Length::Lock)),
            #[cfg(not(feature = "linux"))]
            may_hold: false,
            has_plugged_maps: maps.slots.iter().any(MapSlot::is_plugged),
        };
        let host = HelperHost {
            program: program.clone(),
            state: HelperState {
                context,
                bindings: program.bindings.clone(),
                #[cfg(feature = "linux")]
                code: program.code.clone(),
                meter: Meter::new(program.on_poll.clone(), limits.fuel),
                canceller: Canceller { signal, interrupt },
                input: RunningInput::NONE,
                #[cfg(feature = "linux")]
                lock: Default::default(),
                #[cfg(feature = "linux")]
                earlier_tail_calls: 0,
                #[cfg(feature = "linux")]
                cpu: 0,
            },
            maps,
            stamp: Stamp::for_new_instance(),
            round_loans: [None; 5],
        };
        Ok(Instance { engine, host, own_contexts, shortcut: Shortcut::NONE, needs })
    }

    /// Changes [`Limits::fuel`] for later runs. `None` is no limit.
    pub fn set_fuel(&mut self, instructions: Option<u64>) -> Result<(), Error> {
        check_fuel(&self.host.program, instructions)?;
        self.host.state.meter.per_run = instructions;
        Ok(())
    }

    /// Changes [`Limits::stack`] for later runs. It costs a store, so a host whose hooks are at different
    /// depths can call it before each. An interpreted instance that is [reserved](Limits::reserved) never
    /// uses more than it was made with.
    ///
    /// # Safety
    /// Wherever the instance is run until this is called again, that much stack is free, and more for the
    /// host's helpers.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn set_stack(&mut self, bytes: usize) {
        match &mut self.engine {
            AnyEngine::Interp(engine) => engine.set_stack(bytes),
            #[cfg(feature = "fast")]
            AnyEngine::Native(engine) => engine.instance.set_stack(bytes),
        }
    }

    /// The program that this is an instance of.
    pub fn program(&self) -> &Program<'a, C> {
        &self.host.program
    }

    /// The helpers' context.
    pub fn context(&self) -> &C {
        &self.host.state.context
    }

    /// The helpers' context, to change.
    pub fn context_mut(&mut self) -> &mut C {
        &mut self.host.state.context
    }

    /// A way to stop this instance's runs from another thread or an interrupt handler.
    pub fn canceller(&self) -> Canceller<'a> {
        self.host.state.canceller.clone()
    }

    /// Sets `ingress_ifindex` and `rx_queue_index` for later packets. They start as 1 and 0.
    pub fn set_ingress(&mut self, interface: u32, queue: u32) {
        write_ingress(&self.host.program.code, &mut self.own_contexts, [interface, queue]);
    }

    /// The context that an entry gets when it is given only a packet, if it takes one. It starts as zeros,
    /// and keeps what the host and the program write. Entries with equal layouts have the same one.
    pub fn own_context(&mut self, entry: Entry) -> Option<&mut [u8]> {
        self.forget_shortcut();
        let code = &self.host.program.code;
        let index = code.entries.get(entry.0)?.context;
        let has_packet = code.contexts[index].has_packet();
        Some(&mut *self.own_contexts[index]).filter(|context| has_packet && !context.is_empty())
    }

    /// Chooses which value of a per-CPU map the program and the host see from now on. It starts as 0,
    /// and is refused unless it is below [`Limits::cpus`].
    pub fn set_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        self.host.maps.set_cpu(cpu)?;
        #[cfg(feature = "linux")]
        {
            self.host.state.cpu = cpu;
        }
        Ok(())
    }

    fn map_index(&self, name: &str) -> Option<usize> {
        self.host.program.maps().position(|(known, _)| known == name)
    }

    /// The map `name`.
    pub fn map(&mut self, name: &str) -> Option<MapView<'_>> {
        self.map_index(name).map(|index| self.host.maps.view(index))
    }

    /// Replaces the map `name` with one of the host's own.
    pub fn plug_map(&mut self, name: &str, map: impl Map + 'a) -> Result<(), Error> {
        let index = self.map_index(name).ok_or_else(|| ErrorKind::UnknownMap.about(name))?;
        self.needs.has_plugged_maps = true;
        self.forget_shortcut();
        Ok(self.slots()[index].plug(map)?)
    }

    /// The built-in map `name`, for other instances and threads to use as well.
    pub fn share_map(&mut self, name: &str) -> Result<SharedMap<'a>, Error> {
        let index = self.map_index(name).ok_or_else(|| ErrorKind::UnknownMap.about(name))?;
        self.slots()[index].share().map_err(|error| error.about(name))
    }

    pub(super) fn slots(&mut self) -> &mut [MapSlot<'a>] {
        &mut self.host.maps.slots
    }

    /// Lets the host allocate, and reach the objects that it holds, between calls.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Scope, &mut C) -> T) -> T {
        let (mut body, mut result) = (Some(body), None);
        let HelperHost { state: HelperState { context, .. }, stamp, .. } = &mut self.host;
        self.engine.get_mut().with_guest(&mut |guest| {
            result = body.take().map(|body| body(&mut Scope::new(guest, stamp, None), context));
        });
        result.expect("an engine calls the body once")
    }

    /// Gives the collector a moment in which the host has nothing else to do. It makes at most one short
    /// pause, which a run is then spared, and tells whether it has use for another moment now. Such
    /// moments also find the memory that a program has let go of. The interpreter has no use for them.
    pub fn idle(&mut self) -> bool {
        self.engine.get_mut().idle()
    }

    /// Collects the whole heap now, in one pause that has no bound.
    pub fn collect(&mut self) {
        self.engine.get_mut().collect();
    }

    /// Checks the heap and the collector's records. It is false after a bug in Stillpoint or a
    /// broken promise to an `unsafe` function, and if the allocator refuses its working memory.
    pub fn verify_heap(&mut self) -> bool {
        self.engine.get_mut().verify()
    }

    /// What the collector has done so far.
    pub fn stats(&self) -> HeapStats {
        self.engine.get().stats()
    }
}

impl<C> fmt::Debug for Instance<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("heap", &self.engine.get().stats()).finish_non_exhaustive()
    }
}
