//! The objects that the dynamic loader has loaded.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::notice;

/// The biases of the pinned objects, then zeros.
static PINNED: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];

/// A loaded object, which stays loaded for as long as this value exists.
pub struct Library {
    handle: *mut c_void,
    /// What to add to an address in its headers.
    pub bias: usize,
    pub headers: Vec<libc::Elf64_Phdr>,
}

impl Library {
    /// The first object whose file name starts with `prefix`, wherever and however privately it was loaded.
    pub fn find(prefix: &str) -> Option<Self> {
        Self::each(|name| name.starts_with(prefix.as_bytes())).next()
    }

    /// The objects whose file names pass `wanted`. The program's own name is empty.
    ///
    /// During a [`notice`] only the library that is starting and the pinned ones are listed: to open
    /// any other could run its constructors before those of the libraries that it needs.
    pub fn each(wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Self> {
        let starting = notice::starting();
        let mut found = Vec::new();
        visit(&mut |object| {
            let (path, headers) = parts(object);
            let bias = object.dlpi_addr as usize;
            let is_pinned =
                || bias != 0 && PINNED.iter().any(|pinned| pinned.load(Relaxed) == bias);
            if wanted(file_name(path))
                && starting.is_none_or(|address| holds(object, address) || is_pinned())
            {
                found.push((path.to_owned(), bias, headers.to_vec()));
            }
            true
        });
        found
            .into_iter()
            .filter_map(|(path, bias, headers)| Self::open(&path, bias, headers))
    }

    /// The list shows an object before it is relocated. Opening it waits for that to end.
    fn open(path: &CString, bias: usize, headers: Vec<libc::Elf64_Phdr>) -> Option<Self> {
        let path = if path.is_empty() {
            std::ptr::null()
        } else {
            path.as_ptr()
        };
        // SAFETY: the path is null or NUL-terminated, and `RTLD_NOLOAD` runs no new code.
        let handle = unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            forget_error();
            return None;
        }
        let library = Self {
            handle,
            bias,
            headers,
        };
        // SAFETY: a handle is a `link_map`, whose first field is the bias.
        let opened_bias = unsafe { *handle.cast::<usize>() };
        // They differ if the object was unloaded and loaded again since it was listed.
        (opened_bias == bias).then_some(library)
    }

    /// The address of a function that this very object exports.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        self.function_or_dependency(name)
            .filter(|&address| self.segment(address, libc::PF_X).is_some())
    }

    /// The address of a function that this object, or one that it needs, exports.
    pub fn function_or_dependency(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open and the name is NUL-terminated.
        let address = unsafe { libc::dlsym(self.handle, name.as_ptr()) } as usize;
        if address == 0 {
            forget_error();
        }
        (address != 0).then_some(address)
    }

    /// The address of a symbol in the program's global scope. The loader keeps its object for good.
    pub fn global(name: &CStr) -> Option<usize> {
        // SAFETY: the name is NUL-terminated.
        let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
        if address == 0 {
            forget_error();
        }
        (address != 0).then_some(address)
    }

    /// Up to `limit` bytes of this object's code.
    pub fn code(&self, address: usize, limit: usize) -> &[u8] {
        let Some(segment) = self.segment(address, libc::PF_X | libc::PF_R) else {
            return &[];
        };
        // SAFETY: the range is inside a readable segment, which is mapped while the handle is open.
        unsafe { slice::from_raw_parts(address as *const u8, limit.min(segment.end - address)) }
    }

    /// The loaded segment that holds `address`, if it has all of `flags`.
    pub fn segment(&self, address: usize, flags: u32) -> Option<Range<usize>> {
        let loaded = self
            .headers
            .iter()
            .filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & flags == flags);
        loaded
            .map(|header| self.range(header))
            .find(|range| range.contains(&address))
    }

    /// Its first executable segment.
    pub fn main_code(&self) -> Option<Range<usize>> {
        let code = self
            .headers
            .iter()
            .find(|h| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_X != 0);
        code.map(|header| self.range(header))
    }

    pub fn range(&self, header: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// Keeps the object loaded for good, because our hooks will call into it.
    pub fn pin(mut self) {
        PINNED.iter().any(|place| {
            let earlier = place.compare_exchange(0, self.bias, Relaxed, Relaxed);
            earlier.is_ok() || earlier == Err(self.bias)
        });
        self.headers = Vec::new();
        std::mem::forget(self);
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its only close.
        unsafe { libc::dlclose(self.handle) };
    }
}

/// Whether `wanted` passes some object, given its file name and a test of whether it holds an
/// address. Nothing is opened.
pub fn any_loaded(wanted: impl Fn(&[u8], &dyn Fn(usize) -> bool) -> bool) -> bool {
    let mut found = false;
    visit(&mut |object| {
        found = wanted(file_name(parts(object).0), &|address| {
            holds(object, address)
        });
        !found
    });
    found
}

fn parts(object: &libc::dl_phdr_info) -> (&CStr, &[libc::Elf64_Phdr]) {
    // SAFETY: the loader gives a NUL-terminated name and `dlpi_phnum` headers.
    unsafe {
        (
            CStr::from_ptr(object.dlpi_name),
            slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
        )
    }
}

fn file_name(path: &CStr) -> &[u8] {
    path.to_bytes()
        .rsplit(|&byte| byte == b'/')
        .next()
        .unwrap_or_default()
}

fn holds(object: &libc::dl_phdr_info, address: usize) -> bool {
    let offset = (address as u64).wrapping_sub(object.dlpi_addr);
    parts(object)
        .1
        .iter()
        .any(|h| h.p_type == libc::PT_LOAD && offset.wrapping_sub(h.p_vaddr) < h.p_memsz)
}

/// A number that changes whenever [`Library::each`] may have something new to list.
pub fn load_count() -> u64 {
    static NOTICES: AtomicU64 = AtomicU64::new(1 << 63);
    if notice::starting().is_some() {
        return NOTICES.fetch_add(1, Relaxed);
    }
    let mut count = 0;
    visit(&mut |object| {
        count = object.dlpi_adds;
        false
    });
    count
}

/// Keeps our failure out of the program's next `dlerror`.
fn forget_error() {
    // SAFETY: the call has no precondition.
    unsafe { libc::dlerror() };
}

/// Calls `visitor` for each object, until it says false.
fn visit(mut visitor: &mut dyn FnMut(&libc::dl_phdr_info) -> bool) {
    unsafe extern "C" fn step(
        object: *mut libc::dl_phdr_info,
        _: usize,
        visitor: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that `visit` gave it.
        let (object, visitor) = unsafe {
            (
                &*object,
                &mut *visitor.cast::<&mut dyn FnMut(&libc::dl_phdr_info) -> bool>(),
            )
        };
        c_int::from(!visitor(object))
    }
    let _no_fork = super::fork::hold_off();
    // SAFETY: `step` uses the pointer only during this call, as the type that it has here.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visitor).cast()) };
}
