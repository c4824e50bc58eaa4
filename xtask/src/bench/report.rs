//! `wavetap report` on a made-up trace, against pandas on the same run's CSV files.
//!
//! It fails if the two disagree, or if a report takes 200 MB or a tenth of pandas's time.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wavetap_devkit::{python_env, system_program, target_dir, workspace_root};
use wavetap_trace::*;

use super::{Bench, Spread};

const PANDAS: &str = "pandas==3.1.2";
const MAX_MEGABYTES: f64 = 200.0;
const MAX_RATIO: f64 = 0.1;
const MAX_ROUNDS: u32 = 3;
const KERNELS: u64 = 200;
/// In a trace of a PyTorch job, the mean dispatch has a name of 311 characters.
const NAME_BYTES: usize = 300;
/// A step has three calls for each kernel, a copy with its call, a wait and a range.
const KERNELS_PER_STEP: u64 = 24;
const EVENTS_PER_STEP: u64 = 4 * KERNELS_PER_STEP + 4;
const FUNCTIONS: [&str; 6] = [
    "hipGetDevice",
    "hipLaunchKernel",
    "hipGetLastError",
    "hipMemcpyAsync",
    "hipStreamSynchronize",
    "roctxThreadRangeA",
];

pub fn run(bench: &Bench, events: u64) -> Result<()> {
    let python = python_env(&[PANDAS]).python();
    let folder = tempfile::tempdir_in(target_dir())?;
    let (folder, steps) = (folder.path(), events / EVENTS_PER_STEP);
    let events = steps * EVENTS_PER_STEP;
    make_trace(&folder.join("run.wavetap"), steps)?;
    let wavetap = |words: &[&str]| measure(&bench.wavetap, words, folder);
    wavetap(&["export", "run.wavetap", "-f", "csv"])?;
    let report: Value =
        serde_json::from_str(&wavetap(&["report", "--json", "run.wavetap"])?.output)?;
    let kernels = report["kernels"].as_array().context("no kernels")?.iter();
    let kernel_time: u64 = kernels
        .filter_map(|kernel| kernel["total_ns"].as_u64())
        .sum();

    let script = workspace_root().join("xtask/src/bench/report.py");
    let rounds = (0..bench.rounds.min(MAX_ROUNDS)).map(|_| {
        let mut pandas = measure(&python, &[&script.to_string_lossy(), "."], folder)?;
        let (seconds, sums) = pandas.output.trim().split_once(' ').context("no answer")?;
        ensure!(
            sums == format!("{events} {kernel_time}"),
            "pandas found {sums}"
        );
        pandas.seconds = seconds.parse()?;
        let page = wavetap(&["report", "run.wavetap", "--html", "run.html"])?;
        Ok([pandas, wavetap(&["report", "run.wavetap"])?, page])
    });
    let rounds = rounds.collect::<Result<Vec<_>>>()?;

    println!("\nA report on {events} events");
    println!(
        "{:14}{:>26}{:>26}{:>10}",
        "", "Seconds", "Of pandas's", "Peak MB"
    );
    let mut holds = true;
    for (index, case) in ["pandas", "report", "report --html"]
        .into_iter()
        .enumerate()
    {
        let spread = |of: &dyn Fn(&[Measured; 3]) -> f64| Spread::of(rounds.iter().map(of));
        let seconds = spread(&|round| round[index].seconds);
        let ratio = spread(&|round| round[index].seconds / round[0].seconds);
        let megabytes = spread(&|round| round[index].megabytes).max;
        println!("{case:14}{seconds:26.2}{ratio:26.3}{megabytes:10.0}");
        holds &= case == "pandas" || megabytes < MAX_MEGABYTES;
        holds &= case != "report" || ratio.median < MAX_RATIO;
    }
    ensure!(
        holds,
        "over {MAX_MEGABYTES} MB, or over {MAX_RATIO} of pandas's time"
    );
    Ok(())
}

struct Measured {
    output: String,
    seconds: f64,
    megabytes: f64,
}

