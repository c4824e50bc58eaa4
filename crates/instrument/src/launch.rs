//! What a dispatch of a twin needs: a wrapper and a log.

use serde::{Deserialize, Serialize};
use wavetap_isa::WrapperTail;

use crate::manifest::Twin;

/// Plain numbers, from which a caller that does not link this crate can build a wrapper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchPlan {
    /// For [`WrapperTail::variant`].
    pub variant: u32,
    /// The bytes of the guest's arguments, hidden ones included, that start the wrapper.
    pub kernarg_bytes: u32,
    /// Where the [`WrapperTail`] starts. Zeros lie between it and the guest's arguments.
    pub tail_offset: u32,
    /// A wrapper is aligned to 16 bytes.
    pub wrapper_bytes: u32,
    /// The packet's private segment size must be at least this.
    pub private_segment_size: u32,
    /// In work-items. A dispatch with larger workgroups must run the guest.
    pub max_workgroup_size: u32,
    /// Whether fewer waves fit a SIMD. A cooperative dispatch must then run the guest.
    pub lowers_occupancy: bool,
    pub log: LogSize,
}

/// A log is aligned to 8 bytes, starts as zeros, and serves one dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSize {
    pub fixed_bytes: u64,
    pub bytes_per_wave: u64,
    /// A log may have room for fewer waves than run: the others are counted as dropped.
    pub max_waves: u64,
}

/// The guest's dispatch, and the log for it.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch<'a> {
    pub kernarg_address: u64,
    /// What lies there: at least [`LaunchPlan::kernarg_bytes`].
    pub arguments: &'a [u8],
    pub workgroup_size: u32,
    pub private_segment_size: u32,
    pub is_cooperative: bool,
    pub log: u64,
    pub log_bytes: u64,
    pub number: u32,
}

/// The fields of the dispatch packet that change, all together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    pub kernel_object: u64,
    pub kernarg_address: u64,
    pub private_segment_size: u32,
}

/// The dispatch must run the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("its workgroups have {size} work-items, and with the probe's registers {limit} fit")]
    Workgroup { size: u32, limit: u32 },
    #[error("it is cooperative, and with the probe's registers fewer of its waves fit")]
    Cooperative,
    #[error("it has {given} bytes of arguments, and the kernel takes {needed}")]
    Arguments { given: usize, needed: u32 },
    #[error("its log has {given} bytes, and the probe needs {needed}")]
    Log { given: u64, needed: u64 },
    #[error("there is no memory for its wrapper")]
    NoWrapper,
}

impl LogSize {
    pub fn bytes(self, waves: u64) -> u64 {
        let records = waves
            .min(self.max_waves)
            .saturating_mul(self.bytes_per_wave);
        self.fixed_bytes.saturating_add(records)
    }
}

impl Twin {
    /// Builds a wrapper, has `place` put it where the GPU can read it, and gives the packet's fields.
    ///
    /// `load_base` is that of the rewritten code object.
    pub fn wrap(
        &self,
        load_base: u64,
        dispatch: &Dispatch,
        place: impl FnOnce(&[u8]) -> Option<u64>,
    ) -> Result<Packet, LaunchError> {
        let plan = &self.launch;
        if dispatch.workgroup_size > plan.max_workgroup_size {
            return Err(LaunchError::Workgroup {
                size: dispatch.workgroup_size,
                limit: plan.max_workgroup_size,
            });
        }
        if dispatch.is_cooperative && plan.lowers_occupancy {
            return Err(LaunchError::Cooperative);
        }
        if dispatch.log_bytes < plan.log.fixed_bytes {
            return Err(LaunchError::Log {
                given: dispatch.log_bytes,
                needed: plan.log.fixed_bytes,
            });
        }
        let arguments = dispatch.arguments.get(..plan.kernarg_bytes as usize);
        let arguments = arguments.ok_or(LaunchError::Arguments {
            given: dispatch.arguments.len(),
            needed: plan.kernarg_bytes,
        })?;
        let tail = WrapperTail {
            guest_kernarg: dispatch.kernarg_address,
            log: dispatch.log,
            variant: plan.variant,
            dispatch: dispatch.number,
            log_bytes: dispatch.log_bytes,
        };
        let mut wrapper = arguments.to_vec();
        wrapper.resize(plan.tail_offset as usize, 0);
        wrapper.extend(tail.to_words().into_iter().flat_map(u64::to_le_bytes));
        Ok(Packet {
            kernarg_address: place(&wrapper).ok_or(LaunchError::NoWrapper)?,
            kernel_object: load_base.wrapping_add(self.descriptor),
            private_segment_size: dispatch.private_segment_size.max(plan.private_segment_size),
        })
    }
}
