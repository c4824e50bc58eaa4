//! What the kernel says about a traced process.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use wavetap_trace::{Process, ProcessKey};

/// A longer command line is cut, and variables beyond this much environment are not seen.
const COMMAND_LIMIT: u64 = 64 << 10;
const ENVIRONMENT_LIMIT: u64 = 4 << 20;
const VALUE_LIMIT: usize = 1024;

/// The only variables that a trace keeps. An environment can hold secrets, and traces are shared.
#[rustfmt::skip]
const KEPT_VARIABLES: &[&str] = &[
    "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "LOCAL_RANK", "RANK", "WORLD_SIZE",
    "MPI_LOCALNRANKS", "MPI_LOCALRANKID", "MPI_NRANKS", "MPI_RANK", "MPI_RANKID", "MPI_SIZE",
    "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
    "PBS_NODENUM", "PBS_O_TASKNUM", "PMI_RANK", "PMI_SIZE", "SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_PROCID",
];

/// Empty if the process has gone.
fn read(process: impl std::fmt::Display, name: &str, limit: u64) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(format!("/proc/{process}/{name}"))
        .and_then(|file| file.take(limit).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn describe(key: ProcessKey, pid: u32, start: u64) -> Process {
    let environment = read(pid, "environ", ENVIRONMENT_LIMIT);
    let kept = environment
        .split('\0')
        .filter_map(|entry| entry.split_once('='));
    let kept =
        kept.filter(|(name, value)| KEPT_VARIABLES.contains(name) && value.len() <= VALUE_LIMIT);
    Process {
        key,
        pid,
        parent_pid: parent(pid).unwrap_or(0),
        command: read(pid, "cmdline", COMMAND_LIMIT)
            .split_terminator('\0')
            .map(String::from)
            .collect(),
        environment: kept
            .map(|(name, value)| (name.into(), value.into()))
            .collect::<BTreeMap<_, _>>(),
        start,
    }
}

pub fn parent(pid: u32) -> Option<u32> {
    // The name before it is in parentheses, and may hold any character.
    read(pid, "stat", 4096)
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

pub fn is_descendant(pid: u32, ancestor: u32) -> bool {
    std::iter::successors(parent(pid), |&pid| parent(pid))
        .take(1024)
        .any(|pid| pid == ancestor)
}

/// How far the process's time namespace has moved `CLOCK_BOOTTIME`, in nanoseconds.
pub fn boot_time_offset(process: impl std::fmt::Display) -> i64 {
    let offset = |line: &str| {
        let mut fields = line
            .strip_prefix("boottime")?
            .split_whitespace()
            .map(str::parse::<i64>);
        fields
            .next()?
            .ok()?
            .checked_mul(1_000_000_000)?
            .checked_add(fields.next()?.ok()?)
    };
    read(process, "timens_offsets", 4096)
        .lines()
        .find_map(offset)
        .unwrap_or(0)
}
