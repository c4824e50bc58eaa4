//! The rules that bind a tool's code, on hand-written twins.

use wavetap_isa::{File, RegisterSet, Registers, Target, ToolSpan, TwinRecord, WrapperTail};
use wavetap_sim::{Fault, Rule, Strictness};

use crate::handwritten::{ENTRY, Kernel, Loaded};
use crate::strict::START;

const VARIANT: u32 = 7;
/// The tool keeps the log's address in `s[20:21]`.
const STUB: &str = "s_load_dwordx2 s[20:21], s[0:1], 24; s_load_dwordx2 s[22:23], s[0:1], 16;
                    again: s_waitcnt lgkmcnt(0); s_mov_b64 s[0:1], s[22:23]";

/// The tool's site is in braces. It owns `s[20:25]`, `v[28:31]` and the last dword of private
/// memory, and borrows `s10`.
fn twin(stub: &str, body: &str) -> Kernel {
    let body = body.replace('{', "site:").replace('}', "; site_end:");
    let mut kernel = Kernel::new(
        Target::Gfx942,
        &format!("stub: {stub}; guest: {START}; {body}"),
    );
    let span = |start: &str, end: &str| ToolSpan {
        code: ENTRY + kernel.assembly.labels[start]..ENTRY + kernel.assembly.labels[end],
        is_stub: start == "stub",
        borrowed: RegisterSet::from_iter((start == "site").then_some(File::Scalar.run(10, 1))),
        adjusted: RegisterSet::EMPTY,
    };
    kernel.twin = Some(TwinRecord {
        variant: VARIANT,
        tail_offset: 16,
        original: 0,
        original_is_absolute: false,
        tool_registers: RegisterSet::from_iter::<[Registers; 2]>([
            File::Scalar.run(20, 6),
            File::Vector.run(28, 4),
        ]),
        spill: 12..16,
        spans: vec![span("stub", "guest"), span("site", "site_end")],
    });
    kernel
}

/// Gives the twin a wrapper whose copy of the arguments is null, and a log of 8 bytes.
fn wrap(loaded: &mut Loaded, variant: u32) -> u64 {
    let tail = WrapperTail {
        guest_kernarg: loaded.launch.kernarg_address,
        log: loaded.gpu.allocate(&[0; 64]),
        variant,
        dispatch: 0,
        log_bytes: 8,
    };
    let bytes: Vec<_> = [0, 0]
        .into_iter()
        .chain(tail.to_words())
        .flat_map(u64::to_le_bytes)
        .collect();
    loaded.launch.kernarg_address = loaded.gpu.allocate(&bytes);
    tail.log
}

fn outcome(kernel: &Kernel) -> Result<(), Fault> {
    let mut loaded = kernel.load(Strictness::Warn);
    wrap(&mut loaded, VARIANT);
    loaded.gpu.finish(&loaded.launch)
}

#[track_caller]
fn assert_breaks(outcome: Result<(), Fault>, rule: Rule, message: &str) {
    let fault = outcome.expect_err(message);
    assert_eq!(fault.kind.rule(), Some(rule), "{fault}");
    assert!(fault.to_string().contains(message), "{fault}");
}

#[test]
fn a_twin_runs_with_its_own_wrapper_and_with_no_other() {
    let kernel = twin(
        STUB,
        "{v_mov_b32 v28, 0; v_mov_b32 v29, 1; global_atomic_add v28, v29, s[20:21]; s_mov_b32 s10, 0;
          scratch_store_dword off, v1, off offset:12; v_mov_b32 v1, 0; scratch_load_dword v1, off, off offset:12; s_waitcnt 0}
         global_store_dword v1, v0, s[4:5]",
    );
    for strictness in [Strictness::Off, Strictness::Deny] {
        let mut loaded = kernel.load(strictness);
        let bare = loaded.launch;
        assert_breaks(loaded.gpu.finish(&bare), Rule::Launch, "not in a wrapper");
        wrap(&mut loaded, VARIANT + 1);
        assert_breaks(
            loaded.gpu.finish(&loaded.launch),
            Rule::Launch,
            "wrapper is for variant 8",
        );
        loaded.launch = bare;
        let log = wrap(&mut loaded, VARIANT);
        loaded.gpu.finish(&loaded.launch).unwrap();
        assert_eq!(
            (loaded.dwords(), loaded.gpu.read(log)[0]),
            (Vec::from_iter(0..64), 64)
        );

        let mut dispatch = loaded.gpu.start(&loaded.launch).unwrap();
        loaded
            .gpu
            .write(loaded.launch.kernarg_address + 16 + 28, &[1]);
        assert_breaks(
            loaded.gpu.advance(&mut dispatch).map(drop),
            Rule::Launch,
            "reused while it ran",
        );
    }
}

