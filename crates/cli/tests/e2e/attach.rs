//! `wavetap attach`: how an attachment begins and ends, and what it leaves behind.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use wavetap_devkit::{Child, Toolchain, c_program, run};
use wavetap_trace::Timing;

use crate::job::{
    self, Attachment, Out, PROMPT, Program, can_attach, program_source, sim, wavetap, workload,
};
use crate::loaded::{Loaded, counts, tally};
use crate::record::{assert_refused, unprivileged_wavetap};
use crate::tracing::COUNT;

fn target() -> Option<Program> {
    can_attach().then(|| Program::start(sim(workload())))
}

/// The mappings of a process whose lines pass `wanted`.
fn mappings(pid: u32, wanted: impl Fn(&str) -> bool) -> Vec<std::ops::Range<u64>> {
    let range = |line: &str| {
        let mut ends = line
            .split(['-', ' '])
            .map(|end| u64::from_str_radix(end, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    };
    fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| wanted(line))
        .map(range)
        .collect()
}

/// Every word of the runtimes' data, which is where their tables are.
fn runtime_data(pid: u32) -> BTreeMap<u64, u64> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let lines: Vec<_> = maps.lines().collect();
    let is_data = |line: &str| {
        line.contains(" rw-p ")
            && (line.contains("/libamdhip64") || line.contains("/libhsa-runtime64"))
    };
    // Data that starts as zeros follows in a mapping with no name.
    let follows_data = |line: &str| {
        lines
            .windows(2)
            .any(|pair| is_data(pair[0]) && pair[1] == line && line.split_whitespace().count() == 5)
    };
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let mut words = BTreeMap::new();
    for range in mappings(pid, |line| is_data(line) || follows_data(line)) {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read_exact_at(&mut bytes, range.start).unwrap();
        let values = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_ne_bytes(word));
        // Only those that could be addresses of code, to keep the map small.
        words.extend(
            range
                .step_by(8)
                .zip(values)
                .filter(|&(_, value)| value >> 44 == 7),
        );
    }
    words
}

/// The words there that point into the agent's code.
fn hooks(pid: u32) -> Vec<u64> {
    let code = mappings(pid, |line| {
        line.contains(" r-xp ") && line.contains("memfd:wavetap")
    });
    runtime_data(pid)
        .into_iter()
        .filter(|(_, value)| code.iter().any(|code| code.contains(value)))
        .map(|(at, _)| at)
        .collect()
}

fn has_agent_thread(pid: u32) -> bool {
    let name =
        |thread: fs::DirEntry| fs::read_to_string(thread.path().join("comm")).unwrap_or_default();
    fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten()
        .any(|thread| name(thread) == "wavetap-agent\n")
}

/// Threads, descriptors and the mappings that could be ours.
fn footprint(pid: u32) -> [usize; 3] {
    job::until("the agent's thread has ended", || !has_agent_thread(pid));
    let entries = |folder| {
        fs::read_dir(format!("/proc/{pid}/{folder}"))
            .unwrap()
            .count()
    };
    let ours = |line: &str| {
        line.contains("memfd:") && !line.contains("wavetap-gpu") || line.contains(" r-xp ")
    };
    [entries("task"), entries("fd"), mappings(pid, ours).len()]
}

/// A program that loads the library that it is told to, and has no ROCm until then.
pub fn late_loader() -> std::path::PathBuf {
    loader("late_loader.c")
}

/// A C program that can load the toolchain's runtime while it runs.
pub fn loader(source: &str) -> std::path::PathBuf {
    let flags = Toolchain::get().loader_flags();
    let flags: Vec<_> = flags.iter().map(String::as_str).chain(["-ldl"]).collect();
    c_program(program_source(source), &flags)
}

#[test]
fn each_way_of_ending_leaves_a_whole_trace_and_the_tables_as_they_were() {
    let Some(mut target) = target() else { return };
    target.run("launch 1");
    let first = runtime_data(target.pid);
    let endings: [fn(&mut Child); 5] = [
        |wavetap| wavetap.send_line("any text"),
        Child::close_stdin,
        |wavetap| wavetap.signal(libc::SIGINT),
        |wavetap| wavetap.signal(libc::SIGTERM),
        |wavetap| wavetap.signal(libc::SIGHUP),
    ];
    for end in endings {
        let mut attachment = Attachment::to(target.pid, &["--sys-trace", "-f", "csv"]);
        target.run("launch 7");
        let hooked = hooks(target.pid);
        assert!(hooked.len() > 150, "{} entries are hooked", hooked.len());
        assert_ne!(job::state(attachment.wavetap.pid()), 'Z');

        end(&mut attachment.wavetap);
        let _finished = attachment.wavetap.wait().assert_success();
        let now = runtime_data(target.pid);
        assert!(hooked.iter().all(|at| now.get(at) == first.get(at)));
        target.run("launch 100");

        let trace = attachment.out.load();
        trace.assert_complete();
        assert_eq!(
            (trace.kernels(), trace.definitions.agents().count()),
            (counts([(COUNT, 7)]), 2)
        );
        assert!(trace.calls_of("hsa_queue_add_write_index_screlease").len() >= 7);
        assert_eq!(
            csv::Reader::from_path(attachment.out.file("_kernel_trace.csv"))
                .unwrap()
                .records()
                .count(),
            7
        );
    }
    target.pass();
}

