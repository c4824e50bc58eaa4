//! The decoder, the encoder and the printer, judged by LLVM's disassembler.

use std::collections::BTreeSet;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use wavetap_devkit::Toolchain;
use wavetap_isa::{CodeObject, Encoding, Field, Instruction, Kind, Misfit, Opcode, Target};

use crate::llvm;

const SAMPLES_PER_OPCODE: usize = 24;

fn pick<T: Copy>(rng: &mut TestRng, choices: &[T]) -> T {
    choices[rng.next_u32() as usize % choices.len()]
}

/// A scalar source: registers of each kind, and constants.
fn scalar(rng: &mut TestRng) -> u32 {
    pick(
        rng,
        &[
            0, 5, 16, 48, 96, 102, 106, 107, 112, 124, 126, 128, 150, 192, 193, 208, 235, 240, 247,
            248, 253, 255,
        ],
    )
}

/// An instruction with this opcode and random fields. It need not be valid.
fn sample(opcode: &Opcode, rng: &mut TestRng) -> u128 {
    let (form, layout) = (opcode.form, opcode.form.encoding.layout());
    let literal = pick(
        rng,
        &[
            0x1234,
            0x4321_8765,
            0xffff_ff00,
            7,
            0xffff_fff0,
            0xffff,
            0x3c00,
            0x3f80,
            0x3f80_0000,
            0x3ff0_0000,
        ],
    );
    let mut bits = u128::from(layout.prefix) | if layout.bytes == 4 { literal << 32 } else { 0 };
    bits = layout.opcode.set(bits, opcode.code.into());
    let mut fields = Vec::new();
    for slot in form.slots {
        let vector = rng.next_u32() % 128 * 2;
        let value = match slot.kind {
            Kind::Vcc | Kind::Literal => continue,
            Kind::Scalar if slot.field == Field::Saddr => pick(rng, &[4, 0x7f]),
            Kind::Scalar
                if matches!(slot.field, Field::Base | Field::Resource | Field::Sampler) =>
            {
                pick(rng, &[0, 4, 8])
            }
            Kind::Scalar => scalar(rng),
            Kind::Source
                if form.encoding == Encoding::MfmaScale
                    || form.encoding == Encoding::Mfma && slot.field != Field::Src2 =>
            {
                256 + vector
            }
            Kind::Source if rng.next_u32().is_multiple_of(2) => scalar(rng),
            Kind::Source | Kind::Accumulator => 256 + vector,
            Kind::Vector => vector,
            Kind::Message => pick(rng, &[1, 4, 10, 12]),
            Kind::HardwareRegister => rng.next_u32() & !32,
            _ => rng.next_u32() >> pick(rng, &[0, 26, 28]),
        };
        fields.push((slot.field, value));
    }
    for &field in form.modifiers {
        let value = match field {
            Field::DstSel | Field::Src0Sel | Field::Src1Sel => rng.next_u32() % 7,
            Field::DstUnused => rng.next_u32() % 3,
            // The only control that 64-bit operations have.
            Field::DppControl if rng.next_u32().is_multiple_of(2) => 0x150 + rng.next_u32() % 16,
            Field::DppControl => pick(
                rng,
                &[
                    0x1b, 0x101, 0x11f, 0x124, 0x130, 0x134, 0x138, 0x13c, 0x140, 0x141, 0x142,
                    0x143,
                ],
            ),
            Field::Offset if form.encoding == Encoding::Flat => rng.next_u32() % 4096,
            Field::Soffset => 9,
            Field::Dmask if opcode.name.contains("atomic") => 3,
            _ if rng.next_u32().is_multiple_of(2) => 0,
            _ => rng.next_u32(),
        };
        fields.push((field, value));
    }
    for (field, value) in fields {
        bits = layout
            .span(field)
            .expect("a field of the encoding")
            .set(bits, value);
    }
    bits & !form.fixed_mask | form.fixed_bits
}

/// Fails with one line for each mnemonic on which we differ from LLVM.
pub fn assert_agrees<'a>(cases: impl Iterator<Item = (Instruction, &'a llvm::Line)>) {
    let mut seen = BTreeSet::new();
    let differences: Vec<String> = cases
        .filter(|(ours, theirs)| {
            (ours.to_string(), ours.size()) != (theirs.text.clone(), theirs.bytes)
        })
        .filter(|(ours, _)| seen.insert((ours.encoding(), ours.name())))
        .map(|(ours, theirs)| {
            format!(
                "ours: {ours} ({} bytes)\nLLVM: {}",
                ours.size(),
                theirs.text
            )
        })
        .collect();
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
}

