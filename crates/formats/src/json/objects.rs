//! What is not an event, as rocprofv3's JSON objects. Its databases hold the same objects.

use std::path::Path;

use serde_json::{Map, Value, json};
use wavetap_trace::{Agent, AgentId, AgentKind, CodeObject, Kernel, KernelId, ProcessKey};

use crate::names::{self, AGENT_PROPERTIES};
use crate::stats::{self, Row, Stats};
use crate::view::View;

/// Properties that are spelled out as their bit fields, with each field's name and width.
#[rustfmt::skip]
pub const BIT_FIELDS: [(&str, &[(&str, u32)]); 3] = [
    ("sdma_fw_version", &[("uCodeSDMA", 10), ("uCodeRes", 10)]),
    ("fw_version", &[("uCode", 10), ("Major", 6), ("Minor", 8), ("Stepping", 8)]),
    ("capability", &[
        ("HotPluggable", 1), ("HSAMMUPresent", 1), ("SharedWithGraphics", 1),
        ("QueueSizePowerOfTwo", 1), ("QueueSize32bit", 1), ("QueueIdleEvent", 1), ("VALimit", 1),
        ("WatchPointsSupported", 1), ("WatchPointsTotalBits", 4), ("DoorbellType", 2),
        ("AQLQueueDoubleMap", 1), ("DebugTrapSupported", 1), ("WaveLaunchTrapOverrideSupported", 1),
        ("WaveLaunchModeSupported", 1), ("PreciseMemoryOperationsSupported", 1),
        ("DEPRECATED_SRAM_EDCSupport", 1), ("Mem_EDCSupport", 1), ("RASEventNotify", 1),
        ("ASICRevision", 4), ("SRAM_EDCSupport", 1), ("SVMAPISupported", 1),
        ("CoherentHostAccess", 1), ("DebugSupportedFirmware", 1),
    ]),
];

/// Never 0, which stands for no agent.
pub fn agent_handle(id: AgentId) -> u64 {
    u64::from(id.0) + 1
}

pub fn metadata(view: &View, process: ProcessKey, config: Value) -> Value {
    let (start, end) = view.lifetime(process);
    let command = view
        .definitions
        .process(process)
        .map_or(&[][..], |process| &process.command);
    let node = json!({
        "id": 0, "hash": 0, "machine_id": "", "system_name": "Linux", "hostname": view.host(),
        "release": "", "version": "", "hardware_name": "", "domain_name": "",
    });
    json!({
        "node": node, "pid": view.pid(process), "init_time": start, "fini_time": end,
        "command": command, "config": config,
    })
}

/// The settings of this one export, in `format`.
pub fn config(view: &View, folder: &Path, prefix: &str, format: &str) -> Value {
    // A process that has a place of its own has a whole path as its prefix.
    let (folder, prefix) = match prefix.rsplit_once('/').filter(|_| prefix.starts_with('/')) {
        Some((own, prefix)) => (own.into(), prefix),
        None => (folder.to_string_lossy(), prefix),
    };
    let renamed = view
        .definitions
        .kernels()
        .any(|kernel| kernel.rename.is_some());
    let mut config = json!({
        "output_path": folder, "output_file": prefix, "tmp_directory": folder,
        "raw_output_path": folder, "raw_output_file": prefix, "raw_tmp_directory": folder,
        "perfetto_shmem_size_hint": 0, "perfetto_buffer_size": 0,
        "perfetto_buffer_fill_policy": "discard", "perfetto_backend": "inprocess",
        "summary": false, "summary_per_domain": false, "summary_groups": [],
        "summary_unit": "nsec", "summary_file": "stderr",
        "kernel_rename": renamed, "group_by_queue": view.options.group_by_queue,
    });
    for name in ["csv", "json", "pftrace", "otf2", "summary", "rocpd"] {
        config[format!("{name}_output")] = json!(name == format);
    }
    config
}

pub fn agent(view: &View, agent: &Agent) -> Value {
    let property = |name: &str| agent.properties.get(name).copied().unwrap_or(0);
    let index = view.type_index(agent.process, agent.id);
    let (kind, gpu_index) = match agent.kind {
        AgentKind::Cpu => (1, -1),
        AgentKind::Gpu => (2, i64::from(index)),
        AgentKind::Other => (0, -1),
    };
    let uuid = (0..16).zip(u128::from(property("unique_id")).to_le_bytes());
    let uuid = Map::from_iter(uuid.map(|(place, byte)| (format!("value{place}"), json!(byte))));
    let mut object = json!({
        "size": 312, "id": {"handle": agent_handle(agent.id)}, "type": kind,
        "name": agent.name, "vendor_name": agent.vendor, "product_name": agent.product,
        "model_name": agent.model, "node_id": agent.node, "logical_node_id": agent.id,
        "logical_node_type_id": index, "gpu_index": gpu_index, "uuid": {"bytes": uuid},
        "runtime_visibility": {"hsa": 1, "hip": 1, "rccl": 1, "rocdecode": 1},
    });
    if agent.simulated {
        object["simulated"] = json!(true);
    }
    for list in ["mem_banks", "caches", "io_links"] {
        object[list] = json!([]);
        object[format!("{list}_count")] = json!(0);
    }
    for name in AGENT_PROPERTIES.to_lowercase().split(' ') {
        match name.rsplit_once('_') {
            Some((whole, axis @ ("x" | "y" | "z"))) => object[whole][axis] = json!(property(name)),
            _ => object[name] = json!(property(name)),
        }
    }
    for (name, fields) in BIT_FIELDS {
        let mut bits = property(name);
        let fields = fields.iter().map(|&(field, width)| {
            let value = bits % (1 << width);
            bits >>= width;
            (field.to_owned(), json!(value))
        });
        object[name] = Value::Object(fields.collect());
    }
    object
}

