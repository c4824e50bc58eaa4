//! The records that events depend on, which must outlive the window, but not for ever.
//!
//! A process's go once its end has left the window, and a code object's once its unloading has.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::{self, Write};
use std::sync::Arc;

use wavetap_trace::{AgentId, Kernel, KernelId, ProcessKey, Record};

const MAX_BYTES: usize = 64 << 20;
/// Beyond this many, a thread with no event in the window loses its name.
const IDLE_THREADS: usize = 4096;

#[derive(Default)]
pub(super) struct Kept {
    /// In their order, each with its size.
    records: Vec<(Arc<Record>, usize)>,
    bytes: usize,
    /// How many there were after the last sweep.
    swept: usize,
    forgotten: u64,
    /// What has ended and which threads had events, since the last stamp and with their stamps.
    newly_ended: Vec<Owner>,
    ended: VecDeque<(u64, Owner)>,
    last_thread: Option<(ProcessKey, u32)>,
    newly_active: HashSet<(ProcessKey, u32)>,
    active: HashMap<(ProcessKey, u32), u64>,
}

/// A process, or with an id one of its code objects.
type Owner = (ProcessKey, Option<u32>);

/// A later record with the same subject replaces an earlier one.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Thread(ProcessKey, u32),
    Label(ProcessKey, Option<u32>, Option<AgentId>, [bool; 2]),
    Note(Option<ProcessKey>, String),
}

impl Kept {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::End(_) => return,
            Record::Unload(unload) => {
                (self.newly_ended).push((unload.process, Some(unload.code_object)));
            }
            Record::Thread(thread) => self.see_thread(thread.process, thread.tid),
            _ => {}
        }
        let bytes = size_of::<Record>() + length_of(record);
        self.bytes += bytes;
        self.records.push((Arc::new(record.clone()), bytes));
    }

    #[inline]
    pub fn see_thread(&mut self, process: ProcessKey, tid: u32) {
        if self.last_thread != Some((process, tid)) {
            self.last_thread = Some((process, tid));
            self.newly_active.insert((process, tid));
        }
    }

    pub fn end_process(&mut self, process: ProcessKey) {
        self.newly_ended.push((process, None));
    }

    /// Gives all that happened since the last call the time of the segment that has its events.
    pub fn stamp(&mut self, now: u64) {
        (self.ended).extend(self.newly_ended.drain(..).map(|owner| (now, owner)));
        (self.active).extend(self.newly_active.drain().map(|thread| (thread, now)));
        self.last_thread = None;
    }

    /// Drops what nothing from `start` on can refer to.
    pub fn sweep(&mut self, start: u64) {
        self.active.retain(|_, stamp| *stamp >= start);
        let old = self.ended.partition_point(|&(stamp, _)| stamp < start);
        let gone: HashSet<Owner> = self.ended.drain(..old).map(|(_, owner)| owner).collect();
        if gone.is_empty() && self.records.len() <= self.swept * 2 && self.bytes <= MAX_BYTES {
            return;
        }
        let (mut subjects, mut idle_threads) = (HashSet::new(), 0);
        let mut is_needed = |record: &Record| {
            let is_gone = |owner: Owner| gone.contains(&owner) || gone.contains(&(owner.0, None));
            if owner_of(record).is_some_and(is_gone)
                || subject_of(record).is_some_and(|subject| !subjects.insert(subject))
            {
                return false;
            }
            let is_idle = matches!(record, Record::Thread(thread)
                if !self.active.contains_key(&(thread.process, thread.tid)));
            idle_threads += usize::from(is_idle);
            !is_idle || idle_threads <= IDLE_THREADS
        };
        self.records.reverse();
        self.records.retain(|(record, _)| is_needed(record));
        self.records.reverse();
        self.bytes = self.records.iter().map(|(_, bytes)| bytes).sum();
        if self.bytes > MAX_BYTES {
            self.forget_the_oldest();
        }
        self.swept = self.records.len();
    }

    pub fn records(&self) -> Vec<Arc<Record>> {
        Vec::from_iter(self.records.iter().map(|(record, _)| record.clone()))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn caveat(&self) -> Option<String> {
        let (count, limit) = (self.forgotten, MAX_BYTES >> 20);
        (count > 0).then(|| {
            format!(
                "names outgrew the flight recorder's {limit} MiB, so the oldest {count} are missing"
            )
        })
    }

    pub fn kernel(&self, process: ProcessKey, id: KernelId) -> Option<&Kernel> {
        self.latest_first().find_map(|record| match record {
            Record::Kernel(kernel) if (kernel.process, kernel.id) == (process, id) => Some(kernel),
            _ => None,
        })
    }

    pub fn pid(&self, key: ProcessKey) -> Option<u32> {
        self.latest_first().find_map(|record| match record {
            Record::Process(process) if process.key == key => Some(process.pid),
            _ => None,
        })
    }

    fn latest_first(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().rev().map(|(record, _)| &**record)
    }

    fn forget_the_oldest(&mut self) {
        self.records.retain(|(record, bytes)| {
            let is_basic = matches!(
                **record,
                Record::Recording(_) | Record::Process(_) | Record::Function(_) | Record::Agent(_)
            );
            let stays = is_basic || self.bytes <= MAX_BYTES / 4 * 3;
            if !stays {
                self.bytes -= bytes;
                self.forgotten += 1;
            }
            stays
        });
    }
}

/// A kind with no owner stays until room runs out.
fn owner_of(record: &Record) -> Option<Owner> {
    Some(match record {
        Record::Process(process) => (process.key, None),
        Record::Thread(thread) => (thread.process, None),
        Record::Agent(agent) => (agent.process, None),
        Record::ProbedKernel(kernel) => (kernel.process, None),
        Record::Label(label) => (label.process, None),
        Record::Stack(stack) => (stack.process, None),
        Record::Note(note) => (note.process?, None),
        Record::Kernel(kernel) => (kernel.process, Some(kernel.code_object)),
        Record::CodeObject(object) => (object.process, Some(object.id)),
        Record::Unload(unload) => (unload.process, Some(unload.code_object)),
        _ => return None,
    })
}

fn subject_of(record: &Record) -> Option<Subject> {
    Some(match record {
        Record::Thread(thread) => Subject::Thread(thread.process, thread.tid),
        Record::Label(label) => {
            let parts = [label.name.is_some(), label.device.is_some()];
            Subject::Label(label.process, label.stream, label.agent, parts)
        }
        Record::Note(note) => Subject::Note(note.process, note.text.clone()),
        _ => return None,
    })
}

/// The length of its debugging text, which is a fair measure of what any kind holds on the heap.
fn length_of(record: &Record) -> usize {
    struct Counter(usize);
    impl Write for Counter {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }
    let mut counter = Counter(0);
    let _ = write!(counter, "{record:?}");
    counter.0
}
