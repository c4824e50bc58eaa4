//! The loop that keeps every process's rings empty.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;
use wavetap_inject::Target;
use wavetap_trace::{End, Record, Recording, domain};
use wavetap_wire::{Clock, RING_WORDS, Settings};

use crate::attach::{Attacher, Joined, Targets};
use crate::family::{Event, Family};
use crate::launch::{self, Caller, Listener};
use crate::line::Lines;
use crate::link::Link;
use crate::markers;
use crate::output::{Output, Sink};
use crate::timeline::{self, Sample, Timeline};
use crate::{Error, Options, Source, WhenFull, sys};

/// Rings are emptied this often when they fill fast, and slower otherwise. A filling ring also wakes us.
const BUSY_PAUSE: Duration = Duration::from_micros(200);
const IDLE_PAUSE: Duration = Duration::from_millis(100);
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a detach may take. The agent gives the GPU two seconds of it.
const DETACH_LIMIT: Duration = Duration::from_secs(10);

/// Why [`Recorder::wait`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The descriptor at this position is readable or closed.
    Ready(usize),
    Deadline,
    /// [`Recorder::news`] has something.
    News,
    /// Every attached process has exited or left, or the sink has failed. Never said of launched ones.
    Over,
}

/// A process that is being recorded.
#[derive(Clone, Copy, Debug)]
pub struct Attached {
    pub pid: u32,
    pub has_started_gpu: bool,
}

/// One recording, of any number of processes.
pub struct Recorder<S> {
    lines: Lines,
    allow_unchecked_seccomp: bool,
    attached: bool,
    out: Output<S>,
    first_sample: Sample,
    /// Made when the first process joins, if stamps are counter ticks.
    timeline: Option<Timeline>,
    listener: Option<Listener>,
    links: Vec<Link>,
    /// Present while any relative of an attached process may yet be entered.
    family: Option<Family>,
    news: Vec<String>,
    buffer: Vec<u64>,
    pause: Duration,
    flushed: Instant,
    any_started_gpu: bool,
}

impl<S: Sink> Recorder<S> {
    /// Records what `command` and its descendants do, once the caller has spawned it.
    /// `agent` is the agent's library, at a path with no space or colon.
    pub fn for_launch(
        options: &Options,
        sink: S,
        command: &mut Command,
        agent: &Path,
    ) -> Result<Self, Error> {
        let listener = Listener::new().map_err(Error::during("open a socket for the program"))?;
        listener.prepare(command, agent);
        if options.sources.contains(&Source::Kokkos) {
            launch::add_kokkos_tool(command, agent);
        }
        Ok(Self {
            listener: Some(listener),
            ..Self::new(options, sink, false)?
        })
    }

    /// Records the processes that are then passed to [`Recorder::attach`].
    pub fn for_attach(options: &Options, sink: S) -> Result<Self, Error> {
        if options.sources.contains(&Source::Kokkos) {
            return Err(Error::KokkosNeedsLaunch);
        }
        Self::new(options, sink, true)
    }

    fn new(options: &Options, sink: S, attached: bool) -> Result<Self, Error> {
        let lines = Lines::new(
            Settings {
                sources: options.bits(),
                wait_when_full: options.when_full == WhenFull::Wait,
                clock: if options.avoid_tsc {
                    Clock::Boot
                } else {
                    timeline::best_clock()
                },
            },
            options.selection.clone(),
        );
        let lines = lines.map_err(Error::during("make an event descriptor"))?;
        let mut out = Output::new(sink);
        out.probing = options.probing.clone();
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since_start = timeline::now() - lines.origin;
        out.write(&Record::Recording(Recording {
            producer: concat!("wavetap ", env!("CARGO_PKG_VERSION")).into(),
            host: nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            attached,
            sources: options.option_names(),
            start: lines.origin,
            start_unix: (unix.as_nanos() as u64).saturating_sub(since_start),
        }));
        Ok(Self {
            lines,
            allow_unchecked_seccomp: options.allow_unchecked_seccomp,
            attached,
            out,
            first_sample: Sample::take(),
            timeline: None,
            listener: None,
            links: Vec::new(),
            family: None,
            news: Vec::new(),
            buffer: Vec::new(),
            pause: BUSY_PAUSE,
            flushed: Instant::now(),
            any_started_gpu: false,
        })
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.out.sink
    }

