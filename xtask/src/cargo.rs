//! Runs Cargo and other visible steps from the top of the repository.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wavetap_devkit::{say, workspace_root};

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace_root());
    command
}

/// `arguments` are separated by spaces.
pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(arguments.split(' '));
    cargo
}

/// Shows a command, and runs it on this terminal.
pub fn step(command: &mut Command) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    let words = program.file_name().into_iter().chain(command.get_args());
    let line = words.collect::<Vec<_>>().join(" ".as_ref());
    let line = line.display();
    say(&line);
    let status = command
        .status()
        .with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// Builds the `wavetap` binary under a Cargo profile, and returns its path.
pub fn build_wavetap(profile: &str) -> Result<PathBuf> {
    say(format_args!("building wavetap ({profile} profile)"));
    let output = cargo("build --locked --package=wavetap --message-format=json-render-diagnostics")
        .args(["--profile", profile])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "wavetap did not build");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let binary =
        messages.find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from));
    binary.context("Cargo named no executable")
}
