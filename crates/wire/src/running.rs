//! The calls that a thread is in, kept where the recorder can read them after the process has died.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::message::{Call, Header, InnerCall};

/// Calls nested deeper than this are not noted. The ones around them are.
const DEPTH: usize = 4;

#[repr(C)]
#[derive(Default)]
struct Frame {
    /// 0 when the frame is empty.
    correlation: AtomicU64,
    header: AtomicU64,
    ancestor: AtomicU64,
    start: AtomicU64,
}

/// One thread's frames. The recorder reads them only at the end, so the thread keeps the cache line.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Running([Frame; DEPTH]);

impl Running {
    #[inline(always)]
    pub fn enter(&self, depth: u8, header: Header, correlation: u64, ancestor: u64, start: u64) {
        if let Some(frame) = self.0.get(usize::from(depth)) {
            frame.header.store(header.0, Relaxed);
            frame.ancestor.store(ancestor, Relaxed);
            frame.start.store(start, Relaxed);
            frame.correlation.store(correlation, Release);
        }
    }

    /// Call after the call's message is written. A thread that dies in between leaves it in both places.
    #[inline(always)]
    pub fn leave(&self, depth: u8) {
        if let Some(frame) = self.0.get(usize::from(depth)) {
            frame.correlation.store(0, Release);
        }
    }

    /// Innermost first, each with an `end` of 0.
    pub fn calls(&self) -> impl Iterator<Item = (Header, InnerCall)> {
        self.0.iter().rev().filter_map(|frame| {
            let call = Call {
                correlation: frame.correlation.load(Acquire),
                start: frame.start.load(Relaxed),
                end: 0,
            };
            let inner = InnerCall {
                call,
                ancestor: frame.ancestor.load(Relaxed),
            };
            (call.correlation != 0).then(|| (Header(frame.header.load(Relaxed)), inner))
        })
    }
}
