//! Each rule of strict mode catches a kernel that breaks it, and passes the mended one.

use std::collections::HashSet;

use wavetap_isa::Target::{self, Gfx90a, Gfx942, Gfx950};
use wavetap_sim::{Count, Fault, Progress, Rule, Strictness};

use crate::handwritten::{ENTRY, Kernel, Loaded};

/// Leaves the buffer's address in `s[4:5]`, and each lane's offset in `v1`.
pub const START: &str =
    "s_load_dwordx2 s[4:5], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; s_waitcnt lgkmcnt(0)";

fn outcome(kernel: &Kernel) -> Result<(), Fault> {
    let Loaded { gpu, launch, .. } = kernel.load(Strictness::Deny);
    gpu.finish(&launch)
}

/// What is between bars mends the kernel, and the instruction at fault has a `!` before it.
#[track_caller]
fn check(target: Target, rule: Rule, text: &str, message: &str) {
    let parts: Vec<_> = text.split('|').collect();
    let broken: String = parts.iter().copied().step_by(2).collect();
    let kernel = Kernel::new(
        target,
        &format!("{START}; {}", broken.replace('!', "culprit:")),
    );
    let fault = outcome(&kernel).expect_err(text);
    assert_eq!(fault.kind.rule(), Some(rule), "{text}: {fault}");
    assert!(fault.to_string().contains(message), "{text}: {fault}");
    assert_eq!(
        fault.site.unwrap().offset,
        i64::from(kernel.assembly.labels["culprit"]),
        "{text}"
    );
    if parts.len() > 1 {
        let mended = format!("{START}; {}", parts.concat().replace('!', ""));
        assert_eq!(outcome(&Kernel::new(target, &mended)), Ok(()), "{text}");
    }
}

#[test]
fn a_register_is_left_alone_until_its_load_is_guaranteed() {
    #[rustfmt::skip]
    let cases = [
        ("global_load_dword v2, v1, s[4:5]; |s_waitcnt vmcnt(0);| !v_mov_b32 v3, v2", "v2 is read"),
        ("global_load_dwordx2 v[2:3], v0, s[4:5]; |s_waitcnt vmcnt(0);| !v_mov_b32 v3, 0", "v3 is written"),
        ("ds_read_b32 v2, v1; s_waitcnt vmcnt(0); |s_waitcnt lgkmcnt(0);| !v_mov_b32 v3, v2", "after pc"),
        // In order: the first of two is there when the count is one, and a store counts too.
        ("global_load_dword v2, v1, s[4:5]; |global_store_dword v1, v0, s[4:5];| s_waitcnt vmcnt(1); !v_mov_b32 v3, v2", "v2"),
        ("ds_read_b32 v2, v1; s_load_dword s6, s[0:1], 0; |ds_read_b32 v4, v1;| s_waitcnt lgkmcnt(1); !v_mov_b32 v3, v2", "v2"),
        // Scalar loads finish in any order.
        ("s_load_dword s6, s[0:1], 0; s_load_dword s7, s[0:1], 4; s_waitcnt lgkmcnt(1); |s_waitcnt lgkmcnt(0);| !s_mov_b32 s8, s6", "s6"),
        // A second load into one register is safe only on the same queue.
        ("global_load_dword v2, v1, s[4:5]; global_load_dword v2, v1, s[4:5]; |s_waitcnt vmcnt(0);| !ds_read_b32 v2, v1", "v2 is written"),
        ("s_mov_b64 s[6:7], src_shared_base; v_mov_b32 v2, v1; v_mov_b32 v3, s7; flat_load_dword v4, v[2:3]; s_waitcnt vmcnt(0); |s_waitcnt lgkmcnt(0);| !v_mov_b32 v5, v4", "v4"),
        ("global_load_dword a1, v1, s[4:5]; |s_waitcnt vmcnt(0);| !v_accvgpr_read_b32 v3, a1", "a1"),
        ("global_load_dword v7, v1, s[4:5]; |s_waitcnt vmcnt(0);| s_set_gpr_idx_on 5, gpr_idx(SRC0); !v_mov_b32 v3, v2; s_set_gpr_idx_off", "v7"),
    ];
    for (text, message) in cases {
        check(Gfx942, Rule::PendingLoad, text, message);
    }
}