/// Without one, the placeholder for its id.
pub fn code_object(object: Option<&CodeObject>) -> Value {
    let (size, agent) = object.map_or((0, 0), |object| (88, agent_handle(object.agent)));
    let none = CodeObject::default();
    let object = object.unwrap_or(&none);
    let mut value = json!({
        "size": size, "code_object_id": object.id, "agent_id": {"handle": agent},
        "uri": object.uri, "load_base": object.load_base, "load_size": object.load_size,
        "load_delta": object.load_delta, "storage_type": 0,
    });
    let field = |name: &str| {
        let number = object
            .uri
            .split(['#', '&'])
            .find_map(|field| field.strip_prefix(name))?;
        number
            .strip_prefix("0x")
            .map_or(number.parse(), |digits| u64::from_str_radix(digits, 16))
            .ok()
    };
    if object.uri.starts_with("file:") {
        value["storage_type"] = json!(1);
        // The process's descriptor for the file, which is not recorded.
        value["storage_file"] = json!(-1);
    } else if object.uri.starts_with("memory:") {
        value["storage_type"] = json!(2);
        value["memory_base"] = json!(field("offset=").unwrap_or(0));
        value["memory_size"] = json!(field("size=").unwrap_or(0));
    }
    value
}

/// If it is not defined, the placeholder for its id.
pub fn kernel(view: &View, process: ProcessKey, id: KernelId) -> Value {
    let (defined, none) = (view.definitions.kernel(process, id), Kernel::default());
    let (size, shown) = defined.map_or((0, "".into()), |_| (88, view.kernel_name(process, id)));
    let (kernel, demangled) = (
        defined.unwrap_or(&none),
        view.definitions.demangled_name(process, id),
    );
    json!({
        "size": size, "kernel_id": kernel.id, "code_object_id": kernel.code_object,
        "kernel_name": kernel.symbol, "kernel_object": kernel.address,
        "kernarg_segment_size": kernel.argument_bytes,
        "kernarg_segment_alignment": kernel.argument_alignment,
        "group_segment_size": kernel.static_lds, "private_segment_size": kernel.static_scratch,
        "sgpr_count": kernel.scalar_registers, "arch_vgpr_count": kernel.vector_registers,
        "accum_vgpr_count": kernel.accumulation_registers,
        "kernel_code_entry_byte_offset": kernel.entry_offset,
        "kernel_address": {"handle": kernel.address.wrapping_add_signed(kernel.entry_offset)},
        "formatted_kernel_name": shown, "demangled_kernel_name": demangled,
        "truncated_kernel_name": names::truncated(demangled),
    })
}

/// The placeholder for id 0. A trace does not record which host function stands for a kernel.
pub fn no_host_function() -> Value {
    let (handle, xyz) = (json!({"handle": 0}), json!({"x": 0, "y": 0, "z": 0}));
    json!({
        "size": 0, "host_function_id": 0, "kernel_id": 0, "code_object_id": 0,
        "host_function": handle, "modules": handle, "device_function": "", "thread_limit": 0,
        "thread_ids": xyz, "block_ids": xyz, "block_dims": xyz, "grid_dims": xyz,
        "workgroup_size": 0, "formatted_host_function_name": "",
        "demangled_host_function_name": "", "truncated_host_function_name": "",
    })
}

/// One element for each domain, as text: a tree of values for every range would take far more memory.
pub fn summary(stats: &Stats, process: ProcessKey) -> impl Iterator<Item = String> {
    let figures = |row: &Row| {
        let totals = &row.totals;
        json!({
            "count": totals.timed, "sum": totals.total, "sqr": totals.squares as f64,
            "min": totals.min, "max": totals.max, "mean": row.average(),
            "stddev": row.deviation(), "variance": totals.variance(),
        })
    };
    stats.domains(process).into_iter().map(move |domain| {
        let rows = stats.rows(&[process], &[domain]);
        let all = figures(&Row {
            domain,
            name: "",
            totals: stats::sum(&rows),
        })
        .to_string();
        let (name, all) = (domain.name(), all.trim_end_matches('}'));
        let mut text = format!(r#"{{"domain":"{name}","stats":{all},"operations":["#);
        for (index, row) in rows.iter().enumerate() {
            text += if index == 0 { "" } else { "," };
            text += &json!({"key": row.name, "value": figures(row)}).to_string();
        }
        text + "]}}"
    })
}
