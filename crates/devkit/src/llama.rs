//! llama.cpp with its HIP backend, from Debian sid, unpacked with the ROCm and C library that it needs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::debian::{MANIFEST, Tree};
use crate::or_panic;

const TREE: Tree = Tree {
    folder: "llama-sid",
    description: "llama.cpp from Debian sid (5.4 GB)",
    suites: &["sid"],
    whole: &["llama.cpp-tools", "llama.cpp-tests", "libggml0-backend-hip"],
    alone: &[],
};

/// The one architecture of the virtual GPU's that the packages have code for.
pub const ARCH: &str = "gfx90a";

/// The unpacked packages.
#[derive(Debug)]
pub struct Llama(PathBuf);

impl Llama {
    /// Downloads 480 MB the first time, so it is for long tests.
    pub fn get() -> Self {
        let root = TREE.unpack();
        Self(or_panic(
            root.context("cannot unpack llama.cpp from Debian sid"),
        ))
    }

    /// The file that lists each package's version, since sid changes without notice.
    pub fn manifest(&self) -> PathBuf {
        self.0.join(MANIFEST)
    }

    /// `libggml-hip.so`, whose fat binary holds thousands of kernels.
    pub fn hip_backend(&self) -> PathBuf {
        self.backends().join("libggml-hip.so")
    }

    /// The folder in which a program must start, to find ggml's backends.
    pub fn backends(&self) -> PathBuf {
        self.libraries().join("ggml/backends0")
    }

    /// The command line that starts a program, given by its path in the packages, through sid's
    /// dynamic loader.
    pub fn command_line(&self, program: impl AsRef<Path>) -> Vec<OsString> {
        let libraries = self.libraries();
        let search = format!("{0}:{0}/llama", libraries.display());
        vec![
            libraries.join("ld-linux-x86-64.so.2").into(),
            "--library-path".into(),
            search.into(),
            self.0.join(program).into(),
        ]
    }

    fn libraries(&self) -> PathBuf {
        self.0.join("usr/lib/x86_64-linux-gnu")
    }
}
