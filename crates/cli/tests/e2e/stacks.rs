//! `--stacks`, judged by what the programs themselves say of where they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use wavetap_devkit::{Toolchain, Version, c_library, python_release, run, system_program};
use wavetap_trace::{Frame, Language};

use crate::job::{Job, Mode, Out, modes, program_source, sim, wavetap};
use crate::loaded::{Loaded, counts, tally, timed};
use crate::processes::python_can_load_hip;

const CUT: &str = "(outer frames unknown)";

fn built(flags: &[&str]) -> PathBuf {
    let toolchain = Toolchain::get();
    let flags = [&["-O2", "-g", "-fomit-frame-pointer"], flags].concat();
    toolchain.hip_program(program_source("stacks.hip"), &[toolchain.arch()], &flags)
}

fn frames(trace: &Loaded, stack: u32) -> Vec<&Frame> {
    let process = trace.dispatches[0].origin.process;
    let ids = trace.definitions.stack(process, stack).unwrap().iter();
    ids.map(|&id| trace.definitions.frame(id).unwrap())
        .collect()
}

/// The stack of each kernel, in order of launch.
fn launches(trace: &Loaded) -> Vec<Vec<&Frame>> {
    let mut launches = Vec::from_iter(trace.dispatches.iter().filter(|dispatch| {
        let name = (trace.definitions).kernel_name(dispatch.origin.process, dispatch.kernel);
        name == "count(int*)"
    }));
    launches.sort_by_key(|dispatch| dispatch.id);
    Vec::from_iter((launches.iter()).map(|dispatch| frames(trace, dispatch.origin.stack)))
}

fn names(frames: &[&Frame]) -> Vec<String> {
    let name = |frame: &&Frame| frame.name().replace("()", "");
    frames.iter().map(name).collect()
}

/// Runs a command, and gives the program's `at FUNCTION LINE` lines.
fn announced(job: &mut Job, command: &str, count: usize) -> Vec<String> {
    job.program.child.send_line(command);
    let lines = Vec::from_iter((0..count).map(|_| job.program.child.wait_for_line("at ")));
    job.program.child.wait_for_line("done ");
    lines
}

/// The frames of the functions that announce themselves, in the same words.
fn as_announced(frames: &[&Frame]) -> Vec<String> {
    let lines = frames.iter().zip(names(frames)).filter(|(frame, name)| {
        let is_silent = name == "main" || name.starts_with("command");
        frame.file.ends_with("/stacks.hip") && !is_silent
    });
    Vec::from_iter(lines.map(|(frame, name)| format!("at {name} {}", frame.line)))
}

fn report(out: &Out, options: &[&str]) -> String {
    let mut report = wavetap();
    report.arg("report").args(options).arg(out.file(".wavetap"));
    run(report).assert_success().stdout
}

#[test]
fn native_stacks_have_the_programs_own_lines_without_frame_pointers() {
    for mode in modes() {
        let mut job = Job::of(&built(&[]), mode, &["--stacks"]);
        let commands = [
            ("first", 2),
            ("second", 3),
            ("first", 2),
            ("alloca 100", 2),
            ("alloca 70000", 2),
            ("signal", 3),
            ("coroutine", 2),
            ("thread", 2),
        ];
        let expected = commands.map(|(command, count)| announced(&mut job, command, count));
        job.run("deep 1000");
        let [wait, copy] = ["wait", "check"].map(|command| announced(&mut job, command, 1));
        let trace = job.finish();
        trace.assert_complete();

        let stacks = launches(&trace);
        let (deep, stacks) = stacks.split_last().unwrap();
        assert_eq!(
            Vec::from_iter(stacks.iter().map(|stack| as_announced(stack))),
            expected
        );
        for stack in &stacks[..6] {
            assert_eq!(stack[0].name(), "_start");
            assert_eq!(stack.last().unwrap().name(), "launch");
        }
        let deep = tally(names(deep));
        assert_eq!((deep[CUT], deep.contains_key("main")), (1, false));
        assert!((240..256).contains(&deep["recurse"]), "{deep:?}");

        let calls = trace.calls_of("hipLaunchKernel");
        let ids = Vec::from_iter(calls.iter().map(|call| call.stack));
        assert_eq!((ids[0], ids[3]), (ids[2], ids[4]));
        assert_eq!(tally(&ids).len(), 7);
        let stack = trace.calls_of("hipDeviceSynchronize")[0].stack;
        assert_eq!(as_announced(&frames(&trace, stack)), wait);
        let copies = trace.copies.iter();
        let copies = copies.map(|copy| as_announced(&frames(&trace, copy.origin.stack)));
        // HIP 5 writes small pageable data into the GPU's memory with the CPU.
        let is_copy = Toolchain::get().version() >= Version(6, 0);
        assert_eq!(
            Vec::from_iter(copies),
            Vec::from_iter(is_copy.then_some(copy))
        );
    }
}

