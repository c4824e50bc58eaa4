//! The functions of `wavetap/wavetap.h`.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use wavetap_capture::live::{self, Error, ErrorKind, Options, Source, WhenFull};

use crate::{AGENT, guarded, invalid};

const OK: c_int = 0;
const TIMEOUT: c_int = 1;
const END: c_int = 2;

/// By the number of their bit.
const SOURCES: [Source; 14] = [
    Source::HipRuntime,
    Source::HipCompiler,
    Source::HsaCore,
    Source::HsaAmd,
    Source::Kernels,
    Source::Copies,
    Source::HsaImage,
    Source::HsaFinalizer,
    Source::Allocations,
    Source::Scratch,
    Source::Markers,
    Source::Kokkos,
    Source::Rccl,
    Source::OpenMp,
];
const NO_CHILDREN: u32 = 1;
/// A larger size is a structure that was never filled in.
const LARGEST_STRUCT: usize = 4096;

#[repr(C)]
pub struct COptions {
    size: usize,
    sources: u64,
    when_full: u32,
    flags: u32,
}

#[repr(C)]
pub struct CEvent {
    size: usize,
    name: *const c_char,
    kind: u32,
    flags: u32,
    pid: u32,
    tid: u32,
    start: u64,
    end: u64,
    correlation: u64,
    gpu: i32,
    stream: u32,
    grid: [u32; 3],
    workgroup: [u32; 3],
    bytes: u64,
    lost: u64,
    address: u64,
}

pub struct Session {
    events: live::Session,
    /// The last event's name, with its NUL.
    name: Vec<u8>,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn status(work: impl FnOnce() -> Result<c_int, Error>) -> c_int {
    guarded(work).unwrap_or_else(|error| {
        let text = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
        let _ = LAST_ERROR.try_with(|last| last.replace(text));
        match error.kind() {
            ErrorKind::InvalidArgument => -2,
            ErrorKind::NotFound => -3,
            ErrorKind::NotPermitted => -4,
            ErrorKind::Unsupported => -5,
            ErrorKind::AlreadyAttached => -6,
            ErrorKind::Injection => -7,
            _ => -1,
        }
    })
}

fn required<T>(pointer: Option<T>, name: &str) -> Result<T, Error> {
    pointer.ok_or_else(|| invalid(format!("`{name}` is NULL")))
}

/// How many bytes of a caller's structure lie beyond our `T`, since its header may be newer.
///
/// # Safety
/// `structure` must be null, or begin with its size.
unsafe fn surplus<T>(structure: *const T, name: &str) -> Result<usize, Error> {
    // SAFETY: the caller vouches for it.
    let size = *required(unsafe { structure.cast::<usize>().as_ref() }, name)?;
    let surplus = size
        .checked_sub(size_of::<T>())
        .filter(|_| size <= LARGEST_STRUCT);
    surplus.ok_or_else(|| {
        invalid(format!(
            "`{name}->size` is {size}\nhelp: set it to the structure's sizeof"
        ))
    })
}

/// # Safety
/// `options` must be null, or as large as its `size` says.
unsafe fn read_options(options: *const COptions) -> Result<Options, Error> {
    if options.is_null() {
        return Ok(Options::new());
    }
    // SAFETY: the caller vouches for the size, which covers our fields and the surplus.
    let (options, newer) = unsafe {
        let surplus = surplus(options, "options")?;
        (
            &*options,
            std::slice::from_raw_parts(options.add(1).cast::<u8>(), surplus),
        )
    };
    let actions = [None, Some(WhenFull::Wait), Some(WhenFull::Drop)];
    let is_known = options.sources >> SOURCES.len() == 0
        && options.flags & !NO_CHILDREN == 0
        && newer.iter().all(|&byte| byte == 0);
    let action = actions.get(options.when_full as usize).filter(|_| is_known).ok_or_else(|| {
        let text = "the options ask for something that this version of wavetap lacks\nhelp: zero the fields that you do not set, or use a newer library";
        Error::new(ErrorKind::Unsupported, text)
    })?;

    let mut read = Options::new().children(options.flags & NO_CHILDREN == 0);
    if options.sources != 0 {
        let chosen = SOURCES
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| options.sources >> bit & 1 == 1);
        read = read.sources(chosen.map(|(_, source)| source));
    }
    Ok(action
        .iter()
        .fold(read, |read, &action| read.when_full(action)))
}

