//! Gives names to the frames of call stacks.
//!
//! Symbol tables can take seconds to read, so a thread of its own does that while the rings are
//! emptied. A stack's record therefore comes after the first events that refer to it.

mod namer;
mod root;
mod symbols;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use foldhash::HashMap;
use wavetap_trace::{ProcessKey, Record};
use wavetap_wire::Corrupt;
use wavetap_wire::message::{self, Body, Message};
use wavetap_wire::stack::{DEPTH_LIMIT, STACKS_LIMIT};

use self::root::Root;
use crate::output::{Output, Sink};
use crate::sys;

/// At the end, how long the namer may be silent. It can hang on a file system that has gone.
const PATIENCE: Duration = Duration::from_secs(30);
const TEXT_LIMIT: usize = 8 << 10;
/// The most that one process may say of its stacks, frames and modules.
const BYTES_LIMIT: usize = 128 << 20;
const THREADS_LIMIT: usize = 1 << 16;

enum Job {
    Begin(Option<Root>),
    Module(message::Module, Vec<u8>),
    PythonFrame(message::PythonFrame, String),
    Stack(message::Stack, Vec<u64>),
    End,
    /// Dropped once all earlier jobs are done.
    Mark(Sender<()>),
}

/// The way to and from the naming thread, which all processes share.
#[derive(Default)]
pub struct Naming(Option<(Jobs, Receiver<Record>)>);

type Jobs = Sender<(ProcessKey, Job)>;

/// One process's stacks, as its messages go by.
#[derive(Default)]
pub struct Stacks {
    bytes: usize,
    /// By thread, the last call that had one.
    calls: HashMap<u32, message::CallStack>,
}

impl Naming {
    fn send(&self, process: ProcessKey, job: Job) {
        if let Some((jobs, _)) = &self.0 {
            let _ = jobs.send((process, job));
        }
    }

    pub fn end_process(&self, process: ProcessKey) {
        self.send(process, Job::End);
    }
}

impl<S: Sink> Output<S> {
    /// Call while the pid is surely the process's own.
    pub fn expect_stacks(&mut self, process: ProcessKey, pid: u32) {
        if self.naming.0.is_none() {
            let ((jobs, their_jobs), (their_records, records)) = (mpsc::channel(), mpsc::channel());
            match sys::spawn("stacks", move || namer::run(&their_jobs, &their_records)) {
                Ok(_) => self.naming.0 = Some((jobs, records)),
                Err(error) => self.note(
                    Some(process),
                    format!("its call stacks have no frames: no thread could be started ({error})"),
                ),
            }
        }
        self.naming.send(process, Job::Begin(Root::of(pid).ok()));
    }

    /// Writes the frames and stacks that are ready.
    pub fn write_stacks(&mut self) {
        while let Some(Ok(record)) = self.naming.0.as_ref().map(|(_, named)| named.try_recv()) {
            self.write(&record);
        }
    }

    /// Writes those that have been announced so far, unless that would hold up the recording.
    pub fn await_stacks(&mut self) {
        let (mark, dropped) = mpsc::channel();
        self.naming.send(ProcessKey::default(), Job::Mark(mark));
        let _ = dropped.recv_timeout(Duration::from_secs(1));
        self.write_stacks();
    }

    /// Waits for the rest.
    pub fn finish_stacks(&mut self) {
        let Some((jobs, named)) = self.naming.0.take() else {
            return;
        };
        drop(jobs);
        loop {
            match named.recv_timeout(PATIENCE) {
                Ok(record) => self.write(&record),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let text = "some call stacks have no frames: a file of symbols took over 30 seconds to read";
                    return self.note(None, text);
                }
            }
        }
    }
}

impl Stacks {
    pub const KINDS: std::ops::RangeInclusive<u8> =
        message::Module::KIND..=message::CallStack::KIND;

    /// Takes a message of one of [`Self::KINDS`].
    pub fn add(
        &mut self,
        process: ProcessKey,
        message: Message<'_>,
        naming: &Naming,
    ) -> Result<(), Corrupt> {
        let cut = |text: &[u8]| text[..text.len().min(TEXT_LIMIT)].to_vec();
        let (job, bytes) = match message.header.kind() {
            message::Module::KIND => {
                let (module, path) = message.body_and_text()?;
                (Job::Module(module, cut(path)), path.len())
            }
            message::PythonFrame::KIND => {
                let (frame, text) = message.body_and_text()?;
                let kept = String::from_utf8_lossy(&cut(text)).into_owned();
                (Job::PythonFrame(frame, kept), text.len())
            }
            message::Stack::KIND => {
                let (stack, words) = message.body_and_values::<message::Stack>()?;
                let is_sound = (1..=STACKS_LIMIT).contains(&(stack.id as usize))
                    && stack.native as usize <= words.len().min(DEPTH_LIMIT)
                    && words.len() <= 8 * DEPTH_LIMIT;
                if !is_sound {
                    return Err(Corrupt);
                }
                (Job::Stack(stack, words.to_vec()), size_of_val(words))
            }
            _ => {
                if self.calls.len() == THREADS_LIMIT {
                    self.calls.clear();
                }
                self.calls.insert(message.header.tid(), message.body()?);
                return Ok(());
            }
        };
        // A stack that is left out shows as unknown in a report.
        self.bytes = self.bytes.saturating_add(bytes + size_of::<Job>());
        if self.bytes <= BYTES_LIMIT {
            naming.send(process, job);
        }
        Ok(())
    }

    /// The stack that was announced for a thread's call, or 0.
    #[inline(always)]
    pub fn of(&self, tid: u32, correlation: u64) -> u32 {
        let call = self.calls.get(&tid);
        call.filter(|call| call.correlation == correlation)
            .map_or(0, |call| call.stack as u32)
    }
}
