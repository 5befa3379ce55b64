//! What is attached to packets and to the timer. A fault in one call ends that call and nothing else.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use stillpoint_bpf::Verdict;

use super::Supervisor;
use crate::environment::Environment;
use crate::frame::Frame;
use crate::output::{DeferredOutput, FaultLog};
use crate::packet_hook::{Link, Pause};
use crate::program::{Argument, LoadedProgram, Parallelism};
use crate::protocol::{
    Fed, Filtered, Hook, Invocation, Packet, ProgramType, RequestError, refusal,
};

/// One entry of a program on one hook.
pub(super) struct Attachment {
    /// An index in the table.
    program: usize,
    entry: usize,
    /// For packets it has the entry's type.
    hook: Hook,
    timeout: Option<Duration>,
    /// For a timer, when it was attached or its last call ended.
    since: Duration,
    faults: Arc<FaultLog>,
}

impl<E: Environment> Supervisor<E> {
    /// Shows `packets` to the programs on their hook, which may change them, and writes a verdict for each
    /// into `verdicts`. A packet on which a program faults is `Aborted`.
    ///
    /// Each goes through the instances of its flow's CPU, but the caller makes all the calls.
    pub fn filter(&mut self, packets: &mut [impl Frame], verdicts: &mut [Verdict]) {
        self.hook.filter_in_order(packets, verdicts);
    }

    /// Whether [`run_timers`](Self::run_timers) has anything to call.
    pub fn has_due_timer(&self) -> bool {
        self.attachments.iter().any(|it| it.is_due(self.environment))
    }

    /// Calls each program on the timer hook whose period has passed since its last call ended, once for
    /// each set of its globals.
    pub fn run_timers(&mut self) {
        for attachment in self.attachments.iter_mut().filter(|it| it.is_due(self.environment)) {
            let program = &mut self.programs[attachment.program];
            for cpu in 0..program.copies() {
                let result = program.call::<E>(cpu, attachment.entry, &mut [], attachment.timeout);
                if let Err(fault) = result {
                    attachment.faults.report(self.environment, &fault.message);
                }
            }
            attachment.since = self.environment.now();
        }
    }

    pub(super) fn filter_all(&mut self, mut packets: Vec<Packet>) -> Filtered {
        let mut verdicts = vec![Verdict::Pass; packets.len()];
        self.filter(&mut packets, &mut verdicts);
        let sent = packets.into_iter().zip(&verdicts).filter(|pair| *pair.1 == Verdict::Transmit);
        Filtered { transmitted: sent.map(|pair| pair.0).collect(), verdicts }
    }

