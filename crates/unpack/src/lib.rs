//! Writes a carried library to a folder that only this user can change.

use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// No folder could take the library.
#[derive(Debug, thiserror::Error)]
pub struct UnpackError {
    pub library: &'static str,
    pub tried: Vec<(PathBuf, Unfit)>,
}

impl fmt::Display for UnpackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "found no folder to unpack {} into", self.library)?;
        for (place, reason) in &self.tried {
            writeln!(f, "  {}: {reason}", place.display())?;
        }
        f.write_str("help: set XDG_CACHE_HOME to a folder of yours from which programs may run")
    }
}

/// Why one folder could not take the library.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign")]
    Name,
    #[error("another user could change {}", .0.display())]
    Shared(PathBuf),
    #[error("its file system is mounted noexec")]
    NoExec,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The folders to try, best first.
fn places() -> Vec<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute())
    };
    let home_cache = variable("HOME").map(|home| home.join(".cache"));
    let own = [
        variable("XDG_CACHE_HOME").or(home_cache),
        variable("XDG_RUNTIME_DIR"),
    ];
    let shared = variable("TMPDIR").into_iter();
    let shared = shared.chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    (own.into_iter().flatten().map(|dir| dir.join("wavetap")))
        .chain(shared.map(|dir| dir.join(format!("wavetap-{}", geteuid()))))
        .collect()
}

pub struct File {
    pub name: &'static str,
    /// Of the bytes, so a copy under this hash never needs reading or replacing.
    pub hash: &'static str,
    pub bytes: &'static [u8],
}

impl File {
    /// Returns the path of a copy that is fit for `LD_PRELOAD`, and that no other user can change.
    ///
    /// The first call writes it to the user's cache folder, or failing that to a runtime or
    /// temporary one. The copy stays, since a program's descendants may load it much later.
    pub fn unpack(&self) -> Result<PathBuf, UnpackError> {
        self.unpack_into_first_of(places())
    }

    fn unpack_into_first_of(&self, places: Vec<PathBuf>) -> Result<PathBuf, UnpackError> {
        let mut tried = Vec::new();
        for place in places {
            match self.unpack_into(&place) {
                Ok(path) => return Ok(path),
                Err(reason) => tried.push((place, reason)),
            }
        }
        Err(UnpackError {
            library: self.name,
            tried,
        })
    }

    fn unpack_into(&self, place: &Path) -> Result<PathBuf, Unfit> {
        let dir = private_dir(&place.join("lib").join(self.hash))?;
        let path = dir.join(self.name);
        if self.is_at(&path) {
            return Ok(path);
        }
        let mut draft = tempfile::NamedTempFile::new_in(&dir)?;
        draft.write_all(self.bytes)?;
        draft.as_file().sync_all()?;
        // The loser of a race keeps the winner's copy. On NFS, replacing it would crash the
        // programs on other hosts that have it mapped.
        if let Err(refused) = draft.persist_noclobber(&path)
            && !self.is_at(&path)
        {
            refused.file.persist(&path).map_err(io::Error::from)?;
        }
        Ok(path)
    }

    fn is_at(&self, path: &Path) -> bool {
        let whole = |meta: &Metadata| meta.is_file() && meta.len() == self.bytes.len() as u64;
        fs::symlink_metadata(path).is_ok_and(|meta| whole(&meta) && is_private(&meta))
    }
}

