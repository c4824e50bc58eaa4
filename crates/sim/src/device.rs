//! What a kernel can reach outside its own registers, LDS and private memory.
#![allow(unsafe_code)]

use crate::wave_sync::WaveSync;

/// The GPU around the waves: its address space, its clock and its line to the host.
pub trait Device {
    /// The mapped range that holds `address`, if any.
    fn region(&self, address: u64) -> Option<Region>;

    /// The time in ticks of 100 MHz.
    fn clock(&self) -> u64;

    /// A wave ran `s_sendmsg sendmsg(MSG_INTERRUPT)` with this value in M0.
    fn interrupt(&self, m0: u32);

    /// The most waves that one dispatch may have in flight, on all threads: compute units times their wave slots.
    /// The runtime sizes the buffers of device `printf` by this figure.
    fn wave_slots(&self) -> u32 {
        128
    }

    /// The barriers of the dispatch's queue, if it is the one for cooperative launches.
    fn wave_sync(&self) -> Option<&WaveSync> {
        None
    }
}

/// A range of GPU addresses and the host memory behind it.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub(crate) start: u64,
    pub(crate) len: u64,
    pub(crate) host: *mut u8,
    pub(crate) writable: bool,
    pub(crate) is_local: bool,
    pub(crate) is_trimmed: bool,
}

impl Region {
    /// # Safety
    ///
    /// The `len` bytes at `host` must be readable, and writable if `writable` is set, until the
    /// call of [`Dispatch::new`](crate::Dispatch::new) or [`Dispatch::run`](crate::Dispatch::run)
    /// that asked for the region returns. No Rust reference may cover them meanwhile.
    pub unsafe fn new(start: u64, len: u64, host: *mut u8, writable: bool) -> Region {
        Region {
            start,
            len,
            host,
            writable,
            is_local: false,
            is_trimmed: false,
        }
    }

    /// Says that this is the GPU's own memory. A wave that polls only such may be in a deadlock.
    pub fn local(self) -> Region {
        Region {
            is_local: true,
            ..self
        }
    }

    /// Ends the region after the `len` bytes that the program asked for. Compilers widen scalar loads
    /// beyond them, which is harmless, so such a load has only to start inside.
    pub fn trimmed(self, len: u64) -> Region {
        Region {
            len: len.min(self.len),
            is_trimmed: true,
            ..self
        }
    }

    /// The part that lies in `bounds`.
    pub(crate) fn within(self, bounds: std::ops::Range<u64>) -> Region {
        let skipped = bounds.start.saturating_sub(self.start).min(self.len);
        Region {
            start: self.start + skipped,
            len: bounds
                .end
                .saturating_sub(self.start)
                .min(self.len)
                .saturating_sub(skipped),
            host: self.host.wrapping_add(skipped as usize),
            ..self
        }
    }

    /// The host address of `len` bytes at `address`, if they all lie inside and allow the access.
    #[inline]
    pub fn host(&self, address: u64, len: u64, write: bool) -> Option<*mut u8> {
        let offset = address.checked_sub(self.start)?;
        let inside = len <= self.len.checked_sub(offset)?;
        (inside && (self.writable || !write)).then(|| self.host.wrapping_add(offset as usize))
    }
}