/// `hazards.rs` compares the numbers with LLVM's. These show that waves are held to them.
#[test]
fn wait_states_are_counted_along_the_path_taken() {
    #[rustfmt::skip]
    let cases = [
        (Gfx90a, "v_mov_b32 v2, s4; v_readfirstlane_b32 s4, v2; s_nop 3; |s_mov_b32 s6, 0;| !global_load_dword v2, v1, s[4:5]",
         "only 5 wait states after the vector ALU wrote it, vector memory may read s4; here it is after 4"),
        (Gfx942, "v_cmp_eq_u32 vcc, 0, v0; s_branch on; s_nop 7; on: |s_nop 0;| !v_cndmask_b32 v2, v0, v1, vcc", "only 2"),
        // Only the second time round.
        (Gfx90a, "s_mov_b32 s6, 2; s_nop 1; again: !v_mov_b32_dpp v2, v1 row_shr:1; s_sub_u32 s6, s6, 1; v_mov_b32 v1, 0; |s_nop 0;| s_cbranch_scc0 again", "DPP"),
        (Gfx950, "s_nop 1; v_mfma_f32_32x32x8_f16 a[0:15], v[2:3], v[4:5], 0; s_nop 10; |s_nop 0;| !v_accvgpr_read_b32 v2, a9", "only 12"),
        (Gfx90a, "v_cmp_eq_u32 vcc, 0, v0; s_nop 3; |s_nop 0;| !v_mov_b32 v2, src_vccz", "zero flag of vcc"),
        (Gfx942, "s_mov_b32 m0, 1; |s_nop 0;| !s_movrels_b32 s6, s4", "m0"),
    ];
    for (target, text, message) in cases {
        check(target, Rule::WaitStates, text, message);
    }
}

#[test]
fn vccz_is_stale_after_a_write_to_one_half() {
    let text =
        "s_mov_b32 vcc_lo, 0; s_mov_b32 vcc_hi, 0; |s_mov_b64 vcc, vcc;| !s_cbranch_vccz on; on:";
    check(Gfx942, Rule::StaleVccz, text, "s_mov_b32 vcc_hi, 0");
}

#[test]
fn registers_lie_inside_the_allocation() {
    #[rustfmt::skip]
    let cases = [
        (Gfx942, "s_mov_b32 s25, 0; !s_mov_b32 s26, 0", "s26 is beyond the 26"),
        (Gfx90a, "s_mov_b32 s31, 0; !s_mov_b32 s32, 0", "s32 is beyond the 32"),
        (Gfx90a, "s_mov_b64 vcc, 0; s_mov_b32 s29, 0; !s_mov_b32 s30, 0", "which hold vcc"),
        (Gfx942, "v_mov_b32 v31, 0; !v_mov_b32 v32, 0", "v32 is beyond the 32"),
        (Gfx942, "v_accvgpr_write_b32 a31, 0; !v_accvgpr_write_b32 a32, 0", "a32 is beyond the 32"),
        // The assembler refuses `v_mov_b64 v[3:4], 0`.
        (Gfx942, "!.long 0x7e067080", "the tuple v[3:4] does not start at an even register"),
        (Gfx942, "s_set_gpr_idx_on 2, gpr_idx(DST); v_mov_b32 v29, 0; !v_mov_b32 v30, 0", "m0 moves v30 by 2"),
        (Gfx942, "s_mov_b32 m0, 20; s_nop 0; s_movreld_b32 s5, 0; !s_movreld_b32 s6, 0", "m0 moves s6 by 20"),
    ];
    for (target, text, message) in cases {
        check(target, Rule::Allocation, text, message);
    }
}

#[test]
fn memory_is_bounded_to_the_byte() {
    #[rustfmt::skip]
    let cases = [
        ("global_store_byte v1, v0, s[4:5] offset:3; !global_store_byte v1, v0, s[4:5] offset:4", "write at"),
        ("s_load_dword s6, s[0:1], 4; !s_load_dword s7, s[0:1], 8", "byte 8 of the kernel's arguments, which have 8"),
        ("scratch_store_dword off, v0, off offset:12; !scratch_store_byte off, v0, off offset:16", "has 16 bytes"),
    ];
    for (text, message) in cases {
        check(Gfx942, Rule::Memory, text, message);
    }
}

#[test]
fn only_real_instructions_run() {
    #[rustfmt::skip]
    let cases = [
        ("s_cmp_eq_u32 0, 0; s_cbranch_scc1 culprit; .long 0xbe8600ff; !s_nop 1", "middle of the instruction"),
        (".fill 31, 4, 0xbf800000; !s_nop 0", "padding"),
        ("!.long 0xffffffff", "illegal instruction"),
    ];
    for (text, message) in cases {
        check(Gfx942, Rule::Execution, text, message);
    }
}