#[test]
fn a_duration_ends_it_and_a_second_attach_overwrites_nothing() {
    let Some(mut target) = target() else { return };
    target.run("churn 1");
    let out = Out::new();
    for (options, suffix) in [
        ("--kernel-trace", ".wavetap"),
        ("--hip-trace", "_1.wavetap"),
    ] {
        let finished = run(out.command(
            "attach",
            &[
                options,
                &target.pid.to_string(),
                "--attach-duration-msec",
                "300",
            ],
        ))
        .assert_success();
        assert!(!finished.stderr.contains(PROMPT));
        let trace = Loaded::whole(&out.file(suffix));
        assert!(trace.end.unwrap() - trace.definitions.recording().unwrap().start >= 300_000_000);
    }
    assert_eq!(
        out.load().definitions.recording().unwrap().sources,
        ["kernel-trace"]
    );
    target.pass();
}

#[test]
fn with_no_input_it_waits_for_a_signal() {
    let Some(mut target) = target() else { return };
    let out = Out::new();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"exec nohup "$@" </dev/null"#, "sh"])
        .arg(wavetap().get_program());
    let mut wavetap =
        Child::spawn(shell.args(out.command("attach", &[&target.pid.to_string()]).get_args()));
    wavetap.wait_for_line("Send SIGINT or SIGTERM");
    wavetap.signal(libc::SIGHUP);
    target.run("launch 9");
    wavetap.signal(libc::SIGTERM);
    assert_eq!(
        Attachment { wavetap, out }.ended().kernels(),
        counts([(COUNT, 9)])
    );
    target.pass();
}

#[test]
fn a_graph_and_queues_from_before_the_attach_are_traced() {
    let Some(mut target) = target() else { return };
    target.run("capture 300");
    target.run("replay 1");
    let attachment = Attachment::to(target.pid, &[]);
    target.run("replay 2");
    let trace = attachment.detach();
    trace.assert_complete();
    assert_eq!(
        (trace.kernels(), trace.launchers()),
        (counts([(COUNT, 600)]), counts([("hipGraphLaunch", 600)]))
    );
    target.pass();
}

#[test]
fn more_kernel_names_than_a_ring_holds_do_not_stall_the_start() {
    if !can_attach() {
        return;
    }
    let mut target = Program::start(sim(job::hip_program(program_source("many_kernels.hip"))));
    target.run("launch 1");
    for policy in ["--when-full=wait", "--when-full=drop"] {
        let attachment = Attachment::to(target.pid, &[policy]);
        target.run("launch 2");
        assert_eq!(attachment.detach().kernels(), counts([(COUNT, 2)]));
    }
    target.pass();
}

#[test]
fn a_kernel_that_outlasts_the_attachment_is_unfinished_and_unharmed() {
    let Some(mut target) = target() else { return };
    let attachment = Attachment::to(target.pid, &[]);
    target.run("spin");
    assert_eq!(
        attachment
            .detach()
            .dispatches
            .iter()
            .map(|d| d.timing)
            .collect::<Vec<_>>(),
        [Timing::Unfinished]
    );
    // Its signal drops during the next attachment, and belongs in neither trace.
    let attachment = Attachment::to(target.pid, &[]);
    target.run("release");
    target.run("launch 300");
    let trace = attachment.detach();
    trace.assert_complete();
    assert_eq!(trace.kernels(), counts([(COUNT, 300)]));
    target.pass();
}

#[test]
fn recording_begins_when_the_runtime_starts() {
    if !can_attach() {
        return;
    }
    let mut target = Program::start(sim(workload()).arg("--cold"));
    let idle = Attachment::to(target.pid, &[]).detach();
    assert!(idle.stderr().contains("had no GPU runtime running"));

    let attachment = Attachment::to(target.pid, &[]);
    target.run("launch 25");
    let trace = attachment.detach();
    trace.assert_complete();
    assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 25)]));
    target.pass();
}

