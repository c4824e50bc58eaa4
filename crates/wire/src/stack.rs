//! How the frames of a call stack are packed into the words of a [`Stack`](crate::message::Stack).

/// The most native frames in a stack, and the most Python frames. The outermost are left out.
pub const DEPTH_LIMIT: usize = 256;
/// The most distinct stacks in one process's recording.
pub const STACKS_LIMIT: usize = 100_000;
/// A module's [`fingerprint`] covers this much of the start of its file.
pub const FINGERPRINT_BYTES: usize = 4096;

/// Among the ids of Python frames: those before it were run by one native call of the interpreter.
pub const END_OF_EVALUATION: u64 = 0;

/// What a module is to a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Other,
    Agent,
    /// It holds CPython's interpreter.
    Python,
}

/// A place in machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The id of its [`Module`](crate::message::Module), or 0 for code that is in no file.
    pub module: u16,
    /// As the module's own symbols count addresses. It lies inside the calling instruction.
    pub address: u64,
}

impl Place {
    const ADDRESS_BITS: u32 = 48;
    const ADDRESS_MASK: u64 = (1 << Self::ADDRESS_BITS) - 1;

    pub fn pack(self) -> u64 {
        u64::from(self.module) << Self::ADDRESS_BITS | self.address & Self::ADDRESS_MASK
    }

    pub fn unpack(word: u64) -> Self {
        Self {
            module: (word >> Self::ADDRESS_BITS) as u16,
            address: word & Self::ADDRESS_MASK,
        }
    }
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2d35_8dcc_aa6c_78a5) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Tells builds apart, since a file's start holds its layout and its build id.
pub fn fingerprint(start: &[u8; FINGERPRINT_BYTES]) -> u64 {
    let (words, _) = start.as_chunks();
    words
        .iter()
        .fold(0, |hash, &word| mix(hash, u64::from_le_bytes(word)))
}
