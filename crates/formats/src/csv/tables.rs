//! The columns of each file, and the rows that fill them.

use wavetap_trace::{Agent, AgentId};

use super::files::{Row, Table};
use crate::names::{self, AGENT_PROPERTIES, Domain};
use crate::numbers::scientific;
use crate::stats;
use crate::view::{Detail, Event, View};

pub fn trace(domain: Domain) -> Table {
    let header = match domain {
        Domain::Kernel => {
            "\
            Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name \
            Correlation_Id Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count \
            Accum_VGPR_Count SGPR_Count Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z \
            Grid_Size_X Grid_Size_Y Grid_Size_Z"
        }
        Domain::Copy => {
            "\
            Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id \
            Start_Timestamp End_Timestamp"
        }
        Domain::Allocation => {
            "\
            Kind Operation Agent_Id Allocation_Size Address Correlation_Id Start_Timestamp \
            End_Timestamp"
        }
        Domain::Scratch => {
            "\
            Kind Operation Agent_Id Queue_Id Thread_Id Alloc_Flags Start_Timestamp End_Timestamp \
            Allocation_Size"
        }
        _ => "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp",
    };
    Table {
        subject: domain.file(),
        form: "trace",
        header: [header, "", ""],
    }
}

/// The cells of a call or span that come before its id and times.
pub fn host_start(row: &mut Row, view: &View, event: &Event) {
    row.texts([event.kind.name, &event.name])
        .numbers([view.pid(event.process), event.tid]);
}

pub fn event_row(row: &mut Row, view: &View, event: &Event) {
    let label = |agent: AgentId| {
        let (word, index) = view.agent_index(event.process, agent);
        format!("{word} {index}")
    };
    let correlation_and_times = [event.correlation, event.start, event.end];
    if let Detail::Host(..) = event.detail {
        host_start(row, view, event);
    } else {
        row.text(event.kind.name);
    }
    match event.detail {
        Detail::Host(..) => row.numbers(correlation_and_times),
        Detail::Dispatch(dispatch) => row
            .text(&label(dispatch.agent))
            .numbers([dispatch.queue, dispatch.origin.stream, event.tid])
            .number(dispatch.id)
            .number(dispatch.kernel.0)
            .text(&event.name)
            .numbers(correlation_and_times)
            .numbers(names::resources(view.definitions, dispatch))
            .numbers(dispatch.workgroup)
            .numbers(dispatch.grid),
        Detail::Copy(copy) => row
            .text(&event.name)
            .number(copy.origin.stream)
            .text(&label(copy.source))
            .text(&label(copy.destination))
            .numbers(correlation_and_times),
        Detail::Allocation(allocation) => {
            row.text(&event.name)
                .text(&allocation.agent.map(label).unwrap_or_default());
            match event.kind.domain {
                Domain::Scratch => row
                    .numbers([allocation.queue, event.tid, allocation.flags])
                    .numbers([event.start, event.end, allocation.bytes]),
                _ => row
                    .number(allocation.bytes)
                    .text(&format!("{:#018x}", allocation.address))
                    .numbers(correlation_and_times),
            }
        }
    };
}

pub fn stats(subject: &'static str) -> Table {
    let header = "Name Calls TotalDurationNs AverageNs Percentage MinNs MaxNs StdDev";
    Table {
        subject,
        form: "stats",
        header: [header, "", ""],
    }
}

/// `total` is that of the whole file.
pub fn stats_row(row: &mut Row, line: &stats::Row, total: u64) {
    let time = |time: f64| {
        if time > 0.01 {
            format!("{time:.6}")
        } else {
            scientific(time, 8)
        }
    };
    let percent = match line.percent_of(total) {
        percent @ 1.0.. => format!("{percent:.2}"),
        percent if percent > 0.01 => format!("{percent:.4}"),
        percent => scientific(percent, 3),
    };
    row.text(line.name)
        .numbers([line.totals.timed, line.totals.total])
        .bare(&time(line.average()))
        .bare(&percent)
        .numbers([line.totals.min, line.totals.max])
        .bare(&time(line.deviation()));
}

pub const AGENTS: Table = Table {
    subject: "agent",
    form: "info",
    header: [
        "Node_Id Logical_Node_Id Agent_Type",
        AGENT_PROPERTIES,
        "Name Vendor_Name Product_Name Model_Name",
    ],
};

pub fn agent_row(row: &mut Row, agent: &Agent) {
    let property = |column: &str| agent.properties.get(&column.to_lowercase()).copied();
    let product = agent.product.clone()
        + if agent.simulated {
            names::SIMULATED
        } else {
            ""
        };
    row.numbers([agent.node, agent.id.0])
        .text(names::agent_type(agent.kind))
        .numbers(
            AGENT_PROPERTIES
                .split(' ')
                .map(|column| property(column).unwrap_or(0)),
        )
        .texts([&agent.name, &agent.vendor, &product, &agent.model].map(String::as_str));
}
