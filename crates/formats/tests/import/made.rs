//! Small traces in upstream's layouts.

use serde_json::{Value, json};

pub const KERNELS_CSV: &str = r#""Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 1",2,3,41234,1,7,"scale(float*, int)",2,1234567890123456,1234567890124457,64,1,1,1000,2048,1
"KERNEL_DISPATCH","Agent 1",2,0,41234,2,8,"größe",5,1234567890125001,1234567890125999,256,1,1,1048576,1,1
"#;

pub const CALLS_HEADER: &str = r#""Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp""#;

pub const AGENTS_CSV: &str = r#""Node_Id","Logical_Node_Id","Agent_Type","Cu_Count","Name"
0,0,"CPU",8,"a processor"
5,1,"GPU",304,"gfx942"
"#;

pub const LEGACY_JSON: &str = r#"{ "traceEvents":[{}
,{"args":{"name":"CPU HIP API"},"ph":"M","pid":2,"name":"process_name"}
,{"ph":"X","name":"hipLaunchKernel","pid":"2","tid":"9","args":{"BeginNs":"100","EndNs":"150","pid":"8","tid":"9",
  "args":"( kernel(void k<1>(int)) numBlocks({z(1) y(2) x(3}) args(0x7f00) stream(1))"}}
,{"ph":"X","name":"k","pid":"7","tid":"1","args":{"BeginNs":"160","EndNs":"190","dev-id":"1","queue-id":"0","pid":"8","tid":"9","stream-id":"1"}}
,{"ph":"X","name":"CopyDeviceToHost","pid":"1","args":{"BeginNs":"200","EndNs":"210","dev-id":"1","pid":"8","tid":"9"}}
,{"ph":"X","name":"step","pid":"0","args":{"BeginNs":"90","EndNs":"220","pid":"8","tid":"9"}}
,{"ts":0,"ph":"s","id":0,"pid":2},{"ts":0,"ph":"t","id":0,"pid":7}
],"otherData":{"Agent2.Name":"gfx90a","Agent2.Node":"1","Agent2.DeviceType":"GPU","Agent2.WavefrontSize":"64(0x40)"}}"#;

/// What [`process`] and [`rocpd`] hold.
pub const EVENTS: [&str; 8] = [
    "40/41 #1 100-900 roctxThreadRangeA() step \"one\"",
    "40/41 #2 110-150 hipLaunchKernel(grid={8, 2, 1}, kind=HostToDevice, args=0x7f00)",
    "40/41 #2 160-190 scale(float*, int) agent 1 queue 2 stream 3 [512, 2, 1] [64, 1, 1]",
    "40/41 #3 200-260 renamed agent 1 queue 2 stream 3 [512, 2, 1] [64, 1, 1]",
    "40/41 #4 300-340 HostToDevice 0>1 4096 bytes",
    "40/41 #5 400-410 VirtualAllocate Some(1) 64 bytes at 0xff00",
    "40/41 #6 500-510 ScratchReclaim Some(1) 128 bytes at 0x0",
    "40/41 #7 600-600 roctxMarkA() done",
];

