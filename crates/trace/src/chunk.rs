//! The framing of a file: its signature, and the header in front of each chunk.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The high bit and the line ends give away a transfer that treated the file as text.
pub const SIGNATURE: &[u8; 12] = b"\x89WAVETAP\r\n\x1a\n";
pub const FILE_VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = SIGNATURE.len() + size_of::<u32>();

/// The version of every chunk kind so far.
pub const CHUNK_VERSION: u16 = 1;
/// The most that a payload may take, compressed or not.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;
pub const MAX_RECORDS: usize = 1 << 16;

const MARKER: [u8; 4] = *b"WTCK";

/// What a chunk holds.
pub mod kind {
    pub const LINES: u16 = 1;
    pub const CALLS: u16 = 2;
    pub const DISPATCHES: u16 = 3;
    pub const COPIES: u16 = 4;
    pub const SPANS: u16 = 5;
    pub const ALLOCATIONS: u16 = 6;
}

/// It has a checksum of its own, so that a reader can trust its lengths before it allocates, and
/// can find the next chunk after damage.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    marker: [u8; 4],
    pub kind: U16,
    pub version: U16,
    pub records: U32,
    pub plain_bytes: U32,
    pub stored_bytes: U32,
    pub payload_checksum: U32,
    checksum: U32,
}

impl Header {
    pub const BYTES: usize = size_of::<Self>();

    /// The counts must be within this module's limits.
    pub fn new(kind: u16, records: usize, plain_bytes: usize, stored: &[u8]) -> Self {
        let mut header = Self {
            marker: MARKER,
            kind: kind.into(),
            version: CHUNK_VERSION.into(),
            records: (records as u32).into(),
            plain_bytes: (plain_bytes as u32).into(),
            stored_bytes: (stored.len() as u32).into(),
            payload_checksum: crc32fast::hash(stored).into(),
            checksum: U32::ZERO,
        };
        header.checksum = header.expected_checksum().into();
        header
    }

    /// Returns the header if the bytes are one, intact and within the limits.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::read_from_bytes(bytes).ok().filter(|header| {
            header.marker == MARKER
                && header.checksum.get() == header.expected_checksum()
                && header.records.get() as usize <= MAX_RECORDS
                && header.plain_bytes.get() as usize <= MAX_PAYLOAD_BYTES
                && header.stored_bytes.get() as usize <= MAX_PAYLOAD_BYTES
        })
    }

    fn expected_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)])
    }
}
