//! What a trace holds. Each case runs launched and attached, and the program checks its own results.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use wavetap_devkit::{Toolchain, run};
use wavetap_trace::{AgentKind, Direction, Timing};

use crate::job::{self, Job, Mode, modes, program_source};
use crate::loaded::{counts, tally, timed};

pub const COUNT: &str = "count(unsigned int*)";
/// How far the runtime's conversion of GPU times may stray, when a sample of its clocks is interrupted.
const GPU_CLOCK_ERROR: u64 = 200_000;

#[test]
fn every_launch_is_a_named_timed_dispatch_of_its_call() {
    for mode in modes() {
        let mut job = Job::start(mode, &[]);
        let (pid, during) = (job.program.pid, job.run("launch 1000"));
        let trace = job.finish();

        trace.assert_complete();
        assert_eq!(trace.kernels(), counts([(COUNT, 1000)]));
        assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 1000)]));
        assert_eq!(
            tally(trace.dispatches.iter().map(|d| d.origin.correlation)).len(),
            1000
        );
        assert!(
            tally(trace.dispatches.iter().map(|d| d.id))
                .into_keys()
                .eq(1..=1000)
        );
        for dispatch in &trace.dispatches {
            let ran = timed(dispatch.timing);
            assert_eq!(
                (dispatch.origin.tid, dispatch.origin.stream, dispatch.queue),
                (pid, 1, 1)
            );
            assert!(ran.start < ran.end, "{dispatch:?}");
            assert!(
                ran.start + GPU_CLOCK_ERROR > dispatch.origin.submitted
                    && ran.end < during.end + GPU_CLOCK_ERROR,
                "{dispatch:?}"
            );
        }
        assert!(trace.stderr().contains("Recorded 1,000 kernel dispatches"));
        assert!(trace.stderr().contains("GPU times are simulated"));
    }
}

#[test]
fn call_times_lie_between_the_programs_own_readings_on_either_clock() {
    for (mode, clock) in modes().flat_map(|mode| [(mode, "auto"), (mode, "system")]) {
        let mut job = Job::start(mode, &["--hip-runtime-trace", "--clock", clock]);
        let spans: Vec<_> = (0..20).map(|_| job.run("calls 1")).collect();
        let trace = job.finish();
        let calls = trace.calls_of("hipGetDevice");
        assert_eq!(calls.len(), 20);
        let error = if clock == "system" { 0 } else { 20_000 };
        for (call, span) in calls.iter().zip(spans) {
            assert!(
                span.start <= call.start + error && call.end <= span.end + error,
                "{call:?} {span:?}"
            );
        }
    }
}

