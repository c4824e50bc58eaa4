//! Where things are kept, and how a folder is filled exactly once.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The top of the repository.
pub fn workspace_root() -> &'static Path {
    let devkit = Path::new(env!("CARGO_MANIFEST_DIR"));
    devkit.ancestors().nth(2).expect("devkit is in crates/")
}

/// `CARGO_TARGET_DIR`, or `target` in the repository.
pub fn target_dir() -> PathBuf {
    workspace_root().join(path_variable("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A file that rocprofv3 or rocprof wrote on hardware, if the samples are beside the repository. They are
/// no part of it, so without them this says that the test is skipped.
pub fn rocprof_sample(name: &str) -> Option<PathBuf> {
    let folder = workspace_root().join("../shared/samples/rocprofv3");
    let path = Some(folder.join(name)).filter(|path| path.exists());
    if path.is_none() {
        crate::say(format_args!("skipped: there is no sample {name}"));
    }
    path
}

/// Looks a program up on the `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let runnable = |meta: fs::Metadata| meta.is_file() && meta.permissions().mode() & 0o111 != 0;
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(name))
        .find(|path| path.metadata().is_ok_and(runnable))
}

pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.into())
}

/// Holds downloads, which outlive `cargo clean` and serve every checkout.
pub(crate) fn cache_dir() -> Result<PathBuf> {
    let base = path_variable("XDG_CACHE_HOME")
        .or_else(|| Some(path_variable("HOME")?.join(".cache")))
        .context("there is no folder to install into\nhelp: set HOME or XDG_CACHE_HOME")?;
    Ok(std::path::absolute(base)?.join("wavetap"))
}

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Waits for other threads and processes that lock `path`. Dropping the file unlocks it.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let acquire = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::create(path)?;
        file.lock().map(|()| file)
    };
    acquire().with_context(|| format!("cannot lock {}", path.display()))
}

/// As [`fill_once`], for work that a mirror can fail for a moment.
pub(crate) fn download_once(dir: &Path, proof: &str, fill: impl Fn() -> Result<()>) -> Result<()> {
    fill_once(dir, proof, &fill).or_else(|error| {
        crate::say(format_args!("{error:#}\ntrying once more"));
        std::thread::sleep(std::time::Duration::from_secs(10));
        fill_once(dir, proof, &fill)
    })
}

/// Calls `fill` to create `dir`, unless an earlier call finished and `proof` is still inside it.
///
/// Environments record their own path, so they cannot be built aside and renamed. A marker beside
/// `dir` exists for as long as the work is unfinished instead, and an interrupted attempt is
/// thrown away.
pub(crate) fn fill_once(dir: &Path, proof: &str, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let _lock = lock(&dir.with_added_extension("lock"))?;
    let unfinished = dir.with_added_extension("unfinished");
    if dir.join(proof).exists() && !unfinished.exists() {
        return Ok(());
    }
    File::create(&unfinished)?;
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("cannot remove {}", dir.display()))?;
    }
    fill()?;
    Ok(fs::remove_file(unfinished)?)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn write(dir: &Path, name: &str) -> Result<()> {
        fs::create_dir_all(dir)?;
        Ok(fs::write(dir.join(name), "")?)
    }

    #[test]
    fn parallel_callers_fill_once() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().join("tool-1.2");
        let fills = AtomicU32::new(0);
        let fill = || {
            fills.fetch_add(1, Ordering::Relaxed);
            write(&dir, "tool")
        };
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| fill_once(&dir, "tool", fill).unwrap());
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn an_interrupted_fill_starts_over() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().join("tool-1.2");
        let interrupted = fill_once(&dir, "tool", || {
            write(&dir, "tool")?;
            write(&dir, "debris")?;
            anyhow::bail!("interrupted")
        });
        assert!(interrupted.is_err());
        fill_once(&dir, "tool", || write(&dir, "tool")).unwrap();
        assert!(dir.join("tool").exists());
        assert!(!dir.join("debris").exists());
    }
}
