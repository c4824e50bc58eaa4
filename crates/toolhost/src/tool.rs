//! A tool's callbacks, in rocprofiler-sdk's ABI and order.
//!
//! No lock is held during a callback, since a tool may call back from inside one, or from its own threads.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use wavetap_wire::tool::Stage;

use crate::Refusal;
use crate::library::Library;

/// rocprofiler-sdk 1.0.0, the first with attachment.
const VERSION: (u32, &std::ffi::CStr) = (10_000, c"1.0.0");

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ClientId {
    size: usize,
    name: *const c_char,
    handle: u32,
}

pub type Configure<T> = unsafe extern "C" fn(u32, *const c_char, u32, *mut ClientId) -> *const T;
type Request = extern "C" fn(ClientId);

/// Both of a tool's results have this shape.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callbacks<Start> {
    size: usize,
    start: Start,
    end: Option<unsafe extern "C" fn(*mut c_void)>,
    data: *mut c_void,
}

pub type ConfigureResult = Callbacks<Option<unsafe extern "C" fn(Request, *mut c_void) -> c_int>>;
pub type AttachResult =
    Callbacks<Option<unsafe extern "C" fn(Request, *mut u64, u64, *mut c_void) -> c_int>>;

impl<Start> Callbacks<Start> {
    fn end(&self) {
        // SAFETY: the tool gave us this function, and this pointer for it.
        self.end.inspect(|end| unsafe { end(self.data) });
    }
}

pub struct Tool {
    pub path: PathBuf,
    library: usize,
    /// `None` if the tool declined.
    life: Option<ConfigureResult>,
    attachment: Option<AttachResult>,
    was_started: AtomicBool,
    is_initialized: AtomicBool,
    is_attached: AtomicBool,
}

// SAFETY: the pointers are only handed back to the tool, whose callbacks may run on any thread.
unsafe impl Sync for Tool {}

/// Every tool that was ever configured. Its handle is its position here, from 1.
fn tools() -> MutexGuard<'static, Vec<&'static Tool>> {
    static TOOLS: Mutex<Vec<&Tool>> = Mutex::new(Vec::new());
    TOOLS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn count() -> usize {
    tools().len()
}

/// Configures those that are new, then initializes those, then attaches all. On failure none is attached.
pub fn attach(libraries: Vec<Library>) -> Result<Vec<&'static Tool>, Refusal> {
    let mut chosen: Vec<&Tool> = Vec::new();
    for library in libraries {
        let known = tools()
            .iter()
            .copied()
            .find(|tool| tool.library == library.handle);
        let tool = known.unwrap_or_else(|| Tool::configure(library));
        if tool.life.is_some() && !chosen.iter().any(|other| other.library == tool.library) {
            chosen.push(tool);
        }
    }
    if chosen.is_empty() {
        let text = "every tool declined: its rocprofiler_configure returned NULL\nhelp: a process asks each tool once; check what the tool expects";
        return Err(Refusal(Stage::Failed, text.into()));
    }
    chosen.iter().try_for_each(|tool| tool.initialize())?;
    if let Err(refusal) = chosen.iter().try_for_each(|tool| tool.attach()) {
        chosen.iter().for_each(|tool| tool.detach());
        return Err(refusal);
    }
    Ok(chosen)
}

pub fn finalize_all() {
    let all = tools().clone();
    all.iter().for_each(|tool| tool.finalize());
}

impl Tool {
    fn configure(library: Library) -> &'static Self {
        let earlier = count() as u32;
        // Tools keep this pointer.
        let id = Box::into_raw(Box::new(ClientId {
            size: size_of::<ClientId>(),
            name: std::ptr::null(),
            handle: earlier + 1,
        }));
        let (version, text) = (VERSION.0, VERSION.1.as_ptr());
        // SAFETY: the ABI has it return null or a result that stays valid.
        let life = unsafe { (library.configure)(version, text, earlier, id).as_ref() }.copied();
        let attachment = life.and(library.configure_attach);
        let attachment = attachment.and_then(|configure| {
            // SAFETY: as above.
            unsafe { configure(version, text, earlier, id).as_ref() }.copied()
        });
        let tool = Box::leak(Box::new(Self {
            path: library.path,
            library: library.handle,
            life,
            attachment,
            was_started: false.into(),
            is_initialized: false.into(),
            is_attached: false.into(),
        }));
        tools().push(tool);
        tool
    }

    pub fn can_detach(&self) -> bool {
        self.attachment.is_some()
    }

    fn initialize(&self) -> Result<(), Refusal> {
        if self.was_started.swap(true, SeqCst) {
            let why = match (self.is_initialized.load(SeqCst), self.can_detach()) {
                (true, true) => return Ok(()),
                (true, false) => "it has no rocprofiler_configure_attach",
                (false, _) => "it has finalized itself, or failed to initialize",
            };
            let text = format!(
                "the tool {:?} cannot be attached again: {why}\nhelp: restart the program",
                self.path
            );
            return Err(Refusal(Stage::Unsupported, text));
        }
        self.begin("initialize", &self.is_initialized, || {
            let life = self.life?;
            // SAFETY: the tool gave us this function, and this pointer for it.
            Some(unsafe { life.start?(finalize_request, life.data) })
        })
    }

    fn attach(&self) -> Result<(), Refusal> {
        if !self.is_initialized.load(SeqCst) {
            return Ok(());
        }
        self.begin("tool_attach", &self.is_attached, || {
            let (attachment, mut no_contexts) = (self.attachment?, 0);
            // SAFETY: the tool gave us this function, and this pointer for it.
            Some(unsafe { attachment.start?(detach_request, &mut no_contexts, 0, attachment.data) })
        })
    }

    /// Sets `state` first, so that the tool can end it from inside the callback.
    fn begin(
        &self,
        name: &str,
        state: &AtomicBool,
        call: impl FnOnce() -> Option<c_int>,
    ) -> Result<(), Refusal> {
        state.store(true, SeqCst);
        let Some(status) = call().filter(|&status| status != 0) else {
            return Ok(());
        };
        state.store(false, SeqCst);
        let text = format!(
            "the tool {:?} returned {status} from {name}\nhelp: look for its reason in the program's output",
            self.path
        );
        Err(Refusal(Stage::Failed, text))
    }

    pub fn detach(&self) {
        if self.is_attached.swap(false, SeqCst) {
            self.attachment.inspect(Callbacks::end);
        }
    }

    fn finalize(&self) {
        self.is_attached.store(false, SeqCst);
        if self.is_initialized.swap(false, SeqCst) {
            self.life.inspect(Callbacks::end);
        }
    }
}

fn find(id: ClientId) -> Option<&'static Tool> {
    tools().get((id.handle as usize).wrapping_sub(1)).copied()
}

extern "C" fn finalize_request(id: ClientId) {
    find(id).inspect(|tool| tool.finalize());
}

extern "C" fn detach_request(id: ClientId) {
    find(id).inspect(|tool| tool.detach());
}