#[test]
fn a_dispatch_has_its_shape_and_the_resources_that_llvm_reports() {
    let toolchain = Toolchain::get();
    let object = toolchain.code_object(program_source("workload.hip"), toolchain.arch(), &[]);
    let notes = run(
        std::process::Command::new(toolchain.llvm_tool("llvm-readelf"))
            .arg("--notes")
            .arg(object),
    )
    .assert_success();
    let entry = notes
        .stdout
        .split("- .agpr_count")
        .find(|entry| entry.contains("shapes9resources"))
        .unwrap();
    let llvm = |key: &str| -> u32 {
        entry
            .lines()
            .find_map(|line| line.trim().strip_prefix(key))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    };

    for mode in modes() {
        let mut job = Job::start(mode, &["--kernel-trace"]);
        job.run("resources");
        let trace = job.finish();
        assert_eq!(
            trace.kernels(),
            counts([(
                "void shapes::resources<unsigned int, 100>(unsigned int*, int)",
                1
            )])
        );

        let dispatch = trace.dispatches[0];
        let process = dispatch.origin.process;
        assert_eq!(
            (dispatch.grid, dispatch.workgroup),
            ([40, 12, 4], [8, 4, 2])
        );
        assert_eq!(dispatch.lds, llvm(".group_segment_fixed_size:") + 1024);
        assert_eq!(dispatch.scratch, llvm(".private_segment_fixed_size:"));
        assert!(dispatch.scratch >= 160);
        assert_eq!(dispatch.origin.stream, 0);
        assert_eq!(
            trace
                .definitions
                .function_name(dispatch.origin.function.unwrap()),
            "hipLaunchKernel"
        );

        let kernel = trace.definitions.kernel(process, dispatch.kernel).unwrap();
        assert_eq!(
            (kernel.static_lds, kernel.static_scratch),
            (llvm(".group_segment_fixed_size:"), dispatch.scratch)
        );
        assert_eq!(
            kernel.vector_registers,
            llvm(".vgpr_count:").next_multiple_of(4)
        );
        assert_eq!(
            kernel.vector_registers + kernel.accumulation_registers,
            llvm(".vgpr_count:").next_multiple_of(8)
        );
        assert_eq!(
            kernel.scalar_registers,
            llvm(".sgpr_count:").next_multiple_of(16)
        );

        let agent = trace.definitions.agent(process, dispatch.agent).unwrap();
        assert_eq!(
            (agent.kind, &*agent.name, agent.simulated),
            (AgentKind::Gpu, toolchain.arch(), true)
        );
        assert_eq!(
            agent.properties["cu_count"] * 4,
            agent.properties["simd_count"]
        );
    }
}

#[test]
fn threads_that_share_queues_keep_their_own_kernels_and_streams() {
    for mode in modes() {
        let mut job = Job::start(mode, &[]);
        job.run("launch-on-threads 8 500");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 4000)]));
        let lanes = tally(
            trace
                .dispatches
                .iter()
                .map(|d| (d.origin.tid, d.origin.stream)),
        );
        assert_eq!(lanes.values().collect::<Vec<_>>(), [&500; 8]);
        assert_eq!(tally(lanes.keys().map(|&(_, stream)| stream)).len(), 8);
    }
}

#[test]
fn a_stream_that_reuses_a_handle_is_a_new_stream() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--kernel-trace"]);
        job.run("launch-on-new-streams 20");
        assert!(
            job.finish()
                .dispatches
                .iter()
                .map(|d| d.origin.stream)
                .eq(1..=20)
        );
    }
}

#[test]
fn more_launches_than_a_queue_holds_are_all_timed() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--kernel-trace", "--when-full", "wait"]);
        job.run("launch 40000");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(trace.kernels(), counts([(COUNT, 40000)]));
    }
}

#[test]
fn each_node_of_a_replayed_graph_is_a_dispatch_of_that_replay() {
    for mode in modes() {
        let mut job = Job::start(mode, &[]);
        job.run("capture 64");
        job.run("replay 8");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(trace.kernels(), counts([(COUNT, 512)]));
        assert_eq!(trace.launchers(), counts([("hipGraphLaunch", 512)]));
        assert_eq!(
            tally(trace.dispatches.iter().map(|d| d.origin.correlation))
                .values()
                .collect::<Vec<_>>(),
            [&64; 8]
        );
    }
}

#[test]
fn copies_have_direction_bytes_stream_and_call() {
    for mode in modes() {
        let mut job = Job::start(mode, &[]);
        // HIP has fewer signals than this, so it reuses them.
        job.run("copy 100000 150");
        let trace = job.finish();
        trace.assert_complete();
        let copies = tally(trace.copies.iter().map(|c| {
            (
                c.direction,
                c.source.0,
                c.destination.0,
                c.bytes,
                c.origin.stream,
            )
        }));
        let expected = [
            ((Direction::HostToDevice, 0, 1, 100_000, 1), 150),
            ((Direction::DeviceToHost, 1, 0, 100_000, 1), 150),
        ];
        assert_eq!(copies, expected.into());
        let mut callers = trace.callers(trace.copies.iter().map(|copy| &copy.origin));
        callers.sort_by_key(|call| call.correlation);
        assert_eq!(callers, trace.calls_of("hipMemcpyAsync"));
    }
}

