//! What users type, and bytes that are damaged.

use wavetap_instrument::{Data, Gap, LogError, Probe, Rewriter};
use wavetap_isa::Target;

use crate::assembly::{self, Kernel, code_object};
use crate::fixtures::{careless_probe, case};
use crate::judge::{BASE, built_in, probe};

#[test]
fn the_value_of_probe() {
    for (text, meaning) in [
        (" Blocks ", "blocks"),
        ("MEMORY", "memory"),
        ("waves", "waves"),
        ("waves:trace", "waves:trace=0-0,steps=4096"),
        ("waves: steps=9, Trace = 2-5", "waves:trace=2-5,steps=9"),
    ] {
        assert_eq!(probe(text).to_string(), meaning);
    }
    for (text, complaint) in [
        ("block", "there is no probe \"block\""),
        ("", "there is no probe"),
        ("./missing.hsaco", "cannot read the probe"),
        ("Cargo.toml", "cannot use the probe"),
        ("blocks:trace=1", "blocks cannot take \"trace=1\""),
        ("waves:trace=3-1", "cannot take \"trace=3-1\""),
        ("waves:steps=5", "cannot take \"steps=5\""),
        ("waves:trace=0,steps=0", "cannot take \"steps=0\""),
        ("waves:trace=0,trace=1", "cannot take \"trace=1\""),
        ("waves:trace=0-4294967295", "the limit is 4194304"),
    ] {
        let error = Probe::parse(text, |path| std::fs::read(path))
            .unwrap_err()
            .to_string();
        assert!(error.contains(complaint), "{text}: {error}");
    }
}

/// Copies with one byte changed.
fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).flat_map(move |place| {
        [0xff, 1 << (place % 8)].map(|bits| {
            let mut copy = bytes.to_vec();
            copy[place] ^= bits;
            copy
        })
    })
}

#[test]
fn damaged_code_objects_give_errors_and_no_panic() {
    let body = "v_cmp_gt_u32 vcc, 9, v0; s_and_saveexec_b64 s[8:9], vcc; s_cbranch_execz @on; ds_read_b32 v2, v1; s_getpc_b64 s[10:11]
                @on: s_or_b64 exec, exec, s[8:9]; s_call_b64 s[12:13], @next; @next:";
    let guest = code_object(Target::Gfx942, &[Kernel::new("guest", body)]);
    let probes = [built_in(), vec![careless_probe(Target::Gfx942)]].concat();
    let (mut twins, mut failures) = (0, 0);
    for (bytes, probe) in damaged(&guest).zip(probes.iter().cycle().step_by(3)) {
        match Rewriter::new(&bytes).and_then(|rewriter| rewriter.appended(probe, |_| true)) {
            Ok(appended) if appended.manifest.twins.len() == 1 => twins += 1,
            _ => failures += 1,
        }
    }
    assert!(twins > 1000 && failures > 300, "{twins} {failures}");

    let rewriter = Rewriter::new(&guest).unwrap();
    let own = assembly::probe(Target::Gfx942, "ds_read_b32", "v_cmp_eq_u32 vcc, v0, v1");
    let probes = damaged(&own)
        .step_by(3)
        .filter_map(|bytes| Probe::parse("own.hsaco", |_| Ok(bytes)).ok());
    assert!(
        probes
            .filter(|probe| rewriter.separate("guest", probe, BASE).is_ok())
            .count()
            > 100
    );
}

#[test]
fn short_and_damaged_logs() {
    for probe in built_in() {
        let judged = case(Target::Gfx942, "busy").judge(&probe);
        let mut log = judged.loaded.gpu.read(judged.log);
        assert!(matches!(
            judged.twin.decode(&log[..63]),
            Err(LogError::Short { given: 63, .. })
        ));
        log.fill(0xff);
        match judged.twin.decode(&log) {
            Ok(results) if matches!(results.data, Data::Blocks(_)) => {
                assert!(results.gaps.contains(&Gap::Overflow))
            }
            Ok(results) => assert!(results.is_incomplete()),
            Err(error) => assert_eq!(error, LogError::Damaged),
        }
    }
}
