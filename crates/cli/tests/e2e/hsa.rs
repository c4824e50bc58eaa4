//! HSA's allocations, scratch, code objects and lesser tables, in a program that has no HIP.

use std::path::PathBuf;
use std::process::Command;

use wavetap_devkit::{Toolchain, Version, run};
use wavetap_trace::MemoryOperation::*;
use wavetap_trace::{AgentKind, Allocation, Direction, Record};

use crate::hip::{self, on_machine, values_of};
use crate::job::{Attachment, Job, Mode, Program, can_attach, modes, program_source, sim};
use crate::loaded::{Loaded, counts, timed};

pub fn program() -> PathBuf {
    Toolchain::get().hsa_program(program_source("hsa_sources.c"), &[])
}

fn code_object() -> PathBuf {
    let toolchain = Toolchain::get();
    toolchain.code_object(
        program_source("add_with_scratch.hip"),
        toolchain.arch(),
        &[],
    )
}

fn is_rocm_5() -> bool {
    Toolchain::get().version() < Version(6, 0)
}

pub fn allocations(trace: &Loaded) -> impl Iterator<Item = &Allocation> {
    trace.others.iter().filter_map(|record| {
        if let Record::Allocation(allocation) = record {
            Some(allocation)
        } else {
            None
        }
    })
}

fn kind_of_agent(trace: &Loaded, allocation: &Allocation) -> Option<AgentKind> {
    Some(
        trace
            .definitions
            .agent(allocation.origin.process, allocation.agent?)?
            .kind,
    )
}

#[test]
fn allocations_and_frees_have_their_agent_size_and_address() {
    const BYTES: u64 = 2 << 20;
    let (gpu, cpu) = (Some(AgentKind::Gpu), Some(AgentKind::Cpu));
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--memory-allocation-trace"]);
        let addresses = job.run(&format!("allocate {BYTES}"));
        job.run("free");
        let expected = [Allocate, Free]
            .map(|operation| {
                [
                    (operation, gpu, BYTES, addresses.start),
                    (operation, cpu, 2 * BYTES, addresses.end),
                ]
            })
            .concat();
        let trace = job.finish();
        let found = allocations(&trace)
            .map(|a| (a.operation, kind_of_agent(&trace, a), a.bytes, a.address));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_free_of_memory_from_before_an_attach_has_no_size() {
    if !can_attach() {
        return;
    }
    let mut target = Program::start(sim(program()));
    let addresses = target.run("allocate 4096");
    let attachment = Attachment::to(target.pid, &["--memory-allocation-trace"]);
    target.run("free");
    let trace = attachment.detach();
    let found: Vec<_> = allocations(&trace)
        .map(|a| (a.operation, a.agent, a.bytes, a.address))
        .collect();
    assert_eq!(
        found,
        [addresses.start, addresses.end].map(|address| (Free, None, 0, address))
    );
    target.pass();
}

#[test]
fn an_allocation_belongs_to_the_hip_call_that_made_it() {
    for mode in modes() {
        let mut job = Job::of(&hip::program(), mode, &[]);
        let address = job.run("allocate 6291456").start;
        let trace = job.finish();
        let ours: Vec<_> = allocations(&trace)
            .filter(|a| a.address == address)
            .collect();
        let callers = trace.callers(ours.iter().map(|a| &a.origin));
        let names: Vec<_> = callers
            .iter()
            .map(|call| trace.definitions.function_name(call.function))
            .collect();
        assert_eq!(names, ["hipMalloc", "hipFree"]);
        assert_eq!([ours[0].bytes, ours[1].bytes], [6 << 20; 2]);
    }
}

#[test]
fn a_raw_programs_kernels_are_recorded_at_launch_and_counted_on_attach() {
    let object = code_object();
    let symbols =
        run(Command::new(Toolchain::get().llvm_tool("llvm-nm")).arg(&object)).assert_success();
    let offset_of = |suffix: &str| {
        u64::from_str_radix(
            &symbols
                .stdout
                .lines()
                .find(|line| line.ends_with(suffix))
                .unwrap()[..16],
            16,
        )
        .unwrap()
    };
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--kernel-trace"]);
        let address = job.run(&format!("dispatch 100 {}", object.display())).start;
        let trace = job.finish();

        let [loaded] = trace.definitions.code_objects().collect::<Vec<_>>()[..] else {
            panic!("one code object")
        };
        assert!(
            loaded.uri.starts_with("file://")
                && loaded
                    .uri
                    .contains(object.file_name().unwrap().to_str().unwrap()),
            "{loaded:?}"
        );
        assert_eq!(loaded.load_delta as u64 + offset_of(" add.kd"), address);
        assert!((loaded.load_base..loaded.load_base + loaded.load_size).contains(&address));
        if mode == Mode::Attached {
            assert_eq!(
                (trace.dispatches.len(), &trace.lost),
                (0, &counts([("queue packets", 100)]))
            );
            continue;
        }
        trace.assert_complete();
        assert_eq!(trace.kernels(), counts([("add", 100)]));
        let kernel = trace.definitions.kernels().next().unwrap();
        assert_eq!(
            (
                kernel.address,
                kernel.code_object,
                kernel.argument_alignment
            ),
            (address, loaded.id, 16)
        );
        assert_eq!(
            kernel.entry_offset,
            offset_of(" add") as i64 - offset_of(" add.kd") as i64
        );
    }
}

