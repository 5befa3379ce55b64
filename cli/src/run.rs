//! `run` and `boot FILE`: the same requests, to different supervisors.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use stillpoint_supervisor::protocol::{
    Action, EntrySpec, Global, Invocation, LoadOptions, MapContents, ProgramSpec, ProgramStats,
    ProgramSummary, Request, RequestError,
};

use crate::arguments::RunArgs;
use crate::capture::{CaptureReader, DamagedCapture};
use crate::client::{Client, is_fault};
use crate::input::{self, ProgramFile};
use crate::output::{self, STANDARD_STREAM, note, note_text};
use crate::report::{entry_lines, figure_lines, global_line, program_figures, result_line};
use crate::{events, overwrite, replay};

/// Loads and calls a program, through the client that `start` gives for the bytes that it will need.
pub fn run<C: Client>(
    input: &ProgramFile,
    options: &RunArgs,
    start: impl FnOnce(usize) -> Result<C>,
) -> Result<()> {
    check_outputs(input, options)?;
    let memory = options.mem.as_deref().map(input::read).transpose()?;
    let capture = options.pcap.as_deref().map(CaptureReader::open).transpose()?;
    // The kernel holds each input twice: as a message, and in use.
    let inputs = 2 * (input.size() + memory.as_ref().map_or(0, Vec::len));
    let client = start(options.load.bytes().saturating_add(inputs))?;

    let mut session = Session { client, name: input.stem(), options };
    let path = || input.names();
    session.load(input).with_context(path)?;
    options.events.as_deref().map(events::create).transpose()?;
    let outcome = match capture {
        Some(capture) => replay::replay(&mut session.client, &session.name, options, capture),
        None => session.call(memory.as_deref()),
    };
    events::finish()?;
    // A fault or a damaged capture leaves the instance whole, with all that the program has done.
    let is_whole = |error: &anyhow::Error| is_fault(error) || error.is::<DamagedCapture>();
    if outcome.as_ref().err().is_none_or(is_whole) {
        session.report()?;
    }
    outcome.map_err(|error| if error.is::<RequestError>() { error.context(path()) } else { error })
}

/// Refuses an output that would overwrite an input, or another output.
fn check_outputs(input: &ProgramFile, options: &RunArgs) -> Result<()> {
    let RunArgs { transmitted, save, events, pcap, mem, load, .. } = options;
    let outputs: Vec<&Path> =
        [transmitted, save, events].into_iter().filter_map(|it| it.as_deref()).collect();
    let inputs = [pcap, mem, &load.code.btf].map(|path| path.as_deref().map(input::file));
    for (at, &path) in outputs.iter().enumerate() {
        ensure!(path != STANDARD_STREAM, "standard output has the results: name a file, not `-`");
        input.protect_from(Some(path))?;
        inputs.iter().flatten().try_for_each(|input| overwrite::protect(input, Some(path)))?;
        let is_taken = outputs[..at].iter().any(|other| overwrite::would_collide(other, path));
        ensure!(!is_taken, "{} is named for two outputs", output::name(path));
    }
    Ok(())
}

struct Session<'a, C> {
    client: C,
    name: String,
    options: &'a RunArgs,
}

impl<C: Client> Session<'_, C> {
    fn load(&mut self, input: &ProgramFile) -> Result<()> {
        let mut entries = vec![match self.options.pcap {
            Some(_) => EntrySpec::Packet(self.options.entry.clone()),
            None => EntrySpec::Function(self.options.entry.clone()),
        }];
        entries.extend(self.options.timer.clone().map(|name| EntrySpec::Function(Some(name))));
        let shows_events = self.options.events.is_some();
        let options = LoadOptions { shows_events, ..self.options.load.options(entries)? };
        let spec = ProgramSpec { name: &self.name, source: input.source(), options };
        self.client.ask::<ProgramSummary>(Request::Load(spec))?;
        for entry in &self.options.maps {
            let values = entry.values.iter().map(|value| &**value).collect();
            let update = Action::Update { map: &entry.map, key: &entry.key, values };
            self.client.act::<()>(&self.name, update)?;
        }
        Ok(())
    }

    fn call(&mut self, memory: Option<&[u8]>) -> Result<()> {
        let call = Invocation { entry: self.options.entry.clone(), timeout: self.options.timeout };
        output::print(&result_line(self.client.act(&self.name, Action::Run { call, memory })?))
    }

    fn stats(&mut self) -> Result<ProgramStats> {
        self.client.act(&self.name, Action::Stats)
    }

    fn report(&mut self) -> Result<()> {
        if self.options.show_maps {
            let maps: Vec<MapContents> = self.client.act(&self.name, Action::Maps)?;
            maps.iter().flat_map(entry_lines).for_each(|line| note!("{line}"));
        }
        if self.options.show_globals {
            let globals: Vec<Global> = self.client.act(&self.name, Action::Globals(None))?;
            globals.iter().for_each(|global| note!("{}", global_line(global)));
        }
        if self.options.stats {
            note_text(figure_lines(program_figures(&self.stats()?)));
        }
        Ok(())
    }
}
