//! What the caller asks for, and what the library's file says about itself.

use std::ffi::CStr;
use std::time::Duration;

use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSymbol};

use crate::error::{Failure, Result};
use crate::stub::SYMBOL_BYTES;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// A library to run in a target. Start from [`Payload::new`].
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    /// The bytes of an x86-64 shared library with a GNU build id. It is never unloaded.
    pub image: &'a [u8],
    /// An exported `extern "C" fn(channel_fd: c_int)`, which owns and closes the descriptor.
    /// It runs on a thread of its own, which ends when it returns.
    pub entry: &'a CStr,
    /// The system calls that the library makes (`libc::SYS_*`). A target is refused if its seccomp
    /// filter could kill it for one of them, with any arguments.
    pub syscalls: &'a [i64],
    /// Go on when the target has a seccomp filter that cannot be read. This can kill the target.
    /// A filter that can be read is checked regardless.
    pub allow_unchecked_seccomp: bool,
    /// The limit on each wait, `prepare` included. It is also how long the new thread waits for an
    /// attacher that has died.
    pub timeout: Duration,
    /// Called after each step, possibly on another thread and while the borrowed thread is paused.
    pub progress: Option<&'a (dyn Fn(Step) + Sync)>,
}

/// A step of an injection that has just been done. Some repeat, and some are not always needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Seized,
    Interrupted,
    SafePointFound,
    FrameWritten,
    Redirected,
    SignalsBlocked,
    Resumed,
    SyscallSeen,
    StubWritten,
    ThreadStarted,
    VectorsRestored,
    SignalsRestored,
    RegistersRestored,
    Released,
    ChannelOpened,
    ChannelPrepared,
    ImageWritten,
    Requested,
    Answered,
}

impl<'a> Payload<'a> {
    /// A payload with no system calls of its own and a timeout of five seconds.
    pub fn new(image: &'a [u8], entry: &'a CStr) -> Self {
        Self {
            image,
            entry,
            syscalls: &[],
            allow_unchecked_seccomp: false,
            timeout: DEFAULT_TIMEOUT,
            progress: None,
        }
    }

    pub(crate) fn report(&self, step: Step) {
        if let Some(progress) = self.progress {
            progress(step);
        }
    }
}

/// The facts of a payload's image.
pub(crate) struct Image<'a> {
    pub build_id: &'a [u8],
    /// The symbol versions that it needs from `libc.so.6`.
    pub libc_versions: Vec<String>,
}

impl<'a> Image<'a> {
    pub fn parse(payload: &Payload<'a>) -> Result<Self> {
        Self::read(payload).map_err(|why| Failure::BadImage(why.to_string()).into())
    }

    fn read(payload: &Payload<'a>) -> Result<Self, Box<dyn std::error::Error>> {
        let file = ElfFile64::<LittleEndian>::parse(payload.image)?;
        if file.architecture() != Architecture::X86_64 {
            return Err("it is not built for x86-64".into());
        }
        let entry = payload.entry.to_bytes();
        if entry.len() >= SYMBOL_BYTES {
            return Err(format!("an entry's name must be under {SYMBOL_BYTES} bytes").into());
        }
        let mut symbols = file.dynamic_symbols();
        if !symbols.any(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(entry)) {
            return Err(format!("it does not export {:?}", payload.entry).into());
        }
        let build_id = file.build_id()?.ok_or("it has no GNU build id")?;

        let mut libc_versions = Vec::new();
        let sections = file.elf_section_table();
        if let Some((mut needs, link)) = sections.gnu_verneed(LittleEndian, payload.image)? {
            let strings = sections.strings(LittleEndian, payload.image, link)?;
            while let Some((need, mut versions)) = needs.next()? {
                if need.file(LittleEndian, strings)? != b"libc.so.6" {
                    continue;
                }
                while let Some(version) = versions.next()? {
                    let name = version.name(LittleEndian, strings)?;
                    libc_versions.push(String::from_utf8_lossy(name).into_owned());
                }
            }
        }
        Ok(Self {
            build_id,
            libc_versions,
        })
    }
}
