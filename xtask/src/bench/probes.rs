//! The instructions that `blocks` adds to real programs, and how the rewriter's time grows.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use wavetap_devkit::{
    Route, Toolchain, run as run_program, say, system_packages, system_program, triton,
    workspace_root,
};

use super::{Bench, Spread};

const EXAMPLES: [&str; 5] = ["vector_add", "matmul", "reduction", "histogram", "streams"];
const LIBRARIES: &str = "crates/cli/tests/programs/libraries";

/// A divergent `if` in a loop, of 16 instructions.
const PIECE: &str = "s_mov_b32 s3, 0\n1: v_cmp_gt_u32 vcc, s3, v0\ns_and_saveexec_b64 s[8:9], vcc\ns_cbranch_execz 2f
global_load_dword v2, v1, s[4:5]\ns_waitcnt vmcnt(0)\n.rept 6\nv_fma_f32 v3, v2, v2, v3\n.endr
2: s_or_b64 exec, exec, s[8:9]\ns_add_u32 s3, s3, 1\ns_cmp_lt_u32 s3, 9\ns_cbranch_scc1 1b";
const PIECES: [u32; 3] = [250, 1000, 4000];

struct Program {
    name: &'static str,
    arch: &'static str,
    words: Vec<OsString>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut ratios = Vec::new();
    let mut rows = String::new();
    for program in programs(folder.path())? {
        say(format_args!(
            "counting the instructions of {}",
            program.name
        ));
        let (guest, twin) = (
            executed(bench, &program, false)?,
            executed(bench, &program, true)?,
        );
        ensure!(
            guest.len() == twin.len() && !guest.is_empty(),
            "{} of the {} dispatches of {} were probed",
            twin.len(),
            guest.len(),
            program.name
        );
        let [guest, twin] = [guest, twin].map(|dispatches| dispatches.iter().sum::<u64>());
        let ratio = twin as f64 / guest as f64;
        rows += &format!(
            "{:24}{guest:>14}{twin:>14}{ratio:>8.3}\n",
            format!("{}, {}", program.name, program.arch)
        );
        ratios.push(ratio);
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!(
        "\nWave instructions, as the virtual GPU counts them\n{:24}{:>14}{:>14}{:>8}",
        "", "plain", "with blocks", "ratio"
    );
    println!(
        "{rows}{:52}{mean:>8.3}  goal: at most 1.25",
        "geometric mean"
    );
    growth(bench, folder.path())
}

fn programs(folder: &Path) -> Result<Vec<Program>> {
    system_packages(&["librocrand-dev", "librocprim-dev"]);
    let build = |toolchain: &Toolchain, arch, name, source: String, flags: &[&str]| Program {
        name,
        arch,
        words: vec![toolchain.hip_program(source, &[arch], flags).into()],
    };
    let library = |toolchain: &Toolchain, arch, name, flags: &[&str]| {
        build(
            toolchain,
            arch,
            name,
            format!("{LIBRARIES}/{name}.hip"),
            flags,
        )
    };
    let usual = Toolchain::get();
    let mut triton_program = library(Toolchain::for_arch("gfx942"), "gfx942", "triton", &[]);
    let answers = workspace_root().join(LIBRARIES).join("triton_answers.py");
    run_program(
        Command::new(triton::set_up().python())
            .arg(answers)
            .arg(folder),
    )
    .assert_success();
    triton_program
        .words
        .extend([triton::folder("gfx942").into(), folder.into()]);

    let mut programs = vec![
        library(
            &Toolchain::by_route(Route::Distribution)?,
            "gfx90a",
            "rocrand",
            &["-lrocrand"],
        ),
        library(usual, usual.arch(), "rocprim", &[]),
        triton_program,
    ];
    programs.extend(EXAMPLES.map(|name| {
        build(
            usual,
            usual.arch(),
            name,
            format!("examples/{name}.hip"),
            &[],
        )
    }));
    // One round each.
    programs
        .iter_mut()
        .for_each(|program| program.words.push("1".into()));
    Ok(programs)
}

/// The wave instructions of each dispatch of the program's own kernels, or else of their twins.
fn executed(bench: &Bench, program: &Program, is_probed: bool) -> Result<Vec<u64>> {
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("log");
    let mut command = Command::new(&bench.wavetap);
    command.args([
        "sim",
        "--gpu",
        program.arch,
        "--strict=deny",
        "--count-instructions",
        "--",
    ]);
    if is_probed {
        command.arg(&bench.wavetap).args([
            "record",
            "--probe",
            "blocks",
            "--kernel-exclude-regex",
            "^__amd_rocclr_",
            "-d",
        ]);
        command.arg(folder.path()).arg("--");
    }
    run_program(command.args(&program.words).env("WAVETAP_SIM_LOG", &log)).assert_success();
    let dispatch = |line: &str| {
        let (name, entries) = line.split_once("(counts) ")?.1.split_once(' ')?;
        // Only a twin's code lies before its descriptor.
        let is_wanted = match is_probed {
            true => entries.starts_with('-'),
            false => !name.starts_with("__amd_rocclr_") && name != "(unnamed)",
        };
        is_wanted.then(|| {
            entries
                .split(' ')
                .filter_map(|entry| entry.split(':').nth(1)?.parse::<u64>().ok())
                .sum()
        })
    };
    Ok(fs::read_to_string(log)?
        .lines()
        .filter_map(dispatch)
        .collect())
}

fn growth(bench: &Bench, folder: &Path) -> Result<()> {
    let seconds = |command: &mut Command| {
        let start = Instant::now();
        run_program(command).assert_success();
        start.elapsed().as_secs_f64()
    };
    println!(
        "\nRewriting one kernel with blocks: median (least to most) of {} rounds",
        bench.rounds
    );
    println!(
        "{:>14}{:>28}{:>28}",
        "instructions", "µs for each", "of llvm-objdump's time"
    );
    for pieces in PIECES {
        let file = kernel(folder, pieces)?;
        let mut wavetap = Command::new(&bench.wavetap);
        wavetap
            .arg("instrument")
            .arg(&file)
            .args(["--probe", "blocks", "-o"])
            .arg(folder.join("out"));
        let mut objdump = Command::new(system_program("llvm-objdump-22", "llvm-22"));
        objdump.arg("-d").arg(&file);
        let rounds = Vec::from_iter(
            (0..bench.rounds).map(|_| (seconds(&mut wavetap), seconds(&mut objdump))),
        );
        let each = Spread::of(
            rounds
                .iter()
                .map(|(own, _)| own * 1e6 / f64::from(16 * pieces)),
        );
        let ratio = Spread::of(rounds.iter().map(|(own, peer)| own / peer));
        println!("{:>14}{each:>28.2}{ratio:>28.2}", 16 * pieces);
    }
    Ok(())
}

fn kernel(folder: &Path, pieces: u32) -> Result<PathBuf> {
    let [source, object, linked] = ["long.s", "long.o", "long.hsaco"].map(|name| folder.join(name));
    let text = format!(
        ".text\n.p2align 8\n.protected long\n.globl long\n.type long,@function\nlong:\n.rept {pieces}\n{PIECE}\n.endr\ns_endpgm
.rodata\n.p2align 6\n.amdhsa_kernel long\n.amdhsa_next_free_sgpr 10\n.amdhsa_next_free_vgpr 4\n.amdhsa_accum_offset 4
.amdhsa_user_sgpr_kernarg_segment_ptr 1\n.end_amdhsa_kernel\n.amdgpu_metadata\n---\namdhsa.version: [1, 2]
amdhsa.kernels: [{{.name: long, .symbol: long.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8, .wavefront_size: 64, \
.group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .sgpr_count: 10, .vgpr_count: 4, .max_flat_workgroup_size: 256}}]
...\n.end_amdgpu_metadata\n"
    );
    fs::write(&source, text)?;
    let mut assembler = Command::new(system_program("llvm-mc-22", "llvm-22"));
    assembler.args([
        "-triple=amdgcn-amd-amdhsa",
        "-mcpu=gfx942",
        "-filetype=obj",
        "-o",
    ]);
    run_program(assembler.arg(&object).arg(source)).assert_success();
    let mut linker = Command::new(system_program("ld.lld-22", "lld-22"));
    run_program(linker.arg("-shared").arg(object).arg("-o").arg(&linked)).assert_success();
    Ok(linked)
}
