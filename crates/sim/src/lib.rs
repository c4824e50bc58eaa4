//! Executes AMDGPU waves on the host.

mod device;
mod fault;

pub use device::{Device, Region};
pub use fault::{Access, Fault, FaultKind, Site};
use wavetap_isa::Target;

/// A kernel dispatch packet, and what the queue adds to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// The address of the kernel descriptor.
    pub kernel_object: u64,
    pub kernarg_address: u64,
    pub packet_address: u64,
    /// The address of the `amd_queue_t`.
    pub queue_address: u64,
    pub dispatch_id: u64,
    /// The size of the grid in work-items.
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    pub group_segment_size: u32,
    pub private_segment_size: u32,
    /// The flat address at which LDS appears: a multiple of 2^32.
    pub lds_aperture: u64,
    /// The flat address at which private memory appears: a multiple of 2^32.
    pub scratch_aperture: u64,
}

/// How a call of [`Dispatch::run`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The budget ran out.
    Running,
    /// Every wave sleeps or spins: only the host or another dispatch can help it on.
    Waiting,
}

/// Decoded kernels, shared by the dispatches of one GPU.
pub struct CodeCache {
    target: Target,
}

impl CodeCache {
    pub fn new(target: Target) -> CodeCache {
        CodeCache { target }
    }

    /// Forgets all decoded code. Dispatches in flight keep what they have.
    pub fn invalidate(&self) {}
}

/// A kernel in flight.
pub struct Dispatch(());

impl Dispatch {
    pub fn new(_: &Launch, cache: &CodeCache, _: &dyn Device) -> Result<Dispatch, Fault> {
        let reason = format!("there is no interpreter for {}", cache.target);
        Err(FaultKind::Launch { reason }.into())
    }

    /// Runs about `budget` wave instructions.
    pub fn run(&mut self, _device: &dyn Device, _budget: u64) -> Result<Progress, Fault> {
        Err(FaultKind::Unsupported.into())
    }
}
