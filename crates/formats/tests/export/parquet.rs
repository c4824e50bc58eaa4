//! The Parquet data set, as DuckDB, Arrow and Polars read it.

use std::process::Command;

use serde_json::{Value, json};
use wavetap_devkit::{run, table_readers, workspace_root};
use wavetap_formats::{ExportOptions, Source, parquet};
use wavetap_trace::*;

use crate::{fixture, process, source_of};

/// The rows that `sql` gives. The script fails unless all three readers find the same in each table.
fn query(source: &Source, sql: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let set = parquet::write(source, folder.path(), "p", &ExportOptions::default()).unwrap();
    let mut python = Command::new(table_readers().python());
    python.arg(workspace_root().join("crates/formats/tests/export/parquet_readers.py"));
    serde_json::from_str(&run(python.arg(set).arg(sql)).assert_success().stdout).unwrap()
}

#[test]
fn every_kind_of_event_is_in_its_table() {
    let source = Source::open(&fixture()).unwrap();
    let summary = source.summary();
    let tables = [
        ("kernels", summary.all_dispatches()),
        ("copies", summary.all_copies()),
        ("calls", summary.all_calls()),
        ("ranges", summary.all_spans()),
        ("allocations", summary.all_allocations()),
    ];
    let parts = tables.map(|(table, _)| format!("(SELECT count(*) FROM {table})"));
    let counts = tables.map(|(_, totals)| totals.count());
    assert_eq!(
        query(&source, &format!("SELECT {}", parts.join(", "))),
        json!([counts])
    );
}

#[test]
fn row_groups_keep_names_nulls_and_order() {
    const COUNT: u64 = 200_003;
    const ODD: &str = "é'\"); DROP TABLE kernels; --\n";
    let mut records = vec![process(0, 7)];
    records.extend((0..300).map(|id| {
        Record::Kernel(Kernel {
            id: KernelId(id),
            symbol: format!("{ODD}{id}"),
            ..Kernel::default()
        })
    }));
    records.extend((0..COUNT).map(|id| {
        Record::Dispatch(Dispatch {
            id,
            kernel: KernelId(id as u32 % 300),
            timing: match id % 7 {
                0 => Timing::Unfinished,
                _ => Timing::Timed {
                    start: id,
                    end: 3 * id,
                },
            },
            ..Dispatch::default()
        })
    }));
    let sql = format!(
        "SELECT count(*), (SELECT max(row_group_id) FROM parquet_metadata('kernels/*/*.parquet')) FROM kernels \
         WHERE name = '{}' || (dispatch % 300) AND rank = 0 AND pid = 7 AND if(dispatch % 7 = 0, \
         duration_ns IS NULL AND timing = 'unfinished', duration_ns = 2 * dispatch AND timing IS NULL)",
        ODD.replace('\'', "''")
    );
    assert_eq!(query(&source_of(&[&records]).1, &sql), json!([[COUNT, 1]]));
}
