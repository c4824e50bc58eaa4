//! `wavetap query`, on recordings and on imported files.

use std::fs;

use serde_json::{Value, json};
use wavetap_devkit::{Child, Finished, run, workspace_root};

use crate::job::{Out, wavetap};
use crate::markers::with_roctx;
use crate::switching::sqlite;

const HOSTILE: &str = "=1+1,\"a\"\n\u{1b}[2J\u{9b}'); DROP TABLE traces; --";

/// A folder with `kernels.csv`, in which each name has a dispatch of 1000 ns for each before it.
pub fn with_kernels(names: &[&str]) -> Out {
    let out = Out::new();
    let mut file = csv::Writer::from_path(out.0.path().join("kernels.csv")).unwrap();
    file.write_record(["Kernel_Name", "Start_Timestamp", "End_Timestamp"])
        .unwrap();
    for (index, name) in (1..).zip(names) {
        file.serialize((name, 0, index * 1000)).unwrap();
    }
    out
}

fn query(out: &Out, words: &[&str]) -> Finished {
    run(wavetap().arg("query").args(words).current_dir(out.0.path()))
}

#[track_caller]
fn objects(out: &Out, words: &[&str]) -> Value {
    let stdout = query(out, &[&["-f", "json"], words].concat())
        .assert_success()
        .stdout;
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn the_manuals_queries_agree_with_python_on_an_export() {
    let out = Out::new();
    let program = with_roctx("examples/ranges.hip".as_ref(), &[]);
    run(out
        .record(&["-f", "rocpd", "csv", "json"], program)
        .arg("3"))
    .assert_success();
    let manual = fs::read_to_string(workspace_root().join("docs/query.md")).unwrap();
    let examples = manual
        .split("```sql\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let examples = Vec::from_iter(examples);
    assert_eq!(examples.len(), 8);
    for sql in &examples {
        let stdout = query(&out, &["-f", "csv", "out.wavetap", sql])
            .assert_success()
            .stdout;
        let mut ours = csv::Reader::from_reader(stdout.as_bytes());
        let ours = Vec::from_iter(ours.records().map(Result::unwrap));
        assert!(!ours.is_empty(), "{sql}");
        if sql.contains("traces") {
            continue;
        }
        let theirs = sqlite(&out.file("_results.db"), sql);
        assert_eq!(ours.len(), theirs.as_array().unwrap().len(), "{sql}");
        for (ours, theirs) in ours.iter().zip(theirs.as_array().unwrap()) {
            for (cell, value) in ours.iter().zip(theirs.as_array().unwrap()) {
                match value.as_f64() {
                    Some(number) => assert!(
                        (cell.parse::<f64>().unwrap() - number).abs() <= number * 1e-9,
                        "{sql}"
                    ),
                    None => assert_eq!(cell, value.as_str().unwrap_or(""), "{sql}"),
                }
            }
        }
    }
    let by_range = objects(&out, &["out.wavetap", examples[4]]);
    let square = by_range
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["range"] == "square");
    assert_eq!(square.unwrap()["kernels"], 3);

    // The folder holds the run four times over.
    let sql = "select path, simulated, count(*) as n from kernels join traces using (guid) \
        where name not like '%rocclr%' group by guid order by path";
    let row = |path| json!({"path": path, "simulated": 1, "n": 6});
    assert_eq!(objects(&out, &[".", sql]), json!([row("./out.wavetap")]));
    let named = [
        "out.wavetap",
        "out.wavetap",
        "out_results.db",
        "out_results.json",
    ];
    assert_eq!(
        objects(&out, &[&named[..], &[sql]].concat()),
        json!(named.map(row))
    );
    for (ending, next) in [
        (".wavetap", "./out_results.db"),
        ("_results.db", "./out_results.json"),
        ("_results.json", "."),
    ] {
        fs::remove_file(out.file(ending)).unwrap();
        assert_eq!(objects(&out, &[".", sql]), json!([row(next)]));
    }
}

#[test]
fn names_stay_text_in_every_form() {
    let out = with_kernels(&[HOSTILE, "ns::k<int>(float*)"]);
    let sql = "select name, duration, null as name from kernels order by duration";
    assert_eq!(
        objects(&out, &["-T", "kernels.csv", sql]),
        json!([{"name": HOSTILE, "duration": 1000, "name:2": null}, {"name": "k", "duration": 2000, "name:2": null}])
    );
    let print =
        |options: &[&str]| query(&out, &[options, &["kernels.csv", sql]].concat()).assert_success();
    assert!(!print(&["-f", "JSON"]).stdout.contains(['\u{1b}', '\u{9b}']));
    let stdout = print(&["-f", "csv"]).stdout;
    let first = csv::Reader::from_reader(stdout.as_bytes())
        .into_records()
        .next();
    assert_eq!(
        first.unwrap().unwrap(),
        vec![&*format!("'{HOSTILE}"), "1000", ""]
    );
    assert_eq!(
        print(&["-w", "25"]).stdout,
        r#"name                       duration  name
-------------------------  --------  ----
=1+1,"a"\n\u{1b}[...s; --      1000
ns::k<int>(float*)             2000
"#
    );
    assert!(
        print(&["-M"])
            .stderr
            .contains("has only the demangled name (2)")
    );
}

#[test]
fn rows_stream_and_sql_can_be_piped_in() {
    let out = with_kernels(&["k"]);
    let endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n";
    let mut shell = std::process::Command::new("sh");
    let script = r#""$0" query kernels.csv - | sed -n '3p;1502{p;q}'"#;
    shell.args(["-c", script, env!("CARGO_BIN_EXE_wavetap")]);
    let mut child = Child::spawn(shell.current_dir(out.0.path()));
    child.send_line(&format!("\u{feff}-- saved on Windows\r\n{endless};\r"));
    child.close_stdin();
    let finished = child.wait().assert_success();
    assert_eq!((&*finished.stdout, &*finished.stderr), ("   1\n1500\n", ""));
}

#[test]
fn a_query_only_reads_and_a_mistake_lists_what_there_is() {
    let out = with_kernels(&["k"]);
    #[rustfmt::skip]
    let cases: [(&[&str], &str); 14] = [
        (&["absent", "select nmae from kernels"], "no such column: nmae\nhelp: kernels has id, guid, tid, category, region, name,"),
        (&["absent", "select * from kernel"], "no such table: kernel\nhelp: select from kernels, regions, memory_copies, busy,"),
        (&["absent", "select 1"], "\"absent\""),
        (&["kernels.csv", "selec 1"], "near \"selec\": syntax error"),
        (&["kernels.csv", "select 1; select 2"], "several statements"),
        (&["kernels.csv", "select ?"], "has a parameter"),
        (&["kernels.csv", "select json(name) from kernels"], "malformed JSON"),
        (&["kernels.csv", "delete from traces returning 1"], "only reads"),
        (&["kernels.csv", "delete from kernels"], "only reads"),
        (&["kernels.csv", "attach 'other.db' as other"], "only reads"),
        (&["kernels.csv", "vacuum into 'other.db'"], "only reads"),
        (&["kernels.csv", "pragma journal_mode"], "only reads"),
        (&["kernels.csv"], "is a file and not SQL"),
        (&["kernels.csv", "SELECT", "1"], "the SQL is not one word"),
    ];
    for (words, text) in cases {
        let refused = query(&out, words);
        assert_eq!(
            (refused.status.code(), &*refused.stdout),
            (Some(1), ""),
            "{words:?}"
        );
        assert!(
            refused.stderr.contains(text) && refused.stderr.contains("\nhelp: "),
            "{}",
            refused.stderr
        );
    }
    assert_eq!(out.0.path().read_dir().unwrap().count(), 1);
    let schema = query(&out, &["--schema"]).assert_success().stdout;
    assert!(
        schema.contains("\ntop_kernels: name, total_calls, total_duration, average, percentage\n")
    );
}
