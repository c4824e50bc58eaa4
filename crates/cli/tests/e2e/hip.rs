//! HIP's arguments, graphs, modules and devices.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetap_devkit::{Toolchain, run};
use wavetap_trace::{AgentKind, Record};

use crate::job::{
    Attachment, Job, Mode, Out, Program, hip_program, modes, program_source, wavetap,
};
use crate::loaded::{Loaded, counts, tally, timed};

pub fn program() -> PathBuf {
    hip_program(program_source("hip_sources.hip"))
}

/// Records `program` while `drive` gives it commands, on a virtual machine with that many GPUs.
pub fn on_machine(
    mode: Mode,
    gpus: u8,
    environment: &[(&str, &str)],
    options: &[&str],
    program: &Path,
    drive: impl FnOnce(&mut Program),
) -> Loaded {
    let mut command = wavetap();
    command.args([
        "sim",
        "--gpu",
        Toolchain::get().arch(),
        "--gpus",
        &gpus.to_string(),
        "--",
    ]);
    command.envs(environment.iter().copied());
    let out = Out::new();
    if mode == Mode::Launched {
        let record = out.command("record", options);
        command
            .arg(record.get_program())
            .args(record.get_args())
            .arg("--");
    }
    let mut program = Program::start(command.arg(program));
    let attachment = (mode == Mode::Attached).then(|| Attachment::to(program.pid, options));
    drive(&mut program);
    let attached = attachment.map(Attachment::detach);
    let log = program.pass();
    attached.unwrap_or_else(|| out.load().with_log(log))
}

/// A code object whose one kernel, declared by `declaration`, adds 1 to its argument. Gives its symbol too.
pub fn module(folder: &Out, declaration: &str, after: &str) -> (Vec<u8>, String) {
    let (toolchain, source) = (Toolchain::get(), folder.file(".hip"));
    fs::write(&source, format!("#include <hip/hip_runtime.h>\n{declaration}(unsigned* n) {{ atomicAdd(n, 1u); }}\n{after}\n")).unwrap();
    let object = toolchain.code_object(source, toolchain.arch(), &[]);
    let symbols = run(Command::new(toolchain.llvm_tool("llvm-nm"))
        .arg("-j")
        .arg(&object))
    .assert_success();
    let symbol = symbols
        .stdout
        .lines()
        .find_map(|line| line.strip_suffix(".kd"))
        .unwrap();
    (fs::read(object).unwrap(), symbol.to_owned())
}

pub fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = bytes.to_vec();
    for start in memchr::memmem::find_iter(bytes, old) {
        result[start..][..old.len()].copy_from_slice(new);
    }
    assert!(result != bytes);
    result
}

fn run_module(job: &mut Job, folder: &Out, object: &[u8], symbol: &[u8]) -> std::ops::Range<u64> {
    fs::write(folder.file(".co"), object).unwrap();
    fs::write(folder.file(".co.name"), symbol).unwrap();
    job.run(&format!("module 0 0 {}", folder.file(".co").display()))
}

/// For each call of `function`, each parameter's C type and values under its name.
pub fn values_of(trace: &Loaded, function: &str) -> Vec<BTreeMap<String, (String, Vec<u64>)>> {
    let calls = trace.others.iter().filter_map(|record| {
        let Record::CallWithValues(call, values) = record else {
            return None;
        };
        let definition = trace
            .definitions
            .function(call.function)
            .filter(|f| f.name == function)?;
        let mut rest = &values[..];
        let named = definition.parameters.iter().map(|parameter| {
            let own = rest.split_off(..parameter.count as usize).unwrap();
            (
                parameter.name.clone(),
                (parameter.c_type.clone(), own.to_vec()),
            )
        });
        let named = named.collect();
        assert_eq!(rest, [0; 0], "every value has a parameter");
        Some(named)
    });
    calls.collect()
}

