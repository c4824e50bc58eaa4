//! The records and the traces of `waves`.

use std::collections::BTreeMap;

use wavetap_instrument::{Data, Gap, Wave};
use wavetap_isa::Target;

use crate::assembly::{Kernel, code_object};
use crate::fixtures::case;
use crate::judge::{Case, Judged, probe};

fn waves(judged: &Judged) -> &[Wave] {
    let Data::Waves(waves) = &judged.results.data else {
        panic!()
    };
    waves
}

#[test]
fn each_wave_says_which_it_is_and_where_it_ran() {
    let directives = ".amdhsa_user_sgpr_kernarg_segment_ptr 1; .amdhsa_system_sgpr_workgroup_id_z 1; .amdhsa_system_vgpr_workitem_id 1";
    for target in Target::ALL {
        let object = code_object(
            target,
            &[Kernel {
                directives,
                ..Kernel::raw(
                    "idle",
                    ".rept 3000; s_mov_b32 s8, 0; .endr; s_endpgm".into(),
                )
            }],
        );
        let judged = Case {
            grid: [60, 5, 2],
            workgroup: [20, 5, 1],
            ..Case::new(&object, "idle")
        }
        .judge(&probe("waves"));
        let facts = |wave: &Wave| {
            (
                wave.workgroup,
                wave.first_item,
                wave.lanes,
                wave.simd(),
                wave.shader_engine(),
                wave.xcc,
            )
        };
        let mut found = Vec::from_iter(waves(&judged).iter().map(facts));
        found.sort();
        let groups =
            (0..3).flat_map(|x| [0, 1].map(|z| ([Some(x), None, Some(z)], (x + 3 * z) % 4)));
        let expected = groups.flat_map(|(group, engine)| {
            [
                (group, [0, 0, 0], 64, 0, engine, 0),
                (group, [4, 3, 0], 36, 1, engine, 0),
            ]
        });
        assert_eq!(found, Vec::from_iter(expected));
        // The clock counts instructions, and moves on between turns.
        assert!(
            waves(&judged)
                .iter()
                .all(|wave| wave.end.unwrap() >= wave.start + 1000 && wave.steps.is_empty())
        );
    }
}

#[test]
fn a_trace_holds_every_block_that_a_chosen_wave_ran() {
    let case = case(Target::Gfx942, "busy");
    let judged = case.judge(&probe("waves:trace=0-1"));
    let mut sums = BTreeMap::<u64, (u64, u64)>::new();
    for wave in waves(&judged) {
        let clocks = wave.steps.iter().map(|step| step.clock);
        assert!(
            [wave.start]
                .into_iter()
                .chain(clocks)
                .chain(wave.end)
                .is_sorted()
        );
        for step in &wave.steps {
            let sum = sums.entry(step.address).or_default();
            *sum = (sum.0 + 1, sum.1 + u64::from(step.exec.count_ones()));
        }
        // A block leads to the next, to the loop's start, or past the divergent part.
        assert_eq!(
            wave.steps
                .windows(2)
                .filter(|pair| pair[1].address < pair[0].address)
                .count(),
            3
        );
    }
    assert_eq!(sums.len(), 5);
    for (address, sum) in sums {
        assert_eq!(
            sum,
            (judged.count(address).waves, judged.count(address).lanes)
        );
    }

    let whole = waves(&judged)[1].steps.len() as u64;
    let cut = case.judge(&probe("waves:trace=1,steps=4"));
    assert_eq!(
        Vec::from_iter(
            waves(&cut)
                .iter()
                .map(|wave| (wave.steps.len(), wave.dropped_steps))
        ),
        [(0, 0), (4, whole - 4)]
    );
    assert_eq!(cut.results.gaps, [Gap::Dropped(whole - 4)]);
}

#[test]
fn waves_beyond_the_logs_room_are_counted_as_dropped() {
    let judged = Case {
        grid: [500, 1, 1],
        log_waves: 3,
        ..case(Target::Gfx942, "preload")
    }
    .judge(&probe("waves"));
    assert_eq!((waves(&judged).len(), judged.results.dropped), (3, 7));
    assert_eq!(judged.results.gaps, [Gap::Dropped(7)]);
}
