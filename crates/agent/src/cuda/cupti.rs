//! The CUPTI library: finding it, and calling it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use super::records::{self, KNOWN_VERSIONS};

pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const u8);
pub type Request = unsafe extern "C" fn(*mut *mut u64, *mut usize, *mut usize);
pub type Complete = extern "C" fn(*mut c_void, u32, *mut u64, usize, usize);

/// Makes a structure with the address of each function, all of which return a status.
macro_rules! functions {
    ($name:ident { $($function:ident($($type:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $name { $($function: unsafe extern "C" fn($($type),*) -> u32,)* }

        impl $name {
            /// Fails with the name of one that `find` lacks.
            ///
            /// # Safety
            /// What it finds must be the functions of these names, in a library that stays loaded.
            unsafe fn bind(find: impl Fn(&CStr) -> Option<usize>) -> Result<Self, &'static str> {
                Ok(Self { $($function: {
                    let name = CString::new(stringify!($function)).unwrap_or_default();
                    let address = find(&name).ok_or(stringify!($function))?;
                    // SAFETY: the signature is the header's.
                    unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> u32>(address) }
                },)* })
            }
        }
    };
}
pub(super) use functions;

functions!(Cupti {
    cuptiGetResultString(u32, &mut *const c_char);
    cuptiGetCallbackName(u32, u32, &mut *const c_char);
    cuptiSubscribe(&mut usize, Callback, *mut c_void);
    cuptiUnsubscribe(usize);
    cuptiEnableCallback(u32, usize, u32, u32);
    cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
    cuptiActivityRegisterCallbacks(Request, Complete);
    cuptiActivityEnable(u32);
    cuptiActivityEnableAndDump(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*const u8, usize, &mut *const u8);
    cuptiActivityGetNumDroppedRecords(*mut c_void, u32, &mut usize);
    cuptiFinalize();
});

functions!(Versioned { cuptiGetVersion(&mut u32); });

/// With the loader's handle of it. It is never unloaded, and a forked child rightly inherits it.
static LOADED: OnceLock<(Cupti, usize)> = OnceLock::new();

/// The right to CUPTI, which one client in a process has at a time.
pub struct Subscriber(usize);

impl Cupti {
    /// `driver` is the CUDA version of the driver, such as 13. An error is for the user.
    pub fn load(driver: u32) -> Result<&'static Self, String> {
        if let Some((cupti, _)) = LOADED.get() {
            return Ok(cupti);
        }
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let mut files = Vec::from_iter(
            (maps.lines()).filter_map(|line| Some(Path::new(&line[line.find('/')?..]))),
        );
        files.dedup();
        let home = ["CUDA_HOME", "CUDA_PATH"].map(std::env::var_os);
        let (wanted, paths) = candidates(&files, home.iter().flatten().map(Path::new), driver);
        let (path, handle) = (paths.iter().find_map(|path| Some((path, open(path)?)))).ok_or(format!(
            "libcupti.so.{wanted} was not found\nhelp: install it with the CUDA toolkit, or in the program's Python environment with `pip install nvidia-cuda-cupti{}`, and try again",
            if wanted < 13 { "-cu12" } else { "" }
        ))?;
        let path = path.display();
        let lacks = |name| format!("{path} lacks {name}");
        // SAFETY: the library is CUPTI, and is never closed.
        let versioned = unsafe { Versioned::bind(|name| symbol(handle, name)) }.map_err(lacks)?;
        let mut version = 0;
        // SAFETY: it only stores the number.
        unsafe { (versioned.cuptiGetVersion)(&mut version) };
        if !KNOWN_VERSIONS.iter().any(|known| known.contains(&version)) {
            return Err(format!(
                "{path} is CUPTI version {version}, whose records this wavetap does not know\nhelp: it knows those of CUDA 12.0 to 13.5"
            ));
        }
        // SAFETY: as above.
        let cupti = unsafe { Self::bind(|name| symbol(handle, name)) }.map_err(lacks)?;
        Ok(&LOADED.get_or_init(|| (cupti, handle)).0)
    }

    /// The address of any of its functions, once it is loaded.
    pub fn address(name: &CStr) -> Option<usize> {
        symbol(LOADED.get()?.1, name)
    }

    fn check(&self, status: u32) -> Result<(), String> {
        match status {
            0 => Ok(()),
            records::TAKEN => Err("another CUPTI client has the process, such as Nsight or torch.profiler, which stays even after it has stopped\nhelp: run the program without it; TEARDOWN_CUPTI=1 makes torch.profiler let go".into()),
            _ => {
                let mut name = c"an unknown error".as_ptr();
                // SAFETY: it stores a pointer to a constant string, or fails.
                unsafe { (self.cuptiGetResultString)(status, &mut name) };
                let name = text(name as usize).to_string_lossy();
                Err(format!("CUPTI refused to start, with {name}"))
            }
        }
    }

    pub fn function_name(&self, domain: u32, id: u32) -> Option<&'static str> {
        let mut name = ptr::null();
        // SAFETY: it stores a pointer to a constant string, or fails.
        let status = unsafe { (self.cuptiGetCallbackName)(domain, id, &mut name) };
        let name = text(name as usize).to_str().ok()?;
        (status == 0 && !name.is_empty()).then_some(name)
    }

    pub fn subscribe(&self, callback: Callback) -> Result<Subscriber, String> {
        let mut handle = 0;
        // SAFETY: the callback is in the agent, which is never unloaded.
        self.check(unsafe { (self.cuptiSubscribe)(&mut handle, callback, ptr::null_mut()) })?;
        Ok(Subscriber(handle))
    }

    pub fn unsubscribe(&self, subscriber: Subscriber) {
        // SAFETY: the handle is CUPTI's own, and is not used again.
        unsafe { (self.cuptiUnsubscribe)(subscriber.0) };
    }

    pub fn hear(&self, subscriber: &Subscriber, domain: u32, id: u32) {
        // SAFETY: the handle is CUPTI's own, and it checks the rest.
        unsafe { (self.cuptiEnableCallback)(1, subscriber.0, domain, id) };
    }

    /// Asks for every kind of record that is ever read. [`super::leaving`] says why none is left out.
    pub fn collect(
        &self,
        clock: extern "C" fn() -> u64,
        request: Request,
        complete: Complete,
    ) -> Result<(), String> {
        use records::{CONTEXT, COPY, FILL, KERNEL, MEMORY, PEER_COPY};
        // SAFETY: the callbacks are in the agent, which is never unloaded.
        unsafe {
            self.check((self.cuptiActivityRegisterTimestampCallback)(clock))?;
            self.check((self.cuptiActivityRegisterCallbacks)(request, complete))?;
            self.check((self.cuptiActivityEnableAndDump)(CONTEXT))?;
            for kind in [KERNEL, COPY, PEER_COPY, FILL, MEMORY] {
                self.check((self.cuptiActivityEnable)(kind))?;
            }
        }
        Ok(())
    }

    /// Has the buffers handed over whose work is done, or if `forced` all of them.
    /// Gives the number of records that CUPTI has dropped since the last call.
    pub fn flush(&self, forced: bool) -> u64 {
        let mut dropped = 0;
        // SAFETY: neither call has a precondition.
        unsafe {
            (self.cuptiActivityFlushAll)(if forced { records::FORCED } else { 0 });
            (self.cuptiActivityGetNumDroppedRecords)(ptr::null_mut(), 0, &mut dropped);
        }
        dropped as u64
    }

    /// For each record in a buffer that CUPTI has handed over, the bytes from its start on.
    pub fn records<'a>(&self, buffer: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut record = ptr::null();
        std::iter::from_fn(move || {
            // SAFETY: it reads within the buffer, from the record that it gave last.
            let status = unsafe {
                (self.cuptiActivityGetNextRecord)(buffer.as_ptr(), buffer.len(), &mut record)
            };
            let offset = (record as usize).wrapping_sub(buffer.as_ptr() as usize);
            buffer.get(offset..).filter(|_| status == 0)
        })
    }

    /// Call only at a moment that [`super::leaving`] allows.
    pub fn finalize(&self) {
        // SAFETY: this thread is at the exit of a CUDA call, where NVIDIA allows it.
        unsafe { (self.cuptiFinalize)() };
    }
}

