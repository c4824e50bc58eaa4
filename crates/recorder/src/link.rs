//! The recorder's end of one process's channel.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use wavetap_trace::{Loss, ProcessKey, Record};
use wavetap_wire::{AgentState, Consumer, Corrupt, DEFINITIONS_RING, Lost, Sources};

use crate::line::Line;
use crate::output::{Output, Sink};
use crate::timeline::{self, Timeline};
use crate::translate::{Clocks, Translator};
use crate::{procfs, sys};

/// When the agent's thread dies with its process, the other threads may still write for a moment.
const LAST_WORDS: Duration = Duration::from_millis(100);

pub struct Link {
    pub pid: u32,
    pub key: ProcessKey,
    pub line: Line,
    /// Readable once the process has exited. `None` on a kernel without such descriptors.
    pub pidfd: Option<OwnedFd>,
    pub exited: bool,
    /// For each ring, also the id of the last call that came through it.
    consumers: Vec<(Consumer, u64)>,
    translator: Translator,
    stamp_offset: i64,
    driver_offset: i64,
    reported_lost: [u64; Lost::ALL.len()],
    agent_gone_since: Option<Instant>,
    corrupt: bool,
}

impl Link {
    pub fn new<S: Sink>(
        pid: u32,
        pidfd: Option<OwnedFd>,
        line: Line,
        start: u64,
        out: &mut Output<S>,
    ) -> Self {
        let key = out.new_process_key();
        out.write(&Record::Process(procfs::describe(key, pid, start)));
        if line.control().settings().sources.has_any(Sources::STACKS) {
            out.expect_stacks(key, pid);
        }
        let driver_offset = procfs::boot_time_offset("self");
        Self {
            pid,
            key,
            line,
            pidfd,
            exited: false,
            consumers: Vec::new(),
            translator: Translator::new(key),
            stamp_offset: driver_offset.saturating_sub(procfs::boot_time_offset(pid)),
            driver_offset,
            reported_lost: Default::default(),
            agent_gone_since: None,
            corrupt: false,
        }
    }

    pub fn has_started_gpu(&self) -> bool {
        self.translator.has_agents()
    }

    /// Whether the agent's thread died without detaching, as it does at an `exec` or an exit.
    pub fn was_cut_off(&self) -> bool {
        self.agent_gone_since.is_some()
            && !self.corrupt
            && self.line.control().state() != AgentState::Detached
    }

    /// Whether nothing more will be written. Drain once more after this says so.
    pub fn is_over(&mut self) -> bool {
        let control = self.line.control();
        if control.agent.is_broken() {
            self.agent_gone_since.get_or_insert_with(Instant::now);
        }
        self.exited
            || self.corrupt
            || control.state() == AgentState::Detached
            || self
                .agent_gone_since
                .is_some_and(|since| since.elapsed() > LAST_WORDS)
    }

    /// Empties the rings through `buffer`, and gives the most words that any one of them held.
    pub fn drain<S: Sink>(
        &mut self,
        timeline: Option<&Timeline>,
        buffer: &mut Vec<u64>,
        out: &mut Output<S>,
    ) -> usize {
        if self.corrupt {
            return 0;
        }
        self.try_drain(self.clocks(timeline), buffer, out).unwrap_or_else(|corrupt| {
            self.corrupt = true;
            let at = timeline::now();
            out.note(Some(self.key), format!("its recording ends at {at} ns, and what it wrote just before may be lost: {corrupt}"));
            0
        })
    }

    fn try_drain<S: Sink>(
        &mut self,
        clocks: Clocks<'_>,
        buffer: &mut Vec<u64>,
        out: &mut Output<S>,
    ) -> Result<usize, Corrupt> {
        let channel = &self.line.channel;
        let rings = channel.control().rings_used().max(self.consumers.len());
        self.consumers.resize(rings, Default::default());
        // The threads' positions are read before the definitions' ring, which is emptied first. So
        // whatever a message refers to has been defined by the time that it is translated.
        let mut heads: Vec<u64> = (0..rings).map(|index| channel.ring(index).head()).collect();
        heads[DEFINITIONS_RING] = channel.ring(DEFINITIONS_RING).head();

        let mut most = 0;
        for (index, ((consumer, last_call), head)) in
            self.consumers.iter_mut().zip(heads).enumerate()
        {
            consumer.take(channel.ring(index), head, buffer)?;
            most = most.max(buffer.len());
            *last_call = self
                .translator
                .translate(buffer, clocks, out)?
                .unwrap_or(*last_call);
        }
        if let Some((serial, answer)) = self.translator.prober.answer.take() {
            channel.mailbox().put(serial, &answer);
        }
        Ok(most)
    }

