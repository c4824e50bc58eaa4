//! `wavetap inspect`, against LLVM's own tools.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use wavetap_devkit::{Finished, Toolchain, run, system_program};

use crate::job::wavetap;

const SOURCE: &str = "crates/isa/tests/kernels/lines.hip";

fn program() -> PathBuf {
    Toolchain::get().hip_program(
        SOURCE,
        &["gfx908", "gfx90a:xnack+", "gfx90a:xnack-"],
        &["-O2", "-g"],
    )
}

fn inspect(file: &Path, options: &[&str]) -> Finished {
    run(wavetap().arg("inspect").arg(file).args(options))
}

fn kernels(file: &Path, options: &[&str]) -> Vec<Value> {
    let text = inspect(file, &[options, &["--json"]].concat())
        .assert_success()
        .stdout;
    serde_json::from_str::<Value>(&text).unwrap()["kernels"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn kernels_are_listed_for_each_target() {
    let text = inspect(&program(), &[]).assert_success().stdout;
    let starts: Vec<_> = text
        .lines()
        .map(|line| line.split("  ").next().unwrap())
        .collect();
    let names = [
        "Kernel",
        "lengths(float*, float const*, float const*)",
        "reverse",
        "",
    ];
    let unknown = "There is also code for GPUs that wavetap does not know: gfx908";
    assert_eq!(
        starts,
        [
            &["gfx90a:xnack+"][..],
            &names,
            &["gfx90a:xnack-"],
            &names,
            &[unknown]
        ]
        .concat()
    );

    // Three workgroups' 20,000 bytes fit in 64 KiB, and each has one wave for each SIMD.
    let cells: Vec<_> = text.lines().nth(3).unwrap().split_whitespace().collect();
    assert_eq!(
        [cells[4], cells[5], cells[7], cells[8], cells[9]],
        ["20,000", "0", "256", "3", "LDS"]
    );
    let options = [
        "--target",
        "GFX90A:xnack-",
        "-k",
        "^rev",
        "--workgroup-size=128",
        "--dynamic-lds=2000",
    ];
    let [reverse] = &kernels(&program(), &options)[..] else {
        panic!("not one kernel")
    };
    assert_eq!(
        (&reverse["target"], &reverse["waves_per_simd"]),
        (&"gfx90a:xnack-".into(), &1.into())
    );
}

#[test]
fn a_kernel_is_disassembled_with_its_source() {
    let object = Toolchain::get().code_object(SOURCE, "gfx90a", &["-O2", "-g"]);
    let mut objdump = Command::new(system_program("llvm-objdump-22", "llvm-22"));
    let listing = run(objdump
        .arg("--disassemble-symbols=_Z7lengthsPfPKfS1_")
        .arg(&object))
    .assert_success()
    .stdout;
    let theirs = listing
        .lines()
        .filter_map(|line| Some(line.split_once("//")?.0.trim()));
    let theirs: Vec<_> = theirs.collect();

    let options = [
        "-d",
        "--kernel",
        "lengths(float*, float const*, float const*)",
    ];
    let ours = kernels(&object, &options);
    let ours: Vec<_> = ours[0]["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["text"].as_str().unwrap())
        .collect();
    assert_eq!(ours.last(), Some(&"s_endpgm"));
    assert_eq!(ours, theirs[..ours.len()]);

    let text = inspect(&object, &options).assert_success().stdout;
    let (before, _) = text.split_once("v_sqrt_f32").unwrap();
    let comment = before.lines().rfind(|line| line.starts_with(';'));
    assert_eq!(comment, Some("; lines.hip:7  return root(x * x + y * y);"));
}

#[test]
fn what_cannot_be_shown_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let (program, cut) = (program(), folder.path().join("cut"));
    std::fs::write(&cut, &std::fs::read(&program).unwrap()[..5000]).unwrap();
    for (file, options, code, message) in [
        (
            &*program,
            &["--target=gfx950"][..],
            1,
            "has code for: gfx908, gfx90a:xnack+, gfx90a:xnack-",
        ),
        (
            &program,
            &["--target=gfx1030"],
            2,
            "choose one of gfx90a, gfx942, gfx950",
        ),
        (
            &program,
            &["-k", "nothing("],
            1,
            "not a valid regular expression",
        ),
        (&cut, &[], 1, "not a whole 64-bit ELF file"),
        (Path::new("/bin/sh"), &[], 1, "holds no GPU code"),
        (
            Path::new("/dev/zero"),
            &[],
            1,
            "neither an ELF file nor an offload bundle",
        ),
    ] {
        let finished = inspect(file, options);
        assert_eq!(
            (finished.status.code(), &*finished.stdout),
            (Some(code), "")
        );
        assert!(finished.stderr.contains(message), "{}", finished.stderr);
    }
}
