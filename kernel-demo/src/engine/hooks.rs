//! The XDP hook and the timer hook. A fault in one call ends that call and nothing else.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use super::program::{Input, Loaded};
use super::{Engine, Platform};
use crate::protocol::{Call, Failure, Filtered, Hook, Packet, Verdict};

/// Faults after this many at one attachment are only counted, so that they cannot flood the log.
const LOGGED_FAULTS: u64 = 10;

/// One entry of a program on one hook.
pub(super) struct Attachment {
    /// An index in the engine's table.
    program: usize,
    entry: usize,
    hook: Hook,
    budget: Option<Duration>,
    /// For a timer, when it was attached or its last call ended.
    since: Duration,
    faults: u64,
}

impl Hook {
    fn input(self) -> Input {
        match self {
            Hook::Xdp => Input::Packet,
            Hook::Timer(_) => Input::Memory,
        }
    }
}

impl Attachment {
    fn entry_name(&self, loaded: &Loaded) -> String {
        loaded.entries[self.entry].name.clone()
    }

    /// The result of a call, unless it faulted.
    fn call(
        &mut self,
        platform: &impl Platform,
        loaded: &mut Loaded,
        bytes: &mut [u8],
    ) -> Option<u64> {
        let result = loaded.call(self.entry, bytes, self.budget);
        result.map_err(|fault| self.report(platform, &loaded.name, &fault)).ok()
    }

    #[cold]
    fn report(&mut self, platform: &impl Platform, name: &str, fault: &Failure) {
        self.faults += 1;
        if self.faults <= LOGGED_FAULTS {
            platform.report(name, &fault.to_string());
        }
        if self.faults == LOGGED_FAULTS {
            platform.report(name, "further faults at this hook are counted, and not logged");
        }
    }
}

impl<P: Platform> Engine<P> {
    /// Shows `packets` to the XDP hook. Each of `verdicts` starts as `Pass`.
    pub fn filter(&mut self, packets: &mut [impl AsMut<[u8]>], verdicts: &mut [Verdict]) {
        for attachment in self.attachments.iter_mut().filter(|it| it.hook == Hook::Xdp) {
            let pairs = packets.iter_mut().zip(&mut *verdicts);
            self.programs[attachment.program].timed(self.platform, |loaded| {
                for (packet, verdict) in pairs.filter(|(_, verdict)| **verdict == Verdict::Pass) {
                    let result = attachment.call(self.platform, loaded, packet.as_mut());
                    *verdict = result.map_or(Verdict::Aborted, Verdict::of);
                }
            });
        }
    }

    /// Calls each program on the timer hook whose period has passed since its last call ended.
    pub fn run_timers(&mut self) {
        for attachment in &mut self.attachments {
            if let Hook::Timer(period) = attachment.hook
                && self.platform.now() - attachment.since >= period
            {
                let loaded = &mut self.programs[attachment.program];
                loaded.timed(self.platform, |it| attachment.call(self.platform, it, &mut []));
                attachment.since = self.platform.now();
            }
        }
    }

    pub(super) fn filter_all(&mut self, mut packets: Vec<Packet>) -> Filtered {
        let mut verdicts = vec![Verdict::Pass; packets.len()];
        self.filter(&mut packets, &mut verdicts);
        let sent = packets.into_iter().zip(&verdicts).filter(|pair| *pair.1 == Verdict::Tx);
        Filtered { transmitted: sent.map(|pair| pair.0).collect(), verdicts }
    }

    /// Attaching an entry again changes its period and its budget.
    pub(super) fn attach(
        &mut self,
        program: usize,
        hook: Hook,
        call: &Call,
    ) -> Result<(), Failure> {
        let entry = self.programs[program].entry(call.entry.as_deref(), hook.input())?;
        let (budget, since) = (call.budget, self.platform.now());
        let attachment = Attachment { program, entry, hook, budget, since, faults: 0 };
        match self.attachments.iter_mut().find(|it| (it.program, it.entry) == (program, entry)) {
            Some(old) => *old = attachment,
            None => self.attachments.push(attachment),
        }
        Ok(())
    }

    pub(super) fn detach(&mut self, program: usize) -> Result<(), Failure> {
        if self.attachments.extract_if(.., |it| it.program == program).count() == 0 {
            let name = &self.programs[program].name;
            return Err(Failure::Refused(format!("`{name}` is not attached")));
        }
        Ok(())
    }

    /// Prepares for the removal of `program` from the table.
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
        successor: &Loaded,
    ) -> Result<(), Failure> {
        let mut moves = Vec::new();
        for attachment in self.attachments.iter_mut().filter(|it| it.program == program) {
            let name = attachment.entry_name(&self.programs[program]);
            let mut entry = successor.entry(Some(&name), attachment.hook.input());
            if attachment.hook == Hook::Xdp {
                entry = entry.or_else(|_| successor.entry(None, Input::Packet));
            }
            let unfit = |cause| Failure::Refused(format!("`{name}` is attached, but {cause}"));
            moves.push((attachment, entry.map_err(unfit)?));
        }
        for (attachment, entry) in moves {
            (attachment.entry, attachment.faults) = (entry, 0);
        }
        Ok(())
    }

    pub(super) fn hooks_of(&self, program: usize) -> Vec<(Hook, String)> {
        let attachments = self.attachments.iter().filter(|it| it.program == program);
        attachments.map(|it| (it.hook, it.entry_name(&self.programs[program]))).collect()
    }
}
