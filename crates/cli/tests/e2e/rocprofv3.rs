//! `rocprofv3 -- PROGRAM` and `rocprof`, through the links that `wavetap setup` writes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use wavetap_devkit::{Child, Finished, run};

use crate::installed::{Installed, with_target};
use crate::job::{PROMPT, Program, hip_program, sim, until, wavetap, workload};
use crate::markers::with_roctx;
use crate::switching::sqlite;

const KERNEL: &str = "vector_add(float const*, float const*, float*, int)";

type Row = BTreeMap<String, String>;

impl Installed {
    /// A link and its words, on the virtual GPU.
    pub fn on_gpu(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = sim(self.path("bin").join(words.next().unwrap()));
        command.args(words).current_dir(self.path(""));
        command
    }

    /// The same, followed by a program that launches `kernels` kernels.
    fn adding(&self, line: &str, kernels: u32) -> Command {
        let mut command = self.on_gpu(line);
        command
            .arg(hip_program("examples/vector_add.hip"))
            .arg(kernels.to_string());
        command
    }

    /// For what needs no GPU.
    fn shell(&self, line: &str) -> Finished {
        run(self
            .command("/bin/sh")
            .args(["-c", &format!("PATH=$PWD/bin:$PATH; {line}")]))
    }

    pub fn rows(&self, name: &str) -> Vec<Row> {
        let mut reader = csv::Reader::from_path(self.path(name)).expect(name);
        reader.deserialize().map(Result::unwrap).collect()
    }

    pub fn column(&self, name: &str, column: &str) -> Vec<String> {
        self.rows(name)
            .iter()
            .map(|row| row[column].clone())
            .collect()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(name)).expect(name)).unwrap()
    }

    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().expect(folder);
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }
}

fn total_time(rows: &[Row], start: &str, end: &str) -> u64 {
    let time = |row: &Row, column| row[column].parse::<u64>().unwrap();
    rows.iter()
        .map(|row| time(row, end) - time(row, start))
        .sum()
}

/// The cells of the summary's row that begins with `name`.
fn summary_row<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let mut rows = text
        .lines()
        .map(|line| Vec::from_iter(line.split('|').skip(1).map(str::trim)));
    rows.find(|cells| cells.first() == Some(&name)).expect(text)
}

#[test]
fn a_launch_writes_rocpd_under_the_host_and_the_programs_pid() {
    let installed = Installed::new();
    let mut program = Program::start(
        installed
            .on_gpu("rocprofv3 --runtime-trace --")
            .arg(workload()),
    );
    program.run("launch 6");
    let (pid, host) = (
        program.pid,
        nix::unistd::gethostname().unwrap().into_string().unwrap(),
    );
    let stderr = program.pass().stderr;
    assert_eq!(
        installed.files(&host),
        [format!("{pid}.wavetap"), format!("{pid}_results.db")]
    );
    let database = installed
        .path(format!("{host}/{pid}_results.db"))
        .canonicalize()
        .unwrap();
    assert!(stderr.contains(&format!("Opened result file: {}\n", database.display())));
    assert_eq!(
        stderr
            .matches("Warning: --runtime-trace leaves out")
            .count(),
        1
    );

    let sql = "select count(*) from kernels where name like 'count(%'";
    assert_eq!(sqlite(&database, sql), serde_json::json!([[6]]));
}

