//! The checks that record a program, through the same commands that a user runs.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::TempDir;
use wavetap_analysis::Summary;
use wavetap_isa::Target;
use wavetap_trace::{Dispatch, Reader, Record, Timing, domain};

use super::subject::{DISPATCHES, ITEMS, KERNEL, NAME};
use super::{Finding, probes};
use crate::summary::text::duration;

const PATIENCE: Duration = Duration::from_secs(90);
/// How far a converted GPU time may lie outside the host's own readings.
const CLOCK_SLACK: u64 = 1_000_000;
const REPORT: &str =
    "\nhelp: do not use wavetap on a real job here, and report this output as a bug";

pub struct Trial {
    folder: TempDir,
    wavetap: PathBuf,
    runtime: PathBuf,
}

impl Trial {
    pub fn new(runtime: &Path) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let wavetap = std::env::current_exe()?;
        std::os::unix::fs::symlink(&wavetap, folder.path().join(NAME))?;
        let runtime = runtime.into();
        Ok(Self {
            folder,
            wavetap,
            runtime,
        })
    }

    /// Whether the agent can hook this release of the runtimes. An error means that they do not start.
    pub fn tables(&self) -> Result<Finding> {
        const FIRST_HIP_WITH_TABLES: u32 = 60_100_000;
        let mut program = self.launch("tables", &["--hsa-core-trace", "--hip-runtime-trace"])?;
        let ready = program.until("ready ")?;
        program.finish()?;
        let (summary, _) = self.read("tables")?;
        let version: u32 = ready.split(' ').next().unwrap_or_default().parse()?;
        let release = format!("HIP {}.{}", version / 10_000_000, version / 100_000 % 100);
        let lacks = |wanted| summary.calls_in(|api| api == wanted).is_empty();
        let notes = summary
            .notes()
            .iter()
            .filter_map(|note| note.text.lines().next());
        let notes = String::from_iter(notes.map(|note| format!("; {note}")));
        let newer = "\nhelp: a newer wavetap may know this release";
        Ok(match (lacks(domain::HSA_CORE), version) {
            (true, _) => Finding::Failed(format!("HSA's are not recognised{notes}{newer}")),
            (false, 0) => Finding::Ok("HSA's are recognised; no HIP beside it starts".into()),
            (false, ..FIRST_HIP_WITH_TABLES) if lacks(domain::HIP_RUNTIME) => Finding::Ok(format!(
                "HSA's are recognised; {release} has none, so its calls are caught unless made through dlsym"
            )),
            _ if lacks(domain::HIP_RUNTIME) => Finding::Warning(format!(
                "those of {release} are not recognised{notes}{newer}"
            )),
            _ => Finding::Ok(format!("those of HSA and of {release} are recognised")),
        })
    }

    /// With no profiler, so that a broken GPU is not taken for a broken wavetap.
    pub fn alone(&self) -> Finding {
        let run = || {
            let mut program = Talk::start(&mut self.subject())?;
            let gpus = Vec::from_iter(
                program
                    .until("ready ")?
                    .split(' ')
                    .skip(1)
                    .map(String::from),
            );
            program.round()?;
            program.finish().map(|()| gpus.join(", "))
        };
        match run() {
            Ok(gpus) => Finding::Ok(format!("the kernel gives right results on {gpus}")),
            Err(error) => Finding::Failed(format!(
                "{error:#}\nhelp: this ran with no profiler, so check ROCm and the GPU, as with `rocminfo`; on the virtual GPU, ROCm 5 needs `sim --gpu gfx90a`"
            )),
        }
    }

    pub fn launched(&self) -> Finding {
        let run = || {
            let mut program = self.launch("launched", &["--kernel-trace"])?;
            let gpus = program.until("ready ")?.split(' ').count() - 1;
            let round = program.round()?;
            program.finish()?;
            self.judge("launched", gpus, round)
        };
        verdict("by the shadow index", run())
    }

    pub fn attached(&self) -> Finding {
        let run = || {
            let (gpus, round) = self.attach("attached", &["--kernel-trace"])?;
            self.judge("attached", gpus, round)
        };
        verdict("by the gate slot", run())
    }

    /// Launched and attached. It is no failure that a GPU is not one for which kernels can be rewritten.
    pub fn probed(&self) -> Finding {
        let mut other_gpu = None;
        let mut run = || {
            let mut program = self.launch("probed", &probes::OPTIONS)?;
            let ready = program.until("ready ")?;
            let gpus = Vec::from_iter(ready.split(' ').skip(1));
            other_gpu = gpus
                .iter()
                .find(|gpu| gpu.parse::<Target>().is_err())
                .map(ToString::to_string);
            ensure!(other_gpu.is_none());
            program.round()?;
            program.finish()?;
            let launched = probes::judge(&self.trace("probed"), gpus.len())?;
            self.attach("probed-later", &probes::OPTIONS)?;
            let count = launched + probes::judge(&self.trace("probed-later"), gpus.len())?;
            Ok(format!(
                "{count} of {count} kernels, right results and counts"
            ))
        };
        let outcome = run();
        match other_gpu {
            Some(gpu) => Finding::Warning(format!(
                "not tried: wavetap cannot rewrite kernels for {gpu}"
            )),
            None => verdict("launched and attached", outcome),
        }
    }

    /// Records one round, and gives the number of GPUs. The queues are in use before the attach,
    /// and again after the detach.
    fn attach(&self, name: &str, options: &[&str]) -> Result<(usize, Range<u64>)> {
        let mut program = Talk::start(&mut self.subject())?;
        let gpus = program.until("ready ")?.split(' ').count() - 1;
        program.round()?;
        let mut attach = self.recording("attach", name);
        // The program is ours, and has only the seccomp filter that we have.
        attach.args(options).arg("--allow-unchecked-seccomp");
        let mut attach = Talk::start(attach.arg(program.child.id().to_string()))?;
        attach.until("Press Enter")?;
        let round = program.round()?;
        attach.finish()?;
        program.round()?;
        program.finish().map(|()| (gpus, round))
    }

    fn trace(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.wavetap"))
    }

    fn subject(&self) -> Command {
        let mut command = Command::new(self.folder.path().join(NAME));
        command.arg(&self.runtime);
        command
    }

    fn recording(&self, how: &str, name: &str) -> Command {
        let mut command = Command::new(&self.wavetap);
        command
            .args([how, "-o", name, "-d"])
            .arg(self.folder.path());
        command
    }

    fn launch(&self, name: &str, options: &[&str]) -> Result<Talk> {
        let (mut record, subject) = (self.recording("record", name), self.subject());
        record.args(options).arg("--").arg(subject.get_program());
        Talk::start(record.args(subject.get_args()))
    }

    fn read(&self, name: &str) -> Result<(Summary, Vec<Dispatch>)> {
        let (mut summary, mut dispatches) = (Summary::new(), Vec::new());
        for record in Reader::open(self.trace(name))? {
            let record = record?;
            summary.add(&record);
            if let Record::Dispatch(dispatch) = record {
                dispatches.push(dispatch);
            }
        }
        Ok((summary, dispatches))
    }

    fn judge(&self, name: &str, gpus: usize, round: Range<u64>) -> Result<String> {
        let (summary, dispatches) = self.read(name)?;
        if let Some(lost) = summary.losses().next() {
            bail!("{} {} were lost", lost.count, lost.what);
        }
        for dispatch in &dispatches {
            let name = summary
                .definitions()
                .kernel_name(dispatch.origin.process, dispatch.kernel);
            ensure!(name == KERNEL, "a kernel is named {name:?}");
        }
        let [short, long] = check_dispatches(dispatches, gpus, round)?.map(duration);
        let count = gpus * DISPATCHES;
        Ok(format!(
            "{count} of {count} kernels, right results, times of {short} and {long}"
        ))
    }
}

