//! `rocprof-attach`, which is also the second half of `rocprofv3 -p`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args as _, FromArgMatches};

use super::sys::{RocAttach, Variables};
use super::waiting::{Reason, Waiter, Watched};
use super::{Command, is_false, pid_parser, print, variable};
use crate::ending;

pub const COMMAND: Command = Command {
    name: "rocprof-attach",
    about: "Attach a tool library, or a recording, to a running process",
    options: Args::augment_args,
    run: |matches| attach(Args::from_arg_matches(matches)?, Vec::new()),
    error_prefix: "rocprof-attach: ERROR: ",
    usage_error: 2,
    helps_when_bare: false,
};

pub const TOOL_VARIABLE: &str = "ROCPROF_ATTACH_TOOL_LIBRARY";

#[derive(clap::Args, Default)]
pub struct Args {
    /// The id of the process [default: $ROCPROF_ATTACH_PID]
    #[arg(short, long, visible_alias = "attach", value_parser = pid_parser())]
    pub pid: Option<i32>,

    /// Tool libraries to run in it, with `:` between them. With none, wavetap records as the
    /// ROCPROF_* variables say [default: $ROCPROF_ATTACH_TOOL_LIBRARY]
    #[arg(short = 't', long, value_name = "LIBRARIES")]
    pub attach_tool_library: Option<OsString>,

    /// Detach after this many milliseconds, and do not read the input [default: $ROCPROF_ATTACH_DURATION]
    #[arg(short = 'd', long, value_name = "MSEC")]
    pub attach_duration_msec: Option<u64>,

    /// 0, false, no or off leaves its descendants alone [default: $ROCPROF_ATTACH_CHILDREN, or true]
    #[arg(long, value_name = "VALUE")]
    pub attach_children: Option<OsString>,

    /// The ROCAttach library to call [default: $ROCPROF_ATTACH_LIBRARY, or wavetap's own]
    #[arg(long, value_name = "PATH")]
    pub attach_library: Option<PathBuf>,

    /// The tool libraries to use if no others are named
    #[arg(long, hide = true)]
    pub fallback_tool_library: Option<OsString>,
}

pub fn attach(args: Args, mut variables: Variables) -> anyhow::Result<ExitCode> {
    let pid = or_variable(args.pid, "ROCPROF_ATTACH_PID")?
        .context("no process to attach to\nhelp: give its id with -p")?;
    let duration = or_variable(args.attach_duration_msec, "ROCPROF_ATTACH_DURATION")?;
    let children = args.attach_children.or(variable("ROCPROF_ATTACH_CHILDREN"));
    let tools = args
        .attach_tool_library
        .or(variable(TOOL_VARIABLE))
        .or(args.fallback_tool_library);
    variables.extend(tools.map(|tools| (TOOL_VARIABLE, tools)));

    let signals = ending::signals()?;
    let path = args
        .attach_library
        .or(variable("ROCPROF_ATTACH_LIBRARY").map(PathBuf::from));
    let library = RocAttach::load(
        path,
        !children.is_some_and(|value| is_false(&value)),
        variables,
    )?;
    let (shown, process) = (library.path.display(), Watched::new(pid));

    print(&format!("Attaching to PID {pid} using library {shown}\n"));
    let status = (library.attach)(pid);
    ensure!(
        status == 0,
        "Calling attach in {shown} returned non-zero status {status}"
    );
    print(&format!(
        "Attaching to PID {pid} using library {shown} :: success\n"
    ));

    let waiter = Waiter::new(signals, duration.map(Duration::from_millis));
    print(
        &duration.map_or("Press Enter to detach...".into(), |duration| {
            format!("Attaching for {duration} msec...\n\n")
        }),
    );
    let reason = waiter.wait([&process]);
    match reason {
        Ok(Reason::Signal(signal)) => print(&format!("\nCaught signal {signal}\n")),
        Ok(Reason::Exited(_)) => print(&format!("\nrocprof-attach: PID {pid} has exited\n")),
        _ => {}
    }

    print("Detaching. Please wait, this can take up to 1-2 minutes\n");
    let status = (library.detach)(pid);
    if status != 0 {
        print(&format!(
            "Calling detach in {shown} returned non-zero status {status}\n"
        ));
        return Ok(ExitCode::FAILURE);
    }
    print(&format!(
        "Detaching from PID {pid} using library {shown} :: success\n"
    ));
    reason?;
    Ok(ExitCode::SUCCESS)
}

fn or_variable<T: FromStr>(flag: Option<T>, name: &str) -> anyhow::Result<Option<T>> {
    let parse = |value: OsString| {
        let number = value.to_str().and_then(|text| text.parse().ok());
        number.with_context(|| format!("{name} is {value:?}\nhelp: set it to a whole number"))
    };
    flag.map(Ok)
        .or_else(|| variable(name).map(parse))
        .transpose()
}
