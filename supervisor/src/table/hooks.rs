//! The XDP hook and the timer hook. A fault in one call ends that call and nothing else.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use stillpoint_bpf::Verdict;

use super::Supervisor;
use crate::environment::Environment;
use crate::program::LoadedProgram;
use crate::protocol::{Filtered, Hook, Invocation, Packet, RequestError, refusal};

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
    /// The result of a call, unless it faulted.
    fn call(
        &mut self,
        environment: &impl Environment,
        program: &mut LoadedProgram,
        bytes: &mut [u8],
    ) -> Option<u64> {
        let result = program.call(self.entry, bytes, self.budget);
        result.map_err(|fault| self.report(environment, &program.name, &fault)).ok()
    }

    #[cold]
    fn report(&mut self, environment: &impl Environment, name: &str, fault: &RequestError) {
        self.faults += 1;
        if self.faults <= LOGGED_FAULTS {
            environment.report(name, &fault.message);
        }
        if self.faults == LOGGED_FAULTS {
            environment.report(name, "further faults at this hook are counted, and not logged");
        }
    }
}

impl<E: Environment> Supervisor<E> {
    /// Shows `packets` to the XDP hook, which may change them, and writes a verdict for each into
    /// `verdicts`. A packet on which a program faults is `Aborted`.
    pub fn filter(&mut self, packets: &mut [impl AsMut<[u8]>], verdicts: &mut [Verdict]) {
        verdicts.fill(Verdict::Pass);
        for attachment in self.attachments.iter_mut().filter(|it| it.hook == Hook::Xdp) {
            let pairs = packets.iter_mut().zip(&mut *verdicts);
            self.programs[attachment.program].timed::<E, _>(|program| {
                for (packet, verdict) in pairs.filter(|(_, verdict)| **verdict == Verdict::Pass) {
                    let result = attachment.call(self.environment, program, packet.as_mut());
                    *verdict = result.map_or(Verdict::Aborted, Verdict::from_result);
                }
            });
        }
    }

    /// Calls each program on the timer hook whose period has passed since its last call ended.
    pub fn run_timers(&mut self) {
        for attachment in &mut self.attachments {
            if let Hook::Timer(period) = attachment.hook
                && self.environment.now() - attachment.since >= period
            {
                let program = &mut self.programs[attachment.program];
                program.timed::<E, _>(|it| attachment.call(self.environment, it, &mut []));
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

    pub(super) fn attach(
        &mut self,
        program: usize,
        hook: Hook,
        call: &Invocation,
    ) -> Result<(), RequestError> {
        let entry = self.programs[program].entry(call.entry.as_deref(), hook == Hook::Xdp)?;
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
                Hook::Xdp => successor.entry(Some(name), true).or(successor.entry(None, true)),
                Hook::Timer(_) => successor.entry(Some(name), false),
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
