//! `rocprofv3`: its flags to variables, and then `rocprof-attach`.

mod flags;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use wavetap_capture::Format;
use wavetap_capture::switches::{OPENMP, OPENMP_VARIABLE, SWITCHES};

use crate::tracing::openmp;

use super::sys::Variables;
use super::{Command, pid_parser, rocprof_attach, variable};
use flags::{Effect, Flag, Value};

pub const COMMAND: Command = Command {
    name: "rocprofv3",
    about: "Trace a running process, named with -p",
    options,
    run,
    error_prefix: "[rocprofv3] Fatal error: ",
    usage_error: 2,
    helps_when_bare: true,
};

const APPLICATION: &str = "application";

fn options(command: clap::Command) -> clap::Command {
    let switches = SWITCHES.iter().map(|switch| {
        let arg = Arg::new(switch.long)
            .long(switch.long)
            .short(switch.short)
            .help(switch.help);
        let arg = openmp::with_words(taking(arg, Value::Bool).help_heading("What to record"));
        if switch.long == OPENMP {
            arg.num_args(0..)
        } else {
            arg
        }
    });
    let version = Arg::new("version")
        .short('v')
        .long("version")
        .action(ArgAction::Version)
        .help("Print version");
    let application = Arg::new(APPLICATION)
        .last(true)
        .num_args(0..)
        .value_parser(value_parser!(OsString))
        .hide(true);
    let command = command
        .version(concat!("(wavetap) ", env!("CARGO_PKG_VERSION")))
        .disable_version_flag(true);
    command
        .args(flags::all().map(argument))
        .args([version, application])
        .args(switches)
}

fn argument(flag: Flag) -> Arg {
    let mut arg = Arg::new(flag.names[0]).long(flag.names[0]);
    for name in &flag.names[1..] {
        arg = match name.parse::<char>() {
            Ok(letter) => arg.short(letter),
            Err(_) => arg.visible_alias(name),
        };
    }
    match flag.effect {
        Effect::Variable(_, help) | Effect::Attach(help) => taking(arg, flag.value).help(help),
        Effect::Refused(_) => taking(arg, flag.value).hide(true),
    }
}

fn taking(arg: Arg, value: Value) -> Arg {
    match value {
        Value::Bool => arg
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .num_args(0..=1)
            .default_missing_value("true"),
        Value::Text => arg
            .value_name("TEXT")
            .value_parser(NonEmptyStringValueParser::new()),
        Value::Number => arg.value_name("N").value_parser(value_parser!(u64)),
        Value::Pid => arg.value_name("PID").value_parser(pid_parser()),
        Value::Formats => arg
            .value_name("FORMAT")
            .value_parser(str::parse::<Format>)
            .num_args(1..)
            .action(ArgAction::Append),
        Value::Words => arg.num_args(0..).action(ArgAction::Append),
    }
}

fn run(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let variables = variables(matches)?;
    ensure!(
        !matches.contains_id(APPLICATION),
        "this version of wavetap cannot launch a program as rocprofv3\nhelp: use `wavetap record -- PROGRAM`, which takes the same tracing flags"
    );
    let Some(&pid) = matches.get_one("pid") else {
        bail!("no process to trace\nhelp: give its id with -p");
    };
    if matches.get_one("kokkos-trace") == Some(&true) {
        bail!(wavetap_recorder::Error::KokkosNeedsLaunch);
    }
    let args = rocprof_attach::Args {
        pid: Some(pid),
        attach_duration_msec: matches.get_one("attach-duration-msec").copied(),
        attach_children: matches
            .get_one::<bool>("attach-children")
            .map(|on| on.to_string().into()),
        ..Default::default()
    };
    rocprof_attach::attach(args, variables)
}

/// A flag wins over the caller's variable, except that `-f` adds to it.
fn variables(matches: &ArgMatches) -> anyhow::Result<Variables> {
    let bit = |&on: &bool| OsString::from(if on { "1" } else { "0" });
    let mut variables = Variables::new();
    for Flag {
        names,
        value,
        effect,
    } in flags::all().filter(|flag| matches.contains_id(flag.names[0]))
    {
        let long = names[0];
        let words = matches
            .get_raw(long)
            .into_iter()
            .flatten()
            .map(OsString::from);
        match (effect, value) {
            (Effect::Attach(_), _) => {}
            (Effect::Refused(_), Value::Bool) if matches.get_one(long) == Some(&false) => {}
            (Effect::Refused(reason), _) => bail!(
                "cannot honour --{long}: {reason}\nhelp: leave it out; --help lists the options that work"
            ),
            (Effect::Variable(name, _), Value::Bool) => {
                variables.extend(matches.get_one(long).map(|on| (name, bit(on))))
            }
            (Effect::Variable(name, _), Value::Formats) => variables.push((
                name,
                Vec::from_iter(variable(name).into_iter().chain(words)).join(",".as_ref()),
            )),
            (Effect::Variable(name, _), _) => variables.extend(words.map(|word| (name, word))),
        }
    }
    let kinds = openmp::words(matches);
    ensure!(
        matches
            .get_raw(OPENMP)
            .is_none_or(|values| values.len() <= kinds.len().max(1)),
        "--{OPENMP} has a BOOL among other words\nhelp: give it one BOOL, or only kinds of event"
    );
    if !kinds.is_empty() {
        variables.push((OPENMP_VARIABLE, kinds.join(",").into()));
    }
    // Each source has a variable, which the narrowest switch that was given for it decides.
    for own in SWITCHES {
        let mut covering = SWITCHES.iter().rev().filter(|switch| {
            own.sources
                .iter()
                .all(|source| switch.sources.contains(source))
        });
        variables.extend(
            own.variable.zip(
                covering
                    .find_map(|switch| matches.get_one(switch.long))
                    .map(bit),
            ),
        );
    }
    Ok(variables)
}

#[test]
fn flags_become_variables() {
    let line = "rocprofv3 --hsa-trace --hsa-amd-trace off --kernel-trace=No --rccl-trace false -d out -f CSV pftrace -o a -o b";
    let parser = options(clap::Command::new("rocprofv3")).args_override_self(true);
    let variables = variables(&parser.get_matches_from(line.split(' '))).unwrap();
    let variables = variables
        .iter()
        .map(|(name, value)| format!("{}={}", &name["ROCPROF_".len()..], value.display()));
    assert_eq!(
        Vec::from_iter(variables).join(" "),
        "OUTPUT_PATH=out OUTPUT_FILE_NAME=b OUTPUT_FORMAT=CSV,pftrace RCCL_API_TRACE=0 KERNEL_TRACE=0 HSA_CORE_API_TRACE=1 HSA_AMD_EXT_API_TRACE=0"
    );
}
