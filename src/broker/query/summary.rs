use super::NodeHandle;
use crate::api::query::NodeSummary;
use crate::api::{Counts, NodeRates};
use crate::broker::{StatsSnapshot, resident_bytes};
use std::sync::atomic::Ordering::Relaxed;

impl NodeHandle {
    /// Returns the node's state and counts, without waiting for a shard.
    pub fn summary(&self) -> NodeSummary {
        let broker = &self.broker;
        let snapshot = StatsSnapshot::of(&self.shared, broker.started_at_ms);
        let summary = NodeSummary {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: broker.started_at_ms,
            memory_bytes: resident_bytes(),
            has_presence_events: broker.current.read().presence_events,
            counts: Counts {
                connections: snapshot.stats.connections,
                sessions: snapshot.stats.sessions,
                subscriptions: snapshot.sum(|shard| &shard.subscriptions),
                retained: snapshot.retained,
                retained_bytes: snapshot.stats.retained_bytes,
                queued: snapshot.sum(|shard| &shard.queued),
                flapping: snapshot.sum(|shard| &shard.flapping),
                received: snapshot.stats.received,
                sent: snapshot.stats.sent,
                takeovers: snapshot.takeovers(),
            },
            ..NodeSummary::default()
        };
        if self.name != broker.node {
            return summary;
        }
        let problems = broker.problems();
        let rates = broker.rates.lock();
        NodeSummary {
            listeners: broker.urls.clone(),
            problems,
            is_draining: self.shared.draining.load(Relaxed),
            rates: NodeRates {
                admitted: rates.admitted,
                received: rates.received,
                sent: rates.sent,
            },
            ..summary
        }
    }
}
