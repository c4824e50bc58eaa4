//! What the rewriter promises, one promise to a test.

use wavetap_instrument::{Data, Dispatch, Error, Gap, LaunchError, Manifest, Reason, Rewriter};
use wavetap_isa::{CodeObject, Instruction, Target, WrapperTail};

use crate::fixtures::{case, object, probes};
use crate::judge::{BASE, Case, IN, OUT, built_in, probe, qwords};

fn refusal(target: Target, kernel: &str) -> Reason {
    let rewriter = Rewriter::new(object(target)).unwrap();
    rewriter
        .separate(kernel, &probe("blocks"), BASE)
        .expect_err(kernel)
        .reason
}

#[test]
fn the_logs_address_reaches_a_persistent_pair_through_the_wrapper() {
    for target in Target::ALL {
        case(target, "busy").judge_all(&probes(target));
        let judged = case(target, "busy").judge(&probe("blocks"));
        let wrapper = qwords(&judged.loaded.gpu.read(judged.loaded.launch.kernarg_address));
        let tail =
            WrapperTail::from_words(wrapper[wrapper.len() - 5..].try_into().unwrap()).unwrap();
        assert_eq!((&wrapper[..2], tail.log), (&[OUT, IN][..], judged.log));
        assert_eq!(
            judged.loaded.gpu.read(tail.guest_kernarg)[..8],
            OUT.to_le_bytes()
        );
        assert_eq!(judged.twin.storage.log_sgpr, Some(10));
    }
}

#[test]
fn a_branch_back_to_the_entry_does_not_run_the_prologue_again() {
    for target in Target::ALL {
        let case = case(target, "back_to_entry");
        case.judge_all(&probes(target));
        // The guest must see its own arguments on every pass, and never the wrapper's.
        let (mut loaded, twin, base) = case.load_twin(&probe("blocks")).unwrap();
        let log = loaded.wrap(&twin, base, 0);
        loaded.gpu.write(loaded.launch.kernarg_address, &[0xee; 16]);
        loaded.run().unwrap();
        assert_eq!(loaded.gpu.read(OUT)[..400], 3u32.to_le_bytes().repeat(100));
        let results = twin.decode(&loaded.gpu.read(log)).unwrap();
        let Data::Blocks(counts) = results.data else {
            panic!()
        };
        assert_eq!(
            (results.waves_in, counts[0].waves, counts[0].lanes),
            (2, 6, 300)
        );
        assert_eq!(
            counts
                .iter()
                .filter_map(|count| count.taken)
                .collect::<Vec<_>>(),
            [4]
        );
    }
}

#[test]
fn preloaded_arguments_work_with_both_kinds_of_firmware() {
    for (target, old_firmware) in Target::ALL
        .into_iter()
        .flat_map(|target| [(target, false), (target, true)])
    {
        let case = Case {
            old_firmware,
            ..case(target, "preload")
        };
        case.judge_all(&probes(target));
        let Data::Blocks(counts) = case.judge(&probe("blocks")).results.data else {
            panic!()
        };
        assert_eq!(counts[0].waves, 2 * u64::from(old_firmware));
    }
}

#[test]
fn the_pair_is_clear_of_the_kernel_the_probes_and_the_tail() {
    for target in Target::ALL {
        let case = case(target, "some_sgprs");
        for probe in probes(target) {
            let twin = case.judge_all(&[probe]);
            assert_eq!(twin.storage.log_sgpr, Some(94));
            assert!(twin.after.sgprs >= 96 + 6, "{:?}", twin.after);
        }
        // Too few are left above the pair for this probe, which must take the guest's.
        assert!(case.judge(&probe("memory")).twin.storage.spills_to_lanes);
    }
}

#[test]
fn with_no_free_pair_the_logs_address_is_spilled() {
    for target in Target::ALL {
        let twin = case(target, "all_sgprs").judge_all(&probes(target));
        assert_eq!(
            (twin.storage.log_sgpr, twin.storage.spills_to_lanes),
            (None, true)
        );
        assert_eq!(twin.after.sgprs, twin.before.sgprs);
    }
}

#[test]
fn new_vgprs_move_the_accumulators_up() {
    for target in Target::ALL {
        case(target, "with_agprs").judge_all(&probes(target));
        let twin = case(target, "with_agprs").judge(&probe("blocks")).twin;
        assert_eq!(
            [twin.before, twin.after].map(|one| (one.accum_offset, one.vgprs)),
            [(12, 24), (16, 32)]
        );
    }
}

