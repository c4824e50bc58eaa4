//! The columns of each file, and the rows that fill them.

use wavetap_trace::{
    Agent, AgentId, AgentKind, Call, Definitions, Dispatch, MemoryCopy, Origin, Timing,
};

use super::files::{Row, Table};
use crate::names::{self, Kind};

const CORRELATION_AND_TIMES: [&str; 3] = ["Correlation_Id", "Start_Timestamp", "End_Timestamp"];

pub fn calls(kind: &Kind) -> Table {
    Table {
        subject: kind.category,
        form: "trace",
        header: |row| {
            row.texts(["Domain", "Function", "Process_Id", "Thread_Id"])
                .texts(CORRELATION_AND_TIMES);
        },
    }
}

pub fn call_row(row: &mut Row, definitions: &Definitions, kind: &Kind, call: &Call) {
    let pid = definitions
        .process(call.process)
        .map_or(0, |process| process.pid);
    row.text(kind.name)
        .text(&definitions.function_name(call.function))
        .numbers([pid, call.tid])
        .numbers([call.correlation, call.start, call.end]);
}

pub const KERNELS: Table = Table {
    subject: "kernel",
    form: "trace",
    header: |row| {
        row.texts(["Kind", "Agent_Id", "Queue_Id", "Stream_Id", "Thread_Id"])
            .texts(["Dispatch_Id", "Kernel_Id", "Kernel_Name"])
            .texts(CORRELATION_AND_TIMES)
            .texts(names::RESOURCES)
            .texts(["Workgroup_Size_X", "Workgroup_Size_Y", "Workgroup_Size_Z"])
            .texts(["Grid_Size_X", "Grid_Size_Y", "Grid_Size_Z"]);
    },
};

pub fn kernel_row(row: &mut Row, definitions: &Definitions, dispatch: &Dispatch) {
    let origin = &dispatch.origin;
    row.text(names::KERNEL_DISPATCH.name)
        .text(&agent_label(dispatch.agent))
        .numbers([dispatch.queue, origin.stream, origin.tid])
        .number(dispatch.id)
        .number(dispatch.kernel.0)
        .text(&definitions.kernel_name(origin.process, dispatch.kernel))
        .numbers(correlation_and_times(origin, dispatch.timing))
        .numbers(names::resources(definitions, dispatch))
        .numbers(dispatch.workgroup)
        .numbers(dispatch.grid);
}

pub const COPIES: Table = Table {
    subject: "memory_copy",
    form: "trace",
    header: |row| {
        row.texts([
            "Kind",
            "Direction",
            "Stream_Id",
            "Source_Agent_Id",
            "Destination_Agent_Id",
        ])
        .texts(CORRELATION_AND_TIMES);
    },
};

pub fn copy_row(row: &mut Row, copy: &MemoryCopy) {
    row.text(names::MEMORY_COPY.name)
        .text(names::COPY_OPERATIONS[names::copy_operation(copy.direction)])
        .number(copy.origin.stream)
        .text(&agent_label(copy.source))
        .text(&agent_label(copy.destination))
        .numbers(correlation_and_times(&copy.origin, copy.timing));
}

/// Each is filled from the agent's property of the same name in lower case.
const AGENT_PROPERTIES: &str = "\
    Cpu_Cores_Count Simd_Count Cpu_Core_Id_Base Simd_Id_Base Max_Waves_Per_Simd Lds_Size_In_Kb \
    Gds_Size_In_Kb Num_Gws Wave_Front_Size Num_Xcc Cu_Count Array_Count Num_Shader_Banks \
    Simd_Arrays_Per_Engine Cu_Per_Simd_Array Simd_Per_Cu Max_Slots_Scratch_Cu Gfx_Target_Version \
    Vendor_Id Device_Id Location_Id Domain Drm_Render_Minor Num_Sdma_Engines Num_Sdma_Xgmi_Engines \
    Num_Sdma_Queues_Per_Engine Num_Cp_Queues Max_Engine_Clk_Ccompute Max_Engine_Clk_Fcompute \
    Sdma_Fw_Version Fw_Version Capability Cu_Per_Engine Max_Waves_Per_Cu Family_Id \
    Workgroup_Max_Size Grid_Max_Size Local_Mem_Size Hive_Id Gpu_Id Workgroup_Max_Dim_X \
    Workgroup_Max_Dim_Y Workgroup_Max_Dim_Z Grid_Max_Dim_X Grid_Max_Dim_Y Grid_Max_Dim_Z";

pub const AGENTS: Table = Table {
    subject: "agent",
    form: "info",
    header: |row| {
        row.texts(["Node_Id", "Logical_Node_Id", "Agent_Type"])
            .texts(AGENT_PROPERTIES.split(' '))
            .texts(["Name", "Vendor_Name", "Product_Name", "Model_Name"]);
    },
};

pub fn agent_row(row: &mut Row, agent: &Agent) {
    let property = |column: &str| agent.properties.get(&column.to_lowercase()).copied();
    let kind = match agent.kind {
        AgentKind::Cpu => "CPU",
        AgentKind::Gpu => "GPU",
        AgentKind::Other => "UNK",
    };
    row.numbers([agent.node, agent.id.0])
        .text(kind)
        .numbers(
            AGENT_PROPERTIES
                .split(' ')
                .map(|column| property(column).unwrap_or(0)),
        )
        .texts([&agent.name, &agent.vendor, &agent.product, &agent.model].map(String::as_str));
}

fn agent_label(agent: AgentId) -> String {
    format!("Agent {}", agent.0)
}

/// Work without times begins and ends when it was submitted. Its row is then counted, and changes
/// neither a sum of durations nor the span of the trace.
fn correlation_and_times(origin: &Origin, timing: Timing) -> [u64; 3] {
    match timing {
        Timing::Timed { start, end } => [origin.correlation, start, end],
        _ => [origin.correlation, origin.submitted, origin.submitted],
    }
}
