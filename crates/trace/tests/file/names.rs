//! Demangling, judged by LLVM's demangler and by GNU's, which rocprofv3 uses.

use std::path::PathBuf;
use std::process::Command;

use wavetap_devkit::{Toolchain, run, system_program};

use crate::version1::kernel;

fn assert_named_as_by(judge: PathBuf, symbols: &[&str]) {
    let judged = run(Command::new(judge).args(symbols)).assert_success();
    let names: Vec<_> = symbols
        .iter()
        .map(|symbol| kernel(&format!("{symbol}.kd")).name())
        .collect();
    assert_eq!(names, judged.stdout.lines().collect::<Vec<_>>());
    assert!(names.iter().all(|name| !name.starts_with("_Z")));
}

#[test]
fn names_are_those_of_llvm() {
    let arguments: String = (1000..2500).map(|number| format!("Li{number}E")).collect();
    let ten_kilobytes = format!("_Z4wideI{arguments}EvPf");
    let symbols = [
        "_Z10vector_addPKfS0_Pfi",
        "_Z15addition_kernelIfEvPT_PKS0_S3_ii",
        "_ZN12_GLOBAL__N_16reduceILj256ELm3ELln2ELx4ELy5ELb1EEEvPd",
        "_ZN2ns4fillIiJEEEvPT_DpT0_",
        "_Z4halfPDF16_",
        "__amd_rocclr_copyBuffer",
        "f",
        &ten_kilobytes,
    ];
    assert_named_as_by(Toolchain::get().llvm_tool("llvm-cxxfilt"), &symbols);
}

#[test]
fn where_the_judges_differ_names_are_those_of_gnu() {
    let nested = format!("_Z4deepI{}i{}Evv", "1aI".repeat(100), "E".repeat(100));
    let symbols = [
        "_Z5applyIZ4mainEUliE_EvT_",
        "_Z5applyILi4EZ6launchIfEvPT_EUliE_EvT0_",
        "_Z5applyIZNK4Plan3runIiEEjvEUlvE_EvT_",
        "_ZN1n1kIZNS_1fEvEUlNS_1TEE_EEvRKT_",
        "_ZN1n1kIZNS_1fEvEUlbNS_1TENS_1UEE_EEvRKT_",
        "_ZN1n1kIZNS_1fEvEUlNS_1WIKiiEEE_EEvT_",
        &nested,
    ];
    assert_named_as_by(system_program("c++filt", "binutils"), &symbols);
}

#[test]
fn a_symbol_that_cannot_be_demangled_stays_as_it_is() {
    // Each parameter is a pair of the one before, so the name doubles 34 times.
    let previous = "0123456789ABCDEFGHIJKLMNOPQRSTUVWX".chars();
    let doubling: String = previous.map(|id| format!("S_IS{id}_S{id}_E")).collect();
    for symbol in [
        "_Z".into(),
        "_Z99short".into(),
        "_Z1k\u{1b}[2Jé".into(),
        format!("_Z1k{}i", "P".repeat(60_000)),
        format!("_Z1k{}", "i".repeat(70_000)),
        format!("_Z1k1pIiiE{doubling}"),
    ] {
        assert!(
            kernel(&format!("{symbol}.kd")).name() == symbol,
            "{symbol:.40}"
        );
    }
}