#[test]
fn with_no_free_vgpr_the_guests_are_parked() {
    for target in Target::ALL {
        let twin = case(target, "all_vgprs").judge_all(&probes(target));
        assert!(twin.storage.spills_to_accumulators && !twin.storage.spills_to_scratch);
        let twin = case(target, "all_sgprs_and_vgprs").judge_all(&built_in());
        assert!(twin.storage.spills_to_accumulators && twin.storage.log_sgpr.is_none());
        assert_eq!(
            (twin.launch.lowers_occupancy, twin.launch.max_workgroup_size),
            (true, 256)
        );
        assert_eq!(
            refusal(target, "everything_but_scratch"),
            Reason::NoRegisters
        );
    }
    for target in [Target::Gfx942, Target::Gfx950] {
        let twin = case(target, "everything").judge_all(&built_in());
        assert!(twin.storage.spills_to_scratch && twin.launch.private_segment_size > 8);
    }
}

#[test]
fn counters_go_to_sgprs_then_lanes_then_straight_to_the_log() {
    for target in Target::ALL {
        let twin = case(target, "many_loops").judge_all(&[probe("blocks")]);
        assert_eq!(twin.launch.tail_offset, 16 + 64);
        let twin = case(target, "many_counters").judge_all(&[probe("blocks")]);
        assert_eq!((twin.after.vgprs, twin.sites.len() / 64), (512, 8));
    }
}

#[test]
fn the_exit_borrows_registers_that_are_still_in_use_safely() {
    let kernels = [
        "ends_loading",
        "ends_storing",
        "ends_with_dot",
        "ends_with_product",
        "returns_with_product",
    ];
    for (target, kernel) in Target::ALL
        .into_iter()
        .flat_map(|target| kernels.map(|kernel| (target, kernel)))
    {
        assert!(
            case(target, kernel)
                .judge_all(&built_in())
                .storage
                .borrows_dead_registers
        );
    }
}

#[test]
fn indirect_register_access_is_safe_or_refused() {
    for target in Target::ALL {
        for kernel in ["reads_relative", "writes_within_reach"] {
            assert!(
                case(target, kernel)
                    .judge_all(&probes(target))
                    .storage
                    .log_sgpr
                    >= Some(24)
            );
        }
        let case = case(target, "indexes_vectors");
        assert_eq!(
            case.judge_all(&built_in())
                .storage
                .tool_registers
                .last()
                .unwrap(),
            "v[8:9]"
        );
        for everywhere in &probes(target)[4..] {
            assert_eq!(case.judge(everywhere).results.gaps, [Gap::SkippedSites(4)]);
        }
        for kernel in ["writes_anywhere", "sets_indexing", "forks"] {
            assert_eq!(refusal(target, kernel), Reason::IndirectRegisters);
        }
        assert_eq!(
            refusal(target, "skips_vectors"),
            Reason::UnsupportedInstruction
        );
    }
}

#[test]
fn unknown_jumps_cost_coverage_and_never_results() {
    for (target, is_separate) in Target::ALL
        .into_iter()
        .flat_map(|target| [(target, false), (target, true)])
    {
        for probe in probes(target) {
            let judge = |kernel| {
                Case {
                    is_separate,
                    ..case(target, kernel)
                }
                .judge(&probe)
            };
            let (jump, call) = (judge("unknown_jump"), judge("unknown_call"));
            assert_eq!(jump.results.gaps, [Gap::WavesLeft(1), Gap::Uncovered(1)]);
            assert_eq!(call.results.gaps, [Gap::Uncovered(2)]);
            assert_eq!(jump.twin.unresolved_transfers.len(), 1);
        }
    }
}

#[test]
fn a_call_through_one_of_several_addresses_stays_in_the_copy() {
    for target in Target::ALL {
        assert_eq!(
            case(target, "picked_call")
                .judge_all(&probes(target))
                .unresolved_transfers
                .len(),
            1
        );
    }
}

#[test]
fn the_copy_computes_the_guests_addresses() {
    for target in Target::ALL {
        case(target, "table").judge_all(&probes(target));
    }
}

#[test]
fn branches_that_insertion_pushes_out_of_range_hop() {
    let judged = case(Target::Gfx942, "far").judge(&probe("blocks"));
    let (first, last) = (judged.twin.pc_map[0], judged.twin.pc_map.last().unwrap());
    assert!(last.address - first.address < 128 << 10 && last.offset - first.offset > 150 << 10);
    assert_eq!(judged.results.gaps, []);
}

