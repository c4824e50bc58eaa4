//! Runs `overhead.hip` under a tracer.
//!
//! A tracer could look cheap by dropping records, so every run must record exactly what was done.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use wavetap_devkit::{Child, Toolchain, c_library, run, say, system_program, target_dir};
use wavetap_trace::{Reader, Record};

use super::Bench;
use super::lttng::{self, Lttng};

const SOURCE: &str = "xtask/src/bench/overhead.hip";
const CALL: &str = "hipGetDevice";
const LAUNCH: &str = "hipLaunchKernel";

/// Those of wavetap have their options, separated by spaces.
#[derive(Clone, Copy, PartialEq)]
pub enum Tracer {
    None,
    Floor,
    Record(&'static str),
    Attach(&'static str),
    /// It has attached and detached again.
    Detached(&'static str),
    Uftrace,
    Lttng,
    Roctracer,
    Rocprofv3,
}

/// The program's builds, and the tracers that this machine has.
pub struct Tracers<'a> {
    bench: &'a Bench,
    pub plain: PathBuf,
    floor: PathBuf,
    uftrace: PathBuf,
    lttng: Option<(Lttng, PathBuf)>,
    roctracer: Option<PathBuf>,
    rocprofv3: Option<PathBuf>,
}

/// The program, waiting for commands.
pub struct Run<'a> {
    tracers: &'a Tracers<'a>,
    tracer: Tracer,
    pub folder: TempDir,
    program: Child,
    attached: Option<Child>,
    pub pid: u32,
    pub calls: u64,
    pub launches: u64,
}

/// What a trace of wavetap's holds.
#[derive(Default)]
pub struct Held {
    pub calls: u64,
    pub dispatches: u64,
    pub lost: u64,
    pub lost_calls: u64,
}

impl<'a> Tracers<'a> {
    pub fn new(bench: &'a Bench) -> Self {
        let lttng = Lttng::start().inspect_err(|error| say(format_args!("no LTTng: {error}")));
        let lttng = lttng.ok().map(|lttng| {
            let flags = ["-Ixtask/src/bench", "-llttng-ust"];
            let library = c_library("xtask/src/bench/tracepoints.c", &flags);
            let library = format!("-Wl,{}", library.display());
            (lttng, bench.gpu.compile(SOURCE, &["-DLTTNG", &library]))
        });
        // AMD's own, and not the link that `wavetap setup` may have put on the `PATH`.
        let of_rocm =
            |path| Some(Toolchain::get().library_dir().join(path)).filter(|at| at.exists());
        Self {
            bench,
            plain: bench.gpu.compile(SOURCE, &[]),
            floor: bench.gpu.compile(SOURCE, &["-DFLOOR"]),
            uftrace: system_program("uftrace", "uftrace"),
            lttng,
            roctracer: of_rocm("roctracer/libroctracer_tool.so"),
            rocprofv3: of_rocm("../bin/rocprofv3"),
        }
    }

    pub fn has(&self, tracer: Tracer) -> bool {
        match tracer {
            Tracer::Lttng => self.lttng.is_some(),
            Tracer::Roctracer => self.roctracer.is_some(),
            Tracer::Rocprofv3 => self.rocprofv3.is_some(),
            _ => true,
        }
    }

    /// With `pinned`, all the program's threads share one core, and wavetap has another.
    pub fn start(&self, tracer: Tracer, pinned: bool) -> Result<Run<'_>> {
        let folder = tempfile::tempdir_in(target_dir())?;
        let out = folder.path().join("trace");
        let cores = pinned.then(first_and_last_core).transpose()?;
        let mut command = self.command(tracer, &out, cores.as_ref().map(|[first, _]| &**first))?;
        let mut program = Child::spawn(command.args(cores.as_ref().map(|[_, last]| last)));
        let pid: u32 = program.wait_for_line("ready ")["ready ".len()..].parse()?;
        let mut attached = None;
        if let Tracer::Attach(options) | Tracer::Detached(options) = tracer {
            let core = cores.as_ref().map(|[first, _]| &**first);
            let mut attach = self.wavetap("attach", options, &out, core);
            let attach = attached.insert(Child::spawn(attach.arg(pid.to_string())));
            attach.wait_for_line("Press Enter to detach");
        }
        let mut run = Run {
            tracers: self,
            tracer,
            folder,
            program,
            attached,
            pid,
            calls: 0,
            launches: 0,
        };
        if let Tracer::Detached(_) = tracer {
            run.ask("launches 1")?;
            run.detach();
        }
        Ok(run)
    }