#[test]
fn a_launch_that_hardware_cannot_start_is_refused() {
    type Change = fn(&mut Kernel, &mut [u16; 3]);
    let cases: [(Change, _); 3] = [
        (
            |kernel, _| kernel.descriptor[4] += 4,
            "is not a multiple of 256",
        ),
        (
            |kernel, _| kernel.descriptor[14] |= 2,
            "enables 4 user SGPRs, but counts 2",
        ),
        (
            |kernel, workgroup| {
                (kernel.descriptor[12], workgroup[0]) = (kernel.descriptor[12] + 9, 1024)
            },
            "16 waves of 136 vector registers each do not fit",
        ),
    ];
    for (change, message) in cases {
        let (mut kernel, mut workgroup) = (Kernel::new(Gfx942, "s_nop 0"), [64, 1, 1]);
        change(&mut kernel, &mut workgroup);
        let Loaded {
            gpu, mut launch, ..
        } = kernel.load(Strictness::Warn);
        (launch.workgroup, launch.grid) = (workgroup, workgroup.map(u32::from));
        let fault = gpu.finish(&launch).unwrap_err();
        assert_eq!(fault.kind.rule(), Some(Rule::Launch));
        assert!(fault.to_string().contains(message), "{fault}");
    }
}

#[test]
fn both_kinds_of_firmware_start_a_kernel_with_preloaded_arguments() {
    let text = "s_load_dwordx2 s[2:3], s[0:1], 0; s_waitcnt lgkmcnt(0); v_mov_b32 v1, 1; s_branch on;
                .p2align 8; v_mov_b32 v1, 2; on: v_mov_b32 v0, 0; global_store_dword v0, v1, s[2:3]";
    let mut kernel = Kernel::new(Gfx942, text);
    (kernel.descriptor[13], kernel.descriptor[14]) = (4 << 1, 1 << 3 | 2 << 16);
    for (old_firmware, path) in [(true, 1), (false, 2)] {
        let mut loaded = kernel.load(Strictness::Deny);
        loaded.launch.old_firmware = old_firmware;
        loaded.gpu.finish(&loaded.launch).unwrap();
        assert_eq!(loaded.dwords()[0], path);
    }
}

#[test]
fn what_was_never_written_holds_varying_garbage() {
    for read in [
        "s_nop 0",
        "v_accvgpr_read_b32 v9, a3",
        "ds_read_b32 v9, v1",
        "scratch_load_dword v9, off, off",
        "v_writelane_b32 v9, s20, 0",
    ] {
        let text = format!("{START}; {read}; s_waitcnt 0; global_store_dword v1, v9, s[4:5]");
        let loaded = Kernel::new(Gfx942, &text).load(Strictness::Deny);
        loaded.gpu.finish(&loaded.launch).unwrap();
        let values: HashSet<_> = loaded
            .dwords()
            .into_iter()
            .filter(|value| *value != 0)
            .collect();
        assert_eq!(values.len(), 64, "{read}");
    }
}

#[test]
fn waves_interleave_enough_to_lose_an_update_that_is_not_atomic() {
    let text = format!(
        "{START}; v_mov_b32 v1, 0; global_load_dword v2, v1, s[4:5]; s_waitcnt 0; v_add_u32 v2, 1, v2;
         global_store_dword v1, v2, s[4:5]"
    );
    let total = |strictness| {
        let mut loaded = Kernel::new(Gfx942, &text).load(strictness);
        (loaded.launch.grid[0], loaded.launch.workgroup[0]) = (1024 * 16, 1024);
        loaded.gpu.finish(&loaded.launch).unwrap();
        loaded.dwords()[0]
    };
    assert_eq!(total(Strictness::Off), 256);
    assert!(total(Strictness::Deny) < 256);
    assert_eq!(total(Strictness::Deny), total(Strictness::Deny));
}

/// The outcome of running for a simulated minute.
fn minute(text: &str, is_local: bool) -> Result<Progress, Fault> {
    let Loaded {
        mut gpu, launch, ..
    } = Kernel::new(Gfx942, &format!("{START}; {text}")).load(Strictness::Deny);
    gpu.is_local = is_local;
    let mut dispatch = gpu.start(&launch)?;
    (0..600).try_fold(Progress::Running, |_, tenth| {
        gpu.ticks.set(tenth * 10_000_000);
        dispatch.run(&gpu, 2000)
    })
}

