//! Users' own probes: their places, their values, and what they may not do.

use wavetap_instrument::{Data, Gap, Probe, Reason, Rewriter};
use wavetap_isa::{CodeObject, Target};

use crate::assembly::{self, Kernel, code_object};
use crate::fixtures::{careless_probe, object};
use crate::gpu::targets;
use crate::judge::{BASE, Case, Judged, OUT, compile, custom, kernels, qwords};

fn log(judged: &Judged) -> Vec<u64> {
    let Data::Custom(log) = &judged.results.data else {
        panic!()
    };
    qwords(log)
}

#[test]
fn each_place_and_each_value() {
    let body = "s_mov_b32 s3, 0; @loop: v_cmp_gt_u32 vcc, 10, v0; s_and_saveexec_b64 s[8:9], vcc; s_mov_b64 exec, s[8:9]
                s_add_u32 s3, s3, 1; s_cmp_lt_u32 s3, 3; s_cbranch_scc1 @loop; s_branch @end; @end:";
    for target in targets() {
        let object = code_object(target, &[Kernel::new("guest", body)]);
        let judged = Case {
            log_waves: 2,
            ..Case::new(&object, "guest")
        }
        .judge(&custom(kernels("places", target)));
        let (log, address) = (log(&judged), judged.log + 64);
        let stored: u64 = (0..100).map(|item| OUT + 4 * item).sum();
        assert_eq!(log[..6], [100, 2 * 6, -6i64 as u64, 300, 30, stored]);
        let entry = CodeObject::parse(&object).unwrap().kernels[0].entry();
        assert_eq!(
            log[8..12],
            [address & 0xffff_ffff, address >> 32, 1024 + 2 * 8, entry]
        );
        // Nothing runs after a jump.
        assert_eq!(
            (log.len(), &judged.results.gaps[..]),
            (130, &[Gap::SkippedSites(1)][..])
        );
    }
}

#[test]
fn the_example_finds_misaligned_lanes() {
    for target in targets() {
        let object = code_object(
            target,
            &[Kernel::new(
                "guest",
                "v_lshlrev_b32 v3, 3, v0; global_load_dword v2, v3, s[6:7]; s_waitcnt 0",
            )],
        );
        let probe = custom(compile("examples/probes/misaligned.hip", target, &[]));
        assert_eq!(
            log(&Case::new(&object, "guest").judge(&probe))[..6],
            [100, 50, 100, 75, 0, 0]
        );
    }
}

#[test]
fn a_probe_that_needs_more_than_its_arguments_is_refused() {
    for (pattern, body, complaint) in [
        ("*", "v_mov_b32 v2, v31", "reads v31"),
        ("*", "v_mov_b32 v2, s12", "reads s12"),
        ("*", "scratch_store_dword off, v0, s32", "uses a stack"),
        ("*", "s_getpc_b64 s[0:1]", "uses a global variable"),
        ("*", "s_swappc_b64 s[30:31], s[16:17]", "calls a function"),
        ("*", "ds_write_b32 v0, v1", "uses LDS"),
        ("*", "s_barrier", "waits at a barrier"),
        ("*", "s_mov_b32 m0, 0", "special registers"),
        ("*", "s_endpgm", "ends the wave"),
        (
            "s_nop|global_lod*",
            "s_nop 0",
            "\"global_lod*\", which matches no instruction",
        ),
    ] {
        let bytes = assembly::probe(Target::Gfx942, pattern, body);
        let error = Probe::parse("own.hsaco", |_| Ok(bytes))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(complaint) && error.contains("help: "),
            "{error}"
        );
    }
    let error = Probe::parse("kernel.hsaco", |_| Ok(object(Target::Gfx942).into())).unwrap_err();
    assert!(
        error.to_string().contains("does not say where to run"),
        "{error}"
    );
    let other = Rewriter::new(object(Target::Gfx90a)).unwrap().separate(
        "busy",
        &careless_probe(Target::Gfx942),
        BASE,
    );
    assert_eq!(other.unwrap_err().reason, Reason::ProbeTarget);
}
