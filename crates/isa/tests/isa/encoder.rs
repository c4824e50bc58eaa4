//! What the encoder chooses by itself, and what it refuses.

use wavetap_isa::{Draft, Field, Misfit, Operand, Target};

use crate::llvm;

const V: fn(u8) -> Operand = |first| Operand::v(first, 1);
const S: fn(u8) -> Operand = |first| Operand::s(first, 1);

fn draft(mnemonic: &'static str, operands: &[Operand]) -> Draft<'static> {
    Draft::new(Target::Gfx942, mnemonic, operands)
}

#[test]
fn encodings_and_defaults_are_those_of_llvm() {
    let (pair, off, k) = (Operand::s(4, 2), Operand::Off, Operand::constant);
    #[rustfmt::skip]
    let cases = [
        ("v_add_u32 v1, 0x41, v2", draft("v_add_u32", &[V(1), k(65), V(2)])),
        ("v_add_u32 v1, v2, s3", draft("v_add_u32", &[V(1), V(2), S(3)])),
        ("v_add_u32_e64 v1, -16, v2", draft("v_add_u32_e64", &[V(1), k(-16), V(2)])),
        ("v_cmp_eq_u32 vcc, 0, v2", draft("v_cmp_eq_u32", &[Operand::VCC, k(0), V(2)])),
        ("v_cmp_eq_u32 s[4:5], 0, v2", draft("v_cmp_eq_u32", &[pair, k(0), V(2)])),
        ("v_accvgpr_write_b32 a3, v2", draft("v_accvgpr_write_b32", &[Operand::a(3, 1), V(2)])),
        ("v_mov_b32_dpp v1, v2 row_shr:1", draft("v_mov_b32_dpp", &[V(1), V(2)]).with(Field::DppControl, 0x111)),
        ("v_mov_b32_sdwa v1, s2", draft("v_mov_b32_sdwa", &[V(1), S(2)])),
        ("s_load_dword s1, s[4:5], 0x10", draft("s_load_dword", &[S(1), pair, Operand::Immediate(16)])),
        ("s_load_dword s1, s[4:5], s9 offset:8", draft("s_load_dword", &[S(1), pair, S(9)]).offset(8)),
        ("scratch_load_dword v1, off, off offset:4", draft("scratch_load_dword", &[V(1), off, off]).offset(4)),
        ("global_atomic_add v1, v2, s[4:5]", draft("global_atomic_add", &[V(1), V(2), pair])),
        ("global_atomic_add v0, v1, v2, s[4:5] sc0", draft("global_atomic_add", &[V(0), V(1), V(2), pair]).with(Field::Glc, 1)),
    ];
    let texts = cases.each_ref().map(|(text, _)| text.to_string());
    for ((text, draft), bytes) in cases.iter().zip(llvm::assemble(&texts, "gfx942")) {
        assert_eq!(Some(draft.encode().unwrap().bytes()), bytes, "{text}");
    }
}

#[test]
fn what_does_not_fit_is_named() {
    let (pair, odd, k) = (Operand::s(4, 2), Operand::s(5, 2), Operand::constant);
    let load = draft("global_load_dword", &[V(1), V(2), pair]);
    #[rustfmt::skip]
    let cases = [
        (draft("v_bitop3_b32", &[V(0); 4]), Misfit::Opcode),
        (draft("s_mov_b32", &[S(0)]), Misfit::OperandCount(2)),
        (draft("s_mov_b32", &[S(0), V(1)]), Misfit::Operand(1, V(1))),
        (draft("s_mov_b64", &[odd, pair]), Misfit::Operand(0, odd)),
        (draft("s_mov_b64", &[pair, S(0)]), Misfit::Operand(1, S(0))),
        (draft("s_add_u32", &[S(0), k(100), k(200)]), Misfit::Operand(1, k(100))),
        (draft("v_add_u32_e64", &[V(0), k(100), V(1)]), Misfit::Operand(1, k(100))),
        (draft("s_nop", &[Operand::Immediate(1 << 16)]), Misfit::Operand(0, Operand::Immediate(1 << 16))),
        (draft("v_add_u32", &[V(0), S(1), S(2)]), Misfit::ConstantBus),
        (draft("v_mov_b64", &[Operand::v(1, 2), pair]), Misfit::Misaligned(0)),
        (load.clone().offset(4096), Misfit::Offset(4096)),
        (load.clone().with(Field::Clamp, 1), Misfit::Modifier(Field::Clamp, 1)),
        (load.with(Field::Glc, 2), Misfit::Modifier(Field::Glc, 2)),
    ];
    for (draft, misfit) in cases {
        assert_eq!(draft.encode().unwrap_err().misfit, misfit, "{draft:?}");
    }
}
