//! The steady clock, which all stored deadlines go by: the wall clock without its steps.
//!
//! A step of the wall clock shows against the monotonic clock. The sum of all steps is logged, so a
//! restart takes up the steady clock where it was, plus the time for which the broker was down.

use super::{Context, PeriodicTask};
use crate::model::{Message, MessageBuf, Now};
use crate::wal::{ClockReading, Record};
use std::sync::atomic::Ordering::Relaxed;

/// A smaller difference is not taken for a step.
const STEP_MS: u64 = 500;
/// How often a shard with stored deadlines looks at the clock.
const WATCH_MS: u64 = 1000;
/// How often it logs the time, so that a start with the wall clock in the past is noticed.
const LOG_INTERVAL_MS: u64 = 60_000;

#[derive(Clone, Copy)]
pub(super) struct SteadyClock {
    /// How far it is ahead of the monotonic clock.
    offset_ms: i64,
    /// How far the wall clock is ahead of it.
    skew_ms: i64,
    logged: ClockReading,
    messages_use_wall_clock: bool,
}

impl SteadyClock {
    pub fn new(messages_use_wall_clock: bool, now: Now) -> Self {
        let offset_ms = now.wall_ms() as i64 - now.ms as i64;
        Self { offset_ms, skew_ms: 0, logged: ClockReading::default(), messages_use_wall_clock }
    }

    fn resume(&mut self, logged: ClockReading, now: Now) {
        let steady_ms = now.wall_ms().saturating_add_signed(-logged.skew_ms).max(logged.steady_ms);
        self.offset_ms = steady_ms as i64 - now.ms as i64;
        self.skew_ms = now.wall_ms() as i64 - steady_ms as i64;
        self.logged = logged;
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

    /// Returns how far the wall clock is ahead of the one that messages expire by.
    #[inline]
    fn message_skew_ms(&self) -> i64 {
        if self.messages_use_wall_clock { 0 } else { self.skew_ms }
    }
}

impl Context {
    /// Returns the time that sessions and wills expire by.
    #[inline]
    pub fn steady_ms(&self) -> u64 {
        self.now.wall_ms().saturating_add_signed(-self.clock.skew_ms)
    }

    /// Returns the monotonic time at which a time of the steady clock falls, or now if it has passed.
    pub fn monotonic_of_steady(&self, steady_ms: u64) -> u64 {
        self.now.ms.saturating_add(steady_ms.saturating_sub(self.steady_ms()))
    }

    /// Returns the time that messages expire and age by.
    #[inline]
    pub fn message_time_ms(&self) -> u64 {
        self.now.wall_ms().saturating_add_signed(-self.clock.message_skew_ms())
    }

    #[inline]
    pub fn message_time_s(&self) -> u32 {
        (self.message_time_ms() / 1000) as u32
    }

    /// Returns the monotonic time at which a message's deadline has passed.
    pub fn monotonic_after(&self, deadline_ms: u64) -> u64 {
        self.now.ms.saturating_add(deadline_ms.saturating_sub(self.message_time_ms())) + 1
    }

    /// Returns a message as the embedding program sees it, with its deadline by the wall clock.
    pub fn message_for_hooks(&self, message: MessageBuf) -> Message {
        Message(message.with_deadline_moved(self.clock.message_skew_ms()))
    }

    /// Undoes [`Context::message_for_hooks`].
    pub fn message_from_hooks(&self, message: Message) -> MessageBuf {
        message.0.with_deadline_moved(-self.clock.message_skew_ms())
    }

    /// Takes up the steady clock where an earlier run left it.
    pub fn resume_clock(&mut self, logged: ClockReading) {
        self.clock.resume(logged, self.now);
        self.shared.message_skew_ms.store(self.clock.message_skew_ms(), Relaxed);
        if self.clock.skew_ms != logged.skew_ms {
            self.log_clock();
        }
    }

    pub fn log_clock_if_due(&mut self) {
        if self.steady_ms() >= self.clock.logged.steady_ms + LOG_INTERVAL_MS {
            self.log_clock();
        }
    }

    #[inline]
    pub(super) fn advance_clock(&mut self) {
        if self.clock.advance(self.now) {
            self.shared.message_skew_ms.store(self.clock.message_skew_ms(), Relaxed);
            self.log_clock();
        }
    }

    /// Makes sure that a step is seen soon, also while nothing else happens.
    #[inline]
    pub(super) fn watch_clock(&mut self) {
        if self.timers.has_stored_deadlines() && self.accounting.wal.is_on() {
            self.timers.schedule(PeriodicTask::CheckClock, self.now.ms + WATCH_MS);
        }
    }

    #[cold]
    fn log_clock(&mut self) {
        let reading = ClockReading { steady_ms: self.steady_ms(), skew_ms: self.clock.skew_ms };
        self.clock.logged = reading;
        self.accounting.wal.record(Record::Clock(reading));
    }
}
