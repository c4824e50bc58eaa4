//! The formats that a trace can be exported in.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use wavetap_formats::{ExportOptions, Source, chrome, csv, json, otf2, parquet, pftrace, rocpd};

use crate::{Error, Place};

/// A format that a trace can be written in. Its name is parsed in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Csv,
    Pftrace,
    Chrome,
    Json,
    Rocpd,
    Otf2,
    Parquet,
}

/// In the order of [`Format`]: its name as an option's value, and in a sentence.
const FORMATS: [(Format, &str, &str); 7] = [
    (Format::Csv, "csv", "CSV"),
    (Format::Pftrace, "pftrace", "Perfetto"),
    (Format::Chrome, "chrome", "Chrome"),
    (Format::Json, "json", "JSON"),
    (Format::Rocpd, "rocpd", "rocpd"),
    (Format::Otf2, "otf2", "OTF2"),
    (Format::Parquet, "parquet", "Parquet"),
];

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = FORMATS
            .iter()
            .find(|(_, known, _)| known.eq_ignore_ascii_case(name));
        found.map(|&(format, ..)| format).ok_or_else(|| {
            let names = FORMATS.map(|(_, name, _)| name).join(", ");
            format!("there is no such format\nhelp: use one or more of {names}, separated by blanks; a pid goes before -f, and a program after `--`")
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(FORMATS[*self as usize].2)
    }
}

impl Format {
    /// Whether [`ExportOptions::stats`] adds anything to it.
    pub fn holds_stats(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }

    /// What must be recorded besides: rocprofv3's JSON and databases always have the calls' arguments.
    pub fn sources_for<'a>(
        formats: impl IntoIterator<Item = &'a Self>,
    ) -> Option<wavetap_recorder::Source> {
        let mut formats = formats.into_iter();
        formats
            .any(|format| matches!(format, Self::Json | Self::Rocpd))
            .then_some(wavetap_recorder::Source::Arguments)
    }

    /// Parses a name, and [checks](Format::check) the format.
    pub fn writable(name: &str) -> Result<Self, String> {
        let format: Self = name.parse()?;
        format
            .check()
            .map(|()| format)
            .map_err(|error| error.to_string())
    }

    /// Fails if this machine cannot write it, which is best known before a recording starts.
    pub fn check(self) -> Result<(), Error> {
        if self == Self::Otf2 {
            otf2::check_library()?;
        }
        Ok(())
    }

    /// Returns the files that it wrote. A trace with no events has only timelines.
    pub fn write(
        self,
        source: &Source,
        place: &Place,
        options: &ExportOptions,
    ) -> Result<Vec<PathBuf>, Error> {
        let (path, prefix) = place.make_folder()?;
        Ok(match self {
            Self::Csv => csv::write(source, &path, prefix, options)?,
            Self::Pftrace => vec![pftrace::write(source, &path, prefix, options)?],
            Self::Json => json::write(source, &path, prefix, options)?,
            Self::Rocpd => rocpd::write(source, &path, prefix, options)?,
            Self::Otf2 => Vec::from_iter(otf2::write(source, &path, prefix, options)?),
            Self::Parquet => vec![parquet::write(source, &path, prefix, options)?],
            Self::Chrome => vec![chrome::write(source, &path, prefix, options)?],
        })
    }
}
