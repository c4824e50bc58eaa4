//! Tracing on a hostile GPU, judged by the GPU's own log and the program's own checks.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::NamedTempFile;
use wavetap_chaos::{Behaviour, Chaos};
use wavetap_devkit::{Toolchain, Version, perfetto, run, say};
use wavetap_trace::{Dispatch, Timing};

use crate::job::{Attachment, Job, Mode, Out, Program, can_attach, modes, program_source, wavetap};
use crate::loaded::{Loaded, counts, tally, timed};

/// How far the runtime's conversion of GPU times may stray, when a sample of its clocks is interrupted.
const GPU_CLOCK_ERROR: u64 = 200_000;
const LOST_EDIT: &str = "the GPU had copied their packets before wavetap could add a signal";

fn program() -> PathBuf {
    // It stands in for two functions of the runtime's, which HIP must be able to find.
    let toolchain = Toolchain::get();
    toolchain.hip_program(
        program_source("chaos.hip"),
        &[toolchain.arch()],
        &["-rdynamic"],
    )
}

/// A virtual machine and its log.
struct Machine {
    options: String,
    log: NamedTempFile,
}

impl Machine {
    fn new(options: impl Into<String>) -> Self {
        Self {
            options: options.into(),
            log: NamedTempFile::new().unwrap(),
        }
    }

    fn only(behaviours: &str) -> Self {
        Self::new(format!("--chaos 1 --chaos-only {behaviours}"))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = wavetap();
        command.args(["sim", "--gpu", Toolchain::get().arch()]);
        command.args(self.options.split_whitespace());
        command.arg("--").arg(program);
        command.env("WAVETAP_SIM_LOG", self.log.path());
        command
    }

    /// Records the program from its start, or attaches once it has obeyed `before`.
    fn job(&self, mode: Mode, before: &[&str]) -> Job {
        let options = ["--runtime-trace", "--when-full=wait"];
        Job::after(self.command(&program()), mode, &options, |program| {
            before.iter().for_each(|command| _ = program.run(command));
            if mode == Mode::Attached {
                self.log.as_file().set_len(0).unwrap();
            }
        })
    }

    /// The words of each line after the pid. ROCr's own kernels run on queues that no tool can see.
    fn entries(&self) -> Vec<Vec<String>> {
        let log = fs::read_to_string(self.log.path()).unwrap();
        let named = log.lines().filter(|line| !line.contains("(unnamed)"));
        let words = |line: &str| line.split(' ').skip(1).map(String::from).collect();
        named.map(words).collect()
    }

    /// How often each kernel ran, and how often from an outdated copy of its packet.
    fn kernels(&self) -> [BTreeMap<String, usize>; 2] {
        let mut entries = self.entries();
        entries.retain(|entry| entry[0] != "(remap)");
        let stale = entries.iter().filter(|entry| entry.len() == 5);
        [entries.iter().collect::<Vec<_>>(), stale.collect()]
            .map(|entries| tally(entries.iter().map(|entry| entry[0].clone())))
    }

    /// The trace has every kernel, and lacks times exactly where the GPU ignored our edit.
    #[track_caller]
    fn assert_agrees_with(&self, trace: &Loaded) {
        let [ran, stale] = self.kernels();
        let untimed =
            (trace.dispatches.iter()).filter(|d| !matches!(d.timing, Timing::Timed { .. }));
        assert_eq!(trace.lost, counts([]));
        assert_eq!(symbols(trace, trace.dispatches.iter()), ran);
        assert_eq!(symbols(trace, untimed.clone()), stale);
        assert!(untimed.clone().all(|d| d.timing == Timing::Untimed));
        let noted = trace.notes.iter().any(|note| note.contains(LOST_EDIT));
        assert_eq!(noted, !stale.is_empty());
    }
}

fn symbols<'a>(
    trace: &Loaded,
    dispatches: impl Iterator<Item = &'a Dispatch>,
) -> BTreeMap<String, usize> {
    tally(dispatches.map(|dispatch| {
        let kernel = (trace.definitions).kernel(dispatch.origin.process, dispatch.kernel);
        kernel.unwrap().symbol.trim_end_matches(".kd").to_owned()
    }))
}

fn in_order(trace: &Loaded) -> Vec<Dispatch> {
    let mut dispatches = trace.dispatches.clone();
    dispatches.sort_by_key(|dispatch| dispatch.id);
    dispatches
}

