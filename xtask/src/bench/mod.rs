//! `cargo xtask bench`. A benchmark is a module and a variant of [`Benchmark`].

mod attach;
mod export;
mod export_peers;
mod footprint;
mod lttng;
mod overhead;
mod probes;
mod report;
mod traced;
mod virtual_gpu;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use crate::cargo::build_wavetap;
use crate::gpu::Gpu;

#[derive(Args)]
pub struct Options {
    /// Which to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// How many times to measure each case
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    wavetap: Option<PathBuf>,
    /// How many events `export` and `report` make up, and the shorter run of `footprint` makes
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(100_000..))]
    export_events: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The time that tracing adds to a hipGetDevice call, against a floor, uftrace, LTTng and AMD's tracers
    CallOverhead,
    /// The time that tracing adds to a launch and to a graph, with and without stacks
    LaunchOverhead,
    /// Memory, drops, idle time, and the start and end of a recording
    Footprint,
    /// The speed of exports, against babeltrace2 and sqlite3
    ExportSpeed,
    /// The pause and the delay of an attach, against gdb loading a library
    Attach,
    /// The memory and time of each export, and how they grow with the trace
    Export,
    /// The time and memory of a report, against pandas on the same run's CSV
    Report,
    /// The virtual GPU on a tiled matrix product, against a scalar loop on the host
    VirtualGpu,
    /// The instructions that the blocks probe adds, and the rewriter's time against llvm-objdump's
    Probes,
}

pub fn run(options: Options) -> Result<()> {
    let bench = Bench {
        gpu: Gpu::choose(),
        wavetap: match options.wavetap {
            Some(path) => path.canonicalize()?,
            None => build_wavetap("release")?,
        },
        rounds: options.rounds,
    };
    let gpu = if bench.gpu.is_virtual {
        "virtual"
    } else {
        "real"
    };
    println!("{}, {gpu} {}", processor(), bench.gpu.arch);
    let all = options.benchmarks.is_empty();
    let mut failed = Vec::new();
    for benchmark in if all {
        Benchmark::value_variants()
    } else {
        &options.benchmarks
    } {
        let outcome = match benchmark {
            Benchmark::CallOverhead => overhead::calls(&bench),
            Benchmark::LaunchOverhead => overhead::launches(&bench),
            Benchmark::Footprint => footprint::run(&bench, options.export_events),
            Benchmark::ExportSpeed => export_peers::run(&bench),
            Benchmark::Report => report::run(&bench, options.export_events),
            Benchmark::Attach => attach::run(&bench),
            Benchmark::Export => export::run(&bench, options.export_events),
            Benchmark::VirtualGpu => virtual_gpu::run(&bench),
            Benchmark::Probes => probes::run(&bench),
        };
        if let Err(error) = outcome {
            eprintln!("error: {error:#}");
            failed.extend(
                benchmark
                    .to_possible_value()
                    .map(|it| it.get_name().to_owned()),
            );
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

pub fn processor() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!(
        "{}, {cores} cores",
        model.map_or("unknown CPU", |(_, name)| name)
    )
}

/// What all benchmarks share.
struct Bench {
    gpu: Gpu,
    wavetap: PathBuf,
    rounds: u32,
}

impl Bench {
    /// Starts `program` on the GPU with no profiler. The command's pid is the program's.
    fn on_gpu(&self, program: &Path) -> Command {
        if !self.gpu.is_virtual {
            return Command::new(program);
        }
        let mut sim = Command::new(&self.wavetap);
        sim.args(["sim", "--gpu", &self.gpu.arch, "--"])
            .arg(program);
        sim
    }
}

/// The median and the extremes of some measurements.
#[derive(Debug, PartialEq)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    /// There must be at least one sample.
    fn of(samples: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = samples.collect();
        sorted.sort_by(f64::total_cmp);
        let count = sorted.len();
        let median = f64::midpoint(sorted[(count - 1) / 2], sorted[count / 2]);
        Self {
            median,
            min: sorted[0],
            max: sorted[count - 1],
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, min, max }, digits) = (self, f.precision().unwrap_or(1));
        let text = format!("{median:.digits$} ({min:.digits$} to {max:.digits$})");
        write!(f, "{text:>0$}", f.width().unwrap_or(0))
    }
}

#[test]
fn summarizes_samples() {
    let text = |samples: &[f64]| Spread::of(samples.iter().copied()).to_string();
    assert_eq!(text(&[9.0, 1.0, 2.0]), "2.0 (1.0 to 9.0)");
    assert_eq!(text(&[9.0, 1.0, 2.0, 3.0]), "2.5 (1.0 to 9.0)");
}
