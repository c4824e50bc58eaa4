//! Single instructions must leave in registers and memory what NumPy and `ml_dtypes` compute.
//!
//! The scripts in `tests/registers` write the cases, for instructions that no portable source
//! makes a compiler emit.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use wavetap_devkit::{python_env, run, system_program, workspace_root};
use wavetap_isa::{Opcode, Target};
use wavetap_sim::Simd;

use crate::gpu::Gpu;

const PACKAGES: &[&str] = &["ml_dtypes==0.7.0", "numpy==2.4.6"];

/// The bytes of a case's registers and memory, as `harness.py` lays them out.
const STATE: usize = 24 << 10;

/// Runs a script's cases, of which each target must have as many as `counts` says.
fn check(script: &str, counts: [usize; 3]) {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for target in Target::ALL {
        let (titles, states, code) = cases(script, target);
        found.push(titles.lines().count());
        for simd in Simd::available() {
            let mut gpu = Gpu::with_code_object(&code, target, simd);
            let states = states.as_chunks::<STATE>().0.as_chunks().0;
            for (number, (title, states)) in titles.lines().zip(states).enumerate() {
                if let Err(error) = run_case(&mut gpu, number, states) {
                    failures.push(format!("{title} on {target} with {simd:?}: {error}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(found, counts);
}

/// The titles, the states and the code object.
fn cases(script: &str, target: Target) -> (String, Vec<u8>, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let mnemonics: BTreeSet<_> = Opcode::all(target).map(|opcode| opcode.name).collect();
    let script = workspace_root().join(format!("crates/sim/tests/registers/{script}.py"));
    let mut python = Command::new(python_env(PACKAGES).python());
    python.arg("-B").arg(script).arg(target.name());
    python.args(mnemonics).env("OPENBLAS_NUM_THREADS", "1");
    let mut assembler = Command::new(system_program("llvm-mc-22", "llvm-22"));
    assembler.args(["-triple=amdgcn-amd-amdhsa", "-filetype=obj", "-mcpu"]);
    assembler.args([target.name(), "cases.s", "-o", "cases.o"]);
    let mut linker = Command::new(system_program("ld.lld-22", "lld-22"));
    linker.args(["-shared", "cases.o", "-o", "cases.hsaco"]);
    for mut step in [python, assembler, linker] {
        run(step.current_dir(&folder)).assert_success();
    }
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    let titles = String::from_utf8(read("titles")).unwrap();
    (titles, read("states"), read("cases.hsaco"))
}

fn run_case(gpu: &mut Gpu, number: usize, states: &[[u8; STATE]; 3]) -> Result<(), String> {
    let [before, after, significant] = states;
    let state = gpu.allocate(before);
    let launch = gpu.launch(&format!("case{number}"), [64, 1, 1], [64, 1, 1], [state; 2]);
    gpu.finish(&launch).map_err(|fault| fault.to_string())?;

    let ours = gpu.read(state);
    let dword = |bytes: &[u8], index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
    let mut wrong = (0..STATE / 4).filter(|&index| {
        (dword(&ours, index) ^ dword(after, index)) & dword(significant, index) != 0
    });
    let Some(index) = wrong.next() else {
        return Ok(());
    };
    let place = match index.checked_sub(64 * 64) {
        None => format!("v{} of lane {}", index % 64, index / 64),
        Some(index) => format!("dword {index} of memory"),
    };
    Err(format!(
        "{place} is {:#x}, not {:#x}; {} more differ",
        dword(&ours, index),
        dword(after, index),
        wrong.count()
    ))
}

#[test]
fn matrix_products() {
    check("products", [107, 169, 321]);
}

#[test]
fn conversions() {
    check("conversions", [7, 42, 225]);
}

#[test]
fn floating_point_modes() {
    check("modes", [97, 97, 97]);
}

#[test]
fn arithmetic_and_control() {
    check("arithmetic", [61, 58, 78]);
}

#[test]
fn memory() {
    check("memory", [87, 88, 97]);
}
