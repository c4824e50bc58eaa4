//! The system's libotf2, version 3, loaded when it is first needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::ExportError;

/// Names the library, where it is not on the loader's path.
const VARIABLE: &str = "WAVETAP_OTF2_LIBRARY";
/// Its makers' name for version 3, and Debian's.
const NAMES: [&str; 2] = ["libotf2.so.10", "libopen-trace-format2.so.10"];
/// A function that version 3 added. Version 2 has our functions too, with other parameters.
const SINCE_VERSION_3: &CStr = c"OTF2_GlobalDefWriter_WriteInterComm";

const UNDEFINED: u32 = u32::MAX;
const EVENT_CHUNK_BYTES: u64 = 256 << 10;
const DEFINITION_CHUNK_BYTES: u64 = 4 << 20;
/// A definition must fit in a chunk.
const MAX_STRING_BYTES: usize = 2 << 20;

type Handle = *mut c_void;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Library {
            fn from_symbols(find: impl Fn(&CStr) -> Result<Handle, String>) -> Result<Self, String> {
                Ok(Self {
                    // SAFETY: version 3 declares the function with this type, and is never unloaded.
                    $($field: unsafe {
                        std::mem::transmute::<Handle, unsafe extern "C" fn($($parameter),*) -> $result>(find($symbol)?)
                    },)*
                })
            }
        }
    };
}

functions! {
    describe = c"OTF2_Error_GetDescription"(c_int) -> *const c_char;
    open = c"OTF2_Archive_Open"(*const c_char, *const c_char, u8, u64, u64, u8, u8) -> Handle;
    close = c"OTF2_Archive_Close"(Handle) -> c_int;
    set_flush = c"OTF2_Archive_SetFlushCallbacks"(Handle, &'static FlushCallbacks, Handle) -> c_int;
    set_memory = c"OTF2_Archive_SetMemoryCallbacks"(Handle, &'static MemoryCallbacks, Handle) -> c_int;
    set_serial = c"OTF2_Archive_SetSerialCollectiveCallbacks"(Handle) -> c_int;
    open_events = c"OTF2_Archive_OpenEvtFiles"(Handle) -> c_int;
    close_events = c"OTF2_Archive_CloseEvtFiles"(Handle) -> c_int;
    event_writer = c"OTF2_Archive_GetEvtWriter"(Handle, u64) -> Handle;
    close_event_writer = c"OTF2_Archive_CloseEvtWriter"(Handle, Handle) -> c_int;
    open_locals = c"OTF2_Archive_OpenDefFiles"(Handle) -> c_int;
    close_locals = c"OTF2_Archive_CloseDefFiles"(Handle) -> c_int;
    local_writer = c"OTF2_Archive_GetDefWriter"(Handle, u64) -> Handle;
    close_local_writer = c"OTF2_Archive_CloseDefWriter"(Handle, Handle) -> c_int;
    global_writer = c"OTF2_Archive_GetGlobalDefWriter"(Handle) -> Handle;
    close_global_writer = c"OTF2_Archive_CloseGlobalDefWriter"(Handle, Handle) -> c_int;
    new_list = c"OTF2_AttributeList_New"() -> Handle;
    delete_list = c"OTF2_AttributeList_Delete"(Handle) -> c_int;
    add_string = c"OTF2_AttributeList_AddStringRef"(Handle, u32, u32) -> c_int;
    enter = c"OTF2_EvtWriter_Enter"(Handle, Handle, u64, u32) -> c_int;
    leave = c"OTF2_EvtWriter_Leave"(Handle, Handle, u64, u32) -> c_int;
    clock = c"OTF2_GlobalDefWriter_WriteClockProperties"(Handle, u64, u64, u64, u64) -> c_int;
    string = c"OTF2_GlobalDefWriter_WriteString"(Handle, u32, *const c_char) -> c_int;
    attribute = c"OTF2_GlobalDefWriter_WriteAttribute"(Handle, u32, u32, u32, u8) -> c_int;
    node = c"OTF2_GlobalDefWriter_WriteSystemTreeNode"(Handle, u32, u32, u32, u32) -> c_int;
    group = c"OTF2_GlobalDefWriter_WriteLocationGroup"(Handle, u32, u32, u8, u32, u32) -> c_int;
    location = c"OTF2_GlobalDefWriter_WriteLocation"(Handle, u64, u32, u8, u64, u32) -> c_int;
    region = c"OTF2_GlobalDefWriter_WriteRegion"(Handle, u32, u32, u32, u32, u8, u8, u32, u32, u32, u32) -> c_int;
}

impl Library {
    pub fn get() -> Result<&'static Self, ExportError> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| match std::env::var_os(VARIABLE) {
            Some(name) if !name.is_empty() => Self::load(name),
            _ => Self::load(NAMES[0].into())
                .or_else(|first| Self::load(NAMES[1].into()).map_err(|_| first)),
        });
        loaded.as_ref().map_err(|cause| ExportError::NoOtf2 {
            cause: cause.clone(),
        })
    }

    fn load(name: OsString) -> Result<Self, String> {
        let path = CString::new(name.as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the name is NUL-terminated. The user or the system vouches for what it names.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        if library.is_null() {
            // SAFETY: after a failure on this thread, `dlerror` returns a NUL-terminated message.
            return Err(unsafe { CStr::from_ptr(libc::dlerror()) }
                .to_string_lossy()
                .into());
        }
        let find = |symbol: &CStr| {
            // SAFETY: the library is open, and the name is NUL-terminated.
            let address = unsafe { libc::dlsym(library, symbol.as_ptr()) };
            (!address.is_null())
                .then_some(address)
                .ok_or_else(|| format!("{name:?} has no {symbol:?}"))
        };
        find(SINCE_VERSION_3)?;
        Self::from_symbols(find)
    }
}

