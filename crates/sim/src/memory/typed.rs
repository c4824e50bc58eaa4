//! Buffer loads and stores that convert between a format in memory and numbers in registers.

use wavetap_isa::{Encoding, Field, Instruction, Operand};

use super::buffer::{Buffer, Places};
use super::lower::address;
use super::{Action, Address, Request, Shared, direct};
use crate::fault::FaultKind;
use crate::lanes::{self, Lanes};
use crate::number::{Format, Rounding};
use crate::op::{Next, Rare};
use crate::wave::{Allocation, Wave};

/// For each data format, the bits of its channels from X on.
#[rustfmt::skip]
const CHANNELS: [&[u32]; 16] = [
    &[], &[8], &[16], &[8, 8], &[32], &[16, 16], &[11, 11, 10], &[10, 11, 11], &[2, 10, 10, 10],
    &[10, 10, 10, 2], &[8, 8, 8, 8], &[32, 32], &[16, 16, 16, 16], &[32, 32, 32], &[32, 32, 32, 32], &[],
];

struct Typed {
    address: Address,
    offset: u32,
    stores: bool,
    /// The data format and the number format, unless the descriptor supplies them.
    formats: Option<[u32; 2]>,
    channels: usize,
    data: Data,
}

enum Data {
    /// A register for each channel.
    Dwords(usize),
    /// A half for each, from this half on, counting from the first of all registers.
    Halves(usize),
    Lds(direct::Target),
}

/// What the bits of a channel mean.
#[derive(Clone, Copy)]
enum Meaning {
    /// From 0 or -1 to 1.
    Fraction {
        signed: bool,
    },
    /// An integer in memory, and a float in a register.
    Scaled {
        signed: bool,
    },
    Integer {
        signed: bool,
    },
    Float,
}

pub fn lower(
    instruction: &Instruction,
    allocation: Allocation,
) -> Result<Box<dyn Rare>, FaultKind> {
    let name = instruction.name();
    let vector = |field| {
        let operand = instruction
            .operand(field)
            .filter(|operand| *operand != Operand::Off);
        operand
            .map(|operand| allocation.vector(operand))
            .transpose()
    };
    let format = instruction.field(Field::Format);
    Ok(Box::new(Typed {
        address: address(instruction, vector(Field::Address)?, allocation)?,
        offset: instruction.offset() as u32,
        stores: name.contains("_store_"),
        formats: (instruction.encoding() == Encoding::Mtbuf).then_some([format & 15, format >> 4]),
        channels: name.rsplit('_').next().map_or(0, str::len),
        data: match vector(Field::Data)? {
            None => Data::Lds(direct::Target::of(instruction)),
            Some(first) if name.contains("_d16_") => {
                Data::Halves(2 * first + usize::from(name.contains("_hi_")))
            }
            Some(first) => Data::Dwords(first),
        },
    }))
}

impl Rare for Typed {
    fn run(&self, wave: &mut Wave, shared: &mut Shared) -> Result<Next, FaultKind> {
        let Address::Buffer {
            resource,
            base,
            index,
            vector,
        } = self.address
        else {
            return Err(FaultKind::IllegalInstruction);
        };
        let buffer = Buffer::read(wave, resource, wave.uniform(base) as u32);
        if buffer.is_private() {
            return Err(FaultKind::Unsupported);
        }
        let described = [buffer.data_format(), buffer.number_format()];
        let [data_format, number_format] = self.formats.unwrap_or(described);
        let (widths, meaning) = (CHANNELS[data_format as usize], Meaning::of(number_format)?);

        let exec = wave.exec();
        let mut offsets = vector.map_or(Lanes::ZERO, |register| wave.vectors[register]);
        offsets.update(|offset| offset.wrapping_add(self.offset));
        let places = Places {
            index: index.map(|register| &wave.vectors[register]),
            offsets: &offsets,
            exec,
        };
        let (address, inside) = buffer.locate(places, 0);
        let inside = if widths.is_empty() { 0 } else { inside };
        let bytes = widths.iter().sum::<u32>() / 8;
        let mut serve = |action, rows: &mut [Lanes]| {
            shared.serve_rare(Request { action, bytes }, &address, inside, 0, rows)
        };
        // A store reads too, since it may have fewer channels than the format.
        let mut rows = [Lanes::ZERO; 4];
        serve(Action::Load, &mut rows)?;

        // Each channel's dword, its place in that, and its bits.
        let field = |channel: usize| {
            let bits = *widths.get(channel)?;
            let first: u32 = widths[..channel].iter().sum();
            Some((first as usize / 32, first % 32, bits))
        };
        if self.stores {
            for (channel, (dword, shift, bits)) in (0..self.channels).map_while(field).enumerate() {
                let mask = !0 >> (32 - bits);
                for lane in lanes::active(inside) {
                    let stored = meaning.store(self.data.get(wave, channel, lane, meaning), bits);
                    rows[dword][lane] =
                        rows[dword][lane] & !(mask << shift) | (stored & mask) << shift;
                }
            }
            return serve(Action::Store, &mut rows).map(|()| Next::Following);
        }
        for channel in 0..self.channels {
            let selector = match self.formats {
                Some(_) if channel < widths.len() => 4 + channel as u32,
                Some(_) => 0,
                None => buffer.selector(channel),
            };
            let stored = selector
                .checked_sub(4)
                .and_then(|from| field(from as usize));
            let mut values = Lanes::ZERO;
            values.set_each(|lane| match (stored, selector) {
                (Some((dword, shift, bits)), _) => meaning.load(rows[dword][lane] >> shift, bits),
                (None, 1) => meaning.one(),
                // A missing alpha is opaque.
                (None, 7) if inside >> lane & 1 != 0 => meaning.one(),
                _ => 0,
            });
            self.data.set(wave, shared, channel, values, meaning)?;
        }
        Ok(Next::Following)
    }
}

