//! ROCTx beside GPU work: which range a kernel belongs to, and what ranges, pauses and periods select.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wavetap_devkit::{Toolchain, perfetto, run, workspace_root};
use wavetap_embed::Library;
use wavetap_trace::{AgentKind, Record};

use crate::installed::Installed;
use crate::job::{Attachment, Job, Mode, Out, Program, can_attach, modes, program_source, sim};
use crate::loaded::{Loaded, counts, tally, timed};

/// The flags that build a program against our own ROCTx library.
pub fn roctx_flags() -> [String; 3] {
    let library = Library::Roctx.unpack().unwrap();
    let path = format!("-Wl,-rpath,{}", library.parent().unwrap().display());
    [
        "-Icrates/roctx/include".into(),
        library.display().to_string(),
        path,
    ]
}

pub fn with_roctx(source: &Path, more: &[&str]) -> PathBuf {
    let (toolchain, flags) = (Toolchain::get(), roctx_flags());
    let flags = [&flags.each_ref().map(String::as_str), more].concat();
    toolchain.hip_program(source, &[toolchain.arch()], &flags)
}

fn marked() -> PathBuf {
    with_roctx(&program_source("marked.hip"), &["-lhsa-runtime64"])
}

#[track_caller]
fn record(mode: Mode, options: &[&str], commands: &str) -> Loaded {
    let mut job = Job::of(&marked(), mode, options);
    job.run(commands);
    let trace = job.finish();
    trace.assert_complete();
    trace
}

/// How many dispatches each range holds. Those in none are under the empty name.
fn by_range(trace: &Loaded) -> BTreeMap<String, usize> {
    tally(
        trace
            .dispatches
            .iter()
            .map(|dispatch| trace.span_name(dispatch.origin.span).into()),
    )
}

#[test]
fn a_range_may_open_before_the_first_hip_call() {
    let trace = record(Mode::Launched, &[], "pop; launch 1; wait");
    let [range] = &trace.spans[..] else {
        panic!("{:?}", trace.spans)
    };
    let first = trace.calls_of("hipStreamCreateWithFlags")[0];
    assert_eq!((&*range.name, range.call.unfinished), ("start-up", false));
    assert!(range.call.start <= first.start && first.end <= range.call.end);
    assert_eq!(by_range(&trace), counts([("", 1)]));
}

#[test]
fn steps_enqueued_far_ahead_of_the_gpu_keep_their_kernels() {
    let steps: String = (1..=10)
        .map(|step| format!("push step {step}; launch {step}; pop;"))
        .collect();
    for mode in modes() {
        let trace = record(mode, &[], &format!("block; {steps} wait"));
        let expected = (1..=10).map(|step| (format!("step {step}"), step));
        assert_eq!(
            by_range(&trace),
            expected.chain([(String::new(), 1)]).collect()
        );
        let last_pop = trace.spans.iter().map(|span| span.call.end).max().unwrap();
        let last_kernel = trace
            .dispatches
            .iter()
            .map(|d| timed(d.timing).end)
            .max()
            .unwrap();
        assert!(last_kernel > last_pop);
    }
}

#[test]
fn only_the_named_range_is_recorded_even_if_its_kernels_end_later() {
    let commands = "block; push one; launch 1; pop; push two; launch 2; push inner; launch 4; pop; pop; \
                    push twofold; launch 8; pop; start two; launch 16; stop 0; launch 32; wait";
    for mode in modes() {
        let trace = record(mode, &["--range", "two"], commands);
        assert_eq!(
            by_range(&trace),
            counts([("two", 2), ("inner", 4), ("", 16)])
        );
        assert_eq!(trace.span_names(), ["two", "inner", "two"]);
        assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 22)]));
    }
    let trace = record(Mode::Launched, &["--range", "three"], "launch 1; wait");
    assert_eq!(trace.dispatches, []);
    assert!(
        trace.stderr().contains("in a range named \"three\""),
        "{:?}",
        trace.notes
    );
}