    /// Whether the sink has failed, which [`Recorder::finish`] will report.
    pub fn has_failed(&self) -> bool {
        self.out.failure.is_some()
    }

    /// Loads the library `agent` into `targets`, and returns once recording has begun. Call it once.
    /// A process is entered again after an `exec`.
    pub fn attach(
        &mut self,
        targets: Targets,
        agent: &'static [u8],
    ) -> Result<Vec<Attached>, Error> {
        let Targets {
            named,
            launchers,
            children,
        } = targets;
        for target in &named {
            let joined = self.attacher(agent).enter(target)?;
            self.add_link(joined);
            self.drain();
        }

        let family = Family::follow(
            named.iter().map(Target::pid).collect(),
            launchers,
            children,
            self.attacher(agent),
        );
        let family = family.map_err(Error::during("start a thread"))?;
        // The rings of the first are emptied while the rest are entered, which can take seconds.
        let (mut refusals, mut any_joined) = (Vec::new(), !named.is_empty());
        loop {
            match family.next_event() {
                Some(Event::Joined(joined)) => {
                    any_joined = true;
                    self.add_link(*joined);
                }
                Some(Event::Refused(error)) => refusals.push(error),
                Some(Event::Settled | Event::Extinct) => break,
                None => {
                    self.sleep(&[], self.pause)?;
                    self.drain();
                }
            }
        }
        if !any_joined && let Some(error) = refusals.pop() {
            return Err(error);
        }
        refusals.iter().for_each(|error| self.report_refusal(error));
        self.family = Some(family);
        self.drain();
        let attached = |link: &Link| Attached {
            pid: link.pid,
            has_started_gpu: link.has_started_gpu(),
        };
        Ok(self.links.iter().map(attached).collect())
    }

    /// Which relatives were entered or refused since the last call. Refusals are in the trace too.
    pub fn news(&mut self) -> Vec<String> {
        std::mem::take(&mut self.news)
    }