fn verdict(how: &str, outcome: Result<String>) -> Finding {
    match outcome {
        Ok(text) => Finding::Ok(format!("{how}: {text}")),
        Err(error) => Finding::Failed(match format!("{how}: {error:#}") {
            text if text.contains("\nhelp: ") => text,
            text => text + REPORT,
        }),
    }
}

/// Gives the least times of the short and of the long kernels.
fn check_dispatches(
    mut dispatches: Vec<Dispatch>,
    gpus: usize,
    round: Range<u64>,
) -> Result<[u64; 2]> {
    let (count, wanted) = (dispatches.len(), gpus * DISPATCHES);
    ensure!(
        count == wanted,
        "{count} kernels were recorded, of {wanted}"
    );
    dispatches.sort_by_key(|dispatch| dispatch.id);
    let (mut times, mut starts) = ([Vec::new(), Vec::new()], BTreeMap::new());
    for (index, dispatch) in dispatches.iter().enumerate() {
        ensure!(
            dispatch.grid == [ITEMS as u32, 1, 1],
            "kernel {index} has the grid {:?}",
            dispatch.grid
        );
        let Timing::Timed { start, end } = dispatch.timing else {
            bail!("kernel {index} has no times");
        };
        ensure!(
            round.start <= start.saturating_add(CLOCK_SLACK) && end <= round.end + CLOCK_SLACK,
            "kernel {index} ran from {start} to {end}, outside the host's {round:?}"
        );
        // Each waits for the one before.
        let earlier = starts.insert(dispatch.agent, start).unwrap_or(0);
        ensure!(
            earlier <= start.saturating_add(CLOCK_SLACK),
            "kernel {index} ran before the one ahead of it"
        );
        times[index % 2].push(end.saturating_sub(start));
    }
    ensure!(
        starts.len() == gpus,
        "the kernels ran on {} GPUs, of {gpus}",
        starts.len()
    );
    let [short, long] = times.map(|times| times.into_iter().min().unwrap_or(0));
    ensure!(
        short < long,
        "the short kernels took {short} ns, and the long ones {long}"
    );
    Ok([short, long])
}

