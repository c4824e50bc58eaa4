//! Hooks in a runtime's own table of functions. One swap there catches every caller, however it
//! found the function.
#![allow(unsafe_code)]

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Library;
use super::decode::{self, Entry, Source};
use super::dynamic::Dynamic;
use crate::api::Function;

/// No forwarding export is longer than this.
const CODE_LIMIT: usize = 1024;
/// No table is larger than this.
const TABLE_LIMIT: usize = 64 << 10;

/// The start of a table: its size in bytes, and where the entries begin.
#[derive(Clone, Copy)]
pub enum Layout {
    /// A 64-bit size.
    Hip,
    /// Four 32-bit numbers, of which the second is the size.
    Hsa,
}

/// Why a table cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The runtime has not made it yet.
    NotYet,
    /// The exports do not agree on a table.
    Unrecognised,
}

pub struct Found {
    pub address: usize,
    /// The exports that go through entries which we have no wrapper for.
    pub unknown: BTreeSet<String>,
}

/// What to tell the user of the [`Found::unknown`] functions of an API, if there are any.
pub fn unknown_functions(api: &str, names: impl IntoIterator<Item = String>) -> Option<String> {
    let names: Vec<String> = names.into_iter().collect();
    (!names.is_empty()).then(|| format!("calls of these {api} functions are not recorded, since this wavetap does not know them: {}", names.join(", ")))
}

/// Finds the table that all of `witnesses` jump through, and in it the entries of `functions`.
pub fn locate(
    library: &Library,
    layout: Layout,
    witnesses: &[&Function],
    functions: &[&Function],
) -> Result<Found, Missing> {
    let entry_of = |function: &Function| -> Option<Entry> {
        let address = library.function(function.name)?;
        decode::table_entry(library.code(address, CODE_LIMIT), address)
    };
    let entries: Vec<Entry> = witnesses
        .iter()
        .filter_map(|witness| entry_of(witness))
        .collect();
    let source = entries.first().ok_or(Missing::Unrecognised)?.table;
    let offsets: HashSet<usize> = entries
        .iter()
        .filter(|e| e.table == source)
        .map(|e| e.offset)
        .collect();
    if offsets.len() != witnesses.len() {
        return Err(Missing::Unrecognised);
    }

    let table = table_address(library, source)?;
    let segment = library
        .segment(table, libc::PF_W)
        .ok_or(Missing::Unrecognised)?;
    // SAFETY: the table is aligned, and starts inside the library's data.
    let first_word = unsafe { word(table) }.load(Acquire);
    let (header, size) = match layout {
        Layout::Hip => (8, first_word),
        Layout::Hsa => (16, first_word >> 32),
    };
    if size > TABLE_LIMIT.min(segment.end - table)
        || offsets.iter().any(|&offset| offset + 8 > size)
    {
        return Err(Missing::Unrecognised);
    }

    // SAFETY: each offset is aligned and inside the table.
    let in_use = |&offset: &usize| unsafe { word(table + offset) }.load(Acquire) != 0;
    let mut unclaimed: HashSet<usize> = (header..size & !7).step_by(8).filter(in_use).collect();
    for function in functions {
        // Two names for one entry get one hook, under the first name.
        if let Some(entry) =
            entry_of(function).filter(|e| e.table == source && unclaimed.remove(&e.offset))
        {
            function.slot.store(table + entry.offset, Relaxed);
        }
    }
    let known: HashSet<_> = functions.iter().map(|function| function.name).collect();
    let dynamic = Dynamic::of(library);
    let unknown = dynamic
        .iter()
        .flat_map(Dynamic::functions)
        .filter(|&(name, address)| {
            !known.contains(name)
                && decode::table_entry(library.code(address, CODE_LIMIT), address)
                    .is_some_and(|e| e.table == source && unclaimed.contains(&e.offset))
        });
    let unknown = unknown
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .collect();
    Ok(Found {
        address: table,
        unknown,
    })
}

/// HSA's table of tables. Its header is that of [`Layout::Hsa`].
#[derive(Clone, Copy)]
pub struct Root(usize);

impl Root {
    /// It lies just before the core table, and points first to that and then to AMD's.
    pub fn before(library: &Library, core: usize, amd: usize) -> Option<Self> {
        let data = library.segment(core, libc::PF_W)?;
        let mut candidates = (data.start.max(core - 256).next_multiple_of(8)..core - 24)
            .step_by(8)
            .map(Self);
        candidates.find(|root| {
            root.0 + root.size() <= core
                && root.table(0) == Some(core)
                && root.table(1) == Some(amd)
        })
    }

