//! Installs the distribution's packages.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::paths::{cache_dir, find_program, lock};
use crate::{or_panic, say, sys};

/// In the cache. It is held while packages are installed.
const LOCK: &str = "packages.lock";

/// Installs those of these Debian packages that are missing, through `sudo` when not root.
pub fn system_packages(packages: &[&str]) {
    or_panic(install_missing(packages));
}

/// Finds a program on the `PATH`, after installing `package` if it is not there.
pub fn system_program(name: &str, package: &str) -> PathBuf {
    or_panic(find_or_install(name, package))
}

pub(crate) fn find_or_install(name: &str, package: &str) -> Result<PathBuf> {
    // A program appears before the rest of its package does.
    let installing = lock(&cache_dir()?.join(LOCK))?;
    let is_missing = find_program(name).is_none();
    drop(installing);
    if is_missing {
        install_missing(&[package])?;
    }
    find_program(name).with_context(|| format!("{package} is installed, but {name} is not on PATH"))
}

pub(crate) fn install_missing(packages: &[&str]) -> Result<()> {
    if missing(packages).is_empty() {
        return Ok(());
    }
    let _lock = lock(&cache_dir()?.join(LOCK))?;
    let packages = missing(packages);
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    if find_program("apt-get").is_none() {
        bail!(
            "cannot install {names}: this system has no apt-get\n\
             help: install what your distribution has in place of these Debian packages"
        );
    }
    say(format_args!("installing with apt-get: {names}"));
    apt_install(&packages).map_err(|error| {
        anyhow::anyhow!(
            "cannot install {names}: {error:#}\n\
             help: as root, run `apt-get update && apt-get install --no-install-recommends {names}`"
        )
    })
}

/// Runs a set-up step quietly. If it fails, the error holds all that it printed.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed ({})\n{stdout}{}",
        output.status,
        stderr.trim_end()
    );
    Ok(stdout.into_owned())
}

/// A package that an interrupted run left unpacked or half configured counts as missing.
fn missing<'a>(packages: &[&'a str]) -> Vec<&'a str> {
    let listing = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .args(packages)
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let installed: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_prefix("installed "))
        .collect();
    let absent = |package: &&str| !installed.contains(package);
    packages.iter().copied().filter(absent).collect()
}

fn apt_install(packages: &[&str]) -> Result<()> {
    // An interrupted dpkg leaves its journal behind, and apt-get refuses to work until it is replayed.
    if fs::read_dir("/var/lib/dpkg/updates").is_ok_and(|mut journal| journal.next().is_some()) {
        say("finishing an interrupted installation");
        // A package that was half unpacked fails here, and is installed again below.
        let _ = output_of(as_root("dpkg")?.args(["--configure", "--pending"]));
    }
    // Fail once, and not at every step, where sudo is refused.
    output_of(&mut as_root("true")?)?;
    let install = [&["install", "--no-install-recommends"], packages].concat();
    if apt_get(&install).is_ok() {
        return Ok(());
    }
    update_lists();
    apt_get(&install).map(drop)
}

pub(crate) fn update_lists() {
    say("updating the package lists");
    // One unreachable repository fails the update, though the packages may come from another.
    if let Err(error) = apt_get(&["update"]) {
        say(format_args!("{error:#}"));
    }
}

/// Waits for its turn if another apt-get is at work, as one often is just after boot. apt's own
/// option for this covers only one of its locks.
fn apt_get(arguments: &[&str]) -> Result<String> {
    let attempt = || output_of(as_root("apt-get")?.args(["-qq", "--yes"]).args(arguments));
    let busy = |error: &anyhow::Error| error.to_string().contains("Could not get lock");
    let mut result = attempt();
    if result.as_ref().is_err_and(busy) {
        say("waiting for another apt-get to finish");
    }
    let deadline = Instant::now() + Duration::from_secs(600);
    while result.as_ref().is_err_and(busy) && Instant::now() < deadline {
        thread::sleep(Duration::from_secs(2));
        result = attempt();
    }
    result
}

fn as_root(program: &str) -> Result<Command> {
    let mut command = Command::new("env");
    if !sys::is_root() {
        command = Command::new(find_program("sudo").context("this needs root, or sudo")?);
        command.arg("env");
    }
    command.args(["DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", program]);
    Ok(command)
}
