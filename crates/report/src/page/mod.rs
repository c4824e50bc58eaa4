//! A report as one page that needs no network.
//!
//! The page is a fixed text around one block of JSON, from which its scripts draw everything. They
//! put names into the page only as text.

mod flame;
mod probes;

use std::collections::BTreeMap;

use serde::Serialize;
use wavetap_analysis::{
    Durations, Lane, Options, Profile, Subject, Timeline, cut_middle, short_name,
};

use crate::document::{self, SHORT_NAME_WIDTH};
use crate::summary::{self, direction_name};
use crate::{Document, advice};

const SCRIPTS: [&str; 6] = [
    include_str!("text.js"),
    include_str!("tables.js"),
    include_str!("timeline.js"),
    include_str!("flame.js"),
    include_str!("probes.js"),
    include_str!("page.js"),
];
const BINS: usize = 1000;
const SLICES: usize = 150_000;
const HISTOGRAM_BINS: usize = 32;
const MAX_CHARTS: usize = 64;
const MAX_ROWS: usize = 1000;
const MAX_NAME: usize = 2000;

#[derive(Serialize)]
struct Data {
    report: Document,
    filter: String,
    headline: String,
    remarks: Vec<String>,
    /// Of a job's ranks.
    verdict: Option<String>,
    caveats: String,
    /// By table: how many rows it has in all, and a histogram for each that is shown.
    tables: BTreeMap<&'static str, (usize, Vec<Vec<u64>>)>,
    /// For each GPU, the thousandths of each stretch that kernels and copies took.
    usage: Vec<Vec<[u64; 2]>>,
    bin_ns: u64,
    flames: Vec<flame::Flame>,
    /// For each probed kernel.
    overviews: Vec<String>,
    lanes: Vec<Track>,
    /// The names of slices.
    names: Vec<String>,
    resolution_ns: u64,
}

#[derive(Serialize)]
struct Track {
    label: String,
    /// Five numbers for each: its start less the last one's, its length, its name, how many events
    /// it holds, and the percentage of it that they fill.
    slices: Vec<u64>,
}

/// What a profile must have been made with to fill a page.
pub fn options(options: Options) -> Options {
    Options {
        bins: BINS,
        slices: Some(SLICES),
        ..options
    }
}

pub fn render(profile: &Profile, mut report: Document, filter: &str) -> serde_json::Result<String> {
    let tables = tables(profile);
    let flames = flame::all(&report);
    bound(&mut report);
    let bin_ns = report.wall_ns.div_ceil(BINS as u64).max(1);
    let thousandths = |time: u64| (time as f64 * 1000.0 / bin_ns as f64).ceil() as u64;
    let usage = profile.gpus.iter().filter_map(|(_, usage)| usage.as_ref());
    let usage = usage
        .take(MAX_CHARTS)
        .map(|usage| Vec::from_iter(usage.over_time.iter().map(|bin| bin.map(thousandths))));
    let (lanes, names) = tracks(profile);
    let timeline = profile.timeline.as_ref();
    let data = Data {
        overviews: probes::bound(&mut report.probes),
        verdict: report.job.as_ref().map(|job| job.verdict()),
        report,
        filter: filter.into(),
        headline: summary::headline(&profile.summary, !filter.is_empty()),
        remarks: advice::remarks(profile),
        caveats: summary::running::render(&profile.summary, 5)
            + &summary::caveats(&profile.summary),
        tables,
        usage: usage.collect(),
        bin_ns,
        flames,
        lanes,
        names,
        resolution_ns: timeline.map_or(0, |timeline| timeline.resolution),
    };
    // With no `<`, nothing in the data can end its element or begin a comment.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    Ok(format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        data = data,
        script = SCRIPTS.join("\n"),
    ))
}

/// In the order of the document's lists.
fn tables(profile: &Profile) -> BTreeMap<&'static str, (usize, Vec<Vec<u64>>)> {
    fn table<T>(rows: Vec<&T>, of: fn(&T) -> &Durations) -> (usize, Vec<Vec<u64>>) {
        let shown = rows.iter().take(MAX_ROWS);
        (
            rows.len(),
            Vec::from_iter(shown.map(|row| of(row).histogram(HISTOGRAM_BINS))),
        )
    }
    BTreeMap::from([
        (
            "kernels",
            table(profile.kernels.ranked(), |row| &row.durations),
        ),
        (
            "functions",
            table(profile.calls.ranked(), |row| &row.durations),
        ),
        (
            "ranges",
            table(document::ranked_ranges(profile), |row| &row.host),
        ),
    ])
}

