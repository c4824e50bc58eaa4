//! `--keep-last`: its options, and writing snapshots while the recording goes on.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use clap::error::ErrorKind;
use nix::sys::signal::Signal;
use wavetap_capture::TraceFile;
use wavetap_capture::flight::{Limit, Settings, Triggers, now};
use wavetap_recorder::{Options, Recorder, Source, When, spawn};

use crate::report::view::time;
use crate::summary::text::{duration, printable};
use crate::{complain, export, say};

pub const SIGNAL: Signal = Signal::SIGUSR1;
pub const DEFAULT_ROOM: usize = 256_000_000;
const HEADING: &str = "Flight recorder";
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Hold only this much in memory, as in 30s, and write it at the end, on SIGUSR1, at a crash or on a trigger
    #[arg(long, value_name = "TIME", value_parser = length, help_heading = HEADING)]
    keep_last: Option<u64>,

    /// Shorten the window if it takes more memory than this [default: 256MB]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "keep_last", help_heading = HEADING)]
    keep_at_most: Option<usize>,

    /// Write a snapshot when a kernel, or one with TEXT in its name, takes longer than TIME
    #[arg(long, value_name = "[TEXT=]TIME", value_parser = limit, requires = "keep_last", help_heading = HEADING)]
    trigger_kernel: Vec<Limit>,

    /// Write a snapshot when a ROCTx or Kokkos range, or one of that NAME, takes longer than TIME
    #[arg(long, value_name = "[NAME=]TIME", value_parser = limit, requires = "keep_last", help_heading = HEADING)]
    trigger_range: Vec<Limit>,

    /// Write a snapshot when no kernel or copy has finished for this long
    #[arg(long, value_name = "TIME", value_parser = length, requires = "keep_last", help_heading = HEADING)]
    trigger_stall: Option<u64>,

    /// How many snapshots triggers may write, and how many crashes may [default: 10]
    #[arg(long, value_name = "N", requires = "keep_last", help_heading = HEADING)]
    max_snapshots: Option<u32>,
}

impl Args {
    /// Ends the program with a usage error if a trigger could not work with these options.
    pub fn settings(&self, options: &Options) -> Option<Settings> {
        let lacks = |sources: &[Source]| !sources.iter().any(|one| options.sources.contains(one));
        let stalls = self.trigger_stall.is_some();
        let refusals = [
            (
                !self.trigger_kernel.is_empty() && lacks(&[Source::Kernels]),
                "--trigger-kernel needs kernels to be recorded\nhelp: add --kernel-trace\n",
            ),
            (
                !self.trigger_range.is_empty() && lacks(&[Source::Markers, Source::Kokkos]),
                "--trigger-range needs ranges to be recorded\nhelp: add --marker-trace\n",
            ),
            (
                stalls && lacks(&[Source::Kernels]),
                "--trigger-stall needs kernels to be recorded\nhelp: add --kernel-trace\n",
            ),
            (
                stalls && options.selection.when != When::default(),
                "--trigger-stall would take each pause in the recording for a stall\n\
                 help: leave out --range, --selected-regions and --collection-period\n",
            ),
        ];
        if let Some((_, message)) = refusals.iter().find(|(applies, _)| *applies) {
            clap::Error::raw(ErrorKind::ArgumentConflict, message).exit();
        }
        Some(Settings {
            length: self.keep_last?,
            room: self.keep_at_most.unwrap_or(DEFAULT_ROOM),
            triggers: Triggers {
                kernels: self.trigger_kernel.clone(),
                ranges: self.trigger_range.clone(),
                stall: self.trigger_stall,
            },
            most_snapshots: self.max_snapshots.unwrap_or(10),
        })
    }
}

pub fn announce(settings: &Settings) {
    let (length, pid) = (duration(settings.length), std::process::id());
    say(&format!(
        "Keeping the last {length}. For a snapshot: kill -USR1 {pid}\n"
    ));
}

/// Takes the signal if it asks for a snapshot, which it does only of a flight recorder.
pub fn takes(signal: Signal, recorder: &mut Recorder<TraceFile>) -> bool {
    let flight = recorder.sink().flight().filter(|_| signal == SIGNAL);
    flight
        .map(|flight| flight.request(SIGNAL.as_str(), now()))
        .is_some()
}

/// Writes one snapshot at a time, on a thread, so that the rings are emptied meanwhile.
/// Dropping it waits for that thread.
#[derive(Default)]
pub struct Snapshots {
    taken: u64,
    thread: Option<JoinHandle<()>>,
}

impl Snapshots {
    /// Starts on one if it is due, and says when to call again. A failure does not end the recording.
    pub fn tend(&mut self, recorder: &mut Recorder<TraceFile>) -> Option<Instant> {
        let is_due = recorder.sink().flight()?.is_due(now());
        if is_due && self.thread.as_ref().is_none_or(JoinHandle::is_finished) {
            self.start(recorder)
                .unwrap_or_else(|error| complain(&error));
        }
        Some(Instant::now() + LOOK_EVERY)
    }

    fn start(&mut self, recorder: &mut Recorder<TraceFile>) -> anyhow::Result<()> {
        let unfinished = recorder.unfinished();
        let place = recorder.sink().place().clone();
        let Some(flight) = recorder.sink().flight() else {
            return Ok(());
        };
        let mut snapshot = flight.snapshot(now())?;
        snapshot.unfinished = unfinished;
        self.taken += 1;
        let number = self.taken;
        self.thread = Some(spawn("snapshot", move || {
            let cause = snapshot.notes.first().map_or("", String::as_str);
            say(&format!("wavetap: {}\n", printable(cause)));
            match snapshot.save(&place, number) {
                Ok(path) => export::announce(&path),
                Err(error) => say(&format!(
                    "wavetap: the recording goes on, but a snapshot failed: {error}\n"
                )),
            }
        })?);
        Ok(())
    }
}

impl Drop for Snapshots {
    fn drop(&mut self) {
        self.thread.take().map(JoinHandle::join);
    }
}

pub fn length(text: &str) -> Result<u64, String> {
    Some(time(text)?)
        .filter(|&time| time > 0)
        .ok_or_else(|| "it must be more than 0".into())
}

fn limit(text: &str) -> Result<Limit, String> {
    let (pattern, limit) = text.rsplit_once('=').unwrap_or(("*", text));
    Ok(Limit {
        pattern: pattern.into(),
        time: time(limit)?,
    })
}

pub fn size(text: &str) -> Result<usize, String> {
    #[rustfmt::skip]
    const UNITS: [(&str, u64); 6] = [
        ("m", 1_000_000), ("mb", 1_000_000), ("mib", 1 << 20),
        ("g", 1_000_000_000), ("gb", 1_000_000_000), ("gib", 1 << 30),
    ];
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = UNITS
        .iter()
        .find(|(unit, _)| *unit == &text[number.len()..]);
    (number.trim().parse::<f64>().ok().zip(unit))
        .map(|(number, &(_, scale))| number * scale as f64)
        .filter(|bytes| (1e6..1e15).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or_else(|| {
            "not a size of 1MB or more\nhelp: give a number and MB, GB, MiB or GiB, as in 512MB"
                .into()
        })
}