impl Data {
    fn get(&self, wave: &Wave, channel: usize, lane: usize, meaning: Meaning) -> u32 {
        match *self {
            Data::Dwords(first) => wave.vectors[first + channel][lane],
            Data::Halves(first) => {
                let half = first + channel;
                let bits = wave.vectors[half / 2][lane] >> (16 * (half % 2));
                match meaning {
                    Meaning::Integer { signed } => extend(bits, 16, signed) as u32,
                    _ => Format::HALF.decode(bits).to_bits(),
                }
            }
            Data::Lds(_) => 0,
        }
    }

    fn set(
        &self,
        wave: &mut Wave,
        shared: &mut Shared,
        channel: usize,
        mut values: Lanes,
        meaning: Meaning,
    ) -> Result<(), FaultKind> {
        let exec = wave.exec();
        match *self {
            Data::Dwords(first) => wave.vectors[first + channel].merge(&values, exec),
            Data::Halves(first) => {
                let half = first + channel;
                if !matches!(meaning, Meaning::Integer { .. }) {
                    values.update(|bits| to_half(f32::from_bits(bits)));
                }
                let row = &mut wave.vectors[half / 2];
                crate::vector::Part::half(half % 2 == 1).insert(&mut values, Some(row));
                row.merge(&values, exec);
            }
            Data::Lds(target) => target.serve(Action::Store, 4, wave, shared, &mut [values])?,
        }
        Ok(())
    }
}

impl Meaning {
    fn of(number_format: u32) -> Result<Meaning, FaultKind> {
        let signed = number_format & 1 != 0;
        Ok(match number_format {
            0 | 1 => Meaning::Fraction { signed },
            2 | 3 => Meaning::Scaled { signed },
            4 | 5 => Meaning::Integer { signed },
            7 => Meaning::Float,
            _ => return Err(FaultKind::IllegalInstruction),
        })
    }

    fn one(self) -> u32 {
        match self {
            Meaning::Integer { .. } => 1,
            _ => 1f32.to_bits(),
        }
    }

    /// From the low `bits` of `stored` to a register's dword.
    fn load(self, stored: u32, bits: u32) -> u32 {
        match self {
            Meaning::Fraction { signed } => {
                let fraction = extend(stored, bits, signed) as f64 / range(bits, signed)[1] as f64;
                (fraction.max(-1.0) as f32).to_bits()
            }
            Meaning::Scaled { signed } => (extend(stored, bits, signed) as f32).to_bits(),
            Meaning::Integer { signed } => extend(stored, bits, signed) as u32,
            Meaning::Float if bits == 32 => stored,
            // A float of fewer than 16 bits is a half without its sign and its last bits.
            Meaning::Float => {
                let half = (extend(stored, bits, false) as u32) << 15u32.saturating_sub(bits);
                Format::HALF.decode(half).to_bits()
            }
        }
    }

    fn store(self, dword: u32, bits: u32) -> u32 {
        let value = f32::from_bits(dword);
        let fit = |number: i64, signed| {
            let [least, most] = range(bits, signed);
            number.clamp(least, most) as u32
        };
        match self {
            Meaning::Fraction { signed } => {
                let scaled = f64::from(value).max(-1.0) * range(bits, signed)[1] as f64;
                fit(
                    if value.is_nan() {
                        0
                    } else {
                        scaled.round_ties_even() as i64
                    },
                    signed,
                )
            }
            Meaning::Scaled { signed } => fit(value as i64, signed),
            Meaning::Integer { signed } => fit(extend(dword, 32, signed), signed),
            Meaning::Float if bits == 32 => dword,
            Meaning::Float if bits == 16 => to_half(value),
            Meaning::Float if value < 0.0 => 0,
            Meaning::Float => to_half(value) >> (15 - bits),
        }
    }
}

fn to_half(value: f32) -> u32 {
    Format::HALF.encode(value.into(), Rounding::Nearest, false) as u32
}

/// The integer in the low `bits` of `value`.
fn extend(value: u32, bits: u32, signed: bool) -> i64 {
    let top = value << (32 - bits);
    match signed {
        true => (top as i32 >> (32 - bits)).into(),
        false => (top >> (32 - bits)).into(),
    }
}

fn range(bits: u32, signed: bool) -> [i64; 2] {
    match signed {
        true => [-(1 << (bits - 1)), (1 << (bits - 1)) - 1],
        false => [0, (1 << bits) - 1],
    }
}
