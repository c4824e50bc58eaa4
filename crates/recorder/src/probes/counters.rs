//! The hardware's counters whose values follow from how often each instruction ran.

use wavetap_instrument::{Class, Cost, Precision};
use wavetap_isa::Instruction;

#[derive(Clone, Debug)]
pub struct Counter {
    pub name: String,
    pub description: String,
    rule: Rule,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Waves,
    All,
    Classes(&'static [Class]),
    /// Mnemonics that start with one of these.
    Named(&'static [&'static str]),
    /// The vector ALU's operations of these names, in one precision.
    Arithmetic(&'static [&'static str], Precision),
    Products(Precision),
    ProductOperations(Precision),
}

/// The unit of `SQ_INSTS_VALU_MFMA_MOPS_*`.
const OPERATIONS: u64 = 512;

#[rustfmt::skip]
const PLAIN: &[(&str, Rule, &str)] = &[
    ("SQ_WAVES", Rule::Waves, "Waves started"),
    ("SQ_INSTS", Rule::All, "Instructions of any kind"),
    ("SQ_INSTS_VALU", Rule::Classes(&[Class::Valu, Class::Mfma]), "Vector ALU instructions, matrix products among them"),
    ("SQ_INSTS_MFMA", Rule::Classes(&[Class::Mfma]), "Matrix products"),
    ("SQ_INSTS_SALU", Rule::Classes(&[Class::Salu]), "Scalar ALU instructions"),
    ("SQ_INSTS_SMEM", Rule::Classes(&[Class::Smem]), "Scalar memory instructions"),
    ("SQ_INSTS_LDS", Rule::Classes(&[Class::Lds]), "LDS instructions, without flat ones"),
    ("SQ_INSTS_VMEM", Rule::Classes(&[Class::VmemRead, Class::VmemWrite, Class::VmemAtomic]), "Vector memory instructions, flat ones among them"),
    ("SQ_INSTS_VMEM_RD", Rule::Classes(&[Class::VmemRead]), "Vector memory loads"),
    ("SQ_INSTS_VMEM_WR", Rule::Classes(&[Class::VmemWrite, Class::VmemAtomic]), "Vector memory stores and atomics"),
    ("SQ_INSTS_FLAT", Rule::Named(&["flat_", "global_", "scratch_"]), "Flat, global and scratch instructions"),
    ("SQ_INSTS_BRANCH", Rule::Classes(&[Class::Branch]), "Branches, jumps and calls"),
    ("SQ_INSTS_SENDMSG", Rule::Named(&["s_sendmsg"]), "Messages"),
    ("SQ_INSTS_VALU_CVT", Rule::Named(&["v_cvt_"]), "Conversions"),
];

#[rustfmt::skip]
const ARITHMETIC: &[(&str, &[&str], &str)] = &[
    ("ADD", &["add", "sub", "subrev"], "Additions and subtractions"),
    ("MUL", &["mul"], "Multiplications"),
    ("FMA", &["fma", "fmac", "fmaak", "fmamk", "mad", "mac", "madak", "madmk"], "Multiply-adds"),
    ("TRANS", &["rcp", "rsq", "sqrt", "exp", "log", "sin", "cos"], "Transcendentals"),
];

const PRECISIONS: [(&str, Precision); 5] = [
    ("F16", Precision::F16),
    ("F32", Precision::F32),
    ("F64", Precision::F64),
    ("BF16", Precision::Bf16),
    ("F8", Precision::F8),
];

impl Counter {
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        let mut add = |name: &str, rule, what: &str| {
            all.push(Self {
                name: name.into(),
                description: format!("{what} (counted by probes)"),
                rule,
            });
        };
        PLAIN
            .iter()
            .for_each(|&(name, rule, what)| add(name, rule, what));
        for &(name, operations, what) in ARITHMETIC {
            for &(bits, precision) in &PRECISIONS[..3] {
                add(
                    &format!("SQ_INSTS_VALU_{name}_{bits}"),
                    Rule::Arithmetic(operations, precision),
                    &format!("{what} in {bits}"),
                );
            }
        }
        for (bits, precision) in PRECISIONS {
            add(
                &format!("SQ_INSTS_VALU_MFMA_{bits}"),
                Rule::Products(precision),
                &format!("Matrix products of {bits} factors"),
            );
            let what = format!("Their floating-point operations, in units of {OPERATIONS}");
            add(
                &format!("SQ_INSTS_VALU_MFMA_MOPS_{bits}"),
                Rule::ProductOperations(precision),
                &what,
            );
        }
        all
    }

    /// What one wave's run of `instruction` adds, before [`Counter::value`].
    pub(super) fn weight(&self, instruction: &Instruction) -> u32 {
        let (name, cost) = (instruction.name(), Cost::of(instruction));
        let is = |class, precision| cost.class == class && cost.precision == Some(precision);
        match self.rule {
            Rule::Waves => 0,
            Rule::All => 1,
            Rule::Classes(classes) => classes.contains(&cost.class).into(),
            Rule::Named(starts) => starts.iter().any(|start| name.starts_with(start)).into(),
            Rule::Arithmetic(operations, precision) => {
                let operation = name.split('_').find(|part| !["v", "pk"].contains(part));
                (is(Class::Valu, precision) && operation.is_some_and(|it| operations.contains(&it)))
                    .into()
            }
            Rule::Products(precision) => is(Class::Mfma, precision).into(),
            Rule::ProductOperations(precision) => {
                u32::from(is(Class::Mfma, precision)) * cost.flops_per_wave
            }
        }
    }

    pub(super) fn value(&self, weights: u64, waves: u64) -> u64 {
        match self.rule {
            Rule::Waves => waves,
            Rule::ProductOperations(_) => weights / OPERATIONS,
            _ => weights,
        }
    }
}
