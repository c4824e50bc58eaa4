//! One program's address space, inspected while it runs.

use std::ffi::CStr;
use std::io::ErrorKind;
use std::time::Duration;

use crate::access;
use crate::deadline::Deadline;
use crate::error::{Absence, Cause, During, Failure, Result};
use crate::glibc::Glibc;
use crate::loader::{self, Library};
use crate::procfs::{Maps, Memory, Task};

pub struct Process {
    pub pid: u32,
    pub memory: Memory,
    /// Holds random addresses, so it tells this program from one that replaces it.
    pub auxv: Vec<u8>,
    pub glibc: Glibc,
    pub library_names: Vec<Vec<u8>>,
}

/// A loaded library that exports a certain symbol.
pub struct Exporter {
    pub name: Vec<u8>,
    pub build_id: Vec<u8>,
    pub address: u64,
}

impl Process {
    /// Waits for a program that has only just started, or whose loader is at work.
    pub fn inspect(pid: u32, timeout: Duration) -> Result<Self> {
        until_settled(timeout, |deadline| {
            let task = access::admit(pid, deadline)?;
            let memory = match Memory::open(task) {
                Err(_) if !task.is_alive() => return Err(Failure::LoaderBusy.into()),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(access::diagnose(task).into());
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                    return Err(Failure::LoaderBusy.into());
                }
                other => other.during("open its memory")?,
            };
            let auxv = task.auxv().map_err(|_| Failure::LoaderBusy)?;
            let (list, maps) = snapshot(task, &memory, &auxv, deadline)?;
            let glibc = Glibc::find(&memory, &maps, &list, deadline)?;
            let library_names = list.into_iter().map(|it| it.name).collect();
            Ok(Self {
                pid,
                memory,
                auxv,
                glibc,
                library_names,
            })
        })
    }

    /// The libraries that export `symbol` now, in load order.
    pub fn exporters(&self, symbol: &CStr, timeout: Duration) -> Result<Vec<Exporter>> {
        until_settled(timeout, |deadline| {
            let task = self.check_unchanged()?;
            let (list, maps) = snapshot(task, &self.memory, &self.auxv, deadline)?;
            let main = list.into_iter().filter(|it| it.in_main_namespace);
            let in_time = main.take_while(|_| !deadline.expired());
            let found = in_time.filter_map(|library| {
                Some(Exporter {
                    address: library.object.symbol(symbol.to_bytes())?,
                    build_id: library.object.build_id(&maps).unwrap_or_default(),
                    name: library.name,
                })
            });
            let found = found.collect();
            match deadline.expired() {
                true => Err(Failure::LoaderBusy.into()),
                false => Ok(found),
            }
        })
    }

    /// Returns a live thread, if this is still the same program and it can run.
    pub fn check_unchanged(&self) -> Result<Task> {
        let (task, status) = Task::live(self.pid).ok_or(Absence::Exited)?;
        if task
            .auxv()
            .is_ok_and(|now| !now.is_empty() && now != self.auxv)
        {
            return Err(Failure::Replaced.into());
        }
        access::check_running(task, &status)?;
        Ok(task)
    }

    /// One pause in a wait for the target to do `action`. Fails if the wait is hopeless or over.
    pub fn pause(&self, deadline: &Deadline, action: &'static str) -> Result<()> {
        if deadline.elapsed() > Duration::from_millis(20) {
            self.check_unchanged()?;
        }
        match deadline.pause() {
            true => Ok(()),
            false => Err(Failure::Timeout(action).into()),
        }
    }
}

fn snapshot<'m>(
    task: Task,
    memory: &'m Memory,
    auxv: &[u8],
    deadline: &Deadline,
) -> Result<(Vec<Library<'m>>, Maps)> {
    let list = loader::libraries(memory, auxv, deadline)?;
    Ok((list, task.maps().map_err(|_| Failure::LoaderBusy)?))
}

fn until_settled<T>(timeout: Duration, look: impl Fn(&Deadline) -> Result<T>) -> Result<T> {
    let deadline = Deadline::after(timeout);
    loop {
        match look(&deadline) {
            Err(Cause::Failure(Failure::LoaderBusy)) if deadline.pause() => {}
            other => return other,
        }
    }
}
