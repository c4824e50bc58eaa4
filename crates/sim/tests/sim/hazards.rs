//! Strict mode's wait states are those that LLVM's hazard pass inserts.

use std::fmt::Write;

use wavetap_isa::{Field, Instruction, Target};

use crate::handwritten::llvm;

const X: &str = "implicit $exec";
const FP: &str = "implicit $mode, implicit $exec";

/// `$vgprN_vgprM...`
fn tuple(file: &str, first: u32, count: u32) -> String {
    let names: Vec<_> = (first..first + count)
        .map(|number| format!("{file}{number}"))
        .collect();
    format!("${}", names.join("_"))
}

/// Every first instruction is paired with every second. They meet in `s[0:1]`, `v0`, VCC, EXEC and M0.
fn ordinary(target: Target) -> [Vec<String>; 2] {
    let firsts = vec![
        format!("$sgpr0 = V_READFIRSTLANE_B32 $vgpr9, {X}"),
        format!("V_CMP_EQ_U32_e32 0, $vgpr9, implicit-def $vcc, {X}"),
        format!("$sgpr8_sgpr9 = V_CMPX_EQ_U32_e64 0, $vgpr9, implicit-def $exec, {X}"),
        format!("$vgpr0 = V_MOV_B32_e32 0, {X}"),
        format!("$vgpr0 = V_RCP_F32_e32 $vgpr9, {FP}"),
        format!("$vgpr0 = V_MOV_B32_sdwa 0, $vgpr9, 0, 5, 0, 6, {X}"),
        format!("$vgpr0 = V_DOT4_I32_I8 8, $vgpr9, 8, $vgpr9, 8, $vgpr9, 0, 0, 0, {X}"),
        format!(
            "GLOBAL_STORE_DWORDX4 $vgpr8_vgpr9, {}, 0, 0, {X}",
            tuple("vgpr", 0, 4)
        ),
        format!("GLOBAL_STORE_DWORDX2 $vgpr8_vgpr9, $vgpr0_vgpr1, 0, 0, {X}"),
        "$m0 = S_MOV_B32 0".into(),
        "$sgpr0 = S_MOV_B32 0".into(),
        "$exec = S_MOV_B64 1".into(),
        "S_SETREG_B32 $sgpr9, 1, implicit-def $mode, implicit $mode".into(),
    ];
    let mut seconds = vec![
        format!("$vgpr20 = GLOBAL_LOAD_DWORD_SADDR $sgpr0_sgpr1, $vgpr21, 0, 0, {X}"),
        format!("DS_WRITE_B32_gfx9 $vgpr21, $vgpr0, 0, 0, {X}"),
        "$sgpr20 = V_READLANE_B32 $vgpr0, $sgpr0".into(),
        format!("$vgpr20 = V_MOV_B32_e32 $sgpr0, {X}"),
        format!("$vgpr20 = V_MOV_B32_e32 $vgpr0, {X}"),
        format!("$vgpr0 = V_MOV_B32_e32 1, {X}"),
        format!("$vgpr20 = V_SQRT_F32_e32 $vgpr0, {FP}"),
        format!("$vgpr20 = V_CNDMASK_B32_e32 0, $vgpr21, implicit $vcc, {X}"),
        format!(
            "$vgpr20 = V_DIV_FMAS_F32_e64 0, $vgpr21, 0, $vgpr21, 0, $vgpr21, 0, 0, implicit $mode, implicit $vcc, {X}"
        ),
        format!("$vgpr20 = V_MOV_B32_dpp $vgpr20, $vgpr0, 0, 15, 15, 0, {X}"),
        format!("$vgpr20 = V_DOT4_I32_I8 8, $vgpr21, 8, $vgpr21, 8, $vgpr0, 0, 0, 0, {X}"),
        format!(
            "{0} = V_MFMA_F32_4X4X1F32_e64 $vgpr0, $vgpr21, {0}, 0, 0, 0, {FP}",
            tuple("agpr", 0, 4)
        ),
        "$sgpr20 = S_MOVRELS_B32 $sgpr21, implicit $m0".into(),
        format!("S_SENDMSG 1, {X}, implicit $m0"),
        "$sgpr20 = S_GETREG_B32 1, implicit $mode".into(),
        "$sgpr20 = S_MOV_B32 $sgpr0".into(),
    ];
    if target == Target::Gfx950 {
        seconds.push(format!(
            "$vgpr20, $vgpr0 = V_PERMLANE16_SWAP_B32_e32 $vgpr20, $vgpr0, {X}"
        ));
    }
    [firsts, seconds]
}