/// The members of a process's object, in upstream's order. Kinds have numbers of their own.
pub fn process() -> Vec<(&'static str, Value)> {
    let record = |kind, operation, id, [start, end]: [u64; 2], mut own: Value| {
        own["kind"] = json!(kind);
        own["operation"] = json!(operation);
        own["thread_id"] = json!(41);
        own["correlation_id"] = json!({"internal": id, "external": if id == 3 { 9 } else { 0 }});
        (own["start_timestamp"], own["end_timestamp"]) = (json!(start), json!(end));
        own
    };
    let gpu = json!({"handle": 701});
    let dispatch = json!({"stream_id": {"handle": 3}, "dispatch_info": {
        "agent_id": gpu, "queue_id": {"handle": 2}, "kernel_id": 1,
        "grid_size": {"x": 512, "y": 2, "z": 1}, "workgroup_size": {"x": 64, "y": 1, "z": 1}}});
    let arguments = json!({"args": [
        {"type": "dim3", "name": "grid", "value": "{z=1, y=2, x=8}"},
        {"type": "hipMemcpyKind", "name": "kind", "value": "HostToDevice"},
        {"type": "void**", "name": "args", "value": "0x7f00"}]});
    let kinds = [
        ("KERNEL_DISPATCH", &["KERNEL_DISPATCH_COMPLETE"][..]),
        ("HIP_RUNTIME_API_EXT", &["hipFree", "hipLaunchKernel"]),
        (
            "MARKER_CORE_RANGE_API",
            &["roctxMarkA", "roctxThreadRangeA"],
        ),
        ("MEMORY_COPY", &["MEMORY_COPY_HOST_TO_DEVICE"]),
        ("MEMORY_ALLOCATION", &["MEMORY_ALLOCATION_VMEM_ALLOCATE"]),
        ("SCRATCH_MEMORY", &["SCRATCH_MEMORY_ASYNC_RECLAIM"]),
    ];
    vec![
        (
            "metadata",
            json!({"node": {"hostname": "node7"}, "pid": 40, "init_time": 50, "fini_time": 1000, "command": ["app", "-n"]}),
        ),
        (
            "agents",
            json!([
            {"id": {"handle": 700}, "type": 1, "node_id": 0, "logical_node_id": 0},
            {"id": gpu, "type": 2, "node_id": 5, "logical_node_id": 1, "name": "gfx942", "cu_count": 304,
                "grid_max_dim": {"x": 9, "y": 8, "z": 7}, "fw_version": {"uCode": 3, "Major": 1}}]),
        ),
        (
            "strings",
            json!({
            "buffer_records": kinds.map(|(kind, operations)| json!({"kind": kind, "operations": operations})),
            "marker_api": [{"key": 7, "value": "done"}, {"key": 1, "value": "step \"one\""}],
            "correlation_id": {"external": [{"key": 9, "value": "renamed"}]}}),
        ),
        (
            "code_objects",
            json!([{"code_object_id": 0}, {"code_object_id": 1, "agent_id": gpu, "uri": "file://app", "load_delta": -8}]),
        ),
        (
            "kernel_symbols",
            json!([{"kernel_id": 0, "kernel_name": ""},
            {"kernel_id": 1, "code_object_id": 1, "kernel_name": "_Z5scalePfi.kd", "formatted_kernel_name": "scale(float*, int)"}]),
        ),
        ("callback_records", json!({"counter_collection": [{}, {}]})),
        (
            "buffer_records",
            json!({
            "kernel_dispatch": [record(0, 0, 2, [160, 190], dispatch.clone()), record(0, 0, 3, [200, 260], dispatch)],
            "hip_api": [record(1, 1, 2, [110, 150], arguments)],
            "marker_api": [record(2, 1, 1, [100, 900], json!({})), record(2, 0, 7, [600, 600], json!({}))],
            "memory_copy": [record(3, 0, 4, [300, 340], json!({"src_agent_id": {"handle": 700}, "dst_agent_id": gpu, "bytes": 4096}))],
            "memory_allocation": [record(4, 0, 5, [400, 410], json!({"agent_id": gpu, "address": "0x000000000000ff00", "allocation_size": 64}))],
            "scratch_memory": [record(5, 0, 6, [500, 510], json!({"agent_id": gpu, "allocation_size": 128}))],
            "pc_sample_host_trap": [{"record": {}}],
            "kfd": [1, 2, 3]}),
        ),
    ]
}