    /// Calls `program` with each packet, as the hook would.
    pub(super) fn feed(
        &mut self,
        program: usize,
        call: &Invocation,
        mut packets: Vec<Packet>,
        returns_packets: bool,
    ) -> Result<Fed, RequestError> {
        let program = &self.programs[program];
        let entry = program.entry(call.entry.as_deref(), Argument::Packet(None))?;
        let program_type = program.entries[entry].program_type.expect("it takes packets");
        let (mut results, mut output) =
            (Vec::new(), DeferredOutput::shown_at_once(self.environment));
        results.try_reserve_exact(packets.len())?;
        let log = |fault: RequestError| program.fed_faults.report(self.environment, &fault.message);
        self.hook.for_each_run(&mut packets, |run, packets| {
            program.instance(run[0].cpu).lock().timed::<E>(|instance| {
                for (packet, metadata) in packets.iter_mut().zip(run) {
                    let result =
                        instance.call(entry, packet, metadata.time, call.timeout, &mut output);
                    results.push(result.map(|result| result as u32).map_err(log).ok());
                }
            });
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
        let loaded = &self.programs[program];
        let entry = loaded.entry(call.entry.as_deref(), argument_of(hook))?;
        let hook = loaded.entries[entry].program_type.map_or(hook, |it| Hook::Packets(Some(it)));
        let (since, faults) = (self.environment.now(), FaultLog::new(&loaded.name));
        let attachment = Attachment { program, entry, hook, timeout: call.timeout, since, faults };
        match self.attachments.iter_mut().find(|it| (it.program, it.entry) == (program, entry)) {
            Some(old) => *old = attachment,
            None => self.attachments.push(attachment),
        }
        self.relink(self.hook.pause());
        Ok(())
    }

    pub(super) fn detach(&mut self, program: usize) -> Result<(), RequestError> {
        if self.attachments.extract_if(.., |it| it.program == program).count() == 0 {
            return Err(refusal!("`{}` is not attached", self.programs[program].name));
        }
        self.relink(self.hook.pause());
        Ok(())
    }

    /// Takes `program` off its hooks and out of the table, and frees it once no CPU is inside it.
    pub(super) fn unload(&mut self, program: usize) {
        self.attachments.retain(|it| it.program != program);
        self.attachments.shrink_to_fit();
        self.relink(self.hook.pause());
        self.programs.remove(program);
        self.programs.shrink_to_fit();
        for attachment in self.attachments.iter_mut().filter(|it| it.program > program) {
            attachment.program -= 1;
        }
    }

    /// Ends `pause`, with chains that have what is attached now. As in Linux, XDP comes before tc, and
    /// that before the socket filters.
    pub(super) fn relink(&self, pause: Pause<'_>) {
        let of_type = |program_type| {
            let hook = Hook::Packets(Some(program_type));
            let attachments = self.attachments.iter().filter(move |it| it.hook == hook);
            attachments.map(move |it| (it, &self.programs[it.program], program_type))
        };
        let attached: Vec<_> = ProgramType::ALL.into_iter().flat_map(of_type).collect();
        let least = attached.iter().map(|it| it.1.parallelism).fold(Parallelism::Full, Ord::min);
        pause.resume_with(least, |cpu| {
            let links = attached.iter().map(|&(attachment, program, program_type)| Link {
                instance: program.instance(cpu).clone(),
                entry: attachment.entry,
                program_type,
                timeout: attachment.timeout,
                faults: attachment.faults.clone(),
            });
            links.collect()
        });
    }

    /// Points every attachment of `program` at the successor's entry of the same name, or else at its only
    /// packet program of the same type. Changes none unless it finds them all.
    pub(super) fn hand_over_hooks(
        &mut self,
        program: usize,
        successor: &LoadedProgram,
    ) -> Result<(), RequestError> {
        let mut moves = Vec::new();
        for attachment in self.attachments.iter_mut().filter(|it| it.program == program) {
            let name = &self.programs[program].entries[attachment.entry].name;
            let argument = argument_of(attachment.hook);
            let entry = match successor.entry(Some(name), argument) {
                Err(_) if argument != Argument::Memory => successor.entry(None, argument),
                named => named,
            };
            let unfit = |cause| RequestError {
                message: format!("`{name}` is attached, but {cause}"),
                ..cause
            };
            moves.push((attachment, entry.map_err(unfit)?));
        }
        for (attachment, entry) in moves {
            (attachment.entry, attachment.faults) = (entry, FaultLog::new(&successor.name));
        }
        Ok(())
    }

    pub(super) fn hooks_of(&self, program: usize) -> Vec<(Hook, String)> {
        let attachments = self.attachments.iter().filter(|it| it.program == program);
        let entries = &self.programs[program].entries;
        attachments.map(|it| (it.hook, entries[it.entry].name.clone())).collect()
    }
}

impl Attachment {
    fn is_due(&self, environment: &impl Environment) -> bool {
        matches!(self.hook, Hook::Timer(period) if environment.now() - self.since >= period)
    }
}

fn argument_of(hook: Hook) -> Argument {
    match hook {
        Hook::Packets(program_type) => Argument::Packet(program_type),
        Hook::Timer(_) => Argument::Memory,
    }
}
