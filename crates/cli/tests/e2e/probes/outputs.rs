//! What a user sees of probes: the report, rocprofv3's counter files, the timeline, and refusals.

use std::fs;
use std::process::Command;

use serde_json::Value;
use wavetap_devkit::{Toolchain, perfetto, run, workspace_root};

use super::inside;
use crate::job::{Out, wavetap};

fn report(out: &Out, options: &[&str]) -> String {
    run(wavetap()
        .arg("report")
        .arg(out.file(".wavetap"))
        .args(options))
    .assert_success()
    .stdout
}

/// The number and the text of the line that ends with this comment.
fn line_of(mark: &str) -> (u64, String) {
    let source = fs::read_to_string(workspace_root().join("examples/inside.hip")).unwrap();
    let found = (1..)
        .zip(source.lines())
        .find(|(_, line)| line.ends_with(&format!("// {mark}")));
    found
        .map(|(number, line)| (number, line.trim().into()))
        .unwrap()
}

#[test]
fn planted_problems_are_reported_at_their_lines_and_mended_kernels_have_none() {
    let out = Out::new();
    let options = [
        "--probe",
        "blocks",
        "--probe",
        "memory",
        "--kernel-iteration-range",
        "1-2",
    ];
    run(out.record(&options, inside()).arg("3")).assert_success();
    let document: Value = serde_json::from_str(&report(&out, &["--json"])).unwrap();
    let probes = document["probes"].as_array().unwrap();
    assert_eq!(probes.len(), 10);
    let mut problems = Vec::from_iter(
        probes
            .iter()
            .flat_map(|probed| probed["problems"].as_array().unwrap())
            .map(|it| {
                assert!(
                    it["file"]
                        .as_str()
                        .unwrap()
                        .ends_with("examples/inside.hip")
                );
                let number = |key: &str| it[key].as_f64().unwrap();
                (
                    it["kind"].as_str().unwrap(),
                    it["line"].as_u64().unwrap(),
                    ["executions", "measured", "ideal"].map(number),
                )
            }),
    );
    problems.sort_by_key(|problem| problem.0);
    let has_short_lines = Toolchain::get().arch() == "gfx90a";
    let expected = [
        // Each half of a wave takes 32 passes in place of one.
        ("bank-conflict", [64.0, 62.0, 0.0]),
        ("divergent", [64.0, 16.0, 64.0]),
        // Rows are 256 bytes apart, and 64 adjacent floats fill two lines of 128 bytes, or four of 64.
        (
            "strided",
            [64.0, 64.0, if has_short_lines { 4.0 } else { 2.0 }],
        ),
    ];
    let mut expected = Vec::from(expected.map(|(kind, figures)| (kind, line_of(kind).0, figures)));
    if has_short_lines {
        // Every fourth float of 64 then takes four lines where one would do.
        expected.push(("strided", line_of("divergent").0 + 1, [128.0, 4.0, 1.0]));
    }
    assert_eq!(problems, expected);

    let of = |name: &str, probe: &str| {
        probes
            .iter()
            .find(|it| it["name"].as_str().unwrap().starts_with(name) && it["probe"] == probe)
            .unwrap()
    };
    for kernel in ["polish_divergent", "polish_grouped"] {
        assert_eq!(of(kernel, "blocks")["total"]["flops"], 1024 * 20 * 2);
        assert_eq!(of(kernel, "memory")["total"]["memory_bytes"], 1024 * 4 * 2);
    }
    assert_eq!(
        of("transpose_padded", "blocks")["total"]["lds_bytes"],
        4096 * 4 * 2
    );
    // Only the third round counts toward a kernel's times.
    for kernel in document["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["probed"] != 0)
    {
        assert_eq!(
            (&kernel["calls"], &kernel["probed"], &kernel["total_ns"]),
            (&3.into(), &2.into(), &kernel["max_ns"])
        );
    }

    let overview = report(&out, &[]);
    for mark in ["strided", "bank-conflict", "divergent"] {
        assert!(
            overview.contains(&format!("inside.hip:{}:", line_of(mark).0)),
            "{overview}"
        );
    }
    let (number, text) = line_of("strided");
    let short = report(&out, &["--kernel", "transpose_strided"]);
    assert!(
        short.contains(&format!(
            "* inside.hip:{number}: a wave's access touches 64 cache lines"
        )),
        "{short}"
    );
    let whole = report(&out, &["--annotate"]);
    let row = whole
        .lines()
        .find(|row| row.ends_with(&text) && row.contains("4,096"))
        .expect(&whole);
    assert_eq!(
        row.split_whitespace().take(2).collect::<Vec<_>>(),
        ["64", "4,096"]
    );
    assert!(whole.contains("s_endpgm"));
}

const READ_COUNTERS: &str = r#"
import collections, csv, json, sqlite3, sys
prefix = sys.argv[1]
rows = list(csv.DictReader(open(prefix + "_counter_collection.csv")))
from_csv = sorted((int(r["Dispatch_Id"]), r["Counter_Name"], float(r["Counter_Value"])) for r in rows)
database = sqlite3.connect(prefix + "_results.db")
from_rocpd = sorted(database.execute("SELECT dispatch_id, counter_name, value FROM counters_collection"))
tool = json.load(open(prefix + "_results.json"))["rocprofiler-sdk-tool"][0]
counters = {c["id"]["handle"]: c for c in tool["counters"]}
from_json = sorted(
    (entry["dispatch_data"]["dispatch_info"]["dispatch_id"], counters[r["counter_id"]["handle"]]["name"], r["value"])
    for entry in tool["callback_records"]["counter_collection"] for r in entry["records"])
assert from_csv == from_rocpd == from_json, (from_csv, from_rocpd, from_json)
descriptions = [c["description"] for c in counters.values()] + [d for d, in database.execute("SELECT description FROM pmc_info")]
assert all("counted by probes" in d for d in descriptions), descriptions
assert not list(database.execute("SELECT * FROM top_kernels WHERE name LIKE 'transpose_p%'"))
for r in rows:
    print(r["Kernel_Name"].split("(")[0], r["Counter_Name"], r["Counter_Value"])
"#;

#[test]
fn counters_reach_each_of_rocprofv3s_files() {
    let out = Out::new();
    let mut command = crate::job::sim(env!("CARGO_BIN_EXE_wavetap"));
    let flags = "rocprofv3 --pmc SQ_WAVES sq_insts_lds,SQ_INSTS_VMEM_RD --pmc SQ_INSTS_VALU_FMA_F32 SQ_INSTS_VMEM_WR -T \
                 --kernel-include-regex ^(transpose_padded|polish_grouped)$ -f csv json rocpd -o out -d";
    command
        .args(flags.split(' '))
        .arg(out.0.path())
        .arg("--")
        .arg(inside())
        .arg("1");
    run(command).assert_success();
    let read = |pass: &str| {
        let mut python = Command::new("python3");
        run(python
            .args(["-c", READ_COUNTERS])
            .arg(out.0.path().join(pass).join("out")))
        .assert_success()
        .stdout
    };
    let first = "transpose_padded SQ_WAVES 1.000000\ntranspose_padded SQ_INSTS_LDS 128.000000\ntranspose_padded SQ_INSTS_VMEM_RD 64.000000\n\
                 polish_grouped SQ_WAVES 64.000000\npolish_grouped SQ_INSTS_LDS 0.00000000e+00\npolish_grouped SQ_INSTS_VMEM_RD 16.000000\n";
    assert_eq!(read("pass_1"), first);
    let second = "transpose_padded SQ_INSTS_VALU_FMA_F32 0.00000000e+00\ntranspose_padded SQ_INSTS_VMEM_WR 64.000000\n\
                  polish_grouped SQ_INSTS_VALU_FMA_F32 320.000000\npolish_grouped SQ_INSTS_VMEM_WR 16.000000\n";
    assert_eq!(read("pass_2"), second);
    let header =
        |path| fs::read_to_string(path).map(|text| text.lines().next().unwrap().to_owned());
    if let Some(sample) = wavetap_devkit::rocprof_sample("v3/lds_conflict_counter_collection.csv") {
        assert_eq!(
            header(out.0.path().join("pass_1/out_counter_collection.csv")).unwrap(),
            header(sample).unwrap()
        );
    }
    for command in [&["rocprofv3", "-L"], &["record", "-L"]] {
        assert!(
            run(wavetap().args(command))
                .assert_success()
                .stdout
                .contains("\tSQ_INSTS_MFMA\n")
        );
    }
}

#[test]
fn waves_and_their_blocks_are_on_the_timeline() {
    let out = Out::new();
    let options = [
        "--probe",
        "waves:trace=0",
        "--kernel-include-regex",
        "padded|strided",
        "-f",
        "pftrace",
        "csv",
    ];
    run(out.record(&options, inside()).arg("1")).assert_success();
    let waves = "select count(*), count(distinct extract_arg(w.arg_set_id, 'debug.workgroup')), \
                 sum(w.ts >= k.ts and w.ts + w.dur <= k.ts + k.dur) from slice w join slice k on k.name = w.name \
                 where w.category = 'wave' and k.category = 'kernel_dispatch' and extract_arg(k.arg_set_id, 'debug.probed') \
                 group by w.name order by w.name";
    let loops = "select count(*) from slice where category = 'block' and extract_arg(arg_set_id, 'debug.instructions') like '%ds_read%'";
    let rows = perfetto::query(&out.file("_results.pftrace"), &[waves, loops]);
    assert_eq!(rows[0], [["1"; 3], ["64"; 3]]);
    assert_eq!(rows[1], [["64"]]);
    let steps = fs::read_to_string(out.file("_probe_steps.csv")).unwrap();
    assert_eq!(
        ["ds_write", "ds_read", "s_endpgm"].map(|name| steps.matches(name).count()),
        [64, 64, 2]
    );
    let text = report(&out, &[]);
    assert!(
        text.contains("1 dispatch, 64 waves") && text.contains("* A wave takes "),
        "{text}"
    );
}

#[test]
fn a_probed_dispatch_stays_marked_through_exports_and_comparisons() {
    let out = Out::new();
    let options = "--probe waves:trace=0 --probe memory --probe blocks --kernel-iteration-range 1-2 -f csv json rocpd";
    let log = run(out
        .record(&Vec::from_iter(options.split(' ')), inside())
        .arg("3"))
    .assert_success();
    assert!(
        log.stderr
            .contains("the probe blocks and any after it never ran"),
        "{}",
        log.stderr
    );
    let json = |command: &mut Command| -> Value {
        serde_json::from_str(&run(command.arg("--json")).assert_success().stdout).unwrap()
    };
    let own = |document: &Value| {
        document["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "polish_grouped(float*)")
            .unwrap()
            .clone()
    };
    let trace = out.file(".wavetap");
    for path in [
        out.file("_results.json"),
        out.file("_results.db"),
        out.0.path().into(),
    ] {
        let kernel = own(&json(wavetap().arg("report").arg(path)));
        assert_eq!([&kernel["calls"], &kernel["probed"]], [3, 2]);
    }
    let once = own(&json(wavetap().arg("report").arg(&trace)))["total_ns"]
        .as_u64()
        .unwrap();
    let row = own(&json(wavetap().arg("diff").args([&trace, &trace])));
    assert_eq!(
        [&row["after"]["calls"], &row["after"]["total_ns"]],
        [3, 3 * once]
    );
    let gate = run(wavetap()
        .args(["diff", "--fail-above=5%"])
        .args([&trace, &trace]));
    assert!(
        gate.stderr.contains("probes have slowed"),
        "{}",
        gate.stderr
    );

    let replacing = run(wavetap()
        .args(["instrument", "--probe=blocks", "-o"])
        .arg(&trace)
        .arg(inside()));
    assert!(
        replacing.stderr.contains("which is not GPU code"),
        "{}",
        replacing.stderr
    );
    fs::remove_file(trace).unwrap();
    assert_eq!(
        own(&json(wavetap().arg("report").arg(out.0.path())))["calls"],
        3
    );
}

#[test]
fn a_users_probe_gives_its_log() {
    let (out, probe) = (Out::new(), super::own_probe(Toolchain::get().arch()));
    let options = [
        "--probe",
        probe.to_str().unwrap(),
        "--kernel-include-regex",
        "grouped",
        "-f",
        "csv",
    ];
    run(out.record(&options, inside()).arg("2")).assert_success();
    // A load and a store, each by 1,024 lanes, of which one in four is aligned.
    let text = report(&out, &["--top", "4"]).replace("\n  ", " ");
    assert!(
        text.contains("[0] 2,048; [1] 1,536; [2] 2,048; [3] 1,536\n"),
        "{text}"
    );
    let log = fs::read_to_string(out.file("_probe_log.csv")).unwrap();
    let values = log
        .lines()
        .skip(1)
        .map(|row| row.rsplit(',').next().unwrap());
    assert_eq!(Vec::from_iter(values), ["1024", "768"].repeat(4));
}

#[test]
fn what_cannot_be_probed_is_refused_before_the_program_runs() {
    for (options, message) in [
        ("--probe block", "choose blocks, memory or waves"),
        ("--probe ./missing.hsaco", "cannot read the probe"),
        ("--pmc TCC_HIT_sum", "-L lists the counters"),
        (
            "--pmc SQ_WAVES --probe memory",
            "cannot go with --probe memory",
        ),
        (
            "--probe blocks --kernel-include-regex (",
            "no regular expression",
        ),
        (
            "--probe blocks --kernel-iteration-range 0-3",
            "count from 1",
        ),
        ("--kernel-include-regex a", "without --probe or --pmc"),
        (
            "--probe blocks --kernel-trace=false",
            "needs kernels to be recorded",
        ),
    ] {
        let finished = run(Out::new()
            .record(&Vec::from_iter(options.split(' ')), "echo")
            .arg("ran"));
        assert!(
            finished.stderr.contains(message),
            "{options}: {}",
            finished.stderr
        );
        assert_eq!((finished.status.code(), &*finished.stdout), (Some(2), ""));
    }
}
