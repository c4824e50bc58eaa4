//! `rocprof`, the first version: its flags become rocprofv3's, and its files are `results.*`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use wavetap_capture::grammar::flags::{self, NO_COUNTERS, Refusal};
use wavetap_capture::grammar::{Settings, Values};
use wavetap_capture::naming::Subject;
use wavetap_capture::{Place, TraceFile, environment};
use wavetap_formats::{Source, legacy};
use wavetap_recorder::{Recorder, When, WhenFull};

use self::Effect::{Moot, Own, Refused, Sets};
use super::{Command, ON_VIRTUAL_GPU, print, rocprofv3, tell};
use crate::launch::{self, Launcher};
use crate::{export, say, signals, summary};

pub const COMMAND: Command = Command {
    name: "rocprof",
    about: "Trace a program, and write results.csv, results.stats.csv and results.json",
    options,
    run,
    error_prefix: "rocprof: Error: ",
    usage_error: 1,
    helps_when_bare: true,
};

const APPLICATION: &str = "application";
const ON_OFF: &str = "on|off";

#[derive(Clone, Copy)]
pub enum Effect {
    /// Turns on these flags of rocprofv3. The text is the help.
    Sets(&'static [&'static str], &'static str),
    /// It has code of its own below, or asks for what always holds.
    Own(&'static str),
    Moot(&'static str),
    Refused(Refusal),
}

const NO_CONTEXTS: Effect = Moot("it tunes the collection of counters");

/// The name, what its value is called if it has one, and the effect. Kernels are always traced.
#[rustfmt::skip]
pub const FLAGS: &[(&str, &str, Effect)] = &[
    ("stats", "", Own("Write kernel statistics, as wavetap always does")),
    ("hip-trace", "", Sets(&["hip-trace", "memory-copy-trace"], "Trace HIP calls and copies")),
    ("hsa-trace", "", Sets(&["hsa-trace", "memory-copy-trace"], "Trace HSA calls and copies")),
    ("sys-trace", "", Sets(&["hip-trace", "hsa-trace", "memory-copy-trace"], "Trace HIP and HSA calls, and copies")),
    ("roctx-trace", "", Sets(&["marker-trace"], "Trace ROCTx markers and ranges")),
    ("roctx-rename", "", Sets(&["kernel-rename"], "Name each kernel after the ROCTx range that launched it")),
    ("basenames", ON_OFF, Sets(&["truncate-kernels"], "Name kernels by the bare function name [default: off]")),
    ("timestamp", ON_OFF, Own("The time columns, which wavetap always writes")),
    ("o", "FILE.csv", Own("The base of the results' names [default: results.csv, or that of -i]")),
    ("d", "DIR", Own("The folder for the .wavetap file [default: that of the results]")),
    ("i", "FILE.txt", Own("An input file, which may name no counter or filter")),
    ("trace-start", ON_OFF, Own("With off, record nothing until roctracer_start or roctxProfilerResume [default: on]")),
    ("trace-period", "DELAY:LENGTH:RATE", Own("After DELAY, record for LENGTH once in each RATE. Each ends in m, s, ms or us")),
    ("verbose", "", Own("Show the same options as a job file for rocprofv3")),
    ("version", "", Own("Print the version")),
    ("t", "DIR", Moot("records go straight to the .wavetap file")),
    ("flush-rate", "TIME", Moot("wavetap flushes the trace once a second")),
    ("obj-tracking", ON_OFF, Moot("wavetap always knows the kernels' names")),
    ("parallel-kernels", "", Own("Let kernels overlap, as wavetap always does")),
    ("merge-traces", "", Refused(Refusal { reason: "wavetap does not merge rocprof's raw folders", nearest: "one run of rocprof puts all of the program's processes in the same results" })),
    ("tool-version", "N", Moot("wavetap uses neither of the original's tools")),
    ("cmd-qts", ON_OFF, Moot("the program's words are passed on as they are, with no shell")),
    ("ctx-wait", ON_OFF, NO_CONTEXTS),
    ("ctx-limit", "N", NO_CONTEXTS),
    ("heartbeat", "SECONDS", NO_CONTEXTS),
    ("m", "FILE", Refused(NO_COUNTERS)),
    ("list-basic", "", Refused(NO_COUNTERS)),
    ("list-derived", "", Refused(NO_COUNTERS)),
];

pub fn spelled(name: &str) -> String {
    format!("{}{name}", if name.len() == 1 { "-" } else { "--" })
}

fn options(command: clap::Command) -> clap::Command {
    let flags = FLAGS.iter().map(|&(name, value, effect)| {
        let arg = match name.parse::<char>() {
            Ok(letter) => Arg::new(name).short(letter),
            Err(_) => Arg::new(name).long(name),
        };
        let arg = match value {
            "" => arg.action(ArgAction::SetTrue),
            ON_OFF => arg
                .value_name(value)
                .value_parser(["on", "off"])
                .hide_possible_values(true)
                .ignore_case(true),
            _ => arg.value_name(value),
        };
        match effect {
            Sets(_, help) | Own(help) => arg.help(help),
            Moot(_) | Refused(_) => arg.hide(true),
        }
    });
    let application = Arg::new(APPLICATION)
        .value_name("PROGRAM")
        .help("The program and its arguments")
        .num_args(1..)
        .trailing_var_arg(true)
        .value_parser(value_parser!(OsString));
    command.args(flags).arg(application)
}

fn run(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let text = |name: &str| {
        let is_given = matches.value_source(name) == Some(ValueSource::CommandLine);
        matches.get_raw(name).filter(|_| is_given)?.next()?.to_str()
    };
    if text("version").is_some() {
        print(concat!(
            "rocprof (wavetap) ",
            env!("CARGO_PKG_VERSION"),
            "\n"
        ));
        return Ok(ExitCode::SUCCESS);
    }
    let values = values(&text)?;
    text("i").map(check_input).transpose()?;
    let results = match (text("o"), text("i")) {
        (Some(name), _) => name
            .strip_suffix(".csv")
            .filter(|base| !base.is_empty() && !base.ends_with('/'))
            .with_context(|| {
                format!("the output file {name:?} must be NAME.csv\nhelp: for example, -o run1.csv")
            })?
            .into(),
        (None, Some(input)) => Path::new(input).with_extension(""),
        (None, None) => PathBuf::from("results"),
    };
    let application = Vec::from_iter(
        matches
            .get_many::<OsString>(APPLICATION)
            .into_iter()
            .flatten()
            .cloned(),
    );
    ensure!(
        !application.is_empty(),
        "no program to run\nhelp: for example, `rocprof --hsa-trace --stats ./app`"
    );
    if text("verbose").is_some() {
        say(&values.to_job_file());
    }

    let mut settings = Settings::new(&values, &environment(), WhenFull::Wait)?;
    if text("trace-period").is_none() {
        let started = !text("trace-start").is_some_and(|word| word.eq_ignore_ascii_case("off"));
        settings.options.selection.when = When::Roctracer { started };
    }
    let folder = results.parent().unwrap_or(".".as_ref());
    let trace = Place {
        folder: text("d").map_or(folder, Path::new).into(),
        prefix: results
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
    };
    std::fs::create_dir_all(folder).map_err(|error| {
        anyhow!("cannot create the folder {folder:?}: {error}\nhelp: name another with -o")
    })?;

    let mut command = launch::command(&application)?;
    launch::warn_if_there_is_no_gpu(command.get_program(), ON_VIRTUAL_GPU);
    signals::kill_with_us(&mut command);
    let subject = Subject::to_launch(&application);
    let (existing, place) = (settings.naming.existing(&subject), |_: &Subject| {
        Ok(trace.clone())
    });
    let ended = Launcher::new()?
        .prepare(command, &settings.options, &subject, existing, &place)?
        .run()?;
    let conclude = |recorder: Recorder<TraceFile>| {
        let (claim, totals) = TraceFile::finish(recorder)?;
        let (trace, options) = (claim.place.path(), &settings.outputs.options);
        let files = legacy::write(&Source::open(&trace)?, folder, &claim.place.prefix, options);
        say(&format!("\n{}\n", summary::render(&totals)));
        [trace]
            .iter()
            .chain(files.iter().flatten())
            .for_each(|path| export::announce(path));
        Ok(files.map(drop)?)
    };
    Ok(launch::end_as(
        ended.conclude(conclude, |error| COMMAND.complain(error))?,
    ))
}

fn values<'a>(text: &impl Fn(&'static str) -> Option<&'a str>) -> anyhow::Result<Values> {
    let mut values = Values::default();
    let mut set = |long: &str, words: &[&str]| {
        let flag = flags::named(long).with_context(|| format!("there is no --{long}"))?;
        values.set(flag, words).map_err(anyhow::Error::msg)
    };
    let is_off = |name| text(name).is_some_and(|word| word.eq_ignore_ascii_case("off"));
    set("kernel-trace", &["on"])?;
    set("output-file", &["results"])?;
    for &(name, _, effect) in FLAGS.iter().filter(|(name, ..)| text(name).is_some()) {
        match effect {
            Sets(longs, _) if !is_off(name) => {
                longs.iter().try_for_each(|long| set(long, &["on"]))?
            }
            Sets(..) | Own(_) => {}
            Moot(reason) => warn(&format!("{} has no effect: {reason}", spelled(name))),
            Refused(Refusal { reason, nearest }) => bail!(
                "cannot honour {}: {reason}\nhelp: {}",
                spelled(name),
                for_rocprof(nearest)
            ),
        }
    }
    if is_off("timestamp") {
        warn("--timestamp off has no effect: the time columns are always written");
    }
    if is_off("trace-start") {
        ensure!(
            text("trace-period").is_none(),
            "--trace-start off and --trace-period each choose when to record\nhelp: give only one of them"
        );
    }
    if let Some(period) = text("trace-period") {
        let [first, rest] = periods(period).with_context(|| {
            format!("{period:?} is not a trace period\nhelp: give DELAY:LENGTH:RATE, such as 10s:500ms:2s, with LENGTH above 0 and at most RATE")
        })?;
        set("collection-period", &[&first, &rest])?;
        set("collection-period-unit", &["usec"])?;
    }
    Ok(values)
}

