//! Keeps a storm out of the log: past a few lines about single clients, the rest are summed up.

use super::Monitor;
use crate::history::Flap;
use crate::model::ClientId;
use log::Level;
use std::collections::BTreeMap;
use std::mem;

const INTERVAL_MS: u64 = 10_000;
const LINES_MAX: usize = 50;
const FLAPS_NAMED_MAX: usize = 5;

/// What has happened in the present interval.
#[derive(Default)]
pub(super) struct LogThrottle {
    lines: usize,
    /// By what they would have been about.
    left_out: BTreeMap<&'static str, u64>,
    flaps_named: usize,
    flapping_ends: u64,
}

impl LogThrottle {
    pub fn note_flap(&mut self, client_id: &ClientId, flap: &Flap, is_new: bool) {
        self.flapping_ends += 1;
        if is_new && self.flaps_named < FLAPS_NAMED_MAX {
            self.flaps_named += 1;
            log::warn!("client {client_id:?} is flapping. {flap}");
        }
    }
}

impl Monitor {
    /// Returns whether a line about one client is to be written, and counts it if not. At the level
    /// `debug` all are written.
    pub fn may_log(&mut self, level: Level, about: &'static str) -> bool {
        if !log::log_enabled!(level) {
            return false;
        }
        self.log_throttle.lines += 1;
        self.wants_summary = true;
        let allowed = self.log_throttle.lines <= LINES_MAX || log::log_enabled!(Level::Debug);
        if !allowed {
            *self.log_throttle.left_out.entry(about).or_default() += 1;
        }
        allowed
    }

    /// Returns when [`Monitor::summarize`] has to be called, if this turn has given it something to do.
    #[inline]
    pub fn take_summary_request(&mut self) -> Option<u64> {
        mem::take(&mut self.wants_summary)
            .then(|| self.now.ms + INTERVAL_MS.min(self.flapping_settings.window.ms()))
    }

    /// Logs what was left out, forgets the ids that no longer flap, and begins a new interval.
    pub fn summarize(&mut self) {
        let LogThrottle { left_out, flapping_ends, .. } = mem::take(&mut self.log_throttle);
        let shard = self.shard;
        if !left_out.is_empty() {
            let counts: Vec<_> = left_out.iter().map(|(about, n)| format!("{n} {about}")).collect();
            log::warn!("shard {shard} left out lines about single clients: {}", counts.join(", "));
        }
        let worst = self.flapping.iter().max_by_key(|(_, flap)| flap.per_minute());
        if let Some((client_id, flap)) = worst.filter(|_| flapping_ends > 0) {
            log::warn!(
                "shard {shard} has {} flapping client ids, which lost {flapping_ends} more connections; \
                 the worst is {client_id:?}. {flap}",
                self.flapping.count()
            );
        }
        self.flapping.sweep(self.now.wall_ms(), &self.flapping_settings);
        self.counters.flapping.set(self.flapping.count() as u64);
        self.wants_summary |= self.flapping.count() > 0;
    }
}
