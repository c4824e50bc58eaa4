//! The text of one operand.

use std::fmt::{Formatter, Result};

use crate::decode::Instruction;
use crate::layout::{Encoding, Field};
use crate::opcode::{Constants, Kind, Slot};
use crate::operand::{FLOATS, InlineFloat, Operand, State, register};
use crate::target::Target;

pub fn write(
    f: &mut Formatter<'_>,
    instruction: &Instruction,
    slot: Slot,
    operand: Operand,
) -> Result {
    let [neg, abs, sext] = match slot.field {
        Field::Src0 => [Field::Neg0, Field::Abs0, Field::Sext0].map(|field| instruction.has(field)),
        Field::Src1 => [Field::Neg1, Field::Abs1, Field::Sext1].map(|field| instruction.has(field)),
        Field::Src2 => [Field::Neg2, Field::Abs2, Field::Sext2].map(|field| instruction.has(field)),
        _ => [false; 3],
    };
    let constant = matches!(operand, Operand::Integer(_) | Operand::Float(_));
    let (before, after) = match (neg, abs) {
        _ if sext => ("sext(", ")"),
        (true, true) => ("-|", "|"),
        (false, true) => ("|", "|"),
        (true, false) if constant => ("neg(", ")"),
        (true, false) => ("-", ""),
        (false, false) => ("", ""),
    };
    f.write_str(before)?;
    match operand {
        Operand::Scalar { first, dwords } => scalar(f, first, dwords),
        Operand::Vector { first, dwords } => range(f, "v", first, dwords),
        Operand::Accumulator { first, dwords } => range(f, "a", first, dwords),
        Operand::Integer(value) => write!(f, "{value}"),
        Operand::Float(float) if float == FLOATS[8] && is_64_bits(instruction, slot) => {
            f.write_str("0.15915494309189532")
        }
        Operand::Float(float) if slot.constants == Constants::Short => {
            write!(f, "{:#x}", float.half)
        }
        Operand::Float(float) => f.write_str(float.text),
        Operand::Literal(value) => literal(f, instruction, slot, value),
        Operand::State(state) => f.write_str(state_name(state)),
        Operand::Immediate(value) if instruction.name() == "s_endpgm" => write!(f, "{value}"),
        Operand::Immediate(value) => immediate(f, instruction.target(), slot.kind, value),
        Operand::Off => f.write_str("off"),
    }?;
    if slot.kind == Kind::Offset
        && instruction.has(Field::HasSoffset)
        && instruction.has(Field::HasImm)
    {
        f.write_str(" offset:")?;
        signed_hex(f, instruction.offset())?;
    }
    f.write_str(after)
}

/// A literal that an inline constant could replace is marked, so that it assembles to the same size.
fn literal(f: &mut Formatter<'_>, instruction: &Instruction, slot: Slot, value: u32) -> Result {
    let small = |value: i32| (-16..=64).contains(&value);
    let single = small(value as i32) || FLOATS.iter().any(|float| float.single == value);
    let (name, half) = (instruction.name(), value as u16);
    let (shown, inline) = match slot.constants {
        _ if slot.kind == Kind::Literal && instruction.encoding() == Encoding::Sopk => {
            return number(f, value);
        }
        _ if slot.kind == Kind::Literal => (value, false),
        Constants::Full if name == "v_cvt_f32_bf16" => {
            let same = |float: &InlineFloat| (float.single >> 16) as u16 == half;
            (
                value,
                small((half as i16).into()) || FLOATS.iter().any(same),
            )
        }
        Constants::Full if name == "v_dot2c_f32_bf16" => {
            let same = |float: &InlineFloat| float.single >> 16 == value;
            (value, small(value as i32) || FLOATS.iter().any(same))
        }
        Constants::Full if !is_64_bits(instruction, slot) => (value, single),
        Constants::Full if name.ends_with("f64") => {
            let double = u64::from(value) << 32;
            match FLOATS.iter().find(|float| float.double == double) {
                Some(float) => return f.write_str(float.text),
                None => (value, value == 0),
            }
        }
        Constants::Full => (value, value <= 64),
        Constants::Half => {
            let inline =
                small((half as i16).into()) || FLOATS.iter().any(|float| float.half == half);
            (half.into(), inline)
        }
        Constants::Short => (half.into(), single),
    };
    match inline {
        true => write!(f, "lit({value:#x})"),
        false => write!(f, "{shown:#x}"),
    }
}

/// Whether a constant here is one 64-bit value, rather than one for each 32-bit element.
fn is_64_bits(instruction: &Instruction, slot: Slot) -> bool {
    match instruction.encoding() {
        Encoding::Vop3p => false,
        Encoding::Mfma | Encoding::MfmaScale => instruction.name().contains("f64"),
        _ => slot.dwords == 2,
    }
}

fn range(f: &mut Formatter<'_>, file: &str, first: u8, dwords: u8) -> Result {
    match dwords {
        0 | 1 => write!(f, "{file}{first}"),
        _ => write!(f, "{file}[{first}:{}]", first + (dwords - 1)),
    }
}