    pub fn command(&self, tracer: Tracer, out: &Path, core: Option<&str>) -> Result<Command> {
        let (bench, missing) = (self.bench, "the tracer is not installed");
        let mut command;
        match tracer {
            Tracer::None | Tracer::Attach(_) | Tracer::Detached(_) => {
                command = bench.on_gpu(&self.plain);
            }
            Tracer::Floor => command = bench.on_gpu(&self.floor),
            Tracer::Record(options) => {
                command = self.wavetap("record", options, out, core);
                command.args(bench.gpu.record_option());
                command.arg("--").arg(&self.plain);
            }
            Tracer::Uftrace => {
                // `--force` traces the library calls of a program that was not built with `-pg`.
                command = bench.on_gpu(&self.uftrace);
                command.args(["record", "--force", "--no-event", "-d"]);
                command.args([out, &self.plain]);
            }
            Tracer::Lttng => {
                let (lttng, program) = self.lttng.as_ref().context(missing)?;
                lttng.begin(out)?;
                command = lttng.at_home(bench.on_gpu(program));
            }
            Tracer::Roctracer => {
                fs::create_dir(out)?;
                command = bench.on_gpu(&self.plain);
                command.env("LD_PRELOAD", self.roctracer.as_ref().context(missing)?);
                command
                    .env("ROCTRACER_DOMAIN", "hip")
                    .env("ROCP_OUTPUT_DIR", out);
            }
            Tracer::Rocprofv3 => {
                command = bench.on_gpu(self.rocprofv3.as_ref().context(missing)?);
                command.args([
                    "--hip-runtime-trace",
                    "--kernel-trace",
                    "--output-format",
                    "csv",
                ]);
                command.arg("-d").arg(out).arg("--").arg(&self.plain);
            }
        }
        Ok(command)
    }

    fn wavetap(&self, subcommand: &str, options: &str, out: &Path, core: Option<&str>) -> Command {
        let mut wavetap = Command::new(&self.bench.wavetap);
        if let Some(core) = core {
            wavetap = Command::new("taskset");
            wavetap.args(["-c", core]).arg(&self.bench.wavetap);
        }
        wavetap.args([subcommand, "-o", "bench", "-d"]).arg(out);
        if !options.contains("--when-full") {
            wavetap.arg("--when-full=wait");
        }
        wavetap.args(options.split_whitespace());
        wavetap
    }
}

impl Run<'_> {
    /// Gives the value that the program answers.
    pub fn ask(&mut self, command: &str) -> Result<f64> {
        self.program.send_line(command);
        let answer = self.program.wait_for_line("result ");
        let [_, value, calls, launches] = answer.split(' ').collect::<Vec<_>>()[..] else {
            bail!("the program answered `{answer}`");
        };
        (self.calls, self.launches) = (calls.parse()?, launches.parse()?);
        Ok(value.parse()?)
    }

    /// The id of wavetap's process.
    pub fn recorder(&self) -> u32 {
        self.attached.as_ref().unwrap_or(&self.program).pid()
    }

    /// Returns when the trace is finished, if wavetap is attached.
    pub fn detach(&mut self) {
        if let Some(mut attach) = self.attached.take() {
            attach.send_line("");
            attach.wait().assert_success();
        }
    }

    /// Returns when the program has ended and the trace is finished.
    pub fn end(mut self) -> TempDir {
        self.detach();
        self.program.close_stdin();
        self.program.wait().assert_success();
        self.folder
    }

    /// Ends the run, which made only calls or only launches, and checks its trace.
    pub fn finish(self) -> Result<TempDir> {
        let (tracers, tracer, calls, launches) =
            (self.tracers, self.tracer, self.calls, self.launches);
        let (function, made) = if calls > 0 {
            (CALL, calls)
        } else {
            (LAUNCH, launches)
        };
        let folder = self.end();
        let out = folder.path().join("trace");
        let (recorded, made) = match tracer {
            Tracer::None | Tracer::Floor | Tracer::Detached(_) => return Ok(folder),
            Tracer::Record(options) | Tracer::Attach(options) => {
                let held = Held::of(folder.path())?;
                ensure!(held.lost == 0, "{} records were lost", held.lost);
                let is_on = |source| options.contains(source) && !options.contains("--selected");
                match function {
                    CALL => (held.calls, if is_on("runtime-trace") { made } else { 0 }),
                    _ => (
                        held.dispatches,
                        if is_on("--kernel-trace") { made } else { 0 },
                    ),
                }
            }
            Tracer::Uftrace => (in_uftrace_data(&tracers.uftrace, &out, function)?, made),
            Tracer::Lttng => {
                tracers
                    .lttng
                    .iter()
                    .try_for_each(|(lttng, _)| lttng.end())?;
                (lttng::count_events(&out)? / 2, made)
            }
            Tracer::Roctracer | Tracer::Rocprofv3 => (in_text_files(&out, function)?, made),
        };
        ensure!(recorded == made, "{recorded} of {made} were recorded");
        Ok(folder)
    }
}

