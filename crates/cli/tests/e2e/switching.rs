//! What else a user of rocprofv3 and rocprof relies on: other sources, names, configuration and the doctor.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wavetap_devkit::{OpenMp, Toolchain, c_library, c_program, copy_program, run, system_program};

use crate::installed::Installed;
use crate::job::{Program, hip_program, program_source, wavetap};
use crate::markers::roctx_flags;

/// The rows that Python's SQLite gives.
pub fn sqlite(database: &Path, sql: &str) -> Value {
    let script = "import json, sqlite3, sys; print(json.dumps(sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchall()))";
    let mut python = Command::new(system_program("python3", "python3"));
    let python = python.args(["-c", script]).arg(database).arg(sql);
    serde_json::from_str(&run(python).assert_success().stdout).unwrap()
}

fn converse(command: &mut Command, lines: &[&str]) -> String {
    let mut program = Program::start(command);
    lines.iter().for_each(|line| _ = program.run(line));
    program.pass().stderr
}

#[test]
fn each_graph_launch_has_a_record_and_each_launch_its_stream() {
    let installed = Installed::new();
    let mut command = installed.on_gpu("rocprofv3 --hip-graph-trace -f json rocpd -o out --");
    converse(
        command.arg(crate::hip::program()),
        &["graph 5 2", "graph 3 1"],
    );

    let expected = json!([[1, 5], [1, 5], [2, 3]]);
    let sql = "select g.graph_exec_id, kernel_dispatch_count from graph_launches g \
        join regions r using (stack_id, start, end) where r.name = 'hipGraphLaunch' order by start";
    assert_eq!(sqlite(&installed.path("out_results.db"), sql), expected);
    let process = &installed.json("out_results.json")["rocprofiler-sdk-tool"][0];
    let records = |name: &str| process["buffer_records"][name].as_array().unwrap().iter();
    let launches =
        records("hip_graph").map(|it| json!([it["graph_exec_id"], it["kernel_dispatch_count"]]));
    assert_eq!(Value::from_iter(launches), expected);

    let id = |record: &Value| record["correlation_id"]["internal"].clone();
    let on_streams = records("hip_api").filter(|call| call["stream_id"]["handle"] != 0);
    assert_eq!(
        Vec::from_iter(on_streams.map(|call| (id(call), &call["stream_id"]))),
        Vec::from_iter(records("hip_graph").map(|launch| {
            let kernel = records("kernel_dispatch").find(|kernel| id(kernel) == id(launch));
            (id(launch), &kernel.unwrap()["stream_id"])
        }))
    );
}

#[test]
fn each_process_expands_the_names_for_itself_and_the_configuration_lists_it() {
    let installed = Installed::new();
    let script = r#"PMI_SIZE=2; export PMI_SIZE; PMI_RANK=0 "$0" 2; PMI_RANK=1 "$0" 3; PMI_RANK=1 "$0" 4; true"#;
    let line = "rocprofv3 --kernel-trace --output-config -f csv -d rank%rank% -o %tag% -- sh -c";
    let mut command = installed.on_gpu(line);
    let program = installed.path("add");
    copy_program(hip_program("examples/vector_add.hip"), &program);
    run(command.arg(script).arg(program).env("A_SECRET", "hunter2")).assert_success();

    assert_eq!(
        installed.files("rank0"),
        [
            "add_agent_info.csv",
            "add_kernel_trace.csv",
            "sh.wavetap",
            "sh_config.json"
        ]
    );
    assert_eq!(installed.rows("rank0/add_kernel_trace.csv").len(), 2);
    let shared = installed.files("rank1");
    let traces = shared
        .iter()
        .filter(|name| name.ends_with("_kernel_trace.csv"));
    let mut counts =
        Vec::from_iter(traces.map(|name| installed.rows(&format!("rank1/{name}")).len()));
    counts.sort();
    assert_eq!((shared.len(), counts), (4, vec![3, 4]));

    let document = installed.json("rank0/sh_config.json");
    let processes = document["rocprofiler-sdk-tool"].as_array().unwrap().iter();
    let facts = processes.map(|process| {
        let (metadata, config) = (&process["metadata"], &process["metadata"]["config"]);
        json!([
            metadata["command"][1],
            config["kernel_trace"],
            config["hip_runtime_api_trace"],
            config["csv_output"]
        ])
    });
    assert!(
        facts.eq(["2", "3", "4"].map(|count| json!([count, true, false, true]))),
        "{document}"
    );
    assert!(!document.to_string().contains("hunter2"));
}

