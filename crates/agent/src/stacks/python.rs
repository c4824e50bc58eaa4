//! The running thread's Python frames, read from CPython's own structures.
//!
//! That needs no GIL. Only this thread changes its frames, each frame keeps its code alive, and
//! what is read of a code object never changes.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{mem, ptr, slice};

use wavetap_wire::stack::{DEPTH_LIMIT, mix};

use crate::link::Library;

/// A longer name is cut to this many characters.
const TEXT_LIMIT: usize = 1024;
/// The offsets of a string's length and flags, and of the contents of `bytes`.
const LENGTH: usize = 16;
const FLAGS: usize = 32;
const BYTES: usize = 32;

/// Offsets in one release's structures, from its headers.
struct Layout {
    minor: u32,
    /// From the thread's state to its innermost frame, pointer by pointer.
    path: &'static [usize],
    /// In a frame.
    previous: usize,
    code: usize,
    position: Position,
    /// In a code object.
    name: usize,
    file: usize,
    first_line: usize,
    lines: usize,
    /// The sizes of the headers of an ASCII string and of any other.
    headers: [usize; 2],
}

#[derive(Clone, Copy)]
enum Position {
    /// A frame holds a count of `unit` bytes. Each frame has its own native call.
    Count { at: usize, unit: i32 },
    /// A frame points into its code object, whose instructions begin at `start`. Until it reaches
    /// the one that `ready` numbers, Python does not show it.
    Pointer {
        start: usize,
        ready: usize,
        owner: usize,
        /// Where a frame says that it began a native call. Without it, a frame of no code does.
        is_entry: Option<usize>,
    },
}

const INSTRUCTION: usize = 56;
const OWNED_BY_GENERATOR: u8 = 1;
/// From here on, the owner is the interpreter or the C stack.
const OWNED_BY_C: u8 = 3;

#[rustfmt::skip]
const LAYOUTS: [Layout; 6] = {
    use Position::*;
    [
        Layout { minor: 9,  path: &[24],    previous: 24, code: 32, name: 112, file: 104, first_line: 40, lines: 120, headers: [48, 72], position: Count { at: 104, unit: 1 } },
        Layout { minor: 10, path: &[24],    previous: 24, code: 32, name: 112, file: 104, first_line: 40, lines: 120, headers: [48, 72], position: Count { at: 96, unit: 2 } },
        Layout { minor: 11, path: &[56, 8], previous: 48, code: 32, name: 128, file: 112, first_line: 72, lines: 136, headers: [48, 72], position: Pointer { start: 184, ready: 168, owner: 69, is_entry: Some(68) } },
        Layout { minor: 12, path: &[56, 0], previous: 8,  code: 0,  name: 128, file: 112, first_line: 68, lines: 136, headers: [40, 56], position: Pointer { start: 192, ready: 176, owner: 70, is_entry: None } },
        Layout { minor: 13, path: &[72],    previous: 8,  code: 0,  name: 128, file: 112, first_line: 68, lines: 136, headers: [40, 56], position: Pointer { start: 200, ready: 184, owner: 70, is_entry: None } },
        Layout { minor: 14, path: &[72],    previous: 8,  code: 0,  name: 128, file: 112, first_line: 68, lines: 136, headers: [40, 56], position: Pointer { start: 208, ready: 192, owner: 74, is_entry: None } },
    ]
};

/// Exports of the builds whose objects have other layouts.
const OTHER_BUILDS: [(&CStr, &str); 2] = [
    (c"_Py_DecRefShared", "free-threaded "),
    (c"PyModule_Create2TraceRefs", "reference-tracing "),
];

/// The interpreter, or what to say of one that cannot be read.
static FOUND: OnceLock<Result<Python, String>> = OnceLock::new();

/// None of its functions needs the GIL.
pub struct Python {
    layout: &'static Layout,
    thread_state: unsafe extern "C" fn() -> Object,
    is_finalizing: unsafe extern "C" fn() -> c_int,
    line: unsafe extern "C" fn(Object, c_int) -> c_int,
}

