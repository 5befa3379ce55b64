//! The XDP hook and the timer hook. A fault in one call ends that call and nothing else.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use stillpoint_bpf::Verdict;

use super::Supervisor;
use crate::environment::Environment;
use crate::frame::Frame;
use crate::program::{Argument, CallResult, LoadedProgram};
use crate::protocol::{Fed, Filtered, Hook, Invocation, Packet, RequestError, refusal};

/// Faults after this many at one attachment are only counted, so that they cannot flood the log.
const LOGGED_FAULTS: u64 = 10;

/// One entry of a program on one hook.
pub(super) struct Attachment {
    /// An index in the table.
    program: usize,
    entry: usize,
    hook: Hook,
    budget: Option<Duration>,
    /// For a timer, when it was attached or its last call ended.
    since: Duration,
    faults: u64,
}

impl Attachment {
    /// The result of a call of `program`, unless that was a fault.
    fn check(
        &mut self,
        environment: &impl Environment,
        program: &LoadedProgram,
        result: CallResult,
    ) -> Option<u64> {
        self.faults += u64::from(result.is_err());
        result.map_err(|fault| report(environment, &program.name, self.faults, &fault)).ok()
    }
}

/// Logs the fault with this `number`, counted from 1, if it is one of the first.
#[cold]
fn report(environment: &impl Environment, name: &str, number: u64, fault: &RequestError) {
    if number <= LOGGED_FAULTS {
        environment.report(name, &fault.message);
    }
    if number == LOGGED_FAULTS {
        environment.report(name, "further faults at this hook are counted, and not logged");
    }
}

impl<E: Environment> Supervisor<E> {
    /// Shows `packets` to the XDP hook, which may change them, and writes a verdict for each into
    /// `verdicts`. A packet on which a program faults is `Aborted`.
    pub fn filter(&mut self, packets: &mut [impl Frame], verdicts: &mut [Verdict]) {
        verdicts.fill(Verdict::Pass);
        for attachment in self.attachments.iter_mut().filter(|it| it.hook == Hook::Xdp) {
            let pairs = packets.iter_mut().zip(&mut *verdicts).enumerate();
            let (entry, budget) = (attachment.entry, attachment.budget);
            self.programs[attachment.program].timed::<E, _>(|program| {
                for (at, (packet, verdict)) in pairs.filter(|(_, it)| *it.1 == Verdict::Pass) {
                    let time = self.times.get(at).copied();
                    let result = program.call_with_frame(entry, packet, time, budget);
                    let result = attachment.check(self.environment, program, result);
                    *verdict = result.map_or(Verdict::Aborted, Verdict::from_result);
                }
            });
        }
        self.times.drain(..packets.len().min(self.times.len()));
    }

    /// Calls each program on the timer hook whose period has passed since its last call ended.
    pub fn run_timers(&mut self) {
        for attachment in &mut self.attachments {
            if let Hook::Timer(period) = attachment.hook
                && self.environment.now() - attachment.since >= period
            {
                let program = &mut self.programs[attachment.program];
                let (entry, budget) = (attachment.entry, attachment.budget);
                let result = program.timed::<E, _>(|it| it.call(entry, &mut [], budget));
                attachment.check(self.environment, program, result);
                attachment.since = self.environment.now();
            }
        }
    }

    pub(super) fn filter_all(&mut self, mut packets: Vec<Packet>) -> Filtered {
        let mut verdicts = vec![Verdict::Pass; packets.len()];
        self.filter(&mut packets, &mut verdicts);
        let sent = packets.into_iter().zip(&verdicts).filter(|pair| *pair.1 == Verdict::Transmit);
        Filtered { transmitted: sent.map(|pair| pair.0).collect(), verdicts }
    }

    /// Calls `program` with each packet, as a hook of its own type would.
    pub(super) fn feed(
        &mut self,
        program: usize,
        call: &Invocation,
        mut packets: Vec<Packet>,
        returns_packets: bool,
    ) -> Result<Fed, RequestError> {
        let program = &mut self.programs[program];
        let entry = program.entry(call.entry.as_deref(), Argument::Packet)?;
        let program_type = program.entries[entry].program_type.expect("it takes packets");
        let mut results = Vec::new();
        results.try_reserve_exact(packets.len())?;
        program.timed::<E, _>(|program| {
            for packet in &mut packets {
                let time = self.times.pop_front();
                let result = program.call_with_frame(entry, packet, time, call.budget);
                let log = |fault| report(self.environment, &program.name, program.faults(), &fault);
                results.push(result.map(|result| result as u32).map_err(log).ok());
            }
        });
        packets.retain(|_| returns_packets);
        Ok(Fed { program_type, results, packets })
    }

    pub(super) fn attach(
        &mut self,
        program: usize,
        hook: Hook,
        call: &Invocation,
    ) -> Result<(), RequestError> {
        let argument = if hook == Hook::Xdp { Argument::XdpPacket } else { Argument::Memory };
        let entry = self.programs[program].entry(call.entry.as_deref(), argument)?;
        let (budget, since) = (call.budget, self.environment.now());
        let attachment = Attachment { program, entry, hook, budget, since, faults: 0 };
        match self.attachments.iter_mut().find(|it| (it.program, it.entry) == (program, entry)) {
            Some(old) => *old = attachment,
            None => self.attachments.push(attachment),
        }
        Ok(())
    }

    pub(super) fn detach(&mut self, program: usize) -> Result<(), RequestError> {
        match self.attachments.extract_if(.., |it| it.program == program).count() {
            0 => Err(refusal!("`{}` is not attached", self.programs[program].name)),
            _ => Ok(()),
        }
    }

    /// Prepares for the removal of `program` from the table, which moves those after it down.
    pub(super) fn forget_hooks(&mut self, program: usize) {
        self.attachments.retain(|it| it.program != program);
        self.attachments.shrink_to_fit();
        for attachment in self.attachments.iter_mut().filter(|it| it.program > program) {
            attachment.program -= 1;
        }
    }

    /// Points every attachment of `program` at the successor's entry of the same name, or else at
    /// its only XDP program. Changes none unless it finds them all.
    pub(super) fn hand_over_hooks(
        &mut self,
        program: usize,
        successor: &LoadedProgram,
    ) -> Result<(), RequestError> {
        let mut moves = Vec::new();
        for attachment in self.attachments.iter_mut().filter(|it| it.program == program) {
            let name = &self.programs[program].entries[attachment.entry].name;
            let entry = match attachment.hook {
                Hook::Xdp => successor
                    .entry(Some(name), Argument::XdpPacket)
                    .or(successor.entry(None, Argument::XdpPacket)),
                Hook::Timer(_) => successor.entry(Some(name), Argument::Memory),
            };
            let unfit = |cause| RequestError {
                message: format!("`{name}` is attached, but {cause}"),
                ..cause
            };
            moves.push((attachment, entry.map_err(unfit)?));
        }
        for (attachment, entry) in moves {
            (attachment.entry, attachment.faults) = (entry, 0);
        }
        Ok(())
    }

    pub(super) fn hooks_of(&self, program: usize) -> Vec<(Hook, String)> {
        let attachments = self.attachments.iter().filter(|it| it.program == program);
        let entries = &self.programs[program].entries;
        attachments.map(|it| (it.hook, entries[it.entry].name.clone())).collect()
    }
}
