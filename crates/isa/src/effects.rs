//! Which registers an instruction reads and writes, those that its text does not show included.
//!
//! Two things are left to the caller, since they depend on M0: GPR indexing moves the vector
//! operands of the vector ALU, and `s_movrels` and `s_movreld` move their source or destination.

use crate::decode::Instruction;
use crate::layout::{Encoding, Field};
use crate::opcode::{Kind, Slot};
use crate::operand::{Operand, State};
use crate::registers::{RegisterSet, Registers};

/// The part of a compute unit that runs an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    ScalarAlu,
    /// Branches, calls, waits, barriers, messages and the end.
    Control,
    ScalarMemory,
    VectorAlu,
    /// Matrix products, dense and sparse.
    Matrix,
    Lds,
    /// Global, scratch, buffer and image instructions.
    VectorMemory,
    /// Each lane's address says whether it goes to LDS or to vector memory.
    Flat,
}

/// What an instruction does with a register. A vector one keeps its inactive lanes in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// It is written, but some of the old bits or active lanes may stay.
    Merge,
    /// The new value is computed from the old.
    Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub registers: Registers,
    pub access: Access,
    /// The operand, or `None` if the text does not show it.
    pub field: Option<Field>,
}

/// SDWA's code for the whole dword, and for keeping the rest of the destination.
const WHOLE_DWORD: u32 = 6;
const PRESERVE: u32 = 2;

impl Access {
    pub fn reads(self) -> bool {
        matches!(self, Access::Read | Access::Update)
    }

    pub fn writes(self) -> bool {
        self != Access::Read
    }
}

impl Unit {
    /// Whether it works on lanes.
    pub fn is_vector(self) -> bool {
        !matches!(self, Unit::ScalarAlu | Unit::Control | Unit::ScalarMemory)
    }

    pub fn is_memory(self) -> bool {
        matches!(
            self,
            Unit::ScalarMemory | Unit::Lds | Unit::VectorMemory | Unit::Flat
        )
    }
}

impl Instruction {
    pub fn unit(&self) -> Unit {
        use Encoding::*;
        match self.encoding() {
            Sopp => Unit::Control,
            Sop1 | Sop2 | Sopc | Sopk => match self.named(&["pc_b64", "call", "cbranch", "rfe"]) {
                true if self.name() != "s_getpc_b64" => Unit::Control,
                _ => Unit::ScalarAlu,
            },
            Smem => Unit::ScalarMemory,
            Ds => Unit::Lds,
            Flat => Unit::Flat,
            Scratch | Global | Mubuf | Mtbuf | Mimg => Unit::VectorMemory,
            _ if self.named(&["v_mfma_", "v_smfmac_"]) => Unit::Matrix,
            _ => Unit::VectorAlu,
        }
    }

    /// The operands in the order of the text, then the registers that the text does not show.
    pub fn effects(&self) -> Vec<Effect> {
        let shown = self.operands().enumerate();
        let mut effects: Vec<_> = shown
            .filter_map(|(place, (slot, operand))| {
                let registers = match operand {
                    Operand::State(State::Vccz) => Registers::VCC,
                    Operand::State(State::Execz) => Registers::EXEC,
                    Operand::State(State::Scc) => Registers::SCC,
                    _ => Registers::of(operand)?,
                };
                Some(Effect {
                    registers,
                    access: self.access(place, slot),
                    field: Some(slot.field),
                })
            })
            .collect();
        let hidden = [
            (Registers::EXEC, self.exec_access()),
            (Registers::VCC, self.vcc_access()),
            (Registers::SCC, self.scc_access()),
            (Registers::M0, self.m0_access()),
            (Registers::FLAT_SCRATCH, self.flat_scratch_access()),
        ];
        effects.extend(hidden.into_iter().filter_map(|(registers, access)| {
            Some(Effect {
                registers,
                access: access?,
                field: None,
            })
        }));
        effects
    }

    /// The registers whose values it uses. That leaves out those that it only merges into.
    pub fn reads(&self) -> RegisterSet {
        self.registers_with(Access::reads)
    }

    /// The registers that it may change.
    pub fn writes(&self) -> RegisterSet {
        self.registers_with(Access::writes)
    }

    /// Whether it is SDWA, and writes a byte or a half of its destination.
    pub fn selects_part_of_result(&self) -> bool {
        self.opcode().accepts(Field::DstSel) && self.field(Field::DstSel) != WHOLE_DWORD
    }

    pub fn is_dpp(&self) -> bool {
        matches!(self.encoding(), Encoding::Vop1Dpp | Encoding::Vop2Dpp)
    }

    /// Whether it moves data between vector memory and LDS, at the place that M0 gives.
    pub fn bypasses_registers(&self) -> bool {
        self.unit() == Unit::VectorMemory && (self.has(Field::Lds) || self.named(&["_lds_"]))
    }

    fn registers_with(&self, wanted: fn(Access) -> bool) -> RegisterSet {
        let effects = self.effects().into_iter();
        let chosen = effects.filter(|effect| wanted(effect.access));
        chosen.map(|effect| effect.registers).collect()
    }