#[test]
fn each_option_records_its_own_sources_and_no_other() {
    let cases: [(&[&str], &[&str], usize, usize); 6] = [
        (&[], &["hip-runtime"], 3, 2),
        (&["--kernel-trace"], &[], 3, 0),
        (&["--memory-copy-trace"], &[], 0, 2),
        (&["--hip-trace"], &["hip-compiler", "hip-runtime"], 0, 0),
        (&["--hsa-trace"], &["hsa-amd", "hsa-core"], 0, 0),
        (
            &["--sys-trace", "--hsa-amd-trace", "false"],
            &["hip-compiler", "hip-runtime", "hsa-core"],
            3,
            2,
        ),
    ];
    for (mode, (options, domains, dispatches, copies)) in
        modes().flat_map(|mode| cases.map(|case| (mode, case)))
    {
        let mut job = Job::start(mode, options);
        job.run("launch 3");
        job.run("copy 65536 1");
        let trace = job.finish();
        assert_eq!(
            (
                &*trace.domains(),
                trace.dispatches.len(),
                trace.copies.len()
            ),
            (domains, dispatches, copies),
            "{options:?}"
        );
    }
}

#[test]
fn hsa_calls_nest_inside_the_hip_call_that_made_them() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--sys-trace"]);
        job.run("launch 50");
        let trace = job.finish();
        assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 50)]));
        assert_eq!(trace.calls_of("__hipPushCallConfiguration").len(), 50);
        let reservations = trace.calls_of("hsa_queue_add_write_index_screlease");
        for launch in trace.calls_of("hipLaunchKernel") {
            let inner: Vec<_> = reservations
                .iter()
                .filter(|call| call.ancestor == launch.correlation)
                .collect();
            assert!(!inner.is_empty(), "{launch:?} reserved no slot");
            assert!(inner.iter().all(|call| call.tid == launch.tid
                && launch.start <= call.start
                && call.end <= launch.end));
        }
        // The agent makes these for every dispatch. They are not the program's.
        assert_eq!(
            trace
                .calls_of("hsa_amd_profiling_convert_tick_to_system_domain")
                .len(),
            0
        );
    }
}

#[test]
fn threads_that_outrun_the_recorder_wait_and_lose_nothing() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--hip-runtime-trace", "--when-full=wait"]);
        job.run("calls-on-threads 3 150000");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(
            tally(trace.calls_of("hipGetDevice").iter().map(|call| call.tid))
                .values()
                .collect::<Vec<_>>(),
            [&150_000; 3]
        );
    }
}

#[test]
fn what_a_full_ring_drops_is_counted_exactly() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--when-full=drop"]);
        job.run("launch 1");
        let recorder = job.recorder();
        job::signal(recorder, Signal::SIGSTOP);
        job::until("wavetap has stopped", || job::state(recorder) == 'T');
        job.run("calls 6000000");
        job.run("launch 10");
        // The program makes no further call, which might or might not find room.
        job.program.child.send_line("die");
        job::signal(recorder, Signal::SIGCONT);
        let (_, trace) = job.ended();

        // The launches add 10 calls, and the wait for them one more.
        let recorded = trace.calls_of("hipGetDevice").len() as u64;
        assert_eq!(
            trace.lost,
            counts([("calls", 6_000_011 - recorded), ("dispatches", 10)])
        );
        assert!((261_000..=262_144).contains(&recorded), "{recorded}");
        assert!(trace.stderr().contains("Lost records: 10 dispatches"));
    }
}

#[test]
fn thousands_of_short_threads_take_turns_at_the_rings() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--hip-runtime-trace"]);
        job.run("calls-on-short-threads 2500 2");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(trace.calls_of("hipGetDevice").len(), 5000);
    }
}