pub enum Step<'a> {
    Frame(Frame<'a>),
    /// The frames since the last of these were run by one native call of the interpreter.
    EndOfEvaluation,
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    python: &'a Python,
    code: Object,
    /// In bytes, from the first instruction.
    position: i32,
}

/// The address of a live structure of CPython's, or 0.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Object(usize);

impl Object {
    #[inline(always)]
    fn get<T: Copy>(self, offset: usize) -> T {
        // SAFETY: every caller passes an offset and a type of the structure that this is.
        unsafe { ptr::read_unaligned((self.0 + offset) as *const T) }
    }

    /// The hash of a string's or a `bytes`'s length and last eight bytes. Its header comes before.
    #[inline(always)]
    fn tail(self, start: usize) -> u64 {
        let length: usize = self.get(LENGTH);
        let word: u64 = self.get(start + length - 8);
        // A header holds a hash and flags that can change.
        let contents = word.checked_shr(64 - 8 * length.min(8) as u32);
        contents.unwrap_or(0).wrapping_add(length as u64)
    }
}

impl Python {
    #[inline(always)]
    pub fn found() -> Option<&'static Self> {
        FOUND.get()?.as_ref().ok()
    }

    /// Looks for an interpreter, and gives the reason if there is one that cannot be read.
    pub fn look() -> Option<&'static str> {
        if FOUND.get().is_none() {
            let private = Library::find("libpython");
            let found = Self::from(&|name| {
                Library::global(name).or_else(|| private.as_ref()?.function(name))
            })?;
            private.into_iter().for_each(Library::pin);
            let _ = FOUND.set(found);
        }
        FOUND.get()?.as_ref().err().map(String::as_str)
    }

    fn from(export: &dyn Fn(&CStr) -> Option<usize>) -> Option<Result<Self, String>> {
        type Version = unsafe extern "C" fn() -> *const c_char;
        let version = export(c"Py_GetVersion")?;
        // SAFETY: that is its signature. It may be called at any time, and gives a C string.
        let version = unsafe { CStr::from_ptr(mem::transmute::<usize, Version>(version)()) };
        let version = version.to_string_lossy();
        let version = version.split(' ').next().unwrap_or_default();
        let build = (OTHER_BUILDS.iter()).find(|(name, _)| export(name).is_some());
        // Layouts are fixed from the first release candidate on.
        let layout = LAYOUTS.iter().find(|layout| {
            let rest = version.strip_prefix(&format!("3.{}.", layout.minor));
            rest.is_some_and(|rest| !rest.contains(['a', 'b'])) && build.is_none()
        });
        let python = || {
            let finalizing = export(c"Py_IsFinalizing").or_else(|| export(c"_Py_IsFinalizing"))?;
            let thread_state = export(c"PyGILState_GetThisThreadState")?;
            let line = export(c"PyCode_Addr2Line")?;
            // SAFETY: the fields' types are these functions' signatures.
            #[allow(clippy::missing_transmute_annotations)]
            Some(unsafe {
                Self {
                    layout: layout?,
                    thread_state: mem::transmute(thread_state),
                    is_finalizing: mem::transmute(finalizing),
                    line: mem::transmute(line),
                }
            })
        };
        Some(python().ok_or_else(|| {
            let build = build.map_or("", |&(_, build)| build);
            format!(
                "call stacks have no Python frames: wavetap cannot read those of {build}Python {version}\n\
                 help: it reads the ordinary builds of CPython 3.9 to 3.14"
            )
        }))
    }

    /// An address in the interpreter's code.
    pub fn address(&self) -> usize {
        self.line as usize
    }

    /// From the innermost frame. Says whether it reached the outermost.
    #[inline(always)]
    pub fn walk<'a>(&'a self, mut each: impl FnMut(Step<'a>)) -> bool {
        let layout = self.layout;
        let (mut frame, mut depth) = (self.innermost(), 0);
        while frame.0 != 0 && depth < DEPTH_LIMIT {
            // From 3.14 the lowest bit is a flag.
            let code = Object(frame.get::<usize>(layout.code) & !1);
            let (position, is_entry) = match layout.position {
                Position::Count { at, unit } => (Some(frame.get::<i32>(at) * unit), true),
                Position::Pointer { owner, .. } if frame.get::<u8>(owner) >= OWNED_BY_C => {
                    (None, true)
                }
                Position::Pointer {
                    start,
                    ready,
                    owner,
                    is_entry,
                } => {
                    let position = frame.get::<usize>(INSTRUCTION).wrapping_sub(code.0 + start);
                    let is_shown = position as i32 >= 2 * code.get::<i32>(ready)
                        || frame.get::<u8>(owner) == OWNED_BY_GENERATOR;
                    let is_entry = is_entry.is_some_and(|at| frame.get::<u8>(at) != 0);
                    (is_shown.then_some(position as i32), is_entry)
                }
            };
            if let Some(position) = position {
                depth += 1;
                each(Step::Frame(Frame {
                    python: self,
                    code,
                    position,
                }));
            }
            if is_entry {
                each(Step::EndOfEvaluation);
            }
            frame = frame.get(layout.previous);
        }
        frame.0 == 0
    }

    /// An interpreter that ends frees the states of its daemon threads, but leaves their frames. So
    /// each pointer on the way is good if the end had not begun once it was read.
    #[inline(always)]
    fn innermost(&self) -> Object {
        // SAFETY: it only reads a word of the runtime.
        let is_running = || unsafe { (self.is_finalizing)() } == 0;
        if !is_running() {
            return Object(0);
        }
        // SAFETY: it reads a thread-local value, and gives null before the interpreter has started.
        let mut object = unsafe { (self.thread_state)() };
        for &offset in self.layout.path {
            if object.0 == 0 || !is_running() {
                return Object(0);
            }
            object = object.get(offset);
        }
        if is_running() { object } else { Object(0) }
    }
}

