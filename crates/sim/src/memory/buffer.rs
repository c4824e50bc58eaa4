//! Buffer descriptors: where a lane's access lies, and whether it is within the limit.
//!
//! Beyond the limit a load gives zero and a store does nothing. Programs rely on that.

use super::{Action, Request, Shared};
use crate::fault::FaultKind;
use crate::lanes::{self, Lanes, join, split};
use crate::wave::Wave;

/// The buffer descriptor that a kernel is given for its private memory: base 0, swizzled, with the
/// lane's number as the index, a stride of 64 lanes and no limit.
pub const SCRATCH_DESCRIPTOR: [u32; 4] = [0, SWIZZLED, !0, ADD_LANE | 3 << 21];

/// A bit of a descriptor's second dword.
const SWIZZLED: u32 = 1 << 31;
/// A bit of its fourth.
const ADD_LANE: u32 = 1 << 23;
/// The bytes of a record that stay together in a swizzled buffer.
const ELEMENT: u64 = 4;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub base: u64,
    pub stride: u32,
    /// The limit: in records for an access with an index, otherwise in bytes.
    pub records: u32,
    /// The limit in bytes, less the instruction's scalar offset. AMD's guides leave that offset out
    /// of the check, but rocBLAS's kernels rely on its being in.
    room: u32,
    swizzled: bool,
    flags: u32,
}

/// What the lanes add to a buffer's base.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub index: Option<&'a Lanes>,
    pub offsets: &'a Lanes,
    pub exec: u64,
}

impl Buffer {
    /// From four scalar registers. `displacement` is the instruction's scalar offset.
    #[inline(always)]
    pub fn read(wave: &Wave, first: u8, displacement: u32) -> Buffer {
        let [low, second, records, flags] = [0, 1, 2, 3].map(|dword| wave.scalar(first + dword));
        Buffer {
            base: join(low, second & 0xffff) + u64::from(displacement),
            stride: second >> 16 & 0x3fff,
            records,
            room: records.saturating_sub(displacement),
            swizzled: second & SWIZZLED != 0,
            flags,
        }
    }

    /// As an instruction sees it that does not convert its data.
    #[inline(always)]
    pub fn untyped(mut self) -> Buffer {
        match (self.adds_lane(), self.data_format()) {
            (true, high_bits) => self.stride |= high_bits << 14,
            // The invalid format marks a descriptor that is not bound.
            (false, 0) => (self.records, self.room) = (0, 0),
            _ => {}
        }
        self
    }

    #[inline(always)]
    pub fn data_format(self) -> u32 {
        self.flags >> 15 & 15
    }

    pub fn number_format(self) -> u32 {
        self.flags >> 12 & 7
    }

    /// What a typed load gives in a channel: 0, 1, or from 4 on one of the channels in memory.
    pub fn selector(self, channel: usize) -> u32 {
        self.flags >> (3 * channel) & 7
    }

    #[inline(always)]
    fn adds_lane(self) -> bool {
        self.flags & ADD_LANE != 0
    }

    /// Whether it derives from [`SCRATCH_DESCRIPTOR`]. No global memory lies that low.
    #[inline(always)]
    pub fn is_private(self) -> bool {
        self.swizzled && self.adds_lane() && self.base >> 32 == 0
    }

    /// The lanes within the limit, if offsets simply add to the base and the limit splits no access.
    #[inline(always)]
    pub fn wholly_inside(self, places: Places, bytes: u32) -> Option<u64> {
        if self.swizzled || self.adds_lane() || places.index.is_some() {
            return None;
        }
        let below = |limit: u32| places.exec & places.offsets.mask(|offset| offset < limit);
        let inside = below(self.room.saturating_sub((bytes - 1) & !3));
        (inside == places.exec || inside == below(self.room)).then_some(inside)
    }

    /// Serves any access.
    #[inline(never)]
    pub(super) fn access(
        self,
        request: Request,
        places: Places,
        shared: &mut Shared,
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        // The dwords of a load or a store are checked one by one.
        let (pieces, bytes) = match request.action {
            Action::Atomic(_) => (1, request.bytes),
            _ => (request.bytes.div_ceil(4), request.bytes.min(4)),
        };
        for piece in 0..pieces {
            let (address, inside) = self.locate(places, 4 * piece);
            let rows = &mut rows[piece as usize..];
            shared.serve_rare(Request { bytes, ..request }, &address, inside, 0, rows)?;
            for row in &mut rows[..bytes.div_ceil(4) as usize] {
                row.merge(&Lanes::ZERO, !inside);
            }
        }
        Ok(())
    }

    /// The addresses of what lies `further` bytes into each lane's access, and the lanes within the limit.
    pub fn locate(self, places: Places, further: u32) -> ([Lanes; 2], u64) {
        let (mut address, mut inside) = ([Lanes::ZERO; 2], 0);
        let (stride, interleaved) = (u64::from(self.stride), 8 << (self.flags >> 21 & 3));
        for lane in lanes::active(places.exec) {
            let offset = u64::from(places.offsets[lane]) + u64::from(further);
            let index = places.index.map(|index| u64::from(index[lane]));
            let within = match index.filter(|_| stride != 0) {
                Some(index) => index < self.records.into(),
                None => offset < self.room.into(),
            };
            let unlimited = self.adds_lane() && index.is_none();
            inside |= u64::from(unlimited || within) << lane;

            let record = index.unwrap_or(0) + if self.adds_lane() { lane as u64 } else { 0 };
            let distance = if self.swizzled {
                let group = record / interleaved * stride + offset / ELEMENT * ELEMENT;
                group * interleaved + record % interleaved * ELEMENT + offset % ELEMENT
            } else {
                record * stride + offset
            };
            [address[0][lane], address[1][lane]] = split(self.base + distance);
        }
        (address, inside)
    }
}
