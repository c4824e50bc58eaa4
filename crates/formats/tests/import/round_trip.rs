//! Our own exports, imported and exported again.

use std::path::{Path, PathBuf};

use wavetap_formats::{ExportError, ExportOptions, Source};

use crate::{made, open};

pub type Export = fn(&Source, &Path, &str, &ExportOptions) -> Result<Vec<PathBuf>, ExportError>;

/// Exports into a new folder, and returns the files.
pub fn export(trace: &Path, write: Export, folder: &Path) -> Vec<PathBuf> {
    std::fs::create_dir(folder).unwrap();
    let source = Source::open(trace).unwrap();
    write(&source, folder, "out", &ExportOptions::default()).unwrap()
}

/// A trace of every kind, with names that CSV has to guard and escape.
fn awkward(folder: &Path) -> PathBuf {
    let document = made::json(&made::process())
        .replace("renamed", r#"=SUM(\"a\",\n1)"#)
        .replace("done", "-é\\t;");
    let path = folder.join("awkward");
    std::fs::write(&path, document).unwrap();
    path
}

#[test]
fn csv_comes_back_to_the_byte() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
    let contents = |files: Vec<PathBuf>| {
        Vec::from_iter(
            files
                .iter()
                .map(|file| std::fs::read_to_string(file).unwrap()),
        )
    };
    let before = contents(export(
        &awkward(folder.path()),
        wavetap_formats::csv::write,
        &first,
    ));
    assert_eq!(before.len(), 7);
    assert!(before.concat().contains("\"'=SUM(\"\"a\"\",\n1)\""));
    assert_eq!(
        contents(export(&first, wavetap_formats::csv::write, &second)),
        before
    );
    assert_eq!(
        open(&first).unwrap().summary.kernels()[0].key,
        "=SUM(\"a\",\n1)"
    );
}

#[test]
fn rocprofs_files_keep_every_dispatch() {
    let folder = tempfile::tempdir().unwrap();
    let original = awkward(folder.path());
    let kernels = open(&original).unwrap().summary.kernels();
    for file in &export(
        &original,
        wavetap_formats::legacy::write,
        &folder.path().join("out"),
    )[..2]
    {
        assert_eq!(open(file).unwrap().summary.kernels(), kernels, "{file:?}");
    }
}

#[test]
fn json_and_rocpd_keep_every_event_twice_over() {
    let (json, rocpd): (Export, Export) =
        (wavetap_formats::json::write, wavetap_formats::rocpd::write);
    for write in [json, rocpd] {
        let folder = tempfile::tempdir().unwrap();
        let mut trace = awkward(folder.path());
        let expected = open(&trace).unwrap().events();
        for name in ["first", "second"] {
            trace = export(&trace, write, &folder.path().join(name)).remove(0);
            // In JSON every HIP call has a result.
            let events = open(&trace).unwrap().events().into_iter();
            let events = events.map(|event| event.replace(") = 0", ")"));
            assert_eq!(Vec::from_iter(events), expected, "{trace:?}");
        }
    }
}

#[test]
fn rocprofs_table_of_kernels_comes_back_to_the_byte_with_no_note() {
    let folder = tempfile::tempdir().unwrap();
    let write = wavetap_formats::legacy::write;
    let first = export(&awkward(folder.path()), write, &folder.path().join("first")).remove(0);
    assert_eq!(open(&first).unwrap().notes(), [""; 0]);
    let second = export(&first, write, &folder.path().join("second")).remove(0);
    let [first, second] = [first, second].map(|path| std::fs::read_to_string(path).unwrap());
    assert_eq!(first, second);
}

#[test]
fn an_argument_that_is_text_survives_every_character() {
    let text = "a \"b\"\\\n\u{1b}é, and more than fits the least room";
    let quoted = serde_json::json!(text).to_string();
    let document = made::json(&made::process()).replace("\"HostToDevice\"", &quoted);
    let (json, rocpd): (Export, Export) =
        (wavetap_formats::json::write, wavetap_formats::rocpd::write);
    for write in [json, rocpd] {
        let folder = tempfile::tempdir().unwrap();
        let original = folder.path().join("original");
        std::fs::write(&original, &document).unwrap();
        let copy = export(&original, write, &folder.path().join("out")).remove(0);
        assert!(open(&copy).unwrap().events()[1].contains(&format!(" kind={text}, ")));
    }
}
