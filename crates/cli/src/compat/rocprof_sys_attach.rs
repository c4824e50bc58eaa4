//! `rocprof-sys-attach`: a Perfetto trace of each process, in a new folder.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use clap::{Args as _, FromArgMatches};

use super::rocprof_attach::TOOL_VARIABLE;
use super::sys::{RocAttach, Variables};
use super::waiting::{Reason, Waiter, Watched};
use super::{Command, is_false, pid_parser, print, variable};
use crate::ending::{self, Typed};

pub const COMMAND: Command = Command {
    name: "rocprof-sys-attach",
    about: "Record running processes, each to a Perfetto trace",
    options: Args::augment_args,
    run: |matches| run(Args::from_arg_matches(matches)?),
    error_prefix: "[rocprof-sys-attach] Error: ",
    usage_error: 1,
    helps_when_bare: false,
};

const OUTPUT_VARIABLE: &str = "ROCPROFSYS_OUTPUT_PATH";
/// Each format's name, and the variable that asks for it.
const FORMATS: [(&str, &str); 2] = [
    ("perfetto", "ROCPROFSYS_TRACE"),
    ("rocpd", "ROCPROFSYS_USE_ROCPD"),
];

#[derive(clap::Args)]
struct Args {
    /// The ids of the processes, with commas between them. Their descendants are left alone
    #[arg(short, long = "pid", value_name = "PID", required = true, value_delimiter = ',', value_parser = pid_parser())]
    pids: Vec<i32>,

    /// Where to make a time-stamped folder [default: $ROCPROFSYS_OUTPUT_PATH, or rocprof-sys-output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// The formats to write. Only perfetto exists in this version
    #[arg(short = 'F', long = "format", value_name = "FORMAT", value_delimiter = ',', value_parser = FORMATS.map(|(name, _)| name))]
    formats: Vec<String>,

    /// Detach after this many seconds, and do not read the input
    #[arg(short, long, value_name = "SECONDS")]
    detach_after: Option<u64>,
}

fn tell(text: &str) {
    print(&format!("[rocprof-sys-attach] {text}\n"));
}

fn complain(text: &str) {
    crate::say(&format!("[rocprof-sys-attach] {text}\n"));
}

