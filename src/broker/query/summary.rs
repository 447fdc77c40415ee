use super::NodeHandle;
use crate::broker::{StatsSnapshot, resident_bytes};
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;

/// A node at a glance. It waits for no shard.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Summary {
    /// These three are of the process that runs it.
    pub version: String,
    pub started_at: u64,
    pub memory_bytes: u64,
    pub listeners: Vec<String>,
    pub problems: Vec<String>,
    pub is_draining: bool,
    pub has_presence_events: bool,
    pub counts: Counts,
    pub rates: Rates,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Counts {
    pub connections: u64,
    pub sessions: u64,
    pub subscriptions: u64,
    pub queued: u64,
    pub flapping: u64,
    pub received: u64,
    pub sent: u64,
    pub takeovers: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Rates {
    pub admitted: f32,
    pub received: f32,
    pub sent: f32,
}

impl NodeHandle {
    pub fn summary(&self) -> Summary {
        let (broker, snapshot) =
            (&self.broker, StatsSnapshot::of(&self.shared, self.broker.started_at_ms));
        let summary = Summary {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: broker.started_at_ms,
            memory_bytes: resident_bytes(),
            has_presence_events: broker.current.read().presence_events,
            counts: Counts {
                connections: snapshot.stats.connections,
                sessions: snapshot.stats.sessions,
                subscriptions: snapshot.sum(|shard| &shard.subscriptions),
                queued: snapshot.sum(|shard| &shard.queued),
                flapping: snapshot.sum(|shard| &shard.flapping),
                received: snapshot.stats.received,
                sent: snapshot.stats.sent,
                takeovers: snapshot.takeovers(),
            },
            ..Summary::default()
        };
        if self.name != broker.node {
            return summary;
        }
        Summary {
            listeners: broker.urls.clone(),
            problems: broker.problems(),
            is_draining: self.shared.draining.load(Relaxed),
            rates: {
                let rates = broker.rates.lock();
                Rates { admitted: rates.admitted, received: rates.received, sent: rates.sent }
            },
            ..summary
        }
    }
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        add(&mut self.connections, other.connections);
        add(&mut self.sessions, other.sessions);
        add(&mut self.subscriptions, other.subscriptions);
        add(&mut self.queued, other.queued);
        add(&mut self.flapping, other.flapping);
        add(&mut self.received, other.received);
        add(&mut self.sent, other.sent);
        add(&mut self.takeovers, other.takeovers);
    }
}
