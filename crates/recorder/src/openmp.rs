//! The parts that OpenMP's record can be narrowed to, and the places in the names of its kernels.

use std::collections::BTreeSet;

use wavetap_wire::Sources;

use crate::Source;

/// A kind of OpenMP event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenMpPart(usize);

const PARTS: [(&str, Sources); 8] = [
    ("thread", Sources::OPENMP_THREAD),
    ("parallel", Sources::OPENMP_PARALLEL),
    ("task", Sources::OPENMP_TASK),
    ("sync", Sources::OPENMP_SYNC),
    ("mutex", Sources::OPENMP_MUTEX),
    ("target", Sources::OPENMP_TARGET),
    ("device", Sources::OPENMP_DEVICE),
    ("error", Sources::OPENMP_ERROR),
];

impl OpenMpPart {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..PARTS.len()).map(Self)
    }

    /// rocprofv3's word for it.
    pub fn name(self) -> &'static str {
        PARTS[self.0].0
    }
}

/// The bits of the parts that `sources` names, or of all if it names none.
pub(crate) fn bits(sources: &BTreeSet<Source>) -> Sources {
    let is_named = |&part: &OpenMpPart| sources.contains(&Source::OnlyOpenMp(part));
    let narrowed = OpenMpPart::all().any(|part| is_named(&part));
    let parts = OpenMpPart::all().filter(|part| !narrowed || is_named(part));
    parts.fold(Sources::NONE, |bits, part| bits.with(PARTS[part.0].1))
}

/// `function:line`, from `__omp_offloading_<device>_<file>_<function>_l<line>`. A count follows for
/// the second construct on a line.
pub(crate) fn place_of_kernel(symbol: &str) -> Option<String> {
    let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
    let rest = symbol
        .strip_prefix("__omp_offloading_")?
        .splitn(3, '_')
        .nth(2)?;
    let (function, line) = rest.rsplit_once("_l")?;
    let line: u32 = line.split('_').next()?.parse().ok()?;
    let function = wavetap_trace::Kernel {
        symbol: function.into(),
        ..Default::default()
    };
    Some(format!("{}:{line}", function.name()))
}

#[test]
fn a_kernels_name_gives_its_function_and_line() {
    for (symbol, place) in [
        ("__omp_offloading_fe01_2a_main_l18.kd", Some("main:18")),
        ("__omp_offloading_1_2_my_loop_l2_l7_1", Some("my_loop_l2:7")),
        (
            "__omp_offloading_1_2__ZN4heat4stepEPf_l9.kd",
            Some("heat::step(float*):9"),
        ),
        ("__omp_offloading_1_2_table_ctor", None),
        ("count_l3.kd", None),
    ] {
        assert_eq!(place_of_kernel(symbol).as_deref(), place);
    }
}
