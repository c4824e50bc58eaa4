//! Occupancy, against what LLVM's back end reports.

use wavetap_isa::{Limit, Occupancy, Resources, Target};

use crate::llvm;

#[test]
fn occupancy_is_what_llvm_reports() {
    let registers =
        [8, 64, 65, 80, 81, 96, 97, 128, 129, 168, 169, 256].map(|vgprs| (vgprs, 20, 4, 256));
    let scalars = [94, 95, 102].map(|sgprs| (8, sgprs, 4, 256));
    let lds =
        [5120, 10_240, 20_480, 61_440].map(|lds| [64, 192, 1024].map(|size| (8, 20, lds, size)));
    let cases = [&registers[..], &scalars, lds.as_flattened()].concat();
    let kernel = |(index, (vgprs, sgprs, lds, size)): (usize, &(u32, u32, u32, u32))| {
        format!(
            "@lds{index} = addrspace(3) global [{lds} x i8] poison
             define amdgpu_kernel void @k{index}() \"amdgpu-flat-work-group-size\"=\"{size},{size}\" {{
                 store volatile i8 0, ptr addrspace(3) @lds{index}
                 call void asm sideeffect \"\", \"~{{v{}}},~{{s{}}}\"()
                 ret void
             }}\n",
            vgprs - 1,
            sgprs - 1
        )
    };
    let module: String = cases.iter().enumerate().map(kernel).collect();
    for target in Target::ALL {
        let text = std::fs::read_to_string(llvm::compile(&module, target.name(), &[])).unwrap();
        let reported = |label: &str| -> Vec<u32> {
            text.lines()
                .filter_map(|line| line.strip_prefix(label)?.parse().ok())
                .collect()
        };
        let [vgprs, sgprs, waves] =
            ["; TotalNumVgprs: ", "; TotalNumSgprs: ", "; Occupancy: "].map(reported);
        assert_eq!(waves.len(), cases.len());
        for (index, &(_, _, lds_bytes, workgroup_size)) in cases.iter().enumerate() {
            let resources = Resources {
                vgprs: vgprs[index],
                sgprs: sgprs[index],
                lds_bytes,
                workgroup_size,
            };
            assert_eq!(
                Occupancy::of(target, resources).waves_per_simd,
                waves[index],
                "{resources:?} on {target}"
            );
        }
    }
}

#[test]
fn the_limit_is_named() {
    let of = |vgprs, sgprs, lds_bytes, workgroup_size| {
        let occupancy = Occupancy::of(
            Target::Gfx942,
            Resources {
                vgprs,
                sgprs,
                lds_bytes,
                workgroup_size,
            },
        );
        (occupancy.workgroups, occupancy.limit)
    };
    assert_eq!(of(0, 0, 0, 0), (32, None));
    assert_eq!(of(64, 100, 8192, 256), (8, None));
    assert_eq!(of(64, 101, 8192, 256), (7, Some(Limit::Sgprs)));
    assert_eq!(of(64, 100, 8193, 256), (7, Some(Limit::Lds)));
    assert_eq!(of(129, 20, 0, 1024), (0, Some(Limit::Vgprs)));
    assert_eq!(of(8, 20, 0, 768), (2, Some(Limit::WorkgroupSize)));
    assert_eq!(of(u32::MAX, u32::MAX, u32::MAX, u32::MAX).0, 0);
}
