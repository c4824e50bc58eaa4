//! The Python module, from its source. The wheel has the tests of `cargo xtask dist`.

use std::process::Command;

use wavetap_devkit::{run, table_readers, workspace_root};

use crate::installed::Installed;
use crate::job::{can_attach, program_source};

/// Runs one of the tests' scripts, with the module and the readers of tables.
pub fn with_module(script: &str) -> Command {
    let mut python = Command::new(table_readers().python());
    python.arg("-B").arg(program_source(script));
    python.env("PYTHONPATH", workspace_root().join("python"));
    python.env("WAVETAP", env!("CARGO_BIN_EXE_wavetap"));
    python
}

#[test]
fn a_script_attaches_and_reads_the_ranges_of_another() {
    if !can_attach() {
        return;
    }
    let (installed, mut python) = (Installed::new(), with_module("python_module.py"));
    python.env("LD_LIBRARY_PATH", installed.path("lib"));
    let finished = run(python.current_dir(installed.path(""))).assert_success();
    assert_eq!(finished.stdout, "PASS\n");
}
