//! Other people's libraries are instrumented, and LLVM decodes the results.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use wavetap_devkit::corpus::{self, Corpus};
use wavetap_devkit::{Child, run, say, system_program};
use wavetap_instrument::Rewriter;
use wavetap_isa::Container;

use crate::judge::probe;

/// Gives the number of `s_endpgm`.
fn assert_llvm_decodes(bytes: &[u8], target: &str) -> usize {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    // Tensile's assembly leaves so many labels that LLVM would take many minutes over them.
    let mut strip = Command::new(system_program("llvm-objcopy-22", "llvm-22"));
    run(strip.arg("--discard-all").arg(file.path())).assert_success();
    let mut objdump = Command::new(system_program("llvm-objdump-22", "llvm-22"));
    objdump.args([
        "-d",
        "-z",
        "--section=.wavetap.text",
        &format!("--mcpu={target}"),
    ]);
    // Tensile's one object takes minutes.
    let objdump = Child::spawn(objdump.arg(file.path())).with_timeout(Duration::from_secs(1200));
    let listing = objdump.wait().assert_success().stdout;
    let is_bad =
        |line: &&str| line.starts_with("\t.") || line.contains("<unknown>") || line.contains("/*");
    assert_eq!(listing.lines().find(is_bad), None);
    listing.matches("\ts_endpgm").count()
}

fn check(corpora: Vec<Corpus>, name: &str) {
    for corpus in corpora {
        let (mut twins, mut unresolved, mut slowed, mut refused) =
            (0, 0, 0, BTreeMap::<_, usize>::new());
        for file in &corpus.files {
            let file = std::fs::read(file).unwrap();
            for embedded in Container::parse(&file)
                .unwrap()
                .code_objects()
                .map(Result::unwrap)
            {
                let Some(target) = embedded.target() else {
                    continue;
                };
                let appended = Rewriter::new(&embedded.bytes)
                    .unwrap()
                    .appended(&probe(name), |_| true)
                    .unwrap();
                let manifest = appended.manifest;
                assert!(
                    assert_llvm_decodes(&appended.bytes, target.name()) >= manifest.twins.len()
                );
                twins += manifest.twins.len();
                unresolved += manifest
                    .twins
                    .iter()
                    .filter(|twin| !twin.unresolved_transfers.is_empty())
                    .count();
                slowed += manifest
                    .twins
                    .iter()
                    .filter(|twin| twin.launch.lowers_occupancy)
                    .count();
                for one in manifest.refused {
                    println!("{}: {}", one.kernel, one.refusal);
                    *refused.entry(one.refusal.reason.code()).or_default() += 1;
                }
            }
        }
        let kernels = twins + refused.values().sum::<usize>();
        say(format_args!(
            "{} with {name}: {twins} of {kernels} kernels, {unresolved} with indirect transfers, {slowed} with lower occupancy; refused {refused:?}",
            corpus.name
        ));
        assert_eq!(kernels, corpus.kernels.unwrap_or(kernels.max(100)));
        assert!(100 * twins >= 99 * kernels && !refused.contains_key("internal"));
    }
}

#[test]
fn small_corpora() {
    check(corpus::small(), "blocks");
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_small_corpora_with_the_other_probes() {
    check(corpus::small(), "memory");
    check(corpus::small(), "waves:trace=0");
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_large_corpora() {
    check(corpus::large(), "blocks");
}