#[test]
fn arguments_and_results_are_recorded_on_request() {
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--call-arguments"]);
        let answer = job.run("arguments");
        let (stream, event) = (answer.start, answer.end);
        let trace = job.finish();
        let typed = |c_type: &str, values: &[u64]| (c_type.to_owned(), values.to_vec());

        assert_eq!(
            values_of(&trace, "hipSetDevice"),
            [counts([
                ("deviceId", typed("int", &[-3_i64 as u64])),
                ("return", typed("hipError_t", &[101]))
            ])]
        );
        let [launch] = &values_of(&trace, "hipLaunchKernel")[..] else {
            panic!("one launch")
        };
        assert_eq!(launch["numBlocks"], typed("dim3", &[5, 3, 2]));
        assert_eq!(launch["dimBlocks"], typed("dim3", &[8, 1, 1]));
        assert_eq!(launch["sharedMemBytes"], typed("size_t", &[128]));
        assert_eq!(launch["stream"], typed("hipStream_t", &[stream]));
        let record = &values_of(&trace, "hipEventRecord")[0];
        assert_eq!(
            (record["event"].1[0], record["stream"].1[0]),
            (event, stream)
        );
        assert_eq!((trace.calls.len(), trace.dispatches.len()), (0, 1));
    }
}

#[test]
fn each_dispatch_of_a_graph_is_tied_to_its_launch_and_its_node() {
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &[]);
        job.run("graph 64 8");
        // Each is destroyed before the next is made, which lets HIP reuse its handle.
        (0..6).for_each(|_| _ = job.run("graph 3 1"));
        let trace = job.finish();

        trace.assert_complete();
        assert_eq!(trace.launchers(), counts([("hipGraphLaunch", 512 + 18)]));
        let launches = trace.calls_of("hipGraphLaunch");
        let shapes = [(1, 64); 8]
            .into_iter()
            .chain((2..8).map(|graph| (graph, 3)));
        let expected = launches
            .iter()
            .zip(shapes)
            .flat_map(|(launch, (graph, nodes))| {
                (1..=nodes).map(move |node| (launch.correlation, graph, node, node))
            });
        let found = trace.dispatches.iter().map(|d| {
            (
                d.origin.correlation,
                d.origin.graph,
                d.origin.node,
                d.workgroup[0],
            )
        });
        assert_eq!(tally(found), tally(expected));
    }
}

