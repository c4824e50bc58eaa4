//! OpenMP on the host and offloaded, through OMPT when launched and entry points when attached.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetap_devkit::{Finished, OpenMp, Toolchain, run, workspace_root};
use wavetap_trace::{Direction, Origin, Span};

use crate::job::{
    Attachment, Mode, Out, Program, can_attach, hip_program, modes, program_source, sim,
};
use crate::loaded::{Loaded, counts, tally};

const SOURCE: &str = "openmp.c";

fn build(kind: OpenMp, flags: &[&str]) -> PathBuf {
    let offload = (kind == OpenMp::Offload).then_some("-DOFFLOAD");
    let flags = Vec::from_iter(flags.iter().copied().chain(offload));
    Toolchain::get().openmp_program(program_source(SOURCE), kind, &flags)
}

/// `function:line` of the line that ends in this comment.
fn place(source: &str, function: &str, comment: &str) -> String {
    let text = std::fs::read_to_string(program_source(source)).unwrap();
    let line = text
        .lines()
        .position(|line| line.ends_with(&format!("// {comment}")));
    format!("{function}:{}", line.unwrap() + 1)
}

fn offloading(mut command: Command) -> Command {
    command.envs(Toolchain::get().offload_environment());
    command
}

fn converse(command: Command, commands: &[&str]) -> Finished {
    let mut program = Program::start(command);
    commands.iter().for_each(|command| _ = program.run(command));
    program.pass()
}

/// Records `commands`. Only an offloading program gets a GPU.
fn trace(kind: OpenMp, flags: &[&str], mode: Mode, options: &[&str], commands: &[&str]) -> Loaded {
    let (program, out) = (build(kind, flags), Out::new());
    if mode == Mode::Launched {
        let mut command = out.command("record", options);
        command.arg("--").arg(&program);
        if kind == OpenMp::Offload {
            command = offloading(out.record(options, &program));
        }
        let finished = converse(command, commands);
        return out.load().with_log(finished);
    }
    let mut program = Program::start(match kind {
        OpenMp::Offload => offloading(sim(program)),
        _ => Command::new(program),
    });
    if kind == OpenMp::Offload {
        // The runtime loads its GPU code at the first construct, with copies of its own.
        program.run("target 1");
    }
    let attachment = Attachment::to(program.pid, options);
    commands.iter().for_each(|command| _ = program.run(command));
    let trace = attachment.detach();
    commands.iter().for_each(|command| _ = program.run(command));
    program.pass();
    trace
}

fn kind_of(trace: &Loaded, span: &Span) -> String {
    trace
        .definitions
        .function_name(span.call.function)
        .into_owned()
}

fn spans<'a>(trace: &'a Loaded, kind: &str) -> Vec<&'a Span> {
    trace
        .spans
        .iter()
        .filter(|span| kind_of(trace, span) == kind)
        .collect()
}

fn kinds(trace: &Loaded) -> BTreeMap<String, usize> {
    tally(trace.spans.iter().map(|span| kind_of(trace, span)))
}

fn names(trace: &Loaded, kind: &str) -> BTreeMap<String, usize> {
    tally(spans(trace, kind).iter().map(|span| span.name.clone()))
}

#[track_caller]
fn value(trace: &Loaded, span: &Span, name: &str) -> u64 {
    let function = trace.definitions.function(span.call.function).unwrap();
    let mut arguments = function.arguments(&span.values);
    arguments
        .find(|argument| argument.parameter.name == name)
        .unwrap()
        .values[0]
}

#[track_caller]
fn assert_all_ended(trace: &Loaded) {
    trace.assert_complete();
    let open = trace.spans.iter().filter(|span| span.call.unfinished);
    assert_eq!(
        tally(open.map(|span| kind_of(trace, span))),
        BTreeMap::new()
    );
}

