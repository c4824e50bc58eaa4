//! Whether a process may be traced now, and if not, why.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::time::Duration;

use crate::deadline::Deadline;
use crate::error::{Absence, Denial, Hazard, Result};
use crate::procfs::{Status, Task, read_text, stat_field};

const CAP_SYS_PTRACE: u32 = 19;
const PF_KTHREAD: u64 = 0x0020_0000;

/// The name of an injector's thread that holds one of the target's.
pub const TRACER_NAME: &str = "wavetap-ptrace";
/// Another tool may hold a thread briefly too. A tracer that stays this long is a debugger.
const TRACER_PATIENCE: Duration = Duration::from_millis(500);

/// Returns a live thread of a process whose state allows an attach. It waits for another injector
/// until `deadline`.
pub fn admit(pid: u32, deadline: &Deadline) -> Result<Task> {
    let patience = Deadline::after(TRACER_PATIENCE);
    loop {
        let (task, status) = Task::live(pid).ok_or(Absence::Exited)?;
        if let Some(tracer) = status.tracer() {
            let name = Task::leader(tracer).read("comm").ok();
            // One that has no name has just ended.
            let is_injector = name.is_none_or(|name| name.trim_end() == TRACER_NAME);
            if patience.pause() || is_injector && deadline.pause() {
                continue;
            }
            return Err(traced_by(tracer).into());
        }
        if is_kernel_thread(&task.read("stat").unwrap_or_default()) {
            return Err(Hazard::KernelThread.into());
        }
        check_running(task, &status)?;
        check_features(&status)?;
        return Ok(task);
    }
}

/// Refuses a process in which a new thread would not run.
pub fn check_running(task: Task, status: &Status) -> Result<(), Hazard> {
    if status.state() == "T" {
        Err(Hazard::Stopped)
    } else if is_frozen(task) {
        Err(Hazard::Frozen)
    } else {
        Ok(())
    }
}

/// Refuses a thread whose own protections would kill it if it were borrowed.
pub fn check_features(status: &Status) -> Result<(), Hazard> {
    if status.words("x86_Thread_features").any(|f| f == "shstk") {
        Err(Hazard::ShadowStack)
    } else if status.number("Seccomp") == Some(libc::SECCOMP_MODE_STRICT) {
        Err(Hazard::SeccompStrict)
    } else {
        Ok(())
    }
}

pub fn traced_by(thread: u32) -> Hazard {
    let status = Task::leader(thread).status().ok();
    let tracer = status.and_then(|it| it.number("Tgid")).unwrap_or(thread);
    let name = Task::leader(tracer).read("comm").unwrap_or_default();
    let name = name.trim_end().to_owned();
    Hazard::Traced { tracer, name }
}

fn is_kernel_thread(stat: &str) -> bool {
    stat_field(stat, 9).is_some_and(|flags| flags & PF_KTHREAD != 0)
}

fn is_frozen(task: Task) -> bool {
    let groups = task.read("cgroup").unwrap_or_default();
    let mounts = read_text("/proc/thread-self/mountinfo").unwrap_or_default();
    mounts.lines().any(|mount| {
        freezer_state(mount, &groups)
            .is_some_and(|state| state.contains("frozen 1") || state.starts_with("FR"))
    })
}

/// The freezer's file for one of `groups`, if this line of `mountinfo` is a hierarchy that has one.
fn freezer_state(mount: &str, groups: &str) -> Option<String> {
    let (place, kind) = mount.split_once(" - ")?;
    let (controller, file) = match kind.split(' ').next()? {
        "cgroup2" => ("", "cgroup.events"),
        "cgroup" if kind.contains("freezer") => ("freezer", "freezer.state"),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let mut names = controllers.split(',');
        names.any(|name| name == controller).then_some(path)
    })?;
    let mut place = place.split(' ').skip(3);
    let (root, point) = (place.next()?, place.next()?);
    let below = Path::new(group).strip_prefix(root).ok()?;
    if below.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    read_text(Path::new(point).join(below).join(file)).ok()
}

/// Explains why the kernel denied access to a thread.
pub fn diagnose(task: Task) -> Denial {
    let (Ok(ours), Ok(theirs)) = (Status::own(), task.status()) else {
        return Denial::Policy;
    };
    let yama = read_text("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    // The kernel hands the files of a process that is not dumpable to root.
    let owner = task.path("mem").metadata().map(|file| file.uid()).ok();
    let dumpable = owner == theirs.number("Uid");
    explain(&ours, &theirs, dumpable, yama.trim().parse().unwrap_or(0))
}

fn explain(ours: &Status, theirs: &Status, dumpable: bool, yama: u32) -> Denial {
    let same = |key| {
        let own = ours.words(key).next();
        theirs.words(key).all(|id| Some(id) == own)
    };
    let more_capable = (0..64).any(|bit| theirs.has_capability(bit) && !ours.has_capability(bit));
    if yama >= 3 {
        Denial::YamaLocked
    } else if ours.has_capability(CAP_SYS_PTRACE) {
        Denial::Policy
    } else if ours.number("Uid") == Some(0) {
        Denial::RootWithoutCapability
    } else if !same("Uid") || !same("Gid") {
        let uid = theirs.number("Uid").unwrap_or_default();
        Denial::OtherUser { uid }
    } else if !dumpable || more_capable {
        Denial::Privileged
    } else if yama > 0 {
        Denial::Yama { scope: yama }
    } else {
        Denial::Policy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(id: u32, capabilities: u64) -> Status {
        let ids = format!("{id}\t{id}\t{id}\t{id}");
        Status(format!(
            "Uid:\t{ids}\nGid:\t{ids}\nCapEff:\t{capabilities:016x}\n"
        ))
    }

    #[test]
    fn yama_is_blamed_only_when_lifting_it_would_help() {
        let (me, root) = (user(1000, 0), user(0, 1 << CAP_SYS_PTRACE));
        assert_eq!(explain(&me, &me, true, 1), Denial::Yama { scope: 1 });
        assert_eq!(explain(&me, &me, true, 2), Denial::Yama { scope: 2 });
        assert_eq!(explain(&root, &me, true, 3), Denial::YamaLocked);
        assert_eq!(explain(&root, &me, true, 2), Denial::Policy);
        assert_eq!(explain(&me, &root, true, 1), Denial::OtherUser { uid: 0 });
        assert_eq!(explain(&me, &me, false, 1), Denial::Privileged);
        assert_eq!(explain(&me, &user(1000, 4), true, 1), Denial::Privileged);
        let weak_root = user(0, 0);
        assert_eq!(
            explain(&weak_root, &me, true, 1),
            Denial::RootWithoutCapability
        );
    }

    #[test]
    fn a_name_cannot_pass_for_a_kernel_thread() {
        assert!(is_kernel_thread("2 (kthreadd) S 0 0 0 0 -1 2129984 0 0"));
        assert!(!is_kernel_thread(
            "9 (x) S 0 0 0 0 -1 2129984 ) S 1 9 9 0 -1 4194304 0 0"
        ));
    }

    #[test]
    fn a_shadow_stack_is_refused_only_when_it_is_on() {
        let check = |text: &str| check_features(&Status(text.into()));
        let on = "x86_Thread_features:\tshstk wrss \nx86_Thread_features_locked:\t\n";
        let locked_off = "x86_Thread_features:\t\nx86_Thread_features_locked:\tshstk wrss\n";
        assert_eq!(check(on), Err(Hazard::ShadowStack));
        assert_eq!(check(locked_off), Ok(()));
    }
}