#[test]
fn kernels_that_were_waited_for_survive_sigkill() {
    for mode in modes() {
        let (status, trace) = Job::start(mode, &[]).end_with("launch-and-die 200");
        assert_eq!(status.signal(), Some(libc::SIGKILL));
        trace.assert_complete();
        assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 200)]));
    }
}

#[test]
fn kernels_that_nobody_waited_for_are_still_in_the_trace() {
    for mode in modes() {
        let (status, trace) = Job::start(mode, &[]).end_with("launch-and-leave 400");
        assert!(status.success());
        assert_eq!(
            (trace.kernels(), trace.lost.len()),
            (counts([(COUNT, 400)]), 0)
        );
        assert!(
            trace
                .dispatches
                .iter()
                .all(|dispatch| dispatch.timing != Timing::Untimed)
        );
    }
}

#[test]
fn a_kernel_that_never_ends_is_reported_as_unfinished() {
    for mode in modes() {
        let mut job = Job::start(mode, &[]);
        job.run("spin");
        let (_, trace) = job.end_with("die");
        assert_eq!(
            trace.kernels(),
            counts([("spin(unsigned int volatile*)", 1)])
        );
        assert_eq!(trace.dispatches[0].timing, Timing::Unfinished);
        assert!(trace.stderr().contains("Unfinished: 1 kernel dispatch"));
    }
}

#[test]
fn the_calls_that_a_hung_program_is_in_are_reported_as_unfinished() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--sys-trace"]);
        job.run("spin");
        let pid = job.program.pid;
        let proc =
            |file| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/{file}")).unwrap();
        let ticks = || {
            proc("stat")
                .split(' ')
                .skip(13)
                .take(2)
                .map(|ticks| ticks.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        let before = ticks();
        job.program.child.send_line("launch 0");
        // The runtime either spins or sleeps in the driver.
        job::until("the program waits for the GPU", || {
            ticks() > before + 10 || proc("syscall").starts_with(&format!("{} ", libc::SYS_futex))
        });
        job::signal(pid, Signal::SIGKILL);
        let (_, trace) = job.ended();
        let unfinished: Vec<_> = trace
            .calls
            .iter()
            .filter(|call| call.unfinished && call.tid == pid && call.ancestor == 0)
            .collect();
        assert_eq!(unfinished, trace.calls_of("hipStreamSynchronize"));
        assert_eq!(unfinished.len(), 1);
    }
}

#[test]
fn a_raw_hsa_producer_may_move_the_write_index_in_any_way() {
    let program = Toolchain::get().hsa_program(program_source("raw_queue.c"), &[]);
    for mode in modes() {
        let mut job = Job::of(&program, mode, &["--kernel-trace", "--hsa-core-trace"]);
        for way in [
            "add 100",
            "store 100",
            "cas 100",
            "add-after 100",
            "batch 200",
            "no-doorbell 1",
        ] {
            job.run(way);
        }
        let trace = job.finish();
        assert_eq!(
            trace
                .calls_of("hsa_queue_cas_write_index_scacq_screl")
                .len(),
            200
        );
        // A gate would hang some of these, so an attach lets them by and says so.
        match mode {
            Mode::Launched => assert_eq!(trace.lost, counts([])),
            Mode::Attached => assert_eq!(trace.lost, counts([("queue packets", 601)])),
        }
    }
}

#[test]
fn a_runtime_that_is_shut_down_and_started_again_is_traced_again() {
    let program = Toolchain::get().hsa_program(program_source("raw_queue.c"), &[]);
    let mut job = Job::of(
        &program,
        Mode::Launched,
        &["--kernel-trace", "--hsa-core-trace"],
    );
    for command in ["store 5", "restart 0", "store 7"] {
        job.run(command);
    }
    let trace = job.finish();
    assert_eq!(
        trace
            .calls_of("hsa_queue_store_write_index_screlease")
            .len(),
        12
    );
    assert_eq!(
        (
            trace.calls_of("hsa_queue_create").len(),
            trace.definitions.agents().count()
        ),
        (2, 2)
    );
}
