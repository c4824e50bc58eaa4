//! Packages from another Debian suite, unpacked into a folder. The system is not touched.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{install_missing, output_of, update_lists};
use crate::paths::{cache_dir, download_once};
use crate::{or_panic, say};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Gives the folder that holds the package's `usr`. What it depends on is not fetched.
pub fn debian_package(suite: &str, package: &str) -> PathBuf {
    let unpack = || {
        let root = cache_dir()?.join(format!("{suite}-{package}"));
        download_once(&root, "usr", || {
            say(format_args!("unpacking {package} from Debian {suite}"));
            let apt = PrivateApt::new(&root.join("apt"), &[suite])?;
            apt.get(&["download"], &[package])?;
            for file in apt.downloads()? {
                output_of(
                    Command::new("dpkg-deb")
                        .arg("--extract")
                        .arg(file)
                        .arg(&root),
                )?;
            }
            Ok(fs::remove_dir_all(apt.0)?)
        })?;
        anyhow::Ok(root)
    };
    or_panic(unpack().with_context(|| format!("cannot unpack {package} from Debian {suite}")))
}

/// In a [`Tree`], lists each package and its version, since sid and experimental change without notice.
pub(crate) const MANIFEST: &str = "versions";

/// Packages that are unpacked together, with the C library that they need.
pub(crate) struct Tree {
    /// In the cache folder.
    pub folder: &'static str,
    pub description: &'static str,
    /// A package comes from the first, unless it is named as `PACKAGE/SUITE`.
    pub suites: &'static [&'static str],
    /// Unpacked with all that they depend on.
    pub whole: &'static [&'static str],
    pub alone: &'static [&'static str],
}

impl Tree {
    /// Gives the folder that holds `usr` and the [`MANIFEST`].
    pub fn unpack(&self) -> Result<PathBuf> {
        let root = cache_dir()?.join(self.folder);
        download_once(&root, MANIFEST, || {
            let (what, place) = (self.description, root.display());
            say(format_args!("unpacking {what} into {place}"));
            let apt = root.join("apt");
            let mut versions = Vec::new();
            for package in self.download(&apt)? {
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
        })?;
        Ok(root.canonicalize()?)
    }

    /// Gives the package files, which are in `folder`.
    fn download(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let apt = PrivateApt::new(folder, self.suites)?;
        let release = format!("--target-release={}", self.suites[0]);
        let fetch = ["install", "--download-only", "--no-install-recommends"];
        apt.get(&[&fetch[..], &[&release]].concat(), self.whole)?;
        if !self.alone.is_empty() {
            apt.get(&["download"], self.alone)?;
        }
        apt.downloads()
    }
}

/// An apt with its own sources, lists and status, all in one folder.
struct PrivateApt(PathBuf);

impl PrivateApt {
    /// Fetches the lists of these suites.
    pub fn new(folder: &Path, suites: &[&str]) -> Result<Self> {
        install_missing(&["debian-archive-keyring"])?;
        let apt = Self(folder.into());
        fs::create_dir_all(apt.archives().join("partial"))?;
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::write(folder.join("status"), "")?;
        let mirror = mirror()?;
        let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(
            folder.join("sources.list"),
            suites.iter().map(source).collect::<String>(),
        )?;
        apt.get(&["update", "--error-on=any"], &[])?;
        Ok(apt)
    }

    pub fn get(&self, arguments: &[&str], packages: &[&str]) -> Result<String> {
        let mut command = Command::new("apt-get");
        for (option, place) in [
            ("Dir::Etc::sourcelist", "sources.list"),
            ("Dir::Etc::sourceparts", "none"),
            ("Dir::State::lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::State::extended_states", "extended_states"),
            ("Dir::Cache", "cache"),
        ] {
            command.arg(format!("-o={option}={}", self.0.join(place).display()));
        }
        command.args(["-o=Debug::NoLocking=true", "-o=Acquire::Languages=none"]);
        command.args(["-qq", "--yes"]).args(arguments);
        output_of(command.args(packages).current_dir(self.archives()))
    }

    /// The package files fetched so far.
    pub fn downloads(&self) -> Result<Vec<PathBuf>> {
        let mut packages = Vec::new();
        for entry in fs::read_dir(self.archives())? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                packages.push(path);
            }
        }
        Ok(packages)
    }

    fn archives(&self) -> PathBuf {
        self.0.join("cache/archives")
    }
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
