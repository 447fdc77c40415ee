use crate::model::{Now, wall_us};
use std::time::{Duration, Instant};

/// How often the wall clock is read. In between it is worked out from the monotonic one.
const WALL_REFRESH_US: u64 = 1000;

/// Copies of one clock agree on monotonic time.
#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
    /// A monotonic time, and the wall time then.
    anchor_us: (u64, u64),
    read_at: Duration,
    last: Now,
}

impl Clock {
    pub fn start() -> Self {
        let wall_us = wall_us();
        Self {
            start: Instant::now(),
            anchor_us: (0, wall_us),
            read_at: Duration::ZERO,
            last: Now { ms: 0, wall_us },
        }
    }

    pub fn read(&mut self) -> Now {
        self.read_within(WALL_REFRESH_US)
    }

    /// Returns the time, with any step that the wall clock has just made.
    pub fn read_exactly(&mut self) -> Now {
        self.read_within(0)
    }

    fn read_within(&mut self, wall_age_us: u64) -> Now {
        self.read_at = self.start.elapsed();
        let us = self.read_at.as_micros() as u64;
        if us - self.anchor_us.0 >= wall_age_us {
            self.anchor_us = (us, wall_us());
        }
        self.last = Now { ms: us / 1000, wall_us: self.anchor_us.1 + (us - self.anchor_us.0) };
        self.last
    }

    pub fn since_read(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.read_at)
    }

    /// Returns the monotonic time of an instant.
    pub fn ms_at(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.start).as_millis() as u64
    }

    pub fn last(&self) -> Now {
        self.last
    }
}
