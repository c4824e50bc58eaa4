//! `wavetap report` and `wavetap export`, on traces whose contents are known.

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;
use wavetap_devkit::{Finished, perfetto, run, system_program, workspace_root};
use wavetap_trace::*;

use crate::job::{Job, modes};

const WAVETAP: &str = env!("CARGO_BIN_EXE_wavetap");
const CSV_FILES: [&str; 7] = [
    "agent_info",
    "hip_api_trace",
    "hsa_api_trace",
    "kernel_trace",
    "marker_api_trace",
    "memory_copy_trace",
    "scratch_memory_trace",
];
const CAVEATS: &str = "\
Lost records: 1,200 calls (the ring was full)
Untimed: 1 kernel dispatch, counted without a duration (the GPU gave no usable times)
Unfinished: 1 kernel dispatch and 1 call, counted without a duration (the recording ended first)
GPU times are simulated: they come from the virtual GPU, not from hardware.
";

/// A folder to work in. It starts with `app.wavetap`, which has a record of every kind.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let fixture = workspace_root().join("crates/trace/tests/fixtures/version1.wavetap");
        fs::copy(fixture, folder.path("app.wavetap")).unwrap();
        folder
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell command in which `wavetap` is the binary under test.
    fn run(&self, line: &str) -> Finished {
        let script = format!("wavetap() {{ \"$0\" \"$@\"; }}; {line}");
        run(Command::new("sh")
            .args(["-c", &script, WAVETAP])
            .current_dir(self.0.path()))
    }

    fn files_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    fn write_trace(&self, name: &str, records: impl IntoIterator<Item = Record>) {
        let mut writer = Writer::new(File::create(self.path(name)).unwrap());
        for record in records.into_iter().chain([Record::End(End { time: 0 })]) {
            writer.write(&record).unwrap();
        }
        writer.finish().unwrap();
    }
}

/// A kernel, and one dispatch of it that takes `id` microseconds.
fn dispatched(id: u32, symbol: String) -> [Record; 2] {
    let kernel = Kernel {
        process: ProcessKey(0),
        id: KernelId(id),
        symbol,
        vector_registers: 0,
        accumulation_registers: 0,
        scalar_registers: 0,
        static_lds: 0,
        static_scratch: 0,
        argument_bytes: 0,
        ..Default::default()
    };
    let timing = Timing::Timed {
        start: 0,
        end: u64::from(id) * 1000,
    };
    let dispatch = Dispatch {
        kernel: kernel.id,
        timing,
        ..Dispatch::default()
    };
    [Record::Kernel(kernel), Record::Dispatch(dispatch)]
}

#[test]
fn a_report_shows_everything_on_one_screen() {
    let report = Folder::new()
        .run("wavetap report app.wavetap")
        .assert_success();
    let tables = r#"Trace    app.wavetap
Host     node7 (attached by wavetap 0.1.0)
Sources  hip, kernel
Process  4242: ./app a "b"\né
GPU      1 x gfx942 (Virtual GPU)
Used     GPU node 2 by 4242 as device 0 (left): 3 kernels, 4.00 us

Recorded 3 kernel dispatches, 4 calls and 1 copy from 1 process in 10.0 us.
Also 1 range, mark or construct and 1 memory operation.
Of the GPU work, graphs ran 3 nodes.

Wall time 10.0 us       Kernels        Copies          Idle  Idle between work
GPU 0 (node 2)     4.00 us  40%  2.00 us  20%  4.00 us  40%          0 ns   0%

Findings: none

Kernel              Calls    Total  Share     Mean      p50      p99  Occ.
scale(float*, int)      3  4.00 us   100%  4.00 us  4.00 us  4.00 us  100%

Function                    Calls    Total     Mean      p50      p99
hipMemcpy                       1  6.00 us  6.00 us  6.00 us  6.00 us
hipLaunchKernel                 2  1.50 us  1.50 us  1.50 us  1.50 us
hsa_signal_store_screlease      1   100 ns   100 ns   100 ns   100 ns

Range or mark  Count  Host time  GPU time  Kernels  Copies
step               1    9.00 us   4.00 us        3       0

Direction                       Copies    Total    Bytes  Bandwidth
device to host (1 by a kernel)       1  2.00 us  50.0 kB  25.0 GB/s

Memory            Count   Total    Bytes
allocate scratch      1  100 ns  8.59 GB

Still running when the recording ended:
  kernel scale(float*, int) on stream 2, submitted 800 ns before the end by thread 4243 of pid 4242
  call hipLaunchKernel, entered 850 ns before the end by thread 4243 of pid 4242
"#;
    let note = "Note (pid 4242): HSA was already running\n";
    assert_eq!(report.stdout, format!("{tables}\n{CAVEATS}{note}"));
    assert_eq!(report.stderr, "");
}

