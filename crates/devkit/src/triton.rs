//! Kernels that Triton compiles, with no GPU, from `crates/devkit/triton/kernels.py`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::output_of;
use crate::paths::{cache_dir, digest, fill_once};
use crate::{PythonEnv, or_panic, python_env, workspace_root};

/// The kernels' names. `matmul` uses the matrix cores.
pub const KERNELS: [&str; 3] = ["add", "softmax", "matmul"];

const PACKAGES: &[&str] = &["triton==3.9.0", "numpy==2.4.6"];
const SCRIPT: &str = "crates/devkit/triton/kernels.py";

/// The environment that holds Triton and NumPy.
pub fn set_up() -> PythonEnv {
    python_env(PACKAGES)
}

/// The folder with `NAME.hsaco` and `NAME.launch` for each of the [`KERNELS`].
pub fn folder(arch: &str) -> PathBuf {
    or_panic(compile(arch).with_context(|| format!("cannot compile Triton kernels for {arch}")))
}

/// A bare ELF code object for each of the [`KERNELS`], in their order.
pub fn code_objects(arch: &str) -> [PathBuf; 3] {
    let folder = folder(arch);
    KERNELS.map(|name| folder.join(format!("{name}.hsaco")))
}

fn compile(arch: &str) -> Result<PathBuf> {
    let script = workspace_root().join(SCRIPT);
    let key = digest((PACKAGES, fs::read(&script)?));
    let dir = cache_dir()?.join(format!("triton-{arch}-{key}"));
    fill_once(&dir, "add.hsaco", || {
        fs::create_dir_all(&dir)?;
        let scratch = tempfile::tempdir()?;
        let mut python = Command::new(set_up().python());
        python.arg(script).arg(arch).arg(&dir);
        output_of(python.env("TRITON_CACHE_DIR", scratch.path())).map(drop)
    })?;
    Ok(dir)
}
