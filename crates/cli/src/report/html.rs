//! `wavetap report --html`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use clap::error::ErrorKind;
use wavetap_analysis::Options;
use wavetap_report::page;

use super::view::{View, profile};
use crate::{export, say};

pub fn write(traces: &[PathBuf], path: &Path, options: Options, view: &View) -> anyhow::Result<()> {
    let [trace] = traces else {
        let message = "--html takes one trace\nhelp: write a page for each\n";
        clap::Error::raw(ErrorKind::TooManyValues, message).exit();
    };
    ensure!(
        !holds_something_else(path),
        "will not replace {path:?}, which is not an HTML page\n\
         help: name the page after --html, as in `wavetap report app.wavetap --html app.html`"
    );
    let profile = profile(trace, &page::options(options))?;
    let document = super::source::document(trace, &profile);
    for warning in &document.warnings {
        say(&format!("wavetap: warning: {warning}\n"));
    }
    fs::write(
        path,
        page::render(&profile, document, &view.filter_words())?,
    )
    .map_err(|error| {
        anyhow!(
            "cannot write {path:?}: {error}\nhelp: name a file in a folder that you can write in"
        )
    })?;
    export::announce(path);
    Ok(())
}

fn holds_something_else(path: &Path) -> bool {
    const START: &[u8] = b"<!doctype html";
    let mut start = Vec::new();
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        let _ = file.take(START.len() as u64).read_to_end(&mut start);
    }
    !START.starts_with(&start.to_ascii_lowercase())
}
