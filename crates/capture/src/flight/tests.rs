//! The flight recorder on a made-up clock.

use std::os::unix::process::ExitStatusExt;

use wavetap_analysis::Summary;
use wavetap_recorder::Sink;
use wavetap_trace::*;

use super::*;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
const START: u64 = 100 * SECOND;

/// What a snapshot holds.
#[derive(Default)]
struct Seen(Summary);

impl Sink for Seen {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.0.add(record);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seen {
    fn kernels(&self) -> Vec<(String, u64)> {
        let mut rows = Vec::from_iter(
            self.0
                .kernels()
                .into_iter()
                .map(|row| (row.key, row.totals.count())),
        );
        rows.sort();
        rows
    }

    fn notes(&self) -> Vec<&str> {
        Vec::from_iter(self.0.notes().iter().map(|note| &*note.text))
    }
}

struct Run {
    flight: Flight,
    now: u64,
}

impl Run {
    /// Keeps ten seconds. Process 0 has the kernels `old` and `slow`, with the ids 1 and 2.
    fn new(room: usize, triggers: Triggers) -> Self {
        let settings = Settings {
            length: 10 * SECOND,
            room,
            triggers,
            most_snapshots: 2,
        };
        let (flight, now) = (Flight::new(&settings, START), START);
        let mut run = Self { flight, now };
        run.add(Record::Recording(Recording {
            producer: String::new(),
            host: String::new(),
            attached: false,
            sources: Vec::new(),
            start: START,
            start_unix: 0,
        }));
        run.start_process(0);
        run.define(0, 1, "old");
        run.define(0, 2, "slow");
        run
    }

    fn add(&mut self, record: Record) {
        self.flight.add(&record).unwrap();
    }

    fn start_process(&mut self, key: u32) {
        self.add(Record::Process(Process {
            key: ProcessKey(key),
            pid: 1000 + key,
            parent_pid: 1,
            command: Vec::new(),
            environment: Default::default(),
            start: self.now,
        }));
    }

    /// In a code object with the kernel's own id.
    fn define(&mut self, process: u32, id: u32, name: &str) {
        self.add(Record::Kernel(Kernel {
            process: ProcessKey(process),
            id: KernelId(id),
            symbol: name.into(),
            code_object: id,
            ..Kernel::default()
        }));
    }

    fn kernel(&mut self, process: u32, id: u32, taken: u64) {
        let (start, end) = (self.now - taken, self.now);
        let mut dispatch = Dispatch {
            timing: Timing::Timed { start, end },
            kernel: KernelId(id),
            ..Dispatch::default()
        };
        dispatch.origin.process = ProcessKey(process);
        self.add(Record::Dispatch(dispatch));
    }

    /// Gives whether a snapshot is due at the end of the second.
    fn second(&mut self, work: impl FnOnce(&mut Self)) -> bool {
        self.now += SECOND;
        work(self);
        let is_due = self.flight.is_due(self.now);
        self.flight.advance(self.now).unwrap();
        is_due
    }

    fn busy(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| _ = self.second(|run| run.kernel(0, 1, MS)));
    }

    fn snapshot(&mut self) -> Seen {
        let (mut seen, snapshot) = (Seen::default(), self.flight.snapshot(self.now).unwrap());
        snapshot.write_to(&mut seen).unwrap();
        seen
    }
}

fn left_out(events: u64) -> String {
    format!("this is the end of a longer recording: {events} earlier events are left out")
}

#[test]
fn the_window_ends_at_the_last_event_and_accounts_for_all_before_it() {
    let mut run = Run::new(1 << 20, Triggers::default());
    run.busy(5);
    let whole = run.snapshot();
    assert_eq!(
        (whole.kernels(), whole.notes()),
        (vec![("old".into(), 5)], vec![])
    );
    assert!(!whole.0.definitions().recording().unwrap().is_window());
    for count in [7, 3] {
        run.busy(45);
        let (process, what, why) = (ProcessKey(0), "calls".into(), String::new());
        run.add(Record::Loss(Loss {
            process,
            what,
            why,
            count,
        }));
    }
    (0..500).for_each(|_| _ = run.second(|_| {}));
    let seen = run.snapshot();
    assert_eq!(seen.kernels(), [("old".into(), 11)]);
    assert_eq!(Vec::from_iter(seen.0.losses().map(|lost| lost.count)), [3]);
    assert_eq!(seen.notes(), [left_out(95 - 11 + 7)]);
    let recording = seen.0.definitions().recording().unwrap();
    assert_eq!(
        (recording.start - START, recording.start_unix),
        (85 * SECOND, 85 * SECOND)
    );
    assert!(recording.is_window());
}

