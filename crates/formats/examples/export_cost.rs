//! Measures each export of a made-up trace, and of one a tenth as long: `export_cost [EVENTS]`.
//!
//! It fails if an export takes 200 MB, or if ten times the events take over 15 times as long.

use std::error::Error;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use wavetap_formats::{ExportOptions, Source, chrome, csv, json, legacy, otf2, pftrace, rocpd};
use wavetap_trace::*;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FORMATS: [&str; 7] = [
    "csv", "pftrace", "chrome", "json", "rocpd", "otf2", "rocprof",
];
/// In a step of the made-up program.
const EVENTS_PER_STEP: u64 = 10;

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    if let [format, trace, folder] = &words[..] {
        return export(format, trace.as_ref(), folder.as_ref());
    }
    let events = words.first().map_or(Ok(10_000_000), |text| text.parse())?;
    let folder = tempfile::tempdir_in(".")?;
    let [short, long] = ["short", "long"].map(|name| folder.path().join(name));
    make_trace(&short, events / 10)?;
    make_trace(&long, events)?;
    let mut failed = Vec::new();
    for format in FORMATS {
        let ([tenth, ..], [seconds, memory, size]) =
            (measure(format, &short)?, measure(format, &long)?);
        let ratio = seconds / tenth;
        println!(
            "{format}: {seconds:.1} s ({ratio:.1} times a tenth), {memory:.0} MB of memory, {size:.0} MB written"
        );
        failed.extend((memory >= 200.0 || ratio > 15.0).then_some(format));
    }
    failed
        .is_empty()
        .then_some(())
        .ok_or_else(|| format!("over the limits: {failed:?}").into())
}

/// Exports in a process of its own. Returns its CPU seconds, its peak memory and its files' size.
fn measure(format: &str, trace: &Path) -> Result<[f64; 3]> {
    let folder = tempfile::tempdir_in(".")?;
    let output = Command::new(std::env::current_exe()?)
        .arg(format)
        .args([trace, folder.path()])
        .output()?;
    let text = String::from_utf8(output.stdout)?;
    let (nanoseconds, kibibytes) = text
        .trim()
        .split_once(' ')
        .ok_or(String::from_utf8(output.stderr)?)?;
    Ok([
        nanoseconds.parse::<f64>()? / 1e9,
        kibibytes.parse::<f64>()? * 1024.0 / 1e6,
        size(folder.path())? as f64 / 1e6,
    ])
}

fn size(path: &Path) -> Result<u64> {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| size(&entry?.path())).sum(),
        Err(_) => Ok(path.metadata()?.len()),
    }
}

fn export(format: &str, trace: &Path, folder: &Path) -> Result<()> {
    let (source, mut options) = (&Source::open(trace)?, ExportOptions::default());
    options.stats = true;
    match format {
        "csv" => csv::write(source, folder, "p", &options).map(drop),
        "pftrace" => pftrace::write(source, folder, "p", &options).map(drop),
        "chrome" => chrome::write(source, folder, "p", &options).map(drop),
        "json" => json::write(source, folder, "p", &options).map(drop),
        "rocpd" => rocpd::write(source, folder, "p", &options).map(drop),
        "otf2" => otf2::write(source, folder, "p", &options).map(drop),
        _ => legacy::write(source, folder, "p", &options).map(drop),
    }?;
    let (times, status) = (
        fs::read_to_string("/proc/self/schedstat")?,
        fs::read_to_string("/proc/self/status")?,
    );
    let peak = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:")
        .nth(1);
    println!(
        "{} {}",
        times.split(' ').next().unwrap_or_default(),
        peak.unwrap_or_default()
    );
    Ok(())
}

/// Each step has five calls, two kernels, a copy, an allocation, and a range with a name of its own.
fn make_trace(path: &Path, events: u64) -> Result<()> {
    let mut writer = Writer::new(File::create(path)?);
    for (id, (domain, name)) in (0..).map(FunctionId).zip([
        (domain::HIP_RUNTIME, "hipLaunchKernel"),
        (domain::MARKER, "roctxThreadRangeA"),
    ]) {
        writer.write(&Record::Function(Function {
            id,
            domain: domain.into(),
            name: name.into(),
            parameters: Vec::new(),
        }))?;
    }
    writer.write(&Record::Kernel(Kernel {
        symbol: "_Z5scalePfi.kd".into(),
        ..Kernel::default()
    }))?;
    for step in 0..events / EVENTS_PER_STEP {
        let (tid, time, id) = (
            100 + step as u32 % 4,
            (1 << 46) + step * 50_000,
            step * 6 + 1,
        );
        let call = |index| Call {
            tid,
            correlation: id + index,
            start: time + index * 5000,
            end: time + index * 5000 + 3000,
            ..Call::default()
        };
        let origin = |index| Origin {
            tid,
            correlation: id + index,
            function: Some(FunctionId(0)),
            stream: tid - 99,
            submitted: call(index).start + 1000,
            ..Origin::default()
        };
        let timing = |index| Timing::Timed {
            start: call(index).end,
            end: call(index).end + 4000,
        };
        let dispatch = |index| {
            Record::Dispatch(Dispatch {
                origin: origin(index),
                timing: timing(index),
                id: step * 2 + index,
                queue: 1,
                ..Dispatch::default()
            })
        };
        let range = Call {
            function: FunctionId(1),
            end: time + 40_000,
            ..call(0)
        };
        let others = [
            dispatch(1),
            dispatch(2),
            Record::Copy(MemoryCopy {
                origin: origin(3),
                timing: timing(3),
                bytes: 4096,
                ..MemoryCopy::default()
            }),
            Record::Allocation(Allocation {
                origin: origin(4),
                end: call(4).end,
                operation: MemoryOperation::Allocate,
                agent: Some(AgentId(0)),
                bytes: 64,
                ..Allocation::default()
            }),
            Record::Span(Span {
                call: range,
                name: format!("step {step}"),
                shape: Shape::Nested,
                values: Vec::new(),
            }),
        ];
        for record in (1..=5).map(call).map(Record::Call).chain(others) {
            writer.write(&record)?;
        }
    }
    Ok(writer.finish().map(drop)?)
}
