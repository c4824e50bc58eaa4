//! Jobs of several ranks: a real one under Open MPI, and a made-up one of a thousand.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use wavetap_devkit::{
    Child, Toolchain, browser, python_env, run, say, system_packages, system_program,
    workspace_root,
};
use wavetap_trace::*;

use crate::job::{program_source, wavetap};
use crate::loaded::Loaded;
use crate::python::with_module;

const SECOND: i64 = 1_000_000_000;

/// Records the job under one `-o`. Says whether rank N's clock could be set N times 5 s ahead.
fn mpi_job() -> (TempDir, bool) {
    system_packages(&["openmpi-bin", "libopenmpi-dev"]);
    let (toolchain, folder) = (Toolchain::get(), tempfile::tempdir().unwrap());
    let flags = ["-isystem/usr/lib/x86_64-linux-gnu/openmpi/include", "-lmpi"];
    let program = toolchain.hip_program(program_source("mpi_job.hip"), &[toolchain.arch()], &flags);
    let unshare = ["unshare --time", "unshare --map-root-user --time"]
        .into_iter()
        .find(|line| {
            run(Command::new("sh").arg("-c").arg(format!("{line} true")))
                .status
                .success()
        });
    if unshare.is_none() {
        say("skipped setting the ranks' clocks apart: this user cannot make a time namespace");
    }
    let prefix =
        unshare.map(|line| format!("{line} --fork --boottime $((5 * OMPI_COMM_WORLD_RANK))"));
    let mut mpirun = Command::new("mpirun.openmpi");
    mpirun.env("WAVETAP_SIM_STRICT", "deny");
    let options = "--allow-run-as-root --oversubscribe --bind-to none -n 4 --mca pml ob1 \
                   --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca plm isolated \
                   --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 sh -c";
    mpirun.args(options.split_whitespace());
    mpirun.arg(format!(r#"exec {} "$@""#, prefix.unwrap_or_default()));
    mpirun.args([
        "sh",
        env!("CARGO_BIN_EXE_wavetap"),
        "record",
        "-f",
        "parquet",
        "-o",
        "same",
    ]);
    mpirun.arg("--clock=system");
    mpirun.arg(format!("--virtual-gpu={}", toolchain.arch()));
    let job = mpirun.arg("-d").arg(folder.path()).arg("--").arg(program);
    // Open MPI would otherwise look for GPUs and displays itself.
    let _log = run(job.env("HWLOC_COMPONENTS", "-gl,-opencl,-rsmi")).assert_success();
    (folder, unshare.is_some())
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&run(command).assert_success().stdout).unwrap()
}

fn report(folder: &Path) -> Value {
    json_of(wavetap().args(["report", "--json"]).arg(folder))
}

/// Everything in `part` must be the same in `whole`.
#[track_caller]
fn assert_within(part: &Value, whole: &Value) {
    match (part, whole) {
        (Value::Object(part), _) => part
            .iter()
            .for_each(|(key, it)| assert_within(it, &whole[key])),
        (Value::Array(part), Value::Array(whole)) if part.len() == whole.len() => {
            part.iter()
                .zip(whole)
                .for_each(|(a, b)| assert_within(a, b));
        }
        _ if part.is_f64() => {
            assert!((part.as_f64().unwrap() - whole.as_f64().unwrap()).abs() < 1e-9)
        }
        _ => assert_eq!(part, whole),
    }
}

#[test]
fn an_mpi_job_is_merged_and_its_straggler_named() {
    let (folder, apart) = mpi_job();
    let (folder, out) = (folder.path(), tempfile::tempdir().unwrap());
    let document = report(folder);
    let job = &document["job"];
    let expected = json!({"size": 4, "hosts": 1, "evidence": "waiting"});
    assert_within(&expected, job);
    assert_eq!(job["stragglers"][0], 2, "{job:#}");
    let mut errors = Vec::new();
    for row in job["ranks"].as_array().unwrap() {
        let number = |key: &str| row[key].as_i64().unwrap();
        let (rank, error) = (number("rank"), number("time_error_ns"));
        assert_eq!(number("kernels"), if rank == 2 { 21 } else { 11 });
        assert_eq!(row["clock"], if rank == 0 { "reference" } else { "mpi" });
        let planted = if apart { -5 * SECOND * rank } else { 0 };
        assert!(
            (number("shift_ns") - planted).abs() <= error && error < SECOND,
            "{row}"
        );
        let trace = Loaded::whole(row["trace"].as_str().unwrap().as_ref());
        let calls = trace.others.iter().filter_map(Record::as_call);
        let calls = calls
            .map(|(call, values)| (trace.definitions.function(call.function).unwrap(), values));
        let mut counts = BTreeMap::new();
        let calls = calls.filter(|(function, _)| function.domain == domain::MPI);
        for (index, (function, values)) in calls.enumerate() {
            let text = function
                .render(values)
                .replace(&format!(", sequence={index}"), "");
            *counts.entry(text).or_insert(0) += 1;
        }
        assert_eq!(counts.remove("MPI_Barrier(ranks=1) = 0").unwrap_or(0), rank);
        assert_eq!(counts.remove("MPI_Barrier(ranks=4) = 0"), Some(5));
        assert_eq!(
            counts.remove("MPI_Allreduce(count=1, ranks=4) = 0"),
            Some(10)
        );
        assert_eq!(Vec::from_iter(counts.into_values()), [1; 4]);
        errors.push(error);
    }
    let screen = run(wavetap().arg("report").arg(folder))
        .assert_success()
        .stdout;
    assert!(
        screen
            .replace("\n  ", " ")
            .contains("Straggler: rank 2 (pid "),
        "{screen}"
    );
    assert!(screen.contains("share a time axis to within "), "{screen}");

    // On the shared axis every rank is in its last barrier at one instant.
    let sql = "SELECT count(*) AS ranks, max(start) - min(end) AS apart FROM (SELECT max(start) AS start, \
               max(end) AS end FROM regions JOIN traces USING (guid) WHERE name = 'MPI_Barrier' GROUP BY rank)";
    let row = &json_of(wavetap().args(["query", "-f", "json"]).arg(folder).arg(sql))[0];
    let bound = 2 * errors.iter().max().unwrap();
    assert!(
        row["ranks"] == 4 && row["apart"].as_i64().unwrap() <= bound,
        "{row}"
    );

    let mut export = wavetap();
    export
        .arg("export")
        .arg(folder)
        .args(["-o", "all", "-f", "pftrace", "parquet", "-d"]);
    let _log = run(export.arg(out.path())).assert_success();
    let timeline = fs::read(out.path().join("all_results.pftrace")).unwrap();
    for rank in 0..4 {
        assert!(memchr::memmem::find(&timeline, format!("rank {rank}, GPU").as_bytes()).is_some());
    }
    let diff = json_of(wavetap().args(["diff", "--json"]).args([folder, folder]));
    assert_eq!(diff["total"]["after"]["calls"], 54);
    for set in [folder, out.path()] {
        let duckdb = json_of(with_module("duckdb_report.py").arg(set.join("parquet")));
        assert_eq!(duckdb["kernels"].as_array().unwrap().len(), 2);
        assert_within(&duckdb, &document);
    }
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_spark_finds_what_the_report_does() {
    let (folder, _) = mpi_job();
    system_program("java", "default-jre-headless");
    let (environment, result) = (
        python_env(&["pyspark==4.3.0"]),
        folder.path().join("result"),
    );
    let mut submit = Command::new(environment.tool("spark-submit"));
    submit.args(["--master", "local[2]", "--conf", "spark.ui.enabled=false"]);
    submit.args(["--conf", "spark.sql.shuffle.partitions=2"]);
    submit.arg(workspace_root().join("python/wavetap/spark.py"));
    submit.arg(folder.path().join("parquet")).arg(&result);
    for variable in ["PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"] {
        submit.env(variable, environment.python());
    }
    let spark = Child::spawn(
        submit
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .current_dir(&folder),
    );
    let _log = spark
        .with_timeout(Duration::from_secs(400))
        .wait()
        .assert_success();
    let spark: Value = serde_json::from_slice(&fs::read(result).unwrap()).unwrap();
    assert_eq!(spark["job"]["stragglers"][0], 2);
    assert_within(&spark, &report(folder.path()));
}

/// Eight ranks to a host, all with one pid. Rank 777's kernels take twice as long.
fn made_up_rank(path: &Path, rank: u32, kernels: u64) {
    let mut writer = Writer::new(File::create(path).unwrap());
    let mut write = |record| writer.write(&record).unwrap();
    write(Record::Recording(Recording {
        producer: "test".into(),
        host: format!("host{}", rank / 8),
        attached: false,
        sources: Vec::new(),
        start: 1000,
        start_unix: 1 << 60,
    }));
    let mut process = Process {
        key: ProcessKey(0),
        pid: 1,
        parent_pid: 0,
        command: vec!["app".into()],
        environment: BTreeMap::new(),
        start: 1000,
    };
    process.set_rank(Rank { rank, size: 1000 });
    write(Record::Process(process));
    write(Record::Agent(Agent {
        process: ProcessKey(0),
        id: AgentId(0),
        kind: AgentKind::Gpu,
        node: rank % 8,
        name: "gfx942".into(),
        vendor: String::new(),
        product: String::new(),
        model: String::new(),
        simulated: true,
        properties: BTreeMap::new(),
    }));
    let symbol = "work".into();
    write(Record::Kernel(Kernel {
        symbol,
        ..Kernel::default()
    }));
    for id in 1..=kernels {
        let (start, end) = (id * 1000, id * 1000 + if rank == 777 { 600 } else { 300 });
        let timing = Timing::Timed { start, end };
        write(Record::Dispatch(Dispatch {
            id,
            timing,
            ..Dispatch::default()
        }));
    }
    write(Record::End(End {
        time: (kernels + 1) * 1000,
    }));
    writer.finish().unwrap();
}

#[test]
fn the_page_lists_the_ranks_with_the_straggler_first() {
    let (folder, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for rank in [0, 8, 777] {
        made_up_rank(&folder.path().join(format!("{rank}.wavetap")), rank, 20);
    }
    let page = out.path().join("page.html");
    let mut report = wavetap();
    report.arg("report").arg(folder.path());
    let _log = run(report.arg("--html").arg(&page)).assert_success();
    let script = r##"
        const rows = [...document.querySelectorAll("#ranks tbody tr")];
        return {
            rows: rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("|")),
            stragglers: document.body.innerText.match(/Straggler: [^.]*/g),
        };"##;
    let expected = json!({
        "rows": [
            "host97|777|20|12.0 µs|0 ns|6.00 µs",
            "host0|0|20|6.00 µs|0 ns|0 ns",
            "host1|8|20|6.00 µs|0 ns|0 ns",
        ],
        "stragglers": ["Straggler: rank 777 (pid 1 on host97)"],
    });
    let page = fs::read_to_string(page).unwrap();
    assert_eq!(browser::evaluate(&page, script), expected);
}

/// With 64 files open at most, and so much memory for data.
fn report_a_thousand_ranks(kernels: u64, mebibytes: u32) {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..1000 {
        made_up_rank(
            &folder.path().join(format!("{rank}.wavetap")),
            rank,
            kernels,
        );
    }
    let limits = format!("ulimit -n 64 && ulimit -d {}", mebibytes << 10);
    let mut limited = Command::new("sh");
    limited
        .arg("-c")
        .arg(format!(r#"{limits} && exec "$0" report --json "$1""#));
    let report = Child::spawn(
        limited
            .arg(env!("CARGO_BIN_EXE_wavetap"))
            .arg(folder.path()),
    );
    let finished = report
        .with_timeout(Duration::from_secs(400))
        .wait()
        .assert_success();
    let document: Value = serde_json::from_str(&finished.stdout).unwrap();
    let expected = json!({
        "kernels": [{"calls": 1000 * kernels, "total_ns": 1001 * 300 * kernels}],
        "job": {"size": 1000, "hosts": 125, "evidence": "kernel_time", "stragglers": [777]},
    });
    assert_within(&expected, &document);
    assert_eq!(document["gpus"].as_array().unwrap().len(), 1000);
}

#[test]
fn a_thousand_ranks_are_reported() {
    report_a_thousand_ranks(20, 96);
}

/// Held in memory, its kernels would take 600 MB.
#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_a_thousand_ranks_with_five_million_kernels_are_reported_in_the_same_memory() {
    report_a_thousand_ranks(5000, 96);
}
