//! Finds the words that a ROCTx library calls through. It runs none of the library's code, whose
//! constructors may not have run yet.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};

use crate::link::Library;

/// A word of a pinned library's data.
pub type Place = &'static AtomicUsize;

/// The variable that `roctxRegisterTracerCallback` sets. The library has no way to read it, and
/// calling the function would evict another tool.
pub fn callback(library: &Library) -> Option<Place> {
    let function = library.function(c"roctxRegisterTracerCallback")?;
    let code = Decoder::with_ip(
        64,
        library.code(function, 64),
        function as u64,
        DecoderOptions::NONE,
    );
    let store = code
        .into_iter()
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next)
        .find(|instruction| {
            matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg)
                && instruction.is_ip_rel_memory_operand()
                && instruction.op1_register() == Register::RDI
        })?;
    let address = store.memory_displacement64() as usize;
    library
        .segment(address, libc::PF_W)
        .filter(|_| address.is_multiple_of(8))?;
    words(address..address + 8).first()
}

/// The library's data that stays writable. The caller must pin the library.
pub fn data(library: &Library) -> Vec<&'static [AtomicUsize]> {
    let of_kind = |kind| {
        library
            .headers
            .iter()
            .filter(move |header| header.p_type == kind)
    };
    let protected = of_kind(libc::PT_GNU_RELRO)
        .next()
        .map_or(0..0, |header| library.range(header));
    of_kind(libc::PT_LOAD)
        .filter(|header| header.p_flags & libc::PF_W != 0)
        .map(|header| library.range(header))
        .map(|range| {
            words(if protected.contains(&range.start) {
                protected.end..range.end
            } else {
                range
            })
        })
        .collect()
}

fn words(range: Range<usize>) -> &'static [AtomicUsize] {
    let start = range.start.next_multiple_of(8);
    // SAFETY: the range is data of a library that the caller pins, and any bits are a valid word.
    unsafe {
        slice::from_raw_parts(
            start as *const AtomicUsize,
            range.end.saturating_sub(start) / 8,
        )
    }
}

/// The entries of `librocprofiler-sdk-roctx`'s three adjacent tables, if exactly one place fits.
pub fn tables<'a>(data: &[&'a [AtomicUsize]]) -> Option<[&'a [AtomicUsize]; 3]> {
    let three = |mut words| {
        Some([
            table(&mut words, 6)?,
            table(&mut words, 2)?,
            table(&mut words, 4)?,
        ])
    };
    let mut found = data
        .iter()
        .flat_map(|words| (0..words.len()).filter_map(|start| three(&words[start..])));
    found.next().filter(|_| found.next().is_none())
}

/// Splits off a size in bytes and then function pointers. A later release may add a few.
fn table<'a>(words: &mut &'a [AtomicUsize], known: usize) -> Option<&'a [AtomicUsize]> {
    const ROOM: usize = 16;
    const LOWEST_ADDRESS: usize = 1 << 16;
    let size = words.first()?.load(Acquire);
    let entries = words.get(1..size / 8)?;
    *words = &words[size / 8..];
    (size.is_multiple_of(8)
        && (known..known + ROOM).contains(&entries.len())
        && entries
            .iter()
            .all(|entry| entry.load(Acquire) >= LOWEST_ADDRESS))
    .then_some(entries)
}

#[test]
fn tables_are_found_only_when_whole_and_unique() {
    let find = |parts: &[&[usize]]| {
        let words: Vec<_> = parts.concat().into_iter().map(AtomicUsize::new).collect();
        tables(&[&words]).map(|tables| tables.map(<[_]>::len))
    };
    let table = |entries: usize| [vec![8 + 8 * entries], vec![1 << 40; entries]].concat();
    let whole = [table(6), table(2), table(4)].concat();
    assert_eq!(find(&[&[56, 0], &whole]), Some([6, 2, 4]));
    assert_eq!(find(&[&table(7), &table(2), &table(5)]), Some([7, 2, 5]));
    assert_eq!(find(&[&whole[..whole.len() - 1], &[0]]), None);
    assert_eq!(find(&[&whole, &whole]), None);
}
