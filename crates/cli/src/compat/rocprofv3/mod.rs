//! `rocprofv3`. Its flags are the table in `wavetap_capture::grammar::flags`.

mod jobs;
mod passes;
mod ranks;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use wavetap_capture::grammar::flags::{self, Part};
use wavetap_capture::grammar::{Settings, Values};
use wavetap_capture::{environment, printable};
use wavetap_recorder::WhenFull;

use super::{Command, print, rocprof_attach};
use crate::{doctor, say};
pub(super) use jobs::read_text;

pub const COMMAND: Command = Command {
    name: "rocprofv3",
    about: "Trace a program, given after --, or a running process, named with -p",
    options,
    run,
    error_prefix: "[rocprofv3] Fatal error: ",
    usage_error: 2,
    helps_when_bare: true,
};

const APPLICATION: &str = "application";
const DOCTOR_FORMAT: &str = "format";

fn options(command: clap::Command) -> clap::Command {
    let version = Arg::new("version")
        .short('v')
        .long("version")
        .action(ArgAction::SetTrue)
        .help("Print the version");
    let application = Arg::new(APPLICATION)
        .value_name("PROGRAM")
        .help("The program and its arguments")
        .last(true)
        .num_args(0..)
        .value_parser(value_parser!(OsString));
    let format = Arg::new(DOCTOR_FORMAT)
        .long(DOCTOR_FORMAT)
        .value_parser(value_parser!(doctor::Format))
        .ignore_case(true)
        .requires("doctor")
        .hide(true);
    command
        .args(flags::all().iter().map(crate::flags::argument))
        .args([version, format, application])
        .after_help("The original's other flags are known too. Each is refused with the reason, or taken with a warning that it has no effect.")
}

fn run(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    if matches.get_flag("version") {
        print(&version());
        return Ok(ExitCode::SUCCESS);
    }
    let mut given = crate::flags::values(matches, flags::all().iter())?;
    let mut jobs = match given.text("input") {
        Some(path) => jobs::read(path.as_ref())?,
        None => vec![Values::default()],
    };
    let kind = given.text("input").map(|path| {
        if jobs::is_text(path.as_ref()) {
            "pmc"
        } else {
            "pass"
        }
    });
    given.remove("input");
    let groups = Vec::from_iter(
        matches
            .get_occurrences::<String>("pmc")
            .into_iter()
            .flatten(),
    );
    let is_repeated = groups.len() > 1;
    if let (true, Some(flag)) = (is_repeated, flags::named("pmc")) {
        // Each is another pass.
        given.remove("pmc");
        let mut passes = Vec::new();
        for group in groups {
            let mut counters = Values::default();
            counters
                .set(flag, &Vec::from_iter(group))
                .map_err(anyhow::Error::msg)?;
            for mut job in jobs.iter().cloned() {
                job.merge(&counters)?;
                passes.push(job);
            }
        }
        jobs = passes;
    }
    let counter_folders = kind.or(is_repeated.then_some("pass"));
    let mut warnings = Vec::new();
    for job in &mut jobs {
        let own = std::mem::replace(job, given.clone());
        job.merge(&own)?;
        warnings.extend(job.check_states()?);
    }
    warn_once(warnings);
    if jobs.iter().any(|job| job.is_on("doctor")) {
        let format = matches.get_one(DOCTOR_FORMAT).copied().unwrap_or_default();
        return doctor::run(doctor::Args {
            format,
            ..Default::default()
        });
    }

    if jobs.iter().any(|job| job.is_on("list-avail")) {
        print(&wavetap_capture::grammar::counter_list());
        return Ok(ExitCode::SUCCESS);
    }

    let application = Vec::from_iter(
        matches
            .get_many::<OsString>(APPLICATION)
            .into_iter()
            .flatten()
            .cloned(),
    );
    let attaches = jobs.iter().any(|job| job.text("pid").is_some());
    match (attaches, application.is_empty(), &*jobs) {
        (false, false, _) => passes::launch(jobs, &application, counter_folders),
        (true, true, [job]) => attach(job),
        (true, true, _) => bail!(
            "there are several jobs or --pmc options, and an attach makes one pass\nhelp: attach once for each job; one --pmc can take all counters"
        ),
        (true, false, _) => bail!(
            "there is both a program to launch and a process to attach to\nhelp: leave out -p, or the program"
        ),
        (false, true, _) => {
            bail!("no process to trace\nhelp: give a program after `--`, or a process's id with -p")
        }
    }
}

/// As the original does, it turns the flags into variables and goes on as `rocprof-attach`.
fn attach(given: &Values) -> anyhow::Result<ExitCode> {
    if let Some(flag) = given.asked().find(|flag| flag.is_in(Part::Launch)) {
        bail!(
            "--{} is for a launch, and cannot go with -p\nhelp: leave it out",
            flag.long
        );
    }
    ensure!(
        !given.is_on("collection-period"),
        "--collection-period cannot go with -p\nhelp: use --attach-duration-msec, or `wavetap attach -P`"
    );
    ensure!(
        !given.is_on("kokkos-trace"),
        wavetap_recorder::Error::KokkosNeedsLaunch
    );
    let pid = given
        .number("pid")
        .and_then(|pid| i32::try_from(pid).ok())
        .filter(|&pid| pid > 0);
    let args = rocprof_attach::Args {
        pid: Some(
            pid.context("that is not the id of a process\nhelp: give -p one that `ps` shows")?,
        ),
        attach_duration_msec: given.number("attach-duration-msec"),
        attach_children: given.text("attach-children").map(OsString::from),
        ..Default::default()
    };

    // The library repeats these steps, and tells their warnings. Here they fail before anything is printed.
    let (mut values, environment) = (given.clone(), environment());
    values.add_variables(&environment)?;
    Settings::new(&values, &environment, WhenFull::Drop)?;
    let variables = values.to_variables();
    show_variables(
        &values,
        variables
            .iter()
            .map(|(name, value)| (name.as_ref(), &**value)),
    );
    rocprof_attach::attach(args, variables)
}

fn show_variables<'a>(
    values: &Values,
    variables: impl Iterator<Item = (&'a std::ffi::OsStr, &'a std::ffi::OsStr)>,
) {
    if values.logs("env") {
        for (name, value) in variables {
            say(&format!(
                "{}\n",
                printable(&format!("{}={}", name.display(), value.display()))
            ));
        }
    }
}

fn warn(text: &str) {
    super::tell("[rocprofv3] Warning: ", text);
}

/// Several jobs may give the same warning.
fn warn_once(warnings: Vec<String>) {
    for (index, warning) in warnings.iter().enumerate() {
        if !warnings[..index].contains(warning) {
            warn(warning);
        }
    }
}

/// The original's keys, which scripts search for.
fn version() -> String {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let lines = [
        ("version", concat!(env!("CARGO_PKG_VERSION"), " (wavetap)")),
        ("git_revision", "unknown"),
        (
            "library_arch",
            &*format!("{}-linux-gnu", std::env::consts::ARCH),
        ),
        ("system_name", "Linux"),
        ("system_processor", std::env::consts::ARCH),
        ("system_version", release.trim()),
        ("compiler_id", "rustc"),
        ("compiler_version", "unknown"),
        ("rocm_version", "any"),
    ]
    .map(|(key, value)| format!("{key:>20}: {value}\n"));
    lines.concat()
}
