//! The reasons for which a GPU stops.

use wavetap_sim::FaultKind;

use crate::memory::Stray;

/// The text of each follows the words "fault on GPU 0".
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("in kernel {name}: {fault}")]
    Kernel {
        name: String,
        fault: wavetap_sim::Fault,
    },
    #[error("while processing a packet: {0}")]
    Stray(#[from] Stray),
    #[error(
        "in a queue: the doorbell was rung for packet {doorbell}, but the write index is {write_index}"
    )]
    Doorbell { doorbell: u64, write_index: u64 },
    #[error("in a queue: unsupported {family} packet with header {header:#010x}")]
    Packet { family: &'static str, header: u32 },
    #[error("in a queue: a packet's completion signal at {address:#x} {state}")]
    Signal { address: u64, state: &'static str },
    #[error("because of a bug in the virtual GPU\nhelp: please report it, with the message above")]
    Bug,
}

impl Fault {
    /// The address that the runtime is given, and prints.
    pub fn address(&self) -> u64 {
        match self {
            Fault::Kernel { fault, .. } => match fault.kind {
                FaultKind::Memory { address, .. } | FaultKind::Misaligned { address } => address,
                _ => fault.site.as_ref().map_or(0, |site| site.pc),
            },
            Fault::Stray(stray) => stray.address,
            Fault::Signal { address, .. } => *address,
            _ => 0,
        }
    }
}
