//! Hand-written kernels with what the corpora lack.

use std::sync::LazyLock;

use wavetap_instrument::Probe;
use wavetap_isa::Target;

use crate::assembly::{self, END, Kernel, START, code_object};
use crate::judge::{self, Case};

/// A loop with a divergent part that some turns skip, and accesses to LDS and to global memory.
/// It has `s[0:1]`, `s3` and VCC to itself, and keeps SCC live across whole blocks.
const BUSY: &str = "s_mov_b64 exec, exec; v_mov_b32_dpp v2, v0 quad_perm:[0,0,0,0] row_mask:0xf bank_mask:0xf; s_mov_b32 s3, 0
    @loop: v_cmp_gt_u32 vcc, s3, v0; s_and_saveexec_b64 s[0:1], vcc
           v_mov_b32_dpp v2, v0 quad_perm:[0,0,0,0] row_mask:0xf bank_mask:0xf; s_or_b64 exec, exec, s[0:1]
           v_cmp_gt_u32 vcc, s3, v0; s_and_saveexec_b64 s[0:1], vcc; s_cbranch_execz @join
           ds_write_b32 v1, v2; ds_read_b32 v2, v1; s_waitcnt 0
    @join: s_or_b64 exec, exec, s[0:1]; s_add_u32 s3, s3, 33; s_cmp_lt_u32 s3, 120; s_mov_b64 s[0:1], exec; s_mov_b64 exec, 0
           global_store_dword v1, v0, s[4:5] offset:1024; s_mov_b64 exec, s[0:1]
           global_store_dword v1, v2, s[4:5] offset:2048; s_cbranch_scc1 @loop";

/// `s[8:9]` gets the address of a label, in the form that compilers use.
fn address_of(label: &str) -> String {
    format!(
        "s_getpc_b64 s[8:9]; @from_{label}: s_add_u32 s8, s8, @{label} - @from_{label}; s_addc_u32 s9, s9, 0"
    )
}

