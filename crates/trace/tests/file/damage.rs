//! Files that are cut, damaged, or no traces at all.

use proptest::collection::vec;
use proptest::prelude::*;
use wavetap_trace::{ReadError, Reader, Warning};

use crate::version1::{FIXTURE, records};
use crate::{chunk, file, read, seeded};

const FILE_HEADER: usize = 16;

/// Each chunk of the fixture, as the bytes and the records that it holds.
fn chunks() -> Vec<[std::ops::Range<usize>; 2]> {
    let field = |at: usize| u32::from_le_bytes(FIXTURE[at..at + 4].try_into().unwrap()) as usize;
    let (mut chunks, mut byte, mut record) = (Vec::new(), FILE_HEADER, 0);
    while byte < FIXTURE.len() {
        let ends = (byte + 28 + field(byte + 16), record + field(byte + 8));
        chunks.push([byte..ends.0, record..ends.1]);
        (byte, record) = ends;
    }
    assert_eq!(chunks.len(), 7);
    chunks
}

#[test]
fn cut_at_any_length_it_opens_up_to_the_last_whole_chunk() {
    for length in 1..FIXTURE.len() {
        let chunks = chunks();
        let [bytes, kept] = chunks.iter().find(|[bytes, _]| length < bytes.end).unwrap();
        let warning = match length {
            ..FILE_HEADER => Warning::Cut { offset: 0 },
            _ if length == bytes.start => Warning::NoEnd,
            _ => Warning::Cut {
                offset: bytes.start as u64,
            },
        };
        let expected = (records()[..kept.start].to_vec(), vec![warning]);
        assert_eq!(read(&FIXTURE[..length]), expected, "cut at {length}");
    }
}

#[test]
fn a_flipped_bit_costs_only_its_chunk_and_is_reported() {
    for [bytes, lost] in chunks() {
        let mut kept = records();
        let mut warnings = vec![Warning::Damaged {
            offset: bytes.start as u64,
            bytes: bytes.len() as u64,
        }];
        warnings.extend((lost.end == kept.len()).then_some(Warning::NoEnd));
        kept.drain(lost);
        for at in bytes {
            let mut damaged = FIXTURE.to_vec();
            damaged[at] ^= 1 << (at % 8);
            assert_eq!(
                read(&damaged),
                (kept.clone(), warnings.clone()),
                "flipped at {at}"
            );
        }
    }
}

#[test]
fn a_chunk_beyond_the_limits_is_damage() {
    for oversized in [
        chunk(2, 1, u32::MAX, b""),
        chunk(2, 1, 1, &vec![0; (16 << 20) + 2]),
    ] {
        let warning = Warning::Damaged {
            offset: 16,
            bytes: oversized.len() as u64,
        };
        let bytes = file(&[oversized, FIXTURE[FILE_HEADER..].to_vec()]);
        assert_eq!(read(&bytes), (records(), vec![warning]));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn junk_between_chunks_loses_nothing(junk in vec(any::<u8>(), 1..200), index in 0..5usize) {
        let at = chunks()[index][0].start;
        let warning = Warning::Damaged { offset: at as u64, bytes: junk.len() as u64 };
        let bytes = [&FIXTURE[..at], &junk, &FIXTURE[at..]].concat();
        prop_assert_eq!(read(&bytes), (records(), vec![warning]));
    }

    /// With right checksums, the bytes reach the decoders.
    #[test]
    fn any_payload_is_read_whole_or_reported(
        kind in 1..5u16,
        count in 0..4u32,
        payload in vec(prop_oneof![0..4u8, 0..24u8, any::<u8>(), Just(0xff)], 0..24),
    ) {
        let (records, warnings) = read(&file(&[chunk(kind, 1, count, &payload)]));
        match warnings[..] {
            [Warning::NoEnd] => prop_assert_eq!(records.len(), count as usize),
            [Warning::Damaged { .. }, Warning::NoEnd] => prop_assert_eq!(records, vec![]),
            _ => prop_assert!(false, "{warnings:?}"),
        }
    }
}

#[test]
fn other_files_are_told_apart() {
    let unix_line_ends: Vec<u8> = FIXTURE
        .iter()
        .copied()
        .filter(|&byte| byte != b'\r')
        .collect();
    let as_utf8 = String::from_utf8_lossy(FIXTURE).into_owned();
    let cases: &[(&[u8], &str)] = &[
        (b"", "is empty"),
        (
            b"\xef\xbb\xbf\"Kind\",\"Agent_Id\",\"Queue_Id\"\r\n",
            "it looks like CSV",
        ),
        (b"\n {\"rocprofiler-sdk-tool\": [", "it looks like JSON"),
        (
            b"SQLite format 3\0\x10\0",
            "it looks like an SQLite database",
        ),
        (b"\x1f\x8b\x08\0", "compressed with gzip"),
        (b"\x7fELF\x02", "it looks like a program"),
        (b"\n\x04\x50\x01\x68\x01", "it looks like a Perfetto trace"),
        (b"hello\n", "it looks like text"),
        (b"\0\0\0\0", "is not a wavetap trace\n"),
        (&unix_line_ends, "as if it were text"),
        (as_utf8.as_bytes(), "as if it were text"),
        (b"\x89WAVETAP\r\n\x1a\n\x02\0\0\0", "trace format 2"),
    ];
    for (bytes, expected) in cases {
        let message = Reader::new(*bytes, "input")
            .err()
            .expect(expected)
            .to_string();
        assert!(
            message.contains(expected) && message.contains("\nhelp: "),
            "{message}"
        );
    }
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(
        Reader::open(folder.path()),
        Err(ReadError::Folder { .. })
    ));
    assert!(matches!(
        Reader::open(folder.path().join("none")),
        Err(ReadError::Missing { .. })
    ));
}
