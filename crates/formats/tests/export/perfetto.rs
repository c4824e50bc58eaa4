use wavetap_formats::pftrace;

use crate::*;

const COUNTS: &str = "select (select count(*) from slice), (select count(*) from flow)";
const ARROWS: &str = "from flow join slice a on a.id = slice_out join slice b on b.id = slice_in";

/// Asks Perfetto's engine, and compares each row with its cells joined by spaces.
#[track_caller]
fn assert_answers(source: &Source, expected: &[(&str, &[&str])]) {
    let folder = tempfile::tempdir().unwrap();
    let path = pftrace::write(source, folder.path(), "p", &Default::default()).unwrap();
    assert_eq!(path, folder.path().join("p_results.pftrace"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    let queries: Vec<_> = expected.iter().map(|&(sql, _)| sql).collect();
    let answers = wavetap_devkit::perfetto::query(&path, &queries);
    for (rows, (sql, expected)) in answers.iter().zip(expected) {
        let rows: Vec<_> = rows.iter().map(|cells| cells.join(" ")).collect();
        assert_eq!(rows, *expected, "{sql}");
    }
}

#[test]
fn slices_have_their_tracks_and_annotations() {
    let slices = "select ts % 1000000, dur, depth, category, s.name, coalesce(thread.name, t.name) \
        from slice s join track t on t.id = track_id left join thread_track tt on tt.id = t.id \
        left join thread using (utid) order by ts";
    let annotations = |time| {
        format!(
            "select group_concat(substr(key, 7) || '=' || display_value, ' ') from (select * from \
             slice join args using (arg_set_id) where ts % 1000000 = {time} \
             and key like 'debug.%' order by key)"
        )
    };
    assert_answers(
        &Source::open(&fixture()).unwrap(),
        &[
            (
                slices,
                &[
                    "500 9000 0 marker_api step THREAD 4243 RANGES",
                    "1000 1500 0 hip_api hipLaunchKernel worker",
                    "1200 100 1 hsa_api hsa_signal_store_screlease worker",
                    "1400 100 0 scratch_memory SCRATCH_MEMORY_ALLOC THREAD 4243 MEMORY",
                    "2000 4000 0 kernel_dispatch scale(float*, int) STREAM [\" 2 \"] ",
                    "3000 6000 0 hip_api hipMemcpy worker",
                    "6000 2000 0 memory_copy MEMORY_COPY_DEVICE_TO_HOST STREAM [\" 2 \"] ",
                    "9100 0 0 kernel_dispatch scale(float*, int) STREAM [\" 2 \"] ",
                    "9150 850 0 hip_api hipLaunchKernel worker",
                    "9200 0 0 kernel_dispatch scale(float*, int) STREAM [\" 2 \"] ",
                ],
            ),
            (
                &format!("select a.name, b.name {ARROWS} order by a.ts"),
                &[
                    "hipLaunchKernel scale(float*, int)",
                    "hipMemcpy MEMORY_COPY_DEVICE_TO_HOST",
                    "hipLaunchKernel scale(float*, int)",
                ],
            ),
            (
                &annotations(1000),
                &[
                    "ancestor_id=0 begin_ns=86400000001000 corr_id=1 delta_ns=1500 \
                end_ns=86400000002500 kind=21 operation=0 stream_ID=2 tid=4243",
                ],
            ),
            (
                &annotations(2000),
                &[
                    "Accum_VGPR_Count=4 LDS_Block_Size=1024 SGPR_Count=16 Scratch_Size=24 \
                VGPR_Count=12 agent=Agent-1 agent_name=left agent_type=GPU begin_ns=86400000002000 \
                corr_id=1 delta_ns=4000 device=0 dispatch_id=1 end_ns=86400000006000 \
                graph_exec_id=6 graph_node_id=7 grid_size=30720 kernel_id=1 kind=11 \
                lds_bytes=1624 queue=2 span_id=4 stream_ID=2 tid=4243 workgroup_size=128",
                ],
            ),
            (
                &annotations(6000),
                &[
                    "begin_ns=86400000006000 copy_bytes=50000 corr_id=3 delta_ns=2000 \
                dispatch_id=2 dst_agent=0 end_ns=86400000008000 graph_exec_id=6 graph_node_id=7 \
                kind=10 operation=3 span_id=4 src_agent=1 stream_ID=2 tid=4243",
                ],
            ),
            (
                &annotations(3000),
                &[
                    "ancestor_id=0 arg_dst=0x7f00 arg_extent={4, 2, 1} arg_return=-1 arg_scale=1.5 \
                arg_wait=true begin_ns=86400000003000 corr_id=3 delta_ns=6000 end_ns=86400000009000 \
                kind=21 operation=7 stream_ID=2 tid=4243",
                ],
            ),
            (
                "select name, ts % 1000000, cast(value as int) from counter join counter_track t on t.id = track_id order by ts",
                &[
                    "SCRATCH MEMORY on Agent [1] (GPU) 1500 8589934592",
                    "COPY BYTES to Agent [0] (UNK) 6000 50000",
                    "COPY BYTES to Agent [0] (UNK) 8000 0",
                ],
            ),
            (
                "select extract_arg(arg_set_id, 'debug.timing') from slice where dur = 0 order by ts",
                &["untimed", "unfinished"],
            ),
            (
                "select pid, name, display_value from process join args using (arg_set_id) \
                where key like '%label%'",
                &["4242 ./app GPU times are simulated"],
            ),
        ],
    );
}

#[test]
fn calls_nest_even_when_their_times_are_equal() {
    let mut records = vec![
        process(0, 100),
        // Three calls that begin together, and two that end together.
        call(STORE, [3, 1], [10, 12]),
        call(ASYNC_COPY, [2, 1], [10, 15]),
        call(STORE, [4, 1], [15, 20]),
        call(LAUNCH, [1, 0], [10, 20]),
        // Each begins as the last one ends.
        call(REGISTER, [5, 0], [20, 20]),
        call(REGISTER, [6, 0], [20, 30]),
        // Their outermost call was not traced.
        call(STORE, [9, 7], [30, 31]),
        call(ASYNC_COPY, [8, 7], [30, 40]),
    ];
    // More inner calls than are held back.
    records.extend((0..3000).map(|n| call(STORE, [11 + n, 10], [100 + n, 101 + n])));
    records.push(call(LAUNCH, [10, 0], [100, 3100]));
    assert_answers(
        &source_of(&[&records]).1,
        &[
            (COUNTS, &["3009 0"]),
            (
                "select name, ts, dur, depth from slice where ts < 100 order by ts, depth, dur",
                &[
                    "launch 10 10 0",
                    "async_copy 10 5 1",
                    "store 10 2 2",
                    "store 15 5 1",
                    "register 20 0 0",
                    "register 20 10 0",
                    "async_copy 30 10 0",
                    "store 30 1 1",
                ],
            ),
            (
                "select name, dur, depth, count(*) from slice where ts >= 100 group by 1, 2, 3",
                &["launch 3000 0 1", "store 1 1 3000"],
            ),
        ],
    );
}

#[test]
fn each_kernel_has_an_arrow_from_its_own_call_in_any_order() {
    let node = |launch: u64, n: u64| {
        let start = launch * 10_000 + 500 + n * 10;
        dispatch(launch, (n % 3) as u32, [start, start + 10])
    };
    let nodes =
        |launch, range: std::ops::Range<u64>| Vec::from_iter(range.rev().map(|n| node(launch, n)));
    let (_folder, source) = source_of(&[
        &[process(0, 100), kernel("node")],
        &nodes(1, 0..300),
        &nodes(3, 100..200),
        &[
            call(STORE, [2, 1], [10_000, 10_100]),
            call(LAUNCH, [1, 0], [10_000, 10_100]),
            call(LAUNCH, [3, 0], [30_000, 30_100]),
            call(LAUNCH, [5, 0], [50_000, 50_100]),
            call(LAUNCH, [6, 0], [60_000, 60_100]),
        ],
        &nodes(3, 0..100),
        // With no call seen, with a call that was not traced, and seeming to start before their call.
        &[
            node(0, 0),
            node(4, 0),
            dispatch(6, 7, [59_000, 59_050]),
            dispatch(6, 8, [60_000, 60_005]),
        ],
    ]);
    let argument = |slice, name| format!("extract_arg({slice}.arg_set_id, 'debug.{name}')");
    let (from, to) = (argument("a", "corr_id"), argument("b", "corr_id"));
    let measured = argument("b", "begin_ns");
    assert_answers(
        &source,
        &[
            (COUNTS, &["509 502"]),
            (
                &format!(
                    "select a.name, {from}, b.name, {to}, count(distinct b.id) {ARROWS} group by 1, 2, 3, 4"
                ),
                &[
                    "launch 1 node 1 300",
                    "launch 3 node 3 200",
                    "launch 6 node 6 2",
                ],
            ),
            (
                &format!("select b.ts, b.dur, {measured} {ARROWS} where {from} = 6 order by 3"),
                &["60001 50 59000", "60001 5 60000"],
            ),
        ],
    );
}

#[test]
fn overlapping_work_keeps_every_slice_as_measured() {
    let name = "a\"b,\n\u{1b}[2Jé";
    let mut records = vec![process(0, 100), kernel(name)];
    let overlapping = [[100, 200], [180, 300], [180, 300], [190, 195], [290, 400]];
    records.extend(overlapping.map(|times| dispatch(0, 1, times)));
    // Work that only touches needs no second track, though it comes in reverse.
    records.extend(
        (1..=50)
            .rev()
            .map(|n| dispatch(0, 2, [n * 10, n * 10 + 10])),
    );
    let stream = |id| format!("from slice where extract_arg(arg_set_id, 'debug.stream_ID') = {id}");
    assert_answers(
        &source_of(&[&records]).1,
        &[
            (COUNTS, &["55 0"]),
            ("select distinct name from slice", &[name]),
            (
                &format!("select ts, ts + dur {} order by ts", stream(1)),
                &["100 200", "180 300", "180 300", "190 195", "290 400"],
            ),
            (
                &format!(
                    "select count(distinct track_id), min(dur), max(dur), max(depth) {}",
                    stream(2)
                ),
                &["1 10 10 0"],
            ),
        ],
    );
}

#[test]
fn processes_stay_apart_though_they_share_ids() {
    // Process 1 is process 0 after `exec`. Process 2 runs meanwhile, with the same thread id.
    let mut records = vec![
        process(0, 100),
        process(1, 100),
        process(2, 200),
        process(3, 300),
    ];
    for (key, start) in [(0, 1000), (1, 2000), (2, 1005)] {
        records.push(in_process(key, call(LAUNCH, [1, 0], [start, start + 10])));
        records.push(in_process(key, dispatch(1, 0, [start + 20, start + 30])));
    }
    let owners = format!(
        "select a.ts, a.dur, b.ts, p.name, q.name, q.pid {ARROWS} \
         join thread_track t on t.id = a.track_id join thread using (utid) \
         join process p on p.upid = thread.upid \
         join process_track s on s.id = b.track_id join process q on q.upid = s.upid order by a.ts"
    );
    assert_answers(
        &source_of(&[&records]).1,
        &[
            (COUNTS, &["6 3"]),
            (
                &owners,
                &[
                    "1000 10 1020 program0 program0 100",
                    "1005 10 1025 program2 program2 200",
                    "2000 10 2020 program1 program1 100",
                ],
            ),
        ],
    );
}

#[test]
fn a_trace_without_events_gives_an_empty_timeline() {
    assert_answers(&source_of(&[&[]]).1, &[(COUNTS, &["0 0"])]);
}
