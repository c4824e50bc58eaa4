//! Reads and writes host memory for the lanes of a wave. Every access is checked here.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::atomic::Combine;
use super::{Action, Fence, Request};
use crate::device::{Device, Region};
use crate::fault::{Access, FaultKind};
use crate::lanes::{self, LANES, Lanes, join, split};

/// The GPU's address space, for as long as the regions that the device hands out are good.
pub struct AddressSpace<'a> {
    pub device: &'a dyn Device,
    pub fence: Option<Fence>,
    recent: [Option<Region>; 8],
    next_to_replace: usize,
}

/// Less than 4 GiB of memory, in which a lane names its place by a 32-bit offset.
pub struct Window<'a> {
    host: *mut u8,
    len: u32,
    writable: bool,
    memory: PhantomData<&'a mut [u8]>,
}

/// What became of a [`Request`].
#[derive(Default)]
pub struct Served {
    /// The lanes that lie outside the window, or whose atomic operation is misaligned.
    pub refused: u64,
    /// Whether memory may now differ.
    pub changed: bool,
}

/// Lanes are looked at in groups of this many, for patterns that need no loop.
const GROUP: usize = 16;

impl<'a> AddressSpace<'a> {
    pub fn new(device: &'a dyn Device) -> AddressSpace<'a> {
        AddressSpace {
            device,
            fence: None,
            recent: [None; 8],
            next_to_replace: 0,
        }
    }

    /// A window that holds `bytes` at `address`, and the address at which it starts.
    #[inline(always)]
    pub fn window(
        &mut self,
        address: u64,
        bytes: u32,
        access: Access,
    ) -> Result<(Window<'a>, u64), FaultKind> {
        let write = access == Access::Write;
        let holds = |region: &Region| region.host(address, bytes.into(), write).is_some();
        let region = match self.recent.iter().flatten().find(|region| holds(region)) {
            Some(region) => *region,
            None => self
                .ask_device(address)
                .filter(holds)
                .ok_or(FaultKind::Memory { address, access })?,
        };
        let region = match &self.fence {
            Some(fence) => fence.clip(region, address..address + u64::from(bytes), access)?,
            None => region,
        };
        let skipped = (address - region.start).saturating_sub(1 << 31);
        let window = Window {
            host: region.host.wrapping_add(skipped as usize),
            len: (region.len - skipped).min(u32::MAX.into()) as u32,
            writable: region.writable,
            memory: PhantomData,
        };
        Ok((window, region.start + skipped))
    }

    #[inline(never)]
    fn ask_device(&mut self, address: u64) -> Option<Region> {
        let region = self.device.region(address)?;
        self.recent[self.next_to_replace] = Some(region);
        self.next_to_replace = (self.next_to_replace + 1) % self.recent.len();
        Some(region)
    }

    /// Whether any memory used lately is other than the GPU's own.
    pub fn has_reached_host(&self) -> bool {
        self.recent.iter().flatten().any(|region| !region.is_local)
    }

    /// Copies consecutive dwords.
    pub fn read(
        &mut self,
        address: u64,
        dwords: &mut [u32],
        access: Access,
    ) -> Result<(), FaultKind> {
        let (window, start) = match self.window(address, 4 * dwords.len() as u32, access) {
            Err(fault @ FaultKind::Memory { .. }) => {
                return self.read_front(address, dwords).ok_or(fault);
            }
            other => other?,
        };
        let from = window.host.wrapping_add((address - start) as usize);
        // SAFETY: `window` found all these bytes in one region, and no reference covers a region.
        unsafe { from.copy_to_nonoverlapping(dwords.as_mut_ptr().cast(), size_of_val(dwords)) };
        Ok(())
    }

    /// Reads up to the end of a trimmed region. The bytes beyond it are junk.
    #[cold]
    fn read_front(&self, address: u64, dwords: &mut [u32]) -> Option<()> {
        let region = self
            .device
            .region(address)
            .filter(|region| region.is_trimmed)?;
        let from = region.host(address, 1, false)?;
        let len = (region.start + region.len - address).min(size_of_val(dwords) as u64);
        dwords.fill(0xdead_beef);
        // SAFETY: these bytes lie in the region and fit in `dwords`, and no reference covers a region.
        unsafe { from.copy_to_nonoverlapping(dwords.as_mut_ptr().cast(), len as usize) };
        Some(())
    }
}

impl<'a> Window<'a> {
    /// The bytes of `rows`, in order.
    #[inline(always)]
    pub fn over(rows: &'a mut [Lanes]) -> Window<'a> {
        let len = size_of_val(rows).min(u32::MAX as usize) as u32;
        Window {
            host: rows.as_mut_ptr().cast(),
            len,
            writable: true,
            memory: PhantomData,
        }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// Serves the lanes of `mask`. `rows` holds their data, a dword in each row.
    #[inline(always)]
    pub fn serve(
        &self,
        request: Request,
        offsets: &Lanes,
        mask: u64,
        rows: &mut [Lanes],
    ) -> Served {
        let reads_only = matches!(request.action, Action::Load);
        let last = self
            .len
            .checked_sub(request.bytes)
            .filter(|_| self.writable || reads_only);
        let Some(last) = last else {
            return Served {
                refused: mask,
                changed: false,
            };
        };
        let all_inside = offsets.highest() <= last;
        let inside = if all_inside {
            mask
        } else {
            mask & offsets.mask(|offset| offset <= last)
        };
        let mut served = Served {
            refused: mask & !inside,
            changed: !reads_only,
        };

        // SAFETY: each lane of `inside` has its `request.bytes` in the window, which is writable
        // unless this is a load. The window borrows its memory, so `rows` is not part of it.
        unsafe {
            match (request.action, request.bytes) {
                (Action::Atomic(combine), bytes) => {
                    served = self.combine(combine, bytes == 8, offsets, inside, rows);
                    served.refused |= mask & !inside;
                }
                (_, 1) => self.transfer::<1>(reads_only, offsets, inside, rows),
                (_, 2) => self.transfer::<2>(reads_only, offsets, inside, rows),
                (_, 4) => self.transfer::<4>(reads_only, offsets, inside, rows),
                (_, 8) => self.transfer::<8>(reads_only, offsets, inside, rows),
                (_, 12) => self.transfer::<12>(reads_only, offsets, inside, rows),
                (_, 16) => self.transfer::<16>(reads_only, offsets, inside, rows),
                _ => served.refused = mask,
            }
        }
        served
    }

    /// # Safety
    ///
    /// Each lane of `mask` must have `BYTES` in the window, which must be writable unless `load`.
    #[inline(always)]
    unsafe fn transfer<const BYTES: usize>(
        &self,
        load: bool,
        offsets: &Lanes,
        mask: u64,
        rows: &mut [Lanes],
    ) {
        let rows = &mut rows[..BYTES.div_ceil(4)];
        let place = |lane: usize| self.host.wrapping_add(offsets[lane] as usize);
        let mut remaining = mask;
        for start in (0..LANES).step_by(GROUP) {
            let group = ((1 << GROUP) - 1) << start;
            if mask & group != group {
                continue;
            }
            let offsets = &offsets.as_chunks().0[start / GROUP];
            if load && steps_by(offsets, 0) {
                // SAFETY: the caller vouches for the group's first lane.
                let dwords = unsafe { read::<BYTES>(place(start)) };
                for (row, dword) in rows.iter_mut().zip(dwords) {
                    row[start..start + GROUP].fill(dword);
                }
            } else if BYTES == 4 && steps_by(offsets, 4) {
                let lanes = rows[0][start..start + GROUP].as_mut_ptr().cast::<u8>();
                let (from, to) = if load {
                    (place(start), lanes)
                } else {
                    (lanes, place(start))
                };
                // SAFETY: these are the dwords of the group's lanes, for which the caller vouches.
                // Their offsets do not wrap, as the window is shorter than 4 GiB.
                unsafe { from.copy_to_nonoverlapping(to, 4 * GROUP) };
            } else {
                continue;
            }
            remaining &= !group;
        }
        if load {
            for lane in lanes::active(remaining) {
                // SAFETY: the caller vouches for this lane.
                let dwords = unsafe { read::<BYTES>(place(lane)) };
                rows.iter_mut()
                    .zip(dwords)
                    .for_each(|(row, dword)| row[lane] = dword);
            }
        } else {
            for lane in lanes::active(remaining) {
                let dwords =
                    std::array::from_fn(|index| rows.get(index).map_or(0, |row| row[lane]));
                // SAFETY: the caller vouches for this lane.
                unsafe { write::<BYTES>(place(lane), dwords) };
            }
        }
    }

    /// Rows 0 and 1 bring the operand and take the old value. Rows 2 and 3 bring a second operand.
    ///
    /// # Safety
    ///
    /// Each lane of `mask` must have its dword or two in the window, which must be writable.
    #[inline(never)]
    unsafe fn combine(
        &self,
        combine: Combine,
        wide: bool,
        offsets: &Lanes,
        mask: u64,
        rows: &mut [Lanes],
    ) -> Served {
        let mut served = Served::default();
        for lane in lanes::active(mask) {
            let place = self.host.wrapping_add(offsets[lane] as usize);
            if !place.addr().is_multiple_of(if wide { 8 } else { 4 }) {
                served.refused |= 1 << lane;
                continue;
            }
            let [a, b] =
                [0, 2].map(|row| join(rows[row][lane], if wide { rows[row + 1][lane] } else { 0 }));
            let (old, new) = if wide {
                // SAFETY: the caller vouches for the place, and it is aligned.
                let atomic = unsafe { AtomicU64::from_ptr(place.cast()) };
                let old = atomic.update(SeqCst, SeqCst, |old| combine(old, a, b));
                (old, combine(old, a, b))
            } else {
                // SAFETY: as above.
                let atomic = unsafe { AtomicU32::from_ptr(place.cast()) };
                let old = atomic
                    .update(SeqCst, SeqCst, |old| combine(old.into(), a, b) as u32)
                    .into();
                (old, combine(old, a, b) & 0xffff_ffff)
            };
            served.changed |= old != new;
            [rows[0][lane], rows[1][lane]] = split(old);
        }
        served
    }
}

#[inline(always)]
fn steps_by(offsets: &[u32; GROUP], stride: u32) -> bool {
    let (mut expected, mut wrong) = (offsets[0], 0);
    for offset in offsets {
        wrong |= offset ^ expected;
        expected = expected.wrapping_add(stride);
    }
    wrong == 0
}

// A GPU's atomic loads and stores are its ordinary ones, so eight bytes must move as one.

/// # Safety
///
/// The `BYTES` at `place` must be readable.
#[inline(always)]
unsafe fn read<const BYTES: usize>(place: *const u8) -> [u32; 4] {
    if BYTES == 8 && place.cast::<u64>().is_aligned() {
        // SAFETY: the caller vouches for the place, and it is aligned.
        let [low, high] = split(unsafe { place.cast::<u64>().read_volatile() });
        return [low, high, 0, 0];
    }
    let mut dwords = [0; 4];
    // SAFETY: the caller vouches for the source, and no more bytes are copied than `dwords` has.
    unsafe { place.copy_to_nonoverlapping(dwords.as_mut_ptr().cast(), BYTES.min(16)) };
    dwords
}

/// # Safety
///
/// The `BYTES` at `place` must be writable.
#[inline(always)]
unsafe fn write<const BYTES: usize>(place: *mut u8, dwords: [u32; 4]) {
    if BYTES == 8 && place.cast::<u64>().is_aligned() {
        // SAFETY: the caller vouches for the place, and it is aligned.
        return unsafe {
            place
                .cast::<u64>()
                .write_volatile(join(dwords[0], dwords[1]))
        };
    }
    // SAFETY: the caller vouches for the target, and no more bytes are copied than `dwords` has.
    unsafe { place.copy_from_nonoverlapping(dwords.as_ptr().cast(), BYTES.min(16)) };
}
