//! The files in which the driver describes the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::config::{Config, Gpu};
use crate::os;

/// Where the files are. The second is the first's link in sysfs.
pub const ROOTS: [&str; 2] = [
    "/sys/devices/virtual/kfd/kfd/topology",
    "/sys/class/kfd/kfd/topology",
];

pub const VRAM_BYTES: u64 = 16 << 30;

pub const SHADER_ENGINES: u32 = 4;

const CAPABILITY: u64 = 0xa280 // 64-bit doorbells, watch points
    | 1 << 26 // SRAM ECC
    | 1 << 27 // shared virtual memory
    | 1 << 29; // debugger firmware: without it the runtime writes a core file of its own on a fault

#[rustfmt::skip]
const GPU: &[(&str, u64)] = &[
    ("cpu_cores_count", 0), ("mem_banks_count", 1),
    ("caches_count", 2), ("io_links_count", 1), ("cpu_core_id_base", 0), ("max_waves_per_simd", 8),
    ("gds_size_in_kb", 0), ("num_gws", 64), ("wave_front_size", 64),
    ("array_count", SHADER_ENGINES as u64), ("simd_arrays_per_engine", 1),
    ("simd_per_cu", 4), ("max_slots_scratch_cu", 32), ("vendor_id", 0x1002), ("domain", 0),
    ("hive_id", 0), ("num_sdma_engines", 2), ("num_sdma_xgmi_engines", 0),
    ("num_sdma_queues_per_engine", 8), ("num_cp_queues", 24), ("max_engine_clk_fcompute", 2100),
    ("max_engine_clk_ccompute", 2000), ("local_mem_size", 0), ("num_xcc", 1),
    ("sdma_fw_version", 19), ("capability", CAPABILITY), ("debug_prop", 0),
    // No driver writes this key, and the runtime skips keys that it does not know.
    ("simulated", 1),
];

/// The text of each file, by its path below the root.
#[derive(Default)]
pub struct Topology(BTreeMap<String, String>);

pub enum Entry<'a> {
    File(&'a str),
    /// The names in it, each with whether it is a folder itself.
    Folder(BTreeSet<(&'a str, bool)>),
}

impl Topology {
    pub fn new(config: &Config) -> Topology {
        let mut topology = Topology::default();
        topology.line("generation_id".into(), 1);
        let platform = [("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)];
        topology.properties("system_properties".into(), &platform);
        topology.add_host(config);
        for gpu in config.gpus() {
            topology.add_gpu(config, gpu);
        }
        topology
    }

    /// Looks up a path below the root.
    pub fn find(&self, path: &str) -> Option<Entry<'_>> {
        let parts = path.split('/').filter(|part| !["", "."].contains(part));
        let folder: String = parts.flat_map(|part| [part, "/"]).collect();
        if let Some(text) = self.0.get(folder.trim_end_matches('/')) {
            return Some(Entry::File(text));
        }
        let names: BTreeSet<_> = (self.0.keys())
            .filter_map(|file| file.strip_prefix(&folder))
            .map(|rest| {
                rest.split_once('/')
                    .map_or((rest, false), |(name, _)| (name, true))
            })
            .collect();
        (!names.is_empty()).then_some(Entry::Folder(names))
    }

    fn add_host(&mut self, config: &Config) {
        let (processors, bytes) = os::host_size();
        #[rustfmt::skip]
        self.add_node(0, 0, "", &[
            ("cpu_cores_count", processors), ("simd_count", 0), ("mem_banks_count", 1),
            ("caches_count", 0), ("io_links_count", config.gpu_count.into()),
            ("p2p_links_count", 0), ("cpu_core_id_base", 0), ("simd_id_base", 0),
            ("max_engine_clk_ccompute", 2000),
        ]);
        self.add_memory(0, 0, bytes);
        for gpu in config.gpus() {
            self.add_link(0, format!("io_links/{}", gpu.index()), gpu.node(), 20);
        }
    }

    fn add_gpu(&mut self, config: &Config, gpu: Gpu) {
        let node = gpu.node();
        let first_simd = 0x8000_1000 + 0x1000 * u64::from(node);
        let own = [
            ("p2p_links_count", u64::from(config.gpu_count - 1)),
            ("simd_id_base", first_simd),
            ("simd_count", 4 * u64::from(config.compute_units())),
            (
                "cu_per_simd_array",
                (config.compute_units() / SHADER_ENGINES).into(),
            ),
            ("gfx_target_version", config.model.version.into()),
            ("device_id", config.model.pci_device.into()),
            ("fw_version", config.model.firmware.into()),
            (
                "lds_size_in_kb",
                (config.model.target.lds_bytes() / 1024).into(),
            ),
            ("location_id", u64::from(node) << 8),
            ("drm_render_minor", gpu.render_minor().into()),
            ("unique_id", 1000 + u64::from(node)),
        ];
        self.add_node(
            node,
            gpu.id(),
            config.model.family_name,
            &[GPU, &own].concat(),
        );
        // Heap type 1 is device memory that the host can address.
        self.add_memory(node, 1, VRAM_BYTES);
        self.add_link(node, "io_links/0".into(), 0, 20);
        for (index, peer) in config.gpus().filter(|&peer| peer != gpu).enumerate() {
            self.add_link(node, format!("p2p_links/{index}"), peer.node(), 40);
        }
        for (level, kib) in [(1, 32), (2, 4096)] {
            let path = format!("nodes/{node}/caches/{}/properties", level - 1);
            #[rustfmt::skip]
            let text = self.properties(path, &[
                ("processor_id_low", first_simd), ("level", level), ("size", kib),
                ("cache_line_size", 128), ("cache_lines_per_tag", 1), ("association", 4),
                ("latency", 0), ("type", 9),
            ]);
            text.push_str("sibling_map 1,0,0,0\n");
        }
    }

    fn add_node(&mut self, node: u32, id: u32, name: &str, properties: &[(&str, u64)]) {
        self.line(format!("nodes/{node}/gpu_id"), id);
        self.line(format!("nodes/{node}/name"), name);
        self.properties(format!("nodes/{node}/properties"), properties);
    }

    fn add_memory(&mut self, node: u32, heap_type: u64, bytes: u64) {
        #[rustfmt::skip]
        self.properties(format!("nodes/{node}/mem_banks/0/properties"), &[
            ("heap_type", heap_type), ("size_in_bytes", bytes), ("flags", 0), ("width", 8192),
            ("mem_clk_max", 1300),
        ]);
    }

    /// Adds a PCIe link.
    fn add_link(&mut self, from: u32, folder: String, to: u32, weight: u64) {
        #[rustfmt::skip]
        self.properties(format!("nodes/{from}/{folder}/properties"), &[
            ("type", 2), ("version_major", 0), ("version_minor", 0), ("node_from", from.into()),
            ("node_to", to.into()), ("weight", weight), ("min_latency", 0), ("max_latency", 0),
            ("min_bandwidth", 312), ("max_bandwidth", 64000), ("recommended_transfer_size", 0),
            ("flags", 1),
        ]);
    }

    fn line(&mut self, path: String, value: impl std::fmt::Display) {
        self.0.insert(path, format!("{value}\n"));
    }

    fn properties(&mut self, path: String, properties: &[(&str, u64)]) -> &mut String {
        let text = self.0.entry(path).or_default();
        for (key, value) in properties {
            let _ = writeln!(text, "{key} {value}");
        }
        text
    }
}
