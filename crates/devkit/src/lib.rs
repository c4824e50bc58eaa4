//! Finds or installs ROCm, and builds and runs programs, for tests and xtask.
//!
//! Nothing here is part of the product. Since the callers are tests, a failure is a panic whose
//! message names the cause and the remedy. Anything that installs or compiles holds a file lock,
//! so test processes can run in parallel, and it does nothing the second time.
//!
//! A relative source path starts at [`workspace_root`].

pub mod browser;
mod child;
mod compile;
pub mod corpus;
mod debian;
mod gpu;
mod install;
pub mod llama;
mod paths;
pub mod perfetto;
mod python;
mod sys;
mod toolchain;
pub mod triton;

pub use child::{Child, Finished, copy_program, run};
pub use compile::{c_library, c_program};
pub use debian::debian_package;
pub use gpu::real_gpu;
pub use install::{system_packages, system_program};
pub use paths::{find_program, rocprof_sample, target_dir, workspace_root};
pub use python::{PythonEnv, python_env, python_release, table_readers};
pub use toolchain::{OpenMp, Route, Toolchain, Version, conda_install};

use std::io::Write;

/// Tells the user what is going on. Unlike `eprintln!`, the test harness does not capture this.
pub fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("==> {message}\n").as_bytes());
}

fn or_panic<T>(result: anyhow::Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}
