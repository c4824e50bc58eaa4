//! Mutated files of every format. Each must give records that every exporter takes, or an error
//! with a remedy.

use std::ops::Range;
use std::path::Path;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use wavetap_formats::{ExportOptions, Source, csv, legacy, pftrace, rocpd};

use crate::round_trip::Export;
use crate::{gzip, made, open};

#[rustfmt::skip]
const WORDS: &[&[u8]] = &[
    b"\"", b"\"\"", b",", b";", b"\n", b"\r", b"{", b"}", b"[", b"]", b"\\", b"null", b"-1", b"0", b"0x", b".000",
    b"E+15", b"4294967295", b"18446744073709551615", b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", b"\xc3\xa9", b"\x1b", b"(",
];

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u64() as usize % limit.max(1)
    }

    fn mutate(&mut self, bytes: &mut Vec<u8>, keep_length: bool) {
        for _ in 0..=self.below(3) {
            let length = bytes.len();
            let start = self.below(length);
            let range = start..length.min(start + self.below(24));
            let word = WORDS[self.below(WORDS.len())];
            match self.below(if keep_length { 2 } else { 7 }) {
                0 if length > 0 => bytes[start] ^= 1 << self.below(8),
                0 | 1 => bytes[start..]
                    .iter_mut()
                    .zip(word)
                    .for_each(|(old, new)| *old = *new),
                2 => drop(bytes.drain(range)),
                3 => drop(bytes.splice(start..start, bytes[range].to_vec())),
                4 => drop(bytes.splice(start..start, word.to_vec())),
                // Swapping one number for another keeps the syntax, and so gets furthest.
                _ => {
                    let start = start
                        + bytes[start..]
                            .iter()
                            .take_while(|byte| !byte.is_ascii_digit())
                            .count();
                    let digits = bytes[start..]
                        .iter()
                        .take_while(|byte| byte.is_ascii_digit())
                        .count();
                    let number =
                        [0, 1, 1 << 31, u32::MAX.into(), u64::MAX / 2, u64::MAX][self.below(6)];
                    bytes.splice(start..start + digits, number.to_string().into_bytes());
                }
            }
        }
    }

    /// Changes what one chunk of a `.wavetap` file holds, and seals it again. A change to the stored
    /// bytes would only fail a checksum.
    fn mutate_chunk(&mut self, file: &mut Vec<u8>) {
        let field = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
        let starts = std::iter::successors(Some(16), |&at| {
            Some(at + 28 + field(at + 16)).filter(|&next| next < file.len())
        });
        let starts: Vec<_> = starts.collect();
        let at = starts[self.below(starts.len())];
        let stored = at + 28..at + 28 + field(at + 16);
        let mut plain = zstd::bulk::decompress(&file[stored.clone()], field(at + 12)).unwrap();
        let keep_length = self.below(2) == 0;
        self.mutate(&mut plain, keep_length);
        let packed = zstd::bulk::compress(&plain, 1).unwrap();
        let mut header = file[at..at + 12].to_vec();
        header.extend(
            [
                plain.len() as u32,
                packed.len() as u32,
                crc32fast::hash(&packed),
            ]
            .map(u32::to_le_bytes)
            .concat(),
        );
        header.extend(crc32fast::hash(&header).to_le_bytes());
        file.splice(at..stored.end, [header, packed].concat());
    }
}

/// Returns whether the file was read.
fn check(path: &Path, folder: &Path) -> bool {
    if let Err(error) = open(path) {
        let message = error.to_string();
        assert!(
            message.contains("\nhelp: ") && !message.contains('\x1b'),
            "{message:?}"
        );
        return false;
    }
    let source = Source::open(path).unwrap();
    let chrome: Export = |source, folder, prefix, options| {
        wavetap_formats::chrome::write(source, folder, prefix, options).map(|path| vec![path])
    };
    let perfetto: Export = |source, folder, prefix, options| {
        pftrace::write(source, folder, prefix, options).map(|path| vec![path])
    };
    // Not JSON, where one made-up id can take a gigabyte of placeholders.
    for write in [csv::write, legacy::write, rocpd::write, chrome, perfetto] {
        write(&source, folder, "out", &ExportOptions::default()).unwrap();
    }
    true
}

fn fuzz(seeds: Range<u64>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mutant");
    let json = made::json(&made::process());
    std::fs::write(&path, &json).unwrap();
    let mut writer = wavetap_trace::Writer::new(Vec::new());
    open(&path)
        .unwrap()
        .records
        .iter()
        .for_each(|record| writer.write(record).unwrap());
    let ours = writer.finish().unwrap();
    let calls = format!(
        "{}\n\"MARKER_CORE_API\",\"a \"b\"\nc\",1,2,3,4,5\nHIP_RUNTIME_API,f,1,2,4,4,6\n",
        made::CALLS_HEADER
    );
    let originals = [
        ("json", json.clone().into_bytes()),
        ("gzip", gzip(json)),
        ("legacy", made::LEGACY_JSON.into()),
        ("kernels", made::KERNELS_CSV.into()),
        ("calls", calls.into()),
        ("rocpd", made::database(&made::rocpd("_a", "a", "3"))),
        ("wavetap", ours.clone()),
        ("chunk", ours),
    ];
    for (name, original) in originals {
        let mut read = 0;
        for seed in seeds.clone() {
            let key = [seed.to_le_bytes(); 4].concat();
            let (mut dice, mut bytes) = (
                Dice(TestRng::from_seed(RngAlgorithm::ChaCha, &key)),
                original.clone(),
            );
            match name {
                "chunk" => dice.mutate_chunk(&mut bytes),
                _ => dice.mutate(&mut bytes, name == "rocpd"),
            }
            std::fs::write(&path, bytes).unwrap();
            let outcome = std::panic::catch_unwind(|| check(&path, folder.path()));
            read += u64::from(outcome.unwrap_or_else(|_| panic!("{name} failed with seed {seed}")));
        }
        // Otherwise the mutations would test little but the first check. gzip has a checksum.
        assert!(
            name == "gzip" || read > (seeds.end - seeds.start) / 20,
            "{name}: {read} were read"
        );
    }
}

#[test]
fn mutated_files_are_read_or_refused() {
    fuzz(0..100);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_mutated_files_are_read_or_refused() {
    fuzz(100..1500);
}
