//! The time that tracing adds to a `hipGetDevice` call.
//!
//! Each round runs every case once, in a fresh process, so drift touches all cases alike. A tracer
//! could look cheap by dropping records, so every run must record exactly the calls that were made.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use wavetap_devkit::{Child, say, system_program};
use wavetap_trace::{Reader, Record};

use super::{Bench, Spread};

const SOURCE: &str = "xtask/src/bench/call_overhead.hip";
const FUNCTION: &str = "hipGetDevice";

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Untraced,
    Floor,
    Record,
    Attach,
    Uftrace,
}

const CASES: [(Case, &str); 5] = [
    (Case::Untraced, "untraced"),
    (Case::Floor, "floor hook"),
    (Case::Record, "wavetap record"),
    (Case::Attach, "wavetap attach"),
    (Case::Uftrace, "uftrace"),
];

pub fn run(bench: &Bench) -> Result<()> {
    let programs = Programs {
        bench,
        plain: bench.gpu.compile(SOURCE, &["-DCALLED=hipGetDevice"]),
        floor: bench.gpu.compile(SOURCE, &["-DCALLED=floor_hook"]),
        uftrace: system_program("uftrace", "uftrace"),
    };
    let mut rounds = Vec::new();
    for round in 1..=bench.rounds {
        say(format_args!("round {round} of {}", bench.rounds));
        let mut times = [0.0; CASES.len()];
        for (case, name) in CASES {
            times[case as usize] = programs.measure(case).context(name)?;
        }
        rounds.push(times);
    }

    println!(
        "\n{FUNCTION}, in thread CPU time: median (least to most) of {} rounds",
        rounds.len()
    );
    println!(
        "{:16}{:>26}{:>26}{:>26}",
        "", "ns a call", "ns added", "of what uftrace adds"
    );
    let added = |round: &[f64], case: Case| round[case as usize] - round[Case::Untraced as usize];
    for (case, name) in CASES {
        print!(
            "{name:16}{:26}",
            Spread::of(rounds.iter().map(|round| round[case as usize]))
        );
        if case != Case::Untraced {
            let ratios = rounds
                .iter()
                .map(|round| added(round, case) / added(round, Case::Uftrace));
            print!(
                "{:26}",
                Spread::of(rounds.iter().map(|round| added(round, case)))
            );
            print!("{:26.2}", Spread::of(ratios));
        }
        println!();
    }
    println!("In every run, each tracer recorded exactly the calls that were made.");
    Ok(())
}

struct Programs<'a> {
    bench: &'a Bench,
    plain: PathBuf,
    floor: PathBuf,
    uftrace: PathBuf,
}

impl Programs<'_> {
    /// Returns the nanoseconds that a call took.
    fn measure(&self, case: Case) -> Result<f64> {
        let scratch = tempfile::tempdir()?;
        let dir = scratch.path().join("trace");
        let mut program = Child::spawn(self.command(case, &dir));
        program.wait_for_line("ready");
        let attached = (case == Case::Attach).then(|| {
            let mut attach = self.wavetap("attach", &dir);
            let mut attach = Child::spawn(attach.arg(program.pid().to_string()));
            attach.wait_for_line("Press Enter to detach");
            attach
        });
        program.send_line("");
        let result = program.wait_for_line("result calls=");
        if let Some(mut attach) = attached {
            attach.send_line("");
            attach.wait().assert_success();
        }
        program.close_stdin();
        program.wait().assert_success();

        let field = |name| {
            let value = result.split(' ').find_map(|field| field.strip_prefix(name));
            value.with_context(|| format!("no {name} in `{result}`"))
        };
        let made: u64 = field("calls=")?.parse()?;
        let recorded = match case {
            Case::Untraced => made,
            Case::Floor => field("stored=")?.parse()?,
            Case::Record | Case::Attach => calls_in_trace(&dir.join("bench.wavetap"))?,
            Case::Uftrace => self.calls_in_uftrace_data(&dir)?,
        };
        ensure!(
            recorded == made,
            "{made} calls were made, but {recorded} were recorded"
        );
        Ok(field("ns=")?.parse()?)
    }

    fn command(&self, case: Case, dir: &Path) -> Command {
        match case {
            Case::Untraced | Case::Attach => self.bench.on_gpu(&self.plain),
            Case::Floor => self.bench.on_gpu(&self.floor),
            Case::Record => {
                let mut record = self.wavetap("record", dir);
                record
                    .args(self.bench.gpu.record_option())
                    .arg("--")
                    .arg(&self.plain);
                record
            }
            Case::Uftrace => {
                // `--force` traces the library calls of a program that was not built with `-pg`.
                let mut uftrace = self.bench.on_gpu(&self.uftrace);
                uftrace
                    .args(["record", "--force", "--no-event", "-d"])
                    .args([dir, &self.plain]);
                uftrace
            }
        }
    }

    fn wavetap(&self, subcommand: &str, dir: &Path) -> Command {
        let mut wavetap = Command::new(&self.bench.wavetap);
        wavetap.args([subcommand, "-d"]).arg(dir).args([
            "--hip-runtime-trace",
            "--when-full=wait",
            "-o",
            "bench",
        ]);
        wavetap
    }

    fn calls_in_uftrace_data(&self, dir: &Path) -> Result<u64> {
        let mut report = Command::new(&self.uftrace);
        report
            .args(["report", "--no-pager", "--color=no", "-f", "call", "-d"])
            .arg(dir);
        let report = wavetap_devkit::run(report).assert_success().stdout;
        let count = report
            .lines()
            .find_map(|line| line.trim_end().strip_suffix(FUNCTION));
        Ok(count
            .with_context(|| format!("no {FUNCTION} in\n{report}"))?
            .trim()
            .parse()?)
    }
}

fn calls_in_trace(path: &Path) -> Result<u64> {
    let mut reader = Reader::open(path)?;
    let (mut id, mut calls) = (None, 0);
    for record in &mut reader {
        match record? {
            Record::Function(function) if function.name == FUNCTION => id = Some(function.id),
            Record::Call(call) if Some(call.function) == id => calls += 1,
            Record::Loss(loss) => bail!("{} {} were lost: {}", loss.count, loss.what, loss.why),
            _ => {}
        }
    }
    if let Some(warning) = reader.warnings().first() {
        bail!("{warning}");
    }
    Ok(calls)
}