#[test]
fn aggregates_names_statistics_and_summaries_reach_the_files() {
    let installed = Installed::new();
    let line = "rocprofv3 --sys-trace --hsa-trace=OFF --hip-compiler-trace n --stats -T -A type-relative -S -u usec \
                --summary-groups KERNEL.*|HIP_API --summary-output-file tables --output-config -f CSV json -d out -o o --";
    run(installed.adding(line, 5)).assert_success();
    let files = installed.files("out");
    assert!(files.iter().all(|name| !name.contains("hsa")));

    let kernels = installed.rows("out/o_kernel_trace.csv");
    assert_eq!(
        installed.column("out/o_kernel_trace.csv", "Kernel_Name"),
        ["vector_add"; 5]
    );
    assert_eq!(kernels[0]["Agent_Id"], "GPU 0");
    let total = total_time(&kernels, "Start_Timestamp", "End_Timestamp");
    assert_eq!(
        installed.column("out/o_kernel_stats.csv", "TotalDurationNs"),
        [total.to_string()]
    );
    let calls = installed.column("out/o_hip_api_trace.csv", "Function");
    assert_eq!(
        calls
            .iter()
            .filter(|name| *name == "hipLaunchKernel")
            .count(),
        5
    );
    assert!(calls.iter().all(|name| !name.starts_with("__hip")));
    let records =
        &installed.json("out/o_results.json")["rocprofiler-sdk-tool"][0]["buffer_records"];
    assert_eq!(records["kernel_dispatch"].as_array().unwrap().len(), 5);

    let tables = fs::read_to_string(installed.path("out/o_tables.txt")).unwrap();
    let titles = Vec::from_iter(tables.lines().filter(|line| line.starts_with("ROCPROFV3")));
    assert_eq!(
        titles,
        [
            "ROCPROFV3 HIP_API + KERNEL_DISPATCH SUMMARY:",
            "ROCPROFV3 SUMMARY:"
        ]
    );
    let row = summary_row(&tables, "vector_add");
    assert_eq!((row[2], row[3].parse()), ("5", Ok(total as f64 / 1e3)));

    // The options that it wrote are a job file for the same run.
    fs::rename(installed.path("out"), installed.path("first")).unwrap();
    run(installed.adding("rocprofv3 -i first/o_config.json --", 2)).assert_success();
    assert_eq!(installed.files("out"), files);
    assert_eq!(installed.rows("out/o_kernel_trace.csv").len(), 2);
}

#[test]
fn a_flag_wins_over_its_variable_and_formats_add_up() {
    let installed = Installed::new();
    let mut command = installed.adding("rocprofv3 --hip-trace=false -o flag -f pftrace --", 3);
    command.envs([
        ("ROCPROF_KERNEL_TRACE", "yes"),
        ("ROCPROF_HIP_RUNTIME_API_TRACE", "1"),
        ("ROCPROF_OUTPUT_FILE_NAME", "variable"),
        ("ROCPROF_OUTPUT_PATH", "out/%arg1%"),
        ("ROCPROF_OUTPUT_FORMAT", "CSV;"),
        ("ROCPROF_DEMANGLE_KERNELS", "0"),
        ("ROCPROF_KERNEL_TRACES", "1"),
    ]);
    let stderr = run(command).assert_success().stderr;
    assert!(stderr.contains("Warning: ROCPROF_KERNEL_TRACES has no effect"));
    assert_eq!(
        installed.files("out/3"),
        [
            "flag.wavetap",
            "flag_agent_info.csv",
            "flag_kernel_trace.csv",
            "flag_results.pftrace"
        ]
    );
    assert_eq!(
        installed.column("out/3/flag_kernel_trace.csv", "Kernel_Name"),
        ["_Z10vector_addPKfS0_Pfi.kd"; 3]
    );
}

#[test]
fn each_job_of_a_file_is_a_pass_however_the_file_was_saved() {
    let installed = Installed::new();
    let yaml = "\u{feff}# two passes\r\nJobs:\r\n\r\n  - Kernel-Trace: Yes\r\n    pmc: []\r\n    kernel_traec: true\r\n  - hip_runtime_trace: true\r\n    runtime_trace: false\r\n";
    fs::write(installed.path("jobs.YML"), yaml).unwrap();
    let finished =
        run(installed.adding("rocprofv3 -i jobs.YML -f csv -d out -o no --", 4)).assert_success();
    assert_eq!(
        finished.stdout.matches("PASS: launched 4 kernels").count(),
        2
    );
    assert!(
        finished
            .stderr
            .contains("Warning: the job file's key \"kernel_traec\" has no effect")
    );
    assert_eq!(
        installed.column("out/pass_1/no_kernel_trace.csv", "Kernel_Name"),
        [KERNEL; 4]
    );
    assert_eq!(
        installed.files("out/pass_2"),
        ["no.wavetap", "no_agent_info.csv", "no_hip_api_trace.csv"]
    );

    let failed = installed.shell("rocprofv3 -i jobs.YML -- sh -c 'echo ran; exit 7'");
    assert_eq!((failed.status.code(), &*failed.stdout), (Some(7), "ran\n"));
}

