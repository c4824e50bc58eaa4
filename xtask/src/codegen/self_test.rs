//! The self-test's kernel, compiled for every GPU, so that its users need no compiler.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use wavetap_devkit::{run, system_packages, workspace_root};

const TARGETS: &str = "gfx900 gfx906 gfx908 gfx90a gfx90c gfx942 gfx950 gfx1010 gfx1011 gfx1012 \
    gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 \
    gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201";
/// Code object version 4 is the one that every runtime from ROCm 5 on loads.
const FLAGS: &str =
    "-O2 -x cl -cl-std=CL2.0 --target=amdgcn-amd-amdhsa -nogpulib -mcode-object-version=4";

fn path(name: &str) -> PathBuf {
    workspace_root().join("crates/cli/src/doctor").join(name)
}

/// The first entry says what the others were made from. Their bytes follow the compiler's release.
fn recipe() -> Result<Vec<u8>> {
    let source = fs::read_to_string(path("kernel.cl"))?;
    Ok(entry(
        "@generated",
        format!("{TARGETS}\n{FLAGS}\n{source}").as_bytes(),
    ))
}

fn entry(name: &str, bytes: &[u8]) -> Vec<u8> {
    [
        name.as_bytes(),
        &[0],
        &(bytes.len() as u32).to_le_bytes(),
        bytes,
    ]
    .concat()
}

pub fn generate() -> Result<()> {
    system_packages(&["clang-22", "lld-22"]);
    let (mut entries, folder) = (recipe()?, tempfile::tempdir()?);
    for target in TARGETS.split(' ') {
        let (mut clang, output) = (Command::new("clang-22"), folder.path().join(target));
        clang.args(FLAGS.split(' ')).arg(format!("-mcpu={target}"));
        run(clang.arg(path("kernel.cl")).arg("-o").arg(&output)).assert_success();
        entries.extend(entry(target, &fs::read(output)?));
    }
    Ok(fs::write(
        path("kernels.zst"),
        zstd::encode_all(&entries[..], 19)?,
    )?)
}

pub fn check() -> Result<()> {
    let entries = zstd::decode_all(fs::File::open(path("kernels.zst"))?)?;
    ensure!(
        entries.starts_with(&recipe()?),
        "the self-test's kernels are out of date\nhelp: run `cargo xtask codegen self-test`"
    );
    Ok(())
}
