//! Follows the attached processes through `exec`, and finds their descendants.
//!
//! A relative is entered only once it has loaded ROCm, so the shells and tools of a job are never
//! touched. That happens on a thread of its own, since an injection can outlast a ring.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use wavetap_inject::{Error as InjectError, Target};

use crate::attach::{Attacher, Joined};
use crate::procfs::{self, Identity};
use crate::{Error, sys};

/// The runtime takes longer than this to start, so a new process is entered before its first kernel.
const SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// A family with thousands of threads is slow to search, so it is searched less often.
const IDLE_FACTOR: u32 = 20;
/// While no process is born anywhere, a search is made only this often. It finds adopted orphans.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);
/// A refusal may be a passing state, such as the moment after `fork`. This many in a row is final.
const TRIES: u32 = 3;

pub enum Event {
    Joined(Box<Joined>),
    Refused(Error),
    /// The first search is over.
    Settled,
    /// No process of the family is left.
    Extinct,
}

/// Dropping it stops the search. A process that it was entering is let go again.
pub struct Family {
    events: Receiver<Event>,
    left: Option<Sender<u32>>,
    thread: Option<JoinHandle<()>>,
}

impl Family {
    /// The present descendants of `attached` and `watched` are attached by [`Event::Settled`].
    pub fn follow(
        attached: BTreeSet<u32>,
        watched: BTreeSet<u32>,
        children: bool,
        attacher: Attacher<'static>,
    ) -> io::Result<Self> {
        let ((report, events), (left, has_left)) = (channel(), channel());
        let roots = attached
            .into_iter()
            .map(|pid| (pid, State::Attached))
            .chain(watched.into_iter().map(|pid| (pid, State::Watched)));
        let members = roots
            .filter_map(|(pid, state)| Some((procfs::identify(pid)?, state)))
            .collect();
        let scout = Scout {
            members,
            births: children.then(Births::default),
            attacher,
            report,
        };
        let thread = sys::spawn("family", move || scout.run(&has_left))?;
        Ok(Self {
            events,
            left: Some(left),
            thread: Some(thread),
        })
    }

    /// The agent in `pid` is gone. If that was an `exec`, the new program is entered in its turn.
    pub fn has_left(&self, pid: u32) {
        self.left.as_ref().map(|left| left.send(pid));
    }

    pub fn next_event(&self) -> Option<Event> {
        match self.events.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Event::Extinct),
        }
    }

    /// After this, [`Family::next_event`] gives what is left to give.
    pub fn stop(&mut self) {
        self.left = None;
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.stop();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Not yet looked at, or refused this many times.
    New(u32),
    /// It could be entered, but has not loaded ROCm.
    Watched,
    Attached,
    Refused,
}

/// Tells whether a search could find anything new, at far less cost than a search.
#[derive(Default)]
struct Births {
    /// At the last two looks. A process has its id a moment before its parent lists it.
    last_pids: [Option<u32>; 2],
    searched: Option<Instant>,
}

impl Births {
    fn need_search(&mut self, last_pid: Option<u32>, now: Instant) -> bool {
        let is_quiet = last_pid.is_some() && self.last_pids == [last_pid; 2];
        self.last_pids = [self.last_pids[1], last_pid];
        let is_needed = !is_quiet || self.searched.is_none_or(|at| now >= at + QUIET_INTERVAL);
        if is_needed {
            self.searched = Some(now);
        }
        is_needed
    }
}

struct Scout {
    members: BTreeMap<Identity, State>,
    /// `None` if children are not followed.
    births: Option<Births>,
    attacher: Attacher<'static>,
    report: Sender<Event>,
}

impl Scout {
    fn run(mut self, has_left: &Receiver<u32>) {
        self.scan(1);
        self.tell(Event::Settled);
        let mut pause = SCAN_INTERVAL;
        while !self.members.is_empty() {
            match has_left.recv_timeout(pause) {
                Ok(pid) => self
                    .members
                    .iter_mut()
                    .filter(|(member, _)| member.pid == pid)
                    .for_each(|(_, state)| *state = State::New(0)),
                Err(RecvTimeoutError::Timeout) => {
                    pause = SCAN_INTERVAL.max(self.scan(TRIES) * IDLE_FACTOR)
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        self.tell(Event::Extinct);
    }

    /// Gives the processor time that the search for new members took.
    fn scan(&mut self, tries: u32) -> Duration {
        let used = || {
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
        };
        let before = used();
        self.members
            .retain(|&member, _| procfs::identify(member.pid) == Some(member));
        let searching = (self.births.as_mut())
            .is_some_and(|births| births.need_search(procfs::last_pid(), Instant::now()));
        let mut parents = Vec::from_iter(self.members.keys().copied().filter(|_| searching));
        while let Some(parent) = parents.pop() {
            // A shell that started both the job and wavetap has wavetap among its children.
            for child in procfs::children(parent.pid)
                .filter(|&pid| pid != std::process::id())
                .filter_map(procfs::identify)
            {
                self.members.entry(child).or_insert_with(|| {
                    parents.push(child);
                    State::New(0)
                });
            }
        }
        let search = used().saturating_sub(before);
        for (member, state) in self.members.clone() {
            let state = self.visit(member.pid, state, tries);
            self.members.insert(member, state);
        }
        search
    }

    fn visit(&self, pid: u32, state: State, tries: u32) -> State {
        let has_runtime = match state {
            State::Attached | State::Refused => return state,
            State::New(_) | State::Watched => procfs::has_runtime(pid),
        };
        if state == State::Watched && !has_runtime {
            return state;
        }
        let enter = |target: Target| {
            has_runtime
                .then(|| self.attacher.enter(&target))
                .transpose()
        };
        match Target::open(pid).map_err(Error::from).and_then(enter) {
            Ok(None) => State::Watched,
            Ok(Some(joined)) => {
                self.tell(Event::Joined(Box::new(joined)));
                State::Attached
            }
            Err(Error::Inject(InjectError::NoSuchProcess { .. })) => State::Refused,
            Err(error) => {
                let refusals = if let State::New(earlier) = state {
                    earlier + 1
                } else {
                    1
                };
                if refusals < tries {
                    return State::New(refusals);
                }
                self.tell(Event::Refused(error));
                State::Refused
            }
        }
    }

    fn tell(&self, event: Event) {
        let _ = self.report.send(event);
        self.attacher.lines.wake();
    }
}

#[test]
fn searches_twice_after_a_birth_and_seldom_without_one() {
    let (mut births, start) = (Births::default(), Instant::now());
    let looks = [
        (Some(5), 0, true),
        (Some(5), 20, true),
        (Some(5), 40, false),
        (Some(6), 60, true),
        (Some(6), 80, true),
        (Some(6), 1060, false),
        (Some(6), 1080, true),
        (None, 1100, true),
        (None, 1120, true),
        (None, 1140, true),
    ];
    for (last_pid, time, expected) in looks {
        let now = start + Duration::from_millis(time);
        assert_eq!(births.need_search(last_pid, now), expected, "at {time}");
    }
}
