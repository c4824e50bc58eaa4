//! CSV traces as upstream writes them, and as spreadsheets save them.

use wavetap_trace::*;

use crate::made::{AGENTS_CSV, CALLS_HEADER, KERNELS_CSV};
use crate::{assert_refused, gzip, import, open};

const KERNELS: [&str; 2] = [
    "0/41234 #2 1234567890123456-1234567890124457 scale(float*, int) agent 1 queue 2 stream 3 [1000, 2048, 1] [64, 1, 1]",
    "0/41234 #5 1234567890125001-1234567890125999 größe agent 1 queue 2 stream 0 [1048576, 1, 1] [256, 1, 1]",
];

/// The kernels' file as another program writes it, after `edit` has changed each row.
fn saved(delimiter: u8, edit: impl Fn(&mut Vec<String>)) -> String {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(KERNELS_CSV.as_bytes());
    let mut writer = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .from_writer(Vec::new());
    for row in reader.deserialize() {
        let mut row = row.unwrap();
        edit(&mut row);
        writer.write_record(row).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

fn with_numbers(delimiter: u8, group: &str, decimals: &str) -> String {
    saved(delimiter, |row| {
        for cell in row.iter_mut().filter(|cell| cell.parse::<u64>().is_ok()) {
            let groups = cell
                .as_bytes()
                .rchunks(3)
                .rev()
                .map(|digits| str::from_utf8(digits).unwrap());
            *cell = Vec::from_iter(groups).join(group) + decimals;
        }
    })
}

#[test]
fn what_a_spreadsheet_does_changes_nothing() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    let texts = [
        KERNELS_CSV.into(),
        KERNELS_CSV.trim_end().into(),
        KERNELS_CSV.replace('\n', "\r\n"),
        KERNELS_CSV.replace('\n', "\r"),
        KERNELS_CSV.replace('\n', "\n\n,,,\n"),
        KERNELS_CSV.replace('\n', ",,\n"),
        KERNELS_CSV.replace(",\"", ", \""),
        format!("\u{feff}{KERNELS_CSV}"),
        format!(
            "sep=,\nKernels, of \"Monday\n\n{KERNELS_CSV}{}",
            KERNELS_CSV.lines().next().unwrap()
        ),
        saved(b';', |_| ()),
        saved(b'\t', |row| row.reverse()),
        saved(b',', |row| row.insert(0, String::new())),
        saved(b',', |row| {
            if row[0] == "Kind" {
                row.iter_mut()
                    .for_each(|name| *name = name.to_uppercase().replace('_', " "));
            }
        }),
        KERNELS_CSV.replace("scale(float*, int)", " scale(float*,\u{a0}int)\u{a0}"),
        with_numbers(b',', ",", ""),
        with_numbers(b';', ".", ""),
        with_numbers(b';', ".", ",00"),
        with_numbers(b';', "\u{202f}", ""),
        with_numbers(b',', "", ".000"),
        KERNELS_CSV.replace("1234567890123456", "1.234567890123456E+15"),
    ];
    let others = [
        gzip(KERNELS_CSV),
        utf16(&format!("\u{feff}{KERNELS_CSV}"), u16::to_le_bytes),
        utf16(KERNELS_CSV, u16::to_be_bytes),
        KERNELS_CSV.chars().map(|c| c as u8).collect(),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain(others) {
        let (shown, trace) = (String::from_utf8_lossy(&content), import(&content));
        assert_eq!(trace.events(), KERNELS, "{shown}");
        assert_eq!(trace.notes(), [""; 0], "{shown}");
    }
}

#[test]
fn what_loses_facts_is_refused_with_line_value_and_cause() {
    let changed = |from: &str, to: &str| KERNELS_CSV.replace(from, to);
    assert_refused(
        changed("1234567890125001", "1.2E+15"),
        r#"line 3: Start_Timestamp is "1.2E+15", which a spreadsheet has rounded"#,
    );
    assert_refused(
        changed("1234567890125001", ""),
        "line 3: Start_Timestamp is empty",
    );
    assert_refused(
        changed("2048", "20.48"),
        r#"line 2: Grid_Size_Y is "20.48""#,
    );
    assert_refused(changed("1000", "1.000"), "may be thousands or decimals");
    assert_refused(changed("größe", "#NAME?"), "ran the name as a formula");
    assert_refused(changed("Agent 1", "first"), "names no agent");
    assert_refused(
        changed("End_Timestamp", "End"),
        "line 1: the header has no column End_Timestamp",
    );
    assert_refused(
        changed("Kernel_Name", "x"),
        "no column that says what the rows are",
    );
    assert_refused(
        format!("{CALLS_HEADER}\nHIP_RUNTIME_API,,1,1,1,2,3\n"),
        "line 2: Function is empty",
    );
    assert_refused(changed("Stream_Id", "queue id"), "two columns named");
    assert_refused(changed("int)\"", "int)"), "line 2: a quote is never closed");
    assert_refused(
        &KERNELS_CSV[..KERNELS_CSV.len() - 20],
        "line 3: the header has 17 cells",
    );
    assert_refused(
        changed("größe", &"x".repeat(5 << 20)),
        "a row of more than 4 MiB (line 3)",
    );
}

#[test]
fn times_cut_to_fifteen_digits_and_unknown_columns_get_notes() {
    let cut = saved(b',', |row| {
        row.push("Remark".into());
        for time in row[9..11].iter_mut().filter(|cell| cell.starts_with('1')) {
            time.replace_range(15.., "0");
        }
    });
    let notes = import(cut.repeat(2)).notes().join("\n");
    assert!(notes.contains("a spreadsheet keeps 15 digits"), "{notes}");
    assert!(notes.contains("cells of column \"Remark\" (4)"), "{notes}");
}

#[test]
fn names_are_read_with_their_quotes_escaped_or_not() {
    let names = [
        "say \"hi\", twice",
        "\"",
        "a\",\"b",
        "{\"k\": \"\"}",
        "two\n\nlines",
        "it \"goes\"\non",
        " x ",
        "'tis",
        "a\r\nb",
    ];
    for escape in ["\"", "\"\""] {
        let mut file = format!("{CALLS_HEADER}\n");
        for (id, name) in (1..).zip(names) {
            file += &format!(
                "\"MARKER_CORE_API\",\"{}\",7,7,{id},{id},{id}\n",
                name.replace('"', escape)
            );
        }
        let spans = import(file)
            .records
            .into_iter()
            .filter_map(|record| match record {
                Record::Span(span) => Some(span.name),
                _ => None,
            });
        assert_eq!(Vec::from_iter(spans), names);
    }
}

#[test]
fn a_folder_is_one_trace_with_a_process_for_each_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let message = open(folder.path()).unwrap_err().to_string();
    assert!(message.contains("a folder with no CSV trace"), "{message}");
    let copies = "Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n\
        MEMORY_COPY_HOST_TO_DEVICE,CPU 0,GPU 0,3,30,40\n";
    std::fs::create_dir(folder.path().join("node")).unwrap();
    for (name, content) in [
        ("node/out_memory_copy_trace.csv", copies),
        ("node/out_agent_info.csv", AGENTS_CSV),
        (
            "node/out_hip_api_trace.csv",
            &format!("{CALLS_HEADER}\nHIP_RUNTIME_API,hipMemcpy,7,8,3,20,50\n"),
        ),
        (
            "node/out_counter_collection.csv",
            "Kernel_Name,Counter_Name,Counter_Value\nk,A,1.5\n",
        ),
        ("node/out_kernel_stats.csv", "Name,Calls,TotalDurationNs\n"),
        ("node/99_kernel_trace.csv", KERNELS_CSV),
        ("notes.txt", "hello"),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let trace = open(folder.path()).unwrap();
    let own = [
        "7/8 #3 20-50 hipMemcpy()",
        "7/8 #3 30-40 HostToDevice 0>1 0 bytes",
    ]
    .map(String::from);
    assert_eq!(
        trace.events(),
        [own, KERNELS.map(|line| line.replacen('0', "99", 1))].concat()
    );
    assert_eq!(
        trace.notes()[..3],
        [
            "not imported: counter values (1)",
            "not imported: files of statistics (1)",
            "not imported: files that are not traces (1)",
        ]
    );
}

/// There are more of them than the sorts and the spill hold in memory.
#[test]
fn calls_come_out_in_the_order_of_their_ends() {
    const CALLS: u64 = 160_000;
    let mut file = format!("{CALLS_HEADER}\n");
    for id in 1..=CALLS {
        let end = id * 7919 % CALLS;
        file += &format!("MARKER_CORE_API,range number {end},1,1,{id},0,{end}\n");
    }
    let mut ends = 0..CALLS;
    for record in import(file).records {
        if let Record::Span(span) = record {
            assert_eq!(Some(span.call.end), ends.next());
            assert_eq!(span.name, format!("range number {}", span.call.end));
        }
    }
    assert_eq!(ends.next(), None);
}