    /// Writes what has been lost since the last call.
    pub fn report_losses<S: Sink>(&mut self, out: &mut Output<S>) {
        for (kind, reported) in Lost::ALL.into_iter().zip(&mut self.reported_lost) {
            let count = self.line.control().lost(kind).saturating_sub(*reported);
            if count > 0 && !self.corrupt {
                *reported += count;
                let (what, why) = explain(kind);
                out.write(&Record::Loss(Loss {
                    process: self.key,
                    what: what.into(),
                    why: why.into(),
                    count,
                }));
            }
        }
    }

    pub fn finish<S: Sink>(
        &mut self,
        timeline: Option<&Timeline>,
        buffer: &mut Vec<u64>,
        out: &mut Output<S>,
    ) {
        // The second pass meets submissions whose ends the first one saw, if the process still runs.
        for _ in 0..2 {
            self.drain(timeline, buffer, out);
        }
        self.report_unfinished(timeline, out);
        self.translator.finish(out);
        if self.line.control().state() == AgentState::Starting && !self.corrupt {
            let text = "it is not recorded: it ended as it joined, or could not map the memory that it shares with wavetap\n\
                        help: that takes 1 GiB of address space, though little memory; check `ulimit -v`";
            out.note(Some(self.key), text);
        }
        let control = self.line.control();
        control.lose(Lost::Awaited, control.await_no_work());
        self.report_losses(out);
        out.naming.end_process(self.key);
    }

    /// Writes what has not ended, and goes on waiting for it.
    pub fn report_unfinished<S: Sink>(&mut self, timeline: Option<&Timeline>, out: &mut Output<S>) {
        let (clocks, end) = (self.clocks(timeline), timeline::now());
        for (index, &(_, last_call)) in self.consumers.iter().enumerate().filter(|_| !self.corrupt)
        {
            let running = self.line.channel.running(index).calls();
            for (header, call) in running.filter(|(_, inner)| inner.call.correlation != last_call) {
                self.translator
                    .unfinished_call(header, call, end, clocks, out);
            }
        }
        self.translator.report_unfinished(end, clocks, out);
    }

    /// Known until the process's parent has waited for it, and from Linux 6.15 on afterwards too.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let reaped = || sys::exit_status(self.pidfd.as_ref()?.as_fd());
        let ask = || procfs::exit_status(self.pid).or_else(reaped);
        (self.exited || self.was_cut_off())
            .then(ask)?
            .map(ExitStatus::from_raw)
    }

    fn clocks<'a>(&self, timeline: Option<&'a Timeline>) -> Clocks<'a> {
        Clocks {
            timeline,
            stamp_offset: self.stamp_offset,
            driver_offset: self.driver_offset,
            // The margin is for records that are written while this pass runs.
            latest: timeline::now() + 60_000_000_000,
        }
    }
}

fn explain(kind: Lost) -> (&'static str, &'static str) {
    const NO_ROOM: &str = "a thread's ring was full, or over 1,023 threads needed one; `--when-full wait` cures the first";
    match kind {
        Lost::Calls => ("calls", NO_ROOM),
        Lost::Dispatches => ("dispatches", NO_ROOM),
        Lost::Copies => ("copies", NO_ROOM),
        Lost::Undelivered => (
            "kernels, copies or allocations",
            "there was no room for their records; `--when-full wait` cures a slow recorder",
        ),
        Lost::Awaited => (
            "launches",
            "the process was killed, or ended without running its exit handlers, before their work was reported; a graph's launch counts once",
        ),
        Lost::Spans => ("markers, ranges or OpenMP constructs", NO_ROOM),
        Lost::Allocations => ("allocations or frees", NO_ROOM),
        Lost::Probes => (
            "probe results",
            "their dispatches ran without the probe; a note says why",
        ),
        Lost::Stacks => (
            "call stacks",
            "the process had over 100,000 different ones, or a thread's ring was full; their calls and GPU work count in no stack",
        ),
        Lost::UnseenPackets => (
            "queue packets",
            "they may be kernels, and could not be held safely on their way to the GPU; `wavetap record` can hold those of any producer",
        ),
        Lost::UnknownPackets => (
            "queue packets",
            "they may be kernels, in a format that this wavetap does not know",
        ),
    }
}
