//! What `record` and `attach` share: their options, the trace file, and the closing summary.

mod destination;
mod options;

pub use destination::{Existing, TraceFile};
pub use options::{Args, join_boolean_values};

use std::ffi::OsStr;
use std::path::Path;

use anyhow::bail;
use wavetap_recorder::Recorder;

use crate::summary::{self, text::printable};
use crate::{export, say};

/// `<program>-<pid>`, with the name kept short and free of what a shell or terminal would act on.
pub fn default_prefix(program: &OsStr, pid: u32) -> String {
    let name = Path::new(program)
        .file_name()
        .unwrap_or(program)
        .to_string_lossy();
    let plain = |c: char| {
        if c.is_alphanumeric() || "+-._".contains(c) {
            c
        } else {
            '_'
        }
    };
    let name: String = name
        .trim_start_matches(['-', '.'])
        .chars()
        .take(48)
        .map(plain)
        .collect();
    format!("{name}-{pid}")
}

/// Ends the recording, writes the other formats, and prints the summary.
pub fn conclude(recorder: Recorder<TraceFile>, args: &Args) -> anyhow::Result<()> {
    let (file, failure) = recorder.finish();
    let (place, totals, closed) = file.close();
    let path = place.path();
    if let Some(error) = failure.or(closed.err()) {
        bail!(
            "the recording stopped early, and the rest is lost: cannot write {path:?}: {error}\n\
             help: what was written still opens; free some space, or name another folder with -d"
        );
    }
    let shown = path.strip_prefix(".").unwrap_or(&path).to_string_lossy();
    say(&format!("\nWrote {}\n", printable(&shown)));
    let exported = export::write(&path, &args.formats, &place.folder, &place.prefix);
    say(&format!("\n{}", summary::render(&totals)));
    exported
}
