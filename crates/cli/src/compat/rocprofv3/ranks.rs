//! `--profile-mpi-ranks`.

use anyhow::{Context, ensure};
use wavetap_capture::naming::World;

/// Whether `list`, such as `0-3,8`, has this process's rank. A process with no known rank is traced.
pub fn is_selected(list: &str, world: Option<World>) -> anyhow::Result<bool> {
    let mut is_selected = world.is_none();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = first
            .trim()
            .parse::<u64>()
            .ok()
            .zip(last.trim().parse().ok());
        let (first, last) = range.filter(|(first, last)| first <= last).with_context(|| {
            format!("--profile-mpi-ranks has {item:?}, which is no rank or range\nhelp: give a list such as 0-3,8")
        })?;
        if let Some(World { rank, size }) = world {
            ensure!(
                last < size,
                "--profile-mpi-ranks has rank {last}, but the job has {size} ranks\nhelp: ranks count from 0"
            );
            is_selected |= (first..=last).contains(&rank);
        }
    }
    Ok(is_selected)
}
