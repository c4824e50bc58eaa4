//! The layouts of AQL packets.

use zerocopy::{FromBytes, transmute};

use super::fault::Fault;
use super::signal::Signal;

pub const BYTES: u64 = 64;
/// The type of a slot that holds no packet.
pub const INVALID: u8 = 1;
/// The offset of a word that every kind of packet reserves.
pub const RESERVED: u64 = 48;

/// A packet as it lies in its slot.
pub type Words = [u64; 8];

pub struct Packet {
    pub body: Body,
    /// It starts only once all earlier packets have ended.
    pub barrier: bool,
    pub completion: Signal,
}

pub enum Body {
    Dispatch(Dispatch),
    Control(Control),
}

/// A packet that the processor carries out itself.
pub enum Control {
    BarrierAnd([Signal; 5]),
    BarrierOr([Signal; 5]),
    BarrierValue(BarrierValue),
    /// A buffer of commands in the processor's native format, PM4.
    Commands {
        address: u64,
        words: u32,
    },
    /// In a vendor format that means nothing here.
    Unknown(Words),
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Dispatch {
    _header: u32,
    pub workgroup: [u16; 3],
    _reserved: u16,
    pub grid: [u32; 3],
    pub private_segment_size: u32,
    pub group_segment_size: u32,
    pub kernel_object: u64,
    pub kernarg_address: u64,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct BarrierValue {
    _header: u64,
    pub signal: Signal,
    value: i64,
    mask: i64,
    condition: u32,
    _reserved: [u32; 3],
}

impl Packet {
    pub fn parse(slot: Words, any_vendor_format: bool) -> Result<Packet, Fault> {
        let [head @ .., _reserved, completion] = slot;
        let [first, rest @ ..] = head;
        let [kind, flags, vendor_format, ..] = first.to_le_bytes();
        let body = match (kind, vendor_format) {
            (2, _) => Body::Dispatch(transmute!(head)),
            (3, _) => Body::Control(Control::BarrierAnd(transmute!(rest))),
            (5, _) => Body::Control(Control::BarrierOr(transmute!(rest))),
            (0, 1) => Body::Control(Control::Commands {
                address: head[1] & 0xffff_ffff_fffc,
                words: head[2] as u32 & 0xf_ffff,
            }),
            (0, 2) if head[4] as u32 <= 3 => Body::Control(Control::BarrierValue(transmute!(head))),
            (0, 3..) if any_vendor_format => Body::Control(Control::Unknown(slot)),
            _ => {
                return Err(Fault::Packet {
                    family: "AQL",
                    header: first as u32,
                });
            }
        };
        Ok(Packet {
            body,
            barrier: flags & 1 != 0,
            completion: transmute!(completion),
        })
    }
}

impl BarrierValue {
    pub fn passes(&self, value: i64) -> bool {
        let value = value & self.mask;
        match self.condition {
            0 => value == self.value,
            1 => value != self.value,
            2 => value < self.value,
            _ => value >= self.value,
        }
    }
}
