//! What lies behind the descriptor of a rewritten kernel, and behind the arguments that it is given.
//!
//! A *twin* is a copy of a *guest* kernel with a *tool's* code in it. Hardware reads none of this.
//! It lets a simulator refuse a twin that lacks its wrapper, and hold the tool to its promises.

use std::ops::Range;

use crate::registers::{File, RegisterSet};

/// The record that starts at the byte after a twin's descriptor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TwinRecord {
    /// Tells this twin's wrappers from those of others.
    pub variant: u32,
    /// Where the [`WrapperTail`] starts in a wrapper. The guest's arguments come before it.
    pub tail_offset: u32,
    /// The address of the guest's descriptor, less that of the twin's.
    pub original: i64,
    /// Whether `original` is the whole address instead, as for a twin that is loaded on its own.
    pub original_is_absolute: bool,
    /// Registers that only the tool may touch.
    pub tool_registers: RegisterSet,
    /// The bytes of each work-item's private memory that only the tool may touch.
    pub spill: Range<u32>,
    /// The tool's code, in order of address. All other code is the guest's.
    pub spans: Vec<ToolSpan>,
}

/// A run of the tool's instructions.
///
/// When a wave is back in guest code, the guest's registers must be as it left them, except for those
/// that the spans on its way name here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolSpan {
    /// Relative to the twin's descriptor.
    pub code: Range<i32>,
    /// Whether it is part of the entry stub, which may run only before any guest code.
    pub is_stub: bool,
    /// Dead registers that it overwrites. The guest must write them before it reads them again.
    pub borrowed: RegisterSet,
    /// Registers that it changes on the guest's behalf, such as the result of `s_getpc_b64`.
    pub adjusted: RegisterSet,
}

/// What a wrapper holds after its copy of the guest's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrapperTail {
    pub guest_kernarg: u64,
    pub log: u64,
    pub variant: u32,
    pub dispatch: u32,
    pub log_bytes: u64,
}

impl WrapperTail {
    pub const SIZE: usize = 40;
    // Offsets from its start.
    pub const GUEST_KERNARG: u32 = 0;
    pub const LOG: u32 = 8;
    pub const LOG_BYTES: u32 = 32;
    const MAGIC: u64 = u64::from_le_bytes(*b"wavewrap");

    pub fn to_words(self) -> [u64; 5] {
        let ids = u64::from(self.dispatch) << 32 | u64::from(self.variant);
        [
            self.guest_kernarg,
            self.log,
            Self::MAGIC,
            ids,
            self.log_bytes,
        ]
    }

    /// `None` unless the words have the magic number.
    pub fn from_words([guest_kernarg, log, magic, ids, log_bytes]: [u64; 5]) -> Option<Self> {
        (magic == Self::MAGIC).then_some(WrapperTail {
            guest_kernarg,
            log,
            variant: ids as u32,
            dispatch: (ids >> 32) as u32,
            log_bytes,
        })
    }
}

impl TwinRecord {
    /// The magic number and the length.
    pub const HEADER_WORDS: usize = 3;
    const MAGIC: [u32; 2] = [u32::from_le_bytes(*b"wave"), u32::from_le_bytes(*b"twin")];
    const MAX_WORDS: u32 = 1 << 24;

    /// The dwords of the record that starts with these, or `None` if none does.
    pub fn words_after(header: [u32; Self::HEADER_WORDS]) -> Option<usize> {
        let [magic @ .., words] = header;
        (magic == Self::MAGIC && words <= Self::MAX_WORDS).then_some(words as usize)
    }

    /// The header, then the rest. Its length does not depend on any address in it.
    pub fn to_words(&self) -> Vec<u32> {
        let mut words = vec![
            Self::MAGIC[0],
            Self::MAGIC[1],
            0,
            self.variant,
            self.tail_offset,
        ];
        words.extend([self.original as u32, (self.original >> 32) as u32]);
        words.push(self.original_is_absolute.into());
        words.extend([self.spill.start, self.spill.end]);
        put_set(&mut words, &self.tool_registers);
        for span in &self.spans {
            words.extend([
                span.code.start as u32,
                span.code.end as u32,
                span.is_stub.into(),
            ]);
            put_set(&mut words, &span.borrowed);
            put_set(&mut words, &span.adjusted);
        }
        words[2] = (words.len() - Self::HEADER_WORDS) as u32;
        words
    }

    /// Reads the dwords after the header.
    pub fn from_words(words: &[u32]) -> Option<TwinRecord> {
        let words = &mut words.iter().copied();
        let mut record = TwinRecord {
            variant: words.next()?,
            tail_offset: words.next()?,
            original: i64::from(words.next()?) | i64::from(words.next()?) << 32,
            original_is_absolute: words.next()? != 0,
            spill: words.next()?..words.next()?,
            tool_registers: take_set(words)?,
            spans: Vec::new(),
        };
        while let Some(start) = words.next() {
            record.spans.push(ToolSpan {
                code: start as i32..words.next()? as i32,
                is_stub: words.next()? != 0,
                borrowed: take_set(words)?,
                adjusted: take_set(words)?,
            });
        }
        Some(record)
    }

    /// The span that holds the code at this distance from the twin's descriptor.
    pub fn span_at(&self, offset: i64) -> Option<&ToolSpan> {
        let offset = i32::try_from(offset).ok()?;
        let index = self.spans.partition_point(|span| span.code.end <= offset);
        (self.spans.get(index)).filter(|span| span.code.contains(&offset))
    }
}

fn put_set(words: &mut Vec<u32>, set: &RegisterSet) {
    let runs = set.runs();
    words.push(runs.len() as u32);
    words.extend(
        (runs.iter()).map(|run| u32::from_le_bytes([run.file as u8, run.first, run.count, 0])),
    );
}

fn take_set(words: &mut impl Iterator<Item = u32>) -> Option<RegisterSet> {
    (0..words.next()?)
        .map(|_| {
            let [file, first, count, _] = words.next()?.to_le_bytes();
            Some(File::ALL.get(usize::from(file))?.run(first, count))
        })
        .collect()
}
