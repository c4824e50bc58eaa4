//! Each kind of ROCTx library, linked or loaded late, in programs that use no GPU.

use std::path::{Path, PathBuf};
use std::process::Command;

use wavetap_devkit::{c_library, c_program, debian_package, system_program};
use wavetap_embed::Library;
use wavetap_trace::Shape;

use crate::installed::Installed;
use crate::job::{Attachment, Job, Mode, Out, Program, can_attach, modes, program_source};
use crate::loaded::{Loaded, counts};
use crate::markers::roctx_flags;

/// AMD's own, from ROCm 5.7.1.
fn libroctx64() -> PathBuf {
    debian_package("trixie", "libroctx64-4").join("usr/lib/x86_64-linux-gnu/libroctx64.so.4")
}

/// `ranges.c`, linked with a library whose file has its soname.
fn linked_with(library: &Path) -> PathBuf {
    let path = format!("-Wl,-rpath,{}", library.parent().unwrap().display());
    c_program(
        program_source("ranges.c"),
        &[&roctx_flags()[0], library.to_str().unwrap(), &path],
    )
}

fn ours() -> PathBuf {
    linked_with(&Library::Roctx.unpack().unwrap())
}

fn stand_in(soname: &str, flags: &[&str]) -> PathBuf {
    let named = format!("-Wl,-soname,{soname}");
    let built = c_library(
        program_source("roctx_stand_in.c"),
        &[flags, &[&named]].concat(),
    );
    let link = built.with_file_name(soname);
    // It is there already after an earlier run.
    let _ = std::fs::hard_link(built, &link);
    link
}

/// Each span's function, name and parent's name, in order of their starts.
pub fn outline(trace: &Loaded) -> Vec<String> {
    let line = |span: &wavetap_trace::Span| {
        let function = trace.definitions.function_name(span.call.function);
        let parent = trace.span_name(span.call.ancestor);
        let open = if span.call.unfinished {
            " unfinished"
        } else {
            ""
        };
        format!("{function} {parent}/{}{open}", span.name)
    };
    trace.ranges.iter().map(line).collect()
}

#[test]
fn every_kind_of_library_gives_the_same_spans() {
    let registry = c_library(program_source("roctx_stand_in.c"), &["-DREGISTRY"]);
    let libraries = [
        Library::Roctx.unpack().unwrap(),
        libroctx64(),
        stand_in(
            "librocprofiler-sdk-roctx.so.1",
            &["-DTABLES", registry.to_str().unwrap()],
        ),
        stand_in("libroctx64.so.1", &[]),
    ];
    for (mode, library) in
        modes().flat_map(|mode| libraries.iter().map(move |library| (mode, library)))
    {
        let mut job = Job::of(&linked_with(library), mode, &["--clock=system"]);
        let opened = job.run("push outer; start first; start second; push inner; mark here; pop");
        let closed = job.run("stop 0; pop; pop; push last");
        let trace = job.finish();
        let expected = [
            "roctxThreadRangeA /outer",
            "roctxProcessRangeA outer/first",
            "roctxProcessRangeA outer/second unfinished",
            "roctxThreadRangeA outer/inner",
            "roctxMarkA inner/here",
            "roctxThreadRangeA /last unfinished",
        ];
        assert_eq!(outline(&trace), expected, "{library:?}");
        assert_eq!(trace.ranges[4].shape, Shape::Instant);
        for span in &trace.ranges[..2] {
            assert!(
                span.call.start < opened.end
                    && opened.end < span.call.end
                    && span.call.start < closed.start
            );
        }
        let notes = Vec::from_iter(
            trace
                .notes
                .iter()
                .map(|note| note.contains("calls made through dlsym")),
        );
        assert_eq!(
            notes,
            Vec::from_iter(library.ends_with("libroctx64.so.1").then_some(true)),
            "{:?}",
            trace.notes
        );
    }
}

#[test]
fn python_may_load_several_private_copies() {
    let folder = tempfile::tempdir().unwrap();
    let private = folder.path().join("libroctx64-1a2b3c.so");
    std::fs::copy(libroctx64(), &private).unwrap();
    let libraries = [libroctx64(), private, Library::Roctx.unpack().unwrap()];
    let python = system_program("python3", "python3");
    for mode in modes() {
        let mut command = Command::new(&python);
        command.arg(program_source("ranges.py")).args(&libraries);
        let mut job = Job::after(command, mode, &[], |_| {});
        job.run("");
        let trace = job.finish();
        let loaded = if mode == Mode::Launched { 3 } else { 0 };
        assert_eq!(
            trace.span_names(),
            [&["loaded"; 3][..loaded], &["copy 0", "copy 1", "copy 2"]].concat()
        );
        let ends = Vec::from_iter(trace.ranges[loaded..].iter().map(|span| span.call.end));
        assert!(
            ends.iter().rev().is_sorted() && !trace.ranges.iter().any(|span| span.call.unfinished)
        );
    }
}