fn check_seed(seed: u64, mode: Mode) {
    let (chaos, gpus) = (Chaos::new(seed), 1 + seed % 2);
    println!("seed {chaos}, {gpus} GPUs, {mode:?}");
    let machine = Machine::new(format!("--chaos {seed} --gpus {gpus}"));
    let mut job = machine.job(mode, &["dawdle 16 100", "mix 1 1"]);
    for command in ["mix 3 2", "replay 100 2", "fork 2"] {
        job.run(command);
    }
    let trace = job.finish();
    machine.assert_agrees_with(&trace);
    let rounds = if mode == Mode::Launched { 7 } else { 6 };
    assert_eq!(trace.kernels()["step"], 41 * rounds + 210);

    let attached_under = |behaviour| mode == Mode::Attached && chaos.has(behaviour);
    if !attached_under(Behaviour::Stale) {
        assert_eq!(machine.kernels()[1], counts([]));
    }
    let untimed = |copy: &wavetap_trace::MemoryCopy| !matches!(copy.timing, Timing::Timed { .. });
    if trace.copies.iter().any(untimed) {
        assert!(chaos.has(Behaviour::Latch) || attached_under(Behaviour::Stale));
        assert!(
            trace
                .notes
                .iter()
                .any(|note| note.contains("without times"))
        );
    }
}

