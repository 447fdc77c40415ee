//! The broker as a whole: its health, its counts, its bridges, and reloads.

use super::error::{NoParameters, Parameters};
use super::paging::{Listing, Page};
use super::{Admin, Reply, State};
use crate::Reloaded;
use crate::connector::bridge::BridgeStatus;
use crate::control::resident_bytes;
use crate::model::{BRIDGE_ID_PREFIX, ClientId, Intake};
use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Serialize)]
pub struct Bridge {
    #[serde(flatten)]
    pub status: BridgeStatus,
    /// What its session here has queued or in flight.
    pub queued: usize,
}

pub async fn health(admin: State) -> (StatusCode, String) {
    match admin.control.problems() {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

pub async fn status(admin: State, _: NoParameters) -> Json<Value> {
    let cluster = super::nodes::totals(&admin).await;
    let (control, census) = (&admin.control, admin.control.census());
    let stats = &census.stats;
    let drops: Map<_, _> =
        stats.drops.iter().map(|(reason, &n)| (reason.name().into(), n.into())).collect();
    let mut status = json!({
        "node": control.node,
        "version": env!("CARGO_PKG_VERSION"),
        "started_at": control.started_at_ms,
        "shards": census.shards.len(),
        "listeners": control.urls,
        "problems": control.problems(),
        "connections": stats.connections,
        "sessions": stats.sessions,
        "subscriptions": census.sum(|shard| &shard.subscriptions),
        "retained": census.retained,
        "retained_bytes": stats.retained_bytes,
        "queued": census.sum(|shard| &shard.queued),
        "queued_bytes": stats.queued_bytes,
        "flapping": census.sum(|shard| &shard.flapping),
        "history_bytes": census.sum(|shard| &shard.history_bytes),
        "memory_bytes": resident_bytes(),
        "received": stats.received,
        "sent": stats.sent,
        "bytes_received": census.sum(|shard| &shard.bytes_received),
        "bytes_sent": census.sum(|shard| &shard.bytes_sent),
        "admitted": stats.admitted,
        "takeovers": census.takeovers(),
        "drops": drops,
        "ends": stats.ends,
    });
    if let Some(store) = control.intake.as_deref().and_then(store_status) {
        status["store"] = store;
    }
    if let Some(cluster) = cluster {
        status["cluster"] = cluster;
    }
    Json(status)
}

fn store_status(intake: &Intake) -> Option<Value> {
    let room = intake.room()?;
    Some(json!({
        "budget_bytes": room.budget_bytes,
        "capacity_bytes": room.capacity_bytes,
        "used_bytes": room.used_bytes,
        "full": intake.is_full(),
        "reserve_spent": intake.is_reserve_spent(),
        "damage": intake.health.damage_count(),
    }))
}

pub async fn bridges(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Bridge>>> {
    let all = admin.bridges().await?.into_iter();
    listing.page(&[], all, |bridge| bridge.status.name.clone()).map(Json)
}

pub async fn reload(admin: State, _: NoParameters) -> Reply<Json<Reloaded>> {
    admin.work(|control| Ok(Json(control.reload(None)?))).await
}

impl Admin {
    /// By name.
    pub async fn bridges(&self) -> Reply<Vec<Bridge>> {
        let mut all = Vec::new();
        for status in self.control.bridges.get().map(|bridges| bridges.status()).unwrap_or_default()
        {
            let id = ClientId::new(&format!("{BRIDGE_ID_PREFIX}{}", status.name));
            let session =
                self.ask(self.control.owner(&id), move |shard| shard.report(&id).session).await?;
            all.push(Bridge {
                status,
                queued: session.map_or(0, |view| view.queued + view.inflight),
            });
        }
        all.sort_by(|a, b| a.status.name.cmp(&b.status.name));
        Ok(all)
    }
}