#[test]
fn a_library_that_is_loaded_where_another_was_has_its_own_names() {
    let plugins = ["-DNAME=plugin_a", "-DNAME=plugin_b"]
        .map(|name| c_library(program_source("stacks_plugin.c"), &["-O2", name]));
    let mut job = Job::of(&built(&[]), Mode::Launched, &["--stacks", "--kernel-trace"]);
    for index in [0, 1, 0] {
        job.run(&format!("through {}; wait", plugins[index].display()));
    }
    let trace = job.finish();
    let stacks = launches(&trace).into_iter().map(|stack| names(&stack));
    let inner = stacks.map(|names| format!("{} {}", names[0], names[names.len() - 4..].join(" ")));
    assert_eq!(
        Vec::from_iter(inner),
        ["a", "b", "a"].map(|plugin| format!("_start through enter plugin_{plugin} launch"))
    );
}

#[test]
fn a_program_that_was_replaced_gets_addresses_and_a_note() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    wavetap_devkit::copy_program(built(&[]), &program);
    let mut job = Job::of(&program, Mode::Launched, &["--stacks"]);
    std::fs::remove_file(&program).unwrap();
    std::fs::copy(built(&["-shared", "-fPIC"]), &program).unwrap();
    job.run("first; wait");
    let trace = job.finish();
    let innermost = launches(&trace)[0].last().unwrap().name();
    assert!(innermost.starts_with("program (deleted)+0x"), "{innermost}");
    assert!(trace.stderr().contains("removed or replaced"));
}

fn python_job(python: &Path, mode: Mode) -> Job {
    let mut command = sim(python);
    command.arg(program_source("stacks.py"));
    command.arg(built(&["-shared", "-fPIC"]));
    command.env("PYTHONUTF8", "1");
    Job::after(command, mode, &["--stacks"], |_| {})
}

fn check_python(python: &Path, mode: Mode) {
    const LAUNCHES: usize = 37;
    let mut job = python_job(python, mode);
    job.program.child.send_line("awkward");
    let expected = [(); LAUNCHES].map(|()| job.program.child.wait_for_line("stack "));
    job.program.child.wait_for_line("done ");
    let trace = job.finish();
    trace.assert_complete();

    let stacks = launches(&trace);
    let as_printed = |stack: &Vec<&Frame>| {
        let python = stack.iter().filter(|at| at.language == Language::Python);
        let frames = python.map(|at| format!("{}@{}:{}", at.symbol, at.file, at.line));
        format!("stack {}", Vec::from_iter(frames).join(";"))
    };
    assert_eq!(Vec::from_iter(stacks.iter().map(as_printed)), expected);
    let order = [
        "<module>",
        "through_native_code",
        "call_back",
        "released",
        "launch",
    ];
    let mut mixed = names(&stacks[LAUNCHES - 2]);
    assert!(
        !mixed
            .iter()
            .any(|name| name.contains("PyEval") || name == CUT),
        "{mixed:?}"
    );
    mixed.retain(|name| order.contains(&name.as_str()));
    assert_eq!(mixed, order);
}

#[test]
fn an_autograd_thread_borrows_the_frames_of_its_backward_call() {
    if !python_can_load_hip() {
        return;
    }
    let mut command = sim(system_program("python3", "python3"));
    command
        .arg(program_source("backward.py"))
        .arg(built(&["-shared", "-fPIC"]));
    let mut job = Job::after(command, Mode::Launched, &["--stacks"], |_| {});
    job.run("go");
    let trace = job.finish();
    let callers = launches(&trace).into_iter().map(|stack| {
        let mut names = names(&stack);
        names.retain(|name| name == "first" || name == "second");
        names.concat()
    });
    assert_eq!(
        Vec::from_iter(callers),
        ["first", "first", "", "second", "second", "", "", ""]
    );
}

