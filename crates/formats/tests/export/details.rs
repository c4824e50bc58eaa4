//! What each format holds besides its records' names and times.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use serde_json::{Value, json};
use wavetap_formats::summary::{self, Tables};
use wavetap_formats::{
    AgentIndex, ExportError, ExportOptions, chrome, csv, json, legacy, otf2, rocpd,
};

use crate::job::{T, job, read_with_python};
use crate::*;

fn with(change: impl FnOnce(&mut ExportOptions)) -> ExportOptions {
    let mut options = ExportOptions::default();
    change(&mut options);
    options
}

fn document(source: &Source, options: &ExportOptions) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let paths = json::write(source, folder.path(), "p", options).unwrap();
    let mut root: Value = serde_json::from_str(&read_to_string(&paths[0]).unwrap()).unwrap();
    root["rocprofiler-sdk-tool"][0].take()
}

#[test]
fn json_indexes_by_id_and_spells_out_arguments() {
    let process = document(&job(1).1, &with(|options| options.stats = true));
    let ids = |list: &str, key: &str| {
        Value::from_iter(
            process[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| entry[key].clone()),
        )
    };
    assert_eq!(ids("kernel_symbols", "kernel_id"), json!([0, 1, 0, 3, 4]));
    assert_eq!(ids("code_objects", "storage_type"), json!([0, 0, 2, 1]));
    assert_eq!(ids("agents", "gpu_index"), json!([-1, 0]));
    for (pointer, value) in [
        ("/code_objects/2/memory_base", json!(0x7f00)),
        ("/code_objects/2/memory_size", json!(640)),
        ("/agents/1/capability/DoorbellType", json!(2)),
        ("/agents/1/capability/WatchPointsTotalBits", json!(2)),
        ("/agents/1/grid_max_dim/y", json!(65_535)),
        ("/kernel_symbols/4/truncated_kernel_name", json!("scale")),
        (
            "/strings/correlation_id/external",
            json!([{"key": 4, "value": "forward"}]),
        ),
        (
            "/buffer_records/kernel_dispatch/3/correlation_id/external",
            json!(4),
        ),
        (
            "/buffer_records/kernel_dispatch/3/timing",
            json!("unfinished"),
        ),
        ("/buffer_records/rccl_api/0/args/0/value", json!("4096")),
        ("/summary/3/domain", json!("KERNEL_DISPATCH")),
        ("/summary/3/stats/sum", json!(90)),
        ("/summary/3/stats/variance", json!(175.0)),
        ("/summary/3/stats/operations/0/key", json!("forward")),
    ] {
        assert_eq!(process.pointer(pointer), Some(&value), "{pointer}");
    }
    let process = document(
        &Source::open(&fixture()).unwrap(),
        &ExportOptions::default(),
    );
    let copy = &process["buffer_records"]["hip_api"][1];
    assert_eq!(
        copy["args"][1],
        json!({"type": "dim3", "name": "extent", "value": "{4, 2, 1}"})
    );
    assert_eq!(copy["retval"], json!({"uint64_t_retval": u64::MAX}));
    assert_eq!(process["summary"], json!([]));
}

#[test]
fn json_has_the_keys_and_types_of_a_real_file() {
    let Some(sample) = sample("v3/908_results.json.gz") else {
        return;
    };
    let (folder, source, _) = job(1);
    let paths = json::write(&source, folder.path(), "p", &ExportOptions::default()).unwrap();
    let [theirs, ours] = [&sample, &paths[0]].map(|path| {
        serde_json::from_value::<BTreeSet<String>>(read_with_python("keys", &[path])).unwrap()
    });
    // Where one file has an empty array, the other's elements have nothing to be compared with.
    let lacking = |from: &BTreeSet<String>, other: &BTreeSet<String>| {
        let comparable = |key: &&String| {
            key.rfind("[]")
                .is_none_or(|at| other.iter().any(|known| known.starts_with(&key[..at + 2])))
        };
        Vec::from_iter(from.difference(other).filter(comparable).cloned())
    };
    assert_eq!(lacking(&theirs, &ours), [""; 0]);
    let added = [
        ".buffer_records.kernel_dispatch[].timing str",
        ".buffer_records.ompt list",
        ".code_objects[].storage_file int",
    ];
    assert_eq!(lacking(&ours, &theirs), added);
}

#[test]
fn an_id_that_would_need_billions_of_placeholders_is_refused() {
    let kernel = Record::Dispatch(Dispatch {
        kernel: KernelId(u32::MAX),
        ..Dispatch::default()
    });
    let (folder, source) = source_of(&[&[kernel]]);
    let refused = json::write(&source, folder.path(), "p", &ExportOptions::default());
    assert!(matches!(
        refused,
        Err(ExportError::IdTooLarge { id: u32::MAX, .. })
    ));
    // With no definitions at all, it is still in the database's views.
    let paths = rocpd::write(&source, folder.path(), "p", &ExportOptions::default()).unwrap();
    let found = read_with_python("rocpd", &paths);
    assert_eq!(
        found,
        json!([["kernel_dispatch", "<unknown kernel 4294967295>", 0, 0]])
    );
}

