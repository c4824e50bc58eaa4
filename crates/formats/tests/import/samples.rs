//! Files from real GPUs, which are not part of the project. Each test skips if they are absent.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;
use wavetap_devkit::rocprof_sample as sample;

use crate::open;
use crate::round_trip::export;

/// The id, name, start and end of each dispatch.
type Dispatches = Vec<(u64, String, u64, u64)>;

/// Read with serde alone.
fn dispatches_in_json(text: &str) -> Dispatches {
    #[derive(Deserialize)]
    struct Process {
        kernel_symbols: Vec<Symbol>,
        buffer_records: Records,
    }
    #[derive(Deserialize)]
    struct Symbol {
        formatted_kernel_name: String,
    }
    #[derive(Deserialize)]
    struct Records {
        kernel_dispatch: Vec<Dispatch>,
    }
    #[derive(Deserialize)]
    struct Dispatch {
        start_timestamp: u64,
        end_timestamp: u64,
        dispatch_info: Info,
    }
    #[derive(Deserialize)]
    struct Info {
        dispatch_id: u64,
        kernel_id: usize,
    }

    let root: BTreeMap<String, [Process; 1]> = serde_json::from_str(text).unwrap();
    let [process] = &root["rocprofiler-sdk-tool"];
    let dispatches = process.buffer_records.kernel_dispatch.iter().map(|it| {
        let name = &process.kernel_symbols[it.dispatch_info.kernel_id].formatted_kernel_name;
        (
            it.dispatch_info.dispatch_id,
            name.clone(),
            it.start_timestamp,
            it.end_timestamp,
        )
    });
    dispatches.collect()
}

#[test]
fn a_pytorch_job_keeps_every_dispatch_name_and_time() {
    let Some(path) = sample("v3/908_results.json.gz") else {
        return;
    };
    let mut text = String::new();
    let mut unpacked = flate2::read::GzDecoder::new(std::fs::File::open(&path).unwrap());
    unpacked.read_to_string(&mut text).unwrap();
    let expected = dispatches_in_json(&text);
    assert_eq!(expected.len(), 43_915);

    let (folder, source) = (
        tempfile::tempdir().unwrap(),
        wavetap_formats::Source::open(&path).unwrap(),
    );
    let mut options = wavetap_formats::ExportOptions::default();
    options.stats = true;
    wavetap_formats::csv::write(&source, folder.path(), "out", &options).unwrap();
    let rows = |name| {
        csv::Reader::from_path(folder.path().join(name))
            .unwrap()
            .into_records()
            .map(Result::unwrap)
    };
    let number = |row: &csv::StringRecord, index: usize| row[index].parse::<u64>().unwrap();
    let exported = rows("out_kernel_trace.csv").map(|row| {
        (
            number(&row, 5),
            row[7].to_owned(),
            number(&row, 9),
            number(&row, 10),
        )
    });
    assert!(exported.eq(expected.iter().cloned()));

    let mut sums = BTreeMap::new();
    for (_, name, start, end) in &expected {
        let [calls, total, min, max] = sums.entry(name.clone()).or_insert([0, 0, u64::MAX, 0]);
        let time = end - start;
        (*calls, *total, *min, *max) = (*calls + 1, *total + time, time.min(*min), time.max(*max));
    }
    let stats = rows("out_kernel_stats.csv").map(|row| {
        (
            row[0].to_owned(),
            [1, 2, 5, 6].map(|index| number(&row, index)),
        )
    });
    assert_eq!(BTreeMap::from_iter(stats), sums);
    assert_eq!(source.summary().gpus().len(), 8);
}

#[test]
fn real_csv_files_come_back_row_for_row() {
    let lines = |path: &PathBuf| {
        let mut lines = Vec::from_iter(
            std::fs::read_to_string(path)
                .unwrap()
                .lines()
                .map(str::to_owned),
        );
        lines.retain(|line| !line.is_empty());
        lines.sort();
        lines
    };
    for name in [
        "kernel",
        "hip",
        "hsa_core_api",
        "marker_api",
        "memory_copy",
        "memory_allocation",
    ] {
        let Some(path) = sample(&format!("v3/{name}_trace.csv")) else {
            return;
        };
        let folder = tempfile::tempdir().unwrap();
        let files = export(
            &path,
            wavetap_formats::csv::write,
            &folder.path().join("out"),
        );
        let expected = lines(&path)
            .join("\n")
            .replace("MARKER_CORE_API", "MARKER_CORE_RANGE_API");
        assert_eq!(lines(&files[0]).join("\n"), expected);
    }
}

#[test]
fn rocprofs_trace_adds_up_to_its_own_statistics() {
    let Some(path) = sample("legacy/results.json") else {
        return;
    };
    let summary = open(&path).unwrap().summary;
    for (ending, rows) in [
        ("stats.csv", summary.kernels()),
        ("hip_stats.csv", summary.calls()),
    ] {
        let ours = rows
            .into_iter()
            .map(|row| (row.key, (row.totals.timed, row.totals.total)));
        let theirs = csv::Reader::from_path(path.with_extension(ending))
            .unwrap()
            .into_deserialize();
        let theirs = theirs.map(|row: csv::Result<(String, u64, u64, u64, f64)>| {
            let (name, calls, total, ..) = row.unwrap();
            (name, (calls, total))
        });
        assert_eq!(BTreeMap::from_iter(ours), BTreeMap::from_iter(theirs));
    }
}

/// For some of its kernels our demangler's spelling is not the file's.
#[test]
fn a_pytorch_job_takes_the_options_for_kernel_names() {
    let Some(path) = sample("v3/908_results.json.gz") else {
        return;
    };
    let (folder, source) = (
        tempfile::tempdir().unwrap(),
        wavetap_formats::Source::open(&path).unwrap(),
    );
    let names = |mode| {
        let mut options = wavetap_formats::ExportOptions::default();
        options.kernel_names = mode;
        let files = wavetap_formats::csv::write(&source, folder.path(), "out", &options).unwrap();
        let file = files
            .iter()
            .find(|file| file.ends_with("out_kernel_trace.csv"));
        let rows = csv::Reader::from_path(file.unwrap())
            .unwrap()
            .into_records();
        std::collections::BTreeSet::from_iter(rows.map(|row| row.unwrap()[7].to_owned()))
    };
    for name in names(wavetap_formats::KernelNames::Mangled) {
        assert!(name.ends_with(".kd"), "{name}");
    }
    for name in names(wavetap_formats::KernelNames::Truncated) {
        assert!(!name.contains(['<', '(']), "{name}");
    }
}