fn scalar(f: &mut Formatter<'_>, first: u8, dwords: u8) -> Result {
    let pair = match first & !1 {
        register::FLAT_SCRATCH => "flat_scratch",
        register::XNACK_MASK => "xnack_mask",
        register::VCC => "vcc",
        register::EXEC => "exec",
        register::M0 => return f.write_str("m0"),
        register::TTMP0.. => return range(f, "ttmp", first - register::TTMP0, dwords),
        _ => return range(f, "s", first, dwords),
    };
    let half = if dwords == 1 {
        ["_lo", "_hi"][usize::from(first & 1)]
    } else {
        ""
    };
    write!(f, "{pair}{half}")
}

fn state_name(state: State) -> &'static str {
    match state {
        State::SharedBase => "src_shared_base",
        State::SharedLimit => "src_shared_limit",
        State::PrivateBase => "src_private_base",
        State::PrivateLimit => "src_private_limit",
        State::ExitingWave => "src_pops_exiting_wave_id",
        State::Vccz => "src_vccz",
        State::Execz => "src_execz",
        State::Scc => "src_scc",
    }
}

/// A value that an inline constant could hold is spelled as that constant.
fn number(f: &mut Formatter<'_>, value: u32) -> Result {
    match FLOATS.iter().find(|float| float.single == value) {
        Some(float) => f.write_str(float.text),
        None if (-16..=64).contains(&(value as i32)) => write!(f, "{}", value as i32),
        None => write!(f, "{value:#x}"),
    }
}

fn signed_hex(f: &mut Formatter<'_>, value: i32) -> Result {
    let sign = if value < 0 { "-" } else { "" };
    write!(f, "{sign}{:#x}", value.unsigned_abs())
}

fn immediate(f: &mut Formatter<'_>, target: Target, kind: Kind, value: i32) -> Result {
    let bits = value as u32;
    match kind {
        Kind::Branch => write!(f, "{bits}"),
        Kind::Offset | Kind::Hex => signed_hex(f, value),
        Kind::HardwareRegister => hardware_register(f, target, bits),
        Kind::Message => message(f, bits),
        Kind::WaitCounts => wait_counts(f, bits),
        Kind::IndexMode if bits < 16 => {
            let all = ["SRC0", "SRC1", "SRC2", "DST"].into_iter().enumerate();
            let on = all.filter_map(|(bit, name)| (bits >> bit & 1 != 0).then_some(name));
            write!(f, "gpr_idx({})", on.collect::<Vec<_>>().join(","))
        }
        Kind::IndexMode => write!(f, "{bits:#x}"),
        _ => number(f, bits),
    }
}

fn hardware_register(f: &mut Formatter<'_>, target: Target, bits: u32) -> Result {
    const FROM_1: [&str; 7] = [
        "MODE",
        "STATUS",
        "TRAPSTS",
        "HW_ID",
        "GPR_ALLOC",
        "LDS_ALLOC",
        "IB_STS",
    ];
    const FROM_15: [&str; 10] = [
        "SH_MEM_BASES",
        "TBA_LO",
        "TBA_HI",
        "TMA_LO",
        "TMA_HI",
        "XCC_ID",
        "SQ_PERF_SNAPSHOT_DATA",
        "SQ_PERF_SNAPSHOT_DATA1",
        "SQ_PERF_SNAPSHOT_PC_LO",
        "SQ_PERF_SNAPSHOT_PC_HI",
    ];
    let (id, offset, width) = (bits as usize & 63, bits >> 6 & 31, (bits >> 11) + 1);
    let last = if target == Target::Gfx90a { 19 } else { 24 };
    match id {
        1..=7 => write!(f, "hwreg(HW_REG_{}", FROM_1[id - 1]),
        15.. if id <= last => write!(f, "hwreg(HW_REG_{}", FROM_15[id - 15]),
        _ => write!(f, "hwreg({id}"),
    }?;
    match (offset, width) {
        (0, 32) => f.write_str(")"),
        _ => write!(f, ", {offset}, {width})"),
    }
}

fn message(f: &mut Formatter<'_>, bits: u32) -> Result {
    const FROM_4: [&str; 7] = [
        "SAVEWAVE",
        "STALL_WAVE_GEN",
        "HALT_WAVES",
        "ORDERED_PS_DONE",
        "EARLY_PRIM_DEALLOC",
        "GS_ALLOC_REQ",
        "GET_DOORBELL",
    ];
    match bits {
        1 => f.write_str("sendmsg(MSG_INTERRUPT)"),
        4..=10 => write!(f, "sendmsg(MSG_{})", FROM_4[bits as usize - 4]),
        // The messages of the graphics pipeline stay numbers, which LLVM's assembler also reads.
        _ if bits & !0x37f == 0 => write!(
            f,
            "sendmsg({}, {}, {})",
            bits & 15,
            bits >> 4 & 7,
            bits >> 8
        ),
        _ => write!(f, "{bits}"),
    }
}

fn wait_counts(f: &mut Formatter<'_>, bits: u32) -> Result {
    let counters = [
        ("vmcnt", bits & 15 | bits >> 14 << 4, 63),
        ("expcnt", bits >> 4 & 7, 7),
        ("lgkmcnt", bits >> 8 & 15, 15),
    ];
    let waits_for_none = counters.iter().all(|(_, count, most)| count == most);
    let shown = counters
        .iter()
        .filter(|(_, count, most)| count != most || waits_for_none);
    let shown: Vec<_> = shown
        .map(|(name, count, _)| format!("{name}({count})"))
        .collect();
    f.write_str(&shown.join(" "))
}
