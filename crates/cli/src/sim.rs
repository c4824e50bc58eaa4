//! `wavetap sim`: runs a program on the virtual GPU.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path;
use std::process::{Command, ExitCode};

use anyhow::{anyhow, bail};
use wavetap_embed::Library;

const MAX_GPUS: u8 = 8;
const CONFIGURATION: &str = "WAVETAP_SIM";
const LOG: &str = "WAVETAP_SIM_LOG";

#[derive(clap::Args)]
pub struct Args {
    /// The kind of GPU
    #[arg(long, value_enum, default_value_t = Gpu::Gfx942)]
    gpu: Gpu,

    /// The number of GPUs, from 1 to 8
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_GPUS)))]
    gpus: u8,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Gpu {
    /// The MI300 series
    Gfx942,
    /// The MI200 series
    Gfx90a,
}

/// Becomes the program, so it returns only if that cannot start.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some((program, arguments)) = args.command.split_first() else {
        bail!("no program to run\nhelp: name one after `--`");
    };
    let error = Command::new(program)
        .args(arguments)
        .envs(environment(args.gpu, args.gpus)?)
        .exec();
    Err(cannot_run(program, &error))
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> anyhow::Error {
    let help = match error.kind() {
        ErrorKind::NotFound => "check the name; a program in this folder needs `./` in front",
        _ => "check that it is a program for this machine, and that you may execute it",
    };
    anyhow!("cannot run {program:?}: {error}\nhelp: {help}")
}

/// Whether wavetap itself was started on the virtual GPU, which its children then inherit.
pub fn is_active() -> bool {
    env::var_os(CONFIGURATION).is_some()
}

/// The variables that give a program, and its descendants, `count` virtual GPUs.
pub fn environment(gpu: Gpu, count: u8) -> anyhow::Result<Vec<(OsString, OsString)>> {
    let name = match gpu {
        Gpu::Gfx942 => "gfx942",
        Gpu::Gfx90a => "gfx90a",
    };
    let mut variables = vec![
        (
            CONFIGURATION.into(),
            format!("gpu={name},gpus={count}").into(),
        ),
        ("LD_PRELOAD".into(), preload()?),
    ];
    if let Some(log) = env::var_os(LOG).filter(|log| !log.is_empty()) {
        // A descendant may change its folder before it opens the GPU.
        let log = path::absolute(log)?;
        File::options()
            .append(true)
            .create(true)
            .open(&log)
            .map_err(|error| {
                anyhow!(
                    "cannot log dispatches to {log:?}: {error}\n\
                 help: name a file that you can write in {LOG}"
                )
            })?;
        variables.push((LOG.into(), log.into()));
    }
    Ok(variables)
}

/// The user's libraries stay in front: they are above the driver, and a sanitizer must be first.
fn preload() -> anyhow::Result<OsString> {
    let mut libraries = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !libraries.is_empty() {
        libraries.push(":");
    }
    libraries.push(Library::VirtualGpu.unpack()?);
    Ok(libraries)
}
