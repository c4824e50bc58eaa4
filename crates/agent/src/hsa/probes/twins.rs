//! Asks the recorder which launches of a kernel to probe, and for the kernel's rewritten copy.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use wavetap_wire::message::{Body, Part, ProbeQuestion};
use wavetap_wire::probe::{Answer, PART_BYTES, Plan};

use super::super::calls::{Calls, LoadedCode};
use super::device::{Device, Executable};
use super::guest;
use crate::session::Session;
use crate::sys::lock;

/// How long a launch waits for an answer, unless the user has asked to wait for the recorder.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// A rewritten kernel. Its address leaves this module only inside a finished launch.
pub struct Twin {
    pub plan: Plan,
    pub agent: u64,
    pub device: Device,
    pub executable: Executable,
}

/// What to do with one launch.
pub enum Choice {
    Unwanted,
    /// It should be probed, and cannot be.
    Missed,
    Twin(Arc<Twin>),
}

struct Kernel {
    code: Option<LoadedCode>,
    ranges: Vec<[u64; 2]>,
    launches: AtomicU64,
    chosen: AtomicU64,
    /// One for each probe.
    twins: Vec<OnceLock<Option<Arc<Twin>>>>,
}

pub struct Twins {
    calls: Calls,
    session: Arc<Session>,
    /// By the address of the descriptor.
    kernels: Mutex<HashMap<u64, Arc<Kernel>>>,
    /// Every twin that is loaded.
    loaded: Mutex<Vec<Arc<Twin>>>,
    /// Held from a question to its answer.
    asking: Mutex<()>,
    unanswered: AtomicBool,
}

impl Twins {
    pub fn new(calls: Calls, session: Arc<Session>) -> Self {
        Self {
            calls,
            session,
            kernels: Mutex::default(),
            loaded: Mutex::default(),
            asking: Mutex::default(),
            unanswered: false.into(),
        }
    }

    /// Counts a launch. The first of a kernel waits for the recorder.
    pub fn choose(&self, kernel_object: u64) -> Choice {
        let known = lock(&self.kernels).get(&kernel_object).cloned();
        let Some(kernel) = known.or_else(|| self.introduce(kernel_object)) else {
            return Choice::Missed;
        };
        let number = kernel.launches.fetch_add(1, Relaxed) + 1;
        if kernel.twins.is_empty()
            || !kernel
                .ranges
                .iter()
                .any(|&[first, last]| (first..=last).contains(&number))
        {
            return Choice::Unwanted;
        }
        let probe = kernel.chosen.fetch_add(1, Relaxed) % kernel.twins.len() as u64;
        let twin = kernel.twins[probe as usize].get_or_init(|| {
            self.fetch(kernel_object, kernel.code.as_ref(), probe)
                .unwrap_or_else(|why| {
                    self.session
                        .note(&format!("some kernels run without their probe: {why}"));
                    None
                })
        });
        twin.clone().map_or(Choice::Missed, Choice::Twin)
    }

    /// Call before an executable is destroyed, since the next may get its addresses.
    pub fn forget(&self, executable: u64) {
        lock(&self.kernels).retain(|_, kernel| {
            kernel
                .code
                .as_ref()
                .is_none_or(|code| code.executable != executable)
        });
    }

    /// Unloads the twins that neither a kernel nor a dispatch has.
    pub fn tidy(&self) {
        let unused =
            Vec::from_iter(lock(&self.loaded).extract_if(.., |twin| Arc::strong_count(twin) == 1));
        unused
            .into_iter()
            .filter_map(Arc::into_inner)
            .for_each(|twin| twin.executable.destroy());
    }

    pub fn free(self) {
        lock(&self.kernels).clear();
        self.tidy();
    }

    fn introduce(&self, kernel_object: u64) -> Option<Arc<Kernel>> {
        let answer = self.ask(&lock(&self.asking), kernel_object, ProbeQuestion::LAUNCHES)?;
        let Answer::Launches { probes, ranges } = answer else {
            return None;
        };
        let kernel = Kernel {
            code: self.calls.code_object_at(kernel_object),
            ranges,
            launches: 0.into(),
            chosen: 0.into(),
            twins: (0..probes).map(|_| OnceLock::new()).collect(),
        };
        Some(
            lock(&self.kernels)
                .entry(kernel_object)
                .or_insert(Arc::new(kernel))
                .clone(),
        )
    }

    /// `Ok(None)` if the user has been told why there is none.
    fn fetch(
        &self,
        kernel_object: u64,
        code: Option<&LoadedCode>,
        probe: u64,
    ) -> Result<Option<Arc<Twin>>, &'static str> {
        let code = code.ok_or("they are in no code object that the runtime loaded")?;
        let device = Device::new(self.calls, code.agent)
            .ok_or("the runtime offers no memory for their logs")?;
        let asking = lock(&self.asking);
        let mut answer = self.ask(&asking, kernel_object, probe);
        if answer == Some(Answer::NeedsCode) {
            let bytes = guest::read(self.calls, code)?;
            for (offset, part) in (0..).step_by(PART_BYTES).zip(bytes.chunks(PART_BYTES)) {
                let head = Part {
                    what: Part::CODE,
                    subject: kernel_object,
                    offset,
                    total: bytes.len() as u64,
                };
                self.session.send(&head.encode_with(part));
                if self
                    .wait(
                        || self.session.flush(false).then_some(()),
                        Duration::from_micros(200),
                    )
                    .is_none()
                {
                    return Ok(None);
                }
            }
            answer = self.ask(&asking, kernel_object, probe);
        }
        drop(asking);
        let Some(Answer::Twin { plan, code: bytes }) = answer else {
            return Ok(None);
        };
        let executable = device
            .load(bytes)
            .ok_or("the runtime would not load their rewritten code")?;
        let twin = Arc::new(Twin {
            plan,
            agent: code.agent,
            device,
            executable,
        });
        lock(&self.loaded).push(twin.clone());
        Ok(Some(twin))
    }

    fn ask(&self, _asking: &(), kernel_object: u64, probe: u64) -> Option<Answer> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.unanswered.load(Relaxed) {
            return None;
        }
        let (channel, serial) = (&self.session.channel, NEXT.fetch_add(1, Relaxed));
        let question = ProbeQuestion {
            serial,
            kernel_object,
            probe,
        };
        self.session.send(&question.encode_with(&[]));
        let answered = || {
            if self.session.flush(false) && channel.mailbox().get(serial).is_none() {
                channel.control().recorder_bell.ring();
            }
            channel.mailbox().get(serial)
        };
        self.wait(answered, LOOK_INTERVAL)
    }

    /// Gives up when the recording ends, or when the recorder seems stuck.
    fn wait<T>(&self, ready: impl Fn() -> Option<T>, interval: Duration) -> Option<T> {
        let (bell, deadline) = (
            &self.session.channel.mailbox().bell,
            Instant::now() + PATIENCE,
        );
        loop {
            let rung = bell.count();
            if let Some(result) = ready() {
                return Some(result);
            }
            let is_late = !self.session.settings.wait_when_full && Instant::now() > deadline;
            if is_late {
                self.session.note("further kernels run without their probe: wavetap took over 20 s to rewrite one\nhelp: `--when-full wait` waits for as long as it takes");
            }
            if is_late || self.session.is_ending() {
                self.unanswered.store(true, Relaxed);
                return None;
            }
            bell.wait(rung, interval);
        }
    }
}
