//! The attached processes: their figures, and their last seconds to save.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use wavetap_analysis::{Pulse, Running};
use wavetap_capture::Place;
use wavetap_capture::flight::{Window, now};
use wavetap_recorder::{Recorder, Sink, User, spawn};
use wavetap_report::top::{Frame, Order};
use wavetap_trace::{ProcessKey, Record};

use crate::summary::text::printable;

pub struct Feed {
    pulse: Pulse,
    window: Window,
    pids: BTreeMap<ProcessKey, u32>,
}

impl Feed {
    pub fn new(window: Window) -> Self {
        Self {
            pulse: Pulse::new(now()),
            window,
            pids: BTreeMap::new(),
        }
    }
}

impl Sink for Feed {
    #[inline]
    fn write(&mut self, record: &Record) -> io::Result<()> {
        if let Record::Process(process) = record {
            self.pids.insert(process.key, process.pid);
        }
        self.pulse.add(record);
        self.window.add(record)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.window.advance(now(), u64::MAX)
    }

    fn process_ended(&mut self, process: ProcessKey, _: Option<ExitStatus>) {
        self.pids.remove(&process);
        self.window.process_ended(process);
    }
}

pub struct Watched {
    pub recorder: Recorder<Feed>,
    place: Place,
    start: u64,
    elapsed: u64,
    users: Vec<User>,
    stuck: Vec<(Running, u64)>,
    saving: Option<JoinHandle<()>>,
    saves: u64,
    saved: (Sender<Saved>, Receiver<Saved>),
    /// How many of the trace's notes have been given as news.
    told_notes: usize,
}

type Saved = Result<PathBuf, wavetap_capture::Error>;

impl Watched {
    pub fn new(mut recorder: Recorder<Feed>, place: Place) -> Self {
        // Attaching took time in which nothing was recorded.
        recorder.sink().pulse.end_interval(now());
        let pids = recorder.sink().pids.values();
        Self {
            users: pids.filter_map(|&pid| User::of(pid)).collect(),
            recorder,
            place,
            start: now(),
            elapsed: 0,
            stuck: Vec::new(),
            saving: None,
            saves: 0,
            saved: mpsc::channel(),
            told_notes: 0,
        }
    }

    pub fn processes(&self) -> usize {
        self.users.len()
    }

    pub fn end_interval(&mut self) {
        let (unfinished, time) = (self.recorder.unfinished(), now());
        let feed = self.recorder.sink();
        feed.pulse.end_interval(time);
        self.elapsed = time - self.start;
        self.users = Vec::from_iter(feed.pids.values().filter_map(|&pid| User::of(pid)));
        let earliest = Running::earliest(feed.pulse.definitions(), &unfinished);
        let aged = earliest.into_iter().map(|running| {
            let age = time.saturating_sub(running.since);
            (running, age)
        });
        self.stuck = aged
            .filter(|(_, age)| *age > feed.pulse.interval())
            .collect();
    }

    pub fn frame<'a>(&'a mut self, order: Order, filter: &'a str) -> Frame<'a> {
        let on_gpus = self.users.iter().filter_map(|user| user.gpu_memory);
        Frame {
            pulse: &self.recorder.sink().pulse,
            elapsed: self.elapsed,
            host_memory: self.users.iter().map(|user| user.host_memory).sum(),
            gpu_memory: on_gpus.reduce(u64::saturating_add),
            stuck: &self.stuck,
            order,
            filter,
        }
    }

    /// Starts to write the window, unless the last one is still being written.
    pub fn save(&mut self) -> io::Result<()> {
        if (self.saving.as_ref()).is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        let unfinished = self.recorder.unfinished();
        let mut snapshot = self.recorder.sink().window.snapshot(now(), u64::MAX)?;
        snapshot.unfinished = unfinished;
        self.saves += 1;
        let (place, number, done) = (self.place.clone(), self.saves, self.saved.0.clone());
        self.saving = Some(spawn("snapshot", move || {
            drop(done.send(snapshot.save(&place, number)))
        })?);
        Ok(())
    }

    pub fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    /// Texts for the user, which may have several lines.
    pub fn news(&mut self) -> Vec<String> {
        let notes = &self.recorder.sink().pulse.summary().notes()[self.told_notes..];
        self.told_notes += notes.len();
        let mut news = Vec::from_iter(notes.iter().map(|note| note.text.clone()));
        for text in self.recorder.news() {
            news.extend((!news.contains(&text)).then_some(text));
        }
        self.saving.take_if(|thread| thread.is_finished());
        news.extend(self.saved.1.try_iter().map(describe));
        news.iter().map(|text| clean(text)).collect()
    }

    /// Detaches, and gives the last news.
    pub fn finish(mut self) -> io::Result<Vec<String>> {
        let mut news = self.news();
        let (feed, failure) = self.recorder.finish();
        let notes = &feed.pulse.summary().notes()[self.told_notes..];
        news.extend(notes.iter().map(|note| clean(&note.text)));
        self.saving.map(JoinHandle::join);
        news.extend(self.saved.1.try_iter().map(|saved| clean(&describe(saved))));
        failure.map_or(Ok(news), Err)
    }
}

fn describe(saved: Saved) -> String {
    match saved {
        Ok(path) => format!(
            "wrote {}",
            path.strip_prefix(".").unwrap_or(&path).display()
        ),
        Err(error) => error.to_string(),
    }
}

fn clean(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}
