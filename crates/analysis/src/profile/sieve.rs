//! The last test of a filter, and the times that the events cover.

use crate::filter::Selector;

pub(super) struct Sieve<'a> {
    selector: &'a Selector<'a>,
    /// The times of all events, and of those that pass the filter.
    pub all: Extent,
    pub counted: Extent,
}

#[derive(Clone, Copy)]
pub(super) struct Extent(pub u64, pub u64);

impl Extent {
    const EMPTY: Self = Self(u64::MAX, 0);

    #[inline]
    pub fn add(&mut self, (start, end): (u64, u64)) {
        self.absorb(Self(start, end.max(start)));
    }

    #[inline]
    fn absorb(&mut self, other: Self) {
        *self = Self(self.0.min(other.0), self.1.max(other.1));
    }
}

impl<'a> Sieve<'a> {
    pub fn new(selector: &'a Selector<'a>) -> Self {
        Self {
            selector,
            all: Extent::EMPTY,
            counted: Extent::EMPTY,
        }
    }

    /// Adds the test of time to the rest of the filter, whose answer is `chosen`.
    #[inline]
    pub fn passes(&mut self, chosen: bool, times: (u64, u64)) -> bool {
        self.all.add(times);
        let passes = chosen && self.selector.time(times.0);
        if passes {
            self.counted.add(times);
        }
        passes
    }

    pub fn absorb(&mut self, other: Sieve) {
        self.all.absorb(other.all);
        self.counted.absorb(other.counted);
    }
}