/// Creates `dir` if need be, and returns its path without links.
///
/// The part that exists is checked first, so that nothing is left in a place that is then refused,
/// such as another user's home under `sudo`.
fn private_dir(dir: &Path) -> Result<PathBuf, Unfit> {
    check_name(dir)?;
    if let Some(existing) = dir.ancestors().find_map(|dir| dir.canonicalize().ok()) {
        check_place(&existing)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let dir = dir.canonicalize()?;
    check_place(&dir)?;
    if !is_private(&fs::symlink_metadata(&dir)?) {
        return Err(Unfit::Shared(dir));
    }
    Ok(dir)
}

fn check_name(dir: &Path) -> Result<(), Unfit> {
    let special = |byte: &u8| byte.is_ascii_whitespace() || b":$".contains(byte);
    if dir.as_os_str().as_bytes().iter().any(special) {
        return Err(Unfit::Name);
    }
    Ok(())
}

/// `dir` has no links in it. Whoever can rename an ancestor could swap all that is below it.
fn check_place(dir: &Path) -> Result<(), Unfit> {
    check_name(dir)?;
    // In a user namespace, the host's root goes by another number.
    let trusted = [0, geteuid().as_raw(), fs::metadata("/")?.uid()];
    for ancestor in dir.ancestors() {
        let meta = fs::symlink_metadata(ancestor)?;
        let open = meta.mode() & WRITABLE_BY_OTHERS != 0 && meta.mode() & STICKY == 0;
        if open || !trusted.contains(&meta.uid()) {
            return Err(Unfit::Shared(ancestor.into()));
        }
    }
    let mount = statvfs(dir).map_err(io::Error::from)?;
    if mount.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(Unfit::NoExec);
    }
    Ok(())
}

fn is_private(meta: &Metadata) -> bool {
    meta.uid() == geteuid().as_raw() && meta.mode() & WRITABLE_BY_OTHERS == 0
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, chown, symlink};
    use std::sync::Barrier;

    use super::*;

    const FILE: File = File {
        name: "libx.so",
        hash: "0123",
        bytes: &[7; 100_000],
    };

    fn scratch() -> tempfile::TempDir {
        let private = fs::Permissions::from_mode(0o700);
        tempfile::Builder::new()
            .permissions(private)
            .tempdir()
            .unwrap()
    }

    #[test]
    fn concurrent_starts_share_one_whole_copy() {
        let temp = scratch();
        let start = Barrier::new(64);
        let unpack = || {
            start.wait();
            let path = FILE.unpack_into(temp.path()).unwrap();
            assert!(fs::read(&path).unwrap() == FILE.bytes);
            path.metadata().unwrap().ino()
        };
        let inodes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..64).map(|_| scope.spawn(unpack)).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        assert_eq!(inodes, [inodes[0]; 64]);
        assert_eq!(
            fs::read_dir(temp.path().join("lib/0123")).unwrap().count(),
            1
        );
    }

    #[test]
    fn a_cut_copy_is_replaced() {
        let temp = scratch();
        let path = FILE.unpack_into(temp.path()).unwrap();
        fs::write(&path, "cut").unwrap();
        assert!(fs::read(FILE.unpack_into(temp.path()).unwrap()).unwrap() == FILE.bytes);
    }

    #[test]
    fn unfit_places_are_passed_over_and_left_untouched() {
        let temp = scratch();
        let root = temp.path().canonicalize().unwrap();
        let [spaced, link, open, file, good] =
            ["my home", "link", "open", "file", "good"].map(|name| root.join(name));
        fs::create_dir(&spaced).unwrap();
        symlink(&spaced, &link).unwrap();
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(&file, "").unwrap();
        let mut places = vec![root.join("a:b"), link, open.join("cache"), file];

        let error = FILE.unpack_into_first_of(places.clone()).unwrap_err();
        let reasons: Vec<_> = error.tried.iter().map(|(_, reason)| reason).collect();
        let expected = matches!(
            reasons[..],
            [Unfit::Name, Unfit::Name, Unfit::Shared(dir), Unfit::Io(_)] if *dir == open
        );
        assert!(expected, "{error}");

        places.push(good.clone());
        assert_eq!(
            FILE.unpack_into_first_of(places).unwrap(),
            good.join("lib/0123/libx.so")
        );
        for untouched in [spaced, open] {
            assert_eq!(fs::read_dir(untouched).unwrap().count(), 0);
        }
    }

    #[test]
    fn another_users_folder_is_refused() {
        let temp = scratch();
        FILE.unpack_into(temp.path()).unwrap();
        if chown(temp.path().join("lib"), Some(geteuid().as_raw() + 1), None).is_err() {
            return eprintln!("skipped: giving a folder away needs root");
        }
        assert!(matches!(
            FILE.unpack_into(temp.path()),
            Err(Unfit::Shared(_))
        ));
    }
}