/// rocprof always traces kernels, and has no flag for it.
pub fn for_rocprof(nearest: &str) -> &str {
    nearest.trim_start_matches("--kernel-trace ")
}

fn warn(text: &str) {
    tell("rocprof: Warning: ", text);
}

/// The first window and all later ones, as rocprofv3's periods in microseconds.
fn periods(period: &str) -> Option<[String; 2]> {
    let time = |text: &str| {
        let units = [
            ("us", 1),
            ("ms", 1_000),
            ("s", 1_000_000),
            ("m", 60_000_000),
        ];
        let (number, unit) = units
            .iter()
            .find_map(|(name, unit)| Some((text.strip_suffix(name)?, *unit)))?;
        number.parse::<u64>().ok()?.checked_mul(unit)
    };
    let [delay, length, rate] = period
        .split(':')
        .map(time)
        .collect::<Option<Vec<_>>>()?
        .try_into()
        .ok()?;
    let gap = rate.checked_sub(length).filter(|_| length > 0)?;
    Some([format!("{delay}:{length}:1"), format!("{gap}:{length}:0")])
}

/// The original's input file names counters, and filters. Scripts also pass one that names none.
fn check_input(path: &str) -> anyhow::Result<()> {
    let Refusal { reason, nearest } = NO_COUNTERS;
    let extension = Path::new(path).extension().unwrap_or_default();
    ensure!(
        extension.eq_ignore_ascii_case("txt"),
        "cannot honour -i {path:?}: only a .txt file is read, since {reason}\nhelp: leave out -i; {}",
        for_rocprof(nearest)
    );
    for (number, line) in (1..).zip(rocprofv3::read_text(path.as_ref())?.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.split_once(':').unwrap_or(("", line)) {
            (_, "") => {}
            (key, _) if key.trim().eq_ignore_ascii_case("pmc") => {
                bail!(
                    "cannot honour line {number} of {path:?}: {reason}\nhelp: leave out -i; {}",
                    for_rocprof(nearest)
                )
            }
            _ => bail!(
                "cannot honour line {number} of {path:?}: wavetap does not filter what it traces by an input file\nhelp: remove the line, and filter the results"
            ),
        }
    }
    Ok(())
}

#[test]
fn a_trace_period_starts_a_window_once_in_each_rate() {
    assert_eq!(
        periods("1m:500ms:2s").unwrap(),
        ["60000000:500000:1", "1500000:500000:0"]
    );
    for bad in ["1:2:3", "1s:3s:2s", "1s:0us:1s", "1s:1s", "1h:1s:1s"] {
        assert_eq!(periods(bad), None, "{bad}");
    }
}
