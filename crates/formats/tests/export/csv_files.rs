use std::collections::BTreeMap;

use wavetap_formats::csv;

use crate::*;

/// The contents of each file, by name.
fn exported(source: &Source) -> BTreeMap<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let paths = csv::write(source, folder.path(), "p", &Default::default()).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), paths.len());
    let name = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
    paths
        .iter()
        .map(|path| (name(path), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn column(file: &str, name: &str) -> Vec<String> {
    let rows = ::csv::Reader::from_reader(file.as_bytes()).into_deserialize();
    rows.map(|row: Result<BTreeMap<String, String>, _>| row.unwrap()[name].clone())
        .collect()
}

#[test]
fn every_value_is_in_its_column() {
    let files = exported(&Source::open(&fixture()).unwrap());
    assert_eq!(files.len(), 7);
    let rows = |name: &str| files[name].split_once('\n').unwrap().1;
    assert_eq!(
        rows("p_kernel_trace.csv"),
        r#""KERNEL_DISPATCH","Agent 1",3,2,4243,1,1,"scale(float*, int)",1,86400000002000,86400000006000,1024,24,12,4,16,64,2,1,1024,6,5
"KERNEL_DISPATCH","Agent 1",3,2,4243,2,1,"scale(float*, int)",0,86400000009100,86400000009100,1024,24,12,4,16,64,2,1,1024,6,5
"KERNEL_DISPATCH","Agent 1",3,2,4243,3,1,"scale(float*, int)",9,86400000009200,86400000009200,1024,24,12,4,16,64,2,1,1024,6,5
"#
    );
    assert_eq!(
        rows("p_hip_api_trace.csv"),
        r#""HIP_RUNTIME_API_EXT","hipLaunchKernel",4242,4243,1,86400000001000,86400000002500
"HIP_RUNTIME_API_EXT","hipMemcpy",4242,4243,3,86400000003000,86400000009000
"HIP_RUNTIME_API_EXT","hipLaunchKernel",4242,4243,9,86400000009150,86400000010000
"#
    );
    assert_eq!(
        rows("p_hsa_api_trace.csv"),
        r#""HSA_CORE_API","hsa_signal_store_screlease",4242,4243,2,86400000001200,86400000001300
"#
    );
    assert_eq!(
        rows("p_memory_copy_trace.csv"),
        r#""MEMORY_COPY","MEMORY_COPY_DEVICE_TO_HOST",2,"Agent 1","Agent 0",3,86400000006000,86400000008000
"#
    );
    assert_eq!(
        rows("p_marker_api_trace.csv"),
        "\"MARKER_CORE_RANGE_API\",\"step\",4242,4243,4,86400000000500,86400000009500\n"
    );
    assert_eq!(
        rows("p_scratch_memory_trace.csv"),
        r#""SCRATCH_MEMORY","SCRATCH_MEMORY_ALLOC","Agent 1",3,4243,2,86400000001400,86400000001500,8589934592
"#
    );
    for (name, value) in [
        ("Node_Id", "2"),
        ("Logical_Node_Id", "1"),
        ("Agent_Type", "GPU"),
        ("Cu_Count", "304"),
        ("Hive_Id", "18446744073709551615"),
        ("Simd_Count", "0"),
        ("Name", "gfx942"),
        ("Vendor_Name", "AMD"),
        ("Product_Name", "Virtual GPU (simulated)"),
        ("Model_Name", "virtual"),
    ] {
        assert_eq!(column(&files["p_agent_info.csv"], name), [value], "{name}");
    }
}

#[test]
fn headers_are_those_of_real_rocprofv3_files() {
    let files = exported(&job::job(1).1);
    for (ours, theirs) in [
        ("p_kernel_trace.csv", "kernel_trace.csv"),
        ("p_hip_api_trace.csv", "hip_trace.csv"),
        ("p_hsa_api_trace.csv", "hsa_core_api_trace.csv"),
        ("p_memory_copy_trace.csv", "memory_copy_trace.csv"),
        ("p_marker_api_trace.csv", "marker_api_trace.csv"),
        ("p_rccl_api_trace.csv", "hip_trace.csv"),
        (
            "p_memory_allocation_trace.csv",
            "memory_allocation_trace.csv",
        ),
        ("p_agent_info.csv", "lds_conflict_agent_info.csv"),
    ] {
        let Some(path) = sample(&format!("v3/{theirs}")) else {
            return;
        };
        let sample = std::fs::read_to_string(path).unwrap();
        assert_eq!(files[ours].lines().next(), sample.lines().next());
    }
}

#[test]
fn any_name_stays_text() {
    let awkward = "\"a\", \"\"b\r\n\u{1b}[2J\u{fffd}\"";
    for (symbol, cell) in [(awkward, awkward), ("=1+1", "'=1+1"), ("", "")] {
        let (_folder, source) = source_of(&[&[kernel(symbol), dispatch(1, 0, [1, 2])]]);
        assert_eq!(
            column(&exported(&source)["p_kernel_trace.csv"], "Kernel_Name"),
            [cell]
        );
    }
}

#[test]
fn every_call_has_a_file_whatever_its_domain() {
    let functions = [LAUNCH, REGISTER, STORE, ASYNC_COPY, FunctionId(99)];
    let (_folder, source) = source_of(&[&functions.map(|id| call(id, [1, 0], [1, 2]))]);
    let files = exported(&source);
    let domains: Vec<_> = files
        .iter()
        .map(|(name, file)| format!("{name} {}", column(file, "Domain").join(" ")))
        .collect();
    let expected = [
        "p_hip_api_trace.csv HIP_RUNTIME_API_EXT HIP_COMPILER_API_EXT",
        "p_hsa_api_trace.csv HSA_CORE_API HSA_AMD_EXT_API",
        "p_other_api_trace.csv NONE",
    ];
    assert_eq!(domains, expected);
}

#[test]
fn only_processes_with_events_have_files_and_each_has_its_own() {
    let processes = [
        process(0, 10),
        process(1, 20),
        process(2, 20),
        process(3, 30),
    ];
    let event = |key, id| in_process(key, call(LAUNCH, [id, 0], [1, 2]));

    let (_folder, source) = source_of(&[&processes]);
    assert!(exported(&source).is_empty());
    let (_folder, source) = source_of(&[&processes, &[event(2, 1)]]);
    assert_eq!(
        Vec::from_iter(exported(&source).keys()),
        ["p_hip_api_trace.csv"]
    );

    // Enough rows to be appended in several steps.
    let events: Vec<_> = (0..60_000).map(|id| event(1 + id as u32 % 3, id)).collect();
    let (_folder, source) = source_of(&[&processes, &events]);
    let files = exported(&source);
    assert_eq!(files.len(), 3);
    for (first, prefix) in ["p_20", "p_20-2", "p_30"].into_iter().enumerate() {
        let ids = column(
            &files[&format!("{prefix}_hip_api_trace.csv")],
            "Correlation_Id",
        );
        assert!(
            ids.into_iter()
                .eq((first..60_000).step_by(3).map(|id| id.to_string()))
        );
    }
}

#[test]
fn a_trace_that_grows_is_exported_as_it_was_first_seen() {
    let (folder, source) = source_of(&[&[call(LAUNCH, [1, 0], [1, 2])]]);
    let (longer, _) = source_of(&[&[call(LAUNCH, [1, 0], [1, 2])], &[dispatch(1, 0, [3, 4])]]);
    let [longer, path] = [&longer, &folder].map(|folder| folder.path().join("trace.wavetap"));
    std::fs::copy(longer, path).unwrap();
    assert_eq!(
        Vec::from_iter(exported(&source).keys()),
        ["p_hip_api_trace.csv"]
    );
}