/// The kernels, and the direction and size of the copies, that are put down to a construct.
#[track_caller]
fn work_of(trace: &Loaded, construct: &Span) -> (usize, Vec<(Direction, u64)>) {
    let call = construct.call;
    let is_its = |origin: &Origin| {
        let is_its = origin.correlation == call.correlation;
        assert!(!is_its || (origin.tid, origin.function) == (call.tid, Some(call.function)));
        assert!(!is_its || (call.start..=call.end).contains(&origin.submitted));
        is_its
    };
    let mut copies = Vec::from_iter(trace.copies.iter().filter(|copy| is_its(&copy.origin)));
    copies.sort_by_key(|copy| copy.origin.submitted);
    (
        trace
            .dispatches
            .iter()
            .filter(|dispatch| is_its(&dispatch.origin))
            .count(),
        copies
            .iter()
            .map(|copy| (copy.direction, copy.bytes))
            .collect(),
    )
}

#[test]
fn a_target_region_is_linked_to_its_copies_and_its_kernel() {
    for mode in modes() {
        let trace = trace(OpenMp::Offload, &[], mode, &[], &["target 5"]);
        assert_all_ended(&trace);
        assert_eq!(
            names(&trace, "omp_target"),
            counts([(&place(SOURCE, "target", "target"), 5)])
        );
        assert_eq!(trace.dispatches.len(), 5);
        for construct in spans(&trace, "omp_target") {
            let copies = vec![
                (Direction::HostToDevice, 12000),
                (Direction::DeviceToHost, 4000),
            ];
            assert_eq!(work_of(&trace, construct), (1, copies));
            if mode == Mode::Attached {
                continue;
            }
            let steps = trace
                .spans
                .iter()
                .filter(|span| span.call.ancestor == construct.call.correlation);
            let steps = Vec::from_iter(steps);
            let expected = counts([
                ("omp_target_data_alloc", 2),
                ("omp_target_data_to_device", 1),
                ("omp_target_submit", 1),
                ("omp_target_data_from_device", 1),
                ("omp_target_data_delete", 2),
            ]);
            assert_eq!(
                tally(steps.iter().map(|step| kind_of(&trace, step))),
                expected
            );
            for step in steps {
                let is_inside = |origin: &Origin| origin.span == step.call.correlation;
                let copied = trace.copies.iter().filter(|copy| is_inside(&copy.origin));
                let copied = Vec::from_iter(copied.map(|copy| copy.bytes));
                let kernels = trace
                    .dispatches
                    .iter()
                    .filter(|kernel| is_inside(&kernel.origin))
                    .count();
                match &*kind_of(&trace, step) {
                    "omp_target_submit" => assert_eq!(kernels, 1),
                    kind if kind.ends_with("_device") => {
                        assert_eq!(copied, [value(&trace, step, "bytes")])
                    }
                    _ => assert_eq!((kernels, copied), (0, vec![])),
                }
            }
        }
    }
}

#[test]
fn nowait_regions_and_data_constructs_each_keep_their_own_work() {
    for mode in modes() {
        let trace = trace(
            OpenMp::Offload,
            &["-gline-tables-only"],
            mode,
            &[],
            &["nowait", "data"],
        );
        assert_all_ended(&trace);
        assert_eq!(
            names(&trace, "omp_target"),
            counts([(&place(SOURCE, "nowait", "nowait"), 4)])
        );
        let teams = spans(&trace, "omp_target").into_iter().map(|construct| {
            let mut kernels = trace.dispatches.iter();
            let kernel = kernels
                .find(|kernel| kernel.origin.correlation == construct.call.correlation)
                .unwrap();
            let teams = u64::from(kernel.grid[0] / kernel.workgroup[0]);
            assert_eq!(
                work_of(&trace, construct),
                (1, vec![(Direction::DeviceToHost, 400 * teams)])
            );
            teams
        });
        assert!(tally(teams).into_keys().eq(1..=4));
        for (kind, comment, copy) in [
            (
                "omp_target_enter_data",
                "enter",
                (Direction::HostToDevice, 12000),
            ),
            ("omp_target_update", "update", (Direction::HostToDevice, 40)),
            (
                "omp_target_exit_data",
                "exit",
                (Direction::DeviceToHost, 12000),
            ),
        ] {
            assert_eq!(
                names(&trace, kind),
                counts([(&place(SOURCE, "data", comment), 1)])
            );
            assert_eq!(work_of(&trace, spans(&trace, kind)[0]), (0, vec![copy]));
        }
    }
}

