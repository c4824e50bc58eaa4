//! What is made of a finished trace: other formats, and summary tables.

use std::collections::BTreeSet;
use std::path::Path;

use wavetap_analysis::Summary;
use wavetap_formats::summary::{self, Tables};
use wavetap_formats::{ExportOptions, Source, json};

use crate::{Error, Format, Place};

#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub formats: BTreeSet<Format>,
    pub options: ExportOptions,
    pub tables: Option<(Tables, TablesTo)>,
    pub config: Option<Config>,
}

/// What `<prefix>_config.json` holds besides the facts of the trace.
#[derive(Clone, Debug)]
pub struct Config {
    /// Under rocprofv3's names.
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// The same as a job, which makes the file one for `-i`.
    pub job: serde_json::Value,
}

#[derive(Clone, Debug)]
pub enum TablesTo {
    Stderr,
    Stdout,
    /// `<prefix>_<name>.txt`
    File(String),
}

/// What the caller should show.
pub enum Made<'a> {
    File(&'a Path),
    /// The trace has no events, and so no file of this format.
    Nothing(Format),
    Stdout(&'a str),
    Stderr(&'a str),
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.formats.is_empty() && self.tables.is_none() && self.config.is_none()
    }

    /// A format that fails does not stop the others. The first error is returned.
    pub fn write(
        &self,
        source: &Source,
        place: &Place,
        mut tell: impl FnMut(Made),
    ) -> Result<(), Error> {
        let mut failure = Ok(());
        for format in &self.formats {
            match format.write(source, place, &self.options) {
                Ok(files) if files.is_empty() => tell(Made::Nothing(*format)),
                Ok(files) => files.iter().for_each(|path| tell(Made::File(path))),
                Err(error) => failure = failure.and(Err(error)),
            }
        }
        if let Some(config) = &self.config {
            let path = place.folder.join(format!("{}_config.json", place.prefix));
            let Place { folder, prefix } = place;
            let mut document =
                json::configuration(source, folder, prefix, &self.options, &config.settings);
            document["jobs"] = serde_json::json!([config.job]);
            match std::fs::write(&path, format!("{document:#}\n")) {
                Ok(()) => tell(Made::File(&path)),
                Err(error) => failure = failure.and(Err(Error::Claim { path, error })),
            }
        }
        failure.and(self.write_tables(source, place, tell))
    }

    fn write_tables(
        &self,
        source: &Source,
        place: &Place,
        mut tell: impl FnMut(Made),
    ) -> Result<(), Error> {
        let render = |tables| summary::render(source, &self.options, tables);
        match &self.tables {
            None => {}
            Some((tables, TablesTo::Stderr)) => tell(Made::Stderr(&render(tables)?)),
            Some((tables, TablesTo::Stdout)) => tell(Made::Stdout(&render(tables)?)),
            Some((tables, TablesTo::File(name))) => {
                let (folder, prefix) = place.make_folder()?;
                let files = summary::write(source, &folder, prefix, name, &self.options, tables)?;
                files.iter().for_each(|path| tell(Made::File(path)));
            }
        }
        Ok(())
    }
}

/// Why a trace is not kept, if it has fewer events than `minimum`.
pub fn shortfall(summary: &Summary, minimum: u64) -> Option<String> {
    let kinds = [
        summary.all_calls(),
        summary.all_dispatches(),
        summary.all_copies(),
        summary.all_spans(),
        summary.all_allocations(),
    ];
    match kinds.iter().map(|totals| totals.count()).sum() {
        records if minimum <= records => None,
        0_u64 => Some("nothing was recorded, so no file is written".into()),
        records => Some(format!(
            "no file is written: --minimum-output-data asks for {minimum} records, and there are {records}"
        )),
    }
}

/// What a reader of the files must know, for commands that show no summary of wavetap's own.
pub fn caveats(summary: &Summary) -> Vec<String> {
    let losses = summary
        .losses()
        .map(|lost| format!("lost {} {} ({})", lost.count, lost.what, lost.why));
    let notes = summary.notes().iter().map(|note| {
        let process = note
            .process
            .and_then(|key| summary.definitions().process(key));
        let subject = process.map(|process| format!("process {}: ", process.pid));
        format!("{}{}", subject.unwrap_or_default(), note.text)
    });
    let simulated = summary
        .simulated()
        .then(|| "the GPU is the virtual one, so its times are not those of hardware".into());
    losses.chain(notes).chain(simulated).collect()
}
