//! Serves the device files and the topology from memory.
//!
//! Each is an anonymous file, and libc is given that file's name in `/proc` in place of the path.
//! So flags, modes and streams all work as usual, and nothing is written to a disk.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use libc::{FILE, mode_t};

use super::{fail, guarded, open_driver};
use crate::config::Config;
use crate::os::{self, Errno};
use crate::topology::{self, Entry, Topology};

const KFD: &str = "/dev/kfd";
const RENDER_NODE: &str = "/dev/dri/renderD";
/// A name in `/proc` is a link, which has to be followed to get to our file.
const NO_FOLLOW: c_int = libc::AT_SYMLINK_NOFOLLOW;
const NO_FILE: *mut FILE = std::ptr::null_mut();

hooks! {
    fn open(path: *const c_char, flags: c_int, mode: mode_t) -> c_int =
        |next| opened(path, -1, |path| next(path, flags, mode));
    fn open64(path: *const c_char, flags: c_int, mode: mode_t) -> c_int =
        |next| opened(path, -1, |path| next(path, flags, mode));
    fn __open_2(path: *const c_char, flags: c_int) -> c_int =
        |next| opened(path, -1, |path| next(path, flags));
    fn __open64_2(path: *const c_char, flags: c_int) -> c_int =
        |next| opened(path, -1, |path| next(path, flags));
    fn openat(at: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int =
        |next| opened(path, -1, |path| next(at, path, flags, mode));
    fn openat64(at: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int =
        |next| opened(path, -1, |path| next(at, path, flags, mode));
    fn __openat_2(at: c_int, path: *const c_char, flags: c_int) -> c_int =
        |next| opened(path, -1, |path| next(at, path, flags));
    fn __openat64_2(at: c_int, path: *const c_char, flags: c_int) -> c_int =
        |next| opened(path, -1, |path| next(at, path, flags));
    fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE =
        |next| opened(path, NO_FILE, |path| next(path, mode));
    fn fopen64(path: *const c_char, mode: *const c_char) -> *mut FILE =
        |next| opened(path, NO_FILE, |path| next(path, mode));
    fn access(path: *const c_char, mode: c_int) -> c_int =
        |next| examined(path, 0, |path, _| next(path, mode));
    fn faccessat(at: c_int, path: *const c_char, mode: c_int, flags: c_int) -> c_int =
        |next| examined(path, flags, |path, flags| next(at, path, mode, flags));
    fn stat(path: *const c_char, out: *mut c_void) -> c_int =
        |next| examined(path, 0, |path, _| next(path, out));
    fn stat64(path: *const c_char, out: *mut c_void) -> c_int =
        |next| examined(path, 0, |path, _| next(path, out));
    fn lstat(path: *const c_char, out: *mut c_void) -> c_int =
        |next| examined(path, NO_FOLLOW, |path, flags| {
            if flags == 0 { stat(path, out) } else { next(path, out) }
        });
    fn lstat64(path: *const c_char, out: *mut c_void) -> c_int =
        |next| examined(path, NO_FOLLOW, |path, flags| {
            if flags == 0 { stat64(path, out) } else { next(path, out) }
        });
    fn fstatat(at: c_int, path: *const c_char, out: *mut c_void, flags: c_int) -> c_int =
        |next| examined(path, flags, |path, flags| next(at, path, out, flags));
    fn fstatat64(at: c_int, path: *const c_char, out: *mut c_void, flags: c_int) -> c_int =
        |next| examined(path, flags, |path, flags| next(at, path, out, flags));
    fn statx(at: c_int, path: *const c_char, flags: c_int, mask: u32, out: *mut c_void) -> c_int =
        |next| examined(path, flags, |path, flags| next(at, path, flags, mask, out));
}

/// What stands at one of our paths.
pub enum Node {
    File(File),
    /// Its names, each with whether it is a folder itself.
    Folder(Vec<(String, bool)>),
}

/// Returns `None` for a path that is not ours.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn find(path: *const c_char) -> Option<Result<Node, Errno>> {
    // SAFETY: the caller's promise.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    let mut roots = [KFD, RENDER_NODE].into_iter().chain(topology::ROOTS);
    let root = roots.find(|root| path.to_bytes().starts_with(root.as_bytes()))?;
    let rest = &path.to_str().ok()?[root.len()..];
    guarded(|| {
        let config = Config::get()?;
        match root {
            KFD => rest.is_empty().then(|| device(config)),
            RENDER_NODE => {
                let ours = config
                    .gpus()
                    .any(|gpu| rest.parse() == Ok(gpu.render_minor()));
                ours.then(|| device(config))
            }
            _ => (rest.is_empty() || rest.starts_with('/')).then(|| described(config, rest)),
        }
    })
}

/// All the device files are the one file that holds the GPUs' memory.
fn device(config: &'static Config) -> Result<Node, Errno> {
    Ok(Node::File(open_driver(config)?.memory.file().try_clone()?))
}

fn described(config: &Config, path: &str) -> Result<Node, Errno> {
    match Topology::new(config)
        .find(path)
        .ok_or(Errno(libc::ENOENT))?
    {
        Entry::File(text) => {
            let mut file = os::memory_file(c"wavetap-topology")?;
            file.write_all(text.as_bytes())?;
            Ok(Node::File(file))
        }
        Entry::Folder(names) => Ok(Node::Folder(
            names
                .into_iter()
                .map(|(name, folder)| (name.into(), folder))
                .collect(),
        )),
    }
}

/// Calls a function that opens `path`. Our folders have no descriptor: only `opendir` opens them.
///
/// # Safety
///
/// `path` must be null or a C string.
unsafe fn opened<T>(path: *const c_char, failure: T, call: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: the caller's promise.
    match unsafe { find(path) } {
        None => call(path),
        Some(Ok(Node::File(file))) => call(name_of(&file).as_ptr()),
        Some(Ok(Node::Folder(_))) => fail(Errno(libc::EOPNOTSUPP), failure),
        Some(Err(errno)) => fail(errno, failure),
    }
}

/// Calls a function that asks what is at `path`. Any folder can answer for ours.
///
/// # Safety
///
/// `path` must be null or a C string.
unsafe fn examined(
    path: *const c_char,
    flags: c_int,
    call: impl FnOnce(*const c_char, c_int) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { find(path) } {
        None => call(path, flags),
        Some(Ok(Node::File(file))) => call(name_of(&file).as_ptr(), flags & !NO_FOLLOW),
        Some(Ok(Node::Folder(_))) => call(c"/".as_ptr(), flags),
        Some(Err(errno)) => fail(errno, -1),
    }
}

fn name_of(file: &File) -> CString {
    CString::new(format!("/proc/thread-self/fd/{}", file.as_raw_fd())).unwrap_or_default()
}
