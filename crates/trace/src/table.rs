//! Reads the rows of an event chunk, in blocks that stay in the CPU's first cache.

use std::ops::Range;

use crate::columns::{take_column, take_varint, unzigzag};

const BLOCK_ROWS: usize = 64;

/// It is checked when it is made, so a malformed chunk gives no row at all.
pub struct Table<const N: usize> {
    payload: Vec<u8>,
    /// Most columns hold one value throughout. That is put in the block once, and they are not here.
    varying: Vec<Column>,
    block: Box<[[u64; N]; BLOCK_ROWS]>,
    untaken: Range<usize>,
    undecoded: usize,
}

#[derive(Clone)]
struct Column {
    index: usize,
    /// What is left of it in the payload, and the value before that.
    bytes: Range<usize>,
    value: u64,
}

impl<const N: usize> Table<N> {
    /// Columns with tags beyond `N` are skipped, and a column that is absent reads as zeros.
    pub fn new(payload: Vec<u8>, rows: usize) -> Option<Self> {
        let (mut columns, mut rest) = ([None; N], &payload[..]);
        while !rest.is_empty() {
            let (tag, column) = take_column(&mut rest)?;
            if (1..=N as u64).contains(&tag) {
                columns[tag as usize - 1] = Some((column, payload.len() - rest.len()));
            }
        }
        let (mut constants, mut varying) = ([0; N], Vec::new());
        for (index, column) in columns.into_iter().enumerate() {
            let Some((column, end)) = column else {
                continue;
            };
            let mut rest = column;
            match take_varint(&mut rest) {
                Some(first) if rest.len() + 1 == rows && count(rest, |byte| byte != 0) == 0 => {
                    constants[index] = unzigzag(first);
                }
                _ if count(column, is_last) == rows
                    && column.last().is_none_or(|&byte| is_last(byte)) =>
                {
                    let (bytes, value) = (end - column.len()..end, 0);
                    varying.push(Column {
                        index,
                        bytes,
                        value,
                    });
                }
                _ => return None,
            }
        }
        Some(Self {
            payload,
            varying,
            block: Box::new([constants; BLOCK_ROWS]),
            untaken: 0..0,
            undecoded: rows,
        })
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The values of one column that are not 0. Call it before any row is taken.
    pub fn non_zero(&self, index: usize) -> impl Iterator<Item = u64> {
        let mut column = self
            .varying
            .iter()
            .find(|column| column.index == index)
            .cloned();
        let constant = self.block[0][index];
        let rows = if column.is_some() || constant != 0 {
            self.undecoded
        } else {
            0
        };
        let values = (0..rows).map(move |_| {
            column
                .as_mut()
                .map_or(constant, |column| column.next(&self.payload))
        });
        values.filter(|&value| value != 0)
    }

    #[inline]
    pub fn next_row(&mut self) -> Option<&[u64; N]> {
        if self.untaken.is_empty() {
            self.decode_block();
        }
        self.block.get(self.untaken.next()?)
    }

    #[inline(never)]
    fn decode_block(&mut self) {
        let rows = &mut self.block[..self.undecoded.min(BLOCK_ROWS)];
        for kept in &mut self.varying {
            let (mut column, index) = (kept.clone(), kept.index.min(N - 1));
            if column.bytes.len() == self.undecoded {
                for (row, &byte) in rows.iter_mut().zip(&self.payload[column.bytes.clone()]) {
                    column.value = column.value.wrapping_add(unzigzag(byte.into()));
                    row[index] = column.value;
                }
                column.bytes.start += rows.len();
            } else {
                rows.iter_mut()
                    .for_each(|row| row[index] = column.next(&self.payload));
            }
            *kept = column;
        }
        self.undecoded -= rows.len();
        self.untaken = 0..rows.len();
    }
}

impl Column {
    /// The lengths of timestamps vary at random, so a branch on each byte would often be mispredicted.
    #[inline(always)]
    fn next(&mut self, payload: &[u8]) -> u64 {
        let rest = &payload[self.bytes.start..];
        let word = rest
            .first_chunk()
            .map_or(u64::MAX, |&bytes| u64::from_le_bytes(bytes));
        let (coded, length) = match !word & 0x8080_8080 {
            0 => long_varint(rest),
            ends => {
                let own = word & (ends ^ (ends - 1));
                let coded = own & 0x7f
                    | own >> 1 & 0x7f << 7
                    | own >> 2 & 0x7f << 14
                    | own >> 3 & 0x7f << 21;
                (coded, ends.trailing_zeros() as usize / 8 + 1)
            }
        };
        self.bytes.start += length;
        self.value = self.value.wrapping_add(unzigzag(coded));
        self.value
    }
}

/// With its length. One that is too long for 64 bits reads as 0.
#[inline(never)]
fn long_varint(mut bytes: &[u8]) -> (u64, usize) {
    let length = bytes
        .iter()
        .position(|&byte| is_last(byte))
        .map_or(0, |last| last + 1);
    (take_varint(&mut bytes).unwrap_or(0), length)
}

fn is_last(byte: u8) -> bool {
    byte < 0x80
}

/// It adds up whole blocks in single bytes, which vector instructions can do.
fn count(bytes: &[u8], counts: impl Fn(u8) -> bool) -> usize {
    let in_block = |block: &[u8]| {
        block
            .iter()
            .fold(0_u8, |sum, &byte| sum + u8::from(counts(byte)))
    };
    bytes
        .chunks(128)
        .map(|block| usize::from(in_block(block)))
        .sum()
}
