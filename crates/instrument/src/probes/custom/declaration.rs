//! What the macros of `wavetap/probe.h` leave in a probe's code object.

use crate::probes::header::{dword, qword};

pub const SECTION: &str = ".wavetap.probes";
pub const BYTES: usize = 336;
const VERSION: u32 = 1;
const MAX_VALUES: usize = 16;

pub enum Declaration {
    Hook(Hook),
    LogSize {
        fixed_bytes: u64,
        bytes_per_wave: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Hook {
    pub function: String,
    pub place: Place,
    pub values: Vec<Value>,
    pub once_per_wave: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Before(String),
    After(String),
    Blocks,
    Entry,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Constant(u32),
    Log,
    LogLow,
    LogHigh,
    LogBytes,
    Site,
    Pc,
    Exec,
    Address,
}

impl Declaration {
    /// With its place in the source.
    pub fn parse(bytes: &[u8]) -> Option<(u32, Declaration)> {
        let [version, order, place, count] = [0, 4, 8, 12].map(|offset| dword(bytes, offset));
        let count =
            count.filter(|count| version == Some(VERSION) && *count as usize <= MAX_VALUES)?;
        let numbers: Vec<u64> = (0..count as usize)
            .map(|index| qword(bytes, 16 + 8 * index))
            .collect::<Option<_>>()?;
        let text = |offset: usize, size| {
            let text = std::ffi::CStr::from_bytes_until_nul(bytes.get(offset..offset + size)?);
            Some(text.ok()?.to_str().ok()?.to_owned())
        };
        let pattern = text(208, 128)?.to_ascii_lowercase();
        let place = match (place?, &numbers[..]) {
            (1, _) => Place::Before(pattern),
            (2, _) => Place::After(pattern),
            (3, _) => Place::Blocks,
            (4, _) => Place::Entry,
            (5, _) => Place::Exit,
            (6, &[fixed_bytes, bytes_per_wave]) => {
                return Some((
                    order?,
                    Declaration::LogSize {
                        fixed_bytes,
                        bytes_per_wave,
                    },
                ));
            }
            _ => return None,
        };
        let mut hook = Hook {
            function: text(144, 64)?,
            place,
            values: Vec::new(),
            once_per_wave: false,
        };
        for number in numbers {
            use Value::*;
            let values = [
                Constant(number as u32),
                Log,
                LogLow,
                LogHigh,
                LogBytes,
                Site,
                Pc,
                Exec,
                Address,
            ];
            match (number >> 32) as usize {
                9 => hook.once_per_wave = true,
                kind => hook.values.push(*values.get(kind)?),
            }
        }
        Some((order?, Declaration::Hook(hook)))
    }
}

impl Hook {
    /// The VGPRs that its arguments take, from `v0` on.
    pub fn dwords(&self) -> u8 {
        let is_wide =
            |value: &&Value| matches!(value, Value::Log | Value::Pc | Value::Exec | Value::Address);
        (self.values.len() + self.values.iter().filter(is_wide).count()) as u8
    }
}

pub fn matches(pattern: &str, mnemonic: &str) -> bool {
    pattern.split('|').any(|alternative| {
        let mut parts = alternative.trim().split('*');
        let Some(mut rest) = parts.next().and_then(|start| mnemonic.strip_prefix(start)) else {
            return false;
        };
        let Some(end) = parts.next_back() else {
            return rest.is_empty();
        };
        let found = parts.all(|part| {
            rest.split_once(part)
                .map(|(_, after)| rest = after)
                .is_some()
        });
        found && rest.ends_with(end)
    })
}