    fn named(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.name().contains(part))
    }

    fn access(&self, place: usize, slot: Slot) -> Access {
        match (slot.field, self.unit()) {
            (Field::Dst, Unit::ScalarAlu | Unit::Control) => self.scalar_result(),
            (Field::Dst, Unit::VectorAlu | Unit::Matrix) if slot.kind != Kind::Scalar => {
                self.vector_result()
            }
            (Field::Dst, Unit::VectorAlu) => Access::Write,
            (Field::Dst, _) => self.loaded_result(),
            // A carry that comes in is the last operand, and one that goes out the first or second.
            (Field::Sdst, _) if place < 2 => Access::Write,
            (Field::Src0, _) if self.named(&["v_swap_", "_swap_b32"]) => Access::Update,
            (Field::Data, _) if self.encoding().layout().span(Field::Dst).is_none() => {
                self.shared_data()
            }
            _ => Access::Read,
        }
    }

    fn scalar_result(&self) -> Access {
        match () {
            _ if self.named(&["s_cmpk", "s_setreg", "_fork"]) => Access::Read,
            _ if self.named(&["s_addk", "s_mulk"]) => Access::Update,
            _ if self.named(&["s_cmov", "s_bitset", "s_movreld"]) => Access::Merge,
            _ => Access::Write,
        }
    }

    fn vector_result(&self) -> Access {
        const ACCUMULATING: [&str; 7] = [
            "mac_",
            "v_dot2c",
            "v_dot4c",
            "v_dot8c",
            "pkaccum",
            "v_swap_",
            "_swap_b32",
        ];
        // Whether a narrow result clears the other bits differs between opcodes.
        const NARROW: [&str; 7] = ["mixlo", "mixhi", "fp8_", "bf8_", "fp4_", "_sr_", "_pk_i8"];
        let keeps_bits = self.selects_part_of_result() && self.field(Field::DstUnused) == PRESERVE
            || self.encoding() == Encoding::Vop3 && self.opcode().accepts(Field::OpSel)
            || self.name().ends_with("16") && !self.named(&["v_pk_", "_f32_", "_i32_", "_u32_"])
            || self.named(&NARROW);
        match () {
            _ if self.named(&ACCUMULATING) => Access::Update,
            _ if self.unit() == Unit::Matrix => Access::Write,
            _ if keeps_bits || self.is_dpp() || self.named(&["writelane"]) => Access::Merge,
            _ => Access::Write,
        }
    }

    fn loaded_result(&self) -> Access {
        match self.named(&["_d16"]) {
            true => Access::Merge,
            false => Access::Write,
        }
    }

    /// The one field of a scalar, buffer or image instruction that both brings and takes data.
    fn shared_data(&self) -> Access {
        match () {
            _ if self.named(&["_store"]) => Access::Read,
            _ if !self.named(&["_atomic_"]) => self.loaded_result(),
            _ if self.has(Field::Glc) => Access::Update,
            _ => Access::Read,
        }
    }

    fn exec_access(&self) -> Option<Access> {
        match () {
            _ if self.named(&["v_cmpx", "exec_b64", "_fork", "_join"]) => Some(Access::Update),
            _ if self.named(&["v_readlane", "v_writelane"]) => None,
            _ => (self.unit().is_vector() || self.named(&["cbranch_exec"])).then_some(Access::Read),
        }
    }

    fn vcc_access(&self) -> Option<Access> {
        (self.named(&["v_div_fmas", "cbranch_vcc"])).then_some(Access::Read)
    }

    fn scc_access(&self) -> Option<Access> {
        if self.unit().is_vector() {
            return None;
        }
        let writes = match self.encoding() {
            Encoding::Sopc => !self.named(&["s_set"]),
            Encoding::Sopk => self.named(&["s_cmpk", "s_addk"]),
            Encoding::Sop1 => self.named(&[
                "s_not",
                "s_wqm",
                "s_bcnt",
                "exec_b64",
                "s_quadmask",
                "s_abs",
            ]),
            Encoding::Sop2 => {
                !self.named(&["s_cselect", "s_bfm", "s_mul", "s_pack", "_fork", "s_rfe"])
            }
            _ => false,
        };
        let reads = self.named(&["s_cmov", "s_cselect", "s_addc", "s_subb", "cbranch_scc"]);
        match (reads, writes) {
            (true, true) => Some(Access::Update),
            (true, false) => Some(Access::Read),
            (false, writes) => writes.then_some(Access::Write),
        }
    }

    fn m0_access(&self) -> Option<Access> {
        const READERS: [&str; 7] = [
            "s_movrel",
            "s_sendmsg",
            "s_ttracedata",
            "addtid",
            "ds_gws",
            "ds_append",
            "ds_consume",
        ];
        if self.named(&["gpr_idx_on", "gpr_idx_idx", "gpr_idx_mode"]) {
            return Some(Access::Merge);
        }
        (self.named(&READERS) || self.has(Field::Gds) || self.bypasses_registers())
            .then_some(Access::Read)
    }

    fn flat_scratch_access(&self) -> Option<Access> {
        let may_be_private = matches!(self.encoding(), Encoding::Flat | Encoding::Scratch)
            || self.named(&["s_scratch"]);
        (may_be_private && !self.target().has_architected_scratch()).then_some(Access::Read)
    }
}
