//! An attachment that records to files, as rocprofv3's own tool does.

use std::io::Write;

use wavetap_capture::grammar::Settings;
use wavetap_capture::live::{Error, ErrorKind};
use wavetap_capture::naming::Subject;
use wavetap_capture::{Background, Existing, Made, TraceFile, outputs};
use wavetap_formats::Source;
use wavetap_recorder::{Recorder, Targets};

use crate::sessions::Reach;
use crate::{AGENT, internal_error, invalid, log, say};

/// The files are written as soon as the recording is over, even if nobody has detached yet.
pub struct Recording(Background<Result<(), Error>>);

impl Recording {
    pub fn start(pid: u32, reach: Reach, settings: Settings) -> Result<Self, Error> {
        let targets = Targets::open(&[pid], reach == Reach::Tree)?;
        let place = settings.naming.place(&Subject::running(pid))?;
        // The caller may change its working folder before the files are written.
        let folder = std::path::absolute(place.folder.join(".")).map_err(|error| {
            invalid(format!(
                "cannot find the folder {:?}: {error}",
                place.folder
            ))
        })?;
        let file = TraceFile::claim(&folder, &place.prefix, Existing::Keep).map_err(other)?;
        let mut recorder = Recorder::for_attach(&settings.options, file)?;
        recorder.attach(targets, AGENT.bytes)?;
        recorder.sink().begin();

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
    let (claim, summary) = TraceFile::finish(recorder)?;
    for caveat in outputs::caveats(&summary) {
        log(&format!("warning: {caveat}"));
    }
    if let Some(reason) = outputs::shortfall(&summary, settings.minimum_records) {
        claim.discard();
        log(&format!("warning: {reason}"));
        return Ok(());
    }
    let show = |made: Made| match made {
        Made::File(_) if !settings.is_talkative => {}
        Made::File(path) => log(&format!("Opened result file: {}", path.display())),
        Made::Nothing(format) => log(&format!(
            "warning: nothing was recorded, so no {format} file is written"
        )),
        Made::Stdout(text) => drop(std::io::stdout().write_all(text.as_bytes())),
        Made::Stderr(text) => say(text),
    };
    let trace = claim.place.path();
    show(Made::File(&trace));
    settings
        .outputs
        .write(&Source::open(&trace)?, &claim.place, show)
}