    /// Records until one of `fds` is ready or `deadline` has passed.
    pub fn wait(
        &mut self,
        fds: &[BorrowedFd<'_>],
        deadline: Option<Instant>,
    ) -> Result<Wake, Error> {
        loop {
            self.drain();
            if !self.news.is_empty() {
                return Ok(Wake::News);
            }
            if self.attached && self.links.is_empty() && self.family.is_none() {
                return Ok(Wake::Over);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Ok(Wake::Deadline);
            }
            if let Some(ready) =
                self.sleep(fds, left.map_or(self.pause, |left| left.min(self.pause)))?
            {
                return Ok(Wake::Ready(ready));
            }
        }
    }

    /// Gives the calls, spans and GPU work that have not ended, as [`Recorder::finish`] would write
    /// them now. The sink gets all else up to this moment, and gets these when they do end.
    pub fn unfinished(&mut self) -> Vec<Record> {
        // The second pass meets submissions whose ends the first one saw.
        (0..2).for_each(|_| self.drain());
        self.out.await_stacks();
        self.out.aside = Some(Vec::new());
        for link in &mut self.links {
            link.report_unfinished(self.timeline.as_ref(), &mut self.out);
            link.report_losses(&mut self.out);
        }
        self.out.aside.take().unwrap_or_default()
    }

    /// Detaches from the processes that still run, and ends the trace. Gives back the sink, and
    /// its error if it failed: then the recording stopped there, and the processes went on.
    pub fn finish(mut self) -> (S, Option<io::Error>) {
        self.listener = None;
        self.family.iter_mut().for_each(Family::stop);
        let _ = self.sleep(&[], Duration::ZERO);
        self.drain();
        for link in &self.links {
            if !self.attached {
                self.out.note(
                    Some(link.key),
                    "it was still running when the program ended, and is recorded only up to then",
                );
            }
            link.line.control().request_detach();
        }
        // A launched process that has not started the GPU has no agent thread to answer.
        let deadline = Instant::now() + DETACH_LIMIT;
        while self
            .links
            .iter()
            .any(|link| link.line.control().agent.is_held())
            && Instant::now() < deadline
        {
            let _ = self.sleep(&[], self.pause);
            self.drain();
        }
        for link in std::mem::take(&mut self.links) {
            if link.line.control().agent.is_held() {
                self.out.note(Some(link.key), "it did not answer the request to detach, and may be stopped; it will detach by itself when it runs");
            }
            self.finish_link(link);
        }
        self.out.finish_stacks();
        self.explain_emptiness();
        crate::probes::explain_emptiness(&mut self.out);
        markers::explain_emptiness(&self.lines, self.attached, &mut self.out);
        self.out.write(&Record::End(End {
            time: timeline::now(),
        }));
        (self.out.sink, self.out.failure)
    }

    fn explain_emptiness(&mut self) {
        let reason = match (
            self.any_started_gpu,
            self.attached,
            self.out.has_processes(),
        ) {
            (true, ..) => return,
            _ if self.out.has_domain(domain::OPENMP) => {
                "there are no kernels or copies: the program used OpenMP, but started no GPU"
            }
            _ if self.out.has_domain(domain::MARKER) => {
                return;
            }
            (false, true, _) => {
                "the process had no GPU runtime running while wavetap was attached\nhelp: check that it, or a descendant, is the process that uses the GPU"
            }
            (false, false, true) => {
                "no kernel or copy could be recorded: the program loaded HIP, CUDA, OpenMP or ROCTx, but no GPU was started"
            }
            (false, false, false) => {
                "the program never used HIP or HSA, or wavetap could not enter it\nhelp: it cannot enter a static program; for a setuid one, or one started with a cleared environment, try `wavetap attach`"
            }
        };
        self.out.note(None, reason);
    }

    fn drain(&mut self) {
        self.hear_from_family();
        if self.timeline.is_none()
            && self.lines.settings.clock == Clock::Tsc
            && !self.links.is_empty()
        {
            self.timeline = Some(Timeline::calibrate(self.first_sample));
        }
        self.timeline.iter_mut().for_each(Timeline::maintain);
        let over: Vec<Link> = self.links.extract_if(.., Link::is_over).collect();
        over.into_iter().for_each(|link| self.finish_link(link));

        let drain =
            |link: &mut Link| link.drain(self.timeline.as_ref(), &mut self.buffer, &mut self.out);
        self.pause = match self.links.iter_mut().map(drain).max().unwrap_or(0) {
            words if words > RING_WORDS / 4 => Duration::ZERO,
            words if words > RING_WORDS / 16 => BUSY_PAUSE.max(self.pause / 2),
            _ => (self.pause * 2).clamp(BUSY_PAUSE, IDLE_PAUSE),
        };

        self.out.write_stacks();
        if self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.links
                .iter_mut()
                .for_each(|link| link.report_losses(&mut self.out));
            self.out.flush();
            self.flushed = Instant::now();
        }
        if self.out.failure.is_some() {
            // Each agent sees its lifeline break, and lets its program go on alone.
            self.links.clear();
            self.family = None;
            self.listener = None;
        }
    }

    fn finish_link(&mut self, mut link: Link) {
        let status = link.exit_status();
        link.finish(self.timeline.as_ref(), &mut self.buffer, &mut self.out);
        self.out.sink.process_ended(link.key, status);
        self.any_started_gpu |= link.has_started_gpu();
        if let Some(family) = self.family.as_ref().filter(|_| link.was_cut_off()) {
            family.has_left(link.pid);
        }
    }

