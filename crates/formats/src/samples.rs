//! Real files of rocprofv3 and rocprof, made again to the byte from the figures in them.

use std::process::Command;

use wavetap_analysis::Totals;
use wavetap_devkit::{rocprof_sample, run, system_program};

use crate::csv::{files::put_line, tables};
use crate::names::{self, Domain};
use crate::stats::{self, Row};
use crate::{legacy, summary};

fn sample(name: &str) -> Option<String> {
    std::fs::read_to_string(rocprof_sample(name)?).ok()
}

fn row<'a>(
    domain: Domain,
    name: &'a str,
    [count, total, min, max]: [&str; 4],
    deviation: &str,
) -> Row<'a> {
    let [timed, total, min, max] =
        [count, total, min, max].map(|cell| cell.parse::<u64>().unwrap());
    let spread = deviation.parse::<f64>().unwrap().powi(2) * (timed - 1) as f64;
    let squares = (spread + (total as f64).powi(2) / timed as f64).round() as u128;
    let totals = Totals {
        timed,
        total,
        min,
        max,
        squares,
        ..Totals::default()
    };
    Row {
        domain,
        name: name.trim_matches('"'),
        totals,
    }
}

#[test]
fn statistics() {
    let Some(sample) = sample("v3/hip_api_stats.csv") else {
        return;
    };
    let cells = sample
        .lines()
        .skip(1)
        .map(|line| Vec::from_iter(line.split(',')));
    let rows =
        Vec::from_iter(cells.map(|c| row(Domain::Hip, c[0], [c[1], c[2], c[5], c[6]], c[7])));
    let mut ours = Vec::new();
    put_line(&mut ours, |row| {
        row.texts(tables::stats("").header[0].split(' '));
    });
    for line in &rows {
        put_line(&mut ours, |row| {
            tables::stats_row(row, line, stats::sum(&rows).total)
        });
    }
    assert_eq!(
        String::from_utf8(ours).unwrap().trim_end(),
        sample.trim_end()
    );
}

#[test]
fn summaries() {
    let Some(sample) = sample("v3/summary.txt") else {
        return;
    };
    let ours = sample.split("ROCPROFV3 ").skip(1).map(|table| {
        let (title, table) = table.split_once("SUMMARY:").unwrap();
        let rows = table.trim().lines().skip(2).map(|line| {
            let c = Vec::from_iter(line.split('|').map(str::trim));
            let domain = Domain::ALL.into_iter().find(|domain| domain.name() == c[2]);
            row(domain.unwrap(), c[1], [c[3], c[4], c[7], c[8]], c[9])
        });
        summary::table(title, &Vec::from_iter(rows), summary::Unit::Nanoseconds, "")
    });
    let ours = String::from_iter(ours);
    for (ours, theirs) in ours.lines().zip(sample.lines()) {
        assert_eq!(ours, theirs);
    }
    assert_eq!(ours.len(), sample.len());
}

#[test]
fn rocprofs_statistics() {
    for name in ["legacy/results.hip_stats.csv", "legacy/results.stats.csv"] {
        let Some(sample) = sample(name) else { return };
        let cells = sample
            .lines()
            .skip(1)
            .map(|line| Vec::from_iter(line.split(',')));
        let rows =
            Vec::from_iter(cells.map(|c| row(Domain::Hip, c[0], [c[1], c[2], "0", "0"], "0")));
        assert_eq!(
            String::from_utf8(legacy::stats_file(&rows)).unwrap(),
            sample
        );
    }
}

#[test]
fn truncated_names() {
    let Some(path) = rocprof_sample("v3/908_results.json.gz") else {
        return;
    };
    let script = "import gzip, json, sys\n\
        for k in json.load(gzip.open(sys.argv[1]))['rocprofiler-sdk-tool'][0]['kernel_symbols']:\n \
        print(k['truncated_kernel_name'], k['demangled_kernel_name'], sep='\\t')";
    let pairs = run(Command::new(system_program("python3", "python3"))
        .args(["-c", script])
        .arg(path))
    .assert_success();
    assert_eq!(pairs.stdout.lines().count(), 9889);
    for (short, whole) in pairs
        .stdout
        .lines()
        .filter_map(|line| line.split_once('\t'))
    {
        assert_eq!(names::truncated(whole), short, "{whole}");
    }
}
