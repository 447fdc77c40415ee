//! The broker as a whole: its health, its counts, and reloads.

use super::error::NoParameters;
use super::{Reply, State};
use crate::Reloaded;
use crate::broker::resident_bytes;
use crate::wal::WriteQueue;
use axum::Json;
use axum::http::StatusCode;
use serde_json::{Map, Value, json};

/// How many of the large queues the status names.
const LARGE_QUEUES_LISTED: usize = 20;

pub async fn health(admin: State) -> (StatusCode, String) {
    match admin.broker.problems() {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

pub async fn status(admin: State, _: NoParameters) -> Json<Value> {
    let cluster = super::nodes::totals(&admin).await;
    let (broker, snapshot) = (&admin.broker, admin.broker.snapshot());
    let stats = &snapshot.stats;
    let drops: Map<_, _> =
        stats.drops.iter().map(|(reason, &n)| (reason.name().into(), n.into())).collect();
    let mut large_queues = broker.shared.large_queues.list();
    large_queues.truncate(LARGE_QUEUES_LISTED);
    let mut status = json!({
        "node": broker.node,
        "version": env!("CARGO_PKG_VERSION"),
        "started_at": broker.started_at_ms,
        "shards": snapshot.shards.len(),
        "listeners": broker.urls,
        "problems": broker.problems(),
        "connections": stats.connections,
        "sessions": stats.sessions,
        "subscriptions": snapshot.sum(|shard| &shard.subscriptions),
        "retained": snapshot.retained,
        "retained_bytes": stats.retained_bytes,
        "queued": snapshot.sum(|shard| &shard.queued),
        "queued_bytes": stats.queued_bytes,
        "large_queues": large_queues,
        "flapping": snapshot.sum(|shard| &shard.flapping),
        "history_bytes": snapshot.sum(|shard| &shard.history_bytes),
        "memory_bytes": resident_bytes(),
        "received": stats.received,
        "sent": stats.sent,
        "refused": stats.refused,
        "bytes_received": snapshot.sum(|shard| &shard.bytes_received),
        "bytes_sent": snapshot.sum(|shard| &shard.bytes_sent),
        "admitted": stats.admitted,
        "takeovers": snapshot.takeovers(),
        "drops": drops,
        "ends": stats.ends,
    });
    if let Some(store) = broker.write_queue.as_deref().and_then(store_status) {
        status["store"] = store;
    }
    if let Some(cluster) = cluster {
        status["cluster"] = cluster;
    }
    Json(status)
}

fn store_status(write_queue: &WriteQueue) -> Option<Value> {
    let room = write_queue.room()?;
    Some(json!({
        "budget_bytes": room.budget_bytes,
        "capacity_bytes": room.capacity_bytes,
        "used_bytes": room.used_bytes,
        "full": write_queue.is_full(),
        "reserve_spent": write_queue.is_reserve_spent(),
        "damage": write_queue.health.damage_count(),
    }))
}

pub async fn reload(admin: State, _: NoParameters) -> Reply<Json<Reloaded>> {
    admin.work(|broker| Ok(Json(broker.reload(None)?))).await
}