fn bound(report: &mut Document) {
    (report.frames, report.stacks) = Default::default();
    report.kernels.truncate(MAX_ROWS);
    report.functions.truncate(MAX_ROWS);
    report.ranges.truncate(MAX_ROWS);
    report.processes.truncate(MAX_ROWS);
    let kernels = report.kernels.iter_mut().map(|row| &mut row.name);
    let functions = report.functions.iter_mut().map(|row| &mut row.name);
    for name in kernels
        .chain(functions)
        .chain(report.ranges.iter_mut().map(|row| &mut row.name))
    {
        *name = cut_middle(name, MAX_NAME);
    }
}

fn tracks(profile: &Profile) -> (Vec<Track>, Vec<String>) {
    let (mut indexes, mut names) = (BTreeMap::new(), Vec::new());
    let mut lanes = Vec::from_iter(profile.timeline.iter().flat_map(|timeline| &timeline.lanes));
    // A thread's calls go beneath its ranges.
    lanes.sort_by_key(|(lane, _)| match **lane {
        Lane::Stream { gpu, .. } | Lane::OtherStreams { gpu } => (gpu, None),
        Lane::Thread { thread, depth } => {
            (usize::MAX - 1, Some((thread, depth.unwrap_or(usize::MAX))))
        }
        Lane::OtherThreads => (usize::MAX, None),
    });
    let tracks = lanes.into_iter().map(|(lane, slices)| {
        let (mut numbers, mut last) = (Vec::new(), profile.window.start);
        for slice in slices {
            let name = *indexes.entry(slice.subject).or_insert_with(|| {
                names.push(name_of(profile, slice.subject));
                names.len() as u64 - 1
            });
            let (start, length) = (slice.start.max(last), slice.end - slice.start);
            let filled = (slice.busy as f64 * 100.0 / length.max(1) as f64).min(100.0);
            numbers.extend([start - last, length, name, slice.events, filled as u64]);
            last = start;
        }
        Track {
            label: label_of(profile, *lane),
            slices: numbers,
        }
    });
    (tracks.collect(), names)
}

fn name_of(profile: &Profile, subject: Subject) -> String {
    let cut = |name| cut_middle(name, SHORT_NAME_WIDTH);
    match subject {
        Subject::Kernel(row) => {
            short_name(&profile.kernels.rows()[row as usize].name, SHORT_NAME_WIDTH)
        }
        Subject::Copy(direction) => direction_name(direction).into(),
        Subject::Call(row) => cut(&profile.calls.rows()[row as usize].name),
        Subject::Range(row) => cut(&profile.ranges[row as usize].name),
    }
}

fn label_of(profile: &Profile, lane: Lane) -> String {
    let definitions = profile.summary.definitions();
    let several = profile.summary.active_processes().len() > 1;
    let (process, label) = match lane {
        Lane::OtherStreams {
            gpu: Timeline::LAST_GPU,
        } => return "Further GPUs".into(),
        Lane::OtherStreams { gpu } => return format!("GPU {gpu} other streams"),
        Lane::OtherThreads => return "Other threads".into(),
        Lane::Stream {
            gpu,
            process,
            stream,
        } => match definitions.stream_name(process, stream) {
            Some(name) => (process, format!("GPU {gpu} {name}")),
            None => (process, format!("GPU {gpu} stream {stream}")),
        },
        Lane::Thread { thread, depth } => {
            let what = depth.map_or("calls", |_| "ranges");
            (thread.process, format!("Thread {} {what}", thread.tid))
        }
    };
    match document::pid(definitions, process).filter(|_| several) {
        Some(pid) => format!("{}, pid {pid}", cut_middle(&label, SHORT_NAME_WIDTH)),
        None => cut_middle(&label, SHORT_NAME_WIDTH),
    }
}