#[test]
fn a_window_that_outgrows_its_room_is_shortened_and_says_so() {
    let mut run = Run::new(1000, Triggers::default());
    run.busy(50);
    let seen = run.snapshot();
    let kept = seen.kernels()[0].1;
    assert!((2..8).contains(&kept), "{kept}");
    assert!(seen.notes()[0].starts_with(&(left_out(50 - kept) + "\nhelp: the window did not fit")));
    assert_eq!(seen.0.duration(), Some(kept * SECOND - 1));
}

#[test]
fn processes_modules_and_threads_that_come_and_go_leave_nothing_behind() {
    let (mut run, mut sizes) = (Run::new(1 << 20, Triggers::default()), Vec::new());
    let name_thread = |run: &mut Run, tid, name: &str| {
        let (process, name) = (ProcessKey(0), name.into());
        run.add(Record::Thread(Thread { process, tid, name }));
    };
    name_thread(&mut run, 0, "main");
    for step in 100..400 {
        run.second(|run| {
            run.kernel(0, 1, MS);
            run.start_process(step);
            run.define(step, 1, "child");
            run.kernel(step, 1, MS);
            run.flight
                .process_ended(ProcessKey(step), Some(ExitStatus::from_raw(0)), run.now);
            run.define(0, step, "compiled");
            run.kernel(0, step, MS);
            let (process, code_object, time) = (ProcessKey(0), step, run.now);
            run.add(Record::Unload(Unload {
                process,
                code_object,
                time,
            }));
            (0..40).for_each(|index| name_thread(run, 1000 * step + index, "worker"));
        });
        sizes.push(run.flight.window.bytes());
    }
    assert!(sizes[299] < sizes[150] * 101 / 100, "{sizes:?}");
    let seen = run.snapshot();
    assert_eq!(
        seen.kernels(),
        ["child", "compiled", "old"].map(|name| (name.into(), 11))
    );
    let definitions = seen.0.definitions();
    assert_eq!(
        (
            definitions.processes().count(),
            definitions.kernels().count()
        ),
        (1 + 11, 2 + 22)
    );
    assert_eq!(definitions.thread_name(ProcessKey(0), 0), Some("main"));
}

#[test]
fn slow_kernels_wait_their_turn_and_keep_the_time_before_them() {
    let (pattern, time) = ("lo".into(), 50 * MS);
    let kernels = vec![Limit { pattern, time }];
    let mut run = Run::new(
        1 << 20,
        Triggers {
            kernels,
            ..Triggers::default()
        },
    );
    run.busy(20);
    assert!(!run.second(|run| (run.kernel(0, 1, 900 * MS), run.kernel(0, 2, 50 * MS)).0));
    assert!(run.second(|run| run.kernel(0, 2, 51 * MS)));
    assert_eq!(
        run.snapshot().notes()[0],
        "triggered: kernel slow took 51.0ms"
    );

    let due = [(); 5].map(|()| run.second(|run| run.kernel(0, 2, 60 * MS)));
    assert_eq!(due, [false, false, false, false, true]);
    let second = run.snapshot();
    assert_eq!(second.0.duration(), Some(14 * SECOND));
    assert_eq!(second.kernels(), [("old".into(), 9), ("slow".into(), 7)]);
    assert!(second.notes()[0].ends_with("60.0ms; 1 more"));

    run.busy(20);
    assert!(!run.second(|run| run.kernel(0, 2, 60 * MS)));
    run.flight
        .process_ended(ProcessKey(0), Some(ExitStatus::from_raw(11)), run.now);
    assert!(!run.flight.is_due(run.now) && run.second(|_| {}));
    let notes = [
        "triggered: process 1000 was killed by SIGSEGV",
        "triggers after --max-snapshots was reached: 1",
    ];
    assert_eq!(run.snapshot().notes()[..2], notes);
}

#[test]
fn a_stall_longer_than_the_window_fires_once_with_the_work_before_it() {
    let stall = Some(60 * SECOND);
    let mut run = Run::new(
        1 << 20,
        Triggers {
            stall,
            ..Triggers::default()
        },
    );
    let poll = |run: &mut Run| {
        let (start, end) = (run.now, run.now);
        run.add(Record::Call(Call {
            start,
            end,
            ..Call::default()
        }));
    };
    for _ in 0..2 {
        run.busy(30);
        assert_eq!((1..=100).find(|_| run.second(poll)), Some(60));
        let seen = run.snapshot();
        assert_eq!(seen.kernels(), [("old".into(), 11)]);
        assert_eq!(
            seen.notes()[0],
            "triggered: no kernel or copy finished for 60.0s"
        );
        assert!(!(0..100).any(|_| run.second(poll)));
    }
}