#[test]
fn a_runtime_that_is_loaded_privately_after_the_start_is_found() {
    let library = crate::processes::workload_library();
    let loader = late_loader();
    for mode in job::modes() {
        let mut job = job::Job::of(&loader, mode, &["--kernel-trace"]);
        job.program.child.send_line(library.to_str().unwrap());
        job.program.await_ready();
        job.run("launch 12");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(trace.kernels(), counts([(COUNT, 12)]));
    }
}

#[test]
fn the_watchdog_opens_the_gate_of_a_producer_that_rings_behind_our_back() {
    if !can_attach() {
        return;
    }
    // Producers are known by their file's name, so under this one the program's queue is gated.
    let out = Out::new();
    let producer = out.0.path().join("libamdocl64.so");
    fs::copy(
        Toolchain::get().hsa_program(program_source("raw_queue.c"), &["-shared", "-fPIC"]),
        &producer,
    )
    .unwrap();
    let mut target = Program::start(sim(late_loader()));
    target.child.send_line(producer.to_str().unwrap());
    target.await_ready();
    let attachment = Attachment::to(target.pid, &["--kernel-trace"]);
    target.run("add 100");
    target.run("direct 1");
    // Too large to gate.
    target.run("batch 63");
    assert_eq!(attachment.detach().lost, counts([("queue packets", 63)]));
    target.pass();
}

#[test]
fn descendants_are_attached_as_they_come_and_those_that_cannot_be_are_listed() {
    if !can_attach() {
        return;
    }
    let static_program = c_program(program_source("late_loader.c"), &["-static", "-DONLY_WAIT"]);
    let script = r#""$1" & "$0"; "$0"; kill $!"#;
    let mut family = Program::start(
        sim("sh")
            .args(["-c", script])
            .arg(workload())
            .arg(&static_program),
    );
    let shell = family.child.pid();
    job::until("the static program has started", || {
        let children = fs::read_to_string(format!("/proc/{shell}/task/{shell}/children")).unwrap();
        let mut programs = children
            .split_whitespace()
            .map(|pid| fs::read_link(format!("/proc/{pid}/exe")));
        programs.any(|program| program.ok() == static_program.canonicalize().ok())
    });
    let mut attachment = Attachment::to(shell, &["--kernel-trace"]);
    let first = family.pid;
    family.run("launch 3");
    family.child.send_line("exit");
    family.await_ready();
    attachment
        .wavetap
        .wait_for_line(&format!("attached to process {} too", family.pid));
    family.run("launch 4");
    family.child.send_line("exec");
    family.await_ready();
    attachment
        .wavetap
        .wait_for_line(&format!("attached to process {} too", family.pid));
    family.run("launch 5");
    let second = family.pid;
    family.pass();

    let trace = attachment.ended();
    let by_process = tally(
        trace
            .dispatches
            .iter()
            .map(|d| (d.origin.process, d.origin.tid)),
    );
    assert_eq!(
        by_process
            .into_iter()
            .map(|((_, pid), count)| (pid, count))
            .collect::<Vec<_>>(),
        [(first, 3), (second, 4), (second, 5)]
    );
    assert_eq!(
        trace
            .stderr()
            .split(PROMPT)
            .next()
            .unwrap()
            .matches("statically linked")
            .count(),
        1
    );
}

