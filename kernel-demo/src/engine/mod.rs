//! The table of loaded programs and their hooks. It needs no hardware, so the kernel and the
//! command's `run` share it, and differ only in their [`Platform`].

pub mod ebpf;
mod hooks;
pub mod ir;
mod program;
mod replace;

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_alloc::{Allocator, CodeMemory};
use stillpoint_codegen::Target;

use self::hooks::Attachment;
use self::program::Loaded;
use crate::protocol::{Action, Failure, Options, Reply, Request, Response, Source, Summary};

/// The stack that a program's own frames may fill.
const PROGRAM_STACK: usize = 8 << 20;
/// The stack on which a program is called, with room for the collector and the helpers.
pub const CALL_STACK: usize = PROGRAM_STACK + (256 << 10);

/// Stops the running program at its next poll. It may be called from an interrupt handler.
pub type Cancel<'a> = &'a (dyn Fn() + Sync);

/// Leave to compile IR, and eBPF without its memory checks. Requests come from outside, so without
/// this an engine refuses those that ask for either.
#[derive(Clone, Copy)]
pub struct UncheckedPermit(());

impl UncheckedPermit {
    /// # Safety
    /// Whoever asks the permit's holder for such code vouches for it: it stays inside its own memory
    /// and keeps the collector's rules.
    pub unsafe fn new() -> Self {
        UncheckedPermit(())
    }

    fn demand(permit: Option<Self>) -> Result<Self, Failure> {
        permit.ok_or_else(|| Failure::refused("this engine runs no code without memory checks"))
    }
}

/// What the engine needs of the machine.
///
/// # Safety
/// [`supervise`](Self::supervise) makes its call with [`CALL_STACK`] bytes of stack to spare.
/// Compiled code takes that on trust, and may step over a guard page.
pub unsafe trait Platform: Sync + 'static {
    /// Memory for compilers and collectors.
    fn allocator(&self) -> &(impl Allocator + Sync);
    /// Pages for compiled code.
    fn code_memory(&self) -> &dyn CodeMemory;
    /// A clock that never goes back.
    fn now(&self) -> Duration;
    /// A clock that runs only while the engine does.
    fn cpu_time() -> Duration;
    /// A number that no program can guess.
    fn secret(&self) -> u64;
    /// Makes `call` on [`CALL_STACK`] bytes of stack, and cancels it if it outlasts `budget`.
    fn supervise(&self, budget: Option<Duration>, cancel: Cancel<'_>, call: &mut dyn FnMut());
    /// Shows a line that a program printed.
    fn print(&self, line: &str);
    /// Logs a fault that no request is waiting to hear of.
    fn report(&self, program: &str, fault: &str);
}

/// Serves requests, and calls the attached programs.
pub struct Engine<P: 'static> {
    platform: &'static P,
    permit: Option<UncheckedPermit>,
    programs: Vec<Loaded>,
    attachments: Vec<Attachment>,
}

impl<P: Platform> Engine<P> {
    pub fn new(platform: &'static P, permit: Option<UncheckedPermit>) -> Self {
        Engine { platform, permit, programs: Vec::new(), attachments: Vec::new() }
    }

    pub fn serve(&mut self, request: Request<'_>) -> Response {
        match request {
            Request::Program(name, Action::Load(source, options)) => {
                self.load(name, source, &options)
            }
            Request::Program(name, Action::Replace { source, options, discarded }) => {
                self.replace(name, source, &options, &discarded)
            }
            Request::Program(name, action) => self.act(self.find(name)?, action),
            Request::List => {
                Ok(Reply::Programs((0..self.programs.len()).map(|at| self.summary(at)).collect()))
            }
            Request::Filter(packets) => Ok(Reply::Filtered(self.filter_all(packets))),
            Request::Verdicts(_) | Request::Status | Request::Panic => {
                Err(Failure::refused("only a kernel can do that"))
            }
        }
    }

    fn find(&self, name: &str) -> Result<usize, Failure> {
        let found = self.programs.iter().position(|loaded| loaded.name == name);
        found.ok_or_else(|| Failure::Refused(format!("no program is loaded as `{name}`")))
    }

    fn load(&mut self, name: &str, source: Source<'_>, options: &Options) -> Response {
        if self.find(name).is_ok() {
            let advice = "replace it, unload it, or choose another name";
            return Err(Failure::Refused(format!("`{name}` is already loaded: {advice}")));
        }
        let loaded = Loaded::new(self.platform, name, source, options, self.permit)?;
        self.programs.push(loaded);
        Ok(Reply::Loaded(self.summary(self.programs.len() - 1)))
    }

    #[inline(never)]
    fn act(&mut self, at: usize, action: Action<'_>) -> Response {
        let loaded = &mut self.programs[at];
        match action {
            Action::Load(..) | Action::Replace { .. } => unreachable!("`serve` handles these"),
            Action::Run { call, memory } => {
                return loaded.run(self.platform, &call, memory).map(Reply::Returned);
            }
            Action::Maps => return loaded.program.maps().map(Reply::Maps),
            Action::Statistics => return Ok(Reply::Figures(loaded.figures())),
            Action::Code => return loaded.program.code().map(Reply::Code),
            Action::Update { map, key, value } => loaded.program.update(map, key, value)?,
            Action::Collect => loaded.program.collect(),
            Action::Attach(hook, call) => self.attach(at, hook, &call)?,
            Action::Detach => self.detach(at)?,
            Action::Unload => self.unload(at),
        }
        Ok(Reply::Done(()))
    }

    fn unload(&mut self, at: usize) {
        self.forget_hooks(at);
        self.programs.remove(at);
        self.programs.shrink_to_fit();
    }

    fn summary(&self, at: usize) -> Summary {
        let loaded = &self.programs[at];
        Summary {
            name: loaded.name.clone(),
            tier: loaded.options.tier,
            entries: loaded.entries.iter().map(|entry| entry.name.clone()).collect(),
            hooks: self.hooks_of(at),
            figures: loaded.figures(),
        }
    }
}

/// This processor, with SSE only if the engine itself is built to keep its state.
pub fn target(platform: &impl Platform, options: &Options) -> Target {
    let mut target = Target::native();
    target.sse = cfg!(target_feature = "sse2");
    if options.hardened { target.hardened(platform.secret()) } else { target }
}

/// The result of `work`, and the CPU time that it took.
pub fn timed<P: Platform, T>(_: &P, work: impl FnOnce() -> T) -> (T, Duration) {
    let start = P::cpu_time();
    let result = work();
    (result, P::cpu_time() - start)
}

/// The result of `call`, made under [`Platform::supervise`].
fn supervised<T>(
    platform: &impl Platform,
    budget: Option<Duration>,
    cancel: Cancel<'_>,
    mut call: impl FnMut() -> T,
) -> T {
    let mut result = None;
    platform.supervise(budget, cancel, &mut || result = Some(call()));
    result.expect("the platform makes the call")
}