fn run(args: Args) -> anyhow::Result<ExitCode> {
    let signals = ending::signals()?;
    let (variables, folder) = prepare(&args)?;
    let library = RocAttach::load(None, false, variables)?;

    let (mut sessions, mut is_well) = (BTreeMap::new(), true);
    for (index, &pid) in args
        .pids
        .iter()
        .enumerate()
        .filter(|&(index, pid)| !args.pids[..index].contains(pid))
    {
        tell(&format!("Trying to attach to process {pid}"));
        let process = Watched::new(pid);
        if (library.attach)(pid) == 0 {
            sessions.insert(index + 1, process);
        } else {
            complain(&format!("Failed to attach to process {pid}"));
            is_well = false;
        }
    }

    let waiter = Waiter::new(signals, args.detach_after.map(Duration::from_secs));
    while !sessions.is_empty() {
        prompt(&sessions, args.detach_after);
        let reason = waiter.wait(sessions.values())?;
        let is_last = sessions.len() == 1;
        let is_meant = |number: &usize, process: &mut Watched| match &reason {
            Reason::Typed(Typed::Line(line)) => {
                is_last
                    || line.trim().eq_ignore_ascii_case("a")
                    || line.trim().parse() == Ok(*number)
            }
            Reason::Exited(pid) => process.pid == *pid,
            _ => true,
        };
        for (_, Watched { pid, .. }) in sessions.extract_if(.., is_meant) {
            if let Err(error) = detach(&library, pid, folder.as_ref()) {
                complain(&format!("{error:#}"));
                is_well = false;
            }
        }
    }
    Ok(if is_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn prompt(sessions: &BTreeMap<usize, Watched>, seconds: Option<u64>) {
    for (number, Watched { pid, .. }) in sessions {
        tell(&match (seconds, sessions.len()) {
            (Some(seconds), _) => {
                format!("Attached to process {pid}. Detaching after {seconds} s.")
            }
            (None, 1) => format!("Attached to process {pid}. Press ENTER to detach."),
            (None, _) => format!("Attached to process {pid}, as session {number}."),
        });
    }
    if seconds.is_none() && sessions.len() > 1 {
        tell("Enter a session's number to detach it, or 'a' to detach all.");
    }
}

/// Gives the library's variables, and the folder for the traces unless a custom tool does the writing.
fn prepare(args: &Args) -> anyhow::Result<(Variables, Option<Folder>)> {
    let is_wanted = |(name, switch): (&str, &str)| match args.formats.is_empty() {
        true => variable(switch).map(|value| !is_false(&value)),
        false => Some(args.formats.iter().any(|format| format == name)),
    };
    let [perfetto, rocpd] = FORMATS.map(is_wanted);
    let output = args
        .output
        .clone()
        .or(variable(OUTPUT_VARIABLE).map(PathBuf::from));
    let output = std::path::absolute(output.unwrap_or("rocprof-sys-output".into()))
        .context("cannot find the output folder")?;

    if let Some(tool) = variable(TOOL_VARIABLE)
        .filter(|tool| !tool.to_string_lossy().contains("librocprof-sys-dl.so"))
    {
        tell(&format!("Using tool library: {}", tool.display()));
        let switches = FORMATS
            .iter()
            .zip([perfetto, rocpd])
            .filter_map(|(&(_, switch), on)| Some((switch, on?.to_string().into())));
        return Ok((
            switches.chain([(OUTPUT_VARIABLE, output.into())]).collect(),
            None,
        ));
    }
    ensure!(
        rocpd != Some(true),
        "this version of wavetap cannot write rocpd\nhelp: use -F perfetto"
    );
    ensure!(
        perfetto != Some(false),
        "ROCPROFSYS_TRACE is off, which leaves nothing to write\nhelp: use -F perfetto"
    );
    for name in env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()) {
        let is_known = name == OUTPUT_VARIABLE || FORMATS.iter().any(|&(_, switch)| name == switch);
        if name.starts_with("ROCPROFSYS_") && !is_known && variable(&name).is_some() {
            bail!(
                "{name:?} asks for something that this version of wavetap cannot do\nhelp: unset it"
            );
        }
    }

    let folder =
        Folder::create(&output).with_context(|| format!("cannot make a folder in {output:?}"));
    let folder = folder.map_err(|error| {
        anyhow::anyhow!("{error:#}\nhelp: name one that you can write in with -o")
    })?;
    tell(&format!("Output path: {}", output.display()));
    let variables = vec![
        ("ROCPROF_OUTPUT_PATH", folder.0.clone().into()),
        ("ROCPROF_OUTPUT_FILE_NAME", "perfetto-trace-%pid%".into()),
        ("ROCPROF_OUTPUT_FORMAT", "pftrace".into()),
        // The library would announce the trace under a name that it does not keep.
        ("ROCPROF_LOG_LEVEL", "warning".into()),
    ];
    Ok((variables, Some(folder)))
}

fn detach(library: &RocAttach, pid: i32, folder: Option<&Folder>) -> anyhow::Result<()> {
    ensure!(
        (library.detach)(pid) == 0,
        "Failed to detach from process {pid}"
    );
    if let Some(Folder(folder)) = folder {
        let written = folder.join(format!("perfetto-trace-{pid}_results.pftrace"));
        fs::rename(&written, folder.join(format!("perfetto-trace-{pid}.proto")))
            .with_context(|| format!("cannot rename {written:?}"))?;
    }
    tell(&format!("Detached from process {pid}"));
    if let Some(Folder(folder)) = folder {
        tell(&format!("Output written to: {}", folder.display()));
        tell(&format!("  - Perfetto trace: perfetto-trace-{pid}.proto"));
    }
    Ok(())
}

/// A folder that no other attach shares. It is removed on drop if it is empty.
struct Folder(PathBuf);

impl Folder {
    fn create(parent: &Path) -> std::io::Result<Self> {
        fs::create_dir_all(parent)?;
        let stamp = wavetap_capture::naming::local_time("%F_%H.%M");
        let mut path = parent.join(&stamp);
        for number in 1_u64.. {
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    path = parent.join(format!("{stamp}_{number}"))
                }
                created => return created.map(|()| Self(path)),
            }
        }
        unreachable!("a folder holds fewer entries than that")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
