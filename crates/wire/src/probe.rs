//! How the agent asks for a rewritten kernel, and hands over what the probes in it have logged.
//!
//! Questions and logs are messages in ring 0. The answer comes through the [`Mailbox`], one at a time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Bell;

/// The largest code object whose kernels can be probed.
pub const CODE_LIMIT: u64 = 512 << 20;
/// The most that the logs on one GPU may take together.
pub const LOG_LIMIT: u64 = 256 << 20;
/// The most bytes in one [`Part`](crate::message::Part).
pub const PART_BYTES: usize = 128 << 10;

const MAILBOX_WORDS: usize = 2 << 20;

/// What a [`ProbeQuestion`](crate::message::ProbeQuestion) is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Which launches of the kernel take a probe, and how many probes take turns at them. Each range
    /// counts from 1, and holds its end.
    Launches { probes: u64, ranges: Vec<[u64; 2]> },
    /// Send the kernel's code object, and ask again.
    NeedsCode,
    /// The recorder has told the user why.
    Refused,
    /// A code object to load, whose one symbol is the rewritten kernel's descriptor.
    Twin { plan: Plan, code: Vec<u8> },
}

/// What a dispatch of a rewritten kernel needs. The rewriter's own plan explains each field.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Plan {
    /// The recorder's number for it.
    pub twin: u64,
    pub variant: u32,
    pub kernarg_bytes: u32,
    pub tail_offset: u32,
    pub private_segment_size: u32,
    pub max_workgroup_size: u32,
    pub lowers_occupancy: u32,
    pub log_fixed_bytes: u64,
    pub log_bytes_per_wave: u64,
    pub log_max_waves: u64,
}

impl Answer {
    /// The longest code that an answer can hold.
    pub const MAX_CODE_BYTES: usize = 8 * MAILBOX_WORDS - 4096;
    /// The name of the symbol in that code.
    pub const SYMBOL: &std::ffi::CStr = c"wavetap_twin";

    fn to_words(&self) -> Vec<u64> {
        let (kind, number, bytes) = match self {
            Self::Refused => (0, 0, Vec::new()),
            Self::NeedsCode => (1, 0, Vec::new()),
            Self::Launches { probes, ranges } => (2, *probes, ranges.as_bytes().to_vec()),
            Self::Twin { plan, code } => (3, code.len() as u64, [plan.as_bytes(), code].concat()),
        };
        let mut words = vec![kind, number];
        words.resize(2 + bytes.len().div_ceil(8), 0);
        words[2..].as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
        words
    }

    fn from_words(words: &[u64]) -> Option<Self> {
        Some(match *words {
            [1, ..] => Self::NeedsCode,
            [2, probes, ref ranges @ ..] => Self::Launches {
                probes,
                ranges: ranges.as_chunks().0.to_vec(),
            },
            [3, length, ref rest @ ..] => {
                let (plan, code) = Plan::read_from_prefix(rest.as_bytes()).ok()?;
                Self::Twin {
                    plan,
                    code: code.get(..length as usize)?.to_vec(),
                }
            }
            _ => return None,
        })
    }
}

/// Any bytes are valid, and all zeros are an empty one.
#[repr(C)]
pub struct Mailbox {
    /// Rung when an answer has been put in.
    pub bell: Bell,
    serial: AtomicU64,
    length: AtomicU64,
    words: [AtomicU64; MAILBOX_WORDS],
}

impl Mailbox {
    pub fn put(&self, serial: u64, answer: &Answer) {
        let words = answer.to_words();
        for (slot, &word) in self.words.iter().zip(&words) {
            slot.store(word, Relaxed);
        }
        self.length.store(words.len() as u64, Relaxed);
        self.serial.store(serial, Release);
        self.bell.ring();
    }

    /// The answer to the question with this number, once it has come.
    pub fn get(&self, serial: u64) -> Option<Answer> {
        (self.serial.load(Acquire) == serial).then(|| {
            let words = self.words.iter().take(self.length.load(Relaxed) as usize);
            let words = Vec::from_iter(words.map(|word| word.load(Relaxed)));
            Answer::from_words(&words).unwrap_or(Answer::Refused)
        })
    }
}
