//! The program that the doctor records: wavetap itself, under another name.
//!
//! It says `ready HIP-VERSION GPU...`. For each line of its input it then runs a round of kernels on
//! every GPU, checks their results, and says `done START END` by the boot clock.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};

use super::hsa::{Library, Loaded};

/// By this name the agent knows that the program writes its packets where it is told to.
pub const NAME: &str = "wavetap-self-test";
pub const KERNEL: &str = "wavetap_self_test";
/// In a round, on each GPU.
pub const DISPATCHES: usize = 32;
pub const ITEMS: usize = 128;
/// Every other dispatch loops so many times, and the rest once.
pub const STEPS: u32 = 4000;

/// Made by `cargo xtask codegen self-test`: zstd over entries of a name, a NUL, a length and bytes.
const CODE_OBJECTS: &[u8] = include_bytes!("kernels.zst");

/// Its one argument is the path of the HSA runtime.
pub fn run_if_named(words: &[OsString]) -> Option<ExitCode> {
    let [name, runtime] = words else { return None };
    let outcome = Path::new(name)
        .ends_with(NAME)
        .then(|| run(runtime.as_ref()))?;
    Some(outcome.map_or_else(
        |error| {
            crate::say(&format!("{error:#}\n"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn run(runtime: &Path) -> Result<()> {
    allow_attaching();
    let hsa = Library::open(runtime)?;
    let names = (5..=9)
        .rev()
        .map(|major| runtime.with_file_name(format!("libamdhip64.so.{major}")));
    let hip = names
        .filter(|path| path.exists())
        .find_map(|path| Library::open(&path).ok());
    let version = hip.and_then(|hip| hip.hip_version().ok()).unwrap_or(0);
    let gpus = hsa.gpus()?;
    ensure!(!gpus.is_empty(), "the runtime finds no GPU");
    let names = Vec::from_iter(gpus.iter().map(|(_, name)| &**name));
    println!("ready {version} {}", names.join(" "));

    let (mut loaded, mut expected) = (Vec::new(), [0_u32; ITEMS]);
    for (round, _) in (0..).zip(io::stdin().lines()) {
        for (agent, name) in &gpus[loaded.len()..] {
            let (code, symbol) = (code_object(name)?, c"wavetap_self_test.kd");
            loaded.push(Loaded::new(hsa, *agent, code, symbol, ITEMS, DISPATCHES)?);
        }
        let launch = |number: u32| [round << 16 | number << 8, [1, STEPS][number as usize % 2]];
        let launches = Vec::from_iter((0..DISPATCHES as u32).map(launch));
        let start = now()?;
        loaded.iter().try_for_each(|gpu| gpu.run(&launches))?;
        let end = now()?;
        for &[seed, steps] in &launches {
            for (item, sum) in (0_u32..).zip(&mut expected) {
                let step = |value: u32, _| {
                    (value ^ value >> 13)
                        .wrapping_mul(1664525)
                        .wrapping_add(1013904223)
                };
                *sum = sum.wrapping_add((0..steps).fold(item ^ seed, step));
            }
        }
        for (index, gpu) in loaded.iter().enumerate() {
            let sums = gpu.buffer.iter().map(|sum| sum.load(Relaxed));
            ensure!(sums.eq(expected), "GPU {index} computed wrong results");
        }
        println!("done {start} {end}");
    }
    Ok(())
}

fn now() -> Result<u128> {
    Ok(std::time::Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?).as_nanos())
}

/// Under Yama's usual setting, this lets the doctor's other child attach.
#[allow(unsafe_code)]
fn allow_attaching() {
    // SAFETY: the call takes only numbers. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
}

fn code_object(architecture: &str) -> Result<Vec<u8>> {
    let entries = zstd::decode_all(CODE_OBJECTS)?;
    let mut rest = &entries[..];
    let mut next = || {
        let name = rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?;
        let length = u32::from_le_bytes(rest.split_off(..5)?[1..].try_into().ok()?);
        Some((name, rest.split_off(..length as usize)?))
    };
    let found = std::iter::from_fn(&mut next).find(|(name, _)| *name == architecture.as_bytes());
    let (_, code) =
        found.with_context(|| format!("the self-test has no kernel for {architecture}"))?;
    Ok(code.into())
}