#[test]
fn another_tools_callback_keeps_working() {
    let program = linked_with(&libroctx64());
    if can_attach() {
        let mut program = Program::start(Command::new(&program));
        program.run("register; push before");
        let attachment = Attachment::to(program.pid, &[]);
        program.run("mark during; pop");
        assert_eq!(outline(&attachment.detach()), ["roctxMarkA /during"]);
        program.run("mark after; expect-callbacks 4");
        program.pass();
    }
    let mut job = Job::of(&program, Mode::Launched, &[]);
    job.run("mark first; register; mark second; expect-callbacks 1");
    let trace = job.finish();
    assert_eq!(trace.span_names(), ["first"]);
    assert!(
        trace
            .stderr()
            .contains("another tool replaced ROCTx's one callback")
    );
}

#[test]
fn what_setup_writes_serves_programs_built_against_either_library() {
    let installed = Installed::new();
    let built = ["roctx64", "rocprofiler-sdk-roctx"]
        .into_iter()
        .map(|package| installed.build(program_source("ranges.c"), package, &[]));
    // This one asks for AMD's symbol version, and has no path of its own to AMD's library.
    let foreign = c_program(
        program_source("ranges.c"),
        &[&roctx_flags()[0], libroctx64().to_str().unwrap()],
    );
    for program in built.chain([foreign]) {
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", installed.path("lib"));
        let mut job = Job::after(command, Mode::Launched, &["--marker-trace"], |_| {});
        job.run("push a; pop");
        let trace = job.finish();
        assert_eq!(outline(&trace), ["roctxThreadRangeA /a"]);
        assert!(!trace.stderr().contains("no version information"));
    }
}

#[test]
fn ranges_nested_too_deep_are_counted_as_lost() {
    let mut job = Job::of(&ours(), Mode::Launched, &[]);
    job.run("nest 200; mark after");
    let trace = job.finish();
    assert_eq!(trace.ranges.len(), 128 + 1);
    assert_eq!(outline(&trace).last().unwrap(), "roctxMarkA /after");
    assert_eq!(
        trace.lost,
        counts([("markers, ranges or OpenMP constructs", 72)])
    );
}

#[test]
fn a_forked_child_is_inside_the_range_that_its_parent_was() {
    let mut job = Job::of(&ours(), Mode::Launched, &["--range", "chosen"]);
    job.run("fork before; push chosen; fork inside; pop; fork after");
    assert_eq!(job.finish().span_names(), ["chosen", "inside"]);
}

/// The timer may be late on a busy machine, but never early.
#[test]
fn collection_periods_open_and_close() {
    const WINDOW: std::ops::Range<u64> = 1_000_000_000..2_000_000_000;
    let marks = |options: &[&str], span: u64| {
        let out = Out::new();
        let mut program = Program::start(out.record(options, ours()));
        let (first, mut times) = (program.run("").start, Vec::new());
        while times.last().is_none_or(|&last| last < first + span) {
            times.push(
                program
                    .run(&format!("sleep-ms 20; mark {}", times.len()))
                    .end,
            );
        }
        program.pass();
        (out.load(), times)
    };
    let (trace, _) = marks(&["-P", "0:1:1", "--collection-period-unit", "hour"], 0);
    assert_eq!(trace.span_names(), ["0"]);

    let (trace, times) = marks(
        &[
            "-P",
            "1000:500:1",
            "0:500:1",
            "--collection-period-unit",
            "msec",
        ],
        3_000_000_000,
    );
    let origin = trace.definitions.recording().unwrap().start;
    let recorded = Vec::from_iter(
        trace
            .span_names()
            .iter()
            .map(|name| name.parse::<usize>().unwrap()),
    );
    let (first, last) = (recorded[0], recorded[recorded.len() - 1]);
    assert_eq!(recorded, Vec::from_iter(first..=last));
    // Neither edge can come early, and the window closes.
    assert!(times[first] + 1_000_000 >= origin + WINDOW.start);
    assert!(times[last + 1] + 1_000_000 >= origin + WINDOW.end);
}
