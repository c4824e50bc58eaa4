//! One vector register, and the masks that choose among its lanes.
//!
//! These are plain loops in shapes that the compiler turns into vector instructions. They are always
//! inlined, so that they take on the instruction set of their caller.

use std::ops::{Deref, DerefMut};

pub const LANES: usize = 64;

/// One dword for each lane of a wave.
#[derive(Clone, Copy, Hash)]
#[repr(C, align(64))]
pub struct Lanes(pub [u32; LANES]);

/// Each lane's own number.
pub static LANE_NUMBERS: Lanes = {
    let mut lanes = Lanes::ZERO;
    let mut lane = 0;
    while lane < LANES {
        lanes.0[lane] = lane as u32;
        lane += 1;
    }
    lanes
};

impl Lanes {
    pub const ZERO: Lanes = Lanes([0; LANES]);

    #[inline(always)]
    pub fn set_each(&mut self, value: impl Fn(usize) -> u32) {
        for (lane, slot) in self.0.iter_mut().enumerate() {
            *slot = value(lane);
        }
    }

    #[inline(always)]
    pub fn update(&mut self, change: impl Fn(u32) -> u32) {
        for slot in &mut self.0 {
            *slot = change(*slot);
        }
    }

    /// Takes the lanes of `new` that `mask` names.
    #[inline(always)]
    pub fn merge(&mut self, new: &Lanes, mask: u64) {
        if mask == !0 {
            *self = *new;
            return;
        }
        for (half, bits) in halves(mask) {
            for bit in 0..32 {
                let taken = spread(bits, bit);
                self.0[half + bit] = new.0[half + bit] & taken | self.0[half + bit] & !taken;
            }
        }
    }

    /// Sets each lane to all ones or all zeros, as its bit of `mask` says.
    #[inline(always)]
    pub fn expand(&mut self, mask: u64) {
        for (half, bits) in halves(mask) {
            for bit in 0..32 {
                self.0[half + bit] = spread(bits, bit);
            }
        }
    }

    #[inline(always)]
    pub fn highest(&self) -> u32 {
        let mut highest = 0;
        for value in &self.0 {
            highest = highest.max(*value);
        }
        highest
    }

    /// The mask of the lanes whose value passes `test`.
    #[inline(always)]
    pub fn mask(&self, test: impl Fn(u32) -> bool) -> u64 {
        let (mut low, mut high) = (0u32, 0u32);
        for bit in 0..32 {
            low |= u32::from(test(self.0[bit])) << bit;
            high |= u32::from(test(self.0[32 + bit])) << bit;
        }
        join(low, high)
    }
}

#[inline(always)]
fn halves(mask: u64) -> [(usize, u32); 2] {
    [(0, mask as u32), (32, (mask >> 32) as u32)]
}

#[inline(always)]
fn spread(bits: u32, bit: usize) -> u32 {
    if bits & 1 << bit != 0 { !0 } else { 0 }
}

#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
pub fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// The lowest lane in a mask, or lane 0 if it is empty.
#[inline(always)]
pub fn first(mask: u64) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// The lanes in a mask, lowest first.
#[inline(always)]
pub fn active(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Deref for Lanes {
    type Target = [u32; LANES];

    #[inline(always)]
    fn deref(&self) -> &[u32; LANES] {
        &self.0
    }
}

impl DerefMut for Lanes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u32; LANES] {
        &mut self.0
    }
}
