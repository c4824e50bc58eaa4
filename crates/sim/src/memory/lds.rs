//! The LDS instructions that are more than one access at each lane's own address.

use wavetap_isa::{Field, Instruction, Operand, register};

use super::{Action, Request, Shared};
use crate::fault::FaultKind;
use crate::lanes::{LANES, Lanes, join};
use crate::op::{Next, Rare};
use crate::wave::{Allocation, Wave};

/// The numbers are vector registers, unless they have names.
enum Kind {
    /// At M0, with a dword for each lane.
    ReadByLane(usize),
    WriteByLane(usize),
    /// Counts the active lanes into a dword at M0, or out of it, and gives all its old value.
    Count {
        dst: usize,
        up: bool,
    },
    /// Two exchanges, each at an offset that counts `stride` bytes.
    Exchange {
        dst: usize,
        address: usize,
        data: [usize; 2],
        dwords: usize,
        stride: u32,
    },
    /// Each 16 lanes read the rows of a matrix with 16 columns, and each lane gets a column.
    Transpose {
        dst: usize,
        address: usize,
        element_bits: usize,
    },
}

struct LdsOp {
    kind: Kind,
    offset: u32,
}

/// `None` if the instruction is not one of these.
pub fn lower(
    instruction: &Instruction,
    allocation: Allocation,
) -> Result<Option<Box<dyn Rare>>, FaultKind> {
    let vector = |field| allocation.vector(instruction.operand(field).unwrap_or(Operand::Off));
    let words: Vec<_> = instruction.name().split('_').collect();
    let kind = match words[1..] {
        ["read", "addtid", _] => Kind::ReadByLane(vector(Field::Dst)?),
        ["write", "addtid", _] => Kind::WriteByLane(vector(Field::Data)?),
        [name @ ("append" | "consume")] => Kind::Count {
            dst: vector(Field::Dst)?,
            up: name == "append",
        },
        [name @ ("wrxchg2" | "wrxchg2st64"), _, holds] => {
            let dwords = if holds == "b64" { 2 } else { 1 };
            Kind::Exchange {
                dst: vector(Field::Dst)?,
                address: vector(Field::Address)?,
                data: [vector(Field::Data)?, vector(Field::Data1)?],
                dwords,
                stride: dwords as u32 * if name == "wrxchg2" { 4 } else { 256 },
            }
        }
        ["read", _, "tr", element] => Kind::Transpose {
            dst: vector(Field::Dst)?,
            address: vector(Field::Address)?,
            element_bits: element[1..].parse().map_err(|_| FaultKind::Unsupported)?,
        },
        _ => return Ok(None),
    };
    let offset = instruction.offset() as u32;
    Ok(Some(Box::new(LdsOp { kind, offset })))
}

impl Rare for LdsOp {
    fn run(&self, wave: &mut Wave, shared: &mut Shared) -> Result<Next, FaultKind> {
        let exec = wave.exec();
        let mut serve = |action, dwords: usize, base: &Lanes, by: u32, rows: &mut [Lanes]| {
            let mut address = [*base, Lanes::ZERO];
            address[0].update(|base| base.wrapping_add(by));
            let bytes = 4 * dwords as u32;
            shared.serve_rare(Request { action, bytes }, &address, 0, exec, rows)
        };
        let at_m0 = (wave.scalar(register::M0) & 0xffff) + self.offset;
        let by_lane = || Lanes(std::array::from_fn(|lane| 4 * lane as u32));
        let mut rows = [Lanes::ZERO; 4];
        let (dst, dwords) = match self.kind {
            Kind::ReadByLane(dst) => {
                serve(Action::Load, 1, &by_lane(), at_m0, &mut rows)?;
                (dst, 1)
            }
            Kind::WriteByLane(data) => {
                serve(
                    Action::Store,
                    1,
                    &by_lane(),
                    at_m0,
                    &mut [wave.vectors[data]],
                )?;
                (0, 0)
            }
            Kind::Count { dst, up } => {
                serve(Action::Load, 1, &Lanes::ZERO, at_m0, &mut rows)?;
                let (mut new, lanes) = (rows[0], exec.count_ones() as i32);
                new.update(|old| old.wrapping_add_signed(if up { lanes } else { -lanes }));
                serve(Action::Store, 1, &Lanes::ZERO, at_m0, &mut [new])?;
                (dst, 1)
            }
            Kind::Exchange {
                dst,
                address,
                data,
                dwords,
                stride,
            } => {
                let swap = Action::Atomic(|_, new, _| new);
                for (which, first) in data.into_iter().enumerate() {
                    let mut operands = [Lanes::ZERO; 4];
                    operands[..dwords].copy_from_slice(&wave.vectors[first..][..dwords]);
                    let offset = (self.offset >> (8 * which) & 0xff) * stride;
                    serve(swap, dwords, &wave.vectors[address], offset, &mut operands)?;
                    rows[which * dwords..][..dwords].copy_from_slice(&operands[..dwords]);
                }
                (dst, 2 * dwords)
            }
            Kind::Transpose {
                dst,
                address,
                element_bits,
            } => {
                let dwords = if element_bits == 6 { 3 } else { 2 };
                serve(
                    Action::Load,
                    dwords,
                    &wave.vectors[address],
                    self.offset,
                    &mut rows,
                )?;
                rows = match element_bits {
                    4 => transpose::<4, 16>(&rows),
                    6 => transpose::<6, 16>(&rows),
                    8 => transpose::<8, 8>(&rows),
                    _ => transpose::<16, 4>(&rows),
                };
                (dst, dwords)
            }
        };
        for (register, row) in wave.vectors[dst..][..dwords].iter_mut().zip(&rows) {
            register.merge(row, exec);
        }
        Ok(Next::Following)
    }
}

/// A lane holds `COUNT` elements of `BITS` bits, before and after.
fn transpose<const BITS: usize, const COUNT: usize>(read: &[Lanes; 4]) -> [Lanes; 4] {
    let mut columns = [Lanes::ZERO; 4];
    for lane in 0..LANES {
        let mut column = 0u128;
        for row in 0..COUNT {
            let holder = match BITS {
                // Here the rows of two neighbouring matrices alternate in fours.
                6 => lane & 32 | ((lane & 16) / 4) | (row / 4 * 8) | (row % 4),
                _ => lane & !15 | ((16 * row + lane % 16) / COUNT),
            };
            let first = lane % COUNT * BITS;
            let pair = join(read[first / 32][holder], read[first / 32 + 1][holder]);
            column |= u128::from(pair >> (first % 32) & ((1 << BITS) - 1)) << (row * BITS);
        }
        for (index, dword) in columns.iter_mut().enumerate() {
            dword[lane] = (column >> (32 * index)) as u32;
        }
    }
    columns
}
