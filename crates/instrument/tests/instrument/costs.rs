//! The classes, FLOPs and bytes of instructions, against figures worked out from their definitions.

use wavetap_instrument::{Class, Cost, Precision};
use wavetap_isa::{CodeObject, Instruction, Target};

use crate::assembly::{Kernel, code_object};

/// With the FLOPs and the bytes of a wave of ten active lanes.
type Row = (&'static str, Class, u64, Option<Precision>, u64);

fn check(target: Target, rows: &[Row]) {
    let text = Vec::from_iter(rows.iter().map(|row| row.0)).join(";");
    let bytes = code_object(target, &[Kernel::raw("rows", text)]);
    let object = CodeObject::parse(&bytes).unwrap();
    let mut address = object.kernels[0].entry();
    for row in rows {
        let instruction = Instruction::decode(object.bytes_at(address), target).unwrap();
        let cost = Cost::of(&instruction);
        assert_eq!(
            (
                row.0,
                cost.class,
                cost.flops(1, 10),
                cost.precision,
                cost.bytes(1, 10)
            ),
            *row
        );
        address += instruction.size() as u64;
    }
}

#[test]
#[rustfmt::skip]
fn classes_flops_and_bytes() {
    use {Class::*, Precision::*};
    check(Target::Gfx942, &[
        ("v_add_f32 v0, v0, v0", Valu, 10, Some(F32), 0),
        ("v_fma_f64 v[0:1], v[0:1], v[0:1], v[0:1]", Valu, 20, Some(F64), 0),
        ("v_pk_fma_f16 v0, v0, v0, v0", Valu, 40, Some(F16), 0),
        ("v_rcp_iflag_f32 v0, v0", Valu, 10, Some(F32), 0),
        ("v_dot2_f32_f16 v0, v0, v0, v0", Valu, 40, Some(F16), 0),
        ("v_mad_u32_u24 v0, v0, v0, v0", Valu, 0, None, 0),
        ("v_cvt_f32_f16 v0, v0", Valu, 0, None, 0),
        ("v_mfma_f32_32x32x8_f16 v[0:15], v[0:1], v[0:1], 0", Mfma, 16384, Some(F16), 0),
        ("v_mfma_f32_4x4x1_16b_f32 v[0:3], v0, v0, 0", Mfma, 512, Some(F32), 0),
        ("v_mfma_f32_16x16x32_fp8_bf8 v[0:3], v[0:1], v[0:1], 0", Mfma, 16384, Some(F8), 0),
        ("v_mfma_i32_16x16x32_i8 v[0:3], v[0:1], v[0:1], 0", Mfma, 0, None, 0),
        ("s_getpc_b64 s[0:1]", Salu, 0, None, 0),
        ("s_load_dwordx8 s[0:7], s[0:1], 0", Smem, 0, None, 32),
        ("s_cbranch_execz 0", Branch, 0, None, 0),
        ("s_waitcnt 0", Other, 0, None, 0),
        ("buffer_wbl2", Other, 0, None, 0),
        ("ds_read2st64_b64 v[0:3], v0", Lds, 0, None, 160),
        ("ds_bpermute_b32 v0, v0, v0", Lds, 0, None, 0),
        ("global_load_short_d16_hi v0, v[0:1], off", VmemRead, 0, None, 20),
        ("scratch_store_dwordx3 off, v[0:2], off", VmemWrite, 0, None, 120),
        ("flat_atomic_cmpswap v[0:1], v[0:1]", VmemAtomic, 0, None, 40),
        ("global_atomic_add_x2 v[0:1], v[0:1], off", VmemAtomic, 0, None, 80),
    ]);
    check(Target::Gfx90a, &[
        ("v_mfma_f32_32x32x1f32 v[0:31], v0, v0, 0", Mfma, 4096, Some(F32), 0),
        ("v_mfma_f32_16x16x16bf16_1k v[0:3], v[0:1], v[0:1], 0", Mfma, 8192, Some(Bf16), 0),
        ("v_mfma_f32_4x4x2bf16 v[0:3], v0, v0, 0", Mfma, 1024, Some(Bf16), 0),
        ("v_mfma_f64_4x4x4f64 v[0:1], v[0:1], v[0:1], 0", Mfma, 512, Some(F64), 0),
    ]);
}
