//! Nothing accumulates in a target, however often it is attached to and wherever the attacher dies.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use crate::attacher::{DIE_AT, run_attacher};
use crate::support::*;

/// A target, and its count of threads before any attach.
struct Subject {
    child: wavetap_devkit::Child,
    threads: usize,
}

#[derive(Debug, PartialEq)]
struct Footprint {
    descriptors: Vec<u32>,
    /// The permissions and name of each.
    mappings: Vec<String>,
}

impl Subject {
    fn start(name: &str) -> Self {
        let child = start(name, &[]);
        let threads = numbers(child.pid(), "task").len();
        Self { child, threads }
    }

    /// Waits for our thread to be gone.
    fn settle(&self) {
        await_threads(self.child.pid(), self.threads);
    }

    fn attach(&self) -> u64 {
        let calls = attach(self.child.pid()).calls;
        self.settle();
        calls
    }

    fn footprint(&self) -> Footprint {
        let maps = proc_text(self.child.pid(), "maps");
        let kind = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            format!("{} {}", words[1], words.get(5).unwrap_or(&""))
        };
        let mut mappings: Vec<_> = maps.lines().map(kind).collect();
        mappings.sort();
        Footprint {
            descriptors: numbers(self.child.pid(), "fd"),
            mappings,
        }
    }

    /// Kills an attacher at its `count`th step, and names that. `None` if it has fewer steps.
    fn kill_attacher_at(&self, count: usize) -> Option<String> {
        // Its timeout is short, so on a busy machine it may give up first.
        for _ in 0..50 {
            let finished = run_attacher(self.child.pid(), &[], &[(DIE_AT, &count.to_string())]);
            // A thread that it left in the stub may be about to start another.
            let pid = self.child.pid();
            eventually("no thread blocks SIGHUP", || {
                let blocked = u64::from_str_radix(&status(pid, "SigBlk"), 16).unwrap();
                blocked & 1 == 0 && status(pid, "Threads") == self.threads.to_string()
            });
            if let Some((_, rest)) = finished.stdout.split_once("dying after ") {
                assert_eq!(finished.status.signal(), Some(libc::SIGKILL));
                return rest.lines().next().map(str::to_owned);
            }
            if finished
                .assert_success()
                .stdout
                .contains("outcome: attached")
            {
                return None;
            }
        }
        panic!("the attacher keeps failing");
    }
}

fn cycles(name: &str, count: u64) {
    require!();
    let subject = Subject::start(name);
    let descriptors = subject.footprint().descriptors;
    // The first attach maps the stub and the library, and glibc keeps a stack and an arena.
    subject.attach();
    let (first, size) = (subject.footprint(), status(subject.child.pid(), "VmSize"));
    assert_eq!(first.descriptors, descriptors);
    for calls in 2..=count {
        assert_eq!(subject.attach(), calls);
    }
    assert_eq!(subject.footprint(), first);
    // Leaked pages could merge into one mapping. Only the allocating program grows by itself.
    assert!(name == "churn" || status(subject.child.pid(), "VmSize") == size);
    finish(subject.child);
}

#[test]
fn fifty_cycles() {
    cycles("idle", 50);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_thousand_cycles() {
    cycles("registers", 1000);
    // Only about one stop in fifty finds this program outside malloc, so each attach is slow.
    cycles("churn", 100);
}

/// Kills the attacher at each step of a first attach, with a new target each time.
fn sweep_first_attach(name: &str) {
    require!();
    let mut steps = BTreeSet::new();
    for count in 0.. {
        let subject = Subject::start(name);
        let descriptors = subject.footprint().descriptors;
        let Some(step) = subject.kill_attacher_at(count) else {
            break;
        };
        subject.attach();
        let footprint = subject.footprint();
        let copies = |start| {
            footprint
                .mappings
                .iter()
                .filter(|it| it.starts_with(start))
                .count()
        };
        assert_eq!(footprint.descriptors, descriptors, "after {step}");
        assert_eq!(copies("r-xp /memfd:"), 1, "libraries after {step}");
        let stubs = footprint.mappings.iter().filter(|it| *it == "r-xp ");
        assert_eq!(stubs.count(), 1, "stub pages after {step}");
        finish(subject.child);
        steps.insert(step);
    }
    let expected = every_step().into_iter().map(|step| format!("{step:?}"));
    assert_eq!(steps, expected.collect());
}

#[test]
fn a_kill_at_each_step_spares_a_sleeping_program() {
    sweep_first_attach("idle");
}

#[test]
fn a_kill_at_each_step_spares_every_register() {
    sweep_first_attach("registers");
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_thousand_kills() {
    require!();
    let subject = Subject::start("registers");
    subject.attach();
    let (first, size) = (subject.footprint(), status(subject.child.pid(), "VmSize"));
    let (mut kills, mut count) = (0, 0);
    while kills < 1000 {
        match subject.kill_attacher_at(count) {
            Some(_) => (kills, count) = (kills + 1, count + 1),
            None => count = 0,
        }
    }
    subject.attach();
    assert_eq!(subject.footprint(), first);
    assert_eq!(status(subject.child.pid(), "VmSize"), size);
    finish(subject.child);
}
