//! Moves this node's clients to other nodes, at a rate that those can take.

use super::error::{Body, NoParameters};
use super::{Admin, Failure, Reply, State, now_ms};
use crate::shard::{Command, Cursor, Paged};
use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

const USUAL_RATE: u32 = 1000;
const RATE_MAX: u32 = 1_000_000;
const STEP: Duration = Duration::from_millis(20);
/// After a pause it makes up for this much time at most.
const BURST_S: f64 = 0.1;

pub struct Drain {
    rate: u32,
    started_at_ms: u64,
    closed: usize,
    task: AbortHandle,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    rate: Option<u32>,
}

/// A drain that is under way gets the new rate.
pub async fn begin(
    admin: State,
    _: NoParameters,
    Body(wanted): Body<Wanted>,
) -> Reply<Json<Value>> {
    if let Some(rate) = wanted.rate.filter(|rate| !(1..=RATE_MAX).contains(rate)) {
        return Err(Failure::invalid(format!("rate is {rate}; it must be 1 to {RATE_MAX}")));
    }
    admin.broker.set_draining(true);
    {
        let mut drain = admin.drain.lock();
        let drain = drain.get_or_insert_with(|| {
            let task = tokio::spawn(close_clients(admin.0.clone())).abort_handle();
            Drain { rate: USUAL_RATE, started_at_ms: now_ms(), closed: 0, task }
        });
        drain.rate = wanted.rate.unwrap_or(drain.rate);
        log::info!("this node is being drained on request, of {} clients a second", drain.rate);
    }
    Ok(describe(&admin))
}

pub async fn progress(admin: State, _: NoParameters) -> Json<Value> {
    describe(&admin)
}

pub async fn cancel(admin: State, _: NoParameters) -> Json<Value> {
    admin.broker.set_draining(false);
    if let Some(drain) = admin.drain.lock().take() {
        drain.task.abort();
        log::info!("this node takes clients again, on request");
    }
    describe(&admin)
}

fn describe(admin: &Admin) -> Json<Value> {
    let drain = admin.drain.lock();
    Json(json!({
        "node": admin.broker.node,
        "draining": drain.is_some(),
        "rate": drain.as_ref().map(|drain| drain.rate),
        "started_at": drain.as_ref().map(|drain| drain.started_at_ms),
        "closed": drain.as_ref().map_or(0, |drain| drain.closed),
        "connections": admin.broker.snapshot().stats.connections,
    }))
}

/// It goes on when none is left, for those whose login was under way at the start.
async fn close_clients(admin: Arc<Admin>) -> Option<()> {
    let shards = &admin.broker.shared.counters;
    let (mut places, mut shard) = (vec![Cursor::default(); shards.len()], 0);
    let (mut credit, mut last) = (0.0, Instant::now());
    loop {
        let (rate, now) = (f64::from(admin.drain.lock().as_ref()?.rate), Instant::now());
        credit = (credit + (now - last).as_secs_f64() * rate).min(1.0 + rate * BURST_S);
        last = now;
        let mut turns = (1..=shards.len()).map(|step| (shard + step) % shards.len());
        let next = turns.find(|&shard| shards[shard].connections.get() > 0);
        let Some(next) = next.filter(|_| credit >= 1.0) else {
            sleep(STEP).await;
            continue;
        };
        let (from, most) = (places[next], credit as usize);
        shard = next;
        let Ok(Paged { value: closed, next: place }) =
            super::shard_answer(admin.broker.shards[shard].ask(|reply| Command::Drain {
                from,
                most,
                reply,
            }))
            .await
        else {
            sleep(STEP).await;
            continue;
        };
        (credit, places[shard]) = (credit - closed as f64, place.unwrap_or_default());
        admin.drain.lock().as_mut()?.closed += closed;
    }
}
