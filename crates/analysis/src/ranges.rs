//! GPU time for each range and OpenMP construct.
//!
//! Work belongs to the spans that were open on the thread that submitted it, at the moment when it
//! did, however much later the work ran.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use foldhash::HashMap;
use wavetap_trace::{Definitions, FunctionId, Shape, Span, Timing, domain};

use crate::ordered::Unordered;
use crate::summary::timing_of;
use crate::{Durations, Named};

/// The room for names, and what each costs besides its text.
const NAME_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 1024;

/// The spans of one name. Their work includes that of the spans inside them.
#[derive(Clone, Debug, Default)]
pub struct RangeRow {
    pub name: String,
    pub is_openmp: bool,
    /// How long each was open.
    pub host: Durations,
    /// The sum of each one's kernels and copies. It is empty for marks.
    pub gpu: Durations,
    pub kernels: u64,
    pub kernel_time: u64,
    /// Without those that are among the kernels.
    pub copies: u64,
    pub copy_time: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Submitted {
    Kernel,
    Copy,
    CopyByKernel,
}

#[derive(Default)]
pub(crate) struct Ranges {
    rows: Vec<RangeRow>,
    by_text: HashMap<FunctionId, HashMap<String, usize>>,
    by_name: HashMap<(bool, String), usize>,
    name_bytes: usize,
    /// Start, duration, thread and row.
    spans: Unordered<4>,
    /// The time of submission, duration, and thread with [`Submitted`].
    work: Unordered<3>,
}

/// Counts and times of kernels, then of copies. They wrap, and only differences are used.
type Sums = [u64; 4];

#[derive(Clone, Default)]
struct Stack {
    sums: Sums,
    /// Each span's end and row, and the thread's sums when it began.
    open: BinaryHeap<Reverse<(u64, usize, Sums)>>,
}

impl Ranges {
    pub fn add_span(&mut self, definitions: &Definitions, thread: usize, span: &Span) {
        let (call, row) = (&span.call, self.row_of(definitions, span));
        self.rows[row].host.add(timing_of(call));
        if span.shape != Shape::Instant {
            let duration = call.end.saturating_sub(call.start);
            (self.spans).push([call.start, duration, thread as u64, row as u64]);
        }
    }

    #[inline]
    pub fn add_work(&mut self, thread: usize, submitted: u64, what: Submitted, timing: Timing) {
        let duration = match timing {
            Timing::Timed { start, end } => end.saturating_sub(start),
            _ => 0,
        };
        (self.work).push([submitted, duration, (thread as u64) << 2 | what as u64]);
    }

    /// Gives the rows in order of first sight. `each` gets every span's thread, depth, row and times.
    /// `principals` has for each thread the one whose ranges its work counts for too.
    pub fn finish(
        mut self,
        principals: &[Option<usize>],
        has_kernels: bool,
        mut each: impl FnMut(usize, usize, usize, (u64, u64)),
    ) -> io::Result<Vec<RangeRow>> {
        let (mut spans, mut work) = (self.spans.finish()?, self.work.finish()?);
        let mut stacks = vec![Stack::default(); principals.len()];
        loop {
            let limit = work.peek().unwrap_or(u64::MAX);
            while let Some([start, duration, thread, row]) = spans.next_up_to(limit)? {
                let (thread, row) = (thread as usize, row as usize);
                let stack = &mut stacks[thread];
                stack.close(&mut self.rows, |end| end <= start);
                each(thread, stack.open.len(), row, (start, start + duration));
                (stack.open).push(Reverse((start + duration, row, stack.sums)));
            }
            let Some([submitted, duration, what]) = work.next_up_to(u64::MAX)? else {
                break;
            };
            let place = match what & 3 {
                kind if kind == Submitted::Kernel as u64 => 0,
                kind if kind == Submitted::CopyByKernel as u64 && has_kernels => continue,
                _ => 2,
            };
            let thread = (what >> 2) as usize;
            for thread in [thread].into_iter().chain(principals[thread]) {
                let stack = &mut stacks[thread];
                stack.close(&mut self.rows, |end| end < submitted);
                stack.sums[place] += 1;
                stack.sums[place + 1] = stack.sums[place + 1].wrapping_add(duration);
            }
        }
        for stack in &mut stacks {
            stack.close(&mut self.rows, |_| true);
        }
        Ok(self.rows)
    }

    fn row_of(&mut self, definitions: &Definitions, span: &Span) -> usize {
        let id = span.call.function;
        let texts = self.by_text.entry(id).or_default();
        if let Some(&row) = texts.get(&span.name) {
            return row;
        }
        let has_room = self.name_bytes < NAME_BYTES;
        let name = match has_room {
            true => definitions.span_name(id, &span.name).into_owned(),
            false => Named::<()>::OTHERS.into(),
        };
        let function = definitions.function(id);
        let is_openmp = function.is_some_and(|function| function.domain == domain::OPENMP);
        let entry = self.by_name.entry((is_openmp, name));
        let row = *entry.or_insert_with_key(|(_, name)| {
            self.rows.push(RangeRow {
                name: name.clone(),
                is_openmp,
                ..RangeRow::default()
            });
            self.rows.len() - 1
        });
        if has_room {
            self.name_bytes += 3 * span.name.len() + ENTRY_BYTES;
            texts.insert(span.name.clone(), row);
        }
        row
    }
}

impl Stack {
    #[inline]
    fn close(&mut self, rows: &mut [RangeRow], has_ended: impl Fn(u64) -> bool) {
        while let Some(&Reverse((end, row, before))) = self.open.peek()
            && has_ended(end)
        {
            self.open.pop();
            let [kernels, kernel_time, copies, copy_time] =
                std::array::from_fn(|index| self.sums[index].wrapping_sub(before[index]));
            let row = &mut rows[row];
            row.kernels += kernels;
            row.copies += copies;
            row.kernel_time = row.kernel_time.saturating_add(kernel_time);
            row.copy_time = row.copy_time.saturating_add(copy_time);
            let end = kernel_time.saturating_add(copy_time);
            row.gpu.add(Timing::Timed { start: 0, end });
        }
    }
}
