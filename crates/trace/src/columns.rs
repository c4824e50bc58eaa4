//! The payload of an event chunk: a table of integers, stored column by column.
//!
//! Each value is stored as its difference from the one above it. Most columns then repeat a few
//! bytes, which zstd all but removes, and a timestamp takes a byte or two.

/// The most rows that [`Encoder::extend`] takes at once.
pub const RUN_ROWS: usize = 64;

/// Collects rows of `N` values. Column `i` gets the tag `i + 1`.
pub struct Encoder<const N: usize> {
    columns: [Vec<u8>; N],
    previous: [u64; N],
    /// How many rows each column holds. Those after have the same value, and are added when it changes.
    filled: [usize; N],
    rows: usize,
}

impl<const N: usize> Encoder<N> {
    pub fn new() -> Self {
        Self {
            columns: std::array::from_fn(|_| Vec::new()),
            previous: [0; N],
            filled: [0; N],
            rows: 0,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        for (index, value) in row.into_iter().enumerate() {
            if value != self.previous[index] {
                self.fill(index);
                put_varint(
                    &mut self.columns[index],
                    zigzag(value.wrapping_sub(self.previous[index])),
                );
                (self.previous[index], self.filled[index]) = (value, self.rows + 1);
            }
        }
        self.rows += 1;
    }

    /// Does as [`Encoder::push`] would for each row, a column at a time.
    #[inline]
    pub fn extend(&mut self, rows: &[[u64; N]]) {
        let mut changes = [0; N];
        for row in rows {
            (0..N).for_each(|index| changes[index] |= row[index] ^ self.previous[index]);
        }
        let mut bytes = [0; RUN_ROWS * 10];
        for index in (0..N).filter(|&index| changes[index] != 0) {
            self.fill(index);
            let (mut previous, mut length) = (self.previous[index], 0);
            for row in rows {
                let mut coded = zigzag(row[index].wrapping_sub(previous));
                previous = row[index];
                while coded >= 1 << 14 {
                    bytes[length] = coded as u8 | 0x80;
                    (coded, length) = (coded >> 7, length + 1);
                }
                // Times take one byte or two at random, so a branch would often be mispredicted.
                let more = u8::from(coded >= 0x80);
                bytes[length] = coded as u8 | more << 7;
                bytes[length + 1] = (coded >> 7) as u8;
                length += 1 + usize::from(more);
            }
            self.columns[index].extend_from_slice(&bytes[..length]);
            (self.previous[index], self.filled[index]) = (previous, self.rows + rows.len());
        }
        self.rows += rows.len();
    }

    #[inline(always)]
    fn fill(&mut self, index: usize) {
        let (column, missing) = (&mut self.columns[index], self.rows - self.filled[index]);
        match missing {
            0 => {}
            1 => column.push(0),
            _ => column.resize(column.len() + missing, 0),
        }
    }

    /// Appends the table to `payload`, and starts an empty one.
    pub fn drain_into(&mut self, payload: &mut Vec<u8>) {
        (0..N).for_each(|index| self.fill(index));
        for (tag, column) in (1..).zip(&mut self.columns) {
            put_column(payload, tag, column);
        }
        (self.previous, self.filled) = ([0; N], [0; N]);
        self.rows = 0;
    }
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

pub fn take_column<'a>(payload: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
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

#[test]
fn runs_of_rows_give_the_bytes_that_single_rows_do() {
    let mut state = 1_u64;
    let rows = Vec::from_iter((0..1000_u64).map(|row| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        [
            0,
            7,
            row / 150,
            state >> (row % 64),
            (row % 2) << 63,
            state >> 50,
        ]
    }));
    let (mut single, mut expected) = (Encoder::new(), Vec::new());
    rows.iter().for_each(|&row| single.push(row));
    single.drain_into(&mut expected);
    for length in [1, 2, 37, RUN_ROWS] {
        let (mut encoder, mut payload) = (Encoder::new(), Vec::new());
        for run in rows.chunks(length + 1) {
            encoder.push(run[0]);
            encoder.extend(&run[1..]);
        }
        encoder.drain_into(&mut payload);
        assert!(payload == expected, "runs of {length}");
    }
}