#[test]
fn python_frames_are_those_that_python_sees() {
    if python_can_load_hip() {
        modes().for_each(|mode| check_python(&system_program("python3", "python3"), mode));
    }
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_every_release_of_python_is_read_or_named() {
    if !python_can_load_hip() {
        return;
    }
    for minor in 9..=14 {
        println!("Python 3.{minor}");
        let Some(python) = python_release(&format!("3.{minor}")) else {
            return;
        };
        modes().for_each(|mode| check_python(&python, mode));
    }
    let mut job = python_job(&python_release("3.8").unwrap(), Mode::Launched);
    job.run("places");
    let trace = job.finish();
    assert!(trace.stderr().contains("cannot read those of Python 3.8."));
    assert!(names(&launches(&trace)[0]).contains(&"_PyEval_EvalFrameDefault".into()));
}

#[test]
fn two_native_and_two_python_places_are_four_stacks_in_the_report() {
    if !python_can_load_hip() {
        return;
    }
    let out = Out::new();
    let script = r#"printf 'first\nsecond\nsecond\nwait\n' | "$1" && printf 'places\nplaces\nplaces\n' | "$2" "$3" "$4""#;
    let mut record = out.record(&["--stacks"], "sh");
    record.args(["-c", script, "sh"]).args([
        built(&[]),
        system_program("python3", "python3"),
        program_source("stacks.py"),
        built(&["-shared", "-fPIC"]),
    ]);
    run(record.env("PYTHONUTF8", "1")).assert_success();
    let trace = out.load();
    let times = trace.dispatches.iter().map(|each| timed(each.timing));
    let gpu_time: u64 = times.map(|times| times.end - times.start).sum();

    let json: Value = serde_json::from_str(&report(&out, &["--json"])).unwrap();
    let (mut places, mut total, mut waits) = (BTreeMap::new(), 0, 0);
    for stack in json["stacks"].as_array().unwrap() {
        waits += stack["waits"].as_u64().unwrap();
        let Some(work) = stack["work"].get(0) else {
            continue;
        };
        assert_eq!(
            (&work["name"], &stack["function"]),
            (&"count(int*)".into(), &"hipLaunchKernel".into())
        );
        let mut names = (stack["frames"].as_array().unwrap().iter()).map(|index| {
            json["frames"][index.as_u64().unwrap() as usize]["name"]
                .as_str()
                .unwrap()
        });
        let place = names.find_map(|name| {
            ["first_place", "second_place", "released", "測定"]
                .into_iter()
                .find(|place| name.ends_with(place))
        });
        assert_eq!(
            places.insert(place.unwrap().to_owned(), work["calls"].as_u64().unwrap()),
            None
        );
        total += stack["gpu_ns"].as_u64().unwrap();
    }
    assert_eq!(
        places,
        counts([
            ("first_place", 1),
            ("second_place", 2),
            ("released", 3),
            ("測定", 3)
        ])
    );
    assert_eq!((total, waits), (gpu_time, 4));

    let folded = report(&out, &["--folded"]);
    let lines = Vec::from_iter(
        folded
            .lines()
            .map(|line| line.rsplit_once(";hipLaunchKernel;count(int*) ").unwrap()),
    );
    assert_eq!(lines.len(), 4, "{folded}");
    assert_eq!(
        lines
            .iter()
            .map(|(_, time)| time.parse::<u64>().unwrap())
            .sum::<u64>(),
        gpu_time
    );
    assert_eq!(
        report(&out, &["--folded=wait"])
            .matches(";hipDeviceSynchronize ")
            .count(),
        2
    );
    let text = report(&out, &["--top", "4"]);
    assert_eq!(
        text.matches("\nhipLaunchKernel: count(int*) ").count(),
        4,
        "{text}"
    );
    assert!(
        text.contains("\n  at released (stacks.py:25) < <module> (stacks.py:"),
        "{text}"
    );
}

#[test]
fn stacks_of_nothing_are_refused() {
    let out = Out::new();
    let refused = run(out.record(&["--stacks", "--marker-trace"], "true"));
    assert_eq!(refused.status.code(), Some(2));
    assert!(
        refused
            .stderr
            .contains("--stacks has no effect without --kernel-trace")
    );

    run(out.record(&[], "true")).assert_success();
    let refused = run(wavetap()
        .args(["report", "--folded"])
        .arg(out.file(".wavetap")));
    assert_eq!((refused.status.code(), &*refused.stdout), (Some(1), ""));
    assert!(refused.stderr.contains("help: record with --stacks"));
}
