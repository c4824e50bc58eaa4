//! Other people's kernels on the virtual GPU: rocRAND, rocPRIM and Triton.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;
use wavetap_devkit::{Child, Finished, Route, Toolchain, run, system_packages, triton};

use crate::job::{self, Attachment, can_attach, program_source};

/// A program of ours that runs a library's kernels, and checks their results on the host.
///
/// It takes `ROUNDS` or `--loop`, as the examples do. It prints `checksum NAME HEX` for each result
/// of the first round, and fails if a later round's differs in any bit.
pub struct Driver {
    pub arch: &'static str,
    pub program: PathBuf,
    pub arguments: Vec<PathBuf>,
    /// The names of its results, in order.
    results: &'static str,
    _files: Option<TempDir>,
}

impl Driver {
    /// Debian's prebuilt library, on the HIP that it was built for. It has no code for gfx942.
    pub fn rocrand() -> Self {
        let results = "philox_known philox philox_bytes philox_uniform philox_normal \
                       philox_log_normal sobol";
        Self::on_rocrand(&["-lrocrand"], results)
    }

    /// XORWOW and MRG32k3a, which take seconds to seed their 131,072 engines.
    pub fn slow_rocrand() -> Self {
        Self::on_rocrand(&["-lrocrand", "-DSLOW_TO_SEED"], "xorwow mrg32k3a")
    }

    fn on_rocrand(flags: &[&str], results: &'static str) -> Self {
        static DISTRIBUTION: OnceLock<Toolchain> = OnceLock::new();
        system_packages(&["librocrand-dev"]);
        let toolchain =
            DISTRIBUTION.get_or_init(|| Toolchain::by_route(Route::Distribution).unwrap());
        Self::built(toolchain, "gfx90a", "rocrand", flags, results)
    }

    /// Debian's headers, compiled here.
    pub fn rocprim(arch: &'static str) -> Self {
        system_packages(&["librocprim-dev"]);
        let results = "radix_sort_keys radix_sort_values merge_sort inclusive_scan exclusive_scan \
                       reduce_sum reduce_min";
        Self::built(Toolchain::get(), arch, "rocprim", &[], results)
    }

    pub fn triton(arch: &'static str) -> Self {
        let answers = tempfile::tempdir().unwrap();
        let script = program_source("libraries/triton_answers.py");
        let mut numpy = Command::new(triton::set_up().python());
        run(numpy.arg(script).arg(answers.path())).assert_success();
        // Triton's code objects are of version 5, which HIP 5 cannot load.
        let toolchain = job::recent_toolchain(arch);
        Self {
            arguments: vec![triton::folder(arch), answers.path().into()],
            _files: Some(answers),
            ..Self::built(toolchain, arch, "triton", &[], "add softmax matmul")
        }
    }

    fn built(
        toolchain: &Toolchain,
        arch: &'static str,
        name: &str,
        flags: &[&str],
        results: &'static str,
    ) -> Self {
        let source = program_source(&format!("libraries/{name}.hip"));
        Self {
            arch,
            program: toolchain.hip_program(source, &[arch], flags),
            arguments: Vec::new(),
            results,
            _files: None,
        }
    }

    pub fn on_sim(&self) -> Command {
        let mut command = job::sim_on(self.arch, &self.program);
        command.args(&self.arguments);
        command
    }

    /// The checksum lines of a run, which must have passed and have had every result.
    #[track_caller]
    pub fn checksums(&self, finished: Finished) -> Vec<String> {
        let finished = finished.assert_success();
        let lines = finished.stdout.lines();
        let lines: Vec<_> = lines.filter(|line| line.starts_with("checksum ")).collect();
        let names: Vec<_> = lines.iter().flat_map(|it| it.split(' ').nth(1)).collect();
        assert_eq!(names.join(" "), self.results);
        assert!(finished.stdout.ends_with("\nPASS\n"));
        assert!(!finished.stderr.contains("wavetap sim: "));
        lines.into_iter().map(String::from).collect()
    }

    #[track_caller]
    fn check(&self) -> Vec<String> {
        self.checksums(run(self.on_sim()))
    }
}

#[test]
fn rocrand_gives_the_known_philox_and_sobol_numbers() {
    Driver::rocrand().check();
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_rocrand_seeds_xorwow_and_mrg32k3a_as_the_host_does() {
    Driver::slow_rocrand().check();
}

#[test]
fn rocprim_sorts_scans_and_reduces_as_the_cpp_library_does() {
    for arch in crate::sim::archs() {
        Driver::rocprim(arch).check();
    }
}

#[test]
fn triton_kernels_agree_with_numpy() {
    for arch in ["gfx90a", "gfx942", "gfx950"] {
        Driver::triton(arch).check();
    }
}

#[test]
fn attaching_on_gfx950_changes_no_bit_of_tritons_results() {
    if !can_attach() {
        return;
    }
    let driver = Driver::triton("gfx950");
    let mut program = Child::spawn(driver.on_sim().arg("--loop"));
    program.wait_for_line("ready");
    let attachment = Attachment::to(program.pid(), &["--kernel-trace"]);
    program.skip_output();
    for _ in 0..3 {
        program.wait_for_line("round ");
    }
    let trace = attachment.detach();
    program.send_line("");
    assert_eq!(driver.checksums(program.wait()), driver.check());
    let names = trace.kernels();
    let names: Vec<_> = names
        .keys()
        .filter(|it| !it.starts_with("__amd_"))
        .collect();
    assert_eq!(names, [&"add", &"matmul", &"softmax"]);
}
