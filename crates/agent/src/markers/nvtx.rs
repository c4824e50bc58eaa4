//! NVTX markers and ranges.
//!
//! NVTX 3 is compiled into each library that uses it, with a private table of function pointers
//! that are null unless a tool was named at the first call. The table is found by the constant
//! header before it, so this works in a running program too.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{CString, c_char};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::{gate, kind, ranges, text};
use crate::api::{Domain, Function};
use crate::link::{self, Library, Looked};
use crate::process::{self, Process, guarded};
use crate::service::Runtime;
use crate::session::Session;
use crate::{sys, thread};

static MARK: Function = kind(Domain::Nvtx, 0, "nvtxMark\0");
static PUSHED: Function = kind(Domain::Nvtx, 1, "nvtxRangePush\0");
static STARTED: Function = kind(Domain::Nvtx, 2, "nvtxRangeStart\0");
static ALL: [&Function; 3] = [&MARK, &PUSHED, &STARTED];

/// `NVTX_NO_PUSH_POP_TRACKING`, which a program gets with no tool too.
const UNTRACKED: i32 = -2;
/// Keeps our ids apart from those of ROCTx's copies.
const LIBRARY: usize = 200;
const STRINGS_LIMIT: usize = 1 << 16;

/// A table starts with its state, the size and function of `NvtxExportTableCallbacks`, and the
/// size and version of `NvtxExportTableVersionInfo`.
const HEADER_WORDS: usize = 5;
const READY: usize = 2;
/// `NvtxCallbackModule`, and `NVTX_CBID_CORE2_Initialize`.
const CORE: u32 = 1;
const DOMAINS: u32 = 5;
const INITIALIZE: usize = 15;

type Slot = &'static AtomicUsize;
type GetTable = unsafe extern "C" fn(u32, &mut *const Option<Slot>, &mut u32) -> i32;

/// Module, callback id and hook. Domains are not told apart.
fn hooks() -> [(u32, usize, *const ()); 17] {
    [
        (CORE, 1, mark::<*const Attributes> as _),
        (CORE, 2, mark::<*const c_char> as _),
        (CORE, 3, mark::<*const u32> as _),
        (CORE, 4, start::<*const Attributes> as _),
        (CORE, 5, start::<*const c_char> as _),
        (CORE, 6, start::<*const u32> as _),
        (CORE, 7, end as _),
        (CORE, 8, push::<*const Attributes> as _),
        (CORE, 9, push::<*const c_char> as _),
        (CORE, 10, push::<*const u32> as _),
        (CORE, 11, pop as _),
        (DOMAINS, 1, mark_in_domain as _),
        (DOMAINS, 2, start_in_domain as _),
        (DOMAINS, 3, end_in_domain as _),
        (DOMAINS, 4, push_in_domain as _),
        (DOMAINS, 5, pop as _),
        (DOMAINS, 10, register as _),
    ]
}

#[derive(Default)]
pub struct Nvtx {
    looked: Looked,
    /// The biases of the objects that have been searched in this recording.
    searched: Mutex<HashSet<usize>>,
    /// Each slot that has been given a hook, and that hook.
    hooked: Mutex<Vec<(Slot, usize)>>,
    /// A handle is the address of one of these. They are never freed.
    strings: Mutex<HashSet<CString>>,
}

/// NVIDIA's own libraries are large, and mark only their own insides.
fn is_searched(file: &[u8]) -> bool {
    let own = [
        "libcublas",
        "libcud",
        "libcufft",
        "libcupti",
        "libcurand",
        "libcus",
        "libnvidia",
        "libnvrtc",
        "libnvJit",
    ];
    !own.iter().any(|name| file.starts_with(name.as_bytes()))
}

