//! Kernels must compute what the host computes from the same source.

use std::process::Command;

use wavetap_devkit::{Toolchain, run};
use wavetap_sim::Simd;

use crate::gpu::{Gpu, source, targets};

/// What `write_case` in `cases.h` writes.
struct Case {
    kernel: String,
    grid: [u32; 3],
    workgroup: [u16; 3],
    element_size: usize,
    /// `None` for integers.
    ulps: Option<u64>,
    input: Vec<u8>,
    expected: Vec<u8>,
}

fn cases(name: &str) -> Vec<Case> {
    let toolchain = Toolchain::get();
    let program = toolchain.hip_program(
        source(name),
        &[toolchain.arch()],
        &["-O0", "--cuda-host-only"],
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    run(Command::new(program).env("CASES", file.path())).assert_success();
    let bytes = std::fs::read(file.path()).unwrap();

    let (mut rest, mut cases) = (&bytes[..], Vec::new());
    while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
        let mut take = |count: usize| rest.split_off(..count).unwrap().to_vec();
        let header = String::from_utf8(take(end + 1)).unwrap();
        let words: Vec<_> = header.split_whitespace().collect();
        let number = |index: usize| words[index].parse::<usize>().unwrap();
        cases.push(Case {
            kernel: words[0].to_owned(),
            grid: [1, 2, 3].map(|index| number(index) as u32),
            workgroup: [4, 5, 6].map(|index| number(index) as u16),
            element_size: number(7),
            ulps: words[8].parse().ok(),
            input: take(number(9)),
            expected: take(number(10)),
        });
    }
    cases
}

impl Case {
    fn check(&self, gpu: &mut Gpu) -> Result<(), String> {
        let pointers = [
            gpu.allocate(&self.input),
            gpu.allocate(&vec![0; self.expected.len()]),
        ];
        let launch = gpu.launch(&self.kernel, self.grid, self.workgroup, pointers);
        gpu.finish(&launch).map_err(|fault| fault.to_string())?;

        let elements = |bytes: &[u8]| -> Vec<u64> {
            let number = |bytes: &[u8]| {
                bytes
                    .iter()
                    .rev()
                    .fold(0, |high, low| high << 8 | u64::from(*low))
            };
            bytes.chunks(self.element_size).map(number).collect()
        };
        let pairs = elements(&gpu.read(pointers[1]))
            .into_iter()
            .zip(elements(&self.expected));
        let mut wrong = pairs
            .enumerate()
            .filter(|(_, (ours, theirs))| !self.agree(*ours, *theirs));
        match wrong.next() {
            None => Ok(()),
            Some((index, (ours, theirs))) => Err(format!(
                "element {index} is {ours:#x}, not {theirs:#x}; {} more differ",
                wrong.count()
            )),
        }
    }

    fn agree(&self, ours: u64, theirs: u64) -> bool {
        let Some(ulps) = self.ulps else {
            return ours == theirs;
        };
        let infinity = match self.element_size {
            2 => 0x7c00,
            4 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits(),
        };
        let is_nan = |bits: u64| bits & !(1 << (8 * self.element_size - 1)) > infinity;
        match (is_nan(ours), is_nan(theirs)) {
            (false, false) => ours.abs_diff(theirs) <= ulps,
            (ours, theirs) => ours == theirs,
        }
    }
}

/// Runs the `count` cases of a source on each target, with each of `levels`.
fn check(name: &str, count: usize, flags: &[&str], levels: &[Simd]) {
    let cases = cases(name);
    assert_eq!(cases.len(), count);
    let mut failures = Vec::new();
    for target in targets() {
        for &simd in levels {
            let mut gpu = Gpu::load(name, target, flags, simd);
            for case in &cases {
                if let Err(error) = case.check(&mut gpu) {
                    failures.push(format!(
                        "{} on {target} with {simd:?}: {error}",
                        case.kernel
                    ));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

const LANE_CASES: usize = 212;
const GROUP_CASES: usize = 21;

fn every_level() -> Vec<Simd> {
    Simd::available().collect()
}

#[test]
fn expressions_optimized() {
    check("lanes", LANE_CASES, &["-O2"], &every_level());
}

#[test]
fn expressions_unoptimized() {
    check("lanes", LANE_CASES, &["-O0"], &[Simd::best()]);
}

#[test]
fn cooperation_optimized() {
    check("groups", GROUP_CASES, &["-O2"], &every_level());
}

#[test]
fn cooperation_unoptimized() {
    check("groups", GROUP_CASES, &["-O0"], &[Simd::best()]);
}

/// An older code object version, and options that change how kernels start and reach memory.
#[test]
fn cooperation_with_other_conventions() {
    let flags = [
        "-O3",
        "-mcode-object-version=4",
        "-munsafe-fp-atomics",
        "-mllvm",
        "-amdgpu-kernarg-preload-count=2",
        "-mllvm",
        "-amdgpu-atomic-optimizer-strategy=DPP",
        "-Xclang",
        "-target-feature",
        "-Xclang",
        "+enable-flat-scratch",
    ];
    check("groups", GROUP_CASES, &flags, &[Simd::best()]);
}
