//! Probes change no result, and count what the simulator counts when the kernel runs without them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use wavetap_devkit::{Child, Toolchain, run, workspace_root};

use super::results;
use crate::job::{Attachment, Mode, Out, hip_program, modes, sim_on, wavetap};
use crate::libraries::Driver;
use crate::loaded::Loaded;

/// By distance from the descriptor: waves and lanes.
type Counts = BTreeMap<i64, [u64; 2]>;

struct Subject<'a> {
    arch: &'a str,
    program: &'a Path,
    arguments: Vec<&'a Path>,
}

impl Subject<'_> {
    /// The checksums of an unprobed round, and each dispatch's counts by symbol.
    fn plainly(&self) -> (Vec<String>, BTreeMap<String, Vec<Counts>>) {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut sim = wavetap();
        sim.env("WAVETAP_SIM_LOG", log.path()).args([
            "sim",
            "--count-instructions",
            "--gpu",
            self.arch,
        ]);
        let stdout = run(sim.arg(self.program).args(&self.arguments).arg("1"))
            .assert_success()
            .stdout;
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for line in std::fs::read_to_string(log.path()).unwrap().lines() {
            let Some((_, rest)) = line.split_once("(counts) ") else {
                continue;
            };
            let mut words = rest.split(' ');
            let dispatches = all.entry(words.next().unwrap().to_owned()).or_default();
            dispatches.push(Counts::from_iter(words.map(|word| {
                let numbers =
                    Vec::from_iter(word.split(':').map(|number| number.parse::<i64>().unwrap()));
                (numbers[0], [numbers[1] as u64, numbers[2] as u64])
            })));
        }
        (checksums(&stdout), all)
    }

    /// The program checks each round against the host, or against the bits of its first.
    fn probed(&self, mode: Mode, probes: &[&str]) -> (Vec<String>, Loaded) {
        let options = Vec::from_iter(
            probes
                .iter()
                .flat_map(|probe| ["--probe", probe])
                .chain(["--kernel-trace", "--when-full=wait"]),
        );
        let mut sim = sim_on(self.arch, self.program);
        sim.args(&self.arguments);
        if mode == Mode::Launched {
            let out = Out::new();
            let mut record = out.command("record", &options);
            record.arg("--").arg(sim.get_program()).args(sim.get_args());
            let finished = run(record.arg(probes.len().to_string())).assert_success();
            return (checksums(&finished.stdout), out.load().with_log(finished));
        }
        let mut program = Child::spawn(sim.arg("--loop"));
        program.wait_for_line("ready");
        let attachment = Attachment::to(program.pid(), &options);
        program.skip_output();
        for _ in 0..=probes.len() {
            program.wait_for_line("round ");
        }
        program.send_line("");
        let stdout = program.wait().assert_success().stdout;
        (checksums(&stdout), attachment.ended())
    }

    /// Each set of probes gets a run of its own, in which they take turns.
    fn check(&self, sets: &[&[&str]]) {
        let (sums, plain) = self.plainly();
        let own = BTreeSet::from_iter(
            plain
                .keys()
                .filter(|name| !name.starts_with("__amd_rocclr") && *name != "(unnamed)"),
        );
        for (mode, probes) in
            modes().flat_map(|mode| sets.iter().map(move |probes| (mode, *probes)))
        {
            let (probed_sums, trace) = self.probed(mode, probes);
            assert_eq!(probed_sums, sums);
            trace.assert_complete();
            let mut seen = BTreeSet::new();
            for (dispatch, probed, result) in results(&trace) {
                let kernel = trace
                    .definitions
                    .kernel(result.process, dispatch.kernel)
                    .unwrap();
                let symbol = kernel.symbol.trim_end_matches(".kd");
                seen.insert((symbol, &probed.probe));
                let groups = dispatch
                    .grid
                    .iter()
                    .zip(dispatch.workgroup)
                    .map(|(grid, size)| grid.div_ceil(size));
                let waves = u64::from(
                    groups.product::<u32>()
                        * dispatch.workgroup.iter().product::<u32>().div_ceil(64),
                );
                assert_eq!(result.wave_count, waves, "{symbol}");
                // A workgroup of this scan spins for as long as its neighbour takes.
                if symbol.contains("lookback") {
                    continue;
                }
                let mut objects = trace.definitions.code_objects();
                let object = objects
                    .find(|object| object.id == kernel.code_object)
                    .unwrap();
                let distance =
                    |address: u64| address as i64 + object.load_delta - kernel.address as i64;
                // The kernel's first 256 bytes load its arguments under old firmware only, which the simulator plays by turns.
                let skipped =
                    |counts: &Counts| counts.keys().next() == Some(&(kernel.entry_offset + 256));
                let agrees = |theirs: &Counts| match probed.probe.as_str() {
                    "blocks" => {
                        let run_of = |address| {
                            result.runs
                                [result.runs.partition_point(|run| run.address <= address) - 1]
                        };
                        let all = probed
                            .instructions
                            .iter()
                            .map(|it| (distance(it.address), run_of(it.address)));
                        let ours = Counts::from_iter(
                            all.filter(|(_, run)| run.waves > 0)
                                .map(|(at, run)| (at, [run.waves, run.lanes])),
                        );
                        let first = if skipped(&ours) != skipped(theirs) {
                            kernel.entry_offset + 256
                        } else {
                            i64::MIN
                        };
                        ours.range(first..).eq(theirs.range(first..))
                    }
                    "memory" => {
                        let ours = BTreeMap::from_iter(
                            result
                                .accesses
                                .iter()
                                .map(|it| (distance(it.address), it.executions)),
                        );
                        let moves_data = |class: &str, bytes: [u32; 2]| {
                            bytes[0] > 0 && (class == "LDS" || class.starts_with("VMEM"))
                        };
                        let accesses = probed
                            .instructions
                            .iter()
                            .filter(|it| moves_data(&it.class, it.bytes));
                        let ran = accesses.filter_map(|it| {
                            Some((distance(it.address), theirs.get(&distance(it.address))?[0]))
                        });
                        ours == BTreeMap::from_iter(ran)
                    }
                    "waves" => result.waves.len() as u64 == waves,
                    _ => true,
                };
                assert!(
                    plain[symbol].iter().any(agrees),
                    "{symbol}: {result:?}\nis none of {:?}",
                    plain[symbol]
                );
            }
            assert_eq!(
                seen.len(),
                own.len() * probes.len(),
                "{seen:?}\n{}",
                trace.stderr()
            );
        }
    }
}

