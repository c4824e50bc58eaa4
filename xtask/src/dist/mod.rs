//! `cargo xtask dist`: a tarball and a wheel that run on glibc 2.28, which is RHEL 8's.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use wavetap_devkit::{PythonEnv, python_env, say, target_dir, workspace_root};

use crate::cargo::{command, step};
use crate::licences;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TARGET: &str = "x86_64-unknown-linux-gnu";
/// The minor version of glibc.
const GLIBC: u32 = 28;
const ROCTX: &str = "librocprofiler-sdk-roctx.so.1";

pub struct Made {
    pub tarball: PathBuf,
    pub wheel: PathBuf,
}

pub fn run() -> Result<()> {
    let Made { tarball, wheel } = make()?;
    say(format_args!(
        "wrote {} and {}",
        tarball.display(),
        wheel.display()
    ));
    Ok(())
}

fn tools() -> PythonEnv {
    python_env(&[
        "cargo-zigbuild==0.24.1",
        "uv==0.13.15",
        "wheel==0.45.1",
        "ziglang==0.17.1",
    ])
}

fn make() -> Result<Made> {
    let (binary, out) = (build()?, target_dir().join("dist"));
    let stage = tempfile::tempdir()?;
    let licences = stage.path().join("licences");
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace_root().join(name), &licences.join(name))?;
    }
    fs::write(licences.join("THIRD-PARTY-LICENSES"), licences::notices()?)?;
    fs::create_dir_all(&out)?;
    Ok(Made {
        tarball: tarball(&binary, &licences, stage.path(), &out)?,
        wheel: wheel(&binary, &licences, stage.path(), &out)?,
    })
}

/// Zig links against an old glibc. The nested builds of the carried libraries inherit its settings.
fn build() -> Result<PathBuf> {
    let (tools, folder) = (tools(), target_dir().join("dist-build"));
    let mut zigbuild = command(tools.tool("cargo-zigbuild"));
    zigbuild.args(["zigbuild", "--locked", "--release", "--package=wavetap"]);
    zigbuild.arg(format!("--target={TARGET}.2.{GLIBC}"));
    zigbuild.env("CARGO_ZIGBUILD_PYTHON_PATH", tools.python());
    step(zigbuild.env("CARGO_TARGET_DIR", &folder))?;
    let binary = folder.join(TARGET).join("release/wavetap");
    let newest = newest_glibc(&fs::read(&binary)?);
    ensure!(
        newest <= GLIBC,
        "the binary, or a library in it, needs glibc 2.{newest}"
    );
    Ok(binary)
}

/// The carried libraries lie whole in the binary, so their tables of versions are found too.
fn newest_glibc(binary: &[u8]) -> u32 {
    let minor = |text: &[u8]| {
        str::from_utf8(text.strip_prefix(b"GLIBC_2.")?)
            .ok()?
            .parse()
            .ok()
    };
    binary
        .split(|&byte| byte == 0)
        .filter_map(minor)
        .max()
        .unwrap_or(0)
}

fn tarball(binary: &Path, licences: &Path, stage: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("wavetap-{VERSION}-x86_64-linux");
    let (root, file) = (stage.join(&name), out.join(format!("{name}.tar.gz")));
    copy(binary, &root.join("bin/wavetap"))?;
    copy(licences, &root)?;
    for part in [
        "README.md",
        "ARCHITECTURE.md",
        "docs",
        "examples",
        "python/wavetap/spark.py",
    ] {
        copy(&workspace_root().join(part), &root.join(part))?;
    }
    let mut tar = command("tar");
    tar.args([
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--mode=go=rX",
        "-czf",
    ]);
    step(tar.arg(&file).arg("-C").arg(stage).arg(name))?;
    Ok(file)
}

fn wheel(binary: &Path, licences: &Path, stage: &Path, out: &Path) -> Result<PathBuf> {
    let (root, setup) = (stage.join("wheel"), stage.join("setup"));
    let (name, tag) = (
        format!("wavetap-{VERSION}"),
        format!("py3-none-manylinux_2_{GLIBC}_x86_64"),
    );
    let about = root.join(format!("{name}.dist-info"));
    copy(binary, &root.join(format!("{name}.data/scripts/wavetap")))?;
    copy(licences, &about.join("licenses"))?;
    copy(
        &workspace_root().join("python/wavetap"),
        &root.join("wavetap"),
    )?;
    let written = command(binary).arg("setup").arg(&setup).output()?;
    ensure!(
        written.status.success(),
        "{}",
        String::from_utf8_lossy(&written.stderr)
    );
    copy(
        &setup.join("lib").join(ROCTX),
        &root.join("wavetap").join(ROCTX),
    )?;
    let metadata = format!(
        "Metadata-Version: 2.4\nName: wavetap\nVersion: {VERSION}\n\
         Summary: A GPU profiler for Linux that attaches to running jobs\n\
         License-Expression: {}\nRequires-Python: >=3.9\n\
         Provides-Extra: pandas\nProvides-Extra: polars\n\
         Requires-Dist: pandas>=2; extra == \"pandas\"\nRequires-Dist: pyarrow; extra == \"pandas\"\n\
         Requires-Dist: polars>=1; extra == \"polars\"\n\
         Description-Content-Type: text/markdown\n\n{}",
        env!("CARGO_PKG_LICENSE"),
        fs::read_to_string(workspace_root().join("README.md"))?,
    );
    fs::write(about.join("METADATA"), metadata)?;
    let format =
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n");
    fs::write(about.join("WHEEL"), format)?;
    step(
        command(tools().tool("wheel"))
            .arg("pack")
            .arg(root)
            .arg("-d")
            .arg(out),
    )?;
    Ok(out.join(format!("{name}-{tag}.whl")))
}

/// A file, or all in a folder but Python's caches.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            if name != "__pycache__" {
                copy(&from.join(&name), &to.join(&name))?;
            }
        }
        return Ok(());
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    let copied = fs::copy(from, to).map(drop);
    copied.with_context(|| format!("cannot copy {}", from.display()))
}
