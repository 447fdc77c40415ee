//! The broker as a whole: its health, its counts, and reloads.

use super::extract::NoParameters;
use super::{ApiResult, State, nodes};
use crate::api::{LargeQueue, Reloaded, Status, Store, Time};
use crate::broker::resident_bytes;
use crate::routing::{self, QueueOwner};
use crate::wal::WriteQueue;
use axum::Json;
use axum::http::StatusCode;

/// How many of the large queues the status names.
const LARGE_QUEUES_LISTED: usize = 20;

pub async fn health(admin: State) -> (StatusCode, String) {
    let problems = admin.broker.problems();
    if problems.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n")
    }
}

pub async fn status(admin: State, _: NoParameters) -> Json<Status> {
    let cluster = nodes::cluster_status(&admin).await;
    let broker = &admin.broker;
    let memory = super::memory::describe(broker).await;
    let snapshot = broker.snapshot();
    let stats = &snapshot.stats;
    // Any node serves all retained messages.
    let totals = cluster.as_ref().map(|cluster| cluster.counts);
    let large_queues = broker.shared.large_queues.list();
    Json(Status {
        node: broker.node.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        started_at: Time(broker.started_at_ms),
        shards: snapshot.shards.len(),
        listeners: broker.urls.clone(),
        problems: broker.problems(),
        connections: stats.connections,
        sessions: stats.sessions,
        subscriptions: snapshot.sum(|shard| &shard.subscriptions),
        retained: totals.map_or(snapshot.retained, |all| all.retained),
        retained_bytes: totals.map_or(stats.retained_bytes, |all| all.retained_bytes),
        queued: snapshot.sum(|shard| &shard.queued),
        queued_bytes: stats.queued_bytes,
        large_queues: large_queues.iter().take(LARGE_QUEUES_LISTED).map(describe_queue).collect(),
        flapping: snapshot.sum(|shard| &shard.flapping),
        history_bytes: snapshot.sum(|shard| &shard.history_bytes),
        memory_bytes: resident_bytes(),
        memory,
        received: stats.received,
        sent: stats.sent,
        refused: stats.refused,
        bytes_received: snapshot.sum(|shard| &shard.bytes_received),
        bytes_sent: snapshot.sum(|shard| &shard.bytes_sent),
        admitted: stats.admitted,
        takeovers: snapshot.takeovers(),
        drops: stats.drops.iter().map(|(reason, &count)| (reason.name().into(), count)).collect(),
        ends: stats.ends.iter().map(|(&reason, &count)| (reason.into(), count)).collect(),
        store: broker.write_queue.as_deref().and_then(describe_store),
        cluster,
    })
}

fn describe_queue(queue: &routing::LargeQueue) -> LargeQueue {
    let (clientid, group) = match &queue.owner {
        QueueOwner::Client(id) => (Some(id.to_string()), None),
        QueueOwner::Group(filter) => (None, Some(filter.to_string())),
    };
    let routing::LargeQueue { messages, bytes, percent, full, .. } = *queue;
    LargeQueue { clientid, group, messages, bytes, percent, full }
}

fn describe_store(write_queue: &WriteQueue) -> Option<Store> {
    let space = write_queue.room()?;
    Some(Store {
        budget_bytes: space.budget_bytes,
        capacity_bytes: space.capacity_bytes,
        used_bytes: space.used_bytes,
        full: write_queue.is_full(),
        reserve_spent: write_queue.is_reserve_spent(),
        damage: write_queue.health.damage_count(),
    })
}

pub async fn reload(admin: State, _: NoParameters) -> ApiResult<Json<Reloaded>> {
    let reloaded = admin.blocking(|broker| Ok(broker.reload(None)?)).await?;
    Ok(Json(Reloaded {
        needs_restart: reloaded.needs_restart.into_iter().map(String::from).collect(),
        disconnected: reloaded.disconnected,
    }))
}
