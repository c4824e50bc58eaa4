//! The parts of calls and spans whose size varies: their values, and the names of spans.

use std::collections::HashMap;

use crate::columns::{self, put_column, put_varint, take_varint};

const VALUES_TAG: u64 = 64;
const NAMES_TAG: u64 = 65;

/// The most values that a call or span may have.
pub const MAX_VALUES: usize = 4096;
/// The longest name that a span may have.
pub const MAX_NAME_BYTES: usize = 256 << 10;

/// Collects them for one chunk.
#[derive(Default)]
pub struct Extras {
    values: Vec<u8>,
    names: Vec<u8>,
    indexes: HashMap<String, u64>,
}

impl Extras {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.values.len() + self.names.len()
    }

    pub fn push_values(&mut self, values: &[u64]) {
        for &value in values {
            put_varint(&mut self.values, value);
        }
    }

    /// The name's index in this chunk.
    pub fn intern(&mut self, name: &str) -> u64 {
        if let Some(&index) = self.indexes.get(name) {
            return index;
        }
        let index = self.indexes.len() as u64;
        self.indexes.insert(name.into(), index);
        put_varint(&mut self.names, name.len() as u64);
        self.names.extend_from_slice(name.as_bytes());
        index
    }

    pub fn drain_into(&mut self, payload: &mut Vec<u8>) {
        for (tag, column) in [(VALUES_TAG, &mut self.values), (NAMES_TAG, &mut self.names)] {
            if !column.is_empty() {
                put_column(payload, tag, column);
            }
        }
        self.indexes.clear();
    }
}

/// A chunk's values, which its rows take in turn.
pub struct Values {
    bytes: Vec<u8>,
    taken: usize,
}

impl Values {
    /// Returns `None` unless the chunk holds as many values as its rows count.
    pub fn decode(payload: &[u8], counts: impl Iterator<Item = u64>) -> Option<Self> {
        let bytes = columns::find(payload, VALUES_TAG)?;
        let mut rest = bytes;
        for count in counts {
            if count > MAX_VALUES as u64 {
                return None;
            }
            for _ in 0..count {
                take_varint(&mut rest)?;
            }
        }
        rest.is_empty().then(|| Self {
            bytes: bytes.to_vec(),
            taken: 0,
        })
    }

    pub fn take(&mut self, count: u64) -> Vec<u64> {
        let mut rest = &self.bytes[self.taken..];
        let values = (0..count).map(|_| take_varint(&mut rest).unwrap_or(0));
        let values = values.collect();
        self.taken = self.bytes.len() - rest.len();
        values
    }
}

/// Returns `None` if the names are malformed, or more than the chunk's rows.
pub fn decode_names(payload: &[u8], rows: usize) -> Option<Vec<String>> {
    let mut rest = columns::find(payload, NAMES_TAG)?;
    let mut names = Vec::new();
    while !rest.is_empty() {
        let length = usize::try_from(take_varint(&mut rest)?).ok()?;
        if names.len() == rows || length > MAX_NAME_BYTES {
            return None;
        }
        names.push(str::from_utf8(rest.split_off(..length)?).ok()?.to_owned());
    }
    Some(names)
}