#[test]
fn the_map_leads_from_the_copy_back_to_the_guest() {
    let guest = CodeObject::parse(object(Target::Gfx942)).unwrap();
    let separate = Rewriter::new(object(Target::Gfx942))
        .unwrap()
        .separate("busy", &probe("blocks"), BASE)
        .unwrap();
    let copy = CodeObject::parse(&separate.bytes).unwrap();
    let decode = |object: &CodeObject, address| {
        Instruction::decode(object.bytes_at(address), object.target).unwrap()
    };
    let (mut offset, mut mapped) = (separate.twin.pc_map[0].offset, Vec::new());
    while mapped.last() != Some(&"s_endpgm") {
        let instruction = decode(&copy, offset);
        if let Some(address) = separate.twin.guest_address(offset) {
            assert_eq!(decode(&guest, address).name(), instruction.name());
            mapped.push(instruction.name());
        }
        offset += instruction.size() as u64;
    }
    assert_eq!(mapped.len(), 28);
}

#[test]
fn no_wrapper_no_launch() {
    for target in Target::ALL {
        let (mut loaded, twin, base) = case(target, "busy").load_twin(&probe("blocks")).unwrap();
        let bare = loaded.launch.kernarg_address;
        loaded.wrap(&twin, base, 0);
        loaded.run().unwrap();
        loaded.launch.kernarg_address = bare;
        assert!(loaded.run().unwrap_err().contains("not in a wrapper"));

        let twin = case(target, "all_sgprs_and_vgprs")
            .load_twin(&probe("blocks"))
            .unwrap()
            .1;
        let good = Dispatch {
            kernarg_address: 0,
            arguments: &[0; 16],
            workgroup_size: 256,
            private_segment_size: 0,
            is_cooperative: false,
            log: 0,
            log_bytes: 1088,
            number: 0,
        };
        assert_eq!(twin.wrap(0, &good, |_| None), Err(LaunchError::NoWrapper));
        for (dispatch, error) in [
            (
                Dispatch {
                    workgroup_size: 257,
                    ..good
                },
                LaunchError::Workgroup {
                    size: 257,
                    limit: 256,
                },
            ),
            (
                Dispatch {
                    is_cooperative: true,
                    ..good
                },
                LaunchError::Cooperative,
            ),
            (
                Dispatch {
                    arguments: &[0; 8],
                    ..good
                },
                LaunchError::Arguments {
                    given: 8,
                    needed: 16,
                },
            ),
            (
                Dispatch {
                    log_bytes: 64,
                    ..good
                },
                LaunchError::Log {
                    given: 64,
                    needed: 1088,
                },
            ),
        ] {
            assert_eq!(twin.wrap(0, &dispatch, |_| Some(16)), Err(error));
        }
    }
}

#[test]
fn a_refused_kernel_runs_unchanged_beside_the_instrumented_ones() {
    let original = object(Target::Gfx942);
    let appended = Rewriter::new(original)
        .unwrap()
        .appended(&probe("blocks"), |_| true)
        .unwrap();
    let refused = appended
        .manifest
        .refused
        .iter()
        .map(|one| format!("{} {}", one.kernel, one.refusal.reason.code()));
    let expected = [
        "everything_but_scratch no-registers",
        "writes_anywhere indirect-registers",
        "skips_vectors unsupported-instruction",
        "sets_indexing indirect-registers",
        "forks indirect-registers",
        "undecodable undecodable",
        "no_arguments no-kernarg-pointer",
        "no_metadata no-metadata",
    ];
    assert_eq!(refused.collect::<Vec<_>>(), expected);
    let (before, after) = (
        CodeObject::parse(original).unwrap(),
        CodeObject::parse(&appended.bytes).unwrap(),
    );
    assert_eq!(
        appended.manifest.twins.len() + expected.len(),
        before.kernels.len()
    );
    assert_eq!(
        (after.kernels.len(), after.segments.len()),
        (before.kernels.len(), before.segments.len() + 1)
    );
    // Only the file's and the segments' headers differ.
    assert!(original[1024..] == appended.bytes[1024..original.len()]);

    let [changed, unchanged] = [&appended.bytes[..], original]
        .map(|bytes| Case::new(bytes, "writes_anywhere").run_guest());
    assert!(changed == unchanged && changed[4] == 1);
    assert_eq!(Manifest::read(&appended.bytes), Some(appended.manifest));
    assert!(matches!(
        Rewriter::new(&appended.bytes),
        Err(Error::AlreadyInstrumented)
    ));
}
