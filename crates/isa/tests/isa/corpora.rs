//! Every instruction of other people's libraries prints as in LLVM, and encodes to the same bytes.

use std::collections::BTreeMap;
use std::process::Command;

use wavetap_devkit::corpus::{self, Corpus};
use wavetap_devkit::{run, say, system_program};
use wavetap_isa::{CodeObject, Container, Instruction, Metadata};

use crate::against_llvm::assert_agrees;
use crate::llvm;

/// Gives the numbers of kernels and of instructions.
fn check_code_object(bytes: &[u8]) -> (usize, usize) {
    let (object, metadata) = (
        CodeObject::parse(bytes).unwrap(),
        Metadata::parse(bytes).unwrap(),
    );
    for kernel in &object.kernels {
        assert!(
            metadata.kernel(kernel.name).is_some(),
            "{} has no note",
            kernel.name
        );
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    // Where assembly has left labels, LLVM would print them in place of the branches' distances.
    let mut strip = Command::new(system_program("llvm-objcopy-22", "llvm-22"));
    run(strip.arg("--discard-all").arg(file.path())).assert_success();
    let mut lines = llvm::listing(file.path(), object.target.name());
    // What lies between functions is padding.
    let functions = object.functions();
    lines.retain(|line| {
        let next = functions.partition_point(|function| function.code.start <= line.address);
        next > 0 && functions[next - 1].code.contains(&line.address)
    });

    let mut changed = BTreeMap::new();
    assert_agrees(lines.iter().map(|line| {
        let code = object.bytes_at(line.address);
        let decoded = Instruction::decode(code, object.target);
        let decoded = decoded.unwrap_or_else(|error| panic!("{}: {error}", line.text));
        let again = decoded.draft().encode().map(|again| again.bytes());
        if again.as_deref() != Ok(&code[..line.bytes]) {
            let complaint = format!("{decoded}: {again:02x?}, not {:02x?}", &code[..line.bytes]);
            changed.insert(line.text.clone(), (again.ok(), complaint));
        }
        (decoded, line)
    }));
    // A compiler may set bits that the opcode ignores and no text shows, as in gfx90a's `buffer_wbl2`.
    // And Tensile pads with zeros, which are an illegal instruction. Then LLVM's assembler must do as we do.
    changed.retain(|text, (ours, _)| {
        let theirs = llvm::assemble(std::slice::from_ref(text), object.target.name());
        theirs[0].as_deref() != ours.as_deref()
    });
    assert!(changed.is_empty(), "{changed:#?}");
    (object.kernels.len(), lines.len())
}

fn check(corpora: Vec<Corpus>) {
    for corpus in corpora {
        let (mut kernels, mut instructions) = (0, 0);
        for file in &corpus.files {
            let file = std::fs::read(file).unwrap();
            let objects = Container::parse(&file)
                .unwrap()
                .code_objects()
                .map(Result::unwrap);
            for object in objects.filter(|object| object.target().is_some()) {
                let counts = check_code_object(&object.bytes);
                (kernels, instructions) = (kernels + counts.0, instructions + counts.1);
            }
        }
        say(format_args!(
            "{}: {kernels} kernels, {instructions} instructions",
            corpus.name
        ));
        assert_eq!(
            kernels,
            corpus.kernels.unwrap_or(kernels.max(100)),
            "{}",
            corpus.name
        );
        assert!(instructions > 100 * kernels);
    }
}

#[test]
fn small_corpora() {
    check(corpus::small());
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_large_corpora() {
    check(corpus::large());
}
