//! Moves this node's clients to other nodes, at a rate that those can take.

use super::extract::{Body, NoParameters};
use super::{Admin, ApiError, ApiResult, State, shard_answer};
use crate::api::{Drain, NewDrain, Time};
use crate::shard::{Command, Cursor};
use axum::Json;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

const STEP: Duration = Duration::from_millis(20);
/// After a pause it makes up for this much time at most.
const BURST_S: f64 = 0.1;

pub struct RunningDrain {
    rate: u32,
    started_at: Time,
    closed: usize,
    task: AbortHandle,
}

/// Starts a drain, or changes the rate of the one that is running.
pub async fn begin(
    admin: State,
    _: NoParameters,
    Body(wanted): Body<NewDrain>,
) -> ApiResult<Json<Drain>> {
    let most = NewDrain::RATE_MAX;
    if let Some(rate) = wanted.rate.filter(|rate| !(1..=most).contains(rate)) {
        return Err(ApiError::invalid(format!("rate is {rate}; it must be 1 to {most}")));
    }
    admin.broker.set_draining(true);
    {
        let mut drain = admin.drain.lock();
        let drain = drain.get_or_insert_with(|| {
            let task = tokio::spawn(close_clients(admin.0.clone())).abort_handle();
            RunningDrain { rate: NewDrain::DEFAULT_RATE, started_at: Time::now(), closed: 0, task }
        });
        drain.rate = wanted.rate.unwrap_or(drain.rate);
        log::info!("this node is being drained on request, at {} clients a second", drain.rate);
    }
    Ok(describe(&admin))
}

pub async fn progress(admin: State, _: NoParameters) -> Json<Drain> {
    describe(&admin)
}

pub async fn cancel(admin: State, _: NoParameters) -> Json<Drain> {
    admin.broker.set_draining(false);
    if let Some(drain) = admin.drain.lock().take() {
        drain.task.abort();
        log::info!("this node takes clients again, on request");
    }
    describe(&admin)
}

fn describe(admin: &Admin) -> Json<Drain> {
    let drain = admin.drain.lock();
    Json(Drain {
        node: admin.broker.node.clone(),
        draining: drain.is_some(),
        rate: drain.as_ref().map(|drain| drain.rate),
        started_at: drain.as_ref().map(|drain| drain.started_at),
        closed: drain.as_ref().map_or(0, |drain| drain.closed),
        connections: admin.broker.snapshot().stats.connections,
    })
}

/// Closes clients at the drain's rate, taking the shards in turn. It keeps running when none is left,
/// for those whose login was under way at the start.
async fn close_clients(admin: Arc<Admin>) -> Option<()> {
    let counters = &admin.broker.shared.counters;
    let mut cursors = vec![Cursor::default(); counters.len()];
    let mut shard = 0;
    let mut credit = 0.0;
    let mut last = Instant::now();
    loop {
        let rate = f64::from(admin.drain.lock().as_ref()?.rate);
        let now = Instant::now();
        credit = (credit + (now - last).as_secs_f64() * rate).min(1.0 + rate * BURST_S);
        last = now;
        let mut others = (1..=counters.len()).map(|step| (shard + step) % counters.len());
        let next = others.find(|&shard| counters[shard].connections.get() > 0);
        let Some(next) = next.filter(|_| credit >= 1.0) else {
            sleep(STEP).await;
            continue;
        };
        shard = next;
        let command = |reply| Command::Drain { from: cursors[shard], most: credit as usize, reply };
        let Ok(closed) = shard_answer(admin.broker.shards[shard].ask(command)).await else {
            sleep(STEP).await;
            continue;
        };
        credit -= closed.value as f64;
        cursors[shard] = closed.next.unwrap_or_default();
        admin.drain.lock().as_mut()?.closed += closed.value;
    }
}