impl Runtime for Nvtx {
    fn functions(&self) -> &'static [&'static Function] {
        &ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        if !gate::needs_roctx() {
            return;
        }
        self.looked.if_new(session.generation, || {
            if !link::any_loaded(|name, _| name.starts_with(b"libcuda")) {
                return;
            }
            if std::env::var_os("NVTX_INJECTION64_PATH").is_some() {
                return session.note("NVTX ranges are not recorded: NVTX_INJECTION64_PATH gives them to another tool");
            }
            for library in Library::each(is_searched) {
                if !sys::lock(&self.searched).insert(library.bias) {
                    continue;
                }
                let slots = slots_of(&library);
                if slots.is_empty() {
                    continue;
                }
                // It must stay for as long as its slots are known.
                std::mem::forget(library);
                let _hooking = sys::lock(&process.hooking);
                for (slot, hook) in slots.into_iter().filter(|_| !session.is_ending()) {
                    // Anything else there is another tool's.
                    if slot.compare_exchange(0, hook, SeqCst, SeqCst).is_ok() {
                        sys::lock(&self.hooked).push((slot, hook));
                    }
                }
            }
        });
    }

    fn finish(&self) {
        sys::lock(&self.searched).clear();
    }

    fn release(&self) -> bool {
        for (slot, hook) in sys::lock(&self.hooked).drain(..) {
            let _ = slot.compare_exchange(hook, 0, SeqCst, SeqCst);
        }
        true
    }
}

/// The slots of every table in the library's initialised data, each with its hook.
fn slots_of(library: &Library) -> Vec<(Slot, usize)> {
    let constant = library
        .headers
        .iter()
        .find(|header| header.p_type == libc::PT_GNU_RELRO);
    let constant = constant.map_or(0..0, |header| library.range(header));
    let is_data = |header: &&libc::Elf64_Phdr| {
        header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W != 0
    };
    let mut slots = Vec::new();
    for header in library.headers.iter().filter(is_data) {
        let start = library.range(header).start;
        let end = start + header.p_filesz as usize;
        let start = if constant.contains(&start) {
            constant.end
        } else {
            start
        }
        .next_multiple_of(8);
        // SAFETY: the words are the data of a library that is held open.
        let words = unsafe {
            std::slice::from_raw_parts(start as *const AtomicUsize, end.saturating_sub(start) / 8)
        };
        for header in words
            .windows(HEADER_WORDS)
            .filter(|words| words[1].load(Relaxed) == 16)
        {
            let [state, _, get, size, version] =
                [0, 1, 2, 3, 4].map(|index| header[index].load(Acquire));
            if state <= READY
                && (size, version) == (24, 3)
                && library.segment(get, libc::PF_X).is_some()
            {
                // SAFETY: the header is NVTX's, so this is its `GetModuleFunctionTable`.
                slots.extend(unsafe {
                    slots_of_table(
                        library,
                        &header[0],
                        std::mem::transmute::<usize, GetTable>(get),
                    )
                });
            }
        }
    }
    slots
}

/// # Safety
/// `state` and `get` must belong to one NVTX table in `library`.
unsafe fn slots_of_table(
    library: &Library,
    state: &AtomicUsize,
    get: GetTable,
) -> Vec<(Slot, usize)> {
    let slot = |module, id: usize| {
        let (mut table, mut last) = (std::ptr::null(), 0);
        // SAFETY: it gives an array of pointers to slots, and an index that is within it.
        unsafe {
            (get(module, &mut table, &mut last) != 0 && id <= last as usize)
                .then(|| *table.add(id))?
        }
    };
    // NVTX's first call clears every slot, so that call is made now.
    let initialize = slot(DOMAINS, INITIALIZE).map_or(0, |slot| slot.load(Acquire));
    if state.load(Acquire) != READY && library.segment(initialize, libc::PF_X).is_some() {
        // SAFETY: it is `nvtxInitialize`, which any thread may call at any time.
        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(usize)>(initialize)(0) };
    }
    let pair = |(module, id, hook)| Some((slot(module, id)?, hook as usize));
    hooks().into_iter().filter_map(pair).collect()
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    unread: [u32; 7],
    message_kind: u32,
    message: usize,
}

/// A way of passing a name.
trait Name: Copy {
    /// # Safety
    /// It must be null, or valid as NVTX requires.
    unsafe fn with(self, work: impl FnOnce(&[u8]));
}

impl Name for *const c_char {
    unsafe fn with(self, work: impl FnOnce(&[u8])) {
        // SAFETY: the caller's promise.
        work(unsafe { text(self) })
    }
}

