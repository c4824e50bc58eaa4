//! `rocprofv3 -p`, `rocprof-attach` and `rocprof-sys-attach`.

use std::path::PathBuf;

use wavetap_devkit::{Child, perfetto, run};

use crate::installed::{Installed, under_a_shell, with_target};
use crate::job::{PROMPT, Program, can_attach, sim, state, wavetap, workload};
use crate::loaded::Loaded;

/// All that upstream prints, around what it says while it waits.
fn dialogue(pid: u32, stdout: &str, waiting: &str) -> String {
    let library = stdout.lines().next().unwrap().rsplit(' ').next().unwrap();
    assert!(library.ends_with("/librocprofiler-sdk-rocattach.so.1"));
    format!(
        "Attaching to PID {pid} using library {library}\nAttaching to PID {pid} using library {library} :: success\n{waiting}\
         Detaching. Please wait, this can take up to 1-2 minutes\nDetaching from PID {pid} using library {library} :: success\n"
    )
}

#[test]
fn rocprofv3_detaches_cleanly_on_each_trigger_with_upstreams_words() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    type Trigger = fn(&mut Child);
    let triggers: [(Trigger, &str, &str); 5] = [
        (|it| it.send_line(""), "out", ""),
        (Child::close_stdin, "out_1", ""),
        (
            |it| it.signal(libc::SIGINT),
            "out_2",
            "\nCaught signal SIGINT\n",
        ),
        (
            |it| it.signal(libc::SIGTERM),
            "out_3",
            "\nCaught signal SIGTERM\n",
        ),
        (
            |it| it.signal(libc::SIGHUP),
            "out_4",
            "\nCaught signal SIGHUP\n",
        ),
    ];
    for (launches, (trigger, prefix, said)) in (1..).zip(triggers) {
        let mut command = installed.command("bin/rocprofv3");
        command.args("--sys-trace --hip-trace false -f csv -d results -o out --attach".split(' '));
        let mut attacher = Child::spawn(command.arg(target.pid.to_string()));
        attacher.wait_for_prompt(PROMPT);
        target.run(&format!("launch {launches}"));
        assert_ne!(state(attacher.pid()), 'Z');
        trigger(&mut attacher);
        let finished = attacher.wait().assert_success();
        assert_eq!(
            finished.stdout,
            dialogue(target.pid, &finished.stdout, &format!("{PROMPT}{said}"))
        );
        assert!(
            finished.stderr.contains("Opened result file: ") && !finished.stderr.contains("ERROR")
        );

        let trace = Loaded::whole(&installed.path(format!("results/{prefix}.wavetap")));
        assert!(trace.domains().contains(&"hsa-core") && !trace.domains().contains(&"hip-runtime"));
        let rows =
            csv::Reader::from_path(installed.path(format!("results/{prefix}_kernel_trace.csv")));
        assert_eq!(rows.unwrap().records().count(), launches);
    }
    target.pass();
}

#[test]
fn rocprofv3_with_a_duration_and_no_format_says_what_it_writes() {
    let Some((installed, target)) = with_target() else {
        return;
    };
    let mut command = wavetap();
    command
        .args("rocprofv3 --kernel-trace --attach-duration-msec 50 -o out -d".split(' '))
        .arg(installed.path(""));
    let finished = run(command.arg(format!("--pid={}", target.pid))).assert_success();
    assert_eq!(
        finished.stdout,
        dialogue(target.pid, &finished.stdout, "Attaching for 50 msec...\n\n")
    );
    assert!(
        finished
            .stderr
            .contains("nothing was recorded, so no rocpd file is written")
    );
    let trace = Loaded::whole(&installed.path("out.wavetap"));
    assert!(trace.end.unwrap() - trace.definitions.recording().unwrap().start >= 50_000_000);
    target.pass();
}

#[test]
fn rocprof_attach_with_no_input_follows_a_family_until_it_exits() {
    let Some(installed) = can_attach().then(Installed::new) else {
        return;
    };
    for (children, expected) in [("yes", 3), ("OFF", 0)] {
        let mut target = under_a_shell();
        let mut command = installed.command("/bin/sh");
        command.args(["-c", "exec bin/rocprof-attach --attach-library lib/librocprofiler-sdk-rocattach.so </dev/null"]);
        command.envs([
            ("ROCPROF_ATTACH_CHILDREN", children),
            ("ROCPROF_OUTPUT_FILE_NAME", children),
        ]);
        let mut attacher =
            Child::spawn(command.env("ROCPROF_ATTACH_PID", target.child.pid().to_string()));
        attacher.wait_for_prompt(PROMPT);
        target.run("launch 3");
        target.pass();
        assert!(
            attacher
                .wait()
                .assert_success()
                .stdout
                .contains("has exited\n")
        );
        assert_eq!(installed.dispatches(children), expected);
    }
}