#[test]
fn kernels_with_huge_names_that_take_one_address_in_turn_keep_their_own_names() {
    let folder = Out::new();
    let numbers = (1000..2800)
        .map(|n| n.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    let (first, symbol) = module(
        &folder,
        "template <int...> __global__ void alpha",
        &format!("template __global__ void alpha<{numbers}>(unsigned*);"),
    );
    assert!(symbol.len() > 10 << 10);
    let modules = [
        (
            replaced(&first, b"alpha", b"omega"),
            symbol.replace("alpha", "omega"),
            "omega",
        ),
        (first, symbol, "alpha"),
    ];
    let reuses_the_address = |mode| {
        let mut job = Job::of(&program(), mode, &["--kernel-trace", "--clock=system"]);
        let periods = modules
            .each_ref()
            .map(|(object, symbol, _)| run_module(&mut job, &folder, object, symbol.as_bytes()));
        let trace = job.finish();

        trace.assert_complete();
        assert_eq!(trace.dispatches.len(), 2);
        let mut addresses = Vec::new();
        for ((dispatch, (_, symbol, name)), during) in
            trace.dispatches.iter().zip(&modules).zip(periods)
        {
            let process = dispatch.origin.process;
            let kernel = trace.definitions.kernel(process, dispatch.kernel).unwrap();
            assert_eq!(kernel.symbol, format!("{symbol}.kd"));
            assert_eq!(
                trace.definitions.kernel_name(process, kernel.id),
                format!("void {name}<{numbers}>(unsigned int*)")
            );
            addresses.push(kernel.address);

            let object = trace
                .definitions
                .code_objects()
                .find(|object| object.id == kernel.code_object)
                .unwrap();
            let unloads = trace.others.iter().filter_map(|record| match record {
                Record::Unload(unload) if unload.code_object == object.id => Some(unload.time),
                _ => None,
            });
            let [unloaded] = unloads.collect::<Vec<_>>()[..] else {
                panic!("one unload")
            };
            let times = [
                during.start,
                object.time,
                dispatch.origin.submitted,
                unloaded,
                trace.end.unwrap(),
            ];
            assert!(times.is_sorted(), "{times:?}");
            assert_eq!(object.agent, dispatch.agent);
        }
        addresses[0] == addresses[1]
    };
    for mode in modes() {
        // The runtime picks the address, and now and then picks another. Each try checks the rest.
        let reused = (0..5).any(|_| reuses_the_address(mode));
        assert!(reused, "the case needs the address to be reused");
    }
}

#[test]
fn a_kernel_name_with_hostile_bytes_survives_in_every_format() {
    const NAME: &[u8] = b"a\"b,c\nd\x1b[31m\xffz";
    let (folder, plain) = (Out::new(), "k".repeat(NAME.len()));
    let (object, _) = module(
        &folder,
        &format!("extern \"C\" __global__ void {plain}"),
        "",
    );
    let (object, expected) = (
        replaced(&object, plain.as_bytes(), NAME),
        String::from_utf8_lossy(NAME),
    );
    for mode in modes() {
        let files = Out::new();
        let mut job = Job::of(&program(), mode, &["--kernel-trace"]);
        run_module(&mut job, &folder, &object, NAME);
        let trace = job.finish_keeping(&files.file(".wavetap"));
        assert_eq!(trace.kernels(), counts([(&*expected, 1)]));
        assert!(!trace.stderr().contains('\x1b'));

        run(files
            .command("export", &["-f", "csv", "-f", "pftrace"])
            .arg(files.file(".wavetap")))
        .assert_success();
        let mut table = csv::Reader::from_path(files.file("_kernel_trace.csv")).unwrap();
        let column = table
            .headers()
            .unwrap()
            .iter()
            .position(|name| name == "Kernel_Name")
            .unwrap();
        let names: Vec<_> = table
            .records()
            .map(|row| row.unwrap()[column].to_owned())
            .collect();
        assert_eq!(names, [&*expected]);
        let timeline = fs::read(files.file("_results.pftrace")).unwrap();
        assert!(memchr::memmem::find(&timeline, expected.as_bytes()).is_some());
    }
}

#[test]
fn a_gpu_has_both_the_programs_number_and_the_drivers() {
    let environment = [
        ("ROCR_VISIBLE_DEVICES", "2,3"),
        ("HIP_VISIBLE_DEVICES", "1"),
    ];
    for mode in modes() {
        let trace = on_machine(
            mode,
            4,
            &environment,
            &["--kernel-trace"],
            &program(),
            |program| _ = program.run("arguments"),
        );
        let gpus = trace
            .definitions
            .agents()
            .filter(|agent| agent.kind == AgentKind::Gpu);
        let numbers = gpus.map(|gpu| {
            let device = trace
                .definitions
                .agent_label(gpu.process, gpu.id)
                .and_then(|label| label.device);
            (gpu.node, (device, gpu.id == trace.dispatches[0].agent))
        });
        // Node 0 is the CPU.
        assert_eq!(
            numbers.collect::<BTreeMap<_, _>>(),
            [(3, (None, false)), (4, (Some(0), true))].into()
        );
    }
}

#[test]
fn a_known_schedule_of_busy_and_idle_time_is_recorded() {
    const MILLISECOND: u64 = 1_000_000;
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--kernel-trace"]);
        let [first, _, second, _, third] =
            ["busy 30", "idle 40", "busy-graph 20", "idle 10", "busy 5"].map(|step| job.run(step));
        let trace = job.finish();

        let graphs: Vec<_> = trace.dispatches.iter().map(|d| d.origin.graph).collect();
        assert_eq!(graphs, [0, 1, 0]);
        // Each kernel runs for at least its time, and only within its step. So the pauses are idle.
        for (dispatch, (step, least)) in
            trace
                .dispatches
                .iter()
                .zip([(first, 30), (second, 20), (third, 5)])
        {
            let ran = timed(dispatch.timing);
            assert!(
                ran.end - ran.start + MILLISECOND / 4 >= least * MILLISECOND,
                "{ran:?}"
            );
            assert!(
                step.start < ran.start + MILLISECOND && ran.end < step.end + MILLISECOND,
                "{ran:?} {step:?}"
            );
        }
    }
}
