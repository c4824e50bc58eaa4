//! What compilers produce gives the same results with each probe, and the simulator's counts.

use wavetap_devkit::triton;
use wavetap_instrument::Gap;
use wavetap_isa::Target;

use crate::fixtures::probes;
use crate::gpu::targets;
use crate::judge::{BASE, Case, IN, OUT, built_in, compile, kernels, probe};

const KERNELS: [&str; 6] = [
    "branches",
    "reduction",
    "globals",
    "calls",
    "private_array",
    "indexed_registers",
];

fn case<'a>(object: &'a [u8], kernel: &'a str) -> Case<'a> {
    Case {
        grid: [256, 1, 1],
        workgroup: [128, 1, 1],
        ..Case::new(object, kernel)
    }
}

#[test]
fn hip_kernels() {
    for target in targets() {
        let (object, probes) = (kernels("compiled", target), probes(target));
        for (kernel, probe) in KERNELS
            .into_iter()
            .flat_map(|kernel| probes.iter().map(move |probe| (kernel, probe)))
        {
            let gaps = case(&object, kernel).judge(probe).results.gaps;
            let is_excused =
                |gap: &Gap| kernel == "indexed_registers" && matches!(gap, Gap::SkippedSites(_));
            assert!(
                gaps.iter().all(is_excused),
                "{kernel} with {probe}: {gaps:?}"
            );
        }
        case(&object, "calls").judge_all(&built_in());
    }
}

#[test]
fn unoptimized_hip_kernels() {
    for target in targets() {
        let object = compile(
            "crates/instrument/tests/kernels/compiled.hip",
            target,
            &["-O0"],
        );
        for kernel in ["branches", "calls"] {
            Case {
                grid: [128, 1, 1],
                ..case(&object, kernel)
            }
            .judge_all(&[probe("blocks")]);
        }
    }
}

#[test]
fn a_separate_twin_uses_the_guests_globals() {
    for target in targets() {
        let object = kernels("compiled", target);
        let mut loaded = case(&object, "globals").judge(&probe("blocks")).loaded;
        assert!(loaded.launch.kernel_object.abs_diff(BASE) > 1 << 32);
        loaded.launch = loaded.gpu.launch("read_total", [1; 3], [1; 3], [OUT, IN]);
        loaded.run().unwrap();
        assert_eq!(loaded.gpu.read(OUT)[..4], 256u32.to_le_bytes());
    }
}

#[test]
fn triton_kernels_with_both_kinds_of_firmware() {
    for target in Target::ALL {
        let folder = triton::folder(target.name());
        for (kernel, pointers, numbers) in [
            ("add", &[IN, IN + 4096, OUT][..], &[1500u32][..]),
            ("softmax", &[IN, OUT], &[700]),
            ("matmul", &[IN, IN + 16384, OUT], &[100, 48, 80]),
        ] {
            let object = std::fs::read(folder.join(format!("{kernel}.hsaco"))).unwrap();
            let shape = std::fs::read_to_string(folder.join(format!("{kernel}.launch"))).unwrap();
            let shape: Vec<u32> = shape
                .split_whitespace()
                .map(|number| number.parse().unwrap())
                .collect();
            let mut arguments: Vec<u8> = pointers
                .iter()
                .flat_map(|pointer| pointer.to_le_bytes())
                .collect();
            arguments.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
            arguments.resize(512, 0);
            let case = Case {
                grid: [2 * shape[0], 1, 1],
                workgroup: [shape[0] as u16, 1, 1],
                dynamic_lds: shape[1],
                arguments: Some(arguments),
                ..Case::new(&object, kernel)
            };
            assert!(case.run_guest().iter().any(|byte| *byte != 0));
            case.judge_all(&built_in());
            Case {
                old_firmware: true,
                ..case.clone()
            }
            .judge_all(&[probe("blocks")]);
        }
    }
}
