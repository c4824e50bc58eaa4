//! The native and Python call stack of the running thread, as one small number.
//!
//! A stack that was seen before costs one walk, which only hashes its frames, and takes no lock.
//! A new one is walked again, and described to the recorder, which finds the names.
//!
//! Nothing here calls the dynamic loader from a hook. The thread may hold Python's lock while
//! another waits for it inside the loader.

mod autograd;
mod modules;
mod python;
mod rule;
mod table;
mod walk;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use wavetap_wire::message::{self, Body};
use wavetap_wire::stack::{END_OF_EVALUATION, STACKS_LIMIT, mix};

use self::modules::Modules;
use self::python::{Python, Step};
use self::rule::Rule;
use self::table::Table;
use self::walk::Registers;
use crate::api::Function;
use crate::link::Looked;
use crate::process::Process;
use crate::service::Runtime;
use crate::session::Session;
use crate::sys;

/// A return address has no bit from here on.
const ADDRESS_BITS: u32 = 47;
/// Set beside the id of a stack that starts a backward pass.
const STARTS_A_PASS: u64 = 1 << 32;
const PYTHON_FRAMES_LIMIT: usize = 1 << 18;

/// What one recording knows of stacks.
pub struct Stacks {
    /// By return address.
    rules: Table,
    /// By the hash of a stack.
    ids: Table,
    /// Part of both keys. It changes when addresses may have come to mean other code.
    epoch: AtomicU64,
    caller: autograd::Caller,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    modules: Modules,
    python_frames: HashMap<u64, u32>,
    passes: autograd::Passes,
    stacks: u32,
}

impl Stacks {
    pub fn new() -> Self {
        Self {
            rules: Table::new(1 << 16),
            ids: Table::new(1 << 17),
            epoch: AtomicU64::new(0),
            caller: autograd::Caller::default(),
            known: Mutex::default(),
        }
    }

    /// The id of the caller's stack, or `None` if there are too many to give it one.
    #[inline(never)]
    pub fn capture(&self, session: &Session) -> Option<u32> {
        let registers = Registers::here();
        let epoch = self.epoch.load(Relaxed);
        let caller = self.caller.of_this_thread();
        let mut hash = epoch ^ u64::from(caller) << 32;
        self.walk(session, registers, |address| hash = mix(hash, address));
        if let Some(python) = Python::found() {
            python.walk(|step| {
                hash = match step {
                    Step::Frame(frame) => mix(hash, frame.identity()),
                    Step::EndOfEvaluation => hash.rotate_left(1),
                }
            });
        }
        let key = hash | 1;
        let id = match self.ids.get(key) {
            Some(id) => id,
            None => self.define(session, registers, key, caller)?,
        };
        if caller == 0 {
            self.caller.saw(id as u32, id & STARTS_A_PASS != 0);
        }
        Some(id as u32)
    }

    /// Says whether it reached the outermost frame.
    #[inline(always)]
    fn walk(&self, session: &Session, registers: Registers, each: impl FnMut(u64)) -> bool {
        let salt = self.epoch.load(Relaxed) << ADDRESS_BITS;
        let mut hint = 0;
        walk::walk(
            registers,
            #[inline(always)]
            |address, is_guess| {
                let rule = match self.rules.get_near(hint, address ^ salt) {
                    Some(rule) => Rule(rule),
                    None => self.learn(session, address, is_guess)?,
                };
                hint = rule.hint().into();
                Some(rule)
            },
            each,
        )
    }

    #[cold]
    #[inline(never)]
    fn learn(&self, session: &Session, address: u64, is_guess: bool) -> Option<Rule> {
        let mut known = sys::lock(&self.known);
        if known.modules.was_replaced(address) {
            self.forget(&mut known);
        }
        let rule = known.modules.rule(session, address, is_guess)?;
        let salt = self.epoch.load(Relaxed) << ADDRESS_BITS;
        self.rules.insert(address ^ salt, rule.0);
        Some(rule)
    }

    /// Most calls have the same caller every time, so a walk tries that one's rule first.
    fn add_hints(&self, addresses: &[u64]) {
        let salt = self.epoch.load(Relaxed) << ADDRESS_BITS;
        for &[callee, caller] in addresses.array_windows() {
            let hint = self.rules.index_of(caller ^ salt).unwrap_or(0) as u16;
            self.rules.update(callee ^ salt, |rule| match Rule(rule) {
                rule if rule.hint() == 0 => rule.with_hint(hint).0,
                rule => rule.0,
            });
        }
    }

    fn forget(&self, known: &mut Known) {
        known.modules.forget();
        self.epoch.fetch_add(1, Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn define(
        &self,
        session: &Session,
        registers: Registers,
        key: u64,
        caller: u32,
    ) -> Option<u64> {
        let mut words = Vec::new();
        let mut is_whole = self.walk(session, registers, |address| words.push(address));
        let known = &mut *sys::lock(&self.known);
        if let Some(id) = self.ids.get(key) {
            return Some(id);
        }
        if known.stacks as usize == STACKS_LIMIT || known.python_frames.len() > PYTHON_FRAMES_LIMIT
        {
            return None;
        }
        self.add_hints(&words);
        for word in &mut words {
            *word = known.modules.place(*word).pack();
        }
        let native = words.len() as u32;
        if let Some(python) = Python::found() {
            is_whole &= python.walk(|step| {
                words.push(match step {
                    Step::Frame(frame) => known.python_frame(session, frame).into(),
                    Step::EndOfEvaluation => END_OF_EVALUATION,
                })
            });
        }
        known.stacks += 1;
        let starts_a_pass = known
            .passes
            .see_stack(known.stacks, &words[native as usize..]);
        words.extend(known.passes.frames_of(caller));
        let stack = message::Stack {
            id: known.stacks,
            native,
            is_cut: (!is_whole).into(),
        };
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        session.send(&stack.encode_with(&bytes));
        let id = u64::from(stack.id) | if starts_a_pass { STARTS_A_PASS } else { 0 };
        self.ids.insert(key, id);
        Some(id)
    }
}

impl Known {
    fn python_frame(&mut self, session: &Session, frame: python::Frame) -> u32 {
        let id = self.python_frames.len() as u32 + 1;
        let identity = frame.identity();
        *self.python_frames.entry(identity).or_insert_with(|| {
            let (function, file, line) = frame.describe();
            self.passes.see_frame(id, &function, &file);
            let text = format!("{function}\0{file}");
            session.send(&message::PythonFrame { id, line }.encode_with(text.as_bytes()));
            id
        })
    }
}

/// Does what needs the dynamic loader, away from the hooks.
#[derive(Default)]
pub struct Watcher(Looked);

impl Runtime for Watcher {
    fn functions(&self) -> &'static [&'static Function] {
        &[]
    }

    fn start(&self, _: &'static Process, session: &Arc<Session>) {
        let Some(stacks) = &session.stacks else {
            return;
        };
        self.0.if_new(session.generation, || {
            if let Some(refusal) = Python::look() {
                session.note(refusal);
            }
            // A library may have been loaded where another was. The lock is not held in the loader.
            let loaded = sys::lock(&stacks.known).modules.loaded();
            if loaded.iter().any(modules::Mark::is_gone) {
                stacks.forget(&mut sys::lock(&stacks.known));
            }
        });
    }

    fn release(&self) -> bool {
        true
    }
}
