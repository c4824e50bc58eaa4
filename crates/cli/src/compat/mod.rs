//! AMD's commands, with their flags, prompts and exit codes. `docs/drop-in.md` lists the differences.
//!
//! Like the originals, those that attach turn their options into variables and call the ROCAttach library.

#[cfg(test)]
mod page;
mod rocprof;
mod rocprof_attach;
mod rocprof_sys_attach;
mod rocprofv3;
mod sys;
mod waiting;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

pub struct Command {
    pub name: &'static str,
    about: &'static str,
    options: fn(clap::Command) -> clap::Command,
    run: fn(&clap::ArgMatches) -> anyhow::Result<ExitCode>,
    /// What a failure's message begins with.
    error_prefix: &'static str,
    usage_error: u8,
    /// With no arguments it prints its help, and succeeds.
    helps_when_bare: bool,
}

impl Command {
    fn complain(&self, error: &anyhow::Error) {
        tell(self.error_prefix, &format!("{error:#}"));
    }
}

/// How these commands run a program on the virtual GPU.
const ON_VIRTUAL_GPU: &str = "put `wavetap sim` in front";

pub const COMMANDS: &[Command] = &[
    rocprofv3::COMMAND,
    rocprof::COMMAND,
    rocprof_attach::COMMAND,
    rocprof_sys_attach::COMMAND,
];

/// For `wavetap --help`.
pub fn list() -> String {
    let lines = COMMANDS
        .iter()
        .map(|command| format!("\n  {:20}{}", command.name, command.about));
    format!(
        "AMD's commands, which also answer to links of their names:{}",
        String::from_iter(lines)
    )
}

/// Runs the command that the program's own name, or else its first argument, names.
pub fn run_if_named(words: &[OsString]) -> Option<ExitCode> {
    let names = [
        Path::new(words.first()?).file_name(),
        words.get(1).map(|word| &**word),
    ];
    let (position, command) = names.into_iter().enumerate().find_map(|(position, name)| {
        Some((
            position,
            COMMANDS
                .iter()
                .find(|command| name == Some(command.name.as_ref()))?,
        ))
    })?;
    let mut words = words[position..].to_vec();
    if words.len() == 1 && command.helps_when_bare {
        words.push("--help".into());
    }
    let parser = (command.options)(clap::Command::new(command.name))
        .about(command.about)
        .args_override_self(true);
    Some(match parser.try_get_matches_from(words) {
        Ok(matches) => (command.run)(&matches).unwrap_or_else(|error| {
            command.complain(&error);
            ExitCode::FAILURE
        }),
        Err(error) => {
            let _ = error.print();
            ExitCode::from(if error.use_stderr() {
                command.usage_error
            } else {
                0
            })
        }
    })
}

/// Writes to stdout at once, since drivers wait for these texts. A closed one is no reason not to detach.
pub fn print(text: &str) {
    let mut stdout = io::stdout();
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
}

/// Writes a message to stderr. It may quote a file or a traced program.
fn tell(prefix: &str, text: &str) {
    let lines = Vec::from_iter(text.lines().map(wavetap_capture::printable));
    crate::say(&format!("{prefix}{}\n", lines.join("\n")));
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn is_false(value: &std::ffi::OsStr) -> bool {
    ["0", "false", "no", "off"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

fn pid_parser() -> clap::builder::RangedI64ValueParser<i32> {
    clap::value_parser!(i32).range(1..)
}
