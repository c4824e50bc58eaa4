//! Which processes use a GPU, and how much memory they hold, without touching them.

use std::collections::BTreeMap;

use wavetap_trace::ProcessKey;

use crate::procfs;

#[derive(Clone, Debug, Default)]
pub struct User {
    pub pid: u32,
    pub uid: u32,
    pub command: Vec<String>,
    /// In bytes: what is resident on the host, and what the driver says that it has on GPUs.
    pub host_memory: u64,
    pub gpu_memory: Option<u64>,
}

impl User {
    /// Those that have a GPU runtime loaded and that we may look into, the most GPU memory first.
    pub fn all() -> Vec<Self> {
        let pids = procfs::numbers("/proc".into()).filter(|&pid| procfs::has_runtime(pid));
        let mut users = Vec::from_iter(pids.filter_map(Self::of));
        users.sort_by_key(|user| (std::cmp::Reverse(user.gpu_memory), user.pid));
        users
    }

    /// `None` once the process has exited.
    pub fn of(pid: u32) -> Option<Self> {
        let status = procfs::read(pid, "status", 1 << 16);
        let is_gpu = |fd: &u32| {
            std::fs::read_link(format!("/proc/{pid}/fd/{fd}"))
                .is_ok_and(|path| path.starts_with("/dev/dri"))
        };
        let devices = procfs::numbers(format!("/proc/{pid}/fd")).filter(is_gpu);
        Some(Self {
            pid,
            uid: number(&status, "Uid:")? as u32,
            command: procfs::describe(ProcessKey(0), pid, 0).command,
            host_memory: number(&status, "VmRSS:")?,
            gpu_memory: gpu_memory(
                devices.map(|fd| procfs::read(pid, &format!("fdinfo/{fd}"), 1 << 16)),
            ),
        })
    }
}

/// From each descriptor's `fdinfo`. Duplicates of a descriptor are one client.
fn gpu_memory(descriptors: impl Iterator<Item = String>) -> Option<u64> {
    let clients = descriptors.filter_map(|text| {
        let bytes = number(&text, "drm-resident-vram:").or(number(&text, "drm-memory-vram:"))?;
        let device = text
            .lines()
            .find(|line| line.starts_with("drm-pdev:"))
            .map(String::from);
        Some(((device, number(&text, "drm-client-id:")), bytes))
    });
    BTreeMap::from_iter(clients)
        .into_values()
        .reduce(u64::saturating_add)
}

/// The first number after `key` at a line's start, times any unit.
fn number(text: &str, key: &str) -> Option<u64> {
    let mut words = text
        .lines()
        .find_map(|line| line.strip_prefix(key))?
        .split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    number.checked_mul(match words.next() {
        Some("kB" | "KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        _ => 1,
    })
}

#[test]
fn each_client_of_the_driver_counts_once() {
    let client = |id, memory| {
        format!("pos:\t0\ndrm-client-id:\t{id}\ndrm-pdev:\t0000:0{id}:00.0\n{memory}\n")
    };
    let (old, new) = ("drm-memory-vram:\t3 KiB", "drm-resident-vram:\t2 MiB");
    let texts = [
        client(1, old),
        client(1, old),
        client(2, new),
        client(3, ""),
    ];
    assert_eq!(gpu_memory(texts.into_iter()), Some(3 * 1024 + (2 << 20)));
    assert_eq!(gpu_memory([client(3, "")].into_iter()), None);
}