#[test]
fn openmp_and_kokkos_reach_the_files_of_a_launch() {
    let installed = Installed::new();
    let program =
        Toolchain::get().openmp_program(program_source("openmp.c"), OpenMp::Host, &["-g"]);
    let mut command = installed.on_gpu("rocprofv3 --ompt-trace parallel -o omp --");
    converse(command.arg(program), &["regions 7", "tasks"]);
    let sql = "select name, count(*) from regions_and_samples \
        where name in ('omp_parallel', 'omp_task_create') group by name";
    assert_eq!(
        sqlite(&installed.path("omp_results.db"), sql),
        json!([["omp_parallel", 15]])
    );

    let mut command = installed.on_gpu("rocprofv3 --kokkos-trace -f csv -o kokkos --");
    run(command
        .arg(crate::kokkos::program())
        .env("KOKKOS_PROFILE_LIBRARY", ""))
    .assert_success();
    let mut names = installed.column("kokkos_marker_api_trace.csv", "Function");
    names.sort();
    assert_eq!(
        names,
        [
            "after", "crossing", "fill", "half way", "prefix", "solve", "sum"
        ]
    );
}

#[test]
fn rocprof_records_when_the_program_or_the_clock_says() {
    let installed = Installed::new();
    let stand_in = c_library(
        program_source("roctracer_stand_in.c"),
        &["-Wl,-soname,libroctracer64.so.4"],
    );
    fs::copy(&stand_in, installed.path("lib/libroctracer64.so.4")).unwrap();
    let flags = roctx_flags();
    let flags = [
        &flags.each_ref().map(String::as_str)[..],
        &[stand_in.to_str().unwrap(), "-pthread"],
    ]
    .concat();
    let program = c_program(program_source("roctracer.c"), &flags);
    let marks = |options: &str, lines: &[&str]| {
        let mut command = installed.on_gpu(&format!("rocprof --roctx-trace {options}"));
        converse(
            command
                .arg(&program)
                .env("LD_LIBRARY_PATH", installed.path("lib")),
            lines,
        );
        let sql = "select coalesce(group_concat(Name, ''), '') from (select Name from rocTX order by BeginNs)";
        sqlite(&installed.path("results.db"), sql)[0][0]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let steps = ["mark a; tracer start; mark b; tracer stop; mark c; tracer start; mark d"];
    assert_eq!(marks("", &steps), "abd");
    assert_eq!(marks("--trace-start off", &steps), "bd");
    assert_eq!(marks("--trace-period 0s:100m:200m", &steps), "abcd");
    assert_eq!(marks("--trace-period 100m:1s:2s", &steps), "");
    // On a busy machine the timer can sleep through a whole run.
    crate::job::until("short periods record some marks and leave some out", || {
        let some = marks("--trace-period 0s:40ms:80ms", &["mark x; sleep-ms 5"; 100]);
        (1..100).contains(&some.len())
    });
}

#[test]
fn the_doctor_finds_the_gpus_and_names_each_remedy() {
    let installed = Installed::new();
    let mut command = installed.on_gpu("rocprofv3 --doctor --format json");
    command
        .env("WAVETAP_OTF2_LIBRARY", "/absent")
        .env("TMPDIR", installed.path("absent"));
    let report: Value = serde_json::from_str(&run(command).assert_success().stdout).unwrap();
    let check = |name: &str| {
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.find(|check| check["name"] == name).unwrap()
    };
    assert_eq!(report["ok"], true);
    assert_eq!(
        check("gpus")["detail"],
        format!("node 1 is {} (simulated)", Toolchain::get().arch())
    );
    for (name, remedy) in [
        ("otf2", "apt install otf2-tools"),
        ("temporary", "set TMPDIR"),
    ] {
        assert_eq!(check(name)["status"], "warning");
        assert!(check(name)["help"].as_str().unwrap().contains(remedy));
    }

    let bare = run(wavetap().arg("doctor"));
    if !Path::new("/dev/kfd").exists() {
        assert_eq!(bare.status.code(), Some(1));
        assert!(
            bare.stdout
                .starts_with("failed   driver     /dev/kfd is missing\n")
        );
    }
}
