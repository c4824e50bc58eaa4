//! Which dispatches get a probe, and what happens as code, kernels and the profiler come and go.

use nix::sys::signal::Signal;
use wavetap_devkit::Toolchain;

use super::{results, tallied};
use crate::job::{
    Attachment, Job, Mode, Program, can_attach, hip_program, modes, program_source, signal, sim,
    wavetap, workload,
};
use crate::loaded::counts;

const BLOCKS: &[&str] = &["--probe", "blocks", "--when-full=wait"];

#[test]
fn each_node_of_each_replay_gets_a_log_of_its_own() {
    for mode in modes() {
        let mut job = Job::after(sim(workload()), mode, BLOCKS, |program| {
            _ = program.run("capture 50")
        });
        // That is more than one block of wrappers holds, several times over.
        job.run("replay 60");
        let trace = job.finish();
        trace.assert_complete();
        let all = results(&trace);
        assert_eq!(
            all.iter()
                .filter(|(dispatch, ..)| dispatch.origin.graph != 0)
                .count(),
            3000
        );
        for (_, _, result) in &all {
            assert_eq!(
                (
                    result.wave_count,
                    result.runs[0].waves,
                    result.runs[0].lanes
                ),
                (1, 1, 1)
            );
            assert_eq!(result.runs, all[0].2.runs);
        }
    }
}

#[test]
fn filters_choose_kernels_and_launches_and_probes_take_turns() {
    let options = "--probe blocks --probe WAVES --kernel-include-regex ^count|shapes --kernel-exclude-regex <unsigned --kernel-iteration-range 2,5-8";
    for mode in modes() {
        let mut job = Job::start(mode, &Vec::from_iter(options.split(' ')));
        for command in ["launch 10", "resources", "resources", "spin", "release"] {
            job.run(command);
        }
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(
            tallied(&trace),
            counts([("count blocks", 3), ("count waves", 2)])
        );
        assert_eq!(
            Vec::from_iter(results(&trace).iter().map(|(dispatch, ..)| dispatch.id)),
            [2, 5, 6, 7, 8]
        );
        assert!(
            trace
                .stderr()
                .contains("Probed: 5 kernel dispatches, counted without a duration"),
            "{}",
            trace.stderr()
        );
    }
}

#[test]
fn a_recording_in_which_nothing_was_probed_says_why() {
    for (filter, why) in [
        ("--kernel-include-regex=nothing", "passes the filters"),
        (
            "--kernel-iteration-range=9",
            "check --kernel-iteration-range",
        ),
    ] {
        let mut job = Job::start(
            Mode::Launched,
            &["--kernel-trace", "--probe", "memory", filter],
        );
        job.run("launch 3");
        let notes = job.finish().notes;
        assert!(matches!(&*notes, [note] if note.contains(why)), "{notes:?}");
    }
}

#[test]
fn a_twin_has_its_own_guests_globals_and_goes_with_its_module() {
    let (toolchain, source) = (Toolchain::get(), program_source("probed_modules.hip"));
    let builds = ["-DAMOUNT=1", "-DAMOUNT=2"]
        .map(|amount| toolchain.code_object(&source, toolchain.arch(), &[amount]));
    for mode in modes() {
        let mut command = sim(hip_program(&source));
        command.args(&builds);
        let mut job = Job::after(command, mode, BLOCKS, |program| {
            _ = ["load 1", "step 2"].map(|it| program.run(it))
        });
        for command in [
            "step 3",
            "load 2",
            "step 3",
            "load-file 1",
            "step 3",
            "load 2",
            "overwrite",
            "step 3",
        ] {
            job.run(command);
        }
        let trace = job.finish();
        trace.assert_complete();
        let before = if mode == Mode::Launched { 2 } else { 0 };
        assert_eq!(tallied(&trace), counts([("step blocks", 12 + before)]));
    }
}

#[test]
fn a_twin_that_outlasts_the_detach_runs_to_its_end() {
    if !can_attach() {
        return;
    }
    let mut program = Program::start(sim(workload()));
    let attachment = Attachment::to(program.pid, BLOCKS);
    program.run("spin");
    let trace = attachment.detach();
    assert_eq!(trace.lost, counts([("probe results", 1)]));
    let attachment = Attachment::to(program.pid, BLOCKS);
    program.run("release");
    program.run("launch 4");
    assert_eq!(tallied(&attachment.detach()), counts([("count blocks", 4)]));
    program.pass();
}

fn attach_and_kill(seeds: std::ops::Range<u64>, cycles: u64) {
    for seed in seeds.filter(|_| can_attach()) {
        let mut command = wavetap();
        command.args([
            "sim",
            "--gpu",
            Toolchain::get().arch(),
            "--chaos-without=stall",
            "--chaos",
            &seed.to_string(),
        ]);
        let mut program = Program::start(command.arg(workload()));
        program.run("churn 2");
        for cycle in 0..cycles {
            let attachment = Attachment::to(
                program.pid,
                &["--probe", ["blocks", "memory", "waves"][cycle as usize % 3]],
            );
            if cycle % 2 == 0 {
                program.run("await-rounds 6");
                let trace = attachment.detach();
                let logs = trace
                    .others
                    .iter()
                    .filter(|record| matches!(record, wavetap_trace::Record::ProbeResult(_)));
                let own = trace.kernels()["count(unsigned int*)"] as u64;
                let lost = trace.lost.get("probe results").copied().unwrap_or(0);
                assert_eq!(logs.count() as u64 + lost, own, "{}", trace.stderr());
            } else {
                program.run(&format!("await-rounds {}", cycle / 2 % 3));
                signal(attachment.wavetap.pid(), Signal::SIGKILL);
                attachment.wavetap.wait();
                program.run("await-rounds 2");
            }
        }
        program.pass();
    }
}

#[test]
fn a_busy_job_on_a_hostile_gpu_survives_detaches_and_kills() {
    attach_and_kill(1..3, 4);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_a_busy_job_survives_many_detaches_and_kills() {
    attach_and_kill(3..15, 12);
}
