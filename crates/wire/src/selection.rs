//! Which parts of a program's run to record, and what its ranges do beyond being recorded.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub when: When,
    /// Name each kernel after the innermost range that its launching thread has pushed.
    pub rename_kernels: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum When {
    /// Except between `roctxProfilerPause` and `roctxProfilerResume`, if markers are recorded.
    #[default]
    Always,
    /// From `roctxProfilerResume` to `roctxProfilerPause`. If `counted`, such pairs nest.
    Resumed { counted: bool },
    /// While any thread has a range of this name open. At most [`When::NAME_LIMIT`] bytes.
    InRange(Vec<u8>),
    /// One after another, from the start of the recording. At most [`When::PERIODS_LIMIT`].
    Periods(Vec<Period>),
    /// Except from `roctracer_stop` to `roctracer_start`, or from a pause to a resume, as in the first
    /// rocprof. Unless `started`, it begins stopped.
    Roctracer { started: bool },
}

impl When {
    pub const NAME_LIMIT: usize = 1024;
    pub const PERIODS_LIMIT: usize = 64;
}

/// Wait for `delay` and then record for `duration`, both in nanoseconds, `repeat` times or if 0 for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub delay: u64,
    pub duration: u64,
    pub repeat: u64,
}

impl Period {
    /// Whether `elapsed` falls in a window, and how long it is until that changes, if it ever does.
    pub fn phase(periods: &[Self], mut elapsed: u64) -> (bool, Option<u64>) {
        for period in periods {
            let cycle = period.delay.saturating_add(period.duration).max(1);
            if period.repeat == 0 || elapsed / cycle < period.repeat {
                let offset = elapsed % cycle;
                let open = offset >= period.delay;
                return (open, Some(if open { cycle } else { period.delay } - offset));
            }
            elapsed -= cycle * period.repeat;
        }
        (false, None)
    }
}

/// A [`Selection`] that can be shared. Any bytes are valid, and all zeros are the default.
#[repr(C)]
pub struct SharedSelection {
    /// When the recording began, in nanoseconds of `CLOCK_BOOTTIME`.
    origin: AtomicU64,
    when: AtomicU32,
    rename_kernels: AtomicU32,
    /// Of `name` or of `periods`.
    length: AtomicU32,
    name: [AtomicU8; When::NAME_LIMIT],
    periods: [[AtomicU64; 3]; When::PERIODS_LIMIT],
}

const RESUMED: u32 = 1;
const COUNTED: u32 = 2;
const IN_RANGE: u32 = 3;
const PERIODS: u32 = 4;
const ROCTRACER_STARTED: u32 = 5;
const ROCTRACER_STOPPED: u32 = 6;

impl SharedSelection {
    pub fn store(&self, selection: &Selection, origin: u64) {
        let (when, length) = match &selection.when {
            When::Always => (0, 0),
            When::Resumed { counted: false } => (RESUMED, 0),
            When::Resumed { counted: true } => (COUNTED, 0),
            When::Roctracer { started: true } => (ROCTRACER_STARTED, 0),
            When::Roctracer { started: false } => (ROCTRACER_STOPPED, 0),
            When::InRange(name) => {
                for (shared, &byte) in self.name.iter().zip(name) {
                    shared.store(byte, Relaxed);
                }
                (IN_RANGE, name.len())
            }
            When::Periods(periods) => {
                for ([delay, duration, repeat], period) in self.periods.iter().zip(periods) {
                    delay.store(period.delay, Relaxed);
                    duration.store(period.duration, Relaxed);
                    repeat.store(period.repeat, Relaxed);
                }
                (PERIODS, periods.len())
            }
        };
        self.origin.store(origin, Relaxed);
        self.when.store(when, Relaxed);
        self.length.store(length as u32, Relaxed);
        self.rename_kernels
            .store(selection.rename_kernels.into(), Relaxed);
    }

    pub fn load(&self) -> Selection {
        let length = self.length.load(Relaxed) as usize;
        let period = |[delay, duration, repeat]: &[AtomicU64; 3]| Period {
            delay: delay.load(Relaxed),
            duration: duration.load(Relaxed),
            repeat: repeat.load(Relaxed),
        };
        Selection {
            when: match self.when.load(Relaxed) {
                RESUMED => When::Resumed { counted: false },
                COUNTED => When::Resumed { counted: true },
                ROCTRACER_STARTED => When::Roctracer { started: true },
                ROCTRACER_STOPPED => When::Roctracer { started: false },
                IN_RANGE => When::InRange(
                    self.name
                        .iter()
                        .take(length)
                        .map(|byte| byte.load(Relaxed))
                        .collect(),
                ),
                PERIODS => When::Periods(self.periods.iter().take(length).map(period).collect()),
                _ => When::Always,
            },
            rename_kernels: self.rename_kernels.load(Relaxed) != 0,
        }
    }

    pub fn origin(&self) -> u64 {
        self.origin.load(Relaxed)
    }
}

#[test]
fn periods_follow_one_another() {
    let period = |delay, duration, repeat| Period {
        delay,
        duration,
        repeat,
    };
    let periods = [period(10, 5, 2), period(0, 3, 1), period(7, 1, 0)];
    for (elapsed, open, left) in [
        (0, false, 10),
        (10, true, 5),
        (15, false, 10),
        (29, true, 1),
        (30, true, 3),
        (33, false, 7),
        (8040, true, 1),
    ] {
        assert_eq!(
            Period::phase(&periods, elapsed),
            (open, Some(left)),
            "at {elapsed}"
        );
    }
    assert_eq!(Period::phase(&periods[..2], 33), (false, None));
    assert_eq!(
        Period::phase(&[period(u64::MAX, 9, u64::MAX)], 1),
        (false, Some(u64::MAX - 1))
    );
}
