//! What an injection needs to know about the target's C library.

use std::ops::Range;

use crate::deadline::Deadline;
use crate::elf::Object;
use crate::error::{Cause, Failure, Hazard, Result};
use crate::loader::{Library, is_musl};
use crate::procfs::{Maps, Memory};
use crate::stub::Functions;

/// `mov rax, 15; syscall`: what a signal handler returns to. glibc does not export it.
const RESTORER: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
/// The same with `mov eax, 15`.
const SHORT_RESTORER: &[u8] = b"\xb8\x0f\x00\x00\x00\x0f\x05";
/// `syscall; ret`. Unlike a wrapper, it never writes `errno`.
const SYSCALL_AND_RETURN: &[u8] = b"\x0f\x05\xc3";

const MAX_CODE_BYTES: u64 = 16 << 20;
/// `__RTLD_DLOPEN`, which `__libc_dlopen_mode` expects from its caller.
const PRIVATE_DLOPEN_FLAG: i32 = i32::MIN;

pub struct Glibc {
    pub base: u64,
    pub functions: Functions,
    /// To be added to the flags of every `dlopen`.
    pub dlopen_flags: i32,
    pub restorer: u64,
    pub syscall_and_return: u64,
    /// The dynamic loader, where a thread is never borrowed.
    pub loader: Range<u64>,
    /// Every copy of libc and libpthread. A thread that runs here may hold their locks.
    pub internals: Vec<Range<u64>>,
    /// The objects that replace `malloc`, if any do.
    pub allocators: Vec<Range<u64>>,
    versions: Vec<String>,
}

impl Glibc {
    pub fn find(
        memory: &Memory,
        maps: &Maps,
        list: &[Library],
        deadline: &Deadline,
    ) -> Result<Self> {
        // A hostile list could make each search take minutes.
        let in_time = || list.iter().take_while(|_| !deadline.expired());
        let sonames: Vec<_> = list.iter().map(|it| it.object.soname()).collect();
        let named = |wanted: &'static str| {
            let pairs = list.iter().zip(&sonames);
            pairs
                .filter(move |(_, soname)| soname.as_deref() == Some(wanted.as_bytes()))
                .map(|(library, _)| library)
        };
        let main = |wanted| Some(&named(wanted).find(|it| it.in_main_namespace)?.object);
        let Some(libc) = main("libc.so.6") else {
            return Err(match in_time().any(|it| is_musl(&it.object)) {
                true => Hazard::Musl.into(),
                false => Failure::LoaderBusy.into(),
            });
        };
        let extent = |library: &Library| library.object.extent(maps).ok_or(Failure::LoaderBusy);

        // Names are looked up in glibc's own objects, so that no interposer is called.
        let homes = [Some(libc), main("libpthread.so.0"), main("libdl.so.2")];
        let optional = |name: &str| {
            homes
                .iter()
                .flatten()
                .find_map(|it| it.symbol(name.as_bytes()))
        };
        let required = |what| optional(what).ok_or(Hazard::MissingFunction { what });
        let (dlopen, dlsym, dlopen_flags) = match optional("dlopen") {
            Some(dlopen) => (dlopen, required("dlsym")?, 0),
            None => (
                required("__libc_dlopen_mode")?,
                required("__libc_dlsym")?,
                PRIVATE_DLOPEN_FLAG,
            ),
        };
        let functions = Functions {
            errno_location: required("__errno_location")?,
            pthread_create: required("pthread_create")?,
            pthread_detach: required("pthread_detach")?,
            dlopen,
            dlsym,
            dlerror: optional("dlerror").unwrap_or(0),
        };

        let code = read_code(memory, maps, libc).ok_or(Failure::LoaderBusy)?;
        let search = |pattern, what| {
            let offset = memchr::memmem::find(&code.1, pattern);
            let offset = offset.ok_or(Hazard::MissingFunction { what })?;
            Ok::<_, Cause>(code.0 + offset as u64)
        };
        let allocators = [&b"malloc"[..], b"calloc"].into_iter().filter_map(|name| {
            let first = in_time().find(|it| it.object.symbol(name).is_some());
            first.filter(|it| it.object.bias != libc.bias)
        });
        let allocators = allocators.map(extent).collect::<Result<_, _>>()?;
        if deadline.expired() {
            return Err(Failure::LoaderBusy.into());
        }
        let loader = list.iter().find(|it| it.is_loader);
        Ok(Self {
            base: libc.bias,
            functions,
            dlopen_flags,
            restorer: search(RESTORER, "a signal restorer")
                .or_else(|_| search(SHORT_RESTORER, "a signal restorer"))?,
            syscall_and_return: search(SYSCALL_AND_RETURN, "a bare system call")?,
            loader: extent(loader.ok_or(Failure::LoaderBusy)?)?,
            internals: (named("libc.so.6").chain(named("libpthread.so.0")))
                .map(extent)
                .collect::<Result<_, _>>()?,
            allocators,
            versions: libc.versions(),
        })
    }

    /// Refuses a libc that lacks one of these symbol versions.
    pub fn require(&self, needed: &[String]) -> Result<(), Hazard> {
        let missing = needed.iter().filter(|it| !self.versions.contains(it));
        match newest(missing) {
            None => Ok(()),
            Some(needed) => Err(Hazard::OldGlibc {
                needed,
                newest: newest(self.versions.iter()).unwrap_or_default(),
            }),
        }
    }
}

/// The address and bytes of an object's first executable segment.
fn read_code(memory: &Memory, maps: &Maps, object: &Object) -> Option<(u64, Vec<u8>)> {
    let mut segments = object.segments(maps)?.into_iter();
    let code = segments.find(|it| it.kind == libc::PT_LOAD && it.flags & libc::PF_X != 0)?;
    let start = code.range(object.bias).start;
    Some((start, memory.bytes(start, code.size.min(MAX_CODE_BYTES))?))
}

fn newest<'a>(versions: impl Iterator<Item = &'a String>) -> Option<String> {
    let numbers = |name: &&String| -> Vec<u32> {
        let parts = name.trim_start_matches("GLIBC_").split('.');
        parts.map_while(|part| part.parse().ok()).collect()
    };
    Some(versions.max_by_key(numbers)?.escape_debug().to_string())
}
