//! The formats that a trace can be exported in.

use std::path::PathBuf;
use std::str::FromStr;

use wavetap_formats::{ExportOptions, Source, chrome, csv, pftrace};

use crate::{Error, Place};

/// A format that a trace can be written in. Its name is parsed in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Csv,
    Pftrace,
    Chrome,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let problem = match name.to_ascii_lowercase().as_str() {
            "csv" => return Ok(Self::Csv),
            "pftrace" => return Ok(Self::Pftrace),
            "chrome" => return Ok(Self::Chrome),
            "json" | "rocpd" | "otf2" => {
                "this version of wavetap cannot write that rocprofv3 format"
            }
            _ => "there is no such format",
        };
        Err(format!(
            "{problem}\nhelp: use `-f csv`, `-f pftrace` or `-f csv pftrace`"
        ))
    }
}

impl Format {
    /// Whether [`ExportOptions::stats`] adds anything to it.
    pub fn holds_stats(self) -> bool {
        self == Self::Csv
    }

    /// Returns the files that it wrote. A trace with no events has no CSV files.
    pub fn write(
        self,
        source: &Source,
        place: &Place,
        options: &ExportOptions,
    ) -> Result<Vec<PathBuf>, Error> {
        let (path, prefix) = match place.prefix.rfind('/') {
            Some(slash) => (
                place.folder.join(&place.prefix[..=slash]),
                &place.prefix[slash + 1..],
            ),
            None => (place.folder.clone(), &*place.prefix),
        };
        if let Err(error) = std::fs::create_dir_all(&path) {
            return Err(Error::Folder { path, error });
        }
        Ok(match self {
            Self::Csv => csv::write(source, &path, prefix, options)?,
            Self::Pftrace => vec![pftrace::write(source, &path, prefix, options)?],
            Self::Chrome => vec![chrome::write(source, &path, prefix, options)?],
        })
    }
}
