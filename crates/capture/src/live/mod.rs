//! Records for a tool, as they arrive. The `api` crate publishes these types, so they are frozen:
//! they may gain variants, fields and methods, and must expose nothing of the trace's own model.

mod error;
mod event;
mod options;

use std::collections::VecDeque;
use std::io;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use wavetap_recorder::{Recorder, Sink, Targets};
use wavetap_trace::Record;
use wavetap_unpack::File;

pub use error::{Error, ErrorKind};
pub use event::{Event, Kind};
pub use options::{Options, Source, WhenFull};

use crate::Background;

/// At most this many batches, of at most this many events, wait for the tool.
const BATCHES: usize = 1024;
const BATCH_EVENTS: usize = 512;

/// A recording in progress. As an iterator it waits for each event, and ends after the last.
///
/// Dropping it detaches, and discards the events that were not read.
pub struct Session {
    ready: VecDeque<Event>,
    /// Declared before the thread, so that on drop the thread is not left waiting for room.
    batches: Receiver<Vec<Event>>,
    background: Option<Background<()>>,
}

impl Session {
    /// Waits up to `limit`. Gives `None` if nothing came, or if the session [is over](Self::is_over).
    pub fn next_within(&mut self, limit: Duration) -> Option<Event> {
        if self.ready.is_empty() {
            match self.batches.recv_timeout(limit) {
                Ok(batch) => self.ready = batch.into(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => self.background = None,
            }
        }
        self.ready.pop_front()
    }

    /// Whether the recording has ended and its last event has been read.
    pub fn is_over(&self) -> bool {
        self.background.is_none() && self.ready.is_empty()
    }

    /// Ends the recording, and lets the programs go on. The events up to now can still be read.
    pub fn detach(&mut self) {
        if let Some(background) = self.background.take() {
            background.request_stop();
            self.ready.extend(self.batches.iter().flatten());
        }
    }

    fn start(
        recorder: Recorder<Feed>,
        batches: Receiver<Vec<Event>>,
        is_running: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self, Error> {
        let goes_on = move |recorder: &mut Recorder<Feed>| {
            // Whatever is news also arrives as a process or a note.
            recorder.news();
            recorder.sink().flush().is_ok() && is_running()
        };
        let conclude = |recorder: Recorder<Feed>, error: Option<wavetap_recorder::Error>| {
            let (mut feed, _) = recorder.finish();
            feed.batch
                .extend(error.map(|error| Event::note(&error.to_string())));
            let _ = feed.flush();
        };
        let background =
            Background::start(recorder, goes_on, conclude).map_err(Error::no_thread)?;
        Ok(Self {
            ready: VecDeque::new(),
            batches,
            background: Some(background),
        })
    }
}

impl Iterator for Session {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.next_within(Duration::MAX)
    }
}

pub fn attach(agent: &'static File, pid: u32, options: &Options) -> Result<Session, Error> {
    let (feed, batches) = Feed::new();
    let options_of_recorder = options.for_recorder(WhenFull::Drop)?;
    let mut recorder = Recorder::for_attach(&options_of_recorder, feed)?;
    recorder.attach(Targets::open(&[pid], options.children)?, agent.bytes)?;
    Session::start(recorder, batches, || true)
}

pub fn launch(
    agent: &File,
    mut command: Command,
    options: &Options,
) -> Result<(Session, Child), Error> {
    if !options.children {
        let text = "a launched program's descendants are always recorded\nhelp: leave that option on, and filter events by pid";
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    }
    let (feed, batches) = Feed::new();
    let agent = agent
        .unpack()
        .map_err(|error| Error::new(ErrorKind::Other, error))?;
    let recorder = Recorder::for_launch(
        &options.for_recorder(WhenFull::Wait)?,
        feed,
        &mut command,
        &agent,
    )?;

    // The thread comes first, so that no failure can leave a program that the caller never hears of.
    let pid = std::sync::Arc::new(std::sync::OnceLock::new());
    let its_pid = pid.clone();
    let session = Session::start(recorder, batches, move || {
        its_pid.get().is_none_or(|&pid| is_running(pid))
    })?;
    let child = command.spawn().map_err(|error| {
        let text = format!(
            "cannot run {:?}: {error}\nhelp: check its path, and that you may execute it",
            command.get_program()
        );
        Error::new(
            if error.kind() == io::ErrorKind::NotFound {
                ErrorKind::NotFound
            } else {
                ErrorKind::Other
            },
            text,
        )
    })?;
    let _ = pid.set(Pid::from_raw(child.id() as i32));
    Ok((session, child))
}

/// Leaves the exit status for the caller, who may also have taken it already.
fn is_running(child: Pid) -> bool {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::Pid(child), flags) == Ok(WaitStatus::StillAlive)
}

/// Turns records into events, and sends them on in batches. It waits when the tool falls behind.
struct Feed {
    names: event::Names,
    batch: Vec<Event>,
    sender: SyncSender<Vec<Event>>,
}

impl Feed {
    fn new() -> (Self, Receiver<Vec<Event>>) {
        let (sender, receiver) = sync_channel(BATCHES);
        (
            Self {
                names: Default::default(),
                batch: Vec::new(),
                sender,
            },
            receiver,
        )
    }
}

impl Sink for Feed {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.batch.extend(self.names.event(record));
        if self.batch.len() < BATCH_EVENTS {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let sent = self.sender.send(std::mem::take(&mut self.batch));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