#[test]
fn the_tool_is_held_to_its_promises() {
    use Rule::*;
    #[rustfmt::skip]
    let cases = [
        ("s_mov_b32 s6, 1; {s_mov_b32 s6, 0} s_nop 0", Transparency, "guest's s6 changed"),
        ("s_cmp_eq_u32 0, 0; {s_and_b32 s24, 0, 0} s_nop 0", Transparency, "guest's scc changed"),
        ("{s_mov_b64 exec, 1} s_nop 0", Transparency, "guest's exec_lo changed"),
        ("{v_writelane_b32 v1, 0, 63} s_nop 0", Transparency, "guest's v1 changed"),
        ("{s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0} s_nop 0", Transparency, "guest's MODE changed"),
        ("{s_nop 0} s_mov_b32 s21, 0", Transparency, "the guest uses s21"),
        ("s_mov_b32 s10, 1; {s_nop 0} s_mov_b32 s11, s10", Undefined, "the guest reads s10, which the tool borrowed"),
        ("{v_add_u32 v30, 1, v30}", Undefined, "the tool reads v30"),
        ("{s_nop 0} s_branch again", Launch, "entry stub a second time"),
        ("{s_mov_b32 s26, 0}", Allocation, "s26"),
        ("s_set_gpr_idx_on 0, gpr_idx(DST); {v_mov_b32 v28, 0}", Allocation, "GPR indexing"),
        ("global_load_dword v2, v1, s[4:5]; {v_mov_b32 v28, v2}", PendingLoad, "the tool's): v_mov_b32"),
        ("{v_readfirstlane_b32 s10, v0; v_mov_b32 v28, s10}", WaitStates, "s10"),
        ("{s_mov_b64 s[24:25], s[20:21]; s_load_dwordx2 s[24:25], s[24:25], 0}", XnackClause, "s[24:25]"),
        ("global_load_dword v2, v1, s[4:5]; {global_load_dword v1, v0, s[4:5]}", XnackClause, "v1"),
        ("{global_store_dword v1, v0, s[4:5]}", Memory, "outside its log"),
        ("{v_mov_b32 v28, 5; global_store_dword v28, v0, s[20:21]}", Memory, "outside its log"),
        ("{s_mov_b64 s[6:7], s[20:21]} s_load_dword s8, s[6:7], 4", Memory, "reaches the tool's log"),
        ("{scratch_store_dword off, v0, off offset:8}", Memory, "private memory"),
        ("{s_nop 0} scratch_store_dword off, v0, off offset:12", Memory, "private memory"),
        ("{ds_write_b32 v1, v0}", Memory, "LDS"),
    ];
    for (body, rule, message) in cases {
        assert_breaks(outcome(&twin(STUB, body)), rule, message);
    }
    let forgetful = STUB.replace("s_mov_b64 s[0:1], s[22:23]", "");
    assert_breaks(
        outcome(&twin(&forgetful, "{s_nop 0}")),
        Transparency,
        "guest's s1 changed",
    );
    // The same clause is the guest's own business.
    let clause = "s_mov_b64 s[6:7], s[4:5]; s_load_dwordx2 s[6:7], s[6:7], 0; {s_nop 0}";
    assert_eq!(outcome(&twin(STUB, clause)), Ok(()));
}