#[test]
fn several_processes_go_into_one_trace_and_children_can_be_left_out() {
    let Some(mut first) = target() else { return };
    let mut second = Program::start(sim(workload()));
    let mut child = Program::start(sim("sh").args(["-c", r#""$0"; true"#]).arg(workload()));
    let others = format!("{},{}", second.pid, child.child.pid());
    let attachment = Attachment::to(first.pid, &["--attach-children", "false", &others]);
    for (program, launches) in [(&mut first, 1), (&mut second, 2), (&mut child, 4)] {
        program.run(&format!("launch {launches}"));
    }
    assert_eq!(
        tally(attachment.detach().dispatches.iter().map(|d| d.origin.tid)),
        [(first.pid, 1), (second.pid, 2)].into()
    );
    for program in [first, second, child] {
        program.pass();
    }
}

#[test]
fn a_process_that_is_being_recorded_is_refused_and_that_recording_goes_on() {
    for mode in job::modes().filter(|_| can_attach()) {
        let mut job = job::Job::start(mode, &[]);
        let out = Out::new();
        assert_refused(
            &run(out.command("attach", &[&job.program.pid.to_string()])),
            "already recording",
        );
        assert!(!out.file(".wavetap").exists());
        job.run("launch 6");
        assert_eq!(job.finish().kernels(), counts([(COUNT, 6)]));
    }
}

#[test]
fn a_missing_or_foreign_process_or_a_bad_folder_is_refused() {
    let out = Out::new();
    assert_refused(
        &run(out.command("attach", &["2147483647"])),
        "no such process",
    );
    assert_eq!(run(out.command("attach", &["0"])).status.code(), Some(2));

    let Some(target) = target() else { return };
    let (pid, before) = (target.pid.to_string(), footprint(target.pid));
    fs::write(out.file(""), "").unwrap();
    assert_refused(
        &run(wavetap()
            .args(["attach", &pid, "-d"])
            .arg(out.file("/below"))),
        "cannot write",
    );
    if nix::unistd::geteuid().is_root() {
        assert_refused(
            &run(unprivileged_wavetap(&out).args(["attach", &pid])),
            "another user",
        );
    } else {
        wavetap_devkit::say(
            "skipped attaching across users: only root can start a process as another",
        );
    }
    assert_eq!(footprint(target.pid), before);
    target.pass();
}

#[test]
fn when_wavetap_is_killed_the_agent_leaves_and_the_trace_so_far_opens() {
    let Some(mut target) = target() else { return };
    let mut attachment = Attachment::to(target.pid, &["--when-full=wait"]);
    target.run("launch 11");
    let path = attachment.out.file(".wavetap");
    job::until("the dispatches are on disk", || {
        Loaded::cut(&path).dispatches.len() == 11
    });
    attachment.wavetap.signal(libc::SIGKILL);
    target.run("calls 100000");
    job::until("the agent has left", || !has_agent_thread(target.pid));
    assert_eq!(hooks(target.pid), [0; 0]);
    let report = run(wavetap().arg("report").arg(&path)).assert_success();
    assert!(report.stdout.contains("11 kernel dispatches"));
    target.pass();
}

/// Attaches to a busy target again and again. Every `kill_every`th wavetap is killed, each a little later in its run.
fn cycle(threads: usize, cycles: u64, kill_every: u64) {
    const OPTIONS: [&[&str]; 5] = [
        &[],
        &["--sys-trace"],
        &["--kernel-trace"],
        &["--memory-copy-trace"],
        &["--hsa-trace", "--kernel-trace"],
    ];
    let Some(mut target) = target() else { return };
    target.run(&format!("churn {threads}"));
    target.run(&format!("await-rounds {}", 20 * threads));
    let started = std::time::Instant::now();
    Attachment::to(target.pid, &["--sys-trace"]).detach();
    let (whole_run, before) = (started.elapsed(), footprint(target.pid));

    for cycle in 1..=cycles {
        let options = OPTIONS[(cycle / kill_every.min(7) + cycle) as usize % OPTIONS.len()];
        if cycle % kill_every == 0 {
            let out = Out::new();
            let mut attach = out.command("attach", options);
            attach
                .args([&target.pid.to_string(), "--attach-duration-msec", "5"])
                .stderr(Stdio::null());
            let mut attach = attach.spawn().unwrap();
            // The moment of the kill is what is being varied.
            std::thread::sleep(
                whole_run
                    .min(std::time::Duration::from_millis(60))
                    .mul_f64((cycle * 61 % 100) as f64 / 100.0),
            );
            job::signal(attach.id(), Signal::SIGKILL);
            attach.wait().unwrap();
            target.run("await-rounds 1");
        } else {
            let attachment = Attachment::to(target.pid, &[options, &["--when-full=wait"]].concat());
            target.run(&format!("await-rounds {}", threads + 1));
            let trace = attachment.detach();
            trace.assert_complete();
            assert_eq!(
                trace.dispatches.is_empty(),
                options == ["--memory-copy-trace"]
            );
            assert!(
                trace.kernels().keys().all(|name| name == COUNT),
                "{:?}",
                trace.kernels()
            );
        }
    }
    // A thread that was started for a killed wavetap waits a few seconds for it.
    job::until("the target is as it was", || {
        footprint(target.pid) == before
    });
    assert_eq!(hooks(target.pid), [0; 0]);
    target.pass();
}

#[test]
fn a_busy_target_is_unharmed_by_a_hundred_attaches_some_of_them_killed() {
    cycle(8, 100, 4);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_a_thousand_attaches() {
    cycle(4, 1000, u64::MAX);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_a_thousand_killed_attaches() {
    cycle(4, 1000, 1);
}
