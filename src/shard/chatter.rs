//! Keeps a storm out of the log: past a few lines about single clients, the rest are summed up.

use super::Shard;
use super::timers::Chore;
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
pub struct Chatter {
    lines: usize,
    /// By what they would have been about.
    unsaid: BTreeMap<&'static str, u64>,
    flaps_named: usize,
    flapping_ends: u64,
}

impl Chatter {
    pub fn note_flap(&mut self, client_id: &ClientId, flap: &Flap, is_new: bool) {
        self.flapping_ends += 1;
        if is_new && self.flaps_named < FLAPS_NAMED_MAX {
            self.flaps_named += 1;
            log::warn!("client {client_id:?} is flapping. {flap}");
        }
    }
}

impl Shard {
    /// Whether a line about one client is to be written. Whoever asks for `debug` gets them all.
    pub(super) fn may_log(&mut self, level: Level, about: &'static str) -> bool {
        if !log::log_enabled!(level) {
            return false;
        }
        self.chatter.lines += 1;
        self.schedule_summary();
        let allowed = self.chatter.lines <= LINES_MAX || log::log_enabled!(Level::Debug);
        if !allowed {
            *self.chatter.unsaid.entry(about).or_default() += 1;
        }
        allowed
    }

    pub(super) fn schedule_summary(&mut self) {
        let after_ms = INTERVAL_MS.min(self.settings.flapping.window.ms());
        self.timers.schedule(Chore::Summary, self.now.ms + after_ms);
    }

    pub(super) fn summarize(&mut self) {
        let (Chatter { unsaid, flapping_ends, .. }, shard) =
            (mem::take(&mut self.chatter), self.id);
        if !unsaid.is_empty() {
            let counts: Vec<_> = unsaid.iter().map(|(about, n)| format!("{n} {about}")).collect();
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
        self.flapping.sweep(self.now.wall_ms(), &self.settings.flapping);
        self.counters.flapping.set(self.flapping.count() as u64);
        if self.flapping.count() > 0 {
            self.schedule_summary();
        }
    }
}
