//! Tells the recorder about the agents, the code objects and the kernels.

use std::fmt::Write;

use wavetap_wire::message::{self, Body};

use super::calls::{Attribute, Calls, KernelSymbol};
use crate::process;
use crate::session::Session;

const TOPOLOGY: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

/// `hsa_agent_info_t` and `hsa_amd_agent_info_t`.
mod info {
    pub const NAME: u32 = 0;
    pub const VENDOR: u32 = 1;
    pub const WORKGROUP_MAX_DIM: u32 = 7;
    pub const GRID_MAX_DIM: u32 = 9;
    pub const DEVICE: u32 = 17;
    pub const DRIVER_NODE: u32 = 0xa004;
    pub const PRODUCT: u32 = 0xa009;
    pub const GPU: u32 = 1;

    /// What the driver's own list of properties lacks.
    pub const OF_ANY_AGENT: [(&str, u32); 1] = [("cu_count", 0xa002)];
    pub const OF_A_GPU: [(&str, u32); 5] = [
        ("workgroup_max_size", 8),
        ("grid_max_size", 10),
        ("max_waves_per_cu", 0xa00a),
        ("num_shader_banks", 0xa00c),
        ("family_id", 0xa107),
    ];
}

pub fn is_gpu(calls: Calls, agent: u64) -> bool {
    calls.agent_info(agent, info::DEVICE).u32() == info::GPU
}

pub fn agents(calls: Calls, session: &Session) {
    for agent in calls.agents() {
        let get = |attribute| calls.agent_info(agent, attribute);
        let (node, is_gpu) = (get(info::DRIVER_NODE).u32(), is_gpu(calls, agent));
        // Read here and not by the recorder, since a container may be shown only some of the nodes.
        let file =
            |name| std::fs::read_to_string(format!("{TOPOLOGY}/{node}/{name}")).unwrap_or_default();

        let mut properties = format!("{}\ngpu_id {}\n", file("properties"), file("gpu_id"));
        let mut add = |key: &str, value: u64| _ = writeln!(properties, "{key} {value}");
        for &(key, attribute) in info::OF_ANY_AGENT
            .iter()
            .chain(info::OF_A_GPU.iter().filter(|_| is_gpu))
        {
            add(key, get(attribute).u32().into());
        }
        for (index, axis) in "xyz".chars().enumerate().filter(|_| is_gpu) {
            add(
                &format!("workgroup_max_dim_{axis}"),
                get(info::WORKGROUP_MAX_DIM).integer(2, index),
            );
            add(
                &format!("grid_max_dim_{axis}"),
                get(info::GRID_MAX_DIM).integer(4, index),
            );
        }

        let [name, vendor, product] = [info::NAME, info::VENDOR, info::PRODUCT].map(get);
        let model = file("name");
        let text = [
            name.text(),
            vendor.text(),
            product.text(),
            model.trim().as_bytes(),
            properties.as_bytes(),
        ]
        .join(&0);
        session.send(
            &message::Agent {
                handle: agent,
                is_gpu: is_gpu.into(),
                node,
            }
            .encode_with(&text),
        );
    }
}

/// Those of one executable, or all.
pub fn code_objects(calls: Calls, session: &Session, executable: Option<u64>) {
    for code in calls.code_objects(executable) {
        let body = message::CodeObject {
            stamp: session.stamp(),
            executable: code.executable,
            agent: code.agent,
            base: code.base,
            size: code.size,
            delta: code.delta,
        };
        session.send(&body.encode_with(&code.uri));
    }
}

pub fn kernel(calls: Calls, session: &Session, kernel: &KernelSymbol) {
    process::get()
        .hsa
        .blits
        .loaded(kernel.kernel_object, &kernel.name, kernel.argument_bytes);
    let architecture = calls.agent_info(kernel.agent, info::NAME);
    let registers = kernel
        .descriptor
        .map(|descriptor| Registers::of(&descriptor, architecture.text()))
        .unwrap_or_default();
    let body = message::Kernel {
        stamp: session.stamp(),
        kernel_object: kernel.kernel_object,
        agent: kernel.agent,
        vector_registers: registers.vector,
        accumulation_registers: registers.accumulation,
        scalar_registers: registers.scalar,
        lds: kernel.lds,
        scratch: kernel.scratch,
        argument_bytes: kernel.argument_bytes,
        argument_alignment: kernel.argument_alignment.into(),
        entry_offset: kernel
            .descriptor
            .map_or(0, |descriptor| Attribute(descriptor).integer(8, 2) as i64),
    };
    session.send(&body.encode_with(&kernel.name));
}

/// What the hardware allocates for a wave, which is the compiler's count rounded up.
#[derive(Debug, Default, PartialEq, Eq)]
struct Registers {
    vector: u32,
    accumulation: u32,
    scalar: u32,
}

impl Registers {
    fn of(descriptor: &[u8; 64], architecture: &[u8]) -> Self {
        let resources = u32::from(u16::from_le_bytes([descriptor[48], descriptor[49]]));
        let vector_blocks = (resources & 0x3f) + 1;
        // The field counts eights, but GFX9 allocates sixteens.
        let scalar = ((resources >> 6 & 0xf) / 2 + 1) * 16;
        match architecture {
            // One file holds both kinds, with the accumulation registers above an offset.
            b"gfx90a" | [b'g', b'f', b'x', b'9', b'4' | b'5', _] => {
                let vector = (u32::from(descriptor[44] & 0x3f) + 1) * 4;
                Self {
                    vector,
                    accumulation: (vector_blocks * 8).saturating_sub(vector),
                    scalar,
                }
            }
            b"gfx908" => Self {
                vector: vector_blocks * 4,
                accumulation: vector_blocks * 4,
                scalar,
            },
            [b'g', b'f', b'x', _, _, _] => Self {
                vector: vector_blocks * 4,
                accumulation: 0,
                scalar,
            },
            _ => {
                let wave32 = descriptor[57] & 4 != 0;
                Self {
                    vector: vector_blocks * if wave32 { 8 } else { 4 },
                    accumulation: 0,
                    scalar: 128,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_follow_the_architecture() {
        let mut descriptor = [0; 64];
        // Two vector blocks, three scalar blocks, an accumulation offset of 12, and wave32.
        (descriptor[48], descriptor[44], descriptor[57]) = (1 | 2 << 6, 2, 4);
        let of = |architecture: &str| {
            let registers = Registers::of(&descriptor, architecture.as_bytes());
            (registers.vector, registers.accumulation, registers.scalar)
        };
        assert_eq!(["gfx90a", "gfx942", "gfx950"].map(of), [(12, 4, 32); 3]);
        assert_eq!(
            ["gfx906", "gfx908", "gfx1100"].map(of),
            [(8, 0, 32), (8, 8, 32), (16, 0, 128)]
        );
    }
}