/// Runs `open`, and stores its session, or null, in `place`.
///
/// # Safety
/// `place` must be null or writable.
unsafe fn open_into(
    place: *mut *mut Session,
    open: impl FnOnce() -> Result<live::Session, Error>,
) -> c_int {
    status(|| {
        let place = required(std::ptr::NonNull::new(place), "session")?;
        // SAFETY: the caller vouches for it.
        let store = |session| unsafe { place.write(session) };
        store(std::ptr::null_mut());
        store(Box::into_raw(Box::new(Session {
            events: open()?,
            name: Vec::new(),
        })));
        Ok(OK)
    })
}

/// # Safety
/// The pointers must be as the header says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavetap_attach(
    pid: c_int,
    options: *const COptions,
    session: *mut *mut Session,
) -> c_int {
    let attach = || {
        let pid =
            u32::try_from(pid).map_err(|_| invalid(format!("{pid} is not the id of a process")))?;
        // SAFETY: the caller vouches for it.
        live::attach(&AGENT, pid, &unsafe { read_options(options) }?)
    };
    // SAFETY: the caller vouches for it.
    unsafe { open_into(session, attach) }
}

/// # Safety
/// The pointers must be as the header says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavetap_launch(
    argv: *const *const c_char,
    options: *const COptions,
    session: *mut *mut Session,
    pid: *mut c_int,
) -> c_int {
    let launch = || {
        let pid = required(std::ptr::NonNull::new(pid), "pid")?;
        let argv = required(Some(argv).filter(|argv| !argv.is_null()), "argv")?;
        // SAFETY: the list ends with a null pointer, and nothing after that one is read.
        let words = (0..)
            .map(|index| unsafe { *argv.add(index) })
            .take_while(|word| !word.is_null());
        // SAFETY: each is a C string.
        let mut words =
            words.map(|word| OsStr::from_bytes(unsafe { CStr::from_ptr(word) }.to_bytes()));
        let mut command = Command::new(required(words.next(), "argv[0]")?);
        command.args(words);
        // SAFETY: the caller vouches for it.
        let (events, child) = live::launch(&AGENT, command, &unsafe { read_options(options) }?)?;
        // SAFETY: the caller vouches for it.
        unsafe { pid.write(child.id() as c_int) };
        Ok(events)
    };
    // SAFETY: the caller vouches for it.
    unsafe { open_into(session, launch) }
}

/// # Safety
/// `place` must be null, or as large as its `size` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavetap_next(
    session: Option<&mut Session>,
    timeout_ms: c_int,
    place: *mut CEvent,
) -> c_int {
    status(|| {
        let session = required(session, "session")?;
        // SAFETY: the caller vouches for it.
        let surplus = unsafe { surplus(place, "event") }?;
        let limit = u64::try_from(timeout_ms).map_or(Duration::MAX, Duration::from_millis);
        let Some(event) = session.events.next_within(limit) else {
            return Ok(if session.events.is_over() {
                END
            } else {
                TIMEOUT
            });
        };
        session.name.clear();
        session.name.extend(event.name.bytes().chain([0]));
        let time = event.time.clone().unwrap_or_default();
        let filled = CEvent {
            size: size_of::<CEvent>() + surplus,
            name: session.name.as_ptr().cast(),
            kind: event.kind as u32,
            flags: u32::from(event.time.is_some()) | u32::from(event.simulated) << 1,
            pid: event.pid,
            tid: event.tid,
            start: time.start,
            end: time.end,
            correlation: event.correlation,
            gpu: event.gpu.map_or(-1, |gpu| gpu as i32),
            stream: event.stream,
            grid: event.grid,
            workgroup: event.workgroup,
            bytes: event.bytes,
            lost: event.lost,
            address: event.address,
        };
        // SAFETY: its size covers our fields and the surplus.
        unsafe {
            place.write(filled);
            place.add(1).cast::<u8>().write_bytes(0, surplus);
        }
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn wavetap_detach(session: Option<&mut Session>) -> c_int {
    status(|| {
        required(session, "session")?.events.detach();
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn wavetap_close(session: Option<Box<Session>>) {
    status(|| {
        drop(session);
        Ok(OK)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn wavetap_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}