#[test]
fn ranks_are_selected_and_never_take_one_anothers_files() {
    let installed = Installed::new();
    // One after another, so no lock protects them. Rank N launches N + `more` kernels.
    let job = |more: u32| {
        for rank in [2, 0, 1] {
            let mut command = installed.adding(
                "rocprofv3 --kernel-trace --profile-mpi-ranks 1-2 -f csv -d out -o %size% --",
                rank + more,
            );
            command.envs([("PMI_RANK", rank.to_string()), ("PMI_SIZE", "3".into())]);
            assert!(run(command).assert_success().stdout.contains("PASS"));
        }
        assert_eq!(installed.files("out").len(), 6);
        ["3", "3_1"].map(|prefix| {
            installed
                .rows(&format!("out/{prefix}_kernel_trace.csv"))
                .len()
        })
    };
    assert_eq!(job(1), [3, 2]);
    assert_eq!(job(5), [7, 6]);
}

#[test]
fn the_caller_sees_the_programs_status_and_its_signals_arrive() {
    let installed = Installed::new();
    let start = |folder: &str| {
        let line = format!("rocprofv3 --kernel-trace -f csv -d {folder} -o out --");
        let mut program = Program::start(installed.on_gpu(&line).arg(workload()));
        program.run("launch 3");
        program
    };
    let mut program = start("at_%pid%");
    program.child.signal(libc::SIGTERM);
    assert_eq!(program.child.wait().status.signal(), Some(libc::SIGTERM));
    let folder = format!("at_{}", program.pid);
    assert_eq!(
        installed.files(""),
        [&*folder, "bin", "include", "lib", "share"]
    );
    assert_eq!(
        installed
            .rows(&format!("{folder}/out_kernel_trace.csv"))
            .len(),
        3
    );

    let mut program = start("killed");
    program.child.signal(libc::SIGKILL);
    until("the program has been killed too", || {
        fs::read_to_string(format!("/proc/{}/stat", program.pid))
            .map_or(true, |stat| stat.contains(") Z "))
    });
}

#[test]
fn an_attach_takes_the_export_options_and_the_targets_placeholders() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let options = "--kernel-trace --stats -T -D --summary-output-file stdout -f csv -d %ppid% -o";
    let mut as_rocprofv3 = installed.command("bin/rocprofv3");
    as_rocprofv3
        .args(options.split(' '))
        .args(["a-{pid}", "-p"]);
    let mut as_attach = wavetap();
    as_attach
        .current_dir(installed.path(""))
        .arg("attach")
        .args(options.split(' '))
        .arg("b-{pid}");
    for (mut command, name, launches) in [(as_rocprofv3, "a", "4"), (as_attach, "b", "9")] {
        let mut attacher = Child::spawn(command.arg(target.pid.to_string()));
        match name {
            "a" => attacher.wait_for_prompt(PROMPT),
            _ => drop(attacher.wait_for_line(PROMPT)),
        }
        target.run(&format!("launch {launches}"));
        attacher.send_line("");
        let stdout = attacher.wait().assert_success().stdout;
        assert_eq!(
            summary_row(&stdout, "count")[1..3],
            ["KERNEL_DISPATCH", launches]
        );
        let stats = format!(
            "{}/{name}-{}_kernel_stats.csv",
            std::process::id(),
            target.pid
        );
        assert_eq!(installed.column(&stats, "Calls"), [launches]);
    }
    target.pass();
}

