//! `cargo xtask cuda`: the checks that need an NVIDIA GPU and PyTorch.

use std::fs;
use std::path::Path;

use anyhow::Result;
use wavetap_devkit::{say, target_dir, workspace_root};

use crate::cargo::{build_wavetap, command, step};

#[derive(clap::Args)]
pub struct Options {
    /// Which checks to run. The default is all of them
    names: Vec<String>,
    /// The interpreter that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,
}

pub fn run(options: Options) -> Result<()> {
    let folder = target_dir().join("cuda-checks");
    fs::create_dir_all(&folder)?;
    fs::copy(build_wavetap("release")?, folder.join("wavetap"))?;
    for entry in fs::read_dir(workspace_root().join("xtask/tests/cuda"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), folder.join(entry.file_name()))?;
        }
    }
    if !Path::new("/dev/nvidiactl").exists() {
        let folder = folder.display();
        say(format_args!(
            "no check has run, since there is no NVIDIA GPU here: copy {folder} to a machine with one and PyTorch, and run `python3 check.py` in it"
        ));
        return Ok(());
    }
    step(
        command(options.python)
            .arg(folder.join("check.py"))
            .args(options.names),
    )
}