#[test]
fn a_database_answers_through_its_views() {
    let (folder, source, _) = job(2);
    let paths = rocpd::write(&source, folder.path(), "p", &ExportOptions::default()).unwrap();
    let ask = |path: &PathBuf, sql: &[&str]| {
        read_with_python("sql", &[&[path.to_str().unwrap()], sql].concat())
    };
    let expected: [(&str, &[&str]); 9] = [
        (
            "select value from rocpd_metadata where tag = 'schema_version'",
            &["3"],
        ),
        (
            "select count(*) from sqlite_master, rocpd_metadata where type = 'table' and tag = 'uuid' and name glob 'rocpd_*' || value",
            &["21"],
        ),
        (
            "select environment from rocpd_info_process",
            &[r#"{"RANK":"0"}"#],
        ),
        (
            "select region, stream, queue, agent_abs_index, agent_log_index, agent_type_index, stack_id, grid_x from kernels where dispatch_id = 3",
            &["forward main Queue 1 5 1 0 6 128"],
        ),
        (
            "select name, total_calls, total_duration, round(percentage, 1) from top_kernels limit 1",
            &["forward 2 0.04 44.4"],
        ),
        ("select type, GpuTime, WallTime from busy", &["GPU 130 485"]),
        (
            "select type, name, value from region_args",
            &["size_t count 4096"],
        ),
        (
            "select stack_id, parent_stack_id from regions where name = 'store'",
            &["3 2"],
        ),
        (
            "select storage_type_str, memory_size from code_objects order by id",
            &["MEMORY 640", "FILE None"],
        ),
    ];
    assert_eq!(
        ask(&paths[0], &expected.map(|(sql, _)| sql)),
        json!(expected.map(|(_, rows)| rows))
    );
    let guid =
        ["select guid from processes where guid glob '????????-????-7???-[89ab]???-????????????'"];
    assert_ne!(ask(&paths[0], &guid), ask(&paths[1], &guid));
}

#[test]
fn agents_and_tracks_follow_the_options() {
    let (folder, source, _) = job(1);
    for (mode, label, index) in [
        (AgentIndex::Absolute, "Agent", 5),
        (AgentIndex::Relative, "Agent", 1),
        (AgentIndex::TypeRelative, "GPU", 0),
    ] {
        let options = with(|options| (options.agent_index, options.group_by_queue) = (mode, true));
        csv::write(&source, folder.path(), "p", &options).unwrap();
        let memory = read_to_string(folder.path().join("p_memory_allocation_trace.csv")).unwrap();
        let lines: Vec<_> = memory
            .lines()
            .map(|line| line.split(',').skip(2).take(3).collect::<String>())
            .collect();
        assert_eq!(
            lines[1],
            format!(r#""{label} {index}"100"0x0000000000007f00""#)
        );
        assert_eq!(lines[4], r#"""0"0x0000000000007f00""#);
        let timeline =
            read_to_string(chrome::write(&source, folder.path(), "p", &options).unwrap()).unwrap();
        assert!(
            timeline.contains(&format!("COMPUTE Agent [{index}] QUEUE [0] GPU"))
                && !timeline.contains("STREAM")
        );
    }
    let timeline = read_to_string(
        chrome::write(&source, folder.path(), "p", &ExportOptions::default()).unwrap(),
    )
    .unwrap();
    assert!(timeline.contains(r#""STREAM [\" 1 \"] main""#));
}

#[test]
fn statistics_are_plain_sums_of_what_finished() {
    let (folder, source, _) = job(1);
    csv::write(
        &source,
        folder.path(),
        "p",
        &with(|options| options.stats = true),
    )
    .unwrap();
    let file =
        |name: &str| read_to_string(folder.path().join(format!("p_{name}_stats.csv"))).unwrap();
    assert_eq!(
        file("domain"),
        r#""Name","Calls","TotalDurationNs","AverageNs","Percentage","MinNs","MaxNs","StdDev"
"MARKER_API",6,541,90.166667,50.28,0,295,109.791469
"OMPT",1,255,255.000000,23.70,255,255,0.00000000e+00
"KERNEL_DISPATCH",3,90,30.000000,8.36,15,40,13.228757
"RCCL_API",1,60,60.000000,5.58,60,60,0.00000000e+00
"MEMORY_COPY",2,55,27.500000,5.11,15,40,17.677670
"MEMORY_ALLOCATION",4,50,12.500000,4.65,10,20,5.000000
"HIP_API",1,10,10.000000,0.9294,10,10,0.00000000e+00
"SCRATCH_MEMORY",1,10,10.000000,0.9294,10,10,0.00000000e+00
"HSA_API",1,5,5.000000,0.4647,5,5,0.00000000e+00
"#
    );
    assert_eq!(
        file("marker_api").lines().nth(2),
        Some(r#""free",2,200,100.000000,36.97,100,100,0.00000000e+00"#)
    );
}

#[test]
fn summaries_come_in_order_in_their_unit() {
    let (folder, source, _) = job(1);
    let (mut tables, options) = (Tables::default(), ExportOptions::default());
    tables.groups = ["MEMORY_COPY|KERNEL.*", "HIP"]
        .map(|group| group.parse().unwrap())
        .into();
    (tables.overall, tables.unit) = (true, "usec".parse().unwrap());
    let shown = summary::render(&source, &options, &tables).unwrap();
    let titles: Vec<_> = shown
        .lines()
        .filter(|line| line.contains("SUMMARY"))
        .collect();
    assert_eq!(
        titles,
        [
            "    ROCPROFV3 KERNEL_DISPATCH + MEMORY_COPY SUMMARY:",
            "    ROCPROFV3 SUMMARY:"
        ]
    );
    let first = Vec::from_iter(shown.lines().nth(5).unwrap().split_whitespace()).join(" ");
    assert_eq!(
        first,
        "| forward | KERNEL_DISPATCH | 1 | 0.04 | 4.000e-02 | 27.586207 | 0.04 | 0.04 | 0.000e+00 |"
    );
    assert!(!shown.contains(['\u{1b}', '\r']));
    let paths = summary::write(&source, folder.path(), "p", "sum", &options, &tables).unwrap();
    assert_eq!(paths, [folder.path().join("p_sum.txt")]);
    assert_eq!(
        read_to_string(&paths[0]).unwrap(),
        shown.replace("\n    ", "\n")
    );
    assert!(
        "a)|(b"
            .parse::<summary::Group>()
            .unwrap_err()
            .contains("\nhelp: ")
    );
}

#[test]
fn rocprofs_tables_add_up_over_processes() {
    let (folder, source, _) = job(2);
    let paths =
        legacy::write(&source, folder.path(), "results", &ExportOptions::default()).unwrap();
    let endings = [
        "csv",
        "json",
        "stats.csv",
        "hip_stats.csv",
        "hsa_stats.csv",
        "copy_stats.csv",
        "db",
        "sysinfo.txt",
    ];
    assert_eq!(
        paths,
        endings.map(|ending| folder.path().join(format!("results.{ending}")))
    );
    let line = |file: usize, line| {
        read_to_string(&paths[file])
            .unwrap()
            .lines()
            .nth(line)
            .unwrap()
            .to_owned()
    };
    let times = [12, 25, 60, 60]
        .map(|time| (T + time).to_string())
        .join(",");
    assert_eq!(
        line(0, 1),
        format!(
            r#"0,"void ns::scale<float>(float*, int)",1,0,0,100,100,256,64,0,0,0,0,0,0,"0x0","0x0",{times},35"#
        )
    );
    assert_eq!(line(3, 1), r#""launch",2,20,10,100.0"#);
    assert_eq!(
        line(5, 1),
        r#""CopyHostToDevice",2,80,40,72.72727272727273"#
    );
    let counts = ["KERN", "OPS", "HIP", "HSA", "COPY", "rocTX"]
        .map(|table| format!("(select count(*) from {table})"));
    let queries = [
        paths[6].to_str().unwrap(),
        &format!("select {}", counts.join(", ")),
        "select distinct KernelName, DurationNs, grd from KERN where \"queue-index\" = 1",
    ];
    assert_eq!(
        read_with_python("sql", &queries),
        serde_json::json!([
            ["8 8 4 2 4 12"],
            [format!("{} 15 256", crate::job::AWKWARD)]
        ])
    );
    if let Some(sample) = sample("legacy/results.csv") {
        assert_eq!(
            read_to_string(sample).unwrap().lines().next(),
            Some(&*line(0, 0))
        );
    }
}

#[test]
fn an_archive_never_replaces_a_folder_of_other_files() {
    wavetap_devkit::system_program("otf2-print", "otf2-tools");
    let (folder, source, _) = job(1);
    let notes = folder.path().join("p_results/notes.def");
    std::fs::create_dir(notes.parent().unwrap()).unwrap();
    std::fs::write(&notes, "mine").unwrap();
    let refused = otf2::write(&source, folder.path(), "p", &ExportOptions::default());
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("holds other files")
    );
    assert_eq!(read_to_string(notes).unwrap(), "mine");
}
