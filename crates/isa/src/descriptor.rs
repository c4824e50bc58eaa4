//! The kernel descriptor: what hardware must set up before a kernel's first instruction.

/// The 64 bytes at a kernel's `.kd` symbol, to which a dispatch packet points.
///
/// The old 256-byte header of ROCr's built-in kernels agrees with it from `entry_offset` on. Its
/// three sizes before that are something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelDescriptor {
    pub group_segment_size: u32,
    pub private_segment_size: u32,
    /// Zero if unspecified.
    pub kernarg_size: u32,
    /// The address of the first instruction, less that of the descriptor.
    pub entry_offset: i64,
    pub rsrc1: u32,
    pub rsrc2: u32,
    pub rsrc3: u32,
    pub properties: u16,
    pub preload: u16,
}

/// A value that a kernel can ask for in its first SGPRs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserSgpr {
    PrivateSegmentBuffer,
    DispatchPointer,
    QueuePointer,
    KernargPointer,
    DispatchId,
    FlatScratchInit,
    PrivateSegmentSize,
}

impl UserSgpr {
    /// In the order of the registers, which is that of their bits in the descriptor.
    pub const ALL: [UserSgpr; 7] = [
        UserSgpr::PrivateSegmentBuffer,
        UserSgpr::DispatchPointer,
        UserSgpr::QueuePointer,
        UserSgpr::KernargPointer,
        UserSgpr::DispatchId,
        UserSgpr::FlatScratchInit,
        UserSgpr::PrivateSegmentSize,
    ];

    pub fn dwords(self) -> u32 {
        match self {
            UserSgpr::PrivateSegmentBuffer => 4,
            UserSgpr::PrivateSegmentSize => 1,
            _ => 2,
        }
    }
}

impl KernelDescriptor {
    pub const SIZE: usize = 64;

    /// How far past the entry a kernel starts when hardware has preloaded its arguments.
    pub const PRELOAD_ENTRY: u64 = 256;

    pub fn parse(bytes: &[u8; Self::SIZE]) -> KernelDescriptor {
        let (words, _) = bytes.as_chunks();
        let word = |offset: usize| u32::from_le_bytes(words[offset / 4]);
        KernelDescriptor {
            group_segment_size: word(0),
            private_segment_size: word(4),
            kernarg_size: word(8),
            entry_offset: i64::from(word(20)) << 32 | i64::from(word(16)),
            rsrc3: word(44),
            rsrc1: word(48),
            rsrc2: word(52),
            properties: word(56) as u16,
            preload: (word(56) >> 16) as u16,
        }
    }

    /// With zeros in the reserved bytes.
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        let mut words = [0; Self::SIZE / 4];
        words[..3].copy_from_slice(&[
            self.group_segment_size,
            self.private_segment_size,
            self.kernarg_size,
        ]);
        (words[4], words[5]) = (self.entry_offset as u32, (self.entry_offset >> 32) as u32);
        let enables = u32::from(self.preload) << 16 | u32::from(self.properties);
        words[11..15].copy_from_slice(&[self.rsrc3, self.rsrc1, self.rsrc2, enables]);
        std::array::from_fn(|byte| words[byte / 4].to_le_bytes()[byte % 4])
    }

    /// Vector registers per lane, ordinary and accumulating together.
    pub fn vgprs(&self) -> u32 {
        ((self.rsrc1 & 63) + 1) * 8
    }

    /// The number of the vector register that is `a0`.
    pub fn accum_offset(&self) -> u32 {
        ((self.rsrc3 & 63) + 1) * 4
    }

    /// Scalar registers, with those that hold VCC and its like.
    pub fn sgprs(&self) -> u32 {
        ((self.rsrc1 >> 6 & 15) + 1) * 8
    }

    /// The first value of the MODE register: rounding, denormals, DX10 clamp and IEEE.
    pub fn mode(&self) -> u32 {
        self.rsrc1 >> 12 & 0xff | (self.rsrc1 >> 21 & 1) << 8 | (self.rsrc1 >> 23 & 1) << 9
    }

    pub fn user_sgprs(&self) -> impl Iterator<Item = UserSgpr> {
        UserSgpr::ALL
            .into_iter()
            .filter(|sgpr| self.properties >> *sgpr as u16 & 1 != 0)
    }

    /// The SGPR at which the workgroup's ids start. Preloaded arguments count as user SGPRs.
    pub fn user_sgpr_count(&self) -> u32 {
        self.rsrc2 >> 1 & 31
    }

    /// The dwords of the arguments that follow the user SGPRs.
    pub fn preloaded_arguments(&self) -> std::ops::Range<u32> {
        let (first, count) = (u32::from(self.preload >> 7), u32::from(self.preload & 127));
        first..first + count
    }

    /// Which of its x, y and z a workgroup is told.
    pub fn workgroup_ids(&self) -> [bool; 3] {
        [7, 8, 9].map(|bit| self.rsrc2 >> bit & 1 != 0)
    }

    pub fn has_workgroup_info(&self) -> bool {
        self.rsrc2 >> 10 & 1 != 0
    }

    /// How many of its x, y and z a work-item is told, in `v0`.
    pub fn workitem_dimensions(&self) -> u32 {
        ((self.rsrc2 >> 11 & 3) + 1).min(3)
    }

    /// Whether the kernel may need more private memory than `private_segment_size`.
    pub fn has_dynamic_stack(&self) -> bool {
        self.properties >> 11 & 1 != 0
    }
}
