//! The shapes of rocprofv3's JSON records, as far as we read them.

use serde::Deserialize;

use super::values::{Number, Text};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub node: Node,
    pub pid: Number,
    pub init_time: Number,
    pub fini_time: Number,
    pub command: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub hostname: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub kind: Text,
    pub operations: Option<Vec<Text>>,
}

/// One entry of what the file calls a map.
#[derive(Deserialize)]
pub struct Entry {
    pub key: Number,
    pub value: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CodeObject {
    pub code_object_id: Number,
    pub agent_id: Number,
    pub uri: Text,
    pub load_base: Number,
    pub load_size: Number,
    pub load_delta: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Symbol {
    pub kernel_id: Number,
    pub code_object_id: Number,
    pub kernel_name: Text,
    pub formatted_kernel_name: Text,
    pub kernel_object: Number,
    pub kernarg_segment_size: Number,
    pub kernarg_segment_alignment: Number,
    pub group_segment_size: Number,
    pub private_segment_size: Number,
    pub sgpr_count: Number,
    pub arch_vgpr_count: Number,
    pub accum_vgpr_count: Number,
    pub kernel_code_entry_byte_offset: Number,
}

/// A record of any kind, with the fields of all.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub kind: Option<Number>,
    pub operation: Number,
    pub thread_id: Number,
    pub correlation_id: Correlation,
    pub start_timestamp: Option<Number>,
    pub end_timestamp: Option<Number>,
    pub stream_id: Number,
    pub graph_exec_id: Number,
    pub graph_node_id: Number,
    /// Only our own exports have these four.
    pub probed: bool,
    pub timing: Text,
    pub name: Text,
    pub dispatch_id: Number,
    pub dispatch_info: Option<DispatchInfo>,
    pub args: Option<Vec<Argument>>,
    pub retval: Option<Returned>,
    pub src_agent_id: Number,
    pub dst_agent_id: Number,
    pub bytes: Number,
    pub agent_id: Number,
    pub queue_id: Number,
    pub address: Number,
    pub allocation_size: Number,
    pub flags: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Correlation {
    pub internal: Number,
    pub external: Number,
    pub ancestor: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DispatchInfo {
    pub agent_id: Number,
    pub queue_id: Number,
    pub kernel_id: Number,
    pub dispatch_id: Number,
    pub private_segment_size: Number,
    pub group_segment_size: Number,
    pub workgroup_size: Sides,
    pub grid_size: Sides,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Sides {
    x: Number,
    y: Number,
    z: Number,
}

impl Sides {
    pub fn all(&self) -> [u32; 3] {
        [self.x, self.y, self.z].map(Number::small)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Argument {
    #[serde(rename = "type")]
    pub c_type: Text,
    pub name: Text,
    pub value: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Returned {
    pub uint64_t_retval: Option<Number>,
}
