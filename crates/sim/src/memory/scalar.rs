//! Scalar stores and atomics, and scalar access to buffers and private memory.
//!
//! Each is made as the access of a single lane. Plain scalar loads have a shorter path of their own.

use wavetap_isa::{Field, Instruction};

use super::buffer::Buffer;
use super::lower::request;
use super::{Action, Request, Shared};
use crate::fault::FaultKind;
use crate::lanes::{LANES, Lanes, split};
use crate::op::{Next, Rare};
use crate::wave::{Source, Wave, scalar_register};

#[derive(Clone, Copy)]
enum Space {
    Global,
    Buffer,
    Scratch,
}

struct ScalarAccess {
    space: Space,
    request: Request,
    data: u8,
    /// Whether a second operand follows the first.
    compares: bool,
    returns: bool,
    base: u8,
    offset: i32,
    register_offset: Source,
}

/// `None` if the instruction is not one of these.
pub fn lower(instruction: &Instruction) -> Result<Option<Box<dyn Rare>>, FaultKind> {
    let name = instruction.name().trim_start_matches("s_");
    let (space, name) = match name.split_once('_') {
        Some(("buffer", rest)) => (Space::Buffer, rest),
        Some(("scratch", rest)) => (Space::Scratch, rest),
        Some(("store" | "atomic", _)) => (Space::Global, name),
        _ => return Ok(None),
    };
    let request = request(name).ok_or(FaultKind::Unsupported)?;
    let register = |field| scalar_register(instruction.operand(field));
    Ok(Some(Box::new(ScalarAccess {
        space,
        request,
        data: register(Field::Data)?,
        compares: name.contains("cmpswap"),
        returns: match request.action {
            Action::Load => true,
            Action::Store => false,
            Action::Atomic(_) => instruction.has(Field::Glc),
        },
        base: register(Field::Base)?,
        offset: instruction.offset(),
        register_offset: register(Field::Imm).map_or(Source::Constant(0), Source::Scalar),
    })))
}

impl Rare for ScalarAccess {
    fn run(&self, wave: &mut Wave, shared: &mut Shared) -> Result<Next, FaultKind> {
        let (base, limit, unit) = match self.space {
            Space::Global => (wave.pair(self.base), None, 1),
            // The register counts the bytes of one lane.
            Space::Scratch => (wave.pair(self.base), None, LANES as u64),
            Space::Buffer => {
                let buffer = Buffer::read(wave, self.base, 0);
                let limit = u64::from(buffer.stride.max(1)) * u64::from(buffer.records);
                (buffer.base & !3, Some(limit), 1)
            }
        };
        let from_register = u64::from(wave.uniform(self.register_offset) as u32) * unit;
        let start = from_register.wrapping_add_signed(self.offset.into());

        // The dwords of a load or a store are checked one by one.
        let dwords = self.request.bytes as u8 / 4;
        let (pieces, dwords) = match self.request.action {
            Action::Atomic(_) => (1, dwords),
            _ => (dwords, 1),
        };
        let request = Request {
            bytes: 4 * u32::from(dwords),
            ..self.request
        };
        for piece in 0..pieces {
            let (data, offset) = (self.data + piece, start.wrapping_add(4 * u64::from(piece)));
            let address = base.wrapping_add(offset) & !3;
            // Private memory starts at 0, and has a dword of each lane in turn.
            let private = matches!(self.space, Space::Scratch) && address >> 32 == 0;
            let lane = if private {
                address as usize / 4 % LANES
            } else {
                0
            };

            let mut rows = [Lanes::ZERO; 4];
            for dword in 0..dwords {
                rows[usize::from(dword)][lane] = wave.scalar(data + dword);
                if self.compares {
                    rows[usize::from(2 + dword)][lane] = wave.scalar(data + dwords + dword);
                }
            }
            if limit.is_some_and(|limit| offset >= limit) {
                rows = [Lanes::ZERO; 4];
            } else if private {
                let offsets = Lanes([(address / size_of::<Lanes>() as u64 * 4) as u32; LANES]);
                wave.private
                    .serve(request, &offsets, 1 << lane, &mut rows)?;
            } else {
                let address = split(address).map(|dword| Lanes([dword; LANES]));
                shared.serve_rare(request, &address, 1, 0, &mut rows)?;
            }
            for dword in (0..dwords).filter(|_| self.returns) {
                wave.set_scalar(data + dword, rows[usize::from(dword)][lane]);
            }
        }
        Ok(Next::Following)
    }
}
