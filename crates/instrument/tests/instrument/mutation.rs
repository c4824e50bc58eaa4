//! Leaving out any one wait, run of no-ops, restore or descriptor increase is noticed.

use wavetap_instrument::Safeguard;
use wavetap_isa::Target;

use crate::fixtures::{careless_probe, case};
use crate::judge::{Case, built_in};

const KERNELS: [&str; 11] = [
    "busy",
    "ends_loading",
    "ends_storing",
    "ends_with_dot",
    "ends_with_product",
    "returns_with_product",
    "table",
    "with_agprs",
    "all_sgprs",
    "all_vgprs",
    "everything",
];

#[test]
fn each_safeguard_is_missed() {
    let probes = [built_in(), vec![careless_probe(Target::Gfx942)]].concat();
    let fails = |omitted| {
        KERNELS.into_iter().any(|kernel| {
            let case = Case {
                omitted,
                ..case(Target::Gfx942, kernel)
            };
            probes.iter().any(|probe| case.try_judge(probe).is_err())
        })
    };
    assert!(!fails(None));
    let unnoticed = Vec::from_iter(
        Safeguard::ALL
            .iter()
            .filter(|safeguard| !fails(Some(**safeguard))),
    );
    assert!(unnoticed.is_empty(), "{unnoticed:?}");
}
