//! Whatever the bytes, the answer is a value or an error.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wavetap_devkit::Toolchain;
use wavetap_isa::{
    CodeObject, CodeObjectError, Container, DecodeError, Instruction, Metadata, SourceLines, Target,
};

use crate::containers;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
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

/// Reads all that there is to read, and gives the number of kernels.
fn read_everything(file: &[u8]) -> Option<usize> {
    let mut kernels = 0;
    for embedded in Container::parse(file).ok()?.code_objects() {
        let bytes = embedded.ok()?.bytes;
        let object = CodeObject::parse(&bytes).ok()?;
        let (_, _, lines) = (
            Metadata::parse(&bytes),
            object.relocated_addresses(),
            SourceLines::parse(&bytes),
        );
        for function in object.functions() {
            for address in function.code.step_by(4).take(16) {
                let _ = Instruction::decode(object.bytes_at(address), object.target);
                lines.as_ref().map(|lines| lines.at(address));
            }
        }
        kernels += object.kernels.len();
    }
    Some(kernels)
}

fn damage_files(cases: u32) {
    let program = Toolchain::get().hip_program(containers::SOURCE, &["gfx90a"], &[]);
    let object = containers::code_object("gfx90a");
    let paths = [
        containers::bundle(&[]),
        containers::bundle(&["--compress"]),
        program,
        object,
    ];
    for whole in paths.map(|path| std::fs::read(path).unwrap()) {
        assert!(read_everything(&whole).unwrap() > 0);
        // The headers, which say where everything else is, are at the two ends.
        let place = prop_oneof![
            0..64usize,
            0..600usize,
            whole.len() - 1000..whole.len(),
            0..whole.len(),
            0..whole.len()
        ];
        let value = prop_oneof![any::<u8>(), Just(0), Just(0xff)];
        let change = (place, value, prop_oneof![Just(1usize), Just(4), Just(8)]);
        proptest!(seeded(cases), |(changes in prop::collection::vec(change, 1..6))| {
            let mut bytes = whole.clone();
            for (place, value, width) in changes {
                bytes[place..].iter_mut().take(width).for_each(|byte| *byte = value);
            }
            read_everything(&bytes);
        });
        for len in (0..whole.len()).step_by(97) {
            assert_eq!(read_everything(&whole[..len]), None, "cut at {len}");
        }
    }
}

#[test]
fn damaged_files_are_read_or_refused() {
    damage_files(500);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_damaged_files_are_read_or_refused() {
    damage_files(20_000);
}

#[test]
fn other_machines_are_named() {
    let mut bytes = std::fs::read(containers::code_object("gfx90a")).unwrap();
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
