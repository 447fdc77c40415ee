use super::BrokerState;
use crate::model::{Counter, Counters, Stats, wall_ms};
use crate::shard::SharedState;

/// The broker's counts at one moment, without the connections that the embedding program and the
/// admin port make.
pub struct StatsSnapshot<'a> {
    pub shards: &'a [std::sync::Arc<Counters>],
    pub stats: Stats,
    pub retained: u64,
    pub uptime_s: u64,
}

impl BrokerState {
    pub fn snapshot(&self) -> StatsSnapshot<'_> {
        StatsSnapshot::of(&self.shared, self.started_at_ms)
    }

    /// Returns what is charged to `limits.memory_bytes`, by the name of its use.
    #[cfg(any(feature = "admin", feature = "cli"))]
    pub fn memory_by_use(&self) -> Vec<(&'static str, u64)> {
        let unwritten_bytes = self.write_queue.as_ref().map_or(0, |queue| queue.unwritten_bytes());
        let uses = crate::model::MemoryUse::ALL.map(|it| (it.name(), self.shared.memory_bytes(it)));
        uses.into_iter().chain([("store_buffer", unwritten_bytes as u64)]).collect()
    }
}

impl<'a> StatsSnapshot<'a> {
    pub fn of(shared: &'a SharedState, started_at_ms: u64) -> Self {
        let shards = &shared.counters[..];
        let retained = shared.retained.read().count() as u64;
        let uptime_s = wall_ms().saturating_sub(started_at_ms) / 1000;
        let mut snapshot = Self { shards, stats: shared.stats(), retained, uptime_s };
        snapshot.stats.connections = snapshot.sum(|shard| &shard.connections);
        let embedded = snapshot.sum(|shard| &shard.embedded_connections);
        snapshot.stats.sessions = snapshot.stats.sessions.saturating_sub(embedded);
        snapshot
    }

    /// Sums a counter over the shards. They are not read at one instant, so a negative sum is 0.
    pub fn sum(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        let sum = self.shards.iter().map(|shard| counter(shard).get()).fold(0, u64::wrapping_add);
        (sum as i64).max(0) as u64
    }

    pub fn takeovers(&self) -> u64 {
        ["takenover", "discarded"].iter().filter_map(|name| self.stats.ends.get(name)).sum()
    }
}

/// Returns the resident memory of the process, or 0 where there is no `/proc`.
pub fn resident_bytes() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}
