//! One recording: its channel, and the ring of definitions and completions that no thread owns.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wavetap_wire::message::{Body, Note, Work};
use wavetap_wire::{
    AgentState, Channel, DEFINITIONS_RING, LARGE_RING, Lost, Producer, Push, Settings, Sources,
};

use crate::process::{self, Generation};
use crate::stacks::Stacks;
use crate::sys;

/// How long a thread sleeps between looks at a full ring.
pub const FULL_RING_PAUSE: Duration = Duration::from_micros(50);

pub struct Session {
    pub generation: Generation,
    pub channel: Channel,
    pub settings: Settings,
    /// The agent has been in the process since its start, so it sees every queue made.
    pub launched: bool,
    pub next_correlation: AtomicU64,
    pub next_dispatch: AtomicU64,
    pub next_copy: AtomicU64,
    pub stacks: Option<Stacks>,
    has_service_thread: AtomicBool,
    outbox: Mutex<Outbox>,
    notes: Mutex<HashSet<String>>,
}

/// Nothing here is ever dropped. What does not fit waits in `backlog`, which stays bounded because
/// each completion answers a message that did fit in a thread's ring.
struct Outbox {
    producer: Producer,
    backlog: VecDeque<Vec<u64>>,
}

impl Session {
    pub fn new(channel: Channel, launched: bool) -> Self {
        let outbox = Outbox {
            producer: Producer::resume(channel.ring(DEFINITIONS_RING)),
            backlog: VecDeque::new(),
        };
        let settings = channel.control().settings();
        Self {
            generation: process::new_generation(),
            settings,
            stacks: settings.sources.has_any(Sources::STACKS).then(Stacks::new),
            channel,
            launched,
            next_correlation: 1.into(),
            next_dispatch: 1.into(),
            next_copy: Work::FIRST_COPY.into(),
            has_service_thread: false.into(),
            outbox: Mutex::new(outbox),
            notes: Mutex::default(),
        }
    }

    /// Once true under [`Process::hooking`](process::Process::hooking), no hook may go in for it.
    pub fn is_ending(&self) -> bool {
        self.channel.control().should_detach()
    }

    pub fn stamp(&self) -> u64 {
        sys::stamp(self.settings.clock)
    }

    pub fn send(&self, message: &[u64]) {
        let mut outbox = sys::lock(&self.outbox);
        if !outbox.backlog.is_empty() || !self.push(&mut outbox.producer, message) {
            outbox.backlog.push_back(message.to_vec());
            drop(outbox);
            // Until the recording has begun, the recorder is waiting for us and takes nothing.
            let begun = self.channel.control().state() != AgentState::Starting;
            self.flush(begun && self.settings.wait_when_full);
        }
    }

    /// Moves the backlog into the ring, and says whether all of it went.
    pub fn flush(&self, wait: bool) -> bool {
        loop {
            {
                let Outbox { producer, backlog } = &mut *sys::lock(&self.outbox);
                while backlog
                    .pop_front_if(|message| self.push(producer, message))
                    .is_some()
                {}
                if backlog.is_empty() {
                    return true;
                }
            }
            if !wait || self.channel.control().recorder.is_broken() {
                return false;
            }
            std::thread::sleep(FULL_RING_PAUSE);
        }
    }

    fn push(&self, producer: &mut Producer, message: &[u64]) -> bool {
        let outcome = producer.push(self.channel.ring(DEFINITIONS_RING), message);
        if outcome != Push::Done {
            self.channel.control().recorder_bell.ring();
        }
        outcome != Push::Full
    }

    /// Tells the user something, once.
    pub fn note(&self, text: &str) {
        if sys::lock(&self.notes).insert(text.to_owned()) {
            self.send(
                &Note {
                    stamp: self.stamp(),
                }
                .encode_with(text.as_bytes()),
            );
        }
    }

    pub fn lose(&self, what: Lost, count: u64) {
        self.channel.control().lose(what, count);
    }

    /// Maps the pages of the large ring once it is in real use, so that its thread need not.
    /// Says whether it did.
    pub fn map_large_ring(&self) -> bool {
        const IN_USE_WORDS: u64 = 1 << 13;
        let ring = self.channel.ring(LARGE_RING);
        let is_in_use = ring.head() > IN_USE_WORDS;
        if is_in_use {
            sys::populate(ring.address(0), ring.capacity() as usize * 8);
        }
        is_in_use
    }

    /// Says whether the caller is the first to ask, and so should start the thread.
    pub fn claim_service_thread(&self) -> bool {
        !self.has_service_thread.swap(true, Relaxed)
    }
}

/// The process's recording, if it has one.
#[derive(Default)]
pub struct Sessions(Mutex<Option<Arc<Session>>>);

impl Sessions {
    pub fn current(&self) -> Option<Arc<Session>> {
        sys::lock(&self.0).clone()
    }

    /// Says whether the process was free.
    pub fn begin(&self, session: &Arc<Session>) -> bool {
        let mut current = sys::lock(&self.0);
        current.is_none() && current.replace(session.clone()).is_none()
    }

    pub fn end(&self) {
        *sys::lock(&self.0) = None;
    }

    /// Gives the reason, and has the agent's thread detach.
    pub fn fail(&self, reason: &str) {
        if let Some(session) = self.current() {
            session.note(reason);
            session.channel.control().request_detach();
        }
    }
}
