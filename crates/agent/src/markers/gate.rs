//! Decides when the recording is paused: by the program's own calls, a named range or the clock.
//!
//! The state is in statics, because a forked child is as paused as its parent was, and because what
//! the program last asked for must outlast one attach.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use std::time::Duration;

use wavetap_wire::{Clock, Period, Sources, When};

use crate::session::Session;
use crate::{process, sys};

/// A call that began before a pause still gets its values.
const PAUSABLE: Sources = Sources(!0).without(Sources::ARGUMENTS);
/// The timer looks this often whether its recording has ended.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The conditions that must all hold for anything to be recorded, as bits.
static RULES: AtomicU8 = AtomicU8::new(0);
const NOT_PAUSED: u8 = 1;
const RESUMED: u8 = 1 << 1;
const RESUMED_MORE_THAN_PAUSED: u8 = 1 << 2;
const IN_RANGE: u8 = 1 << 3;
const IN_PERIOD: u8 = 1 << 4;

/// Which of the first two conditions the program's last pause or resume made true.
static LAST_CALL: AtomicU8 = AtomicU8::new(NOT_PAUSED);
static RESUMES: AtomicU32 = AtomicU32::new(0);
static OPEN_RANGES: AtomicU32 = AtomicU32::new(0);
static PERIOD_IS_OPEN: AtomicBool = AtomicBool::new(false);

static RANGE_NAME: [AtomicU8; When::NAME_LIMIT] = [const { AtomicU8::new(0) }; _];
static RANGE_NAME_LENGTH: AtomicUsize = AtomicUsize::new(0);
static RENAMES: AtomicBool = AtomicBool::new(false);
static HEARS_ROCTRACER: AtomicBool = AtomicBool::new(false);

/// Takes on a new recording's rules, before anything is recorded.
pub fn begin(session: &Arc<Session>) {
    let selection = session.channel.control().selection.load();
    if !session.launched {
        super::ranges::forget_all();
        OPEN_RANGES.store(0, SeqCst);
    }
    let obeys = session.settings.sources.has_any(Sources::MARKERS);
    let not_paused = if obeys { NOT_PAUSED } else { 0 };
    HEARS_ROCTRACER.store(matches!(selection.when, When::Roctracer { .. }), Relaxed);
    let rules = match selection.when {
        When::Always => not_paused,
        When::Resumed { counted: false } => RESUMED,
        When::Resumed { counted: true } => RESUMED_MORE_THAN_PAUSED,
        When::Roctracer { started: true } => NOT_PAUSED,
        When::Roctracer { started: false } => RESUMED,
        When::InRange(name) => {
            for (kept, &byte) in RANGE_NAME.iter().zip(&name) {
                kept.store(byte, Relaxed);
            }
            RANGE_NAME_LENGTH.store(name.len(), Relaxed);
            IN_RANGE | not_paused
        }
        When::Periods(periods) => {
            start_timer(session, periods);
            IN_PERIOD
        }
    };
    RENAMES.store(selection.rename_kernels, Relaxed);
    RULES.store(rules, SeqCst);
    apply();
}

/// Whether the recording depends on ROCTx calls, even if it does not record them.
pub fn needs_roctx() -> bool {
    RULES.load(Relaxed) & !IN_PERIOD != 0 || renames_kernels()
}

pub fn hears_roctracer() -> bool {
    HEARS_ROCTRACER.load(Relaxed)
}

#[inline]
pub fn renames_kernels() -> bool {
    RENAMES.load(Relaxed)
}

pub fn pause() {
    LAST_CALL.store(0, SeqCst);
    count_down(&RESUMES);
}

pub fn resume() {
    LAST_CALL.store(NOT_PAUSED | RESUMED, SeqCst);
    RESUMES.fetch_add(1, SeqCst);
    apply();
}

/// Undoes every pause and resume.
pub fn reset() {
    LAST_CALL.store(NOT_PAUSED, SeqCst);
    RESUMES.store(0, SeqCst);
}

/// Says whether this is the range that the user named. If so, call [`leave_range`] at its end.
#[inline]
pub fn enter_range(name: &[u8]) -> bool {
    let chosen = RULES.load(Relaxed) & IN_RANGE != 0
        && name.len() == RANGE_NAME_LENGTH.load(Relaxed)
        && RANGE_NAME
            .iter()
            .zip(name)
            .all(|(kept, &byte)| kept.load(Relaxed) == byte);
    if chosen {
        OPEN_RANGES.fetch_add(1, SeqCst);
        apply();
    }
    chosen
}

pub fn leave_range() {
    count_down(&OPEN_RANGES);
}

fn count_down(count: &AtomicU32) {
    let _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    apply();
}

/// Threads race here, so each checks that what it stored is still right.
fn apply() {
    let is_open = || {
        let holds = |rule, condition| if condition { rule } else { 0 };
        let met = LAST_CALL.load(SeqCst)
            | holds(RESUMED_MORE_THAN_PAUSED, RESUMES.load(SeqCst) > 0)
            | holds(IN_RANGE, OPEN_RANGES.load(SeqCst) > 0)
            | holds(IN_PERIOD, PERIOD_IS_OPEN.load(SeqCst));
        RULES.load(SeqCst) & !met == 0
    };
    loop {
        let open = is_open();
        process::set_paused(if open { Sources::NONE } else { PAUSABLE });
        if is_open() == open {
            return;
        }
    }
}

/// The timer has its own thread: the agent's may not have started, and can be busy for long.
fn start_timer(session: &Arc<Session>, periods: Vec<Period>) {
    let origin = session.channel.control().selection.origin();
    let step = move || {
        let (open, left) = Period::phase(&periods, sys::stamp(Clock::Boot).saturating_sub(origin));
        PERIOD_IS_OPEN.store(open, SeqCst);
        apply();
        left.map(|left| LONGEST_SLEEP.min(Duration::from_nanos(left)))
    };
    step();
    let watched = Arc::downgrade(session);
    let timer = sys::spawn(move || {
        while let Some(pause) = watched
            .upgrade()
            .filter(|session| !session.is_ending())
            .and_then(|_| step())
        {
            std::thread::sleep(pause);
        }
    });
    if let Err(error) = timer {
        PERIOD_IS_OPEN.store(false, SeqCst);
        session.note(&format!("nothing is recorded: no thread could be started to time the collection periods ({error})"));
    }
}
