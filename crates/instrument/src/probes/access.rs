//! The guest's accesses to vector memory and LDS, and code that works out their addresses.

use serde::{Deserialize, Serialize};
use wavetap_isa::{Encoding, Field, Instruction, Operand, RegisterSet, Registers, Unit};

use crate::cost::{has, has_two_addresses, transfer};
use crate::emit::code::{Code, EXEC, k, s, s2, v, v2};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Space {
    /// Through a global or a buffer instruction.
    Global,
    /// Scratch memory.
    Private,
    Lds,
    /// Each lane's address chooses one of the others.
    Flat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy)]
pub struct Access {
    instruction: Instruction,
    pub space: Space,
    pub direction: Direction,
    /// For each lane, at each of its addresses.
    pub bytes: u32,
    pub has_two_addresses: bool,
    pub is_buffer: bool,
}

impl Access {
    /// The temporaries of [`Access::locate`].
    pub const SCALARS: u8 = 6;
    pub const VECTORS: u8 = 4;

    pub fn of(instruction: &Instruction) -> Option<Access> {
        let space = match instruction.encoding() {
            Encoding::Ds => Space::Lds,
            Encoding::Flat => Space::Flat,
            Encoding::Scratch => Space::Private,
            _ if instruction.unit() == Unit::VectorMemory => Space::Global,
            _ => return None,
        };
        let (direction, bytes) = transfer(instruction)?;
        let has_two_addresses = has_two_addresses(instruction);
        Some(Access {
            instruction: *instruction,
            space,
            direction,
            bytes: bytes >> u32::from(has_two_addresses),
            has_two_addresses,
            is_buffer: matches!(instruction.encoding(), Encoding::Mubuf | Encoding::Mtbuf),
        })
    }

    /// Images have layouts of their own, and a few LDS instructions take no address.
    pub fn can_be_located(&self) -> bool {
        let instruction = &self.instruction;
        instruction.encoding() != Encoding::Mimg
            && !instruction.has(Field::Gds)
            && !has(instruction.name(), &["addtid", "store_lds"])
    }

    /// The guest's registers that make up the address.
    pub fn reads(&self) -> RegisterSet {
        let fields = [
            Field::Address,
            Field::Saddr,
            Field::Resource,
            Field::Soffset,
        ];
        fields
            .into_iter()
            .filter_map(|field| Registers::of(self.part(field)?))
            .collect()
    }

    fn part(&self, field: Field) -> Option<Operand> {
        self.instruction
            .operand(field)
            .filter(|operand| *operand != Operand::Off)
    }

    /// The second dword of a buffer's descriptor.
    pub fn buffer_flags(&self) -> Option<Operand> {
        Some(s(Registers::of(self.part(Field::Resource)?)?.first + 1))
    }

    /// Leaves each active lane's address in the first two vectors, and the lanes that reach memory in
    /// the first two scalars. It writes SCC.
    ///
    /// In LDS and scratch the address is the first vector alone, and an LDS instruction's second
    /// address is in the second. A buffer's offset is left in the third.
    pub fn locate(&self, code: &mut Code, scalar: u8, vector: u8) {
        let (inside, base, carry) = (s2(scalar), scalar + 2, s2(scalar + 4));
        let address = self.part(Field::Address).and_then(Registers::of);
        let (first, offset) = (
            address.map_or(0, |address| address.first),
            self.instruction.offset(),
        );
        if self.is_buffer {
            return self.locate_in_buffer(code, first, scalar, vector);
        }
        code.op("s_mov_b64", &[inside, EXEC]);
        match self.space {
            Space::Lds if self.has_two_addresses => {
                let stride = self.bytes << (6 * u32::from(has(self.instruction.name(), &["st64"])));
                for (which, steps) in [(0, offset as u32 & 255), (1, offset as u32 >> 8)] {
                    code.op(
                        "v_add_u32",
                        &[v(vector + which), k(steps * stride), v(first)],
                    );
                }
            }
            Space::Lds | Space::Private => {
                code.op(
                    "s_add_u32",
                    &[s(base), self.part(Field::Saddr).unwrap_or(k(0)), k(offset)],
                );
                match address {
                    Some(_) => code.op("v_add_u32", &[v(vector), s(base), v(first)]),
                    None => code.op("v_mov_b32", &[v(vector), s(base)]),
                }
            }
            Space::Global | Space::Flat => {
                let scalar_base = self.part(Field::Saddr).and_then(Registers::of);
                let [low, high] =
                    scalar_base.map_or([k(0); 2], |pair| [s(pair.first), s(pair.first + 1)]);
                code.op("s_add_u32", &[s(base), low, k(offset)]);
                code.op("s_addc_u32", &[s(base + 1), high, k(offset >> 31)]);
                code.op(
                    "v_mad_u64_u32",
                    &[v2(vector), carry, v(first), k(1), s2(base)],
                );
                if scalar_base.is_none() {
                    code.op("v_add_u32", &[v(vector + 1), v(vector + 1), v(first + 1)]);
                }
            }
        }
    }

    fn locate_in_buffer(&self, code: &mut Code, address: u8, scalar: u8, vector: u8) {
        let (inside, base, spare) = (s2(scalar), scalar + 2, scalar + 4);
        let descriptor = self
            .part(Field::Resource)
            .and_then(Registers::of)
            .map_or(0, |resource| resource.first);
        let (has_index, offset) = (self.instruction.has(Field::Idxen), v(vector + 2));
        match self.instruction.has(Field::Offen) {
            true => code.op(
                "v_add_u32",
                &[
                    offset,
                    k(self.instruction.offset()),
                    v(address + u8::from(has_index)),
                ],
            ),
            false => code.op("v_mov_b32", &[offset, k(self.instruction.offset())]),
        }
        code.op("s_and_b32", &[s(base + 1), s(descriptor + 1), k(0xffff)]);
        code.op(
            "s_add_u32",
            &[
                s(base),
                s(descriptor),
                self.part(Field::Soffset).unwrap_or(k(0)),
            ],
        );
        code.op("s_addc_u32", &[s(base + 1), s(base + 1), k(0)]);
        code.op(
            "v_mad_u64_u32",
            &[v2(vector), s2(spare), offset, k(1), s2(base)],
        );
        code.op("v_cmp_gt_u32", &[inside, s(descriptor + 2), offset]);
        if has_index {
            // With a stride, the limit is in records.
            let stride = s(base);
            code.op("v_cmp_gt_u32", &[s2(spare), s(descriptor + 2), v(address)]);
            code.op("s_bfe_u32", &[stride, s(descriptor + 1), k(14 << 16 | 16)]);
            code.op("s_cselect_b64", &[inside, s2(spare), inside]);
            code.op(
                "v_mad_u64_u32",
                &[v2(vector), s2(spare), v(address), stride, v2(vector)],
            );
        }
    }
}