#[test]
fn rocprof_gives_hot_spots_and_a_chrome_trace() {
    let installed = Installed::new();
    run(installed.adding("rocprof --hsa-trace --stats", 7)).assert_success();
    let total = total_time(&installed.rows("results.csv"), "BeginNs", "EndNs");
    let hot = installed.rows("results.stats.csv");
    let [name, calls, time] = ["Name", "Calls", "TotalDurationNs"].map(|column| &*hot[0][column]);
    assert_eq!(
        (hot.len(), name.starts_with(KERNEL), calls, time.parse()),
        (1, true, "7", Ok(total))
    );
    assert!(
        installed
            .column("results.hsa_stats.csv", "Name")
            .contains(&"hsa_queue_create".into())
    );
    assert!(!installed.path("results.hip_stats.csv").exists());
    let trace = installed.json("results.json");
    let events = trace["traceEvents"].as_array().unwrap().iter();
    assert_eq!(
        events
            .filter(|event| event["ph"] == "X" && event["name"] == name)
            .count(),
        7
    );

    let sql = "select count(*), sum(DurationNs) from KERN";
    assert_eq!(
        sqlite(&installed.path("results.db"), sql),
        serde_json::json!([[7, total]])
    );
    let agents = fs::read_to_string(installed.path("results.sysinfo.txt")).unwrap();
    let arch = wavetap_devkit::Toolchain::get().arch();
    assert!(
        agents.contains(&format!(
            "Agent 2\n*******\n  Name:                    {arch}\n"
        )),
        "{agents}"
    );
    // An export gives the same files, and an import still knows what the GPU was.
    installed
        .shell(&format!(
            "{} export results.wavetap -f rocprof",
            env!("CARGO_BIN_EXE_wavetap")
        ))
        .assert_success();
    assert_eq!(installed.json("results_rocprof.json"), trace);
    let imported = wavetap_formats::Source::open(&installed.path("results.json")).unwrap();
    assert!(imported.summary().simulated());

    run(installed.adding(
        "rocprof --hip-trace --basenames on -d raw -o runs/one.csv",
        2,
    ))
    .assert_success();
    assert_eq!(
        installed.column("runs/one.csv", "KernelName"),
        ["vector_add"; 2]
    );
    assert_eq!(installed.files("raw"), ["one.wavetap"]);
}

