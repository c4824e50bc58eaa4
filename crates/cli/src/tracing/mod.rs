//! What `record` and `attach` share: their options, the trace file, and the closing summary.

pub mod flight;
pub mod openmp;
mod options;
mod probes;
mod selection;

pub use options::{Args, join_boolean_values};

use std::ffi::OsStr;

use wavetap_capture::naming::{Naming, Subject};
use wavetap_capture::{Format, Outputs, Place, TraceFile, default_prefix};
use wavetap_formats::Source;
use wavetap_recorder::{Options, Recorder, WhenFull};

use crate::{export, say, summary};

/// The options, checked before anything starts.
pub struct Plan {
    pub options: Options,
    pub naming: Naming,
    pub has_prefix: bool,
    pub flight: Option<wavetap_capture::flight::Settings>,
    outputs: Outputs,
}

impl Args {
    pub fn plan(&self, by_default: WhenFull) -> anyhow::Result<Plan> {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let options = self.options(by_default);
        let mut formats = self.formats.clone();
        let has_counters = options
            .probing
            .as_ref()
            .is_some_and(|probing| !probing.counters.is_empty());
        if has_counters
            && !formats
                .iter()
                .any(|format| matches!(format, Format::Csv | Format::Json | Format::Rocpd))
        {
            formats.push(Format::Csv);
        }
        Ok(Plan {
            flight: self.flight.settings(&options),
            options,
            naming: Naming::new(&self.folder, prefix, &wavetap_capture::environment())?,
            has_prefix: self.prefix.is_some(),
            outputs: self.export.outputs(&formats)?,
        })
    }
}

impl Plan {
    pub fn place(&self, program: &OsStr, subject: &Subject) -> anyhow::Result<Place> {
        Ok(match self.has_prefix {
            true => self.naming.place(subject)?,
            false => self
                .naming
                .place_with(default_prefix(program, subject.pid), subject)?,
        })
    }

    /// Ends the recording, writes the other formats, and prints the summary.
    pub fn conclude(&self, recorder: Recorder<TraceFile>) -> anyhow::Result<()> {
        let (claim, totals) = TraceFile::finish(recorder)?;
        let path = claim.place.path();
        say("\n");
        export::announce(&path);
        let export = || export::write(&Source::open(&path)?, &self.outputs, &claim.place);
        let exported = (!self.outputs.is_empty()).then(export).unwrap_or(Ok(()));
        say(&format!("\n{}", summary::render(&totals)));
        exported
    }
}