#[test]
fn pause_and_resume_follow_the_options() {
    let commands = "launch 1; resume; launch 2; resume; launch 4; pause; launch 8; pause; pause; launch 16; resume; launch 32; wait";
    let cases: [(&[&str], usize); 4] = [
        (&[], 1 + 2 + 4 + 32),
        (&["--kernel-trace"], 63),
        (&["--kernel-trace", "--selected-regions"], 2 + 4 + 32),
        (
            &["--selected-regions", "--selected-regions-ref-count"],
            2 + 4 + 8 + 32,
        ),
    ];
    for mode in modes() {
        for (options, kernels) in cases {
            assert_eq!(
                record(mode, options, commands).kernels(),
                counts([("count", kernels)]),
                "{options:?}"
            );
        }
    }
}

#[test]
fn a_range_that_straddles_a_pause_does_not_end_another() {
    let trace = record(
        Mode::Launched,
        &[],
        "push outer; pause; push hidden; mark unseen; resume; pop; launch 1; pause; pop; resume; wait",
    );
    assert_eq!(trace.span_names(), ["start-up", "outer"]);
    assert_eq!(by_range(&trace), counts([("outer", 1)]));
    assert!(!trace.spans.iter().any(|span| span.call.unfinished));
    assert_eq!(
        ["roctxProfilerPause", "roctxProfilerResume"].map(|name| trace.calls_of(name).len()),
        [2, 2]
    );
}

#[test]
fn a_pause_or_resume_holds_across_attaches() {
    if !can_attach() {
        return;
    }
    let mut program = Program::start(sim(marked()));
    let mut attach = |options: &[&str], before: &str, during: &str| {
        program.run(before);
        let attachment = Attachment::to(program.pid, options);
        program.run(&format!("{during}; wait"));
        by_range(&attachment.detach())
    };
    assert_eq!(
        attach(&[], "", "push a; launch 1; pause; launch 2"),
        counts([("a", 1)])
    );
    assert_eq!(
        attach(&[], "pop; push b", "launch 4; resume; launch 8; pause"),
        counts([("", 8)])
    );
    let regions = ["--selected-regions"];
    assert_eq!(
        attach(&regions, "resume", "push c; launch 16; pop; pop"),
        counts([("c", 16)])
    );
    assert_eq!(attach(&regions, "pause", "launch 32"), counts([]));
    program.pass();
}

#[test]
fn kernels_take_the_name_of_the_innermost_pushed_range() {
    let commands = "block; start free; launch 1; push a; launch 2; push b; launch 4; pop; launch 8; pop; \
                    pause; push c; resume; launch 16; pop; wait";
    for mode in modes() {
        for options in [
            &["--kernel-rename"][..],
            &["--kernel-rename", "--kernel-trace"],
        ] {
            let trace = record(mode, options, commands);
            assert_eq!(
                trace.kernels(),
                counts([("spin", 1), ("count", 1), ("a", 10), ("b", 4), ("c", 16)])
            );
            assert_eq!(trace.spans.is_empty(), options.len() == 2);
            let last = trace
                .dispatches
                .iter()
                .max_by_key(|dispatch| dispatch.id)
                .unwrap();
            assert_eq!(
                trace
                    .definitions
                    .kernel(last.origin.process, last.kernel)
                    .unwrap()
                    .symbol,
                "count.kd"
            );
        }
    }
}

#[test]
fn the_c_library_reads_the_same_options() {
    if !can_attach() {
        return;
    }
    let (installed, mut program) = (Installed::new(), Program::start(sim(marked())));
    let mut command = installed.command("bin/rocprofv3");
    command.args([
        "--kernel-trace",
        "--marker-trace",
        "--kernel-rename",
        "--selected-regions",
        "-o",
        "out",
        "-p",
    ]);
    let mut tool = wavetap_devkit::Child::spawn(command.arg(program.pid.to_string()));
    tool.wait_for_line(":: success");
    program.run("launch 1; resume; push a; launch 2; pop; wait");
    tool.send_line("");
    tool.wait().assert_success();
    let trace = Loaded::whole(&installed.path("out.wavetap"));
    assert_eq!(
        (trace.kernels(), trace.span_names()),
        (counts([("a", 2)]), vec!["a"])
    );
    program.pass();
}

