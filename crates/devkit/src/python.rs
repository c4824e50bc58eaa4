//! Python environments for third-party judges and linters.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::install::{find_or_install, install_missing, output_of};
use crate::paths::{cache_dir, digest, download_once};
use crate::{or_panic, say};

/// A virtual environment in the user's cache folder.
#[derive(Clone, Debug)]
pub struct PythonEnv {
    dir: PathBuf,
}

impl PythonEnv {
    pub fn python(&self) -> PathBuf {
        self.tool("python")
    }

    /// Where the packages' files are.
    pub fn packages(&self) -> PathBuf {
        let ask = ["-c", "import site; print(site.getsitepackages()[0])"];
        or_panic(output_of(Command::new(self.python()).args(ask)))
            .trim()
            .into()
    }

    /// A program that one of the packages installed, such as `ruff`.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.dir.join("bin").join(name)
    }
}

/// The environment that holds exactly these packages, each pinned as `name==version`.
pub fn python_env(packages: &[&str]) -> PythonEnv {
    or_panic(set_up(packages))
}

/// The environment with DuckDB, pandas, Polars and Arrow.
pub fn table_readers() -> PythonEnv {
    python_env(&[
        "duckdb==2.0.1",
        "pandas==3.1.2",
        "polars==2.2.0",
        "pyarrow==27.0.0",
    ])
}

/// The interpreter of one release, such as `3.9`, from conda-forge. Without conda it says so.
pub fn python_release(version: &str) -> Option<PathBuf> {
    if crate::toolchain::locate::conda_program().is_none() {
        say(format_args!(
            "skipped Python {version}: none of micromamba, mamba and conda is on PATH"
        ));
        return None;
    }
    let (folder, package) = (format!("cpython-{version}"), format!("python={version}"));
    let dir = or_panic(crate::conda_install(
        &folder,
        &[&package],
        "bin/python",
        &package,
    ));
    let env = PythonEnv { dir };
    Some(env.python())
}

fn set_up(packages: &[&str]) -> Result<PythonEnv> {
    let dir = cache_dir()?.join(format!("python-{}", digest(packages)));
    let env = PythonEnv { dir };
    download_once(&env.dir, "bin/python", || {
        let python = find_or_install("python3", "python3")?;
        if output_of(Command::new(&python).args(["-c", "import ensurepip"])).is_err() {
            install_missing(&["python3-venv"])?;
        }
        let (names, dir) = (packages.join(" "), env.dir.display());
        say(format_args!("installing with pip into {dir}: {names}"));
        output_of(Command::new(python).args(["-m", "venv"]).arg(&env.dir))?;
        let pip = ["-m", "pip", "install", "--quiet"];
        output_of(Command::new(env.python()).args(pip).args(packages)).map(drop)
    })?;
    Ok(env)
}