#[test]
fn a_program_with_no_gpu_has_its_regions_barriers_and_tasks_recorded() {
    // Each of the 88 calls that make the tenth Fibonacci number creates two tasks, and waits.
    let commands = ["regions 7", "tasks"];
    for (mode, kind) in modes().flat_map(|mode| [(mode, OpenMp::Host), (mode, OpenMp::Gcc)]) {
        let trace = trace(kind, &["-g"], mode, &[], &commands);
        assert_all_ended(&trace);
        let mut expected = counts([
            ("omp_parallel", 15),
            ("omp_barrier", 21),
            ("omp_mutex_acquire", 21),
            ("omp_task_create", 176),
            ("omp_taskwait", 88),
        ]);
        if (mode, kind) == (Mode::Launched, OpenMp::Host) {
            expected.extend(counts([
                ("omp_barrier", 21 + 15),
                ("omp_implicit_task", 14 * 3 + 2),
                ("omp_masked", 1),
                ("omp_mutex_released", 21),
                ("omp_task", 176),
                ("omp_thread_begin", 3),
                ("omp_thread_end", 3),
            ]));
        }
        assert_eq!(kinds(&trace), expected, "{kind:?}");
        if kind == OpenMp::Host {
            assert_eq!(
                names(&trace, "omp_parallel")[&place(SOURCE, "regions", "first region")],
                7
            );
            assert_eq!(
                names(&trace, "omp_barrier")[&place(SOURCE, "regions", "barrier")],
                21
            );
        }
        assert_eq!(
            trace.notes,
            ["there are no kernels or copies: the program used OpenMP, but started no GPU"]
        );
    }
}

#[test]
fn a_construct_keeps_its_place_while_another_thread_leaves_critical_sections() {
    let options = ["--ompt-trace", "sync"];
    let trace = trace(
        OpenMp::Host,
        &["-g"],
        Mode::Launched,
        &options,
        &["contend 50000"],
    );
    assert_eq!(
        names(&trace, "omp_taskwait"),
        BTreeMap::from([(place(SOURCE, "contend", "contended"), 50000)])
    );
}

#[test]
fn a_threads_share_ends_with_its_region_and_each_task_runs_once() {
    let trace = trace(
        OpenMp::Host,
        &[],
        Mode::Launched,
        &[],
        &["regions 3", "tasks", "locks"],
    );
    assert_all_ended(&trace);
    for region in spans(&trace, "omp_parallel") {
        let during = region.call.start..=region.call.end;
        let shares = spans(&trace, "omp_implicit_task").into_iter();
        let shares = shares
            .filter(|share| during.contains(&share.call.start) && during.contains(&share.call.end));
        let indices = tally(shares.map(|share| value(&trace, share, "index")));
        assert!(
            indices
                .into_iter()
                .eq((0..value(&trace, region, "requested")).map(|index| (index, 1)))
        );
    }
    let tasks = |kind| {
        tally(
            spans(&trace, kind)
                .iter()
                .map(|span| value(&trace, span, "task")),
        )
    };
    assert_eq!(tasks("omp_task"), tasks("omp_task_create"));
    assert_eq!(spans(&trace, "omp_mutex_acquire").len(), 9 + 2);
}

#[test]
fn words_narrow_the_record_and_false_leaves_it_out() {
    for mode in modes() {
        let options = ["--ompt-trace", "mutex", "TASK"];
        let narrowed = trace(
            OpenMp::Gcc,
            &["-g"],
            mode,
            &options,
            &["regions 1", "tasks"],
        );
        assert_eq!(
            kinds(&narrowed),
            counts([("omp_mutex_acquire", 3), ("omp_task_create", 176)])
        );
        let without = trace(
            OpenMp::Host,
            &[],
            mode,
            &["--ompt-trace", "false"],
            &["regions 1"],
        );
        assert_eq!(kinds(&without), counts([]));
    }
    let refused = run(Out::new().record(&["--ompt-trace", "task,sync"], "true"));
    assert_eq!(refused.status.code(), Some(2));
    assert!(
        refused
            .stderr
            .contains("\"task,sync\" is no kind of OpenMP event")
    );
}

