//! Calls, as nested slices on their threads' tracks.
//!
//! A thread's calls arrive in the order of their ends, so a call comes after those inside it. That
//! is the right order for ends. Beginnings at the same nanosecond need the opposite one, so the
//! beginnings of inner calls are held until their outermost call arrives, and written in reverse.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use wavetap_trace::{Call, ProcessKey};

use super::canvas::{Begin, Track, TrackKind};
use super::{Launch, Timeline};

/// Beyond this many, only the calls that began first are still held: no other can begin with the
/// outermost call.
const MAX_HELD: usize = 1024;

#[derive(Default)]
pub struct Threads {
    threads: BTreeMap<(ProcessKey, u32), Thread>,
}

struct Thread {
    track: Track,
    /// Inner calls of one outermost call, whose ends are written and whose beginnings are not.
    held: Vec<(Call, Vec<u64>)>,
}

impl Threads {
    pub fn add(
        &mut self,
        timeline: &mut Timeline,
        call: Call,
        values: &[u64],
        launch: Option<Launch>,
    ) -> io::Result<()> {
        let thread = match self.threads.entry((call.process, call.tid)) {
            Entry::Occupied(thread) => thread.into_mut(),
            Entry::Vacant(thread) => thread.insert(Thread::new(timeline, call.process, call.tid)?),
        };
        // The outermost call never arrives if its API was not traced.
        let related =
            |(held, _): &(Call, _)| [call.ancestor, call.correlation].contains(&held.ancestor);
        if !thread.held.first().is_none_or(related) {
            thread.release(timeline, 0)?;
        }
        if call.ancestor == 0 || call.end <= call.start {
            begin(timeline, thread.track, &call, values, launch)?;
        } else {
            thread.held.push((call, values.to_vec()));
        }
        timeline
            .canvas
            .end(thread.track, call.end.max(call.start))?;
        if call.ancestor == 0 {
            thread.release(timeline, 0)?;
        } else if thread.held.len() > MAX_HELD {
            let first = thread.held[0].0.start;
            let together = thread
                .held
                .iter()
                .take_while(|(held, _)| held.start == first)
                .count();
            thread.release(timeline, together.min(MAX_HELD / 2))?;
        }
        Ok(())
    }

    pub fn finish(mut self, timeline: &mut Timeline) -> io::Result<()> {
        self.threads
            .values_mut()
            .try_for_each(|thread| thread.release(timeline, 0))
    }
}

impl Thread {
    fn new(timeline: &mut Timeline, process: ProcessKey, tid: u32) -> io::Result<Self> {
        let view = timeline.view;
        let name = view
            .definitions
            .thread_name(process, tid)
            .unwrap_or("THREAD");
        let (pid, process) = (view.pid(process), timeline.process(process)?);
        let track = timeline.canvas.track(TrackKind::Thread {
            process,
            pid,
            tid,
            name,
        })?;
        Ok(Self {
            track,
            held: Vec::new(),
        })
    }

    /// Writes the beginnings of all held calls but the first `keep`.
    fn release(&mut self, timeline: &mut Timeline, keep: usize) -> io::Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        for (call, values) in self.held.drain(keep..).rev() {
            begin(timeline, self.track, &call, &values, None)?;
        }
        self.held.shrink_to(8);
        Ok(())
    }
}

fn begin(
    timeline: &mut Timeline,
    track: Track,
    call: &Call,
    values: &[u64],
    launch: Option<Launch>,
) -> io::Result<()> {
    let kind = timeline.annotate_call(call, values, launch.map_or(0, |launch| launch.stream));
    timeline.canvas.begin(Begin {
        track,
        time: call.start,
        end: call.end.max(call.start),
        category: kind.domain.category(),
        name: &timeline.view.function_name(call.function),
        arrows_out: launch.map_or(0..0, |launch| launch.first_arrow..launch.end_arrow),
        arrow_in: 0,
    })
}