#[test]
fn a_report_tames_many_long_and_hostile_names() {
    let folder = Folder::new();
    let symbol = |id| match id {
        30 => "\u{1b}[2Jtwo\nlines".into(),
        29 => format!("_Z4wideI{}EvPf", "Li1000E".repeat(1500)),
        // It would take the demangler years.
        28 => format!("_Z1kI{}", "N1acvT_I".repeat(60)),
        _ => format!("kernel{id}"),
    };
    folder.write_trace(
        "names.wavetap",
        (1..=30).flat_map(|id| dispatched(id, symbol(id))),
    );
    let report = folder.run("wavetap report names.wavetap").assert_success();
    let lines = report
        .stdout
        .lines()
        .skip_while(|line| !line.starts_with("Kernel"));
    let lines: Vec<_> = lines
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect();
    assert!(lines[1].starts_with(r"\u{1b}[2Jtwo\nlines 1 30.0 us"));
    assert!(lines[2].starts_with("wide<1000, 1000, 1000, 1000, 1000...0, 1000> 1 29.0 us"));
    assert!(lines[3].starts_with("_Z1kIN1acvT_I"));
    let ending = ["(20 others) 20 210 us 45%", "", "Lost records: none"];
    assert_eq!(lines[11..], ending);
}

#[test]
fn a_closed_pipe_ends_a_report_quietly() {
    // Together the reports are far more than a pipe holds.
    let traces = "app.wavetap ".repeat(500);
    let line = format!("(wavetap report {traces}; echo status $? >&2) | head -n 1");
    let finished = Folder::new().run(&line);
    assert_eq!(
        (&*finished.stdout, &*finished.stderr),
        ("Trace    app.wavetap\n", "status 0\n")
    );
}

#[test]
fn an_export_names_its_files_and_what_is_missing() {
    let folder = Folder::new();
    let export = folder
        .run("wavetap export app.wavetap -f csv pftrace")
        .assert_success();
    let mut files = CSV_FILES.map(|name| format!("app_{name}.csv")).to_vec();
    files.push("app_results.pftrace".into());
    let named: String = files.iter().map(|file| format!("Wrote {file}\n")).collect();
    assert_eq!(export.stderr, named + CAVEATS);
    files.sort();
    assert_eq!(folder.files_in(".")[1..], files);

    let kernels = csv::Reader::from_path(folder.path("app_kernel_trace.csv")).unwrap();
    assert_eq!(kernels.into_records().map(Result::unwrap).count(), 3);
    let sql = "select count(*) from slice where category = 'kernel_dispatch'";
    assert_eq!(
        perfetto::query(&folder.path("app_results.pftrace"), &[sql]),
        [[["3"]]]
    );
}

#[test]
fn options_come_in_any_order_and_letter_case() {
    for arguments in [
        "app.wavetap -f PFTrace -d new/out -o run",
        "-d new/out -o run -f pftrace app.wavetap",
        "--output-format pftrace pftrace app.wavetap --output-directory=new --output-file out/run",
    ] {
        let folder = Folder::new();
        folder
            .run(&format!("wavetap export {arguments}"))
            .assert_success();
        assert_eq!(folder.files_in("new/out"), ["run_results.pftrace"]);
    }
}

#[test]
fn several_traces_never_share_a_file() {
    let folder = Folder::new();
    folder
        .run("mkdir b && cp app.wavetap b/ && cp app.wavetap app-2.wavetap")
        .assert_success();
    let export = "wavetap export app.wavetap b/app.wavetap app-2.wavetap -f pftrace";
    for (option, prefix) in [("-d one", "app"), ("-d two -o run", "run_app")] {
        folder.run(&format!("{export} {option}")).assert_success();
        let expected = ["-2-2", "-2", ""].map(|count| format!("{prefix}{count}_results.pftrace"));
        assert_eq!(folder.files_in(&option[3..6]), expected);
    }

    // The first trace's files get the pid 0, which makes their prefix the second trace's name.
    let call = |key| {
        Record::Call(Call {
            process: ProcessKey(key),
            ..Call::default()
        })
    };
    folder.write_trace("job.wavetap", [call(1), call(2)]);
    folder.write_trace("job_0.wavetap", [call(1)]);
    folder
        .run("wavetap export job.wavetap job_0.wavetap -f csv -d three")
        .assert_success();
    assert_eq!(folder.files_in("three").len(), 3);
}