/// Products that write from `a0` and read C from `a32`.
fn products(target: Target) -> [Vec<String>; 2] {
    #[rustfmt::skip]
    let mut shapes = vec![
        ("F32_4X4X1F32", 4, 1), ("F32_16X16X1F32", 16, 1), ("F32_16X16X4F32", 4, 1), ("F32_32X32X2F32", 16, 1),
        ("F32_4X4X4F16", 4, 2), ("F32_16X16X4F16", 16, 2), ("F32_32X32X4F16", 32, 2), ("F32_16X16X16F16", 4, 2),
        ("F32_32X32X8F16", 16, 2), ("F32_16X16X16BF16_1K", 4, 2), ("I32_16X16X4I8", 16, 1),
        ("F64_4X4X4F64", 2, 2), ("F64_16X16X4F64", 8, 2),
    ];
    #[rustfmt::skip]
    shapes.extend_from_slice(match target {
        Target::Gfx90a => &[("I32_32X32X8I8", 16, 1), ("F32_16X16X8BF16", 4, 1)],
        Target::Gfx942 => &[("I32_32X32X16I8", 16, 2), ("F32_16X16X8XF32", 4, 2), ("F32_32X32X16_FP8_FP8", 16, 2)],
        Target::Gfx950 => &[("F32_16X16X32_F16", 4, 4), ("F32_32X32X16_BF16", 16, 4), ("I32_32X32X32_I8", 16, 4)],
    });
    let firsts = shapes.into_iter().map(|(shape, results, inputs)| {
        let (d, c, a) = (
            tuple("agpr", 0, results),
            tuple("agpr", 32, results),
            tuple("vgpr", 8, inputs),
        );
        format!("{d} = V_MFMA_{shape}_e64 {a}, {a}, {c}, 0, 0, 0, {FP}")
    });
    let seconds = vec![
        format!("$vgpr20 = V_ACCVGPR_READ_B32_e64 $agpr1, {X}"),
        format!("$agpr1 = V_ACCVGPR_WRITE_B32_e64 0, {X}"),
        format!("$agpr33 = V_ACCVGPR_WRITE_B32_e64 0, {X}"),
        format!("GLOBAL_STORE_DWORD $vgpr20_vgpr21, $agpr1, 0, 0, {X}"),
        format!(
            "{0} = V_MFMA_F32_4X4X1F32_e64 $agpr1, $vgpr21, {0}, 0, 0, 0, {FP}",
            tuple("agpr", 100, 4)
        ),
        format!("$vgpr20 = V_MOV_B32_e32 1, {X}"),
    ];
    [firsts.collect(), seconds]
}

#[test]
fn wait_states_are_those_of_llvm() {
    let mut differences = Vec::new();
    for target in Target::ALL {
        let (mut mir, mut pairs) = (String::new(), 0);
        for [firsts, seconds] in [ordinary(target), products(target)] {
            for (first, second) in firsts
                .iter()
                .flat_map(|first| seconds.iter().map(move |second| (first, second)))
            {
                writeln!(mir, "---\nname: pair{pairs}\nbody: |\n  bb.0:\n    {first}\n    {second}\n    S_ENDPGM 0\n...").unwrap();
                pairs += 1;
            }
        }
        let cpu = format!("-mcpu={target}");
        let arguments = [
            "-x=mir",
            "-mtriple=amdgcn",
            &cpu,
            "-mattr=-xnack",
            "-start-before=post-RA-hazard-rec",
        ];
        let compiled = llvm("llc", &arguments, &mir);
        for pair in 0..pairs {
            let mut code = &compiled.code[compiled.labels[&format!("pair{pair}")] as usize..];
            let mut next = || {
                let instruction = Instruction::decode(code, target).unwrap();
                code = &code[instruction.size()..];
                instruction
            };
            let (first, mut second, mut theirs) = (next(), next(), 0);
            while second.name() == "s_nop" {
                (theirs, second) = (theirs + 1 + second.field(Field::Imm), next());
            }
            let ours = wavetap_sim::wait_states(&first, &second);
            // Only recent releases pad this pair, and the code of earlier ones runs on hardware.
            let overwrites_part =
                first.selects_part_of_result() && (second.reads() & first.writes()).is_empty();
            if u32::from(ours) != theirs && !overwrites_part {
                differences.push(format!(
                    "{target}: {first} / {second}: we {ours}, LLVM {theirs}"
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
