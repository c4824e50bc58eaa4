//! A map of fixed size from word to word, which threads read with no lock.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// An entry keeps its key for good, and no key is 0.
pub struct Table {
    entries: Box<[[AtomicU64; 2]]>,
    used: AtomicUsize,
}

impl Table {
    /// `size` is a power of two. Pages take memory only once they are written.
    pub fn new(size: usize) -> Self {
        Self {
            // SAFETY: all zeros is a valid atomic integer.
            entries: unsafe { Box::new_zeroed_slice(size).assume_init() },
            used: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u64> {
        let ([_, value], found) = self.find(key);
        found.then(|| value.load(Relaxed))
    }

    /// As [`Table::get`], but looks first at the entry with the index `hint`. A processor runs on
    /// before it knows whether that was right, and so need not wait for the key.
    #[inline(always)]
    pub fn get_near(&self, hint: usize, key: u64) -> Option<u64> {
        match self.entries.get(hint) {
            Some([held, value]) if held.load(Acquire) == key && key != 0 => {
                Some(value.load(Relaxed))
            }
            _ => self.get(key),
        }
    }

    pub fn index_of(&self, key: u64) -> Option<usize> {
        let (entry, found) = self.find(key);
        self.entries.element_offset(entry).filter(|_| found)
    }

    pub fn update(&self, key: u64, change: impl FnOnce(u64) -> u64) {
        if let ([_, value], true) = self.find(key) {
            value.store(change(value.load(Relaxed)), Relaxed);
        }
    }

    /// Only one thread at a time may insert or update. A table that is nearly full takes no more.
    pub fn insert(&self, key: u64, value: u64) {
        let (entry, found) = self.find(key);
        if !found && self.used.load(Relaxed) < self.entries.len() / 8 * 7 {
            self.used.fetch_add(1, Relaxed);
            entry[1].store(value, Relaxed);
            entry[0].store(key, Release);
        }
    }

    /// The key's entry, or else the empty one where it belongs.
    #[inline(always)]
    fn find(&self, key: u64) -> (&[AtomicU64; 2], bool) {
        let mut index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        loop {
            let entry = &self.entries[index & (self.entries.len() - 1)];
            match entry[0].load(Acquire) {
                0 => return (entry, false),
                held if held == key => return (entry, true),
                _ => index += 1,
            }
        }
    }
}

#[test]
fn a_full_table_keeps_what_it_has() {
    let table = Table::new(64);
    (1..=100).for_each(|key| table.insert(key, key * 2));
    let kept = Vec::from_iter((0..=100).filter_map(|key| table.get(key)));
    assert_eq!(kept, Vec::from_iter((1..=56).map(|key| key * 2)));
}