#[test]
fn a_deadlock_is_told_from_a_long_wait() {
    let poll = "again: global_load_dword v2, v1, s[4:5] sc0; s_waitcnt 0; v_cmp_eq_u32 vcc, 0, v2; s_cbranch_vccnz again";
    for text in [
        poll,
        "again: s_branch again",
        "again: s_sleep 1; s_barrier; s_branch again",
    ] {
        assert_eq!(
            minute(text, true).unwrap_err().kind.rule(),
            Some(Rule::Deadlock),
            "{text}"
        );
    }
    for (text, is_local) in [
        (poll, false),
        ("again: v_add_u32 v1, 1, v1; s_branch again", true),
        (
            "again: s_memrealtime s[6:7]; s_waitcnt 0; s_mov_b64 s[6:7], 0; s_branch again",
            true,
        ),
    ] {
        assert_ne!(minute(text, is_local), Ok(Progress::Done));
        assert!(minute(text, is_local).is_ok(), "{text}");
    }
}

#[test]
fn a_finding_in_guest_code_warns_once_and_the_kernel_goes_on() {
    let text = format!(
        "{START}; ds_write_b32 v1, v0; ds_read_b32 v2, v1; global_store_dword v1, v2, s[4:5]"
    );
    let mut loaded = Kernel::new(Gfx942, &text).load(Strictness::Warn);
    loaded.launch.grid[0] = 64 * 3;
    let mut dispatch = loaded.gpu.start(&loaded.launch).unwrap();
    assert_eq!(loaded.gpu.advance(&mut dispatch), Ok(Progress::Done));
    assert_eq!(loaded.dwords(), Vec::from_iter(0..64));
    let [mut warning] = dispatch.take_warnings().try_into().unwrap();
    let entry = loaded.launch.kernel_object + ENTRY as u64;
    warning.add_sources(|pc| Some(format!("kernel.s:{}", pc - entry)));
    let expected = format!(
        "v2 is read while a load into it is in flight
  at pc {:#x} (entry+0x20): global_store_dword v1, v2, s[4:5]
    from kernel.s:32
  after pc {:#x} (entry+0x18): ds_read_b32 v2, v1
    from kernel.s:24
  in wave 0 of workgroup (0, 0, 0)
  rule: pending-load
help: wait for the load with s_waitcnt first",
        entry + 0x20,
        entry + 0x18
    );
    assert_eq!(warning.to_string(), expected);
}

#[test]
fn helpers_share_the_workgroups_and_their_counts_add_up() {
    let text = format!(
        "{START}; s_mov_b64 exec, 1; v_mov_b32 v2, s2; v_lshlrev_b32 v1, 2, v2; v_add_u32 v2, 1, v2;
         add: global_atomic_add v1, v2, s[4:5]"
    );
    let kernel = Kernel::new(Gfx942, &text);
    let mut loaded = kernel.load(Strictness::Deny);
    loaded.launch.grid[0] = 64 * 64;
    let (gpu, mut dispatch) = (&loaded.gpu, loaded.gpu.start(&loaded.launch).unwrap());
    assert_eq!(dispatch.helpers(100).count(), 64);
    let mut helpers: Vec<_> = dispatch.helpers(3).collect();
    for helper in &mut helpers {
        assert_eq!(helper.run(gpu, 20), Progress::Running);
    }
    assert_eq!(gpu.advance(&mut dispatch), Ok(Progress::Waiting));
    for helper in &mut helpers {
        assert_eq!(helper.run(gpu, 1000), Progress::Done);
    }
    assert_eq!(gpu.advance(&mut dispatch), Ok(Progress::Done));
    assert_eq!(loaded.dwords(), Vec::from_iter(1..=64));
    let add = loaded.launch.kernel_object + (ENTRY + kernel.assembly.labels["add"]) as u64;
    assert_eq!(
        dispatch.counts()[&add],
        Count {
            waves: 64,
            lanes: 64
        }
    );
    assert_eq!(dispatch.executed(), 64 * 9);
}

#[test]
fn a_fault_on_a_helper_ends_the_dispatch() {
    let mut loaded = Kernel::new(
        Gfx942,
        "s_cmp_eq_u32 s2, 0; s_cbranch_scc0 on; s_trap 2; on:",
    )
    .load(Strictness::Off);
    loaded.launch.grid[0] = 64 * 8;
    let mut dispatch = loaded.gpu.start(&loaded.launch).unwrap();
    assert_eq!(
        dispatch.helpers(1).next().unwrap().run(&loaded.gpu, 1000),
        Progress::Done
    );
    let fault = loaded.gpu.advance(&mut dispatch).unwrap_err();
    assert_eq!(fault.site.unwrap().workgroup, [0, 0, 0]);
}
