//! Bounded polling.

use std::time::{Duration, Instant};

/// A time limit, with a pause that grows as the wait goes on.
pub struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        let start = Instant::now();
        Self { start, limit }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn expired(&self) -> bool {
        self.elapsed() >= self.limit
    }

    /// Sleeps before the next look. Returns false, at once, if time is up.
    pub fn pause(&self) -> bool {
        if self.expired() {
            return false;
        }
        let nap = self.elapsed() / 8;
        std::thread::sleep(nap.clamp(Duration::from_micros(10), Duration::from_millis(2)));
        true
    }
}