impl Name for *const u32 {
    unsafe fn with(self, work: impl FnOnce(&[u8])) {
        let at = |index| {
            // SAFETY: the caller's promise. Nothing is read past the final 0.
            let code = unsafe { self.wrapping_add(index).as_ref() };
            code.copied().filter(|&code| code != 0)
        };
        let name: String = (0..)
            .map_while(at)
            .map(|code| char::from_u32(code).unwrap_or('\u{fffd}'))
            .collect();
        work(name.as_bytes())
    }
}

impl Name for *const Attributes {
    unsafe fn with(self, work: impl FnOnce(&[u8])) {
        const ASCII: u32 = 1;
        const WIDE: u32 = 2;
        const REGISTERED: u32 = 3;
        // SAFETY: the caller's promise. A registered string's handle is null or ours.
        unsafe {
            if self.is_null() || usize::from((*self).size) < size_of::<Attributes>() {
                return work(&[]);
            }
            match (*self).message_kind {
                ASCII | REGISTERED => ((*self).message as *const c_char).with(work),
                WIDE => ((*self).message as *const u32).with(work),
                _ => work(&[]),
            }
        }
    }
}

thread_local! {
    /// The recording, and the names of this thread's ranges in it. Kept only to rename kernels.
    static NAMES: RefCell<(u32, Vec<Arc<[u8]>>)> = const { RefCell::new((0, Vec::new())) };
}

fn with_names<T>(work: impl FnOnce(&mut Vec<Arc<[u8]>>) -> T) -> Option<T> {
    let generation = thread::recording()
        .filter(|_| gate::renames_kernels())?
        .generation();
    let work = |names: &RefCell<(u32, Vec<_>)>| {
        let (known, names) = &mut *names.borrow_mut();
        if std::mem::replace(known, generation) != generation {
            names.clear();
        }
        work(names)
    };
    NAMES.try_with(work).ok()
}

/// The name that this thread's kernels should have.
pub fn innermost() -> Option<Arc<[u8]>> {
    with_names(|names| names.last().cloned())?
}

unsafe extern "C" fn mark<N: Name>(name: N) {
    // SAFETY: the name is the program's argument to NVTX.
    guarded(|| unsafe { name.with(|name| ranges::mark(&MARK, name)) });
}

unsafe extern "C" fn push<N: Name>(name: N) -> i32 {
    let push = |name: &[u8]| {
        ranges::push(&PUSHED, name);
        with_names(|names| names.push(name.into()));
    };
    // SAFETY: as in `mark`.
    guarded(|| unsafe { name.with(push) });
    UNTRACKED
}

extern "C" fn pop() -> i32 {
    guarded(|| {
        ranges::pop(PUSHED.source);
        with_names(Vec::pop)
    });
    UNTRACKED
}

unsafe extern "C" fn start<N: Name>(name: N) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Relaxed);
    // SAFETY: as in `mark`.
    guarded(|| unsafe { name.with(|name| ranges::start(&STARTED, LIBRARY, id, name)) });
    id
}

extern "C" fn end(id: u64) {
    guarded(|| ranges::stop(LIBRARY, id));
}

unsafe extern "C" fn mark_in_domain(_: usize, name: *const Attributes) {
    // SAFETY: the argument is passed on.
    unsafe { mark(name) }
}

unsafe extern "C" fn push_in_domain(_: usize, name: *const Attributes) -> i32 {
    // SAFETY: the argument is passed on.
    unsafe { push(name) }
}

unsafe extern "C" fn start_in_domain(_: usize, name: *const Attributes) -> u64 {
    // SAFETY: the argument is passed on.
    unsafe { start(name) }
}

extern "C" fn end_in_domain(_: usize, id: u64) {
    end(id);
}

unsafe extern "C" fn register(_: usize, name: *const c_char) -> usize {
    let register = || {
        // SAFETY: as in `mark`.
        let name = CString::new(unsafe { text(name) }).ok()?;
        let mut strings = sys::lock(&process::get().nvtx.strings);
        if strings.len() < STRINGS_LIMIT {
            strings.insert(name.clone());
        }
        strings.get(&name).map(|kept| kept.as_ptr() as usize)
    };
    guarded(register).flatten().unwrap_or(0)
}
