//! Protobuf's encoding, written in place. Events are nearly all of a file, and building a message for
//! each would take most of an export's time.

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
/// A key and a number, with room for the last store to run over.
const FIELD_BYTES: usize = 32;
const SHORT_BYTES: usize = 256 + FIELD_BYTES;

#[derive(Default)]
pub struct Fields {
    /// Longer than what has been written, so that whole words can be stored.
    bytes: Vec<u8>,
    length: usize,
}

impl Fields {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    pub fn number(&mut self, tag: u64, value: u64) {
        let room = self.room(FIELD_BYTES);
        let key = varint(room, tag << 3 | VARINT);
        self.length += key + varint(&mut room[key..], value);
    }

    pub fn fixed(&mut self, tag: u64, value: u64) {
        self.length += varint(self.room(FIELD_BYTES), tag << 3 | FIXED_64);
        self.append(&value.to_le_bytes());
    }

    pub fn bytes(&mut self, tag: u64, bytes: &[u8]) {
        self.message(tag, |fields| fields.append(bytes));
    }

    /// Adds fields that are encoded already.
    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.length += bytes.len();
    }

    #[inline(always)]
    pub fn message(&mut self, tag: u64, fill: impl FnOnce(&mut Self)) {
        self.length += varint(self.room(FIELD_BYTES), tag << 3 | DELIMITED) + 1;
        let start = self.length;
        fill(self);
        match self.length - start {
            length @ ..0x80 => self.bytes[start - 1] = length as u8,
            _ => self.widen_length(start),
        }
    }

    /// Adds fields of under 256 bytes in all, with one check for room.
    #[inline(always)]
    pub fn short(&mut self, fill: impl FnOnce(&mut Short)) {
        if let Some(bytes) = self.room(SHORT_BYTES).first_chunk_mut() {
            let mut short = Short { bytes, length: 0 };
            fill(&mut short);
            self.length += usize::from(short.length);
        }
    }

    fn widen_length(&mut self, start: usize) {
        let mut length = [0; FIELD_BYTES];
        let width = varint(&mut length, (self.length - start) as u64);
        self.room(width);
        self.bytes
            .copy_within(start..self.length, start - 1 + width);
        self.bytes[start - 1..][..width].copy_from_slice(&length[..width]);
        self.length += width - 1;
    }

    #[inline(always)]
    fn room(&mut self, count: usize) -> &mut [u8] {
        let end = self.length + count;
        if self.bytes.len() < end {
            self.grow(end);
        }
        &mut self.bytes[self.length..end]
    }

    #[cold]
    fn grow(&mut self, end: usize) {
        self.bytes.resize(2 * end, 0);
    }
}

/// Its length is one byte, so no index into it needs a check.
pub struct Short<'a> {
    bytes: &'a mut [u8; SHORT_BYTES],
    length: u8,
}

impl Short<'_> {
    #[inline(always)]
    pub fn number(&mut self, tag: u64, value: u64) {
        self.put(tag << 3 | VARINT);
        self.put(value);
    }

    /// The message must have under 128 bytes.
    #[inline(always)]
    pub fn message(&mut self, tag: u64, fill: impl FnOnce(&mut Self)) {
        self.put(tag << 3 | DELIMITED);
        let place = self.length;
        self.length += 1;
        fill(self);
        self.bytes[usize::from(place)] = self.length - place - 1;
    }

    #[inline(always)]
    fn put(&mut self, value: u64) {
        self.length += varint(&mut self.bytes[usize::from(self.length)..], value) as u8;
    }
}

/// Gives the number's length, and may write over the eight bytes from its start.
#[inline(always)]
fn varint(room: &mut [u8], value: u64) -> usize {
    const MORE: u64 = 0x8080_8080_8080_8080;
    if value < 0x80 {
        room[0] = value as u8;
        return 1;
    }
    // Each step halves the groups of bits, until every byte has seven.
    let word = value & 0x0fff_ffff | (value << 4) & 0x0fff_ffff_0000_0000;
    let word = word & 0x0000_3fff_0000_3fff | (word << 2) & 0x3fff_0000_3fff_0000;
    let word = word & 0x007f_007f_007f_007f | (word << 1) & 0x7f00_7f00_7f00_7f00;
    let length = value.ilog2() as usize / 7 + 1;
    let more = MORE >> (8 * (9 - length.min(9)));
    if let Some(room) = room.first_chunk_mut() {
        *room = (word | more).to_le_bytes();
    }
    if length > 8 {
        room[8..10].copy_from_slice(&[(value >> 56) as u8, 1]);
    }
    length
}

#[test]
fn agrees_with_prost() {
    use prost::encoding;

    let (mut ours, mut theirs) = (Fields::default(), Vec::new());
    for bits in 0..64 {
        for value in [(1 << bits) - 1, 1 << bits, 0xa5c3_9617_e2d4_b8f1 >> bits] {
            ours.number(bits + 1, value);
            encoding::uint64::encode(bits as u32 + 1, &value, &mut theirs);
            ours.short(|short| short.message(60, |short| short.number(3, value)));
            let mut inner = Vec::new();
            encoding::uint64::encode(3, &value, &mut inner);
            encoding::bytes::encode(60, &inner, &mut theirs);
            ours.fixed(47, value);
            encoding::fixed64::encode(47, &value, &mut theirs);
        }
    }
    for length in [0, 127, 128, 16383, 16384] {
        let text = Vec::from_iter((0..length).map(|index| index as u8));
        ours.bytes(23, &text);
        encoding::bytes::encode(23, &text, &mut theirs);
    }
    assert!(ours.as_bytes() == theirs);
}
