use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use wavetap_devkit::{python_env, run, target_dir};

use super::calls::{Role, plain_name};
use super::cupti::candidates;
use super::leaving::Moments;
use super::records::{CONSTANTS, FIELDS, KNOWN_VERSIONS};

/// Compiles the layouts against the headers in each of these wheels.
fn check_layouts(releases: &[&str]) {
    let cuda = python_env(&["nvidia-cuda-runtime==13.5.76", "nvidia-cuda-crt==13.5.79"]);
    let cuda = cuda.packages().join("nvidia/cu13/include");
    for release in releases {
        let (wheel, folder) = match release.starts_with("12") {
            true => ("nvidia-cuda-cupti-cu12", "nvidia/cuda_cupti/include"),
            false => ("nvidia-cuda-cupti", "nvidia/cu13/include"),
        };
        let headers = python_env(&[&format!("{wheel}=={release}")])
            .packages()
            .join(folder);
        let activity = std::fs::read_to_string(headers.join("cupti_activity.h")).unwrap();

        let mut source =
            "#include <stddef.h>\n#include <cupti_activity.h>\n#include <cupti_version.h>\n"
                .to_owned();
        let mut require =
            |what: String| writeln!(source, "_Static_assert({what}, \"{what}\");").unwrap();
        for &(family, field, offset, size) in FIELDS {
            // A release fills in the newest of a record's versions.
            let versions = (2..50).rev().map(|version| format!("{family}{version}"));
            let mut versions = versions.filter(|name| activity.contains(&format!("}} {name};")));
            let name = versions.next().unwrap_or(family.into());
            require(format!(
                "offsetof({name}, {field}) == {offset} && sizeof((({name} *)0)->{field}) == {size}"
            ));
        }
        for (name, value) in CONSTANTS {
            require(format!("{name} == {value}"));
        }
        let known = KNOWN_VERSIONS.map(|known| {
            format!(
                "CUPTI_API_VERSION >= {} && CUPTI_API_VERSION <= {}",
                known.start(),
                known.end()
            )
        });
        require(known.join(" || "));

        let file = target_dir().join(format!("cupti-{release}-{}.c", std::process::id()));
        std::fs::write(&file, source).unwrap();
        let mut compile = Command::new("cc");
        compile
            .args(["-fsyntax-only", "-w", "-I"])
            .arg(headers)
            .arg("-I")
            .arg(&cuda);
        run(compile.arg(&file)).assert_success();
        std::fs::remove_file(file).unwrap();
    }
}

#[test]
fn layouts_are_those_of_the_oldest_and_newest_known_headers() {
    check_layouts(&["12.0.146", "13.5.76"]);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_layouts_are_those_of_every_release_between() {
    check_layouts(&[
        "12.1.105", "12.2.142", "12.3.101", "12.4.127", "12.5.82", "12.6.80", "12.8.90", "12.9.79",
        "13.0.85", "13.1.115", "13.2.86", "13.3.75", "13.4.92",
    ]);
}

#[test]
fn functions_are_known_by_their_plain_names() {
    for (given, name, role) in [
        (
            "cudaLaunchKernel_ptsz_v7000",
            "cudaLaunchKernel",
            Role::Kernel,
        ),
        ("cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoD", Role::Copy),
        ("cudaGraphLaunch_v10000", "cudaGraphLaunch", Role::Graph),
        (
            "cudaGraphAddMemcpyNode_v10000",
            "cudaGraphAddMemcpyNode",
            Role::Plain,
        ),
        ("cuLaunchHostFunc", "cuLaunchHostFunc", Role::Plain),
        ("cuMemAlloc_v2", "cuMemAlloc", Role::Memory),
        (
            "cuStreamBeginCaptureToGraph",
            "cuStreamBeginCaptureToGraph",
            Role::BeginCapture,
        ),
        (
            "cudaEventSynchronize_v3020",
            "cudaEventSynchronize",
            Role::Wait,
        ),
    ] {
        assert_eq!((plain_name(given), Role::of(name)), (name, role));
    }
}

#[test]
fn cupti_is_sought_in_the_process_and_then_by_its_cuda_version() {
    let triton = "/env/site-packages/triton/backends/nvidia/lib/cupti/libcupti.so.12";
    let wheel = "/env/site-packages/nvidia/cu13/lib/libcupti.so.13";
    let runtime = "/env/site-packages/nvidia/cu13/lib/libcudart.so.13";
    let search = |files: &[&str]| {
        let files = Vec::from_iter(files.iter().map(Path::new));
        let paths = candidates(&files, [].into_iter(), 13).1;
        Vec::from_iter(paths.iter().map(|path| path.to_str().unwrap().to_owned()))
    };
    assert_eq!(search(&[triton, runtime, wheel])[..2], [wheel, triton]);
    assert_eq!(search(&[runtime])[0], wheel);

    let older = search(&["/env/site-packages/nvidia/cuda_runtime/lib/libcudart.so.12"]);
    assert!(older.iter().all(|path| path.ends_with("libcupti.so.12")));
    assert!(older.iter().any(|path| path == triton));

    let unknown = search(&["/env/site-packages/cupy/core.so"]);
    let place = |path| unknown.iter().position(|found| found == path).unwrap();
    assert!(place(wheel) < place(triton));
}

#[test]
fn only_the_one_thread_that_launches_graphs_may_finalize() {
    const SECOND: u64 = 1_000_000_000;
    let moments = Moments::default();
    let safe = |now| [1, 2].map(|thread| moments.is_safe(thread, now));
    assert_eq!(safe(1), [true, true]);
    moments.launched_graph(1, 10);
    assert_eq!((safe(11), safe(10 + SECOND)), ([true, false], [true, true]));
    moments.launched_graph(2, 20);
    assert_eq!(
        (safe(21), safe(10 + SECOND)),
        ([false, false], [false, true])
    );

    moments.enter(Role::BeginCapture, true);
    assert_eq!(safe(9 * SECOND), [false, false]);
    moments.exit(Role::BeginCapture, true, || false);
    assert_eq!(safe(9 * SECOND), [true, true]);
    moments.enter(Role::Graph, true);
    assert_eq!(safe(9 * SECOND), [false, false]);
}
