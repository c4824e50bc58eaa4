//! Loading a ROCAttach library, and the environment that configures it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, bail};
use wavetap_embed::Library;

pub type Variables = Vec<(&'static str, OsString)>;

pub struct RocAttach {
    pub path: PathBuf,
    /// Each takes a pid, and returns 0 for success.
    pub attach: extern "C" fn(c_int) -> c_uint,
    pub detach: extern "C" fn(c_int) -> c_uint,
}

impl RocAttach {
    /// Sets `variables`, then loads the library at `path`, or wavetap's own. With `tree`, its
    /// functions are those that take descendants too. Call it once, before any thread is started.
    pub fn load(path: Option<PathBuf>, tree: bool, variables: Variables) -> anyhow::Result<Self> {
        for (name, value) in variables {
            // SAFETY: these commands have no thread but this one until the library attaches.
            unsafe { std::env::set_var(name, value) };
        }
        let path = match path {
            Some(path) => path,
            None => Library::RocAttach.unpack()?,
        };
        let name = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the library is ours, or the user asked for its code to run here. It is never unloaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` gives this thread a C string.
            let reason = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            bail!(
                "cannot load {path:?}: {reason}\nhelp: leave out --attach-library and ROCPROF_ATTACH_LIBRARY to use wavetap's own"
            );
        }
        let function = |verb: &str| {
            let name = CString::new(format!(
                "rocattach_{verb}{}",
                if tree { "_tree" } else { "" }
            ))?;
            // SAFETY: the handle is open. The ABI gives the function this type, and null is `None`.
            let function = unsafe {
                std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_int) -> c_uint>>(
                    libc::dlsym(handle, name.as_ptr()),
                )
            };
            function.with_context(|| {
                format!("{path:?} does not export {name:?}\nhelp: name a ROCAttach library")
            })
        };
        Ok(Self {
            attach: function("attach")?,
            detach: function("detach")?,
            path,
        })
    }
}
