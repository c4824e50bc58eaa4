//! What `record` and `attach` share: their options, the trace file, and the closing summary.

pub mod openmp;
mod options;
mod selection;

pub use options::{Args, join_boolean_values};
pub use wavetap_capture::{Existing, TraceFile, default_prefix};

use wavetap_recorder::Recorder;

use crate::summary::{self, text::printable};
use crate::{export, say};

/// Ends the recording, writes the other formats, and prints the summary.
pub fn conclude(recorder: Recorder<TraceFile>, args: &Args) -> anyhow::Result<()> {
    let (place, totals) = TraceFile::finish(recorder)?;
    let path = place.path();
    let shown = path.strip_prefix(".").unwrap_or(&path).to_string_lossy();
    say(&format!("\nWrote {}\n", printable(&shown)));
    let (formats, options) = export::with_stats(&args.formats, args.stats);
    let exported = export::write(&path, &formats, &place.folder, &place.prefix, &options);
    say(&format!("\n{}", summary::render(&totals)));
    exported
}
