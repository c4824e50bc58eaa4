//! An attachment that records to files, as rocprofv3's own tool does.

use wavetap_analysis::Summary;
use wavetap_capture::live::{Error, ErrorKind};
use wavetap_capture::{Background, Existing, TraceFile};
use wavetap_formats::Source;
use wavetap_recorder::{Recorder, Targets};

use crate::sessions::Reach;
use crate::settings::Settings;
use crate::{AGENT, internal_error, log};

/// The files are written as soon as the recording is over, even if nobody has detached yet.
pub struct Recording(Background<Result<(), Error>>);

impl Recording {
    pub fn start(pid: u32, reach: Reach, settings: Settings) -> Result<Self, Error> {
        let targets = Targets::open(&[pid], reach == Reach::Tree)?;
        let file = TraceFile::claim(
            &settings.place.folder,
            &settings.place.prefix,
            Existing::Keep,
        )
        .map_err(other)?;
        let mut recorder = Recorder::for_attach(&settings.options(), file)?;
        recorder.attach(targets, AGENT.bytes)?;
        recorder.sink().begin();
        if settings.formats.is_empty() && settings.is_talkative {
            log(
                "this version cannot write rocpd, the default format, so it writes a .wavetap file\n\
                 help: ask for csv or pftrace with -f or ROCPROF_OUTPUT_FORMAT, or use `wavetap export` afterwards",
            );
        }

        // Refusals are told at the end, with the trace's other notes.
        let goes_on = |recorder: &mut Recorder<TraceFile>| {
            recorder.news();
            true
        };
        let conclude = move |recorder, error: Option<wavetap_recorder::Error>| {
            write_files(recorder, &settings).map_err(other)?;
            error.map_or(Ok(()), |error| Err(error.into()))
        };
        Background::start(recorder, goes_on, conclude)
            .map(Self)
            .map_err(Error::no_thread)
    }

    pub fn finish(self) -> Result<(), Error> {
        self.0.finish().unwrap_or_else(|| Err(internal_error()))
    }
}

fn other(error: wavetap_capture::Error) -> Error {
    Error::new(ErrorKind::Other, error)
}

fn write_files(
    recorder: Recorder<TraceFile>,
    settings: &Settings,
) -> Result<(), wavetap_capture::Error> {
    let announce = |path: &std::path::Path| {
        if settings.is_talkative {
            log(&format!("Opened result file: {}", path.display()));
        }
    };
    let (place, summary) = TraceFile::finish(recorder)?;
    announce(&place.path());
    warn(&summary);
    if !settings.formats.is_empty() {
        let source = Source::open(&place.path())?;
        for format in &settings.formats {
            format
                .write(&source, &place, &Default::default())?
                .iter()
                .for_each(|path| announce(path));
        }
    }
    Ok(())
}

fn warn(summary: &Summary) {
    for lost in summary.losses() {
        log(&format!(
            "warning: lost {} {} ({})",
            lost.count, lost.what, lost.why
        ));
    }
    for note in summary.notes() {
        let process = note
            .process
            .and_then(|key| summary.definitions().process(key));
        let subject = process.map(|process| format!("process {}: ", process.pid));
        log(&format!("{}{}", subject.unwrap_or_default(), note.text));
    }
    if summary.simulated() {
        log("the GPU is the virtual one, so its times are not those of hardware");
    }
}