#[repr(C)]
struct FlushCallbacks(
    extern "C" fn(Handle, u8, u64, Handle, bool) -> u8,
    Option<extern "C" fn()>,
);

/// Left to itself the library holds back 128 MiB for each writer. These allow a writer one chunk.
#[repr(C)]
struct MemoryCallbacks(
    extern "C" fn(Handle, u8, u64, &mut Handle, u64) -> Handle,
    extern "C" fn(Handle, u8, u64, &mut Handle, bool),
);

static FLUSH: FlushCallbacks = FlushCallbacks(always_flush, None);
static MEMORY: MemoryCallbacks = MemoryCallbacks(allocate_once, free_all);

extern "C" fn always_flush(_: Handle, _: u8, _: u64, _: Handle, _: bool) -> u8 {
    1
}

/// A refusal makes the library flush, free all, and ask again.
extern "C" fn allocate_once(_: Handle, _: u8, _: u64, chunk: &mut Handle, bytes: u64) -> Handle {
    if !chunk.is_null() {
        return null_mut();
    }
    // SAFETY: `malloc` takes any size.
    *chunk = unsafe { libc::malloc(bytes as usize) };
    *chunk
}

extern "C" fn free_all(_: Handle, _: u8, _: u64, chunk: &mut Handle, _: bool) {
    // SAFETY: it is null or came from `allocate_once`, and the library has finished with it.
    unsafe { libc::free(std::mem::replace(chunk, null_mut())) }
}

/// Calls a function of the library that returns a status.
macro_rules! call {
    ($archive:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: an archive's handles are live or null, which the library refuses, and it copies
        // the NUL-terminated strings that it is given.
        $archive.check(unsafe { ($archive.library.$function)($($argument),*) })
    };
}

/// An archive that is being written, one location at a time. Definitions count from 0 within their
/// kind, and each method that makes one returns its number.
pub struct Archive {
    library: &'static Library,
    archive: Handle,
    definitions: Handle,
    attributes: Handle,
    /// The writer of the current location.
    events: Handle,
    event_count: u64,
    strings: u32,
    regions: u32,
    groups: u32,
    locations: u64,
}

impl Archive {
    pub fn create(library: &'static Library, folder: &Path, name: &str) -> io::Result<Self> {
        let (folder, name) = (
            CString::new(folder.as_os_str().as_bytes())?,
            CString::new(name)?,
        );
        // SAFETY: both names are NUL-terminated. The numbers ask to write plain, uncompressed files.
        let (archive, attributes) = unsafe {
            let (events, definitions) = (EVENT_CHUNK_BYTES, DEFINITION_CHUNK_BYTES);
            (
                (library.open)(folder.as_ptr(), name.as_ptr(), 0, events, definitions, 1, 1),
                (library.new_list)(),
            )
        };
        let mut this = Self {
            library,
            archive,
            definitions: null_mut(),
            attributes,
            events: null_mut(),
            event_count: 0,
            strings: 0,
            regions: 0,
            groups: 0,
            locations: 0,
        };
        call!(this, set_flush(archive, &FLUSH, null_mut()))?;
        call!(this, set_memory(archive, &MEMORY, null_mut()))?;
        call!(this, set_serial(archive))?;
        call!(this, open_events(archive))?;
        call!(this, open_locals(archive))?;
        // SAFETY: the archive is open.
        this.definitions = unsafe { (library.global_writer)(archive) };
        Ok(this)
    }

