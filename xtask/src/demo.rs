//! `cargo xtask demo`: profiles an example from a fresh clone.

use std::fs;
use std::path::Path;

use anyhow::Result;
use wavetap_devkit::{say, target_dir, workspace_root};

use crate::cargo::{build_wavetap, command, step};
use crate::gpu::Gpu;

const EXAMPLE: &str = "examples/streams.hip";

pub fn run() -> Result<()> {
    let gpu = Gpu::choose();
    let wavetap = build_wavetap("dev")?;
    say(format_args!("compiling {EXAMPLE}"));
    let program = gpu.compile(EXAMPLE, &[]);

    let output = target_dir().join("demo");
    if output.exists() {
        fs::remove_dir_all(&output)?;
    }
    let mut record = command(wavetap);
    record.arg("record").args(gpu.record_option());
    record
        .args(["-f", "csv", "pftrace", "-d"])
        .arg(shortened(&output));
    step(record.args(["-o", "demo", "--"]).arg(shortened(&program)))
}

fn shortened(path: &Path) -> &Path {
    path.strip_prefix(workspace_root()).unwrap_or(path)
}
