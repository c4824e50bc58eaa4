//! The source line of a loaded instruction.
//!
//! Debug information is not loaded onto a GPU. As a debugger does, we ask the runtime's list of code
//! objects where each one's file is. All reads go through `/proc`, so a stale address is only an error.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use wavetap_isa::SourceLines;

use crate::hooks;

const MAX_OBJECTS: usize = 1 << 16;
const MAX_URI: u64 = 16 << 10;
const MAX_FILE: u64 = 1 << 30;

// Offsets in an `r_debug`, and in a `link_map`.
const FIRST: u64 = 8;
const LOAD_ADDRESS: u64 = 0;
const NAME: u64 = 8;
const NEXT: u64 = 24;

/// `FILE:LINE`, as printable text.
pub fn line_at(pc: u64) -> Option<String> {
    let memory = File::open("/proc/self/mem").ok()?;
    let word = |address: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).ok()?;
        Some(u64::from_le_bytes(bytes))
    };
    let link = |address| word(address).filter(|next| *next != 0);
    let objects = std::iter::successors(link(hooks::debug_list()? + FIRST), |object| {
        link(object + NEXT)
    });
    let (base, name) = (objects.take(MAX_OBJECTS))
        .filter_map(|object| Some((word(object + LOAD_ADDRESS)?, word(object + NAME)?)))
        .filter(|(base, _)| *base <= pc)
        .max()?;
    let bytes = (0..MAX_URI).map_while(|index| {
        let mut byte = [0];
        memory.read_exact_at(&mut byte, name + index).ok()?;
        Some(byte[0]).filter(|byte| *byte != 0)
    });
    let code_object = read(&String::from_utf8(bytes.collect()).ok()?, memory)?;
    let line = SourceLines::parse(&code_object)?.at(pc - base)?.own;
    Some(line.to_string().replace(char::is_control, "?"))
}

/// Reads `file://PATH` or `memory://PID`, with `#offset=N&size=N` for a part of it.
fn read(uri: &str, memory: File) -> Option<Vec<u8>> {
    let (place, range) = uri.split_once('#').unwrap_or((uri, ""));
    let file = match place.strip_prefix("file://") {
        Some(path) => File::open(unescape(path)?).ok()?,
        None => memory,
    };
    let number = |key: &str| {
        let text = range.split('&').find_map(|pair| pair.strip_prefix(key))?;
        match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        }
    };
    let size = number("size=").or_else(|| Some(file.metadata().ok()?.len()));
    let mut bytes = vec![0; size.filter(|size| *size <= MAX_FILE)? as usize];
    file.read_exact_at(&mut bytes, number("offset=").unwrap_or(0))
        .ok()?;
    Some(bytes)
}

fn unescape(path: &str) -> Option<OsString> {
    let mut parts = path.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(OsString::from_vec(bytes))
}