    /// Times are nanoseconds. `unix` is the instant `start` since the Unix epoch.
    pub fn clock(&mut self, start: u64, length: u64, unix: Option<u64>) -> io::Result<()> {
        call!(
            self,
            clock(
                self.definitions,
                1_000_000_000,
                start,
                length,
                unix.unwrap_or(u64::MAX)
            )
        )
    }

    /// A string of C's cannot hold a NUL, so that becomes U+FFFD.
    pub fn string(&mut self, text: &str) -> io::Result<u32> {
        let text = text.replace('\0', "\u{fffd}");
        let text = CString::new(&text[..text.floor_char_boundary(MAX_STRING_BYTES)])?;
        call!(self, string(self.definitions, self.strings, text.as_ptr()))?;
        Ok(next(&mut self.strings))
    }

    /// Defines an attribute whose values are strings.
    pub fn attribute(&mut self, id: u32, name: &str) -> io::Result<()> {
        let name = self.string(name)?;
        call!(self, attribute(self.definitions, id, name, name, 11))
    }

    /// Defines the one node, to which every group belongs.
    pub fn node(&mut self, name: &str) -> io::Result<()> {
        let (name, class) = (self.string(name)?, self.string("node")?);
        call!(self, node(self.definitions, 0, name, class, UNDEFINED))
    }

    /// Defines a process, or with the group of one, an accelerator that it uses.
    pub fn group(&mut self, name: &str, process: Option<u32>) -> io::Result<u32> {
        let (name, kind) = (self.string(name)?, 1 + u8::from(process.is_some()));
        call!(
            self,
            group(
                self.definitions,
                self.groups,
                name,
                kind,
                0,
                process.unwrap_or(UNDEFINED)
            )
        )?;
        Ok(next(&mut self.groups))
    }

    /// `empty` is the empty string.
    pub fn region(&mut self, name: &str, role: u8, paradigm: u8, empty: u32) -> io::Result<u32> {
        let name = self.string(name)?;
        call!(
            self,
            region(
                self.definitions,
                self.regions,
                name,
                name,
                empty,
                role,
                paradigm,
                0,
                empty,
                0,
                0
            )
        )?;
        Ok(next(&mut self.regions))
    }

    pub fn begin_location(&mut self) {
        // SAFETY: the archive is open.
        self.events = unsafe { (self.library.event_writer)(self.archive, self.locations) };
        self.event_count = 0;
    }

    /// `attributes` pairs an attribute with a string.
    pub fn enter(
        &mut self,
        time: u64,
        region: u32,
        attributes: impl IntoIterator<Item = (u32, u32)>,
    ) -> io::Result<()> {
        for (attribute, string) in attributes {
            call!(self, add_string(self.attributes, attribute, string))?;
        }
        self.event_count += 1;
        call!(self, enter(self.events, self.attributes, time, region))
    }

    pub fn leave(&mut self, time: u64, region: u32) -> io::Result<()> {
        self.event_count += 1;
        call!(self, leave(self.events, null_mut(), time, region))
    }

    pub fn end_location(&mut self, name: &str, group: u32, on_accelerator: bool) -> io::Result<()> {
        let events = std::mem::replace(&mut self.events, null_mut());
        call!(self, close_event_writer(self.archive, events))?;
        // Readers expect each location to have a file of its own definitions, even an empty one.
        // SAFETY: the archive is open.
        let local = unsafe { (self.library.local_writer)(self.archive, self.locations) };
        call!(self, close_local_writer(self.archive, local))?;
        let (name, kind) = (self.string(name)?, 1 + u8::from(on_accelerator));
        call!(
            self,
            location(
                self.definitions,
                self.locations,
                name,
                kind,
                self.event_count,
                group
            )
        )?;
        self.locations += 1;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        call!(self, close_events(self.archive))?;
        call!(self, close_locals(self.archive))?;
        call!(self, close_global_writer(self.archive, self.definitions))?;
        let archive = std::mem::replace(&mut self.archive, null_mut());
        call!(self, close(archive))
    }

    fn check(&self, status: c_int) -> io::Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: for any number the library returns a static, NUL-terminated description.
        let description = unsafe { CStr::from_ptr((self.library.describe)(status)) };
        Err(io::Error::other(description.to_string_lossy()))
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        // What failed first has been reported.
        if !self.archive.is_null() {
            let _ = call!(self, close(self.archive));
        }
        let _ = call!(self, delete_list(self.attributes));
    }
}

fn next(counter: &mut u32) -> u32 {
    std::mem::replace(counter, counter.saturating_add(1))
}
