//! Single packages from another Debian suite, unpacked into a folder. The system is not touched.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{install_missing, output_of, update_lists};
use crate::paths::{cache_dir, fill_once};
use crate::{or_panic, say};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Gives the folder that holds the package's `usr`. What it depends on is not fetched.
pub fn debian_package(suite: &str, package: &str) -> PathBuf {
    let unpack = || {
        let root = cache_dir()?.join(format!("{suite}-{package}"));
        fill_once(&root, "usr", || {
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

/// An apt with its own sources, lists and status, all in one folder.
pub(crate) struct PrivateApt(PathBuf);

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
