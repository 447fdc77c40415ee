use super::Control;
use crate::model::{Counter, Counters, Stats, wall_us};
use crate::shard::Commons;

/// The broker's counts at one moment, without the connections that the embedding program and the
/// admin port make.
pub struct Census<'a> {
    pub shards: &'a [std::sync::Arc<Counters>],
    pub stats: Stats,
    pub retained: u64,
    pub uptime_s: u64,
}

impl Control {
    pub fn census(&self) -> Census<'_> {
        Census::of(&self.commons, self.started_at_ms)
    }
}

impl<'a> Census<'a> {
    pub fn of(commons: &'a Commons, started_at_ms: u64) -> Self {
        let (shards, retained) = (&commons.counters[..], commons.retained.read().count() as u64);
        let uptime_s = (wall_us() / 1000).saturating_sub(started_at_ms) / 1000;
        let mut census = Self { shards, stats: commons.stats(), retained, uptime_s };
        census.stats.connections = census.sum(|shard| &shard.connections);
        let embedded = census.sum(|shard| &shard.embedded_connections);
        census.stats.sessions = census.stats.sessions.saturating_sub(embedded);
        census
    }

    /// The shards are not read at one instant, so a sum that would be below 0 is 0.
    pub fn sum(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        let sum = self.shards.iter().map(|shard| counter(shard).get()).fold(0, u64::wrapping_add);
        (sum as i64).max(0) as u64
    }

    pub fn takeovers(&self) -> u64 {
        ["takenover", "discarded"].iter().filter_map(|name| self.stats.ends.get(name)).sum()
    }
}

/// Of the whole process; 0 where there is no `/proc`.
pub fn resident_bytes() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}
