//! Nothing accumulates in a target, however often it is attached to and wherever the attacher dies.

use std::os::unix::process::ExitStatusExt;

use wavetap_inject::Step;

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

/// What became of an attacher that was told to die at a step.
#[derive(Debug, PartialEq)]
enum Fate {
    Killed,
    /// It finished without reaching the step.
    Attached,
    /// Its timeout is short, so this happens on a busy machine.
    GaveUp,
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

    /// Kills an attacher at `step`, after it has passed that step `repeats` times.
    ///
    /// A count of all steps would not name one place: a busy thread takes any number of tries.
    fn kill_attacher_at(&self, step: Step, repeats: usize) -> Fate {
        let pid = self.child.pid();
        let finished = run_attacher(pid, &[], &[(DIE_AT, &format!("{step:?} {repeats}"))]);
        // A thread that it left in the stub may be about to start another.
        eventually("no thread blocks SIGHUP", || {
            let blocked = u64::from_str_radix(&status(pid, "SigBlk"), 16).unwrap();
            blocked & 1 == 0 && status(pid, "Threads") == self.threads.to_string()
        });
        if finished.status.signal() == Some(libc::SIGKILL) {
            return Fate::Killed;
        }
        let said = finished.assert_success().stdout;
        match said.contains("outcome: attached") {
            true => Fate::Attached,
            false => Fate::GaveUp,
        }
    }
}

/// Calls `attempt` for each time that `step` comes in an attach, and counts the kills.
fn kills_at(step: Step, mut attempt: impl FnMut(usize) -> Fate) -> usize {
    let (mut kills, mut failures) = (0, 0);
    loop {
        match attempt(kills) {
            Fate::Killed => (kills, failures) = (kills + 1, 0),
            Fate::Attached => return kills,
            Fate::GaveUp => failures += 1,
        }
        assert!(failures < 50, "the attacher never reaches {step:?}");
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
    for step in every_step() {
        let kills = kills_at(step, |repeats| {
            let subject = Subject::start(name);
            let descriptors = subject.footprint().descriptors;
            let fate = subject.kill_attacher_at(step, repeats);
            subject.attach();
            let footprint = subject.footprint();
            let place = format!("{fate:?} at {step:?} {repeats}");
            let mappings = || footprint.mappings.iter();
            let libraries = mappings().filter(|it| it.starts_with("r-xp /memfd:"));
            let stubs = mappings().filter(|it| *it == "r-xp ");
            assert_eq!(footprint.descriptors, descriptors, "{place}");
            assert_eq!((libraries.count(), stubs.count()), (1, 1), "{place}");
            finish(subject.child);
            fate
        });
        assert_ne!(kills, 0, "{step:?} never came");
    }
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
    let (mut kills, steps) = (0, every_step());
    while kills < 1000 {
        for &step in &steps {
            kills += kills_at(step, |repeats| subject.kill_attacher_at(step, repeats));
        }
    }
    subject.attach();
    assert_eq!(subject.footprint(), first);
    assert_eq!(status(subject.child.pid(), "VmSize"), size);
    finish(subject.child);
}
