//! `wavetap sim`: runs a program on the virtual GPU.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path;
use std::process::{Command, ExitCode};

use anyhow::{anyhow, bail};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use wavetap_chaos::{Behaviour, Chaos};
use wavetap_embed::Library;

const MAX_GPUS: u8 = 8;
const MAX_THREADS: u16 = 256;
const CONFIGURATION: &str = "WAVETAP_SIM";
const LOG: &str = "WAVETAP_SIM_LOG";
const STRICT: &str = "WAVETAP_SIM_STRICT";

/// The runtime otherwise cuts small allocations out of large ones, where an overrun goes unseen.
const ONE_ALLOCATION_EACH: (&str, &str) = ("HSA_DISABLE_FRAGMENT_ALLOCATOR", "1");

/// The runtimes choose the size of their rings, in packets, and the driver has no say.
const TINY_RINGS: [(&str, &str); 2] = [
    ("ROC_AQL_QUEUE_SIZE", "64"),
    ("LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE", "64"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The kind of GPU
    #[arg(long, value_enum, default_value_t = Gpu::Gfx942)]
    gpu: Gpu,

    /// The number of GPUs, from 1 to 8
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_GPUS)))]
    gpus: u8,

    /// Find what hardware would punish: missing waits, and stray registers and addresses
    ///
    /// Without this option, WAVETAP_SIM_STRICT gives the mode.
    #[arg(long, value_enum, value_name = "MODE", ignore_case = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "warn")]
    strict: Option<Strict>,

    /// Also log how often each instruction ran, to the file that WAVETAP_SIM_LOG names
    #[arg(long)]
    count_instructions: bool,

    /// The threads that may run one kernel [default: one for each processor]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_THREADS)))]
    threads: Option<u16>,

    /// Be as hostile as hardware may be, in a mix of ways that the seed picks
    #[arg(long, value_name = "SEED")]
    chaos: Option<u64>,

    /// Add these behaviours to the seed's mix
    #[arg(long, value_name = "BEHAVIOUR,...", requires = "chaos")]
    #[arg(value_delimiter = ',', value_parser = behaviours())]
    chaos_with: Vec<Behaviour>,

    /// Take these behaviours out of the seed's mix
    #[arg(long, value_name = "BEHAVIOUR,...", requires = "chaos")]
    #[arg(value_delimiter = ',', value_parser = behaviours(), hide_possible_values = true)]
    chaos_without: Vec<Behaviour>,

    /// Have these behaviours and no other
    #[arg(long, value_name = "BEHAVIOUR,...", requires = "chaos")]
    #[arg(value_delimiter = ',', value_parser = behaviours(), hide_possible_values = true)]
    #[arg(conflicts_with_all = ["chaos_with", "chaos_without"])]
    chaos_only: Vec<Behaviour>,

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
    /// The MI350 series, which needs ROCm 7
    Gfx950,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Strict {
    Off,
    /// Go on after a finding, where the kernel can
    Warn,
    /// Stop the program at the first finding
    Deny,
}

/// What the options and the environment ask for.
struct Machine {
    gpu: Gpu,
    count: u8,
    chaos: Option<Chaos>,
    strict: Option<Strict>,
    counts: bool,
    threads: Option<u16>,
}

fn behaviours() -> impl TypedValueParser<Value = Behaviour> {
    let value = |behaviour: &Behaviour| PossibleValue::new(behaviour.name()).help(behaviour.help());
    PossibleValuesParser::new(Behaviour::ALL.iter().map(value)).try_map(|name| name.parse())
}

/// Becomes the program, so it returns only if that cannot start.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some((program, arguments)) = args.command.split_first() else {
        bail!("no program to run\nhelp: name one after `--`");
    };
    if args.strict.is_some()
        && let Ok(mode) = Strict::from_str(&program.to_string_lossy(), true)
    {
        let mode = name(mode);
        bail!("{mode:?} would be taken for the program\nhelp: write --strict={mode}");
    }
    let chaos = args.chaos.map(|seed| match args.chaos_only.as_slice() {
        [] => Chaos::new(seed).adjust(&args.chaos_with, &args.chaos_without),
        only => Chaos::calm(seed).adjust(only, &[]),
    });
    let chaos = chaos.transpose()?;
    let mut command = Command::new(program);
    command.envs(describe(Machine {
        gpu: args.gpu,
        count: args.gpus,
        chaos,
        strict: args.strict,
        counts: args.count_instructions,
        threads: args.threads,
    })?);
    if let Some((seed, chaos)) = args.chaos.zip(chaos) {
        let mix: Vec<_> = chaos.behaviours().map(Behaviour::name).collect();
        crate::say(&format!("wavetap sim: chaos {seed}: {}\n", mix.join(",")));
    }
    let error = command.args(arguments).exec();
    Err(cannot_run(program, &error))
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> anyhow::Error {
    let help = match error.kind() {
        ErrorKind::NotFound if program.as_encoded_bytes().contains(&b'/') => {
            "check the path, and for a script its first line"
        }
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
    describe(Machine {
        gpu,
        count,
        chaos: None,
        strict: None,
        counts: false,
        threads: None,
    })
}

fn strictness_from_environment() -> anyhow::Result<Strict> {
    let Some(text) = env::var_os(STRICT).filter(|text| !text.is_empty()) else {
        return Ok(Strict::Off);
    };
    Strict::from_str(text.to_string_lossy().trim(), true)
        .map_err(|_| anyhow!("{STRICT} holds {text:?}\nhelp: set it to off, warn or deny"))
}

fn name(value: impl ValueEnum) -> String {
    (value.to_possible_value()).map_or(String::new(), |value| value.get_name().into())
}

fn describe(machine: Machine) -> anyhow::Result<Vec<(OsString, OsString)>> {
    let Machine {
        gpu, count, chaos, ..
    } = machine;
    let strict = machine
        .strict
        .map_or_else(strictness_from_environment, Ok)?;
    let log = env::var_os(LOG).filter(|log| !log.is_empty());
    if machine.counts && (strict == Strict::Off || log.is_none()) {
        bail!(
            "--count-instructions needs strict mode, which counts, and a log to write to\n\
             help: add --strict, and name a file in {LOG}"
        );
    }
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = machine
        .threads
        .map_or(processors.min(MAX_THREADS.into()), usize::from);
    let settings = [
        Some(format!("gpu={},gpus={count},threads={threads}", name(gpu))),
        chaos.map(|chaos| format!("chaos={chaos}")),
        (strict != Strict::Off).then(|| format!("strict={}", name(strict))),
        machine.counts.then(|| "counts=on".into()),
    ];
    let settings: Vec<_> = settings.into_iter().flatten().collect();
    let mut variables = vec![
        (CONFIGURATION.into(), settings.join(",").into()),
        ("LD_PRELOAD".into(), preload()?),
    ];
    if strict != Strict::Off {
        variables.push((ONE_ALLOCATION_EACH.0.into(), ONE_ALLOCATION_EACH.1.into()));
    }
    if chaos.is_some_and(|chaos| chaos.has(Behaviour::TinyRings)) {
        variables.extend(TINY_RINGS.map(|(name, size)| (name.into(), size.into())));
    }
    if let Some(log) = log {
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