#[test]
fn what_cannot_be_done_is_refused_with_upstreams_exit_codes() {
    let installed = Installed::new();
    #[rustfmt::skip]
    let cases = [
        ("rocprofv3", 0, "Usage: rocprofv3"),
        ("rocprofv3 --kernel-trac -p 2147483647", 2, "unexpected argument"),
        ("rocprofv3 --kernel-trace maybe -p 2147483647", 2, "invalid value"),
        ("rocprofv3 --kernel-trace", 1, "[rocprofv3] Fatal error: no process"),
        ("rocprofv3 --pmc A B -p 2147483647", 1, "[rocprofv3] Fatal error: cannot honour --pmc: "),
        ("rocprofv3 --rocjpeg-trace -p 2147483647", 1, "cannot honour --rocjpeg-trace: "),
        ("rocprof-attach", 1, "rocprof-attach: ERROR: no process"),
        ("rocprof-attach -p x", 2, "invalid value"),
        ("rocprof-attach -p 2147483647", 1, "returned non-zero status 6"),
        ("rocprof-attach -p 2147483647 --attach-library libc.so.6", 1, "does not export \"rocattach_attach_tree\""),
        ("rocprof-sys-attach", 1, "--pid"),
        ("rocprof-sys-attach -p 2147483647 -d -1", 1, "-1"),
        ("rocprof-sys-attach -p 2147483647 -F perfetto,rocpd", 1, "cannot write rocpd"),
        ("rocprof-sys-attach -p 2147483647", 1, "Failed to attach to process 2147483647"),
    ];
    for (line, code, text) in cases {
        let mut words = line.split(' ');
        let finished = run(installed
            .command(format!("bin/{}", words.next().unwrap()))
            .args(words));
        assert_eq!(finished.status.code(), Some(code), "{line}");
        assert!(
            finished.stdout.contains(text) || finished.stderr.contains(text),
            "{line}"
        );
    }
    assert_eq!(
        installed
            .path("rocprof-sys-output")
            .read_dir()
            .unwrap()
            .count(),
        0
    );
}

/// Reads the announcement of a detach, and has Perfetto count the kernels in the trace that it names.
fn kernels_after_detach(attacher: &mut Child, pid: u32) -> usize {
    attacher.wait_for_line(&format!("[rocprof-sys-attach] Detached from process {pid}"));
    let folder = attacher.wait_for_line("Output written to: ");
    let trace = PathBuf::from(folder.split_once(": ").unwrap().1)
        .join(format!("perfetto-trace-{pid}.proto"));
    let answers = perfetto::query(
        &trace,
        &["select count(*) from slice where name like 'count(%'"],
    );
    answers[0][0][0].parse().unwrap()
}

#[test]
fn one_two_and_three_attaches_each_leave_a_perfetto_trace() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let pid = target.pid;
    for attaches in 1..=3 {
        let mut command = installed.command("bin/rocprof-sys-attach");
        let mut attacher =
            Child::spawn(command.args(["-p", &pid.to_string(), "-F", "perfetto", "-o", "out"]));
        attacher.wait_for_line(&format!(
            "[rocprof-sys-attach] Attached to process {pid}. Press ENTER to detach."
        ));
        target.run(&format!("launch {}", 10 * attaches));
        attacher.send_line("");
        assert_eq!(kernels_after_detach(&mut attacher, pid), 10 * attaches);
        attacher.wait().assert_success();
        target.run("launch 1");

        let folders = installed.path("out").read_dir().unwrap();
        let traces = folders.map(|folder| {
            folder
                .unwrap()
                .path()
                .join(format!("perfetto-trace-{pid}.proto"))
        });
        assert_eq!(traces.filter(|trace| trace.is_file()).count(), attaches);
    }
    target.pass();
}

#[test]
fn several_processes_are_detached_one_by_one_or_after_a_time() {
    let Some((installed, mut first)) = with_target() else {
        return;
    };
    let mut second = Program::start(sim(workload()));
    let mut command = installed.command("bin/rocprof-sys-attach");
    command.args(["-p", &format!("{},{}", first.pid, second.pid)]);

    let mut attacher = Child::spawn(&mut command);
    attacher.wait_for_line("Enter a session's number");
    first.run("launch 1");
    second.run("launch 2");
    attacher.send_line("\n2");
    assert_eq!(kernels_after_detach(&mut attacher, second.pid), 2);
    first.run("launch 4");
    attacher.close_stdin();
    assert_eq!(kernels_after_detach(&mut attacher, first.pid), 5);
    attacher.wait().assert_success();

    let timed = run(command.args(["--detach-after", "1"])).assert_success();
    assert_eq!(timed.stdout.matches("Perfetto trace: ").count(), 2);
    for pid in [first.pid, second.pid] {
        let folder = timed
            .stdout
            .lines()
            .find_map(|line| line.split_once("written to: "))
            .unwrap()
            .1;
        let trace = Loaded::whole(&PathBuf::from(format!(
            "{folder}/perfetto-trace-{pid}.wavetap"
        )));
        assert!(trace.end.unwrap() - trace.definitions.recording().unwrap().start >= 1_000_000_000);
    }
    first.pass();
    second.pass();
}
