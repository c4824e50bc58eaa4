//! LLVM's disassembler. It judges this crate's tests, and the opcode table is generated from it.

use std::path::Path;
use std::process::Command;

use wavetap_devkit::{run, system_program};

/// One instruction as LLVM shows it.
pub struct Line {
    pub address: u64,
    pub bytes: usize,
    pub text: String,
}

/// Releases differ in their opcodes and their spelling, so this is not the one that ROCm brings.
fn tool(name: &str) -> Command {
    Command::new(system_program(&format!("{name}-22"), "llvm-22"))
}

/// Every instruction in the `.text` section of an object file.
pub fn listing(object: &Path, target: &str) -> Vec<Line> {
    let mut objdump = tool("llvm-objdump");
    objdump.args(["-d", "-z", &format!("--mcpu={target}")]);
    let output = run(objdump.arg(object)).assert_success().stdout;
    let parse = |line: &str| {
        let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
        let (address, words) = comment.split_once(':')?;
        let words = words.split_whitespace();
        Some(Line {
            address: u64::from_str_radix(address.trim(), 16).ok()?,
            bytes: 4 * words
                .take_while(|word| word.len() == 8 && !word.starts_with('<'))
                .count(),
            text: text.trim().to_owned(),
        })
    };
    output.lines().filter_map(parse).collect()
}

/// What LLVM makes of each instruction's bits, or `None` where it finds no valid instruction.
pub fn disassemble(instructions: &[u128], target: &str) -> Vec<Option<Line>> {
    // Two `s_nop` after each put the disassembler back in step, whatever came before them.
    const PADDING: u64 = 0xbf80_0000_bf80_0000;
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (source, object) = (folder.path().join("in.s"), folder.path().join("out.o"));
    let (mut text, mut addresses, mut end) = (String::new(), Vec::new(), 0);
    for &bits in instructions {
        let (directive, bytes) = if bits >> 64 == 0 {
            (".quad", 8)
        } else {
            (".octa", 16)
        };
        text += &format!("{directive} {bits:#x}\n.quad {PADDING:#x}\n");
        addresses.push(end);
        end += bytes + 8;
    }
    std::fs::write(&source, text).expect("room for the source");
    let mut assembler = tool("llvm-mc");
    assembler.args([
        "-triple=amdgcn-amd-amdhsa",
        "-filetype=obj",
        &format!("-mcpu={target}"),
    ]);
    run(assembler.arg(source).arg("-o").arg(&object)).assert_success();

    let valid = |line: &Line| !line.text.starts_with('.') && !line.text.contains("/*");
    let mut lines = listing(&object, target).into_iter();
    let next = |(address, bits)| {
        let line = lines.find(|line| line.address == address);
        Some(line.unwrap_or_else(|| panic!("LLVM's listing skips {bits:#018x}"))).filter(valid)
    };
    addresses.into_iter().zip(instructions).map(next).collect()
}
