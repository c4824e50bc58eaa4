//! LLVM's disassembler. It judges this crate's tests, and the opcode table is generated from it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use wavetap_devkit::{Child, run, system_program};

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
    // Tensile's one object takes minutes.
    let objdump = Child::spawn(objdump.arg(object)).with_timeout(Duration::from_secs(1200));
    let output = objdump.wait().assert_success().stdout;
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

/// The bytes of each line, or `None` where LLVM's assembler refuses it.
pub fn assemble(lines: &[String], target: &str) -> Vec<Option<Vec<u8>>> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let source = folder.path().join("in.s");
    let labelled = lines
        .iter()
        .enumerate()
        .map(|(index, line)| format!("l{index}:\n{line}\n"));
    std::fs::write(&source, labelled.collect::<String>()).expect("room for the source");
    let mut assembler = tool("llvm-mc");
    assembler.args([
        "-triple=amdgcn-amd-amdhsa",
        "-show-encoding",
        &format!("-mcpu={target}"),
    ]);
    let output = run(assembler.arg(source)).stdout;
    let bytes = |answer: &str| {
        let (list, _) = answer.split_once("encoding: [")?.1.split_once(']')?;
        list.split(',')
            .map(|byte| u8::from_str_radix(byte.strip_prefix("0x")?, 16).ok())
            .collect()
    };
    output.split("\nl").skip(1).map(bytes).collect()
}

/// Compiles LLVM's intermediate code to assembly or, with `-filetype=obj`, to an object.
pub fn compile(module: &str, target: &str, flags: &[&str]) -> tempfile::NamedTempFile {
    let [source, output] =
        [(); 2].map(|()| tempfile::NamedTempFile::new().expect("a temporary file"));
    std::fs::write(&source, module).expect("room for the source");
    let mut llc = tool("llc");
    llc.args(["-mtriple=amdgcn-amd-amdhsa", &format!("-mcpu={target}")])
        .args(flags);
    run(llc.arg(source.path()).arg("-o").arg(output.path())).assert_success();
    output
}

/// One code object from several modules.
pub fn link(modules: &[String], target: &str) -> Vec<u8> {
    let objects: Vec<_> = modules
        .iter()
        .map(|module| compile(module, target, &["-filetype=obj"]))
        .collect();
    let folder = tempfile::tempdir().expect("a temporary folder");
    let output = folder.path().join("linked");
    let mut linker = Command::new(system_program("ld.lld-22", "lld-22"));
    linker
        .arg("-shared")
        .args(objects.iter().map(|object| object.path()));
    run(linker.arg("-o").arg(&output)).assert_success();
    std::fs::read(output).expect("the linker's output")
}
