//! ROCm 7 from Debian's experimental suite, unpacked into a folder with the C library that it needs.
//!
//! apt gets its own sources, lists and status, so the system's packages are not touched.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::debian::Tree;
use crate::install::install_missing;

pub(super) const LLVM_DIR: &str = "/usr/lib/llvm-22/bin";

const LLVM_PACKAGES: &[&str] = &["clang-22", "clang-tools-22", "lld-22", "llvm-22", "g++"];

const TREE: Tree = Tree {
    folder: "rocm-experimental",
    description: "ROCm from Debian experimental (400 MB)",
    suites: &["sid", "experimental"],
    whole: &[
        "libamdhip64-7/experimental",
        "libhsa-runtime64-1/experimental",
        "libamd-comgr3/experimental",
        "libroctx64-4/experimental",
        // Last, to overrule the packages above, which would take it from their own suite.
        "libc6/sid",
    ],
    // Their dependencies would bring a second compiler and C library headers.
    alone: &[
        "libamdhip64-dev/experimental",
        "libhsa-runtime-dev/experimental",
        "rocm-device-libs-22/experimental",
    ],
};

/// Gives the folder that holds `usr` and the list of versions.
pub(super) fn install() -> Result<PathBuf> {
    install_missing(LLVM_PACKAGES)?;
    TREE.unpack().map_err(|error| {
        anyhow!(
            "cannot unpack ROCm from Debian experimental: {error:#}\n\
             help: this route needs Debian, and a mirror in apt's sources that carries sid and experimental"
        )
    })
}
