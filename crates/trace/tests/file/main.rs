//! The trace file, through the crate's public interface.

mod damage;
mod inside;
mod names;
mod round_trip;
mod version1;

use proptest::test_runner::{Config, RngSeed};
use wavetap_trace::{Reader, Record, Warning, Writer};

fn written(records: &[Record]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    for record in records {
        writer.write(record).unwrap();
    }
    writer.finish().unwrap()
}

fn read(bytes: &[u8]) -> (Vec<Record>, Vec<Warning>) {
    let mut reader = Reader::new(bytes, "test.wavetap").unwrap();
    let records = reader.by_ref().map(Result::unwrap).collect();
    (records, reader.warnings())
}

/// A chunk made as `docs/trace-format.md` says, without the writer.
fn chunk(kind: u16, version: u16, records: u32, payload: &[u8]) -> Vec<u8> {
    let stored = zstd::bulk::compress(payload, 3).unwrap();
    let mut chunk = [&b"WTCK"[..], &kind.to_le_bytes(), &version.to_le_bytes()].concat();
    for field in [
        records,
        payload.len() as u32,
        stored.len() as u32,
        crc32fast::hash(&stored),
    ] {
        chunk.extend(field.to_le_bytes());
    }
    chunk.extend(crc32fast::hash(&chunk).to_le_bytes());
    chunk.extend(stored);
    chunk
}

fn file(chunks: &[Vec<u8>]) -> Vec<u8> {
    [&b"\x89WAVETAP\r\n\x1a\n\x01\0\0\0"[..], &chunks.concat()].concat()
}

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
