//! rocpd databases.

use crate::made::{EVENTS, database, rocpd};
use crate::{assert_refused, import, open};

#[test]
fn every_kind_is_read_and_the_rest_is_counted() {
    for version in ["3", "3.0.1", "3.0.4"] {
        let trace = import(database(&rocpd("_a", "a", version)));
        assert_eq!(trace.events(), EVENTS);
        assert_eq!(
            trace.notes(),
            [
                "not imported: counter values (2)",
                "not imported: records of kind \"KFD_QUEUE\" (1)",
            ]
        );
        assert_eq!(trace.summary.gpus()[0].properties["cu_count"], 304);
        assert!(!format!("{:?}", trace.records).contains("secret"));
    }
}

#[test]
fn merged_databases_keep_their_processes_apart() {
    for suffixes in [["_a", "_b"], ["", ""]] {
        let other = rocpd(suffixes[1], "b", "3")
            .replace("(1,40,", "(1,50,")
            .replace("renamed", "other");
        let trace = import(database(&(rocpd(suffixes[0], "a", "3") + &other)));
        let others =
            EVENTS.map(|event| event.replacen("40/", "50/", 1).replace("renamed", "other"));
        assert_eq!(trace.events(), [EVENTS.map(String::from), others].concat());
    }
}

#[test]
fn later_schemas_are_read_as_far_as_they_are_known() {
    let sql = rocpd("_a", "a", "3.1.0")
        + "ALTER TABLE rocpd_kernel_dispatch_a ADD graph_exec_id DEFAULT 4;
           CREATE TABLE rocpd_hip_event_a AS SELECT 1; CREATE TABLE rocpd_new_a AS SELECT 1";
    let trace = import(database(&sql));
    assert_eq!(trace.summary.graph_nodes(), 2);
    let notes = trace.notes().join("\n");
    for note in [
        "HIP event records (1)",
        "table \"rocpd_new_a\" (1)",
        "\"3.1.0\", which is newer",
    ] {
        assert!(notes.contains(note), "{notes}");
    }
    assert_refused(
        database(&rocpd("_a", "a", "4.0.0")),
        "schema is version \"4.0.0\"",
    );
}

#[test]
fn nothing_in_the_file_runs_without_bound() {
    let base = rocpd("_a", "a", "3");
    let endless =
        "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id FROM n";
    let views = format!(
        "{base} CREATE VIEW rocpd_region AS {endless}; CREATE VIEW rocpd_info_queue_a AS {endless};
         CREATE VIEW rocpd_info_process_b AS {endless};
         CREATE TRIGGER t AFTER INSERT ON rocpd_region_a BEGIN {endless}; END"
    );
    assert_eq!(import(database(&views)).events(), EVENTS);
    let computed = format!("{base} ALTER TABLE rocpd_region_a ADD extdata AS (zeroblob(1e9))");
    assert_refused(database(&computed), "computed column");
    // Each repeated id multiplies the rows of a join.
    let repeat =
        |table| format!("INSERT INTO rocpd_{table}_a SELECT * FROM rocpd_{table}_a;").repeat(6);
    let product = base + &repeat("string") + &repeat("event") + &repeat("arg");
    assert_refused(database(&product), "far more work");
}

#[test]
fn the_database_and_its_folder_are_left_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a?b#c%20 d.db");
    let bytes = database(&(rocpd("_a", "a", "3") + "PRAGMA journal_mode = WAL"));
    std::fs::write(&path, &bytes).unwrap();
    assert_eq!(open(&path).unwrap().events(), EVENTS);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(std::fs::read(path).unwrap(), bytes);
}

#[test]
fn other_and_damaged_databases_are_named() {
    assert_refused(
        database("CREATE TABLE KERN (a)"),
        "the first rocprof's database",
    );
    assert_refused(database("CREATE TABLE t (a)"), "without rocpd's tables");
    let sql = rocpd("_a", "a", "3");
    assert_refused(&database(&sql)[..3000], "SQLite says");
    let edited = sql + "UPDATE rocpd_region_a SET start = 'soon' WHERE id = 2";
    assert_refused(
        database(&edited),
        r#"table "rocpd_region_a", row 2: start is "soon""#,
    );
}