#[test]
fn a_dozen_seeds_lose_no_kernel_and_change_no_result() {
    let modes: Vec<_> = modes().collect();
    // Two in three attach, where more can go wrong.
    (0..12).for_each(|seed| check_seed(seed, modes[(seed as usize % 3).min(modes.len() - 1)]));
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_two_hundred_seeds_launched() {
    (0..208).for_each(|seed| check_seed(seed, Mode::Launched));
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_two_hundred_seeds_attached() {
    if can_attach() {
        (0..208).for_each(|seed| check_seed(seed, Mode::Attached));
    }
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_each_behaviour_alone_leaves_an_untraced_program_right() {
    for behaviour in Behaviour::ALL {
        let machine = Machine::only(&format!("{behaviour} --gpus 2"));
        let mut program = Program::start(machine.command(&program()));
        for command in ["dawdle 16 100", "mix 3 2", "replay 100 2", "fork 2"] {
            program.run(command);
        }
        program.pass();
        let [ran, stale] = machine.kernels();
        assert_eq!((ran["step"], stale.len()), (41 * 6 + 210, 0));
    }
}

/// While paused, reservations take no hold, and must still pass those of other threads in order.
#[test]
fn threads_that_share_queues_are_unharmed_by_pauses_that_come_and_go() {
    let options = "--kernel-trace --when-full=wait -P 3:3:0 --collection-period-unit msec";
    let options = Vec::from_iter(options.split(' '));
    for seed in 0..3 {
        crate::job::until("some kernels are recorded and some are not", || {
            let machine = Machine::new(format!("--chaos {seed}"));
            let mut command = machine.command(&program());
            command.env("GPU_MAX_HW_QUEUES", "1");
            let mut job = Job::after(command, Mode::Launched, &options, |_| {});
            job.run("dawdle 4 300");
            job.run("mix 4 3");
            let (trace, [ran, stale]) = (job.finish(), machine.kernels());
            trace.assert_complete();
            assert_eq!((ran["step"], stale.len()), (41 * 12, 0));
            (1..ran["step"]).contains(trace.kernels().get("step").unwrap_or(&0))
        });
    }
}

#[test]
fn lost_edits_are_reported_as_run_without_times_even_after_sigkill() {
    for mode in modes() {
        let machine = Machine::only("stale,late-index");
        let mut job = machine.job(mode, &["dawdle 1 2000"]);
        let stale = || machine.kernels()[1].get("step").copied().unwrap_or(0);
        // More than the collector looks ahead. A GPU that waits for a core copies no packet early.
        crate::job::until("many edits are lost", || {
            job.run("steps 100");
            mode == Mode::Launched || stale() > 32
        });
        crate::job::signal(job.program.pid, nix::sys::signal::Signal::SIGKILL);
        let (_, trace) = job.ended();
        machine.assert_agrees_with(&trace);
        // A launch holds packets in another way.
        assert_eq!(stale() == 0, mode == Mode::Launched);
    }
}

#[test]
fn a_detach_settles_lost_edits_that_no_recorded_barrier_follows() {
    if !can_attach() {
        return;
    }
    let machine = Machine::only("stale");
    let mut target = Program::start(machine.command(&program()));
    target.run("dawdle 1 30000");
    // The second attach meets the first's last dispatch, whose signal is still out.
    for _ in 0..2 {
        let attachment = Attachment::to(target.pid, &["--kernel-trace"]);
        machine.log.as_file().set_len(0).unwrap();
        target.run("poll 5");
        let trace = attachment.detach();
        let timings: Vec<_> = in_order(&trace).iter().map(|d| d.timing).collect();
        let stale = machine.entries().into_iter().map(|entry| entry.len() == 5);
        // Nothing tells the very last from a kernel that still runs.
        let lost_as = [[Timing::Untimed; 4].as_slice(), &[Timing::Unfinished]].concat();
        assert_eq!(timings.len(), 5);
        for ((timing, lost_as), stale) in timings.into_iter().zip(lost_as).zip(stale) {
            assert_eq!(timing == lost_as, stale, "{timing:?}");
        }
    }
    target.pass();
}

#[test]
fn a_queue_that_has_latched_profiling_off_is_mapped_anew() {
    if !can_attach() {
        return;
    }
    let machine = Machine::only("latch");
    // The first has the bit clear. In the second the program has set it, too late for the GPU.
    for before in [&["unprofiled"][..], &["unprofiled", "profiled"]] {
        let mut job = machine.job(Mode::Attached, before);
        job.run("steps 1");
        // Another thread of the agent answers the missing ticks.
        crate::job::until("the queue is mapped anew", || {
            machine.entries().iter().any(|entry| entry[0] == "(remap)")
        });
        job.run("steps 20");
        let trace = job.finish();
        let late = before.len() - 1;
        let untimed = in_order(&trace)
            .into_iter()
            .map(|d| d.timing == Timing::Untimed);
        assert_eq!(
            Vec::from_iter(untimed),
            Vec::from_iter((0..21).map(|n| n < late))
        );
        let notes = trace
            .notes
            .iter()
            .filter(|note| note.contains("without times"));
        assert_eq!(notes.count(), late);
    }
}

#[test]
fn a_packet_in_an_unknown_format_is_forwarded_unchanged_and_counted() {
    let program = Toolchain::get().hsa_program(program_source("raw_queue.c"), &[]);
    for mode in modes() {
        let machine = Machine::only("vendor,eager,strict");
        let mut job = Job::after(machine.command(&program), mode, &["--kernel-trace"], |_| {});
        job.run("vendor 7");
        let trace = job.finish();
        assert_eq!(trace.lost, counts([("queue packets", 7)]));
        assert!(trace.stderr().contains("Lost records: 7 queue packets"));
        let words = ["(vendor)", "00000000007f0000"].map(String::from);
        let words = words
            .into_iter()
            .chain((1..7).map(|word| format!("{word:016x}")));
        let entries = machine.entries().into_iter();
        let without_signal = tally(entries.map(|entry| entry[..8].to_vec()));
        assert_eq!(without_signal, [(words.collect(), 7)].into());
    }
}

#[test]
fn kernels_that_overlap_on_drifting_clocks_keep_their_times_and_perfetto_keeps_them_all() {
    for mode in modes() {
        let machine = Machine::only("overlap,drift --gpus 2");
        let mut job = machine.job(mode, &[]);
        let during = job.run("back-to-back 50");
        let (trace, out) = job.finish_and_keep();
        machine.assert_agrees_with(&trace);
        let dispatches = in_order(&trace);
        assert_eq!(dispatches.len(), 102);
        assert_ne!(dispatches[0].agent, dispatches[51].agent);
        for dispatch in &dispatches {
            let ran = timed(dispatch.timing);
            assert!(
                ran.start + GPU_CLOCK_ERROR > dispatch.origin.submitted,
                "{dispatch:?}"
            );
            assert!(ran.end < during.end + GPU_CLOCK_ERROR, "{dispatch:?}");
        }
        // The GPU makes it 10 to 80 ns. A new sample of the clocks between two conversions hides one.
        let overlap = |pair: &[Dispatch]| {
            timed(pair[0].timing)
                .end
                .wrapping_sub(timed(pair[1].timing).start)
        };
        let overlapping = dispatches
            .windows(2)
            .filter(|pair| (9..=81).contains(&overlap(pair)));
        assert!(overlapping.count() >= 50);

        let mut export = out.command("export", &["-f", "pftrace"]);
        run(export.arg(out.file(".wavetap"))).assert_success();
        let sql = "select ts, ts + dur from slice where category = 'kernel_dispatch'";
        let slices = perfetto::query(&out.file("_results.pftrace"), &[sql]).remove(0);
        let spans = dispatches.iter().map(|dispatch| timed(dispatch.timing));
        let spans = spans.map(|span| vec![span.start.to_string(), span.end.to_string()]);
        assert_eq!(tally(slices), tally(spans));
    }
}

#[test]
fn kernels_that_take_turns_at_one_counting_signal_each_have_their_times() {
    let toolchain = Toolchain::get();
    let program = toolchain.hsa_program(program_source("sim_queue.cpp"), &[]);
    let code = toolchain.code_object(program_source("sim_hip.hip"), toolchain.arch(), &[]);
    let out = Out::new();
    run(out
        .record(&["--kernel-trace"], program)
        .arg("counting_signal")
        .arg(code))
    .assert_success();
    let trace = out.load();
    trace.assert_complete();
    assert_eq!(trace.kernels(), counts([("spin", 100)]));
}

fn replay_into_a_small_ring(graphs: &[usize]) {
    for mode in modes() {
        let machine = Machine::only("tiny-rings,eager,garbage,late-index,early-index");
        let mut job = machine.job(mode, &[]);
        for nodes in graphs {
            job.run(&format!("replay {nodes} 50"));
        }
        let trace = job.finish();
        machine.assert_agrees_with(&trace);
        let steps = (trace.dispatches.iter())
            .filter(|d| trace.definitions.kernel_name(d.origin.process, d.kernel) == "step");
        let replays = tally(steps.map(|dispatch| dispatch.origin.correlation));
        let expected = graphs.iter().flat_map(|&nodes| [nodes; 50]);
        assert_eq!(
            Vec::from_iter(replays.into_values()),
            Vec::from_iter(expected)
        );
    }
}

#[test]
fn graphs_that_wrap_a_small_ring_have_every_node_recorded() {
    replay_into_a_small_ring(&[256]);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_large_graphs_that_wrap_a_small_ring() {
    replay_into_a_small_ring(&[257, 1024, 4096]);
}

#[test]
fn kernels_on_eight_gpus_that_wait_for_one_another_all_end() {
    for mode in modes() {
        let machine = Machine::only("lazy,drift,reorder --gpus 8");
        let mut job = machine.job(mode, &[]);
        job.run("relay 5");
        let trace = job.finish();
        machine.assert_agrees_with(&trace);
        let gpus = tally(trace.dispatches.iter().map(|dispatch| dispatch.agent));
        assert_eq!(Vec::from_iter(gpus.into_values()), [5; 8]);
    }
}

#[test]
fn the_programs_own_event_times_agree_with_the_trace() {
    for mode in modes() {
        let machine = Machine::only("eager,delay,drift,strict");
        let mut job = machine.job(mode, &["steps 1"]);
        let mut elapsed = |command: &str| -> u64 {
            job.program.child.send_line(command);
            let line = job.program.child.wait_for_line("elapsed ");
            job.program.child.wait_for_line("done ");
            line["elapsed ".len()..].parse().unwrap()
        };
        let single: Vec<_> = (0..20).map(|_| elapsed("time-launch")).collect();
        let fifty = elapsed("time-steps 50");
        let trace = job.finish();
        machine.assert_agrees_with(&trace);

        let spans: Vec<_> = in_order(&trace).iter().map(|d| timed(d.timing)).collect();
        let (launches, steps) = spans[spans.len() - 70..].split_at(20);
        // Each side converts the same ticks, at its own moment, and HIP gives a 32-bit float.
        let error = |nanoseconds: u64| 1000 + nanoseconds / 100;
        for (span, elapsed) in launches.iter().zip(single) {
            // From HIP 6 on, the start event is a packet of its own before the kernel.
            assert!(
                span.end - span.start <= elapsed + error(elapsed),
                "{span:?} {elapsed}"
            );
        }
        assert!(steps[49].end - steps[0].start <= fifty + error(fifty));
        assert!(fifty <= trace.end.unwrap() - launches[19].end);
    }
}

#[test]
fn a_fault_leaves_its_kernel_in_the_trace_as_unfinished() {
    for mode in modes() {
        let mut job = Machine::new("").job(mode, &[]);
        job.run("steps 10");
        let (status, trace) = job.end_with("fault");
        // HIP 7 hands the fault to the program as an error.
        match Toolchain::get().version() < Version(7, 0) {
            true => assert_eq!(status.signal(), Some(libc::SIGABRT)),
            false => assert_eq!(status.code(), Some(1)),
        }
        assert_eq!(trace.kernels(), counts([("step", 10), ("stray", 1)]));
        let dispatches = in_order(&trace);
        dispatches[..10]
            .iter()
            .for_each(|step| _ = timed(step.timing));
        assert_eq!(dispatches[10].timing, Timing::Unfinished);
    }
}

#[test]
fn gpu_times_are_right_for_a_program_in_a_time_namespace() {
    let unshare = |command: &Command| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--time", "--boottime", "86400"]);
        unshare.arg(command.get_program()).args(command.get_args());
        unshare
    };
    if !run(unshare(&Command::new("true"))).status.success() {
        return say("skipped a time namespace: this user may not make one");
    }
    let out = Out::new();
    let mut sim = unshare(&Machine::new("").command(&program()));
    let mut record = out.command("record", &["--kernel-trace"]);
    record.arg("--").arg(sim.get_program()).args(sim.get_args());
    // The program alone is in the namespace, and then the recorder with it.
    sim = unshare(&out.record(&["--kernel-trace"], program()));
    for command in [record, sim] {
        let mut program = Program::start(command);
        program.run("steps 10");
        program.pass();
        // Loading checks that each time is inside the recording.
        let trace = out.load();
        trace.assert_complete();
        assert_eq!(trace.kernels(), counts([("step", 10)]));
        fs::remove_file(out.file(".wavetap")).unwrap();
    }
}