    /// The address of the first entry of a table, if the runtime has that table.
    pub fn entries(self, place: usize) -> Option<usize> {
        self.table(place).map(|table| table + 16)
    }

    fn table(self, place: usize) -> Option<usize> {
        let offset = 16 + 8 * place;
        // SAFETY: the word is aligned and inside the table, in a library that is pinned.
        (offset < self.size())
            .then(|| unsafe { word(self.0 + offset) }.load(Acquire))
            .filter(|&table| table != 0)
    }

    fn size(self) -> usize {
        // SAFETY: as in `table`.
        unsafe { word(self.0) }.load(Acquire) >> 32
    }
}

/// How an export reaches an entry inside an object that the runtime allocates.
#[derive(Clone, Copy)]
pub struct Indirect {
    variable: usize,
    offset: usize,
}

impl Indirect {
    pub fn of(library: &Library, function: &Function) -> Option<Self> {
        let address = library.function(function.name)?;
        let Entry {
            table: Source::Variable(variable),
            offset,
        } = decode::table_entry(library.code(address, CODE_LIMIT), address)?
        else {
            return None;
        };
        library
            .segment(variable, libc::PF_W)
            .filter(|_| (variable | offset) % 8 == 0)
            .map(|_| Self { variable, offset })
    }

    /// The object's address, or 0 if there is none now.
    pub fn object(self) -> usize {
        // SAFETY: the variable is aligned, and inside a library that is open or pinned.
        unsafe { word(self.variable) }.load(Acquire)
    }

    /// Where the entry is now, if that is among `entries`.
    pub fn entry_in(self, entries: Range<usize>) -> Option<usize> {
        let entry = self.object().wrapping_add(self.offset);
        entries.contains(&entry).then_some(entry)
    }
}

fn table_address(library: &Library, source: Source) -> Result<usize, Missing> {
    let table = match source {
        Source::Variable(address)
            if address % 8 == 0 && library.segment(address, libc::PF_R).is_some() =>
        {
            // SAFETY: the address is aligned and inside the library.
            unsafe { word(address) }.load(Acquire)
        }
        Source::Getter(address) if library.segment(address, libc::PF_X).is_some() => {
            // SAFETY: several exports call it first thing, whatever their arguments, and use its
            // result as a table. So it takes no argument and is safe to call at any time.
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn() -> usize>(address)() }
        }
        _ => return Err(Missing::Unrecognised),
    };
    match table {
        0 => Err(Missing::NotYet),
        _ if table % 8 != 0 => Err(Missing::Unrecognised),
        _ => Ok(table),
    }
}

/// Notes what the function's entry holds, so that the agent can call it, and puts `hook` there if
/// one is given. Does nothing to a function with no entry, or one that is already hooked.
pub fn link(function: &Function, hook: Option<usize>) {
    let Some(slot) = slot(function).filter(|_| !function.linked.load(Relaxed)) else {
        return;
    };
    let _ = slot.fetch_update(AcqRel, Acquire, |real| {
        function.set_real(real);
        hook
    });
    function.linked.store(hook.is_some(), Relaxed);
}

/// Puts back what `hook` replaced. If another tool has hooked on top, ours stays as a pass-through.
pub fn unlink(function: &Function, hook: usize) {
    if slot(function).is_some_and(|slot| {
        slot.compare_exchange(hook, function.real(), AcqRel, Acquire)
            .is_ok()
    }) {
        function.linked.store(false, Relaxed);
    }
}

/// After the runtime has rebuilt its table, notes whether `hook` is still there.
pub fn recheck(function: &Function, hook: usize) {
    function.linked.store(
        slot(function).is_some_and(|slot| slot.load(Acquire) == hook),
        Relaxed,
    );
}

fn slot(function: &Function) -> Option<&'static AtomicUsize> {
    let address = function.slot.load(Relaxed);
    // SAFETY: the address is that of an entry in a pinned library, or is cleared before the entry is freed.
    (address != 0).then(|| unsafe { word(address) })
}

/// # Safety
/// The address must be aligned, and stay mapped while the result is used.
unsafe fn word(address: usize) -> &'static AtomicUsize {
    // SAFETY: the caller's promise. The runtime reads and writes whole aligned words.
    unsafe { AtomicUsize::from_ptr(address as *mut usize) }
}
