//! The rates of the last second, which every node reports, also one without an admin port.

use crate::model::{Counter, Counters};
use std::sync::Arc;
use std::time::Instant;

/// A sample that comes sooner than this after the last is ignored.
const INTERVAL_MIN_S: f32 = 0.9;

/// Connections admitted, and messages received and sent, per second.
#[derive(Default)]
pub struct Rates {
    pub admitted: f32,
    pub received: f32,
    pub sent: f32,
    last: Option<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    admitted: u64,
    received: u64,
    sent: u64,
}

impl Rates {
    /// Reads the shards' counters, and updates the rates about once a second.
    pub fn sample(&mut self, shards: &[Arc<Counters>]) {
        let sum = |pick: fn(&Counters) -> &Counter| shards.iter().map(|s| pick(s).get()).sum();
        let now = Sample {
            at: Instant::now(),
            admitted: sum(|s| &s.admitted),
            received: sum(|s| &s.received),
            sent: sum(|s| &s.sent),
        };
        let before = *self.last.get_or_insert(now);
        let seconds = (now.at - before.at).as_secs_f32();
        if seconds >= INTERVAL_MIN_S {
            let rate = |now: u64, before: u64| now.saturating_sub(before) as f32 / seconds;
            self.admitted = rate(now.admitted, before.admitted);
            self.received = rate(now.received, before.received);
            self.sent = rate(now.sent, before.sent);
            self.last = Some(now);
        }
    }
}
