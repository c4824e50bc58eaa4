//! Opens a file that a traced process names, without leaving that process's own root.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{self, fstatfs};

/// Reading a file of the kernel's can block, or have effects.
const KERNEL_FILE_SYSTEMS: [statfs::FsType; 5] = [
    statfs::PROC_SUPER_MAGIC,
    statfs::SYSFS_MAGIC,
    statfs::DEBUGFS_MAGIC,
    statfs::TRACEFS_MAGIC,
    statfs::SECURITYFS_MAGIC,
];

pub struct Root(OwnedFd);

impl Root {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::at(&format!("/proc/{pid}/root"))
    }

    fn at(folder: &str) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Ok(Self(open(folder, flags, Mode::empty())?))
    }

    /// The kernel lists a mapping under a path with no link and no `..`, so neither is followed.
    pub fn open(&self, path: &[u8]) -> io::Result<File> {
        let refusal = || io::Error::other("it is no ordinary file");
        let mut found = self.0.try_clone()?;
        for name in path.split(|&byte| byte == b'/') {
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            found = match name {
                b"" => continue,
                b".." => return Err(refusal()),
                _ => openat(&found, name, flags, Mode::empty())?,
            };
        }
        // Only now is it really opened: to open a device or a pipe has effects too.
        let system = fstatfs(&found)?.filesystem_type();
        let found = File::from(found);
        if !found.metadata()?.is_file() || KERNEL_FILE_SYSTEMS.contains(&system) {
            return Err(refusal());
        }
        File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))
    }
}

#[test]
fn only_ordinary_files_inside_the_root_open() {
    use std::os::unix::fs::symlink;

    let outer = tempfile::tempdir().unwrap();
    let inner = outer.path().join("root");
    std::fs::create_dir_all(inner.join("lib")).unwrap();
    std::fs::write(outer.path().join("outside"), "outside").unwrap();
    std::fs::write(inner.join("lib/inside"), "inside").unwrap();
    symlink(outer.path().join("outside"), inner.join("link")).unwrap();
    symlink(outer.path(), inner.join("folder")).unwrap();
    nix::unistd::mkfifo(&inner.join("pipe"), Mode::S_IRWXU).unwrap();

    let root = Root::at(inner.to_str().unwrap()).unwrap();
    let read = |path: &str| io::read_to_string(root.open(path.as_bytes())?);
    assert_eq!(read("/lib/inside").unwrap(), "inside");
    let absolute = outer.path().join("outside");
    for path in [
        "/../outside",
        "/link",
        "/folder/outside",
        "/pipe",
        "/lib",
        "",
    ] {
        assert!(read(path).is_err(), "{path}");
    }
    assert!(read(absolute.to_str().unwrap()).is_err());
    assert!(Root::at("/proc/self").unwrap().open(b"/status").is_err());
}
