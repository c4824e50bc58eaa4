//! Whatever the bytes, the answer is a value or an error.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wavetap_devkit::Toolchain;
use wavetap_isa::{CodeObject, CodeObjectError, DecodeError, Instruction, Target};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn code_object() -> Vec<u8> {
    let toolchain = Toolchain::get();
    std::fs::read(toolchain.code_object(
        "crates/sim/tests/kernels/events.hip",
        toolchain.arch(),
        &["-O2"],
    ))
    .unwrap()
}

#[test]
fn any_dwords_decode_and_print_or_are_refused() {
    proptest!(seeded(50_000), |(bits: u128)| for target in Target::ALL {
        let bytes = bits.to_le_bytes();
        match Instruction::decode(&bytes, target) {
            Ok(instruction) => {
                prop_assert!(instruction.to_string().starts_with(instruction.name()));
                let cut = Instruction::decode(&bytes[..instruction.size() - 1], target);
                prop_assert_eq!(cut.err(), Some(DecodeError::Truncated));
            }
            Err(error) => prop_assert_eq!(error, DecodeError::Invalid { word: bits as u32, target }),
        }
    });
}

#[test]
fn a_damaged_code_object_parses_or_is_refused() {
    let whole = code_object();
    // The headers, which say where everything else is, are at the two ends.
    let place = prop_oneof![0..600usize, whole.len() - 1000..whole.len(), 0..whole.len()];
    proptest!(seeded(2000), |(changes in prop::collection::vec((place, any::<u8>()), 1..8))| {
        let mut bytes = whole.clone();
        changes.into_iter().for_each(|(place, value)| bytes[place] = value);
        for kernel in CodeObject::parse(&bytes).iter().flat_map(|object| &object.kernels) {
            prop_assert!(kernel.descriptor.vgprs() <= 512);
        }
    });
    for len in (0..whole.len()).step_by(97) {
        assert!(CodeObject::parse(&whole[..len]).is_err(), "cut at {len}");
    }
}

#[test]
fn other_machines_are_named() {
    let mut bytes = code_object();
    bytes[48] = 0x30;
    let error = CodeObject::parse(&bytes).unwrap_err();
    assert!(
        matches!(error, CodeObjectError::UnknownProcessor { processor: 0x30 }),
        "{error}"
    );
    bytes[18] = 62;
    let error = CodeObject::parse(&bytes).unwrap_err();
    assert!(
        matches!(error, CodeObjectError::ForeignMachine { machine: 62 }),
        "{error}"
    );
}
