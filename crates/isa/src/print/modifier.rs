//! The text of the modifiers that follow the operands.

use std::fmt::{Formatter, Result};

use crate::decode::Instruction;
use crate::layout::{Encoding, Field};
use crate::target::Target;

/// Writes a space and the modifier, or nothing if it has its default value.
pub fn write(f: &mut Formatter<'_>, instruction: &Instruction, field: Field) -> Result {
    let value = instruction.field(field);
    let slots = instruction.opcode().form.slots.iter();
    let sources = slots.filter(|slot| slot.field != Field::Dst).count() as u32;
    match field {
        Field::DstSel => select(f, "dst_sel", value),
        Field::Src0Sel => select(f, "src0_sel", value),
        Field::Src1Sel => select(f, "src1_sel", value),
        Field::DstUnused => named(
            f,
            " dst_unused:UNUSED_",
            &["PAD", "SEXT", "PRESERVE"],
            value,
        ),
        Field::DppControl => dpp_control(f, value),
        Field::RowMask => write!(f, " row_mask:{value:#x}"),
        Field::BankMask => write!(f, " bank_mask:{value:#x}"),
        Field::Format => format(f, value),
        Field::OpSel | Field::OpSelHi if instruction.encoding() == Encoding::MfmaScale => {
            match field {
                Field::OpSel => bit_list(f, "op_sel", value, 3, 0),
                _ => bit_list(f, "op_sel_hi", value, 3, 7),
            }
        }
        Field::Table0 => match instruction.truth_table() {
            0 => Ok(()),
            table @ ..=10 => write!(f, " bitop3:{table}"),
            table => write!(f, " bitop3:{table:#x}"),
        },
        Field::OpSelHi => {
            let default = if instruction.name().contains("_mix") {
                0
            } else {
                7
            };
            bit_list(
                f,
                "op_sel_hi",
                value | instruction.field(Field::OpSelHi2) << 2,
                sources,
                default,
            )
        }
        _ if value == 0 => Ok(()),
        Field::OpSel if instruction.encoding() == Encoding::Vop3p => {
            bit_list(f, "op_sel", value, sources, 0)
        }
        Field::OpSel => {
            // The top bit, which is the destination's, comes right after those of the sources.
            let sources = match instruction.name() {
                // These choose a byte of the destination, with the bit of the third source too.
                "v_cvt_sr_fp8_f32" | "v_cvt_sr_bf8_f32" => 3,
                "v_cvt_scalef32_pk_fp4_f16" | "v_cvt_scalef32_pk_fp4_bf16" => 3,
                _ => sources,
            };
            let value = value & !(!0 << sources) | value >> 3 << sources;
            bit_list(f, "op_sel", value, sources + 1, 0)
        }
        Field::NegLo => bit_list(f, "neg_lo", value, sources, 0),
        Field::NegHi => bit_list(f, "neg_hi", value, sources, 0),
        Field::Omod => named(f, " ", &["", "mul:2", "mul:4", "div:2"], value),
        Field::Blgp
            if instruction.target() != Target::Gfx90a && instruction.name().contains("f64") =>
        {
            bit_list(f, "neg", value, 3, 0)
        }
        Field::Cbsz => write!(f, " cbsz:{value}"),
        Field::Abid => write!(f, " abid:{value}"),
        Field::Blgp => write!(f, " blgp:{value}"),
        Field::Dmask => write!(f, " dmask:{value:#x}"),
        Field::Offset => offset(f, instruction),
        _ => flag(instruction, field).map_or(Ok(()), |flag| write!(f, " {flag}")),
    }
}

fn flag(instruction: &Instruction, field: Field) -> Option<&'static str> {
    let scopes = instruction.target() != Target::Gfx90a && instruction.encoding() != Encoding::Smem;
    Some(match field {
        Field::Glc if scopes => "sc0",
        Field::Slc if scopes => "nt",
        Field::Scc if scopes => "sc1",
        Field::Glc => "glc",
        Field::Slc => "slc",
        Field::Scc => "scc",
        Field::Clamp => "clamp",
        Field::BoundControl => "bound_ctrl:1",
        Field::FetchInactive => "fi:1",
        Field::Lds => "lds",
        Field::Gds => "gds",
        Field::Idxen => "idxen",
        Field::Offen => "offen",
        Field::Unorm => "unorm",
        Field::A16 => "a16",
        Field::Lwe => "lwe",
        Field::Da => "da",
        Field::D16 => "d16",
        _ => return None,
    })
}

fn named(f: &mut Formatter<'_>, prefix: &str, names: &[&str], value: u32) -> Result {
    match names.get(value as usize) {
        Some(name) => write!(f, "{prefix}{name}"),
        None => write!(f, "{prefix}{value}"),
    }
}

fn select(f: &mut Formatter<'_>, name: &str, value: u32) -> Result {
    write!(f, " {name}")?;
    named(
        f,
        ":",
        &[
            "BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD",
        ],
        value,
    )
}