#[test]
fn with_ompt_disabled_the_entry_points_serve() {
    let out = Out::new();
    let mut command = offloading(out.record(&[], build(OpenMp::Offload, &[])));
    command.env("OMP_TOOL", "disabled");
    converse(command, &["regions 1", "target 2"]);
    let expected = [
        ("omp_parallel", 2),
        ("omp_barrier", 3),
        ("omp_mutex_acquire", 3),
        ("omp_target", 2),
    ];
    assert_eq!(kinds(&out.load()), counts(expected));
}

#[test]
fn the_programs_own_tool_sees_everything_and_keeps_its_storage() {
    const SEEN: &str =
        "tool: 8 regions, 24 shares, 12 waits, 3 targets, 48000 bytes, 3 submits, 0 faults";
    let tool = program_source("openmp_tool.c");
    let library = |flags| Toolchain::get().openmp_library(&tool, OpenMp::Host, flags);
    for (flags, variable) in [
        (&[tool.to_str().unwrap()][..], None),
        (
            &[],
            Some((
                "OMP_TOOL_LIBRARIES",
                format!("no-such-tool.so:{}", library(&[]).display()),
            )),
        ),
        (
            &[],
            Some((
                "OMP_TOOL_LIBRARIES",
                library(&["-DOLDER"]).display().to_string(),
            )),
        ),
    ] {
        let out = Out::new();
        let mut command = offloading(out.record(&[], build(OpenMp::Offload, flags)));
        command.envs(variable);
        let finished = converse(command, &["regions 4", "target 3"]);
        assert_eq!(finished.stdout.lines().last(), Some(SEEN));
        let kinds = kinds(&out.load());
        assert_eq!(
            [
                "omp_parallel",
                "omp_implicit_task",
                "omp_target",
                "omp_target_submit"
            ]
            .map(|kind| kinds[kind]),
            [8, 24, 3, 3]
        );
    }
}

#[test]
fn a_tool_that_was_there_first_outlasts_an_attach() {
    if !can_attach() {
        return;
    }
    let tool = program_source("openmp_tool.c");
    let mut program = Program::start(Command::new(build(OpenMp::Host, &[tool.to_str().unwrap()])));
    program.run("regions 1");
    for count in [2, 3] {
        let attachment = Attachment::to(program.pid, &[]);
        program.run(&format!("regions {count}"));
        assert_eq!(spans(&attachment.detach(), "omp_parallel").len(), 2 * count);
    }
    let seen = "tool: 12 regions, 36 shares, 18 waits, 0 targets, 0 bytes, 0 submits, 0 faults";
    assert_eq!(program.pass().stdout.lines().last(), Some(seen));
}

#[test]
fn a_constructor_that_offloads_before_the_agent_has_started_is_recorded() {
    const LIBRARY: &str = "openmp_constructor.c";
    let library =
        Toolchain::get().openmp_library(program_source(LIBRARY), OpenMp::Offload, &["-DOFFLOAD"]);
    let program = build(
        OpenMp::Host,
        &["-Wl,--no-as-needed", library.to_str().unwrap()],
    );
    let out = Out::new();
    let finished = converse(offloading(out.record(&[], program)), &[]);
    assert!(
        finished
            .stdout
            .starts_with("constructor: 2 threads, answer 42\n")
    );
    let trace = out.load();
    assert_all_ended(&trace);
    assert_eq!(
        names(&trace, "omp_target"),
        counts([(&place(LIBRARY, "start", "target"), 1)])
    );
    assert_eq!(
        work_of(&trace, spans(&trace, "omp_target")[0]),
        (1, vec![(Direction::DeviceToHost, 4)])
    );
    assert_eq!(
        ["omp_parallel", "omp_target_submit"].map(|kind| spans(&trace, kind).len()),
        [1, 1]
    );
}