#[test]
fn each_mistake_gets_upstreams_status_and_a_reason_and_leaves_no_file() {
    let installed = Installed::new();
    #[rustfmt::skip]
    let files = [
        ("pmc.txt", "# counters\r\nPMC : TCC_HIT\r\n"),
        ("one.json", r#"{"jobs": [{"kernel_trace": true, "output_file": "a"}]}"#),
        ("bad.json", r#"{"jobs": [{"kernel_trace": "maybe"}]}"#),
        ("bad.yaml", "jobs: [\n"),
        ("two.yaml", "jobs: [{kernel_trace: true}, {pmc_groups: [[A], [B]]}]"),
    ];
    for (name, text) in files {
        fs::write(installed.path(name), text).unwrap();
    }
    let before = installed.files("");
    #[rustfmt::skip]
    let cases = [
        ("rocprofv3 -v", 0, "    system_processor: "),
        ("rocprofv3 --kernel-trace --echo -- false 'a b'", 0, "command: ['false', 'a b']\n"),
        ("rocprofv3 -- sh -c 'exit 5'", 5, "[rocprofv3] Warning: there is no tracing option"),
        ("rocprofv3 --kernel-trace -d a/b -- sh -c 'exit 6'", 6, "nothing was recorded, so no file is written"),
        ("rocprofv3 --kernel-trace --perfetto-buffer-size 9 -- true", 0, "--perfetto-buffer-size has no effect: "),
        ("rocprofv3 --kernel-trace --att=false --group-by-queue -- true", 0, "--group-by-queue has no effect without -f pftrace"),
        ("rocprofv3 --kernel-trace --preload libm.so.6 -- sh -c 'echo =$LD_PRELOAD'", 0, "=libm.so.6:"),
        ("rocprofv3 --kernel-trace --log-level env -- true", 0, "\nHSA_TOOLS_LIB="),
        ("rocprofv3 --kernel-trace ./app", 2, "a program goes after `--`"),
        ("rocprofv3 --kernel-trace -u days -- echo ran", 2, "sec, msec, usec, nsec"),
        ("rocprofv3 --stats -- echo ran", 1, "[rocprofv3] Fatal error: there is no tracing option"),
        ("rocprofv3 --kernel-trace -d a/b -- ./absent", 1, "cannot run \"./absent\""),
        ("rocprofv3 --kernel-trace -d one.json/b -- echo ran", 1, "cannot write"),
        ("rocprofv3 --kernel-trace -o %pidd% -- echo ran", 1, "unknown placeholder, \"pidd\""),
        ("rocprofv3 --kernel-trace --summary-groups '(' -- echo ran", 1, "not a regular expression"),
        ("rocprofv3 --att -- echo ran", 1, "thread trace hardware\nhelp: --probe waves"),
        ("rocprofv3 --hip-graph-trace --kernel-trace=false -- echo ran", 1, "needs HIP runtime calls and kernels"),
        ("rocprofv3 --kfd-trace -- echo ran", 1, "cannot honour --kfd-trace"),
        ("ROCPROF_ATT_TARGET_CU=2 rocprofv3 -r -- echo ran", 1, "ROCPROF_ATT_TARGET_CU=\"2\" asks for"),
        ("rocprofv3 -r -P 1:1:1 --selected-regions -- echo ran", 1, "each choose when to record"),
        ("rocprofv3 -r -P 1:1:1 -p 2147483647", 1, "cannot go with -p"),
        ("rocprofv3 -r --attach-duration-msec 5 -- echo ran", 1, "is for an attach"),
        ("rocprofv3 -r --mpi-world-rank-variable R -- echo ran", 1, "both or neither"),
        ("R=0 S=2 rocprofv3 -r --mpi-world-rank-variable R --mpi-world-size-variable S --profile-mpi-ranks 0,2 -- echo ran", 1, "has rank 2, but the job has 2"),
        ("rocprofv3 -i pmc.txt -- echo ran", 1, "line 2: cannot honour --pmc"),
        ("rocprofv3 -i one.json -o b -- echo ran", 1, "\"b\" on the command line and \"a\" in the job file"),
        ("rocprofv3 -i bad.json -- echo ran", 1, "job 1: kernel_trace has \"maybe\""),
        ("rocprofv3 -i bad.yaml -- echo ran", 1, "help: a job file looks like"),
        ("rocprofv3 -i two.yaml -- echo ran", 1, "job 2: cannot honour --pmc-groups"),
        ("rocprofv3 -i jobs.xml -- echo ran", 1, "cannot tell the format"),
        ("rocprof", 0, "Usage: rocprof "),
        ("rocprof --stats", 1, "no program to run"),
        ("rocprof -o out.json echo ran", 1, "must be NAME.csv"),
        ("rocprof -i pmc.txt echo ran", 1, "counter hardware\nhelp: leave out -i; --stats gives"),
        ("rocprof --list-basic", 1, "cannot honour --list-basic"),
    ];
    for (line, code, text) in cases {
        let finished = installed.shell(line);
        assert_eq!(finished.status.code(), Some(code), "{line}");
        assert!(
            finished.stdout.contains(text) || finished.stderr.contains(text),
            "{line}"
        );
        assert_ne!(finished.stdout, "ran\n", "{line}");
        assert_eq!(installed.files(""), before, "{line}");
    }
}

#[test]
fn ranges_rename_kernels_and_a_selection_or_a_minimum_can_leave_no_file() {
    let installed = Installed::new();
    let program = with_roctx("examples/ranges.hip".as_ref(), &[]);
    let launch = |line: &str| {
        run(installed.on_gpu(line).arg(&program).arg("2"))
            .assert_success()
            .stderr
    };
    let sorted = |file, column| {
        let mut names = installed.column(file, column);
        names.sort();
        names
    };
    let names = ["fill", "fill", "square", "square"];
    launch("rocprofv3 --kernel-trace --marker-trace --kernel-rename -f csv -o new --");
    assert_eq!(sorted("new_kernel_trace.csv", "Kernel_Name"), names);
    assert!(sorted("new_marker_api_trace.csv", "Function").contains(&"square".into()));
    launch("rocprof --roctx-trace --roctx-rename");
    assert_eq!(sorted("results.csv", "KernelName"), names);

    for (option, reason) in [
        ("--selected-regions", "nothing was recorded"),
        (
            "-P 1:1:1 --collection-period-unit hour",
            "nothing was recorded",
        ),
        (
            "--minimum-output-data 1",
            "asks for 8 records, and there are 4",
        ),
    ] {
        assert!(launch(&format!("rocprofv3 --kernel-trace {option} -d none --")).contains(reason));
        assert!(!installed.path("none").exists());
    }
}