#[test]
fn scratch_is_recorded_where_the_runtime_reports_it() {
    for mode in modes() {
        // Scratch above this limit is taken back after each kernel.
        let environment = [("HSA_SCRATCH_SINGLE_LIMIT", "1")];
        let command = format!("dispatch 3 {}", code_object().display());
        let trace = on_machine(
            mode,
            1,
            &environment,
            &["--scratch-memory-trace"],
            &program(),
            |program| _ = program.run(&command),
        );
        let found: Vec<_> = allocations(&trace)
            .map(|a| (a.operation, kind_of_agent(&trace, a), a.queue, a.bytes))
            .collect();
        let is_noted = trace
            .notes
            .iter()
            .any(|note| note.starts_with("scratch memory is not recorded"));
        assert_eq!(is_noted, is_rocm_5());
        if is_rocm_5() {
            assert_eq!(found, []);
            continue;
        }
        // The later kernels need more than the first. The last one's scratch may go with its queue.
        let (gpu, small, large) = (Some(AgentKind::Gpu), found[0].3, found[2].3);
        assert!(160 * 64 <= small && small < large, "{found:?}");
        let expected = [small, large, large]
            .map(|bytes| {
                [
                    (ScratchAllocate, gpu, 1, bytes),
                    (ScratchFree, gpu, 1, bytes),
                ]
            })
            .concat();
        assert!(found == expected || found == expected[..5], "{found:?}");
        assert!(
            allocations(&trace).all(|a| a.flags == 1),
            "each is for one use"
        );
    }
}

#[test]
fn copies_and_fills_that_block_have_the_hosts_times() {
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--memory-copy-trace", "--hsa-trace"]);
        job.run("allocate 8192");
        job.run("copy 4000");
        let trace = job.finish();
        let found: Vec<_> = trace
            .copies
            .iter()
            .map(|copy| (copy.direction, copy.bytes, copy.dispatch))
            .collect();
        assert_eq!(
            found,
            [
                (Direction::Fill, 4000, 0),
                (Direction::DeviceToHost, 4000, 0)
            ]
        );
        for (copy, call) in trace
            .copies
            .iter()
            .zip(trace.callers(trace.copies.iter().map(|copy| &copy.origin)))
        {
            assert!(timed(copy.timing).end <= call.end);
        }
    }
}

#[test]
fn image_and_finalizer_calls_are_recorded_across_shut_downs() {
    for mode in modes() {
        let mut job = Job::of(
            &program(),
            mode,
            &[
                "--hsa-image-trace",
                "--hsa-finalizer-trace",
                "--call-arguments",
            ],
        );
        let statuses = job.run("extensions");
        // ROCm 5 gives an attached agent no notice of a restart.
        let steps: &[_] = if mode == Mode::Attached && is_rocm_5() {
            &["nest"]
        } else {
            &["nest", "restart"]
        };
        for step in steps {
            job.run(step);
            job.run("extensions");
        }
        let trace = job.finish();
        let values = |function, name: &str| {
            values_of(&trace, function)
                .iter()
                .map(|call| call[name].1[0])
                .collect::<Vec<_>>()
        };
        let rounds = 1 + steps.len();
        assert_eq!(
            values("hsa_ext_image_get_capability", "return"),
            vec![statuses.start; rounds]
        );
        assert_eq!(
            values("hsa_ext_program_destroy", "return"),
            vec![statuses.end; rounds]
        );
        assert_eq!(
            values("hsa_ext_program_destroy", "program"),
            vec![77; rounds]
        );
    }
}
