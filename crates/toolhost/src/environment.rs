//! Shows the attacher's variables to the tools.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

unsafe extern "C" {
    static environ: AtomicPtr<*const c_char>;
}

/// Sets these `NAME=value` entries, and takes back those of the last call.
///
/// `setenv` may free the list while another thread's `getenv` walks it. So a new list replaces the
/// old in one store, and neither is ever freed. A repeated request changes nothing and leaks nothing.
pub fn publish(entries: &[&[u8]]) {
    static OURS: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let mut ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: an atomic pointer has the layout of libc's plain one.
    let list = unsafe { &environ };
    let old = read(list.load(SeqCst));

    let name = |entry: &[u8]| entry.split(|&byte| byte == b'=').next().map(<[u8]>::to_vec);
    let names: BTreeSet<_> = entries.iter().map(|entry| name(entry)).collect();
    let is_ours = |entry: &CStr| {
        ours.get(entry)
            .is_some_and(|own| own.as_ptr() == entry.as_ptr())
    };
    let is_kept = |entry: &&CStr| {
        entries.contains(&entry.to_bytes())
            || !(is_ours(entry) || names.contains(&name(entry.to_bytes())))
    };
    let mut new: Vec<&CStr> = old.iter().copied().filter(is_kept).collect();
    for entry in entries.iter().filter_map(|&entry| CString::new(entry).ok()) {
        if !new.contains(&&*entry) {
            let entry = ours
                .get(&*entry)
                .copied()
                .unwrap_or_else(|| Box::leak(entry.into()));
            ours.insert(entry);
            new.push(entry);
        }
    }
    if new != old {
        let pointers = new
            .iter()
            .map(|entry| entry.as_ptr())
            .chain([std::ptr::null()]);
        list.store(Vec::from_iter(pointers).leak().as_mut_ptr(), SeqCst);
    }
}

fn read(list: *const *const c_char) -> Vec<&'static CStr> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the list ends with a null pointer, and nothing after that one is read.
    let pointers = (0..)
        .map(|index| unsafe { *list.add(index) })
        .take_while(|entry| !entry.is_null());
    // SAFETY: each entry is a C string, which glibc never frees.
    pointers
        .map(|entry| unsafe { CStr::from_ptr(entry) })
        .collect()
}
