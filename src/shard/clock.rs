//! The steady clock, which all stored deadlines go by: the wall clock without its steps.
//!
//! A step of the wall clock shows against the monotonic clock. The sum of all steps is logged, so a
//! restart takes up the steady clock where it was, plus the time for which the broker was down.

use super::Shard;
use super::timers::Chore;
use crate::model::{MessageBuf, Now};
use crate::wal::{ClockReading, Record};
use std::sync::atomic::Ordering::Relaxed;

/// A smaller difference is not taken for a step.
const STEP_MS: u64 = 500;
/// How often a shard with stored deadlines looks at the clock.
const WATCH_MS: u64 = 1000;
/// How often it logs the time, so that a start with the wall clock in the past is noticed.
const LOG_INTERVAL_MS: u64 = 60_000;

#[derive(Clone, Copy)]
pub struct SteadyClock {
    /// How far it is ahead of the monotonic clock.
    offset_ms: i64,
    /// How far the wall clock is ahead of it.
    skew_ms: i64,
    logged: ClockReading,
}

impl SteadyClock {
    pub fn resume(logged: ClockReading, now: Now) -> Self {
        let steady_ms = now.wall_ms().saturating_add_signed(-logged.skew_ms).max(logged.steady_ms);
        Self {
            offset_ms: steady_ms as i64 - now.ms as i64,
            skew_ms: now.wall_ms() as i64 - steady_ms as i64,
            logged,
        }
    }

    /// Returns whether the wall clock has stepped.
    #[inline]
    fn advance(&mut self, now: Now) -> bool {
        let skew_ms = now.wall_ms() as i64 - now.ms as i64 - self.offset_ms;
        let has_stepped = skew_ms.abs_diff(self.skew_ms) > STEP_MS;
        if has_stepped {
            self.skew_ms = skew_ms;
        }
        has_stepped
    }
}

impl Shard {
    /// For the time since a session lost its connection.
    #[inline]
    pub(super) fn steady_ms(&self) -> u64 {
        self.now.wall_ms().saturating_add_signed(-self.clock.skew_ms)
    }

    /// The monotonic time at which a time of the steady clock falls, or now if it has passed.
    pub(super) fn monotonic_of_steady(&self, steady_ms: u64) -> u64 {
        self.now.ms.saturating_add(steady_ms.saturating_sub(self.steady_ms()))
    }

    /// For the expiry and the age of messages.
    #[inline]
    pub(super) fn message_time_ms(&self) -> u64 {
        self.now.wall_ms().saturating_add_signed(-self.message_skew_ms())
    }

    #[inline]
    pub(super) fn message_time_s(&self) -> u32 {
        (self.message_time_ms() / 1000) as u32
    }

    /// The monotonic time at which a message's deadline has passed.
    pub(super) fn monotonic_after(&self, deadline_ms: u64) -> u64 {
        self.now.ms.saturating_add(deadline_ms.saturating_sub(self.message_time_ms())) + 1
    }

    /// The nodes of a cluster share messages, and have only the wall clock in common.
    #[inline]
    pub(super) fn message_skew_ms(&self) -> i64 {
        if self.outlet.is_some() { 0 } else { self.clock.skew_ms }
    }

    /// A message as the embedding program sees it, with its deadline by the wall clock.
    pub(super) fn for_hooks(&self, message: MessageBuf) -> MessageBuf {
        message.with_deadline_moved(self.message_skew_ms())
    }

    pub(super) fn resume_clock(&mut self, logged: ClockReading) {
        self.clock = SteadyClock::resume(logged, self.now);
        self.shared.message_skew_ms.store(self.message_skew_ms(), Relaxed);
        if self.clock.skew_ms != logged.skew_ms {
            self.log_clock();
        }
    }

    #[inline]
    pub(super) fn advance_clock(&mut self) {
        if self.clock.advance(self.now) {
            self.shared.message_skew_ms.store(self.message_skew_ms(), Relaxed);
            self.log_clock();
        }
    }

    /// Makes sure that a step is seen soon, also while nothing else happens.
    #[inline]
    pub(super) fn watch_clock(&mut self) {
        if self.timers.has_stored_deadlines() && self.accounting.wal.is_on() {
            self.timers.schedule(Chore::Clock, self.now.ms + WATCH_MS);
        }
    }

    pub(super) fn log_clock_if_due(&mut self) {
        if self.steady_ms() >= self.clock.logged.steady_ms + LOG_INTERVAL_MS {
            self.log_clock();
        }
    }

    #[cold]
    fn log_clock(&mut self) {
        let reading = ClockReading { steady_ms: self.steady_ms(), skew_ms: self.clock.skew_ms };
        self.clock.logged = reading;
        self.accounting.wal.record(Record::Clock(reading));
    }
}
