//! What an import refuses. `docs/import.md` compares each limit with real files.

use super::error::Problem;

/// A file's size, packed or unpacked.
pub const FILE_BYTES: u64 = 256 << 30;
/// How many times its own size a file may yield, beyond [`FREE_EXPANSION_BYTES`].
pub const EXPANSION: u64 = 500;
pub const FREE_EXPANSION_BYTES: u64 = 16 << 20;
/// One JSON record, CSV row or database value.
pub const RECORD_BYTES: usize = 4 << 20;
/// One name or other string that is kept, except a marker's text.
pub const STRING_BYTES: usize = 1 << 20;
pub const NESTING: usize = 64;
/// The kernels, functions, agents and other definitions, which are held in memory.
pub const DEFINITION_BYTES: usize = 1 << 30;
pub const ARGUMENTS: usize = 256;
pub const CSV_COLUMNS: usize = 16_384;
pub const CSV_ROW_LINES: usize = 1000;
/// How far into a CSV file its header may be.
pub const CSV_HEADER_BYTES: usize = 64 << 10;
pub const FOLDER_ENTRIES: usize = 100_000;
pub const FOLDER_DEPTH: usize = 4;
/// The steps of SQLite's machine for each byte of a database.
pub const SQL_STEPS_PER_BYTE: u64 = 50;

/// The most that a file of this size may yield.
pub fn expanded(bytes: u64) -> u64 {
    (bytes.saturating_mul(EXPANSION)).saturating_add(FREE_EXPANSION_BYTES)
}

/// `what` goes on from "it has".
pub fn exceeded(what: impl AsRef<str>) -> Problem {
    Problem::Limit {
        what: what.as_ref().into(),
    }
}

pub fn too_large() -> Problem {
    exceeded(format!("more than {} GiB", FILE_BYTES >> 30))
}

pub fn long_record(what: &str) -> Problem {
    exceeded(format!("{what} of more than {} MiB", RECORD_BYTES >> 20))
}