/// A string of CUPTI's, by an address that CUPTI gave. A kernel's name lasts until it is finalized.
pub fn text(address: usize) -> &'static CStr {
    if address == 0 {
        return c"";
    }
    // SAFETY: callers pass only what CUPTI gave them as a string, and read records only while it runs.
    unsafe { CStr::from_ptr(address as *const c_char) }
}

fn open(path: &Path) -> Option<usize> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path is NUL-terminated. `dlerror` keeps a failure from the program.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        libc::dlerror();
        (!handle.is_null()).then_some(handle as usize)
    }
}

fn symbol(handle: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is open and the name is NUL-terminated.
    unsafe {
        let address = libc::dlsym(handle as *mut c_void, name.as_ptr());
        libc::dlerror();
        (!address.is_null()).then_some(address as usize)
    }
}

/// The process's CUDA version, and where CUPTI may be, the best place first. `files` are those
/// that it has mapped, and `toolkits` those that its environment names.
pub fn candidates<'a>(
    files: &[&'a Path],
    toolkits: impl Iterator<Item = &'a Path>,
    driver: u32,
) -> (u32, Vec<PathBuf>) {
    let version_of = |file: &Path, library: &str| {
        let rest = file.file_name()?.to_str()?.strip_prefix(library)?;
        let rest = rest.split_once(".so")?.1.trim_start_matches('.');
        Some(rest.split('.').next()?.parse::<u32>().unwrap_or(0))
    };
    let runtime = (files.iter()).find_map(|&file| Some((file, version_of(file, "libcudart")?)));
    let wanted = runtime.map_or(driver, |(_, version)| version);
    let wanted = if wanted == 0 { driver } else { wanted };

    let is_cupti = |file: &&&Path| version_of(file, "libcupti").is_some();
    let mut paths = Vec::from_iter(files.iter().filter(is_cupti).map(PathBuf::from));
    paths.sort_by_key(|path| version_of(path, "libcupti") != Some(wanted));

    let mut folders = Vec::new();
    if let Some(folder) = runtime.and_then(|(file, _)| file.parent()) {
        let nearby = ["", "../extras/CUPTI/lib64", "../../../extras/CUPTI/lib64"];
        folders.extend(nearby.map(|path| folder.join(path)));
    }
    let is_python =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut pythons = Vec::from_iter(
        files
            .iter()
            .filter_map(|file| file.ancestors().find(is_python)),
    );
    pythons.sort_unstable();
    pythons.dedup();
    for python in pythons {
        let wheels = [
            "nvidia/cu13/lib",
            "nvidia/cuda_cupti/lib",
            "triton/backends/nvidia/lib/cupti",
        ];
        folders.extend(wheels.map(|path| python.join(path)));
    }
    // The empty folder leaves the search to the loader.
    folders.push(PathBuf::new());
    for toolkit in toolkits.chain([Path::new("/usr/local/cuda")]) {
        folders.extend(["lib64", "extras/CUPTI/lib64"].map(|path| toolkit.join(path)));
    }
    // A runtime that is linked statically does not show its version, and may be older than the driver.
    let oldest = if runtime.is_some() {
        wanted
    } else {
        wanted.min(12)
    };
    for version in (oldest..=wanted).rev() {
        paths.extend(
            folders
                .iter()
                .map(|folder| folder.join(format!("libcupti.so.{version}"))),
        );
    }
    (wanted, paths)
}