/// A child, with its output and its errors as one stream of lines. It is killed on drop.
struct Talk {
    child: Child,
    lines: Receiver<String>,
    log: Vec<String>,
}

impl Talk {
    fn start(command: &mut Command) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?);
        let child = command.stderr(writer).spawn();
        // The command holds the pipe open otherwise.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self {
            child: child?,
            lines,
            log: Vec::new(),
        })
    }

    /// The next line, or `None` at the end.
    fn line(&mut self) -> Result<Option<String>> {
        match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => Err(self.failure("it stopped answering")),
            line => Ok(line.ok()),
        }
    }

    /// The rest of the next line that begins so.
    fn until(&mut self, start: &str) -> Result<String> {
        while let Some(line) = self.line()? {
            match line.strip_prefix(start) {
                Some(rest) => return Ok(rest.into()),
                None => self.log.push(line),
            }
        }
        let status = self.child.wait()?;
        Err(self.failure(&status.to_string()))
    }

    fn round(&mut self) -> Result<Range<u64>> {
        // If it has gone, its last words say why.
        let _ = self.child.stdin.as_ref().map(|mut input| writeln!(input));
        let answer = self.until("done ")?;
        let (start, end) = answer.split_once(' ').unwrap_or_default();
        Ok(start.parse()?..end.parse()?)
    }

    fn finish(mut self) -> Result<()> {
        self.child.stdin = None;
        while let Some(line) = self.line()? {
            self.log.push(line);
        }
        match self.child.wait()? {
            status if status.success() => Ok(()),
            status => Err(self.failure(&status.to_string())),
        }
    }

    fn failure(&self, how: &str) -> anyhow::Error {
        // A recording's summary follows the first blank line.
        let said = self.log.iter().take_while(|line| !line.is_empty()).take(8);
        let said = Vec::from_iter(said.map(|line| &**line).chain([how])).join("; ");
        anyhow!(said.replacen("; help: ", "\nhelp: ", 1))
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn wrong_counts_and_times_fail_the_self_test() {
    const SECOND: u64 = 1_000_000_000;
    let timed = |start, length| Timing::Timed {
        start,
        end: start + length,
    };
    let dispatch = |id| Dispatch {
        id,
        grid: [ITEMS as u32, 1, 1],
        timing: timed((1 + id) * SECOND, 10 + id % 2),
        ..Dispatch::default()
    };
    let check = |spoil: &dyn Fn(&mut Vec<Dispatch>)| {
        let mut dispatches = Vec::from_iter((0..DISPATCHES as u64).map(dispatch));
        spoil(&mut dispatches);
        check_dispatches(dispatches, 1, SECOND..40 * SECOND).map_err(|error| error.to_string())
    };
    assert_eq!(check(&|_| {}), Ok([10, 11]));
    let fails =
        |spoil: &dyn Fn(&mut Vec<Dispatch>), why| assert!(check(spoil).unwrap_err().contains(why));
    fails(&|all| _ = all.pop(), "31 kernels were recorded, of 32");
    fails(
        &|all| all[3].timing = Timing::Untimed,
        "kernel 3 has no times",
    );
    fails(&|all| all[0].timing = timed(0, 10), "outside the host's");
    fails(
        &|all| all[9].timing = timed(SECOND, 11),
        "before the one ahead",
    );
    fails(
        &|all| all.iter_mut().for_each(|it| it.timing = timed(SECOND, 5)),
        "the short kernels took",
    );
}