#[test]
fn a_constructor_may_register_code_and_use_openmp_while_hip_starts() {
    let toolchain = Toolchain::get();
    // This installs the host runtime.
    build(OpenMp::Host, &[]);
    let runtime = format!(
        "-Wl,-rpath,{}",
        toolchain
            .llvm_tool("clang")
            .with_file_name("../lib")
            .display()
    );
    let flags = ["-shared", "-fPIC", "-fopenmp", &runtime];
    let library = toolchain.hip_program(
        program_source("openmp_constructor.c"),
        &[toolchain.arch()],
        &flags,
    );
    let program = hip_program(program_source("openmp_race.hip"));
    for microseconds in ["0", "1000", "5000", "20000"] {
        let out = Out::new();
        let finished = run(out
            .record(&["--sys-trace"], &program)
            .arg(&library)
            .arg(microseconds))
        .assert_success();
        assert_eq!(finished.stdout, "constructor: 2 threads, answer 42\n");
        let trace = out.load();
        assert_eq!(trace.kernels(), counts([("store(int*)", 1)]));
        assert_eq!(
            ["omp_parallel", "omp_implicit_task"].map(|kind| spans(&trace, kind).len()),
            [1, 2]
        );
    }
}

#[test]
fn a_runtime_that_is_loaded_late_and_privately_is_followed() {
    let loader = crate::attach::loader("openmp_loader.c");
    for (kind, flags, targets) in [
        (OpenMp::Gcc, &[][..], 0),
        (OpenMp::Host, &[], 0),
        (OpenMp::Offload, &["-DOFFLOAD", "-DON_REQUEST"], 1),
    ] {
        let library =
            Toolchain::get().openmp_library(program_source("openmp_constructor.c"), kind, flags);
        let out = Out::new();
        let finished = run(offloading(out.record(&[], &loader)).arg(library)).assert_success();
        assert_eq!(finished.stdout, "constructor: 2 threads, answer 42\n");
        let trace = out.load();
        let found = ["omp_parallel", "omp_target", "omp_target_submit"]
            .map(|kind| spans(&trace, kind).len());
        assert_eq!(found, [1, targets, targets], "{kind:?}");
    }
}

fn stencil(out: &Out, options: &[&str]) -> Loaded {
    let source = workspace_root().join(Path::new("examples/stencil.c"));
    let program = Toolchain::get().openmp_program(source, OpenMp::Offload, &[]);
    let finished = run(offloading(out.record(options, program)).arg("3")).assert_success();
    assert_eq!(finished.stdout, "PASS: launched 6 kernels\n");
    out.load().with_log(finished)
}

#[test]
fn the_stencil_is_right_and_traced_under_each_flag() {
    for (flag, kernels, constructs, hsa) in [
        ("--sys-trace", 6, 6, true),
        ("--runtime-trace", 6, 6, false),
        ("--hsa-trace", 0, 0, true),
        ("--hip-trace", 0, 0, false),
        ("--kernel-trace", 6, 0, false),
        ("--memory-copy-trace", 0, 0, false),
        ("--ompt-trace", 0, 6, false),
    ] {
        println!("{flag}");
        let trace = stencil(&Out::new(), &[flag]);
        assert_all_ended(&trace);
        assert_eq!(trace.dispatches.len(), kernels);
        assert_eq!(
            ["omp_target", "omp_parallel"].map(|kind| spans(&trace, kind).len()),
            [constructs; 2]
        );
        assert_eq!(
            trace.calls_of("hsa_executable_freeze").len(),
            usize::from(hsa)
        );
        let plates = trace
            .copies
            .iter()
            .filter(|copy| copy.bytes == 4096)
            .count();
        let copies = ["--sys-trace", "--runtime-trace", "--memory-copy-trace"].contains(&flag);
        assert_eq!(plates, if copies { 2 } else { 0 });
    }
}

#[test]
fn the_stencils_statistics_count_its_kernels_and_constructs() {
    let out = Out::new();
    stencil(&out, &["--stats"]);
    let calls = |file: &str, start: &str| -> Vec<String> {
        let rows = csv::Reader::from_path(out.file(file))
            .unwrap()
            .into_records()
            .map(Result::unwrap);
        rows.filter(|row| row[0].starts_with(start))
            .map(|row| row[1].into())
            .collect()
    };
    assert_eq!(calls("_kernel_stats.csv", "__omp_offloading_"), ["6"]);
    assert_eq!(calls("_ompt_stats.csv", "omp_target sweep:"), ["6"]);
    assert_eq!(calls("_ompt_stats.csv", "omp_target_data_to_device"), ["1"]);
}
