//! ROCm 7 from Debian's experimental suite, unpacked into a folder with the C library that it needs.
//!
//! apt gets its own sources, lists and status, so the system's packages are not touched.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};

use crate::debian::PrivateApt;
use crate::install::{install_missing, output_of};
use crate::paths::{cache_dir, fill_once};
use crate::say;

pub(super) const LLVM_DIR: &str = "/usr/lib/llvm-22/bin";
/// Lists each unpacked package and its version, since the suite changes without notice.
pub(super) const MANIFEST: &str = "versions";

const LLVM_PACKAGES: &[&str] = &["clang-22", "clang-tools-22", "lld-22", "llvm-22", "g++"];

/// Unpacked with all that they depend on.
const RUNTIME: &[&str] = &[
    "libamdhip64-7/experimental",
    "libhsa-runtime64-1/experimental",
    "libamd-comgr3/experimental",
    "libroctx64-4/experimental",
    // Last, to overrule the packages above, which would take it from their own suite.
    "libc6/sid",
];

/// Unpacked alone. Their dependencies would bring a second compiler and C library headers.
const DEVELOPMENT: &[&str] = &[
    "libamdhip64-dev/experimental",
    "libhsa-runtime-dev/experimental",
    "rocm-device-libs-22/experimental",
];

/// Gives the folder that holds `usr` and the [`MANIFEST`].
pub(super) fn install() -> Result<PathBuf> {
    install_missing(LLVM_PACKAGES)?;
    let root = cache_dir()?.join("rocm-experimental");
    fill_once(&root, MANIFEST, || {
        say(format_args!(
            "unpacking ROCm from Debian experimental into {} (400 MB)",
            root.display()
        ));
        let apt = root.join("apt");
        let mut versions = Vec::new();
        for package in download(&apt)? {
            let dpkg = |action| {
                let mut dpkg = Command::new("dpkg-deb");
                dpkg.arg(action).arg(&package);
                dpkg
            };
            output_of(dpkg("--extract").arg(&root))?;
            versions.push(output_of(&mut dpkg("--show"))?.replace('\t', " "));
        }
        fs::remove_dir_all(apt)?;
        // libLLVM has the run path `$ORIGIN/../lib`, which hides the program's from its libraries.
        std::os::unix::fs::symlink("x86_64-linux-gnu", root.join("usr/lib/lib"))?;
        versions.sort();
        Ok(fs::write(root.join(MANIFEST), versions.concat())?)
    })
    .map_err(|error| {
        anyhow!(
            "cannot unpack ROCm from Debian experimental: {error:#}\n\
             help: this route needs Debian, and a mirror in apt's sources that carries sid and experimental"
        )
    })?;
    Ok(root.canonicalize()?)
}

/// Gives the package files, which are in `folder`.
fn download(folder: &Path) -> Result<Vec<PathBuf>> {
    let apt = PrivateApt::new(folder, &["sid", "experimental"])?;
    let fetch = ["install", "--download-only", "--no-install-recommends"];
    apt.get(&[&fetch[..], &["--target-release=sid"]].concat(), RUNTIME)?;
    apt.get(&["download"], DEVELOPMENT)?;
    apt.downloads()
}