pub fn json(members: &[(&str, Value)]) -> String {
    let members: Vec<_> = members
        .iter()
        .map(|(key, value)| format!("{key:?}:{value}"))
        .collect();
    format!(r#"{{"rocprofiler-sdk-tool":[{{{}}}]}}"#, members.join(","))
}

/// Each table's columns between `id` and `guid`, and its rows. Row ids differ from pids and tids.
#[rustfmt::skip]
const ROCPD: &[(&str, &str, &str)] = &[
    ("string", "string", "(1,''),(2,'HIP_RUNTIME_API_EXT'),(3,'hipLaunchKernel'),(4,'MARKER_CORE_RANGE_API'),\
        (5,'roctxThreadRangeA'),(6,'renamed'),(7,'MEMORY_COPY_HOST_TO_DEVICE'),(8,'KFD_QUEUE')"),
    ("info_node", "hostname", "(1,'node7')"),
    ("info_process", "pid,init,fini,command,environment", r#"(1,40,50,1000,'app -n','{"KEY":"secret"}')"#),
    ("info_thread", "pid,tid", "(2,1,41)"),
    ("info_agent", "pid,type,absolute_index,logical_index,name,extdata", r#"(0,1,'CPU',0,0,'','{}'),(5,1,'GPU',5,1,'gfx942','{"cu_count":304}')"#),
    ("info_code_object", "pid,agent_id,uri", "(1,1,5,'file://app')"),
    ("info_kernel_symbol", "pid,code_object_id,kernel_name,display_name", "(1,1,1,'_Z5scalePfi.kd','scale(float*, int)')"),
    ("track", "pid,tid,name_id", "(1,1,2,4)"),
    ("event", "category_id,stack_id,extdata", r#"(1,4,1,'{"message":"step \"one\""}'),(2,2,2,'{}'),(3,1,2,'{}'),(4,1,3,'{}'),
        (5,1,4,'{}'),(6,1,5,'{}'),(7,1,6,'{}'),(8,4,7,'{"message":"done"}'),(9,8,8,'{}')"#),
    ("arg", "event_id,position,type,name,value", "(1,2,2,'void**','args','0x7f00'),(2,2,0,'dim3','grid','{z=1, y=2, x=8}'),(3,2,1,'kind','kind','HostToDevice')"),
    ("region", "pid,tid,start,end,name_id,event_id", "(1,1,2,100,900,5,1),(2,1,2,110,150,3,2),(3,1,2,700,710,1,9)"),
    ("sample", "track_id,timestamp,event_id", "(1,1,600,8)"),
    ("kernel_dispatch", "pid,tid,agent_id,kernel_id,queue_id,stream_id,start,end,region_name_id,event_id,\
        grid_size_x,grid_size_y,grid_size_z,workgroup_size_x,workgroup_size_y,workgroup_size_z",
        "(1,1,2,5,1,2,3,160,190,1,3,512,2,1,64,1,1),(2,1,2,5,1,2,3,200,260,6,4,512,2,1,64,1,1)"),
    ("memory_copy", "pid,tid,start,end,name_id,src_agent_id,dst_agent_id,size,event_id", "(1,1,2,300,340,7,0,5,4096,5)"),
    ("memory_allocate", "pid,tid,agent_id,type,level,start,end,address,size,event_id",
        "(1,1,2,5,'ALLOC','VIRTUAL',400,410,65280,64,6),(2,1,2,5,'RECLAIM','SCRATCH',500,510,NULL,128,7)"),
    ("pmc_event", "value", "(1,1.5),(2,2.5)"),
];

/// The SQL that adds one process to the tables with this suffix.
pub fn rocpd(suffix: &str, guid: &str, version: &str) -> String {
    let mut sql = format!(
        "CREATE TABLE IF NOT EXISTS rocpd_metadata{suffix} (tag, value);
         INSERT INTO rocpd_metadata{suffix} VALUES ('schema_version', '{version}');"
    );
    for (name, columns, rows) in ROCPD {
        sql += &format!(
            "CREATE TABLE IF NOT EXISTS rocpd_{name}{suffix} (id, {columns}, guid);
             INSERT INTO rocpd_{name}{suffix} SELECT *, '{guid}' FROM (VALUES {rows});"
        );
    }
    sql
}

/// The bytes of the database that this SQL makes.
pub fn database(sql: &str) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let connection = rusqlite::Connection::open(&file).unwrap();
    let setup = "PRAGMA page_size = 512; PRAGMA synchronous = OFF;";
    connection.execute_batch(&format!("{setup}{sql}")).unwrap();
    drop(connection);
    std::fs::read(file).unwrap()
}
