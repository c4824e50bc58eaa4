//! The ranges that are open: a stack for each thread, and a table of those that any thread may end.
//!
//! A range is kept here even when it is not recorded, so that its end is not taken for another's.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use wavetap_wire::message::{Long, RangeName, Shape};
use wavetap_wire::{Lost, Sources};

use super::gate;
use crate::api::Function;
use crate::thread::{self, OpenSpan, Span};

const DEPTH_LIMIT: usize = RangeName::DEPTH_LIMIT;
const TABLE_SIZE: usize = 1 << 16;
/// How many places in the table a range may be in.
const PROBES: usize = 32;

#[derive(Clone, Copy)]
struct Range {
    span: Option<OpenSpan>,
    opens_gate: bool,
}

impl Range {
    fn begin(function: &'static Function, shape: Shape, name: &[u8]) -> Self {
        let opens_gate = gate::enter_range(name);
        let span = begin_span(function, shape, name);
        Self { span, opens_gate }
    }

    fn end(self) {
        if let Some(span) = self.span {
            span.end();
        }
        if self.opens_gate {
            gate::leave_range();
        }
    }
}

fn begin_span(function: &'static Function, shape: Shape, name: &[u8]) -> Option<OpenSpan> {
    Span {
        function,
        shape,
        name,
        values: &[],
        leads_work: false,
    }
    .begin()
}

pub fn mark(function: &'static Function, name: &[u8]) {
    begin_span(function, Shape::Instant, name);
}

/// Counts attaches. Between two of them, ranges began and ended unseen.
static EPOCH: AtomicU32 = AtomicU32::new(0);

pub fn forget_all() {
    EPOCH.fetch_add(1, Relaxed);
    for entry in &TABLE {
        let _ = entry.key.fetch_update(Relaxed, Relaxed, |key| {
            (key != FREE && key != BUSY).then_some(FREE)
        });
    }
}

/// ROCTx and Kokkos each pop their own ranges, so each frame says whose it is.
struct Stack {
    epoch: Cell<u32>,
    depth: Cell<usize>,
    /// How many pushes found no room, and have yet to be popped.
    excess: Cell<usize>,
    frames: [Cell<Option<(Sources, Range)>>; DEPTH_LIMIT],
}

#[inline]
fn with_stack(work: impl FnOnce(&Stack)) {
    thread_local! {
        static STACK: Stack = const {
            Stack { epoch: Cell::new(0), depth: Cell::new(0), excess: Cell::new(0), frames: [const { Cell::new(None) }; _] }
        };
    }
    if thread::recording().is_some() {
        STACK.with(|stack| {
            let epoch = EPOCH.load(Relaxed);
            if stack.epoch.replace(epoch) != epoch {
                stack.depth.set(0);
                stack.excess.set(0);
            }
            work(stack)
        });
    }
}

pub fn push(function: &'static Function, name: &[u8]) {
    with_stack(|stack| {
        let index = stack.depth.get();
        let Some(frame) = stack.frames.get(index) else {
            stack.excess.set(stack.excess.get() + 1);
            return lose("ranges nested more than 128 deep are not recorded");
        };
        stack.depth.set(index + 1);
        frame.set(Some((
            function.source,
            Range::begin(function, Shape::Nested, name),
        )));
        tell_recorder(function.source, index, None, name);
    });
}

/// Ends the innermost range of `source`. With none, it began before the attach or never did.
pub fn pop(source: Sources) {
    with_stack(|stack| {
        if let Some(excess) = stack.excess.get().checked_sub(1) {
            return stack.excess.set(excess);
        }
        let frames = &stack.frames[..stack.depth.get()];
        let owned = |(index, frame): (usize, &Cell<Option<(Sources, Range)>>)| {
            frame
                .get()
                .filter(|&(owner, _)| owner == source)
                .map(|(_, range)| (index, range))
        };
        let Some((index, range)) = frames.iter().enumerate().rev().find_map(owned) else {
            return;
        };
        for pair in frames[index..].windows(2) {
            pair[0].set(pair[1].get().map(|(owner, inner)| {
                let span = inner
                    .span
                    .map(|span| range.span.map_or(span, |outer| span.outliving(outer)));
                (owner, Range { span, ..inner })
            }));
        }
        stack.depth.set(frames.len() - 1);
        tell_recorder(source, index, Some(frames.len() - 1), &[]);
        range.end();
    });
}

/// For a pop, `left` is how many ranges remain. CUDA's kernels come late, and bring their own names.
#[inline]
fn tell_recorder(source: Sources, index: usize, left: Option<usize>, name: &[u8]) {
    if gate::renames_kernels()
        && !source.has_any(Sources::CUDA)
        && let Some(thread) = thread::recording()
    {
        let body = RangeName {
            index: index as u32,
            left: left.map_or(RangeName::PUSH, |left| left as u32),
        };
        thread.write(
            &Long::new(thread.encode::<_, 2>(&body), &[], name),
            Some(Lost::Spans),
        );
    }
}

const FREE: u64 = 0;
const BUSY: u64 = u64::MAX;

struct Entry {
    key: AtomicU64,
    range: UnsafeCell<MaybeUninit<Range>>,
}

// SAFETY: only the thread that has changed `key` to `BUSY` touches `range`.
unsafe impl Sync for Entry {}

/// All zeros, so only the pages in use take memory.
static TABLE: [Entry; TABLE_SIZE] = [const {
    Entry {
        key: AtomicU64::new(FREE),
        range: UnsafeCell::new(MaybeUninit::zeroed()),
    }
}; _];

/// Finds one of the places for `key` that holds `content`, and makes it busy.
fn claim(key: u64, content: u64) -> Option<&'static Entry> {
    // Ids count up, so long-lived ranges fill a run of entries. The stride leads out of it.
    const STRIDE: usize = TABLE_SIZE / PROBES + 1;
    let mut places =
        (0..PROBES).map(|probe| &TABLE[(key as usize).wrapping_add(probe * STRIDE) % TABLE_SIZE]);
    places.find(|entry| {
        entry.key.load(Relaxed) == content
            && entry
                .key
                .compare_exchange(content, BUSY, Acquire, Relaxed)
                .is_ok()
    })
}

/// Each copy of a library counts its ids from 0 or 1. The result is neither `FREE` nor `BUSY`.
fn key(library: usize, id: u64) -> u64 {
    (library as u64 + 1) << 56 | id & u64::MAX >> 8
}

pub fn start(function: &'static Function, library: usize, id: u64, name: &[u8]) {
    if thread::recording().is_none() {
        return;
    }
    let Some(entry) = claim(key(library, id), FREE) else {
        return lose(
            "about 65,000 ranges from roctxRangeStart can be open at once, and further ones are not recorded",
        );
    };
    let range = Range::begin(function, Shape::Free, name);
    // SAFETY: this thread made the entry busy.
    unsafe { (*entry.range.get()).write(range) };
    entry.key.store(key(library, id), Release);
}

pub fn stop(library: usize, id: u64) {
    let key = key(library, id);
    if let Some(entry) = claim(key, key) {
        // SAFETY: this thread made the entry busy, and `start` filled it before it set the key.
        let range = unsafe { (*entry.range.get()).assume_init() };
        entry.key.store(FREE, Release);
        range.end();
    }
}

#[cold]
fn lose(why: &str) {
    thread::lose(Lost::Spans, 1);
    super::note(why);
}
