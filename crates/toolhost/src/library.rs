//! Checks and loads a tool's library.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use wavetap_wire::tool::Stage;

use crate::Refusal;
use crate::tool::{AttachResult, Configure, ConfigureResult};

pub struct Library {
    pub path: PathBuf,
    /// The same for every path that leads to one library.
    pub handle: usize,
    pub configure: Configure<ConfigureResult>,
    pub configure_attach: Option<Configure<AttachResult>>,
}

/// Refuses a tool that calls rocprofiler-sdk, before any of its code has run.
///
/// The loader cannot be the judge: it would name only the SDK's file, or would load an installed SDK
/// that nothing drives. A file that cannot be read here is left to it.
pub fn vet(path: &Path) -> Result<(), Refusal> {
    let file = if path.as_os_str().as_bytes().contains(&b'/') {
        File::open(path).ok()
    } else {
        let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = std::env::split_paths(&folders).filter(|folder| folder != Path::new(""));
        folders
            .map(|folder| File::open(folder.join(path)))
            .find_map(Result::ok)
    };
    match file.and_then(sdk_imports).filter(|names| !names.is_empty()) {
        Some(names) => Err(needs_sdk(path, &names.join(", "))),
        None => Ok(()),
    }
}

fn needs_sdk(path: &Path, names: &str) -> Refusal {
    let text = format!(
        "the tool {path:?} needs functions of rocprofiler-sdk that wavetap lacks: {names}\n\
         help: a tool gets only its own callbacks; for records, use the API in wavetap/wavetap.h"
    );
    Refusal(Stage::Unsupported, text)
}

fn sdk_imports(file: File) -> Option<Vec<String>> {
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
    let imports = elf
        .dynamic_symbols()
        .filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    let names = imports.filter_map(|symbol| symbol.name().ok());
    Some(
        names
            .filter(|name| name.starts_with("rocprofiler_"))
            .take(20)
            .map(String::from)
            .collect(),
    )
}

pub fn load(path: &Path) -> Result<Library, Refusal> {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    // SAFETY: the user asked for this library's code to run here. It is never unloaded.
    let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) };
    if handle.is_null() {
        // SAFETY: after a failure, `dlerror` gives this thread a C string.
        let reason = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
        return Err(match reason.split_once("undefined symbol: ") {
            Some((_, name)) if name.starts_with("rocprofiler_") => needs_sdk(path, name),
            _ => Refusal(
                Stage::Failed,
                format!(
                    "it cannot load the tool {path:?}: {reason}\nhelp: give the path as the process sees it, best an absolute one"
                ),
            ),
        });
    }
    vet(&found_at(handle))?;
    // SAFETY: the handle is open, and each name is a C string.
    let [configure, configure_attach] = [c"rocprofiler_configure", c"rocprofiler_configure_attach"]
        .map(|name| unsafe { libc::dlsym(handle, name.as_ptr()) });
    // SAFETY: rocprofiler-sdk's ABI gives the two functions these types, and null is `None`.
    let (configure, configure_attach) = unsafe {
        (
            std::mem::transmute::<*mut c_void, Option<Configure<ConfigureResult>>>(configure),
            std::mem::transmute::<*mut c_void, Option<Configure<AttachResult>>>(configure_attach),
        )
    };
    let configure = configure.ok_or_else(|| {
        let text = format!("the tool {path:?} does not export rocprofiler_configure\nhelp: define it with C linkage");
        Refusal(Stage::Unsupported, text)
    })?;
    Ok(Library {
        path: path.into(),
        handle: handle as usize,
        configure,
        configure_attach,
    })
}

/// The file that the loader's search led to.
fn found_at(handle: *mut c_void) -> PathBuf {
    /// The public start of glibc's `link_map`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is open, and this request stores one pointer.
    if unsafe { libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) } != 0 {
        return PathBuf::new();
    }
    // SAFETY: the map and its name last as long as the library.
    OsStr::from_bytes(unsafe { CStr::from_ptr((*map).name) }.to_bytes()).into()
}