fn checksums(stdout: &str) -> Vec<String> {
    stdout
        .lines()
        .filter(|line| line.starts_with("checksum "))
        .map(String::from)
        .collect()
}

/// All kinds of probe, in one run or in a run each.
fn check(subject: &Subject, apart: bool) {
    let own = super::own_probe(subject.arch);
    let all = ["blocks", "memory", "waves", own.to_str().unwrap()];
    subject.check(&Vec::from_iter(all.chunks(if apart {
        1
    } else {
        all.len()
    })));
}

fn check_library(driver: &Driver, apart: bool) {
    let arguments = driver.arguments.iter().map(AsRef::as_ref).collect();
    check(
        &Subject {
            arch: driver.arch,
            program: &driver.program,
            arguments,
        },
        apart,
    );
}

fn check_example(name: &str, apart: bool) {
    let program = hip_program(workspace_root().join(format!("examples/{name}.hip")));
    check(
        &Subject {
            arch: Toolchain::get().arch(),
            program: &program,
            arguments: Vec::new(),
        },
        apart,
    );
}

#[test]
fn examples_are_unchanged_and_counted_exactly() {
    for name in ["matmul", "reduction"] {
        check_example(name, false);
    }
}

#[test]
fn triton_is_unchanged_and_counted_exactly() {
    check_library(&Driver::triton("gfx942"), false);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_rocprim_is_unchanged_and_counted_exactly() {
    check_library(&Driver::rocprim(Toolchain::get().arch()), true);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_rocrand_is_unchanged_and_counted_exactly() {
    check_library(&Driver::rocrand(), true);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_each_probe_in_every_dispatch_on_each_target() {
    for name in ["vector_add", "matmul", "reduction", "histogram", "streams"] {
        check_example(name, true);
    }
    for arch in ["gfx90a", "gfx942", "gfx950"] {
        check_library(&Driver::triton(arch), true);
    }
}
