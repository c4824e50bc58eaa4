//! Spreads intervals over lanes, so that those in one lane nest or follow each other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Takes intervals in the order of their starts. Of two that may nest and start together, the longer
/// comes first. Lanes count from 0, and a new one is always the next number.
#[derive(Default)]
pub struct Lanes {
    /// The ends of the intervals that are open in lane 0, the only one in which they nest.
    open: Vec<u64>,
    /// The other lanes in use, by when they fall free.
    busy: BinaryHeap<Reverse<(u64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Lanes {
    pub fn place(&mut self, start: u64, end: u64, may_nest: bool) -> usize {
        while self.open.pop_if(|until| *until <= start).is_some() {}
        if self
            .open
            .last()
            .is_none_or(|&until| may_nest && end <= until)
        {
            self.open.push(end);
            return 0;
        }
        while let Some(&Reverse((until, lane))) = self.busy.peek()
            && until <= start
        {
            self.busy.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self
            .free
            .pop()
            .map_or(self.busy.len() + 1, |Reverse(lane)| lane);
        self.busy.push(Reverse((end, lane)));
        lane
    }
}
