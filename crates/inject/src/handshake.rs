//! The conversation with the new thread. It needs no ptrace, and nothing in the target is paused.
//!
//! The thread may give up at any moment, and its memory and descriptor numbers then pass to the
//! program. So we never write to its memory, and open a descriptor only once it is known to be ours.

use std::ffi::CStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::borrow::Started;
use crate::deadline::Deadline;
use crate::error::{During, Failure, Result, in_target};
use crate::payload::{Payload, Step};
use crate::process::Process;
use crate::procfs::Task;
use crate::stub::{Control, Greeting, NAME_BYTES, Operation, Reply, Request};

/// Where the target is asked to put a copy of the image if it cannot load the memfd.
const FALLBACK_FOLDERS: [&str; 6] = ["/tmp", "/var/tmp", "/dev/shm", "/run", ".", ""];

/// A name for the memfds of one injection.
pub fn unique_name() -> [u8; NAME_BYTES] {
    padded(format!("wavetap-{:016x}", random()).as_bytes())
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// `text` followed by zeros. The caller has checked that it is shorter than `N`.
fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    field[..text.len()].copy_from_slice(text);
    field
}

/// The text before the first NUL, with control characters escaped.
fn printable(field: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(field).unwrap_or_default();
    let mut safe = String::new();
    for character in text.to_string_lossy().chars() {
        match character.is_control() {
            true => safe.extend(character.escape_default()),
            false => safe.push(character),
        }
    }
    safe
}

/// The new thread. Dropping this tells it to clean up and end, unless it runs the entry point.
pub struct Helper<'a> {
    process: &'a Process,
    payload: &'a Payload<'a>,
    started: &'a Started,
    greeting: Greeting,
    control: File,
    requests: u64,
}

impl<'a> Helper<'a> {
    pub fn meet(
        process: &'a Process,
        payload: &'a Payload<'a>,
        started: &'a Started,
        name: [u8; NAME_BYTES],
    ) -> Result<Self> {
        let deadline = Deadline::after(payload.timeout);
        let read = || read_greeting(process, started, &name).ok_or(Failure::Handshake);
        loop {
            match read()?.state {
                0 => process.pause(&deadline, "run a new thread")?,
                1.. => break,
                error => return Err(in_target("create a memfd", error)),
            }
        }
        // The fields after the state are certain only in a later read.
        let greeting = read()?;
        Ok(Self {
            control: open_memfd(process.pid, greeting.control_fd, &name)?,
            process,
            payload,
            started,
            greeting,
            requests: 0,
        })
    }

    pub fn open_channel(&self) -> Result<File> {
        self.open(self.greeting.channel_fd)
    }

    fn open(&self, fd: u64) -> Result<File> {
        open_memfd(self.process.pid, fd, &self.greeting.parameters.name)
    }

    /// Loads the payload's image, and returns the address of its entry point.
    pub fn load_image(&mut self) -> Result<u64> {
        let image = self.open(self.greeting.image_fd)?;
        (image.write_all_at(self.payload.image, 0)).during("hand over the library")?;
        self.payload.report(Step::ImageWritten);

        let name = printable(&self.greeting.parameters.name);
        let from_memfd = self.memfd_path().map(|path| (Operation::Load, path));
        let folders = FALLBACK_FOLDERS.iter();
        let from_files = (folders.filter(|_| self.started.allowed.file_fallback))
            .map(|folder| (Operation::CopyAndLoad, format!("{folder}/{name}.so")));
        let mut reasons: Vec<String> = Vec::new();
        for (operation, path) in from_memfd.into_iter().chain(from_files).collect::<Vec<_>>() {
            let flags = libc::RTLD_NOW | libc::RTLD_NODELETE;
            let reply = self.ask(self.load_request(operation, path.as_bytes(), flags))?;
            if reply.entry != 0 {
                return Ok(reply.entry);
            }
            let text = printable(&reply.text);
            let about_this_file = text.strip_prefix(&format!("{path}: "));
            // Another place would not cure a missing dependency or symbol.
            let incurable = about_this_file.map_or(!text.is_empty(), |it| it.contains("symbol"));
            let text = about_this_file.unwrap_or(&text);
            if incurable {
                return Err(Failure::Load(text.to_owned()).into());
            }
            if !text.is_empty() && !reasons.iter().any(|known| known == text) {
                reasons.push(text.to_owned());
            }
        }
        if reasons.is_empty() {
            reasons.push("it has no place to load it from, or its loader gave no reason".into());
        }
        Err(Failure::Load(reasons.join("; ")).into())
    }

