//! The ROCAttach library: recording through it, and custom tools inside a target.

use std::path::PathBuf;
use std::process::Command;

use wavetap_devkit::{Child, c_library, run};

use crate::installed::{Installed, under_a_shell, with_target};
use crate::job::{PROMPT, Program, can_attach, program_source};

const PACKAGE: &str = "rocprofiler-sdk-rocattach";

#[test]
fn the_example_caller_records_as_its_variables_say() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let mut caller =
        installed.command(installed.build("examples/tools/attach_until_enter.c", PACKAGE, &[]));
    caller.envs([
        ("ROCPROF_KERNEL_TRACE", "1"),
        ("ROCPROF_OUTPUT_FORMAT", "csv"),
        ("ROCPROF_OUTPUT_PATH", "out"),
    ]);
    target.run("launch 2");
    let mut caller = Child::spawn(caller.arg(target.pid.to_string()));
    caller.wait_for_line("attached");
    target.run("launch 7");
    caller.send_line("");
    caller.wait().assert_success();

    let prefix = format!(
        "out/{}/{}",
        nix::unistd::gethostname().unwrap().display(),
        target.pid
    );
    let rows = csv::Reader::from_path(installed.path(format!("{prefix}_kernel_trace.csv")));
    assert_eq!(rows.unwrap().records().count(), 7);
    assert!(
        !installed
            .path(format!("{prefix}_hip_api_trace.csv"))
            .exists()
    );
    target.pass();
}

#[test]
fn every_function_gives_its_statuses_and_leaves_nothing_in_the_caller() {
    let Some((installed, mut first)) = with_target() else {
        return;
    };
    let mut second = under_a_shell();
    let shell = second.child.pid();
    let mut caller =
        installed.command(installed.build(program_source("rocattach_caller.c"), PACKAGE, &[]));
    let mut caller = Child::spawn(caller.args([first.pid, shell].map(|pid| pid.to_string())));
    for _ in 0..2 {
        caller.wait_for_line("paused");
        first.run("launch 2");
        second.run("launch 3");
        caller.send_line("");
    }
    assert!(
        caller
            .wait()
            .assert_success()
            .stderr
            .contains("cannot honour --pmc: \"TCC_HIT\"")
    );
    let counts = [
        first.pid.to_string(),
        shell.to_string(),
        format!("{shell}_1"),
    ]
    .map(|prefix| installed.dispatches(prefix));
    assert_eq!(counts, [4, 3, 0]);
    first.pass();
    second.pass();
}

fn probe(name: &str, flags: &[&str]) -> String {
    let name = format!("-DNAME=\"{name}\"");
    let library: PathBuf = c_library(program_source("probe_tool.c"), &[&[&*name], flags].concat());
    library.to_str().unwrap().into()
}

fn with_tools(installed: &Installed, pid: u32, tools: &str) -> Command {
    let mut command = installed.command("bin/rocprof-attach");
    command.args(["-p", &pid.to_string(), "-t", tools]);
    command
}

/// Ends the program, and gives what its tools said.
fn story(target: Program) -> Vec<String> {
    let stderr = target.pass().stderr;
    stderr
        .lines()
        .filter_map(|line| Some(line.strip_prefix("tool ")?.into()))
        .collect()
}

#[test]
fn tools_are_called_in_order_and_see_each_attachers_variables() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let (a, b) = (probe("a", &[]), probe("b", &[]));
    let pid = target.pid;
    run(with_tools(&installed, pid, &format!("{a}:{b}"))
        .args(["-d", "0"])
        .env("ROCP_PROBE", "one"))
    .assert_success();
    target.run("launch 3");

    let mut killed = Child::spawn(with_tools(&installed, pid, &a));
    killed.wait_for_prompt(PROMPT);
    let second = run(with_tools(&installed, pid, &b).args(["-d", "0"]));
    assert!(
        second.stderr.contains("a tool is already attached") && second.stderr.contains("status 2")
    );
    target.child.wait_for_line("a: attach visit unset");
    killed.signal(libc::SIGKILL);
    target.child.wait_for_line("a: detach");

    #[rustfmt::skip]
    assert_eq!(story(target), [
        "a: configure 10000 1.0.0 0 24", "a: configure_attach", "b: configure 10000 1.0.0 1 24", "b: configure_attach",
        "a: initialize life", "b: initialize life", "a: attach visit one", "b: attach visit one", "a: detach visit", "b: detach visit",
        "a: attach visit unset", "a: detach visit",
        "a: finalize life", "b: finalize life",
    ]);
}

