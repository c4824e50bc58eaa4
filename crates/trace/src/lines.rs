//! The payload that holds every record but events: a line each, of its kind, a space and JSON.

use serde::Serialize;

use crate::model::Record;

macro_rules! kinds {
    ($($name:literal => $variant:ident,)*) => {
        /// Appends the record's line. Events have none.
        pub fn encode(record: &Record, payload: &mut Vec<u8>) -> serde_json::Result<()> {
            match record {
                $(Record::$variant(fields) => put_line($name, fields, payload),)*
                Record::Call(_)
                | Record::CallWithValues(..)
                | Record::Span(_)
                | Record::Allocation(_)
                | Record::Dispatch(_)
                | Record::Copy(_) => Ok(()),
            }
        }

        /// Returns `None` for a kind that this version does not know.
        fn decode_line(kind: &str, json: &str) -> serde_json::Result<Option<Record>> {
            Ok(match kind {
                $($name => Some(Record::$variant(serde_json::from_str(json)?)),)*
                _ => None,
            })
        }
    };
}

kinds! {
    "recording" => Recording,
    "process" => Process,
    "thread" => Thread,
    "function" => Function,
    "agent" => Agent,
    "kernel" => Kernel,
    "code_object" => CodeObject,
    "unload" => Unload,
    "label" => Label,
    "frame" => Frame,
    "stack" => Stack,
    "probed_kernel" => ProbedKernel,
    "probe_result" => ProbeResult,
    "loss" => Loss,
    "note" => Note,
    "end" => End,
}

/// Reads the records of known kinds, or returns `None` unless there are `count` well-formed lines.
pub fn decode(payload: &[u8], count: usize) -> Option<Vec<Record>> {
    let mut lines = str::from_utf8(payload).ok()?.lines();
    let mut records = Vec::new();
    for _ in 0..count {
        let (kind, json) = lines.next()?.split_once(' ')?;
        records.extend(decode_line(kind, json).ok()?);
    }
    lines.next().is_none().then_some(records)
}

fn put_line(kind: &str, fields: &impl Serialize, payload: &mut Vec<u8>) -> serde_json::Result<()> {
    payload.extend_from_slice(kind.as_bytes());
    payload.push(b' ');
    serde_json::to_writer(&mut *payload, fields)?;
    payload.push(b'\n');
    Ok(())
}
