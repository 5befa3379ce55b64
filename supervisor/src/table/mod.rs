//! The table of loaded programs, and the requests that change it.

mod hooks;
mod replace;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use self::hooks::Attachment;
use crate::environment::Environment;
use crate::packet_hook::PacketHook;
use crate::program::{LoadResult, LoadedProgram, Parallelism};
use crate::protocol::{
    Action, ProgramSource, ProgramSpec, ProgramSummary, Reply, Request, RequestError, Response,
    refusal,
};
use crate::{ebpf, ir, lox};

/// Keeps programs by name, serves the requests about them, and calls those that are attached.
///
/// It belongs to one CPU. The others filter packets meanwhile, through its [`PacketHook`], and a request
/// that frees or replaces a program waits until none of them is inside it.
pub struct Supervisor<E: 'static> {
    environment: &'static E,
    #[expect(clippy::vec_box, reason = "a program is boxed from the start: see `LoadResult`")]
    programs: Vec<Box<LoadedProgram>>,
    /// In the order in which they were made.
    attachments: Vec<Attachment>,
    hook: Arc<PacketHook<E>>,
}

impl<E: Environment> Supervisor<E> {
    /// One with no programs.
    pub fn new(environment: &'static E) -> Self {
        Supervisor {
            environment,
            programs: Vec::new(),
            attachments: Vec::new(),
            hook: Arc::new(PacketHook::new(environment)),
        }
    }

    /// The way to its programs for the packets of any CPU.
    pub fn packet_hook(&self) -> Arc<PacketHook<E>> {
        self.hook.clone()
    }

    /// Carries out `request`. A load compiles on the caller's stack.
    pub fn serve(&mut self, request: Request<'_>) -> Response {
        match request {
            Request::Load(spec) => self.load(&spec),
            Request::Replace(spec, discarded) => self.replace(&spec, &discarded),
            Request::Program(name, action) => self.act(self.find(name)?, action),
            Request::List => {
                Ok(Reply::Programs((0..self.programs.len()).map(|at| self.summary(at)).collect()))
            }
            Request::Filter(packets) => Ok(Reply::Filtered(self.filter_all(packets))),
            Request::Times(times) => {
                self.hook.set_times(times);
                Ok(Reply::Done(()))
            }
        }
    }

    /// Gives the programs' collectors a moment in which there is nothing else to do. Tells whether one has
    /// use for another now.
    pub fn idle(&mut self) -> bool {
        self.programs.iter_mut().any(|program| program.executable.idle())
    }

    fn find(&self, name: &str) -> Result<usize, RequestError> {
        let found = self.programs.iter().position(|program| program.name == name);
        found.ok_or_else(|| refusal!("no program is loaded as `{name}`"))
    }

    fn compile(&self, spec: &ProgramSpec<'_>) -> LoadResult {
        match spec.source {
            ProgramSource::Ir(text) => ir::load(self.environment, spec, text),
            ProgramSource::Lox(text) => lox::load(self.environment, spec, text),
            _ => ebpf::load(self.environment, spec),
        }
    }

    fn load(&mut self, spec: &ProgramSpec<'_>) -> Response {
        if spec.name.is_empty() {
            return Err(refusal!("a program's name cannot be empty"));
        }
        if self.find(spec.name).is_ok() {
            let advice = "replace it, unload it, or choose another name";
            return Err(refusal!("`{}` is already loaded: {advice}", spec.name));
        }
        self.programs.push(self.compile(spec)?);
        Ok(Reply::Loaded(self.summary(self.programs.len() - 1)))
    }

    /// Not inlined, so that its frame is not on the stack during a compile.
    #[inline(never)]
    fn act(&mut self, at: usize, action: Action<'_>) -> Response {
        let program = &mut self.programs[at];
        match action {
            Action::Run { call, memory } => {
                if let Some(time) = self.hook.next_time() {
                    program.executable.set_time(time);
                }
                return program.run::<E>(&call, memory).map(Reply::Returned);
            }
            Action::Feed { call, packets, returns_packets } => {
                return self.feed(at, &call, packets, returns_packets).map(Reply::Fed);
            }
            Action::Maps => return program.executable.maps().map(Reply::Maps),
            Action::Globals(only) => return program.executable.globals(only).map(Reply::Globals),
            Action::Stats => return Ok(Reply::Stats(program.stats())),
            Action::Code => return program.code().map(Reply::Code),
            Action::Update { map, key, values } => program.executable.update(map, key, &values)?,
            Action::Collect => program.executable.collect(),
            Action::Attach(hook, call) => self.attach(at, hook, &call)?,
            Action::Detach => self.detach(at)?,
            Action::Unload => self.unload(at),
        }
        Ok(Reply::Done(()))
    }

    #[inline(never)]
    fn summary(&self, at: usize) -> ProgramSummary {
        let program = &self.programs[at];
        ProgramSummary {
            name: program.name.clone(),
            tier: program.options.tier,
            entries: program.entries.iter().map(|entry| entry.name.clone()).collect(),
            hooks: self.hooks_of(at),
            is_serial: program.parallelism == Parallelism::None,
            stats: program.stats(),
        }
    }
}
