//! The files of what probes found: rocprofv3's counters, and two of our own.

use wavetap_trace::{Dispatch, ProbeResult};

use super::files::{Files, Table};
use crate::numbers::scientific;
use crate::view::{Event, View};
use crate::{ExportError, names};

const COUNTERS: Table = Table {
    subject: "counter",
    form: "collection",
    header: [
        "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id Kernel_Name",
        "Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count",
        "Counter_Name Counter_Value Start_Timestamp End_Timestamp",
    ],
};
const LOG: Table = Table {
    subject: "probe",
    form: "log",
    header: ["Dispatch_Id Kernel_Name Probe Index Value", "", ""],
};
const STEPS: Table = Table {
    subject: "probe",
    form: "steps",
    header: [
        "Dispatch_Id Kernel_Name Wave Block_Start_Ns Exec Address Instruction File Line",
        "",
        "",
    ],
};

pub fn add_rows(
    files: &mut Files,
    view: &View,
    event: &Event,
    dispatch: &Dispatch,
    result: &ProbeResult,
) -> Result<(), ExportError> {
    let Some(kernel) = view.definitions.probed_kernel(event.process, result.kernel) else {
        return Ok(());
    };
    let (word, index) = view.agent_index(event.process, dispatch.agent);
    for (counter, &value) in kernel.counters.iter().zip(&result.counters) {
        files.add_row(event.process, COUNTERS, |row| {
            row.numbers([event.correlation, dispatch.id])
                .text(&format!("{word} {index}"))
                .numbers([dispatch.queue, view.pid(event.process), event.tid])
                .numbers([names::volume(dispatch.grid), dispatch.kernel.0.into()])
                .text(&event.name)
                .number(names::volume(dispatch.workgroup))
                .numbers(names::resources(view.definitions, dispatch))
                .text(&counter.name)
                .bare(&if value == 0 {
                    scientific(0.0, 8)
                } else {
                    format!("{value}.000000")
                })
                .numbers([event.start, event.end]);
        })?;
    }
    for word in &result.words {
        files.add_row(event.process, LOG, |row| {
            row.number(dispatch.id)
                .texts([&*event.name, &kernel.probe])
                .numbers([word.index, word.value]);
        })?;
    }
    for step in &result.steps {
        for instruction in kernel.block(step.address, step.end) {
            let (file, line) = kernel.source_of(instruction).unwrap_or_default();
            files.add_row(event.process, STEPS, |row| {
                row.number(dispatch.id)
                    .text(&event.name)
                    .numbers([step.wave, step.time])
                    .texts([
                        &*format!("{:#018x}", step.mask),
                        &format!("{:#x}", instruction.address),
                        &instruction.text,
                        file,
                    ])
                    .number(line);
            })?;
        }
    }
    Ok(())
}