fn measure(program: &Path, words: &[&str], folder: &Path) -> Result<Measured> {
    let mut command = Command::new(system_program("time", "time"));
    command
        .args(["-f", "%M", "-o", "usage"])
        .arg(program)
        .args(words);
    let start = Instant::now();
    let output = command.current_dir(folder).env("TMPDIR", folder).output()?;
    let seconds = start.elapsed().as_secs_f64();
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{words:?} failed: {log}");
    let kibibytes: f64 = fs::read_to_string(folder.join("usage"))?.trim().parse()?;
    Ok(Measured {
        output: String::from_utf8(output.stdout)?,
        seconds,
        megabytes: kibibytes * 1024.0 / 1e6,
    })
}

/// Kernels come at random, and every time varies, so that the trace is not unfairly small.
fn make_trace(path: &Path, steps: u64) -> Result<()> {
    let mut writer = Writer::new(File::create(path)?);
    for (id, name) in (0..).map(FunctionId).zip(FUNCTIONS) {
        let domain = if name.starts_with("hip") {
            domain::HIP_RUNTIME
        } else {
            domain::MARKER
        };
        writer.write(&Record::Function(Function {
            id,
            domain: domain.into(),
            name: name.into(),
            parameters: Vec::new(),
        }))?;
    }
    for id in 1..=KERNELS as u32 {
        writer.write(&Record::Kernel(Kernel {
            id: KernelId(id),
            symbol: format!("{:_<NAME_BYTES$}.kd", format!("kernel{id}")),
            ..Kernel::default()
        }))?;
    }
    let mut program = Program {
        writer,
        random: 1,
        host: 1 << 46,
        gpu: 0,
        calls: 0,
    };
    (0..steps).try_for_each(|_| program.step())?;
    program.writer.finish()?;
    Ok(())
}

struct Program {
    writer: Writer<File>,
    random: u64,
    /// Until when each is busy.
    host: u64,
    gpu: u64,
    calls: u64,
}

impl Program {
    fn step(&mut self) -> Result<()> {
        let range = self.begin(5);
        let (origin, timing) = self.submit(3)?;
        self.writer.write(&Record::Copy(MemoryCopy {
            origin,
            timing,
            direction: Direction::HostToDevice,
            bytes: 1 << 20,
            ..MemoryCopy::default()
        }))?;
        for _ in 0..KERNELS_PER_STEP {
            self.call(0, 0)?;
            let ((origin, timing), kernel) = (self.submit(1)?, 1 + self.below(KERNELS) as u32);
            self.writer.write(&Record::Dispatch(Dispatch {
                origin,
                timing,
                id: self.calls,
                kernel: KernelId(kernel),
                queue: 1,
                grid: [kernel << 12, 1, 1],
                workgroup: [256, 1, 1],
                ..Dispatch::default()
            }))?;
            self.call(2, 0)?;
        }
        self.call(4, self.gpu)?;
        Ok(self.writer.write(&Record::Span(Span {
            call: Call {
                end: self.host,
                ..range
            },
            name: "step".into(),
            shape: Shape::Nested,
            values: Vec::new(),
        }))?)
    }

    fn submit(&mut self, function: u32) -> Result<(Origin, Timing)> {
        let call = self.call(function, self.host + 4000)?;
        let start = self.gpu.max(call.end) + self.below(2000);
        self.gpu = start + 2000 + self.below(20_000);
        let origin = Origin {
            tid: call.tid,
            correlation: call.correlation,
            function: Some(call.function),
            submitted: call.end - 50,
            ..Origin::default()
        };
        Ok((
            origin,
            Timing::Timed {
                start,
                end: self.gpu,
            },
        ))
    }

    fn call(&mut self, function: u32, until: u64) -> Result<Call> {
        let call = self.begin(function);
        self.host = self.host.max(until) + 100 + self.below(400);
        let call = Call {
            end: self.host,
            ..call
        };
        self.writer.write(&Record::Call(call))?;
        Ok(call)
    }

    fn begin(&mut self, function: u32) -> Call {
        self.calls += 1;
        self.host += 100 + self.below(1000);
        Call {
            tid: 100,
            function: FunctionId(function),
            correlation: self.calls,
            start: self.host,
            ..Call::default()
        }
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1);
        (self.random >> 33) % limit
    }
}