    /// The path by which the target can open the image's memfd, if it has a `/proc`.
    ///
    /// glibc takes a path that it has loaded before to mean the same library, so the path is spelt
    /// in a random way. It avoids `/proc/self`, which a debugger would take to mean itself.
    fn memfd_path(&self) -> Option<String> {
        let folder = printable(&self.greeting.own_folder);
        let bits = random();
        let spelling: String = (0..24)
            .map(|i| ["/", "./"][(bits >> i & 1) as usize])
            .collect();
        let fd = self.greeting.image_fd;
        (!folder.is_empty()).then(|| format!("/proc/{folder}/fd/{spelling}{fd}"))
    }

    /// Picks a library that is already loaded, and returns the address of its entry point.
    ///
    /// Going through `dlopen` waits out a load that another thread has not finished.
    pub fn select(&mut self, name: &[u8]) -> Result<u64> {
        let flags = libc::RTLD_NOW | libc::RTLD_NODELETE | libc::RTLD_NOLOAD;
        let reply = self.ask(self.load_request(Operation::Load, name, flags))?;
        Ok(reply.entry)
    }

    /// Lets the thread call the entry point that was found last.
    ///
    /// With `keep_image`, the library's path stays valid for as long as that thread lives.
    /// Otherwise a debugger that opened the path could get one of the program's own files.
    pub fn run(mut self, keep_image: bool) -> Result<()> {
        let request = Request {
            operation: Operation::Run as u64,
            keep_image: keep_image.into(),
            ..Request::new_zeroed()
        };
        self.ask(request).map(drop)
    }

    fn load_request(&self, operation: Operation, path: &[u8], flags: i32) -> Request {
        Request {
            operation: operation as u64,
            dlopen_flags: (flags | self.process.glibc.dlopen_flags) as u64,
            image_size: self.payload.image.len() as u64,
            keep_image: 0,
            symbol: padded(self.payload.entry.to_bytes()),
            path: padded(path),
        }
    }

    fn ask(&mut self, request: Request) -> Result<Reply> {
        self.requests += 1;
        self.write(offset_of!(Control, request), request.as_bytes())?;
        self.write(offset_of!(Control, requests), self.requests.as_bytes())?;
        self.payload.report(Step::Requested);
        let deadline = Deadline::after(self.payload.timeout);
        loop {
            // The thread replies before it unmaps its block, so look in the opposite order.
            let name = &self.greeting.parameters.name;
            let present = read_greeting(self.process, self.started, name).is_some();
            if self.read(offset_of!(Control, replies)) == Some(self.requests) {
                self.payload.report(Step::Answered);
                return Ok(self
                    .read(offset_of!(Control, reply))
                    .ok_or(Failure::Handshake)?);
            }
            if !present {
                return Err(Failure::Handshake.into());
            }
            self.process.pause(&deadline, "load the library")?;
        }
    }

    fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> Option<T> {
        crate::procfs::read_at(&self.control, offset as u64)
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        (self.control.write_all_at(bytes, offset as u64)).during("write to the new thread")
    }
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        // If this fails, the thread times out instead.
        let _ = self.write(offset_of!(Control, cancelled), &[1]);
    }
}

fn read_greeting(process: &Process, started: &Started, name: &[u8]) -> Option<Greeting> {
    let greeting: Greeting = process.memory.read(started.block)?;
    (greeting.parameters.name == name).then_some(greeting)
}

/// Opens a descriptor of the target's, if it is a memfd with this name.
fn open_memfd(pid: u32, fd: u64, name: &[u8]) -> Result<File> {
    let expected = format!("/memfd:{} (deleted)", printable(name));
    for task in Task::all(pid) {
        // `O_PATH` pins the file without opening it, which for a device could have effects.
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_PATH);
        let pinned = match options.open(task.path(&format!("fd/{fd}"))) {
            Err(_) if !task.is_alive() => continue,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            other => other.during("open its memfd")?,
        };
        let path = format!("/proc/thread-self/fd/{}", pinned.as_raw_fd());
        let is_ours = std::fs::read_link(&path).is_ok_and(|link| link == Path::new(&expected))
            && fstatfs(&pinned).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC)
            && pinned
                .metadata()
                .is_ok_and(|it| it.is_file() && it.nlink() == 0);
        if is_ours {
            // A lease that the target holds would otherwise block the open.
            let mut options = File::options();
            options
                .read(true)
                .write(true)
                .custom_flags(libc::O_NONBLOCK);
            return options.open(path).during("open its memfd");
        }
    }
    Err(Failure::Handshake.into())
}