#[test]
fn a_descendants_tool_is_finalized_when_it_exits_while_attached() {
    let Some(installed) = can_attach().then(Installed::new) else {
        return;
    };
    let target = under_a_shell();
    let mut attacher = Child::spawn(with_tools(&installed, target.child.pid(), &probe("a", &[])));
    attacher.wait_for_prompt(PROMPT);
    let story = story(target);
    attacher.wait().assert_success();
    let count = |text: &str| story.iter().filter(|line| line.contains(text)).count();
    assert_eq!((count(": attach"), count(": detach")), (2, 0));
    // Some shells leave through `_exit`, which runs no handler.
    assert!(count(": finalize") >= 1);
}

#[test]
fn a_tool_that_cannot_be_served_is_refused_with_the_reason() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let good = probe("good", &[]);
    let once = probe("once", &["-DCANNOT_DETACH"]);
    // Like a real one, it is linked with an SDK. This one is not on the target's search path.
    let sdk = c_library(
        program_source("probe_tool.c"),
        &["-DNAME=\"sdk\"", "-Wl,-soname,librocprofiler-sdk.so.99"],
    );
    let needy = probe(
        "needy",
        &["-DNEEDS_SDK", "-Wl,--no-as-needed", sdk.to_str().unwrap()],
    );
    let cases = [
        (
            format!("{good}:{needy}"),
            "",
            1,
            "that wavetap lacks: rocprofiler_create_context\n",
        ),
        (
            format!("{good}:/no/such/tool.so"),
            "",
            1,
            "cannot load the tool \"/no/such/tool.so\"",
        ),
        (
            "libc.so.6".into(),
            "",
            1,
            "does not export rocprofiler_configure",
        ),
        (probe("shy", &["-DDECLINES"]), "", 1, "every tool declined"),
        (once.clone(), "", 0, "so it goes on running"),
        (once, "", 1, "cannot be attached again"),
        (good.clone(), "_FAILS", 1, "returned 7 from tool_attach"),
        (good.clone(), "_ENDS", 0, ""),
        (good, "", 1, "it has finalized itself"),
    ];
    for (tools, mode, code, reason) in cases {
        let finished = run(with_tools(&installed, target.pid, &tools)
            .args(["-d", "0"])
            .env(format!("ROCP_PROBE{mode}"), "1"));
        assert_eq!(
            (finished.status.code(), finished.stderr.contains(reason)),
            (Some(code), true),
            "{reason}"
        );
    }
    target.run("launch 1");
    #[rustfmt::skip]
    assert_eq!(story(target), [
        "shy: configure 10000 1.0.0 0 24", "once: configure 10000 1.0.0 1 24", "once: initialize life",
        "good: configure 10000 1.0.0 2 24", "good: configure_attach", "good: initialize life", "good: attach visit unset",
        "good: attach visit unset", "good: detach visit", "good: finalize life",
        "once: finalize life",
    ]);
}

#[test]
fn the_example_tool_library_runs_in_the_target() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let tool = installed.build(
        "examples/tools/cpu_meter.c",
        "wavetap",
        &["-shared", "-fPIC"],
    );
    for label in ["warm-up", "training"] {
        let mut attacher = with_tools(&installed, target.pid, tool.to_str().unwrap());
        run(attacher.args(["-d", "0"]).env("ROCP_METER_LABEL", label)).assert_success();
        target
            .child
            .wait_for_line(&format!("cpu_meter: {label} took "));
    }
    assert!(target.pass().stderr.contains("cpu_meter: attachments: 2\n"));
}
