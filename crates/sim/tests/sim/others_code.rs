//! Code that other people's compilers wrote, as a judge of what our own cases take for granted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::process::Command;
use std::time::Duration;

use wavetap_devkit::corpus::{self, Corpus};
use wavetap_devkit::{Child, triton, workspace_root};
use wavetap_isa::{CodeObject, Container, Instruction, Target};
use wavetap_sim::{Launch, Simd};

use crate::gpu::Gpu;

/// Visits the instructions of every function.
fn each_instruction(file: &[u8], mut visit: impl FnMut(Instruction, &[u8])) {
    let object = CodeObject::parse(file).unwrap();
    for function in object.functions() {
        let mut address = function.code.start;
        while address < function.code.end {
            let code = object.bytes_at(address);
            let instruction = Instruction::decode(code, object.target).unwrap();
            visit(instruction, &code[..instruction.size()]);
            address += instruction.size() as u64;
        }
    }
}

/// The table in the docs asks only about each opcode's plainest form.
fn assert_all_executed(corpora: Vec<Corpus>) {
    let (mut seen, mut refused) = (HashSet::new(), BTreeMap::new());
    for file in corpora.iter().flat_map(|corpus| &corpus.files) {
        let file = fs::read(file).unwrap();
        let objects = Container::parse(&file).unwrap().code_objects();
        for object in objects
            .map(Result::unwrap)
            .filter(|object| object.target().is_some())
        {
            each_instruction(&object.bytes, |instruction, bytes| {
                let new = seen.insert((instruction.target(), bytes.to_vec()));
                if new && !wavetap_sim::executes(&instruction) {
                    refused.insert(instruction.name(), instruction.to_string());
                }
            });
        }
    }
    assert!(refused.is_empty(), "{refused:#?}");
    assert!(seen.len() > 10_000);
}

#[test]
fn every_instruction_of_the_small_corpora_is_executed() {
    assert_all_executed(corpus::small());
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_every_instruction_of_the_large_corpora_is_executed() {
    assert_all_executed(corpus::large());
}

/// Triton decides which lane gets which element, so a wrong layout of ours gives a wrong product.
#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_triton_agrees_on_the_layouts_of_matrices() {
    let (mut products, mut wrong, mut reached) = (0, Vec::new(), BTreeSet::new());
    for target in Target::ALL {
        let folder = tempfile::tempdir().unwrap();
        let mut python = Command::new(triton::set_up().python());
        python.arg(workspace_root().join("crates/sim/tests/triton/layouts.py"));
        python.arg(target.name()).current_dir(&folder);
        let python = Child::spawn(python.env("TRITON_CACHE_DIR", folder.path()));
        let listing = python.with_timeout(Duration::from_secs(300)).wait();
        for line in listing.assert_success().stdout.lines() {
            let [name, kernel, waves, lds] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("not a product: {line}");
            };
            let [code, input, expected] = ["hsaco", "in", "out"]
                .map(|suffix| fs::read(folder.path().join(format!("{name}.{suffix}"))).unwrap());
            let mut gpu = Gpu::with_code_object(&code, target, Simd::best());
            let pointers = [gpu.allocate(&input), gpu.allocate(&vec![0; expected.len()])];
            let size = 64 * waves.parse::<u16>().unwrap();
            let launch = Launch {
                group_segment_size: lds.parse().unwrap(),
                ..gpu.launch(kernel, [size.into(), 1, 1], [size, 1, 1], pointers)
            };
            let outcome = gpu.finish(&launch);
            if outcome.is_err() || gpu.read(pointers[1]) != expected {
                wrong.push(format!("{name} on {target}: {outcome:?}"));
            }
            each_instruction(&code, |instruction, _| {
                reached.insert(instruction.name());
            });
            products += 1;
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(products, 48);
    let count = |part: &str| reached.iter().filter(|name| name.contains(part)).count();
    assert_eq!(["v_mfma_", "v_mfma_scale", "_tr_"].map(count), [33, 2, 3]);
}
