//! The payload of an event chunk: a table of integers, stored column by column.
//!
//! Each value is stored as its difference from the one above it. Most columns then repeat a few
//! bytes, which zstd all but removes, and a timestamp takes a byte or two.

/// Rows are decoded in blocks that stay in the CPU's first cache while each column is filled in.
const BLOCK_ROWS: usize = 64;

/// Collects rows of `N` values. Column `i` gets the tag `i + 1`.
pub struct Encoder<const N: usize> {
    columns: [Vec<u8>; N],
    previous: [u64; N],
    rows: usize,
}

impl<const N: usize> Encoder<N> {
    pub fn new() -> Self {
        Self {
            columns: std::array::from_fn(|_| Vec::new()),
            previous: [0; N],
            rows: 0,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        for ((column, previous), value) in self.columns.iter_mut().zip(&mut self.previous).zip(row)
        {
            put_varint(column, zigzag(value.wrapping_sub(*previous)));
            *previous = value;
        }
        self.rows += 1;
    }

    /// Appends the table to `payload`, and starts an empty one.
    pub fn drain_into(&mut self, payload: &mut Vec<u8>) {
        for (tag, column) in (1..).zip(&mut self.columns) {
            put_column(payload, tag, column);
        }
        self.previous = [0; N];
        self.rows = 0;
    }
}

/// Reads a table, or returns `None` if it is malformed. Columns with tags beyond `N` are skipped,
/// and a column that is absent reads as zeros.
pub fn decode<const N: usize>(mut payload: &[u8], rows: usize) -> Option<Vec<[u64; N]>> {
    let mut columns = [None; N];
    while !payload.is_empty() {
        let (tag, column) = take_column(&mut payload)?;
        if (1..=N as u64).contains(&tag) {
            columns[tag as usize - 1] = Some(column);
        }
    }
    // Most columns hold one value throughout. Every row starts as a copy of those.
    let (mut constants, mut varying) = ([0; N], Vec::new());
    for (index, column) in columns.into_iter().enumerate() {
        let Some(column) = column else { continue };
        let mut rest = column;
        match take_varint(&mut rest) {
            Some(first) if rest.len() + 1 == rows && all_zero(rest) => {
                constants[index] = unzigzag(first);
            }
            _ => varying.push((index, column, 0u64)),
        }
    }
    let mut table = Vec::with_capacity(rows);
    while table.len() < rows {
        let done = table.len();
        table.resize(rows.min(done + BLOCK_ROWS), constants);
        for (index, column, last) in &mut varying {
            let (mut rest, mut value) = (*column, *last);
            for row in &mut table[done..] {
                value = value.wrapping_add(unzigzag(take_varint(&mut rest)?));
                row[*index] = value;
            }
            (*column, *last) = (rest, value);
        }
    }
    let used_up = varying.iter().all(|(_, column, _)| column.is_empty());
    used_up.then_some(table)
}

/// It looks at whole blocks, which vector instructions can do.
fn all_zero(bytes: &[u8]) -> bool {
    let mut blocks = bytes.chunks(256);
    blocks.all(|block| block.iter().fold(0, |any, byte| any | byte) == 0)
}

/// A column's bytes, which are none if it is absent. Returns `None` if the table is malformed.
pub fn find(mut payload: &[u8], wanted: u64) -> Option<&[u8]> {
    while !payload.is_empty() {
        let (tag, column) = take_column(&mut payload)?;
        if tag == wanted {
            return Some(column);
        }
    }
    Some(&[])
}

/// Moves a column to the end of `payload`.
pub fn put_column(payload: &mut Vec<u8>, tag: u64, column: &mut Vec<u8>) {
    put_varint(payload, tag);
    put_varint(payload, column.len() as u64);
    payload.append(column);
}

fn take_column<'a>(payload: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let tag = take_varint(payload)?;
    let length = usize::try_from(take_varint(payload)?).ok()?;
    Some((tag, payload.split_off(..length)?))
}

/// Makes a small difference a small number, whatever its sign.
#[inline]
pub fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline]
pub fn unzigzag(coded: u64) -> u64 {
    (coded >> 1) ^ (coded & 1).wrapping_neg()
}

#[inline]
pub fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
