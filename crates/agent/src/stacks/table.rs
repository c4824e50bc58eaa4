//! A map of fixed size from word to word, which threads read with no lock.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// An entry never changes once it has a key, and no key is 0.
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

    /// Only one thread at a time may insert. A table that is nearly full takes no more.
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