impl Held {
    /// `folder` is that of a [`Run`]. Only timed dispatches count.
    pub fn of(folder: &Path) -> Result<Self> {
        let mut reader = Reader::open(trace_in(folder))?;
        let (mut id, mut held) = (None, Self::default());
        for record in &mut reader {
            match record? {
                Record::Function(function) if function.name == CALL => id = Some(function.id),
                Record::Call(call) | Record::CallWithValues(call, _) => {
                    held.calls += u64::from(Some(call.function) == id);
                }
                Record::Dispatch(dispatch) => {
                    let is_timed = matches!(dispatch.timing, wavetap_trace::Timing::Timed { .. });
                    held.dispatches += u64::from(is_timed);
                }
                Record::Loss(loss) => {
                    held.lost += loss.count;
                    held.lost_calls += if loss.what == "calls" { loss.count } else { 0 };
                }
                _ => {}
            }
        }
        if let Some(warning) = reader.warnings().first() {
            bail!("{warning}");
        }
        Ok(held)
    }
}

pub fn trace_in(folder: &Path) -> PathBuf {
    folder.join("trace/bench.wavetap")
}

/// Every file beneath a folder.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => found.extend(files(&path)?),
            path => found.push(path),
        }
    }
    Ok(found)
}

/// The value of a line of a file in `/proc`, such as `VmHWM` in `42/status`.
pub fn proc_field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(format!("/proc/{file}"))?;
    let value = (text.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let value = value.and_then(|value| value.split_whitespace().next());
    Ok(value
        .with_context(|| format!("no {name} in /proc/{file}"))?
        .into())
}

fn first_and_last_core() -> Result<[String; 2]> {
    let list = proc_field("self/status", "Cpus_allowed_list")?;
    let mut cores = list.split([',', '-']);
    let first = cores.next().unwrap_or("0");
    Ok([first, cores.next_back().unwrap_or(first)].map(String::from))
}

fn in_uftrace_data(uftrace: &Path, folder: &Path, function: &str) -> Result<u64> {
    let mut report = Command::new(uftrace);
    report.args(["report", "--no-pager", "--color=no", "-f", "call", "-d"]);
    let report = run(report.arg(folder)).assert_success().stdout;
    let count = (report.lines()).find_map(|line| line.trim_end().strip_suffix(function));
    let count = count.with_context(|| format!("no {function} in\n{report}"))?;
    Ok(count.trim().parse()?)
}

/// Both of AMD's tracers write a line for each call.
fn in_text_files(folder: &Path, function: &str) -> Result<u64> {
    let mut count = 0;
    for file in files(folder)? {
        if file.to_string_lossy().contains("hip_api_trace") {
            let text = fs::read_to_string(file)?;
            let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
            count += words.filter(|&word| word == function).count() as u64;
        }
    }
    Ok(count)
}
