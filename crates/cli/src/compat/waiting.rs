//! Waits, while the library records, for a reason to detach.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;

use crate::ending::{Input, Typed};
use crate::signals::Signals;

/// An attached process.
pub struct Watched {
    pub pid: i32,
    pidfd: Option<OwnedFd>,
}

impl Watched {
    /// Make it before the attach, which then says what is wrong with the id, if anything.
    pub fn new(pid: i32) -> Self {
        Self {
            pid,
            pidfd: wavetap_recorder::pidfd(pid as u32).ok(),
        }
    }
}

pub enum Reason {
    Signal(Signal),
    Typed(Typed),
    Deadline,
    Exited(i32),
}

pub struct Waiter {
    signals: Signals,
    input: Option<Input>,
    deadline: Option<Instant>,
}

impl Waiter {
    /// With a duration, which starts now, the input is never read.
    pub fn new(signals: Signals, duration: Option<Duration>) -> Self {
        Self {
            signals,
            input: Input::open().filter(|_| duration.is_none()),
            deadline: duration.and_then(|duration| Instant::now().checked_add(duration)),
        }
    }

    pub fn wait<'a>(&self, processes: impl IntoIterator<Item = &'a Watched>) -> io::Result<Reason> {
        let exits: Vec<_> = processes
            .into_iter()
            .filter_map(|process| Some((process.pid, process.pidfd.as_ref()?.as_fd())))
            .collect();
        let fds = exits
            .iter()
            .map(|&(_, fd)| fd)
            .chain([self.signals.fd()])
            .chain(self.input.as_ref().map(Input::fd));
        let mut polled: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        loop {
            let left = self
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            match ppoll(&mut polled, left.map(Into::into), None) {
                Ok(0) => return Ok(Reason::Deadline),
                Err(Errno::EINTR) => continue,
                outcome => outcome?,
            };
            let reason = match polled.iter().position(|fd| fd.any().unwrap_or(true)) {
                Some(index) if index < exits.len() => Some(Reason::Exited(exits[index].0)),
                Some(index) if index == exits.len() => self
                    .signals
                    .next()
                    .map(|caught| Reason::Signal(caught.signal)),
                _ => self.input.as_ref().and_then(Input::read).map(Reason::Typed),
            };
            if let Some(reason) = reason {
                return Ok(reason);
            }
        }
    }
}