#[test]
fn ranks_with_one_prefix_and_one_pid_keep_their_files_in_every_format() {
    system_program("otf2-print", "otf2-tools");
    let folder = Folder::new();
    let export = "wavetap export $traces -o run -d out -f csv json rocpd pftrace chrome otf2";
    folder.run(&format!("for r in 0 1 2 3 4 5 6 7; do mkdir $r; cp app.wavetap $r; traces=\"$traces $r/app.wavetap\"; done; {export}")).assert_success();
    // An OTF2 archive is two files and a folder.
    assert_eq!(folder.files_in("out").len(), 8 * (CSV_FILES.len() + 4 + 3));
}

#[test]
fn stats_bring_csv_unless_a_format_holds_them() {
    let folder = Folder::new();
    for (out, options, has_csv) in [
        ("a", "", true),
        ("b", "-f pftrace", true),
        ("c", "-f json", false),
    ] {
        folder
            .run(&format!(
                "wavetap export app.wavetap --stats -d {out} {options}"
            ))
            .assert_success();
        let stats = fs::read_to_string(folder.path(&format!("{out}/app_kernel_stats.csv")));
        let row = "\"scale(float*, int)\",1,4000,4000.000000,100.00,4000,4000,0.00000000e+00\n";
        assert_eq!(stats.is_ok_and(|stats| stats.ends_with(row)), has_csv);
    }
}

