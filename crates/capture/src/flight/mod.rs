//! The flight recorder: a bounded window on a recording, and when to save it.

mod definitions;
mod snapshot;
#[cfg(test)]
mod tests;
mod triggers;
mod window;

use std::io;
use std::process::ExitStatus;

use wavetap_trace::{ProcessKey, Record};

pub use self::snapshot::Snapshot;
use self::triggers::{Cause, Watch};
pub use self::triggers::{Limit, Triggers};
pub use self::window::Window;
pub use wavetap_recorder::now;

/// A crash waits this long for the recording's end, whose trace then serves as its snapshot.
const CRASH_DELAY: u64 = 1_000_000_000;
/// How many of a snapshot's causes are spelled out.
const MAX_CAUSES: usize = 4;

#[derive(Clone, Debug)]
pub struct Settings {
    /// In nanoseconds, and in bytes.
    pub length: u64,
    pub room: usize,
    pub triggers: Triggers,
    /// How many snapshots triggers may cause. Crashes may cause as many again.
    pub most_snapshots: u32,
}

pub struct Flight {
    window: Window,
    watch: Watch,
    pending: Option<Pending>,
    /// Triggers wait for half a window after a snapshot, so that a burst of them makes two.
    pause: u64,
    quiet_until: u64,
    /// How many more snapshots triggers and crashes may cause.
    allowed: [u32; 2],
    ignored: u64,
}

#[derive(Clone, Copy)]
enum Kind {
    Trigger,
    Crash,
    Request,
}

/// A snapshot that is yet to be taken.
struct Pending {
    causes: Vec<String>,
    more_causes: u64,
    /// When the earliest of them happened. The window stays put until then.
    anchor: u64,
    due: u64,
}

impl Flight {
    pub fn new(settings: &Settings, now: u64) -> Self {
        Self {
            window: Window::new(settings.length, settings.room),
            watch: Watch::new(settings.triggers.clone(), now),
            pending: None,
            pause: settings.length / 2,
            quiet_until: 0,
            allowed: [settings.most_snapshots; 2],
            ignored: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        if let Some(cause) = self.watch.see(record, &self.window.definitions) {
            self.fire(Kind::Trigger, cause, self.quiet_until);
        }
        self.window.add(record)
    }

    /// Call it about once a second.
    pub fn advance(&mut self, now: u64) -> io::Result<()> {
        let stall = self.watch.possible_stall().unwrap_or(now);
        let pending = self.pending.as_ref().map_or(now, |pending| pending.anchor);
        self.window.advance(now, stall.min(pending))
    }

    pub fn process_ended(&mut self, process: ProcessKey, status: Option<ExitStatus>, now: u64) {
        if let Some(how) = status.and_then(triggers::crash) {
            let pid = self.window.definitions.pid(process).unwrap_or(0);
            let cause = (format!("process {pid} {how}"), now);
            self.fire(Kind::Crash, cause, now + CRASH_DELAY);
        }
        self.window.process_ended(process);
    }

    /// Makes a snapshot due, whatever the limits.
    pub fn request(&mut self, reason: &str, now: u64) {
        self.fire(Kind::Request, (reason.into(), now), 0);
    }

    /// Ask several times a second, since this is also what notices a stall.
    pub fn is_due(&mut self, now: u64) -> bool {
        if let Some(cause) = self.watch.stall(now) {
            self.fire(Kind::Trigger, cause, self.quiet_until);
        }
        (self.pending.as_ref()).is_some_and(|pending| pending.due <= now)
    }

    /// Serves whatever has fired. The first note then says what that was.
    pub fn snapshot(&mut self, now: u64) -> io::Result<Snapshot> {
        let pending = self.pending.take();
        let anchor = pending.as_ref().map_or(now, |pending| pending.anchor);
        let mut snapshot = self.window.snapshot(now, anchor)?;
        if let Some(Pending {
            mut causes,
            more_causes,
            ..
        }) = pending
        {
            causes.extend((more_causes > 0).then(|| format!("{more_causes} more")));
            (snapshot.notes).insert(0, format!("triggered: {}", causes.join("; ")));
        }
        snapshot.notes.extend((self.ignored > 0).then(|| {
            format!(
                "triggers after --max-snapshots was reached: {}",
                self.ignored
            )
        }));
        self.quiet_until = now.saturating_add(self.pause);
        Ok(snapshot)
    }

    #[cold]
    fn fire(&mut self, kind: Kind, (cause, anchor): Cause, due: u64) {
        if self.pending.is_none() && !matches!(kind, Kind::Request) {
            let Some(left) = self.allowed[kind as usize].checked_sub(1) else {
                self.ignored += 1;
                return;
            };
            self.allowed[kind as usize] = left;
        }
        let pending = self.pending.get_or_insert(Pending {
            causes: Vec::new(),
            more_causes: 0,
            anchor,
            due,
        });
        (pending.anchor, pending.due) = (pending.anchor.min(anchor), pending.due.min(due));
        match kind {
            Kind::Trigger | Kind::Request if pending.causes.len() >= MAX_CAUSES => {
                pending.more_causes += 1
            }
            Kind::Crash if pending.causes.len() >= 2 * MAX_CAUSES => pending.more_causes += 1,
            _ => pending.causes.push(cause),
        }
    }
}
