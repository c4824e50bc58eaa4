//! What is worth a snapshot.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;
use wavetap_analysis::{cut_middle, matches_pattern, short_name};
use wavetap_trace::{Dispatch, FunctionId, KernelId, ProcessKey, Record, Span, Timing, domain};

use super::definitions::Kept;

const NAME_WIDTH: usize = 64;
const MAX_KNOWN_KERNELS: usize = 1 << 16;

/// Times are in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Triggers {
    pub kernels: Vec<Limit>,
    pub ranges: Vec<Limit>,
    /// For how long no kernel or copy may finish.
    pub stall: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Limit {
    /// A part of a kernel's name or the whole of a range's, in which `*` stands for any text.
    pub pattern: String,
    pub time: u64,
}

/// Something that happened, in words, and when.
pub(super) type Cause = (String, u64);

pub(super) struct Watch {
    triggers: Triggers,
    /// Of the kernels that were slow enough to ask about: the limit, and the name.
    kernels: HashMap<(ProcessKey, KernelId), (u64, String)>,
    markers: HashSet<FunctionId>,
    has_progressed: bool,
    /// `None` during a stall that has been reported.
    last_progress: Option<u64>,
}

impl Watch {
    pub fn new(triggers: Triggers, now: u64) -> Self {
        Self {
            triggers,
            kernels: HashMap::new(),
            markers: HashSet::new(),
            has_progressed: false,
            last_progress: Some(now),
        }
    }

    #[inline]
    pub fn see(&mut self, record: &Record, definitions: &Kept) -> Option<Cause> {
        match record {
            Record::Dispatch(dispatch) => {
                self.has_progressed |= dispatch.timing != Timing::Unfinished;
                return self.see_kernel(dispatch, definitions);
            }
            Record::Copy(copy) => self.has_progressed |= copy.timing != Timing::Unfinished,
            Record::Span(span) => return self.see_range(span),
            Record::Function(function) if function.domain == domain::MARKER => {
                self.markers.insert(function.id);
            }
            _ => {}
        }
        None
    }

    /// Reports each stall once.
    pub fn stall(&mut self, now: u64) -> Option<Cause> {
        if std::mem::take(&mut self.has_progressed) {
            self.last_progress = Some(now);
        }
        let limit = self.triggers.stall?;
        let since = (self.last_progress).take_if(|since| now.saturating_sub(*since) >= limit)?;
        let text = format!("no kernel or copy finished for {}", spelled(now - since));
        Some((text, since))
    }

    /// When the stall began, if the present silence turns out to be one.
    pub fn possible_stall(&self) -> Option<u64> {
        self.triggers.stall.and(self.last_progress)
    }

    fn see_kernel(&mut self, dispatch: &Dispatch, definitions: &Kept) -> Option<Cause> {
        let Timing::Timed { start, end } = dispatch.timing else {
            return None;
        };
        let (taken, limits) = (end.saturating_sub(start), &self.triggers.kernels);
        limits.iter().find(|limit| taken > limit.time)?;
        if self.kernels.len() >= MAX_KNOWN_KERNELS {
            self.kernels.clear();
        }
        let (process, id) = (dispatch.origin.process, dispatch.kernel);
        let (limit, name) = self.kernels.entry((process, id)).or_insert_with(|| {
            let kernel = definitions.kernel(process, id);
            let name = kernel.map(|kernel| kernel.rename.clone().unwrap_or_else(|| kernel.name()));
            let name = name.unwrap_or_default();
            let applies = |limit: &&Limit| matches_pattern(&format!("*{}*", limit.pattern), &name);
            let least = limits.iter().filter(applies).map(|limit| limit.time).min();
            (least.unwrap_or(u64::MAX), short_name(&name, NAME_WIDTH))
        });
        (taken > *limit).then(|| (format!("kernel {name} took {}", spelled(taken)), end))
    }

    fn see_range(&self, Span { call, name, .. }: &Span) -> Option<Cause> {
        let taken = call.end.saturating_sub(call.start);
        let exceeded = |limit: &Limit| taken > limit.time && matches_pattern(&limit.pattern, name);
        let is_slow = self.triggers.ranges.iter().any(exceeded);
        (is_slow && !call.unfinished && self.markers.contains(&call.function)).then(|| {
            let name = cut_middle(name, NAME_WIDTH);
            (format!("range {name} took {}", spelled(taken)), call.end)
        })
    }
}

/// How a process crashed, unless it succeeded or was asked to end.
pub(super) fn crash(status: ExitStatus) -> Option<String> {
    match status.signal().map(Signal::try_from) {
        Some(Ok(Signal::SIGHUP | Signal::SIGINT | Signal::SIGTERM)) => None,
        Some(Ok(signal)) => Some(format!("was killed by {signal}")),
        Some(Err(_)) => Some("was killed by a signal".into()),
        None => (status.code().filter(|&code| code != 0))
            .map(|code| format!("exited with status {code}")),
    }
}

fn spelled(nanoseconds: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds))
}