#[test]
fn a_real_run_has_its_launches_and_their_arguments_in_every_format() {
    system_program("otf2-print", "otf2-tools");
    let readers = workspace_root().join("crates/formats/tests/export/readers.py");
    for mode in modes() {
        let options = ["-f", "csv", "json", "rocpd", "otf2", "chrome", "--stats"];
        let mut job = Job::start(mode, &options);
        job.run("launch 25");
        job.program.child.close_stdin();
        let (status, _log, out) = job.ended_unchecked();
        assert!(status.success());
        let read = |reader: &str, ending: &str, queries: &[&str]| {
            let mut command = Command::new(system_program("python3", "python3"));
            run(command
                .arg(&readers)
                .arg(reader)
                .arg(out.file(ending))
                .args(queries))
            .assert_success()
            .stdout
        };
        for (reader, ending) in [
            ("csv", "_kernel_trace.csv"),
            ("json", "_results.json"),
            ("rocpd", "_results.db"),
            ("otf2", "_results.otf2"),
            ("chrome", "_chrome.json"),
        ] {
            let found = read(reader, ending, &[]);
            assert_eq!(
                found
                    .matches(r#"["kernel_dispatch", "count(unsigned int*)","#)
                    .count(),
                25,
                "{reader}"
            );
        }
        let launches = "select count(*) from region_args where name = 'sharedMemBytes'";
        assert_eq!(read("sql", "_results.db", &[launches]), r#"[["25"]]"#);
        let stats = fs::read_to_string(out.file("_kernel_stats.csv")).unwrap();
        assert!(stats.contains("\"count(unsigned int*)\",25,"), "{stats}");
    }
}

#[test]
fn an_empty_or_cut_trace_says_so() {
    let folder = Folder::new();
    folder.write_trace("idle.wavetap", []);
    let report = folder.run("wavetap report idle.wavetap").assert_success();
    assert!(report.stdout.contains("No events were recorded"));
    let export = folder
        .run("wavetap export idle.wavetap -f csv")
        .assert_success();
    assert_eq!(
        export.stderr,
        "Wrote no CSV file: the trace has no events.\nLost records: none\n"
    );

    folder
        .run("head -c -1 app.wavetap > cut.wavetap")
        .assert_success();
    let warning = "Warning: the trace is cut short";
    let report = folder.run("wavetap report cut.wavetap").assert_success();
    assert!(report.stdout.contains("3 kernel dispatches") && report.stdout.contains(warning));
    let export = folder
        .run("wavetap export cut.wavetap -f csv -d cut")
        .assert_success();
    assert!(export.stderr.contains(warning));
    assert_eq!(
        folder.files_in("cut"),
        CSV_FILES.map(|name| format!("cut_{name}.csv"))
    );
}

#[test]
fn a_row_of_totals_is_refused_and_a_copied_file_counts_once() {
    let folder = Folder::new();
    let rows = "Kernel_Name,Start_Timestamp,End_Timestamp\nscale,10,30\nscale,40,50\n";
    fs::write(folder.path("totals.csv"), format!("{rows},50,80\n")).unwrap();
    let refused = folder.run("wavetap report totals.csv");
    assert_eq!(refused.status.code(), Some(1));
    assert!(refused.stderr.contains("line 4") && refused.stderr.contains("totals"));

    fs::create_dir(folder.path("run")).unwrap();
    for name in ["run/a_kernel_trace.csv", "run/a_kernel_trace (1).csv"] {
        fs::write(folder.path(name), rows).unwrap();
    }
    let report = folder.run("wavetap report run").assert_success();
    assert!(
        report.stdout.contains("Recorded 2 kernel dispatches")
            && report.stdout.contains("copies of another")
    );
    assert_eq!(
        folder
            .run("wavetap export run -f csv -d %pid%")
            .status
            .code(),
        Some(2)
    );
}

#[test]
fn a_foreign_trace_is_reported_and_exported_but_never_replaced() {
    let folder = Folder::new();
    let original = "Kernel_Name,Start_Timestamp,End_Timestamp,Remark\nscale,10,30,slow\n";
    fs::create_dir(folder.path("run")).unwrap();
    fs::write(folder.path("run/run_kernel_trace.csv"), original).unwrap();
    let note = "Note: not imported: cells of column \"Remark\" (1)";
    let report = folder.run("wavetap report run").assert_success();
    assert!(report.stdout.contains("1 kernel dispatch") && report.stdout.contains(note));
    let export = folder
        .run("gzip -c run/*.csv > a.csv.gz; wavetap export a.csv.gz -f csv run -d out")
        .assert_success();
    assert!(export.stderr.contains(note));
    assert_eq!(
        folder.files_in("out"),
        ["a_kernel_trace.csv", "run_kernel_trace.csv"]
    );
    for arguments in ["run -d run", "run/*.csv -o run/run"] {
        let refused = folder.run(&format!("wavetap export {arguments} -f csv"));
        assert!(refused.stderr.contains("which it reads"), "{arguments}");
    }
    let kept = fs::read_to_string(folder.path("run/run_kernel_trace.csv"));
    assert_eq!(kept.unwrap(), original);
}

#[test]
fn bad_input_gets_its_cause_and_a_remedy() {
    let folder = Folder::new();
    folder
        .run("echo a,b,c > table.wavetap; mkdir app_results.pftrace; mkfifo pipe")
        .assert_success();
    let before = folder.files_in(".");
    for (arguments, status, cause) in [
        ("report none.wavetap", 1, "no such file"),
        (
            "report app_results.pftrace",
            1,
            "a folder with no CSV trace",
        ),
        ("report .", 1, "table.wavetap\" is not a wavetap trace"),
        ("report table.wavetap", 1, "no header"),
        ("export table.wavetap -f csv -d out", 1, "no header"),
        ("export pipe -f csv", 1, "reads its trace more than once"),
        (
            "export app.wavetap -f csv -d app.wavetap/out",
            1,
            "cannot create the folder",
        ),
        (
            "export app.wavetap -f pftrace",
            1,
            "cannot write \"./app_results.pftrace\"",
        ),
        ("export app.wavetap -f csv perfeto", 2, "no such format"),
        (
            "export app.wavetap -f csv -o out/",
            2,
            "a prefix is the start of a file's name",
        ),
        (
            "export app.wavetap -f csv otf2",
            1,
            "cannot write OTF2 without",
        ),
        ("record -f otf2 -- true", 2, "cannot write OTF2 without"),
        ("export -f csv", 2, "needs a trace"),
        ("export -f app.wavetap", 2, "needs a format"),
    ] {
        let failed = folder.run(&format!(
            "export WAVETAP_OTF2_LIBRARY=./none.so; wavetap {arguments}"
        ));
        assert_eq!(
            (failed.status.code(), &*failed.stdout),
            (Some(status), ""),
            "{arguments}"
        );
        assert!(
            failed.stderr.contains(cause) && failed.stderr.contains("\nhelp: "),
            "{arguments}"
        );
    }
    assert_eq!(folder.files_in("."), before);
}
