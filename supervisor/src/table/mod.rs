//! The table of loaded programs, and the requests that change it.

mod hooks;
mod replace;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use self::hooks::Attachment;
use crate::environment::Environment;
use crate::program::{LoadResult, LoadedProgram};
use crate::protocol::{
    Action, ProgramSource, ProgramSpec, ProgramSummary, Reply, Request, RequestError, Response,
    refusal,
};
use crate::{ebpf, ir, lox};

/// Keeps programs by name, serves the requests about them, and calls those that are attached.
///
/// Every method takes `&mut self`, so no program is running while a request is served. That is
/// what lets a request free a program, or replace one between two packets.
pub struct Supervisor<E: 'static> {
    environment: &'static E,
    #[expect(clippy::vec_box, reason = "a program is boxed from the start: see `LoadResult`")]
    programs: Vec<Box<LoadedProgram>>,
    /// In the order in which they were made.
    attachments: Vec<Attachment>,
    /// What is left of the last [`Request::Times`].
    times: VecDeque<Duration>,
}

impl<E: Environment> Supervisor<E> {
    /// One with no programs.
    pub fn new(environment: &'static E) -> Self {
        Supervisor {
            environment,
            programs: Vec::new(),
            attachments: Vec::new(),
            times: VecDeque::new(),
        }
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
                self.times = times.into();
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
                if let Some(time) = self.times.pop_front() {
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
            Action::Update { map, key, value } => program.update(map, key, value)?,
            Action::Collect => program.executable.collect(),
            Action::Attach(hook, call) => self.attach(at, hook, &call)?,
            Action::Detach => self.detach(at)?,
            Action::Unload => {
                self.forget_hooks(at);
                self.programs.remove(at);
                self.programs.shrink_to_fit();
            }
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
            stats: program.stats(),
        }
    }
}
