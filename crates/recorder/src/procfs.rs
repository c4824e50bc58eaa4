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
pub fn read(process: impl std::fmt::Display, name: &str, limit: u64) -> String {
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

/// The numbered field of the process's `stat` file, as proc(5) counts them, from 3 on.
fn stat_field<T: std::str::FromStr>(stat: &str, number: usize) -> Option<T> {
    // The name before it is in parentheses, and may hold any character.
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(number - 3)?
        .parse()
        .ok()
}

fn parent(pid: u32) -> Option<u32> {
    stat_field(&read(pid, "stat", 4096), 4)
}

/// As `waitpid` would give it, if the process is dying or dead, and has not succeeded.
pub fn exit_status(pid: u32) -> Option<i32> {
    stat_field(&read(pid, "stat", 4096), 52).filter(|&status| status != 0)
}

/// A process, told apart from a later one with the same pid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub pid: u32,
    started: u64,
}

/// `None` once the process has exited. A zombie leader with other threads has not.
pub fn identify(pid: u32) -> Option<Identity> {
    let stat = read(pid, "stat", 4096);
    let exited = stat_field(&stat, 3) == Some('Z') && stat_field(&stat, 20) == Some(1_u32);
    stat_field(&stat, 22)
        .filter(|_| !exited)
        .map(|started| Identity { pid, started })
}

/// Each thread lists the children that it made. A kernel built without those lists is searched whole.
pub fn children(pid: u32) -> impl Iterator<Item = u32> {
    let mut children = Vec::new();
    if std::path::Path::new("/proc/thread-self/children").exists() {
        for thread in numbers(format!("/proc/{pid}/task")) {
            let list = read(pid, &format!("task/{thread}/children"), 1 << 20);
            children.extend(
                list.split_whitespace()
                    .filter_map(|child| child.parse::<u32>().ok()),
            );
        }
    } else {
        children.extend(numbers("/proc".into()).filter(|&other| parent(other) == Some(pid)));
    }
    children.into_iter()
}

/// The id that was last given to a process or thread, if the kernel tells.
pub fn last_pid() -> Option<u32> {
    read("sys/kernel", "ns_last_pid", 32).trim().parse().ok()
}

/// The entries of a folder whose names are numbers.
pub fn numbers(folder: String) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn has_thread(pid: u32, wanted: impl Fn(&str) -> bool) -> bool {
    let named = |thread| wanted(read(pid, &format!("task/{thread}/comm"), 64).trim_end());
    numbers(format!("/proc/{pid}/task")).any(named)
}

pub fn has_thread_named(pid: u32, name: &std::ffi::CStr) -> bool {
    has_thread(pid, |thread| thread.as_bytes() == name.to_bytes())
}

/// Whether it has loaded ROCm or started CUDA. A data loader's forked workers have CUDA's
/// libraries, but not the driver's threads.
pub fn has_runtime(pid: u32) -> bool {
    let maps = read(pid, "maps", 64 << 20);
    ["/libhsa-runtime64", "/libamdhip64"]
        .iter()
        .any(|name| maps.contains(name))
        || maps.contains("/libcuda.so") && has_thread(pid, |name| name.starts_with("cuda"))
}

/// As they are now, breadth first, and without this process.
pub fn descendants_with_runtime(pid: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&parent) = family.get(next) {
        let new: Vec<_> = children(parent)
            .filter(|child| *child != std::process::id() && !family.contains(child))
            .collect();
        family.extend(new);
        next += 1;
    }
    family
        .into_iter()
        .skip(1)
        .filter(|&pid| has_runtime(pid))
        .collect()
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
