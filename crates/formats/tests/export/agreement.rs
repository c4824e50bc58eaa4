//! Every format holds the same records, whatever their names and however many processes share a pid.

use wavetap_devkit::{perfetto, system_program};
use wavetap_formats::{
    ExportOptions, KernelNames, chrome, csv, json, legacy, otf2, pftrace, rocpd,
};

use crate::job::{Found, SYMBOL, T, job, read_with_python};
use crate::*;

const RECORDS: &str = "select category, name, ts, ts + dur from slice";
const ARROWS: &str = "select a.name, b.category, count(*) from flow join slice a on a.id = slice_out \
    join slice b on b.id = slice_in group by 1, 2";

fn found(reader: &str, paths: &[PathBuf]) -> Vec<Found> {
    let mut found: Vec<Found> = serde_json::from_value(read_with_python(reader, paths)).unwrap();
    found.sort();
    found
}

/// Exports twice, since a second export must replace the first.
fn assert_all_hold(source: &Source, options: &ExportOptions, expected: &[Found]) {
    system_program("otf2-print", "otf2-tools");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let export = || {
        [
            ("csv", csv::write(source, path, "p", options).unwrap()),
            ("json", json::write(source, path, "p", options).unwrap()),
            ("rocpd", rocpd::write(source, path, "p", options).unwrap()),
            (
                "chrome",
                vec![chrome::write(source, path, "p", options).unwrap()],
            ),
            (
                "otf2",
                Vec::from_iter(otf2::write(source, path, "p", options).unwrap()),
            ),
        ]
    };
    export();
    for (reader, paths) in export() {
        assert_eq!(found(reader, &paths), expected, "{reader}");
    }
}

#[test]
fn independent_readers_find_the_same_records() {
    // More processes than there are databases open at once.
    let (_folder, source, expected) = job(17);
    assert_all_hold(&source, &ExportOptions::default(), &expected);
}

#[test]
fn every_format_names_kernels_as_asked() {
    let (_folder, source, expected) = job(1);
    for (mode, name) in [
        (KernelNames::Mangled, SYMBOL),
        (KernelNames::Truncated, "scale"),
    ] {
        let (mut options, mut expected) = (ExportOptions::default(), expected.clone());
        options.kernel_names = mode;
        expected
            .iter_mut()
            .find(|found| found.1.starts_with("void ns::"))
            .unwrap()
            .1 = name.into();
        expected.sort();
        assert_all_hold(&source, &options, &expected);
    }
}

#[test]
fn perfetto_finds_them_in_both_timelines_with_their_arrows() {
    let (folder, source, expected) = job(2);
    let options = ExportOptions::default();
    let memory = format!(
        "select ts - {T}, cast(value as int) from counter join counter_track t on t.id = track_id \
         where name like 'ALLOCATE BYTES on Agent [1] (GPU)%' and ts < {T} + 1000 order by ts"
    );
    let nesting = "select distinct depth, t.name is null or t.name like '%RANGES' from slice s join track t on t.id = track_id where s.name = 'mark'";
    for write in [pftrace::write, chrome::write] {
        let path = write(&source, folder.path(), "p", &options).unwrap();
        let answers = perfetto::query(&path, &[RECORDS, ARROWS, &memory, nesting]);
        let record = |row: &Vec<String>| {
            (
                row[0].clone(),
                row[1].clone(),
                row[2].parse().unwrap(),
                row[3].parse().unwrap(),
            )
        };
        let mut found: Vec<Found> = answers[0].iter().map(record).collect();
        found.sort();
        assert_eq!(found, expected, "{path:?}");
        let arrows = [
            ["launch", "kernel_dispatch", "6"],
            ["launch", "memory_copy", "2"],
            ["omp_target main:12", "kernel_dispatch", "2"],
            ["omp_target main:12", "memory_copy", "2"],
        ];
        assert_eq!(answers[1], arrows, "{path:?}");
        assert_eq!(
            answers[2],
            [["610", "100"], ["640", "120"], ["650", "20"]],
            "{path:?}"
        );
        assert_eq!(answers[3], [["2", "1"]], "{path:?}");
    }
}

#[test]
fn rocprofs_timeline_has_them_on_its_own_rows() {
    let (folder, source, mut expected) = job(2);
    for (category, name, ..) in &mut expected {
        *category = match &**category {
            "marker_api" => "0",
            "memory_copy" => "1",
            "hip_api" => "2",
            "hsa_api" => "3",
            "rccl_api" | "ompt" => "4",
            "kernel_dispatch" => "7",
            _ => "5",
        }
        .into();
        *name = name
            .replace("MEMORY_COPY_FILL", "FillBuffer")
            .replace("MEMORY_COPY_HOST_TO_DEVICE", "CopyHostToDevice");
    }
    expected.sort();
    let paths =
        legacy::write(&source, folder.path(), "results", &ExportOptions::default()).unwrap();
    assert_eq!(found("rocprof", &paths[1..2]), expected);
}

/// Enough to pass every buffer, so that arrays, ranges and chunks come back from disk.
#[test]
fn records_survive_the_temporary_files() {
    let name = |id: u64| format!("{id}{}", "x".repeat(40_000));
    let function = Function {
        id: FunctionId(9),
        domain: domain::MARKER.into(),
        name: "range".into(),
        parameters: Vec::new(),
    };
    let (mut records, mut expected) = (
        vec![process(0, 100), Record::Function(function)],
        Vec::new(),
    );
    for id in 1..=120 {
        let call = Call {
            function: FunctionId(9),
            correlation: id,
            start: id,
            end: id + 5,
            ..Call::default()
        };
        records.push(Record::Span(Span {
            call,
            name: name(id),
            ..Span::default()
        }));
        expected.push(("marker_api".into(), name(id), id, id + 5));
    }
    expected.sort();
    assert_all_hold(
        &source_of(&[&records]).1,
        &ExportOptions::default(),
        &expected,
    );
}