fn kernels(target: Target) -> Vec<Kernel> {
    let product = if target == Target::Gfx90a {
        "v_mfma_f32_32x32x8f16"
    } else {
        "v_mfma_f32_32x32x8_f16"
    };
    let product = format!("{product} v[0:15], v[16:17], v[16:17], 0");
    let ending = |name, last: &str| Kernel {
        vgprs: 20,
        ..Kernel::raw(
            name,
            format!("{START}; global_store_dword v1, v2, s[4:5]; {last}"),
        )
    };
    let filler = "v_add_u32 v2, 0x12345, v2;".repeat(5);
    let callee = "@callee: v_add_u32 v2, 5, v2; s_setpc_b64 s[10:11]";
    let mut kernels = vec![
        Kernel::new("busy", BUSY),
        // Each pass reads the arguments again, and counts itself in memory.
        Kernel::raw(
            "back_to_entry",
            format!("@entry: {START}; global_load_dword v2, v1, s[4:5]; s_waitcnt 0; v_add_u32 v2, 1, v2; global_store_dword v1, v2, s[4:5]
                     v_cmp_gt_u32 vcc, 3, v2; s_cbranch_vccnz @entry; s_endpgm"),
        ),
        Kernel {
            directives: ".amdhsa_user_sgpr_kernarg_segment_ptr 1; .amdhsa_user_sgpr_kernarg_preload_length 4",
            ..Kernel::raw(
                "preload",
                "s_load_dwordx2 s[2:3], s[0:1], 0; s_waitcnt 0; s_branch @body; .p2align 8
                 @body: v_lshlrev_b32 v1, 2, v0; global_store_dword v1, v0, s[2:3]; s_endpgm".into(),
            )
        },
        Kernel::full("some_sgprs", [93, 8, 0], BUSY),
        Kernel::full("all_sgprs", [102, 8, 0], BUSY),
        Kernel::full("with_agprs", [24, 12, 12], BUSY),
        Kernel::full("all_vgprs", [24, 256, 4], BUSY),
        Kernel::full("all_sgprs_and_vgprs", [102, 256, 0], BUSY),
        Kernel { scratch: 8, ..Kernel::full("everything", [24, 256, 256], BUSY) },
        // Its counters would fill nine tallies.
        Kernel::full("many_counters", [24, 256, 248], &format!(".rept 520; s_mov_b64 exec, exec; .endr; {BUSY}")),
        Kernel::new("many_loops", &Vec::from_iter((0..8).map(|copy| BUSY.replace('@', &format!("@{copy}")))).join(";")),
        Kernel::full("everything_but_scratch", [24, 256, 256], BUSY),
        Kernel::new("table", "s_cmp_eq_u32 0, 0; s_getpc_b64 s[8:9]; @from: s_cselect_b32 s10, 1, 0; s_load_dword s11, s[8:9], 32; s_waitcnt 0; v_add_u32 v2, s10, v2; v_add_u32 v2, s11, v2; s_branch @on; .org @from + 32; .long 0xdeadbeef; @on:"),
        Kernel::raw("picked_call", format!(
            "{START}; v_readfirstlane_b32 s12, v0; {}; s_cmp_eq_u32 s12, 0; s_cbranch_scc1 @call; {}
             @call: s_swappc_b64 s[10:11], s[8:9]; {END}; {callee}; @other: s_cselect_b32 s13, 7, 9; v_add_u32 v2, s13, v2; s_setpc_b64 s[10:11]",
            address_of("callee"), address_of("other")
        )),
        // The subtraction hides where these lead.
        Kernel::raw("unknown_jump", format!(
            "{START}; v_readfirstlane_b32 s12, v0; s_cmp_eq_u32 s12, 0; s_cbranch_scc1 @end; s_getpc_b64 s[8:9]
             @from: s_sub_u32 s8, s8, @from - @far; s_subb_u32 s9, s9, -1; s_setpc_b64 s[8:9]
             @far: s_mov_b32 s23, 4; v_mov_b32 v7, s23; v_add_u32 v2, v7, v2; @end: {END}"
        )),
        Kernel::raw("unknown_call", format!(
            "{START}; s_getpc_b64 s[8:9]; @from: s_sub_u32 s8, s8, @from - @callee; s_subb_u32 s9, s9, -1
             s_swappc_b64 s[10:11], s[8:9]; {END}; {callee}"
        )),
        Kernel::full("reads_relative", [24, 8, 0], "s_mov_b32 m0, s2; s_add_u32 m0, m0, 9; s_nop 0; s_movrels_b32 s3, s8; v_add_u32 v2, s3, v2"),
        Kernel::new("writes_within_reach", "s_and_b32 m0, s4, 7; s_nop 0; s_movreld_b32 s16, s5; s_nop 0"),
        Kernel::new("writes_anywhere", "s_mov_b32 m0, s2; s_nop 0; s_movreld_b32 s16, s5"),
        Kernel::new("indexes_vectors", "s_mov_b32 s8, 4; s_set_gpr_idx_on s8, gpr_idx(DST); v_mov_b32 v3, v0; s_set_gpr_idx_off
            v_cmp_gt_u32 vcc, 9, v0; s_and_saveexec_b64 s[10:11], vcc; s_set_gpr_idx_on s8, gpr_idx(SRC0); v_mov_b32 v2, v3; s_set_gpr_idx_off"),
        Kernel::new("skips_vectors", "s_setvskip 0, 0"),
        Kernel::new("sets_indexing", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 24, 8), 0"),
        Kernel::new("forks", "s_cbranch_join s2"),
        Kernel::new("undecodable", ".long 0xffffffff"),
        Kernel { directives: "", ..Kernel::raw("no_arguments", "s_endpgm".into()) },
        Kernel { has_metadata: false, ..Kernel::new("no_metadata", "") },
        // With the sites, both branches are out of range.
        Kernel::new("far", &format!(
            "s_mov_b32 s3, 0; @again: s_add_u32 s3, s3, 1; s_cmp_eq_u32 s3, 2; s_cbranch_scc1 @over
             .rept 2700; s_mov_b64 exec, exec; {filler} s_nop 0; .endr; @over: s_cmp_lt_u32 s3, 3; s_cbranch_scc1 @again"
        )),
        // The exit borrows registers that these still use.
        ending("ends_loading", "global_load_dwordx4 v[0:3], v1, s[6:7]; s_endpgm"),
        ending("ends_storing", "v_lshlrev_b32 v3, 4, v0; global_store_dwordx4 v3, v[0:3], s[4:5] offset:1024; s_endpgm"),
        ending("ends_with_dot", "v_mov_b32 v3, 0; v_dot4_i32_i8 v2, v1, v1, v1; s_endpgm"),
        ending("ends_with_product", &format!("{product}; s_endpgm")),
        ending("returns_with_product", &format!("s_call_b64 s[10:11], @callee; s_endpgm; @callee: {product}; s_setpc_b64 s[10:11]")),
    ];
    kernels.retain(|kernel| kernel.scratch == 0 || target.has_architected_scratch());
    kernels
}

pub fn object(target: Target) -> &'static [u8] {
    static OBJECTS: LazyLock<[Vec<u8>; 3]> =
        LazyLock::new(|| Target::ALL.map(|target| code_object(target, &kernels(target))));
    &OBJECTS[target as usize]
}

pub fn case(target: Target, kernel: &str) -> Case<'_> {
    Case::new(object(target), kernel)
}

/// It leaves a load in flight, and writes VCC.
pub fn careless_probe(target: Target) -> Probe {
    let body = "v_cmp_eq_u32 vcc, v0, v1; global_load_dword v2, v[0:1], off";
    judge::custom(assembly::probe(target, "s_and_saveexec_b64|s_or_b64", body))
}

/// Those built in, and one that runs at every instruction where the compiler knows the GPU.
pub fn probes(target: Target) -> Vec<Probe> {
    let everywhere = crate::gpu::targets().find(|known| *known == target);
    let everywhere = everywhere.map(|target| judge::custom(judge::kernels("everywhere", target)));
    judge::built_in()
        .into_iter()
        .chain([careless_probe(target)])
        .chain(everywhere)
        .collect()
}
