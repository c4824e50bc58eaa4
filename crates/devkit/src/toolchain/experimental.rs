//! ROCm 7 from Debian's experimental suite, unpacked into a folder with the C library that it needs.
//!
//! apt gets its own sources, lists and status, so the system's packages are not touched.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use crate::install::{install_missing, output_of, update_lists};
use crate::paths::{cache_dir, fill_once};
use crate::say;

pub(super) const LLVM_DIR: &str = "/usr/lib/llvm-22/bin";
/// Lists each unpacked package and its version, since the suite changes without notice.
pub(super) const MANIFEST: &str = "versions";

const LLVM_PACKAGES: &[&str] = &["clang-22", "clang-tools-22", "lld-22", "llvm-22", "g++"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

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
    install_missing(&[LLVM_PACKAGES, &["debian-archive-keyring"]].concat())?;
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

/// Gives the package files, which are in the folder `apt`.
fn download(apt: &Path) -> Result<Vec<PathBuf>> {
    let archives = apt.join("cache/archives");
    fs::create_dir_all(archives.join("partial"))?;
    fs::create_dir_all(apt.join("lists/partial"))?;
    fs::write(apt.join("status"), "")?;
    let mirror = mirror()?;
    let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
    let sources = ["sid", "experimental"].map(source).concat();
    fs::write(apt.join("sources.list"), sources)?;

    let apt_get = |arguments: &[&str], packages: &[&str]| {
        let mut command = Command::new("apt-get");
        for (option, place) in [
            ("Dir::Etc::sourcelist", "sources.list"),
            ("Dir::Etc::sourceparts", "none"),
            ("Dir::State::lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::State::extended_states", "extended_states"),
            ("Dir::Cache", "cache"),
        ] {
            command.arg(format!("-o={option}={}", apt.join(place).display()));
        }
        command.args(["-o=Debug::NoLocking=true", "-o=Acquire::Languages=none"]);
        command.args(["-qq", "--yes"]).args(arguments);
        output_of(command.args(packages).current_dir(&archives))
    };
    apt_get(&["update", "--error-on=any"], &[])?;
    let fetch = ["install", "--download-only", "--no-install-recommends"];
    apt_get(&[&fetch[..], &["--target-release=sid"]].concat(), RUNTIME)?;
    apt_get(&["download"], DEVELOPMENT)?;

    let mut packages = Vec::new();
    for entry in fs::read_dir(&archives)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            packages.push(path);
        }
    }
    Ok(packages)
}

/// Where this machine gets Debian's own packages.
fn mirror() -> Result<String> {
    let first = || {
        let mut targets = Command::new("apt-get");
        targets.args(["indextargets", "--format=$(REPO_URI)"]);
        let listed = output_of(targets.args(["Origin: Debian", "Label: Debian"])).ok()?;
        listed.lines().next().map(String::from)
    };
    // apt knows a source's origin only once it has read its lists.
    let mirror = first().or_else(|| {
        update_lists();
        first()
    });
    mirror.context("apt's sources name no Debian mirror")
}