impl Frame<'_> {
    /// Code that is made at run time is freed, and other code gets its address. So this covers the
    /// ends of its name, its file's name and its table of lines too.
    #[inline(always)]
    pub fn identity(&self) -> u64 {
        let (layout, code) = (self.python.layout, self.code);
        let [name, file] = [layout.name, layout.file].map(|at| {
            let text: Object = code.get(at);
            self.start_of(text).map_or(0, |start| text.tail(start))
        });
        let lines = code.get::<Object>(layout.lines).tail(BYTES);
        let place =
            u64::from(code.get::<u32>(layout.first_line)) << 32 | self.position as u32 as u64;
        mix(mix(code.0 as u64, 0) ^ name, place.rotate_left(17)) ^ mix(mix(0, file), lines)
    }

    /// Its function, file and line.
    pub fn describe(&self) -> (String, String, u32) {
        let layout = self.python.layout;
        let [name, file] = [layout.name, layout.file].map(|at| self.text(self.code.get(at)));
        // SAFETY: it only reads the code object's table of lines, and takes any position.
        let line = unsafe { (self.python.line)(self.code, self.position) };
        (name, file, line.max(0) as u32)
    }

    /// Where a string's characters begin. Those of a subclass of `str` lie elsewhere.
    #[inline(always)]
    fn start_of(&self, text: Object) -> Option<usize> {
        const COMPACT: u8 = 0x20;
        const ASCII: u8 = 0x40;
        let flags: u8 = text.get(FLAGS);
        (flags & COMPACT != 0).then(|| self.python.layout.headers[usize::from(flags & ASCII == 0)])
    }

    fn text(&self, text: Object) -> String {
        let Some(start) = self.start_of(text) else {
            return "?".into();
        };
        let width = usize::from(text.get::<u8>(FLAGS) >> 2 & 7).max(1);
        let length = text.get::<usize>(LENGTH).min(TEXT_LIMIT);
        // SAFETY: the string has that many characters of that width.
        let bytes = unsafe { slice::from_raw_parts((text.0 + start) as *const u8, length * width) };
        let characters = bytes.chunks(width).map(|bytes| {
            let number =
                (bytes.iter().rev()).fold(0, |number, &byte| number << 8 | u32::from(byte));
            char::from_u32(number)
                .filter(|&character| character != '\0')
                .unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        characters.collect()
    }
}