/// Encodes each from its values, and has LLVM's assembler encode the text.
fn assert_encodes(instructions: impl Iterator<Item = Instruction>, target: Target) {
    let mut rebuilt = Vec::new();
    // These two have the same text in every encoding.
    for instruction in instructions.filter(|one| !["v_nop", "v_clrexcp"].contains(&one.name())) {
        match instruction.draft().encode() {
            Ok(again) => {
                assert_eq!(again.to_string(), instruction.to_string());
                rebuilt.push(again);
            }
            Err(error) => assert!(
                matches!(error.misfit, Misfit::ConstantBus | Misfit::Misaligned(_)),
                "{instruction}: {error}"
            ),
        }
    }
    let texts: Vec<String> = rebuilt.iter().map(Instruction::to_string).collect();
    let answers = rebuilt.iter().zip(llvm::assemble(&texts, target.name()));
    let judged: Vec<_> = answers
        .filter_map(|(ours, theirs)| Some((ours, theirs?)))
        .collect();
    assert!(
        judged.len() > 15_000,
        "LLVM assembled only {}",
        judged.len()
    );
    // The text does not show every bit, so only the plainest instruction with each text can agree.
    let agreeing = judged
        .iter()
        .filter(|(ours, theirs)| ours.bytes() == *theirs);
    let agreeing: BTreeSet<_> = agreeing
        .map(|(ours, _)| (ours.encoding(), ours.name()))
        .collect();
    let never = judged
        .iter()
        .filter(|(ours, _)| !agreeing.contains(&(ours.encoding(), ours.name())));
    let never: Vec<_> = never
        .map(|(ours, theirs)| format!("{ours}: {:02x?}, not {theirs:02x?}", ours.bytes()))
        .collect();
    assert!(never.is_empty(), "{}", never.join("\n"));
}

fn every_opcode_prints_as_in_llvm(target: Target) {
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut samples = Vec::new();
    for opcode in Opcode::all(target) {
        let tries = (0..100 * SAMPLES_PER_OPCODE).map(|_| sample(opcode, &mut rng));
        let decoded = tries.filter_map(|bits| {
            Some((bits, Instruction::decode(&bits.to_le_bytes(), target).ok()?))
        });
        samples.extend(decoded.take(SAMPLES_PER_OPCODE));
    }
    let pairs: Vec<u128> = samples.iter().map(|(bits, _)| *bits).collect();
    let lines = llvm::disassemble(&pairs, target.name());
    // LLVM is stricter about which registers an operand takes, so it turns some samples down.
    let judged = samples
        .iter()
        .zip(&lines)
        .filter_map(|((_, ours), line)| Some((*ours, line.as_ref()?)));
    assert_agrees(judged.clone());

    assert_encodes(judged.clone().map(|(ours, _)| ours), target);

    let key = |opcode: &Opcode| (opcode.form.encoding, opcode.name);
    let covered: BTreeSet<_> = judged.map(|(ours, _)| key(ours.opcode())).collect();
    let unjudged: Vec<_> = Opcode::all(target)
        .map(key)
        .filter(|key| !covered.contains(key))
        .collect();
    assert_eq!(unjudged, []);
}

#[test]
fn every_opcode_of_gfx90a() {
    every_opcode_prints_as_in_llvm(Target::Gfx90a);
}

#[test]
fn every_opcode_of_gfx942() {
    every_opcode_prints_as_in_llvm(Target::Gfx942);
}

#[test]
fn every_opcode_of_gfx950() {
    every_opcode_prints_as_in_llvm(Target::Gfx950);
}

#[test]
fn compiled_kernels() {
    let toolchain = Toolchain::get();
    for target in Target::ALL
        .into_iter()
        .filter(|target| toolchain.supports(target.name()))
    {
        for (source, level) in [("lanes", "-O2"), ("groups", "-O2"), ("groups", "-O0")] {
            let source = format!("crates/sim/tests/kernels/{source}.hip");
            let path = toolchain.code_object(source, target.name(), &[level]);
            let bytes = std::fs::read(&path).unwrap();
            let object = CodeObject::parse(&bytes).unwrap();
            assert_eq!(object.target, target);

            let lines = llvm::listing(&path, target.name());
            assert!(lines.len() > 1000, "only {} instructions", lines.len());
            assert_agrees(lines.iter().map(|line| {
                let decoded = Instruction::decode(object.bytes_at(line.address), target);
                (
                    decoded.unwrap_or_else(|error| panic!("{}: {error}", line.text)),
                    line,
                )
            }));
        }
    }
}
