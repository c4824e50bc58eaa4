//! The source files of probed kernels, which a trace only names.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use wavetap_analysis::Profile;
use wavetap_report::{Document, probes};

const SIZE_LIMIT: u64 = 16 << 20;

/// The document, with the text of each source line that this machine has.
pub fn document(trace: &Path, profile: &Profile) -> Document {
    let mut document = Document::of(&trace.to_string_lossy(), profile);
    let recording = profile.summary.definitions().recording();
    let recorded = recording
        .map(|recording| SystemTime::UNIX_EPOCH + Duration::from_nanos(recording.start_unix));
    probes::add_sources(&mut document.probes, |path| {
        let (text, modified) = read(path.as_ref())?;
        if recorded.is_some_and(|recorded| modified > recorded) {
            document.warnings.push(format!(
                "{path:?} is newer than the trace, so its lines may have moved"
            ));
        }
        Some(text)
    });
    document
}

/// A trace may come from anyone, and a page may go to anyone. So it can name only what looks like source.
fn read(path: &Path) -> Option<(String, SystemTime)> {
    #[rustfmt::skip]
    const KINDS: &[&str] = &[
        "hip", "cu", "cuh", "c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tpp",
        "py", "cl", "f", "f77", "f90", "f95", "f03", "f08", "jl", "rs", "s", "asm", "ll", "mlir",
    ];
    let path = path.canonicalize().ok()?;
    let (kind, metadata) = (path.extension()?, path.metadata().ok()?);
    if !KINDS.iter().any(|known| kind.eq_ignore_ascii_case(known))
        || !metadata.is_file()
        || metadata.len() > SIZE_LIMIT
    {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(path)
        .ok()?
        .take(SIZE_LIMIT)
        .read_to_end(&mut bytes)
        .ok()?;
    Some((
        String::from_utf8_lossy(&bytes).into_owned(),
        metadata.modified().ok()?,
    ))
}
