//! Follows the addresses that straight code computes from `s_getpc_b64`.
//!
//! LLVM adds two literals to the pair. Tensile first sums its distance in a third register.

use wavetap_isa::{Field, File, Operand, Registers};

use super::Op;

#[derive(Default)]
pub struct Addresses {
    pairs: Vec<(u8, Address)>,
    constants: Vec<(u8, u32)>,
    /// A pair whose low half has been added to, with the carry still in SCC.
    half_done: Option<(u8, Address)>,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub value: u64,
    /// That of the `s_getpc_b64`. The value is proved if no branch leads between there and its use.
    pub origin: u64,
}

impl Addresses {
    pub fn of(&self, operand: Option<Operand>) -> Option<Address> {
        let first = number(operand)?;
        Some(self.pairs.iter().find(|(known, _)| *known == first)?.1)
    }

    /// Gives the address that the op finishes computing, if any.
    pub fn step(&mut self, op: &Op) -> Option<Address> {
        if self.pairs.is_empty() && self.half_done.is_none() && op.name() != "s_getpc_b64" {
            self.constants.clear();
            return None;
        }
        let [result, left, right] =
            [Field::Dst, Field::Src0, Field::Src1].map(|field| op.instruction.operand(field));
        let pair = self.of(left).filter(|_| left == result);
        let (constants, half_done) = (
            [left, right].map(|source| self.constant(source)),
            self.half_done,
        );

        let survives = |first: u8, count| !op.writes.meets(File::Scalar.run(first, count));
        self.pairs.retain(|(first, _)| survives(*first, 2));
        self.constants.retain(|(first, _)| survives(*first, 1));
        self.half_done
            .take_if(|(first, _)| !survives(*first, 2) || op.writes.meets(Registers::SCC));
        if op.is_call() || op.name().starts_with("s_movreld") {
            *self = Addresses::default();
            return None;
        }

        let first = number(result)?;
        let plus = |address: Address, amount: u64| Address {
            value: address.value.wrapping_add(amount),
            ..address
        };
        match (op.name(), constants, pair, half_done) {
            ("s_getpc_b64", ..) => self.pairs.push((
                first,
                Address {
                    value: op.end(),
                    origin: op.address,
                },
            )),
            ("s_add_i32", [Some(a), Some(b)], ..) => {
                self.constants.push((first, a.wrapping_add(b)))
            }
            ("s_add_u32", [_, Some(low)], Some(pair), _) => {
                self.half_done = Some((first, plus(pair, low.into())))
            }
            ("s_addc_u32", [_, Some(high)], _, Some((pair, address)))
                if left == result && first == pair + 1 =>
            {
                let address = plus(address, u64::from(high) << 32);
                self.pairs.push((pair, address));
                return Some(address);
            }
            _ => {}
        }
        None
    }

    fn constant(&self, operand: Option<Operand>) -> Option<u32> {
        let known = |first| Some(self.constants.iter().find(|(known, _)| *known == first)?.1);
        constant(operand).or_else(|| known(number(operand)?))
    }
}

pub fn constant(operand: Option<Operand>) -> Option<u32> {
    match operand? {
        Operand::Integer(value) => Some(value as u32),
        Operand::Literal(value) => Some(value),
        _ => None,
    }
}

fn number(operand: Option<Operand>) -> Option<u8> {
    match operand? {
        Operand::Scalar { first, .. } => Some(first),
        _ => None,
    }
}
