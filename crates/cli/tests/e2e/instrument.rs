//! `wavetap instrument`, and the rewriter's code objects in the real loader.

use std::path::{Path, PathBuf};

use serde_json::Value;
use wavetap_devkit::{Finished, Toolchain, run};
use wavetap_instrument::{Manifest, Probe, Rewriter, Separate};
use wavetap_isa::Container;

use crate::job::{program_source, sim, wavetap};

const SOURCE: &str = "crates/isa/tests/kernels/lines.hip";

fn program() -> PathBuf {
    Toolchain::get().hip_program(
        SOURCE,
        &["gfx908", "gfx90a:xnack+", "gfx90a:xnack-"],
        &["-O2", "-g"],
    )
}

fn instrument(file: &Path, options: &[&str]) -> Finished {
    run(wavetap().arg("instrument").arg(file).args(options))
}

fn json(file: &Path, options: &[&str]) -> Value {
    let finished = instrument(file, &[options, &["--json"]].concat()).assert_success();
    serde_json::from_str(&finished.stdout).unwrap()
}

#[test]
fn each_code_object_of_a_program_is_rewritten() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    let all = json(
        &program(),
        &["--probe", "blocks", "-o", out.to_str().unwrap()],
    );
    assert_eq!(
        (&all["kernels"], &all["instrumented"]),
        (&4.into(), &4.into())
    );
    assert_eq!(
        (
            all["refused"].to_string(),
            all["unknown_targets"].to_string()
        ),
        ("[]".into(), "[\"gfx908\"]".into())
    );
    let bytes = std::fs::read(&out).unwrap();
    let objects = Container::parse(&bytes)
        .unwrap()
        .code_objects()
        .map(Result::unwrap);
    let twins = objects.map(|object| {
        (
            object.id,
            Manifest::read(&object.bytes).unwrap().twins.len(),
        )
    });
    assert_eq!(
        Vec::from_iter(twins),
        [("gfx90a:xnack+".into(), 2), ("gfx90a:xnack-".into(), 2)]
    );

    let options = [
        "--probe",
        "Memory",
        "--target",
        "gfx90a:xnack-",
        "--kernel",
        "reverse",
        "-o",
        out.to_str().unwrap(),
    ];
    let text = instrument(&program(), &options).assert_success().stdout;
    assert!(
        text.contains("\nreverse ")
            && text.ends_with("\nKernels instrumented with memory: 1 of 1\n"),
        "{text}"
    );
    assert_eq!(
        Manifest::read(&std::fs::read(&out).unwrap()).unwrap().twins[0].kernel,
        "reverse"
    );
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_probe_built_with_the_shipped_header_refuses_kernels_for_another_gpu() {
    let folder = tempfile::tempdir().unwrap();
    run(wavetap().arg("setup").arg(folder.path())).assert_success();
    let header = std::fs::read_to_string(folder.path().join("include/wavetap/probe.h")).unwrap();
    assert_eq!(header, wavetap_instrument::PROBE_HEADER);
    let probe = Toolchain::get().code_object(
        "examples/probes/misaligned.hip",
        "gfx90a",
        &["-Icrates/instrument/include"],
    );
    let options = ["--probe", probe.to_str().unwrap(), "--dry-run"];
    assert_eq!(json(&program(), &options)["instrumented"], 4);

    let [other, ..] = wavetap_devkit::triton::code_objects("gfx942");
    let refusal = json(&other, &options);
    assert_eq!(
        (&refusal["kernels"], &refusal["instrumented"]),
        (&1.into(), &0.into())
    );
    let expected = r#"{"name": "add", "symbol": "add", "reason": "probe-target", "text": "the probe was not compiled for gfx942"}"#;
    for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(expected).unwrap() {
        assert_eq!(refusal["refused"][0][key], value);
    }
    let out = folder.path().join("out");
    let failed = instrument(
        &other,
        &[
            "--probe",
            probe.to_str().unwrap(),
            "-o",
            out.to_str().unwrap(),
        ],
    );
    assert!(
        failed.stdout.contains("(probe-target)")
            && failed.stderr.contains("nothing was written")
            && !out.exists()
    );
}

#[test]
fn mistakes_are_named_and_change_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (out, missing) = (folder.path().join("out"), folder.path().join("missing/out"));
    let (name, program) = (out.to_str().unwrap(), program());
    instrument(&program, &["--probe", "waves", "-o", name]).assert_success();
    let before = std::fs::read(&out).unwrap();
    for (file, options, code, complaint) in [
        (&program, &["--probe", "blocks"][..], 2, "--dry-run"),
        (
            &program,
            &["--probe", "blocks", "--dry-run", "-o", name],
            2,
            "cannot be used with",
        ),
        (
            &program,
            &["--probe", "block", "-o", name],
            1,
            "choose blocks, memory or waves",
        ),
        (
            &program,
            &["--probe", "/dev/zero", "-o", name],
            1,
            "larger than 16 MiB",
        ),
        (
            &program,
            &["--probe", "blocks", "--kernel", "absent", "-o", name],
            1,
            "no kernel matches",
        ),
        (
            &program,
            &["--probe", "blocks", "-o", missing.to_str().unwrap()],
            1,
            "cannot write",
        ),
        (
            &out,
            &["--probe", "blocks", "--dry-run"],
            1,
            "already instrumented",
        ),
        (
            &out,
            &["--probe", "blocks", "-o", name],
            1,
            "would replace an input",
        ),
    ] {
        let finished = instrument(file, options);
        assert_eq!(finished.status.code(), Some(code), "{options:?}");
        assert!(
            finished.stderr.contains(complaint),
            "{options:?}: {}",
            finished.stderr
        );
    }
    assert!(std::fs::read(&out).unwrap() == before);
}

#[test]
fn the_runtime_loads_both_placements() {
    let (toolchain, folder) = (Toolchain::get(), tempfile::tempdir().unwrap());
    let loader = toolchain.hsa_program(program_source("loads_twins.c"), &[]);
    let load = |file: &Path, symbol: &str, distance: u64| {
        run(sim(&loader).arg(file).args([symbol, &distance.to_string()]))
            .assert_success()
            .stdout
    };
    let (guest, out) = (
        toolchain.code_object(SOURCE, toolchain.arch(), &[]),
        folder.path().join("out"),
    );

    instrument(
        &guest,
        &[
            "--probe",
            "blocks",
            "--kernel",
            "reverse",
            "-o",
            out.to_str().unwrap(),
        ],
    )
    .assert_success();
    let twin =
        serde_json::to_value(&Manifest::read(&std::fs::read(&out).unwrap()).unwrap().twins[0])
            .unwrap();
    let distance =
        twin["descriptor"].as_u64().unwrap() - twin["guest_descriptor"].as_u64().unwrap();
    assert_eq!(load(&out, "reverse.kd", distance), "kernel wavetwin\n");

    let guest = std::fs::read(guest).unwrap();
    let separate = Rewriter::new(&guest)
        .unwrap()
        .separate("reverse", &Probe::Blocks, 1 << 40)
        .unwrap();
    std::fs::write(&out, separate.bytes).unwrap();
    assert_eq!(load(&out, Separate::SYMBOL, 0), "variable wavetwin\n");
}
