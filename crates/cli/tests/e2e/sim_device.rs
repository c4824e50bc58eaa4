//! What kernels get from the runtime and the driver, on each kind of virtual GPU.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use wavetap_devkit::{Child, Version, run};
use wavetap_trace::MemoryOperation::{VirtualAllocate, VirtualFree};

use crate::hsa::allocations;
use crate::job::{Out, program_source, recent_toolchain, sim_on};
use crate::sim::{fault_report, run_logged};

const ARCHS: [&str; 3] = ["gfx90a", "gfx942", "gfx950"];

fn case(arch: &str, name: &str) -> Command {
    let program =
        recent_toolchain(arch).hip_program(program_source("sim_device.hip"), &[arch], &[]);
    let mut command = sim_on(arch, program);
    command.arg(name);
    command
}

/// The program and the GPU must both count `kernels`. Returns what else the program printed.
#[track_caller]
fn passes(arch: &str, name: &str, kernels: usize) -> String {
    let (finished, counts) = run_logged(&mut case(arch, name));
    assert_eq!(counts.values().sum::<usize>(), kernels, "{counts:?}");
    let last = format!("PASS: launched {kernels} kernels\n");
    finished.stdout.strip_suffix(&last).unwrap().to_owned()
}

#[test]
fn more_waves_can_print_than_fit_on_the_gpu() {
    let line = |id: i64| {
        format!(
            "item {id:04} {:.2} {}",
            id as f64 / 4.0,
            id * 10_i64.pow(10)
        )
    };
    let expected: Vec<_> = (0..150 * 64).step_by(50).map(line).collect();
    for arch in ARCHS {
        let output = passes(arch, "many_printfs", 1);
        let mut lines: Vec<_> = output.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, expected);
    }
}

#[test]
fn a_failed_assertion_is_printed_and_stops_the_gpu() {
    for arch in ARCHS {
        let finished = run(case(arch, "assertions"));
        assert_eq!(finished.stdout, "the first holds\n");
        let message =
            "Device-side assertion `blockIdx.x * blockDim.x + threadIdx.x != culprit' failed";
        assert_eq!(finished.stderr.matches(message).count(), 1);
        let report = fault_report(&finished);
        assert!(report.starts_with("in kernel insist(unsigned int): trap 2: the kernel aborted"));
        assert!(report.contains("in wave 0 of workgroup (2, 0, 0)"));
    }
}

#[test]
fn kernels_allocate_and_free() {
    for arch in ARCHS {
        passes(arch, "device_malloc", 4);
    }
}

#[test]
fn the_workgroups_of_a_cooperative_launch_wait_for_each_other() {
    for arch in ARCHS {
        passes(arch, "grid_sync", 3);
    }
    let finished = run(case("gfx90a", "grid_sync_in_a_plain_launch"));
    let report = fault_report(&finished);
    assert!(report.contains("not launched as a cooperative kernel\n"));
    assert!(report.contains("): ds_gws_barrier v"));
}

#[test]
fn buffers_are_mapped_moved_pooled_and_counted() {
    for arch in ["gfx942", "gfx950"] {
        passes(arch, "virtual_memory", 1);
        passes(arch, "pooled_and_managed_memory", 4);
        let finished = run(case(arch, "unmapped_virtual_memory"));
        assert!(fault_report(&finished).starts_with("in kernel number(int*, int): write at 0x"));
    }
}

#[test]
fn a_trace_pairs_each_buffers_creation_with_its_release() {
    let (out, program) = (Out::new(), case("gfx950", "virtual_memory"));
    let mut record = out.command("record", &["--memory-allocation-trace"]);
    record.arg("--").arg(program.get_program());
    let _log = run(record.args(program.get_args())).assert_success();
    let trace = out.load();
    let sized = |operation| {
        let all = allocations(&trace).filter(move |it| it.operation == operation);
        all.map(|it| (it.bytes, it.address)).collect::<Vec<_>>()
    };
    let (created, released) = (sized(VirtualAllocate), sized(VirtualFree));
    let bytes: Vec<_> = created.iter().map(|&(bytes, _)| bytes).collect();
    assert_eq!(bytes, [2 << 20, 2 << 20, 10 << 30, 10 << 30, 10 << 30]);
    assert_eq!(released, created[2..]);
}

#[test]
fn gfx950_has_160_kib_of_lds_and_the_others_64() {
    for (arch, kib) in [("gfx942", 64), ("gfx950", 160)] {
        assert_eq!(passes(arch, "all_of_lds", 1), format!("{arch} {kib}\n"));
    }
}

#[test]
fn preloaded_arguments_reach_a_kernel() {
    let (source, arch) = ("examples/vector_add.hip", "gfx942");
    let flags = ["-mllvm", "-amdgpu-kernarg-preload-count=4"];
    let toolchain = recent_toolchain(arch);
    let mut objdump = Command::new(toolchain.llvm_tool("llvm-objdump"));
    objdump.args(["-D", "-j", ".rodata"]);
    let descriptor = run(objdump.arg(toolchain.code_object(source, arch, &flags))).stdout;
    // The four arguments take 7 words. LLVM 22 adds the hidden one that the kernel reads.
    let words = if toolchain.version() < Version(7, 0) {
        7
    } else {
        12
    };
    let line = format!(".amdhsa_user_sgpr_kernarg_preload_length {words}\n");
    assert!(descriptor.contains(&line), "{descriptor}");

    let program = toolchain.hip_program(source, &[arch], &flags);
    let (finished, _) = run_logged(sim_on(arch, program).arg("2"));
    assert_eq!(finished.stdout, "PASS: launched 2 kernels\n");
}

/// The wake-ups and the processor time of the threads that the program did not name: the GPU's.
fn gpu_usage(pid: u32) -> (u64, Duration) {
    let (mut wake_ups, mut busy, mut names) = (0, 0, BTreeSet::new());
    for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let read = |file| fs::read_to_string(thread.path().join(file)).unwrap();
        if read("comm") != "sim_device\n" {
            let counters = read("schedstat");
            let counters = counters.split_whitespace().map(|it| it.parse().unwrap());
            let counters: Vec<u64> = counters.collect();
            (busy, wake_ups) = (busy + counters[0], wake_ups + counters[2]);
            names.insert(read("comm"));
        }
    }
    assert!(names.contains("virtual-gpu-0\n"), "{names:?}");
    (wake_ups, Duration::from_nanos(busy))
}

/// HIP's thread for `printf` keeps asking the driver for events meanwhile.
#[test]
fn an_idle_gpu_wakes_twice_in_16_ms_at_most() {
    let mut program = Child::spawn(case("gfx942", "idle"));
    program.wait_for_line("idle");
    // The engine's sleeps reach their full length after 128 ms.
    crate::job::until("the GPU is quiet for half a second", || {
        let (start, before) = (Instant::now(), gpu_usage(program.pid()));
        thread::sleep(Duration::from_millis(500));
        let (after, elapsed) = (gpu_usage(program.pid()), start.elapsed());
        let (wake_ups, busy) = (after.0 - before.0, after.1 - before.1);
        println!("{wake_ups} wake-ups and {busy:?} of work in {elapsed:?}");
        // A thread that spins has few wake-ups too.
        wake_ups <= 2 * elapsed.as_millis() as u64 / 16 + 16 && busy < elapsed / 20
    });
    program.send_line("");
    program.wait().assert_success();
}