    fn hear_from_family(&mut self) {
        while let Some(event) = self.family.as_ref().and_then(Family::next_event) {
            match event {
                Event::Joined(joined) => {
                    self.news
                        .push(format!("attached to process {} too", joined.pid));
                    self.add_link(*joined);
                }
                Event::Refused(error) => self.report_refusal(&error),
                Event::Settled => {}
                Event::Extinct => self.family = None,
            }
        }
    }

    fn report_refusal(&mut self, error: &Error) {
        self.out.note(None, error.to_string());
        self.news.push(error.to_string());
    }

    fn add_link(
        &mut self,
        Joined {
            pid,
            pidfd,
            line,
            start,
        }: Joined,
    ) {
        self.links
            .push(Link::new(pid, Some(pidfd), line, start, &mut self.out));
    }

    fn attacher<'a>(&self, image: &'a [u8]) -> Attacher<'a> {
        Attacher {
            image,
            lines: self.lines.clone(),
            allow_unchecked_seccomp: self.allow_unchecked_seccomp,
        }
    }

    /// Waits for anything to happen, and gives the position of one of `fds` that is ready.
    fn sleep(&mut self, fds: &[BorrowedFd<'_>], limit: Duration) -> Result<Option<usize>, Error> {
        let exits = self
            .links
            .iter()
            .filter_map(|link| link.pidfd.as_ref().map(AsFd::as_fd));
        let all = fds
            .iter()
            .copied()
            .chain([self.lines.fd()])
            .chain(self.listener.as_ref().map(Listener::fd))
            .chain(exits);
        let mut polled: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut polled, Some(limit.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(Error::during("wait for the program")(error)),
        }
        let ready: Vec<bool> = polled.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        let (theirs, ours) = ready.split_at(fds.len());
        let mut ours = ours.iter().copied();

        if ours.next() == Some(true) {
            self.lines.acknowledge();
        }
        let has_callers = self.listener.is_some() && ours.next() == Some(true);
        for link in &mut self.links {
            link.exited |= match link.pidfd {
                Some(_) => ours.next() == Some(true),
                None => {
                    nix::sys::signal::kill(Pid::from_raw(link.pid as i32), None)
                        == Err(Errno::ESRCH)
                }
            };
        }
        if has_callers {
            self.accept();
        }
        Ok(theirs.iter().position(|&ready| ready))
    }

    fn accept(&mut self) {
        while let Some(caller) = self
            .listener
            .as_ref()
            .and_then(|listener| listener.accept().transpose())
        {
            let joined = match caller {
                Ok(caller) => self.join(caller),
                Err(error) => {
                    // The caller stays in the queue, so the socket would wake us without end.
                    self.listener = None;
                    Err(format!(
                        "processes that start from here on are not recorded: {error}"
                    ))
                }
            };
            if let Err(text) = joined {
                self.out.note(None, text);
            }
        }
    }

    fn join(&mut self, caller: Caller) -> Result<(), String> {
        let pid = caller.pid;
        let fail = |error: io::Error| format!("process {pid} is not recorded: {error}");
        let file = memfd_create(
            c"wavetap",
            MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
        );
        let file = File::from(file.map_err(|error| fail(error.into()))?);
        let line = self.lines.open(&file).map_err(fail)?;
        // One pid calls a second time only after an `exec`.
        self.links
            .iter_mut()
            .for_each(|link| link.exited |= link.pid == pid);
        // The process is described while it waits for us, so the pid is surely its own.
        self.links.push(Link::new(
            pid,
            sys::pidfd(pid).ok(),
            line,
            timeline::now(),
            &mut self.out,
        ));
        caller.send(&file).map_err(fail)
    }
}