#[test]
fn threads_streams_and_devices_get_their_names() {
    for mode in modes() {
        let trace = record(mode, &[], "name; launch 1; wait");
        let origin = trace.dispatches[0].origin;
        let (mut thread, mut labels) = (String::new(), Vec::new());
        for record in &trace.others {
            match record {
                Record::Thread(named) if named.tid == origin.tid => thread = named.name.clone(),
                Record::Label(label) => {
                    let kind = label
                        .agent
                        .map(|id| trace.definitions.agent(origin.process, id).unwrap().kind);
                    labels.extend(label.name.as_deref().map(|name| (name, label.stream, kind)));
                }
                _ => {}
            }
        }
        assert_eq!(thread, "a thread with a long name");
        let expected = [
            ("our stream", Some(origin.stream), None),
            ("our GPU", None, Some(AgentKind::Gpu)),
            ("our CPU", None, Some(AgentKind::Cpu)),
        ];
        assert_eq!(labels, expected);
    }
}

#[test]
fn odd_and_long_names_survive_in_every_format() {
    const ODD: &str = "a \"quote\", a\nnewline, \x1b[31mred and \u{fffd} bad";
    let out = Out::new();
    let mut program =
        Program::start(out.record(&["--kernel-rename", "-f", "csv", "pftrace"], marked()));
    program.run("push-odd; launch 1; pop; push-long 100000; pop; push-long 3000000; pop; wait");
    assert!(!program.pass().stderr.contains('\x1b'));
    let names = [
        "start-up",
        ODD,
        &"x".repeat(100_000),
        &"x".repeat(256 << 10),
    ];
    let trace = out.load();
    assert!(trace.span_names() == names);
    assert_eq!(trace.kernels(), counts([(ODD, 1)]));

    let mut file = csv::Reader::from_path(out.file("_marker_api_trace.csv")).unwrap();
    assert!(
        file.records()
            .map(|row| row.unwrap()[1].to_owned())
            .eq(names)
    );
    let hex: String = ODD.bytes().map(|byte| format!("{byte:02X}")).collect();
    let query = format!("select count(*) from slice where hex(name) = '{hex}'");
    assert_eq!(
        perfetto::query(&out.file("_results.pftrace"), &[&query]),
        [[["2"]]]
    );
}

#[test]
fn the_example_does_what_its_comment_says() {
    let example = with_roctx(&workspace_root().join("examples/ranges.hip"), &[]);
    let out = Out::new();
    run(out.record(&["--kernel-rename"], &example).arg("3")).assert_success();
    assert_eq!(out.load().kernels(), counts([("fill", 3), ("square", 3)]));
    run(out.record(&["--range", "square"], &example).arg("3")).assert_success();
    assert_eq!(by_range(&out.load()), counts([("square", 3)]));
}

#[test]
fn contradictory_options_are_refused() {
    for (options, text) in [
        (
            "--selected-regions -P 1:1:1",
            "--selected-regions and --collection-period each choose",
        ),
        (
            "--range a --selected-regions yes",
            "--selected-regions and --range each choose",
        ),
        (
            "--range a -P 1:1:1",
            "--range and --collection-period each choose",
        ),
        (
            "--selected-regions-ref-count",
            "has no effect without --selected-regions",
        ),
        (
            "--collection-period-unit msec",
            "has no effect without --collection-period",
        ),
        (
            "--kernel-rename --marker-trace",
            "has no effect without --kernel-trace",
        ),
        ("--range=", "must have 1 to 1024 bytes"),
        ("-P 1:0:1", "is not a collection period"),
    ] {
        let refused = run(Out::new().record(&Vec::from_iter(options.split(' ')), "true"));
        assert_eq!(refused.status.code(), Some(2), "{options}");
        assert!(refused.stderr.contains(text), "{}", refused.stderr);
    }
}
