//! rocprofv3's JSON and rocprof's.

use wavetap_trace::*;

use crate::{assert_refused, gzip, import, made};

#[test]
fn every_kind_is_read_and_the_rest_is_counted() {
    let trace = import(made::json(&made::process()));
    assert_eq!(trace.events(), made::EVENTS);
    assert_eq!(
        trace.notes(),
        [
            "not imported: PC samples (1)",
            "not imported: dispatches' counter values (2)",
            "not imported: records of kind \"kfd\" (3)",
        ]
    );
    let known = trace.summary.definitions();
    assert_eq!(known.recording().unwrap().host, "node7");
    assert_eq!(trace.summary.duration(), Some(950));
    let gpu = trace.summary.gpus()[0];
    let properties = ["cu_count", "grid_max_dim_y", "fw_version"].map(|name| gpu.properties[name]);
    assert_eq!((gpu.node, properties), (5, [304, 8, 1027]));
    let objects: Vec<_> = known
        .code_objects()
        .map(|it| (it.id, it.agent.0, it.load_delta))
        .collect();
    assert_eq!(objects, [(1, 1, -8)]);
    let origin = trace.dispatches().next().unwrap().origin;
    assert_eq!(
        known.function_name(origin.function.unwrap()),
        "hipLaunchKernel"
    );
    assert_eq!(origin.submitted, 110);
}

#[test]
fn the_order_of_keys_and_gzip_change_nothing() {
    let mut members = made::process();
    let expected = import(made::json(&members)).records;
    for _ in 0..2 {
        for _ in 0..members.len() {
            members.rotate_left(1);
            assert_eq!(import(made::json(&members)).records, expected);
        }
        members.reverse();
    }
    let document = made::json(&members);
    let (first, second) = document.split_at(100);
    assert_eq!(
        import([gzip(first), gzip(second)].concat()).records,
        expected
    );
}

#[test]
fn the_name_that_the_file_shows_is_kept() {
    let trace = import(made::json(&made::process()).replace("scale(float*, int)", "scale"));
    assert_eq!(trace.summary.kernels()[1].key, "scale");
}

#[test]
fn rocprofs_chrome_trace_is_read() {
    let trace = import(made::LEGACY_JSON);
    assert_eq!(
        trace.events(),
        [
            "8/9 #0 160-190 k agent 1 queue 1 stream 1 [0, 1, 1] [0, 1, 1]",
            "8/9 #0 200-210 DeviceToHost 1>0 0 bytes",
            "8/9 #1 100-150 hipLaunchKernel(kernel=void k<1>(int), numBlocks={3, 2, 1}, args=0x7f00, stream=1)",
            "8/9 #2 90-220 roctxProcessRangeA() step",
        ]
    );
    assert!(trace.notes().concat().contains("no sizes for copies"));
    let gpu = trace
        .summary
        .definitions()
        .agent(ProcessKey(0), AgentId(1))
        .unwrap();
    assert_eq!(
        (&*gpu.name, gpu.properties["wave_front_size"]),
        ("gfx90a", 64)
    );
}

#[test]
fn damage_is_named() {
    let whole = made::json(&made::process());
    for end in (1..whole.len()).step_by(37) {
        assert_refused(&whole[..end], "cut short");
    }
    let packed = gzip(&whole);
    assert_refused(&packed[..packed.len() - 4], "gzip data is cut short");
    assert_refused(whole.repeat(2), "more follows the end");
    assert_refused(
        whole.replace(":160", ":1.2e18"),
        "a whole number with all its digits",
    );
    assert_refused(
        whole.replace("\"start_timestamp\"", "\"x\""),
        "no \"start_timestamp\"",
    );
    assert_refused(whole.replace("\"strings\"", "\"x\""), "does not name kind");
}

#[test]
fn limits_are_enforced() {
    let whole = made::json(&made::process());
    assert_refused(
        format!("{{\"a\":{}", "[".repeat(100_000)),
        "64 levels of nesting",
    );
    assert_refused(
        whole.replace("node7", &"n".repeat(5 << 20)),
        "a record of more than 4 MiB",
    );
    assert_refused(
        whole.replace("renamed", &"n".repeat(2 << 20)),
        "a name of more than 1 MiB",
    );
    assert_refused(
        whole.replace("done", &"n".repeat(300_000)),
        "a marker of more than 256 KiB",
    );
    // 4 GiB of spaces.
    let bomb = [gzip("{"), gzip(vec![b' '; 1 << 20]).repeat(4096)].concat();
    assert_refused(bomb, "unpacks to over 500 times its size");
    let sparse = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&sparse, &whole).unwrap();
    sparse.as_file().set_len(257 << 30).unwrap();
    let message = crate::open(sparse.path()).unwrap_err().to_string();
    assert!(message.contains("more than 256 GiB"), "{message}");
}