fn bit_list(f: &mut Formatter<'_>, name: &str, value: u32, count: u32, default: u32) -> Result {
    if (value ^ default) & !(!0 << count) == 0 {
        return Ok(());
    }
    let bits: Vec<_> = (0..count)
        .map(|bit| (value >> bit & 1).to_string())
        .collect();
    write!(f, " {name}:[{}]", bits.join(","))
}

fn quad(value: u32) -> String {
    [0, 2, 4, 6]
        .map(|shift| (value >> shift & 3).to_string())
        .join(",")
}

fn dpp_control(f: &mut Formatter<'_>, value: u32) -> Result {
    let amount = value & 15;
    match value {
        0..=0xff => write!(f, " quad_perm:[{}]", quad(value)),
        0x101..=0x10f => write!(f, " row_shl:{amount}"),
        0x111..=0x11f => write!(f, " row_shr:{amount}"),
        0x121..=0x12f => write!(f, " row_ror:{amount}"),
        0x130 => f.write_str(" wave_shl:1"),
        0x134 => f.write_str(" wave_rol:1"),
        0x138 => f.write_str(" wave_shr:1"),
        0x13c => f.write_str(" wave_ror:1"),
        0x140 => f.write_str(" row_mirror"),
        0x141 => f.write_str(" row_half_mirror"),
        0x142 => f.write_str(" row_bcast:15"),
        0x143 => f.write_str(" row_bcast:31"),
        0x150..=0x15f => write!(f, " row_newbcast:{amount}"),
        _ => write!(f, " /* reserved control {value:#x} */"),
    }
}

fn offset(f: &mut Formatter<'_>, instruction: &Instruction) -> Result {
    let (name, offset) = (instruction.name(), instruction.offset());
    if name == "ds_swizzle_b32" {
        return swizzle(f, offset as u32);
    }
    if !["ds_read2", "ds_write2", "ds_wrxchg2"]
        .iter()
        .any(|pair| name.starts_with(pair))
    {
        return write!(f, " offset:{offset}");
    }
    let halves = [offset & 0xff, offset >> 8].into_iter().enumerate();
    halves
        .filter(|(_, half)| *half != 0)
        .try_for_each(|(which, half)| write!(f, " offset{which}:{half}"))
}

fn swizzle(f: &mut Formatter<'_>, value: u32) -> Result {
    let (and, or, xor) = (value & 31, value >> 5 & 31, value >> 10 & 31);
    let group = 32 - and;
    let pattern = match value >> 8 {
        0x80 => format!("QUAD_PERM,{}", quad(value)),
        0xe0.. => format!("FFT,{}", value & 31),
        0xc0.. => format!("ROTATE,{},{}", value >> 10 & 1, value >> 5 & 31),
        0x81.. => return write!(f, " offset:{value}"),
        _ if and == 31 && or == 0 && xor.is_power_of_two() => format!("SWAP,{xor}"),
        _ if and == 31 && or == 0 && xor > 0 && (xor + 1).is_power_of_two() => {
            format!("REVERSE,{}", xor + 1)
        }
        _ if group > 1 && group.is_power_of_two() && or < group && xor == 0 => {
            format!("BROADCAST,{group},{or}")
        }
        _ => {
            // What each bit of the lane number becomes: a constant, preserved or inverted.
            let letter = |bit: u32| {
                let [from_0, from_1] =
                    [0, 31].map(|lane: u32| ((lane & and | or) ^ xor) >> bit & 1);
                ['0', 'p', 'i', '1'][(from_0 << 1 | from_1) as usize]
            };
            format!(
                "BITMASK_PERM,\"{}\"",
                (0..5).rev().map(letter).collect::<String>()
            )
        }
    };
    write!(f, " offset:swizzle({pattern})")
}

fn format(f: &mut Formatter<'_>, value: u32) -> Result {
    const DATA: [&str; 16] = [
        "INVALID",
        "8",
        "16",
        "8_8",
        "32",
        "16_16",
        "10_11_11",
        "11_11_10",
        "10_10_10_2",
        "2_10_10_10",
        "8_8_8_8",
        "32_32",
        "16_16_16_16",
        "32_32_32",
        "32_32_32_32",
        "RESERVED_15",
    ];
    const NUMBER: [&str; 8] = [
        "UNORM",
        "SNORM",
        "USCALED",
        "SSCALED",
        "UINT",
        "SINT",
        "RESERVED_6",
        "FLOAT",
    ];
    let (data, number) = (value as usize & 15, value as usize >> 4 & 7);
    let parts = [
        (data != 1).then(|| format!("BUF_DATA_FORMAT_{}", DATA[data])),
        (number != 0).then(|| format!("BUF_NUM_FORMAT_{}", NUMBER[number])),
    ];
    match parts.into_iter().flatten().collect::<Vec<_>>() {
        parts if parts.is_empty() => Ok(()),
        parts => write!(f, " format:[{}]", parts.join(",")),
    }
}
